"""Words, and finding a phrase in a sentence as whole words."""

import numbers
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from srl_interp.data.corpus import Span

ABSENT = "answer not in the sentence"
AMBIGUOUS = "answer occurs more than once"

# Scripts written without spaces: each character stands as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_CHUNK = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_LOOKALIKES = {"‘": "'", "’": "'", "‚": "'", "“": '"', "”": '"', "„": '"', "\u00a0": " "}
_PLAIN = str.maketrans(
    _LOOKALIKES | dict.fromkeys("\u200b\ufeff\u00ad\u2060")  # zero-width characters and soft hyphens
)


def clean_text(text: str) -> str:
    """One spelling for text that looks the same: composed accents, straight quotes, single spaces."""
    return " ".join(unicodedata.normalize("NFC", text.translate(_PLAIN)).split())


def is_unspaced(character: str) -> bool:
    """Whether a character belongs to a script that is written without spaces, or to its punctuation."""
    return (
        bool(_UNSPACED_CHARACTER.match(character)) or "\u3001" <= character <= "\u303f" or character in "，！？：；（）"
    )


def _in_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LNM"


@lru_cache(maxsize=8192)
def word_spans(sentence: str) -> tuple[Span, ...]:
    """The words of a sentence, without the punctuation around them."""
    spans = []
    for match in _CHUNK.finditer(sentence):
        start, end = match.span()
        while start < end and not _in_word(sentence[start]):
            start += 1
        while end > start and not _in_word(sentence[end - 1]):
            end -= 1
        if start < end:
            spans.append((start, end))
    return tuple(spans)


def join_tokens(tokens: Sequence[str], glued: Collection[int] = ()) -> tuple[str, list[Span]]:
    """A sentence with a space after each token but the `glued` ones, and each token's place in it."""
    pieces = [
        token if index in glued or index == len(tokens) - 1 else f"{token} " for index, token in enumerate(tokens)
    ]
    starts = accumulate(map(len, pieces), initial=0)
    return "".join(pieces), [(start, start + len(token)) for token, start in zip(tokens, starts, strict=False)]


def _is_boundary(text: str, index: int, tokenised: bool) -> bool:
    if index in (0, len(text)):
        return True
    pair = text[index - 1 : index + 1]
    if tokenised:
        return " " in pair
    return not all(map(_in_word, pair)) or bool(_UNSPACED_CHARACTER.search(pair))


def _fold_character(character: str) -> str:
    wide = "\uff01" <= character <= "\uff5e"  # full-width Latin letters, digits and punctuation
    return (chr(ord(character) - 0xFEE0) if wide else _LOOKALIKES.get(character, character)).casefold()[0]


def _fold(text: str) -> str:
    """Lower case that keeps every character in its place."""
    return text.lower() if text.isascii() else "".join(map(_fold_character, text))


def find_phrase(sentence: str, phrase: str, *, tokenised: bool = False) -> list[Span]:
    """Every place where `phrase` stands as whole words, in any letter case.

    In `tokenised` text only spaces end a word; otherwise punctuation does too.
    """
    text, wanted = _fold(sentence), _fold(phrase)
    spans = []
    start = text.find(wanted) if wanted else -1
    while start >= 0:
        if all(_is_boundary(sentence, index, tokenised) for index in (start, start + len(wanted))):
            spans.append((start, start + len(wanted)))
        start = text.find(wanted, start + 1)
    return spans


def locate_answers(sentence: str, answers: Sequence[str], *, tokenised: bool = False) -> tuple[Span, ...] | str:
    """The spans of the answers, or the reason to skip the question. Only the first must be unique."""
    first, *others = (find_phrase(sentence, answer, tokenised=tokenised) for answer in answers)
    if len(first) != 1:
        return AMBIGUOUS if first else ABSENT
    return tuple(dict.fromkeys(first + [span for spans in others for span in spans]))


def clean_offset(text: str, offset: int) -> int:
    """Where the character at this offset stands once the text has been through `clean_text`."""
    return len(clean_text(f"{text[:offset]}x")) - 1


def clean_phrase(text: str, phrase: Any) -> Any:
    """A phrase of a text, given as words or as a character span, for the text once it is cleaned."""
    if isinstance(phrase, str):
        return clean_text(phrase)
    if not isinstance(phrase, Sequence):
        return phrase
    if len(phrase) == 2 and all(isinstance(edge, numbers.Integral) for edge in phrase):
        inside = 0 <= phrase[0] < phrase[1] <= len(text)
        return (clean_offset(text, phrase[0]), len(clean_text(text[: phrase[1]]))) if inside else phrase
    return [clean_phrase(text, part) for part in phrase]
