"""The result of `tag`."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from srl_interp.data.propbank.labels import write_table
from srl_interp.figures.tagging import draw_confusion
from srl_interp.support.files import PathLike

from .base import Result
from .wording import with_range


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
