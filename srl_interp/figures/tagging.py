"""The figure of a tagging: the tagger's roles against the corpus's own."""

import pandas as pd
import plotly.graph_objects as go

from .style import add_heatmap, finish


def draw_confusion(counts: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    shares = 100 * counts.div(counts.sum(axis=1), axis=0)
    add_heatmap(figure, shares, "Share of the row (%)", signed=False, text=counts.astype(str).to_numpy().tolist())
    figure.update_xaxes(title="The tagger's role (cells count questions)")
    figure.update_yaxes(title="The corpus's own role")
    return finish(figure, title, source)
