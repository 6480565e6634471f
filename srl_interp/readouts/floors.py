"""Rules that use no model. A readout that does not beat them shows nothing about the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from srl_interp.data.spans import word_spans
from srl_interp.engine.encoding import Encoded

from .metrics import score_span, word_range

_REACH = 15
_FIT_ON = 1000


@dataclass(frozen=True)
class Window:
    """The words from `first` up to `last`, counted from the sentence's start, its end, or the verb."""

    anchor: str
    first: int
    last: int

    def score(self, item: Encoded, metric: str) -> float:
        words = word_spans(item.example.sentence)
        origin = _origin(item, self.anchor)
        chosen = words[max(0, origin + self.first) : max(0, origin + self.last)]
        return score_span(item, (chosen[0][0], chosen[-1][1]), metric) if chosen else 0.0


def _origin(item: Encoded, anchor: str) -> int:
    example = item.example
    if anchor == "verb" and example.predicate_span:
        return word_range(example.sentence, example.predicate_span)[0]
    return len(word_spans(example.sentence)) if anchor == "end" else 0


def _fit_window(items: Sequence[Encoded], anchors: Sequence[str]) -> Window:
    """The window with the best word F1 against these questions' first answers."""
    first, last = np.triu_indices(2 * _REACH + 1, 1)
    first, last = first - _REACH, last - _REACH
    gold = np.array([word_range(item.example.sentence, item.example.answers[0]) for item in items])
    length = np.array([len(word_spans(item.example.sentence)) for item in items])[:, None]
    candidates = []
    for anchor in anchors:
        origin = np.array([_origin(item, anchor) for item in items])[:, None]
        low, high = (origin + first).clip(0, length), (origin + last).clip(0, length)
        shared = (np.minimum(high, gold[:, 1:]) - np.maximum(low, gold[:, :1])).clip(0)
        f1 = (shared / (high - low + gold[:, 1:] - gold[:, :1]).clip(1)).mean(0)
        candidates.append((f1.max(), Window(anchor, int(first[f1.argmax()]), int(last[f1.argmax()]))))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def score_floors(
    train: Sequence[Encoded], scored: Sequence[Encoded], metric: str
) -> dict[str, Float[np.ndarray, " question"]]:
    """Each rule's F1 on each scored question. Like a per-role head, the rules are told the role.

    - whole sentence.
    - verb window: the 5 words before the verb for Agent, else the 8 after it. It needs the predicates.
    - best position: the window from the verb, the start or the end that did best on the role's training questions.
    """
    verbs = all(item.example.predicate_span for item in scored)
    floors = {"whole sentence": [score_span(item, (0, len(item.example.sentence)), metric) for item in scored]}
    if verbs:
        before, after = Window("verb", -5, 0), Window("verb", 1, 9)
        floors["verb window"] = [(before if i.example.role == "Agent" else after).score(i, metric) for i in scored]
    windows = {}
    for role in {item.example.role for item in scored}:
        own = [item for item in train if item.example.role == role] or list(train)
        own = own[:: 1 + len(own) // _FIT_ON]
        usable = verbs and all(item.example.predicate_span for item in own)
        windows[role] = _fit_window(own, ["start", "end", "verb"] if usable else ["start", "end"])
    floors["best position"] = [windows[item.example.role].score(item, metric) for item in scored]
    return {name: np.array(values) for name, values in floors.items()}
