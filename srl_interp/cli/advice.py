"""Advice in the command line's own words: `folds=5` becomes `--folds 5`."""

import ast
import re
import shlex
from functools import cache

from srl_interp.options.declarations import declaration_of, list_verbs

_OPTION = re.compile(r"(?<![\w=-])([a-z_]+)=(\{[^{}]*\}|\([^()]*\)|'[^']*'|[\w-]+(?:\.[0-9]+)?|)")


@cache
def _option_names() -> set[str]:
    functions = (*list_verbs(), "load_data", "load_model", "load_stimuli")
    return {name for function in functions for name in declaration_of(function).options}


def _as_flag(match: re.Match[str]) -> str:
    name, written = match.groups()
    if name not in _option_names():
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
