"""Making items of stimuli: which conditions are compared, and which items are whole."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from srl_interp.support.errors import DataError, OptionError, suggest

from .examples import Skip
from .identity import text_key
from .readers.records import item_name
from .readers.stimuli import OPPOSITES
from .stimuli import Stimulus
from .tables import column_key

DOUBLED, MISSING = "its item has a condition twice", "its item lacks a condition"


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
    return [replace(row, within=str(row.extra.get(column)).casefold()) for row in rows]


def tidy(rows: Sequence[Stimulus], name: str) -> tuple[list[Stimulus], list[str]]:
    """The rows with one spelling for each condition and, if most items have each several times, with that resolved."""
    spellings = Counter(sorted(row.condition or "" for row in rows))
    usual = {spelling.casefold(): spelling for spelling, _ in reversed(spellings.most_common())}
    rows, notes = [replace(row, condition=usual[(row.condition or "").casefold()]) for row in rows], []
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
    """The conditions that at least half of the items have. Any other is a slip, or varies between items."""
    sets = _sets(rows)
    counts = Counter(condition for own in sets for condition in {row.condition or "" for row in own})
    return sorted(condition for condition, count in counts.items() if 2 * count >= len(sets))


def _find_condition(given: str, conditions: Sequence[str], name: str) -> str:
    """By its name in any letter case, or by the header of its column. "-1" is not "1"."""
    found = [own for own in conditions if own.casefold() == (item_name(given) or "").casefold()]
    found = found or [
        own for own in conditions if own[:1].isalpha() and column_key(own) == column_key(given).removeprefix("sentence")
    ]
    if len(found) != 1:
        raise OptionError(f"{name} has no condition {given!r}. {suggest(given, sorted(conditions))}")
    return found[0]


def choose_contrast(
    rows: Sequence[Stimulus], asked: Sequence[str], name: str
) -> tuple[tuple[str, str] | None, list[str]]:
    """The two conditions that are compared, the one that should be likelier first, and notes on that choice."""
    known = {(row.condition or "").casefold(): row.condition or "" for row in rows}
    if asked:
        first, second = (_find_condition(given, list(known.values()), name) for given in asked)
        if first == second:
            raise OptionError(f"contrast= names two different conditions, not {first!r} twice.")
        return (first, second), []
    usual = usual_conditions(rows)
    if len(usual) != 2 or max(len({row.condition for row in own}) for own in _sets(rows)) < 2:
        return None, [
            f"{name} leaves open which conditions to compare: it has {', '.join(sorted(known.values())[:12])}. "
            "Pass contrast=(the likelier one, the other)."
        ]
    for pair in (*OPPOSITES, ("a", "b")):
        if set(pair) == set(map(str.casefold, usual)):
            return (known[pair[0]], known[pair[1]]), []
    note = f"{name} does not say which condition should be likelier, so {usual[0]} was taken. contrast= chooses."
    return (usual[0], usual[1]), [note]


def whole_items(rows: Sequence[Stimulus], needed: Sequence[str]) -> tuple[list[Stimulus], list[Skip]]:
    """The rows of the items that have each needed condition, and no condition twice; and the others as skips."""
    faults: dict[int, str] = {}
    for own in _sets(rows):
        if _is_doubled(own) or not set(needed) <= {row.condition for row in own}:
            faults |= dict.fromkeys(map(id, own), DOUBLED if _is_doubled(own) else MISSING)
    skips = [Skip(faults[id(row)], *row.origin) for row in rows if id(row) in faults]
    return [row for row in rows if id(row) not in faults], skips
