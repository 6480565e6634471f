"""A table's item column as people keep it: with merged cells, partly blank, or under another name."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from srl_interp.data.spans import clean_text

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
