"""The base class of every result, the function that opens a saved one, and two values that many results hold.

A new kind of result is a frozen dataclass with a `kind`, a `title`, `findings` and `figures`, and an entry in `KINDS`.
Printing, saving and exporting then come from here.
"""

import importlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from pydantic import Field, TypeAdapter, ValidationError

from srl_interp.errors import OptionError, StorageError, check_choice
from srl_interp.results.methods import describe_methods
from srl_interp.results.page import Section, make_section, write_page
from srl_interp.results.plots import Width, write_image
from srl_interp.results.provenance import DEFAULT_SEED as DEFAULT_SEED
from srl_interp.results.provenance import describe_source
from srl_interp.results.tables import Array, Table, as_text, write_csv, write_latex, write_markdown, write_workbook
from srl_interp.results.wording import F1, LOG_PROB, Measure
from srl_interp.support.files import RESULT_VERSION, PathLike, format_header, is_run, read_json, result_file, write_json
from srl_interp.support.text import printable
from srl_interp.support.values import FrozenDict, freeze

_TABLES_WITH_TEXT = (
    "examples",
    "top_examples",
    "labels",
    "words",
    "sentences",
    "contexts",
    "context_tokens",
    "top_words",
)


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
        # The settings pass through JSON, so that a loaded result equals the one that was saved.
        object.__setattr__(self, "settings", json.loads(json.dumps(freeze(self.settings))))

        for part in fields(self):
            value = getattr(self, part.name)
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            else:
                object.__setattr__(self, part.name, freeze(value))

    # What every kind of result defines.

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

    # What a kind of result may define, if the default does not suit it.

    @property
    def source(self) -> str:
        """The model, the data and the protocol, in a line."""
        return describe_source(self.settings)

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
        figures = {"readout_score": row["score"], "readout_twin": row["twin"], "readout_floor": row["floor"]}
        # Where the baseline is chance, the score is that of the model's own answer, and no role was probed.
        if row["floor_rule"] != "chance":
            figures["probed_role"] = row["role"]
        return figures

    def section(self, *, figures: bool = True) -> Section:
        """This result's part of a report."""
        return make_section(self, figures=figures)

    def _without_text(self) -> Self:
        """The result without the rows and settings that hold the user's sentences."""
        tables = {name: table for name, table in self.tables.items() if name not in _TABLES_WITH_TEXT}
        return replace(self, tables=tables)

    # What users call.

    @property
    def measures(self) -> tuple[Measure, Measure]:
        """The study's two measures: the one that is easiest to read, and the one that verdicts rest on."""
        recorded = self.settings.get("readout")
        if not recorded:
            return F1, LOG_PROB
        return Measure(**recorded["shown"]), Measure(**recorded["judged"])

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
        if name is None:
            name = next(iter(figures))
        check_choice("figure", name, figures)
        return figures[name]

    def methods(self) -> str:
        """A paragraph for a paper, which states what was run and cites the methods."""
        return describe_methods(self)

    def to_dict(self, *, examples: bool = True) -> dict[str, Any]:
        """The content of the result's file."""
        kept = self if examples else self._without_text()
        content = TypeAdapter(type(self)).dump_python(kept, mode="json", warnings=False)
        return {**format_header("result", RESULT_VERSION), "kind": self.kind, **freeze(content)}

    def save(self, path: PathLike, *, examples: bool = True) -> Path:
        """Write JSON, atomically. `examples=False` leaves out the rows by example, which hold the corpus's text."""
        return write_json(path, "result", RESULT_VERSION, self.to_dict(examples=examples))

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
            return _export_page(self, path, name)
        if suffix in (".tex", ".md", ".csv", ".xlsx"):
            return _export_table(self, path, name)
        raise OptionError(
            f"Cannot export {Path(path).name}. A page is .html, a table .tex, .md, .csv or .xlsx, and a figure .pdf, "
            ".svg or .png."
        )

    def __str__(self) -> str:
        blocks = [f"{self.title}\n{self.source}", "\n".join(self.findings())]

        summary = as_text(self.summary())
        if len(summary):
            blocks.append(summary.to_string(index=False, max_rows=self.rows_printed))
        for title, table in self.more_tables().items():
            blocks.append(f"{title}\n{as_text(table).to_string(index=False)}")

        blocks.append("\n".join(f"Warning: {warning}" for warning in self.warnings))
        return printable("\n\n".join(block for block in blocks if block))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.section(figures=False).notebook_html()


def _export_page(result: Result, path: PathLike, figure_name: str | None) -> Path:
    if figure_name is None:
        section = result.section()
    else:
        section = replace(result.section(figures=False), figures=[result.plot(figure_name)])
    return write_page(path, result.title, [section])


def _export_table(result: Result, path: PathLike, name: str | None) -> Path:
    if name is not None:
        check_choice("table", name, result.tables)
    suffix = Path(path).suffix.lower()

    if suffix == ".xlsx":
        tables = result.tables if name is None else {name: result.tables[name]}
        return write_workbook(path, tables, result.ranked_tables)

    if suffix == ".csv":
        return write_csv(path, result.to_frame(name or _most_detailed_table(result)))

    table = result.summary() if name is None else result.to_frame(name)
    caption = f"{result.title} ({result.source})."
    if suffix == ".tex":
        return write_latex(path, table, caption)
    return write_markdown(path, table, caption)


def _most_detailed_table(result: Result) -> str:
    """The name of the table with a row for each example, or "main" if there is none."""
    for name in ("examples", "sentences"):
        if name in result.tables:
            return name
    return "main"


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
    "lens": "Lens",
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
"""The public name of each kind's type. The types stand beside their methods, and are imported only when needed."""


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
    path = Path(path)
    if path.is_dir():
        path = result_file(path)
    content = read_json(path, "result", RESULT_VERSION)

    kind = content.pop("kind", None)
    if not isinstance(kind, str) or kind not in KINDS:
        raise StorageError(f"{path} holds a result of the unknown kind {kind!r:.40}. Upgrade srl-interp.")
    result_type: type[Result] = getattr(importlib.import_module("srl_interp"), KINDS[kind])

    # A training run's folder may have moved since its result was written.
    if "folder" in content and path == result_file(path.parent) and is_run(path.parent):
        content["folder"] = str(path.parent)

    try:
        result = TypeAdapter(result_type).validate_python(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(key) for key in problem["loc"])
        raise StorageError(f"{path} is damaged: {place}: {problem['msg']}.") from error

    for name, table in result.tables.items():
        lengths = {len(column) for column in table.values()}
        if len(lengths) > 1:
            raise StorageError(f"{path} is damaged: the columns of its table {name!r} differ in length.")
    return result


# Two values that the results of causal studies hold: what was ablated, and what that did to a measure

TargetKind = Literal["neurons", "heads", "subspace", "features"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Removal:
    """A result's `target`. Pass it as `target=` to test it on other data, or to `si.hooks.ablate_target`.

    Attributes:
        places: Block → the numbers of the neurons, heads or features. For a subspace, layer → its directions.
        method: What replaced the activations, and `positions` where.
        values: Block → the replacements, [row, coordinate]. There is one row, or under `resample` one for each donor.
            Under `word-mean` there is one for each token id in `words`, and a last one for all other tokens.
        erasers: Layer → a subspace's centre, then the directions that it reads, then those that it writes.
        directions: Layer → the difference of means, for a subspace that was found on prompts. `hooks.steer` adds it.
        orientation: What adding that direction does, such as "makes the second name the Agent".
        model: The name, revision and fingerprint of the model in which it was selected.
        chosen_on: Short hashes of the sentences that chose it, so that no later study scores it on them.
        dictionary: The features' dictionary. It is the user's own object, and is not saved.

    Examples:
        >>> result = si.ablate("pythia-70m", data="minimal-pairs", limit=40, neurons={0: [17]})
        >>> result.target.kind, result.target.places
        ('neurons', {0: (17,)})
    """

    kind: TargetKind
    site: str
    places: Mapping[int, tuple[int, ...]]
    method: str
    positions: str
    seed: int
    model: Mapping[str, str | None]
    values: Mapping[int, Array] = field(default_factory=dict, repr=False)
    words: tuple[int, ...] = field(default=(), repr=False)
    erasers: Mapping[int, Array] = field(default_factory=dict, repr=False)
    directions: Mapping[int, Array] = field(default_factory=dict, repr=False)
    orientation: str = ""
    chosen_on: str = field(default="", repr=False)
    dictionary: Annotated[Any, Field(exclude=True)] = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_choice("kind of saved target", self.kind, get_args(TargetKind))
        for name in ("places", "model", "values", "erasers", "directions"):
            object.__setattr__(self, name, FrozenDict(getattr(self, name)))
        for array in (*self.values.values(), *self.erasers.values(), *self.directions.values()):
            array.flags.writeable = False

    def _content(self) -> tuple[Any, ...]:
        """All that decides what the edit does. Arrays are given as bytes, since `==` on them gives no single answer."""
        arrays = [
            {block: array.tobytes() for block, array in by_block.items()}
            for by_block in (self.values, self.erasers, self.directions)
        ]
        return self.kind, self.site, self.places, self.method, self.positions, self.seed, self.model, self.words, arrays

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Removal) and self._content() == other._content()

    def __hash__(self) -> int:
        return hash((self.kind, self.site, self.method))


@dataclass(frozen=True)
class Effect:
    """A measure before and after an ablation.

    Attributes:
        baseline: The measure in the intact model.
        ablated: The measure after the ablation.
        delta: The change, which is `ablated` less `baseline`.
        interval: The interval of `delta`.
        control_delta: The mean change under the random sets. Under the `paper` protocol, which has a set for each seed,
            it takes each set with its own seed. The table "controls" and the verdict take each set with every seed.
    """

    baseline: float
    ablated: float
    delta: float
    interval: tuple[float, float] | None
    control_delta: float | None
