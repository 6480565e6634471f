"""Giving questions PropBank labels: from a stand-off table, or from a tagger's frames."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from srl_interp.data.examples import Example, Span
from srl_interp.data.files.documents import Document
from srl_interp.data.files.tables import column_key, find_table, is_blank, is_spreadsheet
from srl_interp.data.questions.formats import open_documents, read_documents
from srl_interp.data.roles import UNKNOWN
from srl_interp.support.errors import DataError, suggest
from srl_interp.support.files import PathLike, read_json, write_text
from srl_interp.support.folders import RESULT_VERSION
from srl_interp.support.frozen import freeze
from srl_interp.support.text import spreadsheet_cell

from .propositions import Framed

VERSION = 1
BUNDLED = Path(__file__).parents[1] / "bundled" / "qasrl-propbank.csv"
COLUMNS = ("id", "sentence_id", "label")
TABLE_NAME = "labels.csv"

Labeller = Callable[[Example], str | None]
"""A question's raw label, or None if the source does not cover it."""


def label_answer(answer: Span, arguments: Iterable[tuple[str, int, int]]) -> str:
    """The argument that covers at least half of the answer's characters, else Unknown."""
    shared = ((min(end, answer[1]) - max(start, answer[0]), label) for label, start, end in arguments)
    most, label = max(shared, key=lambda pair: pair[0], default=(0, UNKNOWN))
    return label if 2 * most >= answer[1] - answer[0] else UNKNOWN


def _squeezed(text: str) -> str:
    return "".join(text.split())


def label_by_frames(sentences: Iterable[Framed]) -> Labeller:
    """Sentences match whatever their tokenisation, since only the characters between spaces are compared."""
    known = defaultdict(list)
    for framed in sentences:
        known[_squeezed("".join(framed.words))].append(framed)

    def label(example: Example) -> str | None:
        if not (matches := known.get(_squeezed(example.sentence))) or not example.predicate_span:
            return None
        places = [index for index, character in enumerate(example.sentence) if not character.isspace()]
        for framed in matches:
            edges = [0, *accumulate(len(_squeezed(word)) for word in framed.words)]
            words = [(places[start], places[end - 1] + 1) for start, end in pairwise(edges)]
            for frame in framed.frames:
                verb = words[frame.predicate]
                if verb[0] < example.predicate_span[1] and verb[1] > example.predicate_span[0]:
                    spans = ((name, words[start][0], words[end - 1][1]) for name, start, end in frame.arguments)
                    return label_answer(example.answers[0], spans)
        return UNKNOWN

    return label


def write_table(path: PathLike, table: Mapping[str, Sequence[Any]], tagger: str) -> Path:
    """Ids and labels, with no text of the corpus."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([f"# srl-interp labels; version {VERSION}; model-labelled by {tagger}"])
    writer.writerows([COLUMNS, *(map(spreadsheet_cell, row) for row in zip(*map(table.get, COLUMNS), strict=True))])
    return write_text(path, text.getvalue())


def _by_id(pairs: Iterable[tuple[Any, Any]], name: str) -> Labeller:
    labels: dict[str, str] = {}
    for key, label in pairs:
        if (
            not is_blank(freeze(label))
            and labels.setdefault(str(key).strip(), str(label).strip()) != str(label).strip()
        ):
            raise DataError(f"{name} gives the id {key} two labels. Keep one.")
    return lambda example: labels.get(example.id)


def _read_table(document: Document) -> Labeller | None:
    if not is_spreadsheet(document):
        if re.match(r'\s*\{\s*"format"', document.text):  # a saved result of `tag`
            content = read_json(document.path, "result", RESULT_VERSION)
            return _from_memory(content.get("tables", {}).get("labels"), document.name)
        if (match := re.match(r'"?# srl-interp labels; version (\d+)', document.text)) and int(match[1]) > VERSION:
            raise DataError(f"{document.name} has format version {match[1]}. Upgrade srl-interp to read it.")
    if (table := find_table(document, lambda keys: keys >= {"id", "label"})) is None:
        return None
    rows = ({column_key(name): value for name, value in row.items()} for _, row in table.records())
    return _by_id(((row["id"], row["label"]) for row in rows), document.name)


def _from_memory(table: Any, name: str) -> Labeller:
    try:
        return _by_id(zip(table["id"], table["label"], strict=True), name)
    except (KeyError, TypeError, ValueError):
        raise DataError(f"{name} is not a label table: it needs the columns id and label, as tag writes.") from None


def open_labels(source: Any) -> tuple[str, Labeller]:
    """The labels' name, and the function that gives them."""
    if not isinstance(source, str | os.PathLike):
        return "tagger", _from_memory(getattr(source, "tables", {}).get("labels", source), "labels=")
    path = BUNDLED if source == "propbank" else Path(source).expanduser()
    if not os.path.exists(path):
        raise DataError(f"There is no label file at {path}. {suggest(source, ['slots', 'propbank'])}")
    name = "propbank" if source == "propbank" else path.name
    documents = open_documents(path / TABLE_NAME if (path / TABLE_NAME).is_file() else path)
    if len(documents) == 1 and (labeller := _read_table(documents[0])):
        return name, labeller
    rows = list(read_documents(documents, path))
    if not all(isinstance(row, Framed) for row in rows):
        raise DataError(f"{path} holds no labels. Pass the table that tag writes, AllenNLP's JSON or CoNLL columns.")
    return name, label_by_frames(row for row in rows if isinstance(row, Framed))
