"""Attention heads as a target."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from einops import einsum

from srl_interp.hooks.overwriting import head_coordinates
from srl_interp.methods.sites.interventions import Intervention
from srl_interp.methods.sites.unit_sets import check_units
from srl_interp.methods.tasks.base import Task
from srl_interp.models.model import Model

from .attribution import rank_by_attribution
from .units import UnitTarget

DEFAULT_COUNT = 3
CONFIRM_ON = 96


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
        """Once they are rescaled, any head of the block will do."""
        return task.model.n_heads if task.protocol.match == "change" else max(3, task.model.n_heads // 2)

    def rank(self, task: Task, role: str) -> list[tuple[int, int]]:
        everything = task.intervention(dict.fromkeys(range(task.layer)), "heads")
        return rank_by_attribution(task, role, everything, task.model.hooked.cfg.d_head)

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

    def traits(self, task: Task) -> dict[int, np.ndarray]:
        """The typical norm of what removing each head takes from attention's output."""
        model, norms = task.model, {}
        for block, profile in task.profiles.of("heads", "train", list(self.chosen)).items():
            weights = model.backend.writing_weights("heads", block).detach().float().unflatten(0, (model.n_heads, -1))
            removed = torch.tensor(profile.bank - profile.mean * (task.protocol.method != "zero")).to(weights)
            pattern = "token head part, head part width -> head token width"
            outputs = einsum(removed.unflatten(1, (model.n_heads, -1)), weights, pattern)
            norms[block] = outputs.square().sum(-1).mean(-1).sqrt().cpu().numpy()
        return norms

    def removing(self, task: Task, positions: str) -> Intervention:
        coordinates = {block: head_coordinates(task.model, heads) for block, heads in self.chosen.items()}
        return task.intervention(coordinates, "heads", positions)
