"""Agreement between two series of yes/no judgments."""

import numpy as np
import scipy.stats
from jaxtyping import Bool

Judgments = Bool[np.ndarray, " item"]


def agreement(left: Judgments, right: Judgments) -> dict[str, float]:
    """Accuracy and the positive class's F1, in percent, and Cohen's κ. One that is undefined is NaN."""
    if not len(left):
        return dict.fromkeys(("accuracy", "positive_f1", "kappa"), np.nan)
    same, positives = float(np.mean(left == right)), int(left.sum() + right.sum())
    chance = float(left.mean() * right.mean() + (1 - left.mean()) * (1 - right.mean()))
    return {
        "accuracy": 100 * same,
        "positive_f1": 200 * float((left & right).sum()) / positives if positives else np.nan,
        "kappa": (same - chance) / (1 - chance) if chance < 1 else np.nan,
    }


def rank_agreement(first: np.ndarray, second: np.ndarray) -> float | None:
    """Spearman's ρ, or None if there are under three values or either side is constant."""
    if len(first) < 3 or not np.ptp(first) or not np.ptp(second):
        return None
    return float(scipy.stats.spearmanr(first, second).statistic)
