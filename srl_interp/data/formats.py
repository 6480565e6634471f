"""Recognising a file's format from its content, and reading files and folders."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from srl_interp.support.errors import DataError

from .documents import Document
from .examples import Example, Skip
from .readers import qa, records
from .tables import find_table, is_workbook

Rows = Iterator[Example | Skip]
_KNOWN = "CSV, TSV, .xlsx or JSON Lines with the columns sentence, question, answer and role, or a QA-SRL file"
_NOT_DATA = re.compile(r"^[.~]|^(readme|licen[cs]e)|\.(md|pdf|py|sh)$", re.IGNORECASE)


def read_document(document: Document) -> Rows:
    if not document.raw.strip():
        raise DataError(f"{document.name} is empty.")
    if not is_workbook(document) and not document.raw.startswith(b"\xd0\xcf"):
        if re.match(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*[\[\]]', document.text):
            return records.read(document.json_objects(), document.name)
        if qa.recognise(document):
            return qa.read(document)
    table = find_table(document, records.likeness)
    if table is None:
        raise DataError(f"{document.name} is in no known format. Use {_KNOWN}.")
    records.check_columns(filter(None, table.header), document.name)
    return records.read(table.records(), document.name)


def split_of(path: Path) -> str | None:
    """The split that a path names, as in `wiki1.dev.qa` or `train/part1.csv`."""
    found = {
        records.SPLIT_NAMES[word] for word in re.findall("[a-z]+", str(path).lower()) if word in records.SPLIT_NAMES
    }
    return found.pop() if len(found) == 1 else None


def in_split(rows: Rows, split: str | None) -> Rows:
    """A row's own split outranks its file's."""
    return (replace(row, split=split) if isinstance(row, Example) and not row.split else row for row in rows)


def read_path(path: Path) -> Rows:
    if not path.is_dir():
        yield from read_document(Document.open(path))
        return
    files = sorted(
        file.relative_to(path)
        for file in path.rglob("*")
        if file.is_file() and not any(_NOT_DATA.search(part) for part in file.relative_to(path).parts)
    )
    if not files:
        raise DataError(f"The folder {path} holds no data files.")
    splits = {file: split_of(Path(file.name)) or split_of(file.parent) for file in files}
    named = len(set(splits.values()) - {None}) > 1
    for file, split in splits.items():
        if named and not split:
            raise DataError(f"{path / file} names no split, unlike the files beside it. Rename it or move it away.")
        yield from in_split(read_document(Document.open(path / file)), split if named else None)
