"""One cell of a sweep: its folder, and running it there."""

import re
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from srl_interp.support.errors import OptionError, SrlInterpError, StorageError, first_line
from srl_interp.support.files import read_json, remove, write_json, write_text
from srl_interp.support.folders import is_finished, is_run, result_file
from srl_interp.support.hashing import digest

from .calls import find_verb, fold_options, takes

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
