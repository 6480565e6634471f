"""The result of `sweep`."""

from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.sweep import draw_status

from .base import Result
from .wording import counted


@dataclass(frozen=True, kw_only=True, repr=False)
class Sweep(Result):
    """What `sweep` returns: the state of every cell.

    "main" has a row for each cell: its status, its headline figures, and its error if it failed.
    """

    kind = "sweep"
    rows_printed = None

    folder: str
    failed: int

    @property
    def title(self) -> str:
        return f"Sweep of {counted(len(self.tables['main']['cell']), 'cell')}"

    @property
    def source(self) -> str:
        return str(self.settings["file"])

    def summary(self) -> pd.DataFrame:
        return self.to_frame().filter(
            ["cell", "status", "baseline", "delta", "beyond", "matter", "reads", "score", "f1"]
        )

    def findings(self) -> list[str]:
        rows = self.to_frame()
        counts = ", ".join(f"{count} {status}" for status, count in rows["status"].value_counts().items())
        place = "Nothing was run." if self.settings["dry_run"] else f"table.csv and report.html are in {self.folder}."
        return [
            f"{counts}. {place}",
            *(f"{row.cell} failed: {row.error}" for row in rows.dropna(subset="error").itertuples()),
        ]

    def figures(self) -> dict[str, go.Figure]:
        return {"status": draw_status(self.to_frame(), self.title, self.source)}
