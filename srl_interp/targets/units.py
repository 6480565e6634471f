"""Targets that are a choice among a site's units, such as neurons, and their controls.

A control is a set of other units of the same blocks that match the target. Where no real units push as hard, it is the
target's own change, written through other units' output weights.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar, final

import numpy as np
from jaxtyping import Float

from srl_interp.errors import NoNeuronsError
from srl_interp.results.base import Removal
from srl_interp.scoring.edits import Intervention, Neurons, Redirect, group_neurons, list_neurons
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.scorer import Scorer
from srl_interp.stats.verdicts import Pool
from srl_interp.support.values import generator
from srl_interp.targets.base import Target, Unit, model_of
from srl_interp.targets.cards import MOST_CARDS
from srl_interp.targets.selection import Attribution, attribute, measure_effects, unclear_warning

NEIGHBOURS = 20
"""A control unit is drawn from this many of the nearest. Fewer would make the sets nearly the same."""
CLOSE_ENOUGH = 2.0
"""The factor within which the size of the random sets has to lie, for them to count as a match."""
NO_EFFECT = 1e-3
"""A unit whose score is less than this share of the best one's is not selected, even if too few others are."""
CONFIRM_ON = 48
CARD_EFFECTS_ON = 64
"""The training items on which the cards' effects are estimated, where selection has not estimated them."""

Partners = dict[Unit, Unit]
"""A target's unit → the one that stands for it in a control."""


@dataclass(frozen=True)
class UnitSizes:
    """How large the units of some blocks are, for matching controls.

    Attributes:
        by_block: Block → each unit's size, or [trait, unit] with the size last.
        neighbours: How many of the nearest units a control is drawn from.
    """

    by_block: Mapping[int, np.ndarray]
    neighbours: int = NEIGHBOURS

    def total(self, units: Neurons) -> float:
        sizes = (np.atleast_2d(self.by_block[block])[-1, list(numbers)] for block, numbers in units.items())
        return float(sum(size.sum() for size in sizes))


@dataclass(frozen=True, kw_only=True)
class UnitTarget(Target):
    """Some units of a site. A subclass also says how they are selected.

    Attributes:
        size_name: What a warning calls the size in which `match="variance"` matches controls.
        chosen: Block → the units' numbers. It is empty until they are selected.
        selection: How they are selected, and `count` how many, where that does not decide it itself.
        attribution: The estimates behind a selection by attribution, which the cards show.
        notes: What limits the selection.
        redirects: For a control that is the target's own change, where that is written in each block.
        outlets: For such a control, the units through which it is written.
    """

    size_name: ClassVar[str]

    chosen: Neurons = field(default_factory=dict)
    selection: str = "attribution"
    count: int | None = None
    pools_inputs: bool = False
    ranking: Sequence[Unit] = field(default=(), repr=False, compare=False)
    attribution: Attribution | None = field(default=None, repr=False, compare=False)
    notes: tuple[str, ...] = ()
    redirects: Mapping[int, Redirect] = field(default_factory=dict)
    outlets: Neurons = field(default_factory=dict)

    @abstractmethod
    def width(self, scorer: Scorer) -> int:
        """How many units a block has."""

    @abstractmethod
    def sizes(self, scorer: Scorer, match: str) -> UnitSizes:
        """The sizes of the units of the chosen blocks.

        For the match "change" that is each unit's *push*: the mean square of what its ablation adds to the stream.
        """

    @abstractmethod
    def redirect(self, scorer: Scorer, block: int, outlets: Sequence[int], random: np.random.Generator) -> Redirect:
        """How to write the change in a block's chosen units through other units, as hard and with random signs."""

    @abstractmethod
    def overwrite(self, scorer: Scorer, positions: str) -> Intervention:
        """The edit that overwrites the chosen units."""

    def places(self) -> Neurons:
        return self.outlets or self.chosen

    def holding(self, units: Sequence[Unit]) -> Self:
        return replace(self, chosen=group_neurons(units))

    def edit(self, scorer: Scorer, positions: str) -> Intervention:
        return replace(self.overwrite(scorer, positions), redirects=self.redirects)

    @final
    def controls(self, scorer: Scorer) -> list[Self]:
        """They are drawn for all of a study's rounds at once, so a subclass shapes them by `sizes` alone."""
        return shared_controls([scorer], [self])[0]

    def warnings(self, scorer: Scorer, controls: Sequence[Self]) -> list[str]:
        warnings = list(self.notes)
        if scorer.protocol.controls and not controls:
            warnings.append(f"The {self.noun} fill over half of a block, so no matched random set exists.")
        if controls and scorer.protocol.match == "variance":
            sizes = self.sizes(scorer, "variance")
            own = sizes.total(self.chosen)
            theirs = np.mean([sizes.total(control.chosen) for control in controls])
            if own and not own / CLOSE_ENOUGH < theirs < own * CLOSE_ENOUGH:
                warnings.append(
                    f"The nearest random sets have {theirs / own:.2g} times the {self.noun}' {self.size_name}, so the "
                    "match is loose."
                )
        return warnings

    def saved(self, scorer: Scorer) -> Removal:
        edit = self.edit(scorer, scorer.protocol.positions)
        kind: Any = self.noun
        return Removal(
            kind=kind,
            site=edit.site,
            places=self.places(),
            method=scorer.protocol.method,
            positions=scorer.protocol.positions,
            seed=scorer.seed,
            model=model_of(scorer),
            values={block: edit.values(block) for block in self.chosen},
            words=tuple(edit.words.tolist()) if edit.method == "word-mean" else (),
        )


U = TypeVar("U", bound=UnitTarget)


def best_first(target: Target) -> list[Unit]:
    """The target's units in the order of its ranking, and after them the next best."""
    rank_of = {unit: rank for rank, unit in enumerate(target.ranking)}
    own = sorted(list_neurons(target.places()), key=lambda unit: rank_of.get(unit, 0))
    return list(dict.fromkeys([*own, *target.ranking]))


def cards_with_effects(
    target: UnitTarget, scorer: Scorer, role: str, everything: Intervention
) -> dict[Unit, dict[str, Any]]:
    """The units that get a card, the best first, each with the estimate of what ablating it alone does.

    Args:
        everything: The edit that would ablate every unit of the target's blocks.
    """
    units = best_first(target)[: len(list_neurons(target.chosen))]
    cards: dict[Unit, dict[str, Any]] = {unit: {} for unit in units[:MOST_CARDS]}

    attribution = target.attribution
    # Units that were given, and are scored on other data, have no probe fitted on the training items.
    can_score = not isinstance(scorer, ProbeScorer) or hasattr(scorer, "probe")
    if attribution is None and can_score and target.lowest_layer() <= scorer.layer:
        attribution = attribute(scorer, role, everything, size=CARD_EFFECTS_ON)

    for (block, number), card in cards.items():
        if attribution is not None and block in attribution.blocks:
            card["estimated_effect"] = attribution.effects[attribution.blocks.index(block), number]
            card["measure"] = attribution.measure
            card["unit"] = scorer.judged.unit
            card["intact"] = attribution.intact
            card["estimated_on"] = attribution.items
    return cards


def none_found(target: UnitTarget, scorer: Scorer, role: str, cure: str = "a larger limit") -> NoNeuronsError:
    """The error of a selection that came out empty."""
    return NoNeuronsError(
        f"{role} has no {target.noun}: {target.selection} selection found none for it below layer {scorer.layer} "
        f"of {scorer.model.name}. Try {cure}, a higher layer=, or your own {target.noun}=."
    )


def effects_alone(target: UnitTarget, scorer: Scorer, role: str, units: Sequence[Unit], size: int) -> np.ndarray:
    """What ablating each of these units alone really does, on about `size` training items."""
    edits = [target.holding([unit]).edit(scorer, scorer.protocol.positions) for unit in units]
    return measure_effects(scorer, role, edits, size)


def keep_lowest(target: U, scorer: Scorer, role: str, attribution: Attribution, count: int) -> U:
    """Up to `count` units with the lowest attribution scores.

    For the model's own answer, each candidate is also ablated alone, and kept only if that really does harm.
    """
    scores, ranking = attribution.scores, attribution.ranking()
    if count >= len(ranking):
        units = ranking
    elif isinstance(scorer, ProbeScorer):
        harmful = int((scores < min(0, NO_EFFECT * scores.min())).sum())
        units = ranking[: min(count, harmful)]
    else:
        candidates = ranking[: count + (count + 1) // 2]
        effects = effects_alone(target, scorer, role, candidates, CONFIRM_ON)
        units = [unit for unit, effect in zip(candidates, effects, strict=True) if effect < 0][:count]
    if not units:
        raise none_found(target, scorer, role)
    return replace(target.holding(units), ranking=ranking, attribution=attribution)


def keep_clearest(target: U, role: str, ranking: Sequence[Unit], clear: int, count: int) -> U:
    """Up to `count` of a ranking's first `clear` units. If none is clear, the nearest, with a note that says so."""
    if clear:
        return target.holding(ranking[: min(count, clear)])
    return replace(target.holding(ranking[:count]), notes=(unclear_warning(role, target.noun.removesuffix("s")),))


def _can_match(units: Neurons, width: int) -> bool:
    return all(2 * len(numbers) <= width for numbers in units.values())


def draw_partners(units: Neurons, width: int, sizes: UnitSizes | None, *seed: object) -> Partners:
    """For each unit, another of its block that is no target. With `sizes`, it is one of the nearest in their logs."""
    random, partners = generator("control", *seed), Partners()
    for block, numbers in units.items():
        free = np.setdiff1d(np.arange(width), numbers)
        if sizes is None:
            for number, other in zip(numbers, random.choice(free, len(numbers), replace=False).tolist(), strict=True):
                partners[block, number] = block, other
            continue

        logs = np.log(np.atleast_2d(sizes.by_block[block]) + 1e-20)
        for number in random.permutation(numbers).tolist():
            distances = np.abs(logs[:, free] - logs[:, [number]]).sum(0)
            pick = random.choice(np.argsort(distances, kind="stable")[: sizes.neighbours])
            partners[block, number] = block, int(free[pick])
            free = np.delete(free, pick)
    return partners


def _draw_outlets(units: Neurons, width: int, *seed: object) -> Partners:
    """For each unit, any other of its block. It is no target itself, unless the targets fill over half of a block."""
    if _can_match(units, width):
        return draw_partners(units, width, None, "outlets", *seed)
    random, outlets = generator("outlets", *seed), Partners()
    for block, numbers in units.items():
        shift = int(random.integers(1, max(2, width)))
        outlets |= {(block, number): (block, (number + shift) % width) for number in numbers}
    return outlets


def _redirected(target: U, scorer: Scorer, outlets: Partners, number: int) -> U:
    """The control of this number that writes the target's change through these outlets."""
    by_block, redirects = {}, {}
    for block, units in target.chosen.items():
        by_block[block] = tuple(outlets[block, unit][1] for unit in units)
        signs = generator("signs", scorer.seed, number, block)
        redirects[block] = target.redirect(scorer, block, by_block[block], signs)
    return replace(target, redirects=redirects, outlets=by_block)


def _push_alike(units: Neurons, pushes: UnitSizes, drawn: Sequence[Partners]) -> bool:
    """Whether the change that some drawn sets make to the stream is about as large as that of these units."""
    own = np.sqrt(pushes.total(units))
    theirs = np.mean([np.sqrt(pushes.total(group_neurons(partners.values()))) for partners in drawn])
    return bool(own / CLOSE_ENOUGH <= theirs <= own * CLOSE_ENOUGH)


def shared_controls(scorers: Sequence[Scorer], targets: Sequence[U]) -> list[list[U]]:
    """The controls of each fold's target.

    A unit has the same partner in every fold, so that the controls recur across folds as the target does.
    """
    first, protocol = scorers[0], scorers[0].protocol
    if not protocol.controls:
        return [[] for _ in targets]
    union = targets[0].holding([unit for target in targets for unit in list_neurons(target.chosen)])
    width, numbers = union.width(first), range(protocol.controls)

    drawn, sizes = [], None
    if _can_match(union.chosen, width):
        sizes = None if protocol.match == "count" else union.sizes(first, protocol.match)
        drawn = [draw_partners(union.chosen, width, sizes, first.seed, number) for number in numbers]
    if protocol.match != "change" or (sizes and _push_alike(union.chosen, sizes, drawn)):
        return [
            [union.holding([partners[unit] for unit in list_neurons(target.chosen)]) for partners in drawn]
            for target in targets
        ]

    outlets = [_draw_outlets(union.chosen, width, first.seed, number) for number in numbers]
    return [
        [_redirected(target, scorer, outlets[number], number) for number in numbers]
        for scorer, target in zip(scorers, targets, strict=True)
    ]


def kind_of_controls(controls: Sequence[Target]) -> str | None:
    """For units, "matched" if the controls are real ones, or "redirected" if they are the target's own change."""
    if not controls or not isinstance(controls[0], UnitTarget):
        return None
    return "redirected" if controls[0].redirects else "matched"


def pool_of(target: Target, controls: Sequence[Target]) -> Pool | None:
    """What the controls were drawn from, if they overlap. A block has so many neurons that sets of those hardly do."""
    if not isinstance(target, UnitTarget):
        distinct = len({repr(control) for control in controls})  # a control that is repeated is no further evidence
        return Pool(distinct, 1) if distinct < len(controls) else None
    if target.noun == "neurons" or kind_of_controls(controls) == "redirected":
        return None
    size = len(list_neurons(target.chosen))
    used = {unit for control in controls for unit in list_neurons(control.places())}
    return Pool(len(used) / size, size)


def centred(weights: Float[np.ndarray, "*unit width"]) -> Float[np.ndarray, "*unit width"]:
    """Output weights without what they add to every coordinate of the stream alike, which LayerNorm takes out."""
    return np.asarray(weights - weights.mean(-1, keepdims=True))


def norm_ratios(norms: Float[np.ndarray, " unit"], units: Sequence[int], outlets: Sequence[int]) -> np.ndarray:
    """The factors that give each outlet's output weights the norm of its unit's."""
    own, theirs = norms[list(units)], norms[list(outlets)]
    writes = theirs > 1e-4 * own  # nothing can be written through a unit whose weights are zero
    return np.asarray(np.divide(own, theirs, out=np.zeros(len(own)), where=writes))


def redirect_by_norm(
    norms: Float[np.ndarray, " unit"], units: Sequence[int], outlets: Sequence[int], random: np.random.Generator
) -> Redirect:
    """For units that each write one direction, of these norms: keep each unit's norm, and draw its sign."""
    factors = norm_ratios(norms, units, outlets) * random.choice([-1, 1], len(units))
    return Redirect(tuple(outlets), tuple(factors.tolist()))
