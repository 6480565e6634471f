"""Any task with twins, turned into one whose edits are interchanges: a target takes the twin's activations.

How far the margin falls from a prompt to its twin. It is measured first, since every share is a share of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from srl_interp.data.splits import whole_units
from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import Input
from srl_interp.engine.runner import Evidence
from srl_interp.models.model import States
from srl_interp.results.wording import MARGIN, nothing_to_trace
from srl_interp.scoring.edits import TWIN
from srl_interp.scoring.scorer import Task, Twinned, Values
from srl_interp.stats.bootstrap import Interval, Shares
from srl_interp.stats.verdicts import size_warnings, too_few


class ExchangeTask(Task[Twinned]):
    """Selection, controls and scoring work on it as on any task. Its `inner` task has to be fitted already.

    Controls are always real units, since an interchange only ever gives values that the model itself produces.
    """

    shown = judged = MARGIN

    def __init__(self, inner: Task) -> None:
        match = "count" if inner.protocol.match == "count" else "variance"
        protocol = replace(inner.protocol, match=match, uncertainty="bootstrap")  # type: ignore[arg-type]
        super().__init__(inner.runner, protocol, seed=inner.seed, limit=inner.limit)
        self.inner, self.profiles, self.layer = inner, inner.profiles, inner.layer
        self.reads, self.noun, self._twinned = inner.reads, inner.noun, cache(inner.twinned)
        self.unit_noun = inner.unit_noun

    def twinned(self, role: str, *, training: bool) -> list[Twinned]:
        return self._twinned(role, training=training)

    def training(self, role: str) -> list[Twinned]:
        return self.twinned(role, training=True)

    def scored(self, role: str) -> list[Twinned]:
        return self.twinned(role, training=False)

    def familiar(self, role: str) -> list[Twinned]:
        """The scored items in the constructions that the training items have."""
        known = {self.column(item, "construction") for item in self.inner.training(role)}
        return [item for item in self.scored(role) if self.column(item, "construction") in known] or self.scored(role)

    def confirming(self, role: str, size: int) -> list[Twinned]:
        return whole_units(self.training(role), size, "attribution", self.seed)

    def selection_samples(self, role: str, size: int) -> list[Sequence[Twinned]]:
        return [self.confirming(role, size)]

    def inputs(self, item: Twinned) -> Sequence[Input]:
        return item.inputs

    def evidence(self, states: States, batch: Batch) -> Evidence:
        evidence = self.inner.evidence(states, batch)
        return {MARGIN.name: evidence[MARGIN.name].mean(0, keepdim=True)}

    def key(self) -> Any:
        return self.inner.key() and ["exchange", self.inner.key()]

    def way_of_editing(self, positions: str | None = None) -> tuple[str, str]:
        """In a decoder, nothing differs from the twin before the first token that does."""
        everywhere = "differing" if self.model.causal else "all"
        return TWIN, everywhere if (where := positions or self.protocol.positions) in ("all", "after-first") else where

    def margins(self, items: Sequence[Twinned], edits: Sequence[Any], label: str = "Exchanging") -> np.ndarray:
        """Each item's margin under each edit, as [edit, item]."""
        return np.concatenate([scores[MARGIN.name] for scores in self.score(items, edits, label)])

    def twins_margins(self, items: Sequence[Twinned]) -> Values:
        """The margin that each item's own answer has in its twin."""
        twins = [replace(item, inputs=item.twins) for item in items]
        margins: Values = self.margins(twins, [None], "Scoring the twins")[0]
        return margins

    def untrained(self) -> Self:
        inner = self.inner.untrained()
        inner.fit()
        twin = type(self)(inner)
        twin._twinned = self._twinned
        return twin

    def column(self, item: Any, name: str) -> Any:
        return self.inner.column(item.source if isinstance(item, Twinned) else item, name)


NEGLIGIBLE = 0.2
"""A model fails the task if the mean shift is clearly below this share of a typical item's, in either direction."""


@dataclass(frozen=True)
class FullShift(Shares):
    """The whole shift of some items, and what it allows a study to say.

    Attributes:
        noun: What messages call the units that are resampled, such as "events".
    """

    noun: str

    @classmethod
    def of_items(cls, task: Task, items: Sequence[Any], whole: Values) -> Self:
        return cls(whole, task.bootstrap(items), task.unit_noun)

    @property
    def mean(self) -> float:
        return float(self.whole.mean())

    @cached_property
    def interval(self) -> Interval:
        return self.bootstrap.interval(self.whole)

    @property
    def shortage(self) -> str | None:
        """Why there are too few items for a verdict, as a clause, if there are."""
        return too_few(self.bootstrap.count, self.noun)

    @property
    def obstacle(self) -> str | None:
        """Why no share can be given, as a sentence, unless the margin clearly falls in the twin."""
        low, high = self.interval
        if low > 0:
            return None
        if self.shortage:
            return f"There are too few {self.noun} to tell whether the answer changes in the twin: {self.shortage}."
        if 0 <= high <= NEGLIGIBLE * np.abs(self.whole).mean():
            return "The model fails the task: the twin moves its answer in no steady way, so there is nothing to trace."
        return nothing_to_trace(self.interval, self.noun)

    @property
    def ends_study(self) -> bool:
        """Whether enough items were scored, and show no shift, so that a search would be in vain."""
        return self.obstacle is not None and self.shortage is None

    def warnings(self) -> list[str]:
        return list(size_warnings(self.bootstrap.count, self.noun))
