"""The scores of some items with and without a target, and the effects and findings that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from srl_interp.methods.tasks.base import Among, Task, Values
from srl_interp.readouts.base import Scores
from srl_interp.results.ablation import Effect
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import Finding, Pool, judge


@dataclass(frozen=True)
class Outcome:
    """The same items scored intact, without the target, and without each of its controls.

    Attributes:
        comparisons: The number of effects that are shown together, for Bonferroni's correction.
        pool: What the controls were drawn from, if that is so little that they overlap.
        floors: Each item's shown measure by each rule that uses no model, and `twin` in an untrained model.
        refitted: The scores of a readout that was fitted after the removal.
    """

    task: Task
    items: Sequence[Any]
    baseline: Scores
    ablated: Scores
    controls: Sequence[Scores] = ()
    comparisons: int = 1
    pool: Pool | None = None
    floors: Mapping[str, Values] = field(default_factory=dict)
    twin: Values | None = None
    refitted: Scores | None = None

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return self.task.bootstrap(self.items)

    @cached_property
    def _places(self) -> dict[int, int]:
        return {id(item): place for place, item in enumerate(self.items)}

    def of(self, items: Sequence[Any]) -> Self:
        """The outcome of those of these items that were scored, in their order."""
        return self.joined([self], items)

    @classmethod
    def joined(cls, parts: Sequence[Self], items: Sequence[Any]) -> Self:
        """One outcome of these items from several of different ones. Each part's nth control counts as one set."""
        parts = [part for part in parts if any(id(item) in part._places for item in items)] or parts[:1]
        rows = [[part._places[id(item)] for item in items if id(item) in part._places] for part in parts]
        found = [id(part.items[row]) for part, kept in zip(parts, rows, strict=True) for row in kept]
        places = {key: place for place, key in enumerate(found)}
        items = [item for item in items if id(item) in places]
        order = [places[id(item)] for item in items]

        def join(arrays: Sequence[Any]) -> Any:
            if any(array is None for array in arrays):
                return None
            if isinstance(arrays[0], Mapping):
                return {name: join([a[name] for a in arrays]) for name in arrays[0] if all(name in a for a in arrays)}
            return np.concatenate([array[..., kept] for array, kept in zip(arrays, rows, strict=True)], -1)[..., order]

        scores = {
            name: join([getattr(part, name) for part in parts])
            for name in ("baseline", "ablated", "floors", "twin", "refitted")
        }
        controls = [join(sets) for sets in zip(*(part.controls for part in parts), strict=False)]
        return replace(parts[0], items=items, controls=controls, **scores)

    def changes(self, measure: str) -> Float[np.ndarray, "set seed item"]:
        """What each removal does to a measure: the target's first, then the controls'."""
        return np.stack([scores[measure] for scores in (self.ablated, *self.controls)]) - self.baseline[measure]

    def effect(self, measure: str, among: Among) -> Effect:
        """A measure's mean over some items, before and after."""
        changes, shown = self.changes(measure), self.task.shown
        by_seed = changes[..., among].mean(-1)
        delta, controls = float(by_seed[0].mean()), by_seed[1:]
        if self.task.protocol.uncertainty == "seeds":
            spread = float(by_seed[0].std(ddof=1))
            interval = (delta - spread, delta + spread)
            if len(controls) == controls.shape[1]:  # the paper gives each seed a random set of its own
                controls = controls.diagonal()
        else:
            interval = self.bootstrap.interval_with_seeds(changes[0], among, self.comparisons)
            if measure == shown.name and shown.bounds:
                reach = shown.bounds[1] - shown.bounds[0]  # no change can be larger
                interval = float(np.clip(interval[0], -reach, reach)), float(np.clip(interval[1], -reach, reach))
        return Effect(
            float(self.baseline[measure][:, among].mean()),
            float(self.ablated[measure][:, among].mean()),
            delta,
            interval if np.isfinite(interval).all() else None,
            float(controls.mean()) if controls.size else None,
        )

    def row(self, among: Among) -> dict[str, Any]:
        """Both effects as columns: the shown measure's plain, and the judged one's with the prefix `log_prob_`."""
        row: dict[str, Any] = {"n": int(among.sum())}
        for prefix, measure in (("", self.task.shown), ("log_prob_", self.task.judged)):
            values = dict(vars(self.effect(measure.name, among)))
            values["low"], values["high"] = values.pop("interval") or (None, None)
            row |= {prefix + name: value for name, value in values.items()}
        return row

    def judge(self, terms: Sequence[tuple[float, str, Among]]) -> Finding:
        """A weighted sum of the changes in some measures on some items, against the same sum for the controls."""
        changes = [(weight * self.changes(measure).mean(1), among) for weight, measure, among in terms]
        return judge(
            np.sum([values[:, among].mean(1) for values, among in changes], 0),
            np.sum([self.bootstrap.means(values, among) for values, among in changes], 0),
            units=min(len(set(self.bootstrap.units[among])) for _, among in changes),
            margin=self.task.protocol.margin,
            comparisons=self.comparisons,
            pool=self.pool,
        )

    def finding(self, among: Among, versus: Among | None = None) -> Finding:
        """The effect on some items, less that on others, against the same figure for the controls."""
        task, judged = self.task, self.task.judged.name
        reason = task.missing_effect(self.items, self.baseline, among)
        if versus is not None and not reason:
            if not versus.any():
                reason = f"no {task.noun} of {task.others_name} were scored"
            elif missing := task.missing_effect(self.items, self.baseline, versus):
                reason = f"on the comparison set, {missing}"
        if reason:
            return Finding("inconclusive", task.protocol.margin, reason=reason)
        less = [] if versus is None else [(-task.weight_of_others(self.baseline, among, versus), judged, versus)]
        return self.judge([(1.0, judged, among), *less])

    def judged_row(self, among: Among) -> dict[str, Any]:
        """`row`, with the verdict's answer and the effect beyond the controls that it rests on."""
        finding = self.finding(among)
        low, high = finding.interval or (None, None)
        beyond = {"beyond": finding.estimate, "beyond_low": low, "beyond_high": high}
        return {**self.row(among), "answer": finding.answer, **beyond}

    def baseline_row(self, among: Among) -> dict[str, Any]:
        """The highest floor and the twin's score on some items, as columns."""
        means = {name: float(values[among].mean()) for name, values in self.floors.items()}
        rule = max(means, key=means.__getitem__, default=None)
        twin = None if self.twin is None else float(self.twin[among].mean())
        return {"twin": twin, "floor": means.get(rule or ""), "floor_rule": rule}

    def example_rows(self, **constants: Any) -> list[dict[str, Any]]:
        """A row for each item, averaged over seeds. A constant's value may also be a list with one for each."""
        columns = {k: v if isinstance(v, list) else [v] * len(self.items) for k, v in constants.items()}
        for measure in (self.task.shown.name, self.task.judged.name):
            changes = self.changes(measure).mean(1)
            columns |= {
                f"baseline_{measure}": self.baseline[measure].mean(0).tolist(),
                f"ablated_{measure}": self.ablated[measure].mean(0).tolist(),
                f"delta_{measure}": changes[0].tolist(),
                **({f"control_delta_{measure}": changes[1:].mean(0).tolist()} if self.controls else {}),
            }
        return [item.row({name: values[n] for name, values in columns.items()}) for n, item in enumerate(self.items)]
