"""Hooks that keep activations."""

from collections.abc import Iterable, MutableMapping
from functools import partial
from typing import Any

from torch import Tensor

from srl_interp.models.model import Hook

from .sites import bind


def collect(model: Any, site: str, layers: Iterable[int], store: MutableMapping[int, Tensor]) -> list[Hook]:
    """Put the site's activation of each block in `store[layer]`, detached and on its device."""

    def keep(layer: int, value: Tensor) -> None:
        store[layer] = value.detach()

    return [bind(model, site, layer, partial(keep, layer)) for layer in layers]
