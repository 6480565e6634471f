"""The figures of the proto-role results: by word, by layer, and over a corpus."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from srl_interp.results.plots import DIVERGING, add_curve, error_bars, finish, series_colour
from srl_interp.support.text import label

UNSEEN = "#888888"
"""The colour of a word that has no value, since it cannot reach the head."""
_AGAINST = DIVERGING[0][1]
_FOR = DIVERGING[2][1]
_ERROR_BAR = "#333"


def shade_words(values: pd.Series) -> list[str]:
    """A background colour for each word, light enough for black text. A word without a value is `UNSEEN`."""
    largest = max(float(values.abs().max()), 1e-12)
    places = 0.5 + 0.33 * values.fillna(0) / largest
    colours = sample_colorscale(DIVERGING, places.tolist(), colortype="tuple")

    shades = []
    for colour, is_missing in zip(colours, values.isna(), strict=True):
        digits = "".join(f"{round(255 * channel):02x}" for channel in colour)
        shades.append(UNSEEN if is_missing else f"#{digits}")
    return shades


def _ticks(texts: Iterable[str]) -> dict[str, object]:
    """An axis's labels. They go by position, since a word can occur twice."""
    labels = [label(text) for text in texts]
    return {"tickvals": list(range(len(labels))), "ticktext": labels}


def draw_words(
    words: pd.Series,
    values: pd.Series,
    axis: str,
    title: str,
    source: str,
    *,
    parts: pd.Series | None = None,
    removal: pd.Series | None = None,
) -> go.Figure:
    """A bar for each word's contribution, a diamond for its `removal`, and a band behind each of the `parts`."""
    figure = go.Figure()
    figure.add_bar(
        y=values,
        marker_color=[_FOR if value > 0 else _AGAINST for value in values],
        hovertext=[label(word) for word in words],
        hovertemplate="%{hovertext}: %{y:.3f}<extra></extra>",
        name="contribution",
    )
    if removal is not None:
        marker = {"color": "#222", "symbol": "diamond", "size": 9}
        figure.add_scatter(y=removal, mode="markers", marker=marker, name="removing the word", yhoverformat=".3f")
    if parts is not None:
        _add_band(figure, parts, "argument", series_colour(0), corner="top left")
        _add_band(figure, parts, "predicate", series_colour(1), corner="top")
        _add_band(figure, parts, "unseen", UNSEEN, corner="top right")

    figure.update_xaxes(title="Word", **_ticks(words))
    figure.update_yaxes(title=label(axis, 40))
    return finish(figure, title, source)


def _add_band(figure: go.Figure, parts: pd.Series, part: str, colour: str, corner: str) -> None:
    places = np.flatnonzero(parts == part)
    if len(places):
        figure.add_vrect(
            places[0] - 0.5,
            places[-1] + 0.5,
            fillcolor=colour,
            opacity=0.1,
            line_width=0,
            annotation_text=part,
            annotation_position=corner,
        )


def draw_shares(
    shares: Float[np.ndarray, "row token"],
    tokens: Sequence[str],
    row_names: Iterable[str],
    axis: str,
    title: str,
    source: str,
) -> go.Figure:
    """A heat map of ‖β‖ / ‖z‖ at each token, with a row for each layer or focus set."""
    bar = {"title": {"text": "‖β‖ / ‖z‖ (ratio)", "side": "right"}}
    figure = go.Figure(go.Heatmap(z=shares, coloraxis="coloraxis", xgap=1, ygap=1))
    figure.update_coloraxes(colorscale="Blues", cmin=0, cmax=shares.max(), colorbar=bar)
    figure.update_xaxes(title="Token", showgrid=False, **_ticks(tokens))
    figure.update_yaxes(title=axis, showgrid=False, zeroline=False, **_ticks(row_names))
    return finish(figure, title, source, height=520)


def draw_evidence(rows: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """A panel for each kind of property, in which positive evidence points up and negative evidence down."""
    kinds = list(rows["properties"].unique())
    figure = make_subplots(1, len(kinds), subplot_titles=kinds, shared_yaxes=True, horizontal_spacing=0.04)
    for (kind, part, evidence), cells in rows.groupby(["properties", "part", "evidence"], sort=False):
        pattern = ""
        if evidence == "negative":
            cells = cells.assign(mean=-cells["mean"], low=-cells["high"], high=-cells["low"])
            pattern = "/"
        figure.add_bar(
            x=[f"{cell.voice}<br>{cell.function}" for cell in cells.itertuples()],
            y=cells["mean"],
            error_y=error_bars(cells, "mean", color=_ERROR_BAR),
            name=f"{part}, {evidence}",
            legendgroup=f"{part} {evidence}",
            offsetgroup=part,
            showlegend=kind == kinds[0],
            marker={"color": series_colour(0 if part == "argument" else 1), "pattern_shape": pattern},
            marker_opacity=0.7,
            row=1,
            col=kinds.index(kind) + 1,
        )

    figure.update_xaxes(title="Voice and grammatical function")
    figure.update_yaxes(title=axis, col=1)
    return finish(figure, title, source, height=520, barmode="relative")


def draw_claims(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """The argument's and the verb's separation for each kind of property, and their difference."""
    figure = go.Figure()
    places = [f"{row.properties}<br>animacy {row.animacy}<br><b>{row.claim}</b>" for row in rows.itertuples()]
    for index, part in enumerate(("argument", "predicate")):
        figure.add_bar(x=places, y=rows[part], name=part, marker_color=series_colour(index), yhoverformat=".2f")
    figure.add_bar(
        x=places,
        y=rows["difference"],
        error_y=error_bars(rows, "difference", color=_ERROR_BAR),
        name="argument − predicate",
        marker_color="#C8C8C8",
        yhoverformat=".2f",
    )

    figure.update_xaxes(title="The paper's claim", tickangle=0)
    figure.update_yaxes(title="Separation (logits)")
    return finish(figure, title, source)


def draw_parts_by_layer(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """Each part's share of the state that the head pools, from the embeddings up."""
    figure = go.Figure()
    for index, (part, curve) in enumerate(rows.groupby("part", sort=False)):
        add_curve(figure, curve, "layer", "share", str(part), series_colour(index), band=None)

    figure.update_xaxes(title="Layer (0 is the embeddings)", dtick=max(1, round(rows["layer"].max() / 12)))
    figure.update_yaxes(title="‖β‖ / ‖z‖ of the state read (ratio)", rangemode="tozero")
    return finish(figure, title, source)


def draw_faithfulness(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """A bar for each way of ranking words, with the best at the top."""
    rows = rows.sort_values("spearman")
    figure = go.Figure()
    figure.add_bar(
        y=rows["method"],
        x=rows["spearman"],
        error_x=error_bars(rows, "spearman"),
        marker_color=series_colour(7),
        orientation="h",
    )

    figure.update_yaxes(title="Ranking of words")
    figure.update_xaxes(title="Agreement with removal (Spearman ρ)")
    return finish(figure, title, source)


def draw_agreement(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """A panel for each voice, with each property's accuracy beside the annotators' and the no-model baselines'."""
    series = [
        ("accuracy", "model", "circle"),
        ("human", "two annotators", "diamond"),
        ("majority", "majority", "x"),
        ("by_function", "majority by function", "cross"),
    ]
    voices = list(rows["set"].unique())
    figure = make_subplots(1, len(voices), subplot_titles=voices, shared_yaxes=True, horizontal_spacing=0.04)
    for voice, properties in rows.groupby("set", sort=False):
        for index, (column, name, symbol) in enumerate(series):
            figure.add_scatter(
                x=properties[column],
                y=properties["property"],
                error_x=error_bars(properties, column) if column == "accuracy" else None,
                mode="markers",
                marker={"color": series_colour(index), "size": 9, "symbol": symbol},
                name=name,
                legendgroup=name,
                showlegend=voice == voices[0],
                row=1,
                col=voices.index(voice) + 1,
            )

    figure.update_xaxes(title="Accuracy (%)")
    figure.update_yaxes(autorange="reversed")
    figure.update_yaxes(title="Property", col=1)
    return finish(figure, title, source, height=560)
