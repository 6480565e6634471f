"""A sweep's table, and doubts about whether its cells belong together."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from srl_interp.data.questions.loading import load_data
from srl_interp.results.base import Result
from srl_interp.results.provenance import named_revision
from srl_interp.support.errors import SrlInterpError

from .cells import Cell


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
