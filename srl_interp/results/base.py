"""What every result can do: show itself, give its tables, and be saved and loaded."""

import importlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from pydantic import TypeAdapter, ValidationError

from srl_interp.figures.page import Section, write_image, write_page
from srl_interp.support.errors import StorageError, check_choice
from srl_interp.support.files import PathLike, format_header, read_json, write_json, write_text
from srl_interp.support.folders import is_run, result_file
from srl_interp.support.frozen import freeze
from srl_interp.support.text import printable, spreadsheet_cell

from .provenance import named_revision

VERSION = 1
DEFAULT_SEED = 42
Table = Mapping[str, tuple[Any, ...]]
"""Column → values."""

# The kind that a file names → the module that defines it.
_MODULES = {
    "ablation": "ablation",
    "training": "training",
    "emergence": "training",
    "tagging": "tagging",
    "layer-probes": "layers",
    "similarity": "layers",
    "patching": "layers",
    "neuron-map": "neurons",
    "ablation-matrix": "effects",
    "dose-curve": "effects",
    "circuit": "effects",
    "comparison": "effects",
    "decomposition": "decomposition",
    "explanation": "decomposition",
    "proto-role-training": "proto_roles",
    "contributions": "proto_roles",
    "faithfulness": "proto_roles",
    "sweep": "sweep",
}
_KINDS: dict[str, type["Result"]] = {}
_BY_EXAMPLE = ("examples", "top_examples", "labels")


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
    rows_printed: ClassVar[int | None] = 60

    settings: Mapping[str, Any]
    warnings: tuple[str, ...] = ()
    tables: Mapping[str, Table] = field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        _KINDS[cls.kind] = cls

    def __post_init__(self) -> None:
        # As JSON would give them back, so that a loaded result equals the saved one.
        object.__setattr__(self, "settings", json.loads(json.dumps(freeze(self.settings))))
        for part in fields(self):
            if isinstance(value := getattr(self, part.name), np.ndarray):
                value.flags.writeable = False
            else:
                object.__setattr__(self, part.name, freeze(value))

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
        models = [settings[key] for key in ("model", "other_model") if settings.get(key)]
        parts = ["@".join(filter(None, (model["name"], named_revision(model)))) for model in models]
        names = [
            data["name"] + (f" with {data['labels']} labels" if data.get("labels", "given") != "given" else "")
            for key in ("data", "score_on")
            if (data := settings.get(key))
        ]
        if names:
            named = names[0] if len(names) == 1 else f"fitted on {names[0]}, scored on {names[1]}"
            parts.append(named + (f" ({settings['split']})" if settings.get("split") else ""))
        if protocol := settings.get("protocol"):
            changes = ", ".join(f"{key}={value}" for key, value in settings.get("protocol_changes", {}).items())
            parts.append(f"{protocol['name']} protocol" + (f" with {changes}" if changes else ""))
        if settings.get("limit"):
            parts.append(f"limit {settings['limit']}")
        if settings.get("seed", DEFAULT_SEED) != DEFAULT_SEED:
            parts.append(f"seed {settings['seed']}")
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

    def plot(self, name: str | None = None) -> go.Figure:
        """The main figure, or another of `figures()` by name."""
        figures = self.figures()
        check_choice("figure", name := name or next(iter(figures)), figures)
        return figures[name]

    def to_dict(self, *, examples: bool = True) -> dict[str, Any]:
        """The content of the result's file."""
        kept = {name: table for name, table in self.tables.items() if examples or name not in _BY_EXAMPLE}
        content = TypeAdapter(type(self)).dump_python(replace(self, tables=kept), mode="json", warnings=False)
        return {**format_header("result", VERSION), "kind": self.kind, **freeze(content)}

    def save(self, path: PathLike, *, examples: bool = True) -> Path:
        """Write JSON, atomically. `examples=False` leaves out the rows by example, which hold the corpus's text."""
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
            table.to_string(index=False, max_rows=self.rows_printed) if len(table) else "",
            "\n".join(self.findings()),
            "\n".join(f"Warning: {warning}" for warning in self.warnings),
        ]
        return printable("\n\n".join(filter(None, blocks)))

    __repr__ = __str__

    def section(self, *, figures: bool = True) -> Section:
        """This result's part of a report."""
        return Section(
            self.title,
            self.source,
            self.findings(),
            self.warnings,
            self._shown().to_html(index=False, border=0, max_rows=200, escape=True),
            list(self.figures().values()) if figures else [],
            json.dumps(self.settings, indent=2, ensure_ascii=False),
        )

    def _repr_html_(self) -> str:
        section = self.section(figures=False)
        return section.verdict_html() + section.table

    def export(self, path: PathLike, name: str | None = None) -> Path:
        """Write, by the path's ending, an offline `.html` page, a `.pdf`, `.svg` or `.png` figure, or a `.csv` table.

        `name` is the figure's, or for CSV the table's, which is by default the rows by example if there are any.
        Images need the `export` extra and Chrome or Chromium.
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".html":
            return write_page(path, self.title, [self.section()])
        if suffix == ".csv":
            frame = self.to_frame(name or ("examples" if "examples" in self.tables else "main"))
            return write_text(path, frame.map(spreadsheet_cell).rename(columns=spreadsheet_cell).to_csv(index=False))
        return write_image(self.plot(name), path)


def load_result(path: PathLike) -> Result:
    """Open a saved result of any kind. A folder that `--out` wrote works too."""
    path = result_file(Path(path)) if Path(path).is_dir() else Path(path)
    content = read_json(path, "result", VERSION)
    kind = content.pop("kind", None)
    if not isinstance(kind, str) or kind not in _MODULES:
        raise StorageError(f"{path} holds a result of the unknown kind {kind!r:.40}. Upgrade srl-interp.")
    if "folder" in content and path == result_file(path.parent) and is_run(path.parent):
        content["folder"] = str(path.parent)  # a run's folder may have moved since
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
