"""A result's tables, which are plain columns so that they freeze and save as JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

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
