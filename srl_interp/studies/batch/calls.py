"""Calling a verb by name, with its options as files and the command line give them."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError

from srl_interp.data.catalogue import SOURCES
from srl_interp.data.stimuli.loading import load_either
from srl_interp.options.choices import TargetName
from srl_interp.options.declarations import Option, borrowed_options, declaration_of, list_verbs
from srl_interp.options.protocols import Protocol
from srl_interp.support.errors import OptionError, check_choice, suggest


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
