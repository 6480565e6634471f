"""What every result can do: show itself, give its tables, and be saved and loaded."""

import html
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from pydantic import TypeAdapter

from srl_interp.figures.page import Section, write_image, write_page
from srl_interp.support.errors import OptionError, StorageError, check_choice
from srl_interp.support.files import PathLike, format_header, write_json, write_text
from srl_interp.support.folders import RESULT_VERSION
from srl_interp.support.frozen import freeze
from srl_interp.support.text import printable, spreadsheet_cell

from .measures import F1, LOG_PROB, Measure
from .provenance import named_revision
from .tables import Table

DEFAULT_SEED = 42
_BY_EXAMPLE = ("examples", "top_examples", "labels", "words", "sentences")


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """What a verb returns: frozen figures and tables that print, draw and save themselves.

    Attributes:
        settings: All that `rerun` needs to run the study again.
        warnings: What limits how far it can be trusted.
        tables: Its tables by name. `to_frame` gives one as a DataFrame.

    Example:
        >>> result = si.decompose("pythia-70m", "The cook left")
        >>> si.load_result(result.save("parts.json")) == result
        True
    """

    kind: ClassVar[str]
    rows_printed: ClassVar[int | None] = 60

    settings: Mapping[str, Any]
    warnings: tuple[str, ...] = ()
    tables: Mapping[str, Table] = field(default_factory=dict)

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
        """What was done, in a few words."""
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

    def more_tables(self) -> dict[str, pd.DataFrame]:
        """Further tables that are printed, by their titles."""
        return {}

    def readout_lines(self) -> list[str]:
        """A sentence that sets the readout beside its untrained twin and its floor, if the result has that table."""
        if "readout" not in self.tables:
            return []
        rows = self.to_frame("readout").rename(columns={"twin": "untrained model", "floor": "no-model floor"})
        parts = []
        for row in rows.to_dict("records"):
            against = [
                f"{name} {row[name]:.1f}" for name in ("untrained model", "no-model floor") if pd.notna(row[name])
            ]
            parts.append(f"{row['role']} {row['score']:.1f}" + (f" ({', '.join(against)})" if against else ""))
        return [f"The intact readout's {self.measures[0].label}: {'; '.join(parts)}."]

    @property
    def measures(self) -> tuple[Measure, Measure]:
        """The readout's two measures: the one that is easiest to read, and the one that verdicts rest on."""
        readout = self.settings.get("readout")
        return (Measure(**readout["shown"]), Measure(**readout["judged"])) if readout else (F1, LOG_PROB)

    @property
    def axes(self) -> dict[str, str]:
        """The axis title for a change in each measure, by the prefix of its columns in the table "main"."""
        shown, judged = self.measures
        return {"log_prob_": judged.change_axis, "": shown.change_axis}

    @staticmethod
    def floors_line(floors: Mapping[str, float], measure: str = "F1") -> str:
        """The scores of the rules that use no model, as a sentence."""
        listed = ", ".join(f"{name} {value:.1f}" for name, value in floors.items())
        return f"No-model floors: {listed} {measure}." if floors else "This readout has no no-model floor."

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
        if companion := settings.get("companion"):
            parts.append(f"with {companion['name']}")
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
        return {**format_header("result", RESULT_VERSION), "kind": self.kind, **freeze(content)}

    def save(self, path: PathLike, *, examples: bool = True) -> Path:
        """Write JSON, atomically. `examples=False` leaves out the rows by example, which hold the corpus's text."""
        return write_json(path, "result", RESULT_VERSION, self.to_dict(examples=examples))

    def _shown(self, table: pd.DataFrame) -> pd.DataFrame:
        def cell(value: Any) -> str:
            if isinstance(value, float):
                return "" if value != value else f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
            return "" if value is None else " ".join(printable(value).split())

        return table.map(cell)

    def __str__(self) -> str:
        table = self._shown(self.summary())
        blocks = [
            f"{self.title}\n{self.source}",
            table.to_string(index=False, max_rows=self.rows_printed) if len(table) else "",
            *(f"{name}\n{self._shown(more).to_string(index=False)}" for name, more in self.more_tables().items()),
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
            "".join(
                (f"<p>{html.escape(printable(name))}</p>" if name else "")
                + self._shown(table).to_html(index=False, border=0, max_rows=200, escape=True)
                for name, table in {"": self.summary(), **self.more_tables()}.items()
            ),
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
        if suffix not in (".pdf", ".svg", ".png"):
            raise OptionError(
                f"Cannot export {Path(path).name}. A page is .html, a table .csv, and a figure .pdf, .svg or .png."
            )
        return write_image(self.plot(name), path)
