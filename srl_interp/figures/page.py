"""One HTML page that holds everything it needs, and static files of figures."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from srl_interp.support.errors import SrlInterpError, first_line
from srl_interp.support.files import PathLike, atomic, write_text
from srl_interp.support.text import printable

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; max-width: 1150px; margin: 2em auto; padding: 0 1em }
h2 { border-bottom: 1px solid #ccd; margin-top: 2em } h3 { margin: 1.4em 0 0 } p { margin: .35em 0 }
.source { color: #566 } .warning { border-left: 4px solid #E69F00; padding-left: .6em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .6em 0 }
th, td { padding: .15em .7em; text-align: right; border-bottom: 1px solid #eef }
details { margin: .4em 0; overflow-x: auto } summary { cursor: pointer } figure { margin: 1.5em 0 }
"""


@dataclass(frozen=True)
class Section:
    """`table` is HTML that is already escaped. Everything else is text."""

    title: str
    source: str = ""
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()
    table: str = ""
    figures: Sequence[go.Figure] = ()
    settings: str = ""

    def verdict_html(self) -> str:
        return (
            f"<h3>{_escape(self.title)}</h3>{_paragraphs([self.source], 'source')}{_paragraphs(self.findings)}"
            + _paragraphs((f"Warning: {warning}" for warning in self.warnings), "warning")
        )


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _paragraphs(lines: Iterable[str], style: str = "") -> str:
    return "".join(f'<p class="{style}">{_escape(line)}</p>' for line in lines)


def write_page(path: PathLike, title: str, sections: Sequence[Section]) -> Path:
    """Verdicts first, then figures, then settings."""
    verdicts, figures, settings = list[str](), list[str](), list[str]()
    for section in sections:
        if section.findings:
            verdicts.append(section.verdict_html())
        for figure in section.figures:
            drawn = figure.to_html(
                full_html=False, include_plotlyjs=False, div_id=f"figure-{len(figures)}", config={"displaylogo": False}
            )
            figures.append(f"<figure>{drawn}</figure>")
        name = _escape(f"{section.title} · {section.source}")
        if section.table:
            figures.append(f"<details><summary>Table: {name}</summary>{section.table}</details>")
        if section.settings:
            settings.append(f"<details><summary>{name}</summary><pre>{_escape(section.settings)}</pre></details>")
    parts = {"Verdicts": verdicts, "Figures": figures, "Settings": settings}
    links = " · ".join(f'<a href="#{name.lower()}">{name}</a>' for name in parts)
    body = "\n".join(f'<h2 id="{name.lower()}">{name}</h2>\n' + "\n".join(part) for name, part in parts.items())
    return write_text(
        path,
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><link rel="icon" href="data:,">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{_escape(title)}</title>'
        f"<style>{_STYLE}</style><script>{get_plotlyjs()}</script></head>\n"
        f"<body><h1>{_escape(title)}</h1><nav>{links}</nav>\n{body}\n</body></html>\n",
    )


def write_image(figure: go.Figure, path: PathLike) -> Path:
    kind = Path(path).suffix.lower().removeprefix(".")
    try:
        image = figure.to_image(format=kind, width=1100, height=figure.layout.height)
    except Exception as error:
        raise SrlInterpError(
            f"Cannot draw {kind.upper()} ({first_line(error)}). It needs `pip install kaleido` and Chrome or Chromium."
        ) from error
    with atomic(path) as scratch:
        scratch.write_bytes(image)
    return Path(path)
