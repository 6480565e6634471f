"""Making items of stimuli: which conditions are compared, and which items are whole.

Finding the two factors of a 2 × 2 design, or saying why stimuli that look like one are not.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from srl_interp.data.corpus import Skip
from srl_interp.data.splits import text_key
from srl_interp.data.stimuli.columns import filled_down, in_usual_spelling, label
from srl_interp.data.stimuli.sentences import OPPOSITES, Stimuli, Stimulus
from srl_interp.data.tables import column_key
from srl_interp.errors import DataError, OptionError, suggest

DOUBLED, MISSING = "its item has a condition twice", "its item lacks a condition"
NO_REGION = "its item has a sentence without a region"


def _sets(rows: Sequence[Stimulus]) -> list[list[Stimulus]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.item, row.within].append(row)
    return list(groups.values())


def _is_doubled(rows: Sequence[Stimulus]) -> bool:
    return len({row.condition for row in rows}) < len(rows)


def _mostly_doubled(rows: Sequence[Stimulus]) -> bool:
    sets = _sets(rows)
    return 2 * sum(map(_is_doubled, sets)) > len(sets)


def _within(rows: Sequence[Stimulus], column: str) -> list[Stimulus]:
    """The rows with a column as their second factor. Gaps between two named levels are merged cells."""
    values = [row.extra.get(column) for row in rows]
    levels = [label(str(value) if isinstance(value, Mapping | tuple) else value).casefold() for value in values]
    if len(set(levels) - {""}) > 1:
        levels = filled_down(levels)
    return [replace(row, within=level or "none") for row, level in zip(rows, levels, strict=True)]


def tidy(rows: Sequence[Stimulus], name: str) -> tuple[list[Stimulus], list[str]]:
    """The rows with one spelling for each condition and, if most items have each several times, with that resolved."""
    conditions = in_usual_spelling([row.condition or "" for row in rows])
    rows = [replace(row, condition=condition) for row, condition in zip(rows, conditions, strict=True)]
    notes = []
    if _mostly_doubled(rows):
        ordered = sorted(rows, key=lambda row: (row.sentence, str(row.extra)), reverse=True)
        kept = set(map(id, {(r.item, r.within, r.condition, text_key(r.sentence)): r for r in ordered}.values()))
        if len(kept) < len(rows):
            notes.append(f"{name}: {len(rows) - len(kept)} rows repeat another, and add no evidence.")
        rows = [row for row in rows if id(row) in kept]
    if _mostly_doubled(rows):
        factors = [column for column in rows[0].extra if not _mostly_doubled(_within(rows, column))]
        factors.sort(key=lambda column: (column_key(column) != "voice", len({str(r.extra.get(column)) for r in rows})))
        if not factors or column_key(factors[0]) != "voice":
            raise DataError(
                f"Most items of {name} have a condition more than once. If a second factor tells those rows apart, "
                f"pass columns={{'within': {factors[0] if factors else 'ITS NAME'!r}}}."
            )
        rows = _within(rows, factors[0])
    return rows, notes


def usual_conditions(rows: Sequence[Stimulus]) -> list[str]:
    """The conditions that at least half of the items have, not counting fillers, which have one sentence each."""
    sets = [sentences for sentences in _sets(rows) if len({row.condition for row in sentences}) > 1]
    counts = Counter(condition for sentences in sets for condition in {row.condition or "" for row in sentences})
    return sorted(condition for condition, count in counts.items() if 2 * count >= len(sets))


def _find_condition(given: str, conditions: Sequence[str], name: str) -> str:
    """By its name in any letter case, or by the header of its column. "-1" is not "1"."""
    found = [known for known in conditions if known.casefold() == label(given).casefold()]
    found = found or [
        known
        for known in conditions
        if known[:1].isalpha() and column_key(known) == column_key(given).removeprefix("sentence")
    ]
    if len(found) != 1:
        raise OptionError(f"{name} has no condition {given!r}. {suggest(given, sorted(conditions))}")
    return found[0]


def choose_contrast(rows: Sequence[Stimulus], asked: Sequence[str], name: str) -> tuple[str, str] | None:
    """The condition that should be the likelier and the other, if the caller or their names say so."""
    known = {(row.condition or "").casefold(): row.condition or "" for row in rows}
    if asked:
        first, second = (_find_condition(given, list(known.values()), name) for given in asked)
        if first == second:
            raise OptionError(f"contrast= names two different conditions, not {first!r} twice.")
        return first, second
    usual = set(map(str.casefold, usual_conditions(rows)))
    return next(((known[a], known[b]) for a, b in (*OPPOSITES, ("a", "b")) if {a, b} == usual), None)


def whole_items(rows: Sequence[Stimulus], needed: Sequence[str]) -> tuple[list[Stimulus], list[Skip], list[str]]:
    """The rows to keep, the rows of broken items as skips, and the stray labels in those items.

    An item is broken if it has some of the needed conditions but not each just once. One that has none of them is a
    filler, or belongs to another experiment.
    """
    faults: dict[int, str] = {}
    for sentences in _sets(rows):
        compared = [row for row in sentences if row.condition in needed]
        if compared and (_is_doubled(compared) or len(compared) < len(set(needed))):
            faults |= dict.fromkeys(map(id, sentences), DOUBLED if _is_doubled(compared) else MISSING)
    kept, broken = ([row for row in rows if (id(row) in faults) == fault] for fault in (False, True))
    strays = {row.condition or "" for row in broken} - {row.condition for row in kept} - set(needed)
    return kept, [Skip(faults[id(row)], *row.origin) for row in broken], sorted(strays)


def items_with_regions(rows: Sequence[Stimulus], compared: Sequence[str]) -> tuple[list[Stimulus], list[Skip]]:
    """The rows to keep, and as skips those of items in which a compared sentence lacks the region that most have."""
    sets = [sentences for sentences in _sets(rows) if any(row.condition in compared for row in sentences)]
    lacking = [
        sentences for sentences in sets if any(row.condition in compared and not row.region for row in sentences)
    ]
    if 2 * len(lacking) > len(sets):
        return list(rows), []
    broken = {id(row) for sentences in lacking for row in sentences}
    skips = [Skip(NO_REGION, *row.origin) for row in rows if id(row) in broken]
    return [row for row in rows if id(row) not in broken], skips


Levels = Mapping[str, str]
"""Each condition's level of one factor."""
Factor = tuple[str, Levels]

_NO_TABLES = "so it gets no tables of cells and factors"
_SEPARATORS = (
    *(r"_+", r"\s*[/,;:|&×]\s*", r"\s+x\s+", r"\s+", r"\.", r"\s*[-–]\s*", r"[\s_./-]+"),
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


def _half(levels: Levels) -> frozenset[str] | None:
    """The first condition and the other that has its level, if the levels divide four conditions into two and two."""
    first = levels[min(levels)]
    half = frozenset(condition for condition, level in levels.items() if level == first)
    return half if len(half) == len(set(levels.values())) == 2 else None


def _by_half(factors: Sequence[Factor]) -> dict[frozenset[str], Factor]:
    """The first factor for each way of halving the conditions."""
    halves: dict[frozenset[str], Factor] = {}
    for factor in factors:
        if half := _half(factor[1]):
            halves.setdefault(half, factor)
    return halves


def _readings(rows: Sequence[Stimulus], column: str) -> Iterator[list[str]]:
    """A column's levels as they stand, and then as merged cells would leave them. One of lists has none."""
    values = [row.extra.get(column) for row in rows]
    if not any(isinstance(value, Mapping | tuple) for value in values):
        levels = in_usual_spelling([label(value) for value in values])
        yield [level or "none" for level in levels]
        yield filled_down(levels)


def _in_columns(rows: Sequence[Stimulus]) -> tuple[list[Factor], list[str]]:
    """The columns that go with the condition, and for each that nearly does, the first row in which it does not."""
    factors, strays = list[Factor](), []
    for column in dict.fromkeys(column for row in rows for column in row.extra):
        for levels in _readings(rows, column):
            counts = Counter(zip((row.condition or "" for row in rows), levels, strict=True))
            usual = dict(pair for pair, _ in reversed(counts.most_common()))
            odd = [(row, level) for row, level in zip(rows, levels, strict=True) if usual[row.condition or ""] != level]
            if not _half(usual):
                continue
            if not odd:
                factors.append((column, usual))
            elif 4 * len(odd) <= len(rows):
                row, level = odd[0]
                expected = usual[row.condition or ""]
                strays.append(f"its column {column!r} has {level!r} on line {row.origin[1]}, and not {expected!r}")
    return factors, strays


def _in_names(conditions: Sequence[str]) -> list[Factor]:
    """The parts of the conditions' names that cross, as in "reduced_ambig", "no-obj_comma" or "+plaus/-act"."""
    for separator in _SEPARATORS:
        parts = [re.split(separator, condition) for condition in conditions]
        if len(set(map(len, parts))) > 1:
            continue
        places = [in_usual_spelling(levels) for levels in zip(*parts, strict=True)]
        factors = [(" or ".join(sorted(set(place))), dict(zip(conditions, place, strict=True))) for place in places]
        if len(_by_half(factors)) == 2:
            return list(_by_half(factors).values())
    return []


def _of_four_conditions(stimuli: Stimuli, conditions: Sequence[str]) -> Factors | str:
    in_columns, strays = _in_columns([row for row in stimuli.rows if row.condition in conditions])
    named = _by_half(_in_names(conditions))
    halves = _by_half([*in_columns, *named.values()])
    if named:  # the names settle which two of three columns are the factors
        halves = {half: factor for half, factor in halves.items() if half in named}
    if len(halves) > 2:
        listed = ", ".join(repr(name) for name, _ in halves.values())
        return (
            f"Any of the columns {listed} of {stimuli.name} could be the interaction of the other two, {_NO_TABLES}. "
            "Name each condition after its two levels, as in plausible_active."
        )
    if len(halves) < 2 and strays:
        return f"{stimuli.name} has four conditions, but {strays[0]}, {_NO_TABLES}. Mend that row."
    if len(halves) < 2:
        return (
            f"{stimuli.name} has four conditions, but neither their names nor two columns cross two factors, "
            f"{_NO_TABLES}. For a 2 × 2 design, name each condition after its two levels, as in plausible_active."
        )
    (first, ones), (second, others) = halves.values()
    if first == second:  # as in neg_pos
        first, second = f"first {first}", f"second {second}"
    ordered = sorted(conditions, key=lambda condition: (ones[condition], others[condition]))
    levels = sorted(set(ones.values())), sorted(set(others.values()))
    return Factors((first, second), levels, stimuli.sets_of(ordered))


def _within_two_levels(stimuli: Stimuli, compared: Sequence[str], levels: Sequence[str]) -> Factors | str:
    if len(levels) > 2:
        listed = ", ".join(map(repr, levels[:8]))
        return f"The second factor of {stimuli.name} has {len(levels)} levels ({listed}) and not two, {_NO_TABLES}."
    items = defaultdict(list)
    for pair in stimuli.pairs:
        items[pair[0].item].append(pair)
    whole = [[pair[side] for side in (0, 1) for pair in pairs] for pairs in items.values() if len(pairs) == 2]
    if not whole:
        return f"No item of {stimuli.name} comes in both {levels[0]!r} and {levels[1]!r}, {_NO_TABLES}."
    return Factors(("condition", " or ".join(levels)), (compared, levels), whole)


def find_factors(stimuli: Stimuli) -> Factors | str | None:
    """The design, if two conditions come within two levels, or four conditions cross two factors.

    For stimuli that have such a shape and yet no such design, it is a sentence that says why. For others it is None.
    """
    compared = stimuli.contrast or stimuli.unordered
    levels = sorted({first.within or "" for first, _ in stimuli.pairs})
    if compared and len(levels) > 1:
        return _within_two_levels(stimuli, compared, levels)
    conditions = usual_conditions(stimuli.rows)
    return _of_four_conditions(stimuli, conditions) if len(conditions) == 4 else None
