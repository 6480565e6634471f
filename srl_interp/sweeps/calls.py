"""Each verb's options, read from its signature and docstring.

The source is parsed, not imported, so that `--help` does not wait for torch.

Calling a verb by name, with its options as files and the command line give them.

Recipes: a verb and its options in a TOML file.
"""

import ast
import importlib
import inspect
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

import docstring_parser
from pydantic import ConfigDict, TypeAdapter, ValidationError

from srl_interp import arguments, protocol
from srl_interp.arguments import ModelSource
from srl_interp.data.catalogue import SOURCES
from srl_interp.data.files import Document
from srl_interp.data.stimuli.loading import load_either
from srl_interp.errors import OptionError, check_choice, suggest
from srl_interp.protocol import Protocol, TargetName
from srl_interp.results.base import Result
from srl_interp.support.files import PathLike

_PACKAGE = Path(__file__).parents[1]
_NAMES = {**vars(protocol), **vars(arguments), "Literal": Literal, "Mapping": Mapping, "Sequence": Sequence}
_NAMES |= {kind.__name__: kind for kind in (str, int, float, bool)}
_SCORE_STIMULI = ("ablate", "ablation_matrix", "circuit", "dose_curve", "patch")
_NOT_LENT = ("source", "role")
"""A verb's `role` is the one studied, so that of `load_data` is never offered beside it."""


@dataclass(frozen=True)
class Option:
    """One parameter of a verb. `default` is its source text, or None if it has none."""

    name: str
    annotation: Any
    default: str | None
    help: str


@dataclass(frozen=True)
class Declaration:
    """What a verb does, in a line, and its options by name."""

    name: str
    summary: str
    options: Mapping[str, Option]


def _type_of(node: ast.expr) -> Any:
    """The type that an annotation names. One that is defined next to torch is given by name or path, so is `Any`."""
    match node:
        case ast.BinOp(left, ast.BitOr(), right):
            return _type_of(left) | _type_of(right)
        case ast.Subscript(value, inside):
            return _type_of(value)[_type_of(inside)]
        case ast.Tuple(parts):
            return tuple(map(_type_of, parts))
        case ast.Constant(constant):
            return constant
    return _NAMES.get(ast.unparse(node), Any)


@cache
def public_modules() -> dict[str, str]:
    """Each public name's module, as the package's stub lists them."""
    imports = ast.parse((_PACKAGE / "__init__.pyi").read_bytes()).body
    return {name.name: node.module or "" for node in imports if isinstance(node, ast.ImportFrom) for name in node.names}


def list_verbs() -> list[str]:
    """The public functions that run one study."""
    subjects = ("ablation.", "behaviour.", "patching.", "probing.", "protoroles.", "training.")
    functions = [name for name, module in public_modules().items() if module.startswith(subjects) and name.islower()]
    return [name for name in functions if name not in ("activations", "custom_gpt", "linear_cka", "load_ratings")]


@cache
def declaration_of(name: str) -> Declaration:
    """Read a public function's declaration from its source."""
    source = _PACKAGE.joinpath(*public_modules()[name].split(".")).with_suffix(".py").read_bytes()
    (function,) = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef) and node.name == name)
    docstring = docstring_parser.parse(ast.get_docstring(function) or "", docstring_parser.Style.GOOGLE)
    helps = {part.arg_name: " ".join((part.description or "").split()) for part in docstring.params}
    arguments, options = function.args, {}
    defaults = [*[None] * (len(arguments.args) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
    for argument, default in zip([*arguments.args, *arguments.kwonlyargs], defaults, strict=True):
        assert argument.annotation is not None
        text = ast.unparse(default) if default else None
        options[argument.arg] = Option(argument.arg, _type_of(argument.annotation), text, helps[argument.arg])
    return Declaration(name, docstring.short_description or "", options)


def borrowed_options(verb: Declaration) -> dict[str, Option]:
    """The options of `load_model` and `load_data` that a command or a recipe may give along with this verb's own."""
    borrowed: dict[str, Option] = {}
    if "model" in verb.options and verb.options["model"].annotation == ModelSource:
        borrowed |= declaration_of("load_model").options
    if "protocol" in verb.options:
        borrowed |= declaration_of("load_data").options
    if verb.name in _SCORE_STIMULI:
        borrowed["contrast"] = declaration_of("load_stimuli").options["contrast"]
    return {name: option for name, option in borrowed.items() if name not in (*_NOT_LENT, *verb.options)}


def _public(name: str) -> Any:
    return getattr(importlib.import_module("srl_interp"), name)


def find_verb(name: Any, place: object) -> Any:
    """The verb that a file names. `place` says where, for the error."""
    verb, known = str(name).replace("-", "_"), [verb for verb in list_verbs() if verb != "ask"]  # it gives no result
    if verb not in known:
        raise OptionError(f"{place}: {'no verb' if name is None else f'unknown verb {name!r}'}. {suggest(verb, known)}")
    return _public(verb)


def _options(verb: Any) -> dict[str, Option]:
    declared = declaration_of(verb.__name__)
    return {**declared.options, **borrowed_options(declared)}


def takes(verb: Any, option: str) -> bool:
    """Whether a file may give the verb this option: its own, or one that `fold_options` takes off it."""
    return option in _options(verb)


def _check_names(known: Mapping[str, Option], options: Mapping[str, Any], place: object) -> None:
    """Refuse an unknown kind of target or field of a protocol. The types of those options let any through."""
    try:
        if isinstance(options.get("target"), str):
            default = str(known["target"].default).strip("'")
            check_choice("target", options["target"], list(dict.fromkeys((default, *get_args(TargetName)))))
        if "protocol" in options:
            Protocol.named(options["protocol"])
    except OptionError as error:
        raise OptionError(f"{place}: {error}") from error


def check_options(verb: Any, options: Mapping[str, Any], place: object) -> None:
    """Refuse an unknown key, a value of the wrong type or a missing argument, before any work starts."""
    known = _options(verb)
    for key, value in options.items():
        if key not in known:
            raise OptionError(f"{place}: {verb.__name__} has no option {key!r}. {suggest(key, known)}")
        try:
            adapter = TypeAdapter(known[key].annotation, config=ConfigDict(arbitrary_types_allowed=True))
            adapter.validate_python(value, strict=True)
        except ValidationError as error:
            raise OptionError(f"{place}: {key} = {value!r:.60} is wrong. {error.errors()[0]['msg']}.") from error
    _check_names(known, options, place)
    for key, option in known.items():
        if option.default is None and key not in options:
            raise OptionError(f"{place}: {verb.__name__} needs {key!r}. Add a line that sets it.")


def fold_options(verb: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Fold the options that belong to `load_data`, `load_model` and `Protocol` into the verb's own."""
    options, own = dict(given), inspect.signature(verb).parameters

    def take(loader: str) -> dict[str, Any]:
        names = declaration_of(loader).options
        return {name: options.pop(name) for name in names if name in options and name not in own}

    stimuli = {"contrast": options.pop("contrast")} if "contrast" in options and "contrast" not in own else {}
    if reading := take("load_data") | stimuli:
        data = options.get("data", own["data"].default)
        # Only a table of the user's has columns to map. If the data is a named corpus, that is the one to be scored.
        layout = {key: reading[key] for key in ("columns", "contrast", "sheet") if key in reading}
        if layout and "score_on" in options and options["score_on"] not in SOURCES:
            options["score_on"] = load_either(options["score_on"], **layout)
            spent = layout if data in ("auto", *SOURCES) else stimuli
            reading = {key: value for key, value in reading.items() if key not in spent}
        options["data"] = load_either("qasrl" if data == "auto" else data, **reading) if reading else data
    if "change" in options:
        options["protocol"] = {"name": options.get("protocol", own["protocol"].default), **options.pop("change")}
    if "revision" in options:
        options["model"] += f"@{options.pop('revision')}"
    if loading := take("load_model"):
        options["model"] = _public("load_model")(options["model"], **loading)
    return options


VERSION = 1


def read_toml(path: PathLike) -> dict[str, Any]:
    """A recipe or sweep file, without its `version`, which is 1 unless it says otherwise."""
    try:
        content = tomllib.loads(Document.open(Path(path).expanduser()).text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OptionError(f"{path} is not valid TOML: {error}.") from error
    version = content.pop("version", VERSION)
    if not isinstance(version, int):
        raise OptionError(f"{path}: version must be a whole number without quotes, as in version = {VERSION}.")
    if not 1 <= version <= VERSION:
        raise OptionError(f"{path} has format version {version!r}; this release reads {VERSION}. Upgrade srl-interp.")
    return content


def read_recipe(path: PathLike, overrides: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    options = {**read_toml(path), **overrides}
    verb = find_verb(options.pop("verb", None), path)
    check_options(verb, options, path)
    return verb, options


def run_recipe(path: PathLike, **overrides: Any) -> Result:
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
    result: Result = verb(**fold_options(verb, options))
    return result
