"""The cells that a sweep file asks for, and the files that each of them reads.

A cell is one call of one verb. It has a folder of its own, which holds:

- `cell.json`: the call, and the hashes of the files that it names;
- `result.json` once it has finished, or `error.txt` if it failed;
- `log.txt`, and `run/` if the verb trains.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import xxhash

from srl_interp.data.catalogue import SOURCES
from srl_interp.data.stimuli.loading import BUNDLED
from srl_interp.errors import OptionError, StorageError, suggest
from srl_interp.models.names import is_short_name, model_folder
from srl_interp.protoroles.ratings import NAMES as RATINGS
from srl_interp.support.files import PathLike, read_json, remove, write_json
from srl_interp.support.values import digest
from srl_interp.sweeps.calls import Verb, check_options, find_verb, read_toml, takes_option
from srl_interp.training.pretrain import WIKITEXT

CELL_VERSION = 1

AXES = {"models": "model", "revisions": "revision", "roles": "role", "protocols": "protocol", "seeds": "seed"}
"""Each list in a grid, with the option that its entries are values of."""
_GRID_KEYS = ("verbs", "recipes", *AXES, "options", "stage")
_FILE_KEYS = (*_GRID_KEYS, "out", "executor", "workers", "slurm", "grid")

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


# A cell and its folder


@dataclass(frozen=True)
class Cell:
    """A verb with its options. It waits for the cells of lower stages."""

    verb: str
    options: Mapping[str, Any]
    stage: int = 1

    @property
    def name(self) -> str:
        """The name of its folder. That ends in a hash of the options, so changed options make a new cell."""
        words = [self.verb]
        for key in ("model", "role", "protocol", "seed"):
            value = self.options.get(key)
            if isinstance(value, str | int):
                words.append(str(value).rstrip("/").rpartition("/")[2])

        readable = re.sub(r"[^\w.]+", "-", " ".join(words), flags=re.ASCII).strip("-")[:80]
        return f"{readable}-{digest(self.verb, self.options)[:8]}"

    def write(self, folder: Path, inputs: Mapping[str, str] | None = None) -> None:
        """Leave the cell for a worker, with the hashes of the files that it will read."""
        content = {"verb": self.verb, "options": self.options, "inputs": inputs or {}}
        write_json(folder / "cell.json", "sweep-cell", CELL_VERSION, content)
        remove(error_file(folder))


def read_cell(folder: Path) -> dict[str, Any]:
    """What `Cell.write` left in this folder."""
    return read_json(folder / "cell.json", "sweep-cell", CELL_VERSION)


def error_file(folder: Path) -> Path:
    """Where a failed cell says why it failed."""
    return folder / "error.txt"


# From a sweep file to its cells


def list_cells(content: dict[str, Any], path: PathLike) -> list[Cell]:
    """The cells of a sweep file, each once, in the order of their stages.

    The keys at the top of the file are one grid. If it has `[[grid]]` tables, they are the defaults of those instead.
    """
    _check_keys(content, _FILE_KEYS, str(path))
    top = {key: content[key] for key in _GRID_KEYS if key in content}
    cells = _expand_grids(content["grid"], top, path) if "grid" in content else _expand_grid(top, str(path))

    unique = list({cell.name: cell for cell in cells}.values())
    _check_own_folders(unique, path)
    return sorted(unique, key=lambda cell: cell.stage)


def _expand_grids(grids: Any, defaults: dict[str, Any], path: PathLike) -> list[Cell]:
    """The cells of the `[[grid]]` tables. A default option need not suit each of them, but has to suit one."""
    if not isinstance(grids, list):
        grids = [grids]
    default_options = defaults["options"] if isinstance(defaults.get("options"), dict) else {}

    cells = []
    for number, grid in enumerate(grids, 1):
        place = f"{path}, grid {number}"
        _check_keys(grid, _GRID_KEYS, place)
        merged = defaults | grid
        if isinstance(grid.get("options"), dict):
            merged["options"] = default_options | grid["options"]
        cells += _expand_grid(merged, place, inherited=[*defaults, *default_options])

    used = {key for cell in cells for key in cell.options}
    if "stimuli" in used:
        used.add("data")
    for key in default_options:
        if key not in used:
            raise OptionError(f"{path}: no verb has an option {key!r}. Check its spelling.")
    return cells


def _expand_grid(grid: Mapping[str, Any], place: str, inherited: Collection[str] = ()) -> list[Cell]:
    """A cell for each verb at each combination of the axes.

    An axis or a shared option goes only to the verbs that take it. One that none takes is an error, unless it is
    `inherited` from the top of the file.
    """
    _check_shape(grid, place)
    calls = _read_calls(grid, place)
    _check_all_apply(grid, [verb for verb, _ in calls], place, inherited)

    axes = {option: grid[axis] for axis, option in AXES.items() if axis in grid}
    cells = []
    for values in product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        for verb, recipe in calls:
            options = _cell_options(verb, recipe, grid.get("options", {}), point)
            check_options(verb, options, place)
            cells.append(Cell(verb.__name__, options, grid.get("stage", 1)))
    return cells


def _read_calls(grid: Mapping[str, Any], place: str) -> list[tuple[Verb, dict[str, Any]]]:
    """Each verb of the grid with its recipe's options. One that is listed by name has none."""
    calls: list[tuple[Verb, dict[str, Any]]] = [(find_verb(name, place), {}) for name in grid.get("verbs", ())]
    for path in grid.get("recipes", ()):
        recipe = read_toml(str(path))
        verb = find_verb(recipe.pop("verb", None), place)
        calls.append((verb, recipe))

    if not calls:
        raise OptionError(f'{place} names no verbs. Add a line such as verbs = ["ablate"].')
    return calls


def _cell_options(
    verb: Verb, recipe: dict[str, Any], shared: dict[str, Any], point: Mapping[str, Any]
) -> dict[str, Any]:
    """One cell's options. Those of its point on the axes outrank the shared ones, and those the recipe's."""
    point = dict(point)
    revision = point.pop("revision", None)
    if revision:
        model = point.get("model") or recipe.get("model") or shared.get("model")
        point["model"] = f"{model}@{revision}"
    if "model" in point and takes_option(verb, "a"):  # `cka` calls its first model `a`
        point["a"] = point.pop("model")

    offered = shared | point
    options = recipe | {key: value for key, value in offered.items() if takes_option(verb, key)}
    if "data" in shared and takes_option(verb, "stimuli"):  # `surprisal` calls its data `stimuli`
        options.setdefault("stimuli", shared["data"])
    return options


def _check_keys(table: Any, known: tuple[str, ...], place: str) -> None:
    if not isinstance(table, dict):
        raise OptionError(f"{place} must be a table of keys and values.")
    for key in table:
        if key not in known:
            raise OptionError(f"{place}: unknown key {key!r}. {suggest(key, known)} A verb's own go under [options].")


def _check_shape(grid: Mapping[str, Any], place: str) -> None:
    for key in ("verbs", "recipes", *AXES):
        if key in grid and (not isinstance(grid[key], list) or not grid[key]):
            raise OptionError(
                f"{place}: {key} must be a list with at least one entry, such as {key} = [{grid[key]!r}]."
            )
    if not isinstance(grid.get("options", {}), dict):
        raise OptionError(f"{place}: options must be a table, such as options = {{ limit = 200 }}.")
    if not isinstance(grid.get("stage", 1), int):
        raise OptionError(f"{place}: stage must be a whole number, such as stage = 2.")


def _check_all_apply(grid: Mapping[str, Any], verbs: Sequence[Verb], place: str, inherited: Collection[str]) -> None:
    """Refuse a shared option or an axis that no verb of the grid takes."""

    def is_taken(option: str) -> bool:
        return any(takes_option(verb, option) for verb in verbs)

    for key, value in grid.get("options", {}).items():
        serves_as_stimuli = key == "data" and is_taken("stimuli")
        if key not in inherited and not is_taken(key) and not serves_as_stimuli:
            check_options(verbs[0], {key: value}, place)  # this raises, and suggests the option that was meant

    for axis in ("roles", "protocols", "seeds"):
        if axis in grid and axis not in inherited and not is_taken(AXES[axis]):
            raise OptionError(f"{place}: no verb here takes a {AXES[axis]}, so {axis} would have no effect. Remove it.")


def _check_own_folders(cells: Sequence[Cell], path: PathLike) -> None:
    for out, count in Counter(cell.options.get("out") for cell in cells).items():
        if out and count > 1:
            raise OptionError(f"{path}: {count} cells would train in {out}. Remove out, and each gets its own folder.")


# The files that a cell reads


def check_inputs(waiting: Sequence[Cell], root: Path, place: object) -> None:
    """Refuse a file that is not there, unless an earlier stage of the sweep in `root` may still write it."""
    for cell in waiting:
        to_be_written = []
        for other in waiting:
            if other.stage < cell.stage:
                to_be_written += [_resolve(root), *_output_folders(other)]

        for key, name in _named_paths(cell):
            path = _resolve(name)
            if path.exists() or any(path.is_relative_to(folder) for folder in to_be_written):
                continue
            known = _DATA_OPTIONS.get(key)
            cure = suggest(name, known) if known else "Paths are relative to the working directory."
            raise OptionError(f"{place}: {cell.verb} has {key} = {name!r}, and there is no such file or folder. {cure}")


def changed_inputs(folder: Path, present: Mapping[str, str]) -> list[str]:
    """The files whose `present` hashes are no longer those that the cell in this folder began with."""
    try:
        recorded = read_cell(folder).get("inputs", {})
    except StorageError:
        return []
    return [name for name in recorded if name in present and recorded[name] != present[name]]


class InputHashes:
    """Hashes what cells read, each file once. Make a new one after anything may have been written."""

    def __init__(self, root: Path) -> None:
        self._root = _resolve(root)
        self._known: dict[Path, str] = {}

    def of(self, cell: Cell) -> dict[str, str]:
        """The hash of each file or folder that the cell names, if it is there."""
        paths = {name: _resolve(name) for _, name in _named_paths(cell)}
        return {name: self._hash(path) for name, path in paths.items() if path.exists()}

    def _hash(self, path: Path) -> str:
        if path not in self._known:
            self._known[path] = self._hash_folder(path) if path.is_dir() else _hash_file(path)
        return self._known[path]

    def _hash_folder(self, folder: Path) -> str:
        """A model is the files beside its config, whatever else its run holds. Hidden files count nowhere."""
        model = model_folder(folder)
        files = model.iterdir() if model else folder.rglob("*")
        holds_the_sweep = self._root.is_relative_to(folder)

        hashes = {}
        for file in files:
            name = file.relative_to(folder)
            is_hidden = any(part.startswith(".") for part in name.parts)
            is_output = holds_the_sweep and file.is_relative_to(self._root)
            if file.is_file() and not is_hidden and not is_output:
                hashes[name.as_posix()] = self._hash(file)
        return digest(hashes)


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as handle:
            return hashlib.file_digest(handle, xxhash.xxh3_128).hexdigest()
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error


def _named_paths(cell: Cell) -> Iterator[tuple[str, str]]:
    """Each option that names a file or a folder, with that name."""
    for key in _MODEL_OPTIONS:
        for name in _strings(cell.options, key):
            if _is_path(name):
                yield key, name

    if cell.verb == "decompose":  # it reads no data, and its sentence is never a file
        return

    for key, known in _DATA_OPTIONS.items():
        for name in _strings(cell.options, key):
            if name not in known:
                yield key, name

    for name in _strings(cell.options, "sentence"):  # `explain` takes a sentence, or a file of them
        if os.path.exists(name):
            yield "sentence", name


def _is_path(model: str) -> bool:
    """Whether a model's name can only be a path. A hub id has at most one slash, besides those of its revision."""
    if is_short_name(model):
        return False
    name = model.partition("@")[0]
    return os.path.exists(model) or name.startswith((".", "/", "~")) or name.count("/") > 1 or "\\" in name


def _output_folders(cell: Cell) -> list[Path]:
    """The folders that the cell was told to train in."""
    training = cell.options.get("training") or {}
    return [_resolve(name) for name in (*_strings(cell.options, "out"), *_strings(training, "out"))]


def _strings(options: Mapping[str, Any], key: str) -> list[str]:
    """The option's value if it is a string, or the strings among its values if it is a list."""
    value = options.get(key)
    values = value if isinstance(value, list) else [value]
    return [entry for entry in values if isinstance(entry, str)]


def _resolve(name: str | Path) -> Path:
    return Path(os.path.expandvars(name)).expanduser().resolve()
