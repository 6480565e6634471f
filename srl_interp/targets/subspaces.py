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
from srl_interp.engine.passes import twin_activations
from srl_interp.hooks.directions import erase_subspace
from srl_interp.methods.judging.recovery import recovery_rows
from srl_interp.methods.sites.interventions import TWIN
from srl_interp.methods.tasks.base import Task
from srl_interp.methods.tasks.spans import QuestionTask
from srl_interp.models.model import Hook, Model
from srl_interp.options.ledger import Options
from srl_interp.results.removal import Removal
from srl_interp.support.errors import DataError, OptionError, check_count
from srl_interp.support.hashing import digest, generator

from .attribution import confirm
from .base import WIDER, Places, Target

Eraser = Float[np.ndarray, "row width"]
"""The centre, the directions that are read, and as many that are written."""
CONFIRM_ON = 200


@dataclass(frozen=True, eq=False)
class Erasure(TokenEdit):
    """The edit that applies an eraser at each of some layers. With `exchange`, it gives the twin's coordinates."""

    site = "input"

    erasers: Mapping[int, Eraser]
    positions: str
    exchange: bool = False

    @property
    def blocks(self) -> list[int]:
        return list(self.erasers)

    @property
    def ignores_questions(self) -> bool:
        return self.positions not in ("answer", "predicate")

    @property
    def ignores_examples(self) -> bool:
        return self.positions in ("all", "after-first", "differing")

    def key(self) -> Any:
        return [
            "erasure",
            self.positions,
            self.exchange,
            {layer: digest(eraser) for layer, eraser in self.erasers.items()},
        ]

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        toward = lay(twin_activations(model, batch, self.site, block)) if self.exchange else None
        return erase_subspace(
            model, block, torch.tensor(self.erasers[block]), lay(batch.positions(self.positions)), toward
        )


def _concept(task: Task, role: str) -> Float[np.ndarray, "question column"]:
    """Whether each question has the role; and under `crossed`, the role against its rival with function balanced."""
    labelled = task.labelled(role)
    columns = [labelled.mask(role).astype(float)]
    if columns[0].all():
        raise DataError(f"Erasing {role} needs questions of another role to tell it from. Add some.")
    if task.protocol.crossed and labelled.cells:
        cells = [(1 if name == role else -1) * mask / mask.mean() for (name, _), mask in labelled.cells.items()]
        columns.append(np.sum(cells, 0))
    return np.stack(columns, 1)


def _fitter(task: Task, layer: int, concept: np.ndarray) -> LeaceFitter:
    """The answers' mean states carry the concept. Single tokens join them at its mean, which leaves the same to erase.

    LEACE then changes those tokens as little as it can too, and it is to tokens that the eraser is applied.
    """
    profile = task.profiles.of("input", task.protocol.select_on, [layer], pooled=True)[layer]
    tokens = np.tile(profile.bank, (max(1, len(concept) // len(profile.bank)), 1))
    labels = np.vstack([concept, np.tile(concept.mean(0), (len(tokens), 1))])
    states = torch.tensor(np.vstack([profile.pooled[0], tokens])).double()
    return LeaceFitter.fit(states, torch.tensor(labels), constrain_cov_trace=False, svd_tol=1e-6)


def _fit_eraser(task: Task, role: str, layer: int) -> Eraser:
    fitted = _fitter(task, layer, _concept(task, role)).eraser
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
        further: Those of the layers that `wider` erases.
    """

    noun, kind, sites, uses, dose_unit = "directions", "subspace", ("input",), ("positions",), "layers"

    layer: int | None = None
    erasers: Mapping[int, Eraser] = field(default_factory=dict)
    fitted: dict[int, Eraser] = field(default_factory=dict)
    further: Mapping[int, Eraser] = field(default_factory=dict)

    @classmethod
    def from_options(cls, model: Model, options: Options) -> Self:
        """A subspace that is still to be fitted, at the layer `erase_at`."""
        return cls(None if options["erase_at"] is None else check_count("erase_at", options["erase_at"], 0))

    @classmethod
    def from_saved(cls, model: Model, saved: Removal) -> Self:
        """The target of an earlier result."""
        if wrong := {eraser.shape[1] for eraser in saved.erasers.values()} - {model.d_model}:
            raise OptionError(f"The subspace has width {wrong.pop()}, and this model {model.d_model}.")
        return cls(erasers=saved.erasers)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"erase_at": self.layer}

    @property
    def lowest_layer(self) -> int:
        given = max(self.erasers, default=self.layer)
        return 1 if given is None else given + 1

    def places(self) -> Places:
        return {layer: tuple(range(len(eraser) // 2)) for layer, eraser in self.erasers.items()}

    def fit_erasers(self, task: Task, role: str, layers: Sequence[int]) -> dict[int, Eraser]:
        """The eraser of each of these layers."""
        return {layer: _fit_eraser(task, role, layer) for layer in layers}

    def rank(self, task: Task, role: str) -> list[tuple[int, int]]:
        """A dose is a number of layers, each with the eraser that was fitted on the intact model."""
        layers = list(self.erasers) or (range(task.layer) if self.layer is None else [self.layer])
        self.fitted.clear()
        self.fitted.update(self.erasers or self.fit_erasers(task, role, layers))
        edits = [self.holding([(layer, 0)]).edit(task, task.protocol.positions) for layer in self.fitted]
        changes = confirm(task, role, edits, CONFIRM_ON) if edits[1:] else [0]
        return [(layer, 0) for _, layer in sorted(zip(changes, self.fitted, strict=True))]

    def holding(self, pairs: Sequence[tuple[int, int]]) -> Self:
        return replace(self, erasers={layer: self.fitted[layer] for layer, _ in sorted(pairs)})

    def select(self, task: Task, role: str) -> Self:
        if self.erasers:
            return self
        ranking = self.rank(task, role)
        return replace(self.holding(ranking[:1]), further=self.holding(ranking[:WIDER]).erasers)

    def afresh(self) -> Self:
        return replace(self, fitted={})

    def wider(self, task: Task, role: str) -> Self | None:
        return replace(self, erasers=self.further) if len(self.further) > 1 else None

    def controls(self, task: Task) -> list[Self]:
        """What LEACE erases for a concept that means nothing: directions that are random in the whitened space.

        Each set has the target's rank, and is scaled to change the training tokens' states by as much.
        """
        drawn: list[dict[int, Eraser]] = [{} for _ in range(task.protocol.controls)]
        for layer, eraser in self.erasers.items() if drawn else ():
            profile = task.profiles.of("input", task.protocol.select_on, [layer], pooled=True)[layer]
            sizes, axes = torch.linalg.eigh(_fitter(task, layer, np.zeros((len(profile.pooled[0]), 1))).sigma_xx)
            spread = sizes.clamp(min=1e-12 * sizes.max()).sqrt().numpy()
            wanted = _change(eraser, profile.bank)
            for index, erasers in enumerate(drawn):
                noise = generator("control", task.seed, index, layer).normal(size=(len(spread), len(eraser) // 2))
                basis = np.linalg.qr(axes.numpy().T @ noise)[0].T
                control = np.vstack([eraser[0], basis / spread @ axes.numpy().T, basis * spread @ axes.numpy().T])
                control[1 + len(basis) :] *= wanted / max(_change(control, profile.bank), 1e-30)
                erasers[layer] = control.astype(np.float32)
        return [replace(self, erasers=erasers) for erasers in drawn]

    def edit(self, task: Task, positions: str) -> Erasure:
        method, positions = task.way_of_editing(positions)
        return Erasure(self.erasers, positions, method == TWIN)

    def tables(self, task: Task, role: str) -> dict[str, list[dict[str, Any]]]:
        if not isinstance(task, QuestionTask) or task.kind.traits.trained:
            return {}
        layers = range(max(self.erasers) + 1, task.model.n_layers + 1)
        return {"recovery": recovery_rows(task, role, self.edit(task, task.protocol.positions), layers)}

    def saved(self, task: Task) -> Removal:
        return self.removal(task, site="input", erasers=self.erasers)
