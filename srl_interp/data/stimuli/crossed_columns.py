"""Conditions for a table that has no column of them, but two columns whose levels cross within its items."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from srl_interp.support.errors import DataError

from .columns import StimulusTable, filled_down, in_usual_spelling, label

MOST_LEVELS = 6


def _levels(table: StimulusTable, header: str) -> list[str]:
    """Each row's level in a column, filled down if it has the gaps of merged cells."""
    values = [row.get(header) for row in table.rows]
    if any(isinstance(value, Mapping | tuple) for value in values):
        return []
    return filled_down(in_usual_spelling([label(value) for value in values]))


def _cross(items: Sequence[Sequence[int]], ones: Sequence[str], others: Sequence[str]) -> bool:
    """Whether most items have each pair of two columns' levels on one row."""
    crossed = 0
    for rows in items:
        sizes = len({ones[row] for row in rows}), len({others[row] for row in rows})
        cells = {(ones[row], others[row]) for row in rows}
        crossed += min(sizes) > 1 and len(cells) == len(rows) == sizes[0] * sizes[1]
    return 2 * crossed > len(items)


def _grouping(conditions: Sequence[str]) -> tuple[int, ...]:
    """Which rows have the same condition, whatever it is called."""
    numbers: dict[str, int] = {}
    return tuple(numbers.setdefault(condition, len(numbers)) for condition in conditions)


def crossed_conditions(table: StimulusTable) -> list[str] | None:
    """Each row's two levels as one name, such as "plausible_active". It is None if no two columns cross."""
    by_item = defaultdict(list)
    for row, item in enumerate(table.items):
        by_item[item].append(row)
    items = [rows for item, rows in by_item.items() if item and len(rows) > 1]

    spent = {header for field, header in table.found.items() if field not in ("order", "verb")}
    columns = {header: _levels(table, header) for header in table.by_key.values() if header not in spent}
    columns = {header: levels for header, levels in columns.items() if 2 <= len(set(levels)) <= MOST_LEVELS}
    found: dict[tuple[int, ...], tuple[str, str, list[str]]] = {}
    for (first, ones), (second, others) in combinations(columns.items(), 2):
        if _cross(items, ones, others):
            conditions = [f"{one}_{other}" if one and other else "" for one, other in zip(ones, others, strict=True)]
            found.setdefault(_grouping(conditions), (first, second, conditions))
    if not found:
        return None

    (first, second, conditions), *rivals = found.values()
    if rivals:
        raise DataError(
            f"{table.name} has no column condition, and its factors may be {first!r} and {second!r}, or "
            f"{rivals[0][0]!r} and {rivals[0][1]!r}. Say which, as with columns={{'condition': {first!r}, "
            f"'within': {second!r}}}."
        )
    for header in (first, second):
        for cells, level in zip(table.rows, columns[header], strict=True):
            cells[header] = level
    return conditions
