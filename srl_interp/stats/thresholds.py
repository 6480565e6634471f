"""Decision thresholds that raise the positive class's F1, within a budget of accuracy."""

import numpy as np
from jaxtyping import Float

Table = Float[np.ndarray, "item property"]
BUDGET = 0.005
"""The mean accuracy that may be given up, as a share."""


def choose_thresholds(leads: Table, positive: Table, rated: Table) -> Float[np.ndarray, " property"]:
    """For each property, the lead above which it is predicted. `positive` is the share of an item's ratings that are.

    All properties trade F1 against accuracy at one rate: the lowest that keeps within the budget.
    """
    candidates = np.vstack([np.zeros(leads.shape[1]), np.quantile(leads, np.linspace(0.02, 0.98, 49), axis=0)])
    predicted = (leads > candidates[:, None]) * rated
    hits, wanted, count = (predicted * positive).sum(1), positive.sum(0), rated.sum(0).clip(1)
    f1, accuracy = 2 * hits / (predicted.sum(1) + wanted).clip(1e-9), 1 - (predicted.sum(1) + wanted - 2 * hits) / count
    columns = np.arange(leads.shape[1])
    for rate in (0, *np.geomspace(0.25, 1000, 40)):
        best = (f1 + rate * accuracy).argmax(0)
        if accuracy[best, columns].mean() >= accuracy[0].mean() - BUDGET:
            break
    return np.asarray(candidates[best, columns])
