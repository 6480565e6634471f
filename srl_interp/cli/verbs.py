"""A command for each verb. Nothing here imports torch until a command runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import srl_interp
from srl_interp.options.declarations import declaration_of

from .output import Json, Out, check_out, emit
from .parameters import command_options, parse, with_options


def execute(function: Any, options: dict[str, Any], out: Path | None, as_json: bool) -> None:
    """Call a verb, print its result, and write it to `out`."""
    from srl_interp.studies.batch.calls import fold_options, takes

    if out and takes(function, "out"):
        options["out"] = out
    elif out:
        check_out(out)
    result = function(**fold_options(function, options))
    emit(result, None if out and out.is_file() else out, as_json)  # a verb may have taken `out` as its one file


def build_command(name: str) -> Callable[..., None]:
    """The command of the verb with this name."""
    options = command_options(verb := declaration_of(name))

    def command(*, out: Out = None, as_json: Json = False, **values: Any) -> None:
        execute(getattr(srl_interp, name), parse(options, values), out, as_json)

    command.__doc__ = verb.summary.replace("`", "")
    return with_options(command, options)
