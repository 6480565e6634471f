"""Figures of training runs and of emergence.

The figure of a tagging: the tagger's roles against the corpus's own.

The results of `pretrain`, `finetune`, `train_tagger` and `emergence`.

The result of `tag`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.data.loading import write_table
from srl_interp.results.base import Result
from srl_interp.results.plots import F1, GREY, add_curve, add_heatmap, error_bars, finish, series_colour
from srl_interp.results.wording import bracket, signed, with_range
from srl_interp.support.files import PathLike
from srl_interp.support.text import label

HELD_OUT_AXES = {"perplexity": "Held-out perplexity", "f1": f"Held-out {F1}", "accuracy": "Held-out accuracy (%)"}


def draw_training(curve: pd.DataFrame, epochs: pd.DataFrame, title: str, source: str) -> go.Figure:
    measure = next(name for name in HELD_OUT_AXES if name in epochs)
    figure = make_subplots(1, 2, horizontal_spacing=0.11)
    add_curve(figure, curve, "step", "loss", "training", series_colour(0), band=None, row=1, col=1)
    add_curve(figure, epochs, "epoch", measure, "held out", series_colour(1), band=None, row=1, col=2)
    figure.update_xaxes(title="Step", col=1)
    figure.update_xaxes(title="Epoch", dtick=max(1, len(epochs) // 8), col=2)
    figure.update_yaxes(title="Training loss (nats)", col=1)
    figure.update_yaxes(title=HELD_OUT_AXES[measure], col=2)
    return finish(figure, title, source, showlegend=False)


def add_floors(figure: go.Figure, floors: Mapping[str, float], x: list[object]) -> None:
    for (name, f1), dash in zip(floors.items(), ("dot", "dash", "dashdot"), strict=False):
        figure.add_scatter(
            x=x,
            y=[f1] * len(x),
            mode="lines",
            name=f"no model: {label(name)}",
            line={"color": GREY, "dash": dash, "width": 1.3},
            yhoverformat=".1f",
        )


def draw_regimes(
    regimes: pd.DataFrame, runs: pd.DataFrame, floors: Mapping[str, float], title: str, source: str
) -> go.Figure:
    figure, places = go.Figure(), {name: index for index, name in enumerate(regimes["regime"])}
    figure.add_bar(
        x=list(places.values()),
        y=regimes["f1"],
        error_y=error_bars(regimes, "f1"),
        marker_color=series_colour(7),
        name="mean, with 95% interval over seeds",
        yhoverformat=".1f",
    )
    figure.add_scatter(
        x=runs["regime"].map(places) + 0.15,
        y=runs["f1"],
        mode="markers",
        marker={"color": series_colour(0), "size": 6},
        name="a seed",
        yhoverformat=".1f",
    )
    add_floors(figure, floors, [-0.5, len(places) - 0.5])
    figure.update_xaxes(title="Regime", tickvals=list(places.values()), ticktext=[label(name, 12) for name in places])
    figure.update_yaxes(title=F1)
    return finish(figure, title, source)


def draw_confusion(counts: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    shares = 100 * counts.div(counts.sum(axis=1), axis=0)
    add_heatmap(figure, shares, "Share of the row (%)", signed=False, text=counts.astype(str).to_numpy().tolist())
    figure.update_xaxes(title="The tagger's role (cells count questions)")
    figure.update_yaxes(title="The corpus's own role")
    return finish(figure, title, source)


@dataclass(frozen=True, kw_only=True, repr=False)
class Training(Result):
    """A finished run. Every verb takes it as a model, in place of the folder `model`.

    `metrics` are the best epoch's figures. Tables: "main" (a row for each epoch), "curve" (the training loss), and
    for a task with roles, "roles".
    """

    kind = "training"

    folder: str
    best_epoch: int
    steps: int
    metrics: Mapping[str, float]

    @property
    def model(self) -> Path:
        """A Hugging Face folder with the best weights."""
        return Path(self.folder, "model")

    def __fspath__(self) -> str:
        return self.folder

    @property
    def title(self) -> str:
        return str(self.settings["title"])

    def summary(self) -> pd.DataFrame:
        return self.to_frame("roles" if "roles" in self.tables else "main")

    def findings(self) -> list[str]:
        figures = ", ".join(f"{name.replace('_', ' ')} {value:,.5g}" for name, value in self.metrics.items())
        return [
            f"Best epoch {self.best_epoch} of {len(self.tables['main']['epoch'])} ({self.steps:,} steps): {figures}.",
            *self._interval_lines(),
            f"The model is in {self.model}.",
        ]

    def _interval_lines(self) -> list[str]:
        """A tagger's F1 over all labels, which is the first row of its table."""
        table = self.tables.get("roles", {})
        if "label" not in table or table.get("f1_low", [None])[0] is None:
            return []
        return [f"F1 is {with_range(table['f1'][0], table['f1_low'][0], table['f1_high'][0])} (95%, over sentences)."]

    def figures(self) -> dict[str, go.Figure]:
        return {"training": draw_training(self.to_frame("curve"), self.to_frame(), self.title, self.source)}


@dataclass(frozen=True)
class Difference:
    """A paired difference in F1 points. The 95% interval covers seeds and sentences; `p` is a t-test over seeds."""

    estimate: float
    interval: tuple[float, float] | None
    p: float | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Emergence(Result):
    """What `emergence` returns: the regimes' scores, and how much of the gain pre-training gave.

    `score` is (frozen − random) / (full − random), or None when full − random is within noise. `advice` then
    says what budget is likely to give one.

    `pretraining` is frozen − random, `finetuning` is full − frozen, and `sep_only` is pre-trained − untrained in that
    regime. Tables: "main" (a row for each regime) and "runs" (a row for each regime and seed).
    """

    kind = "emergence"

    score: float | None
    interval: tuple[float, float] | None
    pretraining: Difference
    finetuning: Difference
    total: Difference
    sep_only: Difference | None
    head: Difference | None
    floors: Mapping[str, float]
    advice: str = ""

    @property
    def title(self) -> str:
        return "Emergence of semantic roles"

    def findings(self) -> list[str]:
        def line(name: str, difference: Difference) -> str:
            test = "" if difference.p is None else f", p = {difference.p:.2g} over seeds"
            return f"{name}: {signed(difference.estimate)} F1 {bracket(difference.interval)}{test}."

        differences = {
            "Pre-training (frozen − random)": self.pretraining,
            "Fine-tuning (full − frozen)": self.finetuning,
            "Separator only (pre-trained − untrained)": self.sep_only,
            "Head only (pre-trained − untrained)": self.head,
        }
        if self.score is None:
            total = f"{signed(self.total.estimate)} F1 {bracket(self.total.interval)}"
            headline = f"No emergence score: full − random, {total}, is not clearly above zero. {self.advice}".strip()
        else:
            headline = f"Emergence score {self.score:.2f}, 95% interval {bracket(self.interval, 2)}."
        return [
            headline,
            *(line(name, difference) for name, difference in differences.items() if difference),
            self.floors_line(self.floors),
        ]

    def figures(self) -> dict[str, go.Figure]:
        return {"regimes": draw_regimes(self.to_frame(), self.to_frame("runs"), self.floors, self.title, self.source)}


@dataclass(frozen=True, kw_only=True, repr=False)
class Tagging(Result):
    """A tagger's label for each question, which `load_data(labels=...)` takes.

    `agreement` is in percent, and `interval` is its 95% interval over sentences.
    Tables: "main" (each role's share), "confusion" (against the corpus's own roles) and "labels".
    """

    kind = "tagging"

    agreement: float
    interval: tuple[float, float] | None = None

    @property
    def title(self) -> str:
        return "PropBank labels (model-labelled)"

    def findings(self) -> list[str]:
        agreement = with_range(self.agreement, *(self.interval or (None, None)))
        return [f"The tagger's role is the corpus's own for {agreement} percent of the questions."]

    def confusion(self) -> pd.DataFrame:
        """Questions by the corpus's own role (rows) and the tagger's (columns)."""
        counts = self.to_frame("confusion").pivot(index="own", columns="tagger", values="n").fillna(0).astype(int)
        rows = list(counts.sum(axis=1).sort_values(ascending=False).index)
        return counts.loc[rows, [*(r for r in rows if r in counts), *(c for c in counts if c not in rows)]]

    def figures(self) -> dict[str, go.Figure]:
        return {"confusion": draw_confusion(self.confusion(), self.title, self.source)}

    def save(self, path: PathLike, *, examples: bool = True) -> Path:
        """A path that ends in `.csv` gets the stand-off table alone; any other, the whole result."""
        if Path(path).suffix.lower() == ".csv":
            return write_table(path, self.tables["labels"], f"tagger {self.settings['model']['fingerprint']}")
        return super().save(path, examples=examples)
