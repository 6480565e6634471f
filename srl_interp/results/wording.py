"""What a readout measures, so that tables, figures and sentences can name it.

How figures are written in a result's sentences.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd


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


QUESTIONS = {
    "ablation": "Does the model need this part to tell the {role}?",
    "ablation-matrix": "Does removing what carries one role harm that role, and not the others?",
    "dose-curve": "How much has to be removed before {role} suffers?",
    "circuit": "Which components does {role} depend on?",
    "comparison": "Do two ablations differ on the same questions?",
    "patching": "Where does the answer for {role} travel?",
    "interchange": "Does exchanging a few directions swap who is read as {role}?",
    "mechanism": "Does exchanging this part swap who did what?",
    "edge-circuit": "Along which paths does who did what reach the answer?",
    "steering-curve": "How hard does the direction have to push to change the model's answer?",
    "answers": "Does the model's own answer follow who did what?",
    "layer-probes": "In which layers can roles be read?",
    "neuron-map": "Which neurons respond to each role?",
    "similarity": "How alike are these layers?",
    "surprisal": "Which sentences does the model expect?",
    "training": "How well did the model learn?",
    "emergence": "How much of the task had pre-training already taught?",
    "tagging": "Which PropBank labels do these questions get?",
    "sweep": "How does the result vary over these settings?",
    "decomposition": "How much of each state comes from the words in focus?",
    "explanation": "Which words give the argument this property?",
    "explanations": "Which words give each argument this property?",
    "proto-role-training": "How well are the ten proto-role properties predicted?",
    "contributions": "Does the evidence for a property come from the argument or from the verb?",
    "faithfulness": "Does a ranking of words predict what removing them does?",
}
"""What each kind of result answers."""


def signed(value: float | None, digits: int = 1) -> str:
    return "n/a" if value is None or value != value else f"{round(value, digits) + 0.0:+.{digits}f}"


def bracket(interval: Iterable[float | None] | None, digits: int = 1) -> str:
    return "[n/a]" if interval is None else f"[{', '.join(signed(bound, digits) for bound in interval)}]"


def with_interval(value: float | None, low: float | None, high: float | None, digits: int = 1) -> str:
    """A signed figure and its interval."""
    if pd.isna(value):
        return "n/a"
    return f"{signed(value, digits)} {bracket((low, high), digits)}"


def percent(share: float | None, low: float | None = None, high: float | None = None) -> str:
    """A share, and its interval if it has one."""
    mean, *ends = ("n/a" if pd.isna(value) else f"{round(100 * (value or 0))}%" for value in (share, low, high))
    return mean if "n/a" in ends else f"{mean} [{', '.join(ends)}]"


def share_text(share: float | None, low: float | None, high: float | None) -> str:
    """A share of a whole shift with its interval. A result stores the ends of an unbounded one as missing."""
    if pd.notna(share) and (pd.isna(low) or pd.isna(high)):
        return f"{percent(share)} [unbounded]"
    return percent(share, low, high)


def beyond_heading(rows: pd.DataFrame) -> str:
    """The heading of a column of effects beyond the controls', which says if they are those on the margin."""
    by_margin = "judged_by" in rows and (rows["judged_by"] == "margin").any()
    return "margin beyond random" if by_margin else "beyond random"


def counted(count: int, noun: str) -> str:
    """As in "1 cell" and "2 cells"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def scores_table(rows: pd.DataFrame) -> pd.DataFrame:
    """A table "roles" for printing: each construction's scores with their intervals."""
    names = [column.removesuffix("_low") for column in rows if column.endswith("_low")]
    columns = {name: rows[[f"{name}_score", f"{name}_low", f"{name}_high"]].to_numpy() for name in names}
    return rows[["construction", "n"]].assign(
        **{
            name.replace("_", " ") + " score": [with_interval(mean, low, high, 2) for mean, low, high in values]
            for name, values in columns.items()
        }
    )


def full_shift_line(shift: float, interval: Iterable[float | None]) -> str:
    """The sentence on the whole that an interchange's shares are shares of."""
    if shift >= 0:
        return f"The swapped twin lowers the margin by {shift:.2f} nats {bracket(interval, 2)}."
    ends = [None if end is None else -end for end in interval]
    return f"The swapped twin raises the margin by {-shift:.2f} nats {bracket(reversed(ends), 2)}."


def full_shift_table(shift: float, interval: Iterable[float | None]) -> pd.DataFrame:
    """The printed table of a study that had nothing to trace."""
    return pd.DataFrame({"full shift (nats)": [f"{signed(shift, 2)} {bracket(interval, 2)}"]})


def nothing_to_trace(interval: Iterable[float | None], noun: str = "items") -> str | None:
    """Why no share can be given, unless the margin clearly falls in the twin. `interval` is that fall's."""
    low, high = interval
    if low is None or high is None or math.isnan(low):
        return "Only one item was scored, which gives no interval, so there is nothing to trace. Add items."
    if low > 0:
        return None
    if high < 0:
        return "The twin favours the answer more than the prompt does, so there is nothing to trace. Are they swapped?"
    return (
        "It is inconclusive whether the answer changes in the twin, so there is nothing to trace yet. "
        f"Four times as many {noun} would halve the interval."
    )


def inconclusive_lines(reason: str | None) -> list[str]:
    """The sentence that opens a result which rests on too few items, or none. `reason` is that of `too_few`."""
    return [f"Inconclusive: {reason}. The figures describe only those."] if reason else []


def with_range(value: float, low: float | None, high: float | None, digits: int = 1) -> str:
    """A score that has no sign, and its interval if it has one."""
    if pd.isna(low) or pd.isna(high):
        return f"{value:.{digits}f}"
    return f"{value:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"
