"""The result of `find_neurons`."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.neuron_geometry import draw_coactivation, draw_counts, draw_geometry

from .base import Result
from .wording import bracket, inconclusive_lines, signed, with_range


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
