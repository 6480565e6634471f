"""What every result can do: show itself, give its tables, and be saved and loaded."""

import html
import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
import plotly.graph_objects as go
from pydantic import TypeAdapter, ValidationError

from srl_interp.support.errors import StorageError, check_choice
from srl_interp.support.files import PathLike, format_header, read_json, write_json
from srl_interp.support.frozen import freeze
from srl_interp.support.text import printable

VERSION = 1
Table = Mapping[str, tuple[Any, ...]]
"""Column → values."""

# The kind that a file names → the module that defines it.
_MODULES = {
    "ablation": "ablation",
    "training": "training",
    "emergence": "training",
    "tagging": "tagging",
}
_KINDS: dict[str, type["Result"]] = {}
_TEXT_TABLES = ("examples", "top_examples")


def tabulate(rows: Iterable[Mapping[str, Any]] | pd.DataFrame) -> Table:
    if isinstance(rows, pd.DataFrame):
        return {str(name): tuple(rows[name].tolist()) for name in rows}
    rows = list(rows)
    return {name: tuple(row.get(name) for row in rows) for name in dict.fromkeys(key for row in rows for key in row)}


def signed(value: float | None, digits: int = 1) -> str:
    return "n/a" if value is None or value != value else f"{round(value, digits) + 0.0:+.{digits}f}"


def bracket(interval: Iterable[float | None] | None, digits: int = 1) -> str:
    return "[n/a]" if interval is None else f"[{', '.join(signed(bound, digits) for bound in interval)}]"


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """`settings` holds all that is needed to run it again. `warnings` limit how far it can be trusted."""

    kind: ClassVar[str]

    settings: Mapping[str, Any]
    warnings: tuple[str, ...] = ()
    tables: Mapping[str, Table] = field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        _KINDS[cls.kind] = cls

    def __post_init__(self) -> None:
        for part in fields(self):
            object.__setattr__(self, part.name, freeze(getattr(self, part.name)))

    @property
    def title(self) -> str:
        raise NotImplementedError

    def findings(self) -> list[str]:
        """What the result says, in plain sentences."""
        raise NotImplementedError

    def figures(self) -> dict[str, go.Figure]:
        """Every figure by name, the main one first."""
        raise NotImplementedError

    def summary(self) -> pd.DataFrame:
        """The table that is printed."""
        return self.to_frame()

    @staticmethod
    def floors_line(floors: Mapping[str, float]) -> str:
        return f"No-model floors: {', '.join(f'{name} {f1:.1f}' for name, f1 in floors.items())} F1."

    @property
    def source(self) -> str:
        """The model, the data and the protocol, in a line."""
        settings = self.settings
        parts = [settings[key]["name"] for key in ("model", "other_model") if settings.get(key)]
        if data := settings.get("data"):
            labels = f", {data['labels']} labels" if data.get("labels") not in (None, "given") else ""
            scored = (
                f"fitted on {data['name']}, scored on {other['name']}" if (other := settings.get("score_on")) else ""
            )
            split = f" ({settings['split']}{labels})" if settings.get("split") else ""
            parts.append((scored or data["name"]) + split)
        if protocol := settings.get("protocol"):
            changes = ", ".join(f"{key}={value}" for key, value in settings.get("protocol_changes", {}).items())
            parts.append(f"{protocol['name']} protocol" + (f" with {changes}" if changes else ""))
        if settings.get("limit"):
            parts.append(f"limit {settings['limit']}")
        return " · ".join(parts)

    def to_frame(self, table: str = "main") -> pd.DataFrame:
        """A table as a new DataFrame. `tables` names the others."""
        check_choice("table", table, self.tables)
        return pd.DataFrame({name: list(values) for name, values in self.tables[table].items()})

    def examples(self) -> pd.DataFrame:
        """A row for each example, with the user's own columns: ready for a mixed model."""
        if "examples" not in self.tables:
            raise StorageError("This result has no rows by example: it has none, or was saved with examples=False.")
        return self.to_frame("examples")

    def plot(self, figure: str | None = None) -> go.Figure:
        """The main figure, or another of `figures()` by name."""
        figures = self.figures()
        check_choice("figure", figure := figure or next(iter(figures)), figures)
        return figures[figure]

    def to_dict(self, *, examples: bool = True) -> dict[str, Any]:
        """The content of the result's file."""
        kept = {name: table for name, table in self.tables.items() if examples or name not in _TEXT_TABLES}
        content = TypeAdapter(type(self)).dump_python(replace(self, tables=kept), mode="json", warnings=False)
        return {**format_header("result", VERSION), "kind": self.kind, **freeze(content)}

    def save(self, path: PathLike, *, examples: bool = True) -> Path:
        """Write JSON, atomically. `examples=False` leaves out the rows that hold the corpus's text."""
        return write_json(path, "result", VERSION, self.to_dict(examples=examples))

    def _shown(self) -> pd.DataFrame:
        def cell(value: Any) -> str:
            if isinstance(value, float):
                return "" if value != value else f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
            return "" if value is None else " ".join(printable(value).split())

        return self.summary().map(cell)

    def __str__(self) -> str:
        table = self._shown()
        blocks = [
            f"{self.title}\n{self.source}",
            table.to_string(index=False, max_rows=60) if len(table) else "",
            "\n".join(self.findings()),
            "\n".join(f"Warning: {warning}" for warning in self.warnings),
        ]
        return printable("\n\n".join(filter(None, blocks)))

    __repr__ = __str__

    def table_html(self) -> str:
        return str(self._shown().to_html(index=False, border=0, max_rows=60, escape=True))

    def _repr_html_(self) -> str:
        def paragraphs(lines: Iterable[str], lead: str = "") -> str:
            return "".join(f"<p>{lead}{html.escape(printable(line))}</p>" for line in lines)

        return (
            f"<h4>{html.escape(self.title)}</h4>{paragraphs([self.source])}{self.table_html()}"
            f"{paragraphs(self.findings())}{paragraphs(self.warnings, '<b>Warning:</b> ')}"
        )


def load_result(path: PathLike) -> Result:
    """Open a saved result of any kind. A folder that `--out` wrote works too."""
    path = Path(path, "result.json") if Path(path).is_dir() else path
    content = read_json(path, "result", VERSION)
    kind = content.pop("kind", None)
    if not isinstance(kind, str) or kind not in _MODULES:
        raise StorageError(f"{path} holds a result of the unknown kind {kind!r:.40}. Upgrade srl-interp.")
    importlib.import_module(f"{__package__}.{_MODULES[kind]}")
    try:
        result = TypeAdapter(_KINDS[kind]).validate_python(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise StorageError(f"{path} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from error
    for name, table in result.tables.items():
        if len(set(map(len, table.values()))) > 1:
            raise StorageError(f"{path} is damaged: the columns of its table {name!r} differ in length.")
    return result
