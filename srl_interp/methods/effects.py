"""From scores by question to effects with intervals, and the floors beside them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from srl_interp.data.examples import Example
from srl_interp.engine.encoding import Encoded
from srl_interp.readouts.floors import score_floors
from srl_interp.readouts.spans import Scores
from srl_interp.results.ablation import Effect, Verdict
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import Finding, judge

from .protocols import Protocol
from .rows import example_row
from .samples import Samples

SMALL_CELL = 30
"""A subgroup with fewer questions is not reported."""
Among = Bool[np.ndarray, " question"]


def role_mask(items: Sequence[Encoded], role: str) -> Among:
    return np.array([role in (item.example.role, "all") for item in items])


def resampler(items: Sequence[Encoded], seed: int) -> Bootstrap:
    return Bootstrap([item.example.unit for item in items], seed)


@dataclass(frozen=True)
class Contrast:
    """The same questions scored intact, ablated, and with each random set ablated."""

    items: Sequence[Encoded]
    baseline: Scores
    ablated: Scores
    controls: Sequence[Scores]
    protocol: Protocol
    seed: int
    comparisons: int = 1

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return resampler(self.items, self.seed)

    def changes(self, measure: str) -> Float[np.ndarray, "set seed question"]:
        """The target set first, then the controls."""
        after = np.stack([getattr(scores, measure) for scores in (self.ablated, *self.controls)])
        changes: np.ndarray = after - getattr(self.baseline, measure)
        return changes

    def effect(self, measure: str, among: Among) -> Effect:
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
        baseline = float(getattr(self.baseline, measure)[:, among].mean())
        return Effect(
            baseline,
            float(getattr(self.ablated, measure)[:, among].mean()),
            delta,
            interval if np.isfinite(interval).all() else None,
            float(controls.mean()) if controls.size else None,
        )

    def row(self, among: Among) -> dict[str, Any]:
        """Both measures' effects, flat."""
        row: dict[str, Any] = {"n": int(among.sum())}
        for prefix, measure in (("", "f1"), ("log_prob_", "log_prob")):
            values = dict(vars(self.effect(measure, among)))
            values["low"], values["high"] = values.pop("interval") or (None, None)
            row |= {prefix + name: value for name, value in values.items()}
        return row

    def finding(self, among: Among, versus: Among | None = None) -> Finding:
        """The effect on some questions, less that on others, against the same figure for the random sets."""
        changes = self.changes("log_prob").mean(1)
        effects, draws = changes[:, among].mean(1), self.bootstrap.means(changes, among)
        units = len(set(self.bootstrap.units[among]))
        if versus is not None:
            if not versus.any():
                return Finding("inconclusive", self.protocol.margin, reason="no questions of other roles were scored")
            effects, draws = effects - changes[:, versus].mean(1), draws - self.bootstrap.means(changes, versus)
            units = min(units, len(set(self.bootstrap.units[versus])))
        return judge(effects, draws, units=units, margin=self.protocol.margin, comparisons=self.comparisons)

    def judged_row(self, among: Among) -> dict[str, Any]:
        return {**self.row(among), "answer": self.finding(among).answer}

    def example_rows(self, **constants: Any) -> list[dict[str, Any]]:
        """A row for each question, averaged over seeds. A constant's value may also be one for each question."""
        columns = {k: v if isinstance(v, list) else [v] * len(self.items) for k, v in constants.items()}
        for measure in ("f1", "log_prob"):
            changes = self.changes(measure).mean(1)
            columns |= {
                f"baseline_{measure}": getattr(self.baseline, measure).mean(0).tolist(),
                f"ablated_{measure}": getattr(self.ablated, measure).mean(0).tolist(),
                f"delta_{measure}": changes[0].tolist(),
                **({f"control_delta_{measure}": changes[1:].mean(0).tolist()} if self.controls else {}),
            }
        return [
            example_row(item.example, {name: values[index] for name, values in columns.items()})
            for index, item in enumerate(self.items)
        ]

    def verdict(self, role: str) -> Verdict:
        own = role_mask(self.items, role)
        return Verdict(role, self.finding(own), self.finding(own, ~own))


def has_rivals(items: Sequence[Encoded], pool: Sequence[Example]) -> Among:
    """Whether the sentence has another answer of the same role, so that the head has to read the question."""
    answers = defaultdict(set)
    for example in pool:
        answers[example.sentence, example.role].add(example.answers[0])
    return np.array([len(answers[item.example.sentence, item.example.role]) > 1 for item in items])


def subgroups(items: Sequence[Encoded], role: str, pool: Sequence[Example]) -> dict[str, Among]:
    """The role, the other roles, and the parts of the role that expose its known confounds."""
    own, rivals = role_mask(items, role), has_rivals(items, pool)
    voice = np.array([item.example.voice for item in items])
    parts = {
        "several candidates": rivals,
        "one candidate": ~rivals,
        "active": voice == "active",
        "passive": voice == "passive",
    }
    groups = {role: own, **({"other roles": ~own} if not own.all() else {})}
    return groups | {
        f"{role}, {name}": own & part for name, part in parts.items() if SMALL_CELL <= (own & part).sum() < own.sum()
    }


def check_floors(samples: Samples, contrast: Contrast, role: str) -> tuple[dict[str, float], list[str]]:
    """The floors on a role's questions, and warnings if the readout does not clear the highest or rests on few."""
    items = [item for item in contrast.items if item.example.role == role]
    f1 = contrast.baseline.f1.mean(0)[role_mask(contrast.items, role)]
    floors = score_floors(samples.train, items, contrast.protocol.metric)
    highest = max(floors, key=lambda name: floors[name].mean())
    low, high = resampler(items, samples.seed).interval(f1 - floors[highest])
    warnings = []
    if not low > 0:
        warnings.append(
            f"The {role} readout ({f1.mean():.1f} F1) does not beat the no-model floor '{highest}' "
            f"({floors[highest].mean():.1f} F1; difference {low:+.1f} to {high:+.1f}). "
            "It may be reading position, not the role."
        )
    if len(items) < SMALL_CELL:
        warnings.append(f"Only {len(items)} {role} questions were scored: too few to publish.")
    return {name: float(values.mean()) for name, values in floors.items()}, warnings


def floor_warnings(samples: Samples, contrast: Contrast, roles: Sequence[str]) -> list[str]:
    return [warning for role in roles for warning in check_floors(samples, contrast, role)[1]]
