"""TransformerLens's two kinds of model behind one interface. No other code asks which of them it has."""

from typing import Any

from .base import Backend
from .bridge import BridgeBackend
from .hooked import HookedBackend

# By class name, since 4.x raises on asking for `HookedTransformer`.
_BACKENDS: dict[str, type[Backend]] = {"TransformerBridge": BridgeBackend, "HookedTransformer": HookedBackend}


def is_wrapped(model: object) -> bool:
    """Whether this is a TransformerLens model."""
    return any(base.__name__ in _BACKENDS for base in type(model).__mro__)


def backend_of(hooked: Any) -> Backend:
    """The interface to a TransformerLens model."""
    return next(_BACKENDS[base.__name__] for base in type(hooked).__mro__ if base.__name__ in _BACKENDS)(hooked)
