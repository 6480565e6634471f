"""`sweep`: a grid of models × revisions × verbs × roles × seeds, from a TOML file."""

import inspect
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from srl_interp.options.choices import Executor
from srl_interp.results.base import Result
from srl_interp.results.loading import load_result
from srl_interp.results.sweep import Sweep
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import counted
from srl_interp.support.errors import OptionError, StorageError, caveats, check_choice, check_count
from srl_interp.support.files import PathLike
from srl_interp.support.folders import result_file

from .calls import find_verb, takes
from .cells import Cell, changed_inputs
from .executors import run_locally
from .grids import list_cells
from .inputs import InputHashes, check_inputs
from .recipes import read_toml
from .report import report
from .slurm import run_on_slurm
from .summaries import cell_row, list_columns, staleness_warnings

OUTDATED = "outdated"
_BEGUN_EARLIER = (
    "An earlier release began this sweep, so its other cells keep that release's data and protocol. Numbers that have "
    "been corrected since may still differ. Choose another out folder to run all of them afresh."
)
_EARLIER_DEFAULTS: dict[int, dict[str, Any]] = {
    1: {"name": "standard", "controls": 5},
    2: {
        "name": "crossed",
        "method": "mean",
        "controls": 20,
        "question": True,
        "select_for": "answer",
        "match": "variance",
    },
    3: {"name": "crossed", "method": "mean"},
}
"""The default protocol under each earlier version of the results' format."""


def _finished(folder: Path) -> Result | None:
    try:
        return load_result(result_file(folder))
    except StorageError:
        return None


def _version(folder: Path) -> int | None:
    return json.loads(result_file(folder).read_bytes())["version"] if _finished(folder) else None


def _as_begun(cell: Cell, version: int, selections: Mapping[str, Any]) -> Cell:
    """The cell with the defaults of the release that began the sweep, so that it matches those that were run then."""
    verb, defaults = find_verb(cell.verb, "sweep"), _EARLIER_DEFAULTS[version]
    options = dict(cell.options)
    if takes(verb, "data") and options.get("data", inspect.signature(verb).parameters["data"].default) == "auto":
        options["data"] = "qasrl"

    protocol = options.get("protocol", defaults["name"])
    if takes(verb, "protocol") and protocol == defaults["name"]:
        options["protocol"] = defaults
        if takes(verb, "select") and (way := selections.get(_selection_key(cell))):
            options.setdefault("select", way)
    elif isinstance(protocol, dict) and protocol.get("name") == defaults["name"]:
        options["protocol"] = defaults | protocol
    elif isinstance(protocol, dict):
        options["protocol"] = {"name": "standard"} | protocol
    return replace(cell, options=options)


def _selection_key(cell: Cell) -> str:
    """The same for cells whose default selection is the same."""
    return str([cell.options.get(key) for key in ("target", "data", "neurons", "heads", "protocol", "select")])


def _outdated(cells: Sequence[Cell], folders: Mapping[str, Path], hashes: InputHashes) -> dict[str, list[str]]:
    """For each cell that was begun before one of its files changed, those files."""
    begun = (cell for cell in cells if folders[cell.name].exists())
    return {cell.name: names for cell in begun if (names := changed_inputs(folders[cell.name], hashes.of(cell)))}


def _set_aside(folder: Path, root: Path) -> None:
    """Keep an outdated cell's files, which may have taken days, where no table or report reads them."""
    try:
        (root / OUTDATED).mkdir(exist_ok=True)
        folder.rename(root / OUTDATED / f"{folder.name}-{uuid.uuid4().hex[:8]}")
    except OSError as error:
        raise StorageError(f"Cannot move the outdated cell {folder}: {error.strerror}. Delete it.") from error


def _outdated_warnings(outdated: Mapping[str, Sequence[str]], root: Path, dry_run: bool) -> list[str]:
    if not outdated:
        return []
    changed = ", ".join(dict.fromkeys(name for names in outdated.values() for name in names))
    opening = f"Since {counted(len(outdated), 'cell')} began, {changed} changed."
    if dry_run:
        return [f"{opening} The sweep will repeat that work."]
    return [f"{opening} That work was repeated, and the earlier files are in {root / OUTDATED}."]


def sweep(
    path: PathLike, *, out: PathLike | None = None, executor: Executor | None = None, dry_run: bool = False
) -> Sweep:
    """Run the cells of a sweep file that have no result yet, and gather all into one table and one report.

    A cell that fails does not stop the others, and is tried again by the next call. So is a finished one whose
    data file or model folder has changed.

    Args:
        path: The sweep's TOML file.
        out: The sweep's folder, in place of the file's. By default `runs/` and the file's name.
        executor: "local" or "slurm", in place of the file's.
        dry_run: Only check the file and what it names, and list the cells. Nothing is written.

    Returns:
        A `Sweep`, with a row for each cell.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("grid.toml").write_text('models = ["gpt2"]\\nverbs = ["ablate"]\\nseeds = [1, 2]')
        >>> len(si.sweep("grid.toml", dry_run=True).to_frame())
        2
    """
    content = read_toml(path)
    cells, executor = list_cells(content, path), executor or content.get("executor", "local")
    check_choice("executor", executor, ("local", "slurm"))
    workers = check_count("workers", content["workers"]) if "workers" in content else None
    if not isinstance(content.get("slurm", {}), dict) or not isinstance(content.get("out", ""), str):
        raise OptionError(f"{path}: slurm must be a table, and out a path in quotes.")
    root = Path(out or content.get("out") or Path("runs", Path(path).stem)).expanduser()
    folders = {cell.name: root / "cells" / cell.name for cell in cells}
    earlier = {cell.name: version for cell in cells if (version := _version(folders[cell.name])) in _EARLIER_DEFAULTS}
    begun = ((cell, _finished(folders[cell.name])) for cell in cells if cell.name in earlier)
    selections = {_selection_key(cell): result.settings.get("select") for cell, result in begun if result}
    outdated = _outdated(cells, folders, InputHashes(root)) if dry_run else {}
    if dry_run:
        check_inputs([cell for cell in cells if not _finished(folders[cell.name])], root, path)
    for stage in [] if dry_run else sorted({cell.stage for cell in cells}):
        staged = [cell for cell in cells if cell.stage == stage]
        hashes = InputHashes(root)  # the stage before may have written this one's models
        for name, changed in _outdated(staged, folders, hashes).items():
            _set_aside(folders[name], root)
            outdated[name] = changed

        waiting = [cell for cell in staged if not _finished(folders[cell.name])]
        for cell in waiting:
            if (damaged := result_file(folders[cell.name])).exists():
                damaged.replace(damaged.with_suffix(".unreadable"))
            to_run = _as_begun(cell, min(filter(None, earlier.values())), selections) if earlier else cell
            to_run.write(folders[cell.name], hashes.of(cell))
        if waiting and executor == "slurm":
            run_on_slurm([folders[cell.name] for cell in waiting], root / "slurm", content.get("slurm", {}))
        elif waiting:
            run_locally([folders[cell.name] for cell in waiting], workers)
    results = [None if dry_run and cell.name in outdated else _finished(folders[cell.name]) for cell in cells]
    columns = list_columns(cells)
    rows = [cell_row(cell, columns, folders[cell.name], result) for cell, result in zip(cells, results, strict=True)]
    warnings = _outdated_warnings(outdated, root, dry_run)
    warnings += staleness_warnings([result for result in results if result])
    if 0 < len(earlier) < len(cells):
        warnings.append(_BEGUN_EARLIER)
    summary = Sweep(
        folder=str(root),
        failed=sum(row["status"] == "failed" for row in rows),
        settings={
            "file": str(path),
            "content": content,
            "dry_run": dry_run,
            "options_varied": [c for c in columns if c != "model"],
        },
        warnings=caveats(warnings),
        tables={"main": tabulate(rows)},
    )
    if not dry_run:
        summary.save(result_file(root))
        summary.export(root / "table.csv")
        report([summary, *filter(None, results)], root / "report.html")
    return summary
