"""Giving questions PropBank labels: from a stand-off table, or from a tagger's frames.

`load_data`: one way in for every corpus.
"""

import csv
import functools
import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from srl_interp.data import catalogue as everyday
from srl_interp.data.catalogue import SOURCES
from srl_interp.data.corpus import (
    SPLIT_NAMES,
    SPLITS,
    UNKNOWN,
    Corpus,
    Example,
    Note,
    Skip,
    Span,
    canonical_role,
    count_skips,
    respell_roles,
)
from srl_interp.data.files import Document
from srl_interp.data.formats import brackets
from srl_interp.data.formats import table as questions
from srl_interp.data.formats.propbank import Framed, pose_questions
from srl_interp.data.formats.reading import (
    AS_NAMED,
    Row,
    open_documents,
    read_corpus_records,
    read_documents,
    read_path,
)
from srl_interp.data.splits import partition
from srl_interp.data.stimuli.sentences import Stimuli
from srl_interp.data.tables import Layout, column_key, find_table, is_blank, is_spreadsheet
from srl_interp.errors import DataError, OptionError, suggest, warn
from srl_interp.support.files import RESULT_VERSION, PathLike, read_json, write_text
from srl_interp.support.text import spreadsheet_cell
from srl_interp.support.values import freeze

VERSION = 1
BUNDLED = Path(__file__).parent / "bundled" / "qasrl-propbank.csv"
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


SHARES = (0.7, 0.15, 0.15)


def load_data(
    source: Any = "auto",
    *,
    labels: Any = None,
    columns: Mapping[str, str] | None = None,
    role: str | None = None,
    sheet: str | None = None,
) -> Corpus:
    """Read a corpus: sentences, each with a verb's phrases and their roles.

    Args:
        source: A name from `srl-interp data`, a file or a folder of splits, a list of dicts or of marked sentences, a
            DataFrame, a `datasets.Dataset` or `DatasetDict`, or a `Corpus`. "auto" is the bundled `everyday`.
        labels: Where roles come from: "slots" (the question's form), "propbank" (the bundled tagger's labels for QA-
            SRL), or a label table or tagger's predictions. By default, the corpus's own.
        columns: For a table with headers of its own, our name for a column → the table's, such as item → ItemNum.
        role: The role of the rows that name none, for a table that has no such column.
        sheet: For a workbook, the sheet to read. It is needed only where several hold such a table.

    Returns:
        A `Corpus`. Rows with no split are split 70/15/15 by item, else by sentence.

    Examples:
        >>> row = {"sentence": "The cook left.", "question": "Who left?", "answer": "the cook", "role": "ARG0"}
        >>> example = si.load_data([row]).examples[0]
        >>> example.answer, example.role
        ('The cook', 'Agent')
        >>> marked = si.load_data(["[Theme, subject: The committee] was [V: warned] by [Agent: the auditor]."])
        >>> [(example.role, example.answer) for example in marked.examples]
        [('Theme', 'The committee'), ('Agent', 'the auditor')]
    """
    if isinstance(source, str) and source == "auto":
        source = everyday.NAME
    if isinstance(source, Stimuli):
        raise DataError("Stimuli have no questions. They are for surprisal, ablate, dose_curve, circuit and patch.")
    if isinstance(source, Corpus) and labels is not None and str(labels) != source.labels:
        raise DataError("A Corpus is never relabelled. Pass labels= with the name or path that it was loaded from.")
    layout = Layout.checked(columns, questions.MAPPABLE, role, sheet)
    if sheet and not isinstance(source, str | os.PathLike):
        raise OptionError("sheet= names a workbook's sheet, and this data is in memory.")
    if layout != AS_NAMED and (isinstance(source, Corpus) or (isinstance(source, str) and source in SOURCES)):
        raise OptionError(
            "columns=, role= and sheet= say how to read a table of your own, not a named or loaded corpus."
        )
    if isinstance(source, str) and source in SOURCES and SOURCES[source].generate and labels is None:
        return _generated(source)
    corpus = _read(source, layout)
    if isinstance(source, Corpus):
        return source
    corpus = corpus if labels is None else _relabel(corpus, labels)
    reading = {
        "labels": labels if isinstance(labels, str | os.PathLike) else None,
        "columns": columns,
        "role": role,
        "sheet": sheet,
    }
    corpus = replace(corpus, reading=freeze({key: value for key, value in reading.items() if value}))
    for note in corpus.notes:
        warn(note)
    is_named = isinstance(source, str) and corpus.name in SOURCES
    return replace(corpus, published=corpus.hash) if is_named else corpus


@functools.cache
def _generated(name: str) -> Corpus:
    corpus = _read(name)
    return replace(corpus, published=corpus.hash)


def _relabel(corpus: Corpus, labels: Any) -> Corpus:
    if isinstance(labels, str) and labels == corpus.labels:
        return corpus
    if isinstance(labels, str) and labels == "slots":
        raise DataError(f"{corpus.name} has no QA-SRL question slots. Leave out labels= to use its own roles.")
    name, label = open_labels(labels)
    splits: dict[str, list[Example]] = {split: [] for split in SPLITS}
    missing = []
    for split, kept in splits.items():
        for example in corpus.split(split):
            if (raw := label(example)) is None:
                missing.append(Skip(f"not covered by the labels {name}", *example.origin))
            else:
                kept.append(replace(example, role=canonical_role(raw), raw_role=raw, role_source=name))
    if len(missing) == len(corpus.examples):
        raise DataError(
            f"The labels {name!r} cover no question of {corpus.name}. The bundled ones are for 'qasrl' alone, and "
            "predictions need the same sentences and a predicate for each question. Make a table with tag."
        )
    if missing:
        warn(f"The labels {name!r} do not cover {len(missing)} questions of {corpus.name}, which were skipped.")
    train, dev, test = map(tuple, splits.values())
    return replace(corpus, train=train, dev=dev, test=test, labels=name, skips=(*corpus.skips, *missing))


def read_source(source: str | os.PathLike[str], layout: Layout = AS_NAMED) -> Iterable[Row]:
    """The rows of a named corpus or a path."""
    if isinstance(source, str) and source in SOURCES:
        if not SOURCES[source].questions:
            raise DataError(f"{source} holds proto-role ratings, not questions. It is for train_proto_roles.")
        return SOURCES[source].read()
    if brackets.is_marked(source):
        raise DataError("A string is taken for a name or a path. Pass marked sentences as a list of strings.")
    if not os.fspath(source) or not os.path.exists(os.path.expanduser(source)):
        names = [name for name, known in SOURCES.items() if known.questions]
        raise DataError(f"There is no file or corpus named {os.fspath(source)!r:.200}. {suggest(source, names)}")
    return read_path(Path(source).expanduser(), layout)


def _read(source: Any, layout: Layout = AS_NAMED) -> Corpus:
    if isinstance(source, Corpus):
        return source
    if isinstance(source, str | os.PathLike):
        return assemble(os.fspath(source), read_source(source, layout))
    return assemble("in-memory data", _read_memory(source, layout))


def _read_memory(source: Any, layout: Layout) -> Iterable[Row]:
    if isinstance(source, Mapping):
        if source and all(key in SPLIT_NAMES for key in source):
            rows = ((row, SPLIT_NAMES[key]) for key in source for row in _read_memory(source[key], layout))
            return [row if isinstance(row, Skip | Note) else replace(row, split=split) for row, split in rows]
        raise DataError("A mapping must have splits as keys (train, dev, test). Pass columns as a DataFrame.")
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        if not source.columns.is_unique:
            raise DataError("The DataFrame has two columns of the same name. Rename or remove one.")
        columns, source = source.columns, source.to_dict("records")
        if not brackets.holds_marks(enumerate(source), layout):
            questions.check_columns(columns, "The DataFrame", layout)
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise DataError(f"Data is a name, a path, a Corpus or a table of questions, not {type(source).__name__}.")
    listed = list(source)
    if listed and all(isinstance(row, Example) for row in listed):
        return listed
    if listed and all(isinstance(row, str) for row in listed):
        lines = [(number, {"sentence": line}) for number, line in enumerate(listed, 1) if line.strip()]
        return brackets.read(lines, "in-memory data", layout, "row")
    return read_corpus_records(enumerate(listed, 1), "in-memory data", layout, "row")


def assemble(name: str, rows: Iterable[Row]) -> Corpus:
    examples, skips, notes = [], [], []
    for row in (part for read in rows for part in (pose_questions(read) if isinstance(read, Framed) else [read])):
        if isinstance(row, Skip):
            skips.append(row)
        elif isinstance(row, Note):
            notes.append(row.text)
        else:
            examples.append(row)
    if not examples:
        reasons = "".join(f" {count} rows: {reason}." for reason, count in count_skips(skips).items())
        raise DataError(f"{name} has no usable questions.{reasons}")
    given = Counter(example.split is not None for example in examples)
    if len(given) > 1:
        stray = next(example for example in examples if example.split is None)
        raise DataError(
            f"{name}: {given[False]} rows have no split while the others do, first on line {stray.origin[1]}. "
            "Fill in the column, or remove it."
        )
    spelled = respell_roles(examples)
    by_name = (tuple(example for example in spelled if example.split == split) for split in SPLITS)
    train, dev, test = map(tuple, partition(spelled, SHARES, "split")) if given[False] else by_name
    labels = "+".join(sorted({example.role_source for example in examples}))
    return Corpus(
        name=name,
        train=train,
        dev=dev,
        test=test,
        skips=tuple(skips),
        labels=labels,
        split_given=not given[False],
        notes=tuple(dict.fromkeys(notes)),
    )
