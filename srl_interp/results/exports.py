"""A table as a file for a paper or a spreadsheet. Text stays text, and numbers stay numbers."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from srl_interp.data.files.item_column import MISSING
from srl_interp.support.errors import OptionError, caveats
from srl_interp.support.files import PathLike, atomic, write_text
from srl_interp.support.text import printable, spreadsheet_cell

from .tables import Table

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
