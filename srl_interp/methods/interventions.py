"""An intervention as a value: which coordinates of which site, replaced with what, and where."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Edit
from srl_interp.hooks.overwriting import ablate_site
from srl_interp.models.model import Hook, Model
from srl_interp.support.hashing import digest, generator

from .recording import Profile


@dataclass(frozen=True, eq=False)
class Intervention(Edit):
    """An edit that overwrites activations. `coordinates` maps a block to some of `site`'s, or to None for all."""

    site: str
    coordinates: Mapping[int, Sequence[int] | None]
    method: str
    positions: str
    profiles: Mapping[int, Profile]
    seed: int
    in_place: bool = False

    @property
    def first_block(self) -> int:
        return min(self.coordinates)

    def _values(self, block: int) -> np.ndarray:
        """The rows that replacements are drawn from: a zero, the mean, or the bank of training tokens."""
        if self.method == "zero":
            return np.zeros((1, 1), np.float32)
        profile, indices = self.profiles[block], self.coordinates[block]
        rows = profile.mean[None].astype(np.float32) if self.method == "mean" else profile.bank
        return rows if indices is None else rows[:, list(indices)]

    def key(self) -> Any:
        values = [digest(self._values(block)) for block in self.coordinates]
        return [self.site, dict(self.coordinates), self.method, self.positions, self.seed, values]

    def replacement(self, block: int, batch: Batch) -> Tensor:
        values = torch.from_numpy(self._values(block)).to(batch.tokens.device)
        if self.method != "resample":
            return values[0]
        # A question's donors depend on the question alone: not on its batch, and not on the neuron set.
        length = batch.tokens.shape[1]
        donors = [generator("donors", self.seed, item.ids).integers(len(values), size=length) for item in batch.items]
        return values[torch.from_numpy(np.stack(donors)).to(values.device)]

    def hooks(self, model: Model, batch: Batch) -> list[Hook]:
        edit = partial(ablate_site, model, self.site, where=batch.positions(self.positions), in_place=self.in_place)
        return [
            hook
            for block, indices in self.coordinates.items()
            for hook in edit(block, indices=indices, replacement=self.replacement(block, batch))
        ]
