"""Stimuli from a table's records, in long form (a sentence a row) or in wide form (an item a row)."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from srl_interp.data.examples import Note, Skip, Span
from srl_interp.data.items import fill_items
from srl_interp.data.layouts import Layout
from srl_interp.data.spans import clean_text, find_phrase
from srl_interp.data.stimuli import Stimulus
from srl_interp.data.tables import Record, column_key
from srl_interp.support.errors import DataError
from srl_interp.support.frozen import FrozenDict, freeze

from .records import item_name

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
_MARKED = re.compile(r"\*\*([^*]+)\*\*|\*([^*]+)\*|\[([^\]]+)\]|\{([^}]+)\}|<([^>]+)>")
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
        raise ValueError("a sentence, condition or region must be text, not a list or an object")
    return (
        ""
        if value is None
        else clean_text(str(int(value) if isinstance(value, float) and value.is_integer() else value))
    )


def _find_region(sentence: str, region: str, prefix: str = "") -> Span | str:
    """The region's place, or why it has none. A prefix says which of several places is meant."""
    places = find_phrase(sentence, region)
    if len(places) > 1 and prefix:
        places = [span for span in places if sentence[: span[0]].strip().casefold() == prefix.casefold()] or places
    if len(places) == 1:
        return places[0]
    return "region occurs more than once" if places else "region is not in the sentence" if region else "no region"


def _long_sentence(cells: Mapping[str, str], filled: set[str], marked: bool) -> tuple[str, Span | str | None]:
    """A row's sentence, and its region or the reason that it has none. `filled` are the columns that are in use."""
    if "sentence" not in filled:
        if not cells["target"]:
            return "", None
        start, rest = len(cells["prefix"]) + bool(cells["prefix"]), cells["suffix"]
        sentence = f"{cells['prefix']} {cells['target']}{' ' if rest[:1] not in ',.;:!?' else ''}{rest}".strip()
        return sentence, (start, start + len(cells["target"]))
    sentence = cells["sentence"]
    if filled & {"region", "target"} and not marked:
        return sentence, _find_region(sentence, cells["region" if "region" in filled else "target"], cells["prefix"])
    if not marked:
        return sentence, None
    if len(marks := list(_MARKED.finditer(sentence))) != 1:
        return sentence, "more than one marked region" if marks else "no marked region"
    before, inside, after = (
        sentence[: marks[0].start()],
        "".join(filter(None, marks[0].groups())),
        sentence[marks[0].end() :],
    )
    start = len(clean_text(f"{before}{inside[: len(inside) - len(inside.lstrip())]}x")) - 1
    return clean_text(before + inside + after), (start, start + len(inside.strip()))


def _wide_region(
    sentence: str, condition: str, values: Mapping[str, Any], cells: Mapping[str, str]
) -> Span | str | None:
    """BLiMP gives a prefix and two words, or two prefixes and a word. Its regions are extras, so may be missing."""
    blimp = {column_key(name): _text(value) for name, value in values.items() if "prefix" in name}
    for prefix, word in (
        ("oneprefixprefix", f"oneprefixword{condition}"),
        (f"twoprefixprefix{condition}", "twoprefixword"),
    ):
        if word in blimp:
            return (
                span if isinstance(span := _find_region(sentence, blimp[word], blimp.get(prefix, "")), tuple) else None
            )
    own = next((_text(v) for name, v in values.items() if column_key(name) == column_key(f"region{condition}")), None)
    region = own if own is not None else cells["region"] or cells["target"] or None
    return None if region is None else _find_region(sentence, region)


def read(records: Sequence[Record], name: str, layout: Layout, contrast: Sequence[str]) -> Iterator[Read]:
    """Every sentence of the records. A sentence that cannot be used is a `Skip`, so that its item lacks it."""
    given = [{str(key).strip(): freeze(value) for key, value in record.items()} for _, record in records]
    headers = list(dict.fromkeys(key for record in given for key in record))
    layout.require(headers, name)
    rows = [layout.rename(record) for record in given]
    by_key = {column_key(key): key for row in rows for key in row}
    ours = {field: own[0] for field, keys in SPELLINGS.items() if (own := [by_key[k] for k in keys if k in by_key])}
    long = "sentence" in ours or {"prefix", "target"} <= ours.keys()
    wide = {} if long and "condition" in ours else _wide_columns(list(by_key.values()), contrast)
    try:
        cells = [{field: _text(row.get(ours.get(field, ""))) for field in SPELLINGS} for row in rows]
    except ValueError as error:
        raise DataError(f"{name}: {error}.") from None
    items, notes = fill_items([item_name(row["item"]) for row in cells], name)
    if not wide and "condition" not in ours and any(items):
        parts = [_ITEM_AND_CONDITION.fullmatch(item or "") for item in items]
        if 2 * sum(map(bool, parts)) > len(parts):  # as in ROLE-88's "61-a"
            items, ours["condition"] = [part[1] if part else None for part in parts], ours["item"]
            cells = [row | {"condition": part[2] if part else ""} for row, part in zip(cells, parts, strict=True)]
    lacking = [*(field for field in ("item", "condition") if field not in ours), *([] if long else ["sentence"])]
    if lacking and not wide:
        raise layout.missing(name, lacking, _NEEDS, headers)
    yield from map(Note, notes if all(items) else ())
    filled = {field for row in cells for field, text in row.items() if text}
    marked = 2 * sum(bool(_MARKED.search(row["sentence"])) for row in cells) > len(cells)
    also_kept = {"within", *(("prefix", "suffix") if "sentence" in filled or wide else ())}
    used = {column for field, column in ours.items() if field not in also_kept}
    paradigms = {row.get("UID") for row in rows}  # BLiMP numbers each one's pairs from 0
    for number, ((line, _), values, row, item) in enumerate(zip(records, rows, cells, items, strict=True), 1):
        kept = {key: value for key, value in values.items() if key not in {*used, *wide.values()}}
        extra = FrozenDict({key: (own.strip() or None) if isinstance(own, str) else own for key, own in kept.items()})
        if wide:
            texts = {condition: _text(values.get(column)) for condition, column in wide.items()}
            found = [(own, text, _wide_region(text, own, values, row)) for own, text in texts.items()]
            item = item if any(items) else str(number)
            item = f"{values.get('UID')} {item}" if len(paradigms) > 1 else item
        else:
            found = [(item_name(row["condition"]) or "", *_long_sentence(row, filled, marked))]
        for condition, sentence, region in found:
            if column_key(item) in SPELLINGS["item"]:
                yield Skip("header repeated", name, line)
            elif absent := [
                field for field, own in (("item", item), ("condition", condition), ("sentence", sentence)) if not own
            ]:
                yield Skip(f"no {absent[0]}", name, line)
            elif isinstance(region, str):
                yield Skip(region, name, line)
            else:
                place = {"item": item, "condition": condition, "within": row["within"] or None}
                yield Stimulus(sentence=sentence, region=region, extra=extra, origin=(name, line), **place)
