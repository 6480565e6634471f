"""A linear subspace of the residual stream as a target.

Through a probe, the role is erased from the stream by LEACE (Belrose et al. 2023). On prompts, the subspace is one
direction: the difference of means between the prompts and their counterfactuals.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from concept_erasure import LeaceFitter
from jaxtyping import Float

from srl_interp.data.splits import sample
from srl_interp.data.stimuli.prompts import Prompt
from srl_interp.data.words import find_phrase
from srl_interp.engine.batching import PART, Batch
from srl_interp.engine.edits import Edit, Lay, TokenEdit
from srl_interp.engine.runner import Evidence, counterfactual_activations, gather, map_batches, read_layers
from srl_interp.errors import DataError, NoNeuronsError
from srl_interp.hooks.activations import erase_subspace
from srl_interp.models.model import Hook, Model
from srl_interp.results.base import Removal
from srl_interp.scoring.answers import Choice
from srl_interp.scoring.counterfactuals import Paired, counterfactuals_of
from srl_interp.scoring.edits import COUNTERFACTUAL, edited_positions
from srl_interp.scoring.probe import QUICK_SAMPLE, ProbeScorer
from srl_interp.scoring.questions import RARE_ROLE
from srl_interp.scoring.scorer import Scorer, bootstrap_of
from srl_interp.support.values import digest, generator
from srl_interp.targets.base import Places, Target, Unit, model_of
from srl_interp.targets.selection import label_inputs, measure_effects

Eraser = Float[np.ndarray, "row width"]
"""The centre, the directions that are read, and as many that are written."""

CONFIRM_ON = 200
RECOVERY_QUESTIONS = 300
REFITS = 4
"""Two fits of one layer can differ by more than an erasure costs, so each is repeated on other questions and seeds."""
AGREEMENT = 0.5
"""How much of the differences along their main axis a rule has to account for, to give that axis its sign."""
_PIVOTS = ("second name", "second phrase", "last difference", "first difference")
"""Where a direction is read and added. In a decoder, the first name's state cannot know its role yet."""


@dataclass(frozen=True, eq=False)
class Erasure(TokenEdit):
    """The edit that applies an eraser at each of some layers. With `patches`, it gives the counterfactual's values."""

    site = "input"

    erasers: Mapping[int, Eraser]
    positions: str
    patches: bool = False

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
        erasers = {layer: digest(eraser) for layer, eraser in self.erasers.items()}
        return ["erasure", self.positions, self.patches, erasers]

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        toward = lay(counterfactual_activations(model, batch, self.site, block)) if self.patches else None
        where = lay(batch.positions(self.positions))
        return erase_subspace(model, block, torch.tensor(self.erasers[block]), where, toward)


def eraser_along(basis: Float[np.ndarray, "rank width"], centre: Float[np.ndarray, " width"]) -> Eraser:
    """The eraser that holds the coordinates along some orthonormal directions at the centre's."""
    return np.vstack([centre, basis, basis]).astype(np.float32)


def _concept(scorer: Scorer, role: str) -> Float[np.ndarray, "question column"]:
    """Whether each question has the role; and under `crossed`, the role against its rival with function balanced."""
    labels = label_inputs(scorer, role)
    columns = [labels.mask(role).astype(float)]
    if columns[0].all():
        raise DataError(f"Erasing {role} needs questions of another role to tell it from. Add some.")
    if scorer.protocol.crossed and labels.cells:
        balanced = [(1 if name == role else -1) * mask / mask.mean() for (name, _), mask in labels.cells.items()]
        columns.append(np.sum(balanced, 0))
    return np.stack(columns, 1)


def _fit_leace(scorer: Scorer, layer: int, concept: np.ndarray) -> LeaceFitter:
    """The answers' mean states carry the concept. Single tokens join them at its mean, which leaves the same to erase.

    LEACE then changes those tokens as little as it can too, and it is to tokens that the eraser is applied.
    """
    profile = scorer.profiles.of("input", scorer.protocol.select_on, [layer], pooled=True)[layer]
    tokens = np.tile(profile.bank, (max(1, len(concept) // len(profile.bank)), 1))
    labels = np.vstack([concept, np.tile(concept.mean(0), (len(tokens), 1))])
    states = torch.tensor(np.vstack([profile.pooled[0], tokens])).double()
    return LeaceFitter.fit(states, torch.tensor(labels), constrain_cov_trace=False, svd_tol=1e-6)


def _typical_change(eraser: Eraser, tokens: Float[np.ndarray, "token width"]) -> float:
    """The typical norm of what an eraser adds to a token's state."""
    reads, writes = np.split(eraser[1:], 2)
    return float(np.sqrt(np.square((tokens - eraser[0]) @ reads.T @ writes).sum(1).mean()))


def _random_erasers(scorer: Scorer, layer: int, eraser: Eraser) -> list[Eraser]:
    """What LEACE erases for concepts that mean nothing: directions that are random in the whitened space.

    Each has this eraser's rank, and changes the training tokens' states by as much.
    """
    profile = scorer.profiles.of("input", scorer.protocol.select_on, [layer], pooled=True)[layer]
    no_concept = np.zeros((len(profile.pooled[0]), 1))
    variances, axes = torch.linalg.eigh(_fit_leace(scorer, layer, no_concept).sigma_xx)
    spread = variances.clamp(min=1e-12 * variances.max()).sqrt().numpy()
    to_axes = axes.numpy().T

    erasers, rank, wanted = [], len(eraser) // 2, _typical_change(eraser, profile.bank)
    for number in range(scorer.protocol.controls):
        noise = generator("control", scorer.seed, number, layer).normal(size=(len(spread), rank))
        basis = np.linalg.qr(to_axes @ noise)[0].T
        control = np.vstack([eraser[0], basis / spread @ to_axes, basis * spread @ to_axes])
        control[1 + rank :] *= wanted / max(_typical_change(control, profile.bank), 1e-30)
        erasers.append(control.astype(np.float32))
    return erasers


def _recovery_rows(scorer: ProbeScorer, role: str, edit: Edit, layers: Sequence[int]) -> list[dict[str, Any]]:
    """For each layer, the score of quick probes that are fitted afresh: a model can rebuild a role from the words.

    The interval covers the questions and the fits, and is corrected for the number of layers.
    """
    questions = scorer.items
    scored = questions.pick(questions.scored(role), RECOVERY_QUESTIONS, "recovery")

    def refitted_scores(edit: Edit | None) -> Float[np.ndarray, "layer draw question"]:
        by_draw = []
        for draw in range(REFITS):
            fitted = sample(questions.fitted, QUICK_SAMPLE // 2, "recovery", scorer.seed, draw, per_role=RARE_ROLE)
            by_layer = scorer.score_layers(scored, scorer.fit_quickly(fitted, layers, edit, draw), edit)
            by_draw.append([by_layer[layer][scorer.shown.name][0] for layer in layers])
        return np.swapaxes(by_draw, 0, 1)

    rows, bootstrap = [], bootstrap_of(scored, scorer.seed)
    for layer, intact, erased in zip(layers, refitted_scores(None), refitted_scores(edit), strict=True):
        low, high = bootstrap.interval_with_seeds(erased - intact, comparisons=len(layers))
        means = {"intact": intact.mean(), "erased": erased.mean(), "delta": (erased - intact).mean()}
        rows.append({"layer": layer, "n": len(scored), **means, "low": low, "high": high})
    return rows


@dataclass(frozen=True, eq=False, kw_only=True)
class SubspaceTarget(Target):
    """The directions along which the mean states of the role's answers differ from those of other answers.

    Its ranking is one of layers, so a dose is a number of layers.

    Attributes:
        layer: Where to erase. By default, at the layer below the probe at which that costs the role most.
        erasers: Layer → the eraser that is applied. It is empty before selection.
        candidates: The erasers of all the layers that were ranked.
    """

    noun = "directions"
    sites = ("input",)
    doses = (1, 2, 4, 8, 16)
    dose_noun = "layers"

    layer: int | None = None
    erasers: Mapping[int, Eraser] = field(default_factory=dict)
    candidates: Mapping[int, Eraser] = field(default_factory=dict)
    ranking: Sequence[Unit] = ()

    def places(self) -> Places:
        return {layer: tuple(range(len(eraser) // 2)) for layer, eraser in self.erasers.items()}

    def lowest_layer(self) -> int:
        highest = max(self.erasers, default=self.layer)
        return 1 if highest is None else highest + 1

    def fitted(self, scorer: Scorer, role: str, layers: Sequence[int]) -> Self:
        """The target with a candidate for each of these layers."""
        concept, candidates = _concept(scorer, role), {}
        for layer in layers:
            leace = _fit_leace(scorer, layer, concept).eraser
            kept = leace.proj_left.norm(dim=0) > 0  # a column that the states say nothing about has no direction
            kept[0] = True
            rows = [leace.bias, leace.proj_right[kept], leace.proj_left.T[kept]]
            candidates[layer] = np.vstack(rows).astype(np.float32)
        return replace(self, candidates=candidates)

    def ranked(self, scorer: Scorer, role: str) -> Self:
        if self.erasers:
            target = replace(self, candidates=self.erasers)
        else:
            target = self.fitted(scorer, role, range(scorer.layer) if self.layer is None else [self.layer])
        ranking = [(layer, 0) for layer in target.candidates]
        if len(ranking) > 1:
            edits = [target.holding([unit]).edit(scorer, scorer.protocol.positions) for unit in ranking]
            effects = measure_effects(scorer, role, edits, CONFIRM_ON)
            ranking = [unit for _, unit in sorted(zip(effects, ranking, strict=True))]
        return replace(target, ranking=ranking)

    def holding(self, units: Sequence[Unit]) -> Self:
        candidates = self.candidates or self.erasers
        return replace(self, erasers={layer: candidates[layer] for layer, _ in sorted(units)})

    def select(self, scorer: Scorer, role: str) -> Self:
        if self.erasers:
            return self
        target = self.ranked(scorer, role)
        return target.holding(target.ranking[:1])

    def controls(self, scorer: Scorer) -> list[Self]:
        if not scorer.protocol.controls:
            return []
        by_layer = {layer: _random_erasers(scorer, layer, eraser) for layer, eraser in self.erasers.items()}
        return [
            replace(self, erasers={layer: erasers[number] for layer, erasers in by_layer.items()})
            for number in range(scorer.protocol.controls)
        ]

    def edit(self, scorer: Scorer, positions: str) -> Erasure:
        return Erasure(self.erasers, edited_positions(scorer, positions), patches=scorer.method == COUNTERFACTUAL)

    def tables(self, scorer: Scorer, role: str) -> dict[str, list[dict[str, Any]]]:
        if not isinstance(scorer, ProbeScorer) or scorer.kind.traits.trained:
            return {}
        later_layers = range(max(self.erasers) + 1, scorer.model.n_layers + 1)
        return {"recovery": _recovery_rows(scorer, role, self.edit(scorer, scorer.protocol.positions), later_layers)}

    def saved(self, scorer: Scorer) -> Removal:
        return Removal(
            kind="subspace",
            site="input",
            places=self.places(),
            method=scorer.protocol.method,
            positions=scorer.protocol.positions,
            seed=scorer.seed,
            model=model_of(scorer),
            erasers=self.erasers,
        )


def _prompt_of(item: Paired) -> Prompt | None:
    return item.source.prompt if isinstance(item.source, Choice) else None


def pivot_of(items: Sequence[Paired]) -> str:
    """The positions, in these items, at which a direction is read and added."""
    shared_parts = set.intersection(*(set(item.inputs[0].parts) for item in items))
    prompt = _prompt_of(items[0])
    preferred = [prompt.pivot] if prompt and prompt.pivot else []
    return next((PART + part for part in (*preferred, *_PIVOTS) if part in shared_parts), "predicting")


def state_differences(
    model: Model, items: Sequence[Paired], layers: Sequence[int]
) -> Float[np.ndarray, "layer item width"]:
    """Each item's state at the pivot, less its counterfactual's."""
    pivot = pivot_of(items)

    def read(batch: Batch) -> list[Evidence]:
        own = read_layers(model, batch, layers)
        swapped = read_layers(model, batch.counterfactuals(model.tokenizer.padding), layers)
        where = batch.positions(pivot)
        weights = where / where.sum(1, keepdim=True)
        gaps = (own[layer] - swapped[layer] for layer in layers)
        return [{"gap": torch.einsum("bp,bpw->wb", weights.to(gap), gap)} for gap in gaps]

    by_layer = gather(map_batches(model, [item.inputs[0] for item in items], read, "Reading states"))
    return np.stack([evidence["gap"].T for evidence in by_layer])


def _sides_by_order(items: Sequence[Paired]) -> np.ndarray | None:
    """+1 where the column `order` says that the second name has the first role, and -1 elsewhere; else None."""
    orders = [str(item.column("order")).casefold() for item in items]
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


def orient(items: Sequence[Paired], differences: Float[np.ndarray, "item width"]) -> tuple[np.ndarray, str]:
    """Each item's side, +1 or -1, by a rule that gives the same in any sample; and what adding the direction then does.

    Without a column `order`, the sides are those of the differences' main axis, which has no sign of its own.
    """
    if (sides := _sides_by_order(items)) is not None:
        prompt = _prompt_of(items[0])
        return sides, f"makes the second name the {prompt.roles[0] if prompt else 'Agent'}"

    axis = np.linalg.svd(differences, full_matrices=False)[2][0]
    along = differences @ axis
    texts = [[str(item.column(name)).strip() for name in ("prompt", "answer", "foil")] for item in items]
    for effect, rule in _ORIENTATIONS.items():
        agreement = np.array([rule(*text) for text in texts]) @ along
        if abs(agreement) > AGREEMENT * np.abs(along).sum():
            return np.where(np.sign(agreement) * along >= 0, 1, -1), effect

    fixed = generator("orientation").normal(size=len(axis))
    effect = "favours no one kind of answer, so its sign is a convention; a column order would give it a meaning"
    return np.where(np.sign(axis @ fixed) * along >= 0, 1, -1), effect


def sides_of(model: Model, items: Sequence[Paired], layer: int, direction: np.ndarray) -> np.ndarray:
    """+1 for an item that lies further along a layer's direction than its counterfactual, and -1 for the others.

    A column `order` says which items belong together. The direction may have been found without it, so it still
    decides which of the two groups is +1.
    """
    along = state_differences(model, items, [layer])[0] @ direction
    sides = _sides_by_order(items)
    if sides is None:
        return np.where(along >= 0, 1, -1)
    return -sides if sides @ along < 0 else sides


@dataclass(frozen=True, eq=False, kw_only=True)
class DirectionTarget(SubspaceTarget):
    """The difference of means between prompts and their counterfactuals. Ablating it holds it at its mean.

    Attributes:
        directions: The difference of means of each layer that was tried, and `orientations` what adding it does.
    """

    directions: Mapping[int, np.ndarray] = field(default_factory=dict)
    orientations: Mapping[int, str] = field(default_factory=dict)

    def fitted(self, scorer: Scorer, role: str, layers: Sequence[int]) -> Self:
        items = counterfactuals_of(scorer).training(role)
        candidates, directions, orientations = {}, {}, {}
        for layer, differences in zip(layers, state_differences(scorer.model, items, layers), strict=True):
            sides, orientations[layer] = orient(items, differences)
            mean = (differences * sides[:, None]).mean(0)
            if length := np.linalg.norm(mean):  # the embeddings of one name do not differ
                centre = scorer.profiles.of("input", "train", layers)[layer].mean
                directions[layer] = mean.astype(np.float32)
                candidates[layer] = eraser_along(mean[None] / length, centre)
        if not candidates:
            raise NoNeuronsError(
                f"The prompts' states do not differ from their counterfactuals' at layer {max(layers)}. "
                "Try a higher one."
            )
        return replace(self, candidates=candidates, directions=directions, orientations=orientations)

    def controls(self, scorer: Scorer) -> list[Self]:
        """A patch takes directions that are drawn evenly, since it cannot push further than the counterfactual lies."""
        if scorer.protocol.match == "change":
            return super().controls(scorer)
        return [self.at_random(scorer.seed, number) for number in range(scorer.protocol.controls)]

    def at_random(self, *seed: object) -> Self:
        """Random directions of the same lengths at the same layers."""
        erasers, directions = {}, {}
        for layer, eraser in self.erasers.items():
            noise = generator("control", *seed, layer).normal(size=eraser.shape[1])
            unit = noise / np.linalg.norm(noise)
            erasers[layer] = eraser_along(unit[None], eraser[0])
            directions[layer] = unit * np.linalg.norm(self.directions[layer])
        return replace(self, erasers=erasers, directions=directions)

    def saved(self, scorer: Scorer) -> Removal:
        directions = {layer: self.directions[layer] for layer in self.erasers}
        return replace(super().saved(scorer), directions=directions, orientation=self.orientations[max(directions)])
