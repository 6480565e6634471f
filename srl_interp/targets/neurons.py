"""MLP neurons and attention heads as targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from einops import rearrange
from jaxtyping import Float

from srl_interp.hooks.activations import head_coordinates
from srl_interp.models.model import Model
from srl_interp.scoring.edits import Intervention, Redirect, intervention, list_neurons
from srl_interp.scoring.scorer import Scorer
from srl_interp.targets.base import Unit
from srl_interp.targets.cards import measure_cards
from srl_interp.targets.selection import Attribution, attribute, choose_by_pca, contrast_neurons, rank_by_pca
from srl_interp.targets.units import (
    UnitSizes,
    UnitTarget,
    best_first,
    cards_with_effects,
    centred,
    effects_alone,
    keep_clearest,
    keep_lowest,
    none_found,
    norm_ratios,
    redirect_by_norm,
)

DEFAULT_NEURONS = 20
DEFAULT_HEADS = 3
CONFIRM_HEADS_ON = 96


def _output_weights(model: Model, site: str, block: int) -> Float[np.ndarray, "coordinate width"]:
    return centred(model.backend.writing_weights(site, block).detach().float().cpu().numpy())


def _output_norms(model: Model, block: int) -> Float[np.ndarray, " neuron"]:
    return np.asarray(np.linalg.norm(_output_weights(model, "neurons", block), axis=1))


@dataclass(frozen=True, kw_only=True)
class NeuronTarget(UnitTarget):
    """Coordinates of the MLPs' activations after the nonlinearity."""

    noun = "neurons"
    size_name = "variance"
    sites = ("neurons",)
    doses = (1, 3, 10, 30, 100, 300)
    counts_shown = (1, 5, 20, 100)

    def _attribute(self, scorer: Scorer, role: str) -> Attribution:
        everything = intervention(scorer, "neurons", dict.fromkeys(range(scorer.layer)))
        return attribute(scorer, role, everything)

    def select(self, scorer: Scorer, role: str) -> Self:
        if self.chosen:
            return self
        count, blocks = self.count or DEFAULT_NEURONS, range(scorer.layer)
        if self.selection == "attribution":
            return keep_lowest(self, scorer, role, self._attribute(scorer, role), count)
        if self.selection == "contrast":
            contrasts = contrast_neurons(scorer, role, blocks)
            return keep_clearest(self, role, contrasts.ranking(), int(contrasts.clear.sum()), count)
        if units := choose_by_pca(scorer, role):
            return self.holding(units)
        raise none_found(self, scorer, role, "select='attribution', a larger limit")

    def ranked(self, scorer: Scorer, role: str) -> Self:
        blocks = range(scorer.layer)
        if self.selection == "attribution":
            return replace(self, ranking=self._attribute(scorer, role).ranking())
        if self.selection == "contrast":
            return replace(self, ranking=contrast_neurons(scorer, role, blocks).ranking())
        return replace(self, ranking=rank_by_pca(scorer, role))

    def width(self, scorer: Scorer) -> int:
        return scorer.model.d_mlp

    def sizes(self, scorer: Scorer, match: str) -> UnitSizes:
        profiles = scorer.profiles.of("neurons", "train", list(self.chosen))
        if match == "variance":
            return UnitSizes({block: profile.variance for block, profile in profiles.items()})
        pushes = {
            block: profile.change_size(scorer.protocol.method) * _output_norms(scorer.model, block) ** 2
            for block, profile in profiles.items()
        }
        return UnitSizes(pushes)

    def redirect(self, scorer: Scorer, block: int, outlets: Sequence[int], random: np.random.Generator) -> Redirect:
        return redirect_by_norm(_output_norms(scorer.model, block), self.chosen[block], outlets, random)

    def overwrite(self, scorer: Scorer, positions: str) -> Intervention:
        return intervention(scorer, "neurons", self.chosen, positions)

    def tables(self, scorer: Scorer, role: str) -> dict[str, list[dict[str, Any]]]:
        profiles = scorer.profiles.of("neurons", scorer.protocol.select_on, list(self.chosen))
        rows = [
            {"block": block, "neuron": neuron, "word_share": profiles[block].word_share[neuron]}
            for block, neuron in best_first(self)[: len(list_neurons(self.chosen))]
        ]
        cards = cards_with_effects(self, scorer, role, intervention(scorer, "neurons", dict.fromkeys(self.chosen)))
        return {"neurons": rows, **measure_cards(scorer, cards, profiles)}


def _head_pushes(
    changes: Float[np.ndarray, "head token part"], weights: Float[np.ndarray, "head part width"]
) -> Float[np.ndarray, " head"]:
    return np.asarray(np.square(changes.astype(np.float32) @ weights).sum(2).mean(1), float)


def _head_changes(scorer: Scorer, block: int) -> Float[np.ndarray, "head token part"]:
    """What the ablation adds to each head's output, at some training tokens."""
    changes = scorer.profiles.of("heads", "train", [block])[block].bank_changes(scorer.protocol.method)
    return rearrange(changes, "token (head part) -> head token part", head=scorer.model.n_heads)


def _head_weights(model: Model, block: int) -> Float[np.ndarray, "head part width"]:
    return rearrange(_output_weights(model, "heads", block), "(head part) width -> head part width", head=model.n_heads)


@dataclass(frozen=True, kw_only=True)
class HeadTarget(UnitTarget):
    """Each head's output z, before the output projection. With grouped queries, a head is a query head."""

    noun = "heads"
    size_name = "output norm"
    sites = ("heads",)
    doses = (1, 2, 4, 8, 16)
    counts_shown = (1, 3, 5, 10)

    def ranked(self, scorer: Scorer, role: str) -> Self:
        everything = intervention(scorer, "heads", dict.fromkeys(range(scorer.layer)))
        attribution = attribute(scorer, role, everything, unit_size=scorer.model.hooked.cfg.d_head)
        return replace(self, ranking=attribution.ranking())

    def select(self, scorer: Scorer, role: str) -> Self:
        """Gradients give the candidates, and really ablating each one orders them.

        No block gives more than a third of its heads, so that the rest make controls that do not all overlap.
        """
        if self.chosen:
            return self
        count, ranking = self.count or DEFAULT_HEADS, self.ranked(scorer, role).ranking
        if count >= len(ranking):
            return replace(self.holding(ranking), ranking=ranking)

        candidates = ranking[: 3 * count]
        effects = effects_alone(self, scorer, role, candidates, CONFIRM_HEADS_ON)
        most_in_a_block = max(1, scorer.model.n_heads // 3)
        kept: list[Unit] = []
        for effect, (block, head) in sorted(zip(effects, candidates, strict=True)):
            in_this_block = sum(kept_block == block for kept_block, _ in kept)
            if effect < 0 and len(kept) < count and in_this_block < most_in_a_block:
                kept.append((block, head))
        if not kept:
            raise none_found(self, scorer, role)
        return replace(self.holding(kept), ranking=list(dict.fromkeys([*kept, *ranking])))

    def width(self, scorer: Scorer) -> int:
        return scorer.model.n_heads

    def sizes(self, scorer: Scorer, match: str) -> UnitSizes:
        """For the match "variance", a head's size is the typical norm of what ablating it takes from the stream."""
        sizes = {}
        for block in self.chosen:
            pushes = _head_pushes(_head_changes(scorer, block), _head_weights(scorer.model, block))
            sizes[block] = np.sqrt(pushes) if match == "variance" else pushes
        return UnitSizes(sizes, neighbours=max(3, scorer.model.n_heads // 2))

    def redirect(self, scorer: Scorer, block: int, outlets: Sequence[int], random: np.random.Generator) -> Redirect:
        """Each coordinate of a head gets a sign of its own, so that even one head has any number of controls."""
        weights = _head_weights(scorer.model, block)
        scales = norm_ratios(np.linalg.norm(weights, axis=(1, 2)), self.chosen[block], outlets)
        factors = scales[:, None] * random.choice([-1.0, 1.0], (len(scales), weights.shape[1]))
        return Redirect(tuple(head_coordinates(scorer.model, outlets)), tuple(factors.ravel().tolist()))

    def overwrite(self, scorer: Scorer, positions: str) -> Intervention:
        coordinates = {block: head_coordinates(scorer.model, heads) for block, heads in self.chosen.items()}
        return intervention(scorer, "heads", coordinates, positions)
