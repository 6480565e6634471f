"""Errors that a user can mend, and the checks that raise them."""

import difflib
import numbers
import sys
import warnings
from collections.abc import Iterable


class SrlInterpError(Exception):
    """A problem that the user can mend. The message names the cause and the cure."""


class DataError(SrlInterpError):
    """A corpus, a label table or a text file cannot be read or used."""


class NoNeuronsError(DataError):
    """Selection found no neuron for a role."""


class ModelError(SrlInterpError):
    """A model or its tokenizer cannot be loaded or analysed."""


class OptionError(SrlInterpError):
    """An option has a value that the call cannot use."""


class StorageError(SrlInterpError):
    """A result, a checkpoint or a run folder cannot be written or read."""


class SrlInterpWarning(UserWarning):
    """Something that limits how far a result can be trusted."""


def warn(message: str) -> None:
    """Warn at the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("srl_interp.", "torch.", "functools", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SrlInterpWarning, stacklevel=level)


def caveats(messages: Iterable[str]) -> tuple[str, ...]:
    """Raise each as a Python warning, and give them back for the result."""
    unique = tuple(dict.fromkeys(messages))
    for message in unique:
        warn(message)
    return unique


def skip_warnings(count: int, things: str, reason: str) -> tuple[str, ...]:
    """The warning that so many things were left out, or none if none were."""
    which = f"One of the {things} was" if count == 1 else f"{count} {things} were"
    return (f"{which} skipped: {reason}.",) if count else ()


def suggest(value: object, known: Iterable[object]) -> str:
    """The end of an error message: the nearest known name, and the list of them."""
    names = [str(name) for name in known]
    near = difflib.get_close_matches(str(value), names, n=1)
    hint = f"Did you mean {near[0]!r}? " if near else ""
    return f"{hint}Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."


def check_choice(name: str, value: object, known: Iterable[object]) -> None:
    known = list(known)
    if value not in known:
        raise OptionError(f"Unknown {name} {value!r}. {suggest(value, known)}")


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def first_line(error: BaseException) -> str:
    """A library's error, cut down to what fits inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__
