"""Call a verb by its name, with options that come from a command line, a recipe or a sweep's cell.

A verb's signature and docstring are the only list of its options. They are parsed from its source and not imported, so
that `--help` does not wait for torch. For the same reason, what needs pandas is imported only where it is used.
"""

import ast
import importlib
import inspect
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import docstring_parser

from srl_interp import arguments, protocol
from srl_interp.arguments import ModelSource
from srl_interp.errors import OptionError, UnknownOptionError, check_choice, suggest
from srl_interp.protocol import Protocol, TargetName
from srl_interp.support.files import PathLike

if TYPE_CHECKING:
    from srl_interp.results.base import Result

Verb = Callable[..., Any]

TOML_VERSION = 1
"""The version of a recipe and of a sweep file."""

_PACKAGE = Path(__file__).parents[1]
_SUBJECTS = ("ablation.", "behaviour.", "patching.", "probing.", "protoroles.", "training.")
_NOT_VERBS = ("activations", "custom_gpt", "linear_cka", "load_ratings")
"""The public functions of those subjects that run no study."""
_VERBS_THAT_SCORE_STIMULI = ("ablate", "ablation_matrix", "circuit", "dose_curve", "patch")
_NEVER_BORROWED = ("source", "role")
"""A loader's `source` is the verb's `model` or `data`. A verb's `role` is the one studied, not that of `load_data`."""
_LAYOUT_OPTIONS = ("columns", "contrast", "sheet")
"""The loaders' options that say how a table of the user's is laid out."""
_STANDARD_TYPES: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "Literal": Literal,
    "Mapping": Mapping,
    "Sequence": Sequence,
}


# The verbs and their options


@dataclass(frozen=True)
class Option:
    """One parameter of a verb.

    Attributes:
        default: The source text of its default, or None if it has none.
        variadic: Whether it takes any number of positional arguments, as `*others` does.
    """

    name: str
    annotation: Any
    default: str | None
    help: str
    variadic: bool = False


@dataclass(frozen=True)
class Declaration:
    """What a verb does, in a line, and its options by name."""

    name: str
    summary: str
    options: Mapping[str, Option]


@cache
def public_modules() -> dict[str, str]:
    """Each public name's module, as the package's stub lists them."""
    modules = {}
    for statement in ast.parse((_PACKAGE / "__init__.pyi").read_bytes()).body:
        if isinstance(statement, ast.ImportFrom):
            for imported in statement.names:
                modules[imported.name] = statement.module or ""
    return modules


def list_verbs() -> list[str]:
    """The public functions that run one study."""
    return [
        name
        for name, module in public_modules().items()
        if module.startswith(_SUBJECTS) and name.islower() and name not in _NOT_VERBS
    ]


def find_verb(name: Any, place: object) -> Verb:
    """The verb that a file names. `place` says where, for the error."""
    known = [verb for verb in list_verbs() if verb != "ask"]  # `ask` gives a string, and no result to save
    wanted = str(name).replace("-", "_")
    if name is None:
        raise OptionError(f"{place}: no verb is named. {suggest(wanted, known)}")
    if wanted not in known:
        raise OptionError(f"{place}: unknown verb {name!r}. {suggest(wanted, known)}")
    return _public(wanted)


def _public(name: str) -> Any:
    return getattr(importlib.import_module("srl_interp"), name)


@cache
def declaration_of(name: str) -> Declaration:
    """Read a public function's declaration from its source."""
    path = _PACKAGE.joinpath(*public_modules()[name].split(".")).with_suffix(".py")
    statements = ast.parse(path.read_bytes()).body
    (function,) = (node for node in statements if isinstance(node, ast.FunctionDef) and node.name == name)

    docstring = docstring_parser.parse(ast.get_docstring(function) or "", docstring_parser.Style.GOOGLE)
    helps = {part.arg_name: " ".join((part.description or "").split()) for part in docstring.params}

    options = {}
    for parameter, default in _parameters_with_defaults(function.args):
        options[parameter.arg] = Option(
            name=parameter.arg,
            annotation=_type_of(parameter.annotation),
            default=ast.unparse(default) if default else None,
            help=helps[parameter.arg],
        )
    if rest := function.args.vararg:
        options[rest.arg] = Option(rest.arg, Sequence[Any], default="()", help=helps[f"*{rest.arg}"], variadic=True)
    return Declaration(name=name, summary=docstring.short_description or "", options=options)


def _parameters_with_defaults(signature: ast.arguments) -> list[tuple[ast.arg, ast.expr | None]]:
    """Each parameter with its default, or with None. Only the last of the positional ones have defaults."""
    required_count = len(signature.args) - len(signature.defaults)
    required = [(parameter, None) for parameter in signature.args[:required_count]]
    optional = zip(signature.args[required_count:], signature.defaults, strict=True)
    keyword_only = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    return [*required, *optional, *keyword_only]


def _type_of(node: ast.expr | None) -> Any:
    """The type that an annotation stands for."""
    match node:
        case ast.BinOp(left, ast.BitOr(), right):
            return _type_of(left) | _type_of(right)
        case ast.Subscript(generic, inside):
            return _type_of(generic)[_type_of(inside)]
        case ast.Tuple(parts):
            return tuple(_type_of(part) for part in parts)
        case ast.Constant(constant):
            return constant
        case ast.Name(name):
            return _named_type(name)
    return Any


def _named_type(name: str) -> Any:
    """A type that needs torch counts as `Any`: a file or a command can only give its value by a name or a path."""
    if name in _STANDARD_TYPES:
        return _STANDARD_TYPES[name]
    for module in (arguments, protocol):
        if hasattr(module, name):
            return getattr(module, name)
    return Any


def borrowed_options(verb: Declaration) -> dict[str, Option]:
    """The loaders' options that a command or a file may give beside the verb's own, such as `dtype` and `labels`.

    In Python one would pass a loaded model or corpus instead.
    """
    borrowed: dict[str, Option] = {}
    if "model" in verb.options and verb.options["model"].annotation == ModelSource:
        borrowed |= declaration_of("load_model").options
    if "protocol" in verb.options:  # the verbs that have a protocol are those that read a corpus
        borrowed |= declaration_of("load_data").options
    if verb.name in _VERBS_THAT_SCORE_STIMULI:
        borrowed["contrast"] = declaration_of("load_stimuli").options["contrast"]

    left_out = {*_NEVER_BORROWED, *verb.options}
    return {name: option for name, option in borrowed.items() if name not in left_out}


def _file_options(verb: Verb) -> dict[str, Option]:
    declaration = declaration_of(verb.__name__)
    return {**declaration.options, **borrowed_options(declaration)}


def takes_option(verb: Verb, name: str) -> bool:
    """Whether a file may give the verb this option, as its own or as one that it borrows."""
    return name in _file_options(verb)


# Checking a file's options


def check_options(verb: Verb, options: Mapping[str, Any], place: object) -> None:
    """Refuse an unknown key, a wrong value or a missing argument, before any work starts."""
    known = _file_options(verb)
    for key, value in options.items():
        if key not in known:
            raise UnknownOptionError(f"{place}: {verb.__name__} has no option {key!r}. {suggest(key, known)}")
        _check_type(known[key], value, place)

    try:
        _check_target_and_protocol(known, options)
    except OptionError as error:
        raise OptionError(f"{place}: {error}") from error

    for key, option in known.items():
        if option.default is None and key not in options:
            raise OptionError(f"{place}: {verb.__name__} needs {key!r}. Add a line that sets it.")


def _check_type(option: Option, value: Any, place: object) -> None:
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    adapter = TypeAdapter(option.annotation, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        adapter.validate_python(value, strict=True)
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise OptionError(f"{place}: {option.name} = {value!r:.60} is wrong. {problem}.") from error


def _check_target_and_protocol(known: Mapping[str, Option], options: Mapping[str, Any]) -> None:
    """Refuse an unknown kind of target or field of a protocol. The types of those options let any through."""
    if isinstance(options.get("target"), str):
        default = str(known["target"].default).strip("'")  # `patch` has a default that is no kind of target
        check_choice("target", options["target"], dict.fromkeys([default, *get_args(TargetName)]))
    if "protocol" in options:
        Protocol.named(options["protocol"])


# From a file's or a command's options to the verb's arguments


def prepare_arguments(verb: Verb, given: Mapping[str, Any]) -> dict[str, Any]:
    """The verb's own arguments. The borrowed options load its data and its model, and `change` goes to its protocol."""
    own = inspect.signature(verb).parameters
    options = dict(given)

    reading = _pop_borrowed(options, [*declaration_of("load_data").options, "contrast"], own)
    if reading:
        data = options.get("data", own["data"].default)
        options |= _load_tables(data, options.get("score_on"), reading)

    if "change" in options:
        preset = options.get("protocol", own["protocol"].default)
        options["protocol"] = {"name": preset, **options.pop("change")}

    if "revision" in options:
        options["model"] += f"@{options.pop('revision')}"
    loading = _pop_borrowed(options, declaration_of("load_model").options, own)
    if loading:
        options["model"] = _public("load_model")(options["model"], **loading)
    return options


def call_verb(verb: Verb, given: Mapping[str, Any]) -> Any:
    """Call a verb with a file's or a command's options. The list for a parameter such as `*others` is spread."""
    arguments = prepare_arguments(verb, given)
    parameters = inspect.signature(verb).parameters.values()
    for rest in parameters:
        if rest.kind is rest.VAR_POSITIONAL and rest.name in arguments:
            before = [
                arguments.pop(one.name, one.default) for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD
            ]
            return verb(*before, *arguments.pop(rest.name), **arguments)
    return verb(**arguments)


def _pop_borrowed(options: dict[str, Any], names: Iterable[str], own: Collection[str]) -> dict[str, Any]:
    """Take these names out of `options`, but for those that the verb has itself."""
    return {name: options.pop(name) for name in names if name in options and name not in own}


def _load_tables(data: Any, score_on: Any, reading: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments `data` and `score_on`, each loaded with those of the `reading` options that are meant for it."""
    from srl_interp.data.catalogue import SOURCES
    from srl_interp.data.stimuli.loading import load_either

    loaded = {"data": data}

    # Only a table of the user's has a layout. A contrast belongs to the stimuli that are scored.
    layout = {key: value for key, value in reading.items() if key in _LAYOUT_OPTIONS}
    if layout and score_on is not None and score_on not in SOURCES:
        loaded["score_on"] = load_either(score_on, **layout)
        data_is_named = data in ("auto", *SOURCES)
        not_for_data = _LAYOUT_OPTIONS if data_is_named else ("contrast",)
        reading = {key: value for key, value in reading.items() if key not in not_for_data}

    if reading:
        # `labels` without a corpus means QA-SRL, the one corpus that has several sets of them.
        source = "qasrl" if data == "auto" else data
        loaded["data"] = load_either(source, **reading)
    return loaded


# Recipes


def read_toml(path: PathLike) -> dict[str, Any]:
    """The content of a recipe or a sweep file, without its `version`."""
    from srl_interp.data.files import Document

    try:
        content = tomllib.loads(Document.open(Path(path).expanduser()).text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OptionError(f"{path} is not valid TOML: {error}.") from error

    version = content.pop("version", TOML_VERSION)
    if not isinstance(version, int):
        raise OptionError(f"{path}: version must be a whole number without quotes, as in version = {TOML_VERSION}.")
    if not 1 <= version <= TOML_VERSION:
        raise OptionError(
            f"{path} has format version {version!r}; this release reads {TOML_VERSION}. Upgrade srl-interp."
        )
    return content


def read_recipe(path: PathLike, overrides: Mapping[str, Any]) -> tuple[Verb, dict[str, Any]]:
    """A recipe's verb and its checked options."""
    options = {**read_toml(path), **overrides}
    verb = find_verb(options.pop("verb", None), path)
    check_options(verb, options, path)
    return verb, options


def run_recipe(path: PathLike, **overrides: Any) -> "Result":
    """Run the verb that a TOML file names, with that file's options.

    Args:
        path: The recipe: a line such as `verb = "pretrain"`, then options by name. Its paths are relative to the
            working directory.
        **overrides: Options that replace the file's.

    Returns:
        The verb's result.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("recipe.toml").write_text('verb = "circuit"\\nmodel = "pythia-70m"')
        >>> si.run_recipe("recipe.toml", data="minimal-pairs", limit=40).kind
        'circuit'
    """
    verb, options = read_recipe(path, overrides)
    return call_verb(verb, options)
