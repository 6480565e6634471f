"""A table of stimuli under our names for its columns, with merged cells filled down.

Conditions for a table that has no column of them, but two columns whose levels cross within its items.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

from srl_interp.data.stimuli.text import cell_text
from srl_interp.data.tables import Layout, Record, column_key, fill_items, item_name
from srl_interp.data.words import clean_text
from srl_interp.errors import DataError
from srl_interp.support.values import FrozenDict, freeze

SPELLINGS = {
    "item": ("item", "itemid", "itemnum", "itemnumber", "itemno", "pairid"),
    "condition": ("condition", "cond", "conditionname"),
    "sentence": ("sentence", "stimulus", "text", "content"),
    "region": ("region", "criticalregion", "criticalword", "critical"),
    "context": ("context", "preamble"),
    "prefix": ("prefix",),
    "target": ("target",),
    "suffix": ("suffix", "continuation", "spillover"),
    "within": ("within",),
    "prompt": ("prompt", "clean", "cleanprompt"),
    "answer": ("answer", "correctanswer"),
    "foil": ("foil", "wronganswer", "incorrectanswer"),
    "corrupted": ("corrupted", "corruptedprompt", "corrupt"),
    "order": ("order",),
    "verb": ("verb",),
    "participle": ("participle", "pastparticiple"),
    "agent_cue": ("agentcue",),
    "theme_cue": ("themecue",),
}
"""Our name for a column → the headers that stand for it, in order of preference."""
_FORMULA_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#ERROR!")


def label(value: Any) -> str:
    """A condition or a level, however it was typed. "null" and "none" are names like any other."""
    text = clean_text(value) if str(value).strip().casefold() == "null" else item_name(cell_text(value)) or ""
    return unicodedata.normalize("NFKC", text).rstrip(".")


def in_usual_spelling(labels: Sequence[str]) -> list[str]:
    """The labels, each in the letter case that it most often has."""
    commonest_last = reversed(Counter(sorted(labels)).most_common())
    usual = {spelling.casefold(): spelling for spelling, _ in commonest_last}
    return [usual[spelling.casefold()] for spelling in labels]


def filled_down(labels: Sequence[str]) -> list[str]:
    """The labels with each empty one replaced by the one above it, as under a merged cell."""
    filled = list(labels[:1])
    for own in labels[1:]:
        filled.append(own or filled[-1])
    return filled


class StimulusTable:
    """The rows of one file.

    Attributes:
        headers: The file's own headers.
        rows: Each row's cells, by header, after `columns=` has renamed them.
        found: Our name for a column → its header, for those that the table has.
        notes: What was done to read it.
    """

    def __init__(self, records: Sequence[Record], name: str, layout: Layout) -> None:
        given = [{str(key).strip(): freeze(value) for key, value in record.items()} for _, record in records]
        self.name, self.layout, self.lines = name, layout, [line for line, _ in records]
        self.headers = list(dict.fromkeys(key for record in given for key in record))
        layout.require(self.headers, name)
        self.rows = [layout.rename(record) for record in given]
        self.by_key = {column_key(key): key for row in self.rows for key in row}
        spelled = {field: [self.by_key[key] for key in keys if key in self.by_key] for field, keys in SPELLINGS.items()}
        self.found = {field: headers[0] for field, headers in spelled.items() if headers}
        self.items, notes = fill_items([label(item_name(text)) or None for text in self.texts("item")], name)
        self.notes = notes if all(self.items) else []

    def texts(self, field: str, *, are_words: bool = False) -> list[str]:
        """Each row's text in one of our columns. `are_words` says that "NA" and "NULL" are text in it."""
        return [cell_text(cell, is_word=are_words) for cell in self._cells(field)]

    def labels(self, field: str) -> list[str]:
        """Each row's label in one of our columns."""
        return [label(cell) for cell in self._cells(field)]

    def _cells(self, field: str) -> list[Any]:
        cells = [row.get(self.found.get(field, "")) for row in self.rows]
        for cell, line in zip(cells, self.lines, strict=True):
            if isinstance(cell, str) and cell.strip() in _FORMULA_ERRORS:
                raise DataError(
                    f"{self.name}, line {line}: the column {self.found[field]!r} holds a spreadsheet's error, "
                    f"{cell.strip()}. Mend that cell. A text that begins with +, - or = has to be entered as text."
                )
        return cells

    def origin(self, row: int) -> tuple[str, int]:
        """A row's file and line."""
        return self.name, self.lines[row]

    def extra(self, row: int, spent: Collection[str]) -> Mapping[str, Any]:
        """A row's cells in the columns that were not `spent` on its text, item or condition."""
        kept = {key: value for key, value in self.rows[row].items() if key not in spent}
        return FrozenDict({key: (v.strip() or None) if isinstance(v, str) else v for key, v in kept.items()})

    def fill_down(self, fields: Sequence[str]) -> None:
        """Fill each of these columns that has a value on every item's first row alone, as merged cells leave it.

        A column is left alone if it is all that an item's rows differ in, as when a context is set against none.
        """
        by_item = defaultdict(list)
        for row, item in enumerate(self.items):
            by_item[item].append(row)
        groups = [rows for item, rows in by_item.items() if item and rows[1:]]
        columns = {field: self.texts(field) for field in fields if field in self.found}
        for field, texts in columns.items():
            others = [column for name, column in columns.items() if name != field]
            merged = any(texts[rows[0]] for rows in groups) and not any(texts[row] for g in groups for row in g[1:])
            if merged and all(
                any(column[row] not in ("", column[g[0]]) for column in others for row in g) for g in groups
            ):
                for first, *rest in groups:
                    for row in rest:
                        self.rows[row][self.found[field]] = texts[first]
                self.notes.append(
                    f"{self.name}: {self.found[field]!r} is given only on each item's first row, as merged cells "
                    "leave it, so it was filled down."
                )

    def split_item_and_condition(self) -> list[str] | None:
        """The conditions, if items such as ROLE-88's "61-a" hold them. They are then taken off the items."""
        parts = [re.fullmatch(r"([0-9]+)[-_. ]?([A-Za-z])", item or "") for item in self.items]
        if 2 * sum(map(bool, parts)) <= len(parts):
            return None
        self.items = [part[1] if part else None for part in parts]
        return [part[2] if part else "" for part in parts]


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
