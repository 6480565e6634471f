"""`sweep`: a grid of models × revisions × verbs × roles × seeds, from a TOML file."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from srl_interp.results.base import Result, load_result, tabulate
from srl_interp.results.sweep import Sweep
from srl_interp.support.errors import OptionError, StorageError, check_choice, check_count
from srl_interp.support.files import PathLike
from srl_interp.support.folders import result_file

from .cells import GRID_KEYS, Cell, check_keys, expand_grid
from .executors import run_locally, run_on_slurm
from .recipes import read_toml
from .reporting import report

_OWN_KEYS = ("out", "executor", "workers", "slurm", "grid")


def _cells(content: dict[str, Any], path: PathLike) -> list[Cell]:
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
    if unused := [key for key in inherited if not any(key in cell.options for cell in cells.values())]:
        raise OptionError(f"{path}: no verb has an option {unused[0]!r}. Check its spelling.")
    for out, count in Counter(cell.options.get("out") for cell in cells.values()).items():
        if out and count > 1:
            raise OptionError(f"{path}: {count} cells would train in {out}. Remove out, and each gets its own folder.")
    return sorted(cells.values(), key=lambda cell: cell.stage)


def _finished(folder: Path) -> Result | None:
    try:
        return load_result(result_file(folder))
    except StorageError:
        return None


def _columns(cells: Sequence[Cell]) -> list[str]:
    """The axes, and every other option that tells two cells of one verb apart."""
    first = {cell.verb: cell.options for cell in reversed(cells)}
    pairs = ((cell.options, first[cell.verb]) for cell in cells)
    varied = (key for own, other in pairs for key in (*own, *other) if own.get(key) != other.get(key))
    return list(dict.fromkeys(("model", "role", "protocol", "seed", *varied)))


def _row(cell: Cell, columns: Sequence[str], folder: Path, result: Result | None) -> dict[str, Any]:
    error = (folder / "error.txt").read_text("utf-8") if not result and (folder / "error.txt").exists() else None
    row: dict[str, Any] = {
        "cell": cell.name,
        "status": "done" if result else "failed" if error else "pending",
        "verb": cell.verb,
    }
    for key in columns:
        row[key] = json.dumps(value) if isinstance(value := cell.options.get(key), dict | list) else value
    values = {part.name: getattr(result, part.name) for part in fields(result)} if result else {}
    figures = {name: value for name, value in values.items() if isinstance(value, int | float)}
    figures |= dict(zip(("low", "high"), values.get("interval") or (), strict=False)) | values.get("metrics", {})
    if verdict := values.get("verdict"):
        figures |= {"matter": verdict.matter.answer, "specific": verdict.specific.answer}
    return {**row, **figures, "error": error}


def sweep(path: PathLike, *, out: PathLike | None = None, executor: str | None = None, dry_run: bool = False) -> Sweep:
    """Run the cells of a sweep file that have no result yet, and gather all into one table and one report.

    A cell that fails does not stop the others, and is tried again by the next call.

    Args:
        out: The sweep's folder, in place of the file's. By default `runs/` and the file's name.
        executor: "local" or "slurm", in place of the file's.
        dry_run: Only list the cells. Nothing is written.
    """
    content = read_toml(path)
    cells, executor = _cells(content, path), executor or content.get("executor", "local")
    check_choice("executor", executor, ("local", "slurm"))
    workers = check_count("workers", content["workers"]) if "workers" in content else None
    if not isinstance(content.get("slurm", {}), dict) or not isinstance(content.get("out", ""), str):
        raise OptionError(f"{path}: slurm must be a table, and out a path in quotes.")
    root = Path(out or content.get("out") or Path("runs", Path(path).stem)).expanduser()
    folders = {cell.name: root / "cells" / cell.name for cell in cells}
    for stage in [] if dry_run else sorted({cell.stage for cell in cells}):
        waiting = [cell for cell in cells if cell.stage == stage and not _finished(folders[cell.name])]
        for cell in waiting:
            if (damaged := result_file(folders[cell.name])).exists():
                damaged.replace(damaged.with_suffix(".unreadable"))
            cell.write(folders[cell.name])
        if waiting and executor == "slurm":
            run_on_slurm([folders[cell.name] for cell in waiting], root / "slurm", content.get("slurm", {}))
        elif waiting:
            run_locally([folders[cell.name] for cell in waiting], workers)
    results = [_finished(folders[cell.name]) for cell in cells]
    columns = _columns(cells)
    rows = [_row(cell, columns, folders[cell.name], result) for cell, result in zip(cells, results, strict=True)]
    summary = Sweep(
        folder=str(root),
        failed=sum(row["status"] == "failed" for row in rows),
        settings={"file": str(path), "content": content, "dry_run": dry_run},
        tables={"main": tabulate(rows)},
    )
    if not dry_run:
        summary.save(result_file(root))
        summary.export(root / "table.csv")
        report([summary, *filter(None, results)], root / "report.html")
    return summary
