"""Escape a user's text, so that it stays text in a terminal, in a plotly label and in a spreadsheet."""

import html
import re
import textwrap
from typing import Any

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""All but tab and newline, with the marks that change the direction of writing, and lone surrogates."""
_NUMERAL = re.compile(r"[-+]?[0-9.,]*[0-9]([eE][-+]?[0-9]+)?%?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: object) -> str:
    """Spell out control characters, so that they cannot move the cursor or recolour a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def label(text: object, width: int | None = None) -> str:
    """Text for plotly, in lines of at most `width` characters if that is given."""
    shown = printable(text)
    lines = textwrap.wrap(shown, width) if width else [shown]
    return "<br>".join(_escape_for_plotly(line) for line in lines)


def _escape_for_plotly(line: str) -> str:
    """Plotly reads a subset of HTML, `%{...}` templates and `$...$` mathematics."""
    return html.escape(line, quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def spreadsheet_cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula. A signed number needs none."""
    if not isinstance(value, str) or _NUMERAL.fullmatch(value):
        return value
    if value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
