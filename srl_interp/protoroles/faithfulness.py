"""`faithfulness`: does a rule's ranking of words predict what removing them does?"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, cast, get_args

import numpy as np
import pandas as pd

from srl_interp.arguments import DataSource, ModelSource
from srl_interp.data.corpus import find_split
from srl_interp.engine.inputs import TOO_LONG
from srl_interp.errors import DataError, caveats, check_choice, check_count, skip_warnings
from srl_interp.hooks.decomposition import RULES
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Split, Subset, WordRule
from srl_interp.protoroles.classifier import (
    DRAWS,
    ORDERS,
    Classifier,
    ask_items,
    group_masks,
    item_row,
    run_coalitions,
    stand_ins,
    word_gains,
)
from srl_interp.protoroles.contributions import donor_kind, other_arguments, rated_donors
from srl_interp.protoroles.decompose import Health
from srl_interp.protoroles.head import Asked, contrast
from srl_interp.protoroles.ratings import PROPERTIES, Ratings, find_property, load_ratings
from srl_interp.protoroles.results import CEILING, Faithfulness
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.structure import rank_agreement
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.support.files import PathLike
from srl_interp.support.progress import progress
from srl_interp.support.values import generator

TOP = 0.2
"""The share of the words that comprehensiveness removes and sufficiency keeps."""


def _measured_rankings(
    base: Classifier,
    asked: Asked,
    words: np.ndarray,
    indices: Sequence[int],
    absent: Sequence[np.ndarray],
    chance: np.ndarray,
) -> dict[str, np.ndarray]:
    """[property, word] by the two gradient methods, by chance, and by replacing each word with another of its kind."""
    alone = np.vstack([np.ones(len(words), bool), ~np.eye(len(words), dtype=bool)])
    replaced = contrast(run_coalitions(base, asked, words, [alone] * DRAWS, absent[:DRAWS]).mean(0))
    return {
        "gradient × input": base.gradient_scores(asked, indices, secant=False) @ words.T,
        "random": np.tile(chance, (len(indices), 1)),
        "integrated gradients": base.integrated_gradients(asked, indices, 8) @ words.T,
        CEILING: (replaced[0] - replaced[1:]).T[list(indices)],
    }


def _judge(
    base: Classifier, asked: Asked, words: np.ndarray, indices: Sequence[int], rankings: Mapping[str, np.ndarray]
) -> Iterator[dict[str, Any]]:
    """A row for each property and method. Words that cannot reach the head tie at zero, and would flatter all."""
    seen = np.flatnonzero(asked.reaching(words, base.model.causal))
    cases, count = list(product(enumerate(indices), rankings)), max(1, round(TOP * len(seen)))
    tops = np.stack([words[seen[np.argsort(-rankings[method][n, seen])[:count]]].any(0) for (n, _), method in cases])
    masks, which = np.unique(
        np.vstack([words[:1] & False, words[seen], tops, words[seen].any(0) & ~tops]), axis=0, return_inverse=True
    )
    logits = contrast(base.without_words(asked, masks)).numpy()[which.ravel()]
    effects, without, only = np.split(logits[0] - logits[1:], [len(seen), len(seen) + len(cases)])
    for case, ((n, index), method) in enumerate(cases):
        if all(rank_agreement(ranking[n, seen], effects[:, index]) is not None for ranking in rankings.values()):
            scores = rankings[method][n, seen]
            yield {
                **{
                    "property": PROPERTIES[index],
                    "method": method,
                    "spearman": rank_agreement(scores, effects[:, index]),
                },
                **{"top_word": 100.0 * (scores.argmax() == effects[:, index].argmax())},
                **{"comprehensiveness": without[case, index], "sufficiency": only[case, index]},
            }


def _short(ratings: Ratings, max_words: int | None) -> Ratings:
    if max_words is None:
        return ratings
    check_count("max_words", max_words)
    items = tuple(item for item in ratings.items if len(item.sentence.split()) <= max_words)
    return replace(ratings, name=f"{ratings.name}, in sentences of at most {max_words} words,", items=items)


def _summarise(rows: pd.DataFrame, seed: int) -> dict[str, Any]:
    low, high = Bootstrap(list(rows["sentence_id"]), seed).interval(rows["spearman"].to_numpy())
    means = {name: rows[name].mean() for name in ("top_word", "comprehensiveness", "sufficiency")}
    return {"n": rows["item"].nunique(), "spearman": rows["spearman"].mean(), "low": low, "high": high, **means}


def _gaps(rows: pd.DataFrame, seed: int) -> Iterator[dict[str, Any]]:
    """How far each method is behind the best, on the same items. The intervals are corrected for all pairs."""
    rows = rows[rows["method"] != CEILING]
    scores = rows.pivot(index=["sentence_id", "item", "property"], columns="method", values="spearman")
    best = scores.mean().idxmax()
    for method in scores.columns.drop(best):
        gaps = (scores[best] - scores[method]).dropna()
        if len(gaps):
            bootstrap = Bootstrap(list(gaps.index.get_level_values("sentence_id")), seed)
            low, high = bootstrap.interval(gaps.to_numpy(), comparisons=math.comb(len(scores.columns), 2))
            yield {"best": best, "method": method, "gap": gaps.mean(), "low": low, "high": high}


@plain_torch()
def faithfulness(
    model: ModelSource,
    *,
    property: str = "instigation",
    rules: Sequence[WordRule] = RULES,
    head: Any = None,
    data: DataSource = "spr2",
    treebank: PathLike | None = None,
    subset: Subset = "all",
    passives: bool = True,
    split: Split = "test",
    limit: int | None = 100,
    max_words: int | None = None,
    seed: int = 42,
    device: str | None = None,
    dtype: str | None = None,
) -> Faithfulness:
    """Rank each item's words by each rule, by gradients and at random, and compare with really removing them.

    A word is removed by zeroing its token embeddings, so that positions and spans stay where they are.

    Args:
        model: gpt2, gpt2-medium, roberta-base or roberta-large, with a bundled head; or a `train_proto_roles` run.
        property: One of the ten proto-role properties, or several split by commas.
        rules: The rules to compare.
        head: A frozen-backbone run of `train_proto_roles`, in place of the bundled head.
        data: spr2, spr1, spr1+spr2, a folder of V2 ratings, or what `load_ratings` returned.
        treebank: The Penn Treebank's `wsj` folder, which the V1 ratings point into.
        subset: Of the V2 ratings: all bulk items, or the authors' filtered ones.
        passives: Add a passive for each V2 item whose clause has one.
        split: The split whose items are ranked.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        max_words: Take only sentences of at most this many words. An item's cost grows with the square of its length.
        seed: Fixes everything that is drawn at random.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        dtype: float32 by default; or bfloat16, float16 or float64.

    Returns:
        A `Faithfulness`, with a row for each way of ranking words.

    Examples:
        >>> si.faithfulness("gpt2", data="spr2", rules=["secant"], limit=4).to_frame()["method"][0]
        'secant'
    """
    indices = list(dict.fromkeys(map(find_property, property.split(",") if isinstance(property, str) else property)))
    rules = [cast("WordRule", rules)] if isinstance(rules, str) else list(rules)
    for rule in rules:
        check_choice("rule", rule, get_args(WordRule))
    ratings = load_ratings(data, treebank=treebank, subset=subset, passives=passives)
    wanted, base = (
        _short(ratings, max_words).split(split, limit, seed),
        Classifier.open(model, head, "stable", device, dtype),
    )
    wider = "paper" if dtype is None else None  # that rule has a dtype of its own
    classifiers = {rule: Classifier.open(model, head, rule, device) if rule == wider else base for rule in rules}
    checks: dict[str, list[tuple[list[int], Health]]] = {rule: [] for rule in rules if rule != "shapley"}
    rows, ranked = list[dict[str, Any]](), 0
    items, inputs = ask_items(base.model, base.readout, wanted)
    donors, others = rated_donors(base, ratings, False, seed), other_arguments(ratings.items)
    for row, (item, asked) in enumerate(progress("Ranking words", list(zip(items, inputs, strict=True)))):
        words = np.stack([asked.sentence.positions([span]) for span in asked.sentence.words()])
        random, rankings = generator("ranking", seed, item.sentence, item.argument), dict[str, np.ndarray]()
        chance, groups = (
            random.random(len(words)),
            group_masks(asked.sentence, [item.argument], item.predicate, others[item]),
        )
        absent = stand_ins(base.model, donors, asked, groups, donor_kind(item, False), random, ORDERS)
        for rule in rules:
            if rule == "shapley":
                rankings[rule] = word_gains(base, asked, words, absent, random)[0].T[indices]
                continue
            checks[rule].append(([row], own := Health(rule, strict=False)))
            scores = classifiers[rule].word_scores(asked, words, indices, own)[0]
            rankings |= {rule: scores} if own.sound.all() else {}
        rankings |= _measured_rankings(base, asked, words, indices, absent, chance)
        judged = [{**item_row(item), "item": row, **found} for found in _judge(base, asked, words, indices, rankings)]
        rows, ranked = rows + judged, ranked + bool(judged)
    if not rows:
        raise DataError("No item has three words that can reach the head, so there is nothing to rank.")
    frame, table, healths = pd.DataFrame(rows), [], {rule: Health.gather(parts) for rule, parts in checks.items()}
    for method, part in frame.groupby("method", sort=False):
        health = healths.get(str(method))
        checked = {"growth": health and health.growth, "completeness_error": health and health.error}
        table.append({"method": method, **_summarise(part, seed), **checked})
    by_property = (
        {"property": name, "method": method, **_summarise(part, seed)}
        for (name, method), part in frame.groupby(["property", "method"], sort=False)
    )
    sentences = frame["sentence_id"].nunique()
    notes = list(size_warnings(sentences, "sentences"))
    notes += [warning for health in healths.values() for warning in health.warnings()]
    notes += skip_warnings(len(wanted) - ranked, "items", f"fewer than three words reach the head, or {TOO_LONG}")
    options: dict[str, Any] = {
        "data": ratings.describe(),
        "split": find_split(split),
        "property": ",".join(PROPERTIES[index] for index in indices),
        "rules": rules,
        "max_words": max_words,
    }
    widened = any(classifier.model.dtype != base.model.dtype for classifier in classifiers.values())
    options["dtype"] = None if widened else str(base.model.dtype).removeprefix("torch.")
    return Faithfulness(
        settings={**base.describe(), **options, "limit": limit, "seed": seed, "versions": versions()},
        inconclusive=too_few(sentences, "sentences"),
        warnings=caveats(notes),
        tables={
            "main": tabulate(table),
            "properties": tabulate(by_property),
            "gaps": tabulate(_gaps(frame, seed)),
            "examples": tabulate(frame),
        },
    )
