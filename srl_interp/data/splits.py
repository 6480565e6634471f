"""Which items are the same, and how they are sampled and split so that none is on two sides.

An item is known by some texts: its sentence, its counterfactual, its event. Items that share one of those, or have the
same `item` in one table, are one *unit*. A unit is split, sampled, resampled and held out as a whole.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from srl_interp.data.corpus import Example
from srl_interp.data.words import clean_text
from srl_interp.errors import DataError, skip_warnings
from srl_interp.support.values import digest, generator

ALL = "all"
"""The name of the scored split when every item is scored."""
REPEATED = "repeats of another row, which add no evidence"
FEWEST_UNITS = 4
"""However low a limit is, a sample of whole units has this many."""

_TREEBANK = {"``": '"', "''": '"', "-lrb-": "(", "-rrb-": ")", "…": "...", "–": "-", "—": "-"}
_RESPELLED = re.compile("|".join(map(re.escape, _TREEBANK)))


class Sampled(Protocol):
    """What sampling, splitting and resampling need to know of a question, a pair of sentences or a prompt."""

    @property
    def item(self) -> str | None: ...
    @property
    def sentence(self) -> str: ...
    @property
    def role(self) -> str: ...


T = TypeVar("T", bound=Sampled)


def texts_of(example: Sampled) -> Sequence[str]:
    """The texts by which an item is known. One that has more than its sentence lists them all in `known_by`."""
    return getattr(example, "known_by", None) or (example.sentence,)


def _squeezed(text: str) -> str:
    folded = unicodedata.normalize("NFKC", clean_text(text)).casefold()
    return "".join(_RESPELLED.sub(lambda match: _TREEBANK[match[0]], folded).split())


@lru_cache(maxsize=1 << 17)
def text_key(text: str) -> str:
    """The same for texts that differ only in letter case, spacing, the style of quotes or a final full stop.

    Other punctuation counts, since a comma can be all that two conditions of an experiment differ in.
    """
    return _squeezed(text).rstrip(".。")


def question_key(example: Example) -> tuple[object, ...]:
    """The same for rows that ask one question of one sentence, and give it one answer and one role."""
    spans = example.answers[0], example.predicate_span or (0, 0)
    places = [len(text_key(example.sentence[:edge])) for span in spans for edge in span]
    return text_key(example.sentence), text_key(example.question).rstrip("?"), example.role, *places


def content_order(example: Example) -> tuple[object, ...]:
    """A sort key that puts the same rows in the same order, whatever order they came in."""
    place = example.answers, example.predicate_span or ()
    return example.sentence, example.question, *place, example.role, example.item or "", str(example.extra)


def drop_repeats(examples: Sequence[Example]) -> tuple[Example, ...]:
    """One row for each question, in the rows' order. Of several spellings, the sentence's commonest is kept."""
    spellings = Counter(example.sentence for example in examples)
    copies = defaultdict(list)
    for row, example in enumerate(examples):
        copies[question_key(example)].append(row)

    def preference(row: int) -> tuple[object, ...]:
        return -spellings[examples[row].sentence], content_order(examples[row])

    kept = sorted(min(rows, key=preference) for rows in copies.values())
    return tuple(examples[row] for row in kept)


def link_units(rows: Iterable[tuple[str | None, Sequence[str]]]) -> list[str]:
    """For each item's name and the texts by which it is known, the name of its unit.

    An item without a name goes by its first text. Items that share a text are one unit, which has the first of their
    names in the alphabet.
    """
    named = [(texts[0] if item is None else item, texts) for item, texts in rows]
    units = DisjointSet(name for name, _ in named)
    first_owners: dict[str, str] = {}
    for name, texts in named:
        for text in texts:
            owner = first_owners.setdefault(text_key(text), name)
            if owner != name:
                units.merge(owner, name)

    unit_names: dict[str, str] = {}
    for members in units.subsets():
        unit_names |= dict.fromkeys(members, min(members))
    return [unit_names[name] for name, _ in named]


def units_of(items: Iterable[Sampled]) -> list[str]:
    """The name of each item's unit."""
    return link_units((item.item, texts_of(item)) for item in items)


def apart_from(items: Sequence[T], others: Sequence[Sampled]) -> list[T]:
    """The items that share no unit with any of the `others`, which come from the same table."""
    units = units_of([*items, *others])
    taken = set(units[len(items) :])
    return [item for item, unit in zip(items, units, strict=False) if unit not in taken]


def never_seen(items: Sequence[T], was_seen: Callable[[str], bool]) -> list[T]:
    """The items in whose unit no text was seen. What was seen may come from another table, with other item names."""
    seen = [item for item in items if any(was_seen(text) for text in texts_of(item))]
    return apart_from(items, seen)


def unit_noun(items: Iterable[Sampled]) -> str:
    """What a message calls the units of these items."""
    return "items" if any(item.item for item in items) else "sentences"


def sameness(noun: str) -> str:
    """The sentence that tells a user which of their rows count as one item. `noun` is a plural, such as "events"."""
    if noun == "events":
        return "Events with one verb count as one item, unless they have other cues and a column item tells them apart."
    return f"{noun.capitalize()} count as one item if they share their item, a sentence or a counterfactual."


def sentence_marks(sentences: Iterable[str]) -> str:
    """Eight characters for each distinct sentence, by which it can be known again without its text."""
    return "".join(sorted({digest(text_key(sentence))[:8] for sentence in set(sentences)}))


def among_marks(marks: str) -> Callable[[str], bool]:
    """A test of whether a sentence is one of those that `sentence_marks` was given."""
    known = {marks[start : start + 8] for start in range(0, len(marks), 8)}
    return lambda sentence: sentence_marks([sentence]) in known


def items_where(items: Sequence[T], mask: np.ndarray) -> list[T]:
    """The items at which a mask is true."""
    return list(compress(items, mask))


def shuffled_units(items: Sequence[Sampled], *seed: object) -> list[list[int]]:
    """The row numbers of each unit, with the units in a random order that does not depend on the order of the rows."""
    rows_of = defaultdict(list)
    for row, unit in enumerate(units_of(items)):
        rows_of[unit].append(row)
    names = sorted(rows_of)
    return [rows_of[names[index]] for index in generator(*seed).permutation(len(names))]


def deal_units(items: Sequence[Sampled], count: int, *seed: object) -> np.ndarray:
    """For each item, which of `count` parts it is in, when the shuffled units are dealt out in turn."""
    parts = np.zeros(len(items), int)
    for turn, rows in enumerate(shuffled_units(items, *seed)):
        parts[rows] = turn % count
    return parts


def sample(items: Sequence[T], limit: int | None, *seed: object, per_role: int = 0) -> list[T]:
    """About `limit` items in their original order. Rare roles are topped up to `per_role`."""
    if limit is None or limit >= len(items):
        return list(items)

    chosen: list[int] = []
    counts: Counter[str] = Counter()
    for rows in shuffled_units(items, *seed):
        # A unit far larger than the room left (one item holding most rows) is cut, so that the limit holds.
        room = limit - len(chosen) + max(8, limit // 4) if len(chosen) < limit else 0
        for place, row in enumerate(rows):
            role = items[row].role
            if place < room or counts[role] < per_role:
                chosen.append(row)
                counts[role] += 1
    return [items[row] for row in sorted(chosen)]


def whole_units(items: Sequence[T], limit: int | None, *seed: object, fewest: int = FEWEST_UNITS) -> list[T]:
    """About `limit` items in their original order, of at least the `fewest` units, none of which is cut."""
    chosen: list[int] = []
    for number, rows in enumerate(shuffled_units(items, *seed)):
        if limit is None or len(chosen) < limit or number < fewest:
            chosen += rows
    return [items[row] for row in sorted(chosen)]


def partition(items: Sequence[T], shares: Sequence[float], *seed: object) -> list[list[T]]:
    """Split by unit into parts of about these shares. No part is empty if there are enough units."""
    units = shuffled_units(items, *seed)

    # The later parts are filled first. The first part keeps the rest, which is at least one unit.
    turns = []
    for part, share in enumerate(shares[1:], 1):
        turns += [part] * max(1, round(share * len(units)))
    part_of = np.zeros(len(items), int)
    for rows, part in zip(units[:-1], turns, strict=False):
        part_of[rows] = part
    return [items_where(items, part_of == part) for part in range(len(shares))]


@dataclass(frozen=True)
class Splits(Generic[T]):
    """The rows that a study may fit and select on, and those that it scores. It serves questions and stimuli alike.

    Attributes:
        name: What messages call the scored data, and `noun` what they call its rows, such as "prompts".
        split: The name of the scored split, or "all".
        skipped: Reason → the number of rows that were left out.
        notes: Warnings about how the rows were divided.
    """

    name: str
    noun: str
    split: str
    train: Sequence[T]
    scored: Sequence[T]
    skipped: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def held_apart(self, untouched: Sequence[T] | None = None) -> Self:
        """The splits without the training rows that are also scored, unless the caller asked to score those.

        Args:
            untouched: If the scored rows come from another table, the training rows that share no unit with them.
        """
        if untouched is None and self.split == "train":
            return self.with_note("The training split was scored, so these figures are not held out.")

        scored_texts = {text_key(row.sentence) for row in self.scored}
        unscored = [row for row in self.train if text_key(row.sentence) not in scored_texts]
        kept = apart_from(self.train, self.scored) if untouched is None else untouched
        if not unscored:
            raise DataError(
                f"Every training sentence is also scored in {self.name}, which would leave nothing to fit or select "
                "on. Give the splits different sentences, or pass other data as data=."
            )
        if not kept:
            raise DataError(
                f"Every training item of {self.name} is also scored, which would leave nothing to fit or select on. "
                f"{sameness(self.noun)} Give the splits different items, or remove the column split."
            )
        lost = {
            "training sentence is also scored": len(self.train) - len(unscored),
            "training item is also scored": len(unscored) - len(kept),
        }
        return replace(self, train=kept, skipped=Counter(self.skipped) + Counter(lost))

    def without_seen(self, was_seen: Callable[[str], bool]) -> Self:
        """The splits without the scored units that helped to choose a target. Those do not join the training rows."""
        kept = never_seen(self.scored, was_seen)
        if not kept:
            raise DataError(
                f"Every scored item of {self.name} helped to choose this target, so none is held out. "
                "Score it on other data, or repeat the call that chose it with your other options."
            )
        if len(kept) == len(self.scored):
            return self
        lost = len(self.scored) - len(kept)
        note = f"{lost} {self.noun} were left out, since their sentences helped to choose the target."
        return replace(self, scored=kept).with_note(note)

    def in_folds(self, count: int, seed: int) -> list[Self]:
        """For each fold, splits that score its share of the scored rows, and train on the other folds'."""
        units = len(set(units_of(self.scored)))
        if units < count:
            raise DataError(f"{self.name} has {units} items, too few for {count} folds. {sameness(self.noun)}")

        fold_of = deal_units(self.scored, count, "folds", seed)
        folds = []
        for fold in range(count):
            train = items_where(self.scored, fold_of != fold)
            scored = items_where(self.scored, fold_of == fold)
            folds.append(replace(self, train=train, scored=scored))
        return folds

    def with_note(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def warnings(self) -> list[str]:
        """The notes, and a warning for each reason for which rows were left out."""
        warnings = list(self.notes)
        for reason, count in self.skipped.items():
            warnings += skip_warnings(count, self.noun, reason)
        return warnings
