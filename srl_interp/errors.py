"""The errors that a user can mend, the warnings that limit a result, and the checks that many verbs share."""

import difflib
import functools
import inspect
import numbers
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

_LIBRARY_MODULES = ("srl_interp.", "torch.", "functools", "contextlib")
"""What may stand on the stack between the user's line and a warning. The last three wrap our verbs."""
_MOST_CHOICES_SHOWN = 30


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


class UnknownOptionError(OptionError, TypeError):
    """A call names an option that its function does not have. Python's own error for that is a `TypeError`."""


class StorageError(SrlInterpError):
    """A result, a checkpoint or a run folder cannot be written or read."""


class SrlInterpWarning(UserWarning):
    """Something that limits how far a result can be trusted."""


def warn(message: str) -> None:
    """Raise a warning that points at the user's own line, however deep in the package it arises."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARY_MODULES):
        frame = frame.f_back
        level += 1
    warnings.warn(message, SrlInterpWarning, stacklevel=level)


def caveats(messages: Iterable[str]) -> tuple[str, ...]:
    """Raise each message once as a Python warning, and give them back for the result's `warnings`."""
    unique = tuple(dict.fromkeys(messages))
    for message in unique:
        warn(message)
    return unique


def skip_warnings(count: int, things: str, reason: str) -> tuple[str, ...]:
    """The warning that so many things were left out, or no warning if none were."""
    if count == 0:
        return ()
    if count == 1:
        return (f"One of the {things} was skipped: {reason}.",)
    return (f"{count} {things} were skipped: {reason}.",)


def suggest(value: object, known: Iterable[object]) -> str:
    """The end of an error message: the known name that is nearest to `value`, and the list of them."""
    names = [str(name) for name in known]
    listed = ", ".join(names[:_MOST_CHOICES_SHOWN])
    if len(names) > _MOST_CHOICES_SHOWN:
        listed += ", ..."

    nearest = difflib.get_close_matches(str(value), names, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}? Choose from: {listed}."
    return f"Choose from: {listed}."


def check_choice(name: str, value: object, known: Iterable[object]) -> None:
    """Refuse a value of the option `name` that is not among the known ones."""
    known = list(known)
    if value not in known:
        raise OptionError(f"Unknown {name} {value!r}. {suggest(value, known)}")


def refusing_unknown_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, but an unknown keyword gets an error that names the nearest known one."""
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return function  # it passes its keywords on, and checks them itself
    known = [parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]

    @functools.wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        for name in options:
            if name not in known:
                raise UnknownOptionError(f"{function.__name__} has no option {name!r}. {suggest(name, known)}")
        return function(*args, **options)

    return checked


def check_count(name: str, value: object, least: int = 1) -> int:
    """The value as an `int`, if it is a whole number of at least `least`. True and False are not numbers here."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def first_line(error: BaseException) -> str:
    """A library's error, cut down to what fits inside one of ours."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return lines[0][:200].rstrip(".")
