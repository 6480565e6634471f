"""`contributions`: over a corpus, does evidence for a property come from the argument or from the verb?"""

from collections.abc import Iterator, Sequence
from itertools import compress, product
from typing import Any, get_args

import numpy as np
from jaxtyping import Bool

from srl_interp.data.examples import find_split
from srl_interp.data.ratings.items import PROPERTIES, PROTO_AGENT, PROTO_PATIENT, Item
from srl_interp.data.ratings.loading import load_ratings
from srl_interp.engine.encoding import TOO_LONG
from srl_interp.methods.proto_roles.claims import judge_claims
from srl_interp.methods.proto_roles.classifier import Classifier, ask_items
from srl_interp.methods.proto_roles.coalitions import DRAWS, GROUPS, group_masks
from srl_interp.methods.proto_roles.item_parts import decomposed_parts, other_arguments, shapley_parts
from srl_interp.methods.proto_roles.passes import DEFAULT_RULE, Health
from srl_interp.methods.proto_roles.rows import item_row
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Split, Subset, WordRule
from srl_interp.options.kinds import DataSource, ModelSource
from srl_interp.readouts.properties import contrast
from srl_interp.results.property_studies import KINDS, TOO_FEW, Contributions
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.contributions import SCORES, evidence
from srl_interp.stats.sample_size import size_warnings, too_few
from srl_interp.studies.setup import versions
from srl_interp.support.errors import OptionError, caveats, check_choice, check_count, skip_warnings
from srl_interp.support.files import PathLike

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
