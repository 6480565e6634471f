"""Opening files, archives and folders, and handing each file to the reader of the format that its content shows."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from srl_interp.data.corpus import SPLIT_NAMES, Example, Note, Skip, is_familiar_role
from srl_interp.data.files import MAX_BYTES, Document, is_archive, read_archive, too_large
from srl_interp.data.formats import propbank, qasrl, sentences, universal
from srl_interp.data.formats.propbank import Framed
from srl_interp.data.formats.table import (
    MARKED_EXAMPLE,
    check_columns,
    header_likeness,
    is_squad,
    read_questions,
    squad_records,
)
from srl_interp.data.tables import (
    HEADER_WITHIN,
    Layout,
    Likeness,
    Record,
    Table,
    check_sheet,
    column_key,
    find_table,
    guess_header,
    is_spreadsheet,
)
from srl_interp.errors import DataError

Row = Example | Skip | Framed | Note
"""What a reader gives."""
AS_NAMED = Layout()
"""The layout of a table whose columns have our names."""

_KNOWN_FORMATS = (
    "CSV, TSV, .xlsx or JSON Lines with the columns sentence, question, answer and role; "
    "a table with a column sentence and one for each role; "
    f"sentences with marks, as in {MARKED_EXAMPLE!r}; "
    "or QA-SRL (.qa, Bank, gold CSV), QANom, SQuAD, CoNLL-2012 or Universal Propositions"
)
_NOT_DATA = re.compile(r"^[.~]|^__MACOSX$|^(readme|licen[cs]e)|\.(md|pdf|py|sh|ini|db)$", re.IGNORECASE)
_JSON_OPENING = re.compile(r"""(?:(?:```|//|#).*\n)*\s*(\[\s*)?\{\s*["'}]|\s*\[\s*[\[\]]""")
"""How JSON begins. A comment or a code fence before it does not make it a table, so the error can name that line."""


# Files, archives and folders


def read_path(path: Path, layout: Layout = AS_NAMED) -> Iterator[Row]:
    """The rows of a file, an archive or a folder."""
    return read_documents(open_documents(path), path, layout)


def open_documents(path: Path) -> list[Document]:
    """A file, an archive's members, or everything in a folder."""
    if path.is_dir():
        return _open_folder(path)
    document = Document.open(path)
    if not is_archive(document):
        return [document]
    return [member for member in read_archive(path, "") if _is_data(member.path, path)]


def _open_folder(folder: Path) -> list[Document]:
    documents = []
    size = 0
    for file in sorted(folder.rglob("*")):
        if not file.is_file() or not _is_data(file, folder):
            continue
        opened = open_documents(file)
        documents += opened
        size += sum(len(document.raw) for document in opened)
        if size > MAX_BYTES:
            raise too_large(folder, MAX_BYTES)
    return documents


def _is_data(path: Path, root: Path) -> bool:
    """Whether a file may hold data, unlike a hidden file, a README or a script."""
    return not any(_NOT_DATA.search(part) for part in path.relative_to(root).parts)


def _open_beside(document: Document, pattern: str) -> list[Document]:
    """The files of the same folder whose names match."""
    return [Document.open(file) for file in sorted(document.path.parent.glob(pattern)) if file.is_file()]


def read_documents(documents: Sequence[Document], root: Path, layout: Layout = AS_NAMED) -> Iterator[Row]:
    """Several files as one corpus. Their names give the splits, if they name more than one."""
    if not documents:
        raise DataError(f"{root} holds no data files.")
    if len(documents) == 1:
        yield from _read_document(documents[0], (), layout)
        return
    if not layout.roles and any(map(_is_skeleton, documents)):
        yield from propbank.join_skeletons(documents)
        return

    splits = [_split_in_name(document.path, root) for document in documents]
    names_give_splits = len(set(splits) - {None}) > 1
    for document, split in zip(documents, splits, strict=True):
        if names_give_splits and not split:
            raise DataError(f"{document.name} names no split, unlike the files beside it. Rename it or move it away.")
        for row in _read_document(document, documents, layout):
            # A row's own split outranks its file's.
            if names_give_splits and isinstance(row, Example | Framed) and not row.split:
                row = replace(row, split=split)
            yield row


def _split_in_name(path: Path, root: Path) -> str | None:
    """The split in a file's name, as in `wiki1.dev.qa`, or else in its folders' below `root`."""
    for part in reversed(path.relative_to(root).parts):
        found = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", part.lower()) if word in SPLIT_NAMES}
        if len(found) == 1:
            return found.pop()
    return None


# One file's format


def _is_json(document: Document) -> bool:
    """Whether it begins as JSON Lines or a JSON array does."""
    return not is_spreadsheet(document) and bool(_JSON_OPENING.match(document.text))


def _is_skeleton(document: Document) -> bool:
    return not is_spreadsheet(document) and not _is_json(document) and propbank.is_skeleton(document)


def _refuse_empty(document: Document) -> None:
    if not is_spreadsheet(document) and not document.text.strip():
        raise DataError(f"{document.name} is empty.")


def _read_document(document: Document, neighbours: Sequence[Document], layout: Layout) -> Iterable[Row]:
    """The rows of one file, in whichever format it has. `neighbours` are the files that were passed with it."""
    check_sheet(document, layout.sheet)
    _refuse_empty(document)
    if _is_json(document):
        return _read_json(document, layout)
    if layout.roles:
        return _read_role_table(document, layout)

    is_text = not is_spreadsheet(document)
    if is_text:
        if sentences.is_marked(document.first_data_line()):
            return sentences.read_lines(document, layout)
        if universal.is_conllu(document):
            return universal.read_propositions(document)
        if qasrl.is_qa(document):
            return qasrl.read_qa(document)
        if propbank.is_skeleton(document):
            sources = _open_beside(document, f"{glob.escape(document.path.stem)}.conllu")
            return propbank.join_skeletons([document, *sources])
        if propbank.is_conll(document):
            return propbank.read_conll(document)

    def likeness(keys: set[str]) -> int:
        return qasrl.header_likeness(keys) or header_likeness(layout.rename_keys(keys))

    if table := find_table(document, likeness, layout.sheet):
        return _read_table(table, neighbours, layout)
    if is_text and _has_marks_but_no_header(document):
        return sentences.read_lines(document, layout)
    header = guess_header(document, layout.sheet)
    if is_text and (not header or sentences.find_other_markup(document.first_data_line())):
        sentences.refuse_other_markup(list(enumerate(document.lines[:HEADER_WITHIN], 1)), document.name)
    if header:
        has_roles = any(map(is_familiar_role, header)) or (is_text and sentences.is_marked(document.text))
        if has_roles and (table := find_table(document, lambda keys: column_key(header[0]) in keys, layout.sheet)):
            return _read_table(table, neighbours, layout)  # its refusal says which column seems to have the sentences
        check_columns(header, document.name, layout)  # its refusal lists the columns that are lacking
    raise DataError(f"{document.name} is in no known format. Use {_KNOWN_FORMATS}.")


def _has_marks_but_no_header(document: Document) -> bool:
    """A first line with several cells is taken for a header, even if none of its names is ours."""
    first = next(line for line in document.lines if line.strip())
    return sentences.is_marked(document.text) and not re.search("[,;|\t]", first)


def _read_role_table(document: Document, layout: Layout) -> Iterable[Row]:
    """The rows of a file that `roles=` was given for, which can only be a table with a column for each role."""
    wanted = {"sentence", *map(column_key, layout.roles)}
    table = find_table(document, lambda keys: len(wanted & layout.rename_keys(keys)), layout.sheet)
    if table is None and (header := guess_header(document, layout.sheet)):
        table = find_table(document, lambda keys: column_key(header[0]) in keys, layout.sheet)
    if table is None:
        raise DataError(
            f"roles= names a table's columns, and {document.name} is no table with a header. Leave roles= out."
        )
    records = list(table.records())
    if not records:
        raise DataError(f"{document.name} has no rows below its header.")
    return read_corpus_records(records, document.name, layout)


def _read_json(document: Document, layout: Layout) -> Iterable[Row]:
    if layout.roles:
        return read_corpus_records(document.json_objects(), document.name, layout)
    _, first = next(document.json_objects(), (0, {}))
    if is_squad(first):
        return read_questions(squad_records(document), document.name, layout, unit="question")
    if qasrl.is_bank(first):
        return qasrl.read_bank(document)
    if propbank.is_allennlp(first):
        return propbank.read_allennlp(document)
    return read_corpus_records(document.json_objects(), document.name, layout)


def _read_table(table: Table, neighbours: Sequence[Document], layout: Layout) -> Iterable[Row]:
    document = table.document
    if qasrl.is_gold(table.keys):
        return qasrl.read_gold(table, neighbours or _open_beside(document, "*.full.*"))
    if qasrl.holds_only_sentences(table):
        if not neighbours:
            raise DataError(f"{document.name} holds only sentences. Pass the .gold.csv file beside it.")
        return ()  # `read_gold` reads it, with the neighbour that has the questions

    records = list(table.records())
    if not records:
        check_columns(filter(None, table.header), document.name, layout)
    return read_corpus_records(records, document.name, layout)


def read_corpus_records(
    records: Iterable[tuple[int, Any]], name: str, layout: Layout, unit: str = "line"
) -> Iterable[Row]:
    """The rows of a user's table, which has a row for each answer, sentences with marks, or a column for each role."""
    records = list(records)
    if layout.roles:
        return sentences.read_role_columns(records, name, layout, unit)
    if sentences.holds_marks(records, layout):
        return sentences.read_marked(records, name, layout, unit)
    if roles := sentences.find_evident_roles(records, name, layout, unit):
        return sentences.read_role_columns(records, name, replace(layout, roles=roles), unit)
    return read_questions(records, name, layout, unit)


# Tables that are no corpus, such as stimuli, as numbered records


def file_records(document: Document, likeness: Likeness, sheet: str | None = None) -> list[Record]:
    """The rows of a table or of JSON."""
    check_sheet(document, sheet)
    _refuse_empty(document)
    if _is_json(document):
        records = list(document.json_objects())
    elif table := find_table(document, likeness, sheet):
        records = list(table.records())
    elif header := guess_header(document, sheet):
        records = [(1, dict.fromkeys(header))]  # the reader's refusal lists these columns
    else:
        raise DataError(f"{document.name} is no table. Use CSV, TSV, .xlsx or JSON Lines, with a header.")

    if not records:
        raise DataError(f"{document.name} has no rows below its header.")
    return records


def is_data_frame(source: Any) -> bool:
    """Whether it is a DataFrame. Asking pandas would cost its import."""
    return hasattr(source, "columns") and hasattr(source, "to_dict")


def data_frame_rows(frame: Any) -> list[Any]:
    """A dict for each row."""
    if not frame.columns.is_unique:
        raise DataError("The DataFrame has two columns of the same name. Rename or remove one.")
    return frame.to_dict("records")


def memory_records(source: Any) -> list[Record]:
    """The rows of a DataFrame or a list of dicts, numbered from 1."""
    rows: list[Any] = []
    if is_data_frame(source):
        rows = data_frame_rows(source)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        rows = list(source)

    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise DataError("A table is a path, a DataFrame, or a list with a dict for each row.")
    return list(enumerate(rows, 1))


def read_records(source: Any, needed: Sequence[str]) -> list[Record]:
    """The rows of a path or a table in memory, which must have these columns."""
    if isinstance(source, str | os.PathLike):
        document = Document.open(Path(source).expanduser())
        records = file_records(document, lambda keys: len(keys & set(needed)))
    else:
        records = memory_records(source)

    names = list(dict.fromkeys(str(name) for _, record in records for name in record))
    keys = set(map(column_key, names))
    for name in needed:
        if name not in keys:
            raise DataError(
                f"The table has no column {name!r}. It needs {', '.join(needed)}; it has {', '.join(names)}."
            )
    return records
