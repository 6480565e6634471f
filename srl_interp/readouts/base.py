"""The readout seam: what turns examples and a model's states into evidence."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from jaxtyping import Float

from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.runner import Evidence
from srl_interp.models.model import Model, States
from srl_interp.options.protocols import READOUT_NAMES, Protocol
from srl_interp.results.measures import Measure
from srl_interp.support.hashing import digest

from .states import SentenceStates

Scores = dict[str, Float[np.ndarray, "seed example"]]
"""A readout's measures by name, and whatever else it keeps for each example."""
READOUTS: dict[str, type["Readout"]] = {}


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
    items: Sequence[Encoded]
    held_out: Sequence[Encoded]
    roles: tuple[str, ...]
    layers: Sequence[int]
    protocol: Protocol
    seed: int
    read: Callable[[Sequence[Encoded], str], dict[int, SentenceStates]]
    dtype: torch.dtype = torch.float32


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How a kind of readout differs from a plain one.

    Attributes:
        by_role: It has parts for each role, and so cannot score a role that it was not fitted on.
        trained: It came with the model. It reads the final layer, and fitting only loads it.
        needs_verb: It must be told the predicate. On a corpus without any, a linear readout takes its place.
        needs_twin: It is so strong that results must also give its score on an untrained model.
        compact: Its fit can do with each input's states stored once, and in bfloat16 if they are many.
    """

    by_role: bool = False
    trained: bool = False
    needs_verb: bool = False
    needs_twin: bool = False
    compact: bool = False


class Readout(ABC):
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
            READOUTS[cls.name] = cls
            if cls.name not in READOUT_NAMES:
                READOUT_NAMES.append(cls.name)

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

    def score(self, evidence: Arrays, items: Sequence[Encoded]) -> Scores:
        """Both measures for each example, from the evidence of all batches. By default it holds them already."""
        return evidence

    def floors(self, train: Sequence[Encoded], scored: Sequence[Encoded]) -> dict[str, Float[np.ndarray, " example"]]:
        """What each rule that uses no model scores on each example, in the shown measure."""
        return {}

    @classmethod
    def answers(cls, items: Sequence[Encoded], scores: Scores) -> list[str] | None:
        """What the first seed's readout answered for each example, if that can be put in words."""
        return None

    def key(self) -> Any:
        """JSON that differs whenever the evidence would."""
        return [self.name, {name: digest(values) for name, values in self.state().items()}]

    @classmethod
    def describe(cls) -> dict[str, Any]:
        """What a result's settings say of the readout."""
        return {"name": cls.name, "shown": vars(cls.shown), "judged": vars(cls.judged)}
