"""How a user's table is laid out: which of its columns stand for ours, and a role for rows that name none."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from srl_interp.support.errors import DataError, OptionError, check_choice, suggest
from srl_interp.support.frozen import FrozenDict

from .tables import column_key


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
