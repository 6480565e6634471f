"""A table of stimuli under our names for its columns, with its items and conditions however they were typed.

Merged cells are filled down. A table without a column of conditions may have them in its items' names, or as
several columns whose levels cross within its items.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any

from srl_interp.data.stimuli.text import cell_text
from srl_interp.data.tables import Layout, MissingColumnsError, Record, column_key, fill_items, item_name, user_columns
from srl_interp.data.words import clean_text
from srl_interp.errors import DataError
from srl_interp.support.values import freeze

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
    "answer": ("answer", "correctanswer", "answers", "correctanswers"),
    "foil": ("foil", "wronganswer", "incorrectanswer", "foils", "wronganswers", "incorrectanswers"),
    "correct_idx": ("correctidx",),
    "incorrect_idx": ("incorrectidx",),
    "corrupted": ("corrupted", "corruptedprompt", "corrupt"),
    "order": ("order",),
    "verb": ("verb",),
    "participle": ("participle", "pastparticiple"),
    "agent_cue": ("agentcue",),
    "theme_cue": ("themecue",),
}
"""Our name for a column → the headers that stand for it, in order of preference."""
_FORMULA_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#ERROR!")
MOST_LEVELS = 6
"""A column with more values than this is not taken for a factor."""
MOST_FACTORS = 4


def label(value: Any) -> str:
    """A condition or a level, however it was typed. "null" and "none" are names like any other."""
    is_null = str(value).strip().casefold() == "null"
    text = clean_text(value) if is_null else item_name(cell_text(value))
    return unicodedata.normalize("NFKC", text or "").rstrip(".")


def in_usual_spelling(labels: Sequence[str]) -> list[str]:
    """The labels, each in the letter case that it most often has."""
    usual: dict[str, str] = {}
    for spelling, _ in Counter(sorted(labels)).most_common():
        usual.setdefault(spelling.casefold(), spelling)
    return [usual[spelling.casefold()] for spelling in labels]


def filled_down(labels: Sequence[str]) -> list[str]:
    """The labels with each empty one replaced by the one above it, as under a merged cell."""
    filled = list(labels[:1])
    for own in labels[1:]:
        filled.append(own or filled[-1])
    return filled


def as_levels(values: Sequence[Any]) -> list[str]:
    """A column's cells as the levels of a factor, each in one spelling. A column that holds lists has none."""
    if any(isinstance(value, Mapping | tuple) for value in values):
        return []
    return in_usual_spelling([label(value) for value in values])


def levels_of_column(values: Sequence[Any]) -> list[str]:
    """A column's cells as the names of groups. An empty one is "none", and a list is its text."""
    cells = [str(value) if isinstance(value, Mapping | tuple) else value for value in values]
    return [level or "none" for level in as_levels(cells)]


def in_natural_order(levels: Collection[str]) -> list[str]:
    """The distinct levels in order, so that "9" comes before "10"."""

    def key(level: str) -> tuple[float, str]:
        return float(level) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level) else math.inf, level

    return sorted(set(levels), key=key)


class StimulusTable:
    """The rows of one file. A *field* is our name for a column, and a *header* the table's.

    Attributes:
        headers: The file's own headers.
        lines: Each row's line.
        rows: Each row's cells, by header, after `columns=` has renamed them.
        by_key: The `column_key` of each of those headers → the header.
        found: Field → header, for the fields that the table has.
        items: Each row's item.
        notes: What was done to read it.
    """

    def __init__(self, records: Sequence[Record], name: str, layout: Layout) -> None:
        self.name = name
        self.layout = layout
        self.lines = [line for line, _ in records]

        given = [{str(key).strip(): freeze(value) for key, value in record.items()} for _, record in records]
        self.headers = list(dict.fromkeys(header for record in given for header in record))
        layout.require(self.headers, name)
        self.rows = [layout.rename(record) for record in given]

        self.by_key = {column_key(header): header for row in self.rows for header in row}
        self.found: dict[str, str] = {}
        for field, spellings in SPELLINGS.items():
            present = [self.by_key[key] for key in spellings if key in self.by_key]
            if present:
                self.found[field] = present[0]

        items = [label(item_name(text)) or None for text in self.texts("item")]
        self.items, notes = fill_items(items, name)
        # A row that is left without an item is dealt with by the reader, so only a filling down is noted.
        self.notes = notes if all(self.items) else []

    def texts(self, field: str, *, are_words: bool = False) -> list[str]:
        """Each row's text in one of our columns. `are_words` says that "NA" and "NULL" are text in it."""
        return [cell_text(cell, is_word=are_words) for cell in self._cells(field)]

    def labels(self, field: str) -> list[str]:
        """Each row's label in one of our columns."""
        return [label(cell) for cell in self._cells(field)]

    def has_text(self, field: str) -> bool:
        """Whether the table has this column of ours, with text in some row."""
        return any(self.texts(field))

    def _cells(self, field: str) -> list[Any]:
        cells = [row.get(self.found.get(field, "")) for row in self.rows]
        for cell, line in zip(cells, self.lines, strict=True):
            if isinstance(cell, str) and cell.strip() in _FORMULA_ERRORS:
                raise DataError(
                    f"{self.name}, line {line}: the column {self.found[field]!r} holds a spreadsheet's error, "
                    f"{cell.strip()}. Mend that cell. A text that begins with +, - or = has to be entered as text."
                )
        return cells

    def missing_columns_error(self, lacking: Sequence[str], needs: str) -> MissingColumnsError:
        """The refusal of a table that lacks these fields. `load_stimuli` adds the cure."""
        listed = ", ".join(header[:30] for header in self.headers[:20] if header) or "none"
        error = MissingColumnsError(
            f"{self.name} has no {' or '.join(map(repr, lacking))} column. It needs {needs}; it has {listed}."
        )
        error.lacking = tuple(lacking)
        return error

    def origin(self, row: int) -> tuple[str, int]:
        """A row's file and line."""
        return self.name, self.lines[row]

    def extra(self, row: int, used: Collection[str]) -> Mapping[str, Any]:
        """A row's cells under the headers that were not `used` for its text, item or condition."""
        return user_columns({header: value for header, value in self.rows[row].items() if header not in used})

    def headers_of(self, *fields: str) -> set[str]:
        """The headers of those of these fields that the table has."""
        return {self.found[field] for field in fields if field in self.found}

    def item_rows(self) -> list[list[int]]:
        """The rows of each item that has more than one."""
        by_item = defaultdict(list)
        for row, item in enumerate(self.items):
            by_item[item].append(row)
        return [rows for item, rows in by_item.items() if item and len(rows) > 1]

    def fill_down(self, fields: Sequence[str]) -> None:
        """Fill each of these columns that has a value on every item's first row alone, as merged cells leave it.

        A column is left alone if it is all that an item's rows differ in, as when a context is set against none.
        """
        items = self.item_rows()
        columns = {field: self.texts(field) for field in fields if field in self.found}
        for field, texts in columns.items():
            on_first_rows = any(texts[rows[0]] for rows in items)
            on_later_rows = any(texts[row] for rows in items for row in rows[1:])
            if on_later_rows or not on_first_rows:
                continue
            others = [column for other, column in columns.items() if other != field]
            if not all(_rows_differ(rows, others) for rows in items):
                continue

            header = self.found[field]
            for first, *later in items:
                for row in later:
                    self.rows[row][header] = texts[first]
            self.notes.append(
                f"{self.name}: {header!r} is given only on each item's first row, as merged cells leave it, so it was "
                "filled down."
            )

    def split_item_and_condition(self) -> list[str] | None:
        """The conditions, if items such as ROLE-88's "61-a" hold them. They are then taken off the items."""
        parts = [re.fullmatch(r"([0-9]+)[-_. ]?([A-Za-z])", item or "") for item in self.items]
        matches = sum(part is not None for part in parts)
        if 2 * matches <= len(parts):
            return None
        self.items = [part[1] if part else None for part in parts]
        return [part[2] if part else "" for part in parts]


def _rows_differ(rows: Sequence[int], columns: Sequence[Sequence[str]]) -> bool:
    """Whether one of an item's rows has, in one of these columns, another text than its first row."""
    return any(column[row] not in ("", column[rows[0]]) for column in columns for row in rows)


def _levels_cross(items: Sequence[Sequence[int]], factors: Sequence[Sequence[str]]) -> bool:
    """Whether most items have each combination of some columns' levels on one row."""
    crossed = 0
    for rows in items:
        counts = [len({levels[row] for row in rows}) for levels in factors]
        cells = {tuple(levels[row] for levels in factors) for row in rows}
        if min(counts) > 1 and len(cells) == len(rows) == math.prod(counts):
            crossed += 1
    return 2 * crossed > len(items)


def _grouping(cells: Iterable[tuple[str, ...]]) -> tuple[int, ...]:
    """Which rows are in the same cell, whatever it is called."""
    numbers: dict[tuple[str, ...], int] = {}
    return tuple(numbers.setdefault(cell, len(numbers)) for cell in cells)


def find_crossed(
    items: Sequence[Sequence[int]], columns: Mapping[str, Sequence[str]], known: Sequence[Sequence[str]] = ()
) -> list[tuple[str, ...]]:
    """The smallest sets of columns that, with the `known` factors, cross within the items.

    Sets that group the rows alike are one design under other names, and only the first of them is given.
    """
    varying = [
        name for name, levels in columns.items() if any(len({levels[row] for row in rows}) > 1 for rows in items)
    ]
    for size in range(1 if known else 2, MOST_FACTORS - len(known) + 1):
        designs: dict[tuple[int, ...], tuple[str, ...]] = {}
        for names in combinations(varying, size):
            factors = [columns[name] for name in names]
            if _levels_cross(items, [*known, *factors]):
                designs.setdefault(_grouping(zip(*factors, strict=True)), names)
        if designs:
            return list(designs.values())
    return []


def _possible_factors(table: StimulusTable) -> dict[str, list[str]]:
    """Header → each row's level, for the columns that could be factors. Merged cells are filled down."""
    used = {header for field, header in table.found.items() if field not in ("order", "verb")}
    factors = {}
    for header in table.by_key.values():
        if header in used:
            continue
        levels = filled_down(as_levels([row.get(header) for row in table.rows]))
        if 2 <= len(set(levels)) <= MOST_LEVELS:
            factors[header] = levels
    return factors


def crossed_conditions(table: StimulusTable) -> list[str] | None:
    """Each row's levels as one name, such as "plausible_active". It is None if no columns cross.

    The columns' cells are replaced by their levels, so that results show them in one spelling.
    """
    factors = _possible_factors(table)
    designs = find_crossed(table.item_rows(), factors)
    if not designs:
        return None

    design, *alternatives = designs
    if alternatives:
        either, other = (" and ".join(map(repr, headers)) for headers in designs[:2])
        raise DataError(
            f"{table.name} has no column condition, and its factors may be {either}, or {other}. Say which, as with "
            f"columns={{'condition': {design[0]!r}, 'within': {design[1]!r}}}."
        )
    for header in design:
        for cells, level in zip(table.rows, factors[header], strict=True):
            cells[header] = level
    cells_of_rows = zip(*(factors[header] for header in design), strict=True)
    return ["_".join(levels) if all(levels) else "" for levels in cells_of_rows]


# Suggesting a mapping for a table that is refused. Nothing is ever read by such a guess.

_FORMS = (
    ("item", "condition", "sentence"),
    ("verb", "participle", "agent_cue", "theme_cue"),
    ("prompt", "correct_idx", "incorrect_idx"),
    ("prompt", "answer", "foil"),
)
"""The fields of each kind of table. Prompts come last, since almost any three columns can be read as those."""
_WRONG = "incorrect|wrong|foil|distract|corrupt|false|bad|other"
_HINTS = {
    "prompt": "prompt|clean|text|input|sentence|context|question|base",
    "answer": f"^(?!.*({_WRONG})).*(answer|correct|right|target|label|gold|true|good|^io)",
    "foil": f"{_WRONG}|^s$|subject",
    "correct_idx": f"^(?!.*({_WRONG})).*(idx|ids?|tokens?|answers)$",
    "incorrect_idx": f"({_WRONG}).*(idx|ids?|tokens?|answers)$",
    "item": "item|set|pair|id$|no$|nr$|num",
    "condition": "cond|type|version|group",
    "sentence": "sent|text|stim",
    "verb": "verb|past$",
    "participle": "partic|pp$",
    "agent_cue": "agent",
    "theme_cue": "theme|patient",
}
"""Field → what a header that holds it often has in it."""
_CANDIDATES = 3


def _could_hold(field: str, cells: Sequence[Any]) -> bool:
    """Whether a column's cells are of the kind that a field has: several words, numbers, or a word or two."""
    texts = [str(cell) for cell in cells if cell not in (None, "")]
    if not texts:
        return False
    if field.endswith("_idx"):
        return all(re.fullmatch(r"(tensor)?[0-9.,()\[\] ]+", text) for text in texts)
    are_long = 2 * sum(len(text.split()) > 2 and not text.startswith(("[", "(")) for text in texts) > len(texts)
    return are_long == (field in ("prompt", "sentence") or field.endswith("_cue"))


def guess_columns(table: StimulusTable) -> Iterator[dict[str, str]]:
    """Values for `columns=` under which a table might be read, with those that its headers speak for first."""
    guesses = []
    for form in _FORMS:
        lacking = [field for field in form if field not in table.found]
        taken = table.headers_of(*form, "corrupted")
        free = [header for header in table.by_key.values() if header in table.headers and header not in taken]

        candidates = []
        for field in lacking:
            fitting = [header for header in free if _could_hold(field, [row.get(header) for row in table.rows])]
            hinted = [header for header in fitting if re.search(_HINTS[field], column_key(header))]
            unhinted = [] if field.endswith("_idx") else [header for header in fitting if header not in hinted]
            candidates.append([(header, header in hinted) for header in (*hinted, *unhinted)][:_CANDIDATES])

        for chosen in product(*candidates):
            mapping = {field: header for field, (header, _) in zip(lacking, chosen, strict=True)}
            unsupported = sum(not is_hinted for _, is_hinted in chosen)
            if lacking and len(set(mapping.values())) == len(lacking):
                guesses.append((unsupported, len(lacking), mapping))

    for *_, mapping in sorted(guesses, key=lambda guess: guess[:2]):
        yield {**table.layout.columns, **mapping}
