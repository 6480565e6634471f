"""Running text for pre-training, read as a stream so that memory does not grow with the corpus."""

import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from srl_interp.data.files.documents import MAX_LINE
from srl_interp.support.errors import DataError, first_line

WIKITEXT = "wikitext-103"
_HUB_NAME = ("Salesforce/wikitext", "wikitext-103-raw-v1")


@dataclass(frozen=True)
class Text:
    """`identity` changes whenever the content does."""

    name: str
    identity: str
    lines: Callable[[], Iterator[str]]


def _file_lines(path: Path) -> Iterator[str]:
    count = 0
    try:
        with path.open("rb") as handle:
            opener: Any = gzip.open if handle.read(2) == b"\x1f\x8b" else open
        with opener(path, "rb") as handle:
            encoding = json.detect_encoding(handle.read(4))  # UTF-8, 16 or 32, with or without a mark
        with opener(path, "rt", encoding=encoding) as handle:
            while line := handle.readline(MAX_LINE):
                count += 1
                if "\0" in line:
                    raise DataError(f"{path}, line {count}: NUL bytes. This is not a text file.")
                yield line
    except UnicodeError as error:
        raise DataError(f"{path} is not valid text after line {count}. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path} ({first_line(error)}).") from error


def _wikitext(split: str) -> Text:
    def lines() -> Iterator[str]:
        import datasets

        try:
            rows = datasets.load_dataset(*_HUB_NAME, split=split)
        except Exception as error:
            raise DataError(
                f"Cannot download WikiText-103 ({first_line(error)}). Check the network, or pass text files as text=."
            ) from error
        for batch in rows.iter(4096):
            yield from batch["text"]

    return Text(WIKITEXT, f"{_HUB_NAME} {split}", lines)


def open_text(source: Any, split: str = "train") -> Text:
    """ "wikitext-103", or a text file, a folder of `.txt` files, or a list of those. Files may be gzipped."""
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    if sources == [WIKITEXT]:
        return _wikitext(split)
    files: list[Path] = []
    for path in (Path(os.path.expandvars(place)).expanduser() for place in sources):
        if not path.exists():
            raise DataError(f"There is no text at {path}. Pass text files, a folder of .txt files, or {WIKITEXT!r}.")
        files += sorted([*path.rglob("*.txt"), *path.rglob("*.txt.gz")]) if path.is_dir() else [path]
    if not files:
        raise DataError(f"The corpus is empty: there are no .txt files in {', '.join(map(str, sources)) or 'it'}.")
    state = hashlib.sha256()
    for file in files:
        try:
            with file.open("rb") as handle:
                state.update(hashlib.file_digest(handle, "sha256").digest())
        except OSError as error:
            raise DataError(f"Cannot read {file}: {error.strerror}.") from error
    name = ", ".join(Path(place).name for place in sources)
    return Text(name, state.hexdigest()[:16], lambda: (line for file in files for line in _file_lines(file)))
