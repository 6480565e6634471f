"""Putting a stimulus's parts together. The text that is scored is the text that was written."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from srl_interp.data.examples import Span
from srl_interp.data.spans import is_unspaced
from srl_interp.support.errors import DataError

BLANKS = " \t\u00a0\u3000"
"""What pads a cell without being seen. It is taken off the two ends of a whole text, and nowhere else."""
_EMPTY = ("NA", "N/A", "#N/A", "NaN", "NULL")  # as R, spreadsheets and databases write an empty cell
_HUGS_PREVIOUS = re.compile(
    r"[,;:!?%…)\]}»”’/،؛؟।]|\.(?![0-9])|-(?![\s0-9]|$)|—\S|(?:['’](?:s|d|ll|re|ve|m|t)|n['’]t)\b|<\|[^|]*\|>|</\w+>"
)
_HUGS_NEXT = re.compile(r"(?:[(\[{«“‘„¿¡$£€#@/]|\S[-—]|\|>|<s>|<bos>|\b(?:[ldjnmstc]|qu)['’])$", re.IGNORECASE)
_ODDITIES = {
    r"\w (?:[.,;!?](?: |$)|['’](?:s|d|ll|re|ve|m)\b|n['’]t\b)": "look tokenised, with a space before punctuation or 's",
    r"[^\s][ ]{2,}[^\s]|\t": "have a doubled space or a tab",
    "[\u00a0\u200b\u2060\u00ad\ufeff\u202f\u3000]": "have a no-break space or an invisible character",
    "[A-Za-z][\u0300-\u036f]": "have accents that are stored apart from their letters",
    "[‘’“”]": "have curly quotes",
    "[\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]": "have full-width letters or digits",
}


def cell_text(value: Any) -> str:
    """A cell's text as it was written, or "" for an empty cell. A spreadsheet may have turned 7 into 7.0."""
    if isinstance(value, Mapping | tuple):
        raise DataError(f"A sentence, condition or region must be text, not a list or an object: {value!r:.60}.")
    text = "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return "" if text.strip(BLANKS) in ("", *_EMPTY) else text


def needs_space(left: str, right: str) -> bool:
    """Whether a writer would put a space between two stretches of text that bring none of their own."""
    if not left or not right or left[-1].isspace() or right[0].isspace():
        return False
    last, first = left[-1], right[0]
    if is_unspaced(last) or is_unspaced(first) or unicodedata.category(first)[0] == "M":
        return False
    if last == '"' or first == '"':  # a straight quote hugs what it encloses
        return left.count('"') % 2 == 0 and not _HUGS_PREVIOUS.match(right) and not _HUGS_NEXT.search(left[-6:])
    if last == "'" and not left[-2:-1].strip():
        return False
    if first == "'" and not right[1:2].isalnum():
        return False
    if last.isdigit() and re.match(r"\.[0-9]", right):
        return False
    return not _HUGS_PREVIOUS.match(right) and not _HUGS_NEXT.search(left[-6:])


def join_parts(parts: Iterable[str]) -> tuple[str, list[Span]]:
    """The whole text, and each part's place in it without its own white space."""
    text, starts, parts = "", [], list(parts)
    for part in parts:
        text += " " * needs_space(text, part)
        starts.append(len(text) + len(part) - len(part.lstrip()))
        text += part
    padding = len(text) - len(text.lstrip(BLANKS))
    places = zip(starts, parts, strict=True)
    return text.strip(BLANKS), [(start - padding, start - padding + len(part.strip())) for start, part in places]


def oddity_notes(texts: Sequence[tuple[str, int]], name: str) -> Iterator[str]:
    """A note for each way of writing that is easy to overlook, and that a model reads as other tokens.

    Each text comes with its line.
    """
    for pattern, finding in _ODDITIES.items():
        if lines := [line for text, line in texts if re.search(pattern, text)]:
            yield (
                f"{name}: {len(lines)} texts {finding}, first on line {lines[0]}. They are scored as written, which "
                "can change their surprisal by many bits."
            )
