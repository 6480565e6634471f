"""The groups of scored questions that a result reports apart."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from srl_interp.data.examples import Example
from srl_interp.engine.encoding import Encoded

SMALL_CELL = 30
"""A subgroup with fewer questions is not reported."""
Among = Bool[np.ndarray, " question"]


def role_mask(items: Sequence[Encoded], role: str) -> Among:
    """The questions of a role. Every question has the role "all"."""
    return np.array([role in (item.example.role, "all") for item in items])


def has_rivals(items: Sequence[Encoded], pool: Sequence[Example]) -> Among:
    """Whether the sentence has another answer of the same role, so that the readout has to heed the question."""
    answers = defaultdict(set)
    for example in pool:
        answers[example.sentence, example.role].add(example.answers[0])
    return np.array([len(answers[item.example.sentence, item.example.role]) > 1 for item in items])


def subgroups(
    items: Sequence[Encoded], role: str, pool: Sequence[Example], others: str
) -> tuple[dict[str, Among], dict[str, int]]:
    """The role, the other roles, and the parts of the role that expose its known confounds.

    Parts that are too small to report come second, with their sizes.
    """
    own, rivals = role_mask(items, role), has_rivals(items, pool)
    voice = np.array([item.example.voice for item in items])
    kinds = {
        "several candidates": rivals,
        "one candidate": ~rivals,
        "active": voice == "active",
        "passive": voice == "passive",
    }
    parts = {f"{role}, {name}": own & part for name, part in kinds.items() if 0 < (own & part).sum() < own.sum()}
    groups = {role: own, **({others: ~own} if not own.all() else {})}
    small = {name: int(part.sum()) for name, part in parts.items() if part.sum() < SMALL_CELL}
    return groups | {name: part for name, part in parts.items() if name not in small}, small
