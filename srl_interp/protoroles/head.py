"""The proto-role head, and the sentence in the form in which it reads it.

For each of ten properties the head gives three logits: for a low rating (at most 2), a middle one (3) and a high one
(at least 4).
"""

import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor

from srl_interp.data.corpus import Span
from srl_interp.data.words import find_phrase, word_spans
from srl_interp.engine.batching import pad
from srl_interp.engine.inputs import Reader
from srl_interp.errors import DataError, OptionError, warn
from srl_interp.hooks.decomposition import Stack, apply_linearised, project, split
from srl_interp.models.model import Mask, Tokens
from srl_interp.models.weights import load_tensors, save_tensors
from srl_interp.protoroles.ratings import PROPERTIES

KIND = "proto-role-head"
"""What a head's file says that it holds."""
CLASSES = 3
LOW = 0
MIDDLE = 1
HIGH = 2

Logits = Float[Tensor, "*batch property class"]
Positions = Bool[np.ndarray, " position"]
WordMasks = Bool[np.ndarray, "word position"]
Values = TypeVar("Values", Tensor, np.ndarray)


@dataclass(frozen=True)
class Sentence:
    """A sentence's tokens, each with the characters that it covers.

    Special tokens and markers have the empty offsets (0, 0), so that no span includes them.
    """

    text: str
    ids: Int[np.ndarray, " position"]
    offsets: Int[np.ndarray, "position 2"]

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def encode(cls, model: Reader, text: str, *, opener: bool = False) -> "Sentence":
        """`opener` starts a decoder's input with its separator, which takes the attention sink off the first word."""
        if not isinstance(text, str):
            raise DataError(f"The sentence must be text, not {text!r:.40}.")
        ids, offsets = model.tokenizer.encode([text])[0]
        if not ids or not text.strip():
            raise DataError("The sentence is empty. Give at least one word.")

        before, after = model.tokenizer.frame(model.causal)
        if opener and not before:
            before = [model.tokenizer.separator]
        framed_offsets = [(0, 0)] * len(before) + offsets + [(0, 0)] * len(after)
        return cls(text, np.array([*before, *ids, *after]), np.array(framed_offsets))

    def require_fit(self, model: Reader) -> None:
        if len(self) > model.context:
            raise DataError(
                f"The sentence has {len(self)} tokens, but the model's context is {model.context}. Shorten it."
            )

    @property
    def special(self) -> Positions:
        """The special tokens and markers."""
        return np.asarray(self.offsets[:, 1] == 0)

    def text_of(self, span: Span) -> str:
        start, end = span
        return self.text[start:end]

    def positions(self, spans: Sequence[Span]) -> Positions:
        """The tokens that overlap any of the spans."""
        starts, ends = np.array(spans, int).reshape(-1, 2).T
        token_starts = self.offsets[:, :1]
        token_ends = self.offsets[:, 1:]
        overlaps = (token_starts < ends) & (token_ends > starts)
        return np.asarray(overlaps.any(1))

    def with_markers(self, markers: Sequence[tuple[Span, int]]) -> "Sentence":
        """The sentence with each span's marker token on both sides of that span."""
        places = []
        tokens = []
        for span, marker in sorted(markers):
            inside = np.flatnonzero(self.positions([span]))
            places += [inside[0], inside[-1] + 1]
            tokens += [marker, marker]
        return Sentence(self.text, np.insert(self.ids, places, tokens), np.insert(self.offsets, places, 0, axis=0))

    def words(self) -> list[Span]:
        """Words and runs of punctuation, joined where a token straddles two, so that each token is in exactly one."""
        boundaries = {edge for span in word_spans(self.text) for edge in span}
        boundaries |= {match.end() for match in re.finditer(r"\s+", self.text)}

        spans: list[Span] = []
        for start, end in self.offsets.tolist():
            if start >= end:
                continue
            if spans:
                last_start, last_end = spans[-1]
                if start < last_end or (start == last_end and start not in boundaries):
                    spans[-1] = (last_start, end)
                    continue
            spans.append((start, end))
        return spans

    def word_masks(self) -> WordMasks:
        """The tokens of each of `words`. A token that is a bare space goes with the word after it."""
        words = self.words()
        starts = [start for start, _ in words]
        masks = np.stack([self.positions([span]) for span in words])
        for position in np.flatnonzero(~masks.any(0) & ~self.special):
            next_word = np.searchsorted(starts, self.offsets[position, 0])
            masks[min(next_word, len(words) - 1), position] = True
        return masks

    def locate(self, phrase: Any, what: str, *, whole_words: bool = False) -> list[Span]:
        """A substring, a character span or a list of those, as spans that cut no token and do not overlap.

        `what` names the phrase in error messages.
        """
        if isinstance(phrase, str):
            spans = [self._find(phrase.strip(), what, whole_words)]
        elif not isinstance(phrase, Sequence):
            raise OptionError(f"The {what} is a substring, or character spans such as [(4, 10)]; not {phrase!r:.40}.")
        elif len(phrase) == 2 and all(isinstance(edge, numbers.Integral) for edge in phrase):
            spans = [(int(phrase[0]), int(phrase[1]))]
        else:
            spans = sorted(span for part in phrase for span in self.locate(part, what, whole_words=whole_words))

        for span in spans:
            self._require_whole_tokens(span, what)
        self.require_apart(spans, f"Two spans of the {what}")
        return spans

    def require_apart(self, spans: Sequence[Span], what: str) -> None:
        for left, right in pairwise(sorted(spans)):
            if right[0] < left[1]:
                raise OptionError(
                    f"{what} overlap: {self.text_of(left)!r} and {self.text_of(right)!r}. Shorten one of them."
                )

    def _require_whole_tokens(self, span: Span, what: str) -> None:
        start, end = span
        if not 0 <= start < end <= len(self.text) or not self.positions([span]).any():
            raise OptionError(
                f"The {what} ({start}, {end}) covers no token. Give a span of the sentence's {len(self.text)} "
                "characters that holds a word."
            )
        for low, high in self.offsets.tolist():
            if low < start < high or low < end < high:
                raise OptionError(
                    f"The {what} {self.text_of(span)!r} cuts the token {self.text[low:high]!r}. Widen it."
                )

    def _find(self, phrase: str, what: str, whole_words: bool) -> Span:
        """Whole words in the same case come first, then in any case, and then, if that is allowed, any substring."""
        in_any_case = find_phrase(self.text, phrase)
        found = [span for span in in_any_case if self.text_of(span) == phrase]
        if not found:
            found = in_any_case

        if not found and phrase and phrase in self.text:
            if whole_words:
                raise OptionError(f"The {what} {phrase!r} is only part of a word of the sentence. Give whole words.")
            warn(f"The {what} {phrase!r} is only part of a word of the sentence, and was taken as that part.")
            found = [match.span() for match in re.finditer(re.escape(phrase), self.text)]

        if not found:
            raise OptionError(f"The {what} {phrase!r} is not in the sentence. Copy it as it stands there.")
        if len(found) > 1:
            raise OptionError(f"The {what} {phrase!r} occurs {len(found)} times. Give more words, or a span: {found}.")
        return found[0]


@dataclass(frozen=True)
class HeadInput:
    """A sentence, and where the head reads it. Each row of `pooling` averages some positions."""

    sentence: Sentence
    pooling: Float[np.ndarray, "pool position"]

    def __len__(self) -> int:
        return len(self.sentence)

    def visible_words(self, words: WordMasks, causal: bool) -> Bool[np.ndarray, " word"]:
        """Which words can affect the head. In a decoder, those after all that it pools cannot."""
        if causal:
            last_pooled = np.flatnonzero(self.pooling.any(0))[-1]
            words = words[:, : last_pooled + 1]
        return np.asarray(words.any(1))


def pad_positions(values: np.ndarray, length: int) -> np.ndarray:
    """Fill the last axis up to `length` with zeros."""
    widths = [(0, 0)] * (values.ndim - 1) + [(0, length - values.shape[-1])]
    return np.pad(values, widths)


def collate(
    inputs: Sequence[HeadInput], padding: int, device: torch.device
) -> tuple[Tokens, Mask, Float[Tensor, "batch pool position"]]:
    tokens, mask = pad([one.sentence.ids for one in inputs], padding, device)
    pooling = np.stack([pad_positions(one.pooling, tokens.shape[1]) for one in inputs])
    return tokens, mask, torch.from_numpy(pooling).to(device)


def pool(states: Float[Tensor, "*rows batch position width"], pooling: Tensor) -> Float[Tensor, "*rows batch feature"]:
    """Each pool's mean state, laid end to end."""
    return rearrange(pooling.to(states.dtype) @ states, "... pool width -> ... (pool width)")


def contrast(logits: Values) -> Values:
    """High less the mean of the other two: one number for each property, which a shift of all three leaves alone."""
    return logits[..., HIGH] - (logits[..., LOW] + logits[..., MIDDLE]) / 2


def high_margin(logits: Float[np.ndarray, "*batch property class"]) -> Float[np.ndarray, "*batch property"]:
    """How far each property's high class is ahead of the likelier of the other two."""
    return np.asarray(logits[..., HIGH] - logits[..., :HIGH].max(-1))


class PropertyHead(torch.nn.Module):
    """The head, in one of two designs.

    With `markers` (the argument's and the predicate's token) it is the authors': a decoder's last token goes into a
    linear map without bias, and an encoder's first token through dense, tanh and linear.

    Without them, the means of the argument's and the predicate's states at `layer` go into a linear map. Such a head is
    saved without its model, so `backbone` records that model's name, source and signature.
    """

    def __init__(
        self,
        width: int,
        layer: int,
        causal: bool,
        markers: Sequence[int] = (),
        backbone: Any = None,
        thresholds: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.width = width
        self.layer = layer
        self.causal = causal
        self.markers = tuple(markers)
        self.backbone = backbone
        self.thresholds = list(thresholds)

        self.dense = torch.nn.Linear(width, width) if markers and not causal else None
        features = width if markers else 2 * width
        self.out = torch.nn.Linear(features, len(PROPERTIES) * CLASSES, bias=not (markers and causal))
        torch.nn.init.zeros_(self.out.weight)

    def tokenize(self, model: Reader, text: str) -> Sentence:
        """The sentence's tokens, without markers."""
        return Sentence.encode(model, text, opener=not self.markers)

    def encode(self, model: Reader, text: str, predicate: Span, argument: Span) -> HeadInput:
        sentence = self.tokenize(model, text)
        if not self.markers:
            masks = np.array([sentence.positions([argument]), sentence.positions([predicate])], np.float32)
            return HeadInput(sentence, masks / masks.sum(1, keepdims=True).clip(1))

        argument_marker, predicate_marker = self.markers
        sentence = sentence.with_markers([(argument, argument_marker), (predicate, predicate_marker)])
        pooling = np.zeros((1, len(sentence)), np.float32)
        pooling[0, -1 if self.causal else 0] = 1
        return HeadInput(sentence, pooling)

    def forward(self, features: Float[Tensor, "*batch feature"], *, secant: bool = False) -> Logits:
        """With `secant` the logits are the same, but their gradient is that rule's."""
        if self.dense is not None:
            features = self.dense(features)
            features = apply_linearised(features, torch.tanh) if secant else features.tanh()
        logits: Tensor = self.out(features)
        return logits.unflatten(-1, (len(PROPERTIES), CLASSES))

    def decompose(self, rows: Stack, rule: str) -> Logits:
        """Carry the parts of the pooled states through the head."""
        if self.dense is not None:
            rows = project(rows, self.dense.weight.T, self.dense.bias)
            rows = split(rows, torch.tanh, rule)
        rows = project(rows, self.out.weight.T, self.out.bias)
        return rows.unflatten(-1, (len(PROPERTIES), CLASSES))

    def predict(self, logits: Float[np.ndarray, "*batch property class"]) -> Bool[np.ndarray, "*batch property"]:
        """A property holds if its high class's margin is above its threshold, which by default is zero."""
        return np.asarray(high_margin(logits) > (self.thresholds or 0))

    def save(self, path: Path) -> None:
        arguments = {
            "width": self.width,
            "layer": self.layer,
            "causal": self.causal,
            "markers": list(self.markers),
            "backbone": self.backbone,
        }
        if self.thresholds:
            arguments["thresholds"] = self.thresholds
        save_tensors(path, KIND, self.state_dict(), {"head": arguments, "properties": PROPERTIES})

    @classmethod
    def load(cls, path: Path) -> "PropertyHead":
        weights, about = load_tensors(path, KIND)
        # New layers draw their first weights, which must not move the user's random state.
        with torch.random.fork_rng(devices=[]):
            head = cls(**about["head"])
        head.load_state_dict(weights)
        return head.requires_grad_(False).eval()
