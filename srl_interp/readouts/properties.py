"""The proto-role head: three classes (a rating of at most 2, of 3, of at least 4) for each of ten properties."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from srl_interp.data.examples import Span
from srl_interp.data.ratings.items import PROPERTIES
from srl_interp.engine.batching import pad
from srl_interp.engine.encoding import Reader
from srl_interp.engine.sentences import Sentence
from srl_interp.hooks.rules import Stack, project, split
from srl_interp.hooks.splitting import apply_linearised
from srl_interp.models.model import Mask, Tokens

from .tensor_files import load_tensors, save_tensors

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
