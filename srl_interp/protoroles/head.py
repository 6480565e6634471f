"""A lone sentence as tokens, and the user's phrases as spans of it.

The proto-role head: three classes (a rating of at most 2, of 3, of at least 4) for each of ten properties.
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


KIND = "proto-role-head"
BUNDLED = Path(__file__).parent / "bundled"
CLASSES = 3
Logits = Float[Tensor, "*batch property class"]
Values = TypeVar("Values", Tensor, np.ndarray)


def contrast(logits: Values) -> Values:
    """High less the mean of the other two: one number a property, which a shift of all three leaves alone."""
    return logits[..., 2] - (logits[..., 0] + logits[..., 1]) / 2


def lead(logits: np.ndarray) -> np.ndarray:
    """How far each property's high class is ahead of the likelier of the other two."""
    return np.asarray(logits[..., 2] - logits[..., :2].max(-1))


def is_predicted(logits: Values) -> Values:
    """Whether each property's high class is the likeliest."""
    return logits.argmax(-1) == CLASSES - 1


@dataclass(frozen=True)
class Asked:
    """A sentence as the head's model reads it. Each row of `pooling` averages some positions."""

    sentence: Sentence
    pooling: Float[np.ndarray, "pool position"]

    def __len__(self) -> int:
        return len(self.sentence)

    def reaching(self, words: np.ndarray, causal: bool) -> np.ndarray:
        """Which words can affect the head. In a decoder, those after all that it pools cannot."""
        return np.asarray(words[:, : np.flatnonzero(self.pooling.any(0))[-1] + 1 if causal else None].any(1))


def collate(asked: Sequence[Asked], padding: int, device: torch.device) -> tuple[Tokens, Mask, Tensor]:
    tokens, mask = pad([one.sentence.ids for one in asked], padding, device)
    pooling = np.stack([np.pad(one.pooling, ((0, 0), (0, tokens.shape[1] - len(one)))) for one in asked])
    return tokens, mask, torch.from_numpy(pooling).to(device)


def pool(states: Float[Tensor, "*rows batch position width"], pooling: Tensor) -> Float[Tensor, "*rows batch feature"]:
    """Each pool's mean state, laid end to end."""
    return rearrange(pooling.to(states.dtype) @ states, "... pool width -> ... (pool width)")


class PropertyReadout(torch.nn.Module):
    """With `markers` (the argument's and the predicate's token), the authors' design: a decoder's last token into a
    linear map without bias, or an encoder's first token through dense, tanh and linear.

    Without, the means of the argument's and the predicate's states at `layer` go into a linear map.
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
        self.about = {"width": width, "layer": layer, "causal": causal, "markers": list(markers), "backbone": backbone}
        self.thresholds = list(thresholds)
        self.layer, self.causal, self.markers = layer, causal, tuple(markers)
        self.dense = torch.nn.Linear(width, width) if markers and not causal else None
        self.out = torch.nn.Linear(
            width * (1 if markers else 2), len(PROPERTIES) * CLASSES, bias=not (markers and causal)
        )
        torch.nn.init.zeros_(self.out.weight)

    def ask(self, model: Reader, text: str, predicate: Span, argument: Span) -> Asked:
        sentence = self.read(model, text)
        if self.markers:
            sentence = sentence.marked(list(zip((argument, predicate), self.markers, strict=True)))
            return Asked(sentence, np.eye(1, len(sentence), len(sentence) - 1 if self.causal else 0, np.float32))
        masks = np.array([sentence.positions([span]) for span in (argument, predicate)], np.float32)
        return Asked(sentence, masks / masks.sum(1, keepdims=True).clip(1))

    def predicts(self, logits: np.ndarray) -> np.ndarray:
        """Whether each property holds: its high class leads by more than its threshold, which by default is zero."""
        return np.asarray(lead(logits) > (self.thresholds or 0))

    def read(self, model: Reader, text: str) -> Sentence:
        return Sentence.encode(model, text, opener=not self.markers)

    def forward(self, features: Float[Tensor, "*batch feature"], *, secant: bool = False) -> Logits:
        if self.dense is not None:
            features = apply_linearised(self.dense(features), torch.tanh) if secant else self.dense(features).tanh()
        logits: Tensor = self.out(features)
        return logits.unflatten(-1, (len(PROPERTIES), CLASSES))

    def decompose(self, rows: Stack, rule: str) -> Logits:
        if self.dense is not None:
            rows = split(project(rows, self.dense.weight.T, self.dense.bias), torch.tanh, rule)
        return project(rows, self.out.weight.T, self.out.bias).unflatten(-1, (len(PROPERTIES), CLASSES))

    def save(self, path: Path) -> None:
        save_tensors(
            path,
            KIND,
            self.state_dict(),
            {
                "head": self.about | ({"thresholds": self.thresholds} if self.thresholds else {}),
                "properties": PROPERTIES,
            },
        )

    @classmethod
    def load(cls, path: Path) -> "PropertyReadout":
        weights, about = load_tensors(path, KIND)
        with torch.random.fork_rng(devices=[]):
            head = cls(**about["head"])
        head.load_state_dict(weights)
        return head.requires_grad_(False).eval()
