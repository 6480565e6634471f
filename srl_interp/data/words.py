"""Text as words: cleaning it, cutting it into words, and finding a phrase in it as whole words."""

import numbers
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from srl_interp.data.corpus import Span

ABSENT = "answer not in the sentence"
AMBIGUOUS = "answer occurs more than once"

_LOOKALIKES = {"‘": "'", "’": "'", "‚": "'", "“": '"', "”": '"', "„": '"', "\u00a0": " "}
_INVISIBLE = "\u200b\ufeff\u00ad\u2060"  # zero-width characters and the soft hyphen
_TO_PLAIN = str.maketrans(_LOOKALIKES | dict.fromkeys(_INVISIBLE))
_FULL_WIDTH_SHIFT = ord("Ａ") - ord("A")

# In scripts that are written without spaces, each character stands as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_WORD_WITH_PUNCTUATION = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")


def clean_text(text: str) -> str:
    """One spelling for text that looks the same: composed accents, straight quotes, single spaces."""
    composed = unicodedata.normalize("NFC", text.translate(_TO_PLAIN))
    return " ".join(composed.split())


def clean_tokens(tokens: Sequence[str]) -> tuple[str, ...]:
    """Each token through `clean_text`. One that is left empty becomes "_", so that the others keep their numbers."""
    return tuple(clean_text(token) or "_" for token in tokens)


def clean_offset(text: str, offset: int) -> int:
    """Where the character at this offset stands once the text has been through `clean_text`."""
    # The "x" stands for that character, and keeps a space before it from being stripped.
    return len(clean_text(f"{text[:offset]}x")) - 1


def clean_phrase(text: str, phrase: Any) -> Any:
    """A phrase of a text, or a list of them, as it is once the text is cleaned.

    A phrase is given as words or as a character span. Anything else comes back as it is, for the caller to refuse.
    """
    if isinstance(phrase, str):
        return clean_text(phrase)
    if not isinstance(phrase, Sequence):
        return phrase

    is_span = len(phrase) == 2 and all(isinstance(edge, numbers.Integral) for edge in phrase)
    if not is_span:
        return [clean_phrase(text, part) for part in phrase]
    start, end = phrase
    if not 0 <= start < end <= len(text):
        return phrase
    return clean_offset(text, start), len(clean_text(text[:end]))


def is_unspaced(character: str) -> bool:
    """Whether a character belongs to a script that is written without spaces, or to its punctuation."""
    is_punctuation = "\u3001" <= character <= "\u303f" or character in "，！？：；（）"
    return is_punctuation or bool(_UNSPACED_CHARACTER.match(character))


def _is_word_character(character: str) -> bool:
    """Whether it is a letter, a number or a combining mark."""
    return unicodedata.category(character)[0] in "LNM"


@lru_cache(maxsize=8192)
def word_spans(sentence: str) -> tuple[Span, ...]:
    """The words of a sentence, without the punctuation around them."""
    spans = []
    for match in _WORD_WITH_PUNCTUATION.finditer(sentence):
        start, end = match.span()
        while start < end and not _is_word_character(sentence[start]):
            start += 1
        while end > start and not _is_word_character(sentence[end - 1]):
            end -= 1
        if start < end:
            spans.append((start, end))
    return tuple(spans)


def join_tokens(tokens: Sequence[str], glued: Collection[int] = ()) -> tuple[str, list[Span]]:
    """A sentence with a space after each token but the `glued` ones, and each token's place in it."""
    sentence = ""
    spans = []
    for index, token in enumerate(tokens):
        if index > 0 and index - 1 not in glued:
            sentence += " "
        spans.append((len(sentence), len(sentence) + len(token)))
        sentence += token
    return sentence, spans


def _is_word_boundary(text: str, index: int, tokenised: bool) -> bool:
    if index in (0, len(text)):
        return True
    pair = text[index - 1 : index + 1]
    if tokenised:
        return " " in pair
    return not all(map(_is_word_character, pair)) or bool(_UNSPACED_CHARACTER.search(pair))


def _fold_character(character: str) -> str:
    if "\uff01" <= character <= "\uff5e":  # full-width Latin letters, digits and punctuation
        plain = chr(ord(character) - _FULL_WIDTH_SHIFT)
    else:
        plain = _LOOKALIKES.get(character, character)
    return plain.casefold()[0]


def _fold(text: str) -> str:
    """The text in lower case, with every character in its place. `casefold` alone would turn ß into two."""
    if text.isascii():
        return text.lower()
    return "".join(map(_fold_character, text))


def find_phrase(sentence: str, phrase: str, *, tokenised: bool = False) -> list[Span]:
    """Every place where `phrase` stands as whole words, in any letter case.

    In `tokenised` text only spaces end a word; otherwise punctuation does too.
    """
    if not phrase:
        return []
    text = _fold(sentence)
    wanted = _fold(phrase)

    spans = []
    start = text.find(wanted)
    while start >= 0:
        end = start + len(wanted)
        if _is_word_boundary(sentence, start, tokenised) and _is_word_boundary(sentence, end, tokenised):
            spans.append((start, end))
        start = text.find(wanted, start + 1)
    return spans


def locate_answers(sentence: str, answers: Sequence[str], *, tokenised: bool = False) -> tuple[Span, ...] | str:
    """The spans of the answers, or the reason to skip the question. Only the first answer must be unique."""
    spans = find_phrase(sentence, answers[0], tokenised=tokenised)
    if not spans:
        return ABSENT
    if len(spans) > 1:
        return AMBIGUOUS
    for answer in answers[1:]:
        spans += find_phrase(sentence, answer, tokenised=tokenised)
    return tuple(dict.fromkeys(spans))
