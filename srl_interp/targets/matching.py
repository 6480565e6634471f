"""Random sets of neurons, heads or features that match a target set."""

from collections.abc import Mapping

import numpy as np

from srl_interp.methods.sites.unit_sets import Neurons
from srl_interp.support.hashing import generator

NEIGHBOURS = 20
"""A control neuron is drawn from this many of the nearest in variance. Fewer would make the sets nearly the same."""


def can_match(neurons: Neurons, width: int) -> bool:
    return all(2 * len(indices) <= width for indices in neurons.values())


def draw_partners(
    neurons: Neurons, width: int, traits: Mapping[int, np.ndarray] | None, *seed: object, neighbours: int = NEIGHBOURS
) -> dict[tuple[int, int], tuple[int, int]]:
    """For each (block, unit), another of its block that is no target.

    With `traits`, such as variances, it is one of the `neighbours` nearest in their logarithms. There may be several
    traits, along the first axis.
    """
    random, partners = generator("control", *seed), dict[tuple[int, int], tuple[int, int]]()
    for block, indices in neurons.items():
        free = np.setdiff1d(np.arange(width), indices)
        if traits is None:
            chosen = dict(zip(indices, random.choice(free, len(indices), replace=False).tolist(), strict=True))
        else:
            level, chosen = np.log(np.atleast_2d(traits[block]) + 1e-20), {}
            for target in random.permutation(indices).tolist():
                near = np.argsort(np.abs(level[:, free] - level[:, [target]]).sum(0), kind="stable")[:neighbours]
                pick = random.choice(near)
                chosen[target] = int(free[pick])
                free = np.delete(free, pick)
        partners |= {(block, unit): (block, other) for unit, other in chosen.items()}
    return partners


def total_variance(neurons: Neurons, variances: Mapping[int, np.ndarray]) -> float:
    return float(sum(variances[block][list(indices)].sum() for block, indices in neurons.items()))
