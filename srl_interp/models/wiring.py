"""How a family's norms, biases and nonlinearities are wired, as the steps that a decomposition must follow."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.support.errors import ModelError

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Norm:
    """LayerNorm, or without `centred`, RMSNorm."""

    weight: Float[Tensor, " width"]
    bias: Float[Tensor, " width"]
    eps: float
    centred: bool = True

    def __call__(self, value: Tensor) -> Tensor:
        if not self.centred:
            return torch.nn.functional.rms_norm(value, self.weight.shape, self.weight, self.eps)
        return torch.nn.functional.layer_norm(value, self.weight.shape, self.weight, self.bias, self.eps)


@dataclass(frozen=True)
class Nonlinear:
    """A norm or an activation whose input is at `read` and whose output is at `write`.

    A `HookedTransformer` has no hook after a norm's gain and shift. There, `write` is after the next linear map,
    and `then` holds that map's weight [in, out] and bias.
    """

    read: str
    write: str
    function: Norm | Function
    then: tuple[Tensor, Tensor] | None = None


@dataclass(frozen=True)
class Gated:
    """A gated MLP's neurons, at `write`: the activation of what is at `gate`, times what is at `linear`."""

    gate: str
    linear: str
    write: str
    function: Function


@dataclass(frozen=True)
class Bias:
    """The output of a linear map, just after its bias."""

    site: str
    value: Tensor


@dataclass(frozen=True)
class Shared:
    """Queries or keys: they set the attention pattern, which every part shares.

    Where their projection's input has a site of its own, `entry`, only the rows of z need be projected.
    """

    site: str
    entry: str | None = None


Step = Nonlinear | Gated | Bias | Shared


@dataclass(frozen=True)
class Wiring:
    """`embeddings` is the site of the summed embeddings, before any norm. `blocks` has each block's steps in order."""

    embeddings: str
    embed: Function
    before: tuple[Step, ...]
    blocks: tuple[tuple[Step, ...], ...]
    final_norm: Norm | None


def activation_function(name: str) -> Function:
    """The activation that a TransformerLens config names."""
    from transformers.activations import ACT2FN

    if name in ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"):
        return torch.nn.GELU("tanh").forward
    if name not in ("gelu", "relu", "silu"):
        raise ModelError(f"The decomposition rules do not cover the activation {name!r}.")
    function: Function = ACT2FN[name]
    return function
