"""Results as HTML: for a notebook, and as one page that works offline.

A page has a table of its studies, and then a `Section` for each. It holds its own styles, its script and plotly.
Everything that may come from a user's data is escaped here.
"""

import html
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from srl_interp.results.plots import narrow
from srl_interp.results.provenance import short_data_name, short_model_name
from srl_interp.results.tables import as_text
from srl_interp.results.wording import counted, withholds_verdict
from srl_interp.support.files import PathLike, write_text
from srl_interp.support.text import printable

if TYPE_CHECKING:
    from srl_interp.results.base import Result

OVERVIEW_COLUMNS = (
    "Label", "Study", "Model", "Data", "Seed", "Differs in", "Role", "Target",
    "Effect", "Matter?", "Specific?", "Role or position?",
)  # fmt: skip
"""The columns of the table at the top. One that is empty for every study is left out."""
PHONE_WIDTH = 370
OPEN_SECTIONS = 8
"""A page with more sections shows only each one's heading, its answer and a small picture, until it is opened."""

QUESTIONS = {
    "ablation": "What is lost of the {role} when this part is ablated?",
    "ablation-matrix": "Does ablating what carries one role harm that role, and not the others?",
    "dose-curve": "How much has to be ablated before {role} suffers?",
    "circuit": "Which components does {role} depend on?",
    "comparison": "Do two ablations differ on the same questions?",
    "patching": "Where does the answer for {role} travel?",
    "interchange": "Does patching a few directions swap who is read as {role}?",
    "mechanism": "Does patching this part swap who did what?",
    "edge-circuit": "Along which paths does who did what reach the answer?",
    "steering-curve": "How hard does the direction have to push to change the model's answer?",
    "answers": "Does the model's own answer follow who did what?",
    "layer-probes": "In which layers can roles be read?",
    "neuron-map": "Which neurons respond to each role?",
    "similarity": "How alike are these layers?",
    "surprisal": "Which sentences does the model expect?",
    "training": "How well did the model learn?",
    "emergence": "How much of the task had pre-training already taught?",
    "tagging": "Which PropBank labels do these questions get?",
    "sweep": "How does the result vary over these settings?",
    "decomposition": "How much of each state comes from the words in focus?",
    "explanation": "Which words give the argument this property?",
    "explanations": "Which words give each argument this property?",
    "proto-role-training": "How well are the ten proto-role properties predicted?",
    "contributions": "Does the evidence for a property come from the argument or from the verb?",
    "faithfulness": "Does a ranking of words predict what removing them does?",
}
"""The question that each kind of result answers, which heads its section."""


@dataclass(frozen=True)
class Section:
    """One study's part of a page. `table`, `cards` and `sentences` are escaped HTML. All else is text.

    Attributes:
        findings: The first is the answer to `question`.
        overview: Its cells in the table at the top, by the names in `OVERVIEW_COLUMNS`.
    """

    title: str
    source: str = ""
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()
    table: str = ""
    figures: Sequence[go.Figure] = ()
    settings: str = ""
    question: str = ""
    cards: str = ""
    sentences: str = ""
    overview: Mapping[str, str] = field(default_factory=dict)

    def notebook_html(self) -> str:
        """The findings, the warnings, the tables, the cards and the sentences. Figures are drawn only when asked."""
        parts = [
            f"<h3>{escape(self.title)}</h3>",
            _paragraphs([self.source], "source"),
            _paragraphs(self.findings),
            self._warnings_html(),
            self.table,
            self.cards,
            self.sentences,
        ]
        return "".join(parts)

    def html(self, anchor: str, *, is_open: bool, is_alone: bool) -> str:
        """The section on a page: its question, answer, main figure and warnings, with the rest folded away.

        Args:
            is_alone: Whether it is the page's only section. Its cards are then not folded.
        """
        label = self.overview.get("Label")
        title = f"{label}: {self.title}" if label else self.title
        heading = [
            '<span class="thumbnail" aria-hidden="true"><span></span></span>' if self.figures else "",
            f"<h2>{escape(title)}</h2>",
            _paragraphs([self.source], "source"),
            _paragraphs([self.question], "question"),
            _paragraphs(self.findings[:1], "answer"),
        ]
        # These stand in the heading only while the section is folded, since its body has them too.
        doubts = [line for line in (*self.findings[1:], *self.warnings) if withholds_verdict(line)]
        heading.append(_paragraphs(doubts, "doubt"))
        if self.warnings:
            heading.append(_paragraphs([counted(len(self.warnings), "warning")], "count"))

        figures = [_figure_html(figure) for figure in self.figures]
        body = [
            _paragraphs(self.findings[1:]),
            self._warnings_html(),
            *figures[:1],
            _folded("What each one fires on", self.cards, is_open=is_alone),
            _folded("Table", self.table),
            _folded("Sentences", self.sentences),
            _folded("More figures", "".join(figures[1:])),
        ]
        if self.settings:
            body.append(_folded("Settings", f"<pre>{escape(self.settings)}</pre>"))

        opening = "<details open>" if is_open else "<details>"
        summary = f"<summary>{''.join(heading)}</summary>"
        return f'<section id="{anchor}">{opening}{summary}{"".join(body)}</details></section>'

    def _warnings_html(self) -> str:
        return _paragraphs([f"Warning: {warning}" for warning in self.warnings], "warning")


def make_section(result: "Result", *, figures: bool) -> Section:
    """The section that any result has. A kind of result may add sentences and cells of the overview to it."""
    tables = [_table_html(result.summary())]
    for title, table in result.more_tables().items():
        tables.append(f"<p>{escape(title)}</p>{_table_html(table)}")

    return Section(
        title=result.title,
        source=result.source,
        findings=result.findings(),
        warnings=result.warnings,
        table="".join(tables),
        figures=list(result.figures().values()) if figures else [],
        settings=json.dumps(result.settings, indent=2, ensure_ascii=False),
        question=QUESTIONS.get(result.kind, "").format(role=getattr(result, "role", "the role")),
        overview=_overview_cells(result),
    )


def _overview_cells(result: "Result") -> dict[str, str]:
    study = result.kind.replace("-", " ").capitalize()
    if protocol := result.settings.get("protocol"):
        study += f", {protocol['name']}"
    return {
        "Study": study,
        "Model": short_model_name(result.settings.get("model") or {}),
        "Data": short_data_name(result.settings),
        "Seed": str(result.settings.get("seed", "")),
        "Role": getattr(result, "role", ""),
        "Target": getattr(result, "noun", ""),
    }


def write_page(path: PathLike, title: str, sections: Sequence[Section]) -> Path:
    """Write the page. With several sections it begins with a table of them that sorts, filters and links."""
    folder = Path(__file__).parent
    style = (folder / "page.css").read_text("utf-8")
    script = (folder / "page.js").read_text("utf-8")

    overview = _overview_html(sections) if len(sections) > 1 else ""
    is_open = len(sections) <= OPEN_SECTIONS
    body = "\n".join(
        section.html(f"study-{number}", is_open=is_open, is_alone=len(sections) == 1)
        for number, section in enumerate(sections)
    )

    return write_text(
        path,
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><link rel="icon" href="data:,">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{escape(title)}</title>'
        f"<style>{style}</style></head>\n<body><h1>{escape(title)}</h1>{overview}\n"
        f'{body}\n<script id="plotly" type="text/plain">{get_plotlyjs()}</script>'
        f"<script>{script}</script></body></html>\n",
    )


def _overview_html(sections: Sequence[Section]) -> str:
    columns = [name for name in OVERVIEW_COLUMNS if name == "Study" or any(one.overview.get(name) for one in sections)]

    rows = []
    for number, section in enumerate(sections):
        cells = {name: escape(section.overview.get(name) or "") for name in columns}
        study = cells["Study"] or escape(section.title)
        cells["Study"] = f'<a href="#study-{number}" title="{escape(section.source)}">{study}</a>'
        rows.append(_row_html(cells.values()))

    head = "".join(f'<th scope="col"><button type="button">{name}</button></th>' for name in columns)
    return (
        '<input id="filter" type="search" placeholder="Filter, as in: gpt2 agent" aria-label="Filter the studies">'
        f'<div class="scroll"><table id="overview"><thead><tr>{head}</tr></thead>'
        f'<tbody>{"".join(rows)}</tbody></table></div><p class="source">The effect is the change in the declared '
        "measure beyond that of matched random sets, with its 95% interval, and as a share of the intact margin. "
        "A weak probe has not been shown to read the role. Click a heading to sort.</p>"
    )


def sentences_html(title: str, rows: pd.DataFrame) -> str:
    """A table in which each `sentence` has its `answer` or its `region` marked."""
    if rows.empty:
        return ""
    texts = as_text(rows)

    body = []
    for row in texts.to_dict("records"):
        cells = {column: escape(text) for column, text in row.items()}
        if "sentence" in row:
            cells["sentence"] = _marked(row["sentence"], row.get("answer") or row.get("region"))
        body.append(_row_html(cells.values()))

    head = "".join(f"<th>{escape(column)}</th>" for column in texts.columns)
    return f'<p>{escape(title)}</p><table class="sentences"><tr>{head}</tr>{"".join(body)}</table>'


def _marked(sentence: str, phrase: str | None) -> str:
    """The sentence with a phrase highlighted. A phrase that stands in it twice is not, since either could be meant."""
    if not phrase or sentence.count(phrase) != 1:
        return escape(sentence)
    before, _, after = sentence.partition(phrase)
    return f"{escape(before)}<mark>{escape(phrase)}</mark>{escape(after)}"


def _figure_html(figure: go.Figure) -> str:
    """An empty place of the right height, and the data that page.js draws there when it comes into view."""
    # The phone's version shares the traces and the template, so it needs only its layout and its fonts.
    small = narrow(figure, PHONE_WIDTH, 12)
    small_layout = small.layout.to_plotly_json() | {"template": None}
    small_fonts = [getattr(trace, "textfont", None) for trace in small.data]
    content = {**figure.to_dict(), "narrow": {"layout": small_layout, "fonts": small_fonts}}

    # Without a bare "<", no text in the figure can close the script element.
    data = to_json_plotly(content).replace("<", "\\u003c")
    caption = escape(html.unescape(figure.layout.title.text))
    heights = f"--wide:{figure.layout.height}px;--narrow:{small_layout['height']:.0f}px"
    return (
        f'<figure><figcaption>{caption}</figcaption><div class="plot" style="{heights}"></div>'
        f'<script type="application/json">{data}</script></figure>'
    )


def escape(text: object) -> str:
    """Any text as HTML that shows it."""
    return html.escape(printable(text))


def _paragraphs(lines: Iterable[str], style: str = "") -> str:
    return "".join(f'<p class="{style}">{escape(line)}</p>' for line in lines if line)


def _folded(title: str, content: str, *, is_open: bool = False) -> str:
    if not content:
        return ""
    opening = "<details open>" if is_open else "<details>"
    return f"{opening}<summary>{title}</summary>{content}</details>"


def _row_html(cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"


def _table_html(table: pd.DataFrame) -> str:
    return as_text(table).to_html(index=False, border=0, max_rows=200)
