"""Figures of ablations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.support.text import label

from .style import GREY, error_bars, finish, role_colour


@dataclass(frozen=True)
class Captions:
    """What a figure calls things. `changes` has an axis title for each prefix of the effects' columns."""

    role: str
    noun: str
    level: str
    changes: Mapping[str, str]
    beyond: str
    others: str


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


def _add_cells(figure: go.Figure, cells: pd.DataFrame, captions: Captions) -> None:
    names = [f"{label(row.role, 12)}<br>{row.function}" for row in cells.itertuples()]
    colours, axis = [role_colour(role) for role in cells["role"]], label(f"Role and function, in {cells['corpus'][0]}")
    figure.add_bar(
        x=names, y=cells["baseline"], marker_color=colours, showlegend=False, yhoverformat=".1f", row=2, col=1
    )
    for column, name, symbol in (("twin", "untrained model", "x"), ("floor", "no-model floor", "line-ew-open")):
        if cells[column].notna().all():
            marker = {"color": "#222", "symbol": symbol, "size": 9 if column == "twin" else 26}
            figure.add_scatter(x=names, y=cells[column], mode="markers", marker=marker, name=name, row=2, col=1)
    _add_beyond(figure, cells, names, colours, row=2, col=2)
    figure.update_xaxes(title=axis, tickangle=0, row=2)
    figure.update_yaxes(title=label(captions.level), row=2, col=1)
    figure.update_yaxes(title=captions.beyond, row=2, col=2)


def draw_groups(rows: pd.DataFrame, column: str, captions: Captions, title: str, source: str) -> go.Figure:
    """The effect beyond the controls', for each value of a column."""
    figure = make_subplots()
    _add_beyond(figure, rows, [label(name, 14) for name in rows["group"]], [role_colour(captions.role)] * len(rows))
    figure.update_xaxes(title=label(column))
    figure.update_yaxes(title=captions.beyond)
    return finish(figure, title, source)


def draw_ablation(
    groups: pd.DataFrame,
    controls: pd.DataFrame,
    cells: pd.DataFrame | None,
    floors: Mapping[str, float],
    captions: Captions,
    title: str,
    source: str,
) -> go.Figure:
    """The readout beside its baselines, and the effect beside the random sets'. Below, both for each of the cells."""
    specs: list[Any] = [[{}, {}, {}], *([] if cells is None else [[{}, {"colspan": 2}, None]])]
    widths, role = [0.44, 0.28, 0.28], captions.role
    figure = make_subplots(
        len(specs), 3, specs=specs, horizontal_spacing=0.09, vertical_spacing=0.2, column_widths=widths
    )
    colour, own = role_colour(role), groups.iloc[0]
    heights = [*floors.values(), own["baseline"], own["ablated"]]
    figure.add_bar(
        x=[*(label(name, 9) for name in floors), "intact", "ablated"],
        y=heights,
        text=[f"{height:.1f}" for height in heights],
        textposition="outside",
        cliponaxis=False,
        marker={"color": ["#C8C8C8"] * len(floors) + [colour] * 2, "opacity": [1] * (len(floors) + 1) + [0.55]},
        hovertemplate="%{y:.1f}<extra></extra>",
        showlegend=False,
    )
    figure.update_yaxes(title=label(f"{role}: {captions.level}"), row=1, col=1)
    figure.update_xaxes(title="Readout", tickangle=0, tickfont={"size": 10}, row=1, col=1)
    shown = groups[groups["group"].isin([role, captions.others])]
    places = {name: index for index, name in enumerate(shown["group"])}
    for column, (prefix, axis) in enumerate(captions.changes.items(), 2):
        cell = {"row": 1, "col": column, "showlegend": column == 2, "mode": "markers", "yhoverformat": ".3~f"}
        figure.add_scatter(
            x=[places[name] - 0.12 for name in shown["group"]],
            y=shown[f"{prefix}delta"],
            error_y=error_bars(shown, f"{prefix}delta", f"{prefix}low", f"{prefix}high"),
            marker={"color": colour, "size": 11},
            name=label(f"{role} {captions.noun}, with interval"),
            hoverinfo="y",
            **cell,
        )
        if len(controls):
            figure.add_scatter(
                x=[places[name] + 0.12 for name in controls["group"]],
                y=controls[f"{prefix}delta"],
                marker={"color": GREY, "size": 7, "symbol": "circle-open"},
                name="a matched random set",
                hoverinfo="y",
                **cell,
            )
        figure.update_yaxes(
            title=label(axis, 28), rangemode="tozero", zerolinecolor=GREY, zerolinewidth=1, row=1, col=column
        )
        figure.update_xaxes(
            title="Questions scored",
            tickvals=list(places.values()),
            ticktext=[label(name) for name in places],
            range=[-0.5, len(places) - 0.5],
            showgrid=False,
            zeroline=False,
            row=1,
            col=column,
        )
    if cells is not None:
        _add_cells(figure, cells, captions)
    legend = {"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom", "x": 0.5, "xanchor": "center"}
    return finish(figure, title, source, height=520 if cells is None else 800, legend=legend)
