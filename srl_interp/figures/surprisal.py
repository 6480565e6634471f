"""Figures of surprisal: by region and condition, and word by word."""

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
            x=own["part"].map(_PARTS),
            y=own["surprisal"],
            error_y=error_bars(own, "surprisal", color="#333"),
            name=label("all" if pd.isna(condition) else condition),
            marker={"color": series_colour(index), "pattern_shape": PATTERNS[index % len(PATTERNS)]},
            yhoverformat=".2f",
        )
    figure.update_xaxes(title="Part of the sentence, with 95% intervals over items")
    figure.update_yaxes(title=axis)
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
