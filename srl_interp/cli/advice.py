"""Advice in the command line's own words: `folds=5` becomes `--folds 5`."""

import ast
import re
import shlex
from collections.abc import Iterable
from functools import cache

from srl_interp.options.declarations import declaration_of, list_verbs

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
