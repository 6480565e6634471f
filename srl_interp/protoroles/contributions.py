"""`contributions`: over a corpus, does evidence for a property come from the argument or from the verb?

The second paper claims that agenthood comes from the argument, and patienthood from the verb. A large contribution
need not be evidence for anything. So a part is judged by its *separation*: how many more logits it gives a property
where the raters found that property than where they did not.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, product
from typing import Any, get_args

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from srl_interp.arguments import DataSource, ModelSource
from srl_interp.data.corpus import find_split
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
    LogitParts,
    Masks,
    donor_kind,
    encode_items,
    group_masks,
    group_values,
)
from srl_interp.protoroles.decompose import DEFAULT_RULE, Health
from srl_interp.protoroles.head import CLASSES, HeadInput, contrast
from srl_interp.protoroles.ratings import (
    PROPERTIES,
    PROTO_AGENT,
    PROTO_PATIENT,
    Item,
    is_animate,
    item_row,
    load_ratings,
    other_arguments,
    positive_shares,
)
from srl_interp.protoroles.results import KINDS, TOO_FEW, Contributions
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap, t_interval
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.support.files import PathLike
from srl_interp.support.progress import progress
from srl_interp.support.values import generator

SIDES = ("argument", "predicate")
"""The two parts of a sentence that are compared. They come first among the parts that are measured."""
CLAIMS = {"proto-agent": "argument", "proto-patient": "predicate"}
"""The side in which the paper finds each kind of property."""
SCORES = ("per token", "ratio", "share")
POLE = 0.05
"""The ratio is undefined where |β + γ| is at most this share of |β| + |γ|."""
_COLUMNS = {
    "proto-agent": [PROPERTIES.index(name) for name in PROTO_AGENT],
    "proto-patient": [PROPERTIES.index(name) for name in PROTO_PATIENT],
    **{name: [index] for index, name in enumerate(PROPERTIES)},
}
"""The indices of each kind's properties, and of each property alone."""

Values = Float[np.ndarray, "..."]
Evidence = Mapping[str, Float[np.ndarray, "side item property"]]
"""What `evidence` gives for the two sides."""
Row = dict[str, Any]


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
    if rule is None:
        rule = DEFAULT_RULE
    check_choice("rule", rule, get_args(WordRule))
    check_count("draws", draws)
    if rule != "shapley" and (same_animacy or draws != DRAWS):
        raise OptionError("same_animacy= and draws= apply to rule='shapley', which replaces words.")

    ratings = load_ratings(data, treebank=treebank, subset=subset, passives=passives)
    wanted = ratings.split(split, limit, seed)
    classifier = Classifier.open(model, head, rule, device, dtype)
    items, inputs = encode_items(classifier.model, classifier.readout, wanted)
    others = other_arguments(ratings.items)
    groups = [
        group_masks(encoded.sentence, item.argument, item.predicate, others[item])
        for item, encoded in zip(items, inputs, strict=True)
    ]

    if rule == "shapley":
        donors = Donors.rated(classifier.model, ratings, same_animacy=same_animacy, seed=seed)
        parts = _shapley_parts(
            classifier, items, inputs, groups, donors, same_animacy=same_animacy, draws=draws, seed=seed
        )
        rule_settings = {"same_animacy": same_animacy, "draws": draws}
    else:
        parts = _decomposed_parts(classifier, items, inputs, groups, rule=rule, modifiers=modifiers)
        rule_settings = {}

    bootstrap = Bootstrap([item.sentence_id for item in parts.items], seed)
    scores = {name: parts.evidence_of_sides(name) for name in SCORES}
    tables = {
        "main": tabulate(_main_rows(parts.items, scores, bootstrap)),
        "origin": tabulate(_origin_rows(parts, scores["per token"], bootstrap)),
        "parts": tabulate(_part_rows(parts, bootstrap)),
    }
    animacy = ("fixed",) if same_animacy else ("free", "fixed")
    claims = list(judge_claims(parts.items, parts.net_contributions(), bootstrap, animacy))
    if claims:
        tables["claims"] = tabulate(claims)
    if parts.layer_rows:
        tables["layers"] = tabulate(parts.layer_rows)
    tables["examples"] = tabulate(_example_rows(parts, scores["per token"]))

    warnings = [
        *size_warnings(bootstrap.count, "sentences"),
        *parts.health.warnings(),
        *_constant_answer_warnings(classifier.readout.predict(parts.logits)),
        *skip_warnings(len(wanted) - len(items), "items", TOO_LONG),
    ]
    return Contributions(
        inconclusive=too_few(bootstrap.count, "sentences"),
        completeness_error=parts.health.error,
        growth=parts.health.growth,
        settings={
            **classifier.describe(),
            "data": ratings.describe(),
            "split": find_split(split),
            "rule": rule,
            "modifiers": modifiers,
            **rule_settings,
            "limit": limit,
            "seed": seed,
            "versions": versions(),
        },
        warnings=caveats(warnings),
        tables=tables,
    )


def _constant_answer_warnings(predicted: Bool[np.ndarray, "item property"]) -> list[str]:
    constant = list(compress(PROPERTIES, (predicted == predicted[0]).all(0)))
    if not constant:
        return []
    return [
        f"The classifier gives all {len(predicted)} items the same answer for {', '.join(constant)}. Their "
        "contributions move a logit but decide nothing."
    ]


# Measuring each part of each sentence


@dataclass(frozen=True, kw_only=True)
class _Parts:
    """What some parts of each item's sentence give its logits (`beta`), and what all else gives them (`gamma`).

    An item whose parts do not add up is left out of `items`, `beta`, `gamma` and `tokens`. `health` and `logits` cover
    every item that was run.
    """

    names: Sequence[str]
    items: Sequence[Item]
    beta: Float[np.ndarray, "part item property class"]
    gamma: Float[np.ndarray, "side item property class"]
    tokens: Int[np.ndarray, "part item"]
    logits: Float[np.ndarray, "run property class"]
    health: Health
    layer_rows: Sequence[Row] = ()

    def evidence_of_sides(self, score_name: str) -> Evidence:
        return evidence(score_name, self.beta[: len(SIDES)], self.gamma, self.tokens[: len(SIDES), :, None])

    def net_contributions(self) -> dict[str, Float[np.ndarray, "item property"]]:
        """Each part's whole contribution, by its name."""
        return dict(zip(self.names, contrast(self.beta), strict=True))


def _count_tokens(masks: Sequence[Masks]) -> Int[np.ndarray, "part item"]:
    return np.stack([own.sum(1) for own in masks], 1)


def _shapley_parts(
    classifier: Classifier,
    items: Sequence[Item],
    inputs: Sequence[HeadInput],
    groups: Sequence[Masks],
    donors: Donors,
    *,
    same_animacy: bool,
    draws: int,
    seed: int,
) -> _Parts:
    """A group's Shapley value takes the place of β, and the other groups' that of γ."""
    found = []
    for item, encoded, players in progress("Running coalitions", list(zip(items, inputs, groups, strict=True))):
        random = generator("shapley", seed, item.sentence, item.argument)
        kind = donor_kind(item, same_animacy)
        stand_ins = [donors.stand_in(encoded.sentence, players, kind, random) for _ in range(draws)]
        found.append(group_values(classifier, encoded, players, stand_ins))

    values = np.stack([one.values for one in found], 1)
    return _Parts(
        names=GROUPS,
        items=items,
        beta=values,
        gamma=values.sum(0) - values[: len(SIDES)],
        tokens=_count_tokens(groups),
        logits=np.stack([one.logits for one in found]),
        health=Health("shapley", strict=False, errors=np.zeros(len(items)), growths=np.zeros(len(items))),
    )


def _decomposed_parts(
    classifier: Classifier,
    items: Sequence[Item],
    inputs: Sequence[HeadInput],
    groups: Sequence[Masks],
    *,
    rule: str,
    modifiers: bool,
) -> _Parts:
    names = (*SIDES, "other arguments", "modifiers")
    side_masks = []
    further_masks = []
    for item, encoded, (whole_argument, _, others, _) in zip(items, inputs, groups, strict=True):
        argument = encoded.sentence.positions([item.argument] if modifiers else item.core)
        predicate = encoded.sentence.positions([item.predicate])
        side_masks.append(np.stack([argument, predicate]))
        further_masks.append(np.stack([others, whole_argument & ~argument]))

    sides, health = _decompose_in_batches(classifier, inputs, side_masks, rule)
    sound = health.sound
    if not sound.any():
        raise health.failure()

    # The further parts are decomposed apart, so that they drop no item from the main comparison. Where they do not
    # add up, they count as empty.
    further, further_health = _decompose_in_batches(classifier, inputs, further_masks, rule)
    further_beta = np.where(further_health.sound[:, None, None], further.beta, 0)
    further_tokens = np.where(further_health.sound, _count_tokens(further_masks), 0)

    beta = np.concatenate([sides.beta, further_beta])
    tokens = np.concatenate([_count_tokens(side_masks), further_tokens])
    shares = np.concatenate([sides.shares, further.shares])
    return _Parts(
        names=names,
        items=list(compress(items, sound)),
        beta=beta[:, sound],
        gamma=sides.gamma[:, sound],
        tokens=tokens[:, sound],
        logits=sides.logits,
        health=health,
        layer_rows=list(_layer_rows(names, shares[..., sound], tokens[:, sound])),
    )


def _decompose_in_batches(
    classifier: Classifier, inputs: Sequence[HeadInput], focus: Sequence[Masks], rule: str
) -> tuple[LogitParts, Health]:
    def decompose_rows(rows: list[int]) -> tuple[LogitParts, Health]:
        health = Health(rule, strict=False)
        parts = classifier.decompose([inputs[row] for row in rows], [focus[row] for row in rows], health)
        return parts, health

    sets = len(focus[0])
    shape = (len(inputs), len(PROPERTIES), CLASSES)
    whole = LogitParts(
        logits=np.empty(shape),
        delta=np.empty(shape),
        beta=np.empty((sets, *shape)),
        gamma=np.empty((sets, *shape)),
        shares=np.empty((sets, classifier.readout.layer + 1, len(inputs))),
    )
    healths = []
    copies = 2 + 2 * sets  # A stack has a row for z, one for δ, and each set's β and γ.
    for rows, (parts, health) in map_rows(
        inputs, decompose_rows, classifier.model.device, "Decomposing", weight=copies
    ):
        whole.logits[rows] = parts.logits
        whole.delta[rows] = parts.delta
        whole.beta[:, rows] = parts.beta
        whole.gamma[:, rows] = parts.gamma
        whole.shares[..., rows] = parts.shares
        healths.append((rows, health))
    return whole, Health.gather(rule, healths)


# Scoring a part


def score(name: str, beta: Values, gamma: Values, tokens: np.ndarray) -> Values:
    """One of `SCORES`, for a focus of n tokens. An empty focus gives NaN.

    "per token" is β/n, and "share" is the bounded β/(n(|β|+|γ|)). "ratio" is the paper's β/(n(β+γ)), which has a pole
    at β + γ = 0 and reverses its sign below that.
    """
    size = np.abs(beta) + np.abs(gamma)
    if name == "per token":
        divisor = tokens
    elif name == "share":
        divisor = size * tokens
    else:
        total = beta + gamma
        divisor = np.where(np.abs(total) > POLE * size, total, 0) * tokens
    return np.asarray(beta / np.where(divisor != 0, divisor, np.nan))


def evidence(name: str, beta: Values, gamma: Values, tokens: np.ndarray) -> dict[str, Values]:
    """Scores for a three-class head, whose classes (low, middle, high) are on the last axis.

    "positive" and "negative" are the authors': with P for the high class and N for the other two together,
    relu(P) + relu(−N) and relu(N) + relu(−P). They change if a constant is added to all three logits.
    "net", from high − (low + middle)/2, does not.
    """

    def score_classes(*weights: float) -> Values:
        return score(name, beta @ np.array(weights, float), gamma @ np.array(weights, float), tokens)

    high = score_classes(0, 0, 1)
    rest = score_classes(1, 1, 0)
    return {
        "positive": high.clip(0) + (-rest).clip(0),
        "negative": rest.clip(0) + (-high).clip(0),
        "net": score_classes(-0.5, -0.5, 1),
    }


# Judging the two claims


def judge_claims(
    items: Sequence[Item],
    parts: Mapping[str, Float[np.ndarray, "item property"]],
    bootstrap: Bootstrap,
    animacy: Sequence[str] = ("free", "fixed"),
) -> Iterator[Row]:
    """Each part's separation, and the argument's less the predicate's, for each kind of property.

    A separation is the slope of a contribution on the share of positive ratings, pooled over the kind's properties.
    With animacy "fixed", animate arguments are compared only with animate ones, and inanimate with inanimate.
    """
    rated = positive_shares(items)
    for treatment, kind in product(animacy, CLAIMS):
        strata = np.zeros(len(items), bool)
        if treatment == "fixed":
            strata = np.array([is_animate(item) for item in items])

        # A least-squares slope is a sum of products over a sum of squares. Each item's terms are kept, to resample.
        columns = _COLUMNS[kind]
        ratings = _centre_within(rated[:, columns], strata)
        squares = np.square(ratings).sum(1)
        if not squares.any():
            continue
        products = {name: (_centre_within(part[:, columns], strata) * ratings).sum(1) for name, part in parts.items()}
        separations = {name: terms.sum() / squares.sum() for name, terms in products.items()}

        difference = separations["argument"] - separations["predicate"]
        drawn_gaps, drawn_squares = bootstrap.means(np.stack([products["argument"] - products["predicate"], squares]))
        drawn_differences = drawn_gaps / np.where(drawn_squares > 0, drawn_squares, np.nan)
        low, high = t_interval(difference, drawn_differences, bootstrap.count, comparisons=len(CLAIMS))

        ahead = _side_ahead(low, high)
        if ahead is None or too_few(bootstrap.count, "sentences"):
            claim = "undecided"
        elif ahead == CLAIMS[kind]:
            claim = "holds"
        else:
            claim = "fails"
        yield {
            "properties": kind,
            "animacy": treatment,
            "n": len(items),
            **separations,
            "difference": difference,
            "low": low,
            "high": high,
            "claim": claim,
        }


def _centre_within(
    values: Float[np.ndarray, "item property"], strata: Bool[np.ndarray, " item"]
) -> Float[np.ndarray, "item property"]:
    """Each value less the mean of its property in its stratum. A missing value becomes zero, and so adds nothing."""
    frame = pd.DataFrame(values)
    return np.asarray((frame - frame.groupby(strata).transform("mean")).fillna(0))


def _side_ahead(low: float, high: float) -> str | None:
    """The side that an interval of the argument less the predicate puts clearly ahead, if any."""
    if low > 0:
        return "argument"
    if high < 0:
        return "predicate"
    return None


# The other tables


def _main_rows(items: Sequence[Item], scores: Mapping[str, Evidence], bootstrap: Bootstrap) -> Iterator[Row]:
    for voice, function in product(("active", "passive"), ("subject", "object")):
        in_cell = np.array([item.voice == voice and item.function == function for item in items])
        if not in_cell.any():
            continue
        for properties, side, score_name in product(_COLUMNS, SIDES, SCORES):
            for kind_of_evidence, values in scores[score_name].items():
                chosen = values[SIDES.index(side)][:, _COLUMNS[properties]]
                yield {
                    "properties": properties,
                    "voice": voice,
                    "function": function,
                    "part": side,
                    "score": score_name,
                    "evidence": kind_of_evidence,
                    **_summarise_cell(chosen, in_cell, bootstrap),
                }


def _summarise_cell(
    scores: Float[np.ndarray, "item property"], in_cell: Bool[np.ndarray, " item"], bootstrap: Bootstrap
) -> Row:
    """An item's score is its mean over the properties for which it is defined."""
    defined = np.isfinite(scores).sum(1)
    by_item = np.nansum(scores, 1) / defined.clip(1)
    among = in_cell & (defined > 0)
    row = {"n": among.sum(), "dropped": np.isnan(scores[in_cell]).sum()}
    if not among.any():
        return row
    low, high = bootstrap.interval(by_item, among)
    return {**row, "low": low, "high": high, "mean": by_item[among].mean(), "median": np.median(by_item[among])}


def _origin_rows(parts: _Parts, per_token: Evidence, bootstrap: Bootstrap) -> Iterator[Row]:
    """The argument against the predicate, over all items and over those that usually have the properties.

    The measures are the authors', one that a phrase's length does not dilute, and one that ignores the logits' level.
    """
    measures = {
        "positive evidence": per_token["positive"],
        "positive evidence, all tokens": per_token["positive"] * parts.tokens[: len(SIDES), :, None],
        "size of net": np.abs(per_token["net"]),
    }
    functions = np.array([item.original_function for item in parts.items])
    is_natural_passive = np.array([item.voice == "passive" and not item.generated for item in parts.items])
    members = {
        "all": np.ones(len(parts.items), bool),
        "agents": (functions == "subject") & ~is_natural_passive,
        "patients": (functions == "object") | ((functions == "subject") & is_natural_passive),
    }
    selections = [
        ("proto-agent", "all"),
        ("proto-agent", "agents"),
        ("proto-patient", "all"),
        ("proto-patient", "patients"),
    ]

    for (kind, which), (measure, values) in product(selections, measures.items()):
        among = members[which]
        if not among.any():
            continue
        argument, predicate = values[..., _COLUMNS[kind]].mean(-1)
        difference = argument - predicate
        low, high = bootstrap.interval(difference, among, comparisons=len(selections) * len(measures))
        yield {
            "properties": kind,
            "items": which,
            "n": among.sum(),
            "measure": measure,
            "argument": argument[among].mean(),
            "predicate": predicate[among].mean(),
            "difference": difference[among].mean(),
            "low": low,
            "high": high,
            "answer": _origin_in_words(low, high, bootstrap.count_among(among)),
        }


def _origin_in_words(low: float, high: float, sentences: int) -> str:
    if too_few(sentences, "sentences"):
        return TOO_FEW
    answers = {
        "argument": "more from the argument",
        "predicate": "more from the verb",
        None: "from neither clearly more",
    }
    return answers[_side_ahead(low, high)]


def _part_rows(parts: _Parts, bootstrap: Bootstrap) -> Iterator[Row]:
    """Each part's whole net contribution, and its size, over the items that have such a part."""
    by_part = parts.net_contributions()
    for kind in KINDS:
        for name, tokens in zip(parts.names, parts.tokens, strict=True):
            among = tokens > 0
            if not among.any():
                continue
            values = by_part[name][:, _COLUMNS[kind]]
            net = values.mean(1)
            size = np.abs(values).mean(1)
            low, high = bootstrap.interval(size, among)
            yield {
                "properties": kind,
                "part": name,
                "n": among.sum(),
                "net": net[among].mean(),
                "size": size[among].mean(),
                "low": low,
                "high": high,
            }


def _layer_rows(
    names: Sequence[str], shares: Float[np.ndarray, "part layer item"], tokens: Int[np.ndarray, "part item"]
) -> Iterator[Row]:
    """Each part's mean ‖β‖ / ‖z‖ at each layer, over the items that have such a part."""
    for name, by_layer, among in zip(names, shares, tokens > 0, strict=True):
        if among.any():
            for layer, values in enumerate(by_layer):
                yield {"part": name, "layer": layer, "n": among.sum(), "share": values[among].mean()}


def _example_rows(parts: _Parts, per_token: Evidence) -> Iterator[Row]:
    growths = parts.health.growths[parts.health.sound]
    for index, item in enumerate(parts.items):
        for side, name in enumerate(SIDES):
            yield {
                **item_row(item),
                "part": name,
                "tokens": parts.tokens[side, index],
                "growth": growths[index],
                **dict(zip(PROPERTIES, per_token["net"][side, index], strict=True)),
            }
