"""Tables as people save them: any common delimiter or `.xlsx`, a title above the header, loose column names."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from srl_interp.data.spans import clean_text
from srl_interp.support.errors import DataError, first_line, suggest

from .archives import check_zip_size
from .documents import MAX_LINE, Document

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
