"""What the targets share that are a choice among a site's units: neurons, heads and features."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from srl_interp.methods.sites.interventions import Intervention
from srl_interp.methods.sites.unit_sets import Neurons, group_neurons, list_neurons
from srl_interp.methods.tasks.base import Task
from srl_interp.models.model import Model
from srl_interp.options.ledger import Options
from srl_interp.results.removal import Removal
from srl_interp.stats.verdicts import Pool
from srl_interp.support.errors import NoNeuronsError, OptionError, check_choice, check_count

from .attribution import confirm
from .base import WIDER, Target
from .matching import NEIGHBOURS, can_match, draw_partners, total_variance
from .rivals import unclear_warning

STRAINED = 20
"""A control that is scaled by more than this brings a warning."""


@dataclass(frozen=True, kw_only=True)
class UnitTarget(Target):
    """Some units of a site, whose controls are other units of the same blocks with much the same traits.

    Attributes:
        chosen: Block → the units' numbers. It is empty until they are selected.
        selection: How they are selected: one of the kind's `selections`.
        count: How many are wanted, where the selection does not decide that itself.
        notes: What limits the selection.
        ranking: The units in the order in which the selection ranked them, if it did.
        strengths: For a rescaled control, the factor on what it changes in each block.
        trait: What a warning calls the size in which controls are matched.
    """

    trait: ClassVar[str]
    selections: ClassVar[tuple[str, ...]]

    chosen: Neurons = field(default_factory=dict)
    selection: str = "attribution"
    count: int | None = None
    notes: tuple[str, ...] = ()
    ranking: Sequence[tuple[int, int]] = field(default=(), repr=False, compare=False)
    strengths: Mapping[int, float] = field(default_factory=dict)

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

    @abstractmethod
    def width(self, task: Task) -> int:
        """How many units a block has."""

    @abstractmethod
    def traits(self, task: Task) -> Mapping[int, np.ndarray]:
        """For each chosen block, the units' size, or [trait, unit] with the size last."""

    @abstractmethod
    def removing(self, task: Task, positions: str) -> Intervention:
        """The edit that removes the units, at full strength."""

    def edit(self, task: Task, positions: str) -> Intervention:
        return replace(self.removing(task, positions), strengths=self.strengths)

    def pushes(self, task: Task, block: int, sets: Sequence[Self]) -> list[float]:
        """For each set of such units, the typical norm of what its removal adds to a token's stream in a block.

        A few hundred tokens give the units' correlations. Their spreads come from all, since a unit may seldom fire.
        """
        edits = [units.removing(task, task.protocol.positions) for units in sets]
        profile, found = task.profiles.of(edits[0].site, "train", [block])[block], []
        written = task.model.backend.writing_weights(edits[0].site, block).detach().float().cpu().numpy()
        for edit in edits:
            columns = list(edit.columns(block) or ())
            bank = profile.bank[:, columns].astype(float) - profile.bank[:, columns].mean(0)
            bank /= bank.std(0).clip(1e-12)
            correlations, spreads = bank.T @ bank / len(bank), np.sqrt(profile.variance[columns])
            np.fill_diagonal(correlations, 1)
            offset = profile.mean[columns] * (edit.method == "zero")
            moments = correlations * np.outer(spreads, spreads) + np.outer(offset, offset)
            found.append(float(np.sqrt(max(0.0, (moments * (written[columns] @ written[columns].T)).sum()))))
        return found

    def rescaled(self, task: Task, controls: Sequence[Self]) -> list[Self]:
        """The controls, each made to change the stream by as much as this target does, block by block."""
        if task.protocol.match != "change" or not controls:
            return list(controls)
        pushes = {block: self.pushes(task, block, [self, *controls]) for block in self.chosen}
        return [
            replace(control, strengths={block: push[0] / push[n] if push[n] else 1.0 for block, push in pushes.items()})
            for n, control in enumerate(controls, 1)
        ]

    def in_order(self) -> list[tuple[int, int]]:
        places, chosen = {pair: place for place, pair in enumerate(self.ranking)}, list_neurons(self.chosen)
        return list(dict.fromkeys([*sorted(chosen, key=lambda pair: places.get(pair, 0)), *self.ranking]))

    def wider(self, task: Task, role: str) -> Self | None:
        ranking, count = self.ranking or self.rank(task, role), len(list_neurons(self.chosen))
        return self.holding(ranking[: WIDER * max(count, self.count or 0)]) if len(ranking) > count else None

    def neighbours(self, task: Task) -> int:
        """How many of the nearest units a control is drawn from. Rescaled ones can come from afar, and overlap less."""
        return NEIGHBOURS * (5 if task.protocol.match == "change" else 1)

    def places(self) -> Neurons:
        return self.chosen

    def holding(self, pairs: Sequence[tuple[int, int]]) -> Self:
        return replace(self, chosen=group_neurons(pairs))

    def agreed(self, pairs: Sequence[tuple[int, int]]) -> Self:
        return self.holding(pairs)

    def harms(self, task: Task, role: str, candidates: Sequence[tuple[int, int]], **options: int) -> np.ndarray:
        """What removing each candidate alone really does, on the data of the selection."""
        edits = [self.holding([pair]).edit(task, task.protocol.positions) for pair in candidates]
        return confirm(task, role, edits, **options)

    def confirmed(self, task: Task, role: str, count: int) -> Self:
        """The first `count` of the ranking whose removal, one at a time, really lowers what selection goes by."""
        if count >= len(ranking := self.rank(task, role)):
            return replace(self.holding(ranking), ranking=ranking)
        candidates = ranking[: count + (count + 1) // 2]
        if not (pairs := list(compress(candidates, self.harms(task, role, candidates) < 0))[:count]):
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

    def _matched_on(self, task: Task) -> Mapping[int, np.ndarray] | None:
        return self.traits(task) if task.protocol.match != "count" else None

    def controls(self, task: Task) -> list[Self]:
        return self.shared_controls([task], [self])[0]

    @classmethod
    def shared_controls(cls, tasks: Sequence[Task], targets: Sequence[Self]) -> list[list[Self]]:
        """A unit has the same partner in every fold, so that the controls recur across folds as the target does."""
        first, chosen = tasks[0], [list_neurons(target.chosen) for target in targets]
        union = targets[0].holding([pair for pairs in chosen for pair in pairs])
        width, near = union.width(first), union.neighbours(first)
        count = first.protocol.controls if can_match(union.chosen, width) else 0
        traits = union._matched_on(first) if count else None
        drawn = [draw_partners(union.chosen, width, traits, first.seed, n, neighbours=near) for n in range(count)]
        return [
            target.rescaled(task, [union.holding([partners[pair] for pair in pairs]) for partners in drawn])
            for task, target, pairs in zip(tasks, targets, chosen, strict=True)
        ]

    def pool(self, controls: Sequence[Self]) -> Pool | None:
        size, used = len(list_neurons(self.chosen)), {pair for c in controls for pair in list_neurons(c.chosen)}
        return Pool(len(used) / size, size)

    def warnings(self, task: Task, controls: Sequence[Self]) -> list[str]:
        notes, traits = list(self.notes), self.traits(task) if controls and task.protocol.match == "variance" else None
        if task.protocol.controls and not controls:
            notes.append(f"The {self.noun} fill over half of a block, so no matched random set exists.")
        if (most := max((factor for c in controls for factor in c.strengths.values()), default=0)) > STRAINED:
            notes.append(
                f"Random {self.noun} had to be scaled up to {most:.0f} times to push as hard, which may do more harm "
                f"than any removal. Leave out the largest {self.noun}, or compare with match='variance'."
            )
        sizes = {block: np.atleast_2d(values)[-1] for block, values in (traits or {}).items()}
        if sizes and (size := total_variance(self.chosen, sizes)):
            ratio = sum(total_variance(control.chosen, sizes) for control in controls) / len(controls) / size
            loose = (
                f"The nearest random sets have {ratio:.2g} times the {self.noun}' {self.trait}, so the match is loose."
            )
            notes += [loose] * (not 0.5 < ratio < 2)
        return notes

    def saved(self, task: Task, **parts: Any) -> Removal:
        edit = self.edit(task, task.protocol.positions)
        return self.removal(task, site=edit.site, values={block: edit.values(block) for block in self.chosen}, **parts)
