"""A result's tables and arrays: how they are stored, and how a table is written for a paper or a spreadsheet.

A table is stored as plain columns, so that it can be frozen and saved as JSON. In every export, text stays text and
numbers stay numbers.
"""

import base64
import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import PlainSerializer, PlainValidator
from safetensors import SafetensorError

from srl_interp.data.tables import MISSING
from srl_interp.errors import OptionError, caveats
from srl_interp.support.files import PathLike, atomic, write_text
from srl_interp.support.text import printable, spreadsheet_cell

# Storing.

Table = Mapping[str, tuple[Any, ...]]
"""Each column's values, by its name."""


def tabulate(rows: Iterable[Mapping[str, Any]] | pd.DataFrame) -> Table:
    """Turn rows into columns. A row that lacks a column has None there."""
    if isinstance(rows, pd.DataFrame):
        return {str(name): tuple(rows[name].tolist()) for name in rows}

    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: tuple(row.get(name) for row in rows) for name in names}


def figures_of(row: Any, *names: str, interval: str | None = None) -> dict[str, Any]:
    """Those of the named columns that a row has. `interval` names the one that its `low` and `high` belong to."""
    figures = {name: row[name] for name in names if name in row}
    if interval:
        figures[f"{interval}_low"] = row["low"]
        figures[f"{interval}_high"] = row["high"]
    return figures


def _dump_array(array: np.ndarray) -> str:
    blob = safetensors.numpy.save({"array": np.ascontiguousarray(array)})
    return base64.b64encode(blob).decode()


def _load_array(text: Any) -> np.ndarray:
    try:
        return safetensors.numpy.load(base64.b64decode(text))["array"]
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError("not a stored array") from error


Array = Annotated[np.ndarray, PlainValidator(_load_array), PlainSerializer(_dump_array)]
"""An array as a field of a result. In the JSON file it is a safetensors blob in base64."""


# Printing.


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Each cell as it is printed: a column's numbers to one precision, and text on one line."""
    return table.apply(_column_as_text)


def _column_as_text(values: pd.Series) -> pd.Series:
    has_large_numbers = any(isinstance(value, float) and abs(value) >= 10 for value in values)
    digits = 1 if has_large_numbers else 3
    return values.map(lambda value: _cell_as_text(value, digits))


def _cell_as_text(value: object, digits: int) -> str:
    if value is None:
        return ""
    if not isinstance(value, float):
        return _on_one_line(value)
    if math.isnan(value):
        return ""
    # Adding zero turns -0.0 into 0.0.
    return f"{round(value, digits) + 0.0:.{digits}f}"


def _on_one_line(text: object) -> str:
    return " ".join(printable(text).split())


# LaTeX, Markdown and CSV.

_LATEX_CHARACTERS = 110
"""About how many characters of a table fit across a page. A wider table is scaled down."""
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After the end of a row, LaTeX would read these as its options.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "−": "$-$",
        "‖": r"$\|$",
        "×": r"$\times$",
        "→": r"$\rightarrow$",
        "·": r"$\cdot$",
        "±": r"$\pm$",
        "≤": r"$\leq$",
        "Δ": r"$\Delta$",
        "α": r"$\alpha$",
        "β": r"$\beta$",
        "γ": r"$\gamma$",
        "δ": r"$\delta$",
        "κ": r"$\kappa$",
        "ρ": r"$\rho$",
    }
)


def _latex(text: object) -> str:
    """Text that LaTeX prints as it is, with true minus signs."""
    escaped = _on_one_line(text).translate(_LATEX_ESCAPES)
    return re.sub(r"(?<![\w-])-(?=[0-9])", "$-$", escaped)


def _latex_row(cells: Iterable[object]) -> str:
    return " & ".join(_latex(cell) for cell in cells) + r" \\"


def _latex_alignment(column: pd.Series) -> str:
    is_numeric = column.str.match(r"[-+]?[0-9]|$|n/a").all()
    return "r" if is_numeric else "l"


def write_latex(path: PathLike, table: pd.DataFrame, caption: str) -> Path:
    """Write a `table` environment, which needs the package booktabs."""
    cells = as_text(table)
    alignments = "".join(_latex_alignment(column) for _, column in cells.items())
    tabular = [
        rf"\begin{{tabular}}{{{alignments or 'l'}}}",
        r"\toprule",
        _latex_row(cells.columns),
        r"\midrule",
        *(_latex_row(row) for row in cells.to_numpy()),
        r"\bottomrule",
        r"\end{tabular}",
    ]

    width = sum(max(len(str(cell)) for cell in (name, *column)) + 3 for name, column in cells.items())
    if width > _LATEX_CHARACTERS:
        tabular = [
            r"\providecommand{\resizebox}[3]{#3} % With the package graphicx, the table is scaled to fit the line.",
            r"\resizebox{\linewidth}{!}{%",
            *tabular,
            "}",
        ]
    lines = [r"\begin{table}", r"\centering", r"\small", *tabular, rf"\caption{{{_latex(caption)}}}", r"\end{table}"]
    return write_text(path, "\n".join(lines) + "\n")


def _markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", _on_one_line(text))


def _markdown_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(_markdown(cell) for cell in cells) + " |"


def write_markdown(path: PathLike, table: pd.DataFrame, caption: str) -> Path:
    """Write a pipe table, with its caption below."""
    cells = as_text(table)
    lines = [
        _markdown_row(cells.columns),
        "|" + "---|" * len(cells.columns),
        *(_markdown_row(row) for row in cells.to_numpy()),
        "",
        _markdown(caption),
    ]
    return write_text(path, "\n".join(lines) + "\n")


def write_csv(path: PathLike, table: pd.DataFrame) -> Path:
    """Write numbers at full precision, and no cell that a spreadsheet would run as a formula."""
    safe = table.map(spreadsheet_cell).rename(columns=spreadsheet_cell)
    return write_text(path, safe.to_csv(index=False))


# Workbooks.

SHEET_ROWS = 1_048_575
"""The rows that a spreadsheet holds, below the header."""
SHEET_COLUMNS = 16_384
RANKED_ROWS = 100_000
"""The rows that a workbook keeps of a table that has its largest first."""
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,14})(\.[0-9]+)?|\.[0-9]+)([eE][-+][0-9]{1,2})?")


def write_workbook(path: PathLike, tables: Mapping[str, Table], ranked: Collection[str] = ()) -> Path:
    """Write a sheet for each table. `ranked` names those that have their largest rows first, and so may be cut."""
    import openpyxl

    book = openpyxl.Workbook()
    del book["Sheet"]
    for name, table in _fit_to_sheets(tables, ranked).items():
        _fill_sheet(book.create_sheet(name), table)

    with atomic(path) as scratch:
        book.save(scratch)
    return Path(path)


def _fit_to_sheets(tables: Mapping[str, Table], ranked: Collection[str]) -> dict[str, pd.DataFrame]:
    """The tables as they fit a workbook. A long ranked one is cut, and the sheet "notes" says so."""
    sheets = {}
    notes = []
    for name, table in tables.items():
        rows = max((len(column) for column in table.values()), default=0)
        kept = rows
        if name in ranked and rows > RANKED_ROWS:
            kept = RANKED_ROWS
            notes.append(
                f"The sheet {name!r} has the largest {kept:,} of its {rows:,} rows. For all, export that table as .csv."
            )
        if kept > SHEET_ROWS or len(table) > SHEET_COLUMNS:
            raise OptionError(
                f"The table {name!r} has {rows:,} rows and {len(table):,} columns, and a sheet holds {SHEET_ROWS:,} "
                f"and {SHEET_COLUMNS:,}. Export it as .csv, or name another table."
            )
        sheets[name] = pd.DataFrame({column: list(values[:kept]) for column, values in table.items()})

    if notes:
        sheets["notes"] = pd.DataFrame({"note": caveats(notes)})
    return sheets


def _fill_sheet(sheet: Any, table: pd.DataFrame) -> None:
    table = pd.DataFrame({name: _parse_numbers(table[name]) for name in table})
    values = table.astype(object).where(table.notna(), None)

    for line, row in enumerate([table.columns, *values.to_numpy()], 1):
        for column, value in enumerate(row, 1):
            if value is None or isinstance(value, int | float):
                sheet.cell(line, column, value)
            else:
                # Text is marked as such, or else one that begins with "=" would become a formula.
                cell = sheet.cell(line, column, printable(value))
                cell.data_type = "s"


def _parse_numbers(values: pd.Series) -> pd.Series:
    """A column that came from a text file as numbers, if all its cells are. A code such as 007 stays text."""
    present = [value for value in values.dropna() if value not in MISSING]
    if present and all(isinstance(value, str) and _NUMBER.fullmatch(value) for value in present):
        return pd.to_numeric(values, errors="coerce")
    return values
