"""Figures along a model's depth: probes, similarity and patching.

Figures of selected neurons: where they are, how they fire together, and a layer's geometry.

The results of `probe_layers`, `cka` and `patch`.

The result of `find_neurons`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from srl_interp.results.base import Result
from srl_interp.results.plots import (
    GREY,
    SYMBOLS,
    add_curve,
    add_heatmap,
    error_bars,
    finish,
    role_colour,
    series_colour,
)
from srl_interp.results.wording import (
    bracket,
    inconclusive_lines,
    signed,
    with_range,
)
from srl_interp.support.text import label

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


BLOCK = "Block"


def draw_counts(counts: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    for role in counts:
        figure.add_bar(
            x=counts.index,
            y=counts[role],
            text=[str(count or "") for count in counts[role]],
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            name=label(role),
            marker_color=role_colour(str(role)),
        )
    figure.update_xaxes(title=BLOCK, dtick=1)
    figure.update_yaxes(title="Selected neurons (count)")
    return finish(figure, title, source, barmode="stack")


def draw_coactivation(rows: pd.DataFrame, fit: Mapping[str, float] | None, title: str, source: str) -> go.Figure:
    figure = make_subplots(1, 2, horizontal_spacing=0.12)
    for index, name in enumerate(("within", "across")):
        add_curve(figure, rows, "layer", name, f"{name} roles", series_colour(index), band=None, row=1, col=1)
    cell: dict[str, Any] = {"row": 1, "col": 2}
    figure.add_scatter(
        x=rows["depth"],
        y=rows["delta"],
        error_y=error_bars(rows, "delta"),
        mode="markers",
        name="within − across",
        marker_color=series_colour(2),
        **cell,
    )
    if fit:
        depth = np.linspace(rows["depth"].min(), 1, 40)
        curve = pd.DataFrame({"depth": depth, "delta": fit["alpha"] * depth ** fit["beta"]})
        name = f"fit: α {fit['alpha']:.2f}, β {fit['beta']:.2f}"
        add_curve(figure, curve, "depth", "delta", name, GREY, band=None, dash="dash", **cell)
    figure.update_xaxes(title=BLOCK, dtick=max(1, len(rows) // 8), col=1)
    figure.update_xaxes(title="Relative depth (l / L)", col=2)
    figure.update_yaxes(title="Mean correlation (Pearson ρ)", col=1)
    figure.update_yaxes(title="Δρ, with 95% interval", col=2)
    return finish(figure, title, source)


def draw_geometry(points: pd.DataFrame, by: str, variance: tuple[float, float], title: str, source: str) -> go.Figure:
    """`by` is "role" or "raw_role". Raw labels keep their role's colour, and differ in shape."""
    figure = make_subplots(1, 2, horizontal_spacing=0.09)
    for index, name in enumerate(points[by].value_counts().index):
        group = points[points[by] == name]
        role = group["role"].iloc[0]
        hover = (
            [
                f"{label(row.sentence, 60)}<br><i>{label(row.question, 60)}</i><br><b>{label(row.answer, 60)}</b>"
                for row in group.itertuples()
            ]
            if "sentence" in group
            else None
        )
        marker = {
            "color": role_colour(role),
            "size": 6,
            "opacity": 0.75,
            "symbol": SYMBOLS[index % len(SYMBOLS)],
        }
        for column, axes in enumerate(("pc", "tsne"), 1):
            figure.add_scatter(
                x=group[f"{axes}1"],
                y=group[f"{axes}2"],
                mode="markers",
                marker=marker,
                name=label(name),
                legendgroup=label(name),
                showlegend=column == 1,
                hovertext=hover,
                hoverinfo="text+name",
                row=1,
                col=column,
            )
    figure.update_xaxes(title=f"First principal component ({variance[0]:.1f}% of variance)", col=1)
    figure.update_yaxes(title=f"Second principal component ({variance[1]:.1f}%)", col=1)
    figure.update_xaxes(title="t-SNE 1 (no unit)", showticklabels=False, col=2)
    figure.update_yaxes(title="t-SNE 2 (no unit)", showticklabels=False, col=2)
    return finish(figure, title, source, height=560, legend={"itemsizing": "constant"})


@dataclass(frozen=True, kw_only=True, repr=False)
class LayerProbes(Result):
    """What `probe_layers` returns: how well each layer can be read.

    F1 by layer and role. `best_layer` is the last model's, over all roles, and `depth` is its share of the layers.
    `inconclusive` says why, if too few items were scored to judge by.

    Tables: "main" (a row for each model, layer and role; the role "all" pools them), "floors" and
    "examples". With `hold_out`, "transfer" has a row for each model, held-out value, layer and role, with the highest
    floor that was fitted without that value.
    """

    kind = "layer-probes"

    best_layer: int
    best_f1: float
    depth: float
    inconclusive: str | None = None

    @property
    def title(self) -> str:
        return "Probes by layer"

    def summary(self) -> pd.DataFrame:
        return self.to_frame().pivot_table(self.measures[0].name, ["model", "layer"], "role", sort=False).reset_index()

    def _peak(self, *, twin: bool) -> pd.Series:
        """The row of the best layer over all roles: the last model's, or the untrained one's."""
        rows = self.to_frame().query("role == 'all'")
        model = TWIN if twin else rows[rows["model"] != TWIN]["model"].iloc[-1]
        scores = rows[rows["model"] == model].rename(columns={self.measures[0].name: "score"})
        return scores.sort_values("score", ascending=False, kind="stable").iloc[0]

    def measured(self) -> dict[str, Any]:
        peak = self._peak(twin=False)
        return {"best_f1_low": peak["low"], "best_f1_high": peak["high"]}

    def _transfer_at_best(self) -> tuple[int, pd.DataFrame]:
        """The layer at which the last model transfers best on average, and each held-out value's scores there."""
        rows, name = self.to_frame("transfer").query("role == 'all'"), self.measures[0].name
        own = rows[rows["model"] == rows[rows["model"] != TWIN]["model"].iloc[-1]]
        layer = int(own.groupby("layer")[name].mean().idxmax())
        twin = rows[(rows["model"] == TWIN) & (rows["layer"] == layer)].set_index("held_out")[name]
        table = own[own["layer"] == layer][["held_out", "n", name, "low", "high", "floor"]]
        return layer, table.assign(twin=table["held_out"].map(twin)).dropna(axis=1, how="all")

    def more_tables(self) -> dict[str, pd.DataFrame]:
        if "transfer" not in self.tables:
            return {}
        layer, table = self._transfer_at_best()
        return {f"Each {self.settings['hold_out']} held out of the fit, at layer {layer}": table}

    def _transfer_lines(self) -> list[str]:
        if "transfer" not in self.tables:
            return []
        (layer, table), shown = self._transfer_at_best(), self.measures[0]
        names = {"twin": "the untrained twin", "floor": "the no-model floor"}
        against = "".join(f", {name} {table[column].mean():.1f}" for column, name in names.items() if column in table)
        lowest = table.loc[table[shown.name].idxmin()]
        return [
            f"Held out, the values of {self.settings['hold_out']} average {table[shown.name].mean():.1f} {shown.label} "
            f"at layer {layer}, the best{against}. The lowest is {lowest['held_out']}, with "
            f"{with_range(*lowest[[shown.name, 'low', 'high']])}."
        ]

    def findings(self) -> list[str]:
        rows, floors = (frame[frame["role"] == "all"] for frame in (self.to_frame(), self.to_frame("floors")))
        shown = self.measures[0]
        peak = with_range(*self._peak(twin=False)[["score", "low", "high"]])
        headline = (
            f"Over all roles, {shown.label} peaks at {peak} at layer {self.best_layer} ({self.depth:.0%} of the depth)"
        )
        if (rows["model"] == TWIN).any():
            headline += f"; the untrained twin peaks at {with_range(*self._peak(twin=True)[['score', 'low', 'high']])}"
        return [
            *inconclusive_lines(self.inconclusive),
            f"{headline}.",
            self.floors_line(dict(zip(floors["floor"], floors[shown.name], strict=True)), shown.label),
            *self._transfer_lines(),
            "Intervals are 95%, over sentences, for each point alone. The peak is read off the scored split.",
        ]

    def figures(self) -> dict[str, go.Figure]:
        shown = self.measures[0]
        rows, floors = (self.to_frame(table).rename(columns={shown.name: "score"}) for table in ("main", "floors"))
        figures = {"layers": draw_probes(rows, floors, shown.axis, self.title, self.source)}
        if "transfer" in self.tables:
            held = self.to_frame("transfer").query("role == 'all'").rename(columns={shown.name: "score"})
            held = held.assign(role=held["held_out"].astype(str))
            title = f"Each {self.settings['hold_out']} held out of the fit"
            figures["transfer"] = draw_probes(held, held.assign(score=held["floor"]), shown.axis, title, self.source)
        if len(along := rows[rows["checkpoint"].notna() & (rows["role"] == "all")]):
            floor = floors.query("role == 'all'")["score"].max()
            figures["checkpoints"] = draw_along_run(
                along, "score", shown.axis, "Probes along training", self.source, floor
            )
        return figures


@dataclass(frozen=True, kw_only=True, repr=False)
class Similarity(Result):
    """What `cka` returns: how alike layers are.

    Linear CKA. Between two models, "main" has a row for each `layer` and `other_layer`.

    Along a run, it has a row for each `checkpoint` and `layer`, against the same layer of the reference.

    "extremes" has the lowest and the highest of those rows, at the last checkpoint if there are several, with 95%
    intervals. `inconclusive` says why, if too few items were read to give them.
    """

    kind = "similarity"

    debiased: bool
    along_run: bool
    inconclusive: str | None = None

    @property
    def title(self) -> str:
        return f"{'Debiased' if self.debiased else 'Biased'} linear CKA{' along a run' if self.along_run else ''}"

    def summary(self) -> pd.DataFrame:
        index, columns = ("checkpoint", "layer") if self.along_run else ("layer", "other_layer")
        return self.to_frame().pivot(index=index, columns=columns, values="cka").reset_index()

    def measured(self) -> dict[str, Any]:
        return {"mean_cka": self.to_frame()["cka"].mean()}

    def findings(self) -> list[str]:
        rows = self.to_frame("extremes" if "extremes" in self.tables else "main")
        if self.along_run:
            rows = rows[rows["checkpoint"] == rows["checkpoint"].max()]
        ordered = rows.sort_values("cka", kind="stable").to_dict("records")
        least, most = (with_range(row["cka"], row.get("low"), row.get("high"), 2) for row in (ordered[0], ordered[-1]))
        if self.along_run:
            headline = f"By step {ordered[0]['checkpoint']}, layer {ordered[0]['layer']} has moved most: CKA {least}."
        else:
            headline = f"CKA ranges from {least} to {most} over pairs of layers."
        lines = [*inconclusive_lines(self.inconclusive), headline]
        if "low" in rows:
            lines.append("Intervals are 95%, by a jackknife over sentences, for each figure alone.")
        return lines

    def figures(self) -> dict[str, go.Figure]:
        rows, axis = self.to_frame(), "Linear CKA (1 is the same)"
        if self.along_run:
            return {"cka": draw_along_run(rows, "cka", axis, self.title, self.source)}
        names = self.settings["model"]["name"], self.settings["other_model"]["name"]
        return {"cka": draw_similarity(rows, names, axis, self.title, self.source)}


@dataclass(frozen=True, kw_only=True, repr=False)
class NeuronMap(Result):
    """What `find_neurons` returns: each role's neurons, and how they are arranged.

    `neurons` maps a role to its blocks and indices; `ablate(neurons=...)` takes this result, or one role's entry.

    `variance` is the percentage that each of the first two principal components of block `layer` explains.
    `power_law` is the fit of Δρ = α (l/L)^β, if there are three layers to fit. `chosen_on` is as in a `Removal`.
    `size_interval` is that of the largest effect size, and `coactivation_interval` that of the blocks' mean Δρ.
    `inconclusive` says why, if too few items were read to judge by.

    Tables: "main" (a row for each neuron), "top_examples", "coactivation", "geometry" and "examples".
    """

    kind = "neuron-map"

    neurons: Mapping[str, Mapping[int, tuple[int, ...]]]
    layer: int
    variance: tuple[float, float]
    power_law: Mapping[str, float] | None
    chosen_on: str = ""
    size_interval: tuple[float | None, float | None] | None = None
    coactivation_interval: tuple[float | None, float | None] | None = None
    inconclusive: str | None = None

    @property
    def title(self) -> str:
        return "Role-selective neurons"

    def counts(self) -> pd.DataFrame:
        """Selected neurons by block (rows) and role (columns)."""
        blocks = range(self.settings["model"]["layers"])
        counts = {role: [len(by_block.get(block, ())) for block in blocks] for role, by_block in self.neurons.items()}
        return pd.DataFrame(counts, index=pd.Index(blocks, name="layer"))

    def summary(self) -> pd.DataFrame:
        return self.counts().rename_axis("block").reset_index()

    def sentence_tables(self) -> dict[str, pd.DataFrame]:
        if not self.tables.get("top_examples"):
            return {}
        strongest = self.to_frame().sort_values("effect_size", ascending=False).groupby("role").head(2)
        rows = strongest[["layer", "neuron"]].merge(self.to_frame("top_examples")).rename(columns={"layer": "block"})
        columns = ("block", "neuron", "neuron_role", "activation", "role", "function", "sentence", "answer")
        return {
            "What excites each role's two clearest neurons most": rows[[column for column in columns if column in rows]]
        }

    def findings(self) -> list[str]:
        rows, pairs, totals = self.to_frame(), self.to_frame("coactivation").astype(float), self.counts().sum()
        lines = inconclusive_lines(self.inconclusive)
        lines.append(f"{len(rows)} neurons: {', '.join(f'{role} {count}' for role, count in totals.items())}.")
        if len(rows):
            top = rows.loc[rows["effect_size"].idxmax()]
            size = with_range(top["effect_size"], *(self.size_interval or (None, None)), 2)
            lines.append(
                f"The largest effect size is d = {size} ({top['role']}, block {top['layer']}, "
                f"neuron {top['neuron']}). {(rows['selectivity'].astype(float) > 10).sum()} have a selectivity above "
                "10, a ratio that explodes when the mean is near zero."
            )
        if pairs["delta"].notna().any():
            lines.append(
                f"Mean correlation is {pairs['within'].mean():.2f} within roles, {pairs['across'].mean():.2f} across."
            )
        if self.coactivation_interval:
            lines.append(
                f"In the blocks that have both kinds of pair, Δρ averages {signed(pairs['delta'].mean(), 2)} "
                f"{bracket(self.coactivation_interval, 2)}."
            )
        if fit := self.power_law:
            lines.append(
                f"Δρ = α (l/L)^β gives α = {fit['alpha']:.2f} ± {fit['alpha_se']:.2f}, "
                f"β = {fit['beta']:.2f} ± {fit['beta_se']:.2f} (standard errors), R² = {fit['r2']:.2f}."
            )
        lines.append(f"Two principal components explain {sum(self.variance):.1f}% of block {self.layer}'s variance.")
        if self.size_interval:
            lines.append("Intervals are 95%, over sentences. That of d is corrected for the neurons searched.")
        return lines

    def figures(self) -> dict[str, go.Figure]:
        points, title = self.to_frame("geometry"), f"MLP activations of block {self.layer}"
        if "examples" in self.tables:
            points[["sentence", "question", "answer"]] = self.examples()[["sentence", "question", "answer"]]
        figures = {
            "counts": draw_counts(self.counts(), self.title, self.source),
            "geometry": draw_geometry(points, "role", self.variance, title, self.source),
        }
        if points["raw_role"].notna().all():
            figures["raw_geometry"] = draw_geometry(
                points, "raw_role", self.variance, f"{title}, by raw label", self.source
            )
        if (pairs := self.to_frame("coactivation").astype(float))["delta"].notna().any():
            figures["coactivation"] = draw_coactivation(pairs, self.power_law, "Co-activation", self.source)
        return figures
