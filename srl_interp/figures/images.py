"""Static files of figures, at the widths that papers have."""

from pathlib import Path
from typing import Literal

import plotly.graph_objects as go

from srl_interp.support.errors import SrlInterpError, check_choice, first_line
from srl_interp.support.files import PathLike, atomic

from .narrow import narrow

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
