"""Span F1 and exact match.

Overlap is by position, not by bag of words: naming the wrong noun phrase earns nothing for sharing "the".
"""

from bisect import bisect_left, bisect_right
from functools import lru_cache

from srl_interp.data.examples import Span
from srl_interp.data.spans import word_spans
from srl_interp.engine.encoding import Encoded

METRICS = ("words", "subwords")


@lru_cache(maxsize=8192)
def _word_edges(sentence: str) -> tuple[list[int], list[int]]:
    spans = word_spans(sentence)
    return [start for start, _ in spans], [end for _, end in spans]


def _touched(edges: tuple[list[int], list[int]], span: Span) -> Span:
    return bisect_right(edges[1], span[0]), bisect_left(edges[0], span[1])


def word_range(sentence: str, span: Span) -> Span:
    """The words that a character span touches, end exclusive."""
    return _touched(_word_edges(sentence), span)


def overlap_f1(left: Span, right: Span) -> float:
    shared = min(left[1], right[1]) - max(left[0], right[0])
    return 200 * shared / (left[1] - left[0] + right[1] - right[0]) if shared > 0 else 0.0


def score_span(item: Encoded, predicted: Span, metric: str) -> tuple[float, float]:
    """F1 and exact match in points: in words against the best gold answer, or in subwords against the first."""
    example = item.example
    edges, answers = _word_edges(example.sentence), example.answers
    first, last = _touched(edges, answers[0])
    if metric == "subwords" or first >= last:  # an answer such as "%" holds no word
        edges, answers = (item.offsets[:, 0].tolist(), item.offsets[:, 1].tolist()), answers[:1]
    f1 = max(overlap_f1(_touched(edges, predicted), _touched(edges, answer)) for answer in answers)
    return f1, 100.0 * (f1 == 100)
