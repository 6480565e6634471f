"""What every result can do: show itself, give its tables, and be saved and loaded.

Opening a saved result.
"""

import importlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from pydantic import TypeAdapter, ValidationError

from srl_interp.errors import OptionError, StorageError, check_choice
from srl_interp.results.methods import describe_methods
from srl_interp.results.page import Section, escape, sentences_html, write_page
from srl_interp.results.plots import Width, write_image
from srl_interp.results.provenance import named_revision
from srl_interp.results.tables import Table, as_text, write_csv, write_latex, write_markdown, write_workbook
from srl_interp.results.wording import F1, LOG_PROB, QUESTIONS, Measure
from srl_interp.support.files import RESULT_VERSION, PathLike, format_header, is_run, read_json, result_file, write_json
from srl_interp.support.text import printable
from srl_interp.support.values import freeze

DEFAULT_SEED = 42
_BY_EXAMPLE = ("examples", "top_examples", "labels", "words", "sentences", "contexts")


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """What a verb returns: frozen figures and tables that print, draw and save themselves.

    Attributes:
        settings: All that `rerun` needs to run the study again.
        warnings: What limits how far it can be trusted.
        tables: Its tables by name. `to_frame` gives one as a DataFrame.

    Examples:
        >>> result = si.decompose("pythia-70m", "The cook left")
        >>> si.load_result(result.save("parts.json")) == result
        True
    """

    kind: ClassVar[str]
    rows_printed: ClassVar[int | None] = 60
    ranked_tables: ClassVar[tuple[str, ...]] = ()
    """The tables that have their largest rows first, so that a workbook may keep only those."""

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

    def measured(self) -> dict[str, Any]:
        """The figures that a sweep's table compares, by name. NAME_low and NAME_high are the ends of an interval."""
        if "readout" not in self.tables:
            return {}
        row = self.to_frame("readout").iloc[0]
        figures = {f"readout_{name}": row[name] for name in ("score", "twin", "floor")}
        if row["floor_rule"] != "chance":  # else the score is the model's own answer, and no probe's
            figures["probed_role"] = row["role"]
        return figures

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
        whose = "model's" if (rows["floor_rule"] == "chance").all() else "readout's"
        return [f"The intact {whose} {self.measures[0].label}: {'; '.join(parts)}."]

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
        parts = [
            "@".join(filter(None, (model["name"], named_revision(model))))
            + (" with added hooks" if model.get("user_hooks") else "")
            for model in models
        ]
        names = [
            data["name"] + (f" with {data['labels']} labels" if data.get("labels", "given") != "given" else "")
            for key in ("data", "score_on")
            if (data := settings.get(key))
        ]
        if names:
            named = names[0] if len(names) == 1 else f"fitted on {names[0]}, scored on {names[1]}"
            parts.append(named + (f" ({settings['split']})" if settings.get("split") else ""))
        if construction := settings.get("construction"):
            parts.append(f"{construction} construction")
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
        name = next(iter(figures)) if name is None else name
        check_choice("figure", name, figures)
        return figures[name]

    def _without_text(self) -> Self:
        """The result without the rows and settings that hold the user's sentences."""
        return replace(self, tables={name: table for name, table in self.tables.items() if name not in _BY_EXAMPLE})

    def to_dict(self, *, examples: bool = True) -> dict[str, Any]:
        """The content of the result's file."""
        kept = self if examples else self._without_text()
        content = TypeAdapter(type(self)).dump_python(kept, mode="json", warnings=False)
        return {**format_header("result", RESULT_VERSION), "kind": self.kind, **freeze(content)}

    def save(self, path: PathLike, *, examples: bool = True) -> Path:
        """Write JSON, atomically. `examples=False` leaves out the rows by example, which hold the corpus's text."""
        return write_json(path, "result", RESULT_VERSION, self.to_dict(examples=examples))

    def methods(self) -> str:
        """A paragraph for a paper, which states what was run and cites the methods."""
        return describe_methods(self)

    def sentence_tables(self) -> dict[str, pd.DataFrame]:
        """The sentences that a notebook and a report show, by the tables' titles."""
        return {}

    def overview(self) -> dict[str, str]:
        """This result's row in a report's first table."""
        model, protocol = (self.settings.get(key) or {} for key in ("model", "protocol"))
        study = self.kind.replace("-", " ").capitalize() + (f", {protocol['name']}" if protocol else "")
        name = str(model.get("name", "")).rstrip("/").removesuffix("/model").rpartition("/")[2]
        name += f"@{revision}" if (revision := named_revision(model)) else ""
        return {"Study": study, "Model": name, "Role": getattr(self, "role", ""), "Target": getattr(self, "noun", "")}

    def __str__(self) -> str:
        table = as_text(self.summary())
        blocks = [
            f"{self.title}\n{self.source}",
            "\n".join(self.findings()),
            table.to_string(index=False, max_rows=self.rows_printed) if len(table) else "",
            *(f"{name}\n{as_text(more).to_string(index=False)}" for name, more in self.more_tables().items()),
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
                (f"<p>{escape(name)}</p>" if name else "") + as_text(table).to_html(index=False, border=0, max_rows=200)
                for name, table in {"": self.summary(), **self.more_tables()}.items()
            ),
            list(self.figures().values()) if figures else [],
            json.dumps(self.settings, indent=2, ensure_ascii=False),
            QUESTIONS.get(self.kind, "").format(role=getattr(self, "role", "the role")),
            "".join(sentences_html(title, rows) for title, rows in self.sentence_tables().items()),
            self.overview(),
        )

    def _repr_html_(self) -> str:
        section = self.section(figures=False)
        return section.verdict_html() + section.table + section.sentences

    def export(self, path: PathLike, name: str | None = None, *, width: Width | None = None) -> Path:
        """Write a page, a table or a figure, as the path's ending says.

        Args:
            path: An offline page is `.html`. A table is `.tex` (for booktabs), `.md`, `.csv` or `.xlsx`. A figure is
                `.pdf`, `.svg` or `.png`, and needs the `export` extra and Chrome or Chromium.
            name: The table's or the figure's. By default, LaTeX and Markdown get the printed table, CSV the rows by
                example, a workbook every table, and a page every figure.
            width: A figure's: one "column" of two, or the whole "text". By default, a column if it has one panel.

        Returns:
            The path.
        """
        suffix = Path(path).suffix.lower()
        if suffix in (".pdf", ".svg", ".png"):
            return write_image(self.plot(name), path, width)
        if width is not None:
            raise OptionError(f"width= applies to a figure in .pdf, .svg or .png, not to {Path(path).name}.")
        if suffix == ".html":
            section = (
                self.section() if name is None else replace(self.section(figures=False), figures=[self.plot(name)])
            )
            return write_page(path, self.title, [section])
        if name is not None and suffix in (".tex", ".md", ".xlsx", ".csv"):
            check_choice("table", name, self.tables)
        if suffix in (".tex", ".md"):
            write = write_latex if suffix == ".tex" else write_markdown
            return write(path, self.to_frame(name) if name else self.summary(), f"{self.title} ({self.source}).")
        if suffix == ".xlsx":
            tables = {name: self.tables[name]} if name else self.tables
            return write_workbook(path, tables, self.ranked_tables)
        if suffix == ".csv":
            default = next(own for own in ("examples", "sentences", "main") if own in self.tables or own == "main")
            return write_csv(path, self.to_frame(name or default))
        raise OptionError(
            f"Cannot export {Path(path).name}. A page is .html, a table .tex, .md, .csv or .xlsx, and a figure .pdf, "
            ".svg or .png."
        )


KINDS = {
    "ablation": "Ablation",
    "ablation-matrix": "AblationMatrix",
    "dose-curve": "DoseCurve",
    "circuit": "Circuit",
    "comparison": "Comparison",
    "patching": "Patching",
    "answers": "Answers",
    "mechanism": "Mechanism",
    "edge-circuit": "EdgeCircuit",
    "steering-curve": "SteeringCurve",
    "layer-probes": "LayerProbes",
    "similarity": "Similarity",
    "neuron-map": "NeuronMap",
    "surprisal": "Surprisal",
    "interchange": "Interchange",
    "training": "Training",
    "emergence": "Emergence",
    "tagging": "Tagging",
    "sweep": "Sweep",
    "decomposition": "Decomposition",
    "explanation": "Explanation",
    "explanations": "Explanations",
    "proto-role-training": "ProtoRoleTraining",
    "contributions": "Contributions",
    "faithfulness": "Faithfulness",
}
"""The kind that a file names → the public name of its type, which stands beside its method."""


def load_result(path: PathLike) -> Result:
    """Open a saved result of any kind.

    Args:
        path: Its JSON file, or a folder that a run or `--out` wrote.

    Returns:
        The result, of the type that was saved.

    Examples:
        >>> path = si.decompose("pythia-70m", "The cook left").save("parts.json")
        >>> si.load_result(path).kind
        'decomposition'
    """
    path = result_file(Path(path)) if Path(path).is_dir() else Path(path)
    content = read_json(path, "result", RESULT_VERSION)
    kind = content.pop("kind", None)
    if not isinstance(kind, str) or kind not in KINDS:
        raise StorageError(f"{path} holds a result of the unknown kind {kind!r:.40}. Upgrade srl-interp.")
    result_type: type[Result] = getattr(importlib.import_module("srl_interp"), KINDS[kind])
    if "folder" in content and path == result_file(path.parent) and is_run(path.parent):
        content["folder"] = str(path.parent)  # a run's folder may have moved since
    try:
        result = TypeAdapter(result_type).validate_python(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise StorageError(f"{path} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from error
    for name, table in result.tables.items():
        if len(set(map(len, table.values()))) > 1:
            raise StorageError(f"{path} is damaged: the columns of its table {name!r} differ in length.")
    return result
