"""Statistics of how a role is spread: over components, over neurons that fire together, and over selections."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy.optimize
import scipy.stats
from jaxtyping import Bool, Float

from srl_interp.stats.bootstrap import DRAWS, Bootstrap, half_width

Among = Bool[np.ndarray, " question"]
SHARE = 0.8


def count_for_share(importance: Float[np.ndarray, "component ..."]) -> Float[np.ndarray, "..."]:
    """The fewest components that hold 80% of the total importance; NaN if nothing has any."""
    running = np.cumsum(-np.sort(-importance.clip(0), axis=0), axis=0)
    counts = (running < SHARE * running[-1] * (1 - 1e-12)).sum(0) + 1
    return np.where(running[-1] > 0, counts, np.nan)


def coactivation(pooled: Float[np.ndarray, "question neuron"], roles: Sequence[str]) -> tuple[float, float]:
    """The mean Pearson correlation of pairs of neurons of one role, and of different roles."""
    if len(roles) < 2:
        return np.nan, np.nan
    left, right = np.triu_indices(len(roles), 1)
    correlations, same = np.corrcoef(pooled.T)[left, right], np.array(roles)[left] == np.array(roles)[right]
    within, across = (float(correlations[pairs].mean()) if pairs.any() else np.nan for pairs in (same, ~same))
    return within, across


def fit_power_law(depth: Float[np.ndarray, " layer"], values: Float[np.ndarray, " layer"]) -> dict[str, float] | None:
    """Least squares for values = α depth^β, with standard errors. It needs three layers."""
    depth, values = depth[np.isfinite(values)], values[np.isfinite(values)]
    if len(values) < 3 or not values.std():
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            (alpha, beta), covariance = scipy.optimize.curve_fit(
                lambda x, a, b: a * x**b, depth, values, p0=(values.mean(), 1.0), maxfev=10_000
            )
    except RuntimeError:
        return None
    errors, residual = np.sqrt(np.diag(covariance)), values - alpha * depth**beta
    fit = {"alpha": alpha, "beta": beta, "alpha_se": errors[0], "beta_se": errors[1]}
    return {**fit, "r2": 1 - np.square(residual).mean() / values.var()} if np.isfinite(errors).all() else None


def coactivation_draws(
    pooled: Float[np.ndarray, "question neuron"], roles: Sequence[str], bootstrap: Bootstrap
) -> Float[np.ndarray, " draw"]:
    """Within less across roles, in each draw, whose correlations follow from its means of x and of xy.

    They are NaN unless there are pairs of both kinds.
    """
    if not np.isfinite(coactivation(pooled, roles)).all():
        return np.full(DRAWS, np.nan)
    scaled = (pooled - pooled.mean(0)) / pooled.std(0)
    left, right = np.triu_indices(len(roles), 1)
    moments = bootstrap.means(np.vstack([scaled.T, scaled.T**2, (scaled[:, left] * scaled[:, right]).T]))
    means, squares, products = np.split(moments, [len(roles), 2 * len(roles)])
    spread = np.sqrt((squares - means**2).clip(1e-18))
    correlations = (products - means[left] * means[right]) / (spread[left] * spread[right])
    same = np.array(roles)[left] == np.array(roles)[right]
    return np.asarray(correlations[same].mean(0) - correlations[~same].mean(0))


def effect_size_half_width(
    values: Float[np.ndarray, " question"], group: Among, rest: Among, bootstrap: Bootstrap, comparisons: int
) -> float:
    """Half the width of a 95% interval for Cohen's d between two groups, corrected for so many `comparisons`."""
    sides = [(among.sum(), *bootstrap.means(np.stack([values, values**2]), among)) for among in (group, rest)]
    squares = sum(count * (square - mean**2) for count, mean, square in sides)
    spread = np.sqrt((squares / (group.sum() + rest.sum() - 2)).clip(1e-24))
    units = min(bootstrap.count_among(group), bootstrap.count_among(rest))
    return half_width((sides[0][1] - sides[1][1]) / spread, units, comparisons)


def rank_agreement(first: np.ndarray, second: np.ndarray) -> float | None:
    """Spearman's ρ, or None if there are under three values or either side is constant."""
    if len(first) < 3 or not np.ptp(first) or not np.ptp(second):
        return None
    return float(scipy.stats.spearmanr(first, second).statistic)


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
