"""A direction of the residual stream as a target: the difference of means between prompts and their twins."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from jaxtyping import Float

from srl_interp.engine.batching import PART, Batch
from srl_interp.engine.passes import map_batches, read_layers
from srl_interp.engine.runner import Evidence, gather
from srl_interp.methods.tasks.base import Task, Twinned
from srl_interp.models.model import Model
from srl_interp.results.removal import Removal
from srl_interp.support.errors import NoNeuronsError
from srl_interp.support.hashing import generator

from .subspaces import Eraser, SubspaceTarget

_PIVOTS = ("second name", "second phrase", "last difference", "first difference")
"""Where a direction is read and added. In a decoder, the first name's state cannot know its role yet."""


def pivot_of(items: Sequence[Twinned]) -> str:
    """The positions, in these items, at which a direction is read and added."""
    shared = set.intersection(*(set(item.inputs[0].parts) for item in items))
    return next((PART + part for part in _PIVOTS if part in shared), "predicting")


def twin_differences(
    task: Task, items: Sequence[Twinned], layers: Sequence[int]
) -> Float[np.ndarray, "layer item width"]:
    """Each item's state at the pivot, less its twin's."""
    model, pivot = task.model, pivot_of(items)

    def work(batch: Batch) -> list[Evidence]:
        ours, theirs = (read_layers(model, one, layers) for one in (batch, batch.twins(model.tokenizer.padding)))
        weights = (where := batch.positions(pivot)) / where.sum(1, keepdim=True)
        return [{"gap": torch.einsum("bp,bpw->wb", weights.to(ours[n]), ours[n] - theirs[n])} for n in layers]

    parts = gather(map_batches(model, [item.inputs[0] for item in items], work, "Reading states"))
    return np.stack([part["gap"].T for part in parts])


def sides_of(
    task: Task, items: Sequence[Twinned], differences: Float[np.ndarray, "item width"], along: np.ndarray | None = None
) -> np.ndarray:
    """+1 for an item whose second name is the Agent, and -1 for one whose twin's is.

    Without a column `order`, it is the side on which each lies `along` a direction, by default their main one. A
    direction that was fitted without that column may point either way, so +1 is always the side that it points to.
    """
    orders = [task.column(item.source, "order") for item in items]
    if set(orders) == {"first", "second"}:
        sides = np.where(np.array(orders) == "second", 1, -1)
        return -sides if along is not None and sides @ differences @ along < 0 else sides
    if along is None:
        along = np.linalg.svd(differences, full_matrices=False)[2][0]
        along = along * (np.sign(np.sum(differences @ along)) or 1)
    return np.where(differences @ along >= 0, 1, -1)


def eraser_along(basis: Float[np.ndarray, "rank width"], centre: Float[np.ndarray, " width"]) -> Eraser:
    """The eraser that holds the coordinates along some orthonormal directions at the centre's."""
    return np.vstack([centre, basis, basis]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class DirectionTarget(SubspaceTarget):
    """Removing it holds it at its mean. `directions` has the difference of means of each layer that was tried."""

    directions: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_saved(cls, model: Model, saved: Removal) -> Self:
        return replace(super().from_saved(model, saved), directions=dict(saved.directions))

    def afresh(self) -> Self:
        return replace(super().afresh(), directions=dict(self.directions))

    def fit_erasers(self, task: Task, role: str, layers: Sequence[int]) -> dict[int, Eraser]:
        items, erasers = task.twinned(role, training=True), {}
        for layer, differences in zip(layers, twin_differences(task, items, layers), strict=True):
            mean = (differences * sides_of(task, items, differences)[:, None]).mean(0)
            if length := np.linalg.norm(mean):  # the embeddings of one name do not differ
                centre = task.profiles.of("input", "train", layers)[layer].mean
                self.directions[layer], erasers[layer] = (
                    mean.astype(np.float32),
                    eraser_along(mean[None] / length, centre),
                )
        if not erasers:
            raise NoNeuronsError(
                f"The prompts' states do not differ from their twins' at layer {max(layers)}. Try a higher one."
            )
        return erasers

    def controls(self, task: Task) -> list[Self]:
        """An interchange takes directions drawn evenly, since it cannot push further than the twin lies."""
        if task.protocol.match == "change":
            return super().controls(task)
        return [self.at_random(task.seed, number) for number in range(task.protocol.controls)]

    def at_random(self, *seed: object) -> Self:
        """Directions of the same lengths at the same layers."""
        units, lengths = {}, {layer: np.linalg.norm(self.directions[layer]) for layer in self.erasers}
        for layer, eraser in self.erasers.items():
            noise = generator("control", *seed, layer).normal(size=eraser.shape[1])
            units[layer] = noise / np.linalg.norm(noise)
        erasers = {layer: eraser_along(unit[None], self.erasers[layer][0]) for layer, unit in units.items()}
        return replace(self, erasers=erasers, directions={layer: units[layer] * lengths[layer] for layer in units})

    def saved(self, task: Task) -> Removal:
        return replace(super().saved(task), directions={layer: self.directions[layer] for layer in self.erasers})
