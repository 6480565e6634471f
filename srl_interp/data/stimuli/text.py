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
MISSING_OR_WORD = ("NA", "N/A", "NaN", "NULL")
"""How R and databases write an empty cell. In a column that holds single words, these are words."""
_ENDINGS = ("s", "es", "d", "ed", "en", "ing", "er", "est", "ly", "ness", "st", "nd", "rd", "th")
_HUGS_PREVIOUS = re.compile(
    r"[,;:!?%…)\]}»”’/،؛؟।]|\.(?![0-9])|-(?![\s0-9]|$)|—\S|(?:['’](?:s|d|ll|re|ve|m|t)|n['’]t)\b|<\|[^|]*\|>|</\w+>"
)
_HUGS_NEXT = re.compile(r"(?:[(\[{«“‘„¿¡$£€#@/]|\S[-—]|\|>|<s>|<bos>|\b(?:[ldjnmstc]|qu)['’])$", re.IGNORECASE)
_ODDITIES = {
    r"\w (?:[.,;!?](?: |$)|['’](?:s|d|ll|re|ve|m)\b|n['’]t\b)": "look tokenised, with a space before punctuation or 's",
    r"\w\.\.(?!\.)": "have a doubled full stop",
    r"[\x00-\x08\x0e-\x1f\x7f]": "have a control character, as a terminal's colour codes do",
    r"[^\s][ ]{2,}[^\s]|\t": "have a doubled space or a tab",
    "[\u00a0\u200b\u2060\u00ad\ufeff\u202f\u3000]": "have a no-break space or an invisible character",
    "[A-Za-z][\u0300-\u036f]": "have accents that are stored apart from their letters",
    "[‘’“”]": "have curly quotes",
    "[\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]": "have full-width letters or digits",
}


def cell_text(value: Any, *, is_word: bool = False) -> str:
    """A cell's text as it was written, or "" for an empty cell. `is_word` says that "NA" and "NULL" are text."""
    if isinstance(value, Mapping | tuple):
        raise DataError(f"A sentence, condition or region must be text, not a list or an object: {value!r:.60}.")
    text = "" if value is None else str(value)
    bare = text.strip(BLANKS)
    if bare in ("", "#N/A") or (bare in MISSING_OR_WORD and not is_word):
        return ""
    return text


def missing_or_word_notes(texts: Iterable[tuple[str, int]], name: str) -> list[str]:
    """A note if some of these cells were read as words, and may have been meant as empty. Each comes with its line."""
    found = [(text.strip(), line) for text, line in texts if text.strip() in (*MISSING_OR_WORD, "n/a", "nan")]
    if not found:
        return []
    text, line = found[0]
    return [
        f"{name}: {len(found)} cells hold a word such as {text!r}, first on line {line}, and are scored as that word. "
        "If they stand for missing values, empty them."
    ]


def space_is_unclear(left: str, right: str) -> bool:
    """Whether two stretches of text could as well be one word or number as two: "17" and "45", or "walk" and "ed"."""
    if not needs_space(left, right):
        return False
    if right[0].isdigit() and re.search(r"[0-9][.,:]?$", left[-2:]):
        return True
    if re.search(r"[\w)][=+*^]$", left[-2:]):  # as in "2+2=", which has no spaces so far
        return True
    return left[-1].isalnum() and right.split()[0].rstrip(".,;:!?") in _ENDINGS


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
