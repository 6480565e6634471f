"""The result of `surprisal`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.surprisal import draw_factors, draw_parts, draw_words
from srl_interp.stats.sample_size import too_few

from .base import Result
from .tables import figures_of
from .wording import bracket, signed, with_interval


def _accuracy(row: Any) -> str:
    known = pd.notna(getattr(row, "accuracy", None))
    return f"{row.accuracy:.1%} [{row.accuracy_low:.1%}, {row.accuracy_high:.1%}]" if known else ""


@dataclass(frozen=True, kw_only=True, repr=False)
class Surprisal(Result):
    """What `surprisal` returns. Every value is in `unit`, and one that cannot be known is missing, never zero.

    Tables: "words"; "sentences", which `examples()` gives, with `surprisal` and `region_surprisal`; "main", each
    condition's mean before, in and after the region; "contrasts"; and "groups", the contrast within each level of a
    second factor. A contrast's `accuracy` is the share of pairs in which the expected condition is the less
    surprising, and its `difference` is the other's surprisal less the expected one's. Where the stimuli do not say
    which is expected, there is no accuracy.

    A 2 × 2 design adds "cells", the four means, and "factors", both main effects and the interaction. A SyntaxGym suite
    adds "predictions": each whole formula's accuracy, then each of its comparisons.

    `interval` is that of a sentence's mean surprisal, over all conditions.
    """

    kind = "surprisal"

    unit: str
    masked: bool
    interval: tuple[float, float] | None = None

    @property
    def title(self) -> str:
        return f"{'Pseudo-surprisal' if self.masked else 'Surprisal'} in {self.unit}"

    def examples(self) -> pd.DataFrame:
        """A row for each sentence, with the user's own columns: ready for a mixed model."""
        return self.to_frame("sentences") if "sentences" in self.tables else super().examples()

    def _without_text(self) -> Self:
        return replace(super()._without_text(), settings={**self.settings, "sentences": None})

    def _rows(self, table: str, known: str = "difference") -> list[Any]:
        """A table's rows that have a value in the column `known`. It is empty if there is no such table."""
        return list(self.to_frame(table).dropna(subset=known).itertuples()) if self.tables.get(table) else []

    def _compared(self, table: str, known: str = "difference") -> list[Any]:
        """The same, for the part that the stimuli are compared on."""
        return [row for row in self._rows(table, known) if row.compares == self.settings["data"]["compares"]]

    def summary(self) -> pd.DataFrame:
        if self.settings["sentences"] and "words" in self.tables:
            words = self.to_frame("words")[["sentence_number", "word", "surprisal"]]
            return words.rename(columns={"surprisal": f"surprisal ({self.unit})"})
        lines: list[tuple[str, str, float, Any]] = [
            *((f"{row.other} − {row.expected}", row.compares, row.difference, row) for row in self._rows("contrasts")),
            *((f"difference, {row.group}", row.compares, row.difference, row) for row in self._rows("groups")),
            *((row.contrast, row.compares, row.difference, row) for row in self._compared("factors")),
            *((row.formula, "", row.difference, row) for row in self._rows("predictions")),
        ]
        rows = [
            (name, part, with_interval(mean, row.low, row.high, 2), _accuracy(row)) for name, part, mean, row in lines
        ]
        for row in self._rows("main", "surprisal"):
            level = with_interval(row.surprisal, row.low, row.high, 2).replace("+", "")
            rows.append((row.condition if pd.notna(row.condition) else "all", row.part, level, ""))
        table = pd.DataFrame(rows, columns=["condition", "part", f"surprisal ({self.unit})", "accuracy"])
        return table if table["accuracy"].any() else table.drop(columns="accuracy")

    def _amount(self, row: Any, sign: int = 1) -> str:
        interval = sorted(sign * bound for bound in (row.low, row.high)) if pd.notna(row.low) else None
        return f"{signed(sign * row.difference, 2)} {self.unit} {bracket(interval, 2)}"

    def _contrast_line(self, row: Any) -> str:
        """The finding of a contrast. It says which condition is the less surprising only if the interval shows it."""
        expected = f"{row.expected[0].upper()}{row.expected[1:]}"
        accuracy = _accuracy(row)
        share = f" {expected} is the less surprising in {accuracy} of {row.pairs} pairs." if accuracy else ""
        reason = too_few(row.items, "items")
        if reason is None and row.low <= 0 <= row.high:
            reason = "the gap cannot be told from no difference, and more items would narrow its interval"
        if reason:
            return (
                f"The contrast is inconclusive: {reason}. {expected} less {row.other} over the {row.compares} is "
                f"{self._amount(row, -1)} on average.{share}"
            )
        lower = row.difference > 0
        relation = "less surprising than" if lower else "more surprising than"
        amount = self._amount(row, 1 if lower else -1)
        return f"{expected} is {relation} {row.other} over the {row.compares}, by {amount} on average.{share}"

    def _contrast_lines(self) -> Iterator[str]:
        yield from map(self._contrast_line, self._compared("contrasts"))
        if self.tables.get("contrasts") and not self._compared("contrasts"):
            yield f"The {self.settings['data']['compares']} cannot differ between the conditions, or has no value."
        for row in self._compared("factors"):
            name = "The interaction" if row.effect == "interaction" else "The main effect"
            yield f"{name}, {row.contrast}, over the {row.compares}: {self._amount(row)}."
        for row in self._rows("predictions", "accuracy"):
            if row.whole:
                yield f"Prediction {row.prediction} of the suite holds in {_accuracy(row)} of {row.items} items."

    def measured(self) -> dict[str, Any]:
        whole = [row for row in self._rows("main", "surprisal") if row.part == "sentence"]
        found = (
            {"surprisal": sum(row.surprisal * row.n for row in whole) / sum(row.n for row in whole)} if whole else {}
        )
        for row in self._compared("contrasts")[:1]:
            found |= figures_of(row._asdict(), "difference", "accuracy", interval="difference")
        found |= {row.effect: row.difference for row in self._compared("factors")}
        return found | {
            f"prediction_{row.prediction}": row.accuracy for row in self._rows("predictions", "accuracy") if row.whole
        }

    def findings(self) -> list[str]:
        mean = self.measured().get("surprisal")
        interval = "" if self.interval is None else " [{:.1f}, {:.1f}]".format(*self.interval)
        level = (
            "No word has a value." if mean is None else f"A sentence has {mean:.1f} {self.unit}{interval} on average."
        )
        return [*(list(self._contrast_lines()) or [level]), "Intervals are 95%, over items."]

    def figures(self) -> dict[str, go.Figure]:
        axis, figures = f"Surprisal ({self.unit})", {}
        if cells := self._compared("cells", "surprisal"):
            names = [row.effect for row in self._compared("factors")]
            figures["factors"] = draw_factors(pd.DataFrame(cells), names, axis, self.title, self.source)
        if not self.settings["sentences"] or "words" not in self.tables:
            figures["regions"] = draw_parts(self.to_frame(), axis, self.title, self.source)
        if "words" in self.tables:
            figures["words"] = draw_words(self.to_frame("words"), axis, self.title, self.source)
        return figures
