"""An example's value in a column, whether the column is one of ours or the user's own.

Crossing role with grammatical function: which questions fall in which of the four cells.

Filling in what a corpus leaves out: the verb from an English question, or the question from the verb.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from srl_interp.data.corpus import Example, Span
from srl_interp.data.tables import column_key
from srl_interp.data.words import word_spans
from srl_interp.errors import DataError

_OWN = ("role", "voice", "item", "predicate", "question", "raw_role")


def column_value(example: Example, column: str) -> Any:
    """The example's value, or None. The column's name may be spelled as loosely as in a file."""
    key = column_key(column)
    given = next((value for name, value in example.extra.items() if column_key(name) == key), None)
    return next((getattr(example, name) for name in _OWN if column_key(name) == key), given)


def filled_columns(examples: Iterable[Example]) -> list[str]:
    """The columns in which some example has a value."""
    cells = ((*((name, getattr(e, name)) for name in _OWN), *e.extra.items()) for e in examples)
    return list(dict.fromkeys(name for row in cells for name, value in row if value is not None))


SUBJECT, ELSEWHERE = FUNCTIONS = ("subject", "elsewhere")
_FUNCTION_NAMES = {
    SUBJECT: "subject subj sbj su s nsubj csubj nsubjpass nsubj:pass csubjpass csubj:pass passivesubject",
    ELSEWHERE: """elsewhere other nonsubject nonsubj notsubject object obj o do dobj directobject io iobj indirectobject
        oblique obl obl:agent nmod nmod:agent pobj byphrase byobject prepositionalobject adjunct complement""",
}
_FUNCTION_OF = {name: function for function, names in _FUNCTION_NAMES.items() for name in names.split()}
_SUBJECT_IN = dict.fromkeys("active act a nonpassive notpassive causative transitive unergative".split(), "Agent")
_SUBJECT_IN |= dict.fromkeys(
    "passive pass p getpassive longpassive shortpassive inchoative unaccusative".split(), "Theme"
)
"""A voice or a construction → the role that its subject has."""
_RIVALS = {"Agent": "Theme", "Theme": "Agent"}


def named_function(value: object) -> str:
    """The function that a value of the column `function` names. Whole values count, and an unknown one is refused."""
    if (function := _FUNCTION_OF.get(column_key(value))) is None:
        raise DataError(
            f"The column function has the values {value!r:.200}, which do not say whether the answer is the subject. "
            "Write subject, or one of non-subject, object, oblique and elsewhere; or rename the column."
        )
    return function


def _subject_in(wording: object) -> str | None:
    """The subject's role in a voice or a construction, such as "passive cleft". It is None if the name does not say."""
    words = re.split(r"[\s_/,-]+", str(wording).casefold())
    if (whole := _SUBJECT_IN.get(column_key(wording))) or {"non", "not", "no", "un"} & set(words):
        return whole
    roles = {_SUBJECT_IN[word] for word in words if word in _SUBJECT_IN and len(word) > 1}
    return roles.pop() if len(roles) == 1 else None


def function_of(example: Example) -> str | None:
    """Whether the answer is its verb's subject, from the column `function`, else `voice`, else `construction`."""
    if (function := column_value(example, "function")) is not None:
        return named_function(function)
    # QA-SRL records the voice of the question, which need not be that of the sentence.
    wording = (example.role_source == "given" and example.voice) or column_value(example, "construction")
    if wording is None or example.role not in _RIVALS or (subject := _subject_in(wording)) is None:
        return None
    # In "she was given a book" the Theme follows the verb, and is no subject.
    follows = example.verb_span is not None and example.answers[0][0] > example.verb_span[0]
    return SUBJECT if example.role == subject and not (follows and subject == "Theme") else ELSEWHERE


def check_functions(examples: Iterable[Example]) -> list[str]:
    """Refuse unknown values of the column `function`. Gives a note on voices and constructions that say nothing."""
    functions, wordings = set(), set()
    for example in examples:
        if (function := column_value(example, "function")) is not None:
            functions.add(str(function))
        elif example.role in _RIVALS and example.role_source == "given" and not function_of(example):
            wordings.add(example.voice or column_value(example, "construction"))
    if unknown := sorted(name for name in functions if column_key(name) not in _FUNCTION_OF):
        named_function(", ".join(unknown[:12]))
    listed = ", ".join(sorted(map(str, wordings - {None}))[:12])
    note = "These voices or constructions do not say which role is the subject, so their questions are in no cell"
    return [f"{note}: {listed}. Add a column function."] if listed else []


@dataclass(frozen=True)
class Crossing:
    """A role and its nearest rival: the role that it would be taken for by anything that reads only position."""

    role: str
    rival: str

    @property
    def cells(self) -> list[tuple[str, str]]:
        """Each of the two roles in each function, the role's own first."""
        return [(role, function) for role in (self.role, self.rival) for function in FUNCTIONS]

    def cell_of(self, example: Example) -> tuple[str, str] | None:
        """The example's role and function. With a column `rival`, only nouns that could be either role count."""
        other = {self.role: self.rival, self.rival: self.role}.get(example.role)
        if other is None or example.extra.get("rival", other) != other or not (function := function_of(example)):
            return None
        return example.role, function


def _casts(examples: Iterable[Example]) -> list[list[tuple[int, Example, str]]]:
    """Each verb's examples, with their indices and functions. Those of unknown function are left out."""
    casts = defaultdict(list)
    for index, example in enumerate(examples):
        with suppress(DataError):  # `check_functions` refuses it, under the protocol that uses functions
            if function := function_of(example):
                casts[example.sentence, example.verb_span].append((index, example, function))
    return list(casts.values())


def find_rival_roles(examples: Iterable[Example]) -> dict[str, str]:
    """Role → its rival: the role with which it most often trades the place of subject, as the Agent with the Theme.

    A role that is never a subject, such as Time, has none.
    """
    beside_subject = Counter[tuple[str, str]]()
    for cast in _casts(examples):
        subjects = {example.role for _, example, function in cast if function == SUBJECT}
        others = {example.role for _, example, function in cast if function == ELSEWHERE}
        # A column `rival` says which of a verb's phrases could have traded places.
        named = {example.role: example.extra["rival"] for _, example, _ in cast if "rival" in example.extra}
        beside_subject.update(
            (subject, other)
            for subject in subjects
            for other in others - {subject}
            if named.get(subject, other) == other
        )

    trades = {pair: min(count, beside_subject[pair[::-1]]) for pair, count in beside_subject.items()}
    rivals: dict[str, str] = {}
    for role, rival in sorted(trades, key=lambda pair: (-trades[pair], -beside_subject[pair], pair)):
        if trades[role, rival]:
            rivals.setdefault(role, rival)
    return rivals


def find_crossing(examples: Sequence[Example], role: str, least: int, rival: str | None = None) -> Crossing | None:
    """The role's crossing in these examples, if each cell has at least `least` of them.

    Without a known `rival`, as where a sentence has a row for only one of its roles, each other role is tried.
    """
    commonest = [name for name, _ in Counter(sorted(example.role for example in examples)).most_common()]
    for other in [rival] if rival else sorted(commonest, key=lambda name: name != _RIVALS.get(role)):
        crossing = Crossing(role, other)
        counts = Counter(map(crossing.cell_of, examples))
        if other != role and all(counts[cell] >= least for cell in crossing.cells):
            return crossing
    return None


def find_rivals(examples: Sequence[Example], rival_roles: Mapping[str, str]) -> list[Span | None]:
    """For each example, the phrase that it could be mistaken for: that of its rival role, with the same verb."""
    rivals: list[Span | None] = [None] * len(examples)
    for cast in _casts(examples):
        for index, example, _ in cast:
            rival = example.extra.get("rival", rival_roles.get(example.role))
            spans = {other.answers[0] for _, other, _ in cast if other.role == rival} - {example.answers[0]}
            if len(spans) == 1:
                rivals[index] = spans.pop()
    return rivals


def find_other_phrases(examples: Sequence[Example]) -> list[list[Span]]:
    """For each example, the phrases that have another role toward the same verb."""
    phrases: list[list[Span]] = [[] for _ in examples]
    for cast in _casts(examples):
        for index, example, _ in cast:
            spans = {other.answers[0] for _, other, _ in cast if other.role != example.role}
            phrases[index] = sorted(spans - set(example.answers))
    return phrases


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
