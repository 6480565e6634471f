"""GPT-2's GELU, which `transformers` computes in eight kernels and torch slowly on a CPU."""

import math

import torch
from torch import Tensor

_SCALE = 2 * math.sqrt(2 / math.pi)


class TanhGELU(torch.nn.Module):
    """x (1 + tanh u) / 2 is x σ(2u), and on a CPU the sigmoid takes two thirds of the time."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or not x.is_cpu or x.dtype.itemsize < 4:
            return torch.nn.functional.gelu(x, approximate="tanh")
        return torch.addcmul(x.new_tensor(_SCALE), x, x, value=0.044715 * _SCALE).mul_(x).sigmoid_().mul_(x)


def fuse_activations(module: torch.nn.Module) -> None:
    """Swap in `TanhGELU`. The function is the same."""
    for parent in module.modules():
        for name, child in parent.named_children():
            if type(child).__name__ == "NewGELUActivation" and not (child._forward_hooks or child._forward_pre_hooks):
                setattr(parent, name, TanhGELU())
