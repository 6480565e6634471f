"""A span probe that knows which verb the question is about.

With h a token's standardised state and v that of the predicate's last token, a role's start and end scores are

    W_role · h  +  G_role · ((U h) ⊙ (V v + b))

In a decoder a subject comes before its verb, so h alone cannot tell an Agent from a passive's Theme, and v can.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from einops import einsum
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.data.splits import partition
from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import Question
from srl_interp.models.model import States
from srl_interp.probes.base import Fitting, SentenceStates, Traits
from srl_interp.probes.baselines import score_wording_rule
from srl_interp.probes.spans import SpanProbe, role_numbers
from srl_interp.protocol import seed_series
from srl_interp.support.values import generator

# Chosen on sentences held out of QA-SRL's training split, with Pythia-70M's layer 3.
RANK = 64
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 1.5
DROPOUT = 0.3

BATCH = 160
STEPS = (100, 600)
"""The fewest and the most steps. In between, each question is seen about `EPOCHS` times."""
EPOCHS = 12
EVALUATIONS = 10
"""How often in a fit the held-out loss is taken."""
HELD_OUT = 0.1
MOST_HELD_OUT = 400
"""The share of the questions that choose the step to keep, if the protocol holds none out, and the most of them."""
_DROPOUT_MASKS = 1024

Weights = Mapping[str, Tensor]


class PredicateProbe(SpanProbe):
    """A linear probe for each role, plus a low-rank product of the token's state with the verb's.

    A question whose verb is not known gets the mean state in its place, and so a linear probe.
    """

    name = "predicate"
    traits = Traits(by_role=True, needs_verb=True, needs_untrained=True, compact=True)

    def logits(self, states: States, batch: Batch) -> Float[Tensor, "seed batch position 2"]:
        verb_positions = batch.numbered("verb", lambda item: item.start + item.verb[1] if item.verb else -1)
        has_verb = (verb_positions >= 0)[:, None]
        verbs = states[torch.arange(len(verb_positions), device=verb_positions.device), verb_positions]
        roles = role_numbers(self.roles, batch)

        by_seed = []
        for seed in range(len(self.weights["mean"])):
            weights = {name: weight[seed].to(states) for name, weight in self.weights.items()}
            standardised = (verbs - weights["mean"]) / weights["scale"] * has_verb
            # The tokens' states need no centring, since a softmax over positions cancels it.
            by_seed.append(directions(weights, standardised, roles) / weights["scale"])

        pattern = "batch position width, seed batch edge width -> seed batch position edge"
        return einsum(states, torch.stack(by_seed), pattern)

    def floors(self, train: Sequence[Question], scored: Sequence[Question]) -> dict[str, np.ndarray]:
        by_rule = super().floors(train, scored)
        by_rule["wording rule"] = score_wording_rule(train, scored, self.metric)
        return by_rule

    @classmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        train = [item for item in fitting.items if item.role in fitting.roles]
        held_out = [item for item in fitting.held_out if item.role in fitting.roles]
        if not held_out:
            share = min(HELD_OUT, MOST_HELD_OUT / len(train))
            train, held_out = partition(train, (1 - share, share), "stop", fitting.seed)
        states = fitting.read([*train, *held_out], "Reading states for the probe")

        probes = {}
        for layer in fitting.layers:
            fitter = _Fitter(states.pop(layer), fitting.roles, len(train))
            fits = [fitter.fit(seed) for seed in seed_series(fitting.seed, fitting.protocol.seeds)]
            weights = {name: torch.stack([fit[name] for fit in fits]) for name in fits[0]}
            probes[layer] = cls.fitted(weights, fitting)
        return probes


def directions(
    weights: Weights, verbs: Float[Tensor, "question width"], roles: Int[Tensor, " question"]
) -> Float[Tensor, "question 2 width"]:
    """Given the verb, the score is linear in a token's state. These are its start and end directions."""
    projected_verbs = verbs @ weights["verb"].T + weights["offset"]
    gates = weights["gate"].index_select(0, roles) * projected_verbs[:, None]
    return weights["linear"].index_select(0, roles) + gates @ weights["token"]


class _Fitter:
    """Fits one layer's states. The first `count` questions are fitted, and the rest choose the step that is kept."""

    def __init__(self, states: SentenceStates, roles: Sequence[str], count: int) -> None:
        self.states = states
        self.count = count
        self.role_count = len(roles)
        self.device = states.values.device
        self.mean, self.scale = states.standardise()
        self.lengths = np.diff(states.edges)

        items = states.items
        self.roles = torch.tensor([roles.index(item.role) for item in items], device=self.device)
        self.gold = torch.tensor([item.gold for item in items], device=self.device)[..., None]

        verb_tokens = torch.tensor([item.verb[1] if item.verb else -1 for item in items], device=self.device)
        verbs = states.values[states.tokens[:, 0] + verb_tokens.clamp(min=0)].float()
        self.verbs = verbs * (verb_tokens >= 0)[:, None]

    @torch.enable_grad()
    def fit(self, seed: int) -> Weights:
        """AdamW, with all that is random drawn beforehand, so that no step waits for the device or depends on it."""
        steps = int(np.clip(EPOCHS * self.count / BATCH, *STEPS))
        size = min(BATCH, self.count)

        random = generator("predicate", seed)
        weights = self._draw_weights(random)
        batches = self._draw_batches(random, steps, size)
        masks = self._on_device((random.random((_DROPOUT_MASKS, len(self.mean))) >= DROPOUT) / (1 - DROPOUT))
        mask_numbers = torch.from_numpy(random.integers(_DROPOUT_MASKS, size=(steps, 2, size))).to(self.device)
        rows = torch.from_numpy(batches).to(self.device)

        # The shorter and the longer questions of a batch go apart, which spares most of the padding.
        cut = 2 * size // 3
        parts = [part for part in (slice(0, cut), slice(cut, size)) if part.stop > part.start]

        optimizer = torch.optim.AdamW(weights.values(), weight_decay=WEIGHT_DECAY, fused=self.device.type != "mps")
        best = {name: weight.detach().clone() for name, weight in weights.items()}
        least_loss = self.mean.new_tensor(torch.inf)
        for step in range(steps):
            warm_up = (step + 1) / 10
            decay = 2 * (1 - step / steps)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(warm_up, 1, decay)

            optimizer.zero_grad()
            for part in parts:
                longest = int(self.lengths[batches[step, part.stop - 1]])
                loss = self._loss(weights, rows[step, part], longest, dropout=masks[mask_numbers[step, :, part]])
                (loss / size).backward()
            optimizer.step()

            steps_left = steps - 1 - step
            if steps_left % (steps // EVALUATIONS) == 0:
                loss = self._held_out_loss(weights)
                best = {name: torch.where(loss < least_loss, weights[name].detach(), best[name]) for name in best}
                least_loss = least_loss.minimum(loss)

        fitted = {**best, "mean": self.mean, "scale": self.scale}
        return {name: weight.float() for name, weight in fitted.items()}

    def _loss(self, weights: Weights, rows: Tensor, length: int, dropout: Tensor | None = None) -> Tensor:
        """The summed loss of some questions of at most `length` tokens.

        `dropout` has a mask for their verbs' states, and one for their tokens'.
        """
        verbs = self.verbs[rows]
        if dropout is not None:
            verbs = verbs * dropout[0]
        towards = directions(weights, verbs, self.roles[rows])
        if dropout is not None:
            towards = towards * dropout[1, :, None]

        states = torch.nn.functional.embedding(self.states.tokens[rows, :length], self.states.values).float()
        logits = (towards @ states.mT).masked_fill(self.states.padding[rows, None, :length], -torch.inf)
        return -logits.log_softmax(2).gather(2, self.gold[rows]).sum()

    @torch.no_grad()
    def _held_out_loss(self, weights: Weights) -> Tensor:
        """The loss of the held-out questions, or of the training ones if none is held out."""
        total = len(self.lengths)
        first = self.count if self.count < total else 0
        rows = torch.arange(first, total, device=self.device)
        longest = int(self.lengths[first:].max())
        return torch.stack([self._loss(weights, some, longest) for some in rows.split(BATCH)]).sum()

    def _draw_weights(self, random: np.random.Generator) -> dict[str, Tensor]:
        width = len(self.mean)
        arrays = {
            "linear": np.zeros((self.role_count, 2, width)),
            "gate": random.normal(0, 0.1, (self.role_count, 2, RANK)),
            "token": random.normal(0, width**-0.5, (RANK, width)),
            "verb": random.normal(0, width**-0.5, (RANK, width)),
            "offset": np.zeros(RANK),
        }
        return {name: self._on_device(array).requires_grad_() for name, array in arrays.items()}

    def _draw_batches(self, random: np.random.Generator, steps: int, size: int) -> Int[np.ndarray, "step question"]:
        """The questions of each step, from the shortest to the longest."""
        epochs = steps * size // self.count + 1
        order = np.concatenate([random.permutation(self.count) for _ in range(epochs)])
        batches = order[: steps * size].reshape(steps, size)
        return np.take_along_axis(batches, self.lengths[batches].argsort(1, kind="stable"), 1)

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.mean.dtype).to(self.device)
