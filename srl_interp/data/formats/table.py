"""A user's own questions, with one record for each: from a table, from JSON, or from memory.

SQuAD's nested JSON is flattened into such records.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from pydantic import BaseModel

from srl_interp.data.corpus import SPLIT_NAMES, Example, Note, Skip, Span, canonical_role
from srl_interp.data.files import Document
from srl_interp.data.tables import (
    MISSING,
    Layout,
    Record,
    column_key,
    fill_items,
    is_blank,
    item_hints,
    item_name,
    user_columns,
)
from srl_interp.data.words import clean_offset, clean_text, find_phrase, locate_answers
from srl_interp.errors import DataError, warn
from srl_interp.support.values import digest, freeze

REQUIRED = ("sentence", "answer", "role")
# In order of preference. A column that loses to an earlier spelling is kept as the user's own.
_SPELLINGS = {
    "sentence": ("sentence", "context"),
    "question": ("question",),
    "answer": ("answer", "answers"),
    "role": ("role",),
    "predicate": ("predicate", "verb"),
    "split": ("split",),
    "item": ("item", "itemid"),
    "answer_start": ("answerstart", "answeroffset", "offset"),
    "predicate_start": ("predicatestart", "predicateoffset"),
    "sentence_id": ("sentenceid",),
    "voice": ("voice",),
}
MAPPABLE = (*_SPELLINGS, "function", "construction", "order", "condition", "subject")
"""What `columns=` may name."""
MARKED_EXAMPLE = "[Theme, subject: The committee] was [V: warned] by [Agent: the auditor]."
_FREE_TEXT = ("sentence", "question", "answer")
"""The columns in which "NA" is a word, and not an empty cell."""
_EDGE_PUNCTUATION = ".,;:!?\"'"


@dataclass
class _Row:
    """A record's number, its cells in our columns, and its other cells."""

    number: int
    ours: dict[str, Any]
    others: dict[str, Any]


def read_questions(
    records: Iterable[tuple[int, Any]],
    name: str,
    layout: Layout,
    unit: str = "line",
    name_role: Callable[[str], str] = canonical_role,
) -> Iterator[Example | Skip | Note]:
    """An example for each record, or the reason to skip it.

    Args:
        records: Mappings, each with its line in the file or its number in memory.
        unit: What messages call that number.
        name_role: From a label as it is written, to the name of its role.
    """
    rows = _separate_columns(records, name, layout, unit)

    items, notes = fill_items([item_name(row.ours.get("item")) for row in rows], name)
    if not any(items):
        other_columns = dict.fromkeys(column for row in rows for column in row.others)
        notes += item_hints(other_columns, name)
    yield from map(Note, notes)

    unplaced_predicates = []
    for row, item in zip(rows, items, strict=True):
        row.ours["item"] = item
        try:
            example = _make_example(row, name, name_role)
        except ValueError as error:
            raise DataError(f"{name}, {unit} {row.number}: {error}.") from None
        if isinstance(example, str):
            yield Skip(example, name, row.number)
            continue
        if example.predicate and not example.predicate_span:
            unplaced_predicates.append(row.number)
        yield example

    if unplaced_predicates:
        warn(
            f"{name}: in {len(unplaced_predicates)} rows, first {unit} {unplaced_predicates[0]}, the predicate is not "
            "in the sentence exactly once, so the no-model baselines that need the verb are left out. Write it as it "
            "stands there, or add predicate_start."
        )


# Columns


def header_likeness(keys: set[str]) -> int:
    """How much a row looks like the header of a table of questions."""
    return sum(not keys.isdisjoint(_SPELLINGS[field]) for field in (*REQUIRED, "question"))


def check_columns(names: Iterable[object], place: str, layout: Layout) -> None:
    """Raise `DataError` unless the table has every column that it needs."""
    headers = [str(name) for name in names]
    layout.require(headers, place)

    keys = layout.rename_keys(set(map(column_key, headers)))
    if layout.role:
        keys.add("role")
    lacking = [field for field in REQUIRED if keys.isdisjoint(_SPELLINGS[field])]
    if lacking:
        advice = " If all rows have one role, pass role=." if "role" in lacking else ""
        if "answer" in lacking:
            advice += (
                " If each role has a column of its own, name those columns in roles=. Or mark the roles in the "
                f"sentences, as in: {MARKED_EXAMPLE}"
            )
        raise layout.missing_columns_error(
            place, lacking=lacking, needs=", ".join(REQUIRED), has=headers, advice=advice
        )


def _find_our_columns(names: Iterable[str], place: str) -> dict[str, str]:
    """Our name for a column → the record's, for those that it has."""
    by_key: dict[str, str] = {}
    for name in names:
        earlier = by_key.setdefault(column_key(name), name)
        if earlier != name:
            raise DataError(f"{place}: {name!r} and {earlier!r} are the same column. Remove one.")

    found = {}
    for field, spellings in _SPELLINGS.items():
        present = [by_key[key] for key in spellings if key in by_key]
        if present:
            found[field] = present[0]
    return found


def _separate_columns(records: Iterable[tuple[int, Any]], name: str, layout: Layout, unit: str) -> list[_Row]:
    """The records with our columns apart from the user's own."""
    # Records of JSON need not all have the same keys, but most do, so each set of keys is looked at once.
    our_columns: dict[tuple[str, ...], dict[str, str]] = {}
    headers = []
    rows = []
    for number, record in records:
        place = f"{name}, {unit} {number}"
        if not isinstance(record, Mapping):
            raise DataError(f"{place}: expected a mapping with {', '.join(REQUIRED)}, not {type(record).__name__}.")
        given = {str(key).strip(): freeze(value) for key, value in record.items()}
        cells = layout.rename(given)

        keys = tuple(cells)
        if keys not in our_columns:
            our_columns[keys] = _find_our_columns(keys, place)
            headers += list(given)

        ours = {}
        for field, column in our_columns[keys].items():
            value = cells.pop(column)
            if field in _FREE_TEXT or str(value).strip() not in MISSING:
                ours[field] = value
        if is_blank(ours.get("role")):
            ours["role"] = layout.role
        rows.append(_Row(number, ours, others=cells))

    if rows:
        check_columns(dict.fromkeys(headers), name, layout)
    return rows


# One record


def _make_example(row: _Row, file: str, name_role: Callable[[str], str]) -> Example | str:
    """The row's example, or the reason to skip it. A `ValueError` says what is wrong with a cell."""
    text = {
        field: cell_text(row.ours.get(field), field) for field in _SPELLINGS if field not in ("answer", "answer_start")
    }
    answers, offsets = _answers_and_offsets(row.ours.get("answer"), row.ours.get("answer_start"))
    sentence = text["sentence"]
    label = text["role"].strip(_EDGE_PUNCTUATION + " ") or text["role"]
    if not sentence:
        return "no sentence"
    if not answers:
        return "no answer"
    if not label:
        return "no role"
    if column_key(sentence) in _SPELLINGS["sentence"] and column_key(label) in _SPELLINGS["role"]:
        return "header repeated"

    typed = str(row.ours["sentence"])
    has_offset = offsets[0] is not None
    answers = [_without_stray_punctuation(answer, sentence, has_offset) for answer in answers]
    spans = _place_answers(answers, offsets, sentence, typed)
    if isinstance(spans, str):
        return spans

    split = SPLIT_NAMES.get(text["split"].casefold())
    if text["split"] and split is None:
        raise ValueError(f"split must be train, dev or test, not {text['split'][:30]!r}")

    predicate = _without_stray_punctuation(text["predicate"], sentence, has_offset)
    predicate_offset = cell_offset(row.ours.get("predicate_start"), "predicate_start")
    if predicate_offset is None:
        places = find_phrase(sentence, predicate)
        predicate_span = places[0] if len(places) == 1 else None
    else:
        predicate_span = span_at(predicate, predicate_offset, sentence, typed)
        if predicate_span is None:
            return "predicate not at its offset"

    role = name_role(label)
    if role == "all":
        raise ValueError("no role can be called 'all', which a result's tables use for all roles together")
    return Example(
        sentence=sentence,
        question=text["question"],
        answers=spans,
        role=role,
        raw_role=label if label.casefold() != role.casefold() else None,
        sentence_id=text["sentence_id"] or digest(sentence)[:10],
        predicate=predicate or None,
        predicate_span=predicate_span,
        voice=unicodedata.normalize("NFKC", text["voice"]).casefold().rstrip(".") or None,
        item=text["item"] or None,
        split=split,
        extra=user_columns(row.others),
        origin=(file, row.number),
    )


def cell_text(value: Any, field: str) -> str:
    """A cell as clean text. `field` is what an error calls its column."""
    if value is None:
        return ""
    if isinstance(value, Mapping | tuple):
        raise ValueError(f"{field} must be text, not a list or an object")
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # a spreadsheet or a DataFrame turns 1990 into 1990.0
    return clean_text(str(value))


def cell_offset(value: Any, field: str) -> int | None:
    """A cell as a number of characters, or None if it is empty."""
    if is_blank(value):
        return None
    number = re.fullmatch(r"\+?([0-9]{1,9})(?:[.,]0{1,2})?", cell_text(value, field))
    if number is None:
        raise ValueError(f"{field} must be a number of characters from 0, not {str(value)[:30]!r}")
    return int(number[1])


def _is_squad_answer(value: Any) -> bool:
    return isinstance(value, Mapping) and "text" in value


def _answers_and_offsets(answer_cell: Any, offset_cell: Any) -> tuple[list[str], list[int | None]]:
    """Each answer's text, and the offset of each, which is None where none is given."""
    if isinstance(answer_cell, tuple) and answer_cell and all(map(_is_squad_answer, answer_cell)):  # SQuAD's files
        offset_cell = tuple(answer.get("answer_start") for answer in answer_cell)
        answer_cell = tuple(answer["text"] for answer in answer_cell)
    elif _is_squad_answer(answer_cell):  # its Hugging Face dataset
        offset_cell = answer_cell.get("answer_start")
        answer_cell = answer_cell["text"]

    given_answers = answer_cell if isinstance(answer_cell, tuple) else cell_text(answer_cell, "answer").split(" ### ")
    given_offsets = offset_cell if isinstance(offset_cell, tuple) else [offset_cell]

    answers = []
    offsets = []
    for answer, offset in zip(given_answers, chain(given_offsets, repeat(None)), strict=False):
        if text := cell_text(answer, "answer"):
            answers.append(text)
            offsets.append(cell_offset(offset, "answer_start"))
    return answers, offsets


def _without_stray_punctuation(phrase: str, sentence: str, has_offset: bool) -> str:
    """The phrase as it is if the sentence has it so, and else without the punctuation at its ends."""
    if find_phrase(sentence, phrase) or (has_offset and phrase in sentence):
        return phrase
    return phrase.strip(_EDGE_PUNCTUATION)


def _place_answers(
    answers: Sequence[str], offsets: Sequence[int | None], sentence: str, typed: str
) -> tuple[Span, ...] | str:
    """The answers' spans, or the reason to skip the question. Only the first answer has to be found."""
    if offsets[0] is None:
        return locate_answers(sentence, answers)
    first = span_at(answers[0], offsets[0], sentence, typed)
    if first is None:
        return "answer not at its offset"

    spans = [first]
    for answer, offset in zip(answers[1:], offsets[1:], strict=True):
        if offset is None:
            spans += find_phrase(sentence, answer)
        elif span := span_at(answer, offset, sentence, typed):
            spans.append(span)
    return tuple(dict.fromkeys(spans))


def span_at(phrase: str, offset: int, sentence: str, typed: str) -> Span | None:
    """The phrase's span in the cleaned `sentence`. The offset may count in that, or in the sentence as `typed`."""
    cleaned_offsets = [clean_offset(typed, offset), clean_offset(unicodedata.normalize("NFC", typed), offset)]
    starts = {start for start, _ in find_phrase(sentence, phrase)}
    if phrase:
        # An offset leaves no doubt, so there the phrase may also end or begin inside a word.
        starts.update(start for start in cleaned_offsets if sentence.startswith(phrase, start))

    for start in (*cleaned_offsets, offset):
        if start in starts:
            return start, start + len(phrase)
    return None


# SQuAD


class _Paragraph(BaseModel):
    context: str
    qas: list[dict[str, Any]]


class _Article(BaseModel):
    title: str | None = None
    paragraphs: list[_Paragraph]


class _SquadFile(BaseModel):
    data: list[_Article]


def is_squad(first: dict[str, Any]) -> bool:
    """Whether a file's first JSON object is a whole SQuAD file."""
    return isinstance(first.get("data"), list) and "question" not in first


def squad_records(document: Document) -> Iterator[Record]:
    """Each question as a flat record, numbered from 1. Any further key of a question, such as its role, is kept."""
    records = []
    for line, content in document.json_objects():
        for article in document.validate(_SquadFile, content, line).data:
            title = {"title": article.title} if article.title else {}
            for paragraph in article.paragraphs:
                records += [{"context": paragraph.context, **title, **question} for question in paragraph.qas]
    return enumerate(records, 1)
