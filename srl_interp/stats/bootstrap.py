"""Intervals: by a paired bootstrap that resamples whole sentences or items, over seeds, and for shares."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
from jaxtyping import Bool, Float

from srl_interp.data.splits import link_units
from srl_interp.support.values import generator

Interval = tuple[float, float]
DRAWS = 2000


@lru_cache(maxsize=16)
def _draws(count: int, seed: int) -> list[np.ndarray]:
    """How often each of so many units is drawn: [unit, draw] in bytes, and in parts, to keep the memory small."""
    random, shift = generator("bootstrap", seed), count * np.arange(100)[:, None]
    picks = (random.integers(count, size=(100, count)) + shift for _ in range(DRAWS // 100))
    return [np.bincount(p.ravel(), minlength=p.size).reshape(100, -1).T.astype(np.uint8) for p in picks]


class Bootstrap:
    """Every call uses the same draws, so differences between calls are paired.

    Units are numbered as they come, or with `by_name` in order of name, so that the order of the rows changes nothing.
    """

    def __init__(self, units: Sequence[Hashable], seed: int, *, by_name: bool = False) -> None:
        numbers = {unit: number for number, unit in enumerate(sorted(set(units), key=str))} if by_name else {}
        self.units = np.array([numbers.setdefault(unit, len(numbers)) for unit in units])
        self.count = len(numbers)
        self.seed = seed

    @classmethod
    def of_rows(cls, rows: Any, seed: int, *, by_name: bool = True) -> "Bootstrap":
        """For a saved table of examples, with the units that its study had."""
        items = [None if pd.isna(item) else item for item in rows["item"]]
        columns = [rows[name] for name in ("sentence", "corrupted", "other_sentence") if name in rows]
        texts = [[text for text in row if isinstance(text, str)] for row in zip(*columns, strict=True)]
        return cls(link_units(zip(items, texts, strict=True)), seed, by_name=by_name)

    def count_among(self, among: Bool[np.ndarray, " row"]) -> int:
        """How many units these rows come from."""
        return len(set(self.units[among]))

    def means(
        self, values: Float[np.ndarray, "*series row"], among: Bool[np.ndarray, " row"] | None = None
    ) -> Float[np.ndarray, "*series draw"]:
        """The mean over the rows in `among`, in each draw. It is NaN in a draw that holds none of them."""
        weights = np.ones(len(self.units)) if among is None else among.astype(float)
        series = np.vstack([np.reshape(values, (-1, len(self.units))) * weights, weights])
        totals = np.stack([np.bincount(self.units, row, self.count) for row in series])
        sums = [totals @ counts for counts in _draws(self.count, self.seed)]
        *rows, sizes = np.hstack(sums)
        return np.reshape(np.array(rows) / np.where(sizes > 0, sizes, np.nan), (*np.shape(values)[:-1], DRAWS))

    def interval(
        self, values: Float[np.ndarray, " row"], among: Bool[np.ndarray, " row"] | None = None, *, comparisons: int = 1
    ) -> Interval:
        """A 95% interval for the mean, corrected by Bonferroni when it is one of several `comparisons`.

        It is the bootstrap's standard error times a t quantile, which keeps its coverage with few sentences and far
        in the tails, where percentiles do not.
        """
        rows = slice(None) if among is None else among
        return t_interval(
            float(np.mean(values[rows])), self.means(values, among), len(set(self.units[rows])), comparisons
        )

    def half_sum(
        self,
        values: Float[np.ndarray, " row"],
        one: Bool[np.ndarray, " row"],
        other: Bool[np.ndarray, " row"],
        sign: int = 1,
        comparisons: int = 1,
    ) -> tuple[float, float, float]:
        """Half the sum or the difference of the means of two sets of rows, and its interval's two ends."""
        estimate = float(values[one].mean() + sign * values[other].mean()) / 2
        draws = (self.means(values, one) + sign * self.means(values, other)) / 2
        units = min(len(set(self.units[among])) for among in (one, other))
        return estimate, *t_interval(estimate, draws, units, comparisons)

    def interval_with_seeds(
        self, values: Float[np.ndarray, "seed row"], among: Bool[np.ndarray, " row"] | None = None, comparisons: int = 1
    ) -> Interval:
        """With several seeds, their half-width and the sentences' add in quadrature."""
        by_seed = values[:, slice(None) if among is None else among].mean(1)
        low, high = self.interval(values.mean(0), among, comparisons=comparisons)
        mean = float(by_seed.mean())
        half = float(
            np.hypot((high - low) / 2, seed_interval(by_seed, comparisons)[1] - mean if by_seed[1:].size else 0)
        )
        return mean - half, mean + half


@lru_cache(maxsize=256)
def critical_t(tail: float, freedom: float) -> float:
    """The value that Student's t exceeds with the probability `tail`. SciPy is slow, and a study asks very often."""
    return float(scipy.stats.t.isf(tail, freedom))


def half_width(draws: Float[np.ndarray, " draw"], units: int, comparisons: int = 1) -> float:
    if units < 2:
        return float("nan")
    error = np.nanstd(draws, ddof=1) * np.sqrt(units / (units - 1))
    return float(critical_t(0.025 / comparisons, units - 1) * error)


def t_interval(estimate: float, draws: Float[np.ndarray, " draw"], units: int, comparisons: int = 1) -> Interval:
    half = half_width(draws, units, comparisons)
    return estimate - half, estimate + half


def share_interval(right: Bool[np.ndarray, " row"], bootstrap: Bootstrap) -> Interval:
    """Wilson's 95% interval for a share, with as many independent rows as the bootstrap's variance implies.

    It stays within 0 and 1, and has a width when every row is right.
    """
    share, variance = float(right.mean()), float(np.nanvar(bootstrap.means(right.astype(float))))
    size = min(len(right), share * (1 - share) / variance) if variance > 1e-12 else bootstrap.count
    pull = scipy.stats.norm.isf(0.025) ** 2 / size
    centre, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return float(max(0, (centre - half) / (1 + pull))), float(min(1, (centre + half) / (1 + pull)))


def percentile_interval(draws: Float[np.ndarray, " draw"]) -> Interval:
    """For ratios and counts, whose spread is not symmetric."""
    finite = draws[np.isfinite(draws)]
    low, high = np.percentile(finite, [2.5, 97.5]) if len(finite) else (np.nan, np.nan)
    return float(low), float(high)


def _error(values: Float[np.ndarray, " seed"]) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan


def seed_interval(values: Float[np.ndarray, " seed"], comparisons: int = 1) -> Interval:
    """A 95% t interval for the mean over seeds."""
    mean = float(np.mean(values))
    half = critical_t(0.025 / comparisons, len(values) - 1) * _error(values)
    return mean - float(half), mean + float(half)


UNBOUNDED = (-np.inf, np.inf)


def fieller_interval(
    part: float, whole: float, draws: Float[np.ndarray, "2 draw"], units: int, comparisons: int = 1
) -> Interval:
    """Fieller's 95% interval for part / whole, from the bootstrap `draws` of the two over so many units.

    It holds every ratio r for which part − r × whole cannot be told from zero, so it keeps its coverage when the whole
    is weak. It has no ends if the whole itself cannot be told from zero.
    """
    critical = critical_t(0.025 / comparisons, units - 1)
    ratio = part / whole
    part_draws, whole_draws = draws[:, np.isfinite(draws).all(0)]

    # The quadratic is solved for the distance from the estimate, which stays exact when the part is nearly the whole.
    errors = np.stack([part_draws - ratio * whole_draws, whole_draws]) / whole
    (rest, shared), (_, weakness) = np.cov(errors) * critical**2 * units / (units - 1)
    if weakness >= 1:
        return UNBOUNDED
    reach = np.sqrt(shared**2 + (1 - weakness) * rest)
    return float(ratio - (shared + reach) / (1 - weakness)), float(ratio - (shared - reach) / (1 - weakness))


@dataclass(frozen=True)
class Shares:
    """Each item's `whole` shift: its margin less its counterfactual's."""

    whole: Float[np.ndarray, " item"]
    bootstrap: Bootstrap

    def of(
        self, shifts: Float[np.ndarray, " item"], among: Bool[np.ndarray, " item"] | None = None, comparisons: int = 1
    ) -> dict[str, float | None]:
        """The mean `shift`, and its `share` with an interval. Unless the whole is clearly above zero, those are None.

        An interval that is corrected for several `comparisons` can be unbounded even so.
        """
        among = np.ones(len(shifts), bool) if among is None else among
        shift = float(shifts[among].mean())
        lowest_whole, _ = self.bootstrap.interval(self.whole, among)
        if not lowest_whole > 0:
            return {"shift": shift, "share": None, "low": None, "high": None}

        whole = float(self.whole[among].mean())
        draws = self.bootstrap.means(np.stack([shifts, self.whole]), among)
        units = len(set(self.bootstrap.units[among]))
        low, high = fieller_interval(shift, whole, draws, units, comparisons)
        return {"shift": shift, "share": shift / whole, "low": low, "high": high}
