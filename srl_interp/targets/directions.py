"""A direction of the residual stream as a target: the difference of means between prompts and their twins."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from jaxtyping import Float

from srl_interp.data.spans import find_phrase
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
AGREEMENT = 0.5
"""How much of the differences along their main axis a rule has to account for, to give that axis its sign."""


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


def _sides_by_order(task: Task, items: Sequence[Twinned]) -> np.ndarray | None:
    """+1 where the column `order` says that the second name is the Agent, and -1 elsewhere; or None without it."""
    orders = [str(task.column(item.source, "order")).casefold() for item in items]
    if not set(orders) <= {"first", "second"}:
        return None
    return np.where(np.array(orders) == "second", 1, -1)


def _by_mention(prompt: str, answer: str, foil: str) -> int:
    """+1 if the prompt mentions the answer after the foil, -1 if before it, and 0 unless it mentions both."""
    answers, foils = find_phrase(prompt, answer), find_phrase(prompt, foil)
    if not answers or not foils:
        return 0
    return 1 if min(answers) > min(foils) else -1


def _by_alphabet(prompt: str, answer: str, foil: str) -> int:
    return 1 if answer.casefold() > foil.casefold() else -1


_ORIENTATIONS = {
    "favours whichever of the answer and the foil the prompt mentions later": _by_mention,
    "favours whichever of the answer and the foil comes later in the alphabet": _by_alphabet,
}


def orient(
    task: Task, items: Sequence[Twinned], differences: Float[np.ndarray, "item width"]
) -> tuple[np.ndarray, str]:
    """Each item's side, +1 or -1, by a rule that gives the same in any sample; and what adding the direction then does.

    Without a column `order`, the sides are those of the differences' main axis, which has no sign of its own.
    """
    if (sides := _sides_by_order(task, items)) is not None:
        return sides, "makes the second name the Agent"

    axis = np.linalg.svd(differences, full_matrices=False)[2][0]
    along = differences @ axis
    texts = [[str(task.column(item.source, name)).strip() for name in ("prompt", "answer", "foil")] for item in items]
    for effect, rule in _ORIENTATIONS.items():
        agreement = np.array([rule(*text) for text in texts]) @ along
        if abs(agreement) > AGREEMENT * np.abs(along).sum():
            return np.where(np.sign(agreement) * along >= 0, 1, -1), effect

    fixed = generator("orientation").normal(size=len(axis))
    effect = "favours no one kind of answer, so its sign is a convention; a column order would give it a meaning"
    return np.where(np.sign(axis @ fixed) * along >= 0, 1, -1), effect


def sides_of(
    task: Task, items: Sequence[Twinned], differences: Float[np.ndarray, "item width"], along: np.ndarray
) -> np.ndarray:
    """+1 for an item that lies further `along` a direction than its twin, and -1 for the others.

    A column `order` says which items belong together. The direction may have been found without it, so it still
    decides which of the two groups is +1.
    """
    sides = _sides_by_order(task, items)
    if sides is None:
        return np.where(differences @ along >= 0, 1, -1)
    return -sides if sides @ differences @ along < 0 else sides


def eraser_along(basis: Float[np.ndarray, "rank width"], centre: Float[np.ndarray, " width"]) -> Eraser:
    """The eraser that holds the coordinates along some orthonormal directions at the centre's."""
    return np.vstack([centre, basis, basis]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class DirectionTarget(SubspaceTarget):
    """Removing it holds it at its mean.

    Attributes:
        directions: The difference of means of each layer that was tried, and `orientations` what adding it does.
    """

    directions: dict[int, np.ndarray] = field(default_factory=dict)
    orientations: dict[int, str] = field(default_factory=dict)

    @classmethod
    def from_saved(cls, model: Model, saved: Removal) -> Self:
        orientations = dict.fromkeys(saved.directions, saved.orientation)
        return replace(super().from_saved(model, saved), directions=dict(saved.directions), orientations=orientations)

    def afresh(self) -> Self:
        return replace(super().afresh(), directions=dict(self.directions), orientations=dict(self.orientations))

    def fit_erasers(self, task: Task, role: str, layers: Sequence[int]) -> dict[int, Eraser]:
        items, erasers = task.twinned(role, training=True), {}
        for layer, differences in zip(layers, twin_differences(task, items, layers), strict=True):
            sides, self.orientations[layer] = orient(task, items, differences)
            mean = (differences * sides[:, None]).mean(0)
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
        directions = {layer: self.directions[layer] for layer in self.erasers}
        return replace(super().saved(task), directions=directions, orientation=self.orientations[max(directions)])
