"""Filling in what a corpus leaves out: the verb from an English question, or the question from the verb."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from srl_interp.data.examples import Example, Span
from srl_interp.data.spans import word_spans

_AUXILIARIES = frozenset("be do have get will would can could may might shall should must".split())
_DETERMINERS = frozenset("the a an this these those some my your his its our their which".split())


@lru_cache(maxsize=16384)
def _lemmas(word: str) -> frozenset[str]:
    import lemminflect

    return frozenset(lemminflect.getAllLemmas(word, upos="VERB").get("VERB", ()))


def _verbs(text: str) -> Iterator[tuple[Span, str]]:
    """The words that can be a main verb where they stand."""
    spans = word_spans(text)
    words = [text[slice(*span)].lower() for span in spans]
    for span, word, before in zip(spans, words, ["", *words], strict=False):
        if _lemmas(word) - _AUXILIARIES and word not in _AUXILIARIES and before not in _DETERMINERS:
            yield span, word


def with_implied_predicate(example: Example) -> Example:
    """The example with the place of its question's verb, if exactly one word of the sentence can be that."""
    if example.predicate_span:
        return example
    asked, (start, end) = {lemma for _, word in _verbs(example.question) for lemma in _lemmas(word)}, example.answers[0]
    found = [(span, word) for span, word in _verbs(example.sentence) if _lemmas(word) & asked]
    found = [(span, word) for span, word in found if span[1] <= start or span[0] >= end]
    if len({_lemmas(word) for _, word in found}) == len(found) > 1:
        # "Who praised the old nurse?" shares two words that can be verbs, but only one is inflected as a verb.
        found = [(span, word) for span, word in found if word not in _lemmas(word) and not word.endswith("s")]
    return replace(example, implied_predicate=found[0][0]) if len(found) == 1 else example


def with_question(example: Example) -> Example:
    """The example with a question made from its role and its verb, if it has a verb and no question of its own."""
    if example.question or not example.predicate:
        return example
    return replace(example, question=f'What is the {example.role} of "{example.predicate}"?')
