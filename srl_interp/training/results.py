"""What `pretrain`, `finetune`, `train_tagger`, `emergence` and `tag` return, each with its figure."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.data.loading import write_table
from srl_interp.results.base import Result
from srl_interp.results.plots import F1, GREY, add_curve, add_heatmap, error_bars, finish, series_colour
from srl_interp.results.wording import baselines_line, bracket, signed, with_range
from srl_interp.support.files import PathLike
from srl_interp.support.text import label

HELD_OUT_AXES = {"perplexity": "Held-out perplexity", "f1": f"Held-out {F1}", "accuracy": "Held-out accuracy (%)"}
"""The held-out measures that a run can have, with their axis titles."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Training(Result):
    """A finished run. Every verb takes it as a model, in place of the folder `model`.

    `metrics` are the figures of the best epoch's weights. The table "main" has a row for each epoch, and "curve" has
    the training loss. A run on questions or frames also has "roles".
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
        epochs = len(self.tables["main"]["epoch"])
        metrics = ", ".join(f"{name.replace('_', ' ')} {value:,.5g}" for name, value in self.metrics.items())
        return [
            f"Best epoch {self.best_epoch} of {epochs} ({self.steps:,} steps): {metrics}.",
            *self._interval_lines(),
            f"The model is in {self.model}.",
        ]

    def _interval_lines(self) -> list[str]:
        """The interval of a tagger's F1 over all labels, which is the first row of its table. Other runs have none."""
        table = self.tables.get("roles", {})
        if "f1_low" not in table or table["f1_low"][0] is None:
            return []
        f1 = with_range(table["f1"][0], table["f1_low"][0], table["f1_high"][0])
        return [f"F1 is {f1} (95%, over sentences)."]

    def figures(self) -> dict[str, go.Figure]:
        return {"training": draw_training(self.to_frame("curve"), self.to_frame(), self.title, self.source)}


def draw_training(curve: pd.DataFrame, epochs: pd.DataFrame, title: str, source: str) -> go.Figure:
    """The training loss by step, beside the held-out measure by epoch."""
    figure = make_subplots(1, 2, horizontal_spacing=0.11)

    add_curve(figure, curve, "step", "loss", "training", series_colour(0), band=None, row=1, col=1)
    figure.update_xaxes(title="Step", col=1)
    figure.update_yaxes(title="Training loss (nats)", col=1)

    measure = next(name for name in HELD_OUT_AXES if name in epochs)
    add_curve(figure, epochs, "epoch", measure, "held out", series_colour(1), band=None, row=1, col=2)
    figure.update_xaxes(title="Epoch", dtick=max(1, len(epochs) // 8), col=2)
    figure.update_yaxes(title=HELD_OUT_AXES[measure], col=2)

    return finish(figure, title, source, showlegend=False)


@dataclass(frozen=True)
class Difference:
    """A paired difference in F1 points. The 95% interval covers seeds and sentences; `p` is a t-test over seeds."""

    estimate: float
    interval: tuple[float, float] | None
    p: float | None


def _describe_difference(difference: Difference) -> str:
    return f"{signed(difference.estimate)} F1 {bracket(difference.interval)}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Emergence(Result):
    """What `emergence` returns: the regimes' scores, and how much of the gain pre-training gave.

    The table "main" has a row for each regime, and "runs" one for each regime and seed.

    Attributes:
        score: (frozen − random) / (full − random), or None when full − random is within noise.
        interval: The score's 95% interval, over seeds and sentences.
        pretraining: frozen − random.
        finetuning: full − frozen.
        total: full − random.
        sep_only: The pre-trained less the untrained model in the regime "sep-only", if it was run.
        head: The same in the regime "head".
        floors: The F1 of each no-model baseline.
        advice: If there is no score, what budget is likely to give one.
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
        if self.score is None:
            total = _describe_difference(self.total)
            lines = [f"No emergence score: full − random, {total}, is not clearly above zero. {self.advice}".strip()]
        else:
            lines = [f"Emergence score {self.score:.2f}, 95% interval {bracket(self.interval, 2)}."]

        differences = {
            "Pre-training (frozen − random)": self.pretraining,
            "Fine-tuning (full − frozen)": self.finetuning,
            "Separator only (pre-trained − untrained)": self.sep_only,
            "Head only (pre-trained − untrained)": self.head,
        }
        for name, difference in differences.items():
            if difference is None:
                continue
            test = "" if difference.p is None else f", p = {difference.p:.2g} over seeds"
            lines.append(f"{name}: {_describe_difference(difference)}{test}.")

        lines.append(baselines_line(self.floors))
        return lines

    def figures(self) -> dict[str, go.Figure]:
        return {"regimes": draw_regimes(self.to_frame(), self.to_frame("runs"), self.floors, self.title, self.source)}


def draw_regimes(
    regimes: pd.DataFrame, runs: pd.DataFrame, baselines: Mapping[str, float], title: str, source: str
) -> go.Figure:
    """A bar for each regime, a dot for each of its seeds, and a line for each no-model baseline."""
    places = {name: index for index, name in enumerate(regimes["regime"])}
    figure = go.Figure()

    figure.add_bar(
        x=list(places.values()),
        y=regimes["f1"],
        error_y=error_bars(regimes, "f1"),
        marker_color=series_colour(7),
        name="mean, with 95% interval over seeds",
        yhoverformat=".1f",
    )
    figure.add_scatter(
        x=runs["regime"].map(places) + 0.15,  # beside the error bar
        y=runs["f1"],
        mode="markers",
        marker={"color": series_colour(0), "size": 6},
        name="a seed",
        yhoverformat=".1f",
    )
    for (name, f1), dash in zip(baselines.items(), ("dot", "dash", "dashdot"), strict=False):
        figure.add_scatter(
            x=[-0.5, len(places) - 0.5],
            y=[f1, f1],
            mode="lines",
            name=f"no model: {label(name)}",
            line={"color": GREY, "dash": dash, "width": 1.3},
            yhoverformat=".1f",
        )

    figure.update_xaxes(title="Regime", tickvals=list(places.values()), ticktext=[label(name, 12) for name in places])
    figure.update_yaxes(title=F1)
    return finish(figure, title, source)


@dataclass(frozen=True, kw_only=True, repr=False)
class Tagging(Result):
    """A tagger's label for each question, which `load_data(labels=...)` takes.

    The table "main" has each role's share, "confusion" sets the tagger's roles against the corpus's own, and "labels"
    has a row for each question.

    Attributes:
        agreement: The percentage of questions for which the tagger's role is the corpus's own.
        interval: Its 95% interval over sentences.
    """

    kind = "tagging"

    agreement: float
    interval: tuple[float, float] | None = None

    @property
    def title(self) -> str:
        return "PropBank labels (model-labelled)"

    def findings(self) -> list[str]:
        low, high = self.interval or (None, None)
        agreement = with_range(self.agreement, low, high)
        return [f"The tagger's role is the corpus's own for {agreement} percent of the questions."]

    def confusion(self) -> pd.DataFrame:
        """Questions by the corpus's own role (rows) and the tagger's (columns)."""
        counts = self.to_frame("confusion").pivot(index="own", columns="tagger", values="n").fillna(0).astype(int)

        # The commonest role comes first, and the columns follow the rows, so that agreement lies on the diagonal.
        own_roles = list(counts.sum(axis=1).sort_values(ascending=False).index)
        shared_roles = [role for role in own_roles if role in counts.columns]
        other_roles = [role for role in counts.columns if role not in own_roles]
        return counts.loc[own_roles, shared_roles + other_roles]

    def figures(self) -> dict[str, go.Figure]:
        return {"confusion": draw_confusion(self.confusion(), self.title, self.source)}

    def save(self, path: PathLike, *, examples: bool = True) -> Path:
        """A path that ends in `.csv` gets the table of labels alone. Any other gets the whole result."""
        if Path(path).suffix.lower() == ".csv":
            return write_table(path, self.tables["labels"], f"tagger {self.settings['model']['fingerprint']}")
        return super().save(path, examples=examples)


def draw_confusion(counts: pd.DataFrame, title: str, source: str) -> go.Figure:
    """The tagger's roles against the corpus's own. A cell shows its count, and is coloured by its share of the row."""
    shares = 100 * counts.div(counts.sum(axis=1), axis=0)
    cell_texts = counts.astype(str).to_numpy().tolist()

    figure = go.Figure()
    add_heatmap(figure, shares, "Share of the row (%)", signed=False, text=cell_texts)
    figure.update_xaxes(title="The tagger's role (cells count questions)")
    figure.update_yaxes(title="The corpus's own role")
    return finish(figure, title, source)
