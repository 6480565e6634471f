"""A span readout that knows which verb the question is about.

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
from srl_interp.probes.spans import SpanProbe
from srl_interp.protocol import seed_series
from srl_interp.support.values import generator

# Chosen on sentences held out of QA-SRL's training split, with Pythia-70M's layer 3.
RANK, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 64, 5e-3, 1.5, 0.3
BATCH = 160
STEPS = (100, 600)
"""The fewest and the most steps. In between, each question is seen about `EPOCHS` times."""
EPOCHS, EVALUATIONS = 12, 10
HELD_OUT, MOST_HELD_OUT = 0.1, 400

Weights = Mapping[str, Tensor]


def directions(
    weights: Weights, verbs: Float[Tensor, "question width"], roles: Int[Tensor, " question"]
) -> Float[Tensor, "question 2 width"]:
    """Given the verb, the score is linear in a token's state. These are its start and end directions."""
    gates = weights["gate"].index_select(0, roles) * (verbs @ weights["verb"].T + weights["offset"])[:, None]
    return weights["linear"].index_select(0, roles) + gates @ weights["token"]


class PredicateProbe(SpanProbe):
    """A linear readout for each role, plus a low-rank product of the token's state with the verb's.

    A question whose verb is not known gets the mean state in its place, and so a linear readout.
    """

    name, traits = "predicate", Traits(by_role=True, needs_verb=True, needs_untrained=True, compact=True)

    def logits(self, states: States, batch: Batch) -> Float[Tensor, "seed batch position 2"]:
        place = batch.numbered("verb", lambda item: item.start + item.verb[1] if item.verb else -1)
        verbs, roles = states[torch.arange(len(place), device=place.device), place], self.role_numbers(batch)
        by_seed = []
        for seed in range(len(self.weights["mean"])):
            own = {name: weight[seed].to(states) for name, weight in self.weights.items()}
            known = (verbs - own["mean"]) / own["scale"] * (place >= 0)[:, None]
            by_seed.append(directions(own, known, roles) / own["scale"])
        pattern = "batch position width, seed batch edge width -> seed batch position edge"
        return einsum(states, torch.stack(by_seed), pattern)

    def floors(self, train: Sequence[Question], scored: Sequence[Question]) -> dict[str, np.ndarray]:
        floors = super().floors(train, scored)
        return floors | {"wording rule": score_wording_rule(train, scored, self.metric)}

    @classmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        fitted, held = ([i for i in own if i.role in fitting.roles] for own in (fitting.items, fitting.held_out))
        if not held:
            share = min(HELD_OUT, MOST_HELD_OUT / len(fitted))
            fitted, held = partition(fitted, (1 - share, share), "stop", fitting.seed)
        by_layer, readouts = fitting.read([*fitted, *held], "Reading states for the readout"), {}
        for layer in fitting.layers:
            problem = _Problem(by_layer.pop(layer), fitting.roles, len(fitted))
            fits = [problem.solve(seed) for seed in seed_series(fitting.seed, fitting.protocol.seeds)]
            readouts[layer] = cls.fitted({name: torch.stack([own[name] for own in fits]) for name in fits[0]}, fitting)
        return readouts


class _Problem:
    """The loss on stored states. The first `count` questions are fitted, and the rest choose the step that is kept."""

    def __init__(self, states: SentenceStates, roles: Sequence[str], count: int) -> None:
        self.states, self.count, self.role_count = states, count, len(roles)
        self.mean, self.scale = states.standardise()
        self.sizes, items = np.diff(states.edges), states.items
        facts = [(roles.index(i.role), i.verb[1] if i.verb else -1, *i.gold) for i in items]
        self.roles, verb, *gold = torch.tensor(facts, device=states.values.device).T
        self.gold = torch.stack(gold, 1)[..., None]
        self.verbs = states.values[states.tokens[:, 0] + verb.clamp(min=0)].float() * (verb >= 0)[:, None]

    def _loss(self, weights: Weights, rows: Tensor, length: int, keep: Tensor | None = None) -> Tensor:
        """The summed loss of some questions of at most `length` tokens. `keep` holds their two dropout masks."""
        verbs = self.verbs[rows] if keep is None else self.verbs[rows] * keep[0]
        towards = directions(weights, verbs, self.roles[rows])
        towards = towards if keep is None else towards * keep[1, :, None]
        states = torch.nn.functional.embedding(self.states.tokens[rows, :length], self.states.values).float()
        log_probs = (
            (towards @ states.mT).masked_fill(self.states.padding[rows, None, :length], -torch.inf).log_softmax(2)
        )
        return -log_probs.gather(2, self.gold[rows]).sum()

    def _first_weights(self, random: np.random.Generator) -> dict[str, Tensor]:
        width = len(self.mean)
        arrays = {
            "linear": np.zeros((self.role_count, 2, width)),
            "gate": random.normal(0, 0.1, (self.role_count, 2, RANK)),
            "token": random.normal(0, width**-0.5, (RANK, width)),
            "verb": random.normal(0, width**-0.5, (RANK, width)),
            "offset": np.zeros(RANK),
        }
        return {name: self._placed(array).requires_grad_() for name, array in arrays.items()}

    def _placed(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.mean.dtype).to(self.mean.device)

    @torch.enable_grad()
    def solve(self, seed: int) -> Weights:
        """AdamW, with all that is random drawn beforehand, so that no step waits for the device or depends on it."""
        random, device, count = generator("predicate", seed), self.mean.device, self.count
        weights, size = self._first_weights(random), min(BATCH, count)
        steps = int(np.clip(EPOCHS * count / BATCH, *STEPS))
        order = np.concatenate([random.permutation(count) for _ in range(steps * size // count + 1)])
        order = order[: steps * size].reshape(steps, size)
        order = np.take_along_axis(order, self.sizes[order].argsort(1, kind="stable"), 1)
        masks = self._placed((random.random((1024, len(self.mean))) >= DROPOUT) / (1 - DROPOUT))
        rows, picks = (torch.from_numpy(a).to(device) for a in (order, random.integers(1024, size=(steps, 2, size))))
        # The shorter and the longer questions of a batch go apart, which spares most of the padding.
        parts = [part for part in (slice(0, 2 * size // 3), slice(2 * size // 3, size)) if part.stop > part.start]
        held = torch.arange(count if count < len(self.sizes) else 0, len(self.sizes), device=device)
        longest = int(self.sizes[-len(held) :].max())
        optimizer = torch.optim.AdamW(weights.values(), weight_decay=WEIGHT_DECAY, fused=device.type != "mps")
        best, least = {name: w.detach().clone() for name, w in weights.items()}, self.mean.new_tensor(torch.inf)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 10, 1, 2 * (1 - step / steps))
            optimizer.zero_grad()
            for part in parts:
                length = int(self.sizes[order[step, part.stop - 1]])
                (self._loss(weights, rows[step, part], length, masks[picks[step, :, part]]) / size).backward()
            optimizer.step()
            if (steps - 1 - step) % (steps // EVALUATIONS) == 0:
                with torch.no_grad():
                    loss = torch.stack([self._loss(weights, some, longest) for some in held.split(BATCH)])
                    best = {name: weights[name].where(loss.sum() < least, best[name]) for name in best}
                    least = least.minimum(loss.sum())
        return {name: weight.float() for name, weight in {**best, "mean": self.mean, "scale": self.scale}.items()}
