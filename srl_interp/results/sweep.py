"""The result of `sweep`."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.sweep import draw_decoded_against_used, draw_status, draw_trend

from .base import Result
from .wording import counted

DRAWN = ("role_score", "position_score", "margin", "difference", "share", "readout_score", "beyond", "best_f1", "score")
"""The measures that are drawn against size and training step."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Sweep(Result):
    """What `sweep` returns: the state of every cell.

    "main" has a row for each cell: its status, its headline figures, and its error if it failed. Its figures set
    those against the models' size and training step.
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
        return self.to_frame().filter(["cell", "status", "baseline", "delta", *DRAWN, "matter", "reads", "f1"])

    def findings(self) -> list[str]:
        rows = self.to_frame()
        counts = ", ".join(f"{count} {status}" for status, count in rows["status"].value_counts().items())
        place = "Nothing was run." if self.settings["dry_run"] else f"table.csv and report.html are in {self.folder}."
        return [
            f"{counts}. {place}",
            *(f"{row.cell} failed: {row.error}" for row in rows.dropna(subset="error").itertuples()),
        ]

    def _models(self) -> pd.DataFrame:
        """The finished cells, each with its model's name and step, and the other options that set it apart."""
        rows = self.to_frame().query("status == 'done'")
        if "parameters" not in rows or (rows := rows.dropna(subset=["parameters", "model"])).empty:
            return pd.DataFrame(columns=["verb", "step"])
        steps = pd.to_numeric(rows["revision"].astype(str).str.extract(r"step[-_]?([0-9]+)")[0])
        options = (
            rows[list(self.settings.get("options_varied", []))].astype(object).where(lambda table: table.notna(), "")
        )
        return rows.assign(
            step=steps,
            name=rows["model"].str.partition("@")[0],
            variant=[", ".join(filter(None, map(str, row))) for row in options.to_numpy()],
        )

    def _trends(self, rows: pd.DataFrame) -> Iterator[tuple[str, go.Figure]]:
        """A line joins only cells that differ in nothing but the model."""
        for verb, cells in rows.groupby("verb"):
            for measure in (name for name in DRAWN if name in cells):
                known = cells.dropna(subset=measure)
                for by, line, part in (
                    ("parameters", "family", known[known["step"].isna()]),
                    ("step", "name", known.dropna(subset="step")),
                ):
                    if part[by].nunique() > 1:
                        part = part.assign(
                            line=part[line] + (", " + part["variant"] if part["variant"].nunique() > 1 else "")
                        )
                        title = f"{verb}: {measure.replace('_', ' ')} by {by}"
                        yield title, draw_trend(part, measure, by, "line", title, self.source)

    def _decoded_and_used(self, rows: pd.DataFrame) -> Iterator[tuple[str, go.Figure]]:
        """For the models that have both a role score and a readout."""
        if not {"role_score", "readout_twin"} <= set(rows):
            return
        final, used = rows[rows["step"].isna()], ["role_score", "role_score_low", "role_score_high"]
        read = final.dropna(subset="readout_twin").drop(columns=used)
        both = read.merge(final.dropna(subset="role_score")[["model", *used]], on="model")
        both["decoded"] = both["readout_score"] - both[["readout_twin", "readout_floor"]].max(axis=1)
        if len(both):
            title = "What can be decoded, and what is used"
            yield "decoded and used", draw_decoded_against_used(both, title, self.source)

    def figures(self) -> dict[str, go.Figure]:
        rows, status = self._models(), draw_status(self.to_frame(), self.title, self.source)
        return dict([*self._decoded_and_used(rows), *self._trends(rows), ("status", status)])
