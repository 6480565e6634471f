"""One look for every figure: a colour for each role, intervals, and axis titles with units.

Any figure laid out again for a paper's column or a phone: its panels one above another, and its legend on top.

Static files of figures, at the widths that papers have.
"""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from srl_interp.errors import SrlInterpError, check_choice, first_line
from srl_interp.support.files import PathLike, atomic
from srl_interp.support.text import label
from srl_interp.support.values import derive_seed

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


PANEL, GAP, HEADING, LEGEND_ROW, COLOUR_BAR = 210, 95, 22, 21, 60
"""Pixels: a panel, the room under it for its ticks and titles, and what may stand above it."""
LETTER = 0.56
"""A letter's mean width, as a share of the font's size."""


def _wrapped(text: str | None, pixels: float, size: float) -> str:
    line = (text or "").replace("-<br>", "-").replace("<br>", " ")
    return "<br>".join(textwrap.wrap(line, int(pixels / (LETTER * size)), break_long_words=False))


def _legend_rows(figure: go.Figure, width: int, size: float) -> int:
    """Plotly gives every entry of a legend that wraps the width of the longest."""
    names = [trace.name for trace in figure.data if trace.name and trace.showlegend is not False]
    if figure.layout.showlegend is False or len(names) < (1 if figure.layout.showlegend else 2):
        return 0
    columns = max(1, int(width / (LETTER * size * max(map(len, names)) + 50)))
    return -(-len(names) // columns)


def _stack_panels(figure: go.Figure, width: int, size: int) -> float:
    """Put each panel under the one before, with ticks and titles of its own. Gives their height in all."""
    layout: Any = figure.layout
    panels = [(x, layout[x.plotly_name.replace("x", "y", 1)]) for x in figure.select_xaxes()]
    headings = {(round(own.x, 3), round(own.y, 3)): own for own in layout.annotations if own.xref == "paper"}
    height, gap = PANEL if panels[1:] else max(PANEL, layout.height - 175), GAP + HEADING * bool(headings)
    total = len(panels) * (height + gap) - gap
    shared = [next((own.title.text for own in axes if own.title.text), None) for axes in zip(*panels, strict=True)]
    for index, (x, y) in enumerate(panels):
        top = 1 - index * (height + gap) / total
        if headings and (heading := headings.get((round(sum(x.domain) / 2, 3), round(y.domain[1], 3)))):
            heading.update(x=0.5, y=top, font_size=size + 1)
        x.update(domain=(0, 1), tickfont_size=x.tickfont.size and 0.75 * size)
        y.update(domain=(max(0, top - height / total), top))
        for axis, text, room in zip((x, y), shared, (width - 70, height + 50), strict=True):
            title = {"text": _wrapped(axis.title.text or text, room, size), "font_size": size, "standoff": 6}
            axis.update(title=title, showticklabels=axis.showticklabels is not False or bool(axis.matches))
    return float(total)


def _shrink_cells(heatmap: go.Heatmap, width: int, size: int) -> None:
    """Let the longest line of a cell's text fit its cell."""
    lines = (line for row in heatmap.text for cell in row for line in re.sub("</?b>", "", cell).split("<br>"))
    heatmap.textfont.size = max(5, min(size, (width - 90) / len(heatmap.x) / (LETTER * max(map(len, lines)))))


def narrow(figure: go.Figure, width: int, size: int) -> go.Figure:
    """A copy for `width` pixels and a font of `size`. It has no title, since a caption stands with it."""
    figure = go.Figure(figure)
    layout: Any = figure.layout
    top = 12 + LEGEND_ROW * _legend_rows(figure, width, size - 1)
    top += HEADING * any(own.xref == "paper" for own in layout.annotations)
    for heatmap in figure.select_traces({"type": "heatmap"}):
        top += COLOUR_BAR
        layout.coloraxis.colorbar.update(orientation="h", thickness=9, title={"side": "top", "font_size": size - 1})
        if heatmap.text is not None:
            _shrink_cells(heatmap, width, size)
    height = _stack_panels(figure, width, size) + top + 70
    layout.title = None
    layout.legend.update(orientation="h", xref="container", x=0, xanchor="left", yref="container", y=1, yanchor="top")
    layout.legend.update(font_size=size - 1, tracegroupgap=0)
    return figure.update_layout(font_size=size, height=height, margin={"t": top, "l": 55, "r": 12, "b": 70})


Width = Literal["column", "text"]
_WIDTHS = {"column": (3.3, 480), "text": (6.9, 1000)}
"""Inches on paper, and the pixels in which the figure is laid out. Both make its text about 7 points."""
_DOTS_PER_INCH = {"pdf": 96, "svg": 96, "png": 300}


def write_image(figure: go.Figure, path: PathLike, width: Width | None = None) -> Path:
    """By default a figure with one panel fills a column, and one with several the text's width."""
    wide = len(list(figure.select_xaxes())) > 1 or figure.layout.meta == {"width": "text"}
    if width is None:
        width = "text" if wide else "column"
    check_choice("width", width, _WIDTHS)
    kind, (inches, pixels), figure = Path(path).suffix.lower().removeprefix("."), _WIDTHS[width], go.Figure(figure)
    figure.layout.updatemenus = []
    figure = narrow(figure, pixels, 14) if width == "column" else figure.update_layout(font={"size": 14})
    try:
        scale = inches * _DOTS_PER_INCH[kind] / pixels
        image = figure.to_image(format=kind, width=pixels, height=figure.layout.height, scale=scale)
    except Exception as error:
        raise SrlInterpError(
            f"Cannot draw {kind.upper()} ({first_line(error)}). It needs `pip install kaleido` and Chrome or Chromium."
        ) from error
    with atomic(path) as scratch:
        scratch.write_bytes(image)
    return Path(path)
