"""The stored states that a readout is fitted on.

The readout seam: what turns examples and a model's states into evidence.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.inputs import Question
from srl_interp.engine.runner import Evidence
from srl_interp.models.model import Model, States
from srl_interp.protocol import PROBE_NAMES, Protocol
from srl_interp.results.wording import Measure
from srl_interp.support.values import digest


@dataclass(frozen=True)
class SentenceStates:
    """The states of the questions' sentence tokens, end to end with no padding.

    Attributes:
        starts: If questions with the same input share their rows, each one's first. `places`, `gold` and `log_probs`
            then do not apply.
    """

    items: Sequence[Question]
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


Scores = dict[str, Float[np.ndarray, "seed example"]]
"""A readout's measures by name, and whatever else it keeps for each example."""
PROBES: dict[str, type["Probe"]] = {}


@dataclass(frozen=True)
class Fitting:
    """What a readout is fitted on.

    Attributes:
        items: The training examples.
        held_out: Examples that decide when to stop, if the protocol fits by AdamW.
        roles: The roles that have enough examples, if the readout is fitted `by_role`.
        layers: The layers at which a readout is wanted.
        read: Runs the model on some examples, under a label for the progress bar, and gives their states by layer.
        dtype: The dtype of those states.
    """

    model: Model
    items: Sequence[Question]
    held_out: Sequence[Question]
    roles: tuple[str, ...]
    layers: Sequence[int]
    protocol: Protocol
    seed: int
    read: Callable[[Sequence[Question], str], dict[int, SentenceStates]]
    dtype: torch.dtype = torch.float32


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How a kind of readout differs from a plain one.

    Attributes:
        by_role: It has parts for each role, and so cannot score a role that it was not fitted on.
        trained: It came with the model. It reads the final layer, and fitting only loads it.
        needs_verb: It must be told the predicate. On a corpus without any, a linear readout takes its place.
        needs_untrained: It is so strong that results must also give its score on an untrained model.
        compact: Its fit can do with each input's states stored once, and in bfloat16 if they are many.
    """

    by_role: bool = False
    trained: bool = False
    needs_verb: bool = False
    needs_untrained: bool = False
    compact: bool = False


class Probe(ABC):
    """A fitted readout of one layer. A subclass that sets `name` can be chosen as `Protocol(readout=name)`.

    Attributes:
        shown: The measure that is easiest to read. Floors are in it.
        judged: The measure that verdicts rest on. `evidence` must give it, with its gradient.
        also: Names of further scores, which the table of seeds reports.
        reads: The positions whose states `evidence` uses, such as "sentence". The others may not be computed.
        traits: What it needs and offers.
    """

    name: ClassVar[str]
    shown: ClassVar[Measure]
    judged: ClassVar[Measure]
    also: ClassVar[tuple[str, ...]] = ()
    reads: ClassVar[str] = "all"
    traits: ClassVar[Traits] = Traits()

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            PROBES[cls.name] = cls
            if cls.name not in PROBE_NAMES:
                PROBE_NAMES.append(cls.name)

    @classmethod
    @abstractmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        """A readout for each of the layers that are wanted."""

    @abstractmethod
    def state(self) -> Arrays:
        """All that was fitted, for the cache."""

    @classmethod
    @abstractmethod
    def restore(cls, state: Arrays, fitting: Fitting) -> Self:
        """The readout whose `state` this is."""

    @abstractmethod
    def evidence(self, states: States, batch: Batch) -> Evidence:
        """Values of shape [seed, example], computed on the model's device."""

    def score(self, evidence: Arrays, items: Sequence[Question]) -> Scores:
        """Both measures for each example, from the evidence of all batches. By default it holds them already."""
        return evidence

    def floors(self, train: Sequence[Question], scored: Sequence[Question]) -> dict[str, Float[np.ndarray, " example"]]:
        """What each rule that uses no model scores on each example, in the shown measure."""
        return {}

    @classmethod
    def answers(cls, items: Sequence[Question], scores: Scores) -> list[str] | None:
        """What the first seed's readout answered for each example, if that can be put in words."""
        return None

    def key(self) -> Any:
        """JSON that differs whenever the evidence would."""
        return [self.name, {name: digest(values) for name, values in self.state().items()}]

    @classmethod
    def describe(cls) -> dict[str, Any]:
        """What a result's settings say of the readout."""
        return {"name": cls.name, "shown": vars(cls.shown), "judged": vars(cls.judged)}
