"""Hooks that keep activations."""

from collections.abc import Iterable, MutableMapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from srl_interp.models.model import Hook

from .sites import bind
from .tracking import Tracker


def keep_activations(model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, Tensor]) -> list[Hook]:
    """Keep a site's activations as they are in the latest pass."""

    def keep(block: int, value: Tensor) -> None:
        store[block] = value.detach()

    return [bind(model, site, block, partial(keep, block)) for block in blocks]


def collect(model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, Tensor]) -> list[Hook]:
    """Keep a site's activations.

    Args:
        model: The result of `to_hooked` or `load_model`.
        site: A site's name, as the module lists them.
        blocks: The blocks, from 0.
        store: Gets each block's activation, detached and on its device. After `generate` it covers every position
            that was run, with or without the KV cache.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> seen = {}
        >>> _ = model.run_with_hooks("The cook left", fwd_hooks=si.hooks.collect(model, "residual", [0, 2], seen))
        >>> list(seen)
        [0, 2]
    """
    tracker = Tracker(model)

    def keep(block: int, value: Tensor) -> None:
        cached = tracker.current(value).start if tracker.saw(value) else 0
        if cached and block in store:
            store[block] = torch.cat([store[block][:, :cached], value.detach()], 1)
        else:
            store[block] = value.detach()

    return [bind(model, site, block, partial(keep, block)) for block in blocks]
