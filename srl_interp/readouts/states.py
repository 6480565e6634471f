"""The stored states that a readout is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from srl_interp.engine.encoding import Encoded


@dataclass(frozen=True)
class SentenceStates:
    """The states of the questions' sentence tokens, end to end with no padding.

    Attributes:
        starts: If questions with the same input share their rows, each one's first. `places`, `gold` and `log_probs`
            then do not apply.
    """

    items: Sequence[Encoded]
    values: Float[Tensor, "token width"]
    starts: Int[np.ndarray, " question"] | None = None

    @cached_property
    def edges(self) -> Int[np.ndarray, " edge"]:
        """Where each question's tokens begin, and where the last one's end."""
        return np.cumsum([0, *(item.size for item in self.items)])

    @cached_property
    def _inside(self) -> Bool[np.ndarray, "question position"]:
        sizes = np.diff(self.edges)
        return np.arange(sizes.max()) < sizes[:, None]

    @cached_property
    def padding(self) -> Bool[Tensor, "question position"]:
        """The places that lie beyond a question's last token, when each question has a row."""
        return torch.from_numpy(~self._inside).to(self.values.device)

    @cached_property
    def tokens(self) -> Int[Tensor, "question position"]:
        """The row of `values` at each place. Padding repeats the question's first token."""
        starts = self.edges[:-1] if self.starts is None else self.starts
        rows = starts[:, None] + np.arange(self._inside.shape[1]) * self._inside
        return torch.from_numpy(rows).to(self.values.device)

    @cached_property
    def places(self) -> Int[Tensor, " token"]:
        """Each token's place among the flattened rows of questions."""
        return torch.from_numpy(np.flatnonzero(self._inside)).to(self.values.device)

    @cached_property
    def gold(self) -> Float[Tensor, "2 token"]:
        """One at each gold span's first token, and in the second row at its last."""
        marks = np.zeros((2, self.edges[-1]), np.float32)
        marks[[[0], [1]], np.array([item.gold for item in self.items]).T + self.edges[:-1]] = 1
        return torch.from_numpy(marks).to(self.values)

    def log_probs(self, logits: Float[Tensor, "*batch token"], low: int = 0, high: int | None = None) -> Tensor:
        """A log-softmax within each question, from `low` up to `high`. `logits` are for those questions' tokens."""
        high = len(self.items) if high is None else high
        first, last = int(self.edges[low]), int(self.edges[high])
        rows = logits[..., self.tokens[low:high] - first].masked_fill_(self.padding[low:high], -torch.inf)
        return rows.log_softmax(-1).flatten(-2)[..., self.places[first:last] - low * rows.shape[-1]]

    def standardise(self) -> tuple[Float[Tensor, " width"], Float[Tensor, " width"]]:
        """Centre and scale `values` in place, and give the mean and the scale."""
        parts = self.values.split(1 << 14 if self.values.dtype.itemsize < 4 else len(self.values))
        mean = torch.stack([part.float().sum(0) for part in parts]).sum(0) / len(self.values)
        norms = torch.stack([torch.linalg.vector_norm(part.sub_(mean).float(), dim=0) for part in parts])
        # A coordinate that is constant, up to rounding, must not be blown up to unit variance.
        scale = torch.linalg.vector_norm(norms, dim=0) / len(self.values) ** 0.5
        scale = scale.clamp(min=1e-4 * mean.abs().maximum(scale.median()) + 1e-12)
        for part in parts:
            part /= scale
        return mean, scale
