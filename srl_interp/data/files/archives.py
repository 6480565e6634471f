"""Reading members of tar and zip archives in memory. Nothing is unpacked to disk, so no path can escape."""

import gzip
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from srl_interp.support.errors import DataError, first_line

from .documents import Document, gunzip, too_large, unpacked_limit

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
