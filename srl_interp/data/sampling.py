"""Seeded samples and splits that keep each sentence, or item, whole."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from srl_interp.support.hashing import generator

from .identity import Sampled, units_of

T = TypeVar("T", bound=Sampled)
FEWEST_UNITS = 4
"""However low a limit is, a sample of whole units has this many."""


def shuffled_groups(examples: Iterable[T], *seed: object) -> list[list[T]]:
    """Examples grouped by unit, with the groups in an order that does not depend on the order of the rows."""
    examples, groups = list(examples), defaultdict(list)
    for example, unit in zip(examples, units_of(examples), strict=True):
        groups[unit].append(example)
    names = sorted(groups)
    return [groups[names[index]] for index in generator(*seed).permutation(len(names))]


def sample(examples: Sequence[T], limit: int | None, *seed: object, per_role: int = 0) -> list[T]:
    """About `limit` examples in their original order. Rare roles are topped up to `per_role`."""
    if limit is None or limit >= len(examples):
        return list(examples)
    chosen: set[int] = set()
    counts: Counter[str] = Counter()
    for group in shuffled_groups(examples, *seed):
        # A unit far larger than the room left (one item holding most rows) is cut, so that the limit holds.
        room = limit - len(chosen) + max(8, limit // 4) if len(chosen) < limit else 0
        for index, example in enumerate(group):
            if index < room or counts[example.role] < per_role:
                chosen.add(id(example))
                counts[example.role] += 1
    return [example for example in examples if id(example) in chosen]


def partition(examples: Sequence[T], shares: Sequence[float], *seed: object) -> list[list[T]]:
    """Split by unit into parts of about these shares. No part is empty if there are enough units."""
    groups = shuffled_groups(examples, *seed)
    sizes = [max(1, round(share * len(groups))) for share in shares[1:]]
    places = [part for part, size in enumerate(sizes, 1) for _ in range(size)][: max(0, len(groups) - 1)]
    place = {id(example): part for group, part in zip(groups, places, strict=False) for example in group}
    return [[e for e in examples if place.get(id(e), 0) == part] for part in range(len(shares))]


def whole_units(examples: Sequence[T], limit: int | None, *seed: object, fewest: int = FEWEST_UNITS) -> list[T]:
    """About `limit` examples in their original order, of at least the `fewest` units, none of which is cut."""
    chosen: set[int] = set()
    for number, group in enumerate(shuffled_groups(examples, *seed)):
        if limit is None or len(chosen) < limit or number < fewest:
            chosen |= set(map(id, group))
    return [example for example in examples if id(example) in chosen]
