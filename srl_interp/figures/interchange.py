"""The figure of a search for the subspace that swaps two roles."""

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from .style import GREY, add_curve, finish, series_colour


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
        for value, label, dash in (
            ("random", "random subspace", "dash"),
            ("twin", f"untrained model, rank {rank}", "dot"),
        ):
            add_curve(
                figure, own, "layer", value, label, GREY, band=None, dash=dash, legend=column == 1, row=1, col=column
            )
    figure.update_xaxes(title="Layer of the exchange", dtick=1)
    figure.update_yaxes(range=[0, 1.02])
    figure.update_yaxes(title="Interchange accuracy (share)", col=1)
    return finish(figure, title, source)
