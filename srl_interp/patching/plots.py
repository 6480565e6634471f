"""The figures of activation patching and of steering."""

from collections.abc import Iterator, Sequence

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.results.plots import (
    GREY,
    LAYER,
    ROLE_COLOURS,
    TEXT_WIDTH,
    add_curve,
    add_heatmap,
    cell_number,
    error_bars,
    finish,
    series_colour,
)
from srl_interp.support.text import label

_TOWARD = ROLE_COLOURS["Agent"]
"""The colour of what moves the answer toward the counterfactual's."""
_AWAY = ROLE_COLOURS["Theme"]
_PART_NAMES = {"before": "the opening words", "between": "the words in between", "after": "the closing words"}


def name_part(part: str) -> str:
    """A part of a prompt as a sentence calls it, such as "the verb"."""
    return _PART_NAMES.get(part, f"the {part}")


# The residual stream and its subspaces.


def draw_patching(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """A heat map of layers against regions, with each shift and its interval written in its cell."""
    texts = [_shift_text(*figures) for figures in rows[["shift", "low", "high"]].astype(float).to_numpy()]
    rows = rows.assign(text=texts)
    regions = list(rows["region"].unique())
    shifts = rows.pivot(index="layer", columns="region", values="shift")[regions]
    text = rows.pivot(index="layer", columns="region", values="text")[regions].fillna("").to_numpy().tolist()

    figure = go.Figure()
    add_heatmap(figure, shifts, "Shift toward the other answer (nats)", signed=True, text=text)
    figure.update_xaxes(title="Positions patched")
    figure.update_yaxes(title=LAYER)
    return finish(figure, title, source, height=max(460, 220 + 58 * len(shifts)))


def _shift_text(shift: float, low: float, high: float) -> str:
    texts = [cell_number(value, 2) for value in (shift, low, high)]
    if set(texts) == {"0"}:
        return "0"
    return "<b>{}</b><br>[{},<br>{}]".format(*texts)


def draw_interchange(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """Interchange accuracy by layer and rank, with the baselines of the highest rank."""
    held_out = list(rows["held_out"].unique())
    headings = [f"Held-out {name}" for name in held_out]
    figure = make_subplots(1, len(held_out), shared_yaxes=True, subplot_titles=headings)

    for panel, name in enumerate(held_out, 1):
        _add_interchange_panel(figure, rows[rows["held_out"] == name], panel)

    figure.update_xaxes(title="Layer patched", dtick=1)
    figure.update_yaxes(range=[0, 1.02])
    figure.update_yaxes(title="Interchange accuracy (share)", col=1)
    return finish(figure, title, source)


def _add_interchange_panel(figure: go.Figure, rows: pd.DataFrame, panel: int) -> None:
    legend = panel == 1
    for index, (rank, curve) in enumerate(rows.groupby("rank")):
        add_curve(
            figure, curve, "layer", "accuracy", f"rank {rank}", series_colour(index), legend=legend, row=1, col=panel
        )

    highest_rank = rows["rank"].max()
    curve = rows[rows["rank"] == highest_rank]
    baselines = [("random", "random subspace", "dash"), ("twin", f"untrained model, rank {highest_rank}", "dot")]
    for column, name, dash in baselines:
        add_curve(figure, curve, "layer", column, name, GREY, band=None, dash=dash, legend=legend, row=1, col=panel)


# From which word to which the heads carry the role.


def draw_head_flow(
    heads: pd.DataFrame,
    parts: Sequence[str],
    words: pd.DataFrame | None,
    voices: Sequence[str],
    title: str,
    source: str,
) -> go.Figure:
    """Each head as a line from the word that it reads to the word at which it writes.

    The sentence runs along the bottom and the blocks upward. With two voices, buttons switch between them.

    Args:
        parts: The parts of the prompt, in their order.
        words: An example's words for each part and voice, unless the result was saved without its text.
    """
    bottom = max(0, heads["block"].min() - 1) - 1
    top = heads["block"].max() + 1

    figure = go.Figure()
    voice_of_trace = []
    for voice in voices:
        placed = _place_heads(heads[heads["voice"] == voice], parts)
        for trace in [*_flow_lines(placed, parts, bottom), _head_markers(placed)]:
            figure.add_trace(trace.update(visible=voice == voices[0], showlegend=False))
            voice_of_trace.append(voice)

    menus = []
    if len(voices) > 1:
        buttons = []
        for voice in voices:
            traces = {"visible": [shown_in == voice for shown_in in voice_of_trace]}
            layout = {"xaxis.ticktext": _part_labels(parts, words, voice)}
            buttons.append({"label": voice, "method": "update", "args": [traces, layout]})
        menus.append({"type": "buttons", "direction": "right", "buttons": buttons, "x": 0, "xanchor": "left", "y": 1})

    figure.update_xaxes(
        title="A line runs from the word read: solid for values, dotted for attention",
        range=[-0.6, len(parts) - 0.2],
        tickvals=list(range(len(parts))),
        ticktext=_part_labels(parts, words, voices[0]),
        tickangle=0,
        showgrid=False,
        zeroline=False,
    )
    figure.update_yaxes(title="Block", range=[bottom, top], tickvals=list(range(bottom + 1, top)), zeroline=False)
    height = max(480, 260 + 36 * (top - bottom))
    return finish(figure, title, source, height=height, updatemenus=menus, meta=TEXT_WIDTH)


def _place_heads(heads: pd.DataFrame, parts: Sequence[str]) -> pd.DataFrame:
    """The heads with their `x`, their `weight` from 0 to 1, their `colour`, and the `corner` for their label."""
    heads = heads.sort_values(["block", "head"])

    # Heads of one block that write at the same word stand side by side above it.
    neighbours = heads.groupby(["block", "at"])["head"]
    offsets = (neighbours.cumcount() - (neighbours.transform("size") - 1) / 2) * 0.45

    sizes = heads["shift"].abs()
    return heads.assign(
        x=heads["at"].map(parts.index) + offsets,
        weight=sizes / max(sizes.max(), 1e-12),
        colour=[_TOWARD if shift >= 0 else _AWAY for shift in heads["shift"]],
        # Lines run up and to the right, which leaves these two corners free.
        corner=["top left" if offset < 0 else "bottom right" for offset in offsets],
    )


def _flow_lines(heads: pd.DataFrame, parts: Sequence[str], bottom: float) -> Iterator[go.Scatter]:
    """For each head, a thin line up from the word that it reads, and a thick one from there across to the head."""
    for head in heads.to_dict("records"):
        read_at = parts.index(head["from"])
        bend = head["block"] - 0.7
        dash = "solid" if head["travels_in"] == "values" else "dot"
        yield go.Scatter(
            x=[read_at, read_at], y=[bottom, bend], mode="lines", line={"color": "#CCC", "width": 1}, hoverinfo="skip"
        )
        yield go.Scatter(
            x=[read_at, head["x"]],
            y=[bend, head["block"]],
            mode="lines",
            line={"color": head["colour"], "width": 1 + 7 * head["weight"], "dash": dash},
            opacity=0.55,
            hoverinfo="skip",
        )


def _head_markers(heads: pd.DataFrame) -> go.Scatter:
    names = []
    routes = []
    for head in heads.to_dict("records"):
        share = "" if pd.isna(head["share"]) else f" ({head['share']:.0%})"
        names.append(f"{head['block']}.{head['head']}{share}")
        routes.append(label(f"from {name_part(head['from'])} to {name_part(head['at'])}, in its {head['travels_in']}"))

    return go.Scatter(
        x=list(heads["x"]),
        y=list(heads["block"]),
        mode="markers+text",
        text=names,
        textposition=list(heads["corner"]),
        textfont={"size": 11},
        marker={"size": list(9 + 17 * heads["weight"]), "color": list(heads["colour"]), "opacity": 1},
        hovertext=routes,
        hoverinfo="text",
        cliponaxis=False,
    )


def _part_labels(parts: Sequence[str], words: pd.DataFrame | None, voice: str) -> list[str]:
    """Each part's name, under the words that it has in an example."""
    example = {}
    if words is not None:
        in_voice = words[words["voice"] == voice]
        example = dict(zip(in_voice["part"], in_voice["words"], strict=True))

    labels = []
    for part in parts:
        text = label(part, 13)
        if example.get(part):
            text = f"<b>{label(example[part][:40], 13)}</b><br>{text}"
        labels.append(text)
    return labels


# Shares of the full shift.


def draw_shares(rows: pd.DataFrame, x_axis: str, y_axis: str, title: str, source: str) -> go.Figure:
    """A share against a count, beside that of random sets."""
    figure = make_subplots()
    add_curve(figure, rows, "count", "share", "selected", _TOWARD)
    add_curve(figure, rows, "count", "control_share", "random", GREY, band=None, dash="dash")
    figure.update_xaxes(title=x_axis, type="log")
    figure.update_yaxes(title=y_axis, tickformat=".0%", rangemode="tozero")
    return finish(figure, title, source)


def draw_by_construction(rows: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """The share in each construction, beside the controls'."""
    names = [label(name, 12) for name in rows["construction"]]
    is_unbounded = rows["share"].notna() & rows["low"].isna()

    figure = make_subplots()
    figure.add_scatter(
        x=names,
        y=rows["share"],
        error_y=error_bars(rows, "share"),
        mode="markers+text",
        marker={"color": _TOWARD, "size": 11},
        text=is_unbounded.map({True: "unbounded", False: ""}),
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
    marker = {"color": _TOWARD, "size": 11}
    figure.add_scatter(x=["all"], y=[shift], error_y=error_bars(rows, "shift"), mode="markers", marker=marker)
    figure.update_xaxes(title="Items", type="category")
    figure.update_yaxes(title="Fall in the margin in the counterfactual (nats)", rangemode="tozero")
    return finish(figure, title, source)


# Edges and steering.


def draw_edges(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """The strongest edges' estimates, beside their exact effects."""
    names = [f"{row.source} → {row.destination} {row.input}".removesuffix(" input") for row in rows.itertuples()]
    series = {"estimate": "estimate, on training items", "exact": "exact, held out"}

    figure = go.Figure()
    for index, (column, name) in enumerate(series.items()):
        marker = {"color": series_colour(index), "size": 9}
        figure.add_scatter(y=names, x=rows[column], mode="markers", name=name, marker=marker)
    figure.update_xaxes(title="Fall in the margin (nats)", rangemode="tozero")
    figure.update_yaxes(title="Edge", autorange="reversed", dtick=1)
    return finish(figure, title, source, height=240 + 22 * len(rows), meta=TEXT_WIDTH)


def draw_steering(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """The answers that flip and the damage to language modelling, against the strength."""
    figure = make_subplots(1, 2, horizontal_spacing=0.12)

    add_curve(figure, rows, "strength", "flipped", "the direction", _TOWARD, row=1, col=1)
    add_curve(figure, rows, "strength", "random_flipped", "random", GREY, band=None, dash="dash", row=1, col=1)
    figure.update_yaxes(title="Right answers flipped (share)", rangemode="tozero", col=1)

    add_curve(figure, rows, "strength", "lm_loss", "the direction", _TOWARD, band=None, legend=False, row=1, col=2)
    add_curve(
        figure, rows, "strength", "random_lm_loss", "random", GREY, band=None, dash="dash", legend=False, row=1, col=2
    )
    figure.update_yaxes(title="Rise in LM loss (nats)", rangemode="tozero", col=2)

    figure.update_xaxes(title="Strength (differences of means)")
    return finish(figure, title, source)
