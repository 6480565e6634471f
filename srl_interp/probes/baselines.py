"""Span F1.

Overlap is by position, not by bag of words: naming the wrong noun phrase earns nothing for sharing "the".

Rules that use no model. A readout that does not beat them shows nothing about the model.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int

from srl_interp.data.corpus import Span
from srl_interp.data.words import word_spans
from srl_interp.engine.inputs import Question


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


def _units(item: Question, metric: str) -> tuple[tuple[list[int], list[int]], Sequence[Span]]:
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


def score_span(item: Question, predicted: Span, metric: str) -> float:
    """F1 of a character span, in points: in words against the best gold answer, or in subwords against the first."""
    edges, answers = _units(item, metric)
    low, high = np.array(_touched(edges, predicted))[:, None]
    return float(_best_f1(low, high, np.array([[_touched(edges, answer) for answer in answers]]))[0])


def score_spans(
    items: Sequence[Question],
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


_REACH = 15
_FIT_ON = 1000
_SEEN_ENOUGH = 5


@dataclass(frozen=True)
class Window:
    """The words from `first` up to `last`, counted from the sentence's start, its end, or the verb."""

    anchor: str
    first: int
    last: int

    def score(self, item: Question, metric: str) -> float:
        words = word_spans(item.sentence)
        origin = _origin(item, self.anchor)
        chosen = words[max(0, origin + self.first) : max(0, origin + self.last)]
        return score_span(item, (chosen[0][0], chosen[-1][1]), metric) if chosen else 0.0


def _origin(item: Question, anchor: str) -> int:
    example = item.example
    if anchor == "verb" and example.verb_span:
        return word_range(example.sentence, example.verb_span)[0]
    return len(word_spans(example.sentence)) if anchor == "end" else 0


def _fit_window(items: Sequence[Question], anchors: Sequence[str]) -> Window:
    """The window with the best word F1 against these questions' first answers."""
    first, last = np.triu_indices(2 * _REACH + 1, 1)
    first, last = first - _REACH, last - _REACH
    gold = np.array([word_range(item.sentence, item.example.answers[0]) for item in items])
    length = np.array([len(word_spans(item.sentence)) for item in items])[:, None]
    candidates = []
    for anchor in anchors:
        origin = np.array([_origin(item, anchor) for item in items])[:, None]
        low, high = (origin + first).clip(0, length), (origin + last).clip(0, length)
        shared = (np.minimum(high, gold[:, 1:]) - np.maximum(low, gold[:, :1])).clip(0)
        f1 = (shared / (high - low + gold[:, 1:] - gold[:, :1]).clip(1)).mean(0)
        candidates.append((f1.max(), Window(anchor, int(first[f1.argmax()]), int(last[f1.argmax()]))))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def score_floors(
    train: Sequence[Question], scored: Sequence[Question], metric: str
) -> dict[str, Float[np.ndarray, " question"]]:
    """Each rule's F1 on each scored question. Like a per-role head, the rules are told the role.

    - whole sentence.
    - verb window: the 5 words before the verb for Agent, else the 8 after it. It needs the predicates.
    - best position: the window from the verb, the start or the end that did best on the role's training questions.
    """
    verbs = all(item.example.verb_span for item in scored)
    floors = {"whole sentence": [score_span(item, (0, len(item.sentence)), metric) for item in scored]}
    if verbs:
        before, after = Window("verb", -5, 0), Window("verb", 1, 9)
        floors["verb window"] = [(before if i.role == "Agent" else after).score(i, metric) for i in scored]
    windows = {}
    for role in {item.role for item in scored}:
        own = [item for item in train if item.role == role] or list(train)
        own = own[:: 1 + len(own) // _FIT_ON]
        usable = verbs and all(item.example.verb_span for item in own)
        windows[role] = _fit_window(own, ["start", "end", "verb"] if usable else ["start", "end"])
    floors["best position"] = [windows[item.role].score(item, metric) for item in scored]
    return {name: np.array(values) for name, values in floors.items()}


_ARTICLES = frozenset("the a an this these some our their his her my two several".split())
_LINKS = frozenset(
    """by to who whom which that it is are was were be been being has have had got will would must did not then just
    and but while although whereas in on at for with of after before during because""".split()
)


def _phrases(item: Question) -> tuple[dict[int, Span], list[tuple[str, ...]]]:
    """The stretches between function words, numbered outward from the verb, and the function words around the verb.

    The second comes as ever shorter descriptions, for a wording that the training questions did not have.
    """
    sentence, verb = item.sentence, item.example.verb_span or (0, 0)
    found: list[Span] = []
    before, after = list[str](), list[str]()
    for start, end in word_spans(sentence):
        word = sentence[start:end].lower()
        if start < verb[1] and end > verb[0]:
            continue
        joined = bool(found) and not sentence[found[-1][1] : start].strip()
        if word not in _LINKS and joined and word not in _ARTICLES:
            found[-1] = found[-1][0], end
        elif word not in _LINKS:
            found.append((start, end))
        if word in _LINKS or found[-1][0] == start:
            (before if end <= verb[0] else after).append(word if word in _LINKS else "_")
    count = sum(end <= verb[0] for _, end in found)
    passive = str(any(word in ("was", "were", "is", "are", "be", "been", "got") for word in before[-2:]))
    wordings = [(passive, *before[-left:], "|", *after[:right]) for left, right in ((4, 3), (3, 2), (2, 1))]
    return {index - count: span for index, span in enumerate(found)}, [*wordings, (passive, *after[:1]), (passive,), ()]


def score_wording_rule(
    train: Sequence[Question], scored: Sequence[Question], metric: str
) -> Float[np.ndarray, " question"]:
    """The F1 of a rule such as "after a passive verb, the Agent is the phrase after *by*".

    For each role and each pattern of English function words around the verb, it takes the phrase that did best on
    the training questions. Such a rule can nearly solve sentences that are made from templates.
    """
    credit: dict[tuple[str, ...], Counter[int]] = defaultdict(Counter)
    seen: Counter[tuple[str, ...]] = Counter()
    for item in train:
        phrases, wordings = _phrases(item)
        start, end = item.example.answers[0]
        overlaps = {n: (min(end, b) - max(start, a)) / (end - start + b - a) for n, (a, b) in phrases.items()}
        for wording in wordings:
            seen[item.role, *wording] += 1
            credit[item.role, *wording].update({n: share for n, share in overlaps.items() if share > 0})
    scores = []
    for item in scored:
        phrases, wordings = _phrases(item)
        keys = [(item.role, *wording) for wording in wordings]
        known = credit[next((key for key in keys if seen[key] >= _SEEN_ENOUGH), keys[-1])]
        best = max(phrases, key=lambda number: round(known[number], 6), default=None)
        scores.append(0.0 if best is None else score_span(item, phrases[best], metric))
    return np.array(scores)
