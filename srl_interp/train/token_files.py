"""A text corpus as one memory-mapped file of token ids, made once for each text and tokenizer."""

import uuid
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import filelock
import numpy as np
from jaxtyping import Int

from srl_interp.data.texts import Text
from srl_interp.models.tokenizers import Tokenizer
from srl_interp.support.errors import DataError, StorageError
from srl_interp.support.files import atomic, cache_home
from srl_interp.support.hashing import digest
from srl_interp.support.progress import progress

VERSION = 1
_CHARACTERS = 1 << 20


def open_tokens(text: Text, tokenizer: Tokenizer) -> Int[np.ndarray, " token"]:
    """Lines follow each other with no separator token, so the model first meets SEP when it is fine-tuned."""
    folder, key = cache_home() / "tokens", digest(VERSION, text.identity, tokenizer.definition())
    try:
        (folder / key).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(
            f"Cannot write {folder}: {error.strerror}. Set SRL_INTERP_CACHE to another place."
        ) from error
    with filelock.FileLock(folder / key / ".lock"):  # of several processes, one tokenises while the others wait
        return _open_or_make(text, tokenizer, folder, key)


def _open_or_make(text: Text, tokenizer: Tokenizer, folder: Path, key: str) -> Int[np.ndarray, " token"]:
    dtype = np.dtype("<u2" if len(tokenizer) <= 1 << 16 else "<u4")
    # A file's name holds its length, so one that was cut short is made again.
    whole = (path for path in folder.glob(f"{key}/*.bin") if path.stem == str(path.stat().st_size))
    if (path := next(whole, None)) is None:
        draft = folder / key / f"{uuid.uuid4().hex}.draft"
        with atomic(draft) as scratch, scratch.open("wb") as file:
            for lines in progress(f"Tokenising {text.name}", _groups(text.lines())):
                file.write(np.fromiter(chain.from_iterable(tokenizer.encode_ids(lines)), dtype).tobytes())
            if not file.tell():
                raise DataError(f"The corpus is empty: {text.name} holds no text.")
        path = draft.replace(draft.with_name(f"{draft.stat().st_size}.bin"))
    return np.memmap(path, dtype, "r")


def _groups(lines: Iterator[str]) -> Iterator[list[str]]:
    group, size = [], 0
    for line in filter(str.strip, lines):
        group.append(line)
        size += len(line)
        if size >= _CHARACTERS:
            yield group
            group, size = [], 0
    yield group
