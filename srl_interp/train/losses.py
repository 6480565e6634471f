"""Cross-entropy over a large vocabulary, without ever holding a batch's logits."""

from collections.abc import Iterator
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.models.products import linear

Hidden = Float[Tensor, "token width"]
Unembedding = Float[Tensor, "vocabulary width"]
Targets = Int[Tensor, " token"]


def _chunks(hidden: Hidden, weight: Unembedding, targets: Targets) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """For a few rows at a time: their place, their probabilities, log-normalisers and target logits.

    On a CPU the rows are few enough for their logits to stay in the processor's cache.
    """
    fitting = max(1, (1 << (22 if hidden.is_cpu else 27)) // len(weight))
    size = fitting - fitting % 16 if fitting > 16 else fitting
    for start in range(0, len(hidden), size):
        rows = slice(start, start + size)
        logits = linear(hidden[rows], weight)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        wanted, top = logits.gather(1, targets[rows, None])[:, 0], logits.amax(1)
        probabilities = torch.softmax(logits, 1, out=logits)
        yield rows, probabilities, top - probabilities.amax(1).log(), wanted


class _SmoothedLoss(torch.autograd.Function):
    """Takes each chunk's gradients at once, in the forward pass, so that its logits can be dropped."""

    @staticmethod
    def forward(ctx: Any, hidden: Hidden, weight: Unembedding, targets: Targets, smoothing: float) -> Tensor:
        hidden, centre = hidden.to(weight.dtype), weight.mean(0)
        for_hidden = torch.empty_like(hidden)
        for_weight = weight.new_zeros(weight.T.shape)  # transposed, so that the probabilities need not be
        loss = -smoothing * (hidden * centre).sum()
        for rows, probabilities, normaliser, wanted in _chunks(hidden, weight, targets):
            loss += (normaliser - (1 - smoothing) * wanted).sum()
            probabilities[torch.arange(len(wanted), device=wanted.device), targets[rows]] -= 1 - smoothing
            for_hidden[rows] = linear(probabilities, weight.T)
            for_weight += linear(hidden[rows].T, probabilities.T)
        # The uniform part of the target has a gradient in closed form.
        for_hidden -= smoothing * centre
        for_weight -= smoothing / len(weight) * hidden.sum(0)[:, None]
        ctx.save_for_backward(for_hidden, for_weight.T)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None]:
        for_hidden, for_weight = ctx.saved_tensors
        return for_hidden * scale, for_weight * scale, None, None


def smoothed_loss(hidden: Hidden, weight: Unembedding, targets: Targets, smoothing: float) -> Float[Tensor, ""]:
    """Equal to `cross_entropy(hidden @ weight.T, targets, label_smoothing=smoothing, reduction="sum")`."""
    loss: Tensor = _SmoothedLoss.apply(hidden, weight, targets, smoothing)
    return loss


@torch.no_grad()
def log_loss(hidden: Hidden, weight: Unembedding, targets: Targets) -> float:
    """The summed loss without smoothing, from which perplexity follows."""
    return float(sum((normaliser - wanted).sum() for _, _, normaliser, wanted in _chunks(hidden, weight, targets)))
