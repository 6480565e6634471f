"""Sets of units, such as neurons, and the edit that overwrites them: at which site, with what, and where."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.engine.runner import counterfactual_activations
from srl_interp.errors import OptionError
from srl_interp.hooks.activations import overwrite_site, track_gradients
from srl_interp.hooks.sites import bind
from srl_interp.hooks.targets import draw_donors, word_rows
from srl_interp.models.model import Hook, Model
from srl_interp.models.plain import Plain
from srl_interp.scoring.profiles import Profile
from srl_interp.scoring.scorer import Scorer
from srl_interp.support.values import digest

Neurons = dict[int, tuple[int, ...]]
"""Block → the numbers of some units: neurons, heads or features."""


def group_neurons(pairs: Iterable[tuple[int, int]]) -> Neurons:
    groups: dict[int, list[int]] = {}
    for block, index in sorted(set(pairs)):
        groups.setdefault(int(block), []).append(int(index))
    return {block: tuple(indices) for block, indices in groups.items()}


def list_neurons(neurons: Mapping[int, Iterable[int]]) -> list[tuple[int, int]]:
    return [(block, index) for block, indices in neurons.items() for index in indices]


def _checked_number(value: Any, what: str, count: int, unit: str) -> int:
    value = int(value) if isinstance(value, str) and value.isdecimal() else value  # JSON keys are strings
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 0 <= int(value) < count:
        raise OptionError(f"{unit}s= names {what} {value!r}, but this model has {what}s 0 to {count - 1}.")
    return int(value)


def check_units(given: Any, unit: str, blocks: int, width: int) -> Neurons:
    """A user's block → numbers of a `unit`, such as "head", with every number checked."""
    if not isinstance(given, Mapping):
        raise OptionError(f"{unit}s= maps a block to indices, as in {{3: [1, 7]}}; got {given!r:.60}.")
    pairs = []
    for block, indices in given.items():
        indices = indices.tolist() if hasattr(indices, "tolist") else indices
        indices = indices if isinstance(indices, Iterable) and not isinstance(indices, str) else [indices]
        for index in indices:
            pairs.append((_checked_number(block, "block", blocks, unit), _checked_number(index, unit, width, unit)))
    if not pairs:
        raise OptionError(f"{unit}s= is empty. Name at least one {unit}, or leave it out to have them selected.")
    return group_neurons(pairs)


def check_neurons(neurons: Any, model: Model | Plain) -> Neurons:
    """A user's set, or that of another result, with every number checked against the model."""
    return check_units(getattr(neurons, "neurons", neurons), "neuron", model.n_layers, model.d_mlp)


COUNTERFACTUAL = "counterfactual"
"""The method of activation patching: an activation is replaced by that of the input's counterfactual."""


@dataclass(frozen=True)
class Redirect:
    """Where a control writes the change that an ablation would have made: a coordinate, and a factor, for each one."""

    outlets: tuple[int, ...]
    factors: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Intervention(TokenEdit):
    """An edit that overwrites activations. `coordinates` maps a block to some of `site`'s, or to None for all.

    With `redirects` it leaves those coordinates as they are, and adds the change that it would make in them to others.
    """

    site: str
    coordinates: Mapping[int, Sequence[int] | None]
    method: str
    positions: str
    profiles: Mapping[int, Profile]
    seed: int
    in_place: bool = False
    redirects: Mapping[int, Redirect] = field(default_factory=dict)

    @property
    def blocks(self) -> list[int]:
        return list(self.coordinates)

    def columns(self, block: int) -> Sequence[int] | None:
        return sorted(set(self.redirects[block].outlets)) if self.redirects else self.coordinates[block]

    @property
    def ignores_questions(self) -> bool:
        return self.positions not in ("answer", "predicate")

    @property
    def ignores_examples(self) -> bool:
        return self.positions in ("all", "after-first", "differing") and self.method != "resample"

    def values(self, block: int) -> np.ndarray:
        """The rows that replacements are drawn from: a zero, the mean, each word's mean, or training tokens."""
        if self.method in ("zero", COUNTERFACTUAL):
            return np.zeros((1, 1), np.float32)
        profile, indices = self.profiles[block], self.coordinates[block]
        by_method = {"mean": profile.mean[None], "word-mean": profile.word_means, "resample": profile.bank}
        rows = by_method[self.method].astype(np.float32, copy=False)
        return rows if indices is None else rows[:, list(indices)]

    def key(self) -> Any:
        values = [digest(self.values(block)) for block in self.coordinates]
        words = digest(self.words) if self.method == "word-mean" else None
        redirects = {block: vars(redirect) for block, redirect in self.redirects.items()}
        return [self.site, dict(self.coordinates), self.method, self.positions, self.seed, values, words, redirects]

    @property
    def words(self) -> np.ndarray:
        """Under `word-mean`, the ids of the tokens that have a row of their own. They are the same in every block."""
        return self.profiles[self.first_block].words

    @cached_property
    def _placed(self) -> dict[tuple[int, torch.device], Tensor]:
        return {}

    def coordinates_of(self, value: Tensor) -> Tensor:
        """All the coordinates of a site's activation, along one axis."""
        return value.flatten(2)

    def replacement(self, model: Model, block: int, batch: Batch, lay: Lay = lambda same: same) -> Tensor:
        """What the coordinates become: one value each under `zero` and `mean`, and else one for each token."""
        if self.method == COUNTERFACTUAL:
            copied = self.coordinates_of(counterfactual_activations(model, batch, self.site, block))
            indices = self.coordinates[block]
            return lay(copied if indices is None else copied[..., list(indices)])

        device = batch.tokens.device
        if (block, device) not in self._placed:
            self._placed[block, device] = torch.from_numpy(self.values(block)).to(device)
        values = self._placed[block, device]
        if self.method == "word-mean":
            rows = batch.placed(("words", self.words.tobytes()), lambda: word_rows(self.words, batch.host_tokens()))
            return values[lay(rows)]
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

    def redirected(self, block: int, coordinates: Tensor, replacement: Tensor, where: Tensor) -> Tensor:
        """All the coordinates, once the change that the replacement would make has been added to the outlets."""
        redirect, device = self.redirects[block], coordinates.device
        change = replacement - coordinates[..., list(self.coordinates[block] or ())]
        change = change * torch.tensor(redirect.factors, device=device) * where[..., None]
        return coordinates.index_add(-1, torch.tensor(redirect.outlets, device=device), change.to(coordinates.dtype))

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        replacement, where = self.replacement(model, block, batch, lay), lay(batch.positions(self.positions))
        if self.redirects:

            def redirect(value: Tensor) -> Tensor:
                return self.redirected(block, value.flatten(2), replacement, where).view(value.shape)

            return [bind(model, self.site, block, redirect)]
        return overwrite_site(
            model,
            self.site,
            block,
            indices=self.coordinates[block],
            replacement=replacement,
            where=where,
            in_place=self.in_place,
        )


def edited_positions(scorer: Scorer, positions: str | None = None) -> str:
    """The positions that an edit changes: these, or else the protocol's."""
    positions = positions or scorer.protocol.positions
    if scorer.method == COUNTERFACTUAL and positions in ("all", "after-first"):
        # In a decoder, nothing differs from the counterfactual before the first token that does.
        return "differing" if scorer.model.causal else "all"
    return positions


def intervention(
    scorer: Scorer, site: str, coordinates: Mapping[int, Sequence[int] | None], positions: str | None = None
) -> Intervention:
    """The edit that overwrites some coordinates by the scorer's method, with means from its training items."""
    profiles = {}
    if scorer.method not in ("zero", COUNTERFACTUAL):
        profiles = scorer.profiles.of(site, "train", list(coordinates))
    return Intervention(
        site=site,
        coordinates=coordinates,
        method=scorer.method,
        positions=edited_positions(scorer, positions),
        profiles=profiles,
        seed=scorer.seed,
        in_place=not scorer.runner.identity["user_hooks"],
    )
