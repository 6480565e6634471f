"""Judging an effect against those of matched random sets."""

from dataclasses import dataclass

import numpy as np
import scipy.stats
from jaxtyping import Float

from .bootstrap import Interval, half_width

RANK_CONTROLS = 39
"""The fewest control sets at which a two-sided rank test can reach p = 0.05."""


@dataclass(frozen=True)
class Finding:
    """An effect beyond that of random sets, in nats of gold-span log-probability.

    `answer` is "harms", "helps", "negligible" (the interval lies within ± `margin`) or "inconclusive".
    `detectable` is the smallest effect that the run would have detected four times in five.
    `reason` says why there is no estimate, if there is none.
    """

    answer: str
    margin: float
    estimate: float | None = None
    interval: Interval | None = None
    detectable: float | None = None
    rank_p: float | None = None
    reason: str | None = None


def classify(interval: Interval, margin: float) -> str:
    low, high = interval
    if -margin < low and high < margin:
        return "negligible"
    return "harms" if high < 0 else "helps" if low > 0 else "inconclusive"


def judge(
    effects: Float[np.ndarray, " set"],
    draws: Float[np.ndarray, "set draw"],
    *,
    units: int,
    margin: float,
    comparisons: int = 1,
) -> Finding:
    """Compare the first set's effect with the others'. `draws` holds the same effects in each bootstrap draw.

    If the first set were one more random set, it would fall inside the t prediction interval of the others.
    That interval is widened by the sampling error of the difference, so it covers both sources of variation.
    """
    target, controls = effects[0], effects[1:]
    count = len(controls)
    if count < 2:
        return Finding("inconclusive", margin, reason="it needs at least 2 matched random sets")
    if units < 2:
        return Finding("inconclusive", margin, reason="it needs at least 2 sentences or items")
    critical = scipy.stats.t.isf(0.025 / comparisons, count - 1)
    between_sets = critical * controls.std(ddof=1) * np.sqrt(1 + 1 / count)
    half = float(np.hypot(between_sets, half_width(draws[0] - draws[1:].mean(0), units, comparisons)))
    estimate = float(target - controls.mean())
    interval = (estimate - half, estimate + half)
    rank_p = None
    if count >= RANK_CONTROLS:
        extreme = min((controls <= target).sum(), (controls >= target).sum())
        rank_p = min(1.0, float(2 * (1 + extreme) / (count + 1)))
    detectable = half * float(1 + scipy.stats.t.ppf(0.8, count - 1) / critical)
    return Finding(classify(interval, margin), margin, estimate, interval, detectable, rank_p)
