"""Controls for a set of neurons, heads or features: real units that match it, or its change in other directions.

What the targets share that are a choice among a site's units: neurons, heads and features.

The answers that excite a neuron or a feature most, by role and function.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float

from srl_interp.data.splits import sample
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.errors import NoNeuronsError, OptionError, check_choice, check_count
from srl_interp.ledger import Options
from srl_interp.models.model import Model
from srl_interp.results.removal import Removal
from srl_interp.scoring.edits import Intervention, Neurons, Redirect, group_neurons, list_neurons
from srl_interp.scoring.profiles import Recorder, Transform
from srl_interp.scoring.scorer import Task
from srl_interp.stats.verdicts import Pool
from srl_interp.support.values import generator
from srl_interp.targets.attribution import Scores, confirm, rank_units
from srl_interp.targets.base import WIDER, Target
from srl_interp.targets.contrast import unclear_warning

NEIGHBOURS = 20
"""A control unit is drawn from this many of the nearest. Fewer would make the sets nearly the same."""
CLOSE_ENOUGH = 2.0
"""The factor within which the size of the random sets has to lie, for them to count as a match."""

Partners = dict[tuple[int, int], tuple[int, int]]
"""The (block, unit) of a target → the one that stands for it in a control."""


def can_match(neurons: Neurons, width: int) -> bool:
    return all(2 * len(indices) <= width for indices in neurons.values())


def draw_partners(
    neurons: Neurons, width: int, traits: Mapping[int, np.ndarray] | None, *seed: object, neighbours: int = NEIGHBOURS
) -> Partners:
    """For each (block, unit), another of its block that is no target.

    With `traits`, such as variances, it is one of the `neighbours` nearest in their logarithms. There may be several
    traits, along the first axis.
    """
    random, partners = generator("control", *seed), Partners()
    for block, indices in neurons.items():
        free = np.setdiff1d(np.arange(width), indices)
        if traits is None:
            chosen = dict(zip(indices, random.choice(free, len(indices), replace=False).tolist(), strict=True))
        else:
            level, chosen = np.log(np.atleast_2d(traits[block]) + 1e-20), {}
            for target in random.permutation(indices).tolist():
                near = np.argsort(np.abs(level[:, free] - level[:, [target]]).sum(0), kind="stable")[:neighbours]
                pick = random.choice(near)
                chosen[target] = int(free[pick])
                free = np.delete(free, pick)
        partners |= {(block, unit): (block, other) for unit, other in chosen.items()}
    return partners


def draw_outlets(neurons: Neurons, width: int, *seed: object) -> Partners:
    """For each (block, unit), any other of its block, through whose output weights its change is to be written.

    It is no target itself, unless the targets fill over half of a block.
    """
    if can_match(neurons, width):
        return draw_partners(neurons, width, None, "outlets", *seed)
    random, outlets = generator("outlets", *seed), Partners()
    for block, indices in neurons.items():
        shift = int(random.integers(1, max(2, width)))
        outlets |= {(block, unit): (block, (unit + shift) % width) for unit in indices}
    return outlets


def total_size(neurons: Neurons, sizes: Mapping[int, np.ndarray]) -> float:
    """The sum of some units' sizes, such as their variances."""
    return float(sum(sizes[block][list(indices)].sum() for block, indices in neurons.items()))


def centred(weights: Float[np.ndarray, "*unit width"]) -> Float[np.ndarray, "*unit width"]:
    """Output weights without what they add to every coordinate of the stream alike, which LayerNorm takes out."""
    return np.asarray(weights - weights.mean(-1, keepdims=True))


def redirect_by_norm(
    norms: Float[np.ndarray, " unit"], units: Sequence[int], outlets: Sequence[int], random: np.random.Generator
) -> Redirect:
    """For units that each write one direction, of these norms: keep each unit's norm, and draw its sign."""
    own, theirs = norms[list(units)], norms[list(outlets)]
    writes = theirs > 1e-4 * own  # nothing can be written through a unit whose weights are zero
    factors = np.divide(own, theirs, out=np.zeros(len(own)), where=writes) * random.choice([-1, 1], len(own))
    return Redirect(tuple(outlets), tuple(factors.tolist()))


NO_EFFECT = 1e-3
"""A unit whose score is less than this share of the best one's is not selected, even if too few others are."""


@dataclass(frozen=True, kw_only=True)
class UnitTarget(Target):
    """Some units of a site, whose controls are other units of the same blocks with much the same traits.

    Attributes:
        chosen: Block → the units' numbers. It is empty until they are selected.
        selection: How they are selected: one of the kind's `selections`.
        count: How many are wanted, where the selection does not decide that itself.
        notes: What limits the selection.
        ranking: The units in the order in which the selection ranked them, if it did.
        redirects: For a control that is the target's own change in other directions, where it goes in each block.
        outlets: For such a control, the units through which that change is written.
        trait: What a warning calls the size in which controls are matched.
    """

    trait: ClassVar[str]
    selections: ClassVar[tuple[str, ...]]

    chosen: Neurons = field(default_factory=dict)
    selection: str = "attribution"
    count: int | None = None
    notes: tuple[str, ...] = ()
    ranking: Sequence[tuple[int, int]] = field(default=(), repr=False, compare=False)
    redirects: Mapping[int, Redirect] = field(default_factory=dict)
    outlets: Neurons = field(default_factory=dict)

    @classmethod
    def to_select(cls, options: Options, selection: str, **parts: Any) -> Self:
        """A target that is still to be selected, by the options `select` and `count`."""
        selection = options["select"] or (selection if selection in cls.selections else cls.selections[0])
        check_choice(f"way to select {cls.noun}", selection, cls.selections)
        if (count := options["count"]) is not None and selection == "pca":
            raise OptionError("count= does not apply to select='pca', which decides its own number.")
        return cls(selection=selection, count=None if count is None else check_count("count", count), **parts)

    @classmethod
    def given(cls, model: Model, places: Any) -> Self:
        """The target that removes a user's block → numbers, which are checked against the model."""
        raise NotImplementedError

    @classmethod
    def from_saved(cls, model: Model, saved: Removal) -> Self:
        """The target of an earlier result."""
        return cls.given(model, saved.places)

    def settings(self) -> dict[str, Any]:
        return {"target": self.kind, "select": None if self.chosen else self.selection, "count": self.count}

    @property
    def compares_inputs(self) -> bool:
        return not self.chosen and self.selection != "attribution"

    @abstractmethod
    def width(self, task: Task) -> int:
        """How many units a block has."""

    @abstractmethod
    def traits(self, task: Task) -> Mapping[int, np.ndarray]:
        """For `match="variance"`: the units' size in each chosen block, or [trait, unit] with the size last."""

    @abstractmethod
    def pushes(self, task: Task) -> Mapping[int, np.ndarray]:
        """For each chosen block, each unit's *push*: the mean squared norm of what its ablation adds to the stream."""

    @abstractmethod
    def redirect(self, task: Task, block: int, outlets: Sequence[int], random: np.random.Generator) -> Redirect:
        """How to write the change in a block's chosen units through other units, as hard and with random signs."""

    @abstractmethod
    def removing(self, task: Task, positions: str) -> Intervention:
        """The edit that ablates the chosen units."""

    @abstractmethod
    def attribution(self, task: Task, role: str) -> tuple[Scores, Sequence[int]]:
        """The `attribution_scores` of all the units that could be chosen, and the block of each row."""

    def edit(self, task: Task, positions: str) -> Intervention:
        return replace(self.removing(task, positions), redirects=self.redirects)

    def in_order(self) -> list[tuple[int, int]]:
        places, chosen = {pair: place for place, pair in enumerate(self.ranking)}, list_neurons(self.chosen)
        return list(dict.fromkeys([*sorted(chosen, key=lambda pair: places.get(pair, 0)), *self.ranking]))

    def wider(self, task: Task, role: str) -> Self | None:
        ranking, count = self.ranking or self.rank(task, role), len(list_neurons(self.chosen))
        return self.holding(ranking[: WIDER * max(count, self.count or 0)]) if len(ranking) > count else None

    def neighbours(self, task: Task) -> int:
        """How many of the nearest units a control is drawn from."""
        return NEIGHBOURS

    def places(self) -> Neurons:
        return self.outlets or self.chosen

    def holding(self, pairs: Sequence[tuple[int, int]]) -> Self:
        return replace(self, chosen=group_neurons(pairs))

    def agreed(self, pairs: Sequence[tuple[int, int]]) -> Self:
        return self.holding(pairs)

    def harms(self, task: Task, role: str, candidates: Sequence[tuple[int, int]], **options: int) -> np.ndarray:
        """What removing each candidate alone really does, on the data of the selection."""
        edits = [self.holding([pair]).edit(task, task.protocol.positions) for pair in candidates]
        return confirm(task, role, edits, **options)

    def by_attribution(self, task: Task, role: str, count: int) -> Self:
        """Up to `count` units with the lowest scores.

        For the model's own answer, each candidate is also ablated alone, and kept only if that really does harm.
        """
        scores, blocks = self.attribution(task, role)
        ranking = rank_units(scores, blocks)
        if count >= len(ranking):
            pairs = ranking
        elif task.has_probe:
            harmful = int((scores < min(0, NO_EFFECT * scores.min())).sum())
            pairs = ranking[: min(count, harmful)]
        else:
            candidates = ranking[: count + (count + 1) // 2]
            pairs = list(compress(candidates, self.harms(task, role, candidates) < 0))[:count]
        if not pairs:
            raise self.none_found(task, role, self.selection, "a larger limit")
        return replace(self.holding(pairs), ranking=ranking)

    def clearest(self, role: str, ranking: Sequence[tuple[int, int]], clear: int, count: int) -> Self:
        """Up to `count` of a ranking's first `clear` units. If none is clear, the nearest, with a note that says so."""
        found = self.holding(ranking[: min(count, clear) or count])
        return found if clear else replace(found, notes=(unclear_warning(role, self.noun.removesuffix("s")),))

    def none_found(self, task: Task, role: str, selection: str, cure: str) -> NoNeuronsError:
        """The error of a selection that came out empty."""
        return NoNeuronsError(
            f"{role} has no {self.noun}: {selection} selection found none for it below layer {task.layer} "
            f"of {task.model.name}. Try {cure}, a higher layer=, or your own {self.noun}=."
        )

    def controls(self, task: Task) -> list[Self]:
        return self.shared_controls([task], [self])[0]

    @classmethod
    def shared_controls(cls, tasks: Sequence[Task], targets: Sequence[Self]) -> list[list[Self]]:
        """A unit has the same partner in every fold, so that the controls recur across folds as the target does."""
        first = tasks[0]
        union = targets[0].holding([pair for target in targets for pair in list_neurons(target.chosen)])
        drawn = union._matched_partners(first)
        if first.protocol.match == "change" and not union._push_alike(first, drawn):
            numbers = range(first.protocol.controls)
            outlets = [draw_outlets(union.chosen, union.width(first), first.seed, number) for number in numbers]
            return [
                [target._redirected(task, outlets[number], number) for number in numbers]
                for task, target in zip(tasks, targets, strict=True)
            ]
        return [
            [union.holding([partners[pair] for pair in list_neurons(target.chosen)]) for partners in drawn]
            for target in targets
        ]

    def _matched_partners(self, task: Task) -> list[Partners]:
        """For each control, the real unit that stands for each chosen one. There are none if a block has too few."""
        count, match = task.protocol.controls, task.protocol.match
        if not count or not can_match(self.chosen, width := self.width(task)):
            return []
        traits = self.pushes(task) if match == "change" else self.traits(task) if match == "variance" else None
        near = self.neighbours(task)
        return [draw_partners(self.chosen, width, traits, task.seed, n, neighbours=near) for n in range(count)]

    def _push_alike(self, task: Task, drawn: Sequence[Partners]) -> bool:
        """Whether the change that these sets make to the stream is about as large as that of the chosen units."""
        if not drawn:
            return False
        pushes = self.pushes(task)
        own = np.sqrt(total_size(self.chosen, pushes))
        theirs = np.mean([np.sqrt(total_size(group_neurons(partners.values()), pushes)) for partners in drawn])
        return bool(own / CLOSE_ENOUGH <= theirs <= own * CLOSE_ENOUGH)

    def _redirected(self, task: Task, outlets: Partners, number: int) -> Self:
        by_block = {block: tuple(outlets[block, unit][1] for unit in units) for block, units in self.chosen.items()}
        redirects = {
            block: self.redirect(task, block, units, generator("signs", task.seed, number, block))
            for block, units in by_block.items()
        }
        return replace(self, redirects=redirects, outlets=by_block)

    def kind_of_controls(self, controls: Sequence[Self]) -> str | None:
        if not controls:
            return None
        return "redirected" if controls[0].redirects else "matched"

    def pool(self, controls: Sequence[Self]) -> Pool | None:
        if self.kind_of_controls(controls) == "redirected":
            return None
        size, used = len(list_neurons(self.chosen)), {pair for c in controls for pair in list_neurons(c.chosen)}
        return Pool(len(used) / size, size)

    def warnings(self, task: Task, controls: Sequence[Self]) -> list[str]:
        notes = list(self.notes)
        if task.protocol.controls and not controls:
            notes.append(f"The {self.noun} fill over half of a block, so no matched random set exists.")
        if controls and task.protocol.match == "variance":
            sizes = {block: np.atleast_2d(values)[-1] for block, values in self.traits(task).items()}
            own = total_size(self.chosen, sizes)
            theirs = np.mean([total_size(control.chosen, sizes) for control in controls])
            if own and not own / CLOSE_ENOUGH < theirs < own * CLOSE_ENOUGH:
                notes.append(
                    f"The nearest random sets have {theirs / own:.2g} times the {self.noun}' {self.trait}, so the "
                    "match is loose."
                )
        return notes

    def saved(self, task: Task, **parts: Any) -> Removal:
        edit = self.edit(task, task.protocol.positions)
        values = {block: edit.values(block) for block in self.chosen}
        words = tuple(edit.words.tolist()) if edit.method == "word-mean" else ()
        return self.removal(task, site=edit.site, values=values, words=words, **parts)


UNITS, GROUPS, INPUTS = 20, 3, 400


def context_rows(
    task: Task, role: str, chosen: Neurons, site: str, transform: Transform | None = None
) -> Iterator[dict[str, Any]]:
    """For each unit, the top answer of each of the few kinds of answer on which it is highest on average."""
    everything, labelled = task.profiles.inputs(task.protocol.select_on), task.labelled(role)
    labels = dict(zip(everything, zip(labelled.roles, labelled.functions, strict=True), strict=True))
    items = sample(everything, INPUTS, "contexts", task.seed)

    def pool() -> Arrays:
        profiles = Recorder(items, site, list(chosen), [task.protocol.pooling], transform).finish(task.model)
        return {str(block): profiles[block].pooled[0][:, list(units)] for block, units in chosen.items()}

    cache = Cache(None) if transform else task.runner.cache
    pooled = cache.fetch("contexts", task.runner.key(items, site, task.protocol.pooling, list_neurons(chosen)), pool)
    kinds: dict[tuple[str, str | None], list[int]] = {}
    for row, item in enumerate(items):
        kinds.setdefault(labels[item], []).append(row)
    for block, index in list_neurons(chosen)[:UNITS]:
        values = pooled[str(block)][:, chosen[block].index(index)]
        means = {kind: float(values[rows].mean()) for kind, rows in kinds.items()}
        for kind in sorted(means, key=means.__getitem__, reverse=True)[:GROUPS]:
            top = kinds[kind][int(np.argmax(values[kinds[kind]]))]
            sentence, span = items[top].sentence, items[top].characters(*items[top].gold)
            place = {"block": block, "number": index, "role": kind[0], "function": kind[1], "mean": means[kind]}
            yield place | {"activation": values[top], "sentence": sentence, "answer": sentence[slice(*span)]}
