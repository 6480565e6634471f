"""MLP neurons as a target.

Attention heads as a target.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

import numpy as np
from einops import rearrange
from jaxtyping import Float

from srl_interp.hooks.editing import head_coordinates
from srl_interp.models.model import Model
from srl_interp.protocol import Selection
from srl_interp.scoring.edits import Intervention, Redirect, check_neurons, check_units, list_neurons
from srl_interp.scoring.scorer import Task
from srl_interp.targets.attribution import Scores, attribution_scores, rank_units
from srl_interp.targets.contrast import choose_by_pca, measure_margins, rank_by_pca
from srl_interp.targets.units import UnitTarget, centred, context_rows, redirect_by_norm

NEURONS_DEFAULT_COUNT = 20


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
        count = self.count or NEURONS_DEFAULT_COUNT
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


HEADS_DEFAULT_COUNT = 3
CONFIRM_ON = 96


def _push(
    changes: Float[np.ndarray, "head token part"], weights: Float[np.ndarray, "head part width"]
) -> Float[np.ndarray, " head"]:
    return np.asarray(np.square(changes.astype(np.float32) @ weights).sum(2).mean(1), float)


@dataclass(frozen=True, kw_only=True)
class HeadTarget(UnitTarget):
    """Each head's output z, before the output projection. With grouped queries, a head is a query head."""

    noun, trait, sites, selections = "heads", "output norm", ("heads",), ("attribution",)
    counts_shown = (1, 3, 5, 10)

    @classmethod
    def given(cls, model: Model, places: Any) -> Self:
        return cls(chosen=check_units(places, "head", model.n_layers, model.n_heads))

    def suited(self, model: Model) -> Model:
        model.family.require("components")
        return model

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"heads": self.chosen or None}

    def width(self, task: Task) -> int:
        return task.model.n_heads

    def neighbours(self, task: Task) -> int:
        return max(3, task.model.n_heads // 2)

    def attribution(self, task: Task, role: str) -> tuple[Scores, Sequence[int]]:
        blocks = range(task.layer)
        everything = task.intervention(dict.fromkeys(blocks), "heads")
        return attribution_scores(task, role, everything, task.model.hooked.cfg.d_head), blocks

    def rank(self, task: Task, role: str) -> list[tuple[int, int]]:
        return rank_units(*self.attribution(task, role))

    def select(self, task: Task, role: str) -> Self:
        """Gradients give the candidates, and really removing each one orders them.

        No block gives more than a third of its heads, so that the rest make controls that do not all overlap.
        """
        if self.chosen:
            return self
        count, most = self.count or HEADS_DEFAULT_COUNT, max(1, task.model.n_heads // 3)
        candidates, kept = (ranking := self.rank(task, role))[: 3 * count], list[tuple[int, int]]()
        if count >= len(ranking):
            return replace(self.holding(ranking), ranking=ranking)
        for change, pair in sorted(zip(self.harms(task, role, candidates, size=CONFIRM_ON), candidates, strict=True)):
            if change < 0 and len(kept) < count and sum(block == pair[0] for block, _ in kept) < most:
                kept.append(pair)
        if not kept:
            raise self.none_found(task, role, self.selection, "a larger limit")
        return replace(self.holding(kept), ranking=list(dict.fromkeys([*kept, *ranking])))

    def _changes(self, task: Task, block: int) -> Float[np.ndarray, "head token part"]:
        """What the ablation adds to each head's z, at some training tokens."""
        changes = task.profiles.of("heads", "train", [block])[block].bank_changes(task.protocol.method)
        return rearrange(changes, "token (head part) -> head token part", head=task.model.n_heads)

    def _weights(self, task: Task, block: int) -> Float[np.ndarray, "head part width"]:
        weights = task.model.backend.writing_weights("heads", block).detach().float().cpu().numpy()
        return rearrange(centred(weights), "(head part) width -> head part width", head=task.model.n_heads)

    def pushes(self, task: Task) -> dict[int, np.ndarray]:
        return {block: _push(self._changes(task, block), self._weights(task, block)) for block in self.chosen}

    def traits(self, task: Task) -> dict[int, np.ndarray]:
        """The typical norm of what ablating each head takes from attention's output."""
        return {block: np.sqrt(push) for block, push in self.pushes(task).items()}

    def redirect(self, task: Task, block: int, outlets: Sequence[int], random: np.random.Generator) -> Redirect:
        """Each coordinate of a head gets a sign of its own, so that even one head has any number of controls."""
        heads, weights = list(self.chosen[block]), self._weights(task, block)
        changes = self._changes(task, block)[heads]
        signs = random.choice([-1.0, 1.0], (len(heads), 1, changes.shape[2]))
        own, theirs = _push(changes, weights[heads]), _push(changes * signs, weights[list(outlets)])
        scales = np.sqrt(np.divide(own, theirs, out=np.zeros(len(own)), where=theirs > 1e-8 * own))
        factors = signs[:, 0] * scales[:, None]
        return Redirect(tuple(head_coordinates(task.model, outlets)), tuple(factors.ravel().tolist()))

    def removing(self, task: Task, positions: str) -> Intervention:
        coordinates = {block: head_coordinates(task.model, heads) for block, heads in self.chosen.items()}
        return task.intervention(coordinates, "heads", positions)
