"""What the targets share that are a choice among a site's units: neurons, heads and features."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from srl_interp.methods.experiment import Experiment
from srl_interp.methods.interventions import Intervention
from srl_interp.methods.neuron_sets import Neurons, group_neurons, list_neurons
from srl_interp.results.removal import Removal
from srl_interp.stats.verdicts import Pool
from srl_interp.support.errors import NoNeuronsError, check_count

from .attribution import confirm
from .base import Target
from .matching import NEIGHBOURS, can_match, draw_partners, total_variance
from .rivals import unclear_warning


def removal_of(experiment: Experiment, target: Target, **parts: Any) -> Removal:
    """A target as a value, with the protocol's way of removing it and the model that it belongs to."""
    protocol, model = (
        experiment.protocol,
        {key: experiment.runner.identity[key] for key in ("name", "revision", "fingerprint")},
    )
    how: dict[str, Any] = {"kind": target.kind, "method": protocol.method, "positions": protocol.positions}
    return Removal(places=target.places(), seed=experiment.seed, model=model, **how, **parts)


@dataclass(frozen=True, kw_only=True)
class UnitTarget(Target):
    """Some units of a site, whose controls are other units of the same blocks with much the same traits.

    Attributes:
        chosen: Block → the units' numbers. It is empty until they are selected.
        count: How many are wanted, where the selection does not decide that itself.
        notes: What limits the selection.
        trait: What a warning calls the size in which controls are matched.
    """

    trait: ClassVar[str]

    chosen: Neurons = field(default_factory=dict)
    count: int | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.count is not None:
            check_count("count", self.count)

    @abstractmethod
    def width(self, experiment: Experiment) -> int:
        """How many units a block has."""

    @abstractmethod
    def traits(self, experiment: Experiment) -> Mapping[int, np.ndarray]:
        """For each chosen block, the units' size, or [trait, unit] with the size last."""

    @abstractmethod
    def edit(self, experiment: Experiment, positions: str) -> Intervention: ...

    def neighbours(self, experiment: Experiment) -> int:
        """How many of the nearest units a control is drawn from."""
        return NEIGHBOURS

    def places(self) -> Neurons:
        return self.chosen

    def holding(self, pairs: Sequence[tuple[int, int]]) -> Self:
        return replace(self, chosen=group_neurons(pairs))

    def harms(
        self, experiment: Experiment, role: str, candidates: Sequence[tuple[int, int]], **options: int
    ) -> np.ndarray:
        """What removing each candidate alone really does to the judged measure, on the data of the selection."""
        edits = [self.holding([pair]).edit(experiment, experiment.protocol.positions) for pair in candidates]
        return confirm(experiment, role, edits, **options)

    def confirmed(self, experiment: Experiment, role: str, count: int) -> list[tuple[int, int]]:
        """The first `count` of the ranking whose removal, one at a time, really lowers the judged measure."""
        candidates = self.rank(experiment, role)[: count + (count + 1) // 2]
        return list(compress(candidates, self.harms(experiment, role, candidates) < 0))[:count]

    def clearest(self, role: str, ranking: Sequence[tuple[int, int]], clear: int, count: int) -> Self:
        """Up to `count` of a ranking's first `clear` units. If none is clear, the nearest, with a note that says so."""
        found = self.holding(ranking[: min(count, clear) or count])
        return found if clear else replace(found, notes=(unclear_warning(role, self.noun.removesuffix("s")),))

    def none_found(self, experiment: Experiment, role: str, selection: str, cure: str) -> NoNeuronsError:
        """The error of a selection that came out empty."""
        return NoNeuronsError(
            f"{role} has no {self.noun}: {selection} selection found none for it below layer {experiment.layer} "
            f"of {experiment.model.name}. Try {cure}, a higher layer=, or your own {self.noun}=."
        )

    def _matched_on(self, experiment: Experiment) -> Mapping[int, np.ndarray] | None:
        return self.traits(experiment) if experiment.protocol.match == "variance" else None

    def controls(self, experiment: Experiment) -> list[Self]:
        return self.shared_controls([experiment], [self])[0]

    @classmethod
    def shared_controls(cls, experiments: Sequence[Experiment], targets: Sequence[Self]) -> list[list[Self]]:
        """A unit has the same partner in every fold, so that the controls recur across folds as the target does."""
        first, chosen = experiments[0], [list_neurons(target.chosen) for target in targets]
        union = targets[0].holding([pair for own in chosen for pair in own])
        width, near = union.width(first), union.neighbours(first)
        count = first.protocol.controls if can_match(union.chosen, width) else 0
        traits = union._matched_on(first) if count else None
        drawn = [draw_partners(union.chosen, width, traits, first.seed, n, neighbours=near) for n in range(count)]
        return [[union.holding([partners[pair] for pair in own]) for partners in drawn] for own in chosen]

    def pool(self, controls: Sequence[Self]) -> Pool | None:
        size, used = len(list_neurons(self.chosen)), {pair for own in controls for pair in list_neurons(own.chosen)}
        return Pool(len(used) / size, size)

    def warnings(self, experiment: Experiment, controls: Sequence[Self]) -> list[str]:
        if experiment.protocol.controls and not controls:
            return [*self.notes, f"The {self.noun} fill over half of a block, so no matched random set exists."]
        sizes = {
            block: np.atleast_2d(own)[-1] for block, own in ((controls and self._matched_on(experiment)) or {}).items()
        }
        if sizes and (own := total_variance(self.chosen, sizes)):
            ratio = sum(total_variance(control.chosen, sizes) for control in controls) / len(controls) / own
            if not 0.5 < ratio < 2:
                loose = (
                    f"The nearest random sets have {ratio:.2g} times the {self.noun}' {self.trait}, so the match "
                    "is loose."
                )
                return [*self.notes, loose]
        return list(self.notes)

    def saved(self, experiment: Experiment, **parts: Any) -> Removal:
        edit = self.edit(experiment, experiment.protocol.positions)
        return removal_of(
            experiment, self, site=edit.site, values={own: edit.values(own) for own in self.chosen}, **parts
        )
