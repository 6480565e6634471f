"""Stimuli that are sentences, each with an item, a condition and perhaps a critical region, and their reader.

A table of them is in *long* form, with a row for each sentence, or in *wide* form, with a row for each item and a
column for each condition. Either is first turned into one `_Cell` for each sentence.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

from srl_interp.data.corpus import Note, Skip, Span, canonical_role, count_skips, with_user_columns
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable, crossed_conditions, filled_down, in_usual_spelling
from srl_interp.data.stimuli.text import (
    Region,
    blimp_region,
    cell_text,
    count_marked,
    find_region,
    indentation,
    is_blimp,
    join_parts,
    judgement_mark,
    missing_or_word_notes,
    region_marks,
    space_is_unclear,
    unmark,
)
from srl_interp.data.tables import column_key
from srl_interp.errors import DataError, OptionError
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
        """The words of its critical region, if it has one."""
        if self.region is None:
            return None
        start, end = self.region
        return self.sentence[start:end]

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
        notes: Warnings about how it was read, which every result repeats.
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
        """The names of the conditions, with those of the contrast first."""
        names = sorted({row.condition for row in self.rows if row.condition})
        return tuple(dict.fromkeys([*(self.contrast or ()), *names]))

    @property
    def skipped(self) -> Mapping[str, int]:
        """Reason → number of rows left out."""
        return count_skips(self.skips)

    def sets_of(self, conditions: Sequence[str]) -> list[tuple[Stimulus, ...]]:
        """The sentences in these conditions, for each item that has them all. The rows' order changes nothing."""
        if not conditions:
            return []
        items: dict[tuple[str, str], dict[str | None, Stimulus]] = defaultdict(dict)
        for row in self.rows:
            items[row.item or "", row.within or ""][row.condition] = row

        sets = []
        for key in sorted(items):
            by_condition = items[key]
            if all(condition in by_condition for condition in conditions):
                sets.append(tuple(by_condition[condition] for condition in conditions))
        return sets

    @cached_property
    def pairs(self) -> tuple[tuple[Stimulus, Stimulus], ...]:
        """Each item's two sentences that are compared."""
        return tuple((first, second) for first, second in self.sets_of(self.contrast or self.unordered or ()))

    @cached_property
    def hash(self) -> str:
        """A hash of what is scored and compared. The rows' order does not change it."""
        rows = sorted(digest(row.sentence, row.item, row.condition, row.within, row.region) for row in self.rows)
        return digest(self.contrast, self.compares, *rows)[:16]

    def find_role(self, name: str | None) -> str:
        """The role that a study of these stimuli is filed under. Only events leave a choice."""
        if name is not None and canonical_role(str(name)) != "Agent":
            raise OptionError(f"role= does not apply to {self.name}, whose rows say what is right. Leave it out.")
        return "Agent"

    def describe(self) -> dict[str, Any]:
        """What a result's settings say of the stimuli."""
        return {
            "name": self.name,
            "hash": self.hash,
            "columns_hash": digest(sorted(digest(row.sentence, row.extra) for row in self.rows))[:16],
            "stimuli": True,
            "contrast": self.contrast,
            "compares": self.compares,
            "reading": self.reading,
        }

    def __repr__(self) -> str:
        items = len({row.item for row in self.rows})
        return f"Stimuli({self.name!r}, items={items}, conditions={list(self.conditions)}, skipped={len(self.skips)})"


def describe_skips(skips: Sequence[Skip]) -> str:
    """How many rows were skipped for each reason, with their first few lines."""
    lines_by_reason = defaultdict(list)
    for skip in skips:
        lines_by_reason[skip.reason].append(skip.line)

    descriptions = []
    for reason, lines in lines_by_reason.items():
        description = f"{len(lines)} as {reason}"
        distinct = sorted(set(lines))
        if distinct != [0]:  # rows that came from no file have no line
            listed = ", ".join(map(str, distinct[:8]))
            ellipsis = ", …" if len(distinct) > 8 else ""
            description += f" (line {listed}{ellipsis})"
        descriptions.append(description)
    return "; ".join(descriptions)


# Reading a table

OPPOSITES = (
    ("good", "bad"),
    ("plausible", "implausible"),
    ("grammatical", "ungrammatical"),
    ("acceptable", "unacceptable"),
    ("expected", "unexpected"),
    ("congruent", "incongruent"),
    ("possible", "impossible"),
    ("likely", "unlikely"),
    ("canonical", "reversed"),
    ("original", "reversed"),
    ("correct", "incorrect"),
    ("control", "violation"),
)
"""Names of conditions that say which of the two should be the likelier."""
_NEEDS = "item, condition and sentence (or prefix and target), or a sentence column for each condition"
_WIDE_HEADER = re.compile(r"^sentence[\s_.-]+(.+)$|^(.+)[\s_.-]+sentence$", re.IGNORECASE)
_ABOUT_SENTENCES = ("id", "no", "num", "number", "length", "type", "order", "count")
"""A header such as "sentence_id" names no condition."""
_ENDS_SENTENCE = re.compile(r"[.!?。！？][\"'”’)\]]*\s*$")


@dataclass
class _Cell:
    """One sentence as the table has it.

    Attributes:
        parts: Its texts in the order in which they are joined. "body" is its own cell, and the others are the fields
            that may stand around it, such as "context" and "suffix".
        region: The text of its region, if the table has a column for that.
    """

    row: int
    item: str | None
    condition: str
    parts: dict[str, str]
    region: str | None

    @property
    def body(self) -> str:
        return self.parts["body"]

    def text_before(self, part: str) -> str:
        return "".join(list(self.parts.values())[: list(self.parts).index(part)])

    def text_after(self, part: str) -> str:
        return "".join(list(self.parts.values())[list(self.parts).index(part) + 1 :])


@dataclass(frozen=True)
class _Form:
    """A table's sentences.

    Attributes:
        body: Where each one's own cell is: in the field "sentence" or "target", or in a "wide" table's column.
        used: The headers of the conditions, the bodies and the regions.
    """

    cells: list[_Cell]
    body: str
    used: set[str]


def header_likeness(keys: set[str], contrast: Sequence[str]) -> int:
    """How much a row looks like the header of stimuli."""
    fields = sum(not keys.isdisjoint(spellings) for spellings in SPELLINGS.values())
    other_cues = sum(key.endswith("cue") and key not in ("agentcue", "themecue") for key in keys)
    if other_cues > 1 or fields:
        fields += other_cues
    conditions = {name for pair in OPPOSITES for name in pair} | set(map(column_key, contrast))
    wide_columns = sum(key.removeprefix("sentence") in conditions for key in keys)
    return fields + wide_columns if wide_columns > 1 else fields


def read_sentences(table: StimulusTable, contrast: Sequence[str]) -> Iterator[Stimulus | Skip | Note]:
    """Every sentence of a table. One that cannot be used is a `Skip`, so that its item lacks it."""
    form = _find_form(table, contrast)
    cells = form.cells

    if judged := _take_off_judgements(cells):
        table.notes.append(f"{table.name}: the mark of a judgement, such as *, was taken off {judged} sentences.")
    marks = _find_region_marks(table, form)
    scored = _scored_parts(table, cells, beside_sentences=form.body != "target")
    levels = _unmerged(table.labels("within"))
    used = form.used | table.headers_of("item", *scored)

    table.notes += missing_or_word_notes(((cell.body, table.lines[cell.row]) for cell in cells), table.name)
    yield from map(Note, table.notes)

    for cell in cells:
        _require_clear_joins(table, cell, scored)
        region_in_body = _take_region(table, cell, marks)
        sentence, region = _put_together(cell, region_in_body, scored, form.body)

        origin = table.origin(cell.row)
        if reason := _reason_to_skip(cell):
            yield Skip(reason, *origin)
        elif isinstance(region, str):
            yield Skip(region, *origin)
        else:
            yield Stimulus(
                sentence=sentence,
                item=cell.item,
                condition=cell.condition,
                within=levels[cell.row] or None,
                region=region,
                extra=table.extra(cell.row, used),
                origin=origin,
            )


def _reason_to_skip(cell: _Cell) -> str | None:
    if column_key(cell.item) in SPELLINGS["item"]:
        return "header repeated"
    if not cell.item:
        return "no item"
    if not cell.condition:
        return "no condition"
    if not cell.body.strip():
        return "no sentence"
    return None


# Long and wide form


def _find_form(table: StimulusTable, contrast: Sequence[str]) -> _Form:
    """The table's sentences, in whichever form it has. It is refused if it has neither."""
    has_text_around_target = "target" in table.found and bool(table.headers_of("prefix", "context", "suffix"))
    has_sentences = "sentence" in table.found or has_text_around_target
    is_long = has_sentences and "condition" in table.found
    if not is_long and (columns := _wide_columns(list(table.by_key.values()), contrast)):
        return _wide_form(table, columns)

    conditions = _conditions(table)
    present = {"item": "item" in table.found, "condition": bool(conditions), "sentence": has_sentences}
    lacking = [name for name in present if not present[name]]
    if lacking:
        raise table.missing_columns_error(lacking, _NEEDS)
    return _long_form(table, conditions)


def _wide_columns(headers: Sequence[str], contrast: Sequence[str]) -> dict[str, str]:
    """Condition → the header of its sentences, if the table has two or more such columns."""
    columns = {}
    for header in headers:
        if match := _WIDE_HEADER.match(header):
            condition = match[1] or match[2]
            if column_key(condition) not in _ABOUT_SENTENCES:
                columns[condition] = header
    if len(columns) > 1:
        return columns

    # Without the word "sentence", two headers have to be the conditions of the contrast, or opposites.
    by_key = {column_key(header): header for header in headers}
    for pair in (contrast, *OPPOSITES):
        found = [by_key[key] for key in map(column_key, pair) if key in by_key]
        if len(set(found)) == 2 and set(found).isdisjoint(columns.values()):
            return {header: header for header in found}
    return {}


def _wide_form(table: StimulusTable, columns: Mapping[str, str]) -> _Form:
    texts = {field: table.texts(field) for field in ("context", "prefix", "sentence", "suffix")}
    region_headers = [table.found[field] for field in ("region", "target") if table.has_text(field)]
    shared_region_header = region_headers[0] if region_headers else None
    has_items = any(table.items)
    paradigms = {cells.get("UID") for cells in table.rows if is_blimp(cells)}

    sentences = []
    for row, cells in enumerate(table.rows):
        item = table.items[row] if has_items else str(row + 1)
        if len(paradigms) > 1:
            item = f"{cells.get('UID')} {item}"  # BLiMP numbers each paradigm's pairs from 0
        follows_words = bool(texts["prefix"][row] or texts["sentence"][row])

        for condition, header in columns.items():
            parts = {
                "context": texts["context"][row],
                "prefix": texts["prefix"][row],
                "sentence": texts["sentence"][row],
                "body": cell_text(cells.get(header), is_word=follows_words),
                "suffix": texts["suffix"][row],
            }
            region_header = table.by_key.get(column_key(f"region{condition}"), shared_region_header)
            region = cell_text(cells.get(region_header)) if region_header else None
            sentences.append(_Cell(row, item, condition, parts, region))
    return _Form(sentences, body="wide", used={*columns.values(), *region_headers})


def _long_form(table: StimulusTable, conditions: Sequence[str]) -> _Form:
    table.fill_down(["context", "prefix", "sentence", "target", "suffix", "region"])
    body = "sentence" if table.has_text("sentence") else "target"
    used = table.headers_of("condition", body)

    regions: Sequence[str | None] = [None] * len(table.rows)
    for name in ("region", "target"):
        if name != body and table.has_text(name):
            regions = table.texts(name, are_words=True)
            used.add(table.found[name])
            break

    texts = {
        "context": table.texts("context"),
        "prefix": table.texts("prefix"),
        "body": table.texts(body, are_words=body == "target"),
        "suffix": table.texts("suffix"),
    }
    sentences = []
    for row, item in enumerate(table.items):
        parts = {part: column[row] for part, column in texts.items()}
        sentences.append(_Cell(row, item, conditions[row], parts, regions[row]))
    return _Form(sentences, body=body, used=used)


def _conditions(table: StimulusTable) -> list[str]:
    """Each row's condition: from its own column, from the item's name, or from two columns of factors. Else none."""
    if "condition" not in table.found:
        return table.split_item_and_condition() or crossed_conditions(table) or []
    conditions = table.labels("condition")
    if "within" in table.found:  # the condition is then a factor too, and may have merged cells
        return _unmerged(conditions)
    return conditions


def _unmerged(labels: Sequence[str]) -> list[str]:
    """A factor's levels in one spelling. They are filled down if half of them are gaps, as merged cells leave them."""
    levels = in_usual_spelling(labels)
    is_merged = 2 * levels.count("") >= len(levels) and len(set(levels)) > 2
    return filled_down(levels) if is_merged else levels


# Marks that are no part of the text


def _take_off_judgements(cells: Sequence[_Cell]) -> int:
    """Take off the marks by which linguists judge sentences, in place, and count them."""
    count = 0
    for part in cells[0].parts:
        if part == "suffix":
            continue
        marks = [judgement_mark(cell.parts[part]) for cell in cells]
        if len(set(marks)) == 1:
            continue  # what opens every sentence alike judges none of them, and is text

        for cell, mark in zip(cells, marks, strict=True):
            earlier = cell.text_before(part)
            opens_sentence = not earlier or _ENDS_SENTENCE.search(earlier)
            if mark and (opens_sentence or mark.strip() == "*"):
                cell.parts[part] = cell.parts[part].removeprefix(mark)
                count += 1
    return count


def _find_region_marks(table: StimulusTable, form: _Form) -> re.Pattern[str] | None:
    """The kind of marks that the table has around its regions, if any. Marks that are too rare get a note."""
    if form.body == "target":
        return None
    bodies = [cell.body for cell in form.cells if cell.body]
    marks = None if is_blimp(table.rows[0]) else region_marks(bodies)

    has_region_column = any(cell.region is not None for cell in form.cells)
    if not marks and not has_region_column and (few := count_marked(bodies)):
        table.notes.append(f"{table.name}: only {few} sentences have brackets or stars, so these are scored as text.")
    return marks


def _take_region(table: StimulusTable, cell: _Cell, marks: re.Pattern[str] | None) -> Region:
    """The region's place in the cell's body. The marks around it are taken off the body, in place."""
    region: Region = None
    if marks:
        unmarked, region = unmark(cell.body, marks)
        marked_text = unmarked[slice(*region)].casefold() if isinstance(region, tuple) else None
        if cell.region and cell.region.strip().casefold() != marked_text:
            region = None  # the column gives the region, so the brackets are text
        else:
            cell.parts["body"] = unmarked

    if is_blimp(table.rows[cell.row]):
        return blimp_region(cell.body, cell.condition, table.rows[cell.row])
    if region is None and cell.region is not None:
        return find_region(cell.body, cell.region, cell.parts["prefix"])
    return region


# The parts around a sentence's own cell


def _scored_parts(table: StimulusTable, cells: Sequence[_Cell], beside_sentences: bool) -> list[str]:
    """The fields whose words are joined to each body. `beside_sentences` says that a body may be a whole sentence."""
    scored = []
    for part in cells[0].parts:
        texts = {cell.parts[part] for cell in cells} - {""}
        if part == "body" or not texts:
            continue
        if beside_sentences and _only_repeats_body(cells, part):
            continue

        header = table.found[part]
        if part not in table.layout.columns and _may_be_labels(cells, part, beside_sentences):
            text = min(texts)
            if len(texts) == 1 and text.isalpha() and text.islower():  # one word throughout is a label
                table.notes.append(f"{table.name}: its column {header!r} holds only {text!r}, and is not scored.")
                continue
            raise DataError(
                f"The column {header!r} of {table.name} has values such as {text!r:.60}, which may be words to "
                f"score or the labels of a factor. For words, pass columns={{{part!r}: {header!r}}}. For labels, pass "
                f"columns={{{part!r}: None}}."
            )

        if beside_sentences:
            side = "before" if part == "suffix" else "after"
            table.notes.append(f"{table.name}: each sentence is scored {side} the words in its column {header!r}.")
        scored.append(part)
    return scored


def _only_repeats_body(cells: Sequence[_Cell], part: str) -> bool:
    """Whether a column beside whole sentences mostly repeats words of them, to say where the region is."""
    repeats = []
    for cell in cells:
        text = cell.parts[part].strip().casefold()
        body = cell.body.strip().casefold()
        if text and body:
            repeats.append(text in body[1:] if part == "suffix" else body.startswith(text))
    return 2 * sum(repeats) > len(repeats)


def _is_whole_sentence(text: str) -> bool:
    return text[0].isupper() and " " in text and bool(_ENDS_SENTENCE.search(text))


def _may_be_labels(cells: Sequence[_Cell], part: str, beside_sentences: bool) -> bool:
    """Whether a column could as well hold a factor's levels, such as "high constraint", as words to be scored."""
    filled = [cell for cell in cells if cell.parts[part] and cell.body]
    texts = [cell.parts[part] for cell in filled]
    if part == "suffix":
        follow_ended_sentences = all(_ENDS_SENTENCE.search(cell.body) for cell in filled)
        are_bare_words = all(text[0].isalnum() and text[-1].isalnum() for text in texts)
        return beside_sentences and follow_ended_sentences and are_bare_words

    # Punctuation or a space where the column meets the next shows that it was written to be read on.
    following = [cell.text_after(part) for cell in filled]
    if not all(text[-1].isalnum() and rest[0].isalnum() for text, rest in zip(texts, following, strict=True)):
        return False

    has_prefixes = any(cell.parts["prefix"] for cell in filled)
    if part == "context" and (beside_sentences or has_prefixes):
        precede_new_sentences = all(rest[0].isupper() for rest in following)
        are_few = 3 * len(set(texts)) <= len({cell.item for cell in filled})
        return precede_new_sentences or are_few
    return beside_sentences and all(_is_whole_sentence(cell.body) for cell in filled)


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
    """The whole text, and its region's place in it. `region` is the place in the body."""
    parts = [part for part in cell.parts if part == "body" or part in scored]
    sentence, spans = join_parts(cell.parts[part] for part in parts)
    body_start, body_end = spans[parts.index("body")]

    if isinstance(region, tuple):
        shift = body_start - indentation(cell.body)
        return sentence, (shift + region[0], shift + region[1])
    if region is not None:
        return sentence, region

    # Without a region of its own, a target is the region, and so is any body that comes after other words.
    follows_words = parts[0] != "body"
    if body == "sentence" and follows_words:
        return sentence, (body_start, len(sentence.rstrip()))
    if body == "target" or follows_words:
        return sentence, (body_start, body_end)
    return sentence, None
