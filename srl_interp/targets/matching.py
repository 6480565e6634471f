"""Controls for a set of neurons, heads or features: real units that match it, or its change in other directions."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from srl_interp.methods.sites.interventions import Redirect
from srl_interp.methods.sites.unit_sets import Neurons
from srl_interp.support.hashing import generator

NEIGHBOURS = 20
"""A control unit is drawn from this many of the nearest. Fewer would make the sets nearly the same."""
CLOSE_ENOUGH = 2.0
"""The factor within which the size of the random sets has to lie, for them to count as a match."""

Partners = dict[tuple[int, int], tuple[int, int]]
"""The (block, unit) of a target → the one that stands for it in a control."""


def can_match(neurons: Neurons, width: int) -> bool:
    return all(2 * len(indices) <= width for indices in neurons.values())


def draw_partners(
    neurons: Neurons, width: int, traits: Mapping[int, np.ndarray] | None, *seed: object, neighbours: int = NEIGHBOURS
) -> Partners:
    """For each (block, unit), another of its block that is no target.

    With `traits`, such as variances, it is one of the `neighbours` nearest in their logarithms. There may be several
    traits, along the first axis.
    """
    random, partners = generator("control", *seed), Partners()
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


def draw_outlets(neurons: Neurons, width: int, *seed: object) -> Partners:
    """For each (block, unit), any other of its block, through whose output weights its change is to be written.

    It is no target itself, unless the targets fill over half of a block.
    """
    if can_match(neurons, width):
        return draw_partners(neurons, width, None, "outlets", *seed)
    random, outlets = generator("outlets", *seed), Partners()
    for block, indices in neurons.items():
        shift = int(random.integers(1, max(2, width)))
        outlets |= {(block, unit): (block, (unit + shift) % width) for unit in indices}
    return outlets


def total_size(neurons: Neurons, sizes: Mapping[int, np.ndarray]) -> float:
    """The sum of some units' sizes, such as their variances."""
    return float(sum(sizes[block][list(indices)].sum() for block, indices in neurons.items()))


def centred(weights: Float[np.ndarray, "*unit width"]) -> Float[np.ndarray, "*unit width"]:
    """Output weights without what they add to every coordinate of the stream alike, which LayerNorm takes out."""
    return np.asarray(weights - weights.mean(-1, keepdims=True))


def redirect_by_norm(
    norms: Float[np.ndarray, " unit"], units: Sequence[int], outlets: Sequence[int], random: np.random.Generator
) -> Redirect:
    """For units that each write one direction, of these norms: keep each unit's norm, and draw its sign."""
    own, theirs = norms[list(units)], norms[list(outlets)]
    writes = theirs > 1e-4 * own  # nothing can be written through a unit whose weights are zero
    factors = np.divide(own, theirs, out=np.zeros(len(own)), where=writes) * random.choice([-1, 1], len(own))
    return Redirect(tuple(outlets), tuple(factors.tolist()))
