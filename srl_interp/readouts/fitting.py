"""Fitting linear span heads on stored states: to convergence, or by the paper's AdamW schedule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.optimize
import torch
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits
from torch import Tensor

from srl_interp.engine.encoding import Encoded
from srl_interp.support.hashing import derive_seed, generator

PRIOR = 200.0
"""Precision of the Gaussian prior on a standardised weight. It weighs less as the questions grow in number.

On held-out QA-SRL training sentences, Pythia-70M's Agent head did best from 100 to 300.
"""
LEARNING_RATE, PATIENCE = 1e-3, 8


@dataclass(frozen=True)
class SentenceStates:
    """The states of the questions' sentence tokens, end to end with no padding."""

    items: Sequence[Encoded]
    values: Float[Tensor, "token width"]

    @cached_property
    def edges(self) -> Int[np.ndarray, " edge"]:
        return np.cumsum([0, *(item.size for item in self.items)])

    @cached_property
    def gold(self) -> Int[np.ndarray, "2 question"]:
        return np.array([item.gold for item in self.items]).T + self.edges[:-1]

    def loss(self, weight: Float[Tensor, "2 width"], low: int = 0, high: int | None = None) -> tuple[float, Tensor]:
        """The summed negative log-probability of the gold spans of a range of questions, and its gradient."""
        edges = self.edges[low : None if high is None else high + 1]
        values = self.values[edges[0] : edges[-1]]
        logits = (weight @ values.T).cpu().numpy().astype(np.float64)
        starts, sizes, gold = edges[:-1] - edges[0], np.diff(edges), self.gold[:, low:high] - edges[0]
        logits -= np.maximum.reduceat(logits, starts, 1).repeat(sizes, 1)
        error = np.exp(logits)
        totals = np.add.reduceat(error, starts, 1)
        error /= totals.repeat(sizes, 1)
        error[[[0], [1]], gold] -= 1
        loss = np.log(totals).sum() - logits[[[0], [1]], gold].sum()
        return float(loss), torch.from_numpy(error).to(values.dtype).to(values.device) @ values


def fit_converged(states: SentenceStates) -> Float[Tensor, "width 2"]:
    """Minimise the convex, regularised loss by L-BFGS. This centres and scales `states` in place."""
    values = states.values
    values -= values.mean(0)
    # A coordinate that is constant, up to rounding, must not be blown up to unit variance.
    scale = torch.linalg.vector_norm(values, dim=0) / len(values) ** 0.5
    scale = scale.clamp(min=1e-4 * float(scale.median()) + 1e-12)
    values /= scale
    # Search in whitened coordinates. The optimum is the same, and takes several times fewer steps to reach.
    some = values[:: 1 + len(values) // 4096]
    curvature = (some.T @ some).cpu().double() / len(some) * len(states.items) * 0.3
    factor = torch.linalg.cholesky(curvature + (PRIOR + 1e-5 * curvature.trace()) * torch.eye(len(curvature)))
    basis = torch.linalg.solve_triangular(factor, torch.eye(len(factor), dtype=factor.dtype), upper=False)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        weight = torch.from_numpy(point).view(2, -1) @ basis
        loss, gradient = states.loss(weight.to(values.dtype).to(values.device))
        total = (gradient.cpu().double() + PRIOR * weight) @ basis.T
        return loss + PRIOR / 2 * float(weight.square().sum()), total.flatten().numpy()

    options = {"maxiter": 1000, "ftol": 1e-8, "gtol": 1e-3}
    with threadpool_limits(1, "blas"):  # SciPy's idle threads would spin against torch's
        found = scipy.optimize.minimize(
            objective, np.zeros(2 * len(basis)), jac=True, method="L-BFGS-B", options=options
        )
    return (torch.from_numpy(found.x).view(2, -1) @ basis / scale.cpu()).T.float().contiguous()


def draw_head(width: int, seed: int) -> Float[Tensor, "2 width"]:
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
    width, count = train.values.shape[1], len(train.items)
    weight = torch.stack([draw_head(width, seed) for seed in seeds]).to(train.values)
    weight.grad = gradient = torch.zeros_like(weight)
    optimizer = torch.optim.AdamW([weight], lr=LEARNING_RATE, weight_decay=0.01, fused=not weight.is_mps)
    best, least, waited = weight.clone(), np.full(len(seeds), np.inf), np.zeros(len(seeds))
    lows = np.arange(0, count, batch_size)
    for epoch in range(epochs):
        active = np.flatnonzero(waited < PATIENCE).tolist()
        if not active:
            break
        for step in zip(*(generator("batches", seeds[head], epoch).permutation(lows) for head in active), strict=True):
            for head, low in zip(active, step, strict=True):
                high = min(low + batch_size, count)
                torch.div(train.loss(weight[head], low, high)[1], 2 * (high - low), out=gradient[head])
            gradient /= torch.linalg.vector_norm(gradient, dim=(1, 2), keepdim=True).clamp(min=1)
            optimizer.step()
        for head in active:
            loss = held_out.loss(weight[head])[0]
            waited[head] += 1
            if loss < least[head]:
                best[head], least[head], waited[head] = weight[head], loss, 0
    return best.mT.float().cpu().contiguous()
