"""Hooks that read a site without changing it: its activations, or the gradient there."""

from collections.abc import Iterable, MutableMapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from srl_interp.hooks.sites import Tracker, bind
from srl_interp.models.model import Hook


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


def track_gradients(
    model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, tuple[Tensor, Tensor]]
) -> list[Hook]:
    """Expose the gradient at a site.

    A handle of zeros is added to the activation. Unlike the activation itself, it is in the graph at every site on both
    back ends, also when the weights are frozen.

    Args:
        model: The result of `to_hooked` or `load_model`.
        site: A site's name, as the module lists them.
        blocks: The blocks, from 0.
        store: Gets `(activation, handle)` for each block. The handle's gradient is the site's. Both are those of
            the latest pass, since `generate` keeps no gradients.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> seen = {}
        >>> hooks = si.hooks.track_gradients(model, "neurons", [0], seen)
        >>> model.run_with_hooks("The cook left", fwd_hooks=hooks, return_type="loss").backward()
        >>> activation, handle = seen[0]
        >>> handle.grad.shape == activation.shape
        True
    """

    def track(block: int, value: Tensor) -> Tensor:
        handle = torch.zeros_like(value, requires_grad=True)
        store[block] = (value.detach(), handle)
        return value + handle

    return [bind(model, site, block, partial(track, block)) for block in blocks]


def keep_activations(model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, Tensor]) -> list[Hook]:
    """Keep a site's activations as they are in the latest pass. Unlike `collect`, this does not follow `generate`."""

    def keep(block: int, value: Tensor) -> None:
        store[block] = value.detach()

    return [bind(model, site, block, partial(keep, block)) for block in blocks]
