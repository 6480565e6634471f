"""The design of some stimuli: which conditions are compared, which items are whole, and which factors cross.

A *set* is the sentences that are compared with each other: those of one item, at one level of `within`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple

from srl_interp.data.corpus import Skip
from srl_interp.data.splits import text_key
from srl_interp.data.stimuli.columns import (
    MOST_LEVELS,
    as_levels,
    filled_down,
    find_crossed,
    in_natural_order,
    in_usual_spelling,
    label,
    levels_of_column,
)
from srl_interp.data.stimuli.sentences import OPPOSITES, Stimuli, Stimulus
from srl_interp.data.tables import column_key
from srl_interp.errors import DataError, OptionError, suggest
from srl_interp.support.values import FrozenDict

_DOUBLED = "its item has a condition twice"
_LACKING = "its item lacks a condition"
_NO_REGION = "its item has a sentence without a region"

_SetKey = tuple[str | None, str | None]


def _set_key(row: Stimulus) -> _SetKey:
    return row.item, row.within


def _sets(rows: Sequence[Stimulus]) -> dict[_SetKey, list[Stimulus]]:
    sets = defaultdict(list)
    for row in rows:
        sets[_set_key(row)].append(row)
    return sets


def _has_condition_twice(sentences: Sequence[Stimulus]) -> bool:
    return len({row.condition for row in sentences}) < len(sentences)


def _most_sets_have_condition_twice(rows: Sequence[Stimulus]) -> bool:
    sets = _sets(rows).values()
    return 2 * sum(map(_has_condition_twice, sets)) > len(sets)


# Conditions


def tidy_conditions(rows: Sequence[Stimulus], name: str) -> tuple[list[Stimulus], list[str]]:
    """The rows with one spelling for each condition, and notes.

    If most items have a condition more than once, repeated rows are dropped, or other factors tell them apart.
    """
    conditions = in_usual_spelling([row.condition or "" for row in rows])
    rows = [replace(row, condition=condition) for row, condition in zip(rows, conditions, strict=True)]

    notes = []
    if _most_sets_have_condition_twice(rows):
        distinct = _without_repeats(rows)
        if len(distinct) < len(rows):
            notes.append(f"{name}: {len(rows) - len(distinct)} rows repeat another, and add no evidence.")
        rows = distinct
    if _most_sets_have_condition_twice(rows):
        rows = _with_further_factors(rows) or _with_second_factor(rows, _find_voice_column(rows, name))
    return rows, notes


def _without_repeats(rows: Sequence[Stimulus]) -> list[Stimulus]:
    """One of each group of rows that repeat each other. It is chosen by content, so that their order does not count."""
    repeats = defaultdict(list)
    for index, row in enumerate(rows):
        repeats[row.item, row.within, row.condition, text_key(row.sentence)].append(index)

    def content(index: int) -> tuple[str, str]:
        return rows[index].sentence, str(rows[index].extra)

    kept = [min(reversed(indices), key=content) for indices in repeats.values()]
    return [rows[index] for index in sorted(kept)]


def _factor_columns(rows: Sequence[Stimulus]) -> dict[str, list[str]]:
    """Each row's level in each column that has few enough to be a factor. Merged cells are filled down."""
    columns = {}
    for column in dict.fromkeys(column for row in rows for column in row.extra):
        levels = filled_down(as_levels([row.extra.get(column) for row in rows]))
        if 2 <= len(set(levels)) <= MOST_LEVELS:
            columns[column] = levels
    return columns


def _with_further_factors(rows: Sequence[Stimulus]) -> list[Stimulus] | None:
    """For a design of three or more factors, the rows with all their levels but the condition as their `within`.

    It is None unless the columns cross with the condition, within the items, in exactly one way.
    """
    items = defaultdict(list)
    for index, row in enumerate(rows):
        items[row.item].append(index)
    conditions = [row.condition or "" for row in rows]
    given = [[row.within or "" for row in rows]] if any(row.within for row in rows) else []

    columns = _factor_columns(rows)
    designs = find_crossed([indices for indices in items.values() if len(indices) > 1], columns, [conditions, *given])
    if len(designs) != 1 or len(given) + len(designs[0]) < 2:
        return None

    factors = {column: columns[column] for column in designs[0]}
    if given:
        factors = {"within": given[0], **factors}
    crossed = []
    for index, row in enumerate(rows):
        levels = {column: own[index] for column, own in factors.items()}
        crossed.append(replace(row, within=", ".join(levels.values()), extra=FrozenDict({**row.extra, **levels})))
    return crossed


def _find_voice_column(rows: Sequence[Stimulus], name: str) -> str:
    """The column `voice`, if it tells apart an item's rows of one condition. The user has to name any other."""
    factors = [
        column for column in rows[0].extra if not _most_sets_have_condition_twice(_with_second_factor(rows, column))
    ]
    factors.sort(key=lambda column: len({str(row.extra.get(column)) for row in rows}))
    for column in factors:
        if column_key(column) == "voice":
            return column

    likeliest = factors[0] if factors else "ITS NAME"
    raise DataError(
        f"Most items of {name} have a condition more than once. Its other columns are "
        f"{', '.join(rows[0].extra) or 'none'}. If a second factor tells those rows apart, pass "
        f"columns={{'within': {likeliest!r}}}."
    )


def _with_second_factor(rows: Sequence[Stimulus], column: str) -> list[Stimulus]:
    """The rows with a column as their `within`. Gaps between two named levels are merged cells."""
    levels = []
    for row in rows:
        value = row.extra.get(column)
        if isinstance(value, Mapping | tuple):
            value = str(value)
        levels.append(label(value).casefold())
    if len(set(levels) - {""}) > 1:
        levels = filled_down(levels)
    return [replace(row, within=level or "none") for row, level in zip(rows, levels, strict=True)]


def usual_conditions(rows: Sequence[Stimulus]) -> list[str]:
    """The conditions that at least half of the items have, not counting fillers, which have one sentence each."""
    by_set = [{row.condition or "" for row in sentences} for sentences in _sets(rows).values()]
    without_fillers = [conditions for conditions in by_set if len(conditions) > 1]
    counts = Counter(condition for conditions in without_fillers for condition in conditions)
    return sorted(condition for condition, count in counts.items() if 2 * count >= len(without_fillers))


def choose_contrast(rows: Sequence[Stimulus], asked: Sequence[str], name: str) -> tuple[str, str] | None:
    """The condition that should be the likelier and the other, if the caller or their names say so."""
    conditions = [row.condition or "" for row in rows]
    spellings = {condition.casefold(): condition for condition in conditions}
    if asked:
        first, second = (_find_condition(given, list(spellings.values()), name) for given in asked)
        if first == second:
            raise OptionError(f"contrast= names two different conditions, not {first!r} twice.")
        return first, second

    usual = {condition.casefold() for condition in usual_conditions(rows)}
    for likelier, other in (*OPPOSITES, ("a", "b")):
        if usual == {likelier, other}:
            return spellings[likelier], spellings[other]
    return None


def _find_condition(given: str, conditions: Sequence[str], name: str) -> str:
    """A condition by its name in any letter case, or else by the header of its column."""
    found = [known for known in conditions if known.casefold() == label(given).casefold()]
    if not found:
        # A column's key has no hyphens, and would take "-1" for "1", so only words are compared by it.
        key = column_key(given).removeprefix("sentence")
        found = [known for known in conditions if known[:1].isalpha() and column_key(known) == key]
    if len(found) != 1:
        raise OptionError(f"{name} has no condition {given!r}. {suggest(given, sorted(conditions))}")
    return found[0]


# Whole items


def whole_items(rows: Sequence[Stimulus], needed: Sequence[str]) -> tuple[list[Stimulus], list[Skip], list[str]]:
    """The rows to keep, the rows of broken items as skips, and the stray labels in those items.

    An item is broken if it has some of the needed conditions but not each just once. One that has none of them is a
    filler, or belongs to another experiment.
    """
    faults = {}
    for key, sentences in _sets(rows).items():
        compared = [row for row in sentences if row.condition in needed]
        if _has_condition_twice(compared):
            faults[key] = _DOUBLED
        elif 0 < len(compared) < len(set(needed)):
            faults[key] = _LACKING

    kept = [row for row in rows if _set_key(row) not in faults]
    broken = [row for row in rows if _set_key(row) in faults]
    skips = [Skip(faults[_set_key(row)], *row.origin) for row in broken]
    strays = {row.condition or "" for row in broken} - {row.condition for row in kept} - set(needed)
    return kept, skips, sorted(strays)


def items_with_regions(rows: Sequence[Stimulus], compared: Sequence[str]) -> tuple[list[Stimulus], list[Skip]]:
    """The rows to keep, and as skips those of items in which a compared sentence lacks the region that most have."""
    sets = _sets([row for row in rows if row.condition in compared])
    lacking = {key for key, sentences in sets.items() if not all(row.region for row in sentences)}
    if 2 * len(lacking) > len(sets):
        return list(rows), []

    kept = [row for row in rows if _set_key(row) not in lacking]
    skips = [Skip(_NO_REGION, *row.origin) for row in rows if _set_key(row) in lacking]
    return kept, skips


# The levels of by=


def stimuli_by(stimuli: Stimuli, by: Sequence[str]) -> dict[str, Stimuli]:
    """The stimuli at each level of some columns. Sentences without a value have the level "none"."""
    levels = [levels_of_column(_column_values(stimuli, column)) for column in by]
    rows_at = defaultdict(list)
    for row, parts in zip(stimuli.rows, zip(*levels, strict=True), strict=True):
        rows_at[", ".join(parts)].append(row)

    groups = {}
    for level in in_natural_order(rows_at):
        rows = _without_constant_levels(rows_at[level])
        usual = usual_conditions(rows)
        unordered = (usual[0], usual[1]) if len(usual) == 2 and not stimuli.contrast else stimuli.unordered
        groups[level] = replace(stimuli, name=f"{stimuli.name} at {level!r}", rows=tuple(rows), unordered=unordered)
    return groups


def _column_values(stimuli: Stimuli, column: str) -> list[object]:
    """Each row's value in a column, which may go by the name that it had before `columns=` mapped it."""
    mapped = stimuli.reading.get("columns") or {}
    keys = [column_key(column), *(ours for ours, theirs in mapped.items() if column_key(theirs) == column_key(column))]
    values = []
    for row in stimuli.rows:
        cells = {column_key(name): value for name, value in row.extra.items()}
        values.append(next((cells[key] for key in keys if key in cells), None))

    if all(value is None for value in values):
        known = dict.fromkeys(mapped.get(name) or name for row in stimuli.rows for name in row.extra)
        cure = suggest(column, known) if known else "It has no other column than its items, conditions and texts."
        raise OptionError(f"by= needs a further column of {stimuli.name}, and {column!r} is none. {cure}")
    return values


def _without_constant_levels(rows: Sequence[Stimulus]) -> list[Stimulus]:
    """The rows without those of the levels in their `within`, such as "active, long", that they all have."""
    parts = [(row.within or "").split(", ") for row in rows]
    if len(set(map(len, parts))) > 1:
        return list(rows)
    varying = [levels for levels in zip(*parts, strict=True) if len(set(levels)) > 1]
    return [
        replace(row, within=", ".join(levels[index] for levels in varying) or None) for index, row in enumerate(rows)
    ]


def find_further_factors(stimuli: Stimuli) -> tuple[str, ...]:
    """The fewest columns at each of whose levels a design is 2 × 2, if there are any. Later columns are preferred."""
    columns = list(_factor_columns(stimuli.rows))[::-1]
    for by in (*combinations(columns, 1), *combinations(columns, 2)):
        if all(isinstance(find_factors(group), Factors) for group in stimuli_by(stimuli, by).values()):
            return by[::-1]
    return ()


# The two factors of a 2 × 2 design

_NO_TABLES = "so it gets no tables of cells and factors"
_SEPARATORS = (
    r"_+",
    r"\s*[/,;:|&×]\s*",
    r"\s+x\s+",
    r"\s+",
    r"\.",
    r"\s*[-–]\s*",
    r"[\s_./-]+",
    r"(?<=\w)\s*(?=[-+−])",  # +plaus-act
    r"(?<=[a-z])(?=[A-Z])",  # PlausActive
    r"(?<=^\w)(?=\w$)",  # HL, or a1
)
"""What may stand between the two levels in a condition's name. The first that gives a crossing is taken."""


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


class _Factor(NamedTuple):
    """A factor's name, and each condition → its level."""

    name: str
    levels: Mapping[str, str]


def find_factors(stimuli: Stimuli) -> Factors | str | None:
    """The design, if two conditions come within two levels, or four conditions cross two factors.

    For stimuli that have such a shape and yet no such design, it is a sentence that says why. For others it is None.
    """
    compared = stimuli.contrast or stimuli.unordered
    levels = sorted({first.within or "" for first, _ in stimuli.pairs})
    if compared and len(levels) > 1:
        return _factors_of_within(stimuli, compared, levels)
    conditions = usual_conditions(stimuli.rows)
    if len(conditions) == 4:
        return _factors_of_four_conditions(stimuli, conditions)
    return None


def _factors_of_within(stimuli: Stimuli, compared: Sequence[str], levels: Sequence[str]) -> Factors | str:
    if len(levels) > 2:
        listed = ", ".join(map(repr, levels[:8]))
        return f"The second factor of {stimuli.name} has {len(levels)} levels ({listed}) and not two, {_NO_TABLES}."

    pairs_by_item = defaultdict(list)
    for first, second in stimuli.pairs:
        pairs_by_item[first.item].append((first, second))
    items = []
    for pairs in pairs_by_item.values():
        if len(pairs) == 2:
            firsts, seconds = zip(*pairs, strict=True)
            items.append([*firsts, *seconds])

    if not items:
        return f"No item of {stimuli.name} comes in both {levels[0]!r} and {levels[1]!r}, {_NO_TABLES}."
    return Factors(names=("condition", " or ".join(levels)), levels=(compared, levels), items=items)


def _factors_of_four_conditions(stimuli: Stimuli, conditions: Sequence[str]) -> Factors | str:
    in_columns, near_misses = _factors_in_columns([row for row in stimuli.rows if row.condition in conditions])
    in_names = _factors_in_names(conditions)
    by_half = _by_half([*in_columns, *in_names.values()])
    if in_names:  # the names settle which two of three columns are the factors
        by_half = {half: factor for half, factor in by_half.items() if half in in_names}
    factors = list(by_half.values())

    if len(factors) > 2:
        listed = ", ".join(repr(factor.name) for factor in factors)
        return (
            f"Any of the columns {listed} of {stimuli.name} could be the interaction of the other two, {_NO_TABLES}. "
            "Name each condition after its two levels, as in plausible_active."
        )
    if len(factors) < 2 and near_misses:
        return f"{stimuli.name} has four conditions, but {near_misses[0]}, {_NO_TABLES}. Mend that row."
    if len(factors) < 2:
        return (
            f"{stimuli.name} has four conditions, but neither their names nor two columns cross two factors, "
            f"{_NO_TABLES}. For a 2 × 2 design, name each condition after its two levels, as in plausible_active."
        )

    first, second = factors
    names = (first.name, second.name)
    if first.name == second.name:  # as in neg_pos
        names = (f"first {first.name}", f"second {second.name}")
    levels = (sorted(set(first.levels.values())), sorted(set(second.levels.values())))
    ordered = sorted(conditions, key=lambda condition: (first.levels[condition], second.levels[condition]))
    return Factors(names=names, levels=levels, items=stimuli.sets_of(ordered))


def _half(levels: Mapping[str, str]) -> frozenset[str] | None:
    """The first condition and the other that has its level, if the levels divide four conditions into two and two.

    Factors with the same half are one factor under two names.
    """
    first_level = levels[min(levels)]
    half = frozenset(condition for condition, level in levels.items() if level == first_level)
    if len(half) == 2 and len(set(levels.values())) == 2:
        return half
    return None


def _by_half(factors: Sequence[_Factor]) -> dict[frozenset[str], _Factor]:
    """The first factor for each way of halving the conditions."""
    by_half: dict[frozenset[str], _Factor] = {}
    for factor in factors:
        if half := _half(factor.levels):
            by_half.setdefault(half, factor)
    return by_half


def _factors_in_names(conditions: Sequence[str]) -> dict[frozenset[str], _Factor]:
    """The two parts of the conditions' names that cross, as in "reduced_ambig", "no-obj_comma" or "+plaus/-act"."""
    for separator in _SEPARATORS:
        parts = [re.split(separator, condition) for condition in conditions]
        if len(set(map(len, parts))) > 1:
            continue
        factors = []
        for spellings in zip(*parts, strict=True):
            levels = in_usual_spelling(spellings)
            name = " or ".join(sorted(set(levels)))
            factors.append(_Factor(name, dict(zip(conditions, levels, strict=True))))
        by_half = _by_half(factors)
        if len(by_half) == 2:
            return by_half
    return {}


def _factors_in_columns(rows: Sequence[Stimulus]) -> tuple[list[_Factor], list[str]]:
    """The columns that go with the condition, and for each that nearly does, the first row in which it does not."""
    conditions = [row.condition or "" for row in rows]
    factors = []
    near_misses = []
    for column in dict.fromkeys(column for row in rows for column in row.extra):
        for levels in _readings_of_column(rows, column):
            usual = _commonest_levels(conditions, levels)
            if not _half(usual):
                continue
            odd = [index for index, condition in enumerate(conditions) if levels[index] != usual[condition]]
            if not odd:
                factors.append(_Factor(column, usual))
            elif 4 * len(odd) <= len(rows):
                index = odd[0]
                _, line = rows[index].origin
                expected = usual[conditions[index]]
                near_misses.append(f"its column {column!r} has {levels[index]!r} on line {line}, and not {expected!r}")
    return factors, near_misses


def _readings_of_column(rows: Sequence[Stimulus], column: str) -> Iterator[list[str]]:
    """A column's levels as they stand, and then as merged cells would leave them."""
    if levels := as_levels([row.extra.get(column) for row in rows]):
        yield [level or "none" for level in levels]
        yield filled_down(levels)


def _commonest_levels(conditions: Sequence[str], levels: Sequence[str]) -> dict[str, str]:
    """Each condition → the level that most of its rows have."""
    commonest: dict[str, str] = {}
    for (condition, level), _ in Counter(zip(conditions, levels, strict=True)).most_common():
        commonest.setdefault(condition, level)
    return commonest
