"""Role names, and the role that a QA-SRL question's form implies.

Questions, and the corpus that holds them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from srl_interp.errors import DataError, OptionError, check_choice, suggest
from srl_interp.support.values import FrozenDict, digest

ROLES = ("Agent", "Theme", "Other", "Location", "Time", "Manner", "Cause", "Direction")
UNKNOWN = "Unknown"
ODD_QUESTION = "not a QA-SRL question word"

_MODIFIERS = {"LOC": "Location", "TMP": "Time", "MNR": "Manner", "CAU": "Cause", "DIR": "Direction"}
_NAMES = {role.casefold(): role for role in (*ROLES, UNKNOWN)} | {"patient": "Theme"}
_PROPBANK = re.compile(r"(?:[RC]-)?A(?:RG)?(?:(?P<number>[0-6A])(?:-\w+)?|M-(?P<modifier>[A-Z]{3}))", re.IGNORECASE)
_ADJUNCTS = {"when": "Time", "where": "Location", "how": "Manner", "why": "Cause"}
_BE = {"be", "been", "being", "am", "is", "are", "was", "were"}


def canonical_role(name: str) -> str:
    """Collapse a known role or a PropBank label. Any other name is a user's own role, and is kept."""
    name = name.strip()
    if match := _PROPBANK.fullmatch(name):
        if match["modifier"]:
            return _MODIFIERS.get(match["modifier"].upper(), "Other")
        return {"0": "Agent", "1": "Theme"}.get(match["number"], "Other")
    return _NAMES.get(name.casefold(), name)


@dataclass(frozen=True)
class Slots:
    """The seven slots of a QA-SRL question. An empty slot is an empty string."""

    wh: str
    aux: str
    subject: str
    verb: str
    object: str
    preposition: str
    second_object: str

    @classmethod
    def parse(cls, *slots: str) -> "Slots":
        return cls(*("" if slot.strip() == "_" else slot.strip().lower() for slot in slots))

    @property
    def question(self) -> str:
        text = " ".join(slot for slot in vars(self).values() if slot).replace(" n't", "n't")
        return f"{text[:1].upper()}{text[1:]}?"

    @property
    def known(self) -> bool:
        """Whether the question word is one of QA-SRL's. Any other would be taken for Other without a sign."""
        return self.wh in (*_ADJUNCTS, "who", "what", "how much", "how long")

    @property
    def looks_passive(self) -> bool:
        """A form of *be* before a verb that is not an -ing form."""
        *helpers, verb = [*self.aux.replace("n't", "").split(), *(self.verb or "_").split()]
        return bool(_BE.intersection(helpers)) and not verb.endswith("ing")

    def role(self, passive: bool) -> str:
        if self.wh in _ADJUNCTS:
            return _ADJUNCTS[self.wh]
        if self.wh not in ("who", "what"):
            return "Other"
        if not self.subject:
            return "Theme" if passive else "Agent"
        stranded = bool(self.preposition) and not self.second_object
        if passive:
            return "Agent" if stranded and self.preposition == "by" else "Other"
        return "Other" if self.object or stranded else "Theme"


Span = tuple[int, int]
"""Character offsets, end exclusive."""

SPLITS = ("train", "dev", "test")
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("dev", "development", "val", "valid", "validation"), "dev"
)


def find_split(name: str) -> str:
    """Our name for a split, such as "dev" for "validation"."""
    name = SPLIT_NAMES.get(str(name).casefold(), name)
    check_choice("split", name, SPLITS)
    return name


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
        return self.sentence[slice(*self.answers[0])]

    @property
    def id(self) -> str:
        """A hash of the text and spans, so that a label or a score cannot attach to another question."""
        return digest(self.sentence, self.question, self.answers[0], self.predicate_span)[:12]

    @property
    def unit(self) -> str:
        """What is sampled, split and resampled as a whole: the item, else the sentence."""
        return self.item if self.item is not None else self.sentence


@dataclass(frozen=True, slots=True)
class Skip:
    """A row that was left out, and why."""

    reason: str
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class Note:
    """A reader's doubt about a whole file."""

    text: str


def with_user_columns(row: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """A row of a result, then the user's own columns under names that do not clash."""
    return {**row, **{f"user_{name}" if name in row else name: value for name, value in extra.items()}}


def example_row(example: Example, measures: Mapping[str, Any]) -> dict[str, Any]:
    """A question's columns, then the measures, then the user's columns."""
    names = ("id", "sentence_id", "item", "sentence", "question", "answer", "role", "predicate", "voice")
    return with_user_columns({**{name: getattr(example, name) for name in names}, **measures}, example.extra)


def respell_roles(examples: Iterable[Example], known: Iterable[str] = ()) -> tuple[Example, ...]:
    """ "experiencer" and "Experiencer" are one role. It is spelled as in `known`, or else as it first comes."""
    spellings = {role.casefold(): role for role in known}
    spelled = ((example, spellings.setdefault(example.role.casefold(), example.role)) for example in examples)
    return tuple(example if role == example.role else replace(example, role=role) for example, role in spelled)


def count_skips(skips: Iterable[Skip]) -> Mapping[str, int]:
    return FrozenDict(Counter(skip.reason for skip in skips))


@dataclass(frozen=True, kw_only=True, repr=False)
class Corpus:
    """Questions in three splits. `split_given` is False where `load_data` made the split itself.

    `published` is the hash that a named corpus had as it was loaded. It is None for a user's own. `notes` are
    doubts about how it was read, which every result repeats, and `reading` has the options that it was read with.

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
        return (*self.train, *self.dev, *self.test)

    @property
    def skipped(self) -> Mapping[str, int]:
        """Reason → number of rows left out. `skips` has their files and lines."""
        return count_skips(self.skips)

    @cached_property
    def roles(self) -> tuple[str, ...]:
        """Commonest first, and those that are as common by name."""
        return tuple(role for role, _ in Counter(sorted(example.role for example in self.examples)).most_common())

    @cached_property
    def hash(self) -> str:
        return digest(*(digest(*((e.id, e.answers, e.role, e.item) for e in self.split(name))) for name in SPLITS))[:16]

    @property
    def as_published(self) -> bool:
        """Whether this is a named corpus, unchanged. Its rows then have one order for everyone."""
        return self.published == self.hash

    @cached_property
    def columns_hash(self) -> str:
        """A hash of what `hash` leaves out, since training does not depend on it: the voice and the user's columns."""
        return digest([(e.voice, e.sentence_id, e.raw_role, e.extra) for e in self.examples])[:16]

    def describe(self) -> dict[str, Any]:
        """What a result's settings say of the corpus."""
        about = {"name": self.name, "hash": self.hash, "labels": self.labels, "columns_hash": self.columns_hash}
        return about | ({"reading": self.reading} if self.reading else {})

    def split(self, name: str) -> tuple[Example, ...]:
        """The examples of one split."""
        examples: tuple[Example, ...] = getattr(self, find_split(name))
        return examples

    def filled_split(self, name: str) -> tuple[Example, ...]:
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
        for role in self.roles:
            if role.casefold() == canonical_role(name).casefold():
                return role
        raise OptionError(f"{self.name} has no questions with the role {name!r}. {suggest(name, self.roles)}")

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(self.split(name))}" for name in SPLITS)
        return f"Corpus({self.name!r}, labels={self.labels!r}, {sizes}, skipped={len(self.skips)})"
