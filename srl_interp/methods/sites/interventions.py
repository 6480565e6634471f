"""An intervention as a value: which coordinates of which site, replaced with what, and where."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.engine.passes import twin_activations
from srl_interp.hooks.attribution import track_gradients
from srl_interp.hooks.overwriting import overwrite_site
from srl_interp.hooks.saved_targets import draw_donors
from srl_interp.models.model import Hook, Model
from srl_interp.support.hashing import digest

from .recording import Profile

TWIN = "twin"
"""The method of an interchange: an activation is replaced by that of the input's twin."""


@dataclass(frozen=True, eq=False)
class Intervention(TokenEdit):
    """An edit that overwrites activations. `coordinates` maps a block to some of `site`'s, or to None for all.

    `strengths` has, for a rescaled control, the factor on each block's change.
    """

    site: str
    coordinates: Mapping[int, Sequence[int] | None]
    method: str
    positions: str
    profiles: Mapping[int, Profile]
    seed: int
    in_place: bool = False
    strengths: Mapping[int, float] = field(default_factory=dict)

    @property
    def blocks(self) -> list[int]:
        return list(self.coordinates)

    def columns(self, block: int) -> Sequence[int] | None:
        return self.coordinates[block]

    @property
    def ignores_questions(self) -> bool:
        return self.positions not in ("answer", "predicate")

    @property
    def ignores_examples(self) -> bool:
        return self.positions in ("all", "after-first", "differing") and self.method != "resample"

    def values(self, block: int) -> np.ndarray:
        """The rows that replacements are drawn from: a zero, the mean, or the bank of training tokens."""
        if self.method in ("zero", TWIN):
            return np.zeros((1, 1), np.float32)
        profile, indices = self.profiles[block], self.coordinates[block]
        rows = profile.mean[None].astype(np.float32) if self.method == "mean" else profile.bank
        return rows if indices is None else rows[:, list(indices)]

    def key(self) -> Any:
        values = [digest(self.values(block)) for block in self.coordinates]
        return [self.site, dict(self.coordinates), self.method, self.positions, self.seed, values, dict(self.strengths)]

    @cached_property
    def _placed(self) -> dict[tuple[int, torch.device], Tensor]:
        return {}

    def coordinates_of(self, value: Tensor) -> Tensor:
        """All the coordinates of a site's activation, along one axis."""
        return value.flatten(2)

    def replacement(self, model: Model, block: int, batch: Batch, lay: Lay = lambda same: same) -> Tensor:
        """What the coordinates become: one value each, or under `resample` and in an interchange one for each token."""
        if self.method == TWIN:
            theirs, indices = (
                self.coordinates_of(twin_activations(model, batch, self.site, block)),
                self.coordinates[block],
            )
            return lay(theirs if indices is None else theirs[..., list(indices)])
        if (place := (block, batch.tokens.device)) not in self._placed:
            self._placed[place] = torch.from_numpy(self.values(block)).to(place[1])
        values = self._placed[place]
        if self.method != "resample":
            return values[0]

        def donors() -> np.ndarray:
            return np.stack(
                [draw_donors(item.ids, len(values), batch.tokens.shape[1], self.seed) for item in batch.items]
            )

        return values[lay(batch.placed(("donors", self.seed, len(values)), donors))]

    def tracking_hooks(self, model: Model, store: dict[int, tuple[Tensor, Tensor]]) -> list[Hook]:
        """Hooks that store each block's coordinates, with a handle whose gradient is theirs."""
        return track_gradients(model, self.site, self.blocks, store)

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        return overwrite_site(
            model,
            self.site,
            block,
            indices=self.coordinates[block],
            replacement=self.replacement(model, block, batch, lay),
            where=lay(batch.positions(self.positions)),
            in_place=self.in_place,
            strength=self.strengths.get(block, 1.0),
        )
