"""The result of `surprisal` on prompts or events."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.answers import draw_margins, draw_scores

from .base import Result
from .tables import figures_of
from .wording import percent, scores_table, with_interval

_TRACKS = {
    None: "Too few items were scored for a verdict on the model",
    "reversed": "The model has the roles clearly reversed, and answers with the wrong participant",
    "both": "The model tracks both roles and position",
    "roles": "The model tracks roles, and not clearly position",
    "position": "The model tracks position, and not clearly roles",
    "neither": "The model does not clearly track roles or position, so this run shows neither",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Answers(Result):
    """A model's margin for each prompt's answer: its log-probability less the foil's, in `unit`.

    "main" has the mean margin and the share of prompts that are answered rightly, over everything and then by
    construction and voice, or by condition. `examples()` has each prompt's, with the two whole texts that were
    compared in `scored_text` and `scored_foil`.

    Where role is crossed with function, "roles" has half the sum (`role_score`) and half the difference
    (`position_score`) of the margins with the Agent as subject and elsewhere. `order_score` is half the difference with
    the Agent first and second, and `twin_role_score` an untrained model's. `tracks` is then "roles", "position", "both"
    or "neither", where position is either of the two differences. It is "reversed" if the role score is clearly below
    zero, and None if too few items were scored for a verdict.

    Examples:
        >>> result = si.surprisal("pythia-70m", "who-did-what", limit=32)
        >>> list(result.to_frame("roles")["construction"])[:2]
        ['all', 'simple']
    """

    kind = "answers"

    unit: str
    masked: bool
    tracks: str | None = None

    @property
    def title(self) -> str:
        return f"The model's own answers, in {self.unit}"

    def _by_group(self) -> pd.DataFrame:
        rows = self.to_frame()
        margins = [with_interval(mean, low, high, 2) for mean, low, high in rows[["margin", "low", "high"]].to_numpy()]
        shares = rows.reindex(columns=["accuracy", "accuracy_low", "accuracy_high"]).to_numpy()
        return rows[["group", "n"]].assign(margin=margins, right=[percent(*share) for share in shares])

    def summary(self) -> pd.DataFrame:
        return scores_table(self.to_frame("roles")) if "roles" in self.tables else self._by_group()

    def more_tables(self) -> dict[str, pd.DataFrame]:
        return {"Margins": self._by_group()} if "roles" in self.tables else {}

    def measured(self) -> dict[str, Any]:
        whole = figures_of(self.to_frame().iloc[0], "margin", "accuracy", interval="margin")
        row = self.to_frame("roles").iloc[0].drop(["construction", "n"]).to_dict() if "roles" in self.tables else {}
        return whole | {re.sub("_(low|high)$", r"_score_\1", name): value for name, value in row.items()}

    def findings(self) -> list[str]:
        whole = self._by_group().iloc[0]
        lines = [
            f"The margin for the right answer is {whole['margin']} {self.unit} on average, and is above zero in "
            f"{whole['right']} of {whole['n']} prompts."
        ]
        if "roles" in self.tables:
            row = self.summary().iloc[0]
            order = f" Its score for the Agent coming first is {row['order score']}." if "order score" in row else ""
            twin = [f"An untrained model's role score is {row['twin role score']}."] if "twin role score" in row else []
            lines[:0] = [
                f"{_TRACKS[self.tracks]}: its role score is {row['role score']} {self.unit}, and its position score "
                f"{row['position score']}.{order}",
                *twin,
            ]
        return [*lines, "Intervals are 95%, over items or events. Those of later rows are corrected for their number."]

    def figures(self) -> dict[str, go.Figure]:
        named = self.unit, self.title, self.source
        scores = {"roles": draw_scores(self.to_frame("roles"), *named)} if "roles" in self.tables else {}
        return scores | {"margins": draw_margins(self.to_frame(), *named)}
