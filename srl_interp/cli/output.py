"""Advice in the command line's own words: `folds=5` becomes `--folds 5`.

Printing a result, and writing it to `--out`.
"""

import ast
import json
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

import srl_interp
from srl_interp.errors import StorageError
from srl_interp.support.files import all_or_none, atomic, is_run, result_file
from srl_interp.support.text import printable
from srl_interp.sweeps.calls import declaration_of, list_verbs

_OPTION = re.compile(r"(?<![\w=.-])([a-z_]+)=(\{[^{}]*\}|\([^()]*\)|'[^']*'|[\w-]+(?:\.[0-9]+)?|)")

_PATH = re.compile(r"[/\\]|\.[A-Za-z]")
_typed: list[str] = []


def remember_typed(arguments: Iterable[str]) -> None:
    """Note the command line's own words, which stay as they are wherever a message repeats them."""
    values = (argument.partition("=")[2] if argument.startswith("--") else argument for argument in arguments)
    _typed[:] = [value for value in values if "=" in value]


def _is_users_text(match: re.Match[str]) -> bool:
    """Whether this only looks like an option: the user typed it, or it is in a path such as runs/seed=1/my.csv."""
    message, (start, end) = match.string, match.span()
    before, after = re.split(r"\s", message[:start])[-1], re.split(r"\s", message[end:])[0]
    if _PATH.search(before) or _PATH.search(after):
        return True
    places = (place for value in _typed for place in re.finditer(re.escape(value), message))
    return any(place.start() <= start and match.end(1) < place.end() for place in places)


@cache
def _option_names() -> set[str]:
    functions = (*list_verbs(), "load_data", "load_model", "load_stimuli")
    return {name for function in functions for name in declaration_of(function).options}


def _as_flag(match: re.Match[str]) -> str:
    name, written = match.groups()
    if name not in _option_names() or _is_users_text(match):
        return match[0]
    flag = f"--{name.replace('_', '-')}"
    try:
        value = ast.literal_eval(written)
    except (ValueError, SyntaxError):
        value = written.strip("()").replace(", ", ",")
    if isinstance(value, bool):
        return flag if value else f"--no-{flag[2:]}"
    if isinstance(value, dict):
        pairs = (f"{key}={'null' if item is None else item}" for key, item in value.items())
        return " ".join(f"{flag} {shlex.quote(pair)}" for pair in pairs)
    value = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"{flag} {shlex.quote(value)}" if value else flag


def as_flags(message: object) -> str:
    """A message with each option that it names written as its flag."""
    return _OPTION.sub(_as_flag, str(message))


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
