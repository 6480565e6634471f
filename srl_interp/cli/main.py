"""The `srl-interp` command."""

import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

import srl_interp
from srl_interp.options.declarations import list_verbs
from srl_interp.support.errors import SrlInterpError

from . import batches, storage
from .advice import as_flags, remember_typed
from .output import hold_warning, say, say_warnings
from .verbs import build_command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_COMMANDS: dict[str, Callable[..., None]] = {
    **{name: build_command(name) for name in list_verbs()},
    "report": batches.report,
    "run": batches.run,
    "rerun": batches.rerun,
    "sweep": batches.sweep,
    "data": storage.data,
    "cache": storage.cache,
}
for _name, _command in _COMMANDS.items():  # without `short_help`, the list of commands cuts each summary short
    app.command(_name.replace("_", "-"), short_help=(_command.__doc__ or "").partition("\n")[0])(_command)


def _show_version(asked: bool) -> None:
    if asked:
        say(srl_interp.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it.")] = False,
) -> None:
    """Find where a language model keeps who did what to whom, and test whether that place matters."""


def main(args: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):  # a console that lacks Greek letters must not lose the result
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    remember_typed(sys.argv[1:] if args is None else args)
    with warnings.catch_warnings():
        warnings.showwarning = hold_warning
        try:
            app(args, prog_name="srl-interp")
        except SrlInterpError as error:
            say_warnings()
            say(f"Error: {as_flags(error)}", error=True)
            sys.exit(2)
        finally:
            say_warnings()
