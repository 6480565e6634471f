"""The results of `probe_layers`, `cka` and `find_neurons`, each followed by its figures."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from srl_interp.results.base import Result
from srl_interp.results.cards import cards_html
from srl_interp.results.page import Section, sentences_html
from srl_interp.results.plots import (
    GREY,
    LAYER,
    SYMBOLS,
    add_curve,
    add_heatmap,
    error_bars,
    finish,
    role_colour,
    series_colour,
)
from srl_interp.results.wording import baselines_line, bracket, inconclusive_lines, signed, with_range
from srl_interp.support.text import label

TWIN = "untrained twin"
"""What the column `model` of a stored table holds for the untrained model."""
_UNTRAINED = "untrained model"
"""What sentences and figures call it."""


@dataclass(frozen=True, kw_only=True, repr=False)
class LayerProbes(Result):
    """What `probe_layers` returns: how well each layer can be read.

    F1 by layer and role. `best_layer` is the last model's, over all roles, and `depth` is its share of the layers.
    `inconclusive` says why, if too few items were scored to judge by.

    Tables: "main" (a row for each model, layer and role; the role "all" pools them), "floors" (the no-model baselines)
    and "examples". With `hold_out`, "transfer" has a row for each model, held-out value, layer and role, and in `floor`
    the highest no-model baseline that was fitted without that value.
    """

    kind = "layer-probes"

    best_layer: int
    best_f1: float
    depth: float
    inconclusive: str | None = None

    @property
    def title(self) -> str:
        return "Probes by layer"

    def _scores(self, table: str) -> pd.DataFrame:
        """A table with the column of the measure named "score", whichever measure that is."""
        return self.to_frame(table).rename(columns={self.measures[0].name: "score"})

    def _best_row(self, *, untrained: bool) -> pd.Series:
        """The row of the best layer over all roles: the last model's, or the untrained one's."""
        rows = self._scores("main").query("role == 'all'")
        rows = rows[rows["model"] == TWIN] if untrained else _of_last_model(rows)
        return _highest(rows)

    def _best_transfer(self) -> tuple[int, pd.DataFrame]:
        """The layer at which the last model transfers best on average, and each held-out value's scores there."""
        rows = self._scores("transfer").query("role == 'all'")
        layer = int(_of_last_model(rows).groupby("layer")["score"].mean().idxmax())
        rows = rows[rows["layer"] == layer]

        table = _of_last_model(rows)[["held_out", "n", "score", "low", "high", "floor"]]
        untrained = rows[rows["model"] == TWIN].set_index("held_out")["score"]
        table = table.assign(twin=table["held_out"].map(untrained))
        return layer, table.dropna(axis=1, how="all")

    def summary(self) -> pd.DataFrame:
        rows = self._scores("main").replace({"model": {TWIN: _UNTRAINED}})
        return rows.pivot_table("score", index=["model", "layer"], columns="role", sort=False).reset_index()

    def more_tables(self) -> dict[str, pd.DataFrame]:
        if "transfer" not in self.tables:
            return {}
        layer, table = self._best_transfer()
        headings = {"score": self.measures[0].name, "floor": "no-model", "twin": "untrained"}
        rows = _of_last_model(self._scores("transfer").query("role == 'all'"))
        by_layer = rows.pivot_table("score", index="held_out", columns="layer", sort=False).rename_axis(columns=None)
        title = f"Each {self.settings['hold_out']} held out of the fit"
        return {
            f"{title}: {self.measures[0].label} at each layer": by_layer.rename(columns=str).reset_index(),
            f"{title}, at layer {layer}": table.rename(columns=headings),
        }

    def measured(self) -> dict[str, Any]:
        best = self._best_row(untrained=False)
        return {"best_f1_low": best["low"], "best_f1_high": best["high"]}

    def findings(self) -> list[str]:
        measure = self.measures[0].label
        peak = _score_text(self._best_row(untrained=False))
        headline = (
            f"Over all roles, {measure} peaks at {peak} at layer {self.best_layer} ({self.depth:.0%} of the depth)"
        )
        if TWIN in self.tables["main"]["model"]:
            headline += f"; the untrained model peaks at {_score_text(self._best_row(untrained=True))}"

        baselines = self._scores("floors").query("role == 'all'")
        return [
            *inconclusive_lines(self.inconclusive),
            f"{headline}.",
            *self._first_model_lines(),
            baselines_line(dict(zip(baselines["floor"], baselines["score"], strict=True)), measure),
            *self._transfer_lines(),
            "Intervals are 95%, over sentences, for each point alone. The peak is read off the scored split.",
        ]

    def _first_model_lines(self) -> Iterator[str]:
        """If several models were probed, say that the headline is the last one's, and give the first one's peak."""
        rows = self._scores("main").query("role == 'all'")
        names = [name for name in rows["model"].unique() if name != TWIN]
        if len(names) > 1:
            best = _highest(rows[rows["model"] == names[0]])
            yield (
                f'That peak is of the last model, "{names[-1]}". The first, "{names[0]}", peaks at {_score_text(best)} '
                f"at layer {best['layer']}."
            )

    def _transfer_lines(self) -> Iterator[str]:
        if "transfer" not in self.tables:
            return
        layer, table = self._best_transfer()

        average = (
            f"Held out, the values of {self.settings['hold_out']} average {table['score'].mean():.1f} "
            f"{self.measures[0].label} at layer {layer}, the best"
        )
        for column, name in {"twin": "the untrained model", "floor": "the no-model baseline"}.items():
            if column in table:
                average += f", {name} {table[column].mean():.1f}"

        lowest = table.sort_values("score", kind="stable").iloc[0]
        yield f"{average}. The lowest is {lowest['held_out']}, with {_score_text(lowest)}."

    def figures(self) -> dict[str, go.Figure]:
        axis = self.measures[0].axis
        rows = self._scores("main")
        baselines = self._scores("floors")
        figures = {"layers": draw_probes(rows, baselines, axis, self.title, self.source)}

        if "transfer" in self.tables:
            # Each held-out value takes the panel that a role has in the main figure.
            transfer = self._scores("transfer").query("role == 'all'")
            transfer = transfer.assign(role=transfer["held_out"].astype(str))
            title = f"Each {self.settings['hold_out']} held out of the fit"
            figures["transfer"] = draw_probes(
                transfer, transfer.assign(score=transfer["floor"]), axis, title, self.source
            )

        checkpoints = rows[rows["checkpoint"].notna() & (rows["role"] == "all")]
        if len(checkpoints):
            baseline = baselines.query("role == 'all'")["score"].max()
            title = "Probes along training"
            figures["checkpoints"] = draw_along_run(checkpoints, "score", axis, title, self.source, baseline=baseline)
        return figures


def _of_last_model(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the last trained model, such as a run's last checkpoint."""
    trained = rows[rows["model"] != TWIN]
    return trained[trained["model"] == trained["model"].iloc[-1]]


def _highest(rows: pd.DataFrame) -> pd.Series:
    """The row with the highest score, or the first of several."""
    return rows.sort_values("score", ascending=False, kind="stable").iloc[0]


def _score_text(row: pd.Series) -> str:
    return with_range(row["score"], row.get("low"), row.get("high"))


def draw_probes(rows: pd.DataFrame, baselines: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """A panel for each role: each model's score by layer, the untrained model's, and the highest no-model baseline."""
    roles = list(rows["role"].unique())
    models = [name for name in rows["model"].unique() if name != TWIN]
    # The intervals of more than two models would hide each other.
    band = ("low", "high") if len(models) <= 2 else None

    grid_columns = min(4, len(roles))
    grid_rows = math.ceil(len(roles) / grid_columns)
    headings = ["all roles" if role == "all" else label(role) for role in roles]
    figure = make_subplots(
        grid_rows, grid_columns, subplot_titles=headings, shared_yaxes="all", vertical_spacing=0.36 / grid_rows
    )

    for index, role in enumerate(roles):
        panel: dict[str, Any] = {
            "row": index // grid_columns + 1,
            "col": index % grid_columns + 1,
            "legend": index == 0,
        }
        colours = dict(zip(models, _model_colours(len(models), role), strict=True))
        for model, curve in rows[rows["role"] == role].groupby("model", sort=False):
            if model == TWIN:
                add_curve(figure, curve, "layer", "score", _UNTRAINED, GREY, band=band, dash="dash", **panel)
            else:
                add_curve(figure, curve, "layer", "score", str(model), colours[model], band=band, **panel)

        baseline = baselines[baselines["role"] == role]["score"].max()
        level = pd.DataFrame({"layer": [0, rows["layer"].max()], "score": baseline})
        add_curve(figure, level, "layer", "score", "no-model baseline", "#222", band=None, dash="dot", **panel)

    figure.update_xaxes(dtick=max(1, round(rows["layer"].max() / 6)))
    figure.update_xaxes(title=LAYER, title_font_size=12, row=grid_rows)
    figure.update_yaxes(title=axis, col=1)
    legend = {"orientation": "h", "y": -0.32 / grid_rows}
    return finish(figure, title, source, height=230 + 230 * grid_rows, legend=legend)


def draw_along_run(
    rows: pd.DataFrame, value: str, axis: str, title: str, source: str, *, baseline: float | None = None
) -> go.Figure:
    """A line for each layer, over checkpoints. Deeper layers are darker. Only the highest line has its interval."""
    by_layer = rows.groupby("layer")
    highest = by_layer[value].mean().idxmax()

    figure = go.Figure()
    for (layer, curve), colour in zip(by_layer, _shades(by_layer.ngroups), strict=True):
        if layer == highest and "low" in rows:
            add_curve(figure, curve, "checkpoint", value, f"layer {layer}, with interval", colour)
        else:
            add_curve(figure, curve, "checkpoint", value, f"layer {layer}", colour, band=None)

    if baseline is not None:
        level = pd.DataFrame({"checkpoint": rows["checkpoint"].unique(), value: baseline})
        add_curve(figure, level, "checkpoint", value, "no-model baseline", "#222", band=None, dash="dot")
    figure.update_xaxes(title="Checkpoint (training step or revision)")
    figure.update_yaxes(title=axis)
    return finish(figure, title, source)


def _model_colours(count: int, role: str) -> list[str]:
    """One model has its role's colour. More than two are usually checkpoints, so their colours have an order."""
    if count == 1:
        return [role_colour(role)]
    if count == 2:
        return [series_colour(0), series_colour(1)]
    return _shades(count)


def _shades(count: int) -> list[str]:
    """Colours from light to dark. The lightest end of the scale is left out, since it is hard to see on white."""
    places = [0.88 * (1 - index / max(count - 1, 1)) for index in range(count)]
    return list(sample_colorscale("Viridis", places))


@dataclass(frozen=True, kw_only=True, repr=False)
class Similarity(Result):
    """What `cka` returns: how alike layers are, by linear CKA.

    Between two models, "main" has a row for each `layer` and `other_layer`. Along a run, it has a row for each
    `checkpoint` and `layer`, against the same layer of the reference.

    "extremes" has the lowest and the highest of those rows, at the last checkpoint if there are several, with 95%
    intervals. `inconclusive` says why, if too few items were read to give them.
    """

    kind = "similarity"

    debiased: bool
    along_run: bool
    inconclusive: str | None = None

    @property
    def title(self) -> str:
        title = "Debiased linear CKA" if self.debiased else "Biased linear CKA"
        return f"{title} along a run" if self.along_run else title

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame()
        if self.along_run:
            return rows.pivot(index="checkpoint", columns="layer", values="cka").reset_index()
        return rows.pivot(index="layer", columns="other_layer", values="cka").reset_index()

    def measured(self) -> dict[str, Any]:
        return {"mean_cka": self.to_frame()["cka"].mean()}

    def findings(self) -> list[str]:
        rows = self.to_frame("extremes" if "extremes" in self.tables else "main")
        if self.along_run:
            rows = rows[rows["checkpoint"] == rows["checkpoint"].max()]
        ordered = rows.sort_values("cka", kind="stable").to_dict("records")
        lowest, highest = ordered[0], ordered[-1]

        lines = inconclusive_lines(self.inconclusive)
        if self.along_run:
            lines.append(
                f"By step {lowest['checkpoint']}, layer {lowest['layer']} has moved most: CKA {_cka_text(lowest)}."
            )
        else:
            lines.append(f"CKA ranges from {_cka_text(lowest)} to {_cka_text(highest)} over pairs of layers.")
        if "low" in rows:
            lines.append("Intervals are 95%, by a jackknife over sentences, for each figure alone.")
        return lines

    def figures(self) -> dict[str, go.Figure]:
        rows = self.to_frame()
        axis = "Linear CKA (1 is the same)"
        if self.along_run:
            return {"cka": draw_along_run(rows, "cka", axis, self.title, self.source)}
        names = self.settings["model"]["name"], self.settings["other_model"]["name"]
        return {"cka": draw_similarity(rows, names, axis, self.title, self.source)}


def _cka_text(row: Mapping[Any, Any]) -> str:
    return with_range(row["cka"], row.get("low"), row.get("high"), 2)


def draw_similarity(rows: pd.DataFrame, names: tuple[str, str], axis: str, title: str, source: str) -> go.Figure:
    """A heat map of one model's layers against the other's. Its cells have their numbers if those fit."""
    grid = rows.pivot(index="layer", columns="other_layer", values="cka")
    text = grid.map("{:.2f}".format).to_numpy().tolist() if len(grid.columns) <= 14 else None

    figure = go.Figure()
    add_heatmap(figure, grid, axis, signed=False, text=text, cmin=0, cmax=1)
    figure.update_yaxes(title=f"Layer of {label(names[0])}")
    figure.update_xaxes(title=f"Layer of {label(names[1])}")
    return finish(figure, title, source, height=540)


@dataclass(frozen=True, kw_only=True, repr=False)
class NeuronMap(Result):
    """What `find_neurons` returns: each role's neurons, and how they are arranged.

    `neurons` maps a role to its blocks and indices; `ablate(neurons=...)` takes this result, or one role's entry.

    `variance` is the percentage that each of the first two principal components of block `layer` explains.
    `power_law` is the fit of Δρ = α (l/L)^β, if there are three layers to fit. `chosen_on` is as in a `Removal`.
    `size_interval` is that of the largest effect size, and `coactivation_interval` that of the blocks' mean Δρ.
    `inconclusive` says why, if too few items were read to judge by.

    Tables: "main" (a row for each neuron), "top_examples", "coactivation", "geometry" and "examples". The clearest
    neurons also have a card in a page and in a notebook, drawn from "cards", "contexts", "context_tokens", "top_words"
    and "means".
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

    def section(self, *, figures: bool = True) -> Section:
        section = super().section(figures=figures)
        if "cards" in self.tables:
            return replace(section, cards=cards_html(self.tables, "neurons", len(self.to_frame())))
        if not self.tables.get("top_examples"):
            return section

        # A file from before version 4 has no cards.
        clearest = self.to_frame().sort_values("effect_size", ascending=False).groupby("role").head(2)
        rows = clearest[["layer", "neuron"]].merge(self.to_frame("top_examples")).rename(columns={"layer": "block"})
        rows = rows.filter(["block", "neuron", "neuron_role", "activation", "role", "function", "sentence", "answer"])
        return replace(section, sentences=sentences_html("What excites each role's two clearest neurons most", rows))

    def findings(self) -> list[str]:
        lines = [
            *inconclusive_lines(self.inconclusive),
            *self._neuron_lines(),
            *self._coactivation_lines(),
            f"Two principal components explain {sum(self.variance):.1f}% of block {self.layer}'s variance.",
        ]
        if self.size_interval:
            lines.append("Intervals are 95%, over sentences. That of d is corrected for the neurons searched.")
        return lines

    def _neuron_lines(self) -> Iterator[str]:
        rows = self.to_frame()
        totals = ", ".join(f"{role} {count}" for role, count in self.counts().sum().items())
        yield f"{len(rows)} neurons: {totals}."
        if rows.empty:
            return

        top = rows.loc[rows["effect_size"].idxmax()]
        low, high = self.size_interval or (None, None)
        selective = (rows["selectivity"].astype(float) > 10).sum()
        yield (
            f"The largest effect size is d = {with_range(top['effect_size'], low, high, 2)} ({top['role']}, block "
            f"{top['layer']}, neuron {top['neuron']}). {selective} have a selectivity above 10, a ratio that explodes "
            "when the mean is near zero."
        )

    def _coactivation_lines(self) -> Iterator[str]:
        rows = self.to_frame("coactivation").astype(float)
        if rows["delta"].notna().any():
            yield f"Mean correlation is {rows['within'].mean():.2f} within roles, {rows['across'].mean():.2f} across."
        if self.coactivation_interval:
            yield (
                f"In the blocks that have both kinds of pair, Δρ averages {signed(rows['delta'].mean(), 2)} "
                f"{bracket(self.coactivation_interval, 2)}."
            )
        if fit := self.power_law:
            yield (
                f"Δρ = α (l/L)^β gives α = {fit['alpha']:.2f} ± {fit['alpha_se']:.2f}, "
                f"β = {fit['beta']:.2f} ± {fit['beta_se']:.2f} (standard errors), R² = {fit['r2']:.2f}."
            )

    def figures(self) -> dict[str, go.Figure]:
        points = self.to_frame("geometry")
        if "examples" in self.tables:
            texts = ["sentence", "question", "answer"]
            points[texts] = self.examples()[texts]

        title = f"MLP activations of block {self.layer}"
        figures = {
            "counts": draw_counts(self.counts(), self.title, self.source),
            "geometry": draw_geometry(points, "role", self.variance, title, self.source),
        }
        if points["raw_role"].notna().all():
            raw_title = f"{title}, by raw label"
            figures["raw_geometry"] = draw_geometry(points, "raw_role", self.variance, raw_title, self.source)

        coactivation = self.to_frame("coactivation").astype(float)
        if coactivation["delta"].notna().any():
            figures["coactivation"] = draw_coactivation(coactivation, self.power_law, "Co-activation", self.source)
        return figures


def draw_counts(counts: pd.DataFrame, title: str, source: str) -> go.Figure:
    """A bar for each block, with each role's neurons stacked in it."""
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
    figure.update_xaxes(title="Block", dtick=1)
    figure.update_yaxes(title="Selected neurons (count)")
    return finish(figure, title, source, barmode="stack")


def draw_coactivation(rows: pd.DataFrame, fit: Mapping[str, float] | None, title: str, source: str) -> go.Figure:
    """The neurons' mean correlation within roles and across them, and beside it the difference with its power law."""
    figure = make_subplots(1, 2, horizontal_spacing=0.12)

    for index, pairs in enumerate(("within", "across")):
        add_curve(figure, rows, "layer", pairs, f"{pairs} roles", series_colour(index), band=None, row=1, col=1)
    figure.update_xaxes(title="Block", dtick=max(1, len(rows) // 8), col=1)
    figure.update_yaxes(title="Mean correlation (Pearson ρ)", col=1)

    figure.add_scatter(
        x=rows["depth"],
        y=rows["delta"],
        error_y=error_bars(rows, "delta"),
        mode="markers",
        name="within − across",
        marker_color=series_colour(2),
        row=1,
        col=2,
    )
    if fit:
        depth = np.linspace(rows["depth"].min(), 1, 40)
        curve = pd.DataFrame({"depth": depth, "delta": fit["alpha"] * depth ** fit["beta"]})
        name = f"fit: α {fit['alpha']:.2f}, β {fit['beta']:.2f}"
        add_curve(figure, curve, "depth", "delta", name, GREY, band=None, dash="dash", row=1, col=2)
    figure.update_xaxes(title="Relative depth (l / L)", col=2)
    figure.update_yaxes(title="Δρ, with 95% interval", col=2)
    return finish(figure, title, source)


def draw_geometry(points: pd.DataFrame, by: str, variance: tuple[float, float], title: str, source: str) -> go.Figure:
    """The answers' activations in two principal components, and by t-SNE.

    Args:
        by: The column that makes the series: "role" or "raw_role". Raw labels keep their role's colour, and differ in
            shape.
    """
    figure = make_subplots(1, 2, horizontal_spacing=0.09)
    for index, name in enumerate(points[by].value_counts().index):
        group = points[points[by] == name]
        colour = role_colour(group["role"].iloc[0])
        marker = {"color": colour, "size": 6, "opacity": 0.75, "symbol": SYMBOLS[index % len(SYMBOLS)]}
        hover_texts = _hover_texts(group)

        for panel, projection in enumerate(("pc", "tsne"), 1):
            figure.add_scatter(
                x=group[f"{projection}1"],
                y=group[f"{projection}2"],
                mode="markers",
                marker=marker,
                name=label(name),
                legendgroup=label(name),
                showlegend=panel == 1,
                hovertext=hover_texts,
                hoverinfo="text+name",
                row=1,
                col=panel,
            )

    figure.update_xaxes(title=f"First principal component ({variance[0]:.1f}% of variance)", col=1)
    figure.update_yaxes(title=f"Second principal component ({variance[1]:.1f}%)", col=1)
    figure.update_xaxes(title="t-SNE 1 (no unit)", showticklabels=False, col=2)
    figure.update_yaxes(title="t-SNE 2 (no unit)", showticklabels=False, col=2)
    return finish(figure, title, source, height=560, legend={"itemsizing": "constant"})


def _hover_texts(points: pd.DataFrame) -> list[str] | None:
    """Each point's sentence, question and answer, unless the result was saved without them."""
    if "sentence" not in points:
        return None
    return [
        f"{label(row.sentence, 60)}<br><i>{label(row.question, 60)}</i><br><b>{label(row.answer, 60)}</b>"
        for row in points.itertuples()
    ]
