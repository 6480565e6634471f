"""The results of activation patching, and of steering along a direction.

| Result | What was changed |
|---|---|
| `Patching` | The residual stream, at one layer and one region of words at a time |
| `Interchange` | A learned subspace, as a probe reads it |
| `Mechanism` | Some heads, some neurons or a direction, as the model's own answer shows it |
| `EdgeCircuit` | The edges between components |
| `SteeringCurve` | Nothing is patched: a direction is added |

The *full shift* is how far the answer moves when all of a prompt is replaced by its counterfactual. Every share is a
share of it.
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
    draw_head_flow,
    draw_interchange,
    draw_patching,
    draw_shares,
    draw_steering,
    name_part,
)
from srl_interp.results.base import Removal, Result
from srl_interp.results.tables import figures_of
from srl_interp.results.wording import (
    bracket,
    counted,
    intact_score_lines,
    interval_column,
    nothing_to_trace,
    percent,
    share_text,
    signed,
    stability_lines,
    with_interval,
)
from srl_interp.stats.verdicts import Finding

FAITHFUL_ENOUGH = 0.8
"""The findings name the smallest circuit of edges that keeps this share of the full shift."""
EDGES_KEPT = 200
"""The edges that a result keeps when it is saved without its examples."""

_AGAINST_RANDOM = {
    "harms": "That is clearly more than random {noun} move",
    "helps": "That is clearly less than random {noun} move",
    "negligible": "That is about what random {noun} move",
    "inconclusive": "That cannot be told from what random {noun} move",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Patching(Result):
    """How far the answer moves toward the counterfactual's, when one layer and region are patched from it.

    `full_shift` is the move when everything is, in nats. Tables: "main" (a row for each layer and region, where
    `recovered` is `shift` as a percentage of `full_shift`, from `recovered_low` to `recovered_high`) and "examples".
    Prompts whose answer does not follow the counterfactual are not patched, so both tables are then empty.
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
        # At most places nothing moves, and those are left out.
        rows = rows[rows["shift"].abs() >= 0.005 * min(1, abs(self.full_shift))]
        if rows.empty:
            return _full_shift_table(self.full_shift, self.interval)

        table = rows[["layer", "region"]].copy()
        table["shift (nats)"] = interval_column(rows, "shift", "", 2)
        table["recovered (%)"] = ["" if pd.isna(share) else f"{round(share)}" for share in rows["recovered"]]
        return table

    def findings(self) -> list[str]:
        rows = self.to_frame()
        lines = [
            f"Over {self.pairs} pairs, swapping the roles moves the answer by {signed(self.full_shift, 2)} nats "
            f"{bracket(self.interval, 2)}."
        ]

        if len(rows) and rows["recovered"].notna().all():
            strongest = rows.loc[rows.groupby("layer")["shift"].idxmax()].to_dict("records")
            places = "; ".join(f"layer {row['layer']}, {row['region']}, {_recovered(row)}" for row in strongest)
            lines.append(f"The region that carries most of it: {places}.")

        lines += intact_score_lines(self.tables, self.measures[0])
        if len(rows):
            lines.append(
                f"Intervals are 95%, over items, corrected for {len(rows)} cells. Those that do not move are not shown."
            )
        return lines

    def figures(self) -> dict[str, go.Figure]:
        rows = self.to_frame()
        if rows.empty:
            return {"full shift": draw_full_shift(self.full_shift, self.interval, self.title, self.source)}
        return {"patching": draw_patching(rows, self.title, self.source)}


def _recovered(row: dict[Any, Any]) -> str:
    """A row's share of the full shift. Files of earlier versions have no interval for it."""
    share = row["recovered"] / 100
    if "recovered_low" not in row:
        return percent(share)
    low, high = (None if pd.isna(end) else end / 100 for end in (row["recovered_low"], row["recovered_high"]))
    return share_text(share, low, high)


@dataclass(frozen=True, kw_only=True, repr=False)
class Interchange(Result):
    """How often patching a learned subspace from a sentence's counterfactual swaps who is read as the role.

    "main" has a row for each layer, rank and kind of held-out pair. `accuracy` is the share of pairs that then give
    the counterfactual's answer. `random` is that share for a random subspace and `intact` for no patching. `twin` and
    `twin_intact` are those of the same search in an untrained model, whose probe is near one half by itself.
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
        rows = self.to_frame()
        means = {f"mean_{column}": rows[column].mean() for column in ("accuracy", "twin", "random")}
        return super().measured() | means

    def findings(self) -> list[str]:
        lines = []
        for held_out, rows in self.to_frame().groupby("held_out", sort=False):
            best = rows.loc[rows["accuracy"].idxmax()]
            line = (
                f"On held-out {held_out}, the best of {len(rows)} subspaces, at layer {best['layer']} with rank "
                f"{best['rank']}, swaps the {self.role} in {best['accuracy']:.0%} of {best['n']} pairs "
                f"[{best['low']:.0%}, {best['high']:.0%}]. A random subspace: {best['random']:.0%}; no patching: "
                f"{best['intact']:.0%}; an untrained model: {best['twin']:.0%}, from {best['twin_intact']:.0%}."
            )
            if best["twin"] >= best["low"]:
                line += " That is not clearly above the untrained model's, so it shows no subspace that was learned."
            lines.append(line)

        lines += intact_score_lines(self.tables, self.measures[0])
        return [*lines, "Intervals are 95%, over items, with no correction for their number."]

    def figures(self) -> dict[str, go.Figure]:
        return {"interchange": draw_interchange(self.to_frame(), self.title, self.source)}


@dataclass(frozen=True, kw_only=True, repr=False)
class Mechanism(Result):
    """What patching some heads, neurons or a direction from the counterfactual does to the model's answer.

    "main" has the share over everything, and then in each construction. "counts" has it by the number of units.
    For heads, "heads" says where each writes and reads, and "flow" has the figures behind that. For a direction,
    "searches" sets a learned subspace beside it. A share whose `low` and `high` are missing has an unbounded interval.
    With several folds or seeds, "folds" has what each selected, "stability" how often each unit was, and "overlap"
    how far two selections agree. `target` is then what most of them selected.

    Attributes:
        full_shift: How far the margin falls from a prompt to its counterfactual, in nats.
        share: The part of that which the patching moves. It is None unless the margin clearly falls in the
            counterfactual, and `obstacle` then says why.
        control_share: The same for matched random units, and `finding` the change in the margin beyond theirs.
        twin_shift: What the same search moves in an untrained model, in nats, and `twin_full_shift` its whole.
            A `brief` study has neither.
        target: What was patched, for `patch`, `ablate`, `dose_curve` and the hooks. It is None if there was nothing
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
        """How much was patched, as in "3 heads"."""
        if self.target is None:
            return self.noun
        if "stability" in self.tables:  # each fold or seed patched its own selection
            sizes, each = self.tables["folds"]["removed"], "a fold" if self.settings.get("folds") else "a seed"
            fewest = f"{min(sizes)} to " if min(sizes) < max(sizes) else ""
            return f"{fewest}{counted(max(sizes), self.noun.removesuffix('s'))} {each}"
        count = sum(len(units) for units in self.target.places.values())
        return counted(count, self.noun.removesuffix("s"))

    @property
    def title(self) -> str:
        return f"Patching {self.amount} from a counterfactual with the roles swapped"

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame()
        table = _shares_table(rows, ["construction", "held_out", "n"])
        table["full shift (nats)"] = [signed(shift, 2) for shift in rows["full_shift"]]
        return table

    def more_tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        heads = self._heads_over_all_voices()
        if len(heads):
            tables["Each head alone"] = _shares_table(heads, ["block", "head", "at", "from", "travels_in"])
        if "stability" in self.tables:
            tables[f"How often each of the {self.noun} was selected"] = self.to_frame("stability")
        if "counts" in self.tables:
            tables[f"By the number of {self.noun}"] = _shares_table(self.to_frame("counts"), ["count"])
        if "searches" in self.tables:
            title = "Beside a learned subspace, in the constructions of training"
            tables[title] = _shares_table(self.to_frame("searches"), ["search", "rank"])
        return tables

    def _heads_over_all_voices(self) -> pd.DataFrame:
        if "heads" not in self.tables:
            return pd.DataFrame()
        return self.to_frame("heads").query("voice == 'all'")

    def measured(self) -> dict[str, Any]:
        return figures_of(self.to_frame().iloc[0], "share", "control_share", interval="share")

    def findings(self) -> list[str]:
        full_shift = _full_shift_line(self.full_shift, self.full_interval)
        obstacle = self.obstacle or nothing_to_trace(self.full_interval)
        if obstacle or self.target is None:
            return [full_shift, str(obstacle)]

        patched = self.amount
        if self.target.kind == "subspace":
            patched += f" at layer {_list_layers(self.target)}"
        return [
            f"{full_shift} Patching {patched} moves {share_text(self.share, *self.interval)} of that.",
            self._verdict_line(),
            *_orientation_lines(self.target),
            *self._untrained_model_lines(),
            *self._head_lines(),
            *self._search_lines(),
            *stability_lines(self.tables, self.settings, self.noun),
            "Intervals are 95%, over held-out items.",
        ]

    def _verdict_line(self) -> str:
        if self.finding.reason:
            return f"There is no verdict, since {self.finding.reason}."
        comparison = _AGAINST_RANDOM[self.finding.answer].format(noun=self.noun)
        return f"{comparison}: {percent(self.control_share)}."

    def _untrained_model_lines(self) -> Iterator[str]:
        if self.twin_full_shift is not None:
            found = "finds nothing" if self.twin_shift is None else f"moves {signed(self.twin_shift, 2)} nats"
            whole = signed(self.twin_full_shift, 2)
            yield f"In an untrained model the whole swap moves {whole} nats, and the same study {found}."

    def _head_lines(self) -> Iterator[str]:
        """A sentence for each head that clearly carries something alone: how much, from which word and to which."""
        heads = self._heads_over_all_voices().to_dict("records")
        heads = [head for head in heads if pd.notna(head["low"]) and head["low"] > 0]
        if not heads:
            return

        # The first of these rows is the one over all constructions.
        constructions = self.to_frame().query("held_out == 'items'")["construction"][1:]
        if len(constructions):
            yield f"Each head alone, in the construction {', '.join(constructions)}:"

        flow = self.to_frame("flow").set_index(["block", "head", "voice", "way", "part"])

        def part_with_share(head: dict[Any, Any], way: str) -> str:
            row = flow.loc[head["block"], head["head"], "all", way, head[way]]
            return f"{name_part(head[way])}, {share_text(row['share'], row['low'], row['high'])}"

        for head in heads:
            share = share_text(head["share"], head["low"], head["high"])
            carrier = "its values" if head["travels_in"] == "values" else "its pattern, or where it attends"
            yield (
                f"Head {head['block']}.{head['head']} carries {share}, mostly in {carrier}. It reads most from "
                f"{part_with_share(head, 'from')}, and writes most at {part_with_share(head, 'at')}."
            )

    def _search_lines(self) -> Iterator[str]:
        if "searches" in self.tables:
            best = self.to_frame("searches").groupby("search")["shift"].max()
            if best["learned, arbitrary labels"] >= best["learned"]:
                yield "The learned subspace's share is no evidence: the same search moves two arbitrary tokens further."

    def figures(self) -> dict[str, go.Figure]:
        if self.target is None:
            return {"full shift": draw_full_shift(self.full_shift, self.full_interval, self.title, self.source)}

        figures = self._head_figures() if "heads" in self.tables else {}
        share_axis = "Moved toward the counterfactual (share)"
        figures["constructions"] = draw_by_construction(self.to_frame(), share_axis, self.title, self.source)
        if "counts" in self.tables:
            count_axis = f"{self.noun.capitalize()} patched (count)"
            figures["counts"] = draw_shares(self.to_frame("counts"), count_axis, share_axis, self.title, self.source)
        return figures

    def _head_figures(self) -> dict[str, go.Figure]:
        """One figure with a button for each voice. Paper has no buttons, so each voice also gets its own."""
        heads = self.to_frame("heads")
        parts = list(self.to_frame("flow")["part"].dropna().unique())
        words = self.to_frame("words") if "words" in self.tables else None
        voices = [voice for voice in heads["voice"].unique() if voice != "all"] or ["all"]

        figures = {"mechanism": draw_head_flow(heads, parts, words, voices, self.title, self.source)}
        if len(voices) > 1:
            for voice in voices:
                figures[voice] = draw_head_flow(heads, parts, words, [voice], self.title, self.source)
        return figures


@dataclass(frozen=True, kw_only=True, repr=False)
class EdgeCircuit(Result):
    """The paths along which the difference between a prompt and its counterfactual reaches the answer.

    "edges" has every edge, the largest `estimate` first: how far giving it the counterfactual's value would lower the
    margin on training items, in nats. For the strongest, `exact` is the real fall on held-out items and `share` its
    part of `full_shift`. A result that is saved without its examples keeps the first 200.

    In "main" only the first `edges` are left as they are. `faithfulness` is (circuit − empty) / (full − empty), on
    held-out items, and `random` is the same for random edges. A share whose `low` and `high` are missing has an
    unbounded interval. If the margin does not clearly fall in the counterfactual, `obstacle` says so, and there are no
    shares.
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
        result = super()._without_text()
        edges = {name: column[:EDGES_KEPT] for name, column in self.tables["edges"].items()}
        return replace(result, tables={**result.tables, "edges": edges})

    def _edges_with_exact_effects(self) -> pd.DataFrame:
        return self.to_frame("edges").dropna(subset="exact")

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame()
        if rows.empty:
            return _full_shift_table(self.full_shift, self.full_interval)
        faithfulness = [share_text(row.faithfulness, row.low, row.high) for row in rows.itertuples()]
        return rows[["edges"]].assign(faithfulness=faithfulness, random=rows["random"].map(percent))

    def more_tables(self) -> dict[str, pd.DataFrame]:
        rows = self._edges_with_exact_effects().head(10)
        if rows.empty:
            return {}
        return {"The strongest edges": _shares_table(rows, ["source", "destination", "input", "estimate", "exact"])}

    def measured(self) -> dict[str, Any]:
        return {"mean_faithfulness": self.to_frame()["faithfulness"].astype(float).mean()}

    def findings(self) -> list[str]:
        full_shift = _full_shift_line(self.full_shift, self.full_interval)
        obstacle = self.obstacle or nothing_to_trace(self.full_interval)
        if obstacle:
            return [full_shift, obstacle]

        rows = self.to_frame()
        faithful = rows[rows["faithfulness"].astype(float) >= FAITHFUL_ENOUGH]
        smallest = faithful.iloc[0] if len(faithful) else rows.iloc[-1]
        share = share_text(smallest["faithfulness"], smallest["low"], smallest["high"])
        return [
            full_shift,
            f"The smallest circuit tried that keeps {FAITHFUL_ENOUGH:.0%} of that has {smallest['edges']:,.0f} of "
            f"{rows['edges'].max():,} edges: {share}. As many random edges keep {percent(smallest['random'])}.",
            "Edges were ranked on training items. Intervals are 95%, over held-out items.",
        ]

    def figures(self) -> dict[str, go.Figure]:
        rows = self.to_frame()
        if rows.empty:
            return {"full shift": draw_full_shift(self.full_shift, self.full_interval, self.title, self.source)}

        shares = rows.rename(columns={"edges": "count", "faithfulness": "share", "random": "control_share"})
        return {
            "faithfulness": draw_shares(shares, "Edges kept (count)", "Faithfulness (share)", self.title, self.source),
            "edges": draw_edges(self._edges_with_exact_effects(), self.title, self.source),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class SteeringCurve(Result):
    """What `dose_curve` returns for a direction: how many answers flip as it is added toward the other role.

    In "main", `flipped` is the share of the right answers that turn wrong, from `low` to `high`, and `shift` the fall
    in the margin in nats, from `shift_low` to `shift_high`. `lm_loss` is the rise in language-model loss when it is
    added at every word. The columns that begin with `random` are for random directions of the same length.
    "constructions" has `flipped` and `shift` for each construction.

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
        return f"Steering along a direction at layer {_list_layers(self.target)}"

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame().astype(float)  # without controls, the random columns hold None
        return pd.DataFrame(
            {
                "strength": rows["strength"],
                "flipped": [percent(row.flipped, row.low, row.high) for row in rows.itertuples()],
                "random": rows["random_flipped"].map(percent),
                "fall in margin": rows["shift"].round(3),
                "random fall": rows["random_shift"].round(3),
                "Δ LM loss (nats)": rows["lm_loss"].round(3),
                "random Δ LM loss": rows["random_lm_loss"].round(3),
            }
        )

    def measured(self) -> dict[str, Any]:
        return figures_of(self.to_frame().iloc[-1], "flipped", "random_flipped", "lm_loss", interval="flipped")

    def findings(self) -> list[str]:
        # They describe the first strength that flips half the answers, or else the one that flips most.
        rows = self.to_frame()
        row = rows[rows["flipped"] >= min(0.5, rows["flipped"].max())].iloc[0]

        # `shift` is a fall, so as a change its sign turns and its ends change places.
        change = signed(-row["shift"], 2)
        if pd.notna(row.get("shift_low")) and pd.notna(row.get("shift_high")):
            change = with_interval(-row["shift"], -row["shift_high"], -row["shift_low"], 2)

        flipped = percent(row["flipped"], row["low"], row["high"])
        flips = f"At strength {row['strength']:g}, {flipped} of the {row['n']:.0f} right answers flip"
        margin = f"The mean margin changes by {change} nats"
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


# Wording that these results share.


def _full_shift_line(shift: float, interval: tuple[float | None, float | None]) -> str:
    if shift >= 0:
        return f"The counterfactual lowers the margin by {shift:.2f} nats {bracket(interval, 2)}."
    rise = [None if end is None else -end for end in reversed(interval)]
    return f"The counterfactual raises the margin by {-shift:.2f} nats {bracket(rise, 2)}."


def _full_shift_table(shift: float, interval: tuple[float | None, float | None]) -> pd.DataFrame:
    """The printed table of a study that had nothing to trace."""
    return pd.DataFrame({"full shift (nats)": [f"{signed(shift, 2)} {bracket(interval, 2)}"]})


def _shares_table(rows: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """Rows to print: the columns `labels`, the share with its interval, and the random sets' share if there is one."""
    table = rows[labels].copy()
    table["share"] = [share_text(row.share, row.low, row.high) for row in rows.itertuples()]
    if "control_share" in rows:
        table["random"] = rows["control_share"].map(percent)
    return table


def _list_layers(target: Removal) -> str:
    return ", ".join(str(layer) for layer in target.places)


def _orientation_lines(target: Removal) -> Iterator[str]:
    if target.orientation:
        yield f"Adding the direction {target.orientation}."
