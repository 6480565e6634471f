"""Each verb's options, read from its signature and docstring.

The source is parsed, not imported, so that `--help` does not wait for torch.
"""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import docstring_parser

from . import choices, kinds

_PACKAGE = Path(__file__).parents[1]
_NAMES = {**vars(choices), **vars(kinds), "Literal": Literal, "Mapping": Mapping, "Sequence": Sequence}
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
    studies = {name: module for name, module in public_modules().items() if module.startswith("studies.")}
    return [
        name for name, module in studies.items() if not module.startswith(("studies.batch.", "studies.activations"))
    ]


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
    if "model" in verb.options and verb.options["model"].annotation == kinds.ModelSource:
        borrowed |= declaration_of("load_model").options
    if "protocol" in verb.options:
        borrowed |= declaration_of("load_data").options
    if verb.name in _SCORE_STIMULI:
        borrowed["contrast"] = declaration_of("load_stimuli").options["contrast"]
    return {name: option for name, option in borrowed.items() if name not in (*_NOT_LENT, *verb.options)}
