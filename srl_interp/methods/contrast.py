"""From scores by example to effects with intervals, and to a verdict against the controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from srl_interp.engine.encoding import Encoded
from srl_interp.options.protocols import Protocol
from srl_interp.readouts.base import Readout, Scores
from srl_interp.results.ablation import Effect
from srl_interp.results.wording import bracket, signed
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import Finding, Pool, judge

from .groups import Among
from .rows import example_row


def missing_lead(baseline: Scores, kind: type[Readout], bootstrap: Bootstrap, among: Among) -> str | None:
    """Why there is nothing to remove, if the intact model's judged measure is not clearly above zero."""
    values = baseline[kind.judged.name].mean(0)
    interval = bootstrap.interval(values, among)
    if interval[0] > 0:
        return None
    lead = f"{signed(values[among].mean(), 2)} {kind.judged.unit} {bracket(interval, 2)}"
    return f"the intact model does not show the contrast: its preference is {lead}"


@dataclass(frozen=True)
class Contrast:
    """The same examples scored intact, without the target, and without each of its controls.

    Attributes:
        readout: The readout that gave the scores, which names their measures.
        comparisons: The number of effects that are shown together, for Bonferroni's correction.
        pool: What the controls were drawn from, if that is so little that they overlap.
    """

    items: Sequence[Encoded]
    baseline: Scores
    ablated: Scores
    controls: Sequence[Scores]
    readout: Readout
    protocol: Protocol
    bootstrap: Bootstrap
    comparisons: int = 1
    pool: Pool | None = None

    def changes(self, measure: str) -> Float[np.ndarray, "set seed example"]:
        """What each removal does to a measure: the target's first, then the controls'."""
        return np.stack([scores[measure] for scores in (self.ablated, *self.controls)]) - self.baseline[measure]

    def effect(self, measure: str, among: Among) -> Effect:
        """A measure's mean over some examples, before and after."""
        changes = self.changes(measure)
        by_seed = changes[..., among].mean(-1)
        delta, controls = float(by_seed[0].mean()), by_seed[1:]
        if self.protocol.uncertainty == "seeds":
            spread = float(by_seed[0].std(ddof=1))
            interval = (delta - spread, delta + spread)
            if len(controls) == controls.shape[1]:  # the paper gives each seed a random set of its own
                controls = controls.diagonal()
        else:
            interval = self.bootstrap.interval_with_seeds(changes[0], among, self.comparisons)
        baseline = float(self.baseline[measure][:, among].mean())
        if (
            measure == self.readout.shown.name
            and (bounds := self.readout.shown.bounds)
            and self.protocol.uncertainty != "seeds"
        ):
            reach = bounds[1] - bounds[0]  # no change can be larger
            interval = float(np.clip(interval[0], -reach, reach)), float(np.clip(interval[1], -reach, reach))
        return Effect(
            baseline,
            float(self.ablated[measure][:, among].mean()),
            delta,
            interval if np.isfinite(interval).all() else None,
            float(controls.mean()) if controls.size else None,
        )

    def row(self, among: Among) -> dict[str, Any]:
        """Both effects as columns: the shown measure's plain, and the judged one's with the prefix `log_prob_`."""
        row: dict[str, Any] = {"n": int(among.sum())}
        for prefix, measure in (("", self.readout.shown), ("log_prob_", self.readout.judged)):
            values = dict(vars(self.effect(measure.name, among)))
            values["low"], values["high"] = values.pop("interval") or (None, None)
            row |= {prefix + name: value for name, value in values.items()}
        return row

    def finding(self, among: Among, versus: Among | None = None) -> Finding:
        """The effect on some examples, less that on others, against the same figure for the controls."""
        for name, own in (("", among), ("on the comparison set, ", versus)) if self.readout.needs_lead else ():
            if (
                own is not None
                and own.any()
                and (reason := missing_lead(self.baseline, type(self.readout), self.bootstrap, own))
            ):
                return Finding("inconclusive", self.protocol.margin, reason=name + reason)
        changes = self.changes(self.readout.judged.name).mean(1)
        effects, draws = changes[:, among].mean(1), self.bootstrap.means(changes, among)
        units = len(set(self.bootstrap.units[among]))
        if versus is not None:
            if not versus.any():
                return Finding("inconclusive", self.protocol.margin, reason="no questions of other roles were scored")
            effects, draws = effects - changes[:, versus].mean(1), draws - self.bootstrap.means(changes, versus)
            units = min(units, len(set(self.bootstrap.units[versus])))
        return judge(
            effects, draws, units=units, margin=self.protocol.margin, comparisons=self.comparisons, pool=self.pool
        )

    def judged_row(self, among: Among) -> dict[str, Any]:
        """`row`, with the verdict's answer and the effect beyond the controls that it rests on."""
        finding = self.finding(among)
        low, high = finding.interval or (None, None)
        beyond = {"beyond": finding.estimate, "beyond_low": low, "beyond_high": high}
        return {**self.row(among), "answer": finding.answer, **beyond}

    def example_rows(self, **constants: Any) -> list[dict[str, Any]]:
        """A row for each example, averaged over seeds. A constant's value may also be a list with one for each."""
        columns = {k: v if isinstance(v, list) else [v] * len(self.items) for k, v in constants.items()}
        for measure in (self.readout.shown.name, self.readout.judged.name):
            changes = self.changes(measure).mean(1)
            columns |= {
                f"baseline_{measure}": self.baseline[measure].mean(0).tolist(),
                f"ablated_{measure}": self.ablated[measure].mean(0).tolist(),
                f"delta_{measure}": changes[0].tolist(),
                **({f"control_delta_{measure}": changes[1:].mean(0).tolist()} if self.controls else {}),
            }
        return [
            example_row(item.example, {name: values[index] for name, values in columns.items()})
            for index, item in enumerate(self.items)
        ]
