"""The backend for `HookedTransformer`, which TransformerLens has up to 3.9."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from einops import rearrange
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from srl_interp.errors import ModelError
from srl_interp.models.backend import SITES, Backend, Call, Report, generation_notes, require_decomposable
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

    def __init__(self, hooked: Any) -> None:
        self.hooked = hooked
        self.context = int(hooked.cfg.n_ctx)
        cap = getattr(hooked.cfg, "output_logits_soft_cap", None) or 0
        self.logit_cap = cap if cap > 0 else None  # the config says "no cap" by a negative number

    @property
    def family(self) -> Family:
        cfg = self.hooked.cfg
        if cfg.attn_only or cfg.attention_dir != "causal":
            raise ModelError("This HookedTransformer is not a causal decoder with MLPs, so it has no neurons to study.")

        # One built from a bare config names no architecture, and has GPT-2's wiring by default.
        architecture = cfg.original_architecture
        if not architecture:
            like_gpt2 = cfg.normalization_type in ("LN", "LNPre") and not cfg.gated_mlp and not cfg.post_embedding_ln
            architecture = FAMILIES["gpt2"].architecture if like_gpt2 else ""

        known = (family for family in FAMILIES.values() if family.architecture == architecture)
        family = next(known, Family(architecture or "unknown", architecture))
        if family.name in CONVERTED:
            return family
        return replace(family, paths=None, capabilities=frozenset())

    @property
    def processing(self) -> str:
        if self.hooked.cfg.normalization_type in ("LNPre", "RMSPre"):
            return "folded"

        # Centring leaves no trace in the config, so some embeddings are looked at.
        embedding = self.hooked.W_E[:64].float()
        is_centred = embedding.mean(-1).abs().max() < 1e-5 * embedding.abs().max()
        return "centred" if is_centred else "none"

    def start_pass(self, inputs: Mapping[str, Tensor]) -> None:
        self.hooked(inputs["input_ids"], attention_mask=inputs["attention_mask"])

    def watch_calls(self, report: Report) -> list[RemovableHandle]:
        # `generate` and `run_with_hooks` go around the model's own call, so the embedding and the blocks are watched.
        embedded: list[Tensor] = []

        def on_embedding(module: Any, args: tuple[Any, ...]) -> None:
            notes = generation_notes()
            is_next_token = notes is not None and "prompt" in notes and args[0].shape[1] <= 1
            if not is_next_token:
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
        parts = self.hooked.blocks[block]
        if site == "neurons":
            return parts.mlp.W_out
        return parts.attn.W_O.flatten(0, 1)

    def untrained(self, seed: int) -> Any:
        cfg = copy.deepcopy(self.hooked.cfg)
        cfg.init_weights = True
        cfg.tokenizer_name = None
        cfg.seed = None
        cfg.initializer_range = 0.02
        with seeded(seed):
            return type(self.hooked)(cfg).eval()

    def wiring(self) -> Wiring:
        require_decomposable(self)
        hooked = self.hooked
        blocks = tuple(tuple(_block_steps(hooked, index)) for index in range(hooked.cfg.n_layers))
        final_norm = Norm(hooked.ln_final.w, hooked.ln_final.b, hooked.cfg.eps)
        return Wiring(self.site_name("input", 0), hooked.embed, before=(), blocks=blocks, final_norm=final_norm)


def _block_steps(hooked: Any, index: int) -> Iterator[Step]:
    """A block's steps. No hook follows a norm's gain and shift, so each norm is joined to the next linear map."""
    block = hooked.blocks[index]
    name = f"blocks.{index}"
    cfg = hooked.cfg

    value_weight = rearrange(block.attn.W_V, "head width part -> width (head part)")
    yield Nonlinear(
        read=f"{name}.hook_resid_pre",
        write=f"{name}.attn.hook_v",
        function=Norm(block.ln1.w, block.ln1.b, cfg.eps),
        then=(value_weight, block.attn.b_V.flatten()),
    )
    yield Shared(f"{name}.attn.hook_q")
    yield Shared(f"{name}.attn.hook_k")
    yield Bias(f"{name}.hook_attn_out", block.attn.b_O)

    yield Nonlinear(
        read=f"{name}.hook_resid_pre" if cfg.parallel_attn_mlp else f"{name}.hook_resid_mid",
        write=f"{name}.mlp.hook_pre",
        function=Norm(block.ln2.w, block.ln2.b, cfg.eps),
        then=(block.mlp.W_in, block.mlp.b_in),
    )
    yield Nonlinear(
        read=f"{name}.mlp.hook_pre", write=f"{name}.mlp.hook_post", function=activation_function(cfg.act_fn)
    )
    yield Bias(f"{name}.hook_mlp_out", block.mlp.b_out)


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


def move_hooked(hooked: Any, target: torch.device | torch.dtype) -> None:
    """Change a `HookedTransformer`'s device or dtype, in place."""
    hooked.to(target, print_details=False)


def give_hooked_tokenizer(hooked: Any, tokenizer: Any) -> None:
    """Give a `HookedTransformer` that has no tokenizer this one, which it may change."""
    # As a stock model does. A tokenizer with no BOS of its own would be given one that is not in the vocabulary.
    hooked.cfg.default_prepend_bos = tokenizer.bos_token is not None and HookedBackend(hooked).family.name != "pythia"
    hooked.set_tokenizer(tokenizer)
