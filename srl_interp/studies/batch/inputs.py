"""The files that a cell's options name: whether they are there, and whether they have changed."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import xxhash

from srl_interp.data.catalogue import SOURCES
from srl_interp.data.ratings.loading import NAMES as RATINGS
from srl_interp.data.stimuli.loading import BUNDLED
from srl_interp.data.texts import WIKITEXT
from srl_interp.models.names import is_short_name, model_folder
from srl_interp.support.errors import OptionError, StorageError, suggest
from srl_interp.support.hashing import digest

from .cells import Cell

_CORPORA = ("auto", *SOURCES, *BUNDLED, *RATINGS)
_DATA_OPTIONS: dict[str, Collection[str]] = {
    "data": _CORPORA,
    "score_on": _CORPORA,
    "stimuli": tuple(BUNDLED),
    "labels": ("slots", "propbank"),
    "text": (WIKITEXT,),
    "validation": (WIKITEXT,),
    "treebank": (),
    "head": (),
}
"""The options that name a file or a folder, each with the names that it also knows."""
_MODEL_OPTIONS = ("model", "a", "b", "after", "tokenizer")
"""These take a hub id too, which cannot be checked without the network."""


def _texts(options: Mapping[str, Any], key: str) -> list[str]:
    value = options.get(key)
    values = value if isinstance(value, list) else [value]
    return [text for text in values if isinstance(text, str)]


def _is_path(model: str) -> bool:
    """Whether a model's name can only be a path. A hub id has at most one slash, besides those of its revision."""
    if is_short_name(model):
        return False
    name = model.partition("@")[0]
    return os.path.exists(model) or name.startswith((".", "/", "~")) or name.count("/") > 1 or "\\" in name


def _named_paths(cell: Cell) -> Iterator[tuple[str, str]]:
    """Each option that names a file or a folder, with that name."""
    for key in _MODEL_OPTIONS:
        yield from ((key, name) for name in _texts(cell.options, key) if _is_path(name))

    if cell.verb == "decompose":  # its text is a sentence
        return
    for key, known in _DATA_OPTIONS.items():
        yield from ((key, name) for name in _texts(cell.options, key) if name not in known)
    yield from (("sentence", name) for name in _texts(cell.options, "sentence") if os.path.exists(name))


def _resolved(name: str | Path) -> Path:
    return Path(os.path.expandvars(name)).expanduser().resolve()


def _outputs(cell: Cell) -> list[Path]:
    names = [*_texts(cell.options, "out"), *_texts(cell.options.get("training") or {}, "out")]
    return [_resolved(name) for name in names]


def check_inputs(waiting: Sequence[Cell], root: Path, place: object) -> None:
    """Refuse a file that is not there, unless an earlier stage of the sweep in `root` may still write it."""
    for cell in waiting:
        earlier = [other for other in waiting if other.stage < cell.stage]
        coming = [folder for other in earlier for folder in (_resolved(root), *_outputs(other))]
        for key, name in _named_paths(cell):
            path = _resolved(name)
            if path.exists() or any(path.is_relative_to(folder) for folder in coming):
                continue
            known = _DATA_OPTIONS.get(key)
            cure = suggest(name, known) if known else "Paths are relative to the working directory."
            raise OptionError(f"{place}: {cell.verb} has {key} = {name!r}, and there is no such file or folder. {cure}")


class InputHashes:
    """Hashes what cells read, each file once. Make a new one after anything may have been written."""

    def __init__(self, root: Path) -> None:
        self._root = _resolved(root)
        self._known: dict[Path, str] = {}

    def of(self, cell: Cell) -> dict[str, str]:
        """The hash of each file or folder that the cell names, if it is there."""
        paths = {name: _resolved(name) for _, name in _named_paths(cell)}
        return {name: self._hash(path) for name, path in paths.items() if path.exists()}

    def _hash(self, path: Path) -> str:
        if path not in self._known:
            self._known[path] = self._hash_folder(path) if path.is_dir() else _hash_file(path)
        return self._known[path]

    def _hash_folder(self, folder: Path) -> str:
        """A model is the files beside its config, whatever else its run holds. Hidden files count nowhere."""
        model = model_folder(folder)
        files = model.iterdir() if model else folder.rglob("*")
        holds_sweep = self._root.is_relative_to(folder)
        hashes = {}
        for file in files:
            name = file.relative_to(folder)
            is_hidden = any(part.startswith(".") for part in name.parts)
            is_output = holds_sweep and file.is_relative_to(self._root)
            if file.is_file() and not is_hidden and not is_output:
                hashes[name.as_posix()] = self._hash(file)
        return digest(hashes)


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as handle:
            return hashlib.file_digest(handle, xxhash.xxh3_128).hexdigest()
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
