"""From a table's cells to one stimulus's sentence and its critical region."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from srl_interp.data.examples import Span
from srl_interp.data.spans import clean_text, find_phrase
from srl_interp.data.tables import column_key

MARKED = re.compile(r"\*\*([^*]+)\*\*|\*([^*]+)\*|\[([^\]]+)\]|\{([^}]+)\}|<([^>]+)>")
_JUDGEMENT = re.compile(r"^[*#?]{1,2} ?(?=\w)")

Region = Span | str | None
"""A region's place, the reason that a sentence lacks the one that it should have, or None if it needs none."""


def without_judgement(text: str) -> str:
    """The text without the star or hash by which a linguist marks a bad sentence."""
    return text if MARKED.match(text) and len(re.findall(r"\*+", text)) % 2 == 0 else _JUDGEMENT.sub("", text)


def find_region(sentence: str, region: str, prefix: str = "") -> Span | str:
    """The region by its text. A prefix says which of several places is meant."""
    places = find_phrase(sentence, region)
    if len(places) > 1 and prefix:
        places = [span for span in places if sentence[: span[0]].strip().casefold() == prefix.casefold()] or places
    if len(places) == 1:
        return places[0]
    return "region occurs more than once" if places else "region is not in the sentence" if region else "no region"


def unmark(text: str) -> tuple[str, Region]:
    """The sentence without the marks around its region, and that region."""
    if len(marks := list(MARKED.finditer(text))) != 1:
        return text, "more than one marked region" if marks else "no marked region"
    before, inside = text[: marks[0].start()], "".join(filter(None, marks[0].groups()))
    start = len(clean_text(f"{before}{inside[: len(inside) - len(inside.lstrip())]}x")) - 1
    return clean_text(before + inside + text[marks[0].end() :]), (start, start + len(inside.strip()))


def in_context(text: str, region: Region, prefix: str, suffix: str) -> tuple[str, Region]:
    """The text between a prefix and a suffix. Unless it has a region of its own, it is the region."""
    start = len(prefix) + bool(prefix)
    sentence = f"{prefix} {text}{'' if suffix[:1] in ',.;:!?' else ' '}{suffix}".strip()
    region = region or (0, len(text))
    return sentence, region if isinstance(region, str) else (start + region[0], start + region[1])


def is_context(prefixes: Sequence[str], texts: Sequence[str]) -> bool:
    """Whether a column holds words that come before the texts: it is no part of them, and no factor's label."""
    filled = [(prefix, text) for prefix, text in zip(prefixes, texts, strict=True) if prefix]
    apart = sum(not text.casefold().startswith(prefix.casefold()) for prefix, text in filled)
    return 2 * apart > len(filled) and (
        len(set(prefixes)) > 4 or 2 * sum(" " in own for own, _ in filled) > len(filled)
    )


def blimp_region(sentence: str, condition: str, values: Mapping[str, Any]) -> Span | None:
    """Some of BLiMP's files give a prefix and two words, or two prefixes and a word."""
    cells = {column_key(name): clean_text(str(value or "")) for name, value in values.items()}
    ways = {f"oneprefixword{condition}": "oneprefixprefix", "twoprefixword": f"twoprefixprefix{condition}"}
    found = (
        find_region(sentence, cells[word], cells.get(prefix, "")) for word, prefix in ways.items() if word in cells
    )
    return next((span for span in found if isinstance(span, tuple)), None)
