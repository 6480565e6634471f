"""A sweep's table, and doubts about whether its cells belong together.

`sweep`: a grid of models × revisions × verbs × roles × seeds, from a TOML file.
"""

import inspect
import json
import os
import uuid
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from srl_interp.data.loading import load_data
from srl_interp.errors import OptionError, SrlInterpError, StorageError, caveats, check_choice, check_count
from srl_interp.protocol import Executor
from srl_interp.results.base import Result, load_result
from srl_interp.results.provenance import named_revision
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import counted
from srl_interp.support.files import PathLike, result_file
from srl_interp.sweeps.calls import find_verb, read_toml, takes
from srl_interp.sweeps.cells import Cell, InputHashes, changed_inputs, check_inputs, list_cells
from srl_interp.sweeps.executors import run_locally, run_on_slurm
from srl_interp.sweeps.report import Sweep, report


def list_columns(cells: Sequence[Cell]) -> list[str]:
    """The axes, and every other option that tells two cells of one verb apart."""
    first = {cell.verb: cell.options for cell in reversed(cells)}
    pairs = ((cell.options, first[cell.verb]) for cell in cells)
    varied = (key for own, other in pairs for key in (*own, *other) if own.get(key) != other.get(key))
    return list(dict.fromkeys(("model", "role", "protocol", "seed", *varied)))


def cell_row(cell: Cell, columns: Sequence[str], folder: Path, result: Result | None) -> dict[str, Any]:
    """A cell's options, its state and its headline figures."""
    error = (folder / "error.txt").read_text("utf-8") if not result and (folder / "error.txt").exists() else None
    row: dict[str, Any] = {
        "cell": cell.name,
        "status": "done" if result else "failed" if error else "pending",
        "verb": cell.verb,
    }
    for key in columns:
        row[key] = json.dumps(value) if isinstance(value := cell.options.get(key), dict | list) else value
    values = {part.name: getattr(result, part.name) for part in fields(result)} if result else {}
    figures: dict[str, Any] = {name: value for name, value in values.items() if isinstance(value, int | float)}
    figures |= dict(zip(("low", "high"), values.get("interval") or (), strict=False)) | values.get("metrics", {})
    if result:
        model = result.settings.get("model") or {}
        figures |= result.measured() | {key: model.get(key) for key in ("family", "parameters")}
        figures["revision"] = named_revision(model)
        row["protocol"] = row["protocol"] or result.settings.get("protocol", {}).get("name")
        figures["data_hash"] = (result.settings.get("data") or {}).get("hash")
    return {**row, **figures, "error": error}


def _present_hashes(about: dict[str, Any]) -> tuple[str, str] | None:
    """The hashes that a result's corpus has now, if it is a file of questions that can still be read."""
    if "labels" not in about or not os.path.exists(about["name"]):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            corpus = load_data(about["name"], **about.get("reading", {}))
    except SrlInterpError:
        return "unreadable", ""
    return (corpus.hash, corpus.columns_hash) if corpus.labels == about["labels"] else None


def staleness_warnings(results: Sequence[Result]) -> Iterator[str]:
    """Say if data or a model has changed in a way that did not make its cells run again.

    That is so for a model on the hub, and for the cells of earlier releases, which recorded no hashes of their files.
    """
    cure = "Delete those cells' folders, or choose another out folder, to run them again."
    corpora, models = defaultdict(list), defaultdict(set)
    for settings in (result.settings for result in results):
        for about in filter(None, (settings.get("data"), settings.get("score_on"))):
            corpora[about["name"], about.get("labels"), json.dumps(about.get("reading"))].append(about)
        if (model := settings.get("model")) and "backend" in model:
            models[tuple(model.get(key) for key in ("name", "branch", "dtype", "device"))].add(model["fingerprint"])
    for (name, _, _), used in corpora.items():
        now = _present_hashes(used[0])
        if now and (stale := sum((a["hash"], a.get("columns_hash", now[1])) != now for a in used)):
            yield f"{name} has changed since {stale} of the {len(used)} cells that use it were run. {cure}"
    for (name, *_), fingerprints in models.items():
        if len(fingerprints) > 1:
            yield f"The cells of {name} come from {len(fingerprints)} versions of its weights. {cure}"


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
