"""Three ways to score a focus set's part in a logit.

The parts that groups of words have in a classifier's logits, over rated items: decomposed, or measured.

Judging the second paper's two claims: agenthood comes from the argument, and patienthood from the verb.

A large contribution need not be evidence for anything. So a part is judged by its *separation*: how many more logits
it gives a property where the raters found that property than where they did not.

`contributions`: over a corpus, does evidence for a property come from the argument or from the verb?
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import compress, product
from typing import Any, get_args

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from srl_interp.arguments import DataSource, ModelSource
from srl_interp.data.corpus import Span, find_split
from srl_interp.engine.batching import map_rows
from srl_interp.engine.inputs import TOO_LONG
from srl_interp.errors import OptionError, caveats, check_choice, check_count, skip_warnings
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Split, Subset, WordRule
from srl_interp.protoroles.classifier import (
    DRAWS,
    GROUPS,
    Classifier,
    Donors,
    Masks,
    ask_items,
    group_masks,
    group_values,
    item_row,
    stand_ins,
)
from srl_interp.protoroles.decompose import DEFAULT_RULE, Health
from srl_interp.protoroles.head import CLASSES, Asked, contrast
from srl_interp.protoroles.ratings import POSITIVE, PROPERTIES, PROTO_AGENT, PROTO_PATIENT, Item, Ratings, load_ratings
from srl_interp.protoroles.results import KINDS, TOO_FEW, Contributions
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap, t_interval
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.support.files import PathLike
from srl_interp.support.progress import progress
from srl_interp.support.values import generator

Values = Float[np.ndarray, "..."]
SCORES = ("per token", "ratio", "share")
POLE = 0.05
"""The ratio is undefined where |β + γ| is at most this share of |β| + |γ|."""


def score(name: str, beta: Values, gamma: Values, tokens: Values) -> Values:
    """ "per token" is β/n; "ratio" is the paper's β/(n(β+γ)); "share" is the bounded β/(n(|β|+|γ|)).

    The ratio has a pole at β + γ = 0, and reverses its sign below that. An empty focus gives NaN.
    """
    size, total = np.abs(beta) + np.abs(gamma), beta + gamma
    divisors = {"per token": 1.0, "ratio": np.where(np.abs(total) > POLE * size, total, 0), "share": size}
    divisor = divisors[name] * tokens
    scores: Values = beta / np.where(divisor != 0, divisor, np.nan)
    return scores


def evidence(name: str, beta: Values, gamma: Values, tokens: Values) -> dict[str, Values]:
    """Scores for a three-class head, whose classes (low, middle, high) are on the last axis.

    "positive" and "negative" are the authors': with P for the high class and N for the other two together,
    relu(P) + relu(−N) and relu(N) + relu(−P). They change if a constant is added to all three logits.
    "net", from high − (low + middle)/2, does not.
    """
    high, rest, net = (
        score(name, beta @ weights, gamma @ weights, tokens)
        for weights in np.array([[0, 0, 1], [1, 1, 0], [-0.5, -0.5, 1]])
    )
    return {"positive": high.clip(0) + (-rest).clip(0), "negative": rest.clip(0) + (-high).clip(0), "net": net}


DONOR_ITEMS = 1500


def is_animate(item: Item) -> bool:
    """Whether most raters found the argument sentient."""
    ratings = item.ratings[PROPERTIES.index("sentient")]
    return 2 * sum(rating >= POSITIVE for rating in ratings) > len(ratings)


def other_arguments(items: Sequence[Item]) -> dict[Item, list[Span]]:
    """For each item, the other rated arguments of its predicate."""
    spans = defaultdict(set)
    for item in items:
        spans[item.sentence, item.predicate].add(item.argument)
    return {item: sorted(spans[item.sentence, item.predicate] - {item.argument}) for item in items}


def donor_kind(item: Item, same_animacy: bool) -> Hashable:
    """What an item has in common with those that lend it words."""
    return item.voice, item.function, same_animacy and is_animate(item)


def rated_donors(classifier: Classifier, ratings: Ratings, same_animacy: bool, seed: int) -> Donors:
    """Donors from the training items, or from all items if there is no such split."""
    items = (
        ratings.split("train", DONOR_ITEMS, seed)
        if any(item.split == "train" for item in ratings.items)
        else ratings.items
    )
    others = other_arguments(items)
    return Donors(
        classifier.model, ((i.sentence, i.argument, i.predicate, others[i], donor_kind(i, same_animacy)) for i in items)
    )


def shapley_parts(
    classifier: Classifier,
    ratings: Ratings,
    items: Sequence[Item],
    asked: Sequence[Asked],
    groups: Sequence[Masks],
    same_animacy: bool,
    draws: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's value and that of all the others, as [group, item, property, class]; and the logits."""
    donors, found = rated_donors(classifier, ratings, same_animacy, seed), []
    for item, one, players in progress("Running coalitions", list(zip(items, asked, groups, strict=True))):
        random = generator("shapley", seed, item.sentence, item.argument)
        absent = stand_ins(classifier.model, donors, one, players, donor_kind(item, same_animacy), random, draws)
        found.append(group_values(classifier, one, players, absent))
    values = np.stack([valued[0] for valued in found], 1)
    return values, values.sum(0) - values, np.stack([valued[1] for valued in found])


def decomposed_parts(
    classifier: Classifier, asked: Sequence[Asked], focus: Sequence[Masks], rule: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Health]:
    """β and γ as [part, item, property, class], the logits, ‖β‖ / ‖z‖ as [part, layer, item], and the items' health."""

    def work(rows: list[int]) -> tuple[Health, list[np.ndarray], tuple[np.ndarray, ...]]:
        checked, shares = Health(rule, strict=False), list[np.ndarray]()
        return (
            checked,
            shares,
            classifier.decompose([asked[row] for row in rows], [focus[row] for row in rows], checked, shares),
        )

    count = len(focus[0])
    (beta, gamma), logits = (
        np.empty((2, count, len(asked), len(PROPERTIES), CLASSES)),
        np.empty((len(asked), len(PROPERTIES), CLASSES)),
    )
    by_layer, healths = np.empty((count, classifier.readout.layer + 1, len(asked))), []
    for rows, (checked, shares, (z, _, *parts)) in map_rows(
        asked, work, classifier.model.device, "Decomposing", weight=2 + 2 * count
    ):
        (beta[:, rows], gamma[:, rows]), logits[rows], by_layer[..., rows] = parts, z, shares[0]
        healths.append((rows, checked))
    return beta, gamma, logits, by_layer, Health.gather(healths)


CLAIMS = {"proto-agent": (PROTO_AGENT, "argument"), "proto-patient": (PROTO_PATIENT, "predicate")}
"""Each kind of property, with its members and the part that the paper finds it in."""


def _centred(values: Float[np.ndarray, "item property"], strata: Sequence[bool]) -> Float[np.ndarray, "item property"]:
    frame = pd.DataFrame(values)
    return np.asarray((frame - frame.groupby(np.array(strata)).transform("mean")).fillna(0))


def judge_claims(
    items: Sequence[Item],
    parts: dict[str, Float[np.ndarray, "item property"]],
    bootstrap: Bootstrap,
    animacy: Sequence[str] = ("free", "fixed"),
) -> Iterator[dict[str, Any]]:
    """Each part's separation, and the argument's less the predicate's, for each kind of property.

    A separation is the slope of a contribution on the share of positive ratings, pooled over the kind's properties.
    With animacy "fixed", animate arguments are compared only with animate ones, and inanimate with inanimate.
    """
    rated = np.array(
        [[np.mean(np.array(scores) >= POSITIVE) if scores else np.nan for scores in i.ratings] for i in items]
    )
    for held in animacy:
        strata = [held == "fixed" and is_animate(item) for item in items]
        for kind, (members, claimed) in CLAIMS.items():
            columns = [PROPERTIES.index(name) for name in members]
            labels = _centred(rated[:, columns], strata)
            if not (spread := np.square(labels).sum(1)).any():
                continue
            products = {name: (_centred(part[:, columns], strata) * labels).sum(1) for name, part in parts.items()}
            slopes = {name: product.sum() / spread.sum() for name, product in products.items()}
            gaps, spreads = bootstrap.means(np.stack([products["argument"] - products["predicate"], spread]))
            difference = slopes["argument"] - slopes["predicate"]
            draws = gaps / np.where(spreads > 0, spreads, np.nan)
            low, high = t_interval(difference, draws, bootstrap.count, comparisons=len(CLAIMS))
            found = "argument" if low > 0 else "predicate" if high < 0 else None
            if too_few(bootstrap.count, "sentences"):
                found = None
            yield {
                **{"properties": kind, "animacy": held, "n": len(items), **slopes},
                **{"difference": difference, "low": low, "high": high},
                "claim": "undecided" if found is None else "holds" if found == claimed else "fails",
            }


PARTS = ("argument", "predicate")
_NEITHER = "from neither clearly more"
_GROUPS = {
    name: [PROPERTIES.index(member) for member in members]
    for name, members in (*zip(KINDS, (PROTO_AGENT, PROTO_PATIENT), strict=True), *((p, [p]) for p in PROPERTIES))
}


@plain_torch()
def contributions(
    model: ModelSource,
    *,
    rule: WordRule | None = None,
    modifiers: bool = False,
    same_animacy: bool = False,
    draws: int = DRAWS,
    head: Any = None,
    data: DataSource = "spr2",
    treebank: PathLike | None = None,
    subset: Subset = "all",
    passives: bool = True,
    split: Split = "test",
    limit: int | None = None,
    seed: int = 42,
    device: str | None = None,
    dtype: str | None = None,
) -> Contributions:
    """Measure, over a corpus, whether evidence for a property comes from the argument or from the verb.

    Args:
        model: gpt2, gpt2-medium, roberta-base or roberta-large, with a bundled head; or a `train_proto_roles` run.
        rule: The rules of the decomposition. See `decompose`. Or shapley: exact values from running the model with
            groups of words replaced by those of other items. By default anchored.
        modifiers: Put the whole argument in focus. By default, as with the authors, its modifiers are left out.
        same_animacy: Under shapley, replace an argument only by one that is as animate, by the raters' sentience.
        draws: Under shapley, the replacements that each item's values are averaged over. Each costs 16 passes.
        head: A frozen-backbone run of `train_proto_roles`, in place of the bundled head.
        data: spr2, spr1, spr1+spr2, a folder of V2 ratings, or what `load_ratings` returned.
        treebank: The Penn Treebank's `wsj` folder, which the V1 ratings point into.
        subset: Of the V2 ratings: all bulk items, or the authors' filtered ones.
        passives: Add a passive for each V2 item whose clause has one.
        split: The split whose items are decomposed.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        dtype: float32 by default; or bfloat16, float16 or float64.

    Returns:
        A `Contributions`: the second paper's Figure 2.

    Examples:
        >>> list(si.contributions("gpt2", data="spr2", limit=4).to_frame("origin")["properties"].unique())
        ['proto-agent', 'proto-patient']
    """
    if rule is not None:
        check_choice("rule", rule, get_args(WordRule))
    check_count("draws", draws)
    if rule != "shapley" and (same_animacy or draws != DRAWS):
        raise OptionError("same_animacy= and draws= apply to rule='shapley', which replaces words.")
    ratings = load_ratings(data, treebank=treebank, subset=subset, passives=passives)
    wanted, classifier = ratings.split(split, limit, seed), Classifier.open(model, head, rule, device, dtype)
    rule = rule or DEFAULT_RULE
    items, asked = ask_items(classifier.model, classifier.readout, wanted)
    skipped = skip_warnings(len(wanted) - len(items), "items", TOO_LONG)
    others = other_arguments(ratings.items)
    groups = [
        group_masks(one.sentence, [item.argument], item.predicate, others[item])
        for item, one in zip(items, asked, strict=True)
    ]
    if rule == "shapley":
        names, focus, layers = GROUPS, groups, []
        beta, gamma, logits = shapley_parts(classifier, ratings, items, asked, groups, same_animacy, draws, seed)
        health = Health(rule, False, *np.zeros((2, len(items))))
    else:
        cores = [
            one.sentence.positions([item.argument] if modifiers else item.core)
            for item, one in zip(items, asked, strict=True)
        ]
        names = (*PARTS, "other arguments", "modifiers")
        focus = [
            np.stack([core, one.sentence.positions([item.predicate]), masks[2], masks[0] & ~core])
            for item, one, masks, core in zip(items, asked, groups, cores, strict=True)
        ]
        beta, gamma, logits, shares, health = decomposed_parts(classifier, asked, [masks[:2] for masks in focus], rule)
        # The further parts go apart, so that they drop no item from the main comparison. Where they fail, they are
        # empty.
        more, _, _, more_shares, fit = decomposed_parts(classifier, asked, [masks[2:] for masks in focus], rule)
        beta, shares = (
            np.concatenate([beta, np.where(fit.sound[:, None, None], more, 0)]),
            np.concatenate([shares, more_shares]),
        )
        focus = [
            masks & np.array([True, True, sound, sound])[:, None] for masks, sound in zip(focus, fit.sound, strict=True)
        ]
        health.require(health.sound.any())
        filled = np.array([masks.any(1) for masks in focus]).T & health.sound
        layers = [
            {"part": name, "layer": layer, "n": among.sum(), "share": values[among].mean()}
            for name, by_layer, among in zip(names, shares, filled, strict=True)
            for layer, values in enumerate(by_layer if among.any() else ())
        ]
    predicted = classifier.readout.predicts(logits)
    items, sizes = list(compress(items, health.sound)), np.array([one.sum(1) for one in focus]).T[..., None]
    totals, sizes = contrast(beta[:, health.sound]), sizes[:, health.sound]
    beta, gamma, tokens = beta[:2, health.sound], gamma[:2, health.sound], sizes[:2]
    scores = {name: evidence(name, beta, gamma, tokens) for name in SCORES}
    bootstrap, net = Bootstrap([item.sentence_id for item in items], seed), scores["per token"]["net"]
    animacy = ("fixed",) if same_animacy else ("free", "fixed")
    claims = list(judge_claims(items, dict(zip(names, totals, strict=True)), bootstrap, animacy))
    examples = (
        item_row(item)
        | {"part": part, "tokens": tokens[side, index, 0], "growth": growth}
        | dict(zip(PROPERTIES, net[side, index], strict=True))
        for index, (item, growth) in enumerate(zip(items, health.growths[health.sound], strict=True))
        for side, part in enumerate(PARTS)
    )
    options = {
        "data": ratings.describe(),
        "split": find_split(split),
        "rule": rule,
        "modifiers": modifiers,
        **({"same_animacy": same_animacy, "draws": draws} if rule == "shapley" else {}),
    }
    warnings = [*size_warnings(bootstrap.count, "sentences"), *health.warnings(), *_constant_warnings(predicted)]
    return Contributions(
        inconclusive=too_few(bootstrap.count, "sentences"),
        completeness_error=health.error,
        growth=health.growth,
        settings={**classifier.describe(), **options, "limit": limit, "seed": seed, "versions": versions()},
        warnings=caveats([*warnings, *skipped]),
        tables={
            "main": tabulate(_cells(items, scores, bootstrap)),
            "origin": tabulate(_origins(items, scores["per token"], tokens, bootstrap)),
            "parts": tabulate(_parts(names, totals, sizes, bootstrap)),
            **({"claims": tabulate(claims)} if claims else {}),
            **({"layers": tabulate(layers)} if layers else {}),
            "examples": tabulate(examples),
        },
    )


def _parts(
    names: Sequence[str], totals: np.ndarray, sizes: np.ndarray, bootstrap: Bootstrap
) -> Iterator[dict[str, Any]]:
    """Each part's whole net contribution, and its size, over the items that have such a part."""
    for kind, (name, values, size) in product(KINDS, zip(names, totals, sizes, strict=True)):
        if (among := size[:, 0] > 0).any():
            net, magnitude = values[:, _GROUPS[kind]].mean(1), np.abs(values[:, _GROUPS[kind]]).mean(1)
            low, high = bootstrap.interval(magnitude, among)
            place = {"properties": kind, "part": name, "n": among.sum(), "net": net[among].mean()}
            yield place | {"size": magnitude[among].mean(), "low": low, "high": high}


def _answer(low: float, high: float, sentences: int) -> str:
    if too_few(sentences, "sentences"):
        return TOO_FEW
    return "more from the argument" if low > 0 else "more from the verb" if high < 0 else _NEITHER


def _constant_warnings(predicted: Bool[np.ndarray, "item property"]) -> list[str]:
    constant = list(compress(PROPERTIES, np.ptp(predicted.astype(int), axis=0) == 0))
    if not constant:
        return []
    return [
        f"The classifier gives all {len(predicted)} items the same answer for {', '.join(constant)}. Their "
        "contributions move a logit but decide nothing."
    ]


def _cells(
    items: Sequence[Item], scores: dict[str, dict[str, np.ndarray]], bootstrap: Bootstrap
) -> Iterator[dict[str, Any]]:
    for voice, function in product(("active", "passive"), ("subject", "object")):
        cell = np.array([(item.voice, item.function) == (voice, function) for item in items])
        for (group, members), (side, part), score in product(_GROUPS.items(), enumerate(PARTS), SCORES):
            for kind, values in scores[score].items() if cell.any() else ():
                scored = values[side][:, members]
                counts = np.isfinite(scored).sum(1)
                by_item, among = np.nansum(scored, 1) / counts.clip(1), cell & (counts > 0)
                row: dict[str, Any] = {
                    "properties": group,
                    "voice": voice,
                    "function": function,
                    "part": part,
                    "score": score,
                }
                row |= {"evidence": kind, "n": among.sum(), "dropped": np.isnan(scored[cell]).sum()}
                if among.any():
                    row |= dict(zip(("low", "high"), bootstrap.interval(by_item, among), strict=True))
                    row |= {"mean": by_item[among].mean(), "median": np.median(by_item[among])}
                yield row


def _origins(
    items: Sequence[Item], scores: dict[str, np.ndarray], tokens: np.ndarray, bootstrap: Bootstrap
) -> Iterator[dict[str, Any]]:
    """The authors' measure, one that a phrase's length does not dilute, and one that ignores the logits' level.

    Each is taken over all items, and over those that usually have the properties: agents, or patients.
    """
    positive = scores["positive"]
    measures = {
        "positive evidence": positive,
        "positive evidence, all tokens": positive * tokens,
        "size of net": np.abs(scores["net"]),
    }
    functions = np.array([item.original_function for item in items])
    natural = np.array([item.voice == "passive" and not item.generated for item in items])
    bearers = {
        "agents": (functions == "subject") & ~natural,
        "patients": (functions == "object") | ((functions == "subject") & natural),
    }
    for kind, typical in zip(KINDS, bearers.items(), strict=True):
        for (name, among), (measure, values) in product([("all", np.ones_like(natural)), typical], measures.items()):
            if not among.any():
                continue
            argument, predicate = values[..., _GROUPS[kind]].mean(-1)
            low, high = bootstrap.interval(argument - predicate, among, comparisons=2 * len(KINDS) * len(measures))
            sides = {"argument": argument, "predicate": predicate, "difference": argument - predicate}
            yield {
                **{"properties": kind, "items": name, "n": among.sum(), "measure": measure},
                **{side: side_values[among].mean() for side, side_values in sides.items()},
                **{"low": low, "high": high, "answer": _answer(low, high, bootstrap.count_among(among))},
            }
