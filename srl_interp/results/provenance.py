"""Where a result's figures come from: what its settings record of the model, the data, the protocol and the code."""

import functools
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

import srl_interp
from srl_interp.protocol import Protocol

DEFAULT_SEED = 42
_RECORDED_PACKAGES = ("transformer-lens", "transformers", "torch", "numpy", "scikit-learn")

Settings = Mapping[str, Any]


# What a verb records.


@functools.cache
def versions() -> Mapping[str, str]:
    """The versions of Python and of the packages on which a number can depend."""
    packages = {name: version(name) for name in _RECORDED_PACKAGES}
    return {"python": platform.python_version(), "srl-interp": srl_interp.__version__, **packages}


def describe_protocol(protocol: Protocol, usual_method: str | None = None) -> dict[str, Any]:
    """The settings that record a protocol, and how it differs from the preset of its name.

    Args:
        usual_method: The study's own default method of ablation, if that is not the preset's. It counts as no change.
    """
    changes = protocol.changes
    if usual_method:
        changes.pop("method", None)
        if protocol.method != usual_method:
            changes["method"] = protocol.method
    return {"protocol": protocol.to_dict(), "protocol_changes": changes}


# What the record of a model says.


def named_revision(model: Settings) -> str | None:
    """The branch or tag that a model was asked for by. A bare commit, which every hub model has, does not count."""
    # Files of the first release have the branch under "revision".
    revision = model.get("branch") or model.get("revision")
    if not revision or re.fullmatch("[0-9a-f]{40}", revision):
        return None
    return revision


def short_model_name(model: Settings) -> str:
    """A model's name without its owner or its folders, as in "pythia-70m@step1000"."""
    path = str(model.get("name", "")).rstrip("/").removesuffix("/model")
    return _with_revision(path.rpartition("/")[2], model)


def _with_revision(name: str, model: Settings) -> str:
    revision = named_revision(model)
    return f"{name}@{revision}" if revision else name


def is_published(model: Settings) -> bool:
    """Whether a model came from the hub. One from a folder, or made in memory, has no revision."""
    return bool(model.get("revision"))


def same_model(a: Settings, b: Settings) -> bool:
    """Whether a neuron's number means the same in both models."""
    # A fingerprint also depends on the dtype, the device and the back end, so equal revisions are enough.
    if is_published(a) and (a["name"], a["revision"]) == (b["name"], b["revision"]):
        return True
    return bool(a["fingerprint"] == b["fingerprint"])


def other_model_warning(origin: Mapping[str, Any]) -> str:
    """The warning for editing one model by what was selected in another."""
    return (
        f"What is edited was selected in another model, {origin['name']}. Its numbers mean nothing here, "
        "unless one model was trained from the other."
    )


# What a result says of its study.


def target_was_given(settings: Settings) -> bool:
    """Whether the user named the units, so that the study selected none."""
    return any(settings.get(key) for key in ("target_given", "neurons", "heads"))


def resampled(settings: Settings) -> str:
    """What the bootstrap intervals cover, to follow the word "over"."""
    if settings["protocol"]["seeds"] > 1:
        return "sentences or items and over seeds"
    return "sentences or items"


_NO_CHOICE = ("model", "models", "protocol", "protocol_changes", "readout", "skipped", "control_sets", "versions")
"""The settings that record what came of a call, and those of which `study_choices` takes only a part."""


def study_choices(settings: Settings) -> dict[str, Any]:
    """All that was chosen for a study, by name, except for the model itself. What was left unset has no entry."""
    choices = {name: value for name, value in settings.items() if name not in _NO_CHOICE}
    choices |= settings.get("protocol_changes") or {}
    choices["protocol"] = (settings.get("protocol") or {}).get("name")

    # Files of older versions say less of their data, so only what all of them have is compared.
    for name in ("data", "score_on", "companion"):
        if data := choices.get(name):
            choices[name] = data["name"]
            choices[f"{name} hash"] = data.get("hash")

    # Where a run was written has no bearing on it.
    training = choices.pop("training", None) or {}
    choices |= {f"training {name}": value for name, value in training.items() if name != "out"}

    model = settings.get("model") or {}
    choices["revision"] = named_revision(model)
    choices["dtype"] = model.get("dtype")
    choices["processing"] = model.get("processing")
    choices["user_hooks"] = model.get("user_hooks")
    return {name: value for name, value in choices.items() if value is not None and value is not False}


def short_data_name(settings: Settings) -> str:
    """The data without its folders, and the scored split, as in "everyday (dev)". It is empty if there was none."""
    names = [PurePath(settings[key]["name"]).name for key in ("data", "score_on") if settings.get(key)]
    text = ", scored on ".join(names)
    if text and settings.get("split"):
        text += f" ({settings['split']})"
    return text


def describe_source(settings: Settings) -> str:
    """The model, the data and the protocol in one line, which stands under every title."""
    parts = [_describe_model(settings[key]) for key in ("model", "other_model") if settings.get(key)]

    if data := _describe_data(settings):
        parts.append(data)
    if construction := settings.get("construction"):
        parts.append(f"{construction} construction")
    if companion := settings.get("companion"):
        parts.append(f"with {companion['name']}")

    if protocol := settings.get("protocol"):
        text = f"{protocol['name']} protocol"
        if changes := settings.get("protocol_changes"):
            text += " with " + ", ".join(f"{key}={value}" for key, value in changes.items())
        parts.append(text)

    if settings.get("limit"):
        parts.append(f"limit {settings['limit']}")
    if settings.get("seed", DEFAULT_SEED) != DEFAULT_SEED:
        parts.append(f"seed {settings['seed']}")
    return " · ".join(parts)


def _describe_model(model: Settings) -> str:
    text = _with_revision(model["name"], model)
    if model.get("user_hooks"):
        text += " with added hooks"
    return text


def _describe_data(settings: Settings) -> str:
    """The data and the split. It is empty if the study used none."""
    names = []
    for key in ("data", "score_on"):
        if data := settings.get(key):
            labels = data.get("labels", "given")
            names.append(data["name"] if labels == "given" else f"{data['name']} with {labels} labels")
    if not names:
        return ""

    text = names[0] if len(names) == 1 else f"fitted on {names[0]}, scored on {names[1]}"
    if settings.get("folds"):
        text += f" (cross-validated in {settings['folds']} folds)"
    elif settings.get("split"):
        text += f" ({settings['split']})"
    return text
