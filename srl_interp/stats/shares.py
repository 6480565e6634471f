"""The share of a whole shift that a part of it is."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from .bootstrap import Bootstrap, half_width

PINNED = 0.02
"""A share that is known to within this much is given even if the whole is not clearly away from zero."""


@dataclass(frozen=True)
class Shares:
    """Each item's `whole` shift: its margin less its twin's."""

    whole: Float[np.ndarray, " item"]
    bootstrap: Bootstrap

    def of(
        self, shifts: Float[np.ndarray, " item"], among: Bool[np.ndarray, " item"] | None = None, comparisons: int = 1
    ) -> dict[str, float | None]:
        """The mean `shift`, and its `share` with an interval. Without a clear whole to divide by, those are None."""
        among = np.ones(len(shifts), bool) if among is None else among
        shift, whole = float(shifts[among].mean()), float(self.whole[among].mean())
        row: dict[str, float | None] = {"shift": shift, "share": None, "low": None, "high": None}
        if whole:
            # The ratio's error is that of shift − share × whole, over the whole.
            draws = self.bootstrap.means(shifts - shift / whole * self.whole, among) / whole
            half = half_width(draws, len(set(self.bootstrap.units[among])), comparisons)
            low, high = self.bootstrap.interval(self.whole, among)
            if low > 0 or (high > 0 and half < PINNED < abs(shift / whole)):
                row |= {"share": shift / whole, "low": shift / whole - half, "high": shift / whole + half}
        return row
