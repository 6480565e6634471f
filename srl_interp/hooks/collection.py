"""Hooks that keep activations."""

from collections.abc import Iterable, MutableMapping
from functools import partial
from typing import Any

from torch import Tensor

from srl_interp.models.model import Hook

from .sites import bind


def collect(model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, Tensor]) -> list[Hook]:
    """Keep a site's activations.

    Args:
        model: The result of `to_hooked` or `load_model`.
        site: A site's name, as the module lists them.
        blocks: The blocks, from 0.
        store: Gets each block's activation, detached and on its device.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> seen = {}
        >>> _ = model.run_with_hooks("The cook left", fwd_hooks=si.hooks.collect(model, "residual", [0, 2], seen))
        >>> list(seen)
        [0, 2]
    """

    def keep(block: int, value: Tensor) -> None:
        store[block] = value.detach()

    return [bind(model, site, block, partial(keep, block)) for block in blocks]
