"""Verdicts: when items are too few for one, and how an effect is judged against those of matched random sets.

What is counted is what an interval resamples: sentences, events or items, however many questions or prompts each has.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.stats
from jaxtyping import Float

from srl_interp.stats.bootstrap import Interval, critical_t

MIN_ITEMS = 10
"""With fewer items than this there is no verdict, since a bootstrap interval over so few cannot be trusted."""
FEW_ITEMS = 20
"""With fewer items than this a result carries a warning. The bundled events, 24 to a split, are enough."""
SMALL_GROUP = 30
"""A part of a result with fewer questions than this is too small to be shown by itself."""


def too_few(count: int, noun: str) -> str | None:
    """Why `count` items give no verdict, as a clause, or None if they are enough. `noun` is a plural: "events"."""
    if count >= MIN_ITEMS:
        return None
    return f"a verdict needs at least {MIN_ITEMS} {noun}, and only {count} could be scored"


def size_warnings(count: int, noun: str) -> tuple[str, ...]:
    """The warning that a result rests on few items, or none if they are enough."""
    if count >= FEW_ITEMS:
        return ()
    if count >= MIN_ITEMS:
        return (f"Only {count} {noun} were scored, so the intervals are rough. Use at least {FEW_ITEMS} to publish.",)
    return (f"Too few {noun} were scored for a verdict: {count}, where at least {MIN_ITEMS} are needed.",)


Reading = Literal["role", "position", "general", "inconclusive"]
RANK_CONTROLS = 39
"""The fewest control sets at which a two-sided rank test can reach p = 0.05."""
SKEWED_TAIL = 0.01
"""The t quantile that is used for the spread of the random sets, in place of 2.5%.

A random set seldom helps much and now and then harms a lot. With harms as skewed as an exponential distribution, this
quantile is passed by 5% of random sets, whatever the number of controls.
"""


@dataclass(frozen=True)
class Finding:
    """An effect beyond that of random sets, in nats.

    Attributes:
        answer: "harms", "helps", "negligible" (the interval lies within ± `margin` nats) or "inconclusive".
        detectable: The smallest effect that the run would have detected four times in five.
        reason: Why it is inconclusive, unless that is only because the interval is wide.
        measure: The name of the measure whose change it is.
        intact: What that measure was, if the effect is best read as a share of it, as that on a margin is.
    """

    answer: str
    margin: float
    estimate: float | None = None
    interval: Interval | None = None
    detectable: float | None = None
    rank_p: float | None = None
    reason: str | None = None
    measure: str | None = None
    intact: float | None = None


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
    whole: float = 1.0,
    comparisons: int = 1,
    pool: Pool | None = None,
    seed_half: float = 0.0,
) -> Finding:
    """Compare the first set's effect with the others'. `draws` holds the same effects in each bootstrap draw.

    If the first set were one more random set, it would fall inside the prediction interval of the others, whose spread
    holds both true differences between sets and each one's sampling error. A set that does more has a larger sampling
    error than they have, and that excess is added.

    Args:
        units: How many sentences or items were resampled.
        margin: The share of `whole`, which is what there was to lose, within which an effect is negligible.
        comparisons: The number of effects that are judged together, for Bonferroni's correction.
        pool: What the sets were drawn from, if they overlap. They then spread less than independent ones would.
        seed_half: Half the width of the interval over seeds, if the fit and the selection were repeated.
    """
    target, controls, negligible = effects[0], effects[1:], margin * whole
    count = len(controls)
    sets = min(count, pool.sets) if pool else count
    if count < 2:
        return Finding("inconclusive", negligible, reason="a verdict needs at least 2 random sets")
    estimate = float(target - controls.mean())
    if sets < 2:
        overlapping = f"the {count} random sets overlap too much to count as two"
        return Finding("inconclusive", negligible, estimate, reason=overlapping)
    if reason := too_few(units, "sentences or items"):
        return Finding("inconclusive", negligible, estimate, reason=reason)

    freedom = min(count - 1, (sets - 1) * pool.size**0.5) if pool else count - 1
    overlap = sets / (sets - 1) * (count - 1) / count
    spread = np.sqrt(controls.var(ddof=1) * overlap * (1 + 1 / sets))
    critical = critical_t(SKEWED_TAIL / comparisons, freedom)

    # Noise that all sets share is no part of their spread, so it is taken of their distances from their mean.
    distances = draws - np.ma.masked_invalid(draws[1:]).mean(0).filled(np.nan)
    control_noise = np.nanvar(distances[1:], axis=1, ddof=1).sum() / (count - 1) * (1 + 1 / count)
    excess = np.sqrt(max(0.0, np.nanvar(distances[0], ddof=1) - control_noise) * units / (units - 1))
    half = float(np.hypot(critical * spread, critical_t(0.025 / comparisons, units - 1) * excess))
    half = float(np.hypot(half, seed_half))
    interval = (estimate - half, estimate + half)

    rank_p = None
    if sets >= RANK_CONTROLS:
        extreme = min((controls <= target).sum(), (controls >= target).sum())
        rank_p = min(1.0, float(2 * (1 + extreme) / (count + 1)))
    detectable = half + float(critical_t(0.2, freedom) * np.hypot(spread, excess))

    answer = classify(interval, negligible)
    if answer == "negligible" and target < -whole / 2 and margin < 0.5:
        answer, reason = "inconclusive", "most of the effect is lost, but random sets cost as much, so ablate less"
    return Finding(answer, negligible, estimate, interval, detectable, rank_p, reason)


def judge_reading(subject: Finding, elsewhere: Finding, unrelated: Finding, lead: Finding, lopsided: bool) -> Reading:
    """What an ablation's effect on the margin follows. An answer needs all its parts, so they need no correction.

    Args:
        subject: The effect on the margin with the role as subject, and `elsewhere` that with it elsewhere.
        unrelated: The effect on a contrast that has nothing to do with the two roles.
        lead: It lies below zero as far as the margin loses a larger share than that contrast, and else above.
        lopsided: The harm clearly keeps to one function, although the other's margin does not rise.
    """
    answers = {subject.answer, elsewhere.answer}
    if "harms" in answers and ("helps" in answers or lopsided):
        return "position"
    if answers != {"harms"} or lead.interval is None:
        return "inconclusive"
    if lead.interval[1] < 0:
        return "role"
    return "general" if lead.interval[0] > 0 and unrelated.answer == "harms" else "inconclusive"


# Whether two selections overlap more than random ones do

Units = set[tuple[int, int]]
"""Some units, each as its block and its number."""


def overlap(one: Units, other: Units) -> float:
    """Jaccard's index: the share of the units in either set that are in both."""
    return len(one & other) / len(one | other) if one or other else 1.0


def chance_overlap(one: Units, other: Units, width: int) -> float:
    """The mean `overlap` of random sets with as many units in each block as these have. A block has `width` units."""
    own_counts, other_counts = Counter(block for block, _ in one), Counter(block for block, _ in other)
    chances = np.ones(1)  # of sharing no unit, one unit, and so on
    for block, count in own_counts.items():
        in_block = scipy.stats.hypergeom.pmf(np.arange(count + 1), width, count, other_counts[block])
        chances = np.convolve(chances, in_block)
    shared = np.arange(len(chances))
    return float(chances @ (shared / (len(one) + len(other) - shared)))
