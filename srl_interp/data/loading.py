"""`load_data`: one way in for every corpus.

It reads rows from a name, a path or memory, assembles them into splits, and perhaps gives them other labels. Those
come from the label table that `tag` writes, or from a tagger's frames.
"""

import csv
import functools
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from srl_interp.data.catalogue import DEFAULT, SOURCES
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
from srl_interp.data.formats import sentences
from srl_interp.data.formats.propbank import Framed, pose_questions
from srl_interp.data.formats.reading import (
    AS_NAMED,
    Row,
    data_frame_rows,
    is_data_frame,
    open_documents,
    read_corpus_records,
    read_documents,
    read_path,
)
from srl_interp.data.formats.table import MAPPABLE, check_columns
from srl_interp.data.splits import partition
from srl_interp.data.stimuli.sentences import Stimuli
from srl_interp.data.tables import Layout, column_key, find_table, is_blank, is_spreadsheet
from srl_interp.errors import DataError, OptionError, suggest, warn
from srl_interp.support.files import RESULT_VERSION, PathLike, read_json, write_text
from srl_interp.support.text import spreadsheet_cell
from srl_interp.support.values import freeze

SHARES = (0.7, 0.15, 0.15)
"""The sizes of the splits that are made for a corpus that has none."""
BUNDLED = Path(__file__).parent / "bundled" / "qasrl-propbank.csv"
"""The label table that `labels="propbank"` names."""
TABLE_NAME = "labels.csv"
TABLE_VERSION = 1
TABLE_COLUMNS = ("id", "sentence_id", "label")
_IN_MEMORY = "in-memory data"

Labeller = Callable[[Example], str | None]
"""Gives a question's raw label, or None if its source does not cover the question."""


def load_data(
    source: Any = "auto",
    *,
    labels: Any = None,
    columns: Mapping[str, str] | None = None,
    roles: Sequence[str] | None = None,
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
        roles: For a table with a row for each sentence, the columns that hold each role's phrase. The roles take
            their names. A column `subject` may say which of them is the subject, and a column `verb` has the verb.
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
        >>> row = {"sentence": "Storms scare Ann.", "verb": "scare", "Experiencer": "Ann", "Stimulus": "Storms"}
        >>> si.load_data([row], roles=["Experiencer", "Stimulus"]).examples[0].answer
        'Ann'
    """
    if isinstance(source, str) and source == "auto":
        source = DEFAULT
    is_named = isinstance(source, str) and source in SOURCES

    if isinstance(source, Stimuli):
        raise DataError("Stimuli have no questions. They are for surprisal, ablate, dose_curve, circuit and patch.")
    if isinstance(source, Corpus) and labels is not None and str(labels) != source.labels:
        raise DataError("A Corpus is never relabelled. Pass labels= with the name or path that it was loaded from.")
    layout = _checked_layout(columns, roles, role, sheet)
    if sheet and not isinstance(source, str | os.PathLike):
        raise OptionError("sheet= names a workbook's sheet, and this data is in memory.")
    if layout != AS_NAMED and (is_named or isinstance(source, Corpus)):
        raise OptionError(
            "columns=, roles=, role= and sheet= say how to read a table of your own, not a named or loaded corpus."
        )

    if isinstance(source, Corpus):
        return source
    if is_named and SOURCES[source].generate and labels is None:
        return _load_bundled(source)

    if isinstance(source, str | os.PathLike):
        corpus = _assemble(os.fspath(source), read_source(source, layout))
    else:
        corpus = _assemble(_IN_MEMORY, _read_memory(source, layout))
    if labels is not None:
        corpus = _relabel(corpus, labels)
    for note in corpus.notes:
        warn(note)

    options = {
        "labels": labels if isinstance(labels, str | os.PathLike) else None,
        "columns": columns,
        "roles": layout.roles,
        "role": role,
        "sheet": sheet,
    }
    reading = freeze({name: value for name, value in options.items() if value})
    return replace(corpus, reading=reading, published=corpus.hash if is_named else None)


def _checked_layout(columns: Any, roles: Any, role: str | None, sheet: str | None) -> Layout:
    """How the options say that a table is to be read."""
    if roles is None:
        return Layout.checked(columns, MAPPABLE, role=role, sheet=sheet)
    if role is not None:
        raise OptionError(
            "role= is for a table with a row for each answer, and roles= for a column for each role. Pass one."
        )

    names = [] if isinstance(roles, str | Mapping) or not isinstance(roles, Iterable) else list(roles)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise OptionError(f"roles= is a list of columns, such as ['Experiencer', 'Stimulus'], not {roles!r:.80}.")
    keys = [column_key(name) for name in names]
    for name, key in zip(names, keys, strict=True):
        if keys.count(key) > 1:
            raise OptionError(f"roles= has {name!r} twice. Name each column once.")
        if key in ("sentence", "verb", "predicate", "item", "split"):
            raise OptionError(f"The column {name!r} has a meaning of its own, and is no role. Take it out of roles=.")

    known = (*MAPPABLE, "verb", *names, *(f"{name}_start" for name in names))
    return replace(Layout.checked(columns, known, sheet=sheet), roles=tuple(names))


@functools.cache
def _load_bundled(name: str) -> Corpus:
    corpus = _assemble(name, read_source(name))
    return replace(corpus, published=corpus.hash)


# Reading rows


def read_source(source: str | os.PathLike[str], layout: Layout = AS_NAMED) -> Iterable[Row]:
    """The rows of a named corpus or a path."""
    if isinstance(source, str) and source in SOURCES:
        if not SOURCES[source].questions:
            raise DataError(f"{source} holds proto-role ratings, not questions. It is for train_proto_roles.")
        return SOURCES[source].read()
    if sentences.is_marked(source):
        raise DataError("A string is taken for a name or a path. Pass marked sentences as a list of strings.")
    if not os.fspath(source) or not os.path.exists(os.path.expanduser(source)):
        names = [name for name, known in SOURCES.items() if known.questions]
        raise DataError(f"There is no file or corpus named {os.fspath(source)!r:.200}. {suggest(source, names)}")
    return read_path(Path(source).expanduser(), layout)


def _read_memory(source: Any, layout: Layout) -> Iterable[Row]:
    """The rows of a mapping of splits, a DataFrame, or a list of examples, marked sentences or dicts."""
    if isinstance(source, Mapping):
        return _read_splits(source, layout)

    if is_data_frame(source):
        rows = data_frame_rows(source)
        if not rows and not layout.roles:
            check_columns(source.columns, "The DataFrame", layout)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        rows = list(source)
    else:
        raise DataError(f"Data is a name, a path, a Corpus or a table of questions, not {type(source).__name__}.")

    if layout.roles and not all(isinstance(row, Mapping) for row in rows):
        raise OptionError("roles= names a table's columns, and this data has none. Pass a table, or leave roles= out.")
    if rows and all(isinstance(row, Example) for row in rows):
        return rows
    if rows and all(isinstance(row, str) for row in rows):
        records = [(number, {"sentence": line}) for number, line in enumerate(rows, 1) if line.strip()]
        return sentences.read_marked(records, _IN_MEMORY, layout, unit="row")
    return read_corpus_records(enumerate(rows, 1), _IN_MEMORY, layout, unit="row")


def _read_splits(source: Mapping[str, Any], layout: Layout) -> Iterator[Row]:
    if not source or not all(name in SPLIT_NAMES for name in source):
        raise DataError("A mapping must have splits as keys (train, dev, test). Pass columns as a DataFrame.")
    for name, part in source.items():
        for row in _read_memory(part, layout):
            yield row if isinstance(row, Skip | Note) else replace(row, split=SPLIT_NAMES[name])


# From rows to a corpus


def _assemble(name: str, rows: Iterable[Row]) -> Corpus:
    posed: list[Example | Skip | Note] = []
    for row in rows:
        if isinstance(row, Framed):
            posed += pose_questions(row)
        else:
            posed.append(row)
    examples = respell_roles(row for row in posed if isinstance(row, Example))
    skips = tuple(row for row in posed if isinstance(row, Skip))
    notes = [row.text for row in posed if isinstance(row, Note)]

    if not examples:
        reasons = "".join(f" {count} rows: {reason}." for reason, count in count_skips(skips).items())
        raise DataError(f"{name} has no usable questions.{reasons}")
    without_split = [example for example in examples if example.split is None]
    if 0 < len(without_split) < len(examples):
        _, line = without_split[0].origin
        raise DataError(
            f"{name}: {len(without_split)} rows have no split while the others do, first on line {line}. "
            "Fill in the column, or remove it."
        )

    if without_split:
        train, dev, test = map(tuple, partition(examples, SHARES, "split"))
    else:
        train, dev, test = (tuple(example for example in examples if example.split == split) for split in SPLITS)
    return Corpus(
        name=name,
        train=train,
        dev=dev,
        test=test,
        skips=skips,
        labels="+".join(sorted({example.role_source for example in examples})),
        split_given=not without_split,
        notes=tuple(dict.fromkeys(notes)),
    )


# Other labels than the corpus's own


def _relabel(corpus: Corpus, labels: Any) -> Corpus:
    """The corpus with its roles taken from `labels`. A question that they do not cover is skipped."""
    if isinstance(labels, str) and labels == corpus.labels:
        return corpus
    if isinstance(labels, str) and labels == "slots":
        raise DataError(f"{corpus.name} has no QA-SRL question slots. Leave out labels= to use its own roles.")
    name, labeller = _open_labels(labels)

    kept: dict[str, list[Example]] = {split: [] for split in SPLITS}
    uncovered = []
    for split in SPLITS:
        for example in corpus.split(split):
            label = labeller(example)
            if label is None:
                uncovered.append(Skip(f"not covered by the labels {name}", *example.origin))
            else:
                kept[split].append(replace(example, role=canonical_role(label), raw_role=label, role_source=name))

    if len(uncovered) == len(corpus.examples):
        raise DataError(
            f"The labels {name!r} cover no question of {corpus.name}. The bundled ones are for 'qasrl' alone, and "
            "predictions need the same sentences and a predicate for each question. Make a table with tag."
        )
    if uncovered:
        warn(f"The labels {name!r} do not cover {len(uncovered)} questions of {corpus.name}, which were skipped.")
    return replace(
        corpus,
        train=tuple(kept["train"]),
        dev=tuple(kept["dev"]),
        test=tuple(kept["test"]),
        labels=name,
        skips=(*corpus.skips, *uncovered),
    )


def _open_labels(source: Any) -> tuple[str, Labeller]:
    """The labels' name, and the function that gives them."""
    if not isinstance(source, str | os.PathLike):
        # It is a result of `tag`, or that result's table.
        table = getattr(source, "tables", {}).get("labels", source)
        return "tagger", _label_by_columns(table, "labels=")

    if source == "propbank":
        path = BUNDLED
        name = "propbank"
    else:
        path = Path(source).expanduser()
        name = path.name
    if not os.path.exists(path):
        raise DataError(f"There is no label file at {path}. {suggest(source, ['slots', 'propbank'])}")

    table_in_folder = path / TABLE_NAME
    documents = open_documents(table_in_folder if table_in_folder.is_file() else path)
    if len(documents) == 1 and (labeller := _read_label_table(documents[0])):
        return name, labeller

    rows = list(read_documents(documents, path))
    framed = [row for row in rows if isinstance(row, Framed)]
    if len(framed) < len(rows):
        raise DataError(f"{path} holds no labels. Pass the table that tag writes, AllenNLP's JSON or CoNLL columns.")
    return name, label_by_frames(framed)


def write_table(path: PathLike, table: Mapping[str, Sequence[Any]], tagger: str) -> Path:
    """Write a label table. It has ids and labels, and no text of the corpus."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([f"# srl-interp labels; version {TABLE_VERSION}; model-labelled by {tagger}"])
    writer.writerow(TABLE_COLUMNS)
    for row in zip(*(table[column] for column in TABLE_COLUMNS), strict=True):
        writer.writerow(map(spreadsheet_cell, row))
    return write_text(path, text.getvalue())


def _read_label_table(document: Document) -> Labeller | None:
    """The labels of a label table or of a saved result of `tag`. It is None if the file is neither."""
    if not is_spreadsheet(document):
        if re.match(r'\s*\{\s*"format"', document.text):
            result = read_json(document.path, "result", RESULT_VERSION)
            return _label_by_columns(result.get("tables", {}).get("labels"), document.name)
        version = re.match(r'"?# srl-interp labels; version (\d+)', document.text)
        if version and int(version[1]) > TABLE_VERSION:
            raise DataError(f"{document.name} has format version {version[1]}. Upgrade srl-interp to read it.")

    table = find_table(document, lambda keys: keys >= {"id", "label"})
    if table is None:
        return None
    pairs = []
    for _, record in table.records():
        cells = {column_key(name): value for name, value in record.items()}
        pairs.append((cells["id"], cells["label"]))
    return _label_by_id(pairs, document.name)


def _label_by_columns(table: Any, name: str) -> Labeller:
    try:
        return _label_by_id(zip(table["id"], table["label"], strict=True), name)
    except (KeyError, TypeError, ValueError):
        raise DataError(f"{name} is not a label table: it needs the columns id and label, as tag writes.") from None


def _label_by_id(pairs: Iterable[tuple[Any, Any]], name: str) -> Labeller:
    """Labels by `Example.id`. A question whose label is empty is not covered."""
    labels: dict[str, str] = {}
    for example_id, cell in pairs:
        if is_blank(freeze(cell)):
            continue
        label = str(cell).strip()
        if labels.setdefault(str(example_id).strip(), label) != label:
            raise DataError(f"{name} gives the id {example_id} two labels. Keep one.")
    return lambda example: labels.get(example.id)


def label_by_frames(tagged: Iterable[Framed]) -> Labeller:
    """Labels from a tagger's frames. Sentences match whatever their tokenisation, since spaces are not compared."""
    by_text = defaultdict(list)
    for framed in tagged:
        by_text[_without_spaces("".join(framed.words))].append(framed)

    def label(example: Example) -> str | None:
        matches = by_text.get(_without_spaces(example.sentence))
        if not matches or not example.predicate_span:
            return None
        predicate_start, predicate_end = example.predicate_span

        for framed in matches:
            words = _place_words(framed.words, example.sentence)
            for frame in framed.frames:
                verb_start, verb_end = words[frame.predicate]
                if verb_start < predicate_end and verb_end > predicate_start:
                    arguments = [(name, words[start][0], words[end - 1][1]) for name, start, end in frame.arguments]
                    return label_answer(example.answers[0], arguments)
        return UNKNOWN

    return label


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _place_words(words: Sequence[str], sentence: str) -> list[Span]:
    """Each word's characters in a sentence that differs from the words only in its spaces."""
    places = [index for index, character in enumerate(sentence) if not character.isspace()]
    edges = accumulate((len(_without_spaces(word)) for word in words), initial=0)
    return [(places[start], places[end - 1] + 1) for start, end in pairwise(edges)]


def label_answer(answer: Span, arguments: Iterable[tuple[str, int, int]]) -> str:
    """The label of the argument that covers at least half of the answer's characters, else Unknown."""
    answer_start, answer_end = answer
    overlaps = [(min(end, answer_end) - max(start, answer_start), label) for label, start, end in arguments]
    most, label = max(overlaps, key=lambda overlap: overlap[0], default=(0, UNKNOWN))
    return label if 2 * most >= answer_end - answer_start else UNKNOWN
