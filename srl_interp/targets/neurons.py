"""MLP neurons as a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np

from srl_interp.methods.sites.interventions import Intervention, Redirect
from srl_interp.methods.sites.unit_sets import check_neurons, list_neurons
from srl_interp.methods.tasks.base import Task
from srl_interp.models.model import Model
from srl_interp.options.choices import Selection

from .attribution import Scores, attribution_scores, rank_units
from .contexts import context_rows
from .matching import centred, redirect_by_norm
from .rivals import measure_margins
from .selection import choose_by_pca, rank_by_pca
from .units import UnitTarget

DEFAULT_COUNT = 20


def _output_norms(model: Model, block: int) -> np.ndarray:
    weights = model.backend.writing_weights("neurons", block).detach().float().cpu().numpy()
    return np.asarray(np.linalg.norm(centred(weights), axis=1))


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
            return self.by_attribution(task, role, count)
        if not (pairs := choose_by_pca(task, role)):
            raise self.none_found(task, role, self.selection, "select='attribution', a larger limit")
        return self.holding(pairs)

    def rank(self, task: Task, role: str) -> list[tuple[int, int]]:
        if self.selection == "contrast":
            return measure_margins(task, role, range(task.layer)).ranking()
        if self.selection == "attribution":
            return rank_units(*self.attribution(task, role))
        return rank_by_pca(task, role)

    def attribution(self, task: Task, role: str) -> tuple[Scores, Sequence[int]]:
        blocks = range(task.layer)
        return attribution_scores(task, role, task.intervention(dict.fromkeys(blocks))), blocks

    def pushes(self, task: Task) -> dict[int, np.ndarray]:
        profiles = task.profiles.of("neurons", "train", list(self.chosen))
        return {
            block: profile.change_size(task.protocol.method) * _output_norms(task.model, block) ** 2
            for block, profile in profiles.items()
        }

    def redirect(self, task: Task, block: int, outlets: Sequence[int], random: np.random.Generator) -> Redirect:
        return redirect_by_norm(_output_norms(task.model, block), self.chosen[block], outlets, random)

    def traits(self, task: Task) -> dict[int, np.ndarray]:
        return {block: p.variance for block, p in task.profiles.of("neurons", "train", list(self.chosen)).items()}

    def tables(self, task: Task, role: str) -> dict[str, list[dict[str, Any]]]:
        profiles = task.profiles.of("neurons", task.protocol.select_on, list(self.chosen))
        rows = [
            {"block": block, "neuron": neuron, "word_share": profiles[block].word_share[neuron]}
            for block, neuron in self.in_order()[: len(list_neurons(self.chosen))]
        ]
        return {"neurons": rows, "contexts": list(context_rows(task, role, self.chosen, "neurons"))}

    def pool(self, controls: Sequence[Self]) -> None:
        """A block has so many neurons that the sets hardly overlap."""

    def removing(self, task: Task, positions: str) -> Intervention:
        return task.intervention(self.chosen, "neurons", positions)
