"""How a family's norms, biases and nonlinearities are wired, as the steps that a decomposition must follow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.support.errors import ModelError

from .activations import TanhGELU
from .families import family_of, is_bridge, site_name

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Norm:
    weight: Float[Tensor, " width"]
    bias: Float[Tensor, " width"]
    eps: float

    def __call__(self, value: Tensor) -> Tensor:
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


Step = Nonlinear | Bias | Shared


@dataclass(frozen=True)
class Wiring:
    """`embeddings` is the site of the summed embeddings, before any norm. `blocks` has each block's steps in order."""

    embeddings: str
    token_table: Float[Tensor, "vocabulary width"]
    before: tuple[Step, ...]
    blocks: tuple[tuple[Step, ...], ...]
    final_norm: Norm | None


def _bridge_norm(part: Any, name: str) -> Nonlinear:
    inner = part.original_component
    return Nonlinear(f"{name}.hook_in", f"{name}.hook_out", Norm(inner.weight, inner.bias, inner.eps))


def _bridge_block(hooked: Any, layer: int, activation: Function) -> Iterator[Step]:
    block, name = hooked.blocks[layer], f"blocks.{layer}"
    yield from (_bridge_norm(getattr(block, norm), f"{name}.{norm}") for norm in ("ln1", "ln2"))
    yield from (Shared(f"{name}.attn.{part}.hook_out", f"{name}.attn.{part}.hook_in") for part in "qk")
    for owner, part in (("attn", "v"), ("attn", "o"), ("mlp", "in"), ("mlp", "out")):
        if (bias := getattr(getattr(block, owner), part).original_component.bias) is not None:
            yield Bias(f"{name}.{owner}.{part}.hook_out", bias)
    yield Nonlinear(f"{name}.mlp.in.hook_out", f"{name}.mlp.out.hook_in", activation)


def _hooked_block(hooked: Any, layer: int, activation: Function) -> Iterator[Step]:
    block, name, eps = hooked.blocks[layer], f"blocks.{layer}", hooked.cfg.eps
    stream = f"{name}.hook_resid_pre"
    values = block.attn.W_V.transpose(0, 1).flatten(1), block.attn.b_V.flatten()
    yield Nonlinear(stream, f"{name}.attn.hook_v", Norm(block.ln1.w, block.ln1.b, eps), values)
    yield from (Shared(f"{name}.attn.hook_{part}") for part in "qk")
    yield Bias(f"{name}.hook_attn_out", block.attn.b_O)
    stream = stream if hooked.cfg.parallel_attn_mlp else f"{name}.hook_resid_mid"
    yield Nonlinear(
        stream, f"{name}.mlp.hook_pre", Norm(block.ln2.w, block.ln2.b, eps), (block.mlp.W_in, block.mlp.b_in)
    )
    yield Nonlinear(f"{name}.mlp.hook_pre", f"{name}.mlp.hook_post", activation)
    yield Bias(f"{name}.hook_mlp_out", block.mlp.b_out)


def _activation(hooked: Any) -> Function:
    from transformers.activations import ACT2FN

    if (name := hooked.cfg.act_fn) in ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"):
        return TanhGELU().forward
    if name not in ("gelu", "relu", "silu"):
        raise ModelError(f"The decomposition rules do not cover the activation {name!r}.")
    function: Function = ACT2FN[name]
    return function


def find_wiring(hooked: Any) -> Wiring:
    family, bridge = family_of(hooked), is_bridge(hooked)
    if not family.verified:
        raise ModelError(
            f"The decomposition rules do not cover the architecture {family.name!r}. "
            "Use GPT-2, Pythia, RoBERTa or a custom GPT."
        )
    if hooked.compatibility_mode if bridge else hooked.cfg.normalization_type != "LN":
        raise ModelError(
            "Decomposition needs unprocessed weights. Load by name, or with from_pretrained_no_processing."
        )
    steps = _bridge_block if bridge else _hooked_block
    blocks = tuple(tuple(steps(hooked, layer, _activation(hooked))) for layer in range(hooked.cfg.n_layers))
    table = hooked.embed.original_component.weight if bridge else hooked.W_E
    if family.norm_after:
        return Wiring("embed_ln.hook_in", table, (_bridge_norm(hooked.embed_ln, "embed_ln"),), blocks, None)
    last = hooked.ln_final.original_component if bridge else hooked.ln_final
    norm = Norm(last.weight, last.bias, last.eps) if bridge else Norm(last.w, last.b, hooked.cfg.eps)
    return Wiring(site_name(hooked, "input", 0), table, (), blocks, norm)
