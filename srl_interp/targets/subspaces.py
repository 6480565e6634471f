"""A linear subspace of the residual stream as a target: the role is erased from it by LEACE (Belrose et al. 2023).

A direction of the residual stream as a target: the difference of means between prompts and their twins.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from concept_erasure import LeaceFitter
from jaxtyping import Float

from srl_interp.data.words import find_phrase
from srl_interp.engine.batching import PART, Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.engine.runner import Evidence, counterfactual_activations, gather, map_batches, read_layers
from srl_interp.errors import DataError, NoNeuronsError, OptionError, check_count
from srl_interp.hooks.editing import erase_subspace
from srl_interp.ledger import Options
from srl_interp.models.model import Hook, Model
from srl_interp.results.removal import Removal
from srl_interp.scoring.edits import TWIN
from srl_interp.scoring.outcome import recovery_rows
from srl_interp.scoring.probe import QuestionTask
from srl_interp.scoring.scorer import Task, Twinned
from srl_interp.support.values import digest, generator
from srl_interp.targets.attribution import confirm
from srl_interp.targets.base import WIDER, Places, Target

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
        toward = lay(counterfactual_activations(model, batch, self.site, block)) if self.exchange else None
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
        ours, theirs = (
            read_layers(model, one, layers) for one in (batch, batch.counterfactuals(model.tokenizer.padding))
        )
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
