"""`patch` of heads, neurons or a direction: select them on training items, and patch them on held-out ones.

How far the margin falls from a prompt to its counterfactual is the *full shift*. It is measured first, since what a
target moves is given as a share of it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from srl_interp.errors import NoNeuronsError, OptionError
from srl_interp.patching.flow import trace_heads
from srl_interp.patching.results import Mechanism
from srl_interp.patching.subspaces import compare_searches
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import MARGIN, nothing_to_trace
from srl_interp.scoring.counterfactuals import Counterfactuals, Paired, PatchScorer
from srl_interp.scoring.edits import list_neurons
from srl_interp.scoring.outcome import Outcome
from srl_interp.scoring.scorer import Item, ItemMask, ItemValues, Scorer, bootstrap_of, column_texts
from srl_interp.stats.bootstrap import Interval, Shares
from srl_interp.stats.verdicts import Finding, Pool, classify, size_warnings, too_few
from srl_interp.study import Study, describe_target
from srl_interp.support.progress import one_bar, step
from srl_interp.targets.base import Target
from srl_interp.targets.units import best_first, pool_of

CURVE_CONTROLS = 2
"""The number of random sets beside each count of units in the table "counts"."""
FAILED_BELOW = 0.2
"""A model fails the task if the mean shift is clearly below this share of a typical item's, in either direction."""

Shifts = Float[np.ndarray, "set item"]
"""How far each item's margin falls under the target's patch, and then under each control's."""


@dataclass(frozen=True)
class FullShift(Shares):
    """The full shift of some items, and what it allows a study to say.

    Attributes:
        noun: What messages call the units that are resampled, such as "events".
    """

    noun: str

    @classmethod
    def of_items(cls, scorer: Scorer, items: Sequence[Paired], shifts: ItemValues) -> Self:
        return cls(shifts, bootstrap_of(items, scorer.seed), scorer.items.unit_noun)

    @property
    def mean(self) -> float:
        return float(self.whole.mean())

    @cached_property
    def interval(self) -> Interval:
        return self.bootstrap.interval(self.whole)

    @property
    def shortage(self) -> str | None:
        """Why there are too few items for a verdict, as a clause, if there are."""
        return too_few(self.bootstrap.count, self.noun)

    @property
    def obstacle(self) -> str | None:
        """Why no share can be given, as a sentence, unless the margin clearly falls in the counterfactual."""
        low, high = self.interval
        if low > 0:
            return None
        if self.shortage:
            return (
                f"There are too few {self.noun} to tell whether the answer changes in the counterfactual: "
                f"{self.shortage}."
            )
        if 0 <= high <= FAILED_BELOW * np.abs(self.whole).mean():
            return (
                "The model fails the task: the counterfactual moves its answer in no steady way, so there is nothing "
                "to trace."
            )
        return nothing_to_trace(self.interval, self.noun)

    @property
    def ends_study(self) -> bool:
        """Whether enough items were scored, and show no shift, so that a search would be in vain."""
        return self.obstacle is not None and self.shortage is None

    def warnings(self) -> list[str]:
        return list(size_warnings(self.bootstrap.count, self.noun))


def with_patching(study: Study) -> tuple[Study, PatchScorer]:
    """The study with patches for edits, once its layer is chosen and its probe is fitted; and its scorer."""
    pairs = Counterfactuals(study.scorer.items)
    pairs.scored(study.role)  # refuses data without counterfactuals before any work
    study.selector.choose_layer(study.wanted.lowest_layer())
    if study.selector is study.scorer or not study.target_was_given:
        study.selector.fit()
    patcher = PatchScorer(study.scorer, pairs)
    selector = patcher if study.selector is study.scorer else PatchScorer(study.selector)
    return replace(study, selector=selector, scorer=patcher), patcher


def constructions_of(items: Sequence[Item]) -> dict[str, ItemMask]:
    """All the items, and then those of each construction if there are several."""
    groups, constructions = {"all": np.ones(len(items), bool)}, column_texts(items, "construction")
    if len(set(constructions)) > 1:
        groups |= {name: constructions == name for name in dict.fromkeys(constructions.tolist()) if name}
    return groups


def only_construction(items: Sequence[Item], scored: Sequence[Item]) -> dict[str, Any]:
    """For a result's settings: the one construction of some items, if the scored ones have others too."""
    own = {item.column("construction") for item in items}
    every = {item.column("construction") for item in scored}
    return {"construction": own.pop()} if len(own) == 1 and len(every) > 1 else {}


def _share_row(full: Shares, shifts: Shifts, among: ItemMask | None = None, comparisons: int = 1) -> dict[str, Any]:
    random = full.of(shifts[1:].mean(0), among) if len(shifts) > 1 else {}
    own = full.of(shifts[0], among, comparisons)
    return {**own, "control_shift": random.get("shift"), "control_share": random.get("share")}


def _construction_rows(study: Study, patcher: PatchScorer, full: Shares, shifts: Shifts) -> Iterator[dict[str, Any]]:
    """The share that is moved in all items and in each construction, with what was held out of the selection."""
    items, is_familiar = patcher.items.scored(study.role), _familiar_mask(patcher, study.role)
    groups = constructions_of(items)
    for name, among in groups.items():
        held_out = "items" if is_familiar[among].any() else "construction"
        yield {
            "construction": name,
            "held_out": held_out if study.selector is study.scorer else "data",
            "n": int(among.sum()),
            "full_shift": full.whole[among].mean(),
            **_share_row(full, shifts, among, comparisons=1 if name == "all" else len(groups) - 1),
        }


def _familiar_mask(patcher: PatchScorer, role: str) -> ItemMask:
    familiar = set(patcher.items.familiar(role))
    return np.array([item in familiar for item in patcher.items.scored(role)])


def _judge(patcher: PatchScorer, role: str, margins: np.ndarray, pool: Pool | None, full: FullShift) -> Finding:
    """The target's patch against its controls'. `margins` has the intact model's, the target's, and then theirs."""
    negligible = patcher.protocol.margin * abs(full.mean)
    if full.shortage or full.obstacle:
        return Finding("inconclusive", negligible, reason=full.shortage or "there is nothing to trace")

    items = patcher.items.scored(role)
    intact, patched, *controls = ({MARGIN.name: row[None]} for row in margins)
    finding = Outcome(patcher, items, intact, patched, controls, pool=pool).finding(np.ones(len(items), bool))
    if finding.interval is None:
        return finding
    # A patch can move the full shift, so that is what an effect is negligible beside.
    return replace(finding, answer=classify(finding.interval, negligible), margin=negligible, reason=None)


def _in_untrained_model(study: Study, untrained: PatchScorer) -> tuple[float | None, float]:
    """What the same selection and patch move in an untrained model, and that model's full shift."""
    selects_elsewhere = study.selector is not study.scorer and not study.target_was_given
    selector = study.selector.untrained() if selects_elsewhere else untrained
    edits = []
    with suppress(NoNeuronsError):
        target = study.wanted.select(selector, study.role)
        edits = replace(study, selector=selector, scorer=untrained).edits([target])

    items = untrained.items.scored(study.role)
    intact, *patched = untrained.margins(items, [None, *edits])
    shift = float((intact - patched[0]).mean()) if patched else None
    return shift, float((intact - untrained.counterfactual_margins(items)).mean())


def _sets_by_count(study: Study, target: Target) -> dict[int, list[Target]]:
    """For each count that is shown, that many of the best units, and then their controls."""
    ranking, sets = best_first(target), {}
    for count in target.counts_shown:
        if count <= len(ranking):
            part = target.holding(ranking[:count])
            sets[count] = [part, *part.controls(study.selector)[:CURVE_CONTROLS]]
    return sets


def _without_search(study: Study, patcher: PatchScorer, intact: ItemValues, full: FullShift) -> Mechanism:
    """The result for a model whose answer does not follow the counterfactual: the full shift, and no target."""
    role = study.role
    unmeasured = dict.fromkeys(("shift", "share", "low", "high"))
    main = [row | unmeasured for row in _construction_rows(study, patcher, full, np.zeros((1, len(intact))))]
    examples = [
        item.row({"margin": margin, "twin_margin": margin - shift})
        for item, margin, shift in zip(patcher.items.scored(role), intact, full.whole, strict=True)
    ]
    return Mechanism(
        role=role,
        layer=patcher.layer,
        noun=study.wanted.noun,
        full_shift=full.mean,
        full_interval=full.interval,
        obstacle=full.obstacle,
        share=None,
        interval=(None, None),
        control_share=None,
        finding=_judge(patcher, role, intact[None], None, full),
        twin_shift=None,
        twin_full_shift=None,
        target=None,
        tables={"main": tabulate(main), "examples": tabulate(examples)},
        settings=study.settings(role=role, **describe_target(study.wanted)),
        warnings=study.warnings(full.warnings()),
    )


@one_bar()
def patch_target(study: Study, ranks: Sequence[int], brief: bool) -> Mechanism:
    """Patch a target beside its controls. `ranks` are those of the subspaces that are learned beside a direction."""
    role, was_given = study.role, study.target_was_given
    step("Scoring the counterfactuals", 0.05)
    patching, patcher = with_patching(study)
    items = patcher.items.scored(role)
    intact = patcher.intact_margins(items)
    full = FullShift.of_items(patcher, items, intact - patcher.counterfactual_margins(items))
    if full.ends_study and not was_given:
        return _without_search(study, patcher, intact, full)
    is_thorough = not brief and not full.ends_study

    step(f"Selecting {study.wanted.noun}", 0.15)
    target = study.wanted.select(patching.selector, role)
    saved = target.saved(study.selector)
    if saved is None:
        raise OptionError(f"These {target.noun} have no saved form, which patch needs. Define the target's `saved`.")
    saved = study.with_origin(saved)
    controls = [] if full.ends_study else target.controls(patching.selector)
    by_count = _sets_by_count(patching, target) if is_thorough and not was_given else {}

    step(f"Patching {target.noun}", 0.45)
    groups = [[target, *controls], *by_count.values()]
    margins = patcher.margins(items, [None, *patching.edits([part for group in groups for part in group])])
    shifts, *shifts_by_count = np.split(margins[0] - margins[1:], np.cumsum([len(group) for group in groups])[:-1])

    main = list(_construction_rows(study, patcher, full, shifts))
    if full.obstacle:
        main = [row | dict.fromkeys(("share", "low", "high", "control_share")) for row in main]
    tables: dict[str, Any] = {
        "main": main,
        "counts": [{"count": n, **_share_row(full, own)} for n, own in zip(by_count, shifts_by_count, strict=True)],
        "examples": [
            item.row({"margin": margin, "exchanged_margin": patched, "twin_margin": margin - shift})
            for item, margin, patched, shift in zip(items, margins[0], margins[1], full.whole, strict=True)
        ],
    }
    settings = describe_target(study.wanted) | {"role": role, "brief": brief}
    if was_given:
        settings["target_given"] = True

    untrained_shift = untrained_full_shift = learned = None
    if is_thorough:
        step("Reading an untrained model", 0.2)
        untrained = patcher.untrained()
        untrained_shift, untrained_full_shift = _in_untrained_model(patching, untrained)

        step("Tracing", 0.15)
        is_familiar = _familiar_mask(patcher, role)
        familiar_full = Shares(full.whole[is_familiar], bootstrap_of(patcher.items.familiar(role), patcher.seed))
        if saved.kind == "heads" and not full.obstacle:
            heads = best_first(target)[: len(list_neurons(saved.places))]
            tables |= trace_heads(patcher, role, heads, familiar_full)
        elif saved.directions and not full.obstacle and not was_given and study.selector is study.scorer:
            means = {"search": "difference of means", "rank": 1, **familiar_full.of(shifts[0, is_familiar])}
            searches, learned = compare_searches(patcher, untrained, role, saved, ranks, familiar_full)
            tables["searches"] = [means, *searches]
            settings["rank"] = ranks

    return Mechanism(
        role=role,
        layer=patcher.layer,
        noun=target.noun,
        full_shift=full.mean,
        full_interval=full.interval,
        obstacle=full.obstacle,
        share=main[0]["share"],
        interval=(main[0]["low"], main[0]["high"]),
        control_share=main[0]["control_share"],
        finding=_judge(patcher, role, margins[: 1 + len(shifts)], pool_of(target, controls), full),
        twin_shift=untrained_shift,
        twin_full_shift=untrained_full_shift,
        target=saved,
        learned=learned,
        tables={name: table for name, rows in tables.items() if (table := tabulate(rows))},
        settings=study.settings(**settings),
        warnings=study.warnings(
            [*full.warnings(), *target.warnings(patching.selector, controls)], selected=not was_given
        ),
    )
