"""An example's value in a column, whether the column is one of ours or the user's own."""

from collections.abc import Iterable
from typing import Any

from srl_interp.data.examples import Example
from srl_interp.data.files.tables import column_key

_OWN = ("role", "voice", "item", "predicate", "question", "raw_role")


def column_value(example: Example, column: str) -> Any:
    """The example's value, or None. The column's name may be spelled as loosely as in a file."""
    key = column_key(column)
    given = next((value for name, value in example.extra.items() if column_key(name) == key), None)
    return next((getattr(example, name) for name in _OWN if column_key(name) == key), given)


def filled_columns(examples: Iterable[Example]) -> list[str]:
    """The columns in which some example has a value."""
    cells = ((*((name, getattr(e, name)) for name in _OWN), *e.extra.items()) for e in examples)
    return list(dict.fromkeys(name for row in cells for name, value in row if value is not None))
