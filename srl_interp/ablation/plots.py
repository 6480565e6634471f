"""Figures of ablations.

Figures of many ablations at once: by role, by dose and by component.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.results.plots import GREY, add_curve, add_heatmap, error_bars, finish, number, role_colour
from srl_interp.support.text import label


@dataclass(frozen=True)
class Captions:
    """What a figure calls things. `level`, `change` and `beyond` are the titles of axes."""

    role: str
    noun: str
    level: str
    change: str
    beyond: str


_LEGEND = {"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom", "x": 0.5, "xanchor": "center"}


def _add_beyond(figure: go.Figure, rows: pd.DataFrame, names: list[str], colours: list[str], **cell: int) -> None:
    figure.add_scatter(
        x=list(range(len(rows))),
        y=rows["beyond"],
        error_y=error_bars(rows, "beyond", "beyond_low", "beyond_high", color="#333"),
        mode="markers",
        marker={"color": colours, "size": 11},
        hovertemplate="%{y:.3f}<extra></extra>",
        showlegend=False,
        **cell,
    )
    places = {"tickvals": list(range(len(rows))), "ticktext": names, "range": [-0.5, len(rows) - 0.5]}
    figure.update_xaxes(showgrid=False, zeroline=False, **places, **cell)
    figure.update_yaxes(rangemode="tozero", zerolinecolor=GREY, zerolinewidth=1, **cell)


def draw_cells(cells: pd.DataFrame, captions: Captions, title: str, source: str) -> go.Figure:
    """In each cell of role × function, the intact score beside its baselines, and the effect beyond the controls'."""
    names = [f"{label(row.role, 12)}<br>{row.function}" for row in cells.itertuples()]
    colours, figure = [role_colour(role) for role in cells["role"]], make_subplots(1, 2, horizontal_spacing=0.12)
    figure.add_bar(x=names, y=cells["baseline"], marker_color=colours, showlegend=False, yhoverformat=".1f")
    for column, name, symbol in (("twin", "untrained model", "x"), ("floor", "no-model floor", "line-ew-open")):
        if cells[column].notna().all():
            marker = {"color": "#222", "symbol": symbol, "size": 9 if column == "twin" else 26}
            figure.add_scatter(x=names, y=cells[column], mode="markers", marker=marker, name=name)
    _add_beyond(figure, cells, names, colours, row=1, col=2)
    figure.update_xaxes(title=label(f"Role and function, in {cells['corpus'][0]}"), tickangle=0)
    figure.update_yaxes(title=label(captions.level), col=1)
    figure.update_yaxes(title=captions.beyond, col=2)
    return finish(figure, title, source, legend=_LEGEND)


def draw_margins(rows: pd.DataFrame, captions: Captions, title: str, source: str) -> go.Figure:
    """The change in the margin in each function, and in the unrelated contrast, each as a share of what it was."""
    scale, figure = 100 / rows["baseline"].where(rows["baseline"] > 0), make_subplots()
    shares = rows[["beyond", "beyond_low", "beyond_high"]].astype(float).mul(scale, axis=0)
    _add_beyond(
        figure, shares, [label(name, 14) for name in rows["contrast"]], [role_colour(captions.role)] * 2 + [GREY]
    )
    figure.update_xaxes(title="Contrast")
    figure.update_yaxes(title="Change beyond random sets (%)")
    return finish(figure, title, source)


def draw_baselines(
    baselines: Mapping[str, float], intact: float, ablated: float, captions: Captions, title: str, source: str
) -> go.Figure:
    """The score with and without the target, beside those that need no trained model."""
    figure, widths = make_subplots(), [*baselines.values(), intact, ablated]
    figure.add_bar(
        y=[*(label(name) for name in baselines), "intact", "ablated"],
        x=widths,
        orientation="h",
        text=[f"{width:.1f}" for width in widths],
        textposition="outside",
        cliponaxis=False,
        marker={"color": ["#C8C8C8"] * len(baselines) + [role_colour(captions.role)] * 2},
        hovertemplate="%{x:.1f}<extra></extra>",
    )
    figure.update_xaxes(title=label(f"{captions.role}: {captions.level}"))
    figure.update_yaxes(title="Scored by", autorange="reversed")
    return finish(figure, title, source)


def draw_groups(rows: pd.DataFrame, column: str, captions: Captions, title: str, source: str) -> go.Figure:
    """The effect beyond the controls', for each value of a column."""
    figure = make_subplots()
    _add_beyond(figure, rows, [label(name, 14) for name in rows["group"]], [role_colour(captions.role)] * len(rows))
    figure.update_xaxes(title=label(column))
    figure.update_yaxes(title=captions.beyond)
    return finish(figure, title, source)


def _add_changes(figure: go.Figure, rows: pd.DataFrame, captions: Captions, panel: int) -> None:
    """A row for each `name`: its `delta` from `low` to `high`, beside its `control_delta` and `plain_mean_delta`."""
    places, cell = np.arange(len(rows)), {"row": panel, "col": 1}
    series = (
        ("delta", f"the {captions.role} {captions.noun}", role_colour(captions.role), "circle"),
        ("control_delta", "random sets", GREY, "circle-open"),
        ("plain_mean_delta", "by the plain mean", "#222", "line-ns-open"),
    )
    for column, name, colour, symbol in series:
        if column in rows and rows[column].notna().any():
            figure.add_scatter(
                x=rows[column],
                y=places,
                error_x=error_bars(rows, "delta") if column == "delta" else None,
                mode="markers",
                marker={"color": colour, "size": 9, "symbol": symbol},
                name=label(name),
                legendgroup=column,
                showlegend=panel == 1,
                hovertemplate="%{x:.3~f}<extra></extra>",
                **cell,
            )
    names = [label(name, 24) for name in rows["name"]]
    figure.update_yaxes(tickvals=places, ticktext=names, range=[len(rows) - 0.5, -0.5], zeroline=False, **cell)
    figure.update_xaxes(rangemode="tozero", zerolinecolor=GREY, zerolinewidth=1, **cell)


def draw_ablation(
    panels: Mapping[str, pd.DataFrame], levels: Mapping[str, float], captions: Captions, title: str, source: str
) -> go.Figure:
    """What the printed result shows: the changes, and under them the intact and ablated scores beside the baselines.

    Args:
        panels: An axis title → the rows of changes to draw against it.
        levels: The scores by name, of which the first two are the intact and the ablated one.
    """
    sizes = [len(rows) + 1 for rows in (*panels.values(), levels)]
    gaps = 70 * len(panels)
    height = 26 * sum(sizes) + gaps
    figure = make_subplots(len(sizes), 1, row_heights=sizes, vertical_spacing=70 / height)
    for panel, (axis, rows) in enumerate(panels.items(), 1):
        _add_changes(figure, rows, captions, panel)
        figure.update_xaxes(title=label(axis), row=panel)
        figure.update_yaxes(title="Scored on", row=panel)
    figure.add_bar(
        y=[label(name, 24) for name in levels],
        x=list(levels.values()),
        orientation="h",
        text=[f"{value:.1f}" for value in levels.values()],
        textposition="outside",
        cliponaxis=False,
        marker={"color": [role_colour(captions.role)] * 2 + ["#C8C8C8"] * (len(levels) - 2)},
        hovertemplate="%{x:.1f}<extra></extra>",
        showlegend=False,
        row=len(sizes),
        col=1,
    )
    figure.update_xaxes(title=label(f"{captions.role}: {captions.level}"), row=len(sizes))
    figure.update_yaxes(title="Scored by", autorange="reversed", row=len(sizes))
    figure = finish(figure, title, source, height=height + 210, showlegend=True, legend=_LEGEND)
    return figure.update_layout(margin_b=95)


def _starred(
    rows: pd.DataFrame, prefix: str, index: str, columns: str, digits: int
) -> tuple[pd.DataFrame, list[list[str]]]:
    """A grid of effects, and its labels, with a star where the corrected interval excludes zero."""
    clear = (rows[f"{prefix}low"].astype(float) > 0) | (rows[f"{prefix}high"].astype(float) < 0)
    text = rows[f"{prefix}delta"].map(lambda value: number(value, digits)) + clear.map({True: "*", False: ""})
    cells = rows.assign(text=text).pivot(index=index, columns=columns, values=[f"{prefix}delta", "text"])
    order = rows[index].unique(), rows[columns].unique()
    return cells[f"{prefix}delta"].loc[order].astype(float), cells["text"].loc[order].to_numpy().tolist()


def draw_matrix(rows: pd.DataFrame, noun: str, prefix: str, axis: str, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    grid, text = _starred(rows, prefix, "ablated_role", "scored_role", 3 if prefix else 1)
    add_heatmap(figure, grid, axis, signed=True, text=text)
    figure.update_xaxes(title="Questions scored (* the interval excludes zero)")
    figure.update_yaxes(title=f"{noun.capitalize()} ablated")
    return finish(figure, title, source, height=500)


def draw_dose(
    rows: pd.DataFrame, role: str, noun: str, by: str, axes: Mapping[str, str], title: str, source: str
) -> go.Figure:
    figure = make_subplots(1, 2, horizontal_spacing=0.11)
    rows = rows.assign(percent=100 * rows["fraction"])
    for column, (prefix, axis) in enumerate(axes.items(), 1):
        cell: dict[str, Any] = {"legend": column == 1, "row": 1, "col": column}
        band = (f"{prefix}low", f"{prefix}high")
        add_curve(figure, rows, by, f"{prefix}delta", f"{role} {noun}", role_colour(role), band=band, **cell)
        add_curve(figure, rows, by, f"{prefix}control_delta", "matched random", GREY, band=None, dash="dash", **cell)
        figure.update_yaxes(title=axis, col=column)
    axis = f"{noun.capitalize()} ablated ({'count' if by == 'count' else '% of those below the readout'})"
    ticks = [f"{value:.0f}" if value >= 10 else f"{value:.2g}" for value in rows[by]]
    figure.update_xaxes(title=axis, type="log", tickvals=rows[by], ticktext=ticks)
    return finish(figure, title, source, height=500)


def draw_circuit(rows: pd.DataFrame, role: str, axis: str, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    if (rows["unit"] == "head").all():
        grid, text = _starred(rows, "", "layer", "head", 1)
        add_heatmap(figure, grid, f"{label(role)}: {axis}", signed=True, text=text)
        figure.update_xaxes(title="Head (* the interval excludes zero)")
        figure.update_yaxes(title="Block")
        return finish(figure, title, source, height=max(420, 200 + 30 * len(grid)))
    for unit, group in rows.groupby("unit", sort=False):
        figure.add_bar(
            x=group["layer"],
            y=group["delta"],
            error_y=error_bars(group, "delta", color="#333"),
            name="MLP" if unit == "mlp" else str(unit),
            marker={"color": role_colour(role), "pattern_shape": "" if unit == "mlp" else "/"},
            yhoverformat=".1f",
        )
    figure.update_xaxes(title="Block", dtick=1)
    figure.update_yaxes(title=f"{label(role)}: {axis}")
    return finish(figure, title, source)


def draw_differences(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = make_subplots(1, len(rows), horizontal_spacing=0.1)
    for column, (_, row) in enumerate(rows.groupby("measure", sort=False), 1):
        figure.add_scatter(
            x=[""],
            y=row["difference"],
            error_y=error_bars(row, "difference"),
            mode="markers",
            marker={"size": 11, "color": "#332288"},
            cliponaxis=False,
            row=1,
            col=column,
        )
        figure.update_yaxes(
            title=label(f"{row['measure'].iloc[0]}, a − b", 34), rangemode="tozero", zerolinecolor=GREY, col=column
        )
    figure.update_xaxes(title="Paired difference, with 95% interval")
    return finish(figure, title, source, showlegend=False)
