"""Seeded samples and splits that keep each sentence, or item, whole."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from srl_interp.support.hashing import generator

from .examples import Example


def shuffled_groups(examples: Iterable[Example], *seed: object) -> list[list[Example]]:
    """Examples grouped by unit, in an order that does not depend on the order of the rows.

    Items that share a sentence form one group, so that no sentence can land on two sides of a split.
    """
    examples = list(examples)
    parents: dict[str, str] = {}

    def root(unit: str) -> str:
        while (parent := parents.get(unit, unit)) != unit:
            parents[unit] = parents.get(parent, parent)
            unit = parents[unit]
        return unit

    owners: dict[str, str] = {}
    for example in examples:
        low, high = sorted((root(example.unit), root(owners.setdefault(example.sentence, example.unit))))
        parents[high] = low
    groups = defaultdict(list)
    for example in examples:
        groups[root(example.unit)].append(example)
    names = sorted(groups)
    return [groups[names[index]] for index in generator(*seed).permutation(len(names))]


def sample(examples: Sequence[Example], limit: int | None, *seed: object, per_role: int = 0) -> tuple[Example, ...]:
    """About `limit` examples in their original order. Rare roles are topped up to `per_role`."""
    if limit is None or limit >= len(examples):
        return tuple(examples)
    chosen: set[int] = set()
    counts: Counter[str] = Counter()
    for group in shuffled_groups(examples, *seed):
        # A unit far larger than the room left (one item holding most rows) is cut, so that the limit holds.
        room = limit - len(chosen) + max(8, limit // 4) if len(chosen) < limit else 0
        for index, example in enumerate(group):
            if index < room or counts[example.role] < per_role:
                chosen.add(id(example))
                counts[example.role] += 1
    return tuple(example for example in examples if id(example) in chosen)


def partition(examples: Sequence[Example], shares: Sequence[float], *seed: object) -> list[tuple[Example, ...]]:
    """Split by unit into parts of about these shares. No part is empty if there are enough units."""
    groups = shuffled_groups(examples, *seed)
    sizes = [max(1, round(share * len(groups))) for share in shares[1:]]
    places = [part for part, size in enumerate(sizes, 1) for _ in range(size)][: max(0, len(groups) - 1)]
    place = {id(example): part for group, part in zip(groups, places, strict=False) for example in group}
    return [tuple(e for e in examples if place.get(id(e), 0) == part) for part in range(len(shares))]
