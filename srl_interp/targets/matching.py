"""Random neuron sets that match a target set."""

from collections.abc import Mapping

import numpy as np

from srl_interp.methods.neuron_sets import Neurons
from srl_interp.support.hashing import generator

NEIGHBOURS = 20
"""A control neuron is drawn from this many of the nearest in variance. Fewer would make the sets nearly the same."""


def can_match(neurons: Neurons, width: int) -> bool:
    return all(2 * len(indices) <= width for indices in neurons.values())


def draw_control(neurons: Neurons, width: int, variances: Mapping[int, np.ndarray] | None, *seed: object) -> Neurons:
    """As many neurons in each block, none of them a target. With `variances`, each is near its target's."""
    random = generator("control", *seed)
    control = {}
    for block, indices in neurons.items():
        free = np.setdiff1d(np.arange(width), indices)
        if variances is None:
            chosen = random.choice(free, len(indices), replace=False).tolist()
        else:
            level, chosen = np.log(variances[block] + 1e-20), []
            for target in random.permutation(indices):
                near = np.argsort(np.abs(level[free] - level[target]), kind="stable")[:NEIGHBOURS]
                pick = random.choice(near)
                chosen.append(int(free[pick]))
                free = np.delete(free, pick)
        control[block] = tuple(sorted(chosen))
    return control


def total_variance(neurons: Neurons, variances: Mapping[int, np.ndarray]) -> float:
    return float(sum(variances[block][list(indices)].sum() for block, indices in neurons.items()))
