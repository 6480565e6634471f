"""A bridge's own modules, laid out for the engine's passes, which work on packed tokens and fuse attention.

Nothing is copied: these are the modules inside TransformerLens's wrappers, called without their hook points.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from einops import rearrange, repeat
from jaxtyping import Bool, Float, Int
from torch import Tensor

from srl_interp.models.backend import Backend
from srl_interp.models.families import Family, rotation_switch

Function = Callable[[Tensor], Tensor]
Heads = Float[Tensor, "*batch head part"]
Rotation = tuple[Float[Tensor, "token 1 rotated"], Float[Tensor, "token 1 rotated"]]


def rotate(value: Heads, rotation: Rotation | None) -> Heads:
    """Rotary position embeddings, on the first coordinates of each head. This overwrites `value`."""
    if rotation is not None:
        cos, sin = rotation
        part = value[..., : cos.shape[-1]]
        low, high = part.chunk(2, -1)
        turned = torch.cat([-high, low], -1)
        part.mul_(cos).addcmul_(turned, sin)
    return value


@dataclass(frozen=True)
class FusedBlock:
    """One block's steps. A norm that the family lacks is the identity.

    Attributes:
        scale: What multiplies the attention scores.
        cap: The soft cap on those scores, if there is one.
        rotation: The kind of rotary embedding, where it differs from block to block.
    """

    attention_norm: Function
    queries: Function
    keys: Function
    values: Function
    query_norm: Function
    key_norm: Function
    attention_out: Function
    after_attention: Function
    mlp_norm: Function
    up: Function
    gate: Function | None
    activation: Function
    down: Function
    after_mlp: Function
    scale: float
    cap: float | None
    rotation: str | None

    def neurons(self, normed: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch neuron"]:
        """The MLP's activations."""
        if self.gate is None:
            return self.activation(self.up(normed))
        return self.activation(self.gate(normed)).mul_(self.up(normed))

    def attend(self, queries: Heads, keys: Heads, values: Heads, visible: Bool[Tensor, "row key"] | None) -> Heads:
        """Attention over padded rows. It is causal unless `visible` says which keys are no padding."""
        groups = queries.shape[-2] // keys.shape[-2]
        if groups > 1:
            keys = repeat(keys, "... head part -> ... (head group) part", group=groups)
            values = repeat(values, "... head part -> ... (head group) part", group=groups)

        heads_first = "row position head part -> row head position part"
        queries = rearrange(queries, heads_first)
        keys = rearrange(keys, heads_first)
        values = rearrange(values, heads_first)
        mask = None if visible is None else visible[:, None, None]

        if self.cap is None:
            z = torch.nn.functional.scaled_dot_product_attention(
                queries, keys, values, mask, is_causal=mask is None, scale=self.scale
            )
        else:  # no fused kernel caps its scores
            scores = (queries @ keys.mT * (self.scale / self.cap)).tanh() * self.cap
            if mask is None:
                mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
            pattern = scores.masked_fill(~mask, -torch.inf).float().softmax(-1)
            z = pattern.to(values) @ values
        return rearrange(z, "row head position part -> row position head part")


@dataclass(frozen=True)
class FusedModel:
    """The blocks, and what comes before and after them.

    Attributes:
        parallel: The MLP reads the block's input, and not the stream after attention.
    """

    bridge: Any
    family: Family
    blocks: tuple[FusedBlock, ...]
    parallel: bool
    final_norm: Function

    def embed(self, tokens: Int[Tensor, " token"], positions: Tensor, types: Tensor | None) -> Tensor:
        """What enters the first block."""
        state = _inner(self.bridge, "embed")(tokens)

        if self.family.norm_after:
            if types is None:
                types = torch.zeros_like(tokens)
            state = state + _inner(self.bridge, "token_type_embed")(types)

        embed_positions = _inner(self.bridge, "pos_embed", absent=None)
        if embed_positions is not None:
            if self.family.positions_after_padding:
                positions = positions + (self.bridge.original_model.config.pad_token_id + 1)
            state = state + embed_positions(positions)

        return _inner(self.bridge, "embed_ln")(state)

    def rotations(self, state: Tensor, positions: Int[Tensor, " token"]) -> dict[str | None, Rotation]:
        """The cosines and sines at these positions, for each kind of block. It is empty if none rotates."""
        rotary = _inner(self.bridge, "rotary_emb", absent=None)
        if rotary is None:
            return {}

        by_kind = {}
        for kind in {block.rotation for block in self.blocks}:
            cos, sin = rotary(state, positions[None], kind) if kind else rotary(state, positions[None])
            by_kind[kind] = cos[0, :, None], sin[0, :, None]
        return by_kind


def fuse(backend: Backend) -> FusedModel | None:
    """Gather a model's modules. It is None unless this is a bridge of a known family, with unprocessed weights."""
    from transformers.activations import ACT2FN

    bridge = backend.hooked
    config = backend.config
    family = backend.family
    if backend.plain is None or not family.verified or backend.processing != "none" or rotation_switch(config):
        return None

    name = bridge.cfg.act_fn
    activation = torch.nn.GELU("tanh") if name in ("gelu_new", "gelu_pytorch_tanh") else ACT2FN[name]
    blocks = tuple(
        FusedBlock(
            attention_norm=_inner(block, "ln1"),
            queries=_inner(block.attn, "q"),
            keys=_inner(block.attn, "k"),
            values=_inner(block.attn, "v"),
            query_norm=_inner(block.attn, "q_norm"),
            key_norm=_inner(block.attn, "k_norm"),
            attention_out=_inner(block.attn, "o"),
            after_attention=_inner(block, "ln1_post"),
            mlp_norm=_inner(block, "ln2"),
            up=_inner(block.mlp, "in"),
            gate=_inner(block.mlp, "gate", absent=None),
            activation=activation,
            down=_inner(block.mlp, "out"),
            after_mlp=_inner(block, "ln2_post"),
            scale=_scale(config, bridge.cfg.d_head, index),
            cap=getattr(config, "attn_logit_softcapping", None) if family.caps_attention else None,
            rotation=kind,
        )
        for index, (block, kind) in enumerate(zip(bridge.blocks, rotation_kinds(config), strict=True))
    )
    final_norm = _same if family.norm_after else _inner(bridge, "ln_final")
    parallel = getattr(config, "use_parallel_residual", False)
    return FusedModel(bridge, family, blocks, parallel=parallel, final_norm=final_norm)


def _same(value: Tensor) -> Tensor:
    return value


def _inner(owner: Any, name: str, absent: Any = _same) -> Any:
    """The module inside one of TransformerLens's wrappers, or `absent` if the family has no such part."""
    part = owner._modules.get(name)
    return absent if part is None else part.original_component


def _scale(config: Any, d_head: int, index: int) -> float:
    """What multiplies the attention scores of a block."""
    divisor = d_head if getattr(config, "scale_attn_weights", True) else 1
    scale: float = getattr(config, "query_pre_attn_scalar", divisor) ** -0.5
    if getattr(config, "scale_attn_by_inverse_layer_idx", False):
        scale /= index + 1
    return scale


def rotation_kinds(config: Any) -> list[str | None]:
    """Each block's kind of rotary embedding, where the config has several."""
    kinds = getattr(config, "layer_types", None) or ()
    if kinds and set(kinds) <= set(getattr(config, "rope_parameters", None) or ()):
        return list(kinds)
    return [None] * int(config.num_hidden_layers)


def fuse_activations(module: torch.nn.Module) -> None:
    """Replace GPT-2's GELU, which `transformers` computes in eight kernels, by torch's, which is the same in one."""
    for parent in module.modules():
        for name, child in parent.named_children():
            has_hooks = child._forward_hooks or child._forward_pre_hooks
            if type(child).__name__ == "NewGELUActivation" and not has_hooks:
                setattr(parent, name, torch.nn.GELU("tanh"))
