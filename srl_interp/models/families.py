"""One adapter per family: what its sites are called, and how its norms are wired."""

from dataclasses import dataclass
from typing import Any

from srl_interp.support.errors import ModelError, check_choice

SITES = {
    "neurons": "blocks.{}.mlp.hook_post",
    "mlp": "blocks.{}.hook_mlp_out",
    "heads": "blocks.{}.attn.hook_z",
    # On RoBERTa, `hook_attn_out` comes after the residual add and the norm: zeroing it erases the stream.
    "attention": "blocks.{}.attn.o.hook_out",
    "residual": "blocks.{}.hook_resid_post",
    "input": "blocks.{}.hook_resid_pre",
}
_HOOKED_TRANSFORMER_SITES = SITES | {"attention": "blocks.{}.hook_attn_out"}


@dataclass(frozen=True)
class Family:
    """`verified` families have tests for every site. Others get neuron sites only, checked as they load."""

    name: str
    architecture: str = ""
    causal: bool = True
    verified: bool = True
    norm_after: bool = False
    """Norms follow each residual add, with one on the embeddings and none at the end."""


FAMILIES = {
    "gpt2": Family("gpt2", "GPT2LMHeadModel"),
    "gpt_neox": Family("pythia", "GPTNeoXForCausalLM"),
    "roberta": Family("roberta", "RobertaForMaskedLM", causal=False, norm_after=True),
}


def family_of_config(config: Any) -> Family:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as DECODERS
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as ENCODERS

    kind = config.model_type
    if kind in FAMILIES and not (kind == "roberta" and config.is_decoder):
        return FAMILIES[kind]
    if kind in ENCODERS or kind not in DECODERS or getattr(config, "is_encoder_decoder", False):
        raise ModelError(
            f"The architecture {kind!r} is not supported. Use GPT-2, Pythia, RoBERTa, a custom GPT, "
            "or another decoder that TransformerLens knows."
        )
    return Family(kind, DECODERS[kind], verified=False)


def is_bridge(model: object) -> bool:
    return any(base.__name__ == "TransformerBridge" for base in type(model).__mro__)


def is_wrapped(model: object) -> bool:
    """Whether this is a TransformerLens model. Goes by name, since 4.x raises on asking for `HookedTransformer`."""
    return is_bridge(model) or any(base.__name__ == "HookedTransformer" for base in type(model).__mro__)


def family_of(hooked: Any) -> Family:
    if is_bridge(hooked):
        return family_of_config(hooked.original_model.config)
    cfg = hooked.cfg
    if cfg.attn_only or cfg.attention_dir != "causal":
        raise ModelError("This HookedTransformer is not a causal decoder with MLPs, so it has no neurons to study.")
    # A HookedTransformer built from a bare config names no architecture, and has GPT-2's wiring by default.
    plain = cfg.normalization_type in ("LN", "LNPre") and not cfg.gated_mlp and not cfg.post_embedding_ln
    architecture = cfg.original_architecture or (FAMILIES["gpt2"].architecture if plain else "")
    known = (family for family in FAMILIES.values() if family.architecture == architecture)
    return next(known, Family(architecture or "unknown", architecture, verified=False))


def site_name(hooked: Any, site: str, layer: int) -> str:
    """The hook name of a site such as `"neurons"` in a block, on either TransformerLens back end."""
    check_choice("site", site, SITES)
    if not 0 <= layer < hooked.cfg.n_layers:
        raise ModelError(f"There is no block {layer}: this model has blocks 0 to {hooked.cfg.n_layers - 1}.")
    if site in ("attention", "heads", "mlp") and not (family := family_of(hooked)).verified:
        raise ModelError(
            f"For the architecture {family.name!r} only neurons and the residual stream are supported. "
            "Components and heads need GPT-2, Pythia, RoBERTa or a custom GPT."
        )
    return (SITES if is_bridge(hooked) else _HOOKED_TRANSFORMER_SITES)[site].format(layer)
