"""The figures of ablations: first those of a single one, then those of many, by role, by dose and by component."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.results.plots import (
    GREY,
    add_curve,
    add_heatmap,
    cell_number,
    error_bars,
    finish,
    role_colour,
    series_colour,
)
from srl_interp.support.text import label

_LEGEND_BELOW = {"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom", "x": 0.5, "xanchor": "center"}
_BASELINE_COLOUR = "#C8C8C8"
_ROW_HEIGHT = 26
_PANEL_GAP = 70


# One ablation.


@dataclass(frozen=True, kw_only=True)
class Captions:
    """What the figures of one ablation call things.

    Attributes:
        noun: What was ablated, such as "neurons".
        score_axis: The title of an axis that shows the score.
        beyond_axis: The title of an axis that shows an effect beyond that of the random sets.
    """

    title: str
    source: str
    role: str
    noun: str
    score_axis: str
    beyond_axis: str


def draw_ablation(panels: Mapping[str, pd.DataFrame], scores: Mapping[str, float], captions: Captions) -> go.Figure:
    """What the printed result shows: the changes, and under them the intact and ablated scores beside the baselines.

    Args:
        panels: The rows of changes in each panel, by the title of its axis.
        scores: The scores by name, of which the first two are the intact and the ablated one.
    """
    row_counts = [len(rows) + 1 for rows in (*panels.values(), scores)]
    height = _ROW_HEIGHT * sum(row_counts) + _PANEL_GAP * len(panels)
    figure = make_subplots(len(row_counts), 1, row_heights=row_counts, vertical_spacing=_PANEL_GAP / height)

    for panel, (axis, rows) in enumerate(panels.items(), 1):
        _add_changes(figure, rows, captions, panel)
        figure.update_xaxes(title=label(axis), row=panel)
        figure.update_yaxes(title="Scored on", row=panel)

    names = [label(name, 24) for name in scores]
    colours = [role_colour(captions.role)] * 2 + [_BASELINE_COLOUR] * (len(scores) - 2)
    _add_score_bars(figure, names, list(scores.values()), colours, captions, panel=len(row_counts))

    finish(figure, captions.title, captions.source, height=height + 210, showlegend=True, legend=_LEGEND_BELOW)
    return figure.update_layout(margin_b=95)


def draw_baselines(baselines: Mapping[str, float], intact: float, ablated: float, captions: Captions) -> go.Figure:
    """The score with and without the target, beside those that need no trained model."""
    names = [*(label(name) for name in baselines), "intact", "ablated"]
    scores = [*baselines.values(), intact, ablated]
    colours = [_BASELINE_COLOUR] * len(baselines) + [role_colour(captions.role)] * 2

    figure = make_subplots()
    _add_score_bars(figure, names, scores, colours, captions, panel=1)
    return finish(figure, captions.title, captions.source)


def draw_margins(rows: pd.DataFrame, captions: Captions) -> go.Figure:
    """The change in the margin in each function, and in the unrelated contrast, each as a share of what it was."""
    to_percent = 100 / rows["baseline"].where(rows["baseline"] > 0)
    shares = rows[["beyond", "beyond_low", "beyond_high"]].astype(float).mul(to_percent, axis=0)
    names = [label(name, 14) for name in rows["contrast"]]
    colour = role_colour(captions.role)

    figure = make_subplots()
    _add_effects_beyond(figure, shares, names, [colour, colour, GREY])
    figure.update_xaxes(title="Contrast")
    figure.update_yaxes(title="Change beyond random sets (%)")
    return finish(figure, captions.title, captions.source)


def draw_cells(cells: pd.DataFrame, captions: Captions) -> go.Figure:
    """In each cell of role × function, the intact score beside its baselines, and the effect beyond the controls'."""
    names = [f"{label(row.role, 12)}<br>{row.function}" for row in cells.itertuples()]
    colours = [role_colour(role) for role in cells["role"]]
    figure = make_subplots(1, 2, horizontal_spacing=0.12)

    figure.add_bar(x=names, y=cells["baseline"], marker_color=colours, showlegend=False, yhoverformat=".1f")
    baselines = [("twin", "untrained model", "x", 9), ("floor", "no-model baseline", "line-ew-open", 26)]
    for column, name, symbol, size in baselines:
        if cells[column].notna().all():
            marker = {"color": "#222", "symbol": symbol, "size": size}
            figure.add_scatter(x=names, y=cells[column], mode="markers", marker=marker, name=name)
    _add_effects_beyond(figure, cells, names, colours, panel=2)

    figure.update_xaxes(title=label(f"Role and function, in {cells['corpus'][0]}"), tickangle=0)
    figure.update_yaxes(title=label(captions.score_axis), col=1)
    figure.update_yaxes(title=captions.beyond_axis, col=2)
    return finish(figure, captions.title, captions.source, legend=_LEGEND_BELOW)


def draw_groups(rows: pd.DataFrame, column: str, captions: Captions) -> go.Figure:
    """The effect beyond the controls', for each value of a column."""
    names = [label(name, 14) for name in rows["group"]]

    figure = make_subplots()
    _add_effects_beyond(figure, rows, names, [role_colour(captions.role)] * len(rows))
    figure.update_xaxes(title=label(column))
    figure.update_yaxes(title=captions.beyond_axis)
    return finish(figure, captions.title, captions.source)


def _add_changes(figure: go.Figure, rows: pd.DataFrame, captions: Captions, panel: int) -> None:
    """A row for each `name`: its `delta` from `low` to `high`, beside its `control_delta` and `plain_mean_delta`."""
    places = np.arange(len(rows))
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
                row=panel,
                col=1,
            )

    names = [label(name, 24) for name in rows["name"]]
    figure.update_yaxes(tickvals=places, ticktext=names, range=[len(rows) - 0.5, -0.5], zeroline=False, row=panel)
    figure.update_xaxes(rangemode="tozero", zerolinecolor=GREY, zerolinewidth=1, row=panel)


def _add_score_bars(
    figure: go.Figure, names: list[str], scores: list[float], colours: list[str], captions: Captions, *, panel: int
) -> None:
    figure.add_bar(
        y=names,
        x=scores,
        orientation="h",
        text=[f"{score:.1f}" for score in scores],
        textposition="outside",
        cliponaxis=False,
        marker={"color": colours},
        hovertemplate="%{x:.1f}<extra></extra>",
        showlegend=False,
        row=panel,
        col=1,
    )
    room_for_numbers = [0, 1.15 * max(scores)] if min(scores) > 0 else None
    figure.update_xaxes(title=label(f"{captions.role}: {captions.score_axis}"), range=room_for_numbers, row=panel)
    figure.update_yaxes(title="Scored by", autorange="reversed", row=panel)


def _add_effects_beyond(
    figure: go.Figure, rows: pd.DataFrame, names: list[str], colours: list[str], *, panel: int = 1
) -> None:
    """A point for each row's `beyond`, with its interval."""
    places = list(range(len(rows)))
    figure.add_scatter(
        x=places,
        y=rows["beyond"],
        error_y=error_bars(rows, "beyond", "beyond_low", "beyond_high", color="#333"),
        mode="markers",
        marker={"color": colours, "size": 11},
        hovertemplate="%{y:.3f}<extra></extra>",
        showlegend=False,
        row=1,
        col=panel,
    )
    figure.update_xaxes(
        tickvals=places, ticktext=names, range=[-0.5, len(rows) - 0.5], showgrid=False, zeroline=False, col=panel
    )
    figure.update_yaxes(rangemode="tozero", zerolinecolor=GREY, zerolinewidth=1, col=panel)


# Many ablations. A measure is named by the prefix of its columns: "log_prob_", or none for F1.


def draw_matrix(rows: pd.DataFrame, noun: str, prefix: str, axis: str, title: str, source: str) -> go.Figure:
    """A heat map of the roles ablated against the roles scored."""
    digits = 3 if prefix else 1
    grid, text = _effect_grid(rows, prefix, index="ablated_role", columns="scored_role", digits=digits)

    figure = go.Figure()
    add_heatmap(figure, grid, axis, signed=True, text=text)
    figure.update_xaxes(title="Questions scored (* the interval excludes zero)")
    figure.update_yaxes(title=f"{noun.capitalize()} ablated")
    return finish(figure, title, source, height=500)


def draw_dose(
    rows: pd.DataFrame, role: str, noun: str, dose: str, axes: Mapping[str, str], title: str, source: str
) -> go.Figure:
    """The effect against the amount that is ablated, beside that of random sets.

    Args:
        dose: How the amount is given: as a "count" or in "percent".
        axes: The title of each panel's axis, by the prefix of its measure.
    """
    rows = rows.assign(percent=100 * rows["fraction"])
    figure = make_subplots(1, 2, horizontal_spacing=0.11)

    for panel, (prefix, axis) in enumerate(axes.items(), 1):
        add_curve(
            figure,
            rows,
            x=dose,
            y=f"{prefix}delta",
            name=f"{role} {noun}",
            colour=role_colour(role),
            band=(f"{prefix}low", f"{prefix}high"),
            legend=panel == 1,
            row=1,
            col=panel,
        )
        add_curve(
            figure,
            rows,
            x=dose,
            y=f"{prefix}control_delta",
            name="matched random",
            colour=GREY,
            band=None,
            dash="dash",
            legend=panel == 1,
            row=1,
            col=panel,
        )
        figure.update_yaxes(title=axis, col=panel)

    unit = "count" if dose == "count" else "% of those below the layer read"
    ticks = [f"{value:.0f}" if value >= 10 else f"{value:.2g}" for value in rows[dose]]
    figure.update_xaxes(title=f"{noun.capitalize()} ablated ({unit})", type="log", tickvals=rows[dose], ticktext=ticks)
    return finish(figure, title, source, height=500)


def draw_circuit(rows: pd.DataFrame, role: str, axis: str, title: str, source: str) -> go.Figure:
    """Each component's effect: a heat map for heads, and bars for attention layers and MLPs."""
    figure = go.Figure()
    if (rows["unit"] == "head").all():
        grid, text = _effect_grid(rows, "", index="layer", columns="head", digits=1)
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
    """A panel for each measure, with the difference between two ablations."""
    figure = make_subplots(1, len(rows), horizontal_spacing=0.1)
    for panel, (measure, row) in enumerate(rows.groupby("measure", sort=False), 1):
        figure.add_scatter(
            x=[""],
            y=row["difference"],
            error_y=error_bars(row, "difference"),
            mode="markers",
            marker={"size": 11, "color": series_colour(0)},
            cliponaxis=False,
            row=1,
            col=panel,
        )
        figure.update_yaxes(title=label(f"{measure}, a − b", 34), rangemode="tozero", zerolinecolor=GREY, col=panel)
    figure.update_xaxes(title="Paired difference, with 95% interval")
    return finish(figure, title, source, showlegend=False)


def _effect_grid(
    rows: pd.DataFrame, prefix: str, *, index: str, columns: str, digits: int
) -> tuple[pd.DataFrame, list[list[str]]]:
    """A grid of effects, and each cell's text, which has a star if the corrected interval excludes zero."""
    effect = f"{prefix}delta"
    is_clear = (rows[f"{prefix}low"].astype(float) > 0) | (rows[f"{prefix}high"].astype(float) < 0)
    texts = rows[effect].map(lambda value: cell_number(value, digits)) + is_clear.map({True: "*", False: ""})

    grids = rows.assign(text=texts).pivot(index=index, columns=columns, values=[effect, "text"])
    # Pivoting sorts the rows and columns, so their first order is put back.
    order = rows[index].unique(), rows[columns].unique()
    return grids[effect].loc[order].astype(float), grids["text"].loc[order].to_numpy().tolist()
