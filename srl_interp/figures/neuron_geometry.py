"""Figures of selected neurons: where they are, how they fire together, and a layer's geometry."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.support.text import label

from .style import GREY, SYMBOLS, add_curve, error_bars, finish, role_colour, series_colour

BLOCK = "Block"


def draw_counts(counts: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    for role in counts:
        figure.add_bar(
            x=counts.index,
            y=counts[role],
            text=[str(count or "") for count in counts[role]],
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            name=label(role),
            marker_color=role_colour(str(role)),
        )
    figure.update_xaxes(title=BLOCK, dtick=1)
    figure.update_yaxes(title="Selected neurons (count)")
    return finish(figure, title, source, barmode="stack")


def draw_coactivation(rows: pd.DataFrame, fit: Mapping[str, float] | None, title: str, source: str) -> go.Figure:
    figure = make_subplots(1, 2, horizontal_spacing=0.12)
    for index, name in enumerate(("within", "across")):
        add_curve(figure, rows, "layer", name, f"{name} roles", series_colour(index), band=None, row=1, col=1)
    cell: dict[str, Any] = {"row": 1, "col": 2}
    figure.add_scatter(
        x=rows["depth"],
        y=rows["delta"],
        error_y=error_bars(rows, "delta"),
        mode="markers",
        name="within − across",
        marker_color=series_colour(2),
        **cell,
    )
    if fit:
        depth = np.linspace(rows["depth"].min(), 1, 40)
        curve = pd.DataFrame({"depth": depth, "delta": fit["alpha"] * depth ** fit["beta"]})
        name = f"fit: α {fit['alpha']:.2f}, β {fit['beta']:.2f}"
        add_curve(figure, curve, "depth", "delta", name, GREY, band=None, dash="dash", **cell)
    figure.update_xaxes(title=BLOCK, dtick=max(1, len(rows) // 8), col=1)
    figure.update_xaxes(title="Relative depth (l / L)", col=2)
    figure.update_yaxes(title="Mean correlation (Pearson ρ)", col=1)
    figure.update_yaxes(title="Δρ, with 95% interval", col=2)
    return finish(figure, title, source)


def draw_geometry(points: pd.DataFrame, by: str, variance: tuple[float, float], title: str, source: str) -> go.Figure:
    """`by` is "role" or "raw_role". Raw labels keep their role's colour, and differ in shape."""
    figure = make_subplots(1, 2, horizontal_spacing=0.09)
    for index, name in enumerate(points[by].value_counts().index):
        group = points[points[by] == name]
        role = group["role"].iloc[0]
        hover = (
            [
                f"{label(row.sentence, 60)}<br><i>{label(row.question, 60)}</i><br><b>{label(row.answer, 60)}</b>"
                for row in group.itertuples()
            ]
            if "sentence" in group
            else None
        )
        marker = {
            "color": role_colour(role),
            "size": 6,
            "opacity": 0.75,
            "symbol": SYMBOLS[index % len(SYMBOLS)],
        }
        for column, axes in enumerate(("pc", "tsne"), 1):
            figure.add_scatter(
                x=group[f"{axes}1"],
                y=group[f"{axes}2"],
                mode="markers",
                marker=marker,
                name=label(name),
                legendgroup=label(name),
                showlegend=column == 1,
                hovertext=hover,
                hoverinfo="text+name",
                row=1,
                col=column,
            )
    figure.update_xaxes(title=f"First principal component ({variance[0]:.1f}% of variance)", col=1)
    figure.update_yaxes(title=f"Second principal component ({variance[1]:.1f}%)", col=1)
    figure.update_xaxes(title="t-SNE 1 (no unit)", showticklabels=False, col=2)
    figure.update_yaxes(title="t-SNE 2 (no unit)", showticklabels=False, col=2)
    return finish(figure, title, source, height=560, legend={"itemsizing": "constant"})
