"""A measure against model size."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.support.text import label

from .style import DASHES, GREY, ROLE_COLOURS, error_bars, finish, series_colour

_SYMBOLS = (
    "circle",
    "square-open",
    "diamond",
    "triangle-up-open",
    "x",
    "circle-open",
    "star",
    "square",
    "diamond-open",
)


def _size_ticks(sizes: Iterable[float]) -> dict[str, list[Any]]:
    """A tick for each size, unless its label would run into the one before."""
    ordered = sorted(sizes)
    gap, ticks = (ordered[-1] / ordered[0]) ** 0.09, ordered[:1]
    for size in ordered:
        if size > gap * ticks[-1]:
            ticks.append(size)
    return {"tickvals": ticks, "ticktext": [f"{size / 1e6:.3g}M" for size in ticks]}


def draw_by_size(rows: pd.DataFrame, axis: str, title: str) -> go.Figure:
    """A colour, a line style and a shape for each `group` of comparable models, with a panel for each `series`.

    With one group, the series share a panel. Points of one size stand slightly apart, so that their intervals do
    not hide each other.
    """
    series, groups = list(rows["series"].unique()), sorted(rows["group"].unique())
    split = len(groups) > 1
    titles = [label(name) for name in series] if split and len(series) > 1 else None
    figure = make_subplots(
        1, len(titles) if titles else 1, shared_yaxes=True, subplot_titles=titles, horizontal_spacing=0.03
    )
    step = (rows["parameters"].max() / rows["parameters"].min()) ** 0.018
    ticks, rows = _size_ticks(rows["parameters"].unique()), rows.sort_values("group", ignore_index=True)
    tick = np.searchsorted(ticks["tickvals"], rows["parameters"], "right")
    places = rows.groupby([tick, "series"] if titles else [tick])
    rows["x"] = rows["parameters"] * step ** (places.cumcount() - (places["value"].transform("size") - 1) / 2)
    for (name, group), curve in rows.sort_values("parameters").groupby(["series", "group"], sort=False):
        index = groups.index(group)
        colour = series_colour(index) if split else ROLE_COLOURS.get(name) or series_colour(series.index(name))
        figure.add_scatter(
            x=curve["x"],
            y=curve["value"],
            error_y=error_bars(curve, "value", width=3),
            name=label(group or "default" if split else name, 40),
            legendgroup=label(group if split else name),
            legendrank=index,
            showlegend=not split or name == rows[rows["group"] == group]["series"].iloc[0],
            mode="lines+markers" if curve["parameters"].is_unique and len(curve) > 1 else "markers",
            line={"color": colour, "dash": DASHES[index % len(DASHES)], "width": 1.5},
            marker={
                "symbol": _SYMBOLS[(index if split else series.index(name)) % len(_SYMBOLS)],
                "size": 10,
                "color": colour,
            },
            hovertext=[label(model) for model in curve["model"]],
            hovertemplate="%{hovertext}: %{y:.3~f}<extra></extra>",
            row=1,
            col=series.index(name) + 1 if titles else 1,
        )
    figure.update_xaxes(title="Parameters (count)", type="log", matches="x", **ticks)
    figure.update_yaxes(zerolinecolor=GREY, zerolinewidth=1)
    figure.update_yaxes(title=axis, col=1)
    if len(series) == 1 and series != ["all"]:
        title += f": {series[0]}"
    return finish(
        figure, title, "; ".join(dict.fromkeys(rows["data"])), height=max(520, 200 + 40 * len(groups)), showlegend=True
    )
