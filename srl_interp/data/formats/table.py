"""A user's own questions: one record each, from a table, JSON or memory.

SQuAD's nested JSON: articles, their paragraphs, and each one's questions.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from pydantic import BaseModel

from srl_interp.data.corpus import SPLIT_NAMES, Example, Note, Skip, Span, canonical_role
from srl_interp.data.files import Document, parse
from srl_interp.data.tables import MISSING, Layout, Record, column_key, fill_items, is_blank, item_hints, item_name
from srl_interp.data.words import clean_offset, clean_text, find_phrase, locate_answers
from srl_interp.errors import DataError, warn
from srl_interp.support.values import FrozenDict, digest, freeze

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
MAPPABLE = (*_SPELLINGS, "function", "construction", "order", "condition")
"""What `columns=` may name."""
_FREE_TEXT = ("sentence", "question", "answer")
_EDGE_PUNCTUATION = ".,;:!?\"'"


def likeness(keys: set[str]) -> int:
    return sum(not keys.isdisjoint(_SPELLINGS[field]) for field in (*REQUIRED, "question"))


def _map_columns(names: tuple[str, ...], place: str) -> dict[str, str]:
    by_key: dict[str, str] = {}
    for name in names:
        if by_key.setdefault(column_key(name), name) != name:
            raise DataError(f"{place}: {name!r} and {by_key[column_key(name)]!r} are the same column. Remove one.")
    return {
        field: name
        for field, spellings in _SPELLINGS.items()
        if (name := next((by_key[key] for key in spellings if key in by_key), "")) != ""
    }


def check_columns(names: Iterable[object], place: str, layout: Layout) -> None:
    """Raise `DataError` unless the table has every column that it needs."""
    names = [str(name) for name in names]
    layout.require(names, place)
    keys = layout.rename_keys(set(map(column_key, names))) | ({"role"} if layout.role else set())
    if missing := [field for field in REQUIRED if keys.isdisjoint(_SPELLINGS[field])]:
        advice = " If all rows have one role, pass role=." if "role" in missing else ""
        raise layout.missing(place, missing, ", ".join(REQUIRED), names, advice)


def _text(value: Any, field: str) -> str:
    if isinstance(value, Mapping | tuple):
        raise ValueError(f"{field} must be text, not a list or an object")
    # A spreadsheet or a DataFrame turns 1990 into 1990.0.
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return "" if value is None else clean_text(str(value))


def _offset(value: Any, field: str) -> int | None:
    if is_blank(value):
        return None
    if not (match := re.fullmatch(r"\+?([0-9]{1,9})(?:[.,]0{1,2})?", _text(value, field))):
        raise ValueError(f"{field} must be a number of characters from 0, not {str(value)[:30]!r}")
    return int(match[1])


def _span_at(raw: str, sentence: str, phrase: str, offset: int) -> Span | None:
    """The phrase at an offset into the sentence as it was typed, or as it is once cleaned."""
    places = find_phrase(sentence, phrase)
    starts = [clean_offset(text, offset) for text in (raw, unicodedata.normalize("NFC", raw))]
    # An offset leaves no doubt, so there the phrase may also end or begin inside a word.
    places += [(start, start + len(phrase)) for start in starts if phrase and sentence.startswith(phrase, start)]
    return next((span for start in (*starts, offset) for span in places if span[0] == start), None)


def _answer_texts(value: Any, offsets: Any) -> list[tuple[str, int | None]]:
    """Each answer's text, and its offset if it has one."""
    if isinstance(value, tuple) and value and all(isinstance(part, Mapping) and "text" in part for part in value):
        value, offsets = (tuple(part.get(key) for part in value) for key in ("text", "answer_start"))  # SQuAD's files
    elif isinstance(value, Mapping) and "text" in value:  # its Hugging Face dataset
        value, offsets = value["text"], value.get("answer_start")
    parts = value if isinstance(value, tuple) else _text(value, "answer").split(" ### ")
    starts = chain(offsets if isinstance(offsets, tuple) else [offsets], repeat(None))
    texts = zip((_text(part, "answer") for part in parts), starts, strict=False)
    return [(text, _offset(start, "answer_start")) for text, start in texts if text]


def _parse(fields: Mapping[str, Any], extra: Mapping[str, Any]) -> Example | str:
    text = {field: _text(fields.get(field), field) for field in _SPELLINGS if not field.startswith("answer")}
    given = _answer_texts(fields.get("answer"), fields.get("answer_start"))
    answers, starts = [answer for answer, _ in given], [start for _, start in given]
    text["role"] = text["role"].strip(_EDGE_PUNCTUATION + " ") or text["role"]
    if empty := [field for field in REQUIRED if not (answers if field == "answer" else text[field])]:
        return f"no {empty[0]}"
    if all(column_key(text[field]) in _SPELLINGS[field] for field in ("sentence", "role")):
        return "header repeated"
    sentence, raw = text["sentence"], str(fields["sentence"])
    *answers, text["predicate"] = (
        phrase
        if find_phrase(sentence, phrase) or (starts[0] is not None and phrase in sentence)
        else phrase.strip(_EDGE_PUNCTUATION)
        for phrase in (*answers, text["predicate"])
    )
    spans: tuple[Span, ...] | str
    if starts[0] is None:
        spans = locate_answers(sentence, answers)
    elif _span_at(raw, sentence, answers[0], starts[0]):
        places = [
            span
            for answer, start in zip(answers, starts, strict=True)
            for span in (find_phrase(sentence, answer) if start is None else [_span_at(raw, sentence, answer, start)])
            if span
        ]
        spans = tuple(dict.fromkeys(places))
    else:
        spans = "answer not at its offset"
    if isinstance(spans, str):
        return spans
    if text["split"] and text["split"].casefold() not in SPLIT_NAMES:
        raise ValueError(f"split must be train, dev or test, not {text['split'][:30]!r}")
    if (offset := _offset(fields.get("predicate_start"), "predicate_start")) is not None:
        if not (predicate := _span_at(raw, sentence, text["predicate"], offset)):
            return "predicate not at its offset"
    else:
        places = find_phrase(sentence, text["predicate"])
        predicate = places[0] if len(places) == 1 else None
    return Example(
        sentence=sentence,
        question=text["question"],
        answers=spans,
        role=canonical_role(text["role"]),
        raw_role=text["role"] if text["role"].casefold() != canonical_role(text["role"]).casefold() else None,
        sentence_id=text["sentence_id"] or digest(sentence)[:10],
        predicate=text["predicate"] or None,
        predicate_span=predicate,
        voice=text["voice"].casefold() or None,
        item=text["item"] or None,
        split=SPLIT_NAMES.get(text["split"].casefold()),
        extra=FrozenDict(extra),
    )


def _fields(
    records: Iterable[tuple[int, Any]], name: str, unit: str, layout: Layout
) -> list[tuple[int, dict[str, Any], dict[str, Any]]]:
    """Each record's number, its values of our columns, and its other values."""
    known: dict[tuple[str, ...], dict[str, str]] = {}
    names: dict[str, None] = {}
    rows = []
    for number, record in records:
        place = f"{name}, {unit} {number}"
        if not isinstance(record, Mapping):
            raise DataError(f"{place}: expected a mapping with {', '.join(REQUIRED)}, not {type(record).__name__}.")
        given = {str(key).strip(): freeze(value) for key, value in record.items()}
        values = layout.rename(given)
        if (columns := known.get(tuple(values))) is None:
            columns = known[tuple(values)] = _map_columns(tuple(values), place)
            names |= dict.fromkeys(given)
        fields = {field: values.pop(column) for field, column in columns.items()}
        fields = {field: v for field, v in fields.items() if field in _FREE_TEXT or str(v).strip() not in MISSING}
        rows.append((number, fields | ({"role": layout.role} if is_blank(fields.get("role")) else {}), values))
    if rows:
        check_columns(names, name, layout)
    return rows


def read(
    records: Iterable[tuple[int, Any]], name: str, layout: Layout, unit: str = "line"
) -> Iterator[Example | Skip | Note]:
    """`records` are mappings, each with its line in the file or its number in memory."""
    rows, unplaced = _fields(records, name, unit, layout), []
    items, notes = fill_items([item_name(fields.get("item")) for _, fields, _ in rows], name)
    if not any(items):
        notes += item_hints(dict.fromkeys(column for _, _, values in rows for column in values), name)
    yield from map(Note, notes)
    for (number, fields, values), item in zip(rows, items, strict=True):
        place, fields["item"] = f"{name}, {unit} {number}", item
        try:
            example = _parse(fields, {key: _kept(value) for key, value in values.items()})
        except ValueError as error:
            raise DataError(f"{place}: {error}.") from None
        if isinstance(example, str):
            yield Skip(example, name, number)
        else:
            if example.predicate and not example.predicate_span:
                unplaced.append(number)
            yield replace(example, origin=(name, number))
    if unplaced:
        warn(
            f"{name}: in {len(unplaced)} rows, first {unit} {unplaced[0]}, the predicate is not in the sentence "
            "exactly once, so the verb floors are left out. Write it as it stands there, or add predicate_start."
        )


def _kept(value: Any) -> Any:
    return (value.strip() or None) if isinstance(value, str) else value


class _Paragraph(BaseModel):
    context: str
    qas: list[dict[str, Any]]


class _Article(BaseModel):
    title: str | None = None
    paragraphs: list[_Paragraph]


class _File(BaseModel):
    data: list[_Article]


def recognise(first: dict[str, Any]) -> bool:
    """Whether a file's first JSON object is a whole SQuAD file."""
    return isinstance(first.get("data"), list) and "question" not in first


def records(document: Document) -> Iterator[Record]:
    """Each question as a flat record, numbered from 1. Any further key of a question, such as its role, is kept."""
    articles = (
        article for line, whole in document.json_objects() for article in parse(_File, whole, document, line).data
    )
    flat = (
        {"context": paragraph.context, **({"title": article.title} if article.title else {}), **question}
        for article in articles
        for paragraph in article.paragraphs
        for question in paragraph.qas
    )
    return enumerate(flat, 1)
