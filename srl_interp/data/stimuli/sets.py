"""Stimuli: sentences with an item, a condition and perhaps a critical region."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from srl_interp.data.examples import Skip, Span, count_skips, with_user_columns
from srl_interp.support.frozen import FrozenDict
from srl_interp.support.hashing import digest


@dataclass(frozen=True, slots=True, kw_only=True)
class Stimulus:
    """One sentence.

    Attributes:
        within: Its level of a second factor, such as the voice, within which an item's conditions are compared.
        region: The characters of its critical region.
        numbered: For a sentence that came in numbered regions, each number → its characters. An empty one is absent.
        extra: Its other columns.
        origin: The file and line that it came from.
    """

    sentence: str
    item: str | None = None
    condition: str | None = None
    within: str | None = None
    region: Span | None = None
    numbered: Mapping[int, Span] = field(default=FrozenDict())
    extra: Mapping[str, Any] = field(default=FrozenDict())
    origin: tuple[str, int] = field(default=("", 0), compare=False, repr=False)

    @property
    def region_text(self) -> str | None:
        return self.region and self.sentence[slice(*self.region)]

    def row(self, measures: Mapping[str, Any]) -> dict[str, Any]:
        """Its own columns, then the measures, then the user's columns under names that do not clash."""
        row = {"item": self.item, "condition": self.condition, "sentence": self.sentence, "region": self.region_text}
        return with_user_columns({**row, **measures}, self.extra)


@dataclass(frozen=True, kw_only=True, repr=False)
class Stimuli:
    """A set of sentences in items and conditions, as `load_stimuli` returns it.

    Attributes:
        contrast: The condition that should be the likelier, and the one that it is compared with.
        unordered: In place of a contrast, the two conditions of a file that does not say which should be likelier.
        predictions: A SyntaxGym suite's formulas.
        compares: What a contrast is judged on: the "region", or the whole "sentence".
        skips: The rows that were left out, each with its reason and line.
        notes: Doubts about how it was read, which every result repeats.
        reading: The options that it was read with.

    Examples:
        >>> si.load_stimuli("role-reversals").contrast
        ('plausible', 'implausible')
    """

    name: str
    rows: tuple[Stimulus, ...]
    contrast: tuple[str, str] | None = None
    unordered: tuple[str, str] | None = None
    predictions: tuple[str, ...] = ()
    compares: str = "sentence"
    skips: tuple[Skip, ...] = ()
    notes: tuple[str, ...] = ()
    reading: Mapping[str, Any] = field(default=FrozenDict(), compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def conditions(self) -> tuple[str, ...]:
        """Those of the contrast first."""
        return tuple(dict.fromkeys([*(self.contrast or ()), *sorted({r.condition for r in self.rows if r.condition})]))

    @property
    def skipped(self) -> Mapping[str, int]:
        """Reason → number of rows left out."""
        return count_skips(self.skips)

    def sets_of(self, conditions: Sequence[str]) -> list[tuple[Stimulus, ...]]:
        """The sentences in these conditions, for each item that has them all. The rows' order changes nothing."""
        items: dict[tuple[str, str], dict[str | None, Stimulus]] = defaultdict(dict)
        for row in self.rows:
            items[row.item or "", row.within or ""][row.condition] = row
        whole = (items[key] for key in sorted(items) if conditions and items[key].keys() >= set(conditions))
        return [tuple(rows[condition] for condition in conditions) for rows in whole]

    @cached_property
    def pairs(self) -> tuple[tuple[Stimulus, Stimulus], ...]:
        """Each item's two sentences that are compared."""
        return tuple((first, second) for first, second in self.sets_of(self.contrast or self.unordered or ()))

    @cached_property
    def hash(self) -> str:
        rows = sorted(digest(r.sentence, r.item, r.condition, r.within, r.region) for r in self.rows)
        return digest(self.contrast, self.compares, *rows)[:16]

    def describe(self) -> dict[str, Any]:
        """What a result's settings say of the stimuli."""
        columns = digest(sorted(digest(row.sentence, row.extra) for row in self.rows))[:16]
        about = {"name": self.name, "hash": self.hash, "columns_hash": columns, "stimuli": True}
        return about | {"contrast": self.contrast, "compares": self.compares, "reading": self.reading}

    def __repr__(self) -> str:
        items = len({row.item for row in self.rows})
        return f"Stimuli({self.name!r}, items={items}, conditions={list(self.conditions)}, skipped={len(self.skips)})"


def describe_skips(skips: Sequence[Skip]) -> str:
    """How many rows were skipped for each reason, with their first few lines."""
    lines: dict[str, list[int]] = {}
    for skip in skips:
        lines.setdefault(skip.reason, []).append(skip.line)
    distinct = {reason: sorted(set(numbers)) for reason, numbers in lines.items()}
    shown = {reason: ", ".join(map(str, found[:8])) + ", …" * (len(found) > 8) for reason, found in distinct.items()}
    return "; ".join(
        f"{len(lines[reason])} as {reason}" + f" (line {listed})" * (listed != "0") for reason, listed in shown.items()
    )
