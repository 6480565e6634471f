"""Arrays as fields of a result. In its JSON file each is a safetensors blob in base64.

A result's tables, which are plain columns so that they freeze and save as JSON.

A table as a file for a paper or a spreadsheet. Text stays text, and numbers stay numbers.
"""

import base64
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


def _dump(array: np.ndarray) -> str:
    return base64.b64encode(safetensors.numpy.save({"array": np.ascontiguousarray(array)})).decode()


def _load(text: Any) -> np.ndarray:
    try:
        return safetensors.numpy.load(base64.b64decode(text))["array"]
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError("not a stored array") from error


Array = Annotated[np.ndarray, PlainValidator(_load), PlainSerializer(_dump)]


Table = Mapping[str, tuple[Any, ...]]
"""Column → values."""


def tabulate(rows: Iterable[Mapping[str, Any]] | pd.DataFrame) -> Table:
    """Turn rows into columns. A row that lacks a column has None there."""
    if isinstance(rows, pd.DataFrame):
        return {str(name): tuple(rows[name].tolist()) for name in rows}
    rows = list(rows)
    return {name: tuple(row.get(name) for row in rows) for name in dict.fromkeys(key for row in rows for key in row)}


def figures_of(row: Any, *names: str, interval: str | None = None) -> dict[str, Any]:
    """Some of a row's columns. `interval` names the one that its columns `low` and `high` belong to."""
    ends = {f"{interval}_{end}": row[end] for end in ("low", "high") if interval}
    return {name: row[name] for name in names if name in row} | ends


SHEET_ROWS, SHEET_COLUMNS = 1_048_575, 16_384
"""What a spreadsheet holds, below the header."""
RANKED_ROWS = 100_000
"""The rows that a workbook keeps of a table that has its largest first."""
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,14})(\.[0-9]+)?|\.[0-9]+)([eE][-+][0-9]{1,2})?")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "−": "$-$", "‖": r"$\|$"},
    **{"Δ": r"$\Delta$", "β": r"$\beta$", "γ": r"$\gamma$", "δ": r"$\delta$", "ρ": r"$\rho$", "κ": r"$\kappa$"},
    **{"α": r"$\alpha$", "×": r"$\times$", "→": r"$\rightarrow$", "·": r"$\cdot$", "±": r"$\pm$", "≤": r"$\leq$"},
}


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Each cell as it is printed: a column's numbers to one precision, and text on one line."""

    def column(values: pd.Series) -> pd.Series:
        digits = 3 if all(abs(value) < 10 for value in values if isinstance(value, float) and value == value) else 1

        def cell(value: object) -> str:
            if isinstance(value, float):
                return "" if value != value else f"{round(value, digits) + 0.0:.{digits}f}"
            return "" if value is None else " ".join(printable(value).split())

        return values.map(cell)

    return table.apply(column)


def _with_numbers(values: pd.Series) -> pd.Series:
    """A column that came from a text file as numbers, if all its cells are. A code such as 007 stays text."""
    texts = [value for value in values.dropna() if value not in MISSING]
    numeric = all(isinstance(text, str) and _NUMBER.fullmatch(text) for text in texts)
    return pd.to_numeric(values, errors="coerce") if texts and numeric else values


def latex(text: object) -> str:
    """Text that LaTeX prints as it is, with true minus signs."""
    escaped = " ".join(printable(text).split()).translate(str.maketrans(_LATEX))
    return re.sub(r"(?<![\w-])-(?=[0-9])", "$-$", escaped)


def _markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(printable(text).split()))


def write_latex(path: PathLike, table: pd.DataFrame, caption: str) -> Path:
    """A `table` environment, which needs the package booktabs."""
    cells = as_text(table)
    columns = "".join("r" if own.str.match(r"[-+]?[0-9]|$|n/a").all() else "l" for _, own in cells.items())
    head, *rows = (" & ".join(map(latex, row)) + r" \\" for row in (cells.columns, *cells.to_numpy()))
    body = [
        rf"\begin{{tabular}}{{{columns or 'l'}}}",
        r"\toprule",
        head,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    lines = [r"\begin{table}", r"\centering", r"\small", *body, rf"\caption{{{latex(caption)}}}", r"\end{table}"]
    return write_text(path, "\n".join(lines) + "\n")


def write_markdown(path: PathLike, table: pd.DataFrame, caption: str) -> Path:
    """A pipe table, with its caption below."""
    cells = as_text(table)
    head, *rows = (f"| {' | '.join(map(_markdown, row))} |" for row in (cells.columns, *cells.to_numpy()))
    return write_text(path, "\n".join([head, "|" + "---|" * len(cells.columns), *rows, "", _markdown(caption), ""]))


def write_csv(path: PathLike, table: pd.DataFrame) -> Path:
    """Full precision, and no cell that a spreadsheet would run."""
    return write_text(path, table.map(spreadsheet_cell).rename(columns=spreadsheet_cell).to_csv(index=False))


def _sheets(tables: Mapping[str, Table], ranked: Collection[str]) -> dict[str, pd.DataFrame]:
    """The tables as they fit a workbook. A long ranked one is cut, and the sheet "notes" says so."""
    sheets, notes = {}, []
    for name, table in tables.items():
        rows = kept = max(map(len, table.values()), default=0)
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


def write_workbook(path: PathLike, tables: Mapping[str, Table], ranked: Collection[str] = ()) -> Path:
    """A sheet for each table. Text is marked as text, so that none becomes a formula."""
    import openpyxl

    book = openpyxl.Workbook()
    del book["Sheet"]
    for name, table in _sheets(tables, ranked).items():
        sheet, table = book.create_sheet(name), table.assign(**{str(key): _with_numbers(table[key]) for key in table})
        for line, row in enumerate((table.columns, *table.astype(object).where(table.notna(), None).to_numpy()), 1):
            for column, value in enumerate(row, 1):
                is_text = not (value is None or isinstance(value, int | float))
                cell = sheet.cell(line, column, printable(value) if is_text else value)
                cell.data_type = "s" if is_text else cell.data_type
    with atomic(path) as scratch:
        book.save(scratch)
    return Path(path)
