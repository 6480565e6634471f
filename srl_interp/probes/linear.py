"""Fitting linear span heads on stored states: to convergence, or by the paper's AdamW schedule.

Linear span readouts: one for each role, one for all, or the one that a model was fine-tuned with.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from einops import einsum, rearrange
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.errors import ModelError, OptionError
from srl_interp.models.model import Model, States
from srl_interp.models.weights import load_tensors, tensor_path
from srl_interp.probes.base import Fitting, SentenceStates, Traits
from srl_interp.probes.spans import SpanProbe
from srl_interp.protocol import seed_series
from srl_interp.support.values import derive_seed, generator

PRIOR = 200.0
"""Precision of the Gaussian prior on a standardised weight. It weighs less as the questions grow in number.

On held-out QA-SRL training sentences, Pythia-70M's Agent head did best from 100 to 300.
"""
LEARNING_RATE, PATIENCE, MOST_STEPS = 1e-3, 8, 500

Weights = Float[Tensor, "2 width"]
"""A row for a span's start, and one for its end."""


def _whitening(states: SentenceStates) -> Float[Tensor, "width width"]:
    """Coordinates in which the loss is about equally curved everywhere, so that few steps reach its optimum."""
    some = states.values[:: 1 + len(states.values) // 4096]
    curvature = (some.T @ some).cpu().double() / len(some) * len(states.items) * 0.3
    identity = torch.eye(len(curvature), dtype=torch.float64)
    factor = torch.linalg.cholesky(curvature + (PRIOR + 1e-5 * curvature.trace()) * identity)
    return torch.linalg.solve_triangular(factor, identity, upper=False).to(states.values.dtype).to(some.device)


def fit_converged(states: SentenceStates) -> Float[Tensor, "width 2"]:
    """Minimise the convex, regularised loss by L-BFGS, on the states' device. This standardises `states` in place."""
    values, scale, basis = states.values, states.standardise()[1], _whitening(states)
    whitened, exact = values.new_zeros(2, len(basis)), torch.float32 if values.is_mps else torch.float64
    options: dict[str, Any] = {"history_size": 12, "tolerance_grad": 2e-5, "line_search_fn": "strong_wolfe"}

    def loss() -> Tensor:
        weight = whitened @ basis
        log_probs = states.log_probs(weight @ values.T)
        whitened.grad = ((log_probs.exp() - states.gold) @ values + PRIOR * weight) @ basis.T
        return PRIOR / 2 * weight.square().sum(dtype=exact) - (log_probs * states.gold).sum(dtype=exact)

    torch.optim.LBFGS([whitened], max_iter=MOST_STEPS, **options).step(loss)
    return (whitened @ basis / scale).T.float().contiguous()


def draw_weights(width: int, seed: int) -> Weights:
    """A span head's first weights, spread as a linear layer's are."""
    draw = torch.rand(2, width, generator=torch.Generator().manual_seed(derive_seed("head", seed)))
    return (2 * draw - 1) / width**0.5


def fit_adamw(
    train: SentenceStates,
    held_out: SentenceStates,
    seeds: Sequence[int],
    *,
    epochs: int = 30,
    batch_size: int = 32,
) -> Float[Tensor, "seed width 2"]:
    """A head for each seed, from the epoch with the least held-out loss.

    A batch is a run of neighbouring questions, so `train` should come shuffled. The seed sets a head's first weights
    and the order of its batches.
    """
    width, count, edges = train.values.shape[1], len(train.items), train.edges
    weight = torch.stack([draw_weights(width, seed) for seed in seeds]).to(train.values)
    weight.grad = gradient = torch.zeros_like(weight)
    optimizer = torch.optim.AdamW([weight], lr=LEARNING_RATE, weight_decay=0.01, fused=not weight.is_mps)
    best, least, waited = weight.clone(), weight.new_full([len(seeds)], torch.inf), weight.new_zeros(len(seeds))
    lows = np.arange(0, count, batch_size)
    for epoch in range(epochs):
        for step in zip(*(generator("batches", seed, epoch).permutation(lows).tolist() for seed in seeds), strict=True):
            for index, low in enumerate(step):
                high = min(low + batch_size, count)
                values, gold = train.values[edges[low] : edges[high]], train.gold[:, edges[low] : edges[high]]
                errors = train.log_probs(weight[index] @ values.T, low, high).exp_() - gold
                torch.div(errors @ values, 2 * (high - low), out=gradient[index])
            gradient /= torch.linalg.vector_norm(gradient, dim=(1, 2), keepdim=True).clamp(min=1)
            optimizer.step()
        loss = -(held_out.log_probs(weight.to(held_out.values) @ held_out.values.T) * held_out.gold).sum((1, 2))
        better = (loss.to(least) < least) & (waited < PATIENCE)
        best, least = best.where(~better[:, None, None], weight), least.where(~better, loss.to(least))
        waited = (waited + 1).masked_fill(better, 0)
        if epoch in (11, 19) and (waited >= PATIENCE).all():  # asking waits for the device, so it is done seldom
            break
    return rearrange(best, "seed edge width -> seed width edge").float().contiguous()


SPAN_HEAD = "span-head"
"""The kind of file in which `finetune` keeps its readout."""


class LinearReadout(SpanProbe):
    """One start and one end direction, which answer every question.

    Its "weight" is [seed, role, width, 2], with the standardisation folded in. There is no bias, since a softmax over
    positions cancels it.
    """

    name = "single"

    def logits(self, states: States, batch: Batch) -> Float[Tensor, "seed batch position 2"]:
        weight = self.weights["weight"].to(states)[:, self.role_numbers(batch)]
        return einsum(states, weight, "batch position width, seed batch width edge -> seed batch position edge")

    @classmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        """Roles go one at a time, so that only one role's states are ever in memory."""
        if fitting.protocol.fit == "converged" and fitting.protocol.seeds > 1:
            raise OptionError("A converged readout is the same for every seed. Use seeds=1, or fit='adamw'.")
        by_role = [_fit_role(fitting, role) for role in fitting.roles or (None,)]
        stacked = {layer: torch.stack([weights[layer] for weights in by_role], 1) for layer in fitting.layers}
        return {layer: cls.fitted({"weight": weight}, fitting) for layer, weight in stacked.items()}


def _fit_role(fitting: Fitting, role: str | None) -> dict[int, Float[Tensor, "seed width 2"]]:
    items, label = [item for item in fitting.items if role in (None, item.role)], f"Fitting {role or 'spans'}"
    if fitting.protocol.fit == "converged":
        states = fitting.read(items, label)
        return {layer: fit_converged(states.pop(layer))[None] for layer in fitting.layers}
    items = [items[index] for index in generator("order", fitting.seed).permutation(len(items))]
    stopping = [item for item in fitting.held_out if role in (None, item.role)] or items
    states, checks = fitting.read(items, label), fitting.read(stopping, label)
    seeds = seed_series(fitting.seed, fitting.protocol.seeds)
    return {layer: fit_adamw(states.pop(layer), checks.pop(layer), seeds) for layer in fitting.layers}


class PerRoleReadout(LinearReadout):
    """A start and an end direction for each role."""

    name, traits = "per-role", Traits(by_role=True)


class OwnReadout(LinearReadout):
    """The directions that `finetune` trained together with the model."""

    name, traits = "own", Traits(trained=True)

    @classmethod
    def load(cls, model: Model, metric: str = "words") -> Self:
        """Read the readout from the model's folder."""
        if model.folder is None or not has_own_head(model):
            raise ModelError(f"{model.name} has no span head of its own. Pass the folder that finetune wrote.")
        weight = load_tensors(tensor_path(model.folder, SPAN_HEAD), SPAN_HEAD)[0]["weight"]
        return cls({"weight": rearrange(weight, "edge width -> 1 1 width edge").to(model.device)}, (), metric)

    @classmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        if list(fitting.layers) != [fitting.model.n_layers]:
            raise OptionError("A fine-tuned model's own head reads only the final layer. Fit another readout.")
        return {fitting.model.n_layers: cls.load(fitting.model, fitting.protocol.metric)}


def has_own_head(model: Model) -> bool:
    """Whether the model came from `finetune`."""
    return model.folder is not None and tensor_path(model.folder, SPAN_HEAD).is_file()
