"""The figure of a search for the subspace that swaps two roles.

Figures of interchanges: which heads carry the role from which word to which, and how much.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.probing.results import LAYER
from srl_interp.results.plots import (
    GREY,
    ROLE_COLOURS,
    add_curve,
    add_heatmap,
    error_bars,
    finish,
    number,
    series_colour,
)
from srl_interp.support.text import label


def draw_patching(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    order = list(rows["region"].unique())
    grids = {name: rows.pivot(index="layer", columns="region", values=name)[order] for name in ("shift", "low", "high")}
    text = [
        [
            "0" if {value, low, high} == {"0"} else f"<b>{value}</b><br>[{low},<br>{high}]"
            for value, low, high in zip(*row, strict=True)
        ]
        for row in zip(*(grid.astype(float).map(number, digits=2).to_numpy() for grid in grids.values()), strict=True)
    ]
    add_heatmap(figure, grids["shift"], "Shift toward the other answer (nats)", signed=True, text=text)
    figure.update_xaxes(title="Positions patched")
    figure.update_yaxes(title=LAYER)
    return finish(figure, title, source, height=max(460, 220 + 58 * len(text)))


def draw_interchange(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """Interchange accuracy by layer and rank, with the baselines of the highest rank."""
    names = list(rows["held_out"].unique())
    figure = make_subplots(1, len(names), shared_yaxes=True, subplot_titles=[f"Held-out {name}" for name in names])
    for column, name in enumerate(names, 1):
        for index, (rank, own) in enumerate(rows[rows["held_out"] == name].groupby("rank")):
            add_curve(
                figure,
                own,
                "layer",
                "accuracy",
                f"rank {rank}",
                series_colour(index),
                legend=column == 1,
                row=1,
                col=column,
            )
        for value, name_of_line, dash in (
            ("random", "random subspace", "dash"),
            ("twin", f"untrained model, rank {rank}", "dot"),
        ):
            add_curve(
                figure,
                own,
                "layer",
                value,
                name_of_line,
                GREY,
                band=None,
                dash=dash,
                legend=column == 1,
                row=1,
                col=column,
            )
    figure.update_xaxes(title="Layer of the exchange", dtick=1)
    figure.update_yaxes(range=[0, 1.02])
    figure.update_yaxes(title="Interchange accuracy (share)", col=1)
    return finish(figure, title, source)


_CARRIED, _OPPOSED = ROLE_COLOURS["Agent"], ROLE_COLOURS["Theme"]
_PART_NAMES = {"before": "the opening words", "between": "the words in between", "after": "the closing words"}


def name_part(part: str) -> str:
    """A part of a prompt as a sentence calls it, such as "the verb"."""
    return _PART_NAMES.get(part, f"the {part}")


def _placed(heads: pd.DataFrame, parts: Sequence[str]) -> pd.DataFrame:
    """Each head above its word, beside any others of its block, and its size from 0 to 1."""
    heads = heads.sort_values(["block", "head"])
    group = heads.groupby(["block", "at"])["head"]
    offsets = (group.cumcount() - (group.transform("size") - 1) / 2) * 0.45
    sizes = heads["shift"].abs() / max(heads["shift"].abs().max(), 1e-12)
    # Lines run up and to the right, which leaves these two corners free.
    corners = (offsets < 0).map({True: "top left", False: "bottom right"})
    return heads.assign(x=heads["at"].map(parts.index) + offsets, weight=sizes, corner=corners)


def _story_traces(heads: pd.DataFrame, parts: Sequence[str], floor: float) -> Iterator[go.Scatter]:
    """A line from where each head reads to where it writes. It starts in the word's column, just below the head."""
    rows = _placed(heads, parts).to_dict("records")
    colours = [_CARRIED if row["shift"] >= 0 else _OPPOSED for row in rows]
    for row, colour in zip(rows, colours, strict=True):
        column, dash = parts.index(row["from"]), "solid" if row["travels_in"] == "values" else "dot"
        line = {"color": colour, "width": 1 + 7 * row["weight"], "dash": dash}
        yield go.Scatter(
            x=[column, column],
            y=[floor, row["block"] - 0.7],
            mode="lines",
            line={"color": "#CCC", "width": 1},
            hoverinfo="skip",
        )
        yield go.Scatter(
            x=[column, row["x"]],
            y=[row["block"] - 0.7, row["block"]],
            mode="lines",
            line=line,
            opacity=0.55,
            hoverinfo="skip",
        )
    shares = ["" if pd.isna(row["share"]) else f" ({row['share']:.0%})" for row in rows]
    yield go.Scatter(
        x=[row["x"] for row in rows],
        y=[row["block"] for row in rows],
        mode="markers+text",
        text=[f"{row['block']}.{row['head']}{share}" for row, share in zip(rows, shares, strict=True)],
        textposition=[row["corner"] for row in rows],
        textfont={"size": 11},
        marker={"size": [9 + 17 * row["weight"] for row in rows], "color": colours, "opacity": 1},
        hovertext=[
            label(f"from {name_part(row['from'])} to {name_part(row['at'])}, in its {row['travels_in']}")
            for row in rows
        ],
        hoverinfo="text",
        cliponaxis=False,
    )


def _ticks(parts: Sequence[str], words: pd.DataFrame | None, voice: str) -> list[str]:
    said = {} if words is None else dict(words[words["voice"] == voice][["part", "words"]].to_numpy())
    return [(f"<b>{label(said[part][:40], 13)}</b><br>" if said.get(part) else "") + label(part, 13) for part in parts]


def draw_story(
    heads: pd.DataFrame,
    parts: Sequence[str],
    words: pd.DataFrame | None,
    voices: Sequence[str],
    title: str,
    source: str,
) -> go.Figure:
    """The sentence along the bottom and the blocks upward. With two voices, buttons switch between them."""
    figure, owners, floor = go.Figure(), [], max(0, heads["block"].min() - 1) - 1
    for voice in voices:
        for trace in _story_traces(heads[heads["voice"] == voice], parts, floor):
            figure.add_trace(trace.update(visible=voice == voices[0], showlegend=False))
            owners.append(voice)
    buttons = [
        {
            "label": voice,
            "method": "update",
            "args": [
                {"visible": [owner == voice for owner in owners]},
                {"xaxis.ticktext": _ticks(parts, words, voice)},
            ],
        }
        for voice in voices
    ]
    menu = {"type": "buttons", "direction": "right", "buttons": buttons, "x": 0, "xanchor": "left", "y": 1}
    ticks: dict[str, Any] = {"tickvals": list(range(len(parts))), "ticktext": _ticks(parts, words, voices[0])}
    axis = "A line runs from the word read: solid for values, dotted for attention"
    figure.update_xaxes(
        title=axis, range=[-0.6, len(parts) - 0.2], tickangle=0, showgrid=False, zeroline=False, **ticks
    )
    top = heads["block"].max() + 1
    figure.update_yaxes(title="Block", range=[floor, top], tickvals=list(range(floor + 1, top)), zeroline=False)
    height = max(480, 260 + 36 * (top - floor))
    return finish(figure, title, source, height=height, updatemenus=[menu] * (len(voices) > 1), meta={"width": "text"})


def draw_shares(rows: pd.DataFrame, x_axis: str, y_axis: str, title: str, source: str) -> go.Figure:
    """A share against a count, beside that of random sets."""
    figure = make_subplots()
    add_curve(figure, rows, "count", "share", "selected", _CARRIED)
    add_curve(figure, rows, "count", "control_share", "random", GREY, band=None, dash="dash")
    figure.update_xaxes(title=x_axis, type="log")
    figure.update_yaxes(title=y_axis, tickformat=".0%", rangemode="tozero")
    return finish(figure, title, source)


def draw_by_construction(rows: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """The share in each construction, beside the controls'."""
    figure, names = make_subplots(), [label(name, 12) for name in rows["construction"]]
    unbounded = rows["share"].notna() & rows["low"].isna()
    figure.add_scatter(
        x=names,
        y=rows["share"],
        error_y=error_bars(rows, "share"),
        mode="markers+text",
        marker={"color": _CARRIED, "size": 11},
        text=unbounded.map({True: "unbounded", False: ""}),
        textposition="top center",
        name="selected",
    )
    figure.add_scatter(x=names, y=rows["control_share"], mode="markers", marker={"color": GREY}, name="random")
    figure.update_xaxes(title="Construction", type="category")
    figure.update_yaxes(title=axis, tickformat=".0%", rangemode="tozero")
    return finish(figure, title, source)


def draw_full_shift(shift: float, interval: Sequence[float | None], title: str, source: str) -> go.Figure:
    """The full shift beside zero, for a study that had nothing to trace."""
    rows = pd.DataFrame({"shift": [shift], "low": [interval[0]], "high": [interval[1]]})
    figure = make_subplots()
    marker = {"color": _CARRIED, "size": 11}
    figure.add_scatter(x=["all"], y=[shift], error_y=error_bars(rows, "shift"), mode="markers", marker=marker)
    figure.update_xaxes(title="Items", type="category")
    figure.update_yaxes(title="Fall in the margin in the twin (nats)", rangemode="tozero")
    return finish(figure, title, source)


def draw_edges(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """The strongest edges' estimates, beside their exact effects."""
    figure = go.Figure()
    names = [f"{row.source} → {row.destination} {row.input}".removesuffix(" input") for row in rows.itertuples()]
    for index, (column, name) in enumerate((("estimate", "estimate, on training items"), ("exact", "exact, held out"))):
        figure.add_scatter(
            y=names, x=rows[column], mode="markers", name=name, marker={"color": series_colour(index), "size": 9}
        )
    figure.update_xaxes(title="Fall in the margin (nats)", rangemode="tozero")
    figure.update_yaxes(title="Edge", autorange="reversed", dtick=1)
    return finish(figure, title, source, height=240 + 22 * len(rows), meta={"width": "text"})


def draw_steering(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """The answers that flip and the damage to language modelling, against the strength."""
    figure = make_subplots(1, 2, horizontal_spacing=0.12)
    for column, (name, axis) in enumerate(
        (("flipped", "Right answers flipped (share)"), ("lm_loss", "Rise in LM loss (nats)")), 1
    ):
        cell: dict[str, Any] = {"legend": column == 1, "row": 1, "col": column}
        add_curve(
            figure,
            rows,
            "strength",
            name,
            "the direction",
            _CARRIED,
            band=("low", "high") if column == 1 else None,
            **cell,
        )
        add_curve(figure, rows, "strength", f"random_{name}", "random", GREY, band=None, dash="dash", **cell)
        figure.update_yaxes(title=axis, rangemode="tozero", col=column)
    figure.update_xaxes(title="Strength (differences of means)")
    return finish(figure, title, source)
