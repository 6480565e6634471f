"""The state of a sweep's cells."""

import pandas as pd
import plotly.graph_objects as go

from .style import finish


def draw_status(cells: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    for status, colour in {"done": "#332288", "failed": "#CC6677", "pending": "#BBBBBB"}.items():
        counts = cells[cells["status"] == status]["verb"].value_counts()
        figure.add_bar(x=counts.index, y=counts, name=status, marker_color=colour)
    figure.update_xaxes(title="Verb")
    figure.update_yaxes(title="Cells (count)")
    return finish(figure, title, source, height=340, barmode="stack")
