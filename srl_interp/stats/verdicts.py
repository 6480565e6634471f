"""Judging an effect against those of matched random sets."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.stats
from jaxtyping import Float

from .bootstrap import Interval, half_width

Reading = Literal["role", "position", "general", "inconclusive"]
RANK_CONTROLS = 39
"""The fewest control sets at which a two-sided rank test can reach p = 0.05."""


@dataclass(frozen=True)
class Finding:
    """An effect beyond that of random sets, in nats.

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


@dataclass(frozen=True)
class Pool:
    """The heads or features that control sets are drawn from.

    Attributes:
        sets: How many sets they would make without overlap.
        size: How many are in a set.
    """

    sets: float
    size: int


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
    pool: Pool | None = None,
) -> Finding:
    """Compare the first set's effect with the others'. `draws` holds the same effects in each bootstrap draw.

    If the first set were one more random set, it would fall inside the t prediction interval of the others.
    Their spread holds each one's sampling error as well as true differences between sets. Only the second is kept,
    and the sampling error of the difference is added to it, so that each source of variation is counted once.

    Sets from a small `pool` overlap, so they spread less than independent ones, and their mean and spread are less
    sure.
    """
    target, controls = effects[0], effects[1:]
    count = len(controls)
    sets = min(count, pool.sets) if pool else count
    if count < 2:
        return Finding("inconclusive", margin, reason="it needs at least 2 matched random sets")
    if sets < 2:
        return Finding("inconclusive", margin, reason=f"the {count} random sets overlap too much to count as two")
    if units < 2:
        return Finding("inconclusive", margin, reason="it needs at least 2 sentences or items")
    freedom = min(count - 1, (sets - 1) * pool.size**0.5) if pool else count - 1
    critical = scipy.stats.t.isf(0.025 / comparisons, freedom)
    # Noise that all sets share is no part of their spread, so it is taken of their distances from their mean.
    noise = np.nanvar(draws[1:] - draws[1:].mean(0), axis=1, ddof=1).sum() / (count - 1) * units / (units - 1)
    overlap = sets / (sets - 1) * (count - 1) / count
    between_sets = critical * np.sqrt(max(0.0, controls.var(ddof=1) - noise) * overlap * (1 + 1 / sets))
    half = float(np.hypot(between_sets, half_width(draws[0] - draws[1:].mean(0), units, comparisons)))
    estimate = float(target - controls.mean())
    interval = (estimate - half, estimate + half)
    rank_p = None
    if sets >= RANK_CONTROLS:
        extreme = min((controls <= target).sum(), (controls >= target).sum())
        rank_p = min(1.0, float(2 * (1 + extreme) / (count + 1)))
    detectable = half * float(1 + scipy.stats.t.ppf(0.8, freedom) / critical)
    return Finding(classify(interval, margin), margin, estimate, interval, detectable, rank_p)


def judge_reading(subject: Finding, elsewhere: Finding, unrelated: Finding, lead: Finding, lopsided: bool) -> Reading:
    """What a removal's effect on the margin follows. An answer needs all its parts, so they need no correction.

    Args:
        subject: The effect on the margin with the role as subject, and `elsewhere` that with it elsewhere.
        unrelated: The effect on a contrast that has nothing to do with the two roles.
        lead: It lies below zero as far as the margin loses a larger share than that contrast.
        lopsided: The harm clearly keeps to one function, although the other's margin does not rise.
    """
    answers = {subject.answer, elsewhere.answer}
    if "harms" in answers and ("helps" in answers or lopsided):
        return "position"
    if answers != {"harms"} or lead.interval is None:
        return "inconclusive"
    if lead.interval[1] < 0:
        return "role"
    return "general" if unrelated.answer == "harms" else "inconclusive"
