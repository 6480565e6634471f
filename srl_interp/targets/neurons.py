"""MLP neurons as a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np

from srl_interp.methods.sites.interventions import Intervention
from srl_interp.methods.sites.unit_sets import check_neurons
from srl_interp.methods.tasks.base import Task
from srl_interp.models.model import Model
from srl_interp.options.choices import Selection

from .attribution import rank_by_attribution
from .contexts import context_rows
from .rivals import measure_margins
from .selection import choose_by_pca, rank_by_pca
from .sinks import sink_neurons
from .units import UnitTarget

DEFAULT_COUNT = 20


@dataclass(frozen=True, kw_only=True)
class NeuronTarget(UnitTarget):
    """Coordinates of the MLPs' activations after the nonlinearity."""

    noun, trait, sites, selections = "neurons", "variance", ("neurons",), get_args(Selection)
    doses, counts_shown = (1, 3, 10, 30, 100, 300), (1, 5, 20, 100)

    @classmethod
    def given(cls, model: Model, places: Any) -> Self:
        return cls(chosen=check_neurons(places, model))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"neurons": self.chosen or None}

    def width(self, task: Task) -> int:
        return task.model.d_mlp

    def select(self, task: Task, role: str) -> Self:
        if self.chosen:
            return self
        count = self.count or DEFAULT_COUNT
        if self.selection == "contrast":
            margins = measure_margins(task, role, range(task.layer))
            return self.clearest(role, margins.ranking(), int(margins.clear.sum()), count)
        if self.selection == "attribution":
            return self.confirmed(task, role, count)
        if not (pairs := choose_by_pca(task, role)):
            raise self.none_found(task, role, self.selection, "select='attribution', a larger limit")
        return self.holding(pairs)

    def rank(self, task: Task, role: str) -> list[tuple[int, int]]:
        if self.selection == "contrast":
            return measure_margins(task, role, range(task.layer)).ranking()
        if self.selection == "attribution":
            ranking = rank_by_attribution(task, role, task.intervention(dict.fromkeys(range(task.layer))))
            sinks = sink_neurons(task) if task.protocol.match == "change" else set()
            return [pair for pair in ranking if pair not in sinks]
        return rank_by_pca(task, role)

    def traits(self, task: Task) -> dict[int, np.ndarray]:
        return {block: p.variance for block, p in task.profiles.of("neurons", "train", list(self.chosen)).items()}

    def tables(self, task: Task, role: str) -> dict[str, list[dict[str, Any]]]:
        profiles = task.profiles.of("neurons", task.protocol.select_on, list(self.chosen))
        return {"contexts": list(context_rows(task, role, self.chosen, profiles))}

    def pool(self, controls: Sequence[Self]) -> None:
        """A block has so many neurons that the sets hardly overlap."""

    def removing(self, task: Task, positions: str) -> Intervention:
        return task.intervention(self.chosen, "neurons", positions)
