"""SyntaxGym's suites (Gauthier et al. 2020): sentences in numbered regions, and predictions about those regions.

A prediction is a formula such as `(5;%a%) > (5;%b%)`. It is parsed and walked, and never run as code.
"""

import ast
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from srl_interp.data.corpus import Note, Skip
from srl_interp.data.files import Document
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable, label
from srl_interp.data.stimuli.sentences import Stimulus
from srl_interp.data.stimuli.text import join_parts, missing_or_word_notes
from srl_interp.data.tables import Record, column_key
from srl_interp.errors import DataError
from srl_interp.support.values import FrozenDict

_REFERENCE = re.compile(r"\(\s*([0-9]{1,6}|\*)\s*;\s*%([^%]+)%\s*\)")
_OPERATORS_AND_NUMBERS = re.compile(r"[-+<>=&|()\[\]0-9.\s]*")
_AS_PYTHON = str.maketrans({"[": "(", "]": ")", "&": " and ", "|": " or ", "=": "==", "\n": " "})
_LONGEST_FORMULA = 2000
_EQUAL_WITHIN = 1e-3
"""Bits by which the two sides of "=" may differ."""

Surprisals = Callable[[int | None, str], np.ndarray]
"""From a region's number, or None for the whole sentence, and a condition, to each item's surprisal in bits."""


class Formula:
    """One prediction of a suite.

    Attributes:
        references: Each (region, condition) that it names, in order.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._written_references = [match[0] for match in _REFERENCE.finditer(text)]
        self.references = [(None if number == "*" else int(number), name) for number, name in _REFERENCE.findall(text)]
        try:
            self._tree = _parse_formula(text)
            trial = self.holds(lambda region, condition: np.zeros(1))
            if not self.references or trial.dtype != bool:
                raise ValueError("it compares no regions")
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
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._value(left, surprisals) + self._value(right, surprisals)
            case ast.BinOp(left=left, op=ast.Sub(), right=right):
                return self._value(left, surprisals) - self._value(right, surprisals)
            case ast.BoolOp(op=ast.And(), values=parts):
                return np.asarray(np.all([self._value(part, surprisals) for part in parts], axis=0))
            case ast.BoolOp(op=ast.Or(), values=parts):
                return np.asarray(np.any([self._value(part, surprisals) for part in parts], axis=0))
            case ast.Compare(ops=[ast.Eq()]):
                return np.abs(self._difference(node, surprisals)) <= _EQUAL_WITHIN
            case ast.Compare(ops=[ast.Gt() | ast.Lt()]):
                return self._difference(node, surprisals) > 0
        raise ValueError("it has an operator that suites do not use")

    def _difference(self, comparison: ast.Compare, surprisals: Surprisals) -> np.ndarray:
        """The side that should be the greater, less the other."""
        difference = self._value(comparison.left, surprisals) - self._value(comparison.comparators[0], surprisals)
        return -difference if isinstance(comparison.ops[0], ast.Lt) else difference

    def holds(self, surprisals: Surprisals) -> np.ndarray:
        """Whether each item bears the prediction out."""
        return self._value(self._tree, surprisals)

    def comparisons(self, surprisals: Surprisals) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each comparison's text, whether each item bears it out, and by how much the side to be greater is."""
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Compare):
                text = re.sub(r"r([0-9]+)", lambda name: self._written_references[int(name[1])], ast.unparse(node))
                yield text.replace("==", "="), self._value(node, surprisals), self._difference(node, surprisals)


def _parse_formula(text: str) -> ast.expr:
    """The formula as a Python expression, in which its references are the names r0, r1 and so on."""
    if len(text) > _LONGEST_FORMULA or not _OPERATORS_AND_NUMBERS.fullmatch(_REFERENCE.sub("", text)):
        raise ValueError("it is too long, or has other characters than a formula's")
    numbers = itertools.count()
    source = _REFERENCE.sub(lambda _: f" r{next(numbers)} ", text).translate(_AS_PYTHON)
    return ast.parse(source.strip(), mode="eval").body


# A suite's JSON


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


def flatten_suite(document: Document, record: Record) -> tuple[list[Record], list[Formula]]:
    """A suite's JSON as the rows that its CSV has, and its predictions."""
    line, content = record
    suite = document.validate(_Suite, content, line)
    if suite.meta.metric != "sum":
        raise DataError(f"{document.name} asks for the metric {suite.meta.metric!r:.30}. Only 'sum' is supported.")

    records: list[Record] = []
    for item in suite.items:
        for condition in item.conditions:
            for region in condition.regions:
                cells = {
                    "item_number": item.item_number,
                    "condition_name": condition.condition_name,
                    "region_number": region.region_number,
                    "content": region.content,
                }
                records.append((line, cells))
    if not records:
        raise DataError(f"{document.name} has no items.")
    return records, [Formula(prediction.formula) for prediction in suite.predictions]


# A table with a row for each region

_NUMBER_COLUMNS = ("regionnumber", "regionnum", "regionno", "regionid", "roi", "region")


def region_numbers(table: StimulusTable) -> list[str] | None:
    """Each row's region number, if the table has a row for each region and not for each sentence."""
    if not all(field in table.found for field in ("item", "condition", "sentence")):
        return None
    headers = table.by_key | {column_key(theirs): ours for ours, theirs in table.layout.columns.items()}
    header = next((headers[key] for key in _NUMBER_COLUMNS if key in headers), None)
    if header is None:
        return None

    numbers = [label(row.get(header)) for row in table.rows]
    sentences = set(zip(table.items, table.labels("condition"), strict=True))
    are_mostly_numbers = 2 * sum(map(str.isdecimal, numbers)) > len(numbers)
    if len(sentences) < len(numbers) and are_mostly_numbers:
        return numbers
    return None


def read_regions(
    table: StimulusTable, numbers: Sequence[str], formulas: Sequence[Formula]
) -> Iterator[Stimulus | Skip | Note]:
    """Each condition's regions as one sentence. If the predictions name one region only, that is the critical one."""
    named_regions = {region for formula in formulas for region, _ in formula.references}
    critical = named_regions.pop() if len(named_regions) == 1 else None
    texts = table.texts("sentence", are_words=True)
    conditions = table.labels("condition")
    yield from map(Note, table.notes)
    yield from map(Note, missing_or_word_notes(zip(texts, table.lines, strict=True), table.name))

    rows_by_sentence = defaultdict(list)
    for row, item in enumerate(table.items):
        if column_key(item) in SPELLINGS["item"]:
            yield Skip("header repeated", *table.origin(row))
        elif not item or not conditions[row] or not numbers[row].isdecimal():
            raise DataError(f"{table.name}, line {table.lines[row]}: a region needs an item, a condition and a number.")
        else:
            rows_by_sentence[item, conditions[row].casefold()].append(row)
    usual_numbers = _usual_numbers([{int(numbers[row]) for row in rows} for rows in rows_by_sentence.values()])

    for (item, _), rows in rows_by_sentence.items():
        origin = table.origin(rows[0])
        distinct = sorted({(int(numbers[row]), texts[row].strip()) for row in rows})
        regions = dict(distinct)
        sentence, spans = join_parts(regions.values())

        if len(regions) < len(distinct):
            yield Skip("its sentence has a region twice", *origin)
        elif not usual_numbers <= regions.keys():
            yield Skip("its sentence lacks a region's row", *origin)
        elif not sentence:
            yield Skip("no sentence", *origin)
        else:
            numbered = {
                number: (start, end) for number, (start, end) in zip(regions, spans, strict=True) if start < end
            }
            yield Stimulus(
                sentence=sentence,
                item=item,
                condition=conditions[rows[0]],
                region=None if critical is None else numbered.get(critical),
                numbered=FrozenDict(numbered),
                extra=_shared_cells(table, rows),
                origin=origin,
            )


def _usual_numbers(sentences: Sequence[set[int]]) -> set[int]:
    """The numbers of the regions that more than three quarters of the sentences have."""
    counts = Counter(number for numbers in sentences for number in numbers)
    return {number for number, count in counts.items() if 4 * count > 3 * len(sentences)}


def _shared_cells(table: StimulusTable, rows: Sequence[int]) -> Mapping[str, Any]:
    """The user's columns in which all the rows of a sentence agree."""
    used = table.headers_of("item", "condition", "sentence")
    first, *others = (table.extra(row, used) for row in rows)
    shared = {header: value for header, value in first.items() if all(cells.get(header) == value for cells in others)}
    return FrozenDict(shared)
