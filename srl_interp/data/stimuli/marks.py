"""What is in a stimulus's cell but no part of its text: the mark of a judgement, and the marks around a region."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from srl_interp.data.examples import Span
from srl_interp.data.files.tables import column_key
from srl_interp.data.spans import find_phrase

from .text import cell_text

Region = Span | str | None
"""A region's place, the reason that a sentence lacks the one that it should have, or None if it needs none."""

_REGION_MARKS = [
    re.compile(pattern)
    for pattern in (
        r"\*\*([^*]+)\*\*|\*([^*]+)\*",
        r"\[([^\[\]]+)\]",
        r"\{([^{}]+)\}",
        r"<([^<>\s](?:[^<>]*[^<>\s])?)>",
    )
]
_SPECIAL_TOKEN = re.compile(
    r"<[|｜].*>|</.*>|<(s|bos|eos|pad|mask|unk|sep|cls|think|br|\w*_\w*)>|\[/?(CLS|SEP|MASK|PAD|UNK|INST|sic)\]"
)
_JUDGEMENT = re.compile(r"\s*(?:[*?%]{1,3}|[*?]?#) ?(?=[^\W\d]|[\"'“‘«(\[{<])|\s*[*?]{1,3} ?(?=\d)|\s*[*?%#](?=\*\w)")


def judgement_mark(text: str) -> str:
    """The star, hash, percent sign or question marks by which a linguist marks a bad sentence, or ""."""
    opens_region = _REGION_MARKS[0].match(text.lstrip()) and len(re.findall(r"\*+", text)) % 2 == 0
    return "" if opens_region or not (mark := _JUDGEMENT.match(text)) else mark[0]


def _marked(text: str, kind: re.Pattern[str]) -> list[re.Match[str]]:
    return [match for match in kind.finditer(text) if not _SPECIAL_TOKEN.fullmatch(match[0])]


def region_marks(texts: Sequence[str]) -> re.Pattern[str] | None:
    """The marks that stand once in at least half of the texts. Any other bracket or star is text."""
    counts = Counter({kind: sum(len(_marked(text, kind)) == 1 for text in texts) for kind in _REGION_MARKS})
    ((kind, count),) = counts.most_common(1)
    return kind if count and 2 * count >= len(texts) else None


def count_marked(texts: Sequence[str]) -> int:
    """How many texts have something that could be the marks around a region."""
    return sum(any(_marked(text, kind) for kind in _REGION_MARKS) for text in texts)


def unmark(text: str, kind: re.Pattern[str]) -> tuple[str, Region]:
    """The text without the marks around its region, and that region."""
    if len(marks := _marked(text, kind)) != 1:
        return text, "more than one marked region" if marks else "no marked region"
    inside = "".join(filter(None, marks[0].groups()))
    start = marks[0].start() + len(inside) - len(inside.lstrip())
    return text[: marks[0].start()] + inside + text[marks[0].end() :], (start, start + len(inside.strip()))


def find_region(sentence: str, region: str, prefix: str = "") -> Span | str:
    """The region by its text. A prefix says which of several places is meant."""
    places, prefix = find_phrase(sentence, region.strip()), prefix.strip().casefold()
    if len(places) > 1 and prefix:
        places = [span for span in places if sentence[: span[0]].strip().casefold() == prefix] or places
    if len(places) == 1:
        return places[0]
    return "region occurs more than once" if places else "region is not in the sentence" if region else "no region"


def is_blimp(values: Mapping[str, Any]) -> bool:
    """Whether a row has BLiMP's own columns."""
    return values.keys() >= {"UID", "simple_LM_method"}


def blimp_region(sentence: str, condition: str, values: Mapping[str, Any]) -> Span | None:
    """Some of BLiMP's files give a prefix and two words, or two prefixes and a word."""
    cells = {key: cell_text(value) for name, value in values.items() if "prefix" in (key := column_key(name))}
    ways = {f"oneprefixword{condition}": "oneprefixprefix", "twoprefixword": f"twoprefixprefix{condition}"}
    found = (
        find_region(sentence, cells[word], cells.get(prefix, "")) for word, prefix in ways.items() if word in cells
    )
    return next((span for span in found if isinstance(span, tuple)), None)
