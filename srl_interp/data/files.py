"""The one place where a user's file becomes text: size limits, gzip and encodings.

Reading members of tar and zip archives in memory. Nothing is unpacked to disk, so no path can escape.

Checking a JSON record against the shape that its format promises.
"""

import gzip
import io
import json
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar

import charset_normalizer
from pydantic import BaseModel, ValidationError

from srl_interp.data.words import clean_text
from srl_interp.errors import DataError, first_line, warn

MAX_LINE = 1_000_000
"""Characters in a line of anything but JSON, which may be all on one. No public corpus here passes 20,000."""
MAX_BYTES = 1 << 30
"""Bytes in a file or an archive, once unpacked."""
MAX_RATIO = 200
"""How many times its packed size a file may unpack to, beyond its first 32 MB. Corpora reach about 30."""
MAX_DEPTH = 32
"""Levels of nesting in JSON. The QA-SRL Bank has 9."""

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_GARBLED = re.compile("[\xc2\xc3][\x80-\xbf]|â€|[\xc0-\xff]{4}")
"""How UTF-8, or another alphabet, looks when it is read as Windows-1252."""
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def unpacked_limit(packed: int) -> int:
    return min(MAX_BYTES, max(32 << 20, packed * MAX_RATIO))


def too_large(name: object, limit: int) -> DataError:
    return DataError(f"{name} unpacks to more than the limit of {limit >> 20} MB. Unpack it, or split it into parts.")


def gunzip(path: Path, raw: bytes) -> bytes:
    """The content of a gzip file. Anything else is returned as it is."""
    if not raw.startswith(b"\x1f\x8b"):
        return raw
    limit = unpacked_limit(len(raw))
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} is a damaged gzip file ({first_line(error)}). Copy or download it again.") from error
    if len(unpacked) > limit:
        raise too_large(path, limit)
    return unpacked


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB. Split it into parts.")
        return gunzip(path, path.read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error


def decode(name: str, raw: bytes) -> str:
    """A file's text, with plain line ends."""
    found = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if found is None or (found.encoding == "cp1252" and _GARBLED.search(str(found))):
        raise DataError(f"{name} is not valid UTF-8, or is not a text file. Save the file again as UTF-8.")
    if found.encoding == "cp1252":
        warn(f"{name} is not UTF-8, so it was read as Windows-1252. If accents look wrong, save it as UTF-8.")
    text = str(found)
    if "\0" in text:
        raise DataError(f"{name} is not a text file, or is damaged: it holds NUL bytes.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        containers = (item for item in level if isinstance(item, dict | list))
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
        if not level:
            return False
    return True


@dataclass(frozen=True)
class Document:
    """A file's content, with the means to report a fault by file and line."""

    path: Path
    raw: bytes

    @classmethod
    def open(cls, path: Path) -> "Document":
        return cls(path, read_bytes(path))

    @property
    def name(self) -> str:
        return str(self.path)

    def fault(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.name}, line {line}: {problem}")

    @cached_property
    def text(self) -> str:
        return decode(self.name, self.raw)

    @cached_property
    def lines(self) -> list[str]:
        lines = self.text.split("\n")
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_LINE:
                raise self.fault(number, f"longer than the limit of {MAX_LINE:,} characters. Put one record on a line.")
        return lines

    def blocks(self) -> Iterator[list[tuple[int, str]]]:
        """Numbered lines, in the groups that empty lines separate."""
        block: list[tuple[int, str]] = []
        for number, line in enumerate([*self.lines, ""], 1):
            if line.strip():
                block.append((number, line))
            elif block:
                yield block
                block = []

    def json_objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The objects of JSON Lines, or of one JSON array, each with the line on which it starts."""
        text, decoder = self.text, json.JSONDecoder(object_pairs_hook=_refuse_twins)
        opening = re.match(r"\s*\[", text)
        gap = re.compile(r"[\s,]*" if opening else r"[\s\ufeff]*")
        end, counted, line = opening.end() if opening else 0, 0, 1
        while True:
            start = gap.match(text, end).end()  # type: ignore[union-attr]
            line, counted = line + text.count("\n", counted, start), start
            if opening and text.startswith("]", start) and not text[start + 1 :].strip():
                return
            if start == len(text) and not opening:
                return
            try:
                value, end = decoder.raw_decode(text, start)
                if _SURROGATE.search(text, start, end):
                    json.dumps(value, ensure_ascii=False).encode()
                deep = text.count("{", start, end) + text.count("[", start, end) > MAX_DEPTH and _is_too_deep(value)
            except RecursionError:
                deep = True
            except ValueError as error:
                problem = getattr(error, "msg", None) or first_line(error)
                raise self.fault(line, f"not valid JSON ({problem}). Mend or remove this record.") from error
            if deep:
                raise self.fault(line, f"JSON nested deeper than the limit of {MAX_DEPTH} levels.")
            if not isinstance(value, dict):
                raise self.fault(line, "expected a JSON object, in curly brackets.")
            yield line, value


def _refuse_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        for key, value in pairs:
            if content[key] != value:
                raise ValueError(f"the key {key[:40]!r} has two values")
    return content


MAX_MEMBERS = 200_000
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    OSError,
    ValueError,
    RuntimeError,
)


def _members(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    if zipfile.is_zipfile(path) and path.suffix != ".tar":
        with zipfile.ZipFile(path) as bundle:
            for entry in bundle.infolist():
                yield entry.filename, entry.file_size, None if entry.is_dir() else bundle.open(entry)
    else:
        with tarfile.open(path) as archive:
            for member in archive:
                yield member.name, member.size, archive.extractfile(member) if member.isfile() else None


def read_archive(path: Path, pattern: str) -> list[Document]:
    """The regular files whose names end with a match of `pattern`, in order of name."""
    documents, total, passed = [], 0, 0
    try:
        limit = unpacked_limit(path.stat().st_size)
        for count, (name, size, handle) in enumerate(_members(path)):
            if count >= MAX_MEMBERS:
                raise DataError(f"{path} has more than the limit of {MAX_MEMBERS:,} members. Pass the files you need.")
            parts = [part for part in PurePosixPath(name).parts if part not in ("/", "..")]
            wanted = handle and parts and not parts[-1].startswith(".") and re.search(f"(?:{pattern})$", name)
            total, passed = total + size * bool(wanted), passed + size
            if total > limit or passed > 8 * limit:  # members that are passed over cost time, not memory
                raise too_large(path, limit)
            if handle and wanted:
                place = path.joinpath(*parts)
                documents.append(Document(place, gunzip(place, handle.read(size))))
                total += len(documents[-1].raw) - size
    except _DAMAGE as error:
        raise DataError(f"{path} is not a whole tar or zip archive ({first_line(error)}). Fetch it again.") from error
    return sorted(documents, key=lambda document: document.path)


def check_zip_size(document: Document) -> None:
    """For formats that are zip files inside, before a library unpacks them."""
    limit = unpacked_limit(len(document.raw))
    with zipfile.ZipFile(io.BytesIO(document.raw)) as bundle:
        if sum(entry.file_size for entry in bundle.infolist()) > limit:
            raise too_large(document.name, limit)


def is_archive(document: Document) -> bool:
    """A tar file, or a zip file that is not a workbook."""
    raw = document.raw
    return raw[257:262] == b"ustar" or (raw.startswith(b"PK\x03\x04") and b"[Content_Types].xml" not in raw)


M = TypeVar("M", bound=BaseModel)


def parse(shape: type[M], record: Any, document: Document, line: int) -> M:
    try:
        return shape.model_validate(record)
    except ValidationError as error:
        problem = error.errors()[0]
        raise document.fault(line, f"{'.'.join(map(str, problem['loc']))[:120]}: {problem['msg']}.") from None


def clean_tokens(tokens: list[str]) -> tuple[str, ...]:
    return tuple(clean_text(token) or "_" for token in tokens)
