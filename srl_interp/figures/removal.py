"""Figures of ablations."""

from collections.abc import Mapping

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.support.text import label

from .style import GREY, error_bars, finish, role_colour


def draw_ablation(
    groups: pd.DataFrame,
    controls: pd.DataFrame,
    floors: Mapping[str, float],
    role: str,
    noun: str,
    level: str,
    axes: Mapping[str, str],
    title: str,
    source: str,
) -> go.Figure:
    """The readout beside its floors, then the effect beside those of the random sets.

    `level` is the title of the first axis, and `axes` has the titles of the others by the prefix of their columns.
    """
    figure = make_subplots(1, 3, horizontal_spacing=0.09, column_widths=[0.38, 0.31, 0.31])
    colour, own = role_colour(role), groups.iloc[0]
    heights = [*floors.values(), own["baseline"], own["ablated"]]
    figure.add_bar(
        x=[*(label(f"no model: {name}", 10) for name in floors), "intact", "ablated"],
        y=heights,
        text=[f"{height:.1f}" for height in heights],
        textposition="outside",
        cliponaxis=False,
        marker={"color": ["#C8C8C8"] * len(floors) + [colour] * 2, "opacity": [1] * (len(floors) + 1) + [0.55]},
        hovertemplate="%{y:.1f}<extra></extra>",
        showlegend=False,
    )
    figure.update_yaxes(title=label(f"{role}: {level}"), col=1)
    figure.update_xaxes(title="Readout", tickangle=0, tickfont={"size": 11}, col=1)
    shown = groups[groups["group"].isin([role, "other roles"])]
    places = {name: index for index, name in enumerate(shown["group"])}
    for column, (prefix, axis) in enumerate(axes.items(), 2):
        cell = {"row": 1, "col": column, "showlegend": column == 2, "mode": "markers", "yhoverformat": ".3~f"}
        figure.add_scatter(
            x=[places[name] - 0.12 for name in shown["group"]],
            y=shown[f"{prefix}delta"],
            error_y=error_bars(shown, f"{prefix}delta", f"{prefix}low", f"{prefix}high"),
            marker={"color": colour, "size": 11},
            name=label(f"{role} {noun}, with interval"),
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
        figure.update_yaxes(title=axis, rangemode="tozero", zerolinecolor=GREY, zerolinewidth=1, col=column)
        figure.update_xaxes(
            title="Questions scored",
            tickvals=list(places.values()),
            ticktext=[label(name) for name in places],
            range=[-0.5, len(places) - 0.5],
            showgrid=False,
            zeroline=False,
            col=column,
        )
    return finish(figure, title, source, height=520, legend={"orientation": "h", "y": 1.1, "x": 1, "xanchor": "right"})
