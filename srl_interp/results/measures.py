"""What a readout measures, so that tables, figures and sentences can name it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Measure:
    """A number for each example, of which more is better.

    Attributes:
        name: Its column in tables.
        label: What sentences and axes call it.
        unit: Its unit, in the plural.
        digits: The decimals that are printed.
        bounds: The least and the most that it can be, if it has such limits.
    """

    name: str
    label: str
    unit: str
    digits: int = 3
    bounds: tuple[float, float] | None = None

    def within(self, interval: tuple[float, float]) -> tuple[float, float]:
        """An interval for the measure, cut to the values that it can have."""
        low, high = np.clip(interval, *self.bounds) if self.bounds else interval
        return float(low), float(high)

    @property
    def axis(self) -> str:
        """The title of an axis that shows it."""
        return f"{self.label[0].upper()}{self.label[1:]} ({self.unit})"

    @property
    def change_axis(self) -> str:
        """The title of an axis that shows a change in it."""
        return f"Change in {self.label} ({self.unit})"

    @property
    def change_heading(self) -> str:
        """The heading of a table's column of changes in it."""
        return f"Δ {self.name.replace('_', '-')} ({self.unit})"


F1 = Measure("f1", "F1", "points", 1, (0, 100))
LOG_PROB = Measure("log_prob", "gold-span log-probability", "nats")
ACCURACY = Measure("accuracy", "accuracy", "points", 1, (0, 100))
PREFERENCE = Measure("preference", "preference for the expected sentence", "nats")
MARGIN = Measure("margin", "margin for the right answer", "nats")
UNRELATED = "unrelated"
"""The name of a readout's score on a contrast that does not depend on who has which role."""
