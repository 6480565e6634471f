"""Sentences that come in numbered regions, as in SyntaxGym's suites (Gauthier et al. 2020)."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from srl_interp.data.examples import Note, Skip
from srl_interp.data.files.documents import Document
from srl_interp.data.files.shapes import parse
from srl_interp.data.files.tables import Record, column_key
from srl_interp.support.errors import DataError
from srl_interp.support.frozen import FrozenDict

from .columns import SPELLINGS, StimulusTable, label
from .formulas import Formula
from .sentences import Read
from .sets import Stimulus
from .text import join_parts, missing_or_word_notes

_NUMBER_COLUMNS = ("regionnumber", "regionnum", "regionno", "regionid", "roi", "region")


class _Region(BaseModel):
    region_number: int
    content: str


class _Condition(BaseModel):
    condition_name: str
    regions: list[_Region]


class _Item(BaseModel):
    item_number: int | str
    conditions: list[_Condition]


class _Prediction(BaseModel):
    formula: str


class _Meta(BaseModel):
    metric: str = "sum"


class _Suite(BaseModel):
    meta: _Meta = _Meta()
    items: list[_Item]
    predictions: list[_Prediction] = []


def is_suite(record: Mapping[str, Any]) -> bool:
    """Whether a JSON object is a whole suite."""
    return isinstance(record.get("items"), list) and bool(record.keys() & {"predictions", "region_meta", "meta"})


def unfold(document: Document, record: Record) -> tuple[list[Record], list[Formula]]:
    """A suite's JSON as the rows that its CSV has, and its predictions."""
    suite = parse(_Suite, record[1], document, record[0])
    if suite.meta.metric != "sum":
        raise DataError(f"{document.name} asks for the metric {suite.meta.metric!r:.30}. Only 'sum' is supported.")
    rows = [
        {"item_number": item.item_number, "condition_name": condition.condition_name, **region.model_dump()}
        for item in suite.items
        for condition in item.conditions
        for region in condition.regions
    ]
    if not rows:
        raise DataError(f"{document.name} has no items.")
    return [(record[0], row) for row in rows], [Formula(prediction.formula) for prediction in suite.predictions]


def region_numbers(table: StimulusTable) -> list[str] | None:
    """Each row's region number, if the table has a row for each region and not for each sentence."""
    renamed = {column_key(theirs): ours for ours, theirs in table.layout.columns.items()}
    headers = (renamed.get(key) or table.by_key.get(key) for key in _NUMBER_COLUMNS)
    if (header := next(filter(None, headers), None)) is None or not table.found.keys() >= {
        "item",
        "condition",
        "sentence",
    }:
        return None
    numbers = [label(row.get(header)) for row in table.rows]
    repeats = len(set(zip(table.items, table.labels("condition"), strict=True))) < len(numbers)
    return numbers if repeats and 2 * sum(map(str.isdecimal, numbers)) > len(numbers) else None


def read(table: StimulusTable, numbers: Sequence[str], formulas: Sequence[Formula]) -> Iterator[Read]:
    """Each condition's regions as one sentence. If the predictions name one region only, that is the critical one."""
    named = {region for formula in formulas for region, _ in formula.references}
    critical = named.pop() if len(named) == 1 else None
    texts = table.texts("sentence", are_words=True)
    yield from map(Note, table.notes)
    yield from map(Note, missing_or_word_notes(zip(texts, table.lines, strict=True), table.name))
    sentences, conditions = defaultdict[tuple[str, str], list[int]](list), table.labels("condition")
    for row, item in enumerate(table.items):
        if column_key(item) in SPELLINGS["item"]:
            yield Skip("header repeated", *table.origin(row))
        elif not item or not conditions[row] or not numbers[row].isdecimal():
            raise DataError(f"{table.name}, line {table.lines[row]}: a region needs an item, a condition and a number.")
        else:
            sentences[item, conditions[row].casefold()].append(row)
    listed = [{int(numbers[row]) for row in rows} for rows in sentences.values()]
    usual = {
        number for number in set().union(*listed) if 4 * sum(number in present for present in listed) > 3 * len(listed)
    }
    spent = {table.found[field] for field in ("item", "condition", "sentence")}
    for (item, _), rows in sentences.items():
        parts = dict(sorted((int(numbers[row]), texts[row].strip()) for row in rows))
        sentence, spans = join_parts(parts.values())
        numbered = {number: span for number, span in zip(parts, spans, strict=True) if span[0] < span[1]}
        faults = {
            "its sentence has a region twice": any(parts[int(numbers[row])] != texts[row].strip() for row in rows),
            "its sentence lacks a region's row": not usual <= parts.keys(),
            "no sentence": not sentence,
        }
        if reason := next((reason for reason, holds in faults.items() if holds), None):
            yield Skip(reason, *table.origin(rows[0]))
            continue
        cells = [table.extra(row, spent) for row in rows]
        yield Stimulus(
            sentence=sentence,
            item=item,
            condition=conditions[rows[0]],
            region=numbered.get(-1 if critical is None else critical),
            numbered=FrozenDict(numbered),
            extra=FrozenDict(
                {key: value for key, value in cells[0].items() if all(c.get(key) == value for c in cells)}
            ),
            origin=table.origin(rows[0]),
        )
