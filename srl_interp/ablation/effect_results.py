"""The results of `ablation_matrix`, `dose_curve`, `circuit` and `compare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.ablation.plots import draw_circuit, draw_differences, draw_dose, draw_matrix
from srl_interp.results.base import Result
from srl_interp.results.provenance import resampled
from srl_interp.results.removal import Removal
from srl_interp.results.tables import figures_of
from srl_interp.results.wording import beyond_heading, bracket, signed, with_interval

_COMPONENTS_SHOWN = 12


def _effects(result: Result, rows: pd.DataFrame, *labels: str) -> pd.DataFrame:
    """Rows to print: the declared measure, what a verdict makes of it, and then the measure that reads easily."""
    (shown, judged), table = result.measures, rows[list(labels)].copy()

    def column(value: str, prefix: str, digits: int) -> list[str]:
        return [
            with_interval(mean, low, high, digits)
            for mean, low, high in rows[[value, f"{prefix}low", f"{prefix}high"]].to_numpy()
        ]

    table[judged.change_heading] = column("log_prob_delta", "log_prob_", 3)
    if "beyond" in rows:
        table[beyond_heading(rows)] = column("beyond", "beyond_", 3)
    if "answer" in rows:
        table["answer"] = rows["answer"]
    return table.assign(**{f"Δ {shown.label}": column("delta", "", 1)})


def _interval_note(result: Result) -> str:
    if result.settings["protocol"]["uncertainty"] == "seeds":
        return "Intervals are mean ± sd over seeds, as in the paper, with no correction for their number."
    count = len(result.tables["main"]["delta"])
    return f"Intervals are 95%, over {resampled(result.settings)}, corrected for {count} comparisons."


def _judged(result: Result) -> pd.DataFrame:
    """The rows that had the two random sets that a verdict needs."""
    rows = result.to_frame()
    return rows[rows["log_prob_control_delta"].notna() & (result.settings["protocol"]["controls"] > 1)]


@dataclass(frozen=True, kw_only=True, repr=False)
class AblationMatrix(Result):
    """What `ablation_matrix` returns: the effect of each role's removal on every role.

    "main" has a row for each role ablated and role scored; the scored role "all" is overall F1. `neurons` has what
    was removed for each role, and `noun` says of what kind it is.
    """

    kind = "ablation-matrix"

    neurons: Mapping[str, Mapping[int, tuple[int, ...]]]
    layer: int
    noun: str = "neurons"

    @property
    def title(self) -> str:
        return f"Roles ablated × roles scored, read at layer {self.layer}"

    def summary(self) -> pd.DataFrame:
        return self.to_frame().pivot_table("log_prob_delta", "ablated_role", "scored_role", sort=False).reset_index()

    def measured(self) -> dict[str, Any]:
        own_role = self.to_frame().query("ablated_role == scored_role")
        return super().measured() | {"log_prob_delta": own_role["log_prob_delta"].mean()}

    def findings(self) -> list[str]:
        rows, lines = _judged(self), list[str]()
        note = f"The table gives the change in {self.measures[1].label}, in {self.measures[1].unit}."
        if rows.empty:
            return [
                "Fewer than two random sets were run, so no cell has a verdict.",
                note,
                *self.readout_lines(),
                _interval_note(self),
            ]
        for answer in ("harms", "helps"):
            cells = [f"{row.ablated_role} → {row.scored_role}" for row in rows[rows["answer"] == answer].itertuples()]
            lines.append(
                f"Beyond matched random {self.noun}, removal {answer}: {', '.join(cells) or 'no cell clearly'}."
            )
        return [*lines, note, *self.readout_lines(), _interval_note(self)]

    def figures(self) -> dict[str, go.Figure]:
        measures = {"log_prob": "log_prob_", "f1": ""}
        return {
            name: draw_matrix(self.to_frame(), self.noun, prefix, self.axes[prefix], self.title, self.source)
            for name, prefix in measures.items()
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class DoseCurve(Result):
    """What `dose_curve` returns: the effect against the amount that is removed.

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
        return _effects(self, self.to_frame(), "count", "fraction")

    def measured(self) -> dict[str, Any]:
        return super().measured() | figures_of(self.to_frame().iloc[-1], "count", "beyond", "beyond_low", "beyond_high")

    def findings(self) -> list[str]:
        rows = _judged(self)
        if rows.empty:
            return [
                "Fewer than two random sets were run, so no dose has a verdict.",
                *self.readout_lines(),
                _interval_note(self),
            ]
        harmful = rows[rows["answer"] == "harms"]
        return [
            f"The smallest dose that harms {self.role} beyond matched random {self.noun} is {harmful['count'].iloc[0]} "
            f"({harmful['fraction'].iloc[0]:.2%} of the {self.noun} below the readout)."
            if len(harmful)
            else f"No dose up to {rows['count'].max()} clearly harms {self.role} beyond matched random {self.noun}.",
            *self.readout_lines(),
            _interval_note(self),
        ]

    def figures(self) -> dict[str, go.Figure]:
        axes = {"count": "count", "fraction": "percent"}
        return {
            name: draw_dose(self.to_frame(), self.role, self.noun, by, self.axes, self.title, self.source)
            for name, by in axes.items()
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Circuit(Result):
    """What `circuit` returns: the effect of removing each component.

    "main" has a row for each component. Its `importance` is the role's loss of F1, or 0 if that loss is not clear of
    zero. Under `paper` every loss counts, so that noise alone gives a concentration of about 25%.

    `components_for_80` hold 80% of the importance, and `concentration` is their share of all components; both are None
    if no component has any. `interval` is the ratio's spread over resampled sentences.
    `critical_layers` gives, for each role, the block whose MLP costs it
    most F1; the table "critical" adds how often the bootstrap picks that block.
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

    def summary(self) -> pd.DataFrame:
        return _effects(self, self.to_frame().sort_values("log_prob_delta").head(_COMPONENTS_SHOWN), "component")

    def findings(self) -> list[str]:
        ranked, judged = self.to_frame().sort_values("log_prob_delta"), self.measures[1]
        harmful = ranked[ranked["log_prob_high"].astype(float) < 0]
        named = ", ".join(f"{row.component} ({signed(row.log_prob_delta, 2)})" for row in harmful.head(3).itertuples())
        lines = [
            f"Removing {len(harmful)} of {len(ranked)} components clearly lowers the {judged.label}"
            + (f"; most, in {judged.unit}: {named}." if named else "."),
            *([f"The table has the {_COMPONENTS_SHOWN} most harmful."] if len(ranked) > _COMPONENTS_SHOWN else []),
            *(self.readout_lines() or [f"The intact {self.role} F1 is {self.baseline:.1f}."]),
        ]
        label, paper = self.measures[0].label, self.settings["protocol"]["name"] == "paper"
        if self.concentration is None:
            lines.append(f"No component's removal {'' if paper else 'clearly '}lowers {label}.")
        else:
            low, high = ("n/a" if bound is None else f"{bound:.0%}" for bound in self.interval)
            noisy = (ranked["importance"] > 0) & ~(ranked["high"].astype(float) < 0)
            lines.append(
                f"{self.components_for_80:.3g} of {len(ranked)} components hold 80% of the loss of {label}: a "
                f"concentration ratio of {self.concentration:.0%} ({low} to {high} in 95% of resamples)."
                + f" It counts {noisy.sum()} whose loss may be noise, which pulls it toward 25%."
                * bool(noisy.any())
            )
        if self.critical_layers:
            rows = self.to_frame("critical")
            critical = (f"{r.role} {r.layer} ({r.stability:.0%}, {r.n} questions)" for r in rows.itertuples())
            lines.append(
                f"The block whose MLP costs each role most, with its share of bootstrap draws: {', '.join(critical)}."
            )
        return [*lines, _interval_note(self)]

    def figures(self) -> dict[str, go.Figure]:
        return {"circuit": draw_circuit(self.to_frame(), self.role, self.axes[""], self.title, self.source)}


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Result):
    """Two ablations on their shared questions. `difference` is a's change in F1 less b's.

    `shared_neurons` and `jaccard` are None unless both ran on the same model, since indices mean nothing across models.
    `targets` are the two targets, where they were given, so that `rerun` can give them again.
    """

    kind = "comparison"

    questions: int
    difference: float
    interval: tuple[float | None, float | None]
    shared_neurons: int | None
    jaccard: float | None
    targets: tuple[Removal | None, Removal | None] = (None, None)

    @property
    def title(self) -> str:
        return "Paired comparison of two ablations"

    @property
    def source(self) -> str:
        return f"a: {self.settings['a']['source']}; b: {self.settings['b']['source']}"

    def findings(self) -> list[str]:
        return [
            f"On {self.questions} shared questions, a's change in {self.measures[0].label} less b's is "
            f"{signed(self.difference)} {bracket(self.interval)} (95%, over sentences, with the seeds held fixed).",
            "What they removed is not compared: that needs the same model, and neurons or heads in both."
            if self.jaccard is None
            else f"They share {self.shared_neurons} of the units that they removed (Jaccard index {self.jaccard:.2f}).",
        ]

    def figures(self) -> dict[str, go.Figure]:
        return {"comparison": draw_differences(self.to_frame(), self.title, self.source)}
