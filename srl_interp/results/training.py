"""The results of `pretrain`, `finetune`, `train_tagger` and `emergence`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.training import draw_regimes, draw_training

from .base import Result
from .wording import bracket, signed, with_range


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
