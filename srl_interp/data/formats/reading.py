"""Recognising a file's format from its content, and reading files, archives and folders.

A small table of the user's as numbered records, from a file or from memory.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from srl_interp.data.corpus import SPLIT_NAMES, Example, Note, Skip
from srl_interp.data.files import MAX_BYTES, Document, is_archive, read_archive, too_large
from srl_interp.data.formats import brackets, universal
from srl_interp.data.formats import propbank as allennlp
from srl_interp.data.formats import propbank as conll
from srl_interp.data.formats import qasrl as bank
from srl_interp.data.formats import qasrl as qa
from srl_interp.data.formats import table as questions
from srl_interp.data.formats import table as squad
from srl_interp.data.formats.propbank import Framed
from srl_interp.data.tables import Layout, Record, check_sheet, column_key, find_table, is_spreadsheet, widest_row
from srl_interp.errors import DataError

Row = Example | Skip | Framed | Note
AS_NAMED = Layout()
"""The layout of a table whose columns have our names."""
_KNOWN = (
    "CSV, TSV, .xlsx or JSON Lines with the columns sentence, question, answer and role; "
    f"sentences with marks, as in {brackets.EXAMPLE!r}; "
    "or QA-SRL (.qa, Bank, gold CSV), QANom, SQuAD, CoNLL-2012 or Universal Propositions"
)
_NOT_DATA = re.compile(r"^[.~]|^__MACOSX$|^(readme|licen[cs]e)|\.(md|pdf|py|sh|ini|db)$", re.IGNORECASE)
_JSON = re.compile(r"""(?:(?:```|//|#).*\n)*\s*(\[\s*)?\{\s*["'}]|\s*\[\s*[\[\]]""")
"""How JSON begins. A comment or a code fence before it does not make it a table, so the error can name that line."""


def open_documents(path: Path) -> list[Document]:
    """A file, an archive's members, or everything in a folder."""
    if not path.is_dir():
        document = Document.open(path)
        if not is_archive(document):
            return [document]
        members = read_archive(path, "")
        return [member for member in members if not any(map(_NOT_DATA.search, member.path.relative_to(path).parts))]
    documents, size = [], 0
    for file in sorted(path.rglob("*")):
        if file.is_file() and not any(map(_NOT_DATA.search, file.relative_to(path).parts)):
            documents += (opened := open_documents(file))
            if (size := size + sum(len(document.raw) for document in opened)) > MAX_BYTES:
                raise too_large(path, MAX_BYTES)
    return documents


def is_json(document: Document) -> bool:
    """Whether a text file begins as JSON Lines or a JSON array does."""
    return bool(_JSON.match(document.text))


def _beside(document: Document, pattern: str) -> list[Document]:
    return [Document.open(file) for file in sorted(document.path.parent.glob(pattern)) if file.is_file()]


def read_corpus_records(
    records: Iterable[tuple[int, Any]], name: str, layout: Layout, unit: str = "line"
) -> Iterable[Row]:
    """The rows of a user's table, which has either a row for each answer or sentences with marks."""
    records = list(records)
    read = brackets.read if brackets.holds_marks(records, layout) else questions.read
    return read(records, name, layout, unit)


def _begins_with_marks(document: Document) -> bool:
    first = next((line for line in document.lines if line.strip() and not line.startswith("#")), "")
    return brackets.is_marked(first)


def _has_marks_but_no_header(document: Document) -> bool:
    """A first line with several cells is taken for a header, even if none of its names is ours."""
    first = next(line for line in document.lines if line.strip())
    return brackets.is_marked(document.text) and not re.search("[,;|\t]", first)


def read_document(document: Document, neighbours: Sequence[Document] = (), layout: Layout = AS_NAMED) -> Iterable[Row]:
    """The rows of one file, in whichever format it has."""
    check_sheet(document, layout.sheet)
    if not is_spreadsheet(document):
        if not document.text.strip():
            raise DataError(f"{document.name} is empty.")
        if is_json(document):
            keys = set(first := next(document.json_objects(), (0, {}))[1])
            if squad.recognise(first):
                return questions.read(squad.records(document), document.name, layout, "question")
            if keys & bank.KEYS:
                return bank.read_bank(document)
            if keys >= allennlp.KEYS:
                return allennlp.read_allennlp(document)
            return read_corpus_records(document.json_objects(), document.name, layout)
        if _begins_with_marks(document):
            return brackets.read_lines(document, layout)
        if universal.recognise(document):
            return universal.read(document)
        if qa.recognise(document):
            return qa.read_qa(document)
        if conll.is_skeleton(document):
            return conll.join_skeletons([document, *_beside(document, f"{glob.escape(document.path.stem)}.conllu")])
        if conll.recognise(document):
            return conll.read_conll(document)
    table = find_table(
        document, lambda keys: bank.likeness(keys) or questions.likeness(layout.rename_keys(keys)), layout.sheet
    )
    if table is None and not is_spreadsheet(document) and _has_marks_but_no_header(document):
        return brackets.read_lines(document, layout)
    if table is None and (header := widest_row(document, layout.sheet)):
        questions.check_columns(header, document.name, layout)
    if table is None:
        raise DataError(f"{document.name} is in no known format. Use {_KNOWN}.")
    if bank.is_gold(table.keys):
        return bank.read_gold(table, neighbours or _beside(document, "*.full.*"))
    if bank.holds_sentences(table):
        if not neighbours:
            raise DataError(f"{document.name} holds only sentences. Pass the .gold.csv file beside it.")
        return ()
    records = list(table.records())
    if not brackets.holds_marks(records, layout):
        questions.check_columns(filter(None, table.header), document.name, layout)
    return read_corpus_records(records, document.name, layout)


def _named_split(path: Path, root: Path) -> str | None:
    """The split in a file's name, as in `wiki1.dev.qa`, or else in its folders' below `root`."""
    for part in reversed(path.relative_to(root).parts):
        found = {SPLIT_NAMES[w] for w in re.findall("[a-z]+", part.lower()) if w in SPLIT_NAMES}
        if len(found) == 1:
            return found.pop()
    return None


def in_split(rows: Iterable[Row], split: str | None) -> Iterator[Row]:
    """A row's own split outranks its file's."""
    return (
        row if isinstance(row, Skip | Note) or row.split or not split else replace(row, split=split) for row in rows
    )


def read_documents(documents: Sequence[Document], root: Path, layout: Layout = AS_NAMED) -> Iterator[Row]:
    """Several files as one corpus. Their names give the splits, if they name more than one."""
    if not documents:
        raise DataError(f"{root} holds no data files.")
    if len(documents) > 1 and any(not is_spreadsheet(d) and not is_json(d) and conll.is_skeleton(d) for d in documents):
        yield from conll.join_skeletons(documents)
        return
    splits = [_named_split(document.path, root) for document in documents]
    named = len(set(splits) - {None}) > 1
    for document, split in zip(documents, splits, strict=True):
        if named and not split:
            raise DataError(f"{document.name} names no split, unlike the files beside it. Rename it or move it away.")
        yield from in_split(
            read_document(document, documents if documents[1:] else (), layout), split if named else None
        )


def read_path(path: Path, layout: Layout = AS_NAMED) -> Iterator[Row]:
    """The rows of a file, an archive or a folder."""
    return read_documents(open_documents(path), path, layout)


def file_records(document: Document, likeness: Callable[[set[str]], int], sheet: str | None = None) -> list[Record]:
    """The rows of a table or of JSON. `likeness` says how much a row looks like the wanted header."""
    check_sheet(document, sheet)
    if not is_spreadsheet(document) and not document.text.strip():
        raise DataError(f"{document.name} is empty.")
    if not is_spreadsheet(document) and is_json(document):
        records = list(document.json_objects())
    elif table := find_table(document, likeness, sheet):
        records = list(table.records())
    elif header := widest_row(document, sheet):
        records = [(1, dict.fromkeys(header))]  # the reader's refusal lists these columns
    else:
        raise DataError(f"{document.name} is no table. Use CSV, TSV, .xlsx or JSON Lines, with a header.")
    if not records:
        raise DataError(f"{document.name} has no rows below its header.")
    return records


def memory_records(source: Any) -> list[Record]:
    """The rows of a DataFrame or a list of dicts, numbered from 1."""
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        if not source.columns.is_unique:
            raise DataError("The DataFrame has two columns of the same name. Rename or remove one.")
        source = source.to_dict("records")
    rows = list(source) if isinstance(source, Iterable) and not isinstance(source, Mapping | bytes) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise DataError("A table is a path, a DataFrame, or a list with a dict for each row.")
    return list(enumerate(rows, 1))


def read_records(source: Any, needed: Sequence[str]) -> list[Record]:
    """The rows of a path or a table in memory, which must have these columns."""
    if isinstance(source, str | os.PathLike):
        records = file_records(Document.open(Path(source).expanduser()), lambda keys: len(keys & set(needed)))
    else:
        records = memory_records(source)
    names = list(dict.fromkeys(str(name) for _, record in records for name in record))
    if lacking := [name for name in needed if name not in map(column_key, names)]:
        raise DataError(
            f"The table has no column {lacking[0]!r}. It needs {', '.join(needed)}; it has {', '.join(names)}."
        )
    return records
