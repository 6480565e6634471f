"""`HookedTransformer`, which TransformerLens has up to 3.9."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from einops import rearrange
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from srl_interp.errors import ModelError
from srl_interp.models.backend import SITES, Backend, Call, Report, generation_notes
from srl_interp.models.families import (
    FAMILIES,
    Bias,
    Family,
    Nonlinear,
    Norm,
    Shared,
    Step,
    Wiring,
    activation_function,
)
from srl_interp.models.torch_state import seeded

CONVERTED = ("gpt2", "pythia")
"""The families whose `HookedTransformer` is known in full. Any other is read through its neurons and its stream."""


class HookedBackend(Backend):
    """TransformerLens's own implementation of the architecture, with converted weights."""

    sites = SITES | {"attention": "blocks.{}.hook_attn_out"}

    @property
    def family(self) -> Family:
        cfg = self.hooked.cfg
        if cfg.attn_only or cfg.attention_dir != "causal":
            raise ModelError("This HookedTransformer is not a causal decoder with MLPs, so it has no neurons to study.")
        # One built from a bare config names no architecture, and has GPT-2's wiring by default.
        plain = cfg.normalization_type in ("LN", "LNPre") and not cfg.gated_mlp and not cfg.post_embedding_ln
        architecture = cfg.original_architecture or (FAMILIES["gpt2"].architecture if plain else "")
        known = (family for family in FAMILIES.values() if family.architecture == architecture)
        family = next(known, Family(architecture or "unknown", architecture))
        return family if family.name in CONVERTED else replace(family, paths=None, capabilities=frozenset())

    @property
    def context(self) -> int:
        return int(self.hooked.cfg.n_ctx)

    @property
    def processing(self) -> str:
        if self.hooked.cfg.normalization_type in ("LNPre", "RMSPre"):
            return "folded"
        embedding = self.hooked.W_E[:64].float()
        return "centred" if embedding.mean(-1).abs().max() < 1e-5 * embedding.abs().max() else "none"

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self.hooked.cfg).items() if "name" not in key}

    def start_pass(self, inputs: Mapping[str, Tensor]) -> None:
        self.hooked(inputs["input_ids"], attention_mask=inputs["attention_mask"])

    def watch_calls(self, report: Report) -> list[RemovableHandle]:
        # `generate` and `run_with_hooks` go around the model's own call, so the embedding and the blocks are watched.
        embedded: list[Tensor] = []

        def on_embedding(module: Any, args: tuple[Any, ...]) -> None:
            notes = generation_notes()
            if notes is None or "prompt" not in notes or args[0].shape[1] > 1:
                embedded.clear()
            embedded.append(args[0])  # `generate` embeds each token once, even without a KV cache

        def on_block(block: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            rows, length = args[0].shape[:2]
            entry = kwargs.get("past_kv_cache_entry")
            cached = 0 if entry is None else entry.past_keys.shape[1]
            tokens = torch.cat(embedded, 1)[:, -length:] if embedded else None
            if tokens is not None and tokens.shape != (rows, length):
                tokens = None
            report(Call((rows, length), tokens, kwargs.get("attention_mask"), cached))

        handles = [block.register_forward_pre_hook(on_block, with_kwargs=True) for block in self.hooked.blocks]
        return [self.hooked.embed.register_forward_pre_hook(on_embedding), *handles]

    def unembedding(self) -> tuple[Tensor, Tensor | None]:
        return self.hooked.W_U.T, self.hooked.b_U

    def writing_weights(self, site: str, block: int) -> Tensor:
        own = self.hooked.blocks[block]
        weight: Tensor = own.mlp.W_out if site == "neurons" else own.attn.W_O.flatten(0, 1)
        return weight

    def move(self, target: torch.device | torch.dtype) -> None:
        self.hooked.to(target, print_details=False)

    def give_tokenizer(self, tokenizer: Any) -> None:
        # As a stock model does. A tokenizer with no BOS of its own would be given one that is not in the vocabulary.
        self.hooked.cfg.default_prepend_bos = tokenizer.bos_token is not None and self.family.name != "pythia"
        self.hooked.set_tokenizer(tokenizer)

    def untrained(self, seed: int) -> Any:
        cfg = copy.deepcopy(self.hooked.cfg)
        cfg.init_weights, cfg.tokenizer_name, cfg.seed, cfg.initializer_range = True, None, None, 0.02
        with seeded(seed):
            return type(self.hooked)(cfg).eval()

    def _steps(self, index: int) -> Iterator[Step]:
        block, name, cfg = self.hooked.blocks[index], f"blocks.{index}", self.hooked.cfg
        stream, mlp = f"{name}.hook_resid_pre", (block.mlp.W_in, block.mlp.b_in)
        values = rearrange(block.attn.W_V, "head width part -> width (head part)"), block.attn.b_V.flatten()
        yield Nonlinear(stream, f"{name}.attn.hook_v", Norm(block.ln1.w, block.ln1.b, cfg.eps), values)
        yield from (Shared(f"{name}.attn.hook_{part}") for part in "qk")
        yield Bias(f"{name}.hook_attn_out", block.attn.b_O)
        stream = stream if cfg.parallel_attn_mlp else f"{name}.hook_resid_mid"
        yield Nonlinear(stream, f"{name}.mlp.hook_pre", Norm(block.ln2.w, block.ln2.b, cfg.eps), mlp)
        yield Nonlinear(f"{name}.mlp.hook_pre", f"{name}.mlp.hook_post", activation_function(cfg.act_fn))
        yield Bias(f"{name}.hook_mlp_out", block.mlp.b_out)

    def _wiring(self) -> Wiring:
        hooked, last = self.hooked, self.hooked.ln_final
        blocks = tuple(tuple(self._steps(index)) for index in range(hooked.cfg.n_layers))
        return Wiring(self.site_name("input", 0), hooked.embed, (), blocks, Norm(last.w, last.b, hooked.cfg.eps))


def convert(module: Any) -> Any:
    """A `HookedTransformer` with the unprocessed weights of a GPT-2 or Pythia module."""
    import transformer_lens
    from transformer_lens.pretrained import weight_conversions

    config = module.config
    d_head = config.hidden_size // config.num_attention_heads
    if config.model_type == "gpt2":
        convert_weights = weight_conversions.convert_gpt2_weights
        wiring = {
            "d_mlp": config.n_inner or 4 * config.n_embd,
            "act_fn": config.activation_function,
            "eps": config.layer_norm_epsilon,
            "use_attn_scale": config.scale_attn_weights,
            "scale_attn_by_inverse_layer_idx": config.scale_attn_by_inverse_layer_idx,
        }
    else:
        convert_weights = weight_conversions.convert_neox_weights
        wiring = {
            "d_mlp": config.intermediate_size,
            "act_fn": config.hidden_act,
            "eps": config.layer_norm_eps,
            "parallel_attn_mlp": config.use_parallel_residual,
            "positional_embedding_type": "rotary",
            "rotary_adjacent_pairs": False,
            "rotary_dim": int(d_head * config.rope_parameters["partial_rotary_factor"]),
            "rotary_base": int(config.rope_parameters["rope_theta"]),
        }
        if not hasattr(module, "embed_out"):  # the converter still uses this name for the head
            module.embed_out = module.get_output_embeddings()
    lens: Any = transformer_lens
    cfg = lens.HookedTransformerConfig(
        n_layers=config.num_hidden_layers,
        d_model=config.hidden_size,
        n_heads=config.num_attention_heads,
        d_head=d_head,
        n_ctx=config.max_position_embeddings,
        d_vocab=config.vocab_size,
        normalization_type="LN",
        default_prepend_bos=False,
        original_architecture=type(module).__name__,
        model_name=module.name_or_path or "custom",
        init_weights=False,
        dtype=module.dtype,
        device=str(module.device),
        **wiring,
    )
    hooked = lens.HookedTransformer(cfg)
    hooked.load_and_process_state_dict(
        convert_weights(module, cfg),
        fold_ln=False,
        center_writing_weights=False,
        center_unembed=False,
        fold_value_biases=False,
    )
    return hooked.eval()
