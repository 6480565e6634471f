"""Attention heads as a target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from einops import rearrange
from jaxtyping import Float

from srl_interp.hooks.overwriting import head_coordinates
from srl_interp.methods.sites.interventions import Intervention, Redirect
from srl_interp.methods.sites.unit_sets import check_units
from srl_interp.methods.tasks.base import Task
from srl_interp.models.model import Model

from .attribution import Scores, attribution_scores, rank_units
from .matching import centred
from .units import UnitTarget

DEFAULT_COUNT = 3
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
        count, most = self.count or DEFAULT_COUNT, max(1, task.model.n_heads // 3)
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
