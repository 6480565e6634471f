"""Hooks that keep activations."""

from collections.abc import Iterable, MutableMapping
from functools import partial
from typing import Any

from torch import Tensor

from srl_interp.models.model import Hook

from .sites import bind


def collect(model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, Tensor]) -> list[Hook]:
    """Put the site's activation of each block in `store[block]`, detached and on its device."""

    def keep(block: int, value: Tensor) -> None:
        store[block] = value.detach()

    return [bind(model, site, block, partial(keep, block)) for block in blocks]
