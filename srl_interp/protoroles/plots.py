"""Figures of decompositions: by word, by layer, and over a corpus."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from srl_interp.results.plots import DIVERGING, add_curve, error_bars, finish, series_colour
from srl_interp.support.text import label

UNSEEN = "#888888"
"""The colour of a word that has no value, since it cannot reach the head."""


def shade_words(values: pd.Series) -> list[str]:
    """Light enough for black text. A word without a value is `UNSEEN`."""
    reach = max(float(values.abs().max()), 1e-12)
    colours = sample_colorscale(DIVERGING, (0.5 + 0.33 * values.fillna(0) / reach).tolist(), colortype="tuple")
    shades = ["#" + "".join(f"{round(255 * channel):02x}" for channel in colour) for colour in colours]
    return [UNSEEN if missing else shade for shade, missing in zip(shades, values.isna(), strict=True)]


def _ticks(texts: Iterable[str]) -> dict[str, object]:
    """By position, since a word can occur twice."""
    labels = [label(text) for text in texts]
    return {"tickvals": list(range(len(labels))), "ticktext": labels}


def draw_words(
    words: pd.Series,
    values: pd.Series,
    axis: str,
    title: str,
    source: str,
    parts: pd.Series | None = None,
    removal: pd.Series | None = None,
) -> go.Figure:
    figure = go.Figure()
    figure.add_bar(
        y=values,
        marker_color=[DIVERGING[2 if value > 0 else 0][1] for value in values],
        hovertext=[label(word) for word in words],
        hovertemplate="%{hovertext}: %{y:.3f}<extra></extra>",
        name="contribution",
    )
    if removal is not None:
        marker = {"color": "#222", "symbol": "diamond", "size": 9}
        figure.add_scatter(y=removal, mode="markers", marker=marker, name="removing the word", yhoverformat=".3f")
    bands = {
        "argument": (series_colour(0), "top left"),
        "predicate": (series_colour(1), "bottom left"),
        "unseen": (UNSEEN, "top right"),
    }
    for part, (colour, corner) in bands.items():
        if parts is not None and len(places := np.flatnonzero(parts == part)):
            figure.add_vrect(
                places[0] - 0.5,
                places[-1] + 0.5,
                fillcolor=colour,
                opacity=0.1,
                line_width=0,
                annotation_text=part,
                annotation_position=corner,
            )
    figure.update_xaxes(title="Word", **_ticks(words))
    figure.update_yaxes(title=label(axis, 40))
    return finish(figure, title, source)


def draw_shares(
    shares: np.ndarray, tokens: Sequence[str], axis: str, title: str, source: str, rows: Iterable[str] | None = None
) -> go.Figure:
    bar = {"title": {"text": "‖β‖ / ‖z‖ (ratio)", "side": "right"}}
    figure = go.Figure(go.Heatmap(z=shares, coloraxis="coloraxis", xgap=1, ygap=1))
    figure.update_coloraxes(colorscale="Blues", cmin=0, cmax=shares.max(), colorbar=bar)
    figure.update_xaxes(title="Token", showgrid=False, **_ticks(tokens))
    figure.update_yaxes(
        title=axis, showgrid=False, zeroline=False, **_ticks(map(str, range(len(shares))) if rows is None else rows)
    )
    return finish(figure, title, source, height=520)


def draw_evidence(rows: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """Positive evidence points up and negative evidence down, for each kind of property."""
    kinds = list(rows["properties"].unique())
    figure = make_subplots(1, len(kinds), subplot_titles=kinds, shared_yaxes=True, horizontal_spacing=0.04)
    for (kind, part, evidence), group in rows.groupby(["properties", "part", "evidence"], sort=False):
        up = evidence == "positive"
        group = group if up else group.assign(mean=-group["mean"], low=-group["high"], high=-group["low"])
        figure.add_bar(
            x=[f"{voice}<br>{function}" for voice, function in zip(group["voice"], group["function"], strict=True)],
            y=group["mean"],
            error_y=error_bars(group, "mean", color="#333"),
            name=f"{part}, {evidence}",
            legendgroup=f"{part} {evidence}",
            offsetgroup=part,
            showlegend=kind == kinds[0],
            marker={"color": series_colour(int(part == "predicate")), "pattern_shape": "" if up else "/"},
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
        error_y=error_bars(rows, "difference", color="#333"),
        name="argument − predicate",
        marker_color="#C8C8C8",
        yhoverformat=".2f",
    )
    figure.update_xaxes(title="The paper's claim", tickangle=0)
    figure.update_yaxes(title="Separation (logits)")
    return finish(figure, title, source)


def draw_parts_by_layer(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    for index, (part, own) in enumerate(rows.groupby("part", sort=False)):
        add_curve(figure, own, "layer", "share", str(part), series_colour(index), band=None)
    figure.update_xaxes(title="Layer (0 is the embeddings)", dtick=max(1, round(rows["layer"].max() / 12)))
    figure.update_yaxes(title="‖β‖ / ‖z‖ of the state read (ratio)", rangemode="tozero")
    return finish(figure, title, source)


def draw_faithfulness(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure, rows = go.Figure(), rows.sort_values("spearman")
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
    sets = list(rows["set"].unique())
    figure = make_subplots(1, len(sets), subplot_titles=sets, shared_yaxes=True, horizontal_spacing=0.04)
    series = {
        "accuracy": "model",
        "human": "two annotators",
        "majority": "majority",
        "by_function": "majority by function",
    }
    for name, group in rows.groupby("set", sort=False):
        for index, (column, text) in enumerate(series.items()):
            figure.add_scatter(
                x=group[column],
                y=group["property"],
                error_x=error_bars(group, column) if column == "accuracy" else None,
                mode="markers",
                marker={"color": series_colour(index), "size": 9, "symbol": ("circle", "diamond", "x", "cross")[index]},
                name=text,
                legendgroup=text,
                showlegend=name == sets[0],
                row=1,
                col=sets.index(name) + 1,
            )
    figure.update_xaxes(title="Accuracy (%)")
    figure.update_yaxes(autorange="reversed")
    figure.update_yaxes(title="Property", col=1)
    return finish(figure, title, source, height=560)
