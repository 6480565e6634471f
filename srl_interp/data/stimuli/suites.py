"""SyntaxGym's predictions, such as `(5;%a%) > (5;%b%)`. A formula is parsed and walked, and never run as code.

Sentences that come in numbered regions, as in SyntaxGym's suites (Gauthier et al. 2020).
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from srl_interp.data.corpus import Note, Skip
from srl_interp.data.files import Document, parse
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable, label
from srl_interp.data.stimuli.sentences import Read, Stimulus
from srl_interp.data.stimuli.text import join_parts, missing_or_word_notes
from srl_interp.data.tables import Record, column_key
from srl_interp.errors import DataError
from srl_interp.support.values import FrozenDict

_REFERENCE = re.compile(r"\(\s*([0-9]{1,6}|\*)\s*;\s*%([^%]+)%\s*\)")
_AS_PYTHON = str.maketrans({"[": "(", "]": ")", "&": " and ", "|": " or ", "=": "==", "\n": " "})
_LONGEST = 2000
Surprisals = Callable[[int | None, str], np.ndarray]
"""From a region's number, or None for the whole sentence, and a condition, to each item's surprisal in bits."""


class Formula:
    """One prediction of a suite.

    Attributes:
        references: Each (region, condition) that it names, in order.
    """

    def __init__(self, text: str) -> None:
        self.text, self._written = text, [match[0] for match in _REFERENCE.finditer(text)]
        self.references = [(None if number == "*" else int(number), name) for number, name in _REFERENCE.findall(text)]
        numbers = iter(range(len(self.references)))
        try:
            if len(text) > _LONGEST or not re.fullmatch(r"[-+<>=&|()\[\]0-9.\s]*", _REFERENCE.sub("", text)):
                raise ValueError
            source = _REFERENCE.sub(lambda _: f" r{next(numbers)} ", text).translate(_AS_PYTHON)
            self._tree = ast.parse(source.strip(), mode="eval").body
            if not self.references or self.holds(lambda region, condition: np.zeros(1)).dtype != bool:
                raise ValueError
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise DataError(
                f"The prediction {text!r:.120} cannot be read. It may have (region;%condition%), numbers, + and -, "
                "the comparisons <, > and =, & and |, and square brackets."
            ) from None

    def _value(self, node: ast.expr, surprisals: Surprisals) -> np.ndarray:
        match node:
            case ast.Name(id=name):
                return surprisals(*self.references[int(name[1:])])
            case ast.Constant(value=int() | float() as number):
                return np.array(float(number))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._value(operand, surprisals)
            case ast.BinOp(left=left, op=ast.Add() | ast.Sub() as sign, right=right):
                combine = np.add if isinstance(sign, ast.Add) else np.subtract
                return combine(self._value(left, surprisals), self._value(right, surprisals))
            case ast.BoolOp(op=link, values=parts):
                values = np.array([self._value(part, surprisals) for part in parts])
                return np.asarray(values.all(0) if isinstance(link, ast.And) else values.any(0))
            case ast.Compare(ops=[ast.Gt() | ast.Lt() | ast.Eq() as relation]):
                lead = self._lead(node, surprisals)
                return np.abs(lead) <= 1e-3 if isinstance(relation, ast.Eq) else lead > 0
        raise ValueError

    def _lead(self, node: ast.Compare, surprisals: Surprisals) -> np.ndarray:
        gap = self._value(node.left, surprisals) - self._value(node.comparators[0], surprisals)
        return -gap if isinstance(node.ops[0], ast.Lt) else gap

    def holds(self, surprisals: Surprisals) -> np.ndarray:
        """Whether each item bears the prediction out."""
        return self._value(self._tree, surprisals)

    def comparisons(self, surprisals: Surprisals) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each comparison's text, whether each item bears it out, and by how much the side to be greater is."""
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Compare):
                text = re.sub(r"r([0-9]+)", lambda match: self._written[int(match[1])], ast.unparse(node))
                yield text.replace("==", "="), self._value(node, surprisals), self._lead(node, surprisals)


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
