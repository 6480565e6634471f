"""Stimuli: sentences with an item, a condition and perhaps a critical region.

Sentences from a table, in long form (a sentence a row) or in wide form (an item a row).
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

from srl_interp.data.corpus import Note, Skip, Span, count_skips, with_user_columns
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable, crossed_conditions, filled_down, in_usual_spelling
from srl_interp.data.stimuli.text import (
    Region,
    blimp_region,
    cell_text,
    count_marked,
    find_region,
    is_blimp,
    join_parts,
    judgement_mark,
    missing_or_word_notes,
    region_marks,
    space_is_unclear,
    unmark,
)
from srl_interp.data.tables import column_key
from srl_interp.errors import DataError
from srl_interp.support.values import FrozenDict, digest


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


OPPOSITES = (
    *(("good", "bad"), ("plausible", "implausible"), ("grammatical", "ungrammatical"), ("acceptable", "unacceptable")),
    *(("expected", "unexpected"), ("congruent", "incongruent"), ("possible", "impossible"), ("likely", "unlikely")),
    *(("canonical", "reversed"), ("original", "reversed"), ("correct", "incorrect"), ("control", "violation")),
)
"""Names of conditions that say which of the two should be the likelier."""
_NEEDS = "item, condition and sentence (or prefix and target), or a sentence column for each condition"
_WIDE = re.compile(r"^sentence[\s_.-]+(.+)$|^(.+)[\s_.-]+sentence$", re.IGNORECASE)
_ABOUT_SENTENCES = ("id", "no", "num", "number", "length", "type", "order", "count")
_ENDS_SENTENCE = re.compile(r"[.!?。！？][\"'”’)\]]*\s*$")

Read = Stimulus | Skip | Note


@dataclass
class _Cell:
    """One sentence as the table has it. `parts` are its texts by our column, of which "body" is its own cell."""

    row: int
    item: str | None
    condition: str
    parts: dict[str, str]
    region: str | None


def likeness(keys: set[str], contrast: Sequence[str]) -> int:
    """How much a row looks like the header of stimuli."""
    names = {*(name for pair in OPPOSITES for name in pair), *map(column_key, contrast)}
    wide = sum(key.removeprefix("sentence") in names for key in keys)
    return sum(not keys.isdisjoint(spellings) for spellings in SPELLINGS.values()) + (wide if wide > 1 else 0)


def _wide_columns(names: Sequence[str], contrast: Sequence[str]) -> dict[str, str]:
    """Condition → the column of its sentences, if the table has two or more such columns."""
    matches = ((_WIDE.match(name), name) for name in names)
    found = {
        condition: name
        for match, name in matches
        if match and column_key(condition := match[1] or match[2]) not in _ABOUT_SENTENCES
    }
    by_key = {column_key(name): name for name in names}
    for pair in (contrast, *OPPOSITES):
        columns = [by_key[key] for key in map(column_key, pair) if key in by_key]
        if len(columns) == 2 and not set(columns) & set(found.values()) and len(found) < 2:
            found = {name: name for name in columns}
    return found if len(found) > 1 else {}


def _wide_cells(table: StimulusTable, wide: dict[str, str]) -> Iterator[_Cell]:
    paradigms = {row.get("UID") for row in table.rows if is_blimp(row)}
    around = {field: table.texts(field) for field in ("context", "prefix", "sentence", "suffix")}
    shared = next((table.found[field] for field in ("region", "target") if any(table.texts(field))), None)
    for number, (row, item) in enumerate(zip(table.rows, table.items, strict=True)):
        item = item if any(table.items) else str(number + 1)
        item = f"{row.get('UID')} {item}" if len(paradigms) > 1 else item  # BLiMP numbers each one's pairs from 0
        for condition, column in wide.items():
            parts = {field: texts[number] for field, texts in around.items()}
            parts["body"] = cell_text(row.get(column), is_word=bool(parts["prefix"] or parts["sentence"]))
            parts["suffix"], region = parts.pop("suffix"), table.by_key.get(column_key(f"region{condition}"), shared)
            yield _Cell(number, item, condition, parts, region and cell_text(row.get(region)))


def _long_cells(table: StimulusTable, conditions: Sequence[str], body: str, region: str | None) -> Iterator[_Cell]:
    fields = {"context": "context", "prefix": "prefix", "body": body, "suffix": "suffix"}
    columns = {part: table.texts(field, are_words=field == "target") for part, field in fields.items()}
    regions = table.texts(region or "", are_words=True)
    for row, item in enumerate(table.items):
        parts = {part: texts[row] for part, texts in columns.items()}
        yield _Cell(row, item, conditions[row], parts, region and regions[row])


def _take_off_judgements(cells: Sequence[_Cell]) -> int:
    """Take the marks off, and count them. What opens every sentence alike judges none of them, and is text."""
    count = 0
    for part in cells[0].parts.keys() - {"suffix"}:
        marks = [judgement_mark(cell.parts[part]) for cell in cells]
        for cell, mark in zip(cells, marks, strict=True) if len(set(marks)) > 1 else ():
            earlier = "".join(list(cell.parts.values())[: list(cell.parts).index(part)])
            if mark and (not earlier or _ENDS_SENTENCE.search(earlier) or mark.strip() == "*"):
                cell.parts[part], count = cell.parts[part].removeprefix(mark), count + 1
    return count


def _is_inside(cells: Sequence[_Cell], part: str) -> bool:
    """Whether a column beside whole sentences only repeats words of them, to say where the region is."""
    texts = [(cell.parts[part].strip().casefold(), cell.parts["body"].strip().casefold()) for cell in cells]
    inside = [text in body[1:] if part == "suffix" else body.startswith(text) for text, body in texts if text and body]
    return 2 * sum(inside) > len(inside)


def _may_be_labels(cells: Sequence[_Cell], part: str, beside_sentences: bool) -> bool:
    """Whether a column could as well hold a factor's levels, such as "high constraint", as words to be scored."""
    filled = [cell for cell in cells if cell.parts[part] and cell.parts["body"]]
    texts = [cell.parts[part] for cell in filled]
    if part == "suffix":
        ended = all(_ENDS_SENTENCE.search(cell.parts["body"]) for cell in filled)
        return beside_sentences and ended and all(text[0].isalnum() and text[-1].isalnum() for text in texts)
    later = list(cells[0].parts)[list(cells[0].parts).index(part) + 1 :]
    rests = ["".join(cell.parts[name] for name in later) for cell in filled]
    if not all(text[-1].isalnum() and rest[0].isalnum() for text, rest in zip(texts, rests, strict=True)):
        return False
    bodies = [cell.parts["body"] for cell in filled]
    whole = beside_sentences and all(
        body[0].isupper() and " " in body and _ENDS_SENTENCE.search(body) for body in bodies
    )
    if part != "context" or not (beside_sentences or any(cell.parts["prefix"] for cell in filled)):
        return whole
    return all(rest[0].isupper() for rest in rests) or 3 * len(set(texts)) <= len({cell.item for cell in filled})


def _scored_parts(table: StimulusTable, cells: Sequence[_Cell], beside_sentences: bool) -> Iterator[str]:
    """The columns whose words are joined to each sentence's own cell."""
    for part in cells[0].parts:
        if part == "body" or not (texts := {cell.parts[part] for cell in cells} - {""}):
            continue
        if beside_sentences and _is_inside(cells, part):
            continue
        header = table.found[part]
        if part not in table.layout.columns and _may_be_labels(cells, part, beside_sentences):
            if len(texts) == 1 and (text := min(texts)).isalpha() and text.islower():  # one word throughout: no text
                table.notes.append(f"{table.name}: its column {header!r} holds only {text!r}, and is not scored.")
                continue
            raise DataError(
                f"The column {header!r} of {table.name} has values such as {min(texts)!r:.60}, which may be words to "
                f"score or the labels of a factor. For words, pass columns={{{part!r}: {header!r}}}. For labels, pass "
                f"columns={{{part!r}: None}}."
            )
        if beside_sentences:
            side = "before" if part == "suffix" else "after"
            table.notes.append(f"{table.name}: each sentence is scored {side} the words in its column {header!r}.")
        yield part


def _require_clear_joins(table: StimulusTable, cell: _Cell, scored: Sequence[str]) -> None:
    """Raise `DataError` if a space may or may not be meant between two parts of a sentence."""
    texts = [text for part, text in cell.parts.items() if text and part != "context" and part in (*scored, "body")]
    for left, right in pairwise(texts):
        if space_is_unclear(left, right):
            raise DataError(
                f"{table.name}, line {table.lines[cell.row]}: a space may or may not be meant between {left[-20:]!r} "
                f"and {right[:20]!r}. If one is, end the first with it. If not, write each sentence whole, in a column "
                "sentence, with its region in [brackets]."
            )


def _put_together(cell: _Cell, region: Region, scored: Sequence[str], body: str) -> tuple[str, Region]:
    """The whole text and its region. Without a region of its own, the cell is the region after other words."""
    names = [part for part in cell.parts if part == "body" or part in scored]
    sentence, spans = join_parts(cell.parts[part] for part in names)
    place, text = spans[names.index("body")], cell.parts["body"]
    if isinstance(region, tuple):
        start = place[0] - (len(text) - len(text.lstrip()))
        return sentence, (start + region[0], start + region[1])
    if region is None and (body == "target" or names[0] != "body"):
        return sentence, (place[0], len(sentence.rstrip())) if body == "sentence" else place
    return sentence, region


def _conditions(table: StimulusTable) -> list[str] | None:
    """Each row's condition: from its own column, from the item's name, or from two columns of factors."""
    if "condition" not in table.found:
        return table.split_item_and_condition() or crossed_conditions(table)
    conditions = table.labels("condition")
    return _unmerged(conditions) if "within" in table.found else conditions  # with `within`, it is a factor too


def _unmerged(labels: Sequence[str]) -> list[str]:
    """A factor's levels in one spelling. They are filled down if half of them are gaps, as merged cells leave them."""
    levels = in_usual_spelling(labels)
    is_merged = 2 * levels.count("") >= len(levels) and len(set(levels)) > 2
    return filled_down(levels) if is_merged else levels


def read(table: StimulusTable, contrast: Sequence[str]) -> Iterator[Read]:
    """Every sentence of a table. One that cannot be used is a `Skip`, so that its item lacks it."""
    found = table.found
    long = "sentence" in found or ("target" in found and bool(found.keys() & {"prefix", "context", "suffix"}))
    wide = {} if long and "condition" in found else _wide_columns(list(table.by_key.values()), contrast)
    if wide:
        body, cells = "wide", list(_wide_cells(table, wide))
        spent = {*wide.values(), *(found[field] for field in ("region", "target") if any(table.texts(field)))}
    else:
        conditions = _conditions(table)
        needed = {"item": "item" in found, "condition": conditions, "sentence": long}
        if not conditions or not all(needed.values()):
            raise table.layout.missing(table.name, [key for key in needed if not needed[key]], _NEEDS, table.headers)
        table.fill_down(["context", "prefix", "sentence", "target", "suffix", "region"])
        body = "sentence" if any(table.texts("sentence")) else "target"
        region = next((field for field in ("region", "target") if field != body and any(table.texts(field))), None)
        cells = list(_long_cells(table, conditions, body, region))
        spent = {found[field] for field in ("condition", body, region) if field in found}
    if judged := _take_off_judgements(cells):
        table.notes.append(f"{table.name}: the mark of a judgement, such as *, was taken off {judged} sentences.")
    bodies = [cell.parts["body"] for cell in cells if cell.parts["body"]]
    marks = None if body == "target" or is_blimp(table.rows[0]) else region_marks(bodies)
    if not marks and body != "target" and all(cell.region is None for cell in cells) and (few := count_marked(bodies)):
        table.notes.append(f"{table.name}: only {few} sentences have brackets or stars, so these are scored as text.")
    scored = list(_scored_parts(table, cells, body != "target"))
    levels = _unmerged(table.labels("within"))
    spent |= {found[field] for field in ("item", *scored) if field in found}
    table.notes += missing_or_word_notes(((cell.parts["body"], table.lines[cell.row]) for cell in cells), table.name)
    yield from map(Note, table.notes)
    for cell in cells:
        _require_clear_joins(table, cell, scored)
        place: Region = None
        if marks:
            text, place = unmark(cell.parts["body"], marks)
            marked = text[slice(*place)].casefold() if isinstance(place, tuple) else None
            if cell.region and cell.region.strip().casefold() != marked:
                text, place = cell.parts["body"], None  # the column gives the region, so the brackets are text
            cell.parts["body"] = text
        if is_blimp(table.rows[cell.row]):
            place = blimp_region(cell.parts["body"], cell.condition, table.rows[cell.row])
        elif place is None and cell.region is not None:
            place = find_region(cell.parts["body"], cell.region, cell.parts["prefix"])
        sentence, place = _put_together(cell, place, scored, body)
        values = {"item": cell.item, "condition": cell.condition, "sentence": cell.parts["body"].strip()}
        if column_key(cell.item) in SPELLINGS["item"]:
            yield Skip("header repeated", *table.origin(cell.row))
        elif absent := [field for field, value in values.items() if not value]:
            yield Skip(f"no {absent[0]}", *table.origin(cell.row))
        elif isinstance(place, str):
            yield Skip(place, *table.origin(cell.row))
        else:
            yield Stimulus(
                sentence=sentence,
                item=cell.item,
                condition=cell.condition,
                within=levels[cell.row] or None,
                region=place,
                extra=table.extra(cell.row, spent),
                origin=table.origin(cell.row),
            )
