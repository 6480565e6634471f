"""The results of the studies that make many ablations: `ablation_matrix`, `dose_curve` and `circuit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.ablation.plots import draw_circuit, draw_dose, draw_matrix
from srl_interp.results.base import Result
from srl_interp.results.provenance import resampled
from srl_interp.results.tables import figures_of
from srl_interp.results.wording import beyond_heading, intact_score_lines, interval_column, signed

_COMPONENTS_SHOWN = 12


@dataclass(frozen=True, kw_only=True, repr=False)
class AblationMatrix(Result):
    """What `ablation_matrix` returns: the effect of each role's ablation on every role.

    "main" has a row for each role ablated and role scored; the scored role "all" is overall F1. `neurons` has what
    was ablated for each role, and `noun` says of what kind it is.
    """

    kind = "ablation-matrix"

    neurons: Mapping[str, Mapping[int, tuple[int, ...]]]
    layer: int
    noun: str = "neurons"

    @property
    def title(self) -> str:
        return f"Roles ablated × roles scored, read at layer {self.layer}"

    def summary(self) -> pd.DataFrame:
        grid = self.to_frame().pivot_table("log_prob_delta", index="ablated_role", columns="scored_role", sort=False)
        return grid.reset_index()

    def measured(self) -> dict[str, Any]:
        own_role = self.to_frame().query("ablated_role == scored_role")
        return super().measured() | {"log_prob_delta": own_role["log_prob_delta"].mean()}

    def findings(self) -> list[str]:
        shown, judged = self.measures
        return [
            *self._verdict_lines(),
            f"The table gives the change in {judged.label}, in {judged.unit}.",
            *intact_score_lines(self.tables, shown),
            _interval_note(self),
        ]

    def _verdict_lines(self) -> list[str]:
        rows = _rows_with_verdicts(self)
        if rows.empty:
            return ["Fewer than two random sets were run, so no cell has a verdict."]

        lines = []
        for answer in ("harms", "helps"):
            cells = [f"{row.ablated_role} → {row.scored_role}" for row in rows[rows["answer"] == answer].itertuples()]
            listed = ", ".join(cells) or "no cell clearly"
            lines.append(f"Beyond matched random {self.noun}, ablation {answer}: {listed}.")
        return lines

    def figures(self) -> dict[str, go.Figure]:
        shown, judged = self.measures
        rows = self.to_frame()
        return {
            "log_prob": draw_matrix(rows, self.noun, "log_prob_", judged.change_axis, self.title, self.source),
            "f1": draw_matrix(rows, self.noun, "", shown.change_axis, self.title, self.source),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class DoseCurve(Result):
    """What `dose_curve` returns: the effect against the amount that is ablated.

    "main" has a row for each dose: the first `count` of `ranking`, which holds (block, neuron).
    """

    kind = "dose-curve"

    role: str
    layer: int
    ranking: tuple[tuple[int, int], ...]
    noun: str = "neurons"

    @property
    def title(self) -> str:
        return f"Dose curve of {self.role} {self.noun}, read at layer {self.layer}"

    def summary(self) -> pd.DataFrame:
        return _effects_table(self, self.to_frame(), ["count", "fraction"])

    def measured(self) -> dict[str, Any]:
        largest_dose = self.to_frame().iloc[-1]
        return super().measured() | figures_of(largest_dose, "count", "beyond", "beyond_low", "beyond_high")

    def findings(self) -> list[str]:
        shown, _ = self.measures
        return [self._verdict_line(), *intact_score_lines(self.tables, shown), _interval_note(self)]

    def _verdict_line(self) -> str:
        rows = _rows_with_verdicts(self)
        if rows.empty:
            return "Fewer than two random sets were run, so no dose has a verdict."

        harmful = rows[rows["answer"] == "harms"]
        if harmful.empty:
            return f"No dose up to {rows['count'].max()} clearly harms {self.role} beyond matched random {self.noun}."
        return (
            f"The smallest dose that harms {self.role} beyond matched random {self.noun} is {harmful['count'].iloc[0]} "
            f"({harmful['fraction'].iloc[0]:.2%} of the {self.noun} below the layer that is read)."
        )

    def figures(self) -> dict[str, go.Figure]:
        shown, judged = self.measures
        rows = self.to_frame()
        axes = {"log_prob_": judged.change_axis, "": shown.change_axis}
        return {
            "count": draw_dose(rows, self.role, self.noun, "count", axes, self.title, self.source),
            "fraction": draw_dose(rows, self.role, self.noun, "percent", axes, self.title, self.source),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Circuit(Result):
    """What `circuit` returns: the effect of ablating each component.

    "main" has a row for each component. Its `importance` is the role's loss of F1, or 0 if that loss is not clear of
    zero. Under `paper` every loss counts, so that noise alone gives a concentration of about 25%.

    Attributes:
        components_for_80: How many components hold 80% of the importance. It is None if no component has any.
        concentration: Their share of all components.
        interval: The spread of that share over resampled sentences.
        critical_layers: For each role, the block whose MLP costs it most F1. The table "critical" adds how often the
            bootstrap picks that block.
    """

    kind = "circuit"

    role: str
    layer: int
    baseline: float
    components_for_80: float | None
    concentration: float | None
    interval: tuple[float | None, float | None]
    critical_layers: Mapping[str, int]

    @property
    def title(self) -> str:
        return f"Components that {self.role} depends on, read at layer {self.layer}"

    def _most_harmful_first(self) -> pd.DataFrame:
        return self.to_frame().sort_values("log_prob_delta")

    def summary(self) -> pd.DataFrame:
        return _effects_table(self, self._most_harmful_first().head(_COMPONENTS_SHOWN), ["component"])

    def findings(self) -> list[str]:
        shown, _ = self.measures
        rows = self._most_harmful_first()

        lines = [self._harm_line(rows)]
        if len(rows) > _COMPONENTS_SHOWN:
            lines.append(f"The table has the {_COMPONENTS_SHOWN} most harmful.")

        if "readout" in self.tables:
            lines += intact_score_lines(self.tables, shown)
        else:
            lines.append(f"The intact {self.role} F1 is {self.baseline:.1f}.")

        lines.append(self._concentration_line(rows))
        if self.critical_layers:
            lines.append(self._critical_blocks_line())
        return [*lines, _interval_note(self)]

    def _harm_line(self, rows: pd.DataFrame) -> str:
        _, judged = self.measures
        harmful = rows[rows["log_prob_high"].astype(float) < 0]
        line = f"Ablating {len(harmful)} of {len(rows)} components clearly lowers the {judged.label}"
        if harmful.empty:
            return f"{line}."

        worst = [f"{row.component} ({signed(row.log_prob_delta, 2)})" for row in harmful.head(3).itertuples()]
        return f"{line}; most, in {judged.unit}: {', '.join(worst)}."

    def _concentration_line(self, rows: pd.DataFrame) -> str:
        label = self.measures[0].label
        if self.concentration is None:
            if (rows["delta"] < 0).any():
                return f"No component's ablation clearly lowers {label}."
            return f"No component's ablation lowers {label}."

        low, high = ("n/a" if end is None else f"{end:.0%}" for end in self.interval)
        line = (
            f"{self.components_for_80:.3g} of {len(rows)} components hold 80% of the loss of {label}: a "
            f"concentration ratio of {self.concentration:.0%} ({low} to {high} in 95% of resamples)."
        )

        is_clear = rows["high"].astype(float) < 0
        doubtful = ((rows["importance"] > 0) & ~is_clear).sum()
        if doubtful:
            line += f" It counts {doubtful} whose loss may be noise, which pulls it toward 25%."
        return line

    def _critical_blocks_line(self) -> str:
        rows = self.to_frame("critical").itertuples()
        blocks = ", ".join(f"{row.role} {row.layer} ({row.stability:.0%}, {row.n} questions)" for row in rows)
        return f"The block whose MLP costs each role most, with its share of bootstrap draws: {blocks}."

    def figures(self) -> dict[str, go.Figure]:
        shown, _ = self.measures
        return {"circuit": draw_circuit(self.to_frame(), self.role, shown.change_axis, self.title, self.source)}


def _effects_table(result: Result, rows: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """Rows to print: the measure that verdicts rest on, any verdict, and then the measure that reads easily."""
    shown, judged = result.measures
    table = rows[labels].copy()

    table[judged.change_heading] = interval_column(rows, "log_prob_delta", "log_prob_", 3)
    if "beyond" in rows:
        table[beyond_heading(rows)] = interval_column(rows, "beyond", "beyond_", 3)
    if "answer" in rows:
        table["answer"] = rows["answer"]
    table[f"Δ {shown.label}"] = interval_column(rows, "delta", "", 1)
    return table


def _rows_with_verdicts(result: Result) -> pd.DataFrame:
    """The rows of "main" that had the two random sets that a verdict needs."""
    rows = result.to_frame()
    if result.settings["protocol"]["controls"] < 2:
        return rows.head(0)
    return rows[rows["log_prob_control_delta"].notna()]


def _interval_note(result: Result) -> str:
    if result.settings["protocol"]["uncertainty"] == "seeds":
        return "Intervals are mean ± sd over seeds, as in the paper, with no correction for their number."
    count = len(result.tables["main"]["delta"])
    return f"Intervals are 95%, over {resampled(result.settings)}, corrected for {count} comparisons."
