"""Making items of stimuli: which conditions are compared, and which items are whole."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from srl_interp.data.examples import Skip
from srl_interp.data.files.tables import column_key
from srl_interp.data.identity import text_key
from srl_interp.support.errors import DataError, OptionError, suggest

from .columns import filled_down, in_usual_spelling, label
from .sentences import OPPOSITES
from .sets import Stimulus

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
