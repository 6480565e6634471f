"""Linear centred kernel alignment."""

from typing import Any

import numpy as np
import scipy.stats
from jaxtyping import Float, Int

from srl_interp.support.errors import OptionError

from .bootstrap import Interval

JACKKNIFE_GROUPS = 20
Matrix = Float[np.ndarray, "example feature"]


def _centred(values: Any, name: str, least: int) -> Matrix:
    values = values.detach().cpu().double() if hasattr(values, "detach") else values
    matrix = np.asarray(values, dtype=np.float64)
    if matrix.ndim != 2 or len(matrix) < least:
        raise OptionError(f"{name} must be examples × features, with at least {least} examples; not {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise OptionError(f"{name} holds NaN or infinite values.")
    if not np.ptp(matrix, axis=0).any():
        raise OptionError(f"{name} is the same for every example, so its similarity to anything is undefined.")
    centred: Matrix = matrix - matrix.mean(0)
    return centred


def _hsic(x: Matrix, y: Matrix, debiased: bool) -> float:
    """Up to a factor that depends on n alone. The unbiased form is Song et al.'s (2012), for centred columns."""
    n = len(x)
    alignment = np.square(x.T @ y).sum() if n > max(x.shape[1], y.shape[1]) else ((x @ x.T) * (y @ y.T)).sum()
    if not debiased:
        return float(alignment)
    left, right = np.square(x).sum(1), np.square(y).sum(1)
    return float(alignment - n / (n - 2) * left @ right + left.sum() * right.sum() / ((n - 1) * (n - 2)))


def linear_cka(x: Any, y: Any, *, debiased: bool = True) -> float:
    """The similarity of two representations of the same examples (rows), as arrays or tensors.

    It is unchanged by rotation, shifts and uniform scaling. The biased form, ‖YᵀX‖² / (‖XᵀX‖ ‖YᵀY‖), finds similarity
    in noise when there are few examples for the width. The debiased one does not, and can fall a little below 0.

    Args:
        x: An array or tensor with a row for each example.
        y: Another, for the same examples.
        debiased: Whether to use the debiased form.

    Returns:
        The similarity, which is 1 for representations that are the same.

    Examples:
        >>> x = [[0, 1], [1, 3], [2, 2], [4, 0], [5, 7]]
        >>> round(si.linear_cka(x, [[-3 * b, 3 * a] for a, b in x]), 6)
        1.0
    """
    left, right = _centred(x, "x", 4 if debiased else 2), _centred(y, "y", 4 if debiased else 2)
    if len(left) != len(right):
        raise OptionError(f"x and y must hold the same examples, but have {len(left)} and {len(right)} rows.")
    scale = _hsic(left, left, debiased) * _hsic(right, right, debiased)
    if scale <= 0:
        raise OptionError("There are too few distinct examples for the debiased estimate. Add more.")
    return _hsic(left, right, debiased) / float(np.sqrt(scale))


def cka_interval(x: Matrix, y: Matrix, units: Int[np.ndarray, " example"], *, debiased: bool) -> Interval:
    """A 95% interval, from leaving out each of up to 20 groups of units in turn.

    A bootstrap would repeat examples, and repeats make any two representations look alike.
    """
    groups = units % JACKKNIFE_GROUPS
    left_out = [linear_cka(x[groups != group], y[groups != group], debiased=debiased) for group in np.unique(groups)]
    count = len(left_out)
    half = scipy.stats.t.isf(0.025, count - 1) * np.sqrt((count - 1) * np.var(left_out))
    estimate = linear_cka(x, y, debiased=debiased)
    return float(estimate - half), float(min(1, estimate + half))
