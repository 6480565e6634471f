"""MLP neurons as a target."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, get_args

import numpy as np

from srl_interp.engine.edits import Edit
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.neuron_sets import Neurons, group_neurons, list_neurons
from srl_interp.options.choices import Selection
from srl_interp.options.protocols import Protocol
from srl_interp.support.errors import NoNeuronsError, OptionError, check_choice, check_count

from .attribution import rank_by_attribution, select_by_attribution
from .base import Target
from .matching import can_match, draw_partners, total_variance
from .rivals import measure_margins, unclear_warning
from .selection import choose_by_pca, rank_by_pca

DEFAULT_COUNT = 20


@dataclass(frozen=True)
class NeuronTarget(Target):
    """Coordinates of the MLPs' activations after the nonlinearity.

    Attributes:
        chosen: Block → indices. It is empty until they are selected.
        selection: How they are selected.
        count: How many are wanted, where the selection does not decide that itself.
        notes: What limits the selection.
    """

    noun = "neurons"

    chosen: Neurons = field(default_factory=dict)
    selection: str = "pca"
    count: int | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choice("select", self.selection, get_args(Selection))
        if self.count is not None:
            check_count("count", self.count)
            if self.selection == "pca":
                raise OptionError(
                    "count= applies to select='contrast' and 'attribution'. PCA selection decides its own number."
                )

    @classmethod
    def wanted(
        cls, protocol: Protocol, select: str | None, count: int | None = None, given: Neurons | None = None
    ) -> Self:
        """The target that a verb's options ask for. Without `select`, the protocol decides how it is selected."""
        return cls(given or {}, select or ("contrast" if protocol.crossed else "pca"), count)

    def places(self) -> Neurons:
        return self.chosen

    def prepare(self, experiment: Experiment) -> None:
        experiment.prepare(["neurons"], experiment.protocol.select_on)

    def select(self, experiment: Experiment, role: str) -> Self:
        if self.chosen:
            return self
        if self.selection == "contrast":
            margins = measure_margins(experiment, role, range(experiment.layer))
            count, clear = self.count or DEFAULT_COUNT, int(margins.clear.sum())
            found = self.holding(margins.ranking()[: min(count, clear) or count])
            return found if clear else replace(found, notes=(unclear_warning(role),))
        if self.selection == "attribution":
            pairs = select_by_attribution(experiment, role, self.count or DEFAULT_COUNT)
        else:
            pairs = choose_by_pca(experiment, role)
        if not pairs:
            cure = "a larger limit" if self.selection == "attribution" else "select='attribution', a larger limit"
            raise NoNeuronsError(
                f"{role} has no neurons: {self.selection} selection found none for it below layer {experiment.layer} "
                f"of {experiment.model.name}. Try {cure}, a higher layer=, or your own neurons=."
            )
        return self.holding(pairs)

    def rank(self, experiment: Experiment, role: str) -> list[tuple[int, int]]:
        """Every (block, neuron) below the readout, the likeliest to carry the role first."""
        if self.selection == "contrast":
            return measure_margins(experiment, role, range(experiment.layer)).ranking()
        return (rank_by_attribution if self.selection == "attribution" else rank_by_pca)(experiment, role)

    def holding(self, pairs: Sequence[tuple[int, int]]) -> Self:
        """The target that removes these (block, neuron)."""
        return replace(self, chosen=group_neurons(pairs))

    def _variances(self, experiment: Experiment) -> dict[int, np.ndarray] | None:
        if experiment.protocol.match != "variance":
            return None
        return {
            block: own.variance for block, own in experiment.profiles.of("neurons", "train", list(self.chosen)).items()
        }

    def controls(self, experiment: Experiment) -> list[Self]:
        return self.shared_controls([experiment], [self])[0]

    @classmethod
    def shared_controls(cls, experiments: Sequence[Experiment], targets: Sequence[Self]) -> list[list[Self]]:
        """A neuron has the same partner in every fold, so that the controls recur across folds as the target does."""
        first, chosen = experiments[0], [list_neurons(target.chosen) for target in targets]
        union, width = targets[0].holding([pair for own in chosen for pair in own]), first.model.d_mlp
        count = first.protocol.controls if can_match(union.chosen, width) else 0
        variances = union._variances(first) if count else None
        drawn = [draw_partners(union.chosen, width, variances, first.seed, index) for index in range(count)]
        return [[union.holding([partners[pair] for pair in own]) for partners in drawn] for own in chosen]

    def edit(self, experiment: Experiment, positions: str) -> Edit:
        return experiment.intervention(self.chosen, "neurons", positions)

    def warnings(self, experiment: Experiment, controls: Sequence[Self]) -> list[str]:
        return [*self.notes, *self._match_warnings(experiment, controls)]

    def _match_warnings(self, experiment: Experiment, controls: Sequence[Self]) -> list[str]:
        if experiment.protocol.controls and not controls:
            return ["The neurons fill over half of a block, so no matched random set exists."]
        variances = self._variances(experiment) if controls else None
        if variances and (own := total_variance(self.chosen, variances)):
            ratio = sum(total_variance(control.chosen, variances) for control in controls) / len(controls) / own
            if not 0.5 < ratio < 2:
                return [f"The nearest random sets have {ratio:.2g} times the neurons' variance, so the match is loose."]
        return []
