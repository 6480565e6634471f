"""Differences between regimes and their ratio, with intervals over both seeds and sentences."""

import numpy as np
import scipy.stats
from jaxtyping import Float

from .bootstrap import Bootstrap, Interval

BySeed = Float[np.ndarray, "seed question"]
MOST_SEEDS = 10
ROOM = 1.4
"""A difference of this many half-widths is found four times in five."""


def paired_interval(difference: BySeed, bootstrap: Bootstrap) -> Interval | None:
    """One seed gives no interval."""
    interval = bootstrap.interval_with_seeds(difference)
    return interval if len(difference) > 1 and np.isfinite(interval).all() else None


def paired_p(difference: BySeed) -> float | None:
    by_seed = difference.mean(1)
    return float(scipy.stats.ttest_1samp(by_seed, 0).pvalue) if len(by_seed) > 1 and by_seed.std() > 1e-12 else None


def seeds_to_show(difference: BySeed, bootstrap: Bootstrap) -> int | None:
    """How many seeds would likely put this difference's interval above zero, if it kept its size and its spread.

    It is None if `MOST_SEEDS` would not. An interval that only just cleared zero would do so half of the time, so some
    room is asked for.
    """
    by_seed = difference.mean(1)
    low, high = bootstrap.interval(difference.mean(0))
    for count in range(len(by_seed) + 1, MOST_SEEDS + 1):
        over_seeds = scipy.stats.t.isf(0.025, count - 1) * by_seed.std(ddof=1) / np.sqrt(count)
        if ROOM * np.hypot((high - low) / 2, over_seeds) < by_seed.mean():
            return count
    return None


def emergence_score(
    full: BySeed, frozen: BySeed, random: BySeed, bootstrap: Bootstrap
) -> tuple[float | None, Interval | None]:
    """(frozen − random) / (full − random), with Fieller's interval: the ratios that the data do not reject."""
    gain, total = frozen - random, full - random
    span = paired_interval(total, bootstrap)
    if span is None or span[0] <= 0:
        return None, None

    def squared_half(values: BySeed) -> float:
        low, high = paired_interval(values, bootstrap) or (0, 0)
        return ((high - low) / 2) ** 2

    cross = (squared_half(gain + total) - squared_half(gain - total)) / 4
    top, bottom = float(gain.mean()), float(total.mean())
    roots = np.roots([bottom**2 - squared_half(total), -2 * (top * bottom - cross), top**2 - squared_half(gain)]).real
    return top / bottom, (float(roots.min()), float(roots.max()))
