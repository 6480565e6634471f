"""A corpus and its examples. An example is a sentence with one phrase that has a role toward one verb."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from srl_interp.errors import DataError, OptionError, check_choice, suggest
from srl_interp.support.values import FrozenDict, digest

Span = tuple[int, int]
"""Character offsets, end exclusive."""

SPLITS = ("train", "dev", "test")
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "dev": "dev",
    "development": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
}
"""A name that people give a split → ours."""

ROLES = ("Agent", "Theme", "Other", "Location", "Time", "Manner", "Cause", "Direction")
UNKNOWN = "Unknown"
_ROLE_NAMES = {role.casefold(): role for role in (*ROLES, UNKNOWN)} | {"patient": "Theme"}
_FAMILIAR_ROLES = frozenset(
    """agent theme patient experiencer stimulus recipient beneficiary benefactive instrument goal source causer actor
    undergoer location time manner cause direction""".split()
)
_PROPBANK_LABEL = re.compile(
    r"(?:[RC]-)?A(?:RG)?(?:(?P<number>[0-6A])(?:-\w+)?|M-(?P<modifier>[A-Z]{3}))", re.IGNORECASE
)
_PROPBANK_NUMBERS = {"0": "Agent", "1": "Theme"}
_PROPBANK_MODIFIERS = {"LOC": "Location", "TMP": "Time", "MNR": "Manner", "CAU": "Cause", "DIR": "Direction"}


def find_split(name: str) -> str:
    """Our name for a split, such as "dev" for "validation"."""
    name = SPLIT_NAMES.get(str(name).casefold(), name)
    check_choice("split", name, SPLITS)
    return name


@lru_cache(maxsize=1024)
def canonical_role(name: str) -> str:
    """Our name for a known role or a PropBank label. Any other name is a user's own role, and is kept."""
    name = name.strip()
    label = _PROPBANK_LABEL.fullmatch(name)
    if label is None:
        return _ROLE_NAMES.get(name.casefold(), name)
    if label["modifier"]:
        return _PROPBANK_MODIFIERS.get(label["modifier"].upper(), "Other")
    return _PROPBANK_NUMBERS.get(label["number"], "Other")


def own_role(name: str) -> str:
    """A role under the user's own name for it. Only a familiar one has its letter case set, as in "Experiencer"."""
    name = name.strip()
    return name.capitalize() if name.casefold() in _FAMILIAR_ROLES else name


def is_familiar_role(name: str) -> bool:
    """Whether linguists use this name for a role, or it is a PropBank label."""
    return name.strip().casefold() in _FAMILIAR_ROLES or bool(_PROPBANK_LABEL.fullmatch(name.strip()))


def match_role(name: str, roles: Iterable[str]) -> str | None:
    """The role that has this name in any letter case, or else the one for which it is another name, such as ARG0."""
    spellings = {role.casefold(): role for role in roles}
    canonical = canonical_role(name)
    for wanted in (name.strip(), canonical):
        if wanted.casefold() in spellings:
            return spellings[wanted.casefold()]
    alike = [role for role in spellings.values() if canonical_role(role) == canonical]
    return alike[0] if len(alike) == 1 and canonical != "Other" else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    """A question about a sentence. The first answer is the training target.

    Examples:
        >>> si.Example(sentence="Ann left", question="Who?", answers=((0, 3),), role="Agent", sentence_id="1").answer
        'Ann'
    """

    sentence: str
    question: str
    answers: tuple[Span, ...]
    role: str
    sentence_id: str
    predicate: str | None = None
    predicate_span: Span | None = None
    voice: str | None = None
    raw_role: str | None = None
    """The label before it was collapsed, such as ARG2."""
    role_source: str = "given"
    item: str | None = None
    split: str | None = None
    """The split that its source gave it. One that `load_data` makes is not written here."""
    extra: Mapping[str, Any] = field(default=FrozenDict())
    origin: tuple[str, int] = field(default=("", 0), compare=False, repr=False)
    """The file and line that it came from."""
    implied_predicate: Span | None = field(default=None, compare=False, repr=False)
    """The verb that the question is about, where no predicate was given and a protocol has looked for one."""

    @property
    def verb_span(self) -> Span | None:
        """The predicate's place, as it was given or as the question implies it."""
        return self.predicate_span or self.implied_predicate

    @property
    def answer(self) -> str:
        """The text of the first answer."""
        start, end = self.answers[0]
        return self.sentence[start:end]

    @property
    def id(self) -> str:
        """A hash of the text and spans, so that a label or a score cannot attach to another question."""
        return digest(self.sentence, self.question, self.answers[0], self.predicate_span)[:12]

    @property
    def unit(self) -> str:
        """What is sampled, split and resampled as a whole: the item, else the sentence."""
        return self.item if self.item is not None else self.sentence


def roles_by_frequency(examples: Iterable[Example]) -> tuple[str, ...]:
    """The roles, commonest first. Ties are broken by the text, so neither names nor the order of rows count."""
    in_order = sorted(examples, key=lambda example: (example.sentence, example.answers, example.verb_span or ()))
    counts = Counter(example.role for example in in_order)
    return tuple(role for role, _ in counts.most_common())


def respell_roles(examples: Iterable[Example], known: Sequence[str] = ()) -> tuple[Example, ...]:
    """The examples with each role in one spelling: that of `known`, or else that in which it first comes."""
    examples = tuple(examples)
    names = {example.role.casefold() for example in examples}
    matches = {name: match_role(name, known) for name in names}
    # Two roles that the examples tell apart, such as Patient and Theme, stay apart.
    uses = Counter(matches.values())
    spellings = {
        name: match for name, match in matches.items() if match and (uses[match] == 1 or match.casefold() == name)
    }

    respelled = []
    for example in examples:
        role = spellings.setdefault(example.role.casefold(), example.role)
        respelled.append(example if role == example.role else replace(example, role=role))
    return tuple(respelled)


def with_user_columns(row: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """A row of a result, then the user's own columns. One whose name is taken gets the prefix `user_`."""
    joined = dict(row)
    for name, value in extra.items():
        joined[f"user_{name}" if name in row else name] = value
    return joined


def example_row(example: Example, measures: Mapping[str, Any]) -> dict[str, Any]:
    """An example's row in a result: its own columns, then the measures, then the user's columns."""
    names = ("id", "sentence_id", "item", "sentence", "question", "answer", "role", "predicate", "voice")
    own = {name: getattr(example, name) for name in names}
    return with_user_columns({**own, **measures}, example.extra)


@dataclass(frozen=True, slots=True)
class Skip:
    """A row that was left out, and why."""

    reason: str
    file: str
    line: int


def count_skips(skips: Iterable[Skip]) -> Mapping[str, int]:
    """Reason → number of rows left out."""
    return FrozenDict(Counter(skip.reason for skip in skips))


@dataclass(frozen=True, slots=True)
class Note:
    """A reader's warning about a whole file."""

    text: str


@dataclass(frozen=True, kw_only=True, repr=False)
class Corpus:
    """Questions in three splits.

    Attributes:
        skips: The rows that were left out, each with its reason and line.
        labels: Where the roles came from.
        split_given: False where `load_data` made the split itself.
        published: The hash that a named corpus had as it was loaded. It is None for a user's own.
        notes: Warnings about how it was read, which every result repeats.
        reading: The options that it was read with.

    Examples:
        >>> corpus = si.load_data("minimal-pairs")
        >>> len(corpus.dev), corpus.find_role("arg1")
        (804, 'Theme')
    """

    name: str
    train: tuple[Example, ...] = ()
    dev: tuple[Example, ...] = ()
    test: tuple[Example, ...] = ()
    skips: tuple[Skip, ...] = ()
    labels: str = "given"
    split_given: bool = True
    published: str | None = None
    notes: tuple[str, ...] = ()
    reading: Mapping[str, Any] = field(default=FrozenDict(), compare=False)

    @property
    def examples(self) -> tuple[Example, ...]:
        """The examples of all three splits."""
        return (*self.train, *self.dev, *self.test)

    @property
    def skipped(self) -> Mapping[str, int]:
        """Reason → number of rows left out. `skips` has their files and lines."""
        return count_skips(self.skips)

    @cached_property
    def roles(self) -> tuple[str, ...]:
        """The roles, commonest first."""
        return roles_by_frequency(self.examples)

    @cached_property
    def hash(self) -> str:
        """A hash of all that training depends on: each split's texts, spans, roles and items."""
        split_hashes = []
        for name in SPLITS:
            rows = [(example.id, example.answers, example.role, example.item) for example in self.split(name)]
            split_hashes.append(digest(*rows))
        return digest(*split_hashes)[:16]

    @cached_property
    def columns_hash(self) -> str:
        """A hash of what `hash` leaves out, since training does not depend on it: the voice and the user's columns."""
        rows = [(example.voice, example.sentence_id, example.raw_role, example.extra) for example in self.examples]
        return digest(rows)[:16]

    def describe(self) -> dict[str, Any]:
        """What a result's settings say of the corpus."""
        about: dict[str, Any] = {
            "name": self.name,
            "hash": self.hash,
            "labels": self.labels,
            "columns_hash": self.columns_hash,
        }
        if self.reading:
            about["reading"] = self.reading
        return about

    def split(self, name: str) -> tuple[Example, ...]:
        """The examples of one split."""
        examples: tuple[Example, ...] = getattr(self, find_split(name))
        return examples

    def filled_split(self, name: str) -> tuple[Example, ...]:
        """The examples of one split, which must have some."""
        if not self.split(name):
            sizes = ", ".join(f"{split} {len(self.split(split))}" for split in SPLITS)
            raise DataError(
                f"{self.name} has no {name} questions ({sizes}). Add some, choose another split=, "
                "or pass this corpus as score_on= and fit on another."
            )
        return self.split(name)

    def find_role(self, name: str) -> str:
        """This corpus's spelling of a role, given in any letter case or by its PropBank name."""
        if not isinstance(name, str):
            raise OptionError(f"A role is a name such as 'Agent', not {name!r}.")
        if role := match_role(name, self.roles):
            return role
        raise OptionError(f"{self.name} has no questions with the role {name!r}. {suggest(name, self.roles)}")

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(self.split(name))}" for name in SPLITS)
        return f"Corpus({self.name!r}, labels={self.labels!r}, {sizes}, skipped={len(self.skips)})"
