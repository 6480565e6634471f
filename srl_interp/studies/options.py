"""Verbs by name, and their options as files and the command line give them."""

import importlib
import inspect
import typing
from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from srl_interp.support.errors import OptionError, suggest

_ANALYSES = (
    "ablate",
    "ablation_matrix",
    "dose_curve",
    "circuit",
    "patch",
    "probe_layers",
    "find_neurons",
    "contributions",
    "faithfulness",
)
VERBS = (*_ANALYSES, "cka", "pretrain", "finetune", "emergence", "train_tagger", "tag", "train_proto_roles")
_LOADING = ("tokenizer", "device", "dtype")


def find_verb(name: Any, place: object) -> Any:
    verb = str(name).replace("-", "_")
    if verb not in VERBS:
        raise OptionError(f"{place}: {'no verb' if name is None else f'unknown verb {name!r}'}. {suggest(verb, VERBS)}")
    return getattr(importlib.import_module("srl_interp"), verb)


def check_options(verb: Any, options: Mapping[str, Any], place: object) -> None:
    """Refuse an unknown key, a value of the wrong type or a missing argument, before any work starts."""
    parameters, hints = inspect.signature(verb).parameters, typing.get_type_hints(verb)
    for key, value in options.items():
        if not takes(verb, key):
            raise OptionError(f"{place}: {verb.__name__} has no option {key!r}. {suggest(key, parameters)}")
        try:
            adapter = TypeAdapter(hints.get(key, str), config=ConfigDict(arbitrary_types_allowed=True))
            adapter.validate_python(value, strict=True)
        except ValidationError as error:
            raise OptionError(f"{place}: {key} = {value!r:.60} is wrong. {error.errors()[0]['msg']}.") from error
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise OptionError(f"{place}: {verb.__name__} needs {key!r}. Add a line that sets it.")


def takes(verb: Any, option: str) -> bool:
    """Whether a file may give the verb this option: its own, or one that `fold_options` takes off it."""
    own = inspect.signature(verb).parameters
    folded = (*_LOADING * (verb.__name__ in _ANALYSES), *["labels"] * ("protocol" in own))
    return option in own or option in folded


def fold_options(verb: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Fold the options that belong to `load_data`, `load_model` and `Protocol` into the verb's own."""
    package, options = importlib.import_module("srl_interp"), dict(given)
    if "labels" in options:
        options["data"] = package.load_data(options.get("data", "qasrl"), labels=options.pop("labels"))
    if "change" in options:
        options["protocol"] = package.Protocol.named(options.get("protocol", "standard"), **options.pop("change"))
    if "revision" in options:
        options["model"] += f"@{options.pop('revision')}"
    if any(name in options and name not in inspect.signature(verb).parameters for name in _LOADING):
        loading = {name: options.pop(name) for name in _LOADING if name in options}
        options["model"] = package.load_model(options["model"], **loading)
    return options
