"""The one place where a user's file becomes text or JSON records, whatever its encoding and however it is packed.

Every size has a limit. Archives are read in memory: nothing is unpacked to disk, so no member's path can escape.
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

from srl_interp.errors import DataError, first_line, warn

MAX_LINE = 1_000_000
"""Characters in a line of anything but JSON, which may be all on one. No public corpus here passes 20,000."""
MAX_BYTES = 1 << 30
"""Bytes in a file or an archive, once unpacked."""
MAX_RATIO = 200
"""How many times its packed size a file may unpack to, beyond its first 32 MB. Corpora reach about 30."""
MAX_DEPTH = 32
"""Levels of nesting in JSON. The QA-SRL Bank has 9."""
MAX_MEMBERS = 200_000
"""Files in an archive."""

ZIP_SIGNATURE = b"PK\x03\x04"
_GZIP_SIGNATURE = b"\x1f\x8b"
_ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, OSError, ValueError, RuntimeError)

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_GARBLED = re.compile("[\xc2\xc3][\x80-\xbf]|â€|[\xc0-\xff]{4}")
"""How UTF-8, or another alphabet, looks when it is read as Windows-1252."""

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_NEXT_IN_ARRAY = re.compile(r"[^\s,]")
_NEXT_IN_LINES = re.compile(r"[^\s\ufeff]")  # files that were concatenated may each bring a byte-order mark

Shape = TypeVar("Shape", bound=BaseModel)


@dataclass(frozen=True)
class Document:
    """A file's content, with the means to report a fault by file and line."""

    path: Path
    raw: bytes

    @classmethod
    def open(cls, path: Path) -> "Document":
        """Read a file, and unpack it if it is gzipped."""
        try:
            if path.stat().st_size > MAX_BYTES:
                raise DataError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB. Split it into parts.")
            return cls(path, _gunzip(path, path.read_bytes()))
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from error

    @property
    def name(self) -> str:
        return str(self.path)

    def fault(self, line: int, problem: str) -> DataError:
        """The error to raise for a problem on a line."""
        return DataError(f"{self.name}, line {line}: {problem}")

    @cached_property
    def text(self) -> str:
        """The decoded text, with plain line ends."""
        return _decode(self.name, self.raw)

    @cached_property
    def lines(self) -> list[str]:
        lines = self.text.split("\n")
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_LINE:
                raise self.fault(number, f"longer than the limit of {MAX_LINE:,} characters. Put one record on a line.")
        return lines

    def first_data_line(self, within: int | None = None) -> str:
        """The first line that is neither empty nor a comment, or "" if the first `within` lines have none."""
        for line in self.lines[:within]:
            if line.strip() and not line.startswith("#"):
                return line
        return ""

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
        text = self.text
        array_opening = re.match(r"\s*\[", text)
        next_value = _NEXT_IN_ARRAY if array_opening else _NEXT_IN_LINES
        end = array_opening.end() if array_opening else 0
        line = 1
        previous_start = 0

        while True:
            found = next_value.search(text, end)
            start = found.start() if found else len(text)
            if array_opening:
                is_finished = text.startswith("]", start) and not text[start + 1 :].strip()
            else:
                is_finished = start == len(text)
            if is_finished:
                return

            line += text.count("\n", previous_start, start)
            previous_start = start
            value, end = self._json_object_at(start, line)
            yield line, value

    def _json_object_at(self, start: int, line: int) -> tuple[dict[str, Any], int]:
        """The object that begins at this character, and the character after it."""
        text = self.text
        too_deep = f"JSON nested deeper than the limit of {MAX_DEPTH} levels."
        try:
            value, end = _JSON_DECODER.raw_decode(text, start)
            if _SURROGATE.search(text, start, end):
                json.dumps(value, ensure_ascii=False).encode()  # fails on half a surrogate pair, as hashing later would
        except RecursionError:
            raise self.fault(line, too_deep) from None
        except ValueError as error:
            problem = error.msg if isinstance(error, json.JSONDecodeError) else first_line(error)
            raise self.fault(line, f"not valid JSON ({problem}). Mend or remove this record.") from error

        # Counting brackets is quick, and spares most records the walk.
        brackets = text.count("{", start, end) + text.count("[", start, end)
        if brackets > MAX_DEPTH and _is_too_deep(value):
            raise self.fault(line, too_deep)
        if not isinstance(value, dict):
            raise self.fault(line, "expected a JSON object, in curly brackets.")
        return value, end

    def validate(self, shape: type[Shape], record: Any, line: int) -> Shape:
        """One of its records, checked against the shape that its format promises."""
        try:
            return shape.model_validate(record)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise self.fault(line, f"{place[:120]}: {problem['msg']}.") from None


def _decode(name: str, raw: bytes) -> str:
    found = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if found is None or (found.encoding == "cp1252" and _GARBLED.search(str(found))):
        raise DataError(f"{name} is not valid UTF-8, or is not a text file. Save the file again as UTF-8.")
    if found.encoding == "cp1252":
        warn(f"{name} is not UTF-8, so it was read as Windows-1252. If accents look wrong, save it as UTF-8.")

    text = str(found)
    if "\0" in text:
        raise DataError(f"{name} is not a text file, or is damaged: it holds NUL bytes.")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\x1a")  # the end-of-file mark of DOS


def _dict_without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. Left alone, `json` would keep the last of a key's values in silence."""
    content = dict(pairs)
    if len(content) < len(pairs):
        for key, value in pairs:
            if content[key] != value:
                raise ValueError(f"the key {key[:40]!r} has two values")
    return content


_JSON_DECODER = json.JSONDecoder(object_pairs_hook=_dict_without_conflicts)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                below += item.values()
            elif isinstance(item, list):
                below += item
        if not below:
            return False
        level = below
    return True


def _unpacked_limit(packed_size: int) -> int:
    return min(MAX_BYTES, max(32 << 20, packed_size * MAX_RATIO))


def too_large(name: object, limit: int) -> DataError:
    """The error for a file, an archive or a folder that holds more than `limit` bytes."""
    return DataError(f"{name} unpacks to more than the limit of {limit >> 20} MB. Unpack it, or split it into parts.")


def _gunzip(path: Path, raw: bytes) -> bytes:
    """The content of a gzip file. Anything else is returned as it is."""
    if not raw.startswith(_GZIP_SIGNATURE):
        return raw
    limit = _unpacked_limit(len(raw))
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} is a damaged gzip file ({first_line(error)}). Copy or download it again.") from error
    if len(unpacked) > limit:
        raise too_large(path, limit)
    return unpacked


def check_zip_size(document: Document) -> None:
    """Refuse a file that is a zip archive inside, as a workbook is, before a library unpacks too much of it."""
    limit = _unpacked_limit(len(document.raw))
    with zipfile.ZipFile(io.BytesIO(document.raw)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > limit:
            raise too_large(document.name, limit)


def is_archive(document: Document) -> bool:
    """Whether it is a tar file, or a zip file that is not a workbook."""
    is_tar = document.raw[257:262] == b"ustar"
    is_zip = document.raw.startswith(ZIP_SIGNATURE)
    return is_tar or (is_zip and b"[Content_Types].xml" not in document.raw)


def _members(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Each member's name, size and content. Only a regular file has content."""
    if zipfile.is_zipfile(path) and path.suffix != ".tar":
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                content = None if entry.is_dir() else zipped.open(entry)
                yield entry.filename, entry.file_size, content
    else:
        with tarfile.open(path) as archive:
            for member in archive:
                content = archive.extractfile(member) if member.isfile() else None
                yield member.name, member.size, content


def _read_members(path: Path, pattern: str) -> Iterator[Document]:
    limit = _unpacked_limit(path.stat().st_size)
    kept_bytes = 0
    all_bytes = 0
    for count, (name, size, content) in enumerate(_members(path)):
        if count >= MAX_MEMBERS:
            raise DataError(f"{path} has more than the limit of {MAX_MEMBERS:,} members. Pass the files you need.")
        all_bytes += size
        if kept_bytes > limit or all_bytes > 8 * limit:  # members that are passed over cost time, not memory
            raise too_large(path, limit)

        parts = [part for part in PurePosixPath(name).parts if part not in ("/", "..")]
        if content is None or not parts or parts[-1].startswith(".") or not re.search(f"(?:{pattern})$", name):
            continue
        if kept_bytes + size > limit:
            raise too_large(path, limit)
        place = path.joinpath(*parts)
        raw = _gunzip(place, content.read(size))
        kept_bytes += len(raw)
        yield Document(place, raw)


def read_archive(path: Path, pattern: str) -> list[Document]:
    """The regular files whose names end with a match of `pattern`, in order of name. Hidden ones are left out."""
    try:
        return sorted(_read_members(path, pattern), key=lambda document: document.path)
    except _ARCHIVE_ERRORS as error:
        raise DataError(f"{path} is not a whole tar or zip archive ({first_line(error)}). Fetch it again.") from error
