"""Printing a result, and writing it to `--out`."""

import json
import os
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import srl_interp
from srl_interp.support.errors import StorageError
from srl_interp.support.files import all_or_none, atomic
from srl_interp.support.folders import is_run, result_file
from srl_interp.support.text import printable

from .advice import as_flags

Out = Annotated[Path | None, typer.Option(help="A folder for the result and its figure.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_HELD: dict[str, None] = {}


def say(text: object, *, error: bool = False) -> None:
    print(printable(text), file=sys.stderr if error else sys.stdout, flush=True)


def hold_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    """Keep a Python warning until the end, since the result may print it too."""
    _HELD[str(message)] = None


def say_warnings(but: Collection[str] = ()) -> None:
    """Print each warning that was held, once, but for those that a printed result has."""
    for message in list(_HELD):
        if message not in but:
            say(f"Warning: {as_flags(message)}", error=True)
    _HELD.clear()


def check_out(out: Path) -> None:
    """Fail before the work, not after it."""
    if out.suffix.lower() in (".csv", ".json", ".html") and not out.is_dir():
        raise StorageError(f"--out takes a folder, not {out.name}. It gets result.json, figure.html and examples.csv.")
    if is_run(out):
        raise StorageError(f"{out} holds a training run, whose result would be replaced. Choose another --out.")
    if any(out.glob("cells/*/cell.json")):
        raise StorageError(f"{out} holds a sweep, whose result would be replaced. Choose another --out.")
    with atomic(out / ".writable") as scratch:
        scratch.touch()
    (out / ".writable").unlink(missing_ok=True)


def _exports(result: Any) -> dict[str, str | None]:
    """The files that stand beside a result's own, each with the name of its table."""
    files: dict[str, str | None] = {"figure.html": None}
    if result.tables.keys() & {"examples", "sentences"}:
        files["examples.csv"] = None
    if "words" in result.tables:
        files["words.csv"] = "words"
    return files


def write_out(result: Any, out: Path) -> None:
    """Write all of a result's files or none. Those of the study that was there go, and the user's own stay."""
    try:
        obsolete = _exports(srl_interp.load_result(result_file(out)))
    except StorageError:
        obsolete = {}
    with all_or_none(out, obsolete) as scratch:
        if not is_run(out):  # a run has written its own
            result.save(result_file(scratch))
        for file, table in _exports(result).items():
            result.export(scratch / file, table)


def emit(result: Any, out: Path | None, as_json: bool) -> None:
    if os.environ.get("RANK", "0") != "0":  # under `accelerate launch`, one process speaks
        return
    if isinstance(result, str):
        say(json.dumps({"answer": result}) if as_json else result)
        return
    say_warnings(but=result.warnings)
    say(json.dumps(result.to_dict()) if as_json else replace(result, warnings=tuple(map(as_flags, result.warnings))))
    if not as_json and hasattr(result, "coloured"):
        from rich.console import Console

        Console().print("", result.coloured(), sep="\n")
    if out:
        write_out(result, out)
        say(f"Wrote the result and its figure to {out}", error=True)
