"""Hooks that act along directions of the residual stream."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.models.model import Hook, Mask

from .sites import add_at, bind


def erase_subspace(model: Any, layer: int, eraser: Float[Tensor, "row width"], where: Mask | None = None) -> list[Hook]:
    """x − ((x − centre) · reads) writes, on the stream at a layer. The rows are the centre, the reads, the writes."""

    def erase(value: Tensor) -> Tensor:
        own = eraser.to(value.device, torch.promote_types(value.dtype, torch.float32))
        reads, writes = own[1:].chunk(2)
        return add_at(value, (own[0] - value) @ reads.T @ writes, where)

    return [bind(model, "input", layer, erase)]
