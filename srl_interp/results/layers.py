"""The results of `probe_layers`, `cka` and `patch`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.layers import TWIN, draw_along_run, draw_patching, draw_probes, draw_similarity

from .base import Result
from .wording import bracket, signed, with_interval


@dataclass(frozen=True, kw_only=True, repr=False)
class LayerProbes(Result):
    """What `probe_layers` returns: how well each layer can be read.

    F1 by layer and role. `best_layer` is the last model's, over all roles, and `depth` is its share of the layers.

    Tables: "main" (a row for each model, layer and role; the role "all" pools them), "floors" and
    "examples". With `hold_out`, "transfer" has a row for each model, held-out value, layer and role, with the highest
    floor that was fitted without that value.
    """

    kind = "layer-probes"

    best_layer: int
    best_f1: float
    depth: float

    @property
    def title(self) -> str:
        return "Probes by layer"

    def summary(self) -> pd.DataFrame:
        return self.to_frame().pivot_table(self.measures[0].name, ["model", "layer"], "role", sort=False).reset_index()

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
            f"at layer {layer}, the best{against}. The lowest is {lowest['held_out']}, with {lowest[shown.name]:.1f}."
        ]

    def findings(self) -> list[str]:
        rows, floors = (frame[frame["role"] == "all"] for frame in (self.to_frame(), self.to_frame("floors")))
        shown = self.measures[0]
        twin = rows[rows["model"] == TWIN][shown.name]
        return [
            f"Over all roles, {shown.label} peaks at {self.best_f1:.1f} at layer {self.best_layer} "
            f"({self.depth:.0%} of the depth)"
            + (f"; the untrained twin peaks at {twin.max():.1f}." if len(twin) else "."),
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
    """

    kind = "similarity"

    debiased: bool
    along_run: bool

    @property
    def title(self) -> str:
        return f"{'Debiased' if self.debiased else 'Biased'} linear CKA{' along a run' if self.along_run else ''}"

    def summary(self) -> pd.DataFrame:
        index, columns = ("checkpoint", "layer") if self.along_run else ("layer", "other_layer")
        return self.to_frame().pivot(index=index, columns=columns, values="cka").reset_index()

    def measured(self) -> dict[str, Any]:
        return {"mean_cka": self.to_frame()["cka"].mean()}

    def findings(self) -> list[str]:
        rows = self.to_frame()
        if self.along_run:
            last = rows[rows["checkpoint"] == rows["checkpoint"].max()]
            low = last.loc[last["cka"].idxmin()]
            return [f"By step {low['checkpoint']:.0f}, layer {low['layer']:.0f} has moved most: CKA {low['cka']:.2f}."]
        return [f"CKA ranges from {rows['cka'].min():.2f} to {rows['cka'].max():.2f} over pairs of layers."]

    def figures(self) -> dict[str, go.Figure]:
        rows, axis = self.to_frame(), "Linear CKA (1 is the same)"
        if self.along_run:
            return {"cka": draw_along_run(rows, "cka", axis, self.title, self.source)}
        names = self.settings["model"]["name"], self.settings["other_model"]["name"]
        return {"cka": draw_similarity(rows, names, axis, self.title, self.source)}


@dataclass(frozen=True, kw_only=True, repr=False)
class Patching(Result):
    """How far the readout moves toward the paired sentence's answer, when a layer and region come from that sentence.

    `full_shift` is the move when everything does, in nats. Tables: "main" (a row for each layer and region, where
    `recovered` is `shift` as a percentage of `full_shift`) and "examples".
    """

    kind = "patching"

    role: str
    layer: int
    pairs: int
    full_shift: float
    interval: tuple[float | None, float | None]

    @property
    def title(self) -> str:
        return f"Patching the {self.role} answer, read at layer {self.layer}"

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame()
        rows = rows[rows["shift"].abs() >= 0.005]  # at most places nothing moves
        shifts = [with_interval(mean, low, high, 2) for mean, low, high in rows[["shift", "low", "high"]].to_numpy()]
        shares = ["" if pd.isna(share) else f"{round(share)}" for share in rows["recovered"]]
        return rows[["layer", "region"]].assign(**{"shift (nats)": shifts, "recovered (%)": shares})

    def findings(self) -> list[str]:
        rows = self.to_frame()
        lines = [
            f"Over {self.pairs} pairs, swapping the roles moves the answer by {signed(self.full_shift, 2)} nats "
            f"{bracket(self.interval, 2)}."
        ]
        if rows["recovered"].notna().all():
            tops = rows.loc[rows.groupby("layer")["shift"].idxmax()]
            places = "; ".join(f"layer {top.layer}, {top.region} ({top.recovered:.0f}%)" for top in tops.itertuples())
            lines.append(f"The region that carries most of it: {places}.")
        note = f"Intervals are 95%, over items, corrected for {len(rows)} cells. Those that do not move are not shown."
        return [*lines, *self.readout_lines(), note]

    def figures(self) -> dict[str, go.Figure]:
        return {"patching": draw_patching(self.to_frame(), self.title, self.source)}
