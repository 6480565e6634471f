"""Figures of training runs and of emergence."""

from collections.abc import Mapping

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.support.text import label

from .style import F1, GREY, add_curve, error_bars, finish, series_colour

HELD_OUT_AXES = {"perplexity": "Held-out perplexity", "f1": f"Held-out {F1}", "accuracy": "Held-out accuracy (%)"}


def draw_training(curve: pd.DataFrame, epochs: pd.DataFrame, title: str, source: str) -> go.Figure:
    measure = next(name for name in HELD_OUT_AXES if name in epochs)
    figure = make_subplots(1, 2, horizontal_spacing=0.11)
    add_curve(figure, curve, "step", "loss", "training", series_colour(0), band=None, row=1, col=1)
    add_curve(figure, epochs, "epoch", measure, "held out", series_colour(1), band=None, row=1, col=2)
    figure.update_xaxes(title="Step", col=1)
    figure.update_xaxes(title="Epoch", dtick=max(1, len(epochs) // 8), col=2)
    figure.update_yaxes(title="Training loss (nats)", col=1)
    figure.update_yaxes(title=HELD_OUT_AXES[measure], col=2)
    return finish(figure, title, source, showlegend=False)


def add_floors(figure: go.Figure, floors: Mapping[str, float], x: list[object]) -> None:
    for (name, f1), dash in zip(floors.items(), ("dot", "dash", "dashdot"), strict=False):
        figure.add_scatter(
            x=x,
            y=[f1] * len(x),
            mode="lines",
            name=f"no model: {label(name)}",
            line={"color": GREY, "dash": dash, "width": 1.3},
            yhoverformat=".1f",
        )


def draw_regimes(
    regimes: pd.DataFrame, runs: pd.DataFrame, floors: Mapping[str, float], title: str, source: str
) -> go.Figure:
    figure, places = go.Figure(), {name: index for index, name in enumerate(regimes["regime"])}
    figure.add_bar(
        x=list(places.values()),
        y=regimes["f1"],
        error_y=error_bars(regimes, "f1"),
        marker_color=series_colour(7),
        name="mean, with 95% interval over seeds",
        yhoverformat=".1f",
    )
    figure.add_scatter(
        x=runs["regime"].map(places) + 0.15,
        y=runs["f1"],
        mode="markers",
        marker={"color": series_colour(0), "size": 6},
        name="a seed",
        yhoverformat=".1f",
    )
    add_floors(figure, floors, [-0.5, len(places) - 0.5])
    figure.update_xaxes(title="Regime", tickvals=list(places.values()), ticktext=[label(name, 12) for name in places])
    figure.update_yaxes(title=F1)
    return finish(figure, title, source)
