"""Binding a function to a site, whichever form the model comes in."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from srl_interp.models.backends import backend_of, is_wrapped
from srl_interp.models.model import Hook, Mask
from srl_interp.support.errors import ModelError


def unwrap(model: Any) -> Any:
    hooked = model if is_wrapped(model) else getattr(model, "hooked", None)
    if hooked is None:
        raise ModelError(
            "Hooks need a TransformerLens model. Pass the result of to_hooked(model) or load_model(model)."
        )
    return hooked


def bind(model: Any, site: str, block: int, function: Callable[[Tensor], Tensor | None]) -> Hook:
    """The block lives in the closure, since a bridge's `hook.name` is not the name that was asked for."""
    return backend_of(unwrap(model)).site_name(site, block), lambda value, hook: function(value)


def apply(hooks: list[Hook], value: Tensor) -> Tensor:
    """What the hooks of one site make of an activation."""
    for _, function in hooks:
        value = function(value, hook=None)
    return value


def add_at(value: Tensor, change: Tensor, where: Mask | None) -> Tensor:
    """An activation plus a change of [batch, position, coordinate], at some positions or at all."""
    change = change if where is None else change * where.to(value.device)[..., None]
    return value + change.to(value.dtype).reshape(value.shape)
