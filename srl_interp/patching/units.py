"""`patch` of heads, neurons or a direction: select them on training items, and patch them on held-out ones.

How far the margin falls from a prompt to its counterfactual is the *full shift*. It is measured first, since what a
target moves is given as a share of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from srl_interp.data.splits import items_where
from srl_interp.errors import NoNeuronsError, OptionError
from srl_interp.patching.flow import trace_heads
from srl_interp.patching.results import Mechanism
from srl_interp.patching.subspaces import compare_searches
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import MARGIN, nothing_to_trace
from srl_interp.rounds import Round, Rounds, describe_round, plan_rounds
from srl_interp.scoring.counterfactuals import Paired, PatchScorer
from srl_interp.scoring.edits import list_neurons
from srl_interp.scoring.outcome import Outcome
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.scorer import Item, ItemMask, ItemValues, Scorer, bootstrap_of, column_texts
from srl_interp.stats.bootstrap import Interval, Shares, seed_interval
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


@dataclass(frozen=True)
class Patcher:
    """A round of a study, made ready to patch.

    Attributes:
        study: The round's study, with patches for edits.
        scorer: That study's scorer.
    """

    study: Study
    scorer: PatchScorer
    items: Sequence[Paired]


def _ready_to_patch(round: Round) -> Patcher:
    """Choose the round's layer, and fit its probe if it has one."""
    study = round.study
    if study.target is None:
        study = replace(study, selector=study.scorer)  # nothing is selected
    study.selector.choose_layer(study.target.lowest_layer() if study.target else 1)
    if study.selector is study.scorer or not study.target_was_given:
        study.selector.fit()
    scorer = PatchScorer(study.scorer)
    selector = scorer if study.selector is study.scorer else PatchScorer(study.selector)
    return Patcher(replace(study, selector=selector, scorer=scorer), scorer, round.items)


@dataclass(frozen=True)
class Patchers:
    """The rounds of a study of patches, and what the items' margins are before anything is patched.

    Attributes:
        whole: Holds the whole study's items, and scores nothing itself.
        intact: Each item's margin under each seed, and `swapped` that in its counterfactual.
    """

    rounds: Rounds
    each: Sequence[Patcher]
    whole: PatchScorer
    intact: Float[np.ndarray, "seed item"]
    swapped: Float[np.ndarray, "seed item"]

    @classmethod
    def of(cls, study: Study, items: Sequence[Paired] | None = None) -> Self:
        """Fit each round, and score these items, or by default all that have a counterfactual."""
        whole = PatchScorer(study.scorer)
        rounds = plan_rounds(study, whole.items.scored(study.role) if items is None else items)
        each = [_ready_to_patch(round) for round in rounds]
        intact = [own.scorer.intact_margins(own.items) for own in each]
        swapped = [own.scorer.counterfactual_margins(own.items) for own in each]
        return cls(rounds, each, whole, rounds.join_values(intact), rounds.join_values(swapped))

    @property
    def items(self) -> Sequence[Paired]:
        return self.rounds.items

    @cached_property
    def full(self) -> FullShift:
        return FullShift.of_items(self.whole, self.items, (self.intact - self.swapped).mean(0))

    def margins(self, targets: Sequence[Sequence[Target]]) -> Float[np.ndarray, "seed target item"]:
        """Each item's margin when each of its round's targets is patched."""
        by_round = [
            own.scorer.margins(own.items, own.study.edits(own_targets))
            for own, own_targets in zip(self.each, targets, strict=True)
        ]
        return self.rounds.join_values(by_round)

    def first_seed(self) -> Self:
        """The rounds of the first seed alone, for what is not worth repeating."""
        count = sum(round.seed == self.whole.seed for round in self.rounds)
        rounds = replace(self.rounds, rounds=self.rounds.rounds[:count])
        return replace(self, rounds=rounds, each=self.each[:count], intact=self.intact[:1], swapped=self.swapped[:1])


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


def _widened(row: dict[str, Any], shares: Float[np.ndarray, " seed"], comparisons: int) -> dict[str, Any]:
    """A share's row, with an interval that also covers how that share varies between seeds."""
    if len(shares) < 2 or row["share"] is None:
        return row
    low, high = seed_interval(shares, comparisons)
    below, above = np.hypot([row["share"] - row["low"], row["high"] - row["share"]], (high - low) / 2)
    return row | {"low": row["share"] - below, "high": row["share"] + above}


def _construction_rows(patchers: Patchers, shifts: Float[np.ndarray, "seed set item"]) -> Iterator[dict[str, Any]]:
    """The share that is moved in all items and in each construction, with what was held out of the selection."""
    study, full, is_familiar = patchers.rounds.study, patchers.full, _familiar_mask(patchers)
    groups = constructions_of(patchers.items)
    for name, among in groups.items():
        held_out = "items" if is_familiar[among].any() else "construction"
        comparisons = 1 if name == "all" else len(groups) - 1
        share = _share_row(full, shifts.mean(0), among, comparisons)
        if share["share"] is not None:
            wholes = (patchers.intact - patchers.swapped)[:, among].mean(1)
            share = _widened(share, shifts[:, 0, among].mean(1) / wholes, comparisons)
        yield {
            "construction": name,
            "held_out": held_out if study.selector is study.scorer else "data",
            "n": int(among.sum()),
            "full_shift": full.whole[among].mean(),
            **share,
        }


def _familiar_mask(patchers: Patchers) -> ItemMask:
    familiar = set(patchers.whole.items.familiar(patchers.rounds.study.role))
    return np.array([item in familiar for item in patchers.items])


def _judge(patchers: Patchers, margins: Float[np.ndarray, "seed set item"], pool: Pool | None) -> Finding:
    """The target's patch against its controls'. `margins` has the target's, and then theirs."""
    full, items = patchers.full, patchers.items
    negligible = patchers.whole.protocol.margin * abs(full.mean)
    if full.shortage or full.obstacle:
        return Finding("inconclusive", negligible, reason=full.shortage or "there is nothing to trace")

    intact, patched, *controls = ({MARGIN.name: values} for values in (patchers.intact, *margins.swapaxes(0, 1)))
    outcome = Outcome(patchers.whole, items, intact, patched, controls, pool=pool, repeats_selection=len(margins) > 1)
    finding = outcome.finding(np.ones(len(items), bool))
    if finding.interval is None:
        return finding
    # A patch can move the full shift, so that is what an effect is negligible beside.
    return replace(finding, answer=classify(finding.interval, negligible), margin=negligible, reason=None)


def _in_untrained_model(patchers: Patchers, untrained: Sequence[PatchScorer]) -> tuple[float | None, float]:
    """What the same selection and patch move in an untrained model, and that model's full shift."""
    shifts: list[ItemValues] = []
    full_shifts: list[ItemValues] = []
    found_in_all = True
    for own, scorer in zip(patchers.each, untrained, strict=True):
        study = own.study
        selects_elsewhere = study.selector is not study.scorer and not study.target_was_given
        selector = study.selector.untrained() if selects_elsewhere else scorer
        try:
            edits = replace(study, selector=selector, scorer=scorer).edits([study.wanted.select(selector, study.role)])
        except NoNeuronsError:
            edits, found_in_all = [], False

        intact, *patched = scorer.margins(own.items, [None, *edits])
        shifts += [intact - margins for margins in patched]
        full_shifts.append(intact - scorer.counterfactual_margins(own.items))
    shift = float(np.concatenate(shifts).mean()) if found_in_all else None
    return shift, float(np.concatenate(full_shifts).mean())


def _count_rows(patchers: Patchers, targets: Sequence[Target]) -> Iterator[dict[str, Any]]:
    """For each count that is shown, what that many of the best units move, beside some controls."""
    rankings, selectors = [best_first(target) for target in targets], [own.study.selector for own in patchers.each]
    for count in targets[0].counts_shown:
        if count <= min(map(len, rankings)):
            best = [target.holding(ranking[:count]) for target, ranking in zip(targets, rankings, strict=True)]
            controls = patchers.rounds.match_controls(selectors, best)
            sets = [[target, *own[:CURVE_CONTROLS]] for target, own in zip(best, controls, strict=True)]
            yield {"count": count, **_share_row(patchers.full, patchers.intact - patchers.margins(sets)[0])}


def _trace(patchers: Patchers, targets: Sequence[Target]) -> dict[str, Any]:
    """The tables that say from where to where the heads carry the role.

    In folds only the heads that every fold selected are traced, since all items are held out from those.
    """
    patcher, role = patchers.each[0].scorer, patchers.rounds.study.role
    if patchers.rounds.study.folds and isinstance(patcher.inner, ProbeScorer):
        return {}  # no single probe is held out from all the items
    chosen = [set(list_neurons(target.places())) for target in targets]
    heads = [head for head in best_first(targets[0]) if all(head in own for own in chosen) and head[0] < patcher.layer]
    if not heads:
        return {}
    return trace_heads(PatchScorer(patcher.inner, patchers.whole.items), role, heads, _familiar_shift(patchers))


def _familiar_shift(patchers: Patchers) -> Shares:
    """The full shift in the constructions that selection saw."""
    is_familiar = _familiar_mask(patchers)
    bootstrap = bootstrap_of(items_where(patchers.items, is_familiar), patchers.whole.seed)
    return Shares(patchers.full.whole[is_familiar], bootstrap)


def _without_search(study: Study, patchers: Patchers) -> Mechanism:
    """The result for a model whose answer does not follow the counterfactual: the full shift, and no target."""
    full, no_shift = patchers.full, np.zeros_like(patchers.intact[:, None])
    unmeasured = dict.fromkeys(("shift", "share", "low", "high"))
    examples = [
        item.row({"margin": margin, "twin_margin": swapped})
        for item, margin, swapped in zip(patchers.items, patchers.intact.mean(0), patchers.swapped.mean(0), strict=True)
    ]
    return Mechanism(
        role=study.role,
        layer=patchers.rounds.layer,
        noun=study.wanted.noun,
        full_shift=full.mean,
        full_interval=full.interval,
        obstacle=full.obstacle,
        share=None,
        interval=(None, None),
        control_share=None,
        finding=_judge(patchers, patchers.intact[:, None], None),
        twin_shift=None,
        twin_full_shift=None,
        target=None,
        tables={
            "main": tabulate(row | unmeasured for row in _construction_rows(patchers, no_shift)),
            "examples": tabulate(examples),
        },
        settings=study.settings(role=study.role, **describe_target(study.wanted)),
        warnings=study.warnings(full.warnings()),
    )


@one_bar()
def patch_target(study: Study, ranks: Sequence[int], brief: bool) -> Mechanism:
    """Patch a target beside its controls. `ranks` are those of the subspaces that are learned beside a direction."""
    role, was_given = study.role, study.target_was_given
    step("Scoring the counterfactuals", 0.05)
    patchers = Patchers.of(study)
    rounds, full = patchers.rounds, patchers.full
    if full.ends_study and not was_given:
        return _without_search(study, patchers)

    step(f"Selecting {study.wanted.noun}", 0.15)
    selectors = [own.study.selector for own in patchers.each]
    targets = [study.wanted.select(selector, role) for selector in selectors]
    agreement = rounds.agree(targets)
    target, typical = agreement.target, agreement.typical
    saved = target.saved(rounds.rounds[typical].study.selector)
    if saved is None:
        raise OptionError(f"These {target.noun} have no saved form, which patch needs. Define the target's `saved`.")
    saved = rounds.with_origin(saved)
    controls = [[] for _ in targets] if full.ends_study else rounds.match_controls(selectors, targets)

    step(f"Patching {target.noun}", 0.3)
    margins = patchers.margins([[own, *own_controls] for own, own_controls in zip(targets, controls, strict=True)])
    shifts = patchers.intact[:, None] - margins
    main = list(_construction_rows(patchers, shifts))
    if full.obstacle:
        main = [row | dict.fromkeys(("share", "low", "high", "control_share")) for row in main]
    by_item = zip(patchers.items, patchers.intact.mean(0), margins[:, 0].mean(0), patchers.swapped.mean(0), strict=True)
    examples = [
        item.row({"margin": intact, "exchanged_margin": patched, "twin_margin": swapped})
        for item, intact, patched, swapped in by_item
    ]
    tables: dict[str, Any] = {"main": main, "examples": examples, **agreement.tables}
    if len(rounds) > 1:
        tables["folds"] = [describe_round(round, own.places()) for round, own in zip(rounds, targets, strict=True)]
    settings = describe_target(study.wanted) | {"role": role, "brief": brief}
    if was_given:
        settings["target_given"] = True

    untrained_shift = untrained_full_shift = learned = None
    if not brief and not full.ends_study:
        first = patchers.first_seed()
        first_targets = targets[: len(first.each)]
        step(f"Patching more and fewer {target.noun}", 0.15)
        if not was_given:
            tables["counts"] = list(_count_rows(first, first_targets))

        step("Reading an untrained model", 0.2)
        untrained = [own.scorer.untrained() for own in first.each]
        untrained_shift, untrained_full_shift = _in_untrained_model(first, untrained)

        step("Tracing", 0.15)
        learns_here = saved.directions and not was_given and study.selector is study.scorer and not study.folds
        if saved.kind == "heads" and not full.obstacle:
            tables |= _trace(first, first_targets if study.folds else [target])
        elif learns_here and not full.obstacle:
            familiar = _familiar_shift(first)
            means = {
                "search": "difference of means",
                "rank": 1,
                **familiar.of(shifts[typical, 0, _familiar_mask(first)]),
            }
            searches, learned = compare_searches(first.each[0].scorer, untrained[0], role, saved, ranks, familiar)
            tables["searches"] = [means, *searches]
            settings["rank"] = ranks

    warnings = [*full.warnings(), *targets[typical].warnings(selectors[typical], controls[typical])]
    return Mechanism(
        role=role,
        layer=rounds.layer,
        noun=target.noun,
        full_shift=full.mean,
        full_interval=full.interval,
        obstacle=full.obstacle,
        share=main[0]["share"],
        interval=(main[0]["low"], main[0]["high"]),
        control_share=main[0]["control_share"],
        finding=_judge(patchers, margins, pool_of(targets[typical], controls[typical])),
        twin_shift=untrained_shift,
        twin_full_shift=untrained_full_shift,
        target=saved,
        learned=learned,
        tables={name: table for name, rows in tables.items() if (table := tabulate(rows))},
        settings=study.settings(**settings),
        warnings=study.warnings([*warnings, *rounds.warnings(agreement)], selected=not was_given),
    )
