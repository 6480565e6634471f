"""A sweep's grid, and running one of its cells."""

import re
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import filelock

from srl_interp.support.errors import OptionError, SrlInterpError, first_line, suggest
from srl_interp.support.files import read_json, remove, write_json, write_text
from srl_interp.support.folders import is_finished, is_run, result_file
from srl_interp.support.hashing import digest

from .options import check_options, find_verb, fold_options, takes
from .recipes import read_toml

VERSION = 1
AXES = {"models": "model", "revisions": "revision", "roles": "role", "protocols": "protocol", "seeds": "seed"}
GRID_KEYS = ("verbs", "recipes", *AXES, "options", "stage")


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

    def write(self, folder: Path) -> None:
        write_json(folder / "cell.json", "sweep-cell", VERSION, {"verb": self.verb, "options": self.options})
        remove(folder / "error.txt")


def check_keys(table: Any, known: tuple[str, ...], place: str) -> None:
    if not isinstance(table, dict):
        raise OptionError(f"{place} must be a table of keys and values.")
    for key in table:
        if key not in known:
            raise OptionError(f"{place}: unknown key {key!r}. {suggest(key, known)} A verb's own go under [options].")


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
        if key not in inherited and not any(takes(verb, key) for verb in verbs):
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
        check_options(verb, options, place)
        yield Cell(verb.__name__, options, stage)


def _require_finished(options: Mapping[str, Any]) -> None:
    """A result from some of a run's checkpoints would count as done, and never be made again from all of them."""
    for folder in (Path(str(options[key])).expanduser() for key in ("model", "a", "b") if key in options):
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
