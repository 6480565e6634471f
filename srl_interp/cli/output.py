"""What a command prints, and what it writes to `--out`.

The package's messages give their advice in Python, as in `folds=5`. Here that becomes the flag, `--folds 5`.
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
from typing import Any

import srl_interp
from srl_interp.errors import StorageError
from srl_interp.support.files import all_or_none, atomic, is_run, result_file
from srl_interp.support.text import printable
from srl_interp.sweeps.calls import declaration_of, list_verbs

_OPTION_IN_MESSAGE = re.compile(
    r"""
    (?<![\w=.-]) ([a-z_]+) =        # a name that begins a word
    ( \{[^{}]*\}                    # and a mapping,
    | \([^()]*\)                    # a tuple,
    | '[^']*'                       # a string,
    | [\w-]+ (?:\.[0-9]+)?          # a word or a number,
    |                               # or no value
    )
    """,
    re.VERBOSE,
)
_SIGN_OF_A_PATH = re.compile(r"[/\\]|\.[A-Za-z]")

_typed_values: list[str] = []
"""The values on the command line that hold a "=", and so could be taken for options."""
_held_warnings: list[str] = []


# Printing


def say(text: object, *, error: bool = False) -> None:
    """Print to stdout, or to stderr, with no control characters."""
    print(printable(text), file=sys.stderr if error else sys.stdout, flush=True)


def hold_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    """In place of `warnings.showwarning`, keep a warning until the end, since the result may print it too."""
    if str(message) not in _held_warnings:
        _held_warnings.append(str(message))


def say_warnings(already_shown: Collection[str] = ()) -> None:
    """Print the warnings that were held, and forget them."""
    for message in _held_warnings:
        if message not in already_shown:
            say(f"Warning: {as_flags(message)}", error=True)
    _held_warnings.clear()


def emit(result: Any, out: Path | None, as_json: bool) -> None:
    """Print what a verb returned, and write it to the folder `out` if there is one."""
    if os.environ.get("RANK", "0") != "0":  # under `accelerate launch`, one process speaks
        return
    if isinstance(result, str):  # the answer of `ask`
        say(json.dumps({"answer": result}) if as_json else result)
        return

    say_warnings(already_shown=result.warnings)
    if as_json:
        say(json.dumps(result.to_dict()))
    else:
        _print_result(result)

    if out:
        write_out(result, out)
        say(f"Wrote the result and its figure to {out}", error=True)


def _print_result(result: Any) -> None:
    warnings = tuple(as_flags(warning) for warning in result.warnings)
    say(replace(result, warnings=warnings))
    if hasattr(result, "coloured"):
        from rich.console import Console

        Console().print("", result.coloured(), sep="\n")


# Writing to --out


def check_out(out: Path) -> None:
    """Refuse a folder that the result cannot go to, before the work and not after it."""
    if out.suffix.lower() in (".csv", ".json", ".html") and not out.is_dir():
        raise StorageError(f"--out takes a folder, not {out.name}. It gets result.json, figure.html and examples.csv.")
    if is_run(out):
        raise StorageError(f"{out} holds a training run, whose result would be replaced. Choose another --out.")
    if any(out.glob("cells/*/cell.json")):
        raise StorageError(f"{out} holds a sweep, whose result would be replaced. Choose another --out.")

    trial = out / ".writable"
    with atomic(trial) as scratch:
        scratch.touch()
    trial.unlink(missing_ok=True)


def write_out(result: Any, out: Path) -> None:
    """Write all of a result's files or none. Those of the study that was there go, and the user's own stay."""
    try:
        earlier_files = _exported_files(srl_interp.load_result(result_file(out)))
    except StorageError:
        earlier_files = {}

    with all_or_none(out, obsolete=earlier_files) as scratch:
        if not is_run(out):  # a run has written its own
            result.save(result_file(scratch))
        for file, table in _exported_files(result).items():
            result.export(scratch / file, table)


def _exported_files(result: Any) -> dict[str, str | None]:
    """The files that stand beside a result's own, each with the name of its table, or None for the default."""
    files: dict[str, str | None] = {"figure.html": None}
    if "examples" in result.tables or "sentences" in result.tables:
        files["examples.csv"] = None
    if "words" in result.tables:
        files["words.csv"] = "words"
    return files


# Advice as flags


def as_flags(message: object) -> str:
    """A message with each option that it names written as its flag."""
    return _OPTION_IN_MESSAGE.sub(_as_flag, str(message))


def remember_typed(arguments: Iterable[str]) -> None:
    """Note the command line's own words, which stay as they are wherever a message repeats them."""
    _typed_values.clear()
    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        if "=" in value:
            _typed_values.append(value)


def _as_flag(match: re.Match[str]) -> str:
    name, written = match.groups()
    if name not in _option_names() or _is_in_a_path(match) or _was_typed(match):
        return match[0]

    try:
        value = ast.literal_eval(written)
    except (ValueError, SyntaxError):  # a bare word, or a tuple of them
        value = written.strip("()").replace(", ", ",")
    return _write_flag(name.replace("_", "-"), value)


def _write_flag(name: str, value: Any) -> str:
    """What one would type to give an option this value."""
    if value is True:
        return f"--{name}"
    if value is False:
        return f"--no-{name}"
    if isinstance(value, dict):
        pairs = [f"{key}={'null' if item is None else item}" for key, item in value.items()]
        return " ".join(f"--{name} {shlex.quote(pair)}" for pair in pairs)

    text = ",".join(str(item) for item in value) if isinstance(value, tuple) else str(value)
    if not text:
        return f"--{name}"
    return f"--{name} {shlex.quote(text)}"


@cache
def _option_names() -> set[str]:
    functions = (*list_verbs(), "load_data", "load_model", "load_stimuli")
    return {name for function in functions for name in declaration_of(function).options}


def _is_in_a_path(match: re.Match[str]) -> bool:
    """Whether this only looks like an option, and is part of a word such as runs/seed=1/my.csv."""
    start_of_word = re.split(r"\s", match.string[: match.start()])[-1]
    end_of_word = re.split(r"\s", match.string[match.end() :])[0]
    return bool(_SIGN_OF_A_PATH.search(start_of_word) or _SIGN_OF_A_PATH.search(end_of_word))


def _was_typed(match: re.Match[str]) -> bool:
    """Whether the name and its "=" lie within something that the user typed, and the message repeats."""
    for value in _typed_values:
        for place in re.finditer(re.escape(value), match.string):
            if place.start() <= match.start() and match.end(1) < place.end():
                return True
    return False
