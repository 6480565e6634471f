"""What a probe is: the interface that each kind implements, and the stored states that it is fitted on."""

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

Scores = dict[str, Float[np.ndarray, "seed example"]]
"""A probe's measures by name, and whatever else it keeps for each example."""
PROBES: dict[str, type["Probe"]] = {}


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How a kind of probe differs from a plain one.

    Attributes:
        by_role: It has parts for each role, and so cannot score a role that it was not fitted on.
        trained: It came with the model. It reads the final layer, and fitting only loads it.
        needs_verb: It must be told the predicate. On a corpus without any, a linear probe takes its place.
        needs_untrained: It is so strong that results must also give its score on an untrained model.
        compact: Its fit can do with each input's states stored once, and in bfloat16 if they are many.
    """

    by_role: bool = False
    trained: bool = False
    needs_verb: bool = False
    needs_untrained: bool = False
    compact: bool = False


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
        first, last = np.array([item.gold for item in self.items]).T + self.edges[:-1]
        marks = np.zeros((2, self.edges[-1]), np.float32)
        marks[0, first] = 1
        marks[1, last] = 1
        return torch.from_numpy(marks).to(self.values)

    def log_probs(self, logits: Float[Tensor, "*batch token"], low: int = 0, high: int | None = None) -> Tensor:
        """A log-softmax within each question, from `low` up to `high`. `logits` are for those questions' tokens."""
        if high is None:
            high = len(self.items)
        first_token = int(self.edges[low])
        end_token = int(self.edges[high])

        # The softmax runs on a padded row for each question, and the result goes end to end again.
        rows = logits[..., self.tokens[low:high] - first_token]
        rows.masked_fill_(self.padding[low:high], -torch.inf)
        places = self.places[first_token:end_token] - low * rows.shape[-1]
        return rows.log_softmax(-1).flatten(-2)[..., places]

    def standardise(self) -> tuple[Float[Tensor, " width"], Float[Tensor, " width"]]:
        """Centre and scale `values` in place, and give the mean and the scale."""
        # States in half precision are summed in float32, a part at a time, so that no whole copy is made.
        count = len(self.values)
        parts = self.values.split(1 << 14 if self.values.dtype.itemsize < 4 else count)

        mean = torch.stack([part.float().sum(0) for part in parts]).sum(0) / count
        for part in parts:
            part -= mean

        norms = torch.stack([torch.linalg.vector_norm(part.float(), dim=0) for part in parts])
        scale = torch.linalg.vector_norm(norms, dim=0) / count**0.5
        # A coordinate that is constant, up to rounding, must not be blown up to unit variance.
        scale = scale.clamp(min=1e-4 * mean.abs().maximum(scale.median()) + 1e-12)
        for part in parts:
            part /= scale
        return mean, scale


@dataclass(frozen=True)
class Fitting:
    """What a probe is fitted on.

    Attributes:
        items: The training examples.
        held_out: Examples that decide when to stop, if the protocol fits by AdamW.
        roles: The roles that have enough examples, if the probe is fitted `by_role`.
        layers: The layers at which a probe is wanted.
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


class Probe(ABC):
    """A fitted probe of one layer. A subclass that sets `name` can be chosen as `Protocol(readout=name)`.

    Attributes:
        shown: The measure that is easiest to read. The no-model baselines are in it.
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
        """A probe for each of the layers that are wanted."""

    @abstractmethod
    def state(self) -> Arrays:
        """All that was fitted, for the cache."""

    @classmethod
    @abstractmethod
    def restore(cls, state: Arrays, fitting: Fitting) -> Self:
        """The probe whose `state` this is."""

    @abstractmethod
    def evidence(self, states: States, batch: Batch) -> Evidence:
        """Values of shape [seed, example], computed on the model's device."""

    def score(self, evidence: Arrays, items: Sequence[Question]) -> Scores:
        """Both measures for each example, from the evidence of all batches. By default it holds them already."""
        return evidence

    def floors(self, train: Sequence[Question], scored: Sequence[Question]) -> dict[str, Float[np.ndarray, " example"]]:
        """The no-model baselines: what each rule scores on each example, in the shown measure."""
        return {}

    @classmethod
    def answers(cls, items: Sequence[Question], scores: Scores) -> list[str] | None:
        """What the first seed's probe answered for each example, if that can be put in words."""
        return None

    def key(self) -> Any:
        """JSON that differs whenever the evidence would."""
        return [self.name, {name: digest(values) for name, values in self.state().items()}]

    @classmethod
    def describe(cls) -> dict[str, Any]:
        """What a result's settings say of the probe."""
        return {"name": cls.name, "shown": vars(cls.shown), "judged": vars(cls.judged)}
