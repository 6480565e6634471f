"""How far the margin falls from a prompt to its twin. It is measured first, since every share is a share of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from srl_interp.methods.tasks.base import Task, Values
from srl_interp.results.wording import nothing_to_trace
from srl_interp.stats.bootstrap import Interval
from srl_interp.stats.sample_size import size_warnings, too_few
from srl_interp.stats.shares import Shares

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
