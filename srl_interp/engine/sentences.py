"""A lone sentence as tokens, and the user's phrases as spans of it."""

import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from srl_interp.data.examples import Span
from srl_interp.data.spans import find_phrase, word_spans
from srl_interp.support.errors import DataError, OptionError, warn

from .encoding import Reader


@dataclass(frozen=True)
class Sentence:
    """Special tokens and markers have the empty offsets (0, 0), so that no span includes them."""

    text: str
    ids: Int[np.ndarray, " position"]
    offsets: Int[np.ndarray, "position 2"]

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def encode(cls, model: Reader, text: str, *, opener: bool = False) -> "Sentence":
        """`opener` starts a decoder's input with its separator, which takes the attention sink off the first word."""
        if not isinstance(text, str) or not (encoded := model.tokenizer.encode([text])[0])[0] or not text.strip():
            raise DataError("The sentence is empty, or is not text.")
        before, after = model.tokenizer.frame(model.causal)
        if opener and not before:
            before = [model.tokenizer.separator]
        offsets = [(0, 0)] * len(before) + encoded[1] + [(0, 0)] * len(after)
        return cls(text, np.array([*before, *encoded[0], *after]), np.array(offsets))

    def require_fit(self, model: Reader) -> "Sentence":
        if len(self) > model.context:
            raise DataError(
                f"The sentence has {len(self)} tokens, but the model's context is {model.context}. Shorten it."
            )
        return self

    @property
    def special(self) -> Bool[np.ndarray, " position"]:
        special: np.ndarray = self.offsets[:, 1] == 0
        return special

    def positions(self, spans: Sequence[Span]) -> Bool[np.ndarray, " position"]:
        """The tokens that overlap any of the spans."""
        bounds = np.array(spans, int).reshape(-1, 2)
        return np.asarray(((self.offsets[:, :1] < bounds[:, 1]) & (self.offsets[:, 1:] > bounds[:, 0])).any(1))

    def marked(self, markers: Sequence[tuple[Span, int]]) -> "Sentence":
        """With a marker token on each side of each span."""
        places, tokens = [], []
        for span, marker in sorted(markers):
            inside = np.flatnonzero(self.positions([span]))
            places += [inside[0], inside[-1] + 1]
            tokens += [marker, marker]
        return Sentence(self.text, np.insert(self.ids, places, tokens), np.insert(self.offsets, places, 0, axis=0))

    def words(self) -> list[Span]:
        """Words and runs of punctuation, joined where a token straddles two, so that each token is in exactly one."""
        cuts = {edge for span in word_spans(self.text) for edge in span}
        cuts |= {match.end() for match in re.finditer(r"\s+", self.text)}
        spans: list[Span] = []
        for start, end in self.offsets[self.offsets[:, 0] < self.offsets[:, 1]].tolist():
            if spans and (start < spans[-1][1] or (start == spans[-1][1] and start not in cuts)):
                start = spans.pop()[0]
            spans.append((start, end))
        return spans

    def word_masks(self) -> Bool[np.ndarray, "word position"]:
        """The tokens of each of `words`. A token that is a bare space goes with the word after it."""
        words = self.words()
        masks = np.stack([self.positions([span]) for span in words])
        for position in np.flatnonzero(~masks.any(0) & ~self.special):
            after = np.searchsorted([start for start, _ in words], self.offsets[position, 0])
            masks[min(after, len(words) - 1), position] = True
        return masks

    def locate(self, phrase: Any, what: str, *, whole_words: bool = False) -> list[Span]:
        """A substring, a character span or a list of those, as spans that cut no token and do not overlap."""
        if isinstance(phrase, str):
            spans = [self._find(phrase, what, whole_words)]
        elif not isinstance(phrase, Sequence):
            raise OptionError(f"The {what} is a substring, or character spans such as [(4, 10)]; not {phrase!r:.40}.")
        elif len(phrase) == 2 and all(isinstance(edge, numbers.Integral) for edge in phrase):
            spans = [(int(phrase[0]), int(phrase[1]))]
        else:
            spans = sorted(span for part in phrase for span in self.locate(part, what, whole_words=whole_words))
        for start, end in spans:
            if not 0 <= start < end <= len(self.text) or not self.positions([(start, end)]).any():
                raise OptionError(f"The {what} ({start}, {end}) covers no token of {len(self.text)} characters.")
            for low, high in self.offsets.tolist():
                if low < start < high or low < end < high:
                    raise OptionError(
                        f"The {what} {self.text[start:end]!r} cuts the token {self.text[low:high]!r}. Widen it."
                    )
        self.require_apart(spans, f"Two spans of the {what}")
        return spans

    def require_apart(self, spans: Sequence[Span], what: str) -> None:
        for left, right in pairwise(sorted(spans)):
            if right[0] < left[1]:
                raise OptionError(f"{what} overlap: {self.text[slice(*left)]!r} and {self.text[slice(*right)]!r}.")

    def _find(self, phrase: str, what: str, whole_words: bool) -> Span:
        """Whole words in the same case come first, then in any case, then, if allowed, any substring."""
        phrase = phrase.strip()
        whole = find_phrase(self.text, phrase)
        found = [span for span in whole if self.text[slice(*span)] == phrase] or whole
        if not found and (found := [match.span() for match in re.finditer(re.escape(phrase), self.text) if phrase]):
            if whole_words:
                raise OptionError(f"The {what} {phrase!r} is only part of a word of the sentence. Give whole words.")
            warn(f"The {what} {phrase!r} is only part of a word of the sentence, and was taken as that part.")
        if not found:
            raise OptionError(f"The {what} {phrase!r} is not in the sentence. Copy it as it stands there.")
        if len(found) > 1:
            raise OptionError(f"The {what} {phrase!r} occurs {len(found)} times. Give more words, or a span: {found}.")
        return found[0]
