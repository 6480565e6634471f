"""Figures over many runs: a measure against model size, and the state of a sweep."""

import pandas as pd
import plotly.graph_objects as go

from srl_interp.support.text import label

from .style import ROLE_COLOURS, error_bars, finish, series_colour

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "star")


def draw_by_size(rows: pd.DataFrame, axis: str, title: str) -> go.Figure:
    """A colour for each `series`, and a line style for each `group` of comparable models."""
    figure = go.Figure()
    series, groups = list(rows["series"].unique()), list(rows["group"].unique())
    for (name, group), curve in rows.sort_values("parameters").groupby(["series", "group"], sort=False):
        style = groups.index(group) % len(_DASHES)
        figure.add_scatter(
            x=curve["parameters"],
            y=curve["value"],
            error_y=error_bars(curve, "value"),
            name=label(f"{name}, {group}" if len(groups) > 1 else name, 40),
            mode="lines+markers",
            line={"color": ROLE_COLOURS.get(name) or series_colour(series.index(name)), "dash": _DASHES[style]},
            marker={"symbol": _SYMBOLS[style], "size": 8},
            hovertext=[label(model) for model in curve["model"]],
            yhoverformat=".3~f",
        )
    sizes = sorted(rows["parameters"].unique())
    figure.update_xaxes(
        title="Parameters (count)", type="log", tickvals=sizes, ticktext=[f"{n / 1e6:.3g}M" for n in sizes]
    )
    figure.update_yaxes(title=axis)
    return finish(figure, title, "; ".join(dict.fromkeys(rows["data"])), height=500, showlegend=True)


def draw_status(cells: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    for status, colour in {"done": "#332288", "failed": "#CC6677", "pending": "#BBBBBB"}.items():
        counts = cells[cells["status"] == status]["verb"].value_counts()
        figure.add_bar(x=counts.index, y=counts, name=status, marker_color=colour)
    figure.update_xaxes(title="Verb")
    figure.update_yaxes(title="Cells (count)")
    return finish(figure, title, source, height=340, barmode="stack")
