"""A sweep's cells: their state, and their measures against size and training step."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.support.text import label

from .style import GREY, error_bars, finish, series_colour


def draw_status(cells: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    for status, colour in {"done": "#332288", "failed": "#CC6677", "pending": "#BBBBBB"}.items():
        counts = cells[cells["status"] == status]["verb"].value_counts()
        figure.add_bar(x=counts.index, y=counts, name=status, marker_color=colour)
    figure.update_xaxes(title="Verb")
    figure.update_yaxes(title="Cells (count)")
    return finish(figure, title, source, height=340, barmode="stack")


def _add_curve(figure: go.Figure, curve: pd.DataFrame, measure: str, x: pd.Series, **style: Any) -> None:
    bounded = f"{measure}_low" in curve
    figure.add_scatter(
        x=x.clip(lower=1),
        y=curve[measure],
        error_y=error_bars(curve, measure, f"{measure}_low", f"{measure}_high") if bounded else None,
        mode="lines+markers" if x.is_unique else "markers",
        hovertext=[label(model) for model in curve["model"]],
        **style,
    )


def draw_trend(rows: pd.DataFrame, measure: str, by: str, title: str, source: str) -> go.Figure:
    """A measure against "parameters" or "step", with a line for each value of the column `line`.

    A row without a step is the final model. Its step is not known, so it stands at the end, after a dotted line.
    """
    figure, end = go.Figure(), 10 * max(rows[by].max(), 1)
    for index, (name, curve) in enumerate(rows.sort_values(by).groupby("line")):
        numbered, final = curve.dropna(subset=by), curve[curve[by].isna()]
        colour, legend = series_colour(index), {"name": label(name, 40), "legendgroup": str(index)}
        _add_curve(figure, numbered, measure, numbered[by], line={"color": colour}, **legend)
        if len(final):
            last = pd.concat([numbered.tail(1), final])
            dotted = {"color": colour, "dash": "dot"}
            _add_curve(figure, last, measure, last[by].fillna(end), line=dotted, showlegend=numbered.empty, **legend)

    figure.update_xaxes(title={"parameters": "Parameters (count)", "step": "Training step"}[by], type="log")
    if rows[by].isna().any():
        ticks = [10**power for power in range(len(str(int(end))) - 1)]
        figure.update_xaxes(tickvals=[*ticks, end], ticktext=[*(f"{tick:,}" for tick in ticks), "final"])
    figure.update_yaxes(title=label(measure.replace("_", " ").capitalize()), zerolinecolor=GREY)
    return finish(figure, title, source, showlegend=True)


def _label_places(x: pd.Series, y: pd.Series) -> pd.Series:
    """A label stands to the top right of its point, unless another point is just to the right."""
    across, up = (values.to_numpy(float) / ((values.max() - values.min()) or 1) for values in (x, y))
    ahead, above = across - across[:, None], up - up[:, None]
    crowded = ((ahead > 0) & (ahead < 0.06) & (abs(above) < 0.1)).any(axis=1)
    return pd.Series(["bottom left" if near else "top right" for near in crowded], index=x.index)


def draw_decoded_against_used(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """Each model's role score against how far its readout is above its strongest baseline."""
    figure, places = go.Figure(), _label_places(rows["decoded"], rows["role_score"])
    for index, (family, models) in enumerate(rows.groupby("family")):
        figure.add_scatter(
            x=models["decoded"],
            y=models["role_score"],
            error_y=error_bars(models, "role_score", "role_score_low", "role_score_high"),
            mode="markers+text",
            text=[label(point) for point in models["point"]],
            textposition=list(places[models.index]),
            textfont={"size": 10},
            cliponaxis=False,
            name=label(family),
            marker={"color": series_colour(index), "size": 10},
        )
    figure.update_xaxes(title="Decoded: the readout's lead over its strongest baseline (F1 points)", zerolinecolor=GREY)
    figure.update_yaxes(title="Used: the role score", zerolinecolor=GREY)
    return finish(figure, title, source, height=560, meta={"width": "text"})
