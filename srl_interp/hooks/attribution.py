"""Hooks that expose the gradient at a site."""

from collections.abc import Iterable, MutableMapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from srl_interp.models.model import Hook

from .sites import bind


def track_gradients(
    model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, tuple[Tensor, Tensor]]
) -> list[Hook]:
    """Put `(activation, handle)` in `store[block]`. `torch.autograd.grad(score, handle)` is the site's gradient.

    The handle is a tensor of zeros added to the activation. Unlike the activation itself, it is in the graph at
    every site on both back ends, also when the weights are frozen.
    """

    def track(block: int, value: Tensor) -> Tensor:
        handle = torch.zeros_like(value, requires_grad=True)
        store[block] = (value.detach(), handle)
        return value + handle

    return [bind(model, site, block, partial(track, block)) for block in blocks]
