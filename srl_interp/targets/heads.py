"""Attention heads as a target."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from einops import einsum

from srl_interp.hooks.overwriting import head_coordinates
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.interventions import Intervention

from .attribution import rank_by_attribution
from .units import UnitTarget

DEFAULT_COUNT = 3
CONFIRM_ON = 96


@dataclass(frozen=True, kw_only=True)
class HeadTarget(UnitTarget):
    """Each head's output z, before the output projection. With grouped queries, a head is a query head."""

    noun, trait, selection = "heads", "output norm", "attribution"

    def width(self, experiment: Experiment) -> int:
        return experiment.model.n_heads

    def neighbours(self, experiment: Experiment) -> int:
        return max(3, experiment.model.n_heads // 2)

    def prepare(self, experiment: Experiment) -> None:
        experiment.model.family.require("components")
        experiment.prepare(["heads"])

    def rank(self, experiment: Experiment, role: str) -> list[tuple[int, int]]:
        everything = experiment.intervention(dict.fromkeys(range(experiment.layer)), "heads")
        return rank_by_attribution(experiment, role, everything, experiment.model.hooked.cfg.d_head)

    def select(self, experiment: Experiment, role: str) -> Self:
        """Gradients give the candidates, and really removing each one orders them.

        No block gives more than a third of its heads, so that the rest make controls that do not all overlap.
        """
        if self.chosen:
            return self
        count, most = self.count or DEFAULT_COUNT, max(1, experiment.model.n_heads // 3)
        candidates, kept = self.rank(experiment, role)[: 3 * count], list[tuple[int, int]]()
        for change, pair in sorted(
            zip(self.harms(experiment, role, candidates, size=CONFIRM_ON), candidates, strict=True)
        ):
            if change < 0 and len(kept) < count and sum(block == pair[0] for block, _ in kept) < most:
                kept.append(pair)
        if not kept:
            raise self.none_found(experiment, role, self.selection, "a larger limit")
        return self.holding(kept)

    def traits(self, experiment: Experiment) -> dict[int, np.ndarray]:
        """The typical norm of what removing each head takes from attention's output."""
        model, norms = experiment.model, {}
        for block, profile in experiment.profiles.of("heads", "train", list(self.chosen)).items():
            weights = model.backend.writing_weights("heads", block).detach().float().unflatten(0, (model.n_heads, -1))
            removed = torch.tensor(profile.bank - profile.mean * (experiment.protocol.method != "zero")).to(weights)
            pattern = "token head part, head part width -> head token width"
            outputs = einsum(removed.unflatten(1, (model.n_heads, -1)), weights, pattern)
            norms[block] = outputs.square().sum(-1).mean(-1).sqrt().cpu().numpy()
        return norms

    def edit(self, experiment: Experiment, positions: str) -> Intervention:
        coordinates = {block: head_coordinates(experiment.model, heads) for block, heads in self.chosen.items()}
        return experiment.intervention(coordinates, "heads", positions)
