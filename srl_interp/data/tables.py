"""Tables as people save them: with any common delimiter or as `.xlsx`, under a title, with loose column names.

`find_table` finds the header and the rows. A `Layout` says which of the columns stand for ours. `fill_items` mends an
item column that has merged cells.
"""

import csv
import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, zip_longest
from typing import Any, Literal, NamedTuple

from srl_interp.data.files import MAX_LINE, ZIP_SIGNATURE, Document, check_zip_size
from srl_interp.data.words import clean_text
from srl_interp.errors import DataError, OptionError, check_choice, first_line, suggest
from srl_interp.support.values import FrozenDict

HEADER_WITHIN = 50
"""The header is one of a table's first so many rows."""
MAX_COLUMNS = 2000
MAX_CELLS = 50_000_000
MISSING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null")
"""How R, spreadsheets and databases write an empty cell."""

_EXCEL_ROWS = 1 << 20
_OLD_EXCEL_SIGNATURE = b"\xd0\xcf\x11\xe0"
_DELIMITERS = ",\t;|"
_ITEM_LIKE = re.compile(
    r"item|pair|quad|triplet|^(stim(ulus)?|sent(ence)?|lex(ical)?)?_?set|^stim(ulus)?.?(id|n)", re.IGNORECASE
)

Row = tuple[int, list[Any]]
"""A row's line, and its cells in order."""
Record = tuple[int, dict[str, Any]]
"""A row's line, and its cells by column."""
Likeness = Callable[[set[str]], int]
"""From a row's cells as `column_key`s, to how much it looks like the wanted header. With 0 it is no header."""


# Cells and the names of columns


def column_key(name: object) -> str:
    """What a column's name is compared by, so that "Answer Start", "answer-start" and "answerStart" are one."""
    return _key_of_text(str(name))


@lru_cache(maxsize=4096)
def _key_of_text(name: str) -> str:
    return re.sub(r"[\s_.\-]+", "", clean_text(name)).casefold()


def list_columns(names: Sequence[str]) -> str:
    """A table's columns, as a refusal shows them."""
    return ", ".join(name[:30] for name in names[:20]) or "none"


def is_blank(value: Any) -> bool:
    """Whether a cell is empty, or holds only white space and invisible characters."""
    return value is None or (isinstance(value, str) and not clean_text(value))


def user_columns(cells: Mapping[str, Any]) -> Mapping[str, Any]:
    """Cells as a result keeps them: text without white space around it, and None for empty text."""
    kept = {}
    for name, value in cells.items():
        if isinstance(value, str):
            value = value.strip() or None
        kept[name] = value
    return FrozenDict(kept)


# Finding a table in a file


@dataclass(frozen=True)
class Table:
    """A header, and the rows below it, which can be read once. A workbook has no `delimiter`."""

    document: Document
    header: list[str]
    rows: Iterator[Row]
    delimiter: str | None

    @property
    def keys(self) -> set[str]:
        return set(map(column_key, self.header))

    def records(self) -> Iterator[Record]:
        """Each row that is not empty. A cell under no name is kept as, for instance, `column_7`."""
        rows = [(line, cells) for line, cells in self.rows if not all(map(is_blank, cells))]
        named_width = max(number for number, name in enumerate(self.header, 1) if name)

        # Some programs end every row with a delimiter. A row that is longer still has a delimiter inside a cell.
        usual_width = len(self.header)
        for width, count in Counter(len(cells) for _, cells in rows).items():
            if count > len(rows) / 2:
                usual_width = max(usual_width, width)

        for line, cells in rows:
            has_surplus_text = len(cells) > len(self.header) and not all(map(is_blank, cells[named_width:]))
            if self.delimiter and (has_surplus_text or len(cells) > usual_width):
                raise self.document.fault(
                    line,
                    f"{len(cells)} cells under a header of {named_width}. "
                    f"Put text that holds {self.delimiter!r} in quotes.",
                )
            record = {}
            for number, (name, cell) in enumerate(zip_longest(self.header, cells), 1):
                if name:
                    record[name] = cell
                elif not is_blank(cell):
                    record[f"column_{number}"] = cell
            yield line, record


def is_spreadsheet(document: Document) -> bool:
    return document.raw.startswith((ZIP_SIGNATURE, _OLD_EXCEL_SIGNATURE))


def check_sheet(document: Document, sheet: str | None) -> None:
    """Raise `DataError` if a sheet is named and the file is no workbook."""
    if sheet and not is_spreadsheet(document):
        raise DataError(f"sheet= names a workbook's sheet, and {document.name} is no workbook.")


def _tsv_is_quoted(lines: Sequence[str]) -> bool:
    """Spreadsheets quote cells in TSV; other programs do not, and their sentences may begin with a quote.

    Either fixed choice misreads one of the two in silence: it keeps a spreadsheet's quotes, or swallows the next rows.
    """
    try:
        rows = list(csv.reader((f"{line}\n" for line in lines), delimiter="\t", strict=True))
    except csv.Error:
        return False
    return not any("\n" in cell and "\t" in cell for row in rows for cell in row)


def _delimited_rows(document: Document, delimiter: str, *, strict: bool) -> Iterator[Row]:
    """The rows of a text. A quote that is not closed properly is refused if `strict`, and else let pass."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL
    if delimiter == "\t" and not _tsv_is_quoted(document.lines):
        quoting = csv.QUOTE_NONE
    lines = (f"{line}\n" for line in document.lines)
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))

    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise document.fault(
                start, f'a quoted cell is not closed properly ({error}). Inside quotes, write " as "".'
            ) from error


def _read_workbook(document: Document, wanted: str | None) -> dict[str, list[Row]]:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(document.raw), read_only=True, data_only=True)
    sheets = {}
    cell_count = 0
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # the size that a file states may be wrong
        rows = []
        for line, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            cell_count += len(cells) + 1
            if cell_count > MAX_CELLS or line > _EXCEL_ROWS:
                raise DataError(f"{document.name} has more than the limit of {MAX_CELLS:,} cells.")
            if cells:
                rows.append((line, list(cells)))

        is_wanted = column_key(sheet.title) == column_key(wanted) if wanted else sheet.sheet_state == "visible"
        if is_wanted:
            sheets[sheet.title] = rows

    if wanted and not sheets:
        raise DataError(f"{document.name} has no sheet {wanted!r}. {suggest(wanted, book.sheetnames)}")
    return sheets


def _sheets(document: Document, wanted: str | None) -> dict[str, list[Row]]:
    """The rows of the wanted sheet of a workbook, or else of each visible one."""
    if document.raw.startswith(_OLD_EXCEL_SIGNATURE):
        raise DataError(f"{document.name} is an old or password-protected Excel file. Save it as .xlsx or CSV.")
    try:
        check_zip_size(document)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that hold no data
            return _read_workbook(document, wanted)
    except DataError:
        raise
    except Exception as error:  # openpyxl has no error of its own for a damaged file
        raise DataError(f"{document.name} is not a whole .xlsx file ({first_line(error)}). Save it again.") from error


def _candidate_rows(document: Document, sheet: str | None) -> dict[str, list[Row]]:
    """Where a table may be: all the rows of each sheet, or the first rows of a text under each of its delimiters."""
    if is_spreadsheet(document):
        return _sheets(document, sheet)
    head = "".join(document.lines[:HEADER_WITHIN])
    return {
        delimiter: list(islice(_delimited_rows(document, delimiter, strict=False), HEADER_WITHIN))
        for delimiter in _DELIMITERS
        if delimiter in head
    }


class _Header(NamedTuple):
    """A row that may be the header. `source` is its sheet's name, or the delimiter that it was cut at."""

    likeness: int
    source: str
    line: int
    cells: list[Any]


def _column_names(document: Document, header: _Header) -> list[str]:
    names = ["" if is_blank(cell) else clean_text(str(cell)) for cell in header.cells]
    if len(names) > MAX_COLUMNS:
        raise document.fault(header.line, f"more than the limit of {MAX_COLUMNS:,} columns.")
    seen = set()
    for name in filter(None, names):
        if column_key(name) in seen:
            raise document.fault(header.line, f"the column {name!r} appears twice. Rename or remove one.")
        seen.add(column_key(name))
    return names


def find_table(document: Document, likeness: Likeness, sheet: str | None = None) -> Table | None:
    """The table whose header is the row most like what the caller wants, or None if no row is like it at all."""
    candidates = _candidate_rows(document, sheet)
    headers = [
        _Header(likeness(set(map(column_key, cells))), source, line, cells)
        for source, rows in candidates.items()
        for line, cells in rows[:HEADER_WITHIN]
    ]
    best = max(headers, key=lambda header: header.likeness, default=None)
    if best is None or not best.likeness:
        return None

    rows: Iterable[Row]
    if is_spreadsheet(document):
        alike = list(dict.fromkeys(header.source for header in headers if header.likeness == best.likeness))
        if len(alike) > 1:
            raise DataError(
                f"{document.name} has several sheets with such a table: {', '.join(alike)}. Pass sheet={alike[0]!r}."
            )
        delimiter = None
        rows = candidates[best.source]
    else:
        delimiter = best.source
        rows = _delimited_rows(document, delimiter, strict=True)

    below_header = ((line, cells) for line, cells in rows if line > best.line)
    return Table(document, _column_names(document, best), below_header, delimiter)


def guess_header(document: Document, sheet: str | None = None) -> list[str]:
    """The likeliest header of a table in which no column was recognised, to show in an error. Prose has none."""
    filled_rows = []
    for rows in _candidate_rows(document, sheet).values():
        for _, cells in rows[:HEADER_WITHIN]:
            filled = [clean_text(str(cell)) for cell in cells if not is_blank(cell)]
            if len(filled) > 1:
                filled_rows.append(filled)
    if not filled_rows:
        return []

    usual_width, count = Counter(map(len, filled_rows)).most_common(1)[0]
    if count == 1:
        return []
    return next(cells for cells in filled_rows if len(cells) >= usual_width)


# Which columns stand for ours


class MissingColumnsError(DataError):
    """A table lacks columns that it needs. `lacking` has our names for them."""

    lacking: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """How the user says that a table is to be read.

    Attributes:
        columns: Our name for a column → the table's, or None if the table's column of that name is not ours.
        role: The role of the rows that name none.
        sheet: The sheet of a workbook.
        roles: The roles that each have a column of phrases.
    """

    columns: Mapping[str, Any] = FrozenDict()
    role: str | None = None
    sheet: str | None = None
    roles: tuple[str, ...] = ()

    @classmethod
    def checked(cls, columns: Any, known: Iterable[str], role: str | None = None, sheet: str | None = None) -> "Layout":
        """The layout that a caller gave, if it names only `known` columns of ours."""
        columns = columns or {}
        if not isinstance(columns, Mapping):
            raise OptionError(
                f"columns= maps our names to the file's, as in {{'item': 'ItemNum'}}; not {columns!r:.60}."
            )
        for name in columns:
            check_choice("column of ours (the keys of columns=)", name, known)
        return cls(FrozenDict(columns), role, sheet)

    @property
    def _mapped_keys(self) -> dict[str, str]:
        """Our name for a column → the key of the table's, for those that are mapped to one."""
        return {ours: column_key(theirs) for ours, theirs in self.columns.items() if theirs is not None}

    def rename_keys(self, keys: set[str]) -> set[str]:
        """A header's keys, with ours added for the columns that are mapped to them."""
        return keys | {column_key(ours) for ours, key in self._mapped_keys.items() if key in keys}

    def rename(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """A row under our names. A column of the table's own that had such a name gets the prefix `user_`."""
        if not self.columns:
            return dict(record)
        by_key = {column_key(name): name for name in record}

        renamed = {}
        mapped = set()
        for ours, key in self._mapped_keys.items():
            if key in by_key:
                renamed[ours] = record[by_key[key]]
                mapped.add(by_key[key])

        taken = set(map(column_key, self.columns))
        for name, value in record.items():
            if name not in mapped:
                renamed[f"user_{name}" if column_key(name) in taken else name] = value
        return renamed

    def require(self, names: Iterable[str], place: str) -> None:
        """Raise `DataError` if the table lacks a column that is mapped."""
        names = list(names)
        keys = set(map(column_key, names))
        for ours, theirs in self.columns.items():
            if theirs is not None and column_key(theirs) not in keys:
                raise DataError(f"{place} has no column {theirs!r} to take as {ours}. {suggest(theirs, names)}")

    def missing_columns_error(
        self, place: str, *, lacking: Sequence[str], needs: str, has: Sequence[str], advice: str = ""
    ) -> MissingColumnsError:
        """The refusal of a table that lacks columns, with those that it has and the mapping to pass."""
        mapping = {**self.columns, **dict.fromkeys(lacking, "ITS NAME")}
        error = MissingColumnsError(
            f"{place} has no {' or '.join(map(repr, lacking))} column. It needs {needs}; it has {list_columns(has)}. "
            f"If one is there under another name, pass columns={mapping}.{advice}"
        )
        error.lacking = tuple(lacking)
        return error


# The item column


def item_name(value: Any) -> str | None:
    """An item's name as text, or None for an empty cell. A spreadsheet may have turned 7 into 7.0."""
    if value is None or str(value).strip() in MISSING:
        return None
    name = unicodedata.normalize("NFKC", clean_text(str(value)))  # full-width digits are the same number
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", name) or None


def fill_items(values: Sequence[str | None], name: str) -> tuple[list[str | None], list[str]]:
    """The rows' items, filled down if the column has the look of merged cells, and notes on what was done."""
    named = [value for value in values if value is not None]
    blanks = len(values) - len(named)
    if not named or not blanks:
        return list(values), []

    looks_merged = values[0] is not None and len(set(named)) == len(named)
    if not looks_merged:
        note = (
            f"{name}: {blanks} rows have no item while others do, so each of their sentences counts as an item of its "
            "own. If some belong together, fill in the column."
        )
        return list(values), [note]

    filled = [values[0]]
    for value in values[1:]:
        filled.append(value or filled[-1])
    note = f"{name}: the item is given only on each item's first row, as merged cells leave it, so it was filled down."
    return filled, [note]


def item_hints(columns: Iterable[str], name: str) -> list[str]:
    """A note for a table without an item column, if one of its other columns looks like one."""
    candidates = [column for column in columns if _ITEM_LIKE.search(column)]
    if not candidates:
        return []
    likeliest = next((column for column in candidates if "item" in column.lower()), candidates[0])
    return [
        f"{name} has no item column, so sentences are split and resampled one by one. If {likeliest!r} says which "
        f"belong together, pass columns={{'item': {likeliest!r}}}, or they will leak across the splits."
    ]
