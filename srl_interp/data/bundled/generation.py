"""What the generated corpora share: words divided between splits, verb forms, and sentences with named spans."""

from collections.abc import Sequence

from srl_interp.data.examples import Span

_SHARE = {"train": (0, 1, 2), "dev": (3,), "test": (4,)}  # of every five entries in a word list

Piece = tuple[str, str]
"""Text, and the name by which a question finds it."""


def words_of_split(words: Sequence[str], split: str) -> list[str]:
    """The entries of a word list that one split may use. No other split has them."""
    return [word for index, word in enumerate(words) if index % 5 in _SHARE[split]]


def verb_forms(entry: str) -> tuple[str, str, str]:
    """The base form, past tense and participle of "praise", or of "see/saw/seen"."""
    past = f"{entry.removesuffix('e')}ed"
    base, past, participle = entry.split("/") if "/" in entry else (entry, past, past)
    return base, past, participle


def write_sentence(pieces: Sequence[Piece]) -> tuple[str, dict[str, Span]]:
    """Join the pieces into a sentence, and give each named piece's place in it."""
    sentence, spans = "", {}
    for text, name in pieces:
        sentence += " " if sentence and text != "," else ""
        spans[name] = (len(sentence), len(sentence) + len(text))
        sentence += text
    return f"{sentence[0].upper()}{sentence[1:]}.", spans
