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


def subgroups(items: Sequence[Encoded], role: str, pool: Sequence[Example], others: str) -> dict[str, Among]:
    """The role, the other roles, and the parts of the role that expose its known confounds."""
    own, rivals = role_mask(items, role), has_rivals(items, pool)
    voice = np.array([item.example.voice for item in items])
    parts = {
        "several candidates": rivals,
        "one candidate": ~rivals,
        "active": voice == "active",
        "passive": voice == "passive",
    }
    groups = {role: own, **({others: ~own} if not own.all() else {})}
    return groups | {
        f"{role}, {name}": own & part for name, part in parts.items() if SMALL_CELL <= (own & part).sum() < own.sum()
    }
