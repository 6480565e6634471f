"""`TransformerBridge`, which puts hooks on a `transformers` module."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from srl_interp.errors import ModelError, first_line
from srl_interp.models.backend import Backend, Call, Report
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
    rotation_switch,
)
from srl_interp.models.fused import FusedModel, fuse, fuse_activations, rotation_kinds
from srl_interp.models.torch_state import cast, exact_buffers
from srl_interp.models.weights import describe_config, reinitialise


class BridgeBackend(Backend):
    """The only kind of model in TransformerLens 4."""

    token_site = "embed.hook_out"  # on an encoder, `hook_embed` comes after the positions and the norm

    @property
    def plain(self) -> Any:
        return self.hooked.original_model

    @property
    def family(self) -> Family:
        return family_of_config(self.plain.config)

    @property
    def context(self) -> int:
        return context_length(self.plain.config)

    @property
    def processing(self) -> str:
        return "compatibility mode" if self.hooked.compatibility_mode else "none"

    def settings(self) -> dict[str, Any]:
        return describe_config(self.plain.config)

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
        if (kind := rotation_kinds(self.plain.config)[block]) is None:
            return first
        rotary = self.hooked.rotary_emb.original_component
        return first | {"position_embeddings": rotary(state, first["position_ids"], kind)}

    @property
    def logit_cap(self) -> float | None:
        return getattr(self.plain.config, "final_logit_softcapping", None)

    def writing_weights(self, site: str, block: int) -> Tensor:
        own = self.hooked.blocks[block]
        linear = (own.mlp.out if site == "neurons" else own.attn.o).original_component
        weight: Tensor = linear.weight.T if isinstance(linear, torch.nn.Linear) else linear.weight  # or a Conv1D
        return weight

    def fused(self) -> FusedModel | None:
        known = self.family.verified and self.processing == "none" and not rotation_switch(self.config)
        return fuse(self.hooked, self.family) if known else None

    def unembedding(self) -> tuple[Tensor, Tensor | None]:
        linear = self.hooked.unembed.original_component
        return linear.weight, linear.bias

    def move(self, target: torch.device | torch.dtype) -> None:
        with exact_buffers(self.plain):
            self.hooked.to(target)

    def give_tokenizer(self, tokenizer: Any) -> None:
        # The bridge takes its first tokenizer to have been set up already, and would cut off a BOS that is not there.
        # It sets up a second one itself, as `boot_transformers` does, but also takes its size for the model's.
        cfg = self.hooked.cfg
        sizes = cfg.d_vocab, cfg.d_vocab_out
        for _ in range(2):
            self.hooked.tokenizer = tokenizer
        cfg.d_vocab, cfg.d_vocab_out = sizes

    def untrained(self, seed: int) -> Any:
        weight = next(self.hooked.blocks[0].mlp.parameters())
        return build_bridge(cast(reinitialise(self.plain, seed), weight.dtype).to(weight.device))

    def _steps(self, index: int) -> Iterator[Step]:
        block, name = self.hooked.blocks[index], f"blocks.{index}"
        norms = ("ln1", "ln2", *(("ln1_post", "ln2_post") if self.family.output_norms else ()))
        yield from (self._norm_step(getattr(block, norm), f"{name}.{norm}") for norm in norms)
        yield from (Shared(f"{name}.attn.{part}.hook_out", f"{name}.attn.{part}.hook_in") for part in "qk")
        gate = [("mlp", "gate")] if self.family.mlp == "gated" else []
        for owner, part in (("attn", "v"), ("attn", "o"), *gate, ("mlp", "in"), ("mlp", "out")):
            if (bias := getattr(getattr(block, owner), part).original_component.bias) is not None:
                yield Bias(f"{name}.{owner}.{part}.hook_out", bias)
        sites, function = (
            (f"{name}.mlp.in.hook_out", f"{name}.mlp.out.hook_in"),
            activation_function(self.hooked.cfg.act_fn),
        )
        yield Gated(f"{name}.mlp.gate.hook_out", *sites, function) if gate else Nonlinear(*sites, function)

    def _wiring(self) -> Wiring:
        hooked, table = self.hooked, self.hooked.embed.original_component
        blocks = tuple(tuple(self._steps(index)) for index in range(hooked.cfg.n_layers))
        if self.family.norm_after:
            return Wiring("embed_ln.hook_in", table, (self._norm_step(hooked.embed_ln, "embed_ln"),), blocks, None)
        return Wiring(self.site_name("input", 0), table, (), blocks, self._norm(hooked.ln_final))

    def _norm(self, part: Any) -> Norm:
        inner = part.original_component
        if self.family.norm == "layer":
            return Norm(inner.weight, inner.bias, inner.eps)
        gain = inner.weight + 1 if self.family.unit_gain else inner.weight
        return Norm(gain, torch.zeros_like(gain), self.plain.config.rms_norm_eps, centred=False)

    def _norm_step(self, part: Any, name: str) -> Nonlinear:
        return Nonlinear(f"{name}.hook_in", f"{name}.hook_out", self._norm(part))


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
    for part in bridge.modules() if family.verified else ():
        if hasattr(part, "use_native_layernorm_autograd"):
            part.use_native_layernorm_autograd = True  # one kernel in place of seven
    return bridge.eval()
