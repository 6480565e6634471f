"""Run many studies in one call: `sweep` runs the grid in a TOML file, and `survey` runs every analysis of one model."""

import json
import os
import uuid
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from srl_interp.ablation.ablate import ablate
from srl_interp.ablation.circuit import circuit
from srl_interp.ablation.effects import ablation_matrix, dose_curve
from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset
from srl_interp.data.loading import load_data
from srl_interp.errors import (
    NoNeuronsError,
    OptionError,
    SrlInterpError,
    StorageError,
    caveats,
    check_choice,
    check_count,
    warn,
)
from srl_interp.models.loading import load_model
from srl_interp.patching.patch import patch
from srl_interp.probing.layers import probe_layers
from srl_interp.probing.neurons import find_neurons
from srl_interp.protocol import Executor, Protocol, Split
from srl_interp.results.base import Result, load_result
from srl_interp.results.provenance import named_revision, versions
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import counted
from srl_interp.scoring.questions import resolve_corpus
from srl_interp.support.files import PathLike, result_file
from srl_interp.support.values import digest
from srl_interp.sweeps.calls import read_toml
from srl_interp.sweeps.cells import Cell, InputHashes, changed_inputs, check_inputs, error_file, list_cells
from srl_interp.sweeps.executors import run_locally, run_on_slurm
from srl_interp.sweeps.report import Sweep, report

OUTDATED = "outdated"
"""The folder, within a sweep's, for the cells whose files have changed since they began."""

_RUN_AGAIN = "Delete those cells' folders, or choose another out folder, to run them again."
_COMPARED_ALONG = ("model", "a", "role", "seed")
"""Cells that differ only in these options are meant to be compared, and so need the same protocol and data."""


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
    cells = list_cells(content, path)
    root = _choose_folder(content, path, out)
    run_folders = _choose_executor(content, path, executor, root)

    if dry_run:
        outdated = _find_outdated(cells, root, InputHashes(root))
        check_inputs(_unfinished(cells, root), root, path)
    else:
        outdated = {}
        for stage in sorted({cell.stage for cell in cells}):
            outdated |= _run_stage([cell for cell in cells if cell.stage == stage], root, run_folders)

    results = {}
    for cell in cells:
        result = _saved_result(cell, root)
        will_run_again = dry_run and cell.name in outdated
        if result and not will_run_again:
            results[cell.name] = result

    columns = _option_columns(cells)
    rows = [_table_row(cell, columns, root, results.get(cell.name)) for cell in cells]
    messages = [
        *_outdated_warnings(outdated, root, dry_run),
        *_changed_corpus_warnings(results.values()),
        *_changed_weights_warnings(results.values()),
        *_mismatch_warnings(cells, results),
        *_release_warnings(results.values(), unfinished_count=len(cells) - len(results)),
    ]
    summary = Sweep(
        folder=str(root),
        failed=sum(row["status"] == "failed" for row in rows),
        settings={
            "file": str(path),
            "content": content,
            "dry_run": dry_run,
            "options_varied": [column for column in columns if column != "model"],
        },
        warnings=caveats(messages),
        tables={"main": tabulate(rows)},
    )

    if not dry_run:
        summary.save(result_file(root))
        summary.export(root / "table.csv")
        report([summary, *results.values()], root / "report.html")
    return summary


def survey(
    model: ModelSource,
    *,
    roles: Sequence[str] = ("Agent",),
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    split: Split = "dev",
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> list[Result]:
    """Run the whole study of one model: `ablate`, `dose_curve` and `circuit` for each role, and the other analyses.

    An analysis that finds no neurons, or that the model's family does not support, is left out with a warning.
    Finished steps come from the cache, so an interrupted survey loses little.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        roles: The roles to study.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
        protocol: How roles are probed, ablated and judged: a preset's name, or a `Protocol`.
        split: The scored split. Keep the test split for confirming a finding.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        The results, which `report` takes.

    Examples:
        >>> si.survey("pythia-70m", data="minimal-pairs", limit=40)[-1].kind
        'patching'
    """
    preset = Protocol.named(protocol)
    corpus = resolve_corpus(data, preset)
    if isinstance(roles, str):
        roles = [roles]
    roles = [corpus.find_role(role) for role in roles]
    loaded = load_model(model)

    # `find_neurons` scores nothing, and takes a split only if the protocol selects on the scored one.
    neuron_split: Split = "dev" if preset.select_on == "train" else split
    analyses: list[Callable[..., Result]] = [
        *(partial(ablate, role=role, split=split, lm_loss=loaded.has_language_head) for role in roles),
        partial(probe_layers, split=split),
        partial(find_neurons, split=neuron_split),
        partial(ablation_matrix, split=split),
        *(partial(dose_curve, role=role, split=split) for role in roles),
    ]
    left_out = []
    if "components" in loaded.family.capabilities:
        analyses += [partial(circuit, role=role, split=split) for role in roles]
    else:
        left_out.append(f"circuit is left out: the architecture {loaded.family.name!r} supports only neurons.")

    results = []
    for analysis in analyses:
        try:
            results.append(analysis(loaded, data=corpus, protocol=protocol, limit=limit, seed=seed, cache=cache))
        except NoNeuronsError as error:
            left_out.append(f"An analysis is left out. {error}")

    # Activation patching needs pairs of sentences, which most corpora lack.
    results.append(
        patch(loaded, data="minimal-pairs", protocol=protocol, split=split, limit=limit, seed=seed, cache=cache)
    )

    for message in left_out:
        warn(message)
    results[0] = replace(results[0], warnings=(*results[0].warnings, *left_out))
    return results


# Running the cells


def _choose_folder(content: Mapping[str, Any], path: PathLike, out: PathLike | None) -> Path:
    if not isinstance(content.get("out", ""), str):
        raise OptionError(f'{path}: out must be a path in quotes, such as out = "runs/mine".')
    folder = out or content.get("out") or Path("runs", Path(path).stem)
    return Path(folder).expanduser()


def _choose_executor(
    content: Mapping[str, Any], path: PathLike, executor: Executor | None, root: Path
) -> Callable[[Sequence[Path]], None]:
    """The function that runs the cells in some folders, and returns when all have ended."""
    executor = executor or content.get("executor", "local")
    check_choice("executor", executor, ("local", "slurm"))
    workers = check_count("workers", content["workers"]) if "workers" in content else None
    slurm = content.get("slurm", {})
    if not isinstance(slurm, dict):
        raise OptionError(f"{path}: slurm must be a table. Write its parameters under a line [slurm].")

    if executor == "slurm":
        return partial(run_on_slurm, logs=root / "slurm", parameters=slurm)
    return partial(run_locally, workers=workers)


def _run_stage(
    cells: Sequence[Cell], root: Path, run_folders: Callable[[Sequence[Path]], None]
) -> dict[str, list[str]]:
    """Run those of a stage's cells that are unfinished or outdated. Returns what `_find_outdated` found."""
    hashes = InputHashes(root)  # taken now, since the stage before may have written this one's models
    outdated = _find_outdated(cells, root, hashes)
    for cell in cells:
        if cell.name in outdated:
            _set_aside(cell, root)

    folders = []
    for cell in _unfinished(cells, root):
        folder = _folder_of(cell, root)
        unreadable = result_file(folder)
        if unreadable.exists():  # a worker would take it for a sign that the cell is finished
            unreadable.replace(unreadable.with_suffix(".unreadable"))
        cell.write(folder, hashes.of(cell))
        folders.append(folder)

    if folders:
        run_folders(folders)
    return outdated


def _folder_of(cell: Cell, root: Path) -> Path:
    return root / "cells" / cell.name


def _saved_result(cell: Cell, root: Path) -> Result | None:
    """The cell's result, or None if it has none that can be read."""
    try:
        return load_result(result_file(_folder_of(cell, root)))
    except StorageError:
        return None


def _unfinished(cells: Sequence[Cell], root: Path) -> list[Cell]:
    return [cell for cell in cells if _saved_result(cell, root) is None]


def _find_outdated(cells: Sequence[Cell], root: Path, hashes: InputHashes) -> dict[str, list[str]]:
    """The name of each cell that began before one of its files changed, with those files."""
    outdated = {}
    for cell in cells:
        folder = _folder_of(cell, root)
        if not folder.exists():
            continue
        changed = changed_inputs(folder, hashes.of(cell))
        if changed:
            outdated[cell.name] = changed
    return outdated


def _set_aside(cell: Cell, root: Path) -> None:
    """Keep an outdated cell's files, which may have taken days, where no table or report reads them."""
    folder = _folder_of(cell, root)
    try:
        (root / OUTDATED).mkdir(exist_ok=True)
        folder.rename(root / OUTDATED / f"{cell.name}-{uuid.uuid4().hex[:8]}")
    except OSError as error:
        raise StorageError(f"Cannot move the outdated cell {folder}: {error.strerror}. Delete it.") from error


# The table


def _option_columns(cells: Sequence[Cell]) -> list[str]:
    """The axes, and every other option that tells two cells of one verb apart."""
    columns = ["model", "role", "protocol", "seed"]
    first_of_verb: dict[str, Mapping[str, Any]] = {}
    for cell in cells:
        first = first_of_verb.setdefault(cell.verb, cell.options)
        for key in (*cell.options, *first):
            if key not in columns and cell.options.get(key) != first.get(key):
                columns.append(key)
    return columns


def _table_row(cell: Cell, columns: Sequence[str], root: Path, result: Result | None) -> dict[str, Any]:
    """A cell's state, its options and its headline figures."""
    error_path = error_file(_folder_of(cell, root))
    error = None
    if result:
        status = "done"
    elif error_path.exists():
        status = "failed"
        error = error_path.read_text("utf-8")
    else:
        status = "pending"

    row: dict[str, Any] = {"cell": cell.name, "status": status, "verb": cell.verb}
    for key in columns:
        value = cell.options.get(key)
        row[key] = json.dumps(value) if isinstance(value, dict | list) else value

    if result:
        row["protocol"] = row["protocol"] or _recorded(result, "protocol").get("name")
        row |= _headline_figures(result)
    row["error"] = error
    return row


def _headline_figures(result: Result) -> dict[str, Any]:
    """A result's numbers, and what the figures need to know of its model and its data."""
    figures: dict[str, Any] = {}
    for field in fields(result):
        value = getattr(result, field.name)
        if isinstance(value, int | float):
            figures[field.name] = value

    interval = getattr(result, "interval", None)
    if interval:
        figures["low"], figures["high"] = interval
    figures.update(getattr(result, "metrics", {}))
    figures.update(result.measured())

    model = _recorded(result, "model")
    figures["family"] = model.get("family")
    figures["parameters"] = model.get("parameters")
    figures["revision"] = named_revision(model)
    figures["data_hash"] = _recorded(result, "data").get("hash")
    return figures


def _recorded(result: Result, key: str) -> Mapping[str, Any]:
    """What a result's settings say of its model, its data or the like. It is empty if the verb has none."""
    return result.settings.get(key) or {}


# Warnings that the cells may not belong together


def _outdated_warnings(outdated: Mapping[str, Sequence[str]], root: Path, dry_run: bool) -> list[str]:
    if not outdated:
        return []
    files = dict.fromkeys(name for names in outdated.values() for name in names)
    cause = f"Since {counted(len(outdated), 'cell')} began, {', '.join(files)} changed."
    if dry_run:
        return [f"{cause} The sweep will repeat that work."]
    return [f"{cause} That work was repeated, and the earlier files are in {root / OUTDATED}."]


def _changed_corpus_warnings(results: Iterable[Result]) -> Iterator[str]:
    """Name a corpus file that has changed under cells that were kept, because their folders hold no hash of it."""
    uses = defaultdict(list)
    for result in results:
        for key in ("data", "score_on"):
            about = _recorded(result, key)
            if about:
                uses[about["name"], about.get("labels"), json.dumps(about.get("reading"))].append(about)

    for (name, _, _), recorded in uses.items():
        present = _present_hashes(recorded[0])
        if present is None:
            continue
        _, columns_hash = present
        stale = [about for about in recorded if (about["hash"], about.get("columns_hash", columns_hash)) != present]
        if stale:
            cause = f"{name} has changed since {len(stale)} of the {len(recorded)} cells that use it were run."
            yield f"{cause} {_RUN_AGAIN}"


def _present_hashes(about: Mapping[str, Any]) -> tuple[str, str] | None:
    """The hashes that a result's corpus has now, of its questions and of its other columns, if it is a file."""
    is_corpus = "labels" in about
    if not is_corpus or not os.path.exists(about["name"]):
        return None

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the cells have already warned of skipped rows
            corpus = load_data(about["name"], **about.get("reading", {}))
    except SrlInterpError:
        return "unreadable", ""

    if corpus.labels != about["labels"]:
        return None
    return corpus.hash, corpus.columns_hash


def _changed_weights_warnings(results: Iterable[Result]) -> Iterator[str]:
    """Name a model whose weights differ between cells. One on the hub can change without making its cells run again."""
    fingerprints = defaultdict(set)
    for result in results:
        model = _recorded(result, "model")
        if "backend" in model:  # a model that was trained has a fingerprint of another kind
            loaded_as = (model["name"], model.get("branch"), model.get("dtype"), model.get("device"))
            fingerprints[loaded_as].add(model["fingerprint"])

    for (name, *_), seen in fingerprints.items():
        if len(seen) > 1:
            yield f"The cells of {name} come from {len(seen)} versions of its weights. {_RUN_AGAIN}"


def _mismatch_warnings(cells: Sequence[Cell], results: Mapping[str, Result]) -> Iterator[str]:
    """Say where cells that were given the same options ran under different protocols, or on different data.

    That happens when a default has changed between the release that began the sweep and the one that went on with it.
    """
    groups = defaultdict(list)
    for cell in cells:
        if cell.name in results:
            shared = {key: value for key, value in cell.options.items() if key not in _COMPARED_ALONG}
            groups[cell.verb, digest(shared)].append(results[cell.name])

    for (verb, _), group in groups.items():
        for key, how in (
            ("protocol", "under different protocols"),
            ("data", "on different data"),
            ("score_on", "with different data as score_on"),
        ):
            differences = _list_differences([_recorded(result, key) for result in group])
            if differences:
                yield f"The cells of {verb} were run {how}, so they cannot be compared: {'; '.join(differences)}."


def _list_differences(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """A phrase for each field in which the records differ, such as "controls is 5 in 1 cell and 20 in 3 cells"."""
    phrases = {}
    for field in dict.fromkeys(field for record in records for field in record):
        counts = Counter(repr(record[field]) for record in records if field in record)
        if len(counts) > 1:
            values = " and ".join(f"{value} in {counted(count, 'cell')}" for value, count in counts.items())
            phrases[field] = f"{field} is {values}"

    if "name" in phrases:  # the other fields then differ as a matter of course
        return [f"the {phrases['name']}"]
    return list(phrases.values())


def _release_warnings(results: Iterable[Result], unfinished_count: int) -> list[str]:
    """Say which release ran how many cells, and with what, if the whole sweep does not come from one."""
    by_release = defaultdict(list)
    for result in results:
        release = _recorded(result, "versions").get("srl-interp")
        if release:
            by_release[release].append(result)

    this_release = versions()["srl-interp"]
    releases = set(by_release)
    if unfinished_count:
        releases.add(this_release)
    if len(releases) < 2:
        return []

    sentences = ["This sweep spans several releases, whose defaults and numbers can differ."]
    for release, own in by_release.items():
        sentences.append(f"Release {release} ran {counted(len(own), 'cell')}{_describe_conditions(own)}.")
    if unfinished_count:
        sentences.append(f"Release {this_release} will run {counted(unfinished_count, 'cell')} with its own defaults.")
    sentences.append("To run all of them alike, delete the earlier cells' folders, or choose another out folder.")
    return [" ".join(sentences)]


def _describe_conditions(results: Sequence[Result]) -> str:
    """The protocols and the data of some results, as in " under the protocol standard on qasrl"."""
    text = ""
    for key, opening in (("protocol", "under the protocol"), ("data", "on")):
        names = dict.fromkeys(_recorded(result, key)["name"] for result in results if _recorded(result, key))
        if names:
            text += f" {opening} {' or '.join(names)}"
    return text
