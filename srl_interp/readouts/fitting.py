"""Fitting linear span heads on stored states: to convergence, or by the paper's AdamW schedule."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from srl_interp.support.hashing import derive_seed, generator

from .states import SentenceStates

PRIOR = 200.0
"""Precision of the Gaussian prior on a standardised weight. It weighs less as the questions grow in number.

On held-out QA-SRL training sentences, Pythia-70M's Agent head did best from 100 to 300.
"""
LEARNING_RATE, PATIENCE = 1e-3, 8


_MEMORY = 12
_CHECKS = (12, 20, 30, 45, 70, 120, 250, 500)
"""The steps of L-BFGS at which the host asks whether it has converged. It waits for the device at no other."""
_STEP_SIZES = (0, 1 / 16, 1 / 4, 1, 4)

Weights = Float[Tensor, "2 width"]
"""A row for a span's start, and one for its end."""


def _whitening(states: SentenceStates) -> Float[Tensor, "width width"]:
    """Coordinates in which the loss is about equally curved everywhere, so that few steps reach its optimum."""
    some = states.values[:: 1 + len(states.values) // 4096]
    curvature = (some.T @ some).cpu().double() / len(some) * len(states.items) * 0.3
    identity = torch.eye(len(curvature), dtype=torch.float64)
    factor = torch.linalg.cholesky(curvature + (PRIOR + 1e-5 * curvature.trace()) * identity)
    return torch.linalg.solve_triangular(factor, identity, upper=False).to(states.values.dtype).to(some.device)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)


def _direction(gradient: Weights, history: Sequence[tuple[Weights, Weights]]) -> Weights:
    """L-BFGS's two loops, from recent steps and the changes in the gradient that they made."""
    direction, shares = -gradient, []
    curvatures = [_dot(step, change) for step, change in history]
    inverses = [torch.where(curvature > 1e-30, 1 / curvature, 0) for curvature in curvatures]
    for (step, change), inverse in zip(reversed(history), reversed(inverses), strict=True):
        shares.append(inverse * _dot(step, direction))
        direction = direction - shares[-1] * change
    if history:
        direction = direction * torch.where(inverses[-1] > 0, curvatures[-1] / _dot(*[history[-1][1]] * 2), 1)
    for (step, change), inverse, share in zip(history, inverses, reversed(shares), strict=True):
        direction = direction + (share - inverse * _dot(change, direction)) * step
    return direction


def _zero_crossing(sizes: Float[Tensor, "size 1 1"], slopes: Float[Tensor, "size 2 1"]) -> Float[Tensor, "2 1"]:
    """The step size at which a rising slope reaches zero, by interpolation between the sizes tried."""
    crossed = (-slopes[:-1] / slopes.diff(dim=0).clamp(min=1e-30)).clamp(0, 1)
    return (crossed * sizes.diff(dim=0)).sum(0)


def fit_converged(states: SentenceStates) -> Float[Tensor, "width 2"]:
    """Minimise the convex, regularised loss by L-BFGS, on the states' device. This standardises `states` in place."""
    values, scale, basis = states.values, states.standardise()[1], _whitening(states)
    sizes = values.new_tensor(_STEP_SIZES)[:, None, None]
    weight, logits = values.new_zeros(2, len(basis)), values.new_zeros(2, len(values))
    history: deque[tuple[Weights, Weights]] = deque(maxlen=_MEMORY)

    def whitened_gradient() -> Weights:
        return ((states.log_probs(logits).exp_() - states.gold) @ values + PRIOR * weight) @ basis.T

    gradient = whitened_gradient()
    for iteration in range(1, _CHECKS[-1] + 1):
        direction = _direction(gradient, history)
        move = direction @ basis
        shift = move @ values.T  # the logits are linear in the step, so trying a size costs no pass over the states
        errors = states.log_probs(logits + sizes * shift).exp_() - states.gold
        size = _zero_crossing(sizes, _dot(errors, shift) + PRIOR * _dot(weight + sizes * move, move))
        weight, logits, before = weight + size * move, logits + size * shift, gradient
        gradient = whitened_gradient()
        history.append((size * direction, gradient - before))
        if iteration in _CHECKS and gradient.abs().max() < 3e-4:
            break
    return (weight / scale).T.float().contiguous()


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
