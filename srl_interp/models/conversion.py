"""From a plain `transformers` model to a TransformerLens one, with no weight processing."""

import warnings
from importlib.metadata import version
from typing import Any

import torch

from srl_interp.support.errors import ModelError, first_line

from .activations import fuse_activations
from .families import family_of_config
from .plain import quiet_transformers


def has_hooked_transformer() -> bool:
    """`HookedTransformer` exists up to TransformerLens 3.9."""
    return int(version("transformer-lens").split(".")[0]) < 4


def wrap(module: Any) -> Any:
    """Wrap a module that nobody else holds: a bridge rewrites it in place."""
    family = family_of_config(module.config)
    with quiet_transformers(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if has_hooked_transformer() and family.verified:
            if not family.causal:
                raise ModelError("RoBERTa needs TransformerLens 4. Run: pip install 'transformer-lens>=4,<5'")
            return _convert(module).eval()
        from transformer_lens.model_bridge.sources._bridge_builder import build_bridge_from_module

        fuse_activations(module)
        # With eager attention the causal mask is always built, and the bridge's own attention needs it.
        if not family.verified:
            module.set_attn_implementation("eager")
        try:
            bridge = build_bridge_from_module(
                module, type(module).__name__, hf_config=module.config, dtype=module.dtype, device=module.device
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


def _convert(module: Any) -> Any:
    import transformer_lens
    from transformer_lens.pretrained import weight_conversions

    config = module.config
    d_head = config.hidden_size // config.num_attention_heads
    if config.model_type == "gpt2":
        convert = weight_conversions.convert_gpt2_weights
        wiring = {
            "d_mlp": config.n_inner or 4 * config.n_embd,
            "act_fn": config.activation_function,
            "eps": config.layer_norm_epsilon,
            "use_attn_scale": config.scale_attn_weights,
            "scale_attn_by_inverse_layer_idx": config.scale_attn_by_inverse_layer_idx,
        }
    else:
        convert = weight_conversions.convert_neox_weights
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
        convert(module, cfg), fold_ln=False, center_writing_weights=False, center_unembed=False, fold_value_biases=False
    )
    return hooked
