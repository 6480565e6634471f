"""What an example says beyond its answer: its columns, its verb, its grammatical function and its rival.

A model that only finds the subject would get most Agents right. So a study *crosses* role with function: it scores a
role and its *rival*, such as the Agent and the Theme, each as the subject and elsewhere. That makes four *cells*.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from srl_interp.data.corpus import Example, Span, canonical_role, roles_by_frequency
from srl_interp.data.tables import column_key
from srl_interp.data.words import word_spans
from srl_interp.errors import DataError

# Columns

_OWN_COLUMNS = ("role", "voice", "item", "predicate", "question", "raw_role")


def column_value(example: Example, column: str) -> Any:
    """The example's value in one of our columns or the user's, or None. The name may be as loose as in a file."""
    key = column_key(column)
    for name in _OWN_COLUMNS:
        if column_key(name) == key:
            return getattr(example, name)
    for name, value in example.extra.items():
        if column_key(name) == key:
            return value
    return example.predicate if key == "verb" else None


def filled_columns(examples: Iterable[Example]) -> list[str]:
    """The columns in which some example has a value."""
    names = []
    for example in examples:
        names += [name for name in _OWN_COLUMNS if getattr(example, name) is not None]
        names += [name for name, value in example.extra.items() if value is not None]
    return list(dict.fromkeys(names))


# The verb and the question, each of which a corpus may leave to be inferred from the other

_AUXILIARIES = frozenset("be do have get will would can could may might shall should must".split())
_DETERMINERS = frozenset("the a an this these those some my your his its our their which".split())


@lru_cache(maxsize=16384)
def _verb_lemmas(word: str) -> frozenset[str]:
    import lemminflect

    return frozenset(lemminflect.getAllLemmas(word, upos="VERB").get("VERB", ()))


def possible_verbs(text: str) -> Iterator[tuple[Span, str]]:
    """The words of an English text that can be a main verb where they stand, in lower case."""
    previous = ""
    for start, end in word_spans(text):
        word = text[start:end].lower()
        if _verb_lemmas(word) - _AUXILIARIES and word not in _AUXILIARIES and previous not in _DETERMINERS:
            yield (start, end), word
        previous = word


def is_inflected(word: str) -> bool:
    """Whether an English verb is in another form than the dictionary's."""
    return word not in _verb_lemmas(word)


def find_inflections(sentence: str, verb: str) -> list[Span]:
    """The words that are a form of an English verb, as "feared" is of "fear", and "appeals" of "appeal to"."""
    lemma, _, _ = verb.lower().removeprefix("to ").partition(" ")
    return [span for span, word in possible_verbs(sentence) if lemma in _verb_lemmas(word) - _AUXILIARIES]


def with_implied_predicate(example: Example) -> Example:
    """The example with the place of its question's verb, if exactly one word of the sentence can be that."""
    if example.predicate_span:
        return example
    asked = {lemma for _, word in possible_verbs(example.question) for lemma in _verb_lemmas(word)}
    answer_start, answer_end = example.answers[0]

    candidates = []
    for (start, end), word in possible_verbs(example.sentence):
        is_outside_answer = end <= answer_start or start >= answer_end
        if is_outside_answer and _verb_lemmas(word) & asked:
            candidates.append(((start, end), word))

    are_different_verbs = len({_verb_lemmas(word) for _, word in candidates}) == len(candidates)
    if len(candidates) > 1 and are_different_verbs:
        # "Who praised the old nurse?" shares two words that can be verbs, but only one is inflected as a verb.
        candidates = [(span, word) for span, word in candidates if is_inflected(word) and not word.endswith("s")]

    if len(candidates) != 1:
        return example
    return replace(example, implied_predicate=candidates[0][0])


def with_question(example: Example) -> Example:
    """The example with a question made from its role and its verb, if it has a verb and no question of its own."""
    if example.question or not example.predicate:
        return example
    return replace(example, question=f'What is the {example.role} of "{example.predicate}"?')


# Grammatical function

SUBJECT = "subject"
ELSEWHERE = "elsewhere"
FUNCTIONS = (SUBJECT, ELSEWHERE)

_FUNCTION_NAMES = {
    SUBJECT: "subject subj sbj su s nsubj csubj nsubjpass nsubj:pass csubjpass csubj:pass passivesubject",
    ELSEWHERE: """elsewhere other nonsubject nonsubj notsubject object obj o do dobj directobject io iobj indirectobject
        oblique obl obl:agent nmod nmod:agent pobj byphrase byobject prepositionalobject adjunct complement""",
}
_FUNCTION_OF = {name: function for function, names in _FUNCTION_NAMES.items() for name in names.split()}

_CONSTRUCTION_NAMES = {
    "Agent": "active act a nonpassive notpassive causative transitive unergative",
    "Theme": "passive pass p getpassive longpassive shortpassive inchoative unaccusative",
}
_SUBJECT_ROLE_OF = {name: role for role, names in _CONSTRUCTION_NAMES.items() for name in names.split()}
"""A voice or a construction → the role that its subject has."""
_NEGATIONS = {"non", "not", "no", "un"}
_MOST_LISTED = 12


def _unknown_function_error(values: object) -> DataError:
    return DataError(
        f"The column function has the values {values!r:.200}, which do not say whether the answer is the subject. "
        "Write subject, or one of non-subject, object, oblique and elsewhere; or rename the column."
    )


def named_function(value: object) -> str:
    """The function that a value of the column `function` names. Whole values count, and an unknown one is refused."""
    function = _FUNCTION_OF.get(column_key(value))
    if function is None:
        raise _unknown_function_error(value)
    return function


def _subject_role(construction: object) -> str | None:
    """The subject's role in a voice or a construction, such as "passive cleft". It is None if the name does not say."""
    if role := _SUBJECT_ROLE_OF.get(column_key(construction)):
        return role
    words = re.split(r"[\s_/,-]+", str(construction).casefold())
    if _NEGATIONS.intersection(words):
        return None
    # Inside a longer name, "a" and "p" do not stand for a voice.
    roles = {_SUBJECT_ROLE_OF[word] for word in words if word in _SUBJECT_ROLE_OF and len(word) > 1}
    return roles.pop() if len(roles) == 1 else None


def function_of(example: Example) -> str | None:
    """Whether the answer is its verb's subject, from the column `function`, else `voice`, else `construction`."""
    function = column_value(example, "function")
    if function is not None:
        return named_function(function)
    role = canonical_role(example.role)
    if role not in _CONSTRUCTION_NAMES:
        return None

    # QA-SRL records the voice of the question, which need not be that of the sentence.
    if example.voice and example.role_source == "given":
        subject_role = _subject_role(example.voice)
    else:
        subject_role = _subject_role(column_value(example, "construction") or "")
    if subject_role is None:
        return None
    if role != subject_role:
        return ELSEWHERE

    # In "she was given a book" the Theme follows the verb, and is no subject.
    follows_verb = example.verb_span is not None and example.answers[0][0] > example.verb_span[0]
    if role == "Theme" and follows_verb:
        return ELSEWHERE
    return SUBJECT


def marks_subjects(examples: Iterable[Example]) -> bool:
    """Whether the data itself says which phrases are subjects, so that the names of its roles need not."""
    return any(column_value(example, "function") is not None for example in examples)


def commonest_subject(examples: Sequence[Example]) -> str | None:
    """The role that is most often marked as the subject, or None if no phrase is."""
    subjects = [
        example for example in examples if _FUNCTION_OF.get(column_key(column_value(example, "function"))) == SUBJECT
    ]
    return roles_by_frequency(subjects)[0] if subjects else None


def check_functions(examples: Iterable[Example]) -> list[str]:
    """Refuse unknown values of the column `function`. Gives a note on voices and constructions that say nothing."""
    functions = set()
    unclear = set()
    for example in examples:
        function = column_value(example, "function")
        goes_by_voice = canonical_role(example.role) in _CONSTRUCTION_NAMES and example.role_source == "given"
        if function is not None:
            functions.add(str(function))
        elif goes_by_voice and not function_of(example):
            unclear.add(example.voice or column_value(example, "construction"))
    unclear.discard(None)

    unknown = sorted(name for name in functions if column_key(name) not in _FUNCTION_OF)
    if unknown:
        raise _unknown_function_error(", ".join(unknown[:_MOST_LISTED]))

    listed = ", ".join(sorted(map(str, unclear))[:_MOST_LISTED])
    if not listed:
        return []
    return [
        "These voices or constructions do not say which role is the subject, so their questions are in no cell: "
        f"{listed}. Add a column function."
    ]


# Rivals and cells


@dataclass(frozen=True)
class Crossing:
    """A role and its rival: the role that it would be taken for by anything that reads only position."""

    role: str
    rival: str

    @property
    def cells(self) -> list[tuple[str, str]]:
        """Each of the two roles in each function, the role's own first."""
        return [(role, function) for role in (self.role, self.rival) for function in FUNCTIONS]

    def cell_of(self, example: Example) -> tuple[str, str] | None:
        """The example's role and function. With a column `rival`, only nouns that could be either role count."""
        if example.role not in (self.role, self.rival):
            return None
        other_role = self.rival if example.role == self.role else self.role
        if example.extra.get("rival", other_role) != other_role:
            return None
        function = function_of(example)
        if function is None:
            return None
        return example.role, function


def find_crossing(examples: Sequence[Example], role: str, least: int, rival: str | None = None) -> Crossing | None:
    """The role's crossing in these examples, if each cell has at least `least` of them.

    Without a known `rival`, as where a sentence has a row for only one of its roles, each other role is tried, the
    commonest first.
    """
    candidates = (rival,) if rival else roles_by_frequency(examples)
    for candidate in candidates:
        crossing = Crossing(role, candidate)
        sizes = Counter(map(crossing.cell_of, examples))
        if candidate != role and all(sizes[cell] >= least for cell in crossing.cells):
            return crossing
    return None


class _Argument(NamedTuple):
    """One of a verb's phrases. `place` is its example's index."""

    place: int
    example: Example
    function: str


def _arguments_by_verb(examples: Iterable[Example]) -> list[list[_Argument]]:
    """The phrases of each verb of each sentence. Those of unknown function are left out."""
    by_verb = defaultdict(list)
    for place, example in enumerate(examples):
        try:
            function = function_of(example)
        except DataError:
            continue  # `check_functions` refuses it, under the protocol that uses functions
        if function:
            by_verb[example.sentence, example.verb_span].append(_Argument(place, example, function))
    return list(by_verb.values())


def _count_beside_subject(examples: Iterable[Example]) -> Counter[tuple[str, str]]:
    """Two roles → how many verbs have the first as their subject and the second elsewhere."""
    counts = Counter[tuple[str, str]]()
    for arguments in _arguments_by_verb(examples):
        subjects = {example.role for _, example, function in arguments if function == SUBJECT}
        others = {example.role for _, example, function in arguments if function == ELSEWHERE}
        # A column `rival` says which of a verb's phrases could have traded places.
        named_rivals = {example.role: example.extra["rival"] for _, example, _ in arguments if "rival" in example.extra}
        for subject in subjects:
            for other in others - {subject}:
                if named_rivals.get(subject, other) == other:
                    counts[subject, other] += 1
    return counts


def find_rival_roles(examples: Sequence[Example]) -> dict[str, str]:
    """Role → its rival: the role with which it most often trades the place of subject, as the Agent with the Theme.

    A role that is never a subject, such as Time, has none.
    """
    counts = _count_beside_subject(examples)
    trades = {(role, other): min(count, counts[other, role]) for (role, other), count in counts.items()}
    rank = {role: place for place, role in enumerate(roles_by_frequency(examples))}

    rivals: dict[str, str] = {}
    for role, rival in sorted(trades, key=lambda pair: (-trades[pair], -counts[pair], rank[pair[1]])):
        if trades[role, rival]:
            rivals.setdefault(role, rival)
    return rivals


def find_rivals(examples: Sequence[Example], rival_roles: Mapping[str, str]) -> list[Span | None]:
    """For each example, the phrase that it could be mistaken for: that of its rival role, with the same verb."""
    rivals: list[Span | None] = [None] * len(examples)
    for arguments in _arguments_by_verb(examples):
        for place, example, _ in arguments:
            rival_role = example.extra.get("rival", rival_roles.get(example.role))
            spans = {other.answers[0] for _, other, _ in arguments if other.role == rival_role}
            spans.discard(example.answers[0])
            if len(spans) == 1:
                rivals[place] = spans.pop()
    return rivals


def find_other_phrases(examples: Sequence[Example]) -> list[list[Span]]:
    """For each example, the phrases that have another role toward the same verb."""
    phrases: list[list[Span]] = [[] for _ in examples]
    for arguments in _arguments_by_verb(examples):
        for place, example, _ in arguments:
            spans = {other.answers[0] for _, other, _ in arguments if other.role != example.role}
            phrases[place] = sorted(spans - set(example.answers))
    return phrases
