"""Printing a result, and writing it to `--out`."""

import json
import os
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from srl_interp.support.errors import StorageError
from srl_interp.support.files import atomic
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
    with atomic(out / ".writable") as scratch:
        scratch.touch()
    (out / ".writable").unlink(missing_ok=True)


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
        if not is_run(out):  # a run has written its own
            result.save(result_file(out))
        result.export(out / "figure.html")
        if result.tables.keys() & {"examples", "sentences"}:
            result.export(out / "examples.csv")
        if "words" in result.tables:
            result.export(out / "words.csv", "words")
        say(f"Wrote the result and its figure to {out}", error=True)
