"""Any figure laid out again for a paper's column or a phone: its panels one above another, and its legend on top."""

import re
import textwrap
from typing import Any

import plotly.graph_objects as go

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
