"""Stimuli from a table's records, in long form (a sentence a row) or in wide form (an item a row)."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from srl_interp.data.examples import Note, Skip
from srl_interp.data.items import fill_items
from srl_interp.data.layouts import Layout
from srl_interp.data.stimuli import Stimulus
from srl_interp.data.tables import Record, column_key
from srl_interp.support.errors import DataError
from srl_interp.support.frozen import FrozenDict, freeze

from .records import item_name
from .stimulus_text import MARKED, blimp_region, find_region, in_context, is_context, unmark, without_judgement

SPELLINGS = {
    "item": ("item", "itemid", "itemnum", "itemnumber", "itemno", "pairid"),
    "condition": ("condition", "cond"),
    "sentence": ("sentence", "stimulus", "text"),
    "region": ("region", "criticalregion", "criticalword", "critical"),
    "prefix": ("prefix", "context", "preamble"),
    "target": ("target",),
    "suffix": ("suffix", "continuation", "spillover"),
    "within": ("within",),
}
OPPOSITES = (
    *(("good", "bad"), ("plausible", "implausible"), ("grammatical", "ungrammatical"), ("acceptable", "unacceptable")),
    *(("expected", "unexpected"), ("congruent", "incongruent"), ("possible", "impossible"), ("likely", "unlikely")),
    *(("canonical", "reversed"), ("original", "reversed"), ("correct", "incorrect"), ("control", "violation")),
)
"""Names of conditions that say which of the two should be the likelier."""
_NEEDS = "item, condition and sentence (or prefix and target), or a sentence column for each condition"
_ITEM_AND_CONDITION = re.compile(r"([0-9]+)[-_. ]?([A-Za-z])")
_WIDE = re.compile(r"^sentence[\s_.-]+(.+)$|^(.+)[\s_.-]+sentence$", re.IGNORECASE)
_ABOUT_SENTENCES = ("id", "no", "num", "number", "length", "type", "order", "count")

Read = Stimulus | Skip | Note


def likeness(keys: set[str], contrast: Sequence[str]) -> int:
    """How much a row looks like the header of stimuli."""
    names = {*(name for pair in OPPOSITES for name in pair), *map(column_key, contrast)}
    wide = sum(key.removeprefix("sentence") in names for key in keys)
    return sum(not keys.isdisjoint(spellings) for spellings in SPELLINGS.values()) + (wide if wide > 1 else 0)


def _wide_columns(names: Sequence[str], contrast: Sequence[str]) -> dict[str, str]:
    """Condition → the column of its sentences, if the table has two or more such columns."""
    matches = ((_WIDE.match(name), name) for name in names)
    found = {
        own: name
        for match, name in matches
        if match and column_key(own := match[1] or match[2]) not in _ABOUT_SENTENCES
    }
    by_key = {column_key(name): name for name in names}
    for pair in (contrast, *OPPOSITES):
        columns = [by_key[key] for key in map(column_key, pair) if key in by_key]
        if len(columns) == 2 and not set(columns) & set(found.values()) and len(found) < 2:
            found = {name: name for name in columns}
    return found if len(found) > 1 else {}


def _text(value: Any) -> str:
    if isinstance(value, Mapping | tuple):
        raise DataError(f"A sentence, condition or region must be text, not a list or an object: {value!r:.60}.")
    return item_name(value) or ""  # which also knows how empty cells and whole numbers get written


class _Cell(NamedTuple):
    """One sentence as the table has it. `region` is its text, or None if no column gives one."""

    row: int
    item: str | None
    condition: str
    text: str
    region: str | None


def is_blimp(values: Mapping[str, Any]) -> bool:
    """Whether a row has BLiMP's own columns."""
    return values.keys() >= {"UID", "simple_LM_method"}


def _wide_cells(
    rows: Sequence[Mapping[str, Any]], items: Sequence[str | None], wide: Mapping[str, str], region: str | None
) -> Iterator[_Cell]:
    by_key, paradigms = (
        {column_key(key): key for row in rows for key in row},
        {row.get("UID") for row in rows if is_blimp(row)},
    )
    for number, (row, item) in enumerate(zip(rows, items, strict=True)):
        item = item if any(items) else str(number + 1)
        item = f"{row.get('UID')} {item}" if len(paradigms) > 1 else item  # BLiMP numbers each one's pairs from 0
        for condition, column in wide.items():
            own = by_key.get(column_key(f"region{condition}"), region)
            yield _Cell(number, item, condition, _text(row.get(column)), own and _text(row.get(own)))


def read(records: Sequence[Record], name: str, layout: Layout, contrast: Sequence[str]) -> Iterator[Read]:
    """Every sentence of the records. A sentence that cannot be used is a `Skip`, so that its item lacks it."""
    given = [{str(key).strip(): freeze(value) for key, value in record.items()} for _, record in records]
    headers = list(dict.fromkeys(key for record in given for key in record))
    layout.require(headers, name)
    rows = [layout.rename(record) for record in given]
    by_key = {column_key(key): key for row in rows for key in row}
    ours = {field: own[0] for field, keys in SPELLINGS.items() if (own := [by_key[k] for k in keys if k in by_key])}
    values = {field: [_text(row.get(ours.get(field, ""))) for row in rows] for field in SPELLINGS}
    for field in ("item", "condition", "within"):  # labels, however they were typed
        values[field] = [unicodedata.normalize("NFKC", label).rstrip(".") for label in values[field]]
    long = "sentence" in ours or {"prefix", "target"} <= ours.keys()
    wide = {} if long and "condition" in ours else _wide_columns(list(by_key.values()), contrast)
    items, notes = fill_items([item or None for item in values["item"]], name)
    parts = [_ITEM_AND_CONDITION.fullmatch(item or "") for item in items]
    if not wide and "condition" not in ours and 2 * sum(map(bool, parts)) > len(parts):  # as in ROLE-88's "61-a"
        items, ours["condition"] = [part[1] if part else None for part in parts], ours["item"]
        values["condition"] = [part[2] if part else "" for part in parts]
    lacking = [*(field for field in ("item", "condition") if field not in ours), *([] if long else ["sentence"])]
    if lacking and not wide:
        raise layout.missing(name, lacking, _NEEDS, headers)
    whole = "sentence" if any(values["sentence"]) or wide else "target"
    region = next((field for field in ("region", "target") if field != whole and any(values[field])), None)
    if wide:
        cells = list(_wide_cells(rows, items, wide, region and ours[region]))
    else:
        cells = [
            _Cell(n, item, values["condition"][n], values[whole][n], region and values[region][n])
            for n, item in enumerate(items)
        ]
    notes = notes if all(items) else []
    if starred := sum(without_judgement(cell.text) != cell.text for cell in cells):
        notes.append(f"{name}: the mark of a judgement, such as *, was taken off the start of {starred} sentences.")
    cells = [cell._replace(text=without_judgement(cell.text)) for cell in cells]
    joined = whole == "target" or is_context(
        [values["prefix"][cell.row] for cell in cells], [cell.text for cell in cells]
    )
    if joined and whole != "target":
        notes.append(f"{name}: each sentence is scored after the words in its column {ours['prefix']!r}.")
    yield from map(Note, notes)
    marked = {cell.item for cell in cells if MARKED.search(cell.text)}
    by_marks = region is None or 2 * len(marked) > len({cell.item for cell in cells})
    used = ("item", region, *(() if wide else ("condition", whole)), *(("prefix", "suffix") if joined else ()))
    spent = {*wide.values(), *(ours[field] for field in used if field in ours)}
    for cell in cells:
        row, origin, prefix = rows[cell.row], (name, records[cell.row][0]), values["prefix"][cell.row]
        sentence, place = unmark(cell.text) if by_marks and cell.item in marked else (cell.text, None)
        if is_blimp(row):
            place = blimp_region(sentence, cell.condition, row)
        elif place is None and cell.region is not None:
            place = find_region(sentence, cell.region, prefix)
        if joined:
            sentence, place = in_context(sentence, place, prefix, values["suffix"][cell.row])
        if column_key(cell.item) in SPELLINGS["item"]:
            yield Skip("header repeated", *origin)
        elif absent := [
            field for field, own in zip(("item", "condition", "sentence"), cell[1:], strict=False) if not own
        ]:
            yield Skip(f"no {absent[0]}", *origin)
        elif isinstance(place, str):
            yield Skip(place, *origin)
        else:
            kept = {
                key: (own.strip() or None) if isinstance(own, str) else own
                for key, own in row.items()
                if key not in spent
            }
            about = {"item": cell.item, "condition": cell.condition, "within": values["within"][cell.row] or None}
            yield Stimulus(sentence=sentence, region=place, extra=FrozenDict(kept), origin=origin, **about)
