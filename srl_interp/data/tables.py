"""Tables as people save them: any common delimiter or `.xlsx`, a title above the header, loose column names.

A table's item column as people keep it: with merged cells, partly blank, or under another name.

How a user's table is laid out: which of its columns stand for ours, and a role for rows that name none.
"""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from srl_interp.data.files import MAX_LINE, Document, check_zip_size
from srl_interp.data.words import clean_text
from srl_interp.errors import DataError, OptionError, check_choice, first_line, suggest
from srl_interp.support.values import FrozenDict

HEADER_WITHIN = 50
MAX_COLUMNS = 2000
MAX_CELLS = 50_000_000
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_DELIMITERS = ",\t;|"

Row = tuple[int, list[Any]]
Record = tuple[int, dict[str, Any]]


def column_key(name: object) -> str:
    """ "Answer Start", "answer-start" and "answerStart" are one column."""
    return _squeezed(str(name))


@lru_cache(maxsize=4096)
def _squeezed(name: str) -> str:
    return re.sub(r"[\s_.\-]+", "", clean_text(name)).casefold()


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not clean_text(value))


@dataclass(frozen=True)
class Table:
    """`records` gives each row that is not empty, with its line, by the names in `header`."""

    document: Document
    header: list[str]
    rows: Iterator[Row]
    delimiter: str | None

    @property
    def keys(self) -> set[str]:
        return set(map(column_key, self.header))

    def records(self) -> Iterator[Record]:
        width = max(index for index, name in enumerate(self.header, 1) if name)
        rows = [(line, cells) for line, cells in self.rows if not all(map(is_blank, cells))]
        # Some programs end every row with a delimiter. A row that is longer still has a delimiter inside a cell.
        lengths = Counter(len(cells) for _, cells in rows)
        usual = max([len(self.header), *(length for length, count in lengths.items() if count > len(rows) / 2)])
        for line, cells in rows:
            surplus = len(cells) > len(self.header) and not all(map(is_blank, cells[width:]))
            if self.delimiter and (surplus or len(cells) > usual):
                raise self.document.fault(
                    line,
                    f"{len(cells)} cells under a header of {width}. Put text that holds {self.delimiter!r} in quotes.",
                )
            cells = [*cells, *[None] * (len(self.header) - len(cells))]
            names = [*self.header, *[""] * (len(cells) - len(self.header))]
            yield (
                line,
                {
                    name or f"column_{index}": cell
                    for index, (name, cell) in enumerate(zip(names, cells, strict=True), 1)
                    if name or not is_blank(cell)
                },
            )


def _delimited_rows(document: Document, delimiter: str, strict: bool) -> Iterator[Row]:
    lines = document.lines
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and not _quotes_tabs(lines) else csv.QUOTE_MINIMAL
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict
    )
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


def _quotes_tabs(lines: Sequence[str]) -> bool:
    """Spreadsheets quote cells in TSV; other programs do not, and their sentences may begin with a quote.

    Either fixed choice misreads one of the two in silence: it keeps a spreadsheet's quotes, or swallows the next rows.
    """
    try:
        rows = list(csv.reader((f"{line}\n" for line in lines), delimiter="\t", strict=True))
    except csv.Error:
        return False
    return not any("\n" in cell and "\t" in cell for row in rows for cell in row)


def _sheets(document: Document, wanted: str | None) -> dict[str, list[Row]]:
    import openpyxl

    try:
        check_zip_size(document)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that hold no data
            book = openpyxl.load_workbook(io.BytesIO(document.raw), read_only=True, data_only=True)
            sheets, cells = {}, 0
            for sheet in book.worksheets:
                sheet.reset_dimensions()
                rows = []
                for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
                    cells += len(row) + 1
                    if cells > MAX_CELLS or line > 1 << 20:
                        raise DataError(f"{document.name} has more than the limit of {MAX_CELLS:,} cells.")
                    if row:
                        rows.append((line, list(row)))
                if column_key(sheet.title) == column_key(wanted) if wanted else sheet.sheet_state == "visible":
                    sheets[sheet.title] = rows
            if wanted and not sheets:
                raise DataError(f"{document.name} has no sheet {wanted!r}. {suggest(wanted, book.sheetnames)}")
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"{document.name} is not a whole .xlsx file ({first_line(error)}). Save it again.") from error
    return sheets


def is_spreadsheet(document: Document) -> bool:
    return document.raw.startswith((b"PK\x03\x04", _OLD_EXCEL))


def _candidates(document: Document, sheet: str | None) -> dict[str, Callable[[bool], Iterator[Row]]]:
    """A way to read the rows, strictly or not, for each sheet of a workbook or each delimiter that a text has."""
    if document.raw.startswith(_OLD_EXCEL):
        raise DataError(f"{document.name} is an old or password-protected Excel file. Save it as .xlsx or CSV.")
    if is_spreadsheet(document):
        sheets = _sheets(document, sheet)
        return {name: partial(lambda rows, strict: iter(rows), rows) for name, rows in sheets.items()}
    head = "".join(document.lines[:HEADER_WITHIN])
    return {mark: partial(_delimited_rows, document, mark) for mark in _DELIMITERS if mark in head}


def check_sheet(document: Document, sheet: str | None) -> None:
    """Raise `DataError` if a sheet is named and the file is no workbook."""
    if sheet and not is_spreadsheet(document):
        raise DataError(f"sheet= names a workbook's sheet, and {document.name} is no workbook.")


def find_table(document: Document, likeness: Callable[[set[str]], int], sheet: str | None = None) -> Table | None:
    """The table whose header is the row most like what the caller wants. A likeness of 0 is no header."""
    found = []
    for name, rows in _candidates(document, sheet).items():
        top = [
            (likeness(set(map(column_key, cells))), line, cells) for line, cells in islice(rows(False), HEADER_WITHIN)
        ]
        if top and (best := max(top, key=lambda entry: entry[0]))[0]:
            found.append((*best, name, rows))
    if not found:
        return None
    score, line, cells, name, rows = max(found, key=lambda entry: entry[0])
    delimiter = None if is_spreadsheet(document) else name
    if delimiter is None and len(alike := [entry[3] for entry in found if entry[0] == score]) > 1:
        raise DataError(
            f"{document.name} has several sheets with such a table: {', '.join(alike)}. Pass sheet={alike[0]!r}."
        )
    header = ["" if is_blank(cell) else clean_text(str(cell)) for cell in cells]
    if len(header) > MAX_COLUMNS:
        raise document.fault(line, f"more than the limit of {MAX_COLUMNS:,} columns.")
    seen = set()
    for name in filter(None, header):
        if column_key(name) in seen:
            raise document.fault(line, f"the column {name!r} appears twice. Rename or remove one.")
        seen.add(column_key(name))
    return Table(document, header, (row for row in rows(True) if row[0] > line), delimiter)


def widest_row(document: Document, sheet: str | None = None) -> list[str]:
    """The likeliest header of a table in which no column was recognised, to show in an error. Prose has none."""
    rows = [cells for read in _candidates(document, sheet).values() for _, cells in islice(read(False), HEADER_WITHIN)]
    filled = [[clean_text(str(cell)) for cell in cells if not is_blank(cell)] for cells in rows]
    widths = Counter(len(cells) for cells in filled if len(cells) > 1).most_common(1)
    return next(cells for cells in filled if len(cells) >= widths[0][0]) if widths and widths[0][1] > 1 else []


MISSING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null")
"""How R, spreadsheets and databases write an empty cell."""
_ITEM_LIKE = re.compile(
    r"item|pair|quad|triplet|^(stim(ulus)?|sent(ence)?|lex(ical)?)?_?set|^stim(ulus)?.?(id|n)", re.I
)


def item_name(value: Any) -> str | None:
    """An item's name as text, or None for an empty cell. A spreadsheet may have turned 7 into 7.0."""
    text = "" if str(value).strip() in MISSING else clean_text(str(value if value is not None else ""))
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", text) or None


def fill_items(values: Sequence[str | None], name: str) -> tuple[list[str | None], list[str]]:
    """The rows' items, filled down if the column has the look of merged cells, and notes on what was done."""
    named = [value for value in values if value is not None]
    blanks = len(values) - len(named)
    if not named or not blanks:
        return list(values), []
    if values[0] is None or len(set(named)) < len(named):
        return list(values), [
            f"{name}: {blanks} rows have no item while others do, so each of their sentences counts as an item of its "
            "own. If some belong together, fill in the column."
        ]
    filled = [values[0]]
    for value in values[1:]:
        filled.append(value or filled[-1])
    note = f"{name}: the item is given only on each item's first row, as merged cells leave it, so it was filled down."
    return list(filled), [note]


def item_hints(columns: Iterable[str], name: str) -> list[str]:
    """A note for a table without an item column, if one of its other columns looks like one."""
    likely = sorted(
        (column for column in columns if _ITEM_LIKE.search(column)), key=lambda header: "item" not in header.lower()
    )
    if not likely:
        return []
    return [
        f"{name} has no item column, so sentences are split and resampled one by one. If {likely[0]!r} says which "
        f"belong together, pass columns={{'item': {likely[0]!r}}}, or they will leak across the splits."
    ]


class MissingColumnsError(DataError):
    """A table lacks columns that it needs. `lacking` has our names for them."""

    lacking: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """`columns` maps our name for a column to the table's, or to None if the table's of that name is not ours."""

    columns: Mapping[str, Any] = FrozenDict()
    role: str | None = None
    sheet: str | None = None

    @classmethod
    def checked(cls, columns: Any, known: Iterable[str], role: str | None = None, sheet: str | None = None) -> "Layout":
        """The layout that a caller gave, if it names only `known` columns of ours."""
        if not isinstance(columns or {}, Mapping):
            raise OptionError(
                f"columns= maps our names to the file's, as in {{'item': 'ItemNum'}}; not {columns!r:.60}."
            )
        for name in columns or {}:
            check_choice("column of ours (the keys of columns=)", name, known)
        return cls(FrozenDict(columns or {}), role, sheet)

    def rename_keys(self, keys: set[str]) -> set[str]:
        """A header's keys, with ours added for the columns that are mapped to them."""
        return keys | {column_key(ours) for ours, theirs in self.columns.items() if column_key(theirs) in keys}

    def rename(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """A row under our names. A column of the table's own that had such a name gets the prefix `user_`."""
        if not self.columns:
            return dict(record)
        by_key, taken = {column_key(name): name for name in record}, set(map(column_key, self.columns))
        mapped = {ours: by_key[key] for ours, theirs in self.columns.items() if (key := column_key(theirs)) in by_key}
        rest = {name: value for name, value in record.items() if name not in mapped.values()}
        rest = {f"user_{name}" if column_key(name) in taken else name: value for name, value in rest.items()}
        return {ours: record[name] for ours, name in mapped.items()} | rest

    def require(self, names: Iterable[str], place: str) -> None:
        """Raise `DataError` if the table lacks a column that is mapped."""
        names = list(names)
        for ours, theirs in self.columns.items():
            if theirs is not None and column_key(theirs) not in map(column_key, names):
                raise DataError(f"{place} has no column {theirs!r} to take as {ours}. {suggest(theirs, names)}")

    def missing(
        self, place: str, lacking: Iterable[str], needs: str, names: Iterable[str], advice: str = ""
    ) -> DataError:
        """The refusal of a table that lacks columns, with those that it has and the mapping to pass."""
        lacking, found = list(lacking), ", ".join(name[:30] for name in list(names)[:20]) or "none"
        mapping = {**self.columns, **dict.fromkeys(lacking, "ITS NAME")}
        error = MissingColumnsError(
            f"{place} has no {' or '.join(map(repr, lacking))} column. It needs {needs}; it has {found}. "
            f"If one is there under another name, pass columns={mapping}.{advice}"
        )
        error.lacking = tuple(lacking)
        return error
