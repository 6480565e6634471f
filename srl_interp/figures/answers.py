"""Figures of a model's own answers to prompts."""

import pandas as pd
import plotly.graph_objects as go

from srl_interp.support.text import label

from .style import GREY, ROLE_COLOURS, error_bars, finish

_SCORES = {
    "role": ("role score", ROLE_COLOURS["Agent"]),
    "position": ("position score", ROLE_COLOURS["Theme"]),
    "twin_role": ("untrained role score", GREY),
}


def draw_scores(rows: pd.DataFrame, unit: str, title: str, source: str) -> go.Figure:
    """The role score and the position score in each construction, beside an untrained model's role score."""
    figure, names = go.Figure(), [label(name, 10) for name in rows["construction"]]
    for score in (score for score in _SCORES if f"{score}_score" in rows):
        name, colour = _SCORES[score]
        bars = error_bars(rows, f"{score}_score", f"{score}_low", f"{score}_high", color="#333")
        figure.add_bar(
            x=names, y=rows[f"{score}_score"], error_y=bars, name=name, marker_color=colour, yhoverformat=".2f"
        )
    figure.update_xaxes(title="Construction", type="category")
    figure.update_yaxes(title=f"Score ({unit})")
    return finish(figure, title, source)


def draw_margins(rows: pd.DataFrame, unit: str, title: str, source: str) -> go.Figure:
    """The mean margin in each group of prompts."""
    figure, marker = go.Figure(), {"color": ROLE_COLOURS["Agent"], "size": 10}
    names = [label(name) for name in rows["group"]]
    figure.add_scatter(y=names, x=rows["margin"], error_x=error_bars(rows, "margin"), mode="markers", marker=marker)
    figure.update_xaxes(title=f"Margin for the right answer ({unit})", rangemode="tozero", zerolinecolor=GREY)
    figure.update_yaxes(title="Prompts", type="category", autorange="reversed")
    return finish(figure, title, source, height=260 + 26 * len(rows))
