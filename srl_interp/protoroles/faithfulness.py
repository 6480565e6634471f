"""`faithfulness`: does a rule's ranking of words predict what removing them does?"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, get_args

import numpy as np
import pandas as pd
from jaxtyping import Float

from srl_interp.arguments import DataSource, ModelSource
from srl_interp.data.corpus import Span, find_split
from srl_interp.engine.inputs import TOO_LONG
from srl_interp.errors import DataError, caveats, check_choice, check_count, skip_warnings
from srl_interp.hooks.decomposition import RULES
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Split, Subset, WordRule
from srl_interp.protoroles.classifier import (
    DRAWS,
    ORDERS,
    Classifier,
    Donors,
    TokenIds,
    donor_kind,
    encode_items,
    group_masks,
    run_coalitions,
    word_values,
)
from srl_interp.protoroles.decompose import Health, rank_agreement
from srl_interp.protoroles.head import HeadInput, WordMasks, contrast
from srl_interp.protoroles.ratings import (
    PROPERTIES,
    Item,
    Ratings,
    find_property,
    item_row,
    load_ratings,
    other_arguments,
)
from srl_interp.protoroles.results import CEILING, Faithfulness
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.support.files import PathLike
from srl_interp.support.progress import progress
from srl_interp.support.values import generator

TOP = 0.2
"""The share of the words that comprehensiveness removes and sufficiency keeps."""
GRADIENT_STEPS = 8
"""The points on the path of integrated gradients."""

Ranking = Float[np.ndarray, "chosen word"]
"""A method's score for each word, in each of the properties that were asked for."""
Row = dict[str, Any]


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
    property_names = property.split(",") if isinstance(property, str) else property
    properties = list(dict.fromkeys(find_property(name) for name in property_names))
    rule_names: list[str] = [rules] if isinstance(rules, str) else list(rules)
    for rule in rule_names:
        check_choice("rule", rule, get_args(WordRule))
    if max_words is not None:
        check_count("max_words", max_words)

    ratings = load_ratings(data, treebank=treebank, subset=subset, passives=passives)
    wanted = _with_short_sentences(ratings, max_words).split(split, limit, seed)
    classifier = Classifier.open(model, head, "stable", device, dtype)
    paper_classifier = classifier
    if "paper" in rule_names and dtype is None:  # That rule has a precision of its own.
        paper_classifier = Classifier.open(model, head, "paper", device)
    items, inputs = encode_items(classifier.model, classifier.readout, wanted)
    donors = Donors.rated(classifier.model, ratings, same_animacy=False, seed=seed)

    ranker = _Ranker(classifier, paper_classifier, rule_names, properties, donors, seed)
    examples = _judge_items(ranker, items, inputs, other_arguments(ratings.items))
    healths = ranker.health_by_rule()

    sentences = examples["sentence_id"].nunique()
    skipped = len(wanted) - examples["item"].nunique()
    warnings = list(size_warnings(sentences, "sentences"))
    for health in healths.values():
        warnings += health.warnings()
    warnings += skip_warnings(skipped, "items", f"fewer than three words reach the head, or {TOO_LONG}")

    has_one_dtype = paper_classifier.model.dtype == classifier.model.dtype
    return Faithfulness(
        settings={
            **classifier.describe(),
            "data": ratings.describe(),
            "split": find_split(split),
            "property": ",".join(PROPERTIES[index] for index in properties),
            "rules": rule_names,
            "max_words": max_words,
            "dtype": str(classifier.model.dtype).removeprefix("torch.") if has_one_dtype else None,
            "limit": limit,
            "seed": seed,
            "versions": versions(),
        },
        inconclusive=too_few(sentences, "sentences"),
        warnings=caveats(warnings),
        tables={
            "main": tabulate(_method_rows(examples, healths, seed)),
            "properties": tabulate(_property_rows(examples, seed)),
            "gaps": tabulate(_gap_rows(examples, seed)),
            "examples": tabulate(examples),
        },
    )


def _with_short_sentences(ratings: Ratings, max_words: int | None) -> Ratings:
    if max_words is None:
        return ratings
    items = tuple(item for item in ratings.items if len(item.sentence.split()) <= max_words)
    return replace(ratings, name=f"{ratings.name}, in sentences of at most {max_words} words,", items=items)


class _Ranker:
    """Ranks an item's words by every method, and keeps each rule's health on each item."""

    def __init__(
        self,
        classifier: Classifier,
        paper_classifier: Classifier,
        rules: Sequence[str],
        properties: list[int],
        donors: Donors,
        seed: int,
    ) -> None:
        self.classifier = classifier
        self.paper_classifier = paper_classifier
        self.rules = rules
        self.properties = properties
        self.donors = donors
        self.seed = seed
        self.healths: dict[str, list[Health]] = {rule: [] for rule in rules if rule != "shapley"}

    def rank(self, item: Item, encoded: HeadInput, words: WordMasks, others: Sequence[Span]) -> dict[str, Ranking]:
        """A rule whose parts do not add up on this item gives no ranking."""
        random = generator("ranking", self.seed, item.sentence, item.argument)
        chance = random.random(len(words))
        groups = group_masks(encoded.sentence, item.argument, item.predicate, others)
        kind = donor_kind(item, same_animacy=False)
        stand_ins = [self.donors.stand_in(encoded.sentence, groups, kind, random) for _ in range(ORDERS)]

        rankings = {}
        for rule in self.rules:
            if rule == "shapley":
                values, _ = word_values(self.classifier, encoded, words, stand_ins, random)
                rankings[rule] = values.T[self.properties]
                continue
            classifier = self.paper_classifier if rule == "paper" else self.classifier
            health = Health(rule, strict=False)
            scores = classifier.word_scores(encoded, words, self.properties, health)
            self.healths[rule].append(health)
            if health.sound.all():
                rankings[rule] = scores.beta

        gradients = self.classifier.gradient_scores(encoded, self.properties, secant=False)
        integrated = self.classifier.integrated_gradients(encoded, self.properties, GRADIENT_STEPS)
        rankings["gradient × input"] = gradients @ words.T
        rankings["random"] = np.tile(chance, (len(self.properties), 1))
        rankings["integrated gradients"] = integrated @ words.T
        rankings[CEILING] = self._effects_of_replacing(encoded, words, stand_ins[:DRAWS])
        return rankings

    def health_by_rule(self) -> dict[str, Health]:
        return {
            rule: Health.gather(rule, [([row], health) for row, health in enumerate(by_item)])
            for rule, by_item in self.healths.items()
        }

    def _effects_of_replacing(self, encoded: HeadInput, words: WordMasks, stand_ins: Sequence[TokenIds]) -> Ranking:
        """How far the logit falls when each word alone is replaced by another of its kind."""
        everyone = np.ones(len(words), bool)
        all_but_one = ~np.eye(len(words), dtype=bool)
        coalitions = [np.vstack([everyone, all_but_one])] * len(stand_ins)
        logits = contrast(run_coalitions(self.classifier, encoded, words, coalitions, stand_ins).mean(0))
        return np.asarray((logits[0] - logits[1:]).T[self.properties])


def _judge_items(
    ranker: _Ranker, items: Sequence[Item], inputs: Sequence[HeadInput], others: Mapping[Item, Sequence[Span]]
) -> pd.DataFrame:
    """A row for each item, property and method."""
    rows = []
    for number, (item, encoded) in enumerate(progress("Ranking words", list(zip(items, inputs, strict=True)))):
        words = np.stack([encoded.sentence.positions([span]) for span in encoded.sentence.words()])
        rankings = ranker.rank(item, encoded, words, others[item])
        for row in _judge_rankings(ranker.classifier, encoded, words, ranker.properties, rankings):
            rows.append({**item_row(item), "item": number, **row})
    if not rows:
        raise DataError("No item has three words that can reach the head, so there is nothing to rank.")
    return pd.DataFrame(rows)


def _judge_rankings(
    classifier: Classifier,
    encoded: HeadInput,
    words: WordMasks,
    properties: Sequence[int],
    rankings: Mapping[str, Ranking],
) -> Iterator[Row]:
    """Compare one item's rankings with zeroing its words: a row for each property and method."""
    # Words that cannot reach the head tie at zero, which would flatter every method.
    seen = encoded.visible_words(words, classifier.model.causal)
    words = words[seen]
    scores = {
        (index, method): rankings[method][place, seen]
        for (place, index), method in product(enumerate(properties), rankings)
    }

    top_count = max(1, round(TOP * len(words)))
    top_words = np.stack([words[np.argsort(-own)[:top_count]].any(0) for own in scores.values()])
    other_words = words.any(0) & ~top_words
    falls = _falls_without(classifier, encoded, np.vstack([words, top_words, other_words]))
    without_each, without_top, with_only_top = np.split(falls, [len(words), len(words) + len(top_words)])

    correlations = {
        (index, method): rank_agreement(own, without_each[:, index]) for (index, method), own in scores.items()
    }
    # All methods are judged on the same items, so a property counts only if every correlation is defined.
    undefined = {index for (index, _), correlation in correlations.items() if correlation is None}
    for case, ((index, method), own) in enumerate(scores.items()):
        if index in undefined:
            continue
        has_same_top_word = own.argmax() == without_each[:, index].argmax()
        yield {
            "property": PROPERTIES[index],
            "method": method,
            "spearman": correlations[index, method],
            "top_word": 100.0 if has_same_top_word else 0.0,
            "comprehensiveness": without_top[case, index],
            "sufficiency": with_only_top[case, index],
        }


def _falls_without(classifier: Classifier, encoded: HeadInput, masks: WordMasks) -> Float[np.ndarray, "mask property"]:
    """How far each property's logit falls with each mask's tokens zeroed. Masks that are the same run once."""
    with_intact = np.vstack([np.zeros_like(masks[0]), masks])
    distinct, places = np.unique(with_intact, axis=0, return_inverse=True)
    logits = contrast(classifier.without_words(encoded, distinct)).numpy()[places.ravel()]
    return np.asarray(logits[0] - logits[1:])


def _summarise(examples: pd.DataFrame, seed: int) -> Row:
    low, high = Bootstrap(list(examples["sentence_id"]), seed).interval(examples["spearman"].to_numpy())
    return {
        "n": examples["item"].nunique(),
        "spearman": examples["spearman"].mean(),
        "low": low,
        "high": high,
        "top_word": examples["top_word"].mean(),
        "comprehensiveness": examples["comprehensiveness"].mean(),
        "sufficiency": examples["sufficiency"].mean(),
    }


def _method_rows(examples: pd.DataFrame, healths: Mapping[str, Health], seed: int) -> Iterator[Row]:
    for method, own in examples.groupby("method", sort=False):
        health = healths.get(str(method))
        yield {
            "method": method,
            **_summarise(own, seed),
            "growth": None if health is None else health.growth,
            "completeness_error": None if health is None else health.error,
        }


def _property_rows(examples: pd.DataFrame, seed: int) -> Iterator[Row]:
    for (name, method), own in examples.groupby(["property", "method"], sort=False):
        yield {"property": name, "method": method, **_summarise(own, seed)}


def _gap_rows(examples: pd.DataFrame, seed: int) -> Iterator[Row]:
    """How far each method is behind the best, on the same items. The intervals are corrected for all pairs."""
    rivals = examples[examples["method"] != CEILING]
    scores = rivals.pivot(index=["sentence_id", "item", "property"], columns="method", values="spearman")
    best = scores.mean().idxmax()
    pairs = math.comb(len(scores.columns), 2)
    for method in scores.columns.drop(best):
        gaps = (scores[best] - scores[method]).dropna()
        if gaps.empty:
            continue
        bootstrap = Bootstrap(list(gaps.index.get_level_values("sentence_id")), seed)
        low, high = bootstrap.interval(gaps.to_numpy(), comparisons=pairs)
        yield {"best": best, "method": method, "gap": gaps.mean(), "low": low, "high": high}
