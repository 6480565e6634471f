"""What a result's settings say about where its figures come from."""

import re
from collections.abc import Mapping
from typing import Any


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
