"""The paper's Table 1, with what it leaves out: positive-class F1, κ and two baselines that use no model."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from srl_interp.data.ratings.items import POSITIVE, PROPERTIES, Item
from srl_interp.stats.agreement import agreement
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.sample_size import size_warnings

Predictions = Bool[np.ndarray, "item property"]


def table_sets(items: Sequence[Item]) -> dict[str, list[int]]:
    """The rows of each column of the table.

    As in the paper, these are the filtered items that two people rated; if there are none, all items. "passive" holds
    natural and generated passives. "paper's passive" holds the ratings behind the paper's human figure: natural
    passives, and the subject and object of each predicate that has both rated.
    """
    rows = [i for i, item in enumerate(items) if item.subset == "filtered" and item.annotators > 1] or range(len(items))
    functions = defaultdict(set)
    for item in items:
        if item.voice == "active" and item.subset == "filtered":
            functions[item.sentence_id, item.predicate].add(item.function)

    def in_papers(item: Item) -> bool:
        both = functions[item.sentence_id, item.predicate] >= {"subject", "object"} and item.function != "other"
        return not item.generated and (item.voice == "passive" or both)

    sets = {voice: [row for row in rows if items[row].voice == voice] for voice in ("active", "passive")}
    sets["paper's passive"] = [row for row in rows if in_papers(items[row])]
    return {name: rows for name, rows in sets.items() if rows}


def sample_warnings(items: Sequence[Item]) -> list[str]:
    """A warning for each voice whose column of the table rests on few sentences."""
    sets, warnings = table_sets(items), list[str]()
    for voice in ("active", "passive"):
        if voice in sets:
            warnings += size_warnings(len({items[row].sentence_id for row in sets[voice]}), f"{voice} sentences")
    return warnings


def human_agreement(items: Sequence[Item], index: int) -> dict[str, float]:
    pairs = [item.ratings[index][:2] for item in items if item.annotators > 1 and len(item.ratings[index]) > 1]
    return agreement(*(np.array(pairs, int).reshape(-1, 2) >= POSITIVE).T)


def predict_majority(train: Sequence[Item], items: Sequence[Item], key: Callable[[Item], Hashable]) -> Predictions:
    """The commoner answer among the training ratings of the items with the same key."""
    votes: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(len(PROPERTIES)))
    for item in train:
        votes[key(item)] += [sum(1 if rating >= POSITIVE else -1 for rating in own) for own in item.ratings]
    return np.array([votes[key(item)] > 0 for item in items])


def item_accuracy(items: Sequence[Item], predicted: Predictions) -> np.ndarray:
    """[item, property]: the percentage of the item's ratings that the prediction matches."""
    shares = np.array(
        [[np.mean(np.array(own) >= POSITIVE) if own else np.nan for own in item.ratings] for item in items]
    )
    return 100 * np.where(predicted, shares, 1 - shares)


def evaluate(train: Sequence[Item], items: Sequence[Item], predicted: Predictions, seed: int) -> list[dict[str, Any]]:
    """A row for each voice and property, and one for their mean. A model is scored against each annotator."""
    sets = table_sets(items)
    subsets = {items[row].subset for rows in sets.values() for row in rows}
    train = [item for item in train if item.subset in subsets] or train  # the subsets' majorities differ
    natural = [item for item in train if not item.generated]
    accuracies = {
        "accuracy": item_accuracy(items, predicted),
        "majority": item_accuracy(items, predict_majority(natural, items, lambda item: None)),
        "by_function": item_accuracy(items, predict_majority(train, items, lambda item: (item.voice, item.function))),
    }
    table = []
    for name, rows in sets.items():
        if name not in ("active", "passive"):
            continue
        own, bootstrap = [items[row] for row in rows], Bootstrap([items[row].sentence_id for row in rows], seed)
        figures = []
        for index in range(len(PROPERTIES)):
            pairs = np.array(
                [(predicted[r, index], rating >= POSITIVE) for r in rows for rating in items[r].ratings[index]]
            )
            model, human = agreement(*pairs.reshape(-1, 2).astype(bool).T), human_agreement(own, index)
            figures.append(
                {key: np.nanmean(values[rows, index]) for key, values in accuracies.items()}
                | {"human": human["accuracy"], "positive_f1": model["positive_f1"], "kappa": model["kappa"]}
                | {"human_positive_f1": human["positive_f1"], "human_kappa": human["kappa"]}
            )
        figures.append({key: np.mean([row[key] for row in figures]) for key in figures[0]})
        by_item = accuracies["accuracy"][rows]
        for label, row, values in zip(
            (*PROPERTIES, "mean"), figures, (*by_item.T, np.nanmean(by_item, 1)), strict=True
        ):
            low, high = bootstrap.interval(np.nan_to_num(values), np.isfinite(values))
            table.append({"set": name, "property": label, "n": len(rows), **row, "low": low, "high": high})
    return table


def evaluate_humans(items: Sequence[Item]) -> list[dict[str, Any]]:
    return [
        {"set": name, "property": label, "n": len(rows), **human_agreement([items[row] for row in rows], index)}
        for name, rows in table_sets(items).items()
        for index, label in enumerate(PROPERTIES)
    ]
