"""One look for every figure: a colour for each role, intervals, and axis titles with units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from srl_interp.support.hashing import derive_seed
from srl_interp.support.text import label

# Okabe and Ito's palette, then Tol's muted one. Both are safe for colour-blind readers.
ROLE_COLOURS = {
    "Agent": "#D55E00",
    "Theme": "#0072B2",
    "Time": "#009E73",
    "Location": "#E69F00",
    "Manner": "#CC79A7",
    "Cause": "#56B4E9",
    "Direction": "#B8A900",
    "Other": "#777777",
    "Unknown": "#BBBBBB",
    "all": "#000000",
}
SERIES = ("#332288", "#44AA99", "#882255", "#999933", "#AA4499", "#117733", "#CC6677", "#88CCEE")
DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "star", "triangle-down", "cross")
PATTERNS = ("", "/", ".", "x", "-", "|")
"""These three tell series apart in greyscale."""
GREY = "#8A8A8A"
DIVERGING = [[0, "#B2182B"], [0.5, "#F7F7F7"], [1, "#2166AC"]]
F1 = "F1 (points)"
DELTA_F1 = "Change in F1 (points)"


def role_colour(role: str) -> str:
    """A user's own role gets its colour from its name, so that it is the same in every figure."""
    return ROLE_COLOURS.get(role) or SERIES[derive_seed(role) % len(SERIES)]


def series_colour(index: int) -> str:
    return SERIES[index % len(SERIES)]


def number(value: float, digits: int) -> str:
    """With its sign, unless it rounds to zero."""
    return f"{value:+.{digits}f}".replace("-", "−") if round(value, digits) else "0"


def error_bars(frame: pd.DataFrame, value: str, low: str = "low", high: str = "high", **style: Any) -> dict[str, Any]:
    centre, lower, upper = (frame[column].astype(float) for column in (value, low, high))
    return {"array": upper - centre, "arrayminus": centre - lower, "thickness": 1.3, "width": 4, **style}


def add_curve(
    figure: go.Figure,
    frame: pd.DataFrame,
    x: str,
    y: str,
    name: str,
    colour: str,
    *,
    band: tuple[str, str] | None = ("low", "high"),
    dash: str = "solid",
    legend: bool = True,
    **cell: int,
) -> None:
    """A line with a shaded interval."""
    if band and frame[list(band)].notna().all(axis=None):
        figure.add_scatter(
            x=[*frame[x], *frame[x][::-1]],
            y=[*frame[band[0]], *frame[band[1]][::-1]],
            fill="toself",
            fillcolor=colour,
            opacity=0.15,
            mode="none",
            hoverinfo="skip",
            showlegend=False,
            legendgroup=label(name),
            **cell,
        )
    figure.add_scatter(
        x=frame[x],
        y=frame[y],
        name=label(name),
        legendgroup=label(name),
        showlegend=legend,
        mode="lines+markers" if dash == "solid" or len(frame) == 1 else "lines",
        line={"color": colour, "dash": dash},
        marker={"size": 7},
        yhoverformat=".3~f",
        **cell,
    )


def add_heatmap(
    figure: go.Figure,
    grid: pd.DataFrame,
    unit: str,
    *,
    signed: bool,
    text: Sequence[Sequence[str]] | None = None,
    **colours: Any,
) -> None:
    """Rows run from the top. A signed scale is centred on zero, with losses in red."""
    values = grid.to_numpy(float)
    reach = float(np.nanmax(np.abs(values), initial=1e-9))
    scale = {"colorscale": DIVERGING, "cmin": -reach, "cmax": reach} if signed else {"colorscale": "Blues"}
    figure.add_heatmap(
        z=values,
        x=[label(name) for name in grid.columns],
        y=[label(name) for name in grid.index],
        text=text,
        texttemplate="%{text}" if text is not None else None,
        textfont={"size": 12 if grid.shape[1] <= 12 else 10},
        coloraxis="coloraxis",
        hovertemplate="%{y}, %{x}: %{z:.3~f}<extra></extra>",
        xgap=1,
        ygap=1,
    )
    figure.update_coloraxes(colorbar={"title": {"text": unit, "side": "right"}, "thickness": 14}, **scale | colours)
    figure.update_xaxes(type="category", showgrid=False)
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False, ticklabelstandoff=6)


def _tell_apart(figure: go.Figure) -> None:
    """Give each named series that has no shape or pattern of its own another, so that greyscale keeps them apart."""
    bars = [t for t in figure.data if t.type == "bar" and t.name and t.marker.pattern.shape is None]
    for index, bar in enumerate(bars):
        bar.marker.pattern = {"shape": PATTERNS[index % len(PATTERNS)], "fillmode": "overlay", "solidity": 0.15}
    series = [
        t for t in figure.data if t.type == "scatter" and t.name and "markers" in (t.mode or "") and not t.marker.symbol
    ]
    names = list(dict.fromkeys(trace.name for trace in series))
    for trace in series:
        trace.marker.symbol = SYMBOLS[names.index(trace.name) % len(SYMBOLS)]


def finish(figure: go.Figure, title: str, source: str, *, height: int = 460, **layout: Any) -> go.Figure:
    """`source` names the model and the data, so that a figure passed on alone still says what it shows."""
    figure.update_layout(
        template="plotly_white",
        title={"text": label(title), "subtitle": {"text": label(source, 110), "font": {"size": 12}}, "x": 0.02},
        font={"size": 13},
        height=height,
        margin={"t": 115, "l": 70, "r": 30, "b": 60},
        **layout,
    )
    _tell_apart(figure)
    figure.update_xaxes(automargin=True)
    figure.update_yaxes(automargin=True, exponentformat="power")
    return figure
