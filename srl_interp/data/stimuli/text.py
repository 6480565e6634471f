"""A stimulus's text, put together so that the text that is scored is the text that was written.

That takes reading a cell, joining parts with the spaces that a writer would put, finding the place of a prompt's
answer, and taking off the marks of a judgement or a region, which are no part of the text.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from srl_interp.data.corpus import Span
from srl_interp.data.tables import column_key
from srl_interp.data.words import find_phrase, is_unspaced
from srl_interp.errors import DataError

# Cells

BLANKS = " \t\u00a0\u3000"
"""What pads a cell without being seen. It is taken off the two ends of a whole text, and nowhere else."""
MISSING_OR_WORD = ("NA", "N/A", "NaN", "NULL")
"""How R and databases write an empty cell. In a column that holds single words, these are words."""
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
    if value is None:
        return ""
    text = str(value)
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


def oddity_notes(texts: Sequence[tuple[str, int]], name: str) -> Iterator[str]:
    """A note for each way of writing that is easy to overlook, and that a model reads as other tokens.

    Each text comes with its line.
    """
    for pattern, finding in _ODDITIES.items():
        lines = [line for text, line in texts if re.search(pattern, text)]
        if lines:
            yield (
                f"{name}: {len(lines)} texts {finding}, first on line {lines[0]}. They are scored as written, which "
                "can change their surprisal by many bits."
            )


# Joining parts

_ENDINGS = ("s", "es", "d", "ed", "en", "ing", "er", "est", "ly", "ness", "st", "nd", "rd", "th")
"""What could be the end of the word before it."""
_HUGS_PREVIOUS = re.compile(
    r"[,;:!?%…)\]}»”’/،؛؟।]|\.(?![0-9])|-(?![\s0-9]|$)|—\S|(?:['’](?:s|d|ll|re|ve|m|t)|n['’]t)\b|<\|[^|]*\|>|</\w+>"
)
"""How a text begins that takes no space before it."""
_HUGS_NEXT = re.compile(r"(?:[(\[{«“‘„¿¡$£€#@/]|\S[-—]|\|>|<s>|<bos>|\b(?:[ldjnmstc]|qu)['’])$", re.IGNORECASE)
"""How a text ends that takes no space after it."""


def needs_space(left: str, right: str) -> bool:
    """Whether a writer would put a space between two stretches of text that bring none of their own."""
    if not left or not right:
        return False
    last = left[-1]
    first = right[0]
    if last.isspace() or first.isspace() or is_unspaced(last) or is_unspaced(first):
        return False
    if unicodedata.category(first).startswith("M"):  # a combining mark
        return False
    if _HUGS_PREVIOUS.match(right) or _HUGS_NEXT.search(left[-6:]):
        return False

    # A straight quote hugs what it encloses.
    if last == '"' or first == '"':
        is_inside_quotes = left.count('"') % 2 == 1
        return not is_inside_quotes
    opens_quote = last == "'" and not left[-2:-1].strip()
    closes_quote = first == "'" and not right[1:2].isalnum()
    continues_number = last.isdigit() and re.match(r"\.[0-9]", right)
    return not (opens_quote or closes_quote or continues_number)


def space_is_unclear(left: str, right: str) -> bool:
    """Whether two stretches of text could as well be one word or number as two: "17" and "45", or "walk" and "ed"."""
    if not needs_space(left, right):
        return False
    if right[0].isdigit() and re.search(r"[0-9][.,:]?$", left[-2:]):
        return True
    if re.search(r"[\w)][=+*^]$", left[-2:]):  # as in "2+2=", which has no spaces so far
        return True
    first_word = right.split()[0].rstrip(".,;:!?")
    return left[-1].isalnum() and first_word in _ENDINGS


def join_parts(parts: Iterable[str]) -> tuple[str, list[Span]]:
    """The whole text, and each part's place in it without its own white space."""
    text = ""
    spans = []
    for part in parts:
        if needs_space(text, part):
            text += " "
        start = len(text) + indentation(part)
        spans.append((start, start + len(part.strip())))
        text += part

    padding = len(text) - len(text.lstrip(BLANKS))
    return text.strip(BLANKS), [(start - padding, end - padding) for start, end in spans]


def indentation(text: str) -> int:
    """How many characters of white space a text begins with."""
    return len(text) - len(text.lstrip())


# The place of a prompt's answer

MASK = re.compile(r"\[MASK\]|<mask>", re.IGNORECASE)
"""The exact place of the answer: no space is added beside it. A prompt that has one keeps its blanks as text."""
BLANK = re.compile(
    r"_{2,}(?!\w)|(?<!\S)_(?!\w)|＿+|(?:\.{3,}|…+)$|\{\}|\[ ?\]|<(?:name|blank|extra_id_0)>"
    r"|[\[{]{1,2}(?:name|blank|mask|answer|target|person|agent|theme|x|y)[\]}]{1,2}",
    re.IGNORECASE,
)
"""A gap that the answer fills, with spaces where a writer would put them."""
_LAST_WORD_STANDS_IN = re.compile(r"(?<!\S)(?:X+|NAME|BLANK|MASK|ANSWER)\.?$")
_STANDS_IN = re.compile(
    r"\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*>|%s|(?:\s\?+|--|\(\w*\)|(?<!\S)[A-Z])$"
    r"|(?<![\w-])(?:X+|Y|NAME|BLANK|MASK|AGENT|THEME|PATIENT|PERSON)\d?(?![\w-])"
)


def has_placeholder(text: str) -> bool:
    """Whether a text that should be plain words, such as a cue, has anything that stands in for a name."""
    return bool(BLANK.search(text) or _STANDS_IN.search(text))


def unclear_place(prompt: str) -> str | None:
    """Why the answer has no single place in a prompt, or None if it has one."""
    masks = len(MASK.findall(prompt))
    if masks > 1:
        return "its prompt has more than one mask"
    if masks == 1:
        return None
    if len(BLANK.findall(prompt)) > 1:
        return "its prompt has more than one blank, and no [MASK] where the answer goes"
    if not BLANK.search(prompt) and _LAST_WORD_STANDS_IN.search(prompt):
        return "its prompt ends in a placeholder such as X, and has no [MASK] where the answer goes"
    return None


def around_answer(prompt: str) -> tuple[str, str]:
    """What a prompt has before the answer's place, and after it. Without a mask or a blank that place is the end."""
    place = MASK.search(prompt) or BLANK.search(prompt)
    if place is None:
        return prompt, ""
    return prompt[: place.start()], prompt[place.end() :]


def fill(prompt: str, answer: str) -> tuple[str, str, str]:
    """The three stretches of the whole text: up to the answer, the answer without a space before it, and the rest."""
    before, after = around_answer(prompt)
    bare = answer.lstrip(" ")
    space_is_written = answer.startswith(" ") and before != "" and not before.endswith(" ")
    space_is_usual = not MASK.search(prompt) and needs_space(before, answer)
    if space_is_written or space_is_usual:
        before += " "
    return before, bare, after


# The marks of judgements and regions

Region = Span | str | None
"""A region's place, the reason that a sentence lacks the one that it should have, or None if it needs none."""

_STARS = re.compile(r"\*\*([^*]+)\*\*|\*([^*]+)\*")
_REGION_MARKS = (
    _STARS,
    re.compile(r"\[([^\[\]]+)\]"),
    re.compile(r"\{([^{}]+)\}"),
    re.compile(r"<([^<>\s](?:[^<>]*[^<>\s])?)>"),
)
_SPECIAL_TOKEN = re.compile(
    r"<[|｜].*>|</.*>|<(s|bos|eos|pad|mask|unk|sep|cls|think|br|\w*_\w*)>|\[/?(CLS|SEP|MASK|PAD|UNK|INST|sic)\]"
)
_JUDGEMENT = re.compile(r"\s*(?:[*?%]{1,3}|[*?]?#) ?(?=[^\W\d]|[\"'“‘«(\[{<])|\s*[*?]{1,3} ?(?=\d)|\s*[*?%#](?=\*\w)")


def judgement_mark(text: str) -> str:
    """The star, hash, percent sign or question marks by which a linguist marks a bad sentence, or ""."""
    stars_are_paired = len(re.findall(r"\*+", text)) % 2 == 0
    if stars_are_paired and _STARS.match(text.lstrip()):
        return ""  # the star opens a region
    mark = _JUDGEMENT.match(text)
    return mark[0] if mark else ""


def _marked_regions(text: str, kind: re.Pattern[str]) -> list[re.Match[str]]:
    return [match for match in kind.finditer(text) if not _SPECIAL_TOKEN.fullmatch(match[0])]


def region_marks(texts: Sequence[str]) -> re.Pattern[str] | None:
    """The kind of marks that stand once in at least half of the texts. Any other bracket or star is text."""
    counts = {kind: sum(len(_marked_regions(text, kind)) == 1 for text in texts) for kind in _REGION_MARKS}
    commonest = max(counts, key=lambda kind: counts[kind])
    if counts[commonest] == 0 or 2 * counts[commonest] < len(texts):
        return None
    return commonest


def count_marked(texts: Sequence[str]) -> int:
    """How many texts have something that could be the marks around a region."""
    return sum(any(_marked_regions(text, kind) for kind in _REGION_MARKS) for text in texts)


def unmark(text: str, kind: re.Pattern[str]) -> tuple[str, Region]:
    """The text without the marks around its region, and that region."""
    marked = _marked_regions(text, kind)
    if not marked:
        return text, "no marked region"
    if len(marked) > 1:
        return text, "more than one marked region"

    (match,) = marked
    inside = "".join(match.groups(default=""))
    start = match.start() + indentation(inside)
    unmarked = text[: match.start()] + inside + text[match.end() :]
    return unmarked, (start, start + len(inside.strip()))


def find_region(sentence: str, region: str, prefix: str = "") -> Span | str:
    """The place of a region's text, or why it has none. A prefix says which of several places is meant."""
    if not region:
        return "no region"
    places = find_phrase(sentence, region.strip())
    if not places:
        return "region is not in the sentence"

    prefix = prefix.strip().casefold()
    if len(places) > 1 and prefix:
        places = [(start, end) for start, end in places if sentence[:start].strip().casefold() == prefix]
    if len(places) != 1:
        return "region occurs more than once"
    return places[0]


def is_blimp(cells: Mapping[str, Any]) -> bool:
    """Whether a row has BLiMP's own columns."""
    return "UID" in cells and "simple_LM_method" in cells


def blimp_region(sentence: str, condition: str, cells: Mapping[str, Any]) -> Span | None:
    """The region of a BLiMP sentence. Some of its files give a prefix and two words, or two prefixes and a word."""
    texts = {column_key(name): cell_text(value) for name, value in cells.items() if "prefix" in column_key(name)}
    for word_key, prefix_key in (
        (f"oneprefixword{condition}", "oneprefixprefix"),
        ("twoprefixword", f"twoprefixprefix{condition}"),
    ):
        region = find_region(sentence, texts.get(word_key, ""), texts.get(prefix_key, ""))
        if isinstance(region, tuple):
            return region
    return None
