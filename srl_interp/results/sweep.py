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


def _varies(values: pd.Series) -> bool:
    return values.nunique(dropna=False) > 1


def _in_lines(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """The rows with a column `line`: the column `name`, and the options that set its cells apart."""
    if _varies(rows["variant"]):
        return rows.assign(line=rows[name] + ", " + rows["variant"])
    return rows.assign(line=rows[name])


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
                title = f"{verb}: {measure.replace('_', ' ')} by"

                sizes = known[known["step"].isna()]
                if sizes["parameters"].nunique() > 1:
                    name = f"{title} parameters"
                    yield name, draw_trend(_in_lines(sizes, "family"), measure, "parameters", name, self.source)

                steps = known.dropna(subset="step")
                final = known[known["revision"].isna() & known["name"].isin(steps["name"])]
                if steps["step"].nunique() > 1 or len(final):
                    name = f"{title} step"
                    yield (
                        name,
                        draw_trend(_in_lines(pd.concat([steps, final]), "name"), measure, "step", name, self.source),
                    )

    def _decoded_and_used(self, rows: pd.DataFrame) -> Iterator[tuple[str, go.Figure]]:
        """For the models that have both a role score and a probe of the Agent, whose role that score is about."""
        if not {"role_score", "readout_twin"} <= set(rows):
            return
        final, scores = rows[rows["step"].isna()], ["role_score", "role_score_low", "role_score_high"]
        probed = final["probed_role"] if "probed_role" in final else final["role"].fillna("Agent")
        read = final[probed == "Agent"].dropna(subset="readout_twin").drop(columns=scores)
        used = final.dropna(subset="role_score")

        options = self.settings.get("options_varied", [])
        axes = ["model", *(name for name in options if _varies(read[name]) and _varies(used[name]))]
        both = read.merge(used[[*axes, *scores, "variant"]], on=axes, suffixes=("", "_used"))
        if both.empty:
            return
        both["decoded"] = both["readout_score"] - both[["readout_twin", "readout_floor"]].max(axis=1)
        both["point"] = both["model"].str.rpartition("/")[2]
        for variant in ("variant", "variant_used"):
            if both.groupby("model")[variant].nunique().max() > 1:
                both["point"] += ", " + both[variant]
        title = "What can be decoded, and what is used"
        yield "decoded and used", draw_decoded_against_used(both, title, self.source)

    def figures(self) -> dict[str, go.Figure]:
        rows, status = self._models(), draw_status(self.to_frame(), self.title, self.source)
        return dict([*self._decoded_and_used(rows), *self._trends(rows), ("status", status)])
