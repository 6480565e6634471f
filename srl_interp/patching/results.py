"""The result of `patch(target="subspace")`.

The results of interchanges with a twin, and of steering along a direction.

The result of `circuit(unit="edge")`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import plotly.graph_objects as go

from srl_interp.patching.plots import (
    draw_by_construction,
    draw_edges,
    draw_full_shift,
    draw_interchange,
    draw_patching,
    draw_shares,
    draw_steering,
    draw_story,
    name_part,
)
from srl_interp.results.base import Result
from srl_interp.results.removal import Removal
from srl_interp.results.tables import figures_of
from srl_interp.results.wording import (
    bracket,
    counted,
    full_shift_line,
    full_shift_table,
    nothing_to_trace,
    percent,
    share_text,
    signed,
    with_interval,
)
from srl_interp.stats.verdicts import Finding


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


@dataclass(frozen=True, kw_only=True, repr=False)
class Interchange(Result):
    """How often exchanging a learned subspace between a sentence and its reversal swaps who is read as the role.

    "main" has a row for each layer, rank and kind of held-out pair. `accuracy` is the share of pairs that then give
    the other sentence's answer. `random` is that share for a random subspace and `intact` for no exchange. `twin` and
    `twin_intact` are those of the same search in an untrained model, whose readout is near one half by itself.
    `target` holds the basis that swapped the most training pairs.

    Examples:
        >>> result = si.patch("pythia-70m", target="subspace", rank=2, layer=1, limit=40)
        >>> list(result.to_frame()["held_out"])
        ['words', 'constructions']
    """

    kind = "interchange"

    role: str
    layer: int
    target: Removal | None = None

    @property
    def title(self) -> str:
        return f"Swapping the {self.role} through a learned subspace, read at layer {self.layer}"

    def measured(self) -> dict[str, Any]:
        return super().measured() | {
            f"mean_{name}": self.to_frame()[name].mean() for name in ("accuracy", "twin", "random")
        }

    def findings(self) -> list[str]:
        lines = []
        for name, rows in self.to_frame().groupby("held_out", sort=False):
            best = rows.loc[rows["accuracy"].idxmax()]
            lines.append(
                f"On held-out {name}, the highest of {len(rows)} exchanges, at layer {best['layer']} with rank "
                f"{best['rank']}, swaps the {self.role} in {best['accuracy']:.0%} of {best['n']} pairs "
                f"[{best['low']:.0%}, {best['high']:.0%}]. A random subspace: {best['random']:.0%}; no exchange: "
                f"{best['intact']:.0%}; an untrained model: {best['twin']:.0%}, from {best['twin_intact']:.0%}."
            )
            if best["twin"] >= best["low"]:
                lines[-1] += (
                    " That is not clearly above the untrained model's, so it shows no subspace that was learned."
                )
        return [*lines, *self.readout_lines(), "Intervals are 95%, over items, with no correction for their number."]

    def figures(self) -> dict[str, go.Figure]:
        return {"interchange": draw_interchange(self.to_frame(), self.title, self.source)}


_CARRIES = {
    "harms": "That is clearly more than random {noun} move",
    "helps": "That is clearly less than random {noun} move",
    "negligible": "That is about what random {noun} move",
    "inconclusive": "That cannot be told from what random {noun} move",
}


def _orientation_lines(target: Removal) -> list[str]:
    return [f"Adding the direction {target.orientation}."] if target.orientation else []


def _with_shares(rows: pd.DataFrame, *labels: str) -> pd.DataFrame:
    table = rows[list(labels)].assign(share=[share_text(row.share, row.low, row.high) for row in rows.itertuples()])
    return table.assign(random=rows["control_share"].map(percent)) if "control_share" in rows else table


@dataclass(frozen=True, kw_only=True, repr=False)
class Mechanism(Result):
    """What exchanging some heads, neurons or a direction with the twin's does to the answer.

    "main" has the share over everything, and then in each construction. "counts" has it by the number of units.
    For heads, "heads" says where each writes and reads, and "flow" has the figures behind that. For a direction,
    "searches" sets a learned subspace beside it. A share whose `low` and `high` are missing has an unbounded interval.

    Attributes:
        full_shift: How far the margin falls from a prompt to its twin, in nats.
        share: The part of that which the exchange moves. It is None unless the margin clearly falls in the twin, and
            `obstacle` then says why.
        control_share: The same for matched random units, and `finding` the change in the margin beyond theirs.
        twin_shift: What the same search moves in an untrained model, in nats, and `twin_full_shift` its whole.
            A `brief` study has neither.
        target: What was exchanged, for `patch`, `ablate`, `dose_curve` and the hooks. It is None if there was nothing
            to trace, so that no search was made.
        learned: The learned subspace of the highest rank, if there was a search.

    Examples:
        >>> result = si.patch("pythia-70m", data="who-did-what", heads={2: [1]}, controls=0, limit=32)
        >>> result.target.places, result.to_frame()["construction"][0]
        ({2: (1,)}, 'all')
    """

    kind = "mechanism"

    role: str
    layer: int
    noun: str
    full_shift: float
    full_interval: tuple[float | None, float | None]
    share: float | None
    interval: tuple[float | None, float | None]
    control_share: float | None
    finding: Finding
    twin_shift: float | None
    twin_full_shift: float | None
    target: Removal | None
    learned: Removal | None = None
    obstacle: str | None = None

    @property
    def amount(self) -> str:
        """How much was exchanged, as in "3 heads"."""
        if self.target is None:
            return self.noun
        return counted(sum(map(len, self.target.places.values())), self.noun.removesuffix("s"))

    @property
    def title(self) -> str:
        return f"Exchanging {self.amount} between a sentence and its swapped twin"

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame()
        return _with_shares(rows, "construction", "held_out", "n").assign(
            **{"full shift (nats)": [signed(shift, 2) for shift in rows["full_shift"]]}
        )

    def _heads(self) -> pd.DataFrame:
        return self.to_frame("heads").query("voice == 'all'") if "heads" in self.tables else pd.DataFrame()

    def more_tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        if len(heads := self._heads()):
            tables["Each head alone"] = _with_shares(heads, "block", "head", "at", "from", "travels_in")
        if "counts" in self.tables:
            tables[f"By the number of {self.noun}"] = _with_shares(self.to_frame("counts"), "count")
        if "searches" in self.tables:
            tables["Beside a learned subspace, in the constructions of training"] = _with_shares(
                self.to_frame("searches"), "search", "rank"
            )
        return tables

    def _twin_lines(self) -> Iterator[str]:
        if self.twin_full_shift is not None:
            found = "finds nothing" if self.twin_shift is None else f"moves {signed(self.twin_shift, 2)} nats"
            whole = signed(self.twin_full_shift, 2)
            yield f"In an untrained model the whole swap moves {whole} nats, and the same study {found}."

    def _head_lines(self) -> Iterator[str]:
        heads = [row for row in self._heads().to_dict("records") if pd.notna(row["low"]) and row["low"] > 0]
        if heads and (known := self.to_frame().query("held_out == 'items'")["construction"][1:]).size:
            yield f"Each head alone, in the construction {', '.join(known)}:"
        for row in heads:
            flow = self.to_frame("flow").set_index(["block", "head", "voice", "way", "part"])
            at, source = (
                share_text(*flow.loc[(row["block"], row["head"], "all", way, row[way]), ["share", "low", "high"]])
                for way in ("at", "from")
            )
            carrier = "its values" if row["travels_in"] == "values" else "its pattern, or where it attends"
            yield (
                f"Head {row['block']}.{row['head']} carries {share_text(row['share'], row['low'], row['high'])}, "
                f"mostly in {carrier}. It reads most from {name_part(row['from'])}, {source}, and writes most at "
                f"{name_part(row['at'])}, {at}."
            )

    def _search_lines(self) -> Iterator[str]:
        if "searches" in self.tables:
            best = self.to_frame("searches").groupby("search")["shift"].max()
            if best["learned, arbitrary labels"] >= best["learned"]:
                yield "The learned subspace's share is no evidence: the same search moves two arbitrary tokens further."

    def measured(self) -> dict[str, Any]:
        return figures_of(self.to_frame().iloc[0], "share", "control_share", interval="share")

    def findings(self) -> list[str]:
        whole = full_shift_line(self.full_shift, self.full_interval)
        obstacle = self.obstacle or nothing_to_trace(self.full_interval)
        if obstacle or self.target is None:
            return [whole, str(obstacle)]
        exchanged = self.amount
        if self.target.kind == "subspace":
            exchanged += f" at layer {', '.join(map(str, self.target.places))}"
        if self.finding.reason:
            verdict = f"There is no verdict, since {self.finding.reason}."
        else:
            verdict = f"{_CARRIES[self.finding.answer].format(noun=self.noun)}: {percent(self.control_share)}."
        return [
            f"{whole} Exchanging {exchanged} moves {share_text(self.share, *self.interval)} of that.",
            verdict,
            *_orientation_lines(self.target),
            *self._twin_lines(),
            *self._head_lines(),
            *self._search_lines(),
            "Intervals are 95%, over held-out items.",
        ]

    def figures(self) -> dict[str, go.Figure]:
        if self.target is None:
            return {"full shift": draw_full_shift(self.full_shift, self.full_interval, self.title, self.source)}
        named, axis, figures = (self.title, self.source), "Moved toward the twin (share)", {}
        if "heads" in self.tables:
            heads, parts = self.to_frame("heads"), list(self.to_frame("flow")["part"].dropna().unique())
            words = self.to_frame("words") if "words" in self.tables else None
            voices = [voice for voice in heads["voice"].unique() if voice != "all"] or ["all"]
            figures["mechanism"] = draw_story(heads, parts, words, voices, *named)
            figures |= {voice: draw_story(heads, parts, words, [voice], *named) for voice in voices if voices[1:]}
        figures["constructions"] = draw_by_construction(self.to_frame(), axis, *named)
        if "counts" in self.tables:
            figures["counts"] = draw_shares(
                self.to_frame("counts"), f"{self.noun.capitalize()} exchanged (count)", axis, *named
            )
        return figures


@dataclass(frozen=True, kw_only=True, repr=False)
class SteeringCurve(Result):
    """What `dose_curve` returns for a direction: how many answers flip as it is added toward the other role.

    In "main", `flipped` is the share of the right answers that turn wrong, from `low` to `high`, and `shift` the fall
    in the margin in nats, from `shift_low` to `shift_high`.
    `lm_loss` is the rise in language-model loss when it is added at every word. The columns that begin with `random`
    are for random directions of the same length. "constructions" has `flipped` and `shift` for each construction.

    Examples:
        >>> curve = si.dose_curve("pythia-70m", data="who-did-what", target="subspace", strengths=[2], limit=32)
        >>> list(curve.to_frame()["strength"])
        [2.0]
    """

    kind = "steering-curve"

    role: str
    layer: int
    target: Removal

    @property
    def title(self) -> str:
        return f"Steering along a direction at layer {', '.join(map(str, self.target.places))}"

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame().astype(float)  # without controls, the random columns hold None
        flipped = [percent(row.flipped, row.low, row.high) for row in rows.itertuples()]
        losses = {"fall in margin": rows["shift"].round(3), "random fall": rows["random_shift"].round(3)}
        losses |= {"Δ LM loss (nats)": rows["lm_loss"].round(3), "random Δ LM loss": rows["random_lm_loss"].round(3)}
        return rows[["strength"]].assign(flipped=flipped, random=rows["random_flipped"].map(percent), **losses)

    def measured(self) -> dict[str, Any]:
        return figures_of(self.to_frame().iloc[-1], "flipped", "random_flipped", "lm_loss", interval="flipped")

    def findings(self) -> list[str]:
        rows = self.to_frame()
        row = rows[rows["flipped"] >= min(0.5, rows["flipped"].max())].iloc[0]
        flips = f"At strength {row['strength']:g}, {percent(*row[['flipped', 'low', 'high']])} of the "
        flips += f"{row['n']:.0f} right answers flip"
        ends = [row.get(end) for end in ("shift_high", "shift_low")]
        margin = "The mean margin changes by "
        if pd.notna(ends).all():
            margin += f"{with_interval(-row['shift'], -ends[0], -ends[1], 2)} nats"
        else:
            margin += f"{signed(-row['shift'], 2)} nats"
        loss = f"Added at every word, it changes the language-model loss by {signed(row['lm_loss'], 2)} nats a token"
        if pd.notna(row["random_flipped"]):
            flips += f", against {percent(row['random_flipped'])} for random directions of that length"
            margin += f", against {signed(-row['random_shift'], 2)} for the random directions"
            loss += f", against {signed(row['random_lm_loss'], 2)} for them"
        return [
            f"{flips}.",
            f"{margin}.",
            f"{loss}.",
            *_orientation_lines(self.target),
            "Intervals are 95%, over held-out items.",
        ]

    def figures(self) -> dict[str, go.Figure]:
        return {"steering": draw_steering(self.to_frame(), self.title, self.source)}


ENOUGH = 0.8
EDGES_KEPT = 200


@dataclass(frozen=True, kw_only=True, repr=False)
class EdgeCircuit(Result):
    """The paths along which the difference between a prompt and its twin reaches the answer.

    "edges" has every edge, the largest `estimate` first: how far giving it the twin's value would lower the margin on
    training items, in nats. For the strongest, `exact` is the real fall on held-out items and `share` its part of
    `full_shift`. A result that is saved without its examples keeps the first 200.

    In "faithfulness" only the first `edges` are left as they are. It is (circuit − empty) / (full − empty), on held-out
    items, and `random` is the same for random edges. A share whose `low` and `high` are missing has an unbounded
    interval. If the margin does not clearly fall in the twin, `obstacle` says so, and there are no shares.
    """

    kind = "edge-circuit"
    ranked_tables = ("edges",)

    role: str
    layer: int
    full_shift: float
    full_interval: tuple[float | None, float | None]
    obstacle: str | None = None

    @property
    def title(self) -> str:
        return "The edges that carry who did what"

    def _without_text(self) -> Self:
        kept, edges = (
            super()._without_text(),
            {name: column[:EDGES_KEPT] for name, column in self.tables["edges"].items()},
        )
        return replace(kept, tables={**kept.tables, "edges": edges})

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame()
        if rows.empty:
            return full_shift_table(self.full_shift, self.full_interval)
        found = [share_text(row.faithfulness, row.low, row.high) for row in rows.itertuples()]
        return rows[["edges"]].assign(faithfulness=found, random=rows["random"].map(percent))

    def more_tables(self) -> dict[str, pd.DataFrame]:
        rows = self.to_frame("edges").dropna(subset="exact").head(10)
        if rows.empty:
            return {}
        shares = [share_text(row.share, row.low, row.high) for row in rows.itertuples()]
        return {
            "The strongest edges": rows[["source", "destination", "input", "estimate", "exact"]].assign(share=shares)
        }

    def measured(self) -> dict[str, Any]:
        return {"mean_faithfulness": self.to_frame()["faithfulness"].astype(float).mean()}

    def findings(self) -> list[str]:
        rows = self.to_frame()
        lines = [full_shift_line(self.full_shift, self.full_interval)]
        if obstacle := self.obstacle or nothing_to_trace(self.full_interval):
            return [*lines, obstacle]
        enough = rows[rows["faithfulness"].astype(float) >= ENOUGH]
        first = enough.iloc[0] if len(enough) else rows.iloc[-1]
        return [
            *lines,
            f"The smallest circuit tried that keeps {ENOUGH:.0%} of that has {first['edges']:,.0f} of "
            f"{rows['edges'].max():,} edges: {share_text(*first[['faithfulness', 'low', 'high']])}. As many random "
            f"edges keep {percent(first['random'])}.",
            "Edges were ranked on training items. Intervals are 95%, over held-out items.",
        ]

    def figures(self) -> dict[str, go.Figure]:
        if self.to_frame().empty:
            return {"full shift": draw_full_shift(self.full_shift, self.full_interval, self.title, self.source)}
        rows = self.to_frame().rename(columns={"edges": "count", "faithfulness": "share", "random": "control_share"})
        return {
            "faithfulness": draw_shares(rows, "Edges kept (count)", "Faithfulness (share)", self.title, self.source),
            "edges": draw_edges(self.to_frame("edges").dropna(subset="exact"), self.title, self.source),
        }
