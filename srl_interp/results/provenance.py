"""What a result's settings say about where its figures come from."""

import functools
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from srl_interp.protocol import Protocol


def named_revision(model: Mapping[str, Any]) -> str | None:
    """The branch or tag that a model was asked for by. A bare commit is what every hub model has."""
    revision = model.get("branch") or model.get("revision")  # the first release kept the branch as the revision
    return revision if revision and not re.fullmatch("[0-9a-f]{40}", revision) else None


def is_published(model: Mapping[str, Any]) -> bool:
    """Whether a model came from the hub. One from a folder, or made in memory, has no revision."""
    return bool(model.get("revision"))


def same_model(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    """Whether a neuron's number means the same in both. A fingerprint also depends on dtype, device and back end."""
    published = is_published(a) and (a["name"], a["revision"]) == (b["name"], b["revision"])
    return bool(published or a["fingerprint"] == b["fingerprint"])


def other_model_warning(origin: Mapping[str, Any]) -> str:
    """The warning for editing one model by what was selected in another."""
    return (
        f"What is edited was selected in another model, {origin['name']}. Its numbers mean nothing here, "
        "unless one model was trained from the other."
    )


def resampled(settings: Mapping[str, Any]) -> str:
    """What the bootstrap intervals cover."""
    return "sentences or items and over seeds" if settings["protocol"]["seeds"] > 1 else "sentences or items"


@functools.cache
def versions() -> Mapping[str, str]:
    packages = ("srl-interp", "transformer-lens", "transformers", "torch", "numpy", "scikit-learn")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}


def describe_protocol(protocol: Protocol, usual_method: str | None = None) -> dict[str, Any]:
    """`usual_method` is the study's default method of ablation, if that is not the preset's. It is no change."""
    changes = protocol.changes
    if usual_method:
        changes.pop("method", None)
        if protocol.method != usual_method:
            changes["method"] = protocol.method
    return {"protocol": protocol.to_dict(), "protocol_changes": changes}
