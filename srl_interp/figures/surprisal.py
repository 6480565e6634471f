"""Figures of surprisal: by region and condition, and word by word."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from srl_interp.support.text import label

from .style import DASHES, PATTERNS, SYMBOLS, error_bars, finish, series_colour

_PARTS = {"before": "before the region", "region": "critical region", "after": "after it", "sentence": "whole sentence"}
_SENTENCES_SHOWN = 4


def draw_parts(rows: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """Each condition's mean in each part of the sentence."""
    figure = go.Figure()
    for index, (condition, own) in enumerate(rows.groupby("condition", sort=False, dropna=False)):
        figure.add_bar(
            x=own["part"].replace(_PARTS),
            y=own["surprisal"],
            error_y=error_bars(own, "surprisal", color="#333"),
            name=label("all" if pd.isna(condition) else condition),
            marker={"color": series_colour(index), "pattern_shape": PATTERNS[index % len(PATTERNS)]},
            yhoverformat=".2f",
        )
    figure.update_xaxes(title="Part of the sentence, with 95% intervals over items")
    figure.update_yaxes(title=axis)
    return finish(figure, title, source)


def draw_factors(cells: pd.DataFrame, names: Sequence[str], axis: str, title: str, source: str) -> go.Figure:
    """A 2 × 2 design: the first factor along the axis, and a line for each level of the second."""
    figure = go.Figure()
    for index, (level, rows) in enumerate(cells.groupby("second", sort=False)):
        figure.add_scatter(
            x=[0.04 * index, 1 + 0.04 * index],
            y=rows["surprisal"],
            error_y=error_bars(rows, "surprisal"),
            name=label(level),
            mode="lines+markers",
            line={"color": series_colour(index), "dash": DASHES[index]},
            marker={"size": 10},
            yhoverformat=".2f",
        )
    ticks = {"tickvals": [0.02, 1.02], "ticktext": [label(level) for level in cells["first"].unique()]}
    figure.update_xaxes(title=label(names[0]), range=[-0.3, 1.34], zeroline=False, **ticks)
    figure.update_yaxes(title=f"{axis} of the {cells['compares'][0]}")
    return finish(figure, title, source)


def draw_words(words: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """The first few sentences, word by word. A word that several have in one place is written once."""
    figure, words = go.Figure(), words[words["sentence_number"] < _SENTENCES_SHOWN]
    words = words.assign(word=words["word"].mask(words.duplicated(["position", "word"]), ""))
    for index, (_, own) in enumerate(words.groupby("sentence_number")):
        figure.add_scatter(
            x=own["position"],
            y=own["surprisal"],
            text=[label(word) for word in own["word"]],
            mode="lines+markers+text",
            textposition="top center",
            cliponaxis=False,
            name=label(own["sentence"].iloc[0], 60),
            line={"color": series_colour(index), "dash": DASHES[index]},
            marker={"symbol": SYMBOLS[index], "size": 8},
            yhoverformat=".2f",
        )
    figure.update_xaxes(title="Word (position)", dtick=1)
    figure.update_yaxes(title=axis, rangemode="tozero")
    return finish(figure, title, source, legend={"orientation": "h", "y": -0.25})
