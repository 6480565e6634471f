"""The backend for `TransformerBridge`, which puts hooks on a `transformers` module."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from srl_interp.errors import ModelError, first_line
from srl_interp.models.backend import Backend, Call, Report, require_decomposable
from srl_interp.models.families import (
    Bias,
    Family,
    Gated,
    Nonlinear,
    Norm,
    Shared,
    Step,
    Wiring,
    activation_function,
    context_length,
    family_of_config,
)
from srl_interp.models.fused import fuse_activations, rotation_kinds
from srl_interp.models.torch_state import cast, exact_buffers
from srl_interp.models.weights import reinitialise


class BridgeBackend(Backend):
    """The only kind of model in TransformerLens 4."""

    token_site = "embed.hook_out"  # on an encoder, `hook_embed` comes after the positions and the norm

    def __init__(self, hooked: Any) -> None:
        self.hooked = hooked
        self.plain = hooked.original_model
        self.config = self.plain.config
        self.context = context_length(self.config)
        self.logit_cap = getattr(self.config, "final_logit_softcapping", None)

    @cached_property
    def family(self) -> Family:
        return family_of_config(self.config)

    @property
    def processing(self) -> str:
        return "compatibility mode" if self.hooked.compatibility_mode else "none"

    def start_pass(self, inputs: Mapping[str, Tensor]) -> None:
        self.plain(**inputs, use_cache=False)

    def watch_calls(self, report: Report) -> list[RemovableHandle]:
        def on_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            tokens = args[0] if args else kwargs.get("input_ids")
            given = kwargs.get("inputs_embeds") if tokens is None else tokens
            if given is None:  # the model refuses this call itself
                return
            cache = kwargs.get("past_key_values")
            cached = 0 if cache is None else int(cache.get_seq_length())
            report(Call(given.shape[:2], tokens, kwargs.get("attention_mask"), cached))

        return [self.plain.register_forward_pre_hook(on_call, with_kwargs=True)]

    def block_arguments(self, block: int, state: Tensor, first: dict[str, Any]) -> dict[str, Any]:
        kind = rotation_kinds(self.config)[block]
        if kind is None:
            return first
        rotary = self.hooked.rotary_emb.original_component
        return first | {"position_embeddings": rotary(state, first["position_ids"], kind)}

    def writing_weights(self, site: str, block: int) -> Tensor:
        parts = self.hooked.blocks[block]
        wrapper = parts.mlp.out if site == "neurons" else parts.attn.o
        projection = wrapper.original_component
        if isinstance(projection, torch.nn.Linear):
            return projection.weight.T
        return projection.weight  # GPT-2's Conv1D keeps its weight the other way round

    def unembedding(self) -> tuple[Tensor, Tensor | None]:
        linear = self.hooked.unembed.original_component
        return linear.weight, linear.bias

    def untrained(self, seed: int) -> Any:
        weight = next(self.hooked.blocks[0].mlp.parameters())
        module = cast(reinitialise(self.plain, seed), weight.dtype)
        return build_bridge(module.to(weight.device))

    def wiring(self) -> Wiring:
        require_decomposable(self)
        embed = self.hooked.embed.original_component
        blocks = tuple(tuple(_block_steps(self, index)) for index in range(self.hooked.cfg.n_layers))

        if self.family.norm_after:
            first_norm = _norm_step(self, self.hooked.embed_ln, "embed_ln")
            return Wiring("embed_ln.hook_in", embed, before=(first_norm,), blocks=blocks, final_norm=None)
        final_norm = _norm(self, self.hooked.ln_final)
        return Wiring(self.site_name("input", 0), embed, before=(), blocks=blocks, final_norm=final_norm)


def _block_steps(backend: Backend, index: int) -> Iterator[Step]:
    """A block's norms, its queries and keys, its biases and its activation."""
    block = backend.hooked.blocks[index]
    name = f"blocks.{index}"
    is_gated = backend.family.mlp == "gated"

    norms = ["ln1", "ln2"]
    if backend.family.output_norms:
        norms += ["ln1_post", "ln2_post"]
    for norm in norms:
        yield _norm_step(backend, getattr(block, norm), f"{name}.{norm}")

    for part in ("q", "k"):
        yield Shared(site=f"{name}.attn.{part}.hook_out", entry=f"{name}.attn.{part}.hook_in")

    projections = [("attn", "v"), ("attn", "o")]
    if is_gated:
        projections.append(("mlp", "gate"))
    projections += [("mlp", "in"), ("mlp", "out")]
    for owner, part in projections:
        bias = getattr(getattr(block, owner), part).original_component.bias
        if bias is not None:
            yield Bias(f"{name}.{owner}.{part}.hook_out", bias)

    activation = activation_function(backend.hooked.cfg.act_fn)
    projected = f"{name}.mlp.in.hook_out"
    neurons = f"{name}.mlp.out.hook_in"
    if is_gated:
        yield Gated(gate=f"{name}.mlp.gate.hook_out", linear=projected, write=neurons, function=activation)
    else:
        yield Nonlinear(read=projected, write=neurons, function=activation)


def _norm_step(backend: Backend, wrapper: Any, name: str) -> Nonlinear:
    return Nonlinear(read=f"{name}.hook_in", write=f"{name}.hook_out", function=_norm(backend, wrapper))


def _norm(backend: Backend, wrapper: Any) -> Norm:
    module = wrapper.original_component
    if backend.family.norm == "layer":
        return Norm(module.weight, module.bias, module.eps)
    gain = module.weight + 1 if backend.family.unit_gain else module.weight
    return Norm(gain, torch.zeros_like(gain), backend.config.rms_norm_eps, centred=False)


def build_bridge(module: Any) -> Any:
    """Put a bridge around a module that nobody else holds, since it is rewritten in place."""
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    family = family_of_config(module.config)
    fuse_activations(module)
    # With eager attention the causal mask is always built, and the bridge's own attention needs it.
    if not family.verified or family.attention == "grouped":
        module.set_attn_implementation("eager")

    try:
        bridge = build_bridge_from_module(
            module,
            family.wrapped_as or type(module).__name__,
            hf_config=module.config,
            dtype=module.dtype,
            device=module.device,
        )
    except Exception as error:
        raise ModelError(
            f"TransformerLens cannot wrap the architecture {family.name!r} ({first_line(error)})."
        ) from error

    if family.verified:
        for part in bridge.modules():
            if hasattr(part, "use_native_layernorm_autograd"):
                part.use_native_layernorm_autograd = True  # one kernel in place of seven
    return bridge.eval()


def move_bridge(bridge: Any, target: torch.device | torch.dtype) -> None:
    """Change a bridge's device or dtype, in place."""
    with exact_buffers(bridge.original_model):
        bridge.to(target)


def give_bridge_tokenizer(bridge: Any, tokenizer: Any) -> None:
    """Give a bridge that has no tokenizer this one, which it may change."""
    # The bridge takes its first tokenizer to have been set up already, and would cut off a BOS that is not there.
    # It sets up a second one itself, as `boot_transformers` does, but also takes its size for the model's.
    cfg = bridge.cfg
    sizes = cfg.d_vocab, cfg.d_vocab_out
    for _ in range(2):
        bridge.tokenizer = tokenizer
    cfg.d_vocab, cfg.d_vocab_out = sizes
