"""Results of several models, side by side by size."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.sizes import draw_by_size
from srl_interp.figures.style import DELTA_F1, F1

from .ablation import Ablation
from .base import Result
from .effects import Circuit
from .layers import LayerProbes
from .training import Emergence

Point = tuple[tuple[str, str], str, float | None, tuple[float | None, float | None] | None]
"""The figure's title and axis, the series, the value and its interval."""


def _points(result: Result) -> Iterator[Point]:
    if isinstance(result, Ablation):
        way = "Retrain ablation" if result.settings.get("retrain") else "Ablation"
        yield (f"{way} by model size", DELTA_F1), result.role, result.delta, result.interval
    elif isinstance(result, Circuit):
        axis = "Components for 80% (share of all)"
        yield ("Concentration by model size", axis), result.role, result.concentration, result.interval
    elif isinstance(result, LayerProbes):
        yield ("Best probing depth by model size", "Depth (share of the layers)"), "all", result.depth, None
    elif isinstance(result, Emergence):
        yield ("Emergence by model size", "Emergence score (ratio)"), "score", result.score, result.interval
        for row in result.to_frame().to_dict("records"):
            yield ("Regimes by model size", F1), row["regime"], row["f1"], (row["low"], row["high"])


def _group(settings: Any) -> str:
    """Lines join only results that differ in nothing but the model's size and the sample's."""
    scored = settings.get("score_on") and f"scored on {settings['score_on']['name']}"
    changes = (f"{key}={value}" for key, value in settings["protocol_changes"].items())
    options = (settings.get("select") != "pca" and settings.get("select"), settings.get("unit"))
    trained = settings.get("train_embeddings") and "trained embeddings"
    parts = (settings["model"].get("family"), settings["protocol"]["name"], *changes, *options, scored, trained)
    return ", ".join(filter(None, parts))


def draw_sizes(results: Sequence[Result]) -> list[go.Figure]:
    """A figure for each kind of result that comes from models of at least two sizes."""
    rows = pd.DataFrame(
        {
            "figure": figure,
            "series": series,
            "group": _group(result.settings),
            "data": result.settings["data"]["name"],
            "model": result.source,
            "parameters": result.settings["model"]["parameters"],
            "value": value,
            **dict(zip(("low", "high"), interval or (None, None), strict=True)),
        }
        for result in results
        for figure, series, value, interval in _points(result)
        if value is not None
    )
    if len(rows) and rows["data"].nunique() > 1:
        rows["group"] += ", " + rows["data"]
    groups = rows.groupby("figure", sort=False) if len(rows) else []
    return [draw_by_size(part, axis, title) for (title, axis), part in groups if part["parameters"].nunique() > 1]
