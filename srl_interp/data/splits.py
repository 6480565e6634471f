"""What counts as the same sentence, and as the same piece of evidence. Everything that tells rows apart asks here.

An item is known by some texts: its sentence, its counterfactual, its event. Items that share one of those, or have the
same `item` in one table, are one *unit*. A unit is split, sampled, resampled and held out as a whole.

Seeded samples and splits that keep each sentence, or item, whole.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Protocol, TypeVar

from srl_interp.data.corpus import Example
from srl_interp.data.words import clean_text
from srl_interp.support.values import digest, generator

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
    copies, spellings = defaultdict(list), Counter(example.sentence for example in examples)
    for example in examples:
        copies[question_key(example)].append(example)
    kept = {id(min(own, key=lambda e: (-spellings[e.sentence], content_order(e)))) for own in copies.values()}
    return tuple({id(example): example for example in examples if id(example) in kept}.values())


def link_units(rows: Iterable[tuple[str | None, Sequence[str]]]) -> list[str]:
    """For each item's name and the texts by which it is known, the name of its unit.

    That is the item, else its first text. Items that share a text are one unit, so that no text can land on two sides
    of a split, or count twice in an interval.
    """
    named = [(texts[0] if item is None else item, texts) for item, texts in rows]
    parents: dict[str, str] = {}

    def root(unit: str) -> str:
        while (parent := parents.get(unit, unit)) != unit:
            parents[unit] = parents.get(parent, parent)
            unit = parents[unit]
        return unit

    owners: dict[str, str] = {}
    for unit, texts in named:
        for text in texts:
            owner = owners.setdefault(text_key(text), unit)
            low, high = sorted((root(unit), root(owner)))
            parents[high] = low
    return [root(unit) for unit, _ in named]


def units_of(examples: Iterable[Sampled]) -> list[str]:
    """`link_units` of these examples."""
    return link_units((example.item, texts_of(example)) for example in examples)


def apart_from(examples: Sequence[T], others: Sequence[Sampled]) -> list[T]:
    """The examples that share no unit with any of the `others`, which come from the same table."""
    units = units_of([*examples, *others])
    taken = set(units[len(examples) :])
    return [example for example, unit in zip(examples, units, strict=False) if unit not in taken]


def never_seen(examples: Sequence[T], was_seen: Callable[[str], bool]) -> list[T]:
    """The examples in whose unit no text was seen. What was seen may come from another table, with other item names."""
    seen = [example for example in examples if any(map(was_seen, texts_of(example)))]
    return apart_from(examples, seen)


def unit_noun(examples: Iterable[Sampled]) -> str:
    """What a message calls the units of these examples."""
    return "items" if any(example.item for example in examples) else "sentences"


def sentence_marks(sentences: Iterable[str]) -> str:
    """Eight characters for each distinct sentence, by which it can be known again without its text."""
    return "".join(sorted({digest(text_key(sentence))[:8] for sentence in sentences}))


def among_marks(marks: str) -> Callable[[str], bool]:
    """A test of whether a sentence is one of those that `sentence_marks` was given."""
    known = {marks[start : start + 8] for start in range(0, len(marks), 8)}
    return lambda sentence: sentence_marks([sentence]) in known


FEWEST_UNITS = 4
"""However low a limit is, a sample of whole units has this many."""


def shuffled_groups(examples: Iterable[T], *seed: object) -> list[list[T]]:
    """Examples grouped by unit, with the groups in an order that does not depend on the order of the rows."""
    examples, groups = list(examples), defaultdict(list)
    for example, unit in zip(examples, units_of(examples), strict=True):
        groups[unit].append(example)
    names = sorted(groups)
    return [groups[names[index]] for index in generator(*seed).permutation(len(names))]


def sample(examples: Sequence[T], limit: int | None, *seed: object, per_role: int = 0) -> list[T]:
    """About `limit` examples in their original order. Rare roles are topped up to `per_role`."""
    if limit is None or limit >= len(examples):
        return list(examples)
    chosen: set[int] = set()
    counts: Counter[str] = Counter()
    for group in shuffled_groups(examples, *seed):
        # A unit far larger than the room left (one item holding most rows) is cut, so that the limit holds.
        room = limit - len(chosen) + max(8, limit // 4) if len(chosen) < limit else 0
        for index, example in enumerate(group):
            if index < room or counts[example.role] < per_role:
                chosen.add(id(example))
                counts[example.role] += 1
    return [example for example in examples if id(example) in chosen]


def partition(examples: Sequence[T], shares: Sequence[float], *seed: object) -> list[list[T]]:
    """Split by unit into parts of about these shares. No part is empty if there are enough units."""
    groups = shuffled_groups(examples, *seed)
    sizes = [max(1, round(share * len(groups))) for share in shares[1:]]
    places = [part for part, size in enumerate(sizes, 1) for _ in range(size)][: max(0, len(groups) - 1)]
    place = {id(example): part for group, part in zip(groups, places, strict=False) for example in group}
    return [[e for e in examples if place.get(id(e), 0) == part] for part in range(len(shares))]


def whole_units(examples: Sequence[T], limit: int | None, *seed: object, fewest: int = FEWEST_UNITS) -> list[T]:
    """About `limit` examples in their original order, of at least the `fewest` units, none of which is cut."""
    chosen: set[int] = set()
    for number, group in enumerate(shuffled_groups(examples, *seed)):
        if limit is None or len(chosen) < limit or number < fewest:
            chosen |= set(map(id, group))
    return [example for example in examples if id(example) in chosen]
