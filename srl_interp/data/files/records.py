"""A small table of the user's as numbered records, from a file or from memory."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from srl_interp.data.questions.formats import is_json
from srl_interp.support.errors import DataError

from .documents import Document
from .tables import Record, check_sheet, column_key, find_table, is_spreadsheet, widest_row


def file_records(document: Document, likeness: Callable[[set[str]], int], sheet: str | None = None) -> list[Record]:
    """The rows of a table or of JSON. `likeness` says how much a row looks like the wanted header."""
    check_sheet(document, sheet)
    if not is_spreadsheet(document) and not document.text.strip():
        raise DataError(f"{document.name} is empty.")
    if not is_spreadsheet(document) and is_json(document):
        records = list(document.json_objects())
    elif table := find_table(document, likeness, sheet):
        records = list(table.records())
    elif header := widest_row(document, sheet):
        records = [(1, dict.fromkeys(header))]  # the reader's refusal lists these columns
    else:
        raise DataError(f"{document.name} is no table. Use CSV, TSV, .xlsx or JSON Lines, with a header.")
    if not records:
        raise DataError(f"{document.name} has no rows below its header.")
    return records


def memory_records(source: Any) -> list[Record]:
    """The rows of a DataFrame or a list of dicts, numbered from 1."""
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        if not source.columns.is_unique:
            raise DataError("The DataFrame has two columns of the same name. Rename or remove one.")
        source = source.to_dict("records")
    rows = list(source) if isinstance(source, Iterable) and not isinstance(source, Mapping | bytes) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise DataError("A table is a path, a DataFrame, or a list with a dict for each row.")
    return list(enumerate(rows, 1))


def read_records(source: Any, needed: Sequence[str]) -> list[Record]:
    """The rows of a path or a table in memory, which must have these columns."""
    if isinstance(source, str | os.PathLike):
        records = file_records(Document.open(Path(source).expanduser()), lambda keys: len(keys & set(needed)))
    else:
        records = memory_records(source)
    names = list(dict.fromkeys(str(name) for _, record in records for name in record))
    if lacking := [name for name in needed if name not in map(column_key, names)]:
        raise DataError(
            f"The table has no column {lacking[0]!r}. It needs {', '.join(needed)}; it has {', '.join(names)}."
        )
    return records
