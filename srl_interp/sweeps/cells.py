"""One cell of a sweep: its folder, and running it there.

From a sweep file's grids to the list of its cells.

The files that a cell's options name: whether they are there, and whether they have changed.
"""

import hashlib
import os
import re
import sys
import traceback
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import filelock
import xxhash

from srl_interp.data.catalogue import SOURCES
from srl_interp.data.stimuli.loading import BUNDLED
from srl_interp.errors import OptionError, SrlInterpError, StorageError, first_line, suggest
from srl_interp.models.names import is_short_name, model_folder
from srl_interp.protoroles.ratings import NAMES as RATINGS
from srl_interp.support.files import (
    PathLike,
    is_finished,
    is_run,
    read_json,
    remove,
    result_file,
    write_json,
    write_text,
)
from srl_interp.support.values import digest
from srl_interp.sweeps.calls import check_options, find_verb, fold_options, read_toml, takes
from srl_interp.training.pretrain import WIKITEXT

VERSION = 1


@dataclass(frozen=True)
class Cell:
    """A verb and its options. Its folder's name holds their hash, so changed options make a new cell."""

    verb: str
    options: Mapping[str, Any]
    stage: int = 1

    @property
    def name(self) -> str:
        parts = (self.options.get(key, "") for key in ("model", "role", "protocol", "seed"))
        words = [
            self.verb,
            *(str(part).rstrip("/").rsplit("/", 1)[-1] for part in parts if isinstance(part, str | int)),
        ]
        readable = re.sub(r"[^\w.]+", "-", " ".join(words), flags=re.ASCII).strip("-")[:80]
        return f"{readable}-{digest(self.verb, self.options)[:8]}"

    def write(self, folder: Path, inputs: Mapping[str, str] | None = None) -> None:
        """Leave the cell for a worker, with the hashes of the files that it will read."""
        content = {"verb": self.verb, "options": self.options, "inputs": inputs or {}}
        write_json(folder / "cell.json", "sweep-cell", VERSION, content)
        remove(folder / "error.txt")


def changed_inputs(folder: Path, present: Mapping[str, str]) -> list[str]:
    """The files whose hashes are no longer those that the cell in this folder began with."""
    try:
        recorded = read_json(folder / "cell.json", "sweep-cell", VERSION).get("inputs", {})
    except StorageError:
        return []
    return [name for name in recorded if name in present and recorded[name] != present[name]]


def _require_finished(options: Mapping[str, Any]) -> None:
    """A result from some of a run's checkpoints would count as done, and never be made again from all of them."""
    for folder in (Path(str(options[key])).expanduser() for key in ("model", "a", "b", "after") if key in options):
        if is_run(folder) and not is_finished(folder):
            raise OptionError(f"The training run in {folder} is not finished. Finish it, and run the sweep again.")


def run_cell(folder: Path) -> None:
    """Leave `result.json` or `error.txt`. A second process waits for the first, then finds the cell finished."""
    with filelock.FileLock(folder / ".lock"):
        if is_finished(folder):
            return
        try:
            cell = read_json(folder / "cell.json", "sweep-cell", VERSION)
            verb, options = find_verb(cell["verb"], folder), cell["options"]
            if takes(verb, "out"):
                options.setdefault("out", str(folder / "run"))
            _require_finished(options)
            verb(**fold_options(verb, options)).save(result_file(folder))
        except Exception as error:
            traceback.print_exc()
            known = isinstance(error, SrlInterpError)
            write_text(folder / "error.txt", str(error) if known else f"{type(error).__name__}: {first_line(error)}")


if __name__ == "__main__":
    run_cell(Path(sys.argv[1]))


AXES = {"models": "model", "revisions": "revision", "roles": "role", "protocols": "protocol", "seeds": "seed"}
GRID_KEYS = ("verbs", "recipes", *AXES, "options", "stage")
_OWN_KEYS = ("out", "executor", "workers", "slurm", "grid")


def check_keys(table: Any, known: tuple[str, ...], place: str) -> None:
    if not isinstance(table, dict):
        raise OptionError(f"{place} must be a table of keys and values.")
    for key in table:
        if key not in known:
            raise OptionError(f"{place}: unknown key {key!r}. {suggest(key, known)} A verb's own go under [options].")


def _own_name(verb: Any, key: str) -> str:
    """The verb's name for a shared option. `surprisal` calls its data `stimuli`."""
    return "stimuli" if key == "data" and takes(verb, "stimuli") else key


def expand_grid(grid: Mapping[str, Any], place: str, inherited: Collection[str] = ()) -> Iterator[Cell]:
    """Every combination. An axis or a shared option goes only to the verbs that take it.

    One that none takes is an error, unless it is `inherited` from the top of the file.
    """
    for key in ("verbs", "recipes", *AXES):
        if key in grid and (not isinstance(grid[key], list) or not grid[key]):
            raise OptionError(
                f"{place}: {key} must be a list with at least one entry, such as {key} = [{grid[key]!r}]."
            )
    shared, stage = grid.get("options", {}), grid.get("stage", 1)
    if not isinstance(shared, dict) or not isinstance(stage, int):
        raise OptionError(f"{place}: options must be a table, and stage a whole number.")
    bases = [{"verb": verb} for verb in grid.get("verbs", ())] + [read_toml(str(p)) for p in grid.get("recipes", ())]
    if not bases:
        raise OptionError(f'{place} names no verbs. Add a line such as verbs = ["ablate"].')
    verbs = [find_verb(base.pop("verb", None), place) for base in bases]
    for key in shared:
        if key not in inherited and not any(takes(verb, _own_name(verb, key)) for verb in verbs):
            check_options(verbs[0], {key: shared[key]}, place)
    for key in ("roles", "protocols", "seeds"):
        if key in grid and key not in inherited and not any(takes(verb, AXES[key]) for verb in verbs):
            raise OptionError(f"{place}: no verb here takes a {AXES[key]}, so {key} would have no effect. Remove it.")
    axes = {AXES[key]: grid[key] for key in AXES if key in grid}
    for values, (verb, base) in product(product(*axes.values()), zip(verbs, bases, strict=True)):
        point = dict(zip(axes, values, strict=True))
        if revision := point.pop("revision", None):
            point["model"] = f"{point.get('model') or base.get('model') or shared.get('model')}@{revision}"
        if "model" in point and takes(verb, "a"):
            point["a"] = point.pop("model")
        options = base | {key: value for key, value in (shared | point).items() if takes(verb, key)}
        if "data" in shared and takes(verb, name := _own_name(verb, "data")):
            options.setdefault(name, shared["data"])
        check_options(verb, options, place)
        yield Cell(verb.__name__, options, stage)


def list_cells(content: dict[str, Any], path: PathLike) -> list[Cell]:
    """Keys at the top of the file are a grid, or with `[[grid]]` tables, their defaults."""
    check_keys(content, (*GRID_KEYS, *_OWN_KEYS), str(path))
    defaults, grids = {key: content[key] for key in GRID_KEYS if key in content}, content.get("grid", [{}])
    inherited = list(defaults["options"]) if "grid" in content and isinstance(defaults.get("options"), dict) else []
    shared_axes = list(defaults) if "grid" in content else []
    cells: dict[str, Cell] = {}
    for number, grid in enumerate(grids if isinstance(grids, list) else [grids], 1):
        place = f"{path}, grid {number}" if "grid" in content else str(path)
        check_keys(grid, GRID_KEYS, place)
        merged = defaults | grid
        if all(isinstance(part.get("options"), dict) for part in (defaults, grid)):
            merged["options"] = defaults["options"] | grid["options"]
        cells |= {cell.name: cell for cell in expand_grid(merged, place, [*inherited, *shared_axes])}
    used = {key for cell in cells.values() for key in cell.options}
    if "stimuli" in used:
        used.add("data")
    if unused := [key for key in inherited if key not in used]:
        raise OptionError(f"{path}: no verb has an option {unused[0]!r}. Check its spelling.")
    for out, count in Counter(cell.options.get("out") for cell in cells.values()).items():
        if out and count > 1:
            raise OptionError(f"{path}: {count} cells would train in {out}. Remove out, and each gets its own folder.")
    return sorted(cells.values(), key=lambda cell: cell.stage)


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
