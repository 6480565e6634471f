"""Span F1.

Overlap is by position, not by bag of words: naming the wrong noun phrase earns nothing for sharing "the".
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int

from srl_interp.data.examples import Span
from srl_interp.data.spans import word_spans
from srl_interp.engine.encoding import Encoded


@lru_cache(maxsize=8192)
def _word_edges(sentence: str) -> tuple[list[int], list[int]]:
    spans = word_spans(sentence)
    return [start for start, _ in spans], [end for _, end in spans]


def _touched(edges: tuple[list[int], list[int]], span: Span) -> Span:
    return bisect_right(edges[1], span[0]), bisect_left(edges[0], span[1])


def word_range(sentence: str, span: Span) -> Span:
    """The words that a character span touches, end exclusive."""
    return _touched(_word_edges(sentence), span)


def whole_words(sentence: str, span: Span) -> str:
    """A span's text, with the rest of any word that it cuts. These are the words that F1 in words counts."""
    start, end = span
    first, last = word_range(sentence, span)
    if touched := word_spans(sentence)[first:last]:
        start = min(start, touched[0][0])
        end = max(end, touched[-1][1])
    return sentence[start:end].strip()


def _units(item: Encoded, metric: str) -> tuple[tuple[list[int], list[int]], Sequence[Span]]:
    """The starts and ends of the units that are counted, and the answers that are compared."""
    edges, answers = _word_edges(item.sentence), item.example.answers
    first, last = _touched(edges, answers[0])
    if metric == "subwords" or first >= last:  # an answer such as "%" holds no word
        return (item.offsets[:, 0].tolist(), item.offsets[:, 1].tolist()), answers[:1]
    return edges, answers


def _best_f1(low: np.ndarray, high: np.ndarray, answers: Int[np.ndarray, "question answer 2"]) -> np.ndarray:
    low, high, starts, ends = low[..., None], high[..., None], answers[..., 0], answers[..., 1]
    shared = (np.minimum(high, ends) - np.maximum(low, starts)).clip(0)
    return np.asarray((200 * shared / (high - low + ends - starts).clip(1)).max(-1))


def score_span(item: Encoded, predicted: Span, metric: str) -> float:
    """F1 of a character span, in points: in words against the best gold answer, or in subwords against the first."""
    edges, answers = _units(item, metric)
    low, high = np.array(_touched(edges, predicted))[:, None]
    return float(_best_f1(low, high, np.array([[_touched(edges, answer) for answer in answers]]))[0])


def score_spans(
    items: Sequence[Encoded],
    first: Int[np.ndarray, "*run question"],
    last: Int[np.ndarray, "*run question"],
    metric: str,
) -> Float[np.ndarray, "*run question"]:
    """`score_span` of many predictions at once, each given as its first and last token."""
    lows, highs = [], []
    answers = np.zeros((len(items), max(len(item.example.answers) for item in items), 2), int)
    for row, item in enumerate(items):
        edges, own = _units(item, metric)
        lows.append(np.searchsorted(edges[1], item.offsets[:, 0], "right"))
        highs.append(np.searchsorted(edges[0], item.offsets[:, 1], "left"))
        answers[row, : len(own)] = [_touched(edges, answer) for answer in own]
    starts = np.cumsum([0, *(item.size for item in items)])[:-1]
    return _best_f1(np.concatenate(lows)[starts + first], np.concatenate(highs)[starts + last], answers)
