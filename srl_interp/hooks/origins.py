"""Telling a user that a hook's target was selected in another model."""

from collections.abc import Mapping
from typing import Any

from srl_interp.models.backends import backend_of
from srl_interp.models.model import Model, fingerprint_of
from srl_interp.results.provenance import is_published, other_model_warning
from srl_interp.support.errors import warn

from .sites import unwrap


def _is_published_as(model: Any, origin: Mapping[str, Any]) -> bool:
    if not is_published(origin):
        return False
    if isinstance(model, Model):
        return (model.name, model.revision) == (origin["name"], origin["revision"])
    config = backend_of(model).config
    if config is None:  # a HookedTransformer knows its name, but not its revision
        return bool(model.cfg.model_name == origin["name"])
    return bool(getattr(config, "_commit_hash", None) == origin["revision"])


def warn_of_other_model(model: Any, origin: Mapping[str, Any] | None) -> None:
    """Warn as the verbs do, unless `origin` describes this model. The weights are hashed only if no name decides it."""
    hooked = unwrap(model)
    if not origin or _is_published_as(model, origin):
        return
    if fingerprint_of(hooked) != origin.get("fingerprint"):
        warn(other_model_warning(origin))
