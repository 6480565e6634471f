"""One HTML page that holds everything it needs: an overview of the studies, then a section for each.

The sentences behind a result, as HTML tables.
"""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from srl_interp.results.plots import narrow
from srl_interp.results.tables import as_text
from srl_interp.support.files import PathLike, write_text
from srl_interp.support.text import printable

OVERVIEW = ("Study", "Model", "Role", "Target", "Effect", "Matter?", "Specific?", "Reads")
PHONE = 370
OPEN_SECTIONS = 8
"""A page with more sections shows only each one's heading and answer, until it is opened."""
_ASSETS = Path(__file__).parent


@dataclass(frozen=True)
class Section:
    """One study's part of a page. `table` and `sentences` are HTML that is already escaped. All else is text.

    Attributes:
        findings: The first is the answer to `question`.
        overview: Its cells in the table at the top, by the names in `OVERVIEW`.
    """

    title: str
    source: str = ""
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()
    table: str = ""
    figures: Sequence[go.Figure] = ()
    settings: str = ""
    question: str = ""
    sentences: str = ""
    overview: Mapping[str, str] = field(default_factory=dict)

    def verdict_html(self) -> str:
        """The findings and the warnings, for a notebook."""
        heading = f"<h3>{escape(self.title)}</h3>{_paragraphs([self.source], 'source')}"
        return heading + _paragraphs(self.findings) + self._warnings_html()

    def _warnings_html(self) -> str:
        return _paragraphs((f"Warning: {warning}" for warning in self.warnings), "warning")

    def html(self, name: str, is_open: bool = True) -> str:
        """The section: its question, answer, main figure and warnings, with the rest folded away."""
        figures = [_figure(figure) for figure in self.figures]
        count = f"{len(self.warnings)} warning{'s' * (len(self.warnings) > 1)}" if self.warnings else ""
        folded = {
            "Table": self.table,
            "Sentences": self.sentences,
            "More figures": "".join(figures[1:]),
            "Settings": self.settings and f"<pre>{escape(self.settings)}</pre>",
        }
        return (
            f'<section id="{name}"><details{" open" * is_open}><summary><h2>{escape(self.title)}</h2>'
            f"{_paragraphs([self.source], 'source')}{_paragraphs([self.question], 'question')}"
            f"{_paragraphs(self.findings[:1], 'answer')}{_paragraphs([count], 'count')}</summary>"
            f"{_paragraphs(self.findings[1:])}{self._warnings_html()}{''.join(figures[:1])}"
            + "".join(f"<details><summary>{title}</summary>{part}</details>" for title, part in folded.items() if part)
            + "</details></section>"
        )


def escape(text: object) -> str:
    """Any text as HTML that shows it."""
    return html.escape(printable(text))


def _paragraphs(lines: Iterable[str], style: str = "") -> str:
    return "".join(f'<p class="{style}">{escape(line)}</p>' for line in lines if line)


def _figure(figure: go.Figure) -> str:
    """A place of the right height, and what the page draws there when it comes into view, wide or on a phone."""
    small = narrow(figure, PHONE, 12)
    layout, fonts = small.layout.to_plotly_json(), [getattr(trace, "textfont", None) for trace in small.data]
    phone = {"layout": layout | {"template": None}, "fonts": fonts}
    data = to_json_plotly({**figure.to_dict(), "narrow": phone}).replace("<", "\\u003c")
    caption = f"<figcaption>{escape(html.unescape(figure.layout.title.text))}</figcaption>"
    place = f'<div class="plot" style="--wide:{figure.layout.height}px;--narrow:{layout["height"]:.0f}px"></div>'
    return f'<figure>{caption}{place}<script type="application/json">{data}</script></figure>'


def _overview(sections: Sequence[Section]) -> str:
    rows = []
    for number, section in enumerate(sections):
        study, *cells = (escape(section.overview.get(name, "")) for name in OVERVIEW)
        link = f'<a href="#study-{number}" title="{escape(section.source)}">{study or escape(section.title)}</a>'
        rows.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in (link, *cells)) + "</tr>")
    head = "".join(f'<th scope="col"><button type="button">{name}</button></th>' for name in OVERVIEW)
    return (
        '<input id="filter" type="search" placeholder="Filter, as in: gpt2 agent" aria-label="Filter the studies">'
        f'<div class="scroll"><table id="overview"><thead><tr>{head}</tr></thead>'
        f'<tbody>{"".join(rows)}</tbody></table></div><p class="source">The effect is the change in the declared '
        "measure beyond that of matched random sets, with its 95% interval. Click a heading to sort.</p>"
    )


def write_page(path: PathLike, title: str, sections: Sequence[Section]) -> Path:
    """Write the page. With several sections it begins with a table of them that sorts, filters and links."""
    style, script = ((_ASSETS / name).read_text("utf-8") for name in ("page.css", "page.js"))
    body = "\n".join(
        section.html(f"study-{number}", len(sections) <= OPEN_SECTIONS) for number, section in enumerate(sections)
    )
    return write_text(
        path,
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><link rel="icon" href="data:,">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{escape(title)}</title>'
        f"<style>{style}</style></head>\n<body><h1>{escape(title)}</h1>{_overview(sections) if sections[1:] else ''}\n"
        f'{body}\n<script id="plotly" type="text/plain">{get_plotlyjs()}</script>'
        f"<script>{script}</script></body></html>\n",
    )


def sentences_html(title: str, rows: pd.DataFrame) -> str:
    """A table in which each `sentence` has its `answer` marked, if that stands in it just once."""
    if rows.empty:
        return ""
    cells = as_text(rows)

    def shown(row: dict[str, str], column: str) -> str:
        answer = row.get("answer") or row.get("region")
        if column != "sentence" or not answer or row[column].count(answer) != 1:
            return escape(row[column])
        return "{}<mark>{}</mark>{}".format(*map(escape, row[column].partition(answer)))

    head = "".join(f"<th>{escape(column)}</th>" for column in cells.columns)
    records = [{str(key): value for key, value in row.items()} for row in cells.to_dict("records")]
    body = "".join("<tr>" + "".join(f"<td>{shown(row, column)}</td>" for column in row) + "</tr>" for row in records)
    return f'<p>{escape(title)}</p><table class="sentences"><tr>{head}</tr>{body}</table>'
