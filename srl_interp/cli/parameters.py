"""A verb's declared options as the parameters of a command."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

from srl_interp.options.declarations import Declaration, Option, borrowed_options
from srl_interp.options.parsing import FromText, number_or_word, parse_numbers, parse_pairs, parse_words

_POSITIONAL = ("model", "a", "b", "sentence", "question", "stimuli")
_CHANGE = Option("change", Mapping[str, Any], None, "Change a field of the protocol, as in metric=subwords.")


def command_options(verb: Declaration) -> dict[str, Option]:
    """The verb's own options, those that it borrows, and `--change`. Every command declares `--out` itself."""
    options = {**verb.options, **borrowed_options(verb), **({"change": _CHANGE} if "protocol" in verb.options else {})}
    return {name: option for name, option in options.items() if name != "out"}


def _choices(members: Sequence[Any]) -> str:
    words = [word for member in members if get_origin(member) is Literal for word in get_args(member)]
    return f"Choose from: {', '.join(['a number'] * (int in members) + words)}." if words else ""


def _reading(annotation: Any) -> tuple[Any, FromText]:
    """The type that typer reads for an annotation, and what turns that into the option's value."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = [member for member in (get_args(annotation) if is_union else [annotation]) if member is not NoneType]
    first = members[0]
    if special := next((part for part in getattr(first, "__metadata__", ()) if isinstance(part, FromText)), None):
        return list[str] if special.repeats else str, special
    if first is bool or (first in (int, float) and len(members) == 1):
        return first, FromText(first)
    if get_origin(first) is Mapping:
        return list[str], FromText(parse_pairs, "Write KEY=VALUE. Repeatable.")
    if get_origin(first) is Sequence:
        parse = parse_numbers if get_args(first)[0] in (int, float) else parse_words
        return list[str], FromText(parse, f"Split by commas. {_choices(get_args(first))}")
    return str, FromText(number_or_word if first is int else str, _choices(members))


def _parameter(option: Option) -> inspect.Parameter:
    """None stands for the verb's own default, so that the command passes on only what was given."""
    kind, reading = _reading(option.annotation)
    literal = option.default is not None and option.default != "None" and not option.default.isidentifier()
    default = f"Default: {option.default}." if literal or option.default in ("True", "False") else ""
    positional = option.name in _POSITIONAL
    required = positional and option.default != "None"
    text = " ".join(filter(None, (option.help.replace("`", ""), reading.hint, default)))
    style = (typer.Argument if positional else typer.Option)(help=text, show_default=False)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if required else None,
        annotation=Annotated[kind if required else kind | None, style],
    )


def parse(options: Mapping[str, Option], values: Mapping[str, Any]) -> dict[str, Any]:
    """The verb's arguments, from the values that the command was given."""
    given = {name: value for name, value in values.items() if value is not None and value != []}
    return {name: _reading(options[name].annotation)[1].parse(value) for name, value in given.items()}


def with_options(command: Callable[..., None], options: Mapping[str, Option]) -> Callable[..., None]:
    """Declare these options on a command that takes them as `**values`, before the command's own."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is p.KEYWORD_ONLY]
    parameters = [*map(_parameter, options.values()), *own]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
