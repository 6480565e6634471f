"""The two parts that every study has beside its target: the items, and the scorer that measures them.

`Items` says which items select a target and which are scored. A `Scorer` gives each item's measures under some edits of
the model. There are two kinds of each: questions scored by a probe, and choices scored by the model's own answer.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar
from typing import Protocol as Shape

import numpy as np
from jaxtyping import Bool, Float

from srl_interp.data.splits import Sampled, units_of
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.edits import Edit
from srl_interp.engine.inputs import Input
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.errors import OptionError
from srl_interp.models.model import States
from srl_interp.probes.base import Scores
from srl_interp.protocol import Protocol
from srl_interp.results.wording import Measure
from srl_interp.scoring.profiles import Profiles
from srl_interp.stats.bootstrap import Bootstrap

ItemMask = Bool[np.ndarray, " item"]
ItemValues = Float[np.ndarray, " item"]


class Item(Sampled, Shape):
    """One thing that is scored: a question, a pair of sentences or a prompt."""

    @property
    def inputs(self) -> Sequence[Input]:
        """The rows of tokens whose evidence adds up to its own."""

    def column(self, name: str) -> Any:
        """Its value in a column of its data, or None."""

    def row(self, measures: Mapping[str, Any]) -> dict[str, Any]:
        """Its row in a result's table of examples."""


T = TypeVar("T", bound=Item)


def role_mask(items: Sequence[Sampled], role: str) -> ItemMask:
    """Which items have a role. Every item has the role "all"."""
    return np.array([role in (item.role, "all") for item in items], bool)


def column_texts(items: Sequence[Item], name: str) -> np.ndarray:
    """Each item's value in a column, as text. It is empty where there is none."""
    return np.array([str(item.column(name) or "") for item in items])


def bootstrap_of(items: Sequence[Sampled], seed: int) -> Bootstrap:
    """A bootstrap that resamples these items by whole units."""
    return Bootstrap(units_of(items), seed, by_name=True)


def sum_by_item(values: Float[np.ndarray, "*batch input"], items: Sequence[Item]) -> Float[np.ndarray, "*batch item"]:
    """Add up the values of each item's inputs."""
    starts = np.cumsum([0, *(len(item.inputs) for item in items)])[:-1]
    return np.add.reduceat(values, starts, -1)


def inputs_of(items: Sequence[Item]) -> list[Input]:
    return [row for item in items for row in item.inputs]


def join_seeds(parts: Sequence[Scores]) -> Scores:
    """Several scores of the same items, as if they were those of one probe with all their seeds."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class TrainingSample:
    """The training items on which units are compared by their effect.

    Attributes:
        groups: The role's items, by grammatical function if that is known. A unit counts with its least effect.
        by_margin: Whether the effect that counts is that on the margin over the rival role.
        others: Items of other roles, which a selected unit should not harm.
    """

    groups: Sequence[Sequence[Item]]
    by_margin: bool = False
    others: Sequence[Item] = ()


class Items(ABC, Generic[T]):
    """A study's splits as one model reads them.

    Attributes:
        name: The name of the scored data.
        split: The name of the scored split, or "all".
        limit: About how many items each job gets, and `seed` which ones.
        noun: What messages call the items, and `unit_noun` the units that an interval resamples.
        notes: Warnings that came up during the study.
    """

    name: str
    split: str
    limit: int | None
    seed: int
    noun: str
    unit_noun: str = "items"
    notes: list[str]

    @abstractmethod
    def scored(self, role: str) -> Sequence[T]:
        """The role's items that are scored."""

    @abstractmethod
    def training_sample(self, role: str, size: int) -> TrainingSample:
        """About `size` of the role's items that selection may see."""

    @abstractmethod
    def profiled(self, split: str) -> Sequence[Input]:
        """The inputs of "train" or of "scored" whose activations give means and variances."""

    @abstractmethod
    def seen_sentences(self) -> list[str]:
        """The sentences that a fit or a selection on these items may have seen."""

    @abstractmethod
    def plain_texts(self) -> Sequence[Input]:
        """The inputs on whose sentences the language-model loss is measured."""

    @abstractmethod
    def warnings(self) -> list[str]:
        """Doubts about the data, and what was skipped."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What a result's settings say of the data."""


class Scorer(ABC):
    """Measures items in one model. Nothing costly happens before `choose_layer`, `fit` and `score`, in that order.

    Attributes:
        name: What a result's settings call it.
        shown: The measure that is easiest to read, such as F1.
        judged: The measure that verdicts rest on, unless the items have a margin over a rival role. `evidence` must
            give it, with its gradient.
        reads: The positions whose states `evidence` uses. The others may not be computed.
        layer: The layer that is read.
        method: What replaces an activation when a target is edited.
        profiles: The means and variances of the model's activations on these items.
    """

    name: str
    shown: Measure
    judged: Measure
    reads: str

    def __init__(self, runner: Runner, protocol: Protocol, items: Items[Any]) -> None:
        self.runner = runner
        self.model = runner.model
        self.protocol = protocol
        self.items = items
        self.seed = items.seed
        self.layer = runner.model.n_layers
        self.method: str = protocol.method
        self.profiles = Profiles(runner, items.profiled, protocol)

    def choose_layer(self, lowest: int = 1) -> None:
        """Set `layer`, at or above the lowest at which the target can have an effect. By default it is the last."""
        if lowest > self.layer:
            raise OptionError(f"The target lies at or above the last layer, {self.layer}, so it can have no effect.")

    def fit(self, sites: Sequence[str] = (), *, pooled: bool = True) -> None:
        """Fit whatever the evidence needs, and record the profiles of these sites below the layer that is read."""
        for site in sites:
            self.profiles.of(site, self.profiles.split_for(site), range(self.layer), pooled=pooled)

    @abstractmethod
    def evidence(self, states: States, batch: Batch) -> Evidence:
        """Values of shape [seed, input] from the states at the layer that is read, computed on the model's device."""

    @abstractmethod
    def key(self) -> Any:
        """JSON that differs whenever the evidence would, for the cache."""

    def measure(self, evidence: Arrays, items: Sequence[Any]) -> Scores:
        """Both measures for each item, from its evidence. By default that holds them already."""
        return evidence

    def score(self, items: Sequence[Item], edits: Sequence[Edit | None], label: str = "Scoring") -> list[Scores]:
        """The items' measures under each edit, where None is the intact model. `label` is for the progress bar."""
        by_edit = self.runner.run(inputs_of(items), self.layer, edits, self.evidence, label, self.key(), self.reads)

        # All edits are measured in one call, by passing each as if it were another seed.
        evidence = {name: sum_by_item(values, items) for name, values in join_seeds(by_edit).items()}
        measured = {name: np.split(values, len(edits)) for name, values in self.measure(evidence, items).items()}
        return [{name: parts[index] for name, parts in measured.items()} for index in range(len(edits))]

    @abstractmethod
    def untrained(self) -> Self:
        """The same scorer at the same layer of an untrained model of the same shape, not yet fitted."""

    def no_model_baselines(self, items: Sequence[Any]) -> dict[str, ItemValues]:
        """What each rule that uses no model scores on each item, in the shown measure."""
        return {}

    def untrained_baseline(self, items: Sequence[Any]) -> ItemValues | None:
        """Each item's shown measure in an untrained model, if the scorer is so strong that it needs that check."""
        return None
