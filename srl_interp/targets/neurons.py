"""MLP neurons as a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np

from srl_interp.methods.experiment import Experiment
from srl_interp.methods.interventions import Intervention
from srl_interp.options.choices import Selection
from srl_interp.support.errors import OptionError, check_choice

from .attribution import rank_by_attribution
from .contexts import context_rows
from .rivals import measure_margins
from .selection import choose_by_pca, rank_by_pca
from .units import UnitTarget

DEFAULT_COUNT = 20


@dataclass(frozen=True, kw_only=True)
class NeuronTarget(UnitTarget):
    """Coordinates of the MLPs' activations after the nonlinearity. `selection` is how they are selected."""

    noun, trait = "neurons", "variance"

    selection: str = "pca"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("select", self.selection, get_args(Selection))
        if self.count is not None and self.selection == "pca":
            raise OptionError(
                "count= applies to select='contrast' and 'attribution'. PCA selection decides its own number."
            )

    def width(self, experiment: Experiment) -> int:
        return experiment.model.d_mlp

    def prepare(self, experiment: Experiment) -> None:
        experiment.prepare(["neurons"], experiment.protocol.select_on)

    def select(self, experiment: Experiment, role: str) -> Self:
        if self.chosen:
            return self
        count = self.count or DEFAULT_COUNT
        if self.selection == "contrast":
            margins = measure_margins(experiment, role, range(experiment.layer))
            return self.clearest(role, margins.ranking(), int(margins.clear.sum()), count)
        by_gradient = self.selection == "attribution"
        if not (pairs := self.confirmed(experiment, role, count) if by_gradient else choose_by_pca(experiment, role)):
            cure = "a larger limit" if by_gradient else "select='attribution', a larger limit"
            raise self.none_found(experiment, role, self.selection, cure)
        return self.holding(pairs)

    def rank(self, experiment: Experiment, role: str) -> list[tuple[int, int]]:
        if self.selection == "contrast":
            return measure_margins(experiment, role, range(experiment.layer)).ranking()
        if self.selection == "attribution":
            return rank_by_attribution(
                experiment, role, experiment.intervention(dict.fromkeys(range(experiment.layer)))
            )
        return rank_by_pca(experiment, role)

    def traits(self, experiment: Experiment) -> dict[int, np.ndarray]:
        return {
            block: own.variance for block, own in experiment.profiles.of("neurons", "train", list(self.chosen)).items()
        }

    def tables(self, experiment: Experiment, role: str) -> dict[str, list[dict[str, Any]]]:
        profiles = experiment.profiles.of("neurons", experiment.protocol.select_on, list(self.chosen))
        return {"contexts": list(context_rows(experiment, self.chosen, profiles))}

    def pool(self, controls: Sequence[Self]) -> None:
        """A block has so many neurons that the sets hardly overlap."""

    def edit(self, experiment: Experiment, positions: str) -> Intervention:
        return experiment.intervention(self.chosen, "neurons", positions)
