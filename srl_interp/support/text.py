"""Users' text stays text: in a terminal, in a plotly label and in a spreadsheet."""

import html
import re
import textwrap
from typing import Any

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMERAL = re.compile(r"[-+]?[0-9.,]*[0-9]([eE][-+]?[0-9]+)?%?")


def printable(text: object) -> str:
    """Spell out control characters, so that they cannot move the cursor or recolour a terminal."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def label(text: object, width: int | None = None) -> str:
    """Text for plotly, which reads a subset of HTML, `%{...}` templates and `$...$` mathematics."""
    lines = textwrap.wrap(printable(text), width) if width else [printable(text)]
    escaped = (html.escape(line, quote=False).replace("%{", "%&#123;").replace("$", "&#36;") for line in lines)
    return "<br>".join(escaped)


def spreadsheet_cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula. A signed number needs none."""
    if (
        isinstance(value, str)
        and not _NUMERAL.fullmatch(value)
        and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    ):
        return f"'{value}"
    return value
