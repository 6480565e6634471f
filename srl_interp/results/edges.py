"""The result of `circuit(unit="edge")`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.mechanism import draw_edges, draw_full_shift, draw_shares

from .base import Result
from .wording import full_shift_line, full_shift_table, nothing_to_trace, percent, share_text

ENOUGH = 0.8
EDGES_KEPT = 200


@dataclass(frozen=True, kw_only=True, repr=False)
class EdgeCircuit(Result):
    """The paths along which the difference between a prompt and its twin reaches the answer.

    "edges" has every edge, the largest `estimate` first: how far giving it the twin's value would lower the margin on
    training items, in nats. For the strongest, `exact` is the real fall on held-out items and `share` its part of
    `full_shift`. A result that is saved without its examples keeps the first 200.

    In "faithfulness" only the first `edges` are left as they are. It is (circuit − empty) / (full − empty), on held-out
    items, and `random` is the same for random edges. A share whose `low` and `high` are missing has an unbounded
    interval. If the margin does not clearly fall in the twin, `obstacle` says so, and there are no shares.
    """

    kind = "edge-circuit"
    ranked_tables = ("edges",)

    role: str
    layer: int
    full_shift: float
    full_interval: tuple[float | None, float | None]
    obstacle: str | None = None

    @property
    def title(self) -> str:
        return "The edges that carry who did what"

    def _without_text(self) -> Self:
        kept, edges = (
            super()._without_text(),
            {name: column[:EDGES_KEPT] for name, column in self.tables["edges"].items()},
        )
        return replace(kept, tables={**kept.tables, "edges": edges})

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame()
        if rows.empty:
            return full_shift_table(self.full_shift, self.full_interval)
        found = [share_text(row.faithfulness, row.low, row.high) for row in rows.itertuples()]
        return rows[["edges"]].assign(faithfulness=found, random=rows["random"].map(percent))

    def more_tables(self) -> dict[str, pd.DataFrame]:
        rows = self.to_frame("edges").dropna(subset="exact").head(10)
        if rows.empty:
            return {}
        shares = [share_text(row.share, row.low, row.high) for row in rows.itertuples()]
        return {
            "The strongest edges": rows[["source", "destination", "input", "estimate", "exact"]].assign(share=shares)
        }

    def measured(self) -> dict[str, Any]:
        return {"mean_faithfulness": self.to_frame()["faithfulness"].astype(float).mean()}

    def findings(self) -> list[str]:
        rows = self.to_frame()
        lines = [full_shift_line(self.full_shift, self.full_interval)]
        if obstacle := self.obstacle or nothing_to_trace(self.full_interval):
            return [*lines, obstacle]
        enough = rows[rows["faithfulness"].astype(float) >= ENOUGH]
        first = enough.iloc[0] if len(enough) else rows.iloc[-1]
        return [
            *lines,
            f"The smallest circuit tried that keeps {ENOUGH:.0%} of that has {first['edges']:,.0f} of "
            f"{rows['edges'].max():,} edges: {share_text(*first[['faithfulness', 'low', 'high']])}. As many random "
            f"edges keep {percent(first['random'])}.",
            "Edges were ranked on training items. Intervals are 95%, over held-out items.",
        ]

    def figures(self) -> dict[str, go.Figure]:
        if self.to_frame().empty:
            return {"full shift": draw_full_shift(self.full_shift, self.full_interval, self.title, self.source)}
        rows = self.to_frame().rename(columns={"edges": "count", "faithfulness": "share", "random": "control_share"})
        return {
            "faithfulness": draw_shares(rows, "Edges kept (count)", "Faithfulness (share)", self.title, self.source),
            "edges": draw_edges(self.to_frame("edges").dropna(subset="exact"), self.title, self.source),
        }
