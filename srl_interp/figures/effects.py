"""Figures of many ablations at once: by role, by dose and by component."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.support.text import label

from .style import GREY, add_curve, add_heatmap, error_bars, finish, number, role_colour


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
