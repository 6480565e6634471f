"""How results put numbers into words: the names of the measures, and the forms of figures and of shared sentences."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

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
        if self.bounds:
            low, high = np.clip(interval, *self.bounds)
        else:
            low, high = interval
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


F1 = Measure("f1", "F1", "points", digits=1, bounds=(0, 100))
LOG_PROB = Measure("log_prob", "gold-span log-probability", "nats")
ACCURACY = Measure("accuracy", "accuracy", "points", digits=1, bounds=(0, 100))
PREFERENCE = Measure("preference", "preference for the expected sentence", "nats")
MARGIN = Measure("margin", "margin for the right answer", "nats")
UNRELATED = "unrelated"
"""The name of a probe's score on a contrast that does not depend on who has which role."""


# Single figures. A missing one is None in a result's fields and NaN in its DataFrames, and is written "n/a".


def signed(value: float | None, digits: int = 1) -> str:
    """A figure with its sign, as in "+0.3"."""
    if value is None or math.isnan(value):
        return "n/a"
    # Adding zero turns -0.0 into 0.0.
    return f"{round(value, digits) + 0.0:+.{digits}f}"


def bracket(interval: Iterable[float | None] | None, digits: int = 1) -> str:
    """An interval, as in "[-0.1, +0.3]"."""
    if interval is None:
        return "[n/a]"
    return "[" + ", ".join(signed(end, digits) for end in interval) + "]"


def with_interval(value: float | None, low: float | None, high: float | None, digits: int = 1) -> str:
    """A signed figure and its interval."""
    if pd.isna(value):
        return "n/a"
    return f"{signed(value, digits)} {bracket((low, high), digits)}"


def with_range(value: float, low: float | None, high: float | None, digits: int = 1) -> str:
    """A score that has no sign, and its interval if it has one."""
    if pd.isna(low) or pd.isna(high):
        return f"{value:.{digits}f}"
    return f"{value:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def percent(share: float | None, low: float | None = None, high: float | None = None) -> str:
    """A share, and its interval if it has one."""
    text = "n/a" if share is None or pd.isna(share) else f"{round(100 * share)}%"
    if pd.isna(low) or pd.isna(high):
        return text
    return f"{text} [{percent(low)}, {percent(high)}]"


def share_text(share: float | None, low: float | None, high: float | None) -> str:
    """A share of a whole shift with its interval. A result stores the ends of an unbounded one as missing."""
    if pd.notna(share) and (pd.isna(low) or pd.isna(high)):
        return f"{percent(share)} [unbounded]"
    return percent(share, low, high)


def counted(count: int, noun: str) -> str:
    """As in "1 cell" and "2 cells"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


# Columns of printed tables.


def interval_column(rows: pd.DataFrame, value: str, prefix: str, digits: int) -> list[str]:
    """Each row's `value` with its interval, whose ends are in the columns `prefix` + "low" and `prefix` + "high"."""
    figures = rows[[value, f"{prefix}low", f"{prefix}high"]].to_numpy()
    return [with_interval(mean, low, high, digits) for mean, low, high in figures]


def beyond_heading(rows: pd.DataFrame) -> str:
    """The heading of a column of effects beyond the controls', which says if they are effects on the margin."""
    if "judged_by" in rows and (rows["judged_by"] == "margin").any():
        return "margin beyond random"
    return "beyond random"


def scores_table(rows: pd.DataFrame) -> pd.DataFrame:
    """A table "roles" for printing: each construction's scores with their intervals."""
    table = rows[["construction", "n"]].copy()
    scores = [column.removesuffix("_low") for column in rows if column.endswith("_low")]
    for score in scores:
        heading = score.replace("twin", "untrained").replace("_", " ")
        table[f"{heading} score"] = interval_column(rows, f"{score}_score", f"{score}_", 2)
    return table


# Sentences that several kinds of result share.


def baselines_line(baselines: Mapping[str, float], measure: str = "F1") -> str:
    """The scores of the rules that use no model, as a sentence."""
    if not baselines:
        return "This study has no no-model baseline."
    listed = ", ".join(f"{name} {score:.1f}" for name, score in baselines.items())
    return f"No-model baselines: {listed} {measure}."


def intact_score_lines(tables: Mapping[str, Mapping[str, tuple[object, ...]]], measure: Measure) -> list[str]:
    """The sentence that sets the intact score beside its baselines, or none if `tables` has no table "readout"."""
    if "readout" not in tables:
        return []
    rows = pd.DataFrame(dict(tables["readout"]))

    parts = []
    for row in rows.to_dict("records"):
        baselines = {"untrained model": row["twin"], "no-model baseline": row["floor"]}
        against = [f"{name} {score:.1f}" for name, score in baselines.items() if pd.notna(score)]
        text = f"{row['role']} {row['score']:.1f}"
        if against:
            text += f" ({', '.join(against)})"
        parts.append(text)

    # Only the model's own answer is compared with chance.
    scorer = "model" if (rows["floor_rule"] == "chance").all() else "probe"
    return [f"The intact {scorer}'s {measure.label}: {'; '.join(parts)}."]


def inconclusive_lines(reason: str | None) -> list[str]:
    """The sentence that opens a result which rests on too few items, or none. `reason` is that of `too_few`."""
    if not reason:
        return []
    return [f"Inconclusive: {reason}. The figures describe only those."]


_NO_VERDICT = re.compile(
    r"inconclusive|\b(no|a) verdict|nothing to trace|not been shown to read|no emergence score", re.IGNORECASE
)


def withholds_verdict(sentence: str) -> bool:
    """Whether a finding or a warning says that there is no verdict. A report never folds such a sentence away."""
    return _NO_VERDICT.search(sentence) is not None


def nothing_to_trace(interval: Iterable[float | None], noun: str = "items") -> str | None:
    """Why activation patching can give no share, or None if it can.

    Args:
        interval: That of the fall in the margin from a prompt to its counterfactual. It has to lie above zero.
        noun: What was scored, in the plural.
    """
    low, high = interval
    if low is None or high is None or math.isnan(low):
        return "Only one item was scored, which gives no interval, so there is nothing to trace. Add items."
    if low > 0:
        return None
    if high < 0:
        return (
            "The counterfactual favours the answer more than the prompt does, so there is nothing to trace. "
            "Are they swapped?"
        )
    return (
        "It is inconclusive whether the answer changes in the counterfactual, so there is nothing to trace yet. "
        f"Four times as many {noun} would halve the interval."
    )


def stability_lines(tables: Mapping[str, Mapping[str, Any]], settings: Mapping[str, Any], noun: str) -> list[str]:
    """What a study with several folds or seeds says of how far their selections agree. `noun` is a plural."""
    lines = []
    if seeds := settings.get("seeds"):
        lines.append(f"The study was repeated under {seeds} seeds, and the intervals cover the variation between them.")
    if figures := tables.get("overlap"):
        counts, selections = tables["stability"]["count"], figures["selections"][0]
        chance = figures["chance"][0]
        by_chance = f"{chance:.0%}" if chance >= 0.01 else f"{chance:.1%}"
        lines.append(
            f"Two selections overlap by {figures['overlap'][0]:.0%} (Jaccard's index), and random ones by {by_chance}. "
            f"All {selections} selections share {counts.count(selections)} of the {len(counts)} {noun} in any."
        )
    return lines
