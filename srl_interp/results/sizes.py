"""Results of several models, side by side by size."""

from collections.abc import Iterator, Sequence

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.sizes import draw_by_size
from srl_interp.figures.style import DELTA_F1, F1

from .ablation import Ablation
from .base import Result
from .effects import Circuit
from .layers import LayerProbes
from .provenance import is_published, named_revision
from .training import Emergence

Point = tuple[tuple[str, str], str, float | None, tuple[float | None, float | None] | None]
"""The figure's title and axis, the series, the value and its interval."""
_BESIDE_THE_EFFECT = ("others", "controls", "margin", "seeds")
_USUAL_LABELS = {"paper": "propbank", "standard": "slots", "crossed": "slots"}


def _points(result: Result) -> Iterator[Point]:
    if isinstance(result, Ablation):
        way = "Retrain ablation" if result.settings.get("retrain") else "Ablation"
        if result.measures[0].name != "f1" or result.verdict.noun != "neurons":
            return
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


def _traits(result: Result) -> dict[str, str]:
    """What must be equal for a line to join two results: all but the model's size and the sample's."""
    settings, model = result.settings, result.settings["model"]
    changes = {key: value for key, value in settings["protocol_changes"].items() if key not in _BESIDE_THE_EFFECT}
    traits = {
        "family": model.get("family") and (model["family"] if is_published(model) else f"local {model['family']}"),
        "revision": named_revision(model),
        "data": settings["data"]["name"],
        "labels": (labels := settings["data"].get("labels")) != _USUAL_LABELS.get(settings["protocol"]["name"])
        and labels,
        "score_on": settings.get("score_on") and f"scored on {settings['score_on']['name']}",
        "neurons": settings.get("neurons") and "given neurons",
        "train_embeddings": settings.get("train_embeddings") and "trained embeddings",
        "checkpoints": settings.get("checkpoints") and "last checkpoint",
        "after": "after" in settings.get("models", ()) and "after training",
        **{key: settings.get(key) for key in ("split", "select", "unit")},
        **{key: f"{key}={value}" for key, value in changes.items()},
        **{key: f"{key} {settings[key]}" for key in ("seed", "count") if settings.get(key) is not None},
        # The concentration ratio's bias depends on the number of questions.
        "limit": isinstance(result, Circuit) and settings["limit"] and f"limit {settings['limit']}",
    }
    return {key: value for key, value in traits.items() if value}


def _groups(traits: Sequence[dict[str, str]]) -> list[str]:
    """A name for each result, from the traits in which the results differ."""
    varied = {key for own in traits for key in own if any(other.get(key) != own[key] for other in traits)}
    return [", ".join(value for key, value in own.items() if key in varied) for own in traits]


def draw_sizes(results: Sequence[Result]) -> list[go.Figure]:
    """A figure for each kind of result and protocol that comes from models of at least two sizes."""
    rows = pd.DataFrame(
        {
            "figure": figure,
            "series": series,
            "traits": _traits(result),
            "protocol": result.settings["protocol"]["name"],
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
    return [
        draw_by_size(part.assign(group=_groups(list(part["traits"]))), axis, f"{title}, {protocol} protocol")
        for ((title, axis), protocol), part in (rows.groupby(["figure", "protocol"], sort=False) if len(rows) else [])
        if part["parameters"].nunique() > 1
    ]
