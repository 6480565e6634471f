"""A linear subspace of the residual stream as a target: the role is erased from it by LEACE (Belrose et al. 2023)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from concept_erasure import LeaceFitter
from jaxtyping import Float

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.hooks.directions import erase_subspace
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.groups import role_mask
from srl_interp.methods.recovery import recovery_rows
from srl_interp.models.model import Hook, Model
from srl_interp.results.removal import Removal
from srl_interp.support.errors import DataError, OptionError
from srl_interp.support.hashing import digest, generator

from .attribution import confirm
from .base import Places, Target
from .rivals import cell_masks
from .units import removal_of

Eraser = Float[np.ndarray, "row width"]
"""The centre, the directions that are read, and as many that are written."""
CONFIRM_ON = 200


@dataclass(frozen=True, eq=False)
class Erasure(TokenEdit):
    """The edit that applies an eraser at each of some layers."""

    site = "input"

    erasers: Mapping[int, Eraser]
    positions: str

    @property
    def blocks(self) -> list[int]:
        return list(self.erasers)

    @property
    def ignores_examples(self) -> bool:
        return self.positions in ("all", "after-first")

    def key(self) -> Any:
        return ["erasure", self.positions, {layer: digest(own) for layer, own in self.erasers.items()}]

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        return erase_subspace(model, block, torch.tensor(self.erasers[block]), lay(batch.positions(self.positions)))


def _concept(experiment: Experiment, role: str) -> Float[np.ndarray, "question column"]:
    """Whether each question has the role; and under `crossed`, the role against its rival with function balanced."""
    questions = experiment.profiles.questions(experiment.protocol.select_on)
    columns = [role_mask(questions, role).astype(float)]
    if columns[0].all():
        raise DataError(f"Erasing {role} needs questions of another role to tell it from. Add some.")
    if experiment.protocol.crossed and (crossed := cell_masks(questions, role)):
        cells = [(1 if own == role else -1) * mask / mask.mean() for (own, _), mask in crossed[1].items()]
        columns.append(np.sum(cells, 0))
    return np.stack(columns, 1)


def _fitter(experiment: Experiment, layer: int, concept: np.ndarray) -> LeaceFitter:
    """The answers' mean states carry the concept. Single tokens join them at its mean, which leaves the same to erase.

    LEACE then changes those tokens as little as it can too, and it is to tokens that the eraser is applied.
    """
    profile = experiment.profiles.of("input", experiment.protocol.select_on, [layer])[layer]
    tokens = np.tile(profile.bank, (max(1, len(concept) // len(profile.bank)), 1))
    labels = np.vstack([concept, np.tile(concept.mean(0), (len(tokens), 1))])
    states = torch.tensor(np.vstack([profile.pooled[0], tokens])).double()
    return LeaceFitter.fit(states, torch.tensor(labels), constrain_cov_trace=False, svd_tol=1e-6)


def _fit_eraser(experiment: Experiment, role: str, layer: int) -> Eraser:
    fitted = _fitter(experiment, layer, _concept(experiment, role)).eraser
    kept = fitted.proj_left.norm(dim=0) > 0  # a column that the states say nothing about has no direction
    kept[0] = True
    return np.vstack([fitted.bias, fitted.proj_right[kept], fitted.proj_left.T[kept]]).astype(np.float32)


def _change(eraser: Eraser, tokens: Float[np.ndarray, "token width"]) -> float:
    """The typical norm of what an eraser adds to a token's state."""
    reads, writes = np.split(eraser[1:], 2)
    return float(np.sqrt(np.square((tokens - eraser[0]) @ reads.T @ writes).sum(1).mean()))


@dataclass(frozen=True, eq=False)
class SubspaceTarget(Target):
    """The directions along which the mean states of the role's answers differ from those of other answers.

    Attributes:
        layer: Where to erase. By default, at the layer below the readout at which that costs the role most.
        erasers: Layer → eraser. It is empty until one is fitted.
        fitted: The erasers of every layer that `rank` tried, kept so that `holding` need not fit them again.
    """

    noun, kind = "directions", "subspace"

    layer: int | None = None
    erasers: Mapping[int, Eraser] = field(default_factory=dict)
    fitted: dict[int, Eraser] = field(default_factory=dict)

    @property
    def lowest_layer(self) -> int:
        given = max(self.erasers, default=self.layer)
        return 1 if given is None else given + 1

    def places(self) -> Places:
        return {layer: tuple(range(len(own) // 2)) for layer, own in self.erasers.items()}

    def prepare(self, experiment: Experiment) -> None:
        experiment.prepare(["input"], experiment.protocol.select_on)

    def rank(self, experiment: Experiment, role: str) -> list[tuple[int, int]]:
        """A dose is a number of layers, each with the eraser that was fitted on the intact model."""
        layers = list(self.erasers) or (range(experiment.layer) if self.layer is None else [self.layer])
        self.fitted.clear()
        self.fitted.update(self.erasers or {layer: _fit_eraser(experiment, role, layer) for layer in layers})
        edits = [Erasure({layer: own}, experiment.protocol.positions) for layer, own in self.fitted.items()]
        changes = confirm(experiment, role, edits, CONFIRM_ON) if edits[1:] else [0]
        return [(layer, 0) for _, layer in sorted(zip(changes, layers, strict=True))]

    def holding(self, pairs: Sequence[tuple[int, int]]) -> Self:
        return replace(self, erasers={layer: self.fitted[layer] for layer, _ in sorted(pairs)})

    def select(self, experiment: Experiment, role: str) -> Self:
        if wrong := [own.shape[1] for own in self.erasers.values() if own.shape[1] != experiment.model.d_model]:
            raise OptionError(f"The subspace has width {wrong[0]}, and this model {experiment.model.d_model}.")
        return self if self.erasers else self.holding(self.rank(experiment, role)[:1])

    def controls(self, experiment: Experiment) -> list[Self]:
        """What LEACE erases for a concept that means nothing: directions that are random in the whitened space.

        Each set has the target's rank, and is scaled to change the training tokens' states by as much.
        """
        drawn: list[dict[int, Eraser]] = [{} for _ in range(experiment.protocol.controls)]
        for layer, own in self.erasers.items() if drawn else ():
            profile = experiment.profiles.of("input", experiment.protocol.select_on, [layer])[layer]
            sizes, axes = torch.linalg.eigh(_fitter(experiment, layer, np.zeros((len(profile.pooled[0]), 1))).sigma_xx)
            spread = sizes.clamp(min=1e-12 * sizes.max()).sqrt().numpy()
            wanted = _change(own, profile.bank)
            for index, erasers in enumerate(drawn):
                noise = generator("control", experiment.seed, index, layer).normal(size=(len(spread), len(own) // 2))
                basis = np.linalg.qr(axes.numpy().T @ noise)[0].T
                eraser = np.vstack([own[0], basis / spread @ axes.numpy().T, basis * spread @ axes.numpy().T])
                eraser[1 + len(basis) :] *= wanted / max(_change(eraser, profile.bank), 1e-30)
                erasers[layer] = eraser.astype(np.float32)
        return [replace(self, erasers=erasers) for erasers in drawn]

    def edit(self, experiment: Experiment, positions: str) -> Erasure:
        return Erasure(self.erasers, positions)

    def tables(self, experiment: Experiment, role: str) -> dict[str, list[dict[str, Any]]]:
        if experiment.kind.trained:
            return {}
        layers = range(max(self.erasers) + 1, experiment.model.n_layers + 1)
        return {
            "recovery": recovery_rows(experiment, role, self.edit(experiment, experiment.protocol.positions), layers)
        }

    def saved(self, experiment: Experiment) -> Removal:
        return removal_of(experiment, self, site="input", erasers=self.erasers)
