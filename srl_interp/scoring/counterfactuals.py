"""Lining an input up with its twin, and naming the parts of its sentence."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, permutations
from typing import Any

import numpy as np

from srl_interp.data.corpus import Span
from srl_interp.data.words import find_phrase
from srl_interp.engine.inputs import Input, Question

OTHER_WORDS = "other words"
REGIONS = ("question", "before", "first phrase", "between", "second phrase", "after")
MIN_PAIRS = 4


def _words(text: Input) -> list[tuple[str, int]]:
    """Each word, and the number of tokens that end before it does."""
    ends = text.offsets[:, 1]
    return [(word[0], int((ends <= word.end()).sum())) for word in re.finditer(r"\S+", text.sentence)]


def lines_up(text: Input, twin: Input) -> bool:
    """Whether they differ, have as many tokens, and have each word that both keep in the same place."""
    kept = ((ours, theirs) for ours, theirs in zip(_words(text), _words(twin), strict=False) if ours[0] == theirs[0])
    return len(text) == len(twin) and (text.ids != twin.ids).any() and all(ours == theirs for ours, theirs in kept)


def parts_around_names(prompt: str, *names: str) -> dict[str, Span]:
    """The parts of a prompt that mentions each of two answers once. It is empty for any other prompt."""
    found = [find_phrase(prompt, name.strip()) for name in names]
    if any(len(places) != 1 for places in found):
        return {}
    first, second = sorted(places[0] for places in found)
    spans = pairwise([0, *first, *second, len(prompt)])
    return dict(zip(("opening", "first name", "between", "second name", "cue"), spans, strict=True))


def name_parts(text: Input, twin: Input, spans: Mapping[str, Span]) -> tuple[str, ...]:
    """Each position's part: by `spans`, or with none by where the twin differs.

    Framing tokens go with the first part, and an answer's own tokens with the last.
    """
    if not spans:
        differing = np.flatnonzero(text.ids != twin.ids)
        breaks = np.flatnonzero(np.diff(differing) > 1)
        inner = [differing[breaks[0]] + 1, differing[breaks[-1] + 1]] if len(breaks) else [differing[-1] + 1] * 2
        sizes = np.diff([0, differing[0], *inner, differing[-1] + 1, len(text)])
        return tuple(np.repeat(["before", "first difference", "between", "last difference", "after"], sizes).tolist())
    (first, *_, last), end = spans, max(high for _, high in spans.values())
    names = [
        first
        if high == 0
        else last
        if low >= end
        else next((name for name, (a, b) in spans.items() if a < high <= b), OTHER_WORDS)
        for low, high in text.offsets.tolist()
    ]
    return (*[first] * text.start, *names, *[last] * (len(text) - text.start - text.size))


@dataclass(frozen=True)
class Pair:
    """The same question about two sentences of the same length. Each one's answer is the other's wrong answer."""

    base: Any
    source: Any

    def region(self, name: str) -> tuple[int, int]:
        """Its first and last position, which are in reverse order if it is empty."""
        first, second = sorted((self.base.gold, self.source.gold))
        cuts = [first[0], first[1] + 1, second[0], second[1] + 1]
        edges = [0, self.base.start, *(self.base.start + cut for cut in cuts), len(self.base)]
        return edges[REGIONS.index(name)], edges[REGIONS.index(name) + 1] - 1

    def parts(self) -> tuple[str, ...]:
        """Each position's region. Whatever precedes the sentence counts as "before"."""
        bounds = {name: self.region(name) for name in REGIONS}
        return tuple(
            name.replace("question", "before") for name, (low, high) in bounds.items() for _ in range(low, high + 1)
        )


def find_pairs(items: Sequence[Question]) -> list[Pair]:
    """Both directions of each pair. Only tokens between the phrases may differ, so positions line up exactly."""
    groups = defaultdict(list)
    for item in items:
        groups[item.example.item, item.example.question, len(item)].append(item)
    pairs = []
    for (name, _, _), group in groups.items():
        for pair in (Pair(*two) for two in permutations(group, 2) if name is not None):
            low, high = pair.region("between")
            differing = np.flatnonzero(pair.base.ids != pair.source.ids)
            if len(differing) and low <= differing[0] and differing[-1] <= high:
                pairs.append(pair)
    return pairs
