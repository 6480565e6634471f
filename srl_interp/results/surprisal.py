"""The result of `surprisal`."""

from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.surprisal import draw_parts, draw_words

from .base import Result
from .wording import bracket, signed


@dataclass(frozen=True, kw_only=True, repr=False)
class Surprisal(Result):
    """What `surprisal` returns. Every value is in `unit`, and one that cannot be known is missing, never zero.

    Tables: "words"; "sentences", which `examples()` gives, with `surprisal` and `region_surprisal`; "main", each
    condition's mean before, in and after the region; "contrasts"; and "groups", the contrast within each level of a
    second factor. A contrast's `accuracy` is the share of pairs in which the expected condition is the less
    surprising, and its `difference` is the other's surprisal less the expected one's.
    """

    kind = "surprisal"

    unit: str
    masked: bool

    @property
    def title(self) -> str:
        return f"{'Pseudo-surprisal' if self.masked else 'Surprisal'} in {self.unit}"

    def examples(self) -> pd.DataFrame:
        """A row for each sentence, with the user's own columns: ready for a mixed model."""
        return self.to_frame("sentences") if "sentences" in self.tables else super().examples()

    def summary(self) -> pd.DataFrame:
        if self.settings["sentences"] and "words" in self.tables:
            return self.to_frame("words")[["sentence_number", "word", "surprisal"]]
        return self.to_frame()

    def findings(self) -> list[str]:
        lines = []
        for name in ("contrasts", "groups"):
            for row in self.to_frame(name).dropna(subset="accuracy").itertuples() if self.tables.get(name) else ():
                lead = f"{row.expected} is less surprising than {row.other}" if name == "contrasts" else row.group
                lines.append(
                    f"{lead[0].upper()}{lead[1:]}, over the {row.compares}: in {row.accuracy:.1%} of {row.pairs} pairs "
                    f"[{row.accuracy_low:.1%}, {row.accuracy_high:.1%}], by {signed(row.difference, 2)} {self.unit} "
                    f"{bracket((row.low, row.high), 2)} on average."
                )
        if not lines:
            whole = self.to_frame().query("part == 'sentence'") if self.tables["main"] else pd.DataFrame()
            mean = (whole["surprisal"] * whole["n"]).sum() / whole["n"].sum() if len(whole) else None
            lines.append(
                "No word has a value." if mean is None else f"A sentence has {mean:.1f} {self.unit} on average."
            )
        return [*lines, "Intervals are 95%, over items."]

    def figures(self) -> dict[str, go.Figure]:
        axis, figures = f"Surprisal ({self.unit})", {}
        if not self.settings["sentences"] or "words" not in self.tables:
            figures["regions"] = draw_parts(self.to_frame(), axis, self.title, self.source)
        if "words" in self.tables:
            figures["words"] = draw_words(self.to_frame("words"), axis, self.title, self.source)
        return figures
