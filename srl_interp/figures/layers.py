"""Figures along a model's depth: probes, similarity and patching."""

import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from srl_interp.support.text import label

from .style import GREY, add_curve, add_heatmap, finish, number, role_colour, series_colour

LAYER = "Layer (0 is the embeddings)"
TWIN = "untrained twin"


def _shades(count: int) -> list[str]:
    return list(sample_colorscale("Viridis", [0.88 * (1 - index / max(count - 1, 1)) for index in range(count)]))


def draw_probes(rows: pd.DataFrame, floors: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """A panel for each role: the model, its untrained twin, and the highest no-model floor."""
    roles, models = list(rows["role"].unique()), [name for name in rows["model"].unique() if name != TWIN]
    columns = min(4, len(roles))
    height = -(-len(roles) // columns)
    titles = ["all roles" if role == "all" else label(role) for role in roles]
    figure = make_subplots(height, columns, subplot_titles=titles, shared_yaxes="all", vertical_spacing=0.36 / height)
    shades = _shades(len(models)) if len(models) > 2 else [series_colour(index) for index in range(2)]
    for index, role in enumerate(roles):
        cell = {"row": index // columns + 1, "col": index % columns + 1}
        for name, curve in rows[rows["role"] == role].groupby("model", sort=False):
            twin = name == TWIN
            colour = GREY if twin else role_colour(role) if len(models) == 1 else shades[models.index(name)]
            band = ("low", "high") if len(models) <= 2 else None
            dash = "dash" if twin else "solid"
            add_curve(
                figure, curve, "layer", "score", str(name), colour, band=band, dash=dash, legend=not index, **cell
            )
        floor = pd.DataFrame(
            {"layer": [0, rows["layer"].max()], "score": floors[floors["role"] == role]["score"].max()}
        )
        add_curve(
            figure, floor, "layer", "score", "no-model floor", "#222", band=None, dash="dot", legend=not index, **cell
        )
    figure.update_xaxes(dtick=max(1, round(rows["layer"].max() / 6)))
    figure.update_xaxes(title=LAYER, title_font_size=12, row=height)
    figure.update_yaxes(title=axis, col=1)
    return finish(figure, title, source, height=230 + 230 * height, legend={"orientation": "h", "y": -0.32 / height})


def draw_along_run(
    rows: pd.DataFrame, value: str, axis: str, title: str, source: str, floor: float | None = None
) -> go.Figure:
    """A line for each layer, over checkpoints. Deeper layers are darker. Only the highest line has its interval."""
    figure, highest = go.Figure(), rows.groupby("layer")[value].mean().idxmax()
    for (layer, curve), colour in zip(rows.groupby("layer"), _shades(rows["layer"].nunique()), strict=True):
        band = ("low", "high") if layer == highest and "low" in rows else None
        add_curve(
            figure,
            curve,
            "checkpoint",
            value,
            f"layer {layer}, with interval" if band else f"layer {layer}",
            colour,
            band=band,
        )
    if floor is not None:
        level = pd.DataFrame({"checkpoint": rows["checkpoint"].unique(), value: floor})
        add_curve(figure, level, "checkpoint", value, "no-model floor", "#222", band=None, dash="dot")
    figure.update_xaxes(title="Checkpoint (training step or revision)")
    figure.update_yaxes(title=axis)
    return finish(figure, title, source)


def _cells(grid: pd.DataFrame, pattern: str) -> list[list[str]] | None:
    return [[pattern.format(value) for value in row] for row in grid.to_numpy()] if grid.shape[1] <= 14 else None


def draw_similarity(rows: pd.DataFrame, names: tuple[str, str], axis: str, title: str, source: str) -> go.Figure:
    figure, grid = go.Figure(), rows.pivot(index="layer", columns="other_layer", values="cka")
    add_heatmap(figure, grid, axis, signed=False, text=_cells(grid, "{:.2f}"), cmin=0, cmax=1)
    figure.update_yaxes(title=f"Layer of {label(names[0])}")
    figure.update_xaxes(title=f"Layer of {label(names[1])}")
    return finish(figure, title, source, height=540)


def draw_patching(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    order = list(rows["region"].unique())
    grids = {name: rows.pivot(index="layer", columns="region", values=name)[order] for name in ("shift", "low", "high")}
    text = [
        [
            "0" if {value, low, high} == {"0"} else f"<b>{value}</b><br>[{low},<br>{high}]"
            for value, low, high in zip(*row, strict=True)
        ]
        for row in zip(*(grid.astype(float).map(number, digits=2).to_numpy() for grid in grids.values()), strict=True)
    ]
    add_heatmap(figure, grids["shift"], "Shift toward the other answer (nats)", signed=True, text=text)
    figure.update_xaxes(title="Positions patched")
    figure.update_yaxes(title=LAYER)
    return finish(figure, title, source, height=max(460, 220 + 58 * len(text)))
