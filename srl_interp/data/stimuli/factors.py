"""Finding the two factors of a 2 × 2 design."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from .items import usual_conditions
from .sets import Stimuli, Stimulus

Levels = Mapping[str, str]
"""Each condition's level of one factor."""


@dataclass(frozen=True)
class Factors:
    """Two factors of two levels each.

    Attributes:
        items: Each whole item's four sentences, in the order of `cells`.
    """

    names: tuple[str, str]
    levels: tuple[Sequence[str], Sequence[str]]
    items: Sequence[Sequence[Stimulus]]

    @property
    def cells(self) -> list[tuple[str, str]]:
        """The four pairs of levels. The second factor changes fastest."""
        return list(product(*self.levels))


def _candidates(rows: Sequence[Stimulus], conditions: Sequence[str]) -> Iterator[tuple[str, Levels]]:
    """The columns that go with the condition, and then the parts of the conditions' names, as in "reduced_ambig"."""
    for column in rows[0].extra:
        pairs = {(row.condition or "", str(row.extra.get(column))) for row in rows}
        if len(pairs) == len(conditions):
            yield column, dict(pairs)
    parts = [re.split(r"[\s_./-]+", condition) for condition in conditions]
    for levels in zip(*parts, strict=True) if len(set(map(len, parts))) == 1 else ():
        yield " or ".join(sorted(set(levels))), dict(zip(conditions, levels, strict=True))


def _of_four_conditions(stimuli: Stimuli, conditions: Sequence[str]) -> Factors | None:
    rows = [row for row in stimuli.rows if row.condition in conditions]
    halves: dict[frozenset[str], tuple[str, Levels]] = {}
    for name, levels in _candidates(rows, conditions):
        half = frozenset(condition for condition in conditions if levels[condition] == levels[conditions[0]])
        if len(half) == len(set(levels.values())) == 2:
            halves.setdefault(half, (name, levels))
    if len(crossings := list(combinations(halves.values(), 2))) != 1:  # with three, any one could be the interaction
        return None
    (first, ones), (second, others) = crossings[0]
    ordered = sorted(conditions, key=lambda condition: (ones[condition], others[condition]))
    levels_of = sorted(set(ones.values())), sorted(set(others.values()))
    return Factors((first, second), levels_of, stimuli.sets_of(ordered))


def find_factors(stimuli: Stimuli) -> Factors | None:
    """The design, if two conditions come within two levels, or four conditions cross two factors."""
    compared, levels = stimuli.contrast or stimuli.unordered, sorted({a.within or "" for a, _ in stimuli.pairs})
    if compared and len(levels) == 2:
        items = defaultdict(list)
        for pair in stimuli.pairs:
            items[pair[0].item].append(pair)
        whole = [[pair[side] for side in (0, 1) for pair in pairs] for pairs in items.values() if len(pairs) == 2]
        return Factors(("condition", " or ".join(levels)), (compared, levels), whole) if whole else None
    conditions = usual_conditions(stimuli.rows)
    return _of_four_conditions(stimuli, conditions) if len(conditions) == 4 else None
