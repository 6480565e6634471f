"""Freeing models that nobody holds any more.

A TransformerLens model refers to itself, so its weights stay until the cycle collector runs, which is seldom.
"""

import gc
from typing import Any
from weakref import WeakSet

LARGE = 5_000_000
"""The parameters from which a model is worth a collection, which takes a good part of a second."""
_ALIVE: WeakSet[Any] = WeakSet()


def watch(hooked: Any, parameters: int) -> None:
    """Note a model that the package has made."""
    if parameters >= LARGE:
        _ALIVE.update(hooked.modules())  # the outermost may go at once, while its parts stay


def release_models() -> None:
    """Collect, if a large model may be waiting for it."""
    if _ALIVE:
        gc.collect()
