"""The results of `probe_layers`, `cka` and `patch`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.layers import TWIN, draw_along_run, draw_patching, draw_probes, draw_similarity
from srl_interp.figures.mechanism import draw_full_shift

from .base import Result
from .wording import (
    bracket,
    full_shift_table,
    inconclusive_lines,
    percent,
    share_text,
    signed,
    with_interval,
    with_range,
)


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


def _recovered(row: dict[Any, Any]) -> str:
    """The share of the full shift in a row of patching, with its interval if the result has one."""
    if "recovered_low" not in row:
        return percent(row["recovered"] / 100)
    figures = [row[name] for name in ("recovered", "recovered_low", "recovered_high")]
    return share_text(*(None if pd.isna(figure) else figure / 100 for figure in figures))


@dataclass(frozen=True, kw_only=True, repr=False)
class Patching(Result):
    """How far the readout moves toward the paired sentence's answer, when a layer and region come from that sentence.

    `full_shift` is the move when everything does, in nats. Tables: "main" (a row for each layer and region, where
    `recovered` is `shift` as a percentage of `full_shift`, from `recovered_low` to `recovered_high`) and "examples".
    Prompts whose answer does not follow the twin are not patched, so both tables are then empty.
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
        rows = rows[rows["shift"].abs() >= 0.005 * min(1, abs(self.full_shift))]  # at most places nothing moves
        if rows.empty:
            return full_shift_table(self.full_shift, self.interval)
        shifts = [with_interval(mean, low, high, 2) for mean, low, high in rows[["shift", "low", "high"]].to_numpy()]
        shares = ["" if pd.isna(share) else f"{round(share)}" for share in rows["recovered"]]
        return rows[["layer", "region"]].assign(**{"shift (nats)": shifts, "recovered (%)": shares})

    def findings(self) -> list[str]:
        rows = self.to_frame()
        lines = [
            f"Over {self.pairs} pairs, swapping the roles moves the answer by {signed(self.full_shift, 2)} nats "
            f"{bracket(self.interval, 2)}."
        ]
        if rows.empty:
            return [*lines, *self.readout_lines()]
        if rows["recovered"].notna().all():
            tops = rows.loc[rows.groupby("layer")["shift"].idxmax()].to_dict("records")
            places = "; ".join(f"layer {top['layer']}, {top['region']}, {_recovered(top)}" for top in tops)
            lines.append(f"The region that carries most of it: {places}.")
        note = f"Intervals are 95%, over items, corrected for {len(rows)} cells. Those that do not move are not shown."
        return [*lines, *self.readout_lines(), note]

    def figures(self) -> dict[str, go.Figure]:
        if self.to_frame().empty:
            return {"full shift": draw_full_shift(self.full_shift, self.interval, self.title, self.source)}
        return {"patching": draw_patching(self.to_frame(), self.title, self.source)}
