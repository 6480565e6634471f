"""No-model baselines, and the span F1 by which they and the probes are scored.

A baseline is a rule that uses no model. A probe that does not beat them shows nothing about the model.

F1 counts overlap by position, not by bag of words: naming the wrong noun phrase earns nothing for sharing "the".
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from srl_interp.data.corpus import Span
from srl_interp.data.crossing import commonest_subject
from srl_interp.data.words import word_spans
from srl_interp.engine.inputs import Question

_REACH = 15
"""How many words from its anchor a window may reach."""
_FIT_ON = 1000
"""The most questions on which a role's window is chosen."""
_SEEN_ENOUGH = 5
"""How many training questions must have a wording for the wording rule to trust it."""

_ARTICLES = frozenset("the a an this these some our their his her my two several".split())
_LINKS = frozenset(
    """by to who whom which that it is are was were be been being has have had got will would must did not then just
    and but while although whereas in on at for with of after before during because""".split()
)
_PASSIVE_AUXILIARIES = frozenset("was were is are be been got".split())


class _Edges(NamedTuple):
    """The characters at which a sentence's units, which are words or subwords, start and end."""

    starts: list[int]
    ends: list[int]

    def touched(self, span: Span) -> Span:
        """The units that a character span touches, end exclusive."""
        return bisect_right(self.ends, span[0]), bisect_left(self.starts, span[1])


@lru_cache(maxsize=8192)
def _word_edges(sentence: str) -> _Edges:
    spans = word_spans(sentence)
    return _Edges([start for start, _ in spans], [end for _, end in spans])


def word_range(sentence: str, span: Span) -> Span:
    """The words that a character span touches, end exclusive."""
    return _word_edges(sentence).touched(span)


def whole_words(sentence: str, span: Span) -> str:
    """A span's text, with the rest of any word that it cuts. These are the words that F1 in words counts."""
    start, end = span
    first, last = word_range(sentence, span)
    touched = word_spans(sentence)[first:last]
    if touched:
        start = min(start, touched[0][0])
        end = max(end, touched[-1][1])
    return sentence[start:end].strip()


def _units(item: Question, metric: str) -> tuple[_Edges, Sequence[Span]]:
    """The units that are counted, and the answers that are compared."""
    words = _word_edges(item.sentence)
    answers = item.example.answers
    first, last = words.touched(answers[0])
    if metric == "subwords" or first >= last:  # an answer such as "%" holds no word
        subwords = _Edges(item.offsets[:, 0].tolist(), item.offsets[:, 1].tolist())
        return subwords, answers[:1]
    return words, answers


def _best_f1(low: np.ndarray, high: np.ndarray, answers: Int[np.ndarray, "question answer 2"]) -> np.ndarray:
    """F1 in points of the units from `low` up to `high`, against the best of each question's answers."""
    low = low[..., None]
    high = high[..., None]
    starts = answers[..., 0]
    ends = answers[..., 1]

    shared = (np.minimum(high, ends) - np.maximum(low, starts)).clip(0)
    both_lengths = (high - low + ends - starts).clip(1)
    return np.asarray((200 * shared / both_lengths).max(-1))


def score_span(item: Question, predicted: Span, metric: str) -> float:
    """F1 of a character span, in points: in words against the best gold answer, or in subwords against the first."""
    edges, answers = _units(item, metric)
    low, high = edges.touched(predicted)
    gold = [edges.touched(answer) for answer in answers]
    return float(_best_f1(np.array([low]), np.array([high]), np.array([gold]))[0])


def score_spans(
    items: Sequence[Question],
    first: Int[np.ndarray, "*run question"],
    last: Int[np.ndarray, "*run question"],
    metric: str,
) -> Float[np.ndarray, "*run question"]:
    """`score_span` of many predictions at once, each given as its first and last token."""
    most_answers = max(len(item.example.answers) for item in items)
    gold = np.zeros((len(items), most_answers, 2), int)

    # For each token, the first unit that it touches and the one after its last.
    lows = []
    highs = []
    for row, item in enumerate(items):
        edges, answers = _units(item, metric)
        lows.append(np.searchsorted(edges.ends, item.offsets[:, 0], "right"))
        highs.append(np.searchsorted(edges.starts, item.offsets[:, 1], "left"))
        gold[row, : len(answers)] = [edges.touched(answer) for answer in answers]

    first_tokens = np.cumsum([0, *(item.size for item in items)])[:-1]
    low = np.concatenate(lows)[first_tokens + first]
    high = np.concatenate(highs)[first_tokens + last]
    return _best_f1(low, high, gold)


@dataclass(frozen=True)
class Window:
    """The words from `first` up to `last`, counted from the sentence's start, its end, or the verb."""

    anchor: str
    first: int
    last: int

    def score(self, item: Question, metric: str) -> float:
        """The F1 of answering with this window."""
        words = word_spans(item.sentence)
        origin = _origin(item, self.anchor)
        chosen = words[max(0, origin + self.first) : max(0, origin + self.last)]
        return score_span(item, (chosen[0][0], chosen[-1][1]), metric) if chosen else 0.0


def _origin(item: Question, anchor: str) -> int:
    """The number of the word from which a window is counted."""
    example = item.example
    if anchor == "verb" and example.verb_span:
        return word_range(example.sentence, example.verb_span)[0]
    return len(word_spans(example.sentence)) if anchor == "end" else 0


def _fit_window(items: Sequence[Question], anchors: Sequence[str]) -> Window:
    """The window with the best word F1 against these questions' first answers."""
    firsts, lasts = np.array(np.triu_indices(2 * _REACH + 1, 1)) - _REACH  # every window within reach
    gold = np.array([word_range(item.sentence, item.example.answers[0]) for item in items])
    gold_start = gold[:, :1]
    gold_end = gold[:, 1:]
    length = np.array([len(word_spans(item.sentence)) for item in items])[:, None]

    candidates = []
    for anchor in anchors:
        origin = np.array([_origin(item, anchor) for item in items])[:, None]
        low = (origin + firsts).clip(0, length)
        high = (origin + lasts).clip(0, length)
        shared = (np.minimum(high, gold_end) - np.maximum(low, gold_start)).clip(0)
        half_f1 = (shared / (high - low + gold_end - gold_start).clip(1)).mean(0)
        best = half_f1.argmax()
        candidates.append((half_f1[best], Window(anchor, int(firsts[best]), int(lasts[best]))))

    _, window = max(candidates, key=lambda candidate: candidate[0])
    return window


def score_baselines(
    train: Sequence[Question], scored: Sequence[Question], metric: str
) -> dict[str, Float[np.ndarray, " question"]]:
    """Each rule's F1 on each scored question. Like a per-role probe, the rules are told the role.

    - whole sentence.
    - verb window: the 5 words before the verb for the role that is most often the subject, else the 8 after it. Where
      no subject is marked, that role is the Agent. It needs the predicates.
    - best position: the window from the verb, the start or the end that did best on the role's training questions.
    """
    has_verbs = all(item.example.verb_span for item in scored)
    by_rule = {"whole sentence": [score_span(item, (0, len(item.sentence)), metric) for item in scored]}
    if has_verbs:
        usual_subject = commonest_subject([item.example for item in train]) or "Agent"
        by_rule["verb window"] = [_verb_window(item.role == usual_subject).score(item, metric) for item in scored]

    windows = {}
    for role in {item.role for item in scored}:
        questions = [item for item in train if item.role == role] or list(train)
        questions = questions[:: 1 + len(questions) // _FIT_ON]
        anchors = ["start", "end"]
        if has_verbs and all(item.example.verb_span for item in questions):
            anchors.append("verb")
        windows[role] = _fit_window(questions, anchors)
    by_rule["best position"] = [windows[item.role].score(item, metric) for item in scored]

    return {name: np.array(values) for name, values in by_rule.items()}


def _verb_window(before: bool) -> Window:
    return Window("verb", -5, 0) if before else Window("verb", 1, 9)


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
        gold_start, gold_end = item.example.answers[0]
        overlaps = {}
        for number, (start, end) in phrases.items():
            shared = min(gold_end, end) - max(gold_start, start)
            if shared > 0:
                overlaps[number] = shared / (gold_end - gold_start + end - start)
        for wording in wordings:
            seen[item.role, *wording] += 1
            credit[item.role, *wording].update(overlaps)

    scores = []
    for item in scored:
        phrases, wordings = _phrases(item)
        keys = [(item.role, *wording) for wording in wordings]
        longest_trusted = next((key for key in keys if seen[key] >= _SEEN_ENOUGH), keys[-1])
        earned = credit[longest_trusted]
        best = max(phrases, key=lambda number: round(earned[number], 6), default=None)
        scores.append(0.0 if best is None else score_span(item, phrases[best], metric))
    return np.array(scores)


def _phrases(item: Question) -> tuple[dict[int, Span], list[tuple[str, ...]]]:
    """The stretches between function words, numbered outward from the verb, and the sentence's `_wordings`."""
    sentence = item.sentence
    verb_start, verb_end = item.example.verb_span or (0, 0)

    phrases: list[Span] = []
    before: list[str] = []
    after: list[str] = []
    for start, end in word_spans(sentence):
        if start < verb_end and end > verb_start:
            continue
        word = sentence[start:end].lower()
        side = before if end <= verb_start else after
        follows_phrase = bool(phrases) and not sentence[phrases[-1][1] : start].strip()

        if word in _LINKS:
            side.append(word)
        elif follows_phrase and word not in _ARTICLES:
            phrases[-1] = phrases[-1][0], end
        else:
            phrases.append((start, end))
            side.append("_")

    count_before = sum(end <= verb_start for _, end in phrases)
    numbered = {index - count_before: span for index, span in enumerate(phrases)}
    return numbered, _wordings(before, after)


def _wordings(before: list[str], after: list[str]) -> list[tuple[str, ...]]:
    """Descriptions of the function words before and after a verb, among which "_" stands for a phrase.

    They are ever shorter, for a wording that the training questions did not have.
    """
    voice = "passive" if _PASSIVE_AUXILIARIES.intersection(before[-2:]) else "active"
    return [
        (voice, *before[-4:], "|", *after[:3]),
        (voice, *before[-3:], "|", *after[:2]),
        (voice, *before[-2:], "|", *after[:1]),
        (voice, *after[:1]),
        (voice,),
        (),
    ]
