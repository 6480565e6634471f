"""What all figures share: their colours, their curves and heat maps, their finish, and their layout on paper.

Each subject draws its own figures with these parts, and ends with `finish`. `narrow` lays any such figure out again for
a paper's column or a phone, and `write_image` makes a file of it.
"""

import math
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
GREY = "#8A8A8A"
DIVERGING = [[0, "#B2182B"], [0.5, "#F7F7F7"], [1, "#2166AC"]]

# These tell series apart in greyscale.
DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "star", "triangle-down", "cross")
PATTERNS = ("", "/", ".", "x", "-", "|")

# Titles of axes.
F1 = "F1 (points)"
DELTA_F1 = "Change in F1 (points)"
LAYER = "Layer (0 is the embeddings)"


# Drawing.


def role_colour(role: str) -> str:
    """A user's own role gets its colour from its name, so that it is the same in every figure."""
    return ROLE_COLOURS.get(role) or SERIES[derive_seed(role) % len(SERIES)]


def series_colour(index: int) -> str:
    """The colour of a series that is no role."""
    return SERIES[index % len(SERIES)]


def cell_number(value: float, digits: int) -> str:
    """A number for a heat map's cell: with its sign, unless it rounds to zero."""
    if round(value, digits) == 0:
        return "0"
    return f"{value:+.{digits}f}".replace("-", "−")


def error_bars(frame: pd.DataFrame, value: str, low: str = "low", high: str = "high", **style: Any) -> dict[str, Any]:
    """Plotly's `error_x` or `error_y` for the column `value`, whose interval runs from the column `low` to `high`."""
    centre = frame[value].astype(float)
    above = frame[high].astype(float) - centre
    below = centre - frame[low].astype(float)
    return {"array": above, "arrayminus": below, "thickness": 1.3, "width": 4, **style}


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
    row: int | None = None,
    col: int | None = None,
) -> None:
    """Add a line, with the interval between the two columns of `band` shaded. `row` and `col` name its panel."""
    if band and frame[list(band)].notna().all(axis=None):
        low, high = band
        figure.add_scatter(
            x=[*frame[x], *frame[x][::-1]],
            y=[*frame[low], *frame[high][::-1]],
            fill="toself",
            fillcolor=colour,
            opacity=0.15,
            mode="none",
            hoverinfo="skip",
            showlegend=False,
            legendgroup=label(name),
            row=row,
            col=col,
        )

    # A broken line is a baseline and has no markers, unless a single point would then be invisible.
    has_markers = dash == "solid" or len(frame) == 1
    figure.add_scatter(
        x=frame[x],
        y=frame[y],
        name=label(name),
        legendgroup=label(name),
        showlegend=legend,
        mode="lines+markers" if has_markers else "lines",
        line={"color": colour, "dash": dash},
        marker={"size": 7},
        yhoverformat=".3~f",
        row=row,
        col=col,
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
    """Add a grid whose rows run from the top. A signed scale is centred on zero, with losses in red.

    Args:
        unit: The title of the colour bar.
        text: What is written in each cell.
        colours: Settings of plotly's colour axis, such as `cmin`, in place of ours.
    """
    values = grid.to_numpy(float)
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
    figure.update_xaxes(type="category", showgrid=False)
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False, ticklabelstandoff=6)

    figure.update_coloraxes(colorbar={"title": {"text": unit, "side": "right"}, "thickness": 14})
    scale: dict[str, Any] = {"colorscale": "Blues"}
    if signed:
        reach = float(np.nanmax(np.abs(values), initial=1e-9))
        scale = {"colorscale": DIVERGING, "cmin": -reach, "cmax": reach}
    figure.update_coloraxes(scale | colours)


def finish(figure: go.Figure, title: str, source: str, *, height: int = 460, **layout: Any) -> go.Figure:
    """Give a figure the common look, and its title.

    `source` names the model and the data, so that a figure that is passed on alone still says what it shows.
    """
    figure.update_layout(
        template="plotly_white",
        title={"text": label(title), "subtitle": {"text": label(source, 110), "font": {"size": 12}}, "x": 0.02},
        font={"size": 13},
        height=height,
        margin={"t": 115, "l": 70, "r": 30, "b": 60},
        **layout,
    )
    figure.update_xaxes(automargin=True)
    figure.update_yaxes(automargin=True, exponentformat="power")

    _give_bars_patterns(figure)
    _give_markers_symbols(figure)
    return figure


def _give_bars_patterns(figure: go.Figure) -> None:
    """Give each named series of bars that has no pattern another one, so that greyscale keeps them apart."""
    bars = [trace for trace in figure.data if trace.type == "bar" and trace.name]
    plain = [bar for bar in bars if bar.marker.pattern.shape is None]
    for index, bar in enumerate(plain):
        bar.marker.pattern = {"shape": PATTERNS[index % len(PATTERNS)], "fillmode": "overlay", "solidity": 0.15}


def _give_markers_symbols(figure: go.Figure) -> None:
    """Do the same for markers. A series that is drawn in several panels has one symbol in all of them."""
    series = [trace for trace in figure.data if trace.type == "scatter" and trace.name]
    plain = [trace for trace in series if "markers" in (trace.mode or "") and not trace.marker.symbol]
    names = list(dict.fromkeys(trace.name for trace in plain))
    for trace in plain:
        trace.marker.symbol = SYMBOLS[names.index(trace.name) % len(SYMBOLS)]


# Laying a figure out again for a narrow place. Lengths are in pixels.

_PANEL_HEIGHT = 210
_PANEL_GAP = 95
"""The room under a panel, for its ticks and the title of its axis."""
_HEADING_HEIGHT = 22
_LEGEND_ROW_HEIGHT = 21
_COLOUR_BAR_HEIGHT = 60
_FINISHED_MARGINS = 175
"""The room that `finish` leaves above and below the panels."""
_LETTER_WIDTH = 0.56
"""A letter's mean width, as a share of the font's size."""


def narrow(figure: go.Figure, width: int, size: int) -> go.Figure:
    """A copy for `width` pixels and a font of `size`, with its panels one above another and its legend on top.

    It has no title, since a caption stands with it.
    """
    figure = go.Figure(figure)
    layout: Any = figure.layout

    top = 12 + _LEGEND_ROW_HEIGHT * _count_legend_rows(figure, width, size - 1)
    if _panel_headings(figure):
        top += _HEADING_HEIGHT
    for heatmap in figure.select_traces({"type": "heatmap"}):
        top += _COLOUR_BAR_HEIGHT
        layout.coloraxis.colorbar.update(orientation="h", thickness=9, title={"side": "top", "font_size": size - 1})
        if heatmap.text is not None:
            _shrink_cell_text(heatmap, width, size)

    bottom = 70
    height = _stack_panels(figure, width, size) + top + bottom

    layout.title = None
    layout.legend.update(orientation="h", xref="container", x=0, xanchor="left", yref="container", y=1, yanchor="top")
    layout.legend.update(font_size=size - 1, tracegroupgap=0)
    return figure.update_layout(font_size=size, height=height, margin={"t": top, "l": 55, "r": 12, "b": bottom})


def _count_legend_rows(figure: go.Figure, width: int, size: float) -> int:
    names = [trace.name for trace in figure.data if trace.name and trace.showlegend is not False]
    if not names or figure.layout.showlegend is False:
        return 0
    # Plotly shows a legend of one entry only if it is told to.
    if len(names) == 1 and not figure.layout.showlegend:
        return 0

    # In a legend that wraps, plotly gives every entry the width of the longest.
    entry_width = _LETTER_WIDTH * size * max(len(name) for name in names) + 50
    columns = max(1, int(width / entry_width))
    return math.ceil(len(names) / columns)


def _panel_headings(figure: go.Figure) -> dict[tuple[float, float], Any]:
    """The panels' headings by their places. Plotly keeps each as an annotation at the middle of its panel's top."""
    headings = [annotation for annotation in figure.layout.annotations if annotation.xref == "paper"]
    return {(round(heading.x, 3), round(heading.y, 3)): heading for heading in headings}


def _shrink_cell_text(heatmap: go.Heatmap, width: int, size: int) -> None:
    """Let the longest line of any cell's text fit its cell."""
    cells = [re.sub("</?b>", "", cell) for row in heatmap.text for cell in row]
    longest = max(len(line) for cell in cells for line in cell.split("<br>"))
    cell_width = (width - 90) / len(heatmap.x)
    heatmap.textfont.size = max(5, min(size, cell_width / (_LETTER_WIDTH * longest)))


def _stack_panels(figure: go.Figure, width: int, size: int) -> float:
    """Put each panel under the one before, with ticks and titles of its own. Returns their height in all."""
    layout: Any = figure.layout
    x_axes = list(figure.select_xaxes())
    y_axes = [layout[axis.plotly_name.replace("x", "y", 1)] for axis in x_axes]
    headings = _panel_headings(figure)

    height = _PANEL_HEIGHT
    if len(x_axes) == 1:
        height = max(_PANEL_HEIGHT, layout.height - _FINISHED_MARGINS)
    height = (layout.meta or {}).get("panel_height", height)  # for a figure whose rows must not be squeezed
    gap = _PANEL_GAP + _HEADING_HEIGHT if headings else _PANEL_GAP
    total = len(x_axes) * (height + gap) - gap

    for index, (x_axis, y_axis) in enumerate(zip(x_axes, y_axes, strict=True)):
        top = 1 - index * (height + gap) / total
        if headings:
            place = round(sum(x_axis.domain) / 2, 3), round(y_axis.domain[1], 3)
            if place in headings:
                headings[place].update(x=0.5, y=top, font_size=size + 1)

        x_axis.domain = (0, 1)
        y_axis.domain = (max(0, top - height / total), top)
        if x_axis.tickfont.size:
            x_axis.tickfont.size = 0.75 * size

    _label_every_axis(x_axes, width - 70, size)
    _label_every_axis(y_axes, height + 50, size)
    return float(total)


def _label_every_axis(axes: Sequence[Any], room: float, size: int) -> None:
    """Panels that stood side by side shared a title and ticks. Give each its own, with the title wrapped to `room`."""
    shared_title = next((axis.title.text for axis in axes if axis.title.text), "")
    letters = int(room / (_LETTER_WIDTH * size))

    for axis in axes:
        title = (axis.title.text or shared_title).replace("-<br>", "-").replace("<br>", " ")
        wrapped = "<br>".join(textwrap.wrap(title, letters, break_long_words=False))
        # Ticks that were hidden for another reason than sharing, as those of t-SNE are, stay hidden.
        has_ticks = axis.showticklabels is not False or bool(axis.matches)
        axis.update(title={"text": wrapped, "font_size": size, "standoff": 6}, showticklabels=has_ticks)


# Files.

Width = Literal["column", "text"]
_WIDTHS = {"column": (3.3, 480), "text": (6.9, 1000)}
"""Inches on paper, and the pixels in which the figure is laid out. Both make its text about 7 points."""
_DOTS_PER_INCH = {"pdf": 96, "svg": 96, "png": 300}
TEXT_WIDTH = {"width": "text"}
"""The `meta` of a figure that needs the text's width, although it has one panel."""


def write_image(figure: go.Figure, path: PathLike, width: Width | None = None) -> Path:
    """Write a PDF, SVG or PNG. By default one panel fills a column, and several fill the text's width."""
    if width is None:
        is_wide = len(list(figure.select_xaxes())) > 1 or (figure.layout.meta or {}).get("width") == "text"
        width = "text" if is_wide else "column"
    check_choice("width", width, _WIDTHS)
    inches, pixels = _WIDTHS[width]

    figure = go.Figure(figure)
    figure.layout.updatemenus = []  # paper has no buttons
    if width == "column":
        figure = narrow(figure, pixels, 14)
    else:
        figure.update_layout(font={"size": 14})

    kind = Path(path).suffix.lower().removeprefix(".")
    scale = inches * _DOTS_PER_INCH[kind] / pixels
    try:
        image = figure.to_image(format=kind, width=pixels, height=figure.layout.height, scale=scale)
    except Exception as error:
        raise SrlInterpError(
            f"Cannot draw {kind.upper()} ({first_line(error)}). It needs `pip install kaleido` and Chrome or Chromium."
        ) from error

    with atomic(path) as scratch:
        scratch.write_bytes(image)
    return Path(path)
