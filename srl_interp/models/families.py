"""What is known about each family of models, as data.

`FAMILIES` says how each is built, where its parts are, and what it can be used for. The functions after it read what
differs within a family from a `transformers` config. `Wiring`, at the end, describes one model's norms, biases and
activations as the steps that a decomposition must follow.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.errors import ModelError

Capability = Literal["components", "decomposition", "training", "edges"]
_NEEDED_FOR: dict[Capability, str] = {
    "components": "editing attention heads and whole attention or MLP outputs",
    "decomposition": "contextual decomposition, whose rules do not cover its blocks",
    "edges": "tracing edges, which takes a stream that is the plain sum of what heads and MLPs write",
    "training": "silencing neurons or training single blocks",
}


@dataclass(frozen=True)
class Paths:
    """Module paths in a `transformers` model: of the blocks below the backbone, and of each block's MLP."""

    blocks: str
    mlp_in: str
    mlp_out: str
    mlp_gate: str | None = None


@dataclass(frozen=True)
class Family:
    """A family of models that share an architecture.

    Attributes:
        name: What results call it.
        architecture: Its `transformers` class with a language-model head.
        causal: Whether it is a decoder. Otherwise it is an encoder, whose input is framed by CLS and SEP.
        norm: The kind of its norms.
        norm_after: Norms follow each residual add, with one on the embeddings and none at the end.
        mlp: Whether a neuron is an activation, or an activation times a second projection.
        attention: Whether each head has keys and values of its own.
        output_norms: Attention's and the MLP's outputs are normed before they join the stream.
        unit_gain: A norm's gain is 1 + its weight.
        needs_bos: A decoder that was trained with a BOS before every text, and is given one. With None, it is
            given one if its tokenizer adds one.
        caps_attention: Its attention scores have the soft cap that its config names.
        token_types: The sentence of a pair is a second segment, after one SEP. Other encoders put two between them.
        language_head: The module that turns an encoder's final state into logits.
        wrapped_as: The architecture whose TransformerLens adapter serves it, if it has none of its own.
        positions_after_padding: Position numbers start after the padding token's id, which shortens the context.
        paths: Where its parts are, if that is known.
        capabilities: What it offers beyond neurons and the residual stream, which every family has.
    """

    name: str
    architecture: str = ""
    causal: bool = True
    norm: Literal["layer", "rms"] = "layer"
    norm_after: bool = False
    mlp: Literal["plain", "gated"] = "plain"
    attention: Literal["multi-head", "grouped"] = "multi-head"
    output_norms: bool = False
    unit_gain: bool = False
    needs_bos: bool | None = None
    caps_attention: bool = False
    token_types: bool = False
    language_head: str = "lm_head"
    wrapped_as: str | None = None
    positions_after_padding: bool = False
    paths: Paths | None = None
    capabilities: frozenset[Capability] = frozenset()

    @property
    def verified(self) -> bool:
        """Whether tests cover its sites. Any other family is checked as it loads."""
        return self.paths is not None

    def require(self, capability: Capability) -> None:
        """Raise `ModelError` unless the family has the capability."""
        if capability in self.capabilities:
            return
        able = ", ".join(family.name for family in FAMILIES.values() if capability in family.capabilities)
        offered = ", ".join(["neurons", *sorted(self.capabilities)])
        raise ModelError(
            f"The architecture {self.name!r} lacks the capability {capability!r}, which is needed for "
            f"{_NEEDED_FOR[capability]}. It offers only {offered} and the residual stream. These have it: {able}."
        )


_EVERYTHING = frozenset(_NEEDED_FOR)
_ROBERTA = Family(
    "roberta",
    "RobertaForMaskedLM",
    causal=False,
    norm_after=True,
    positions_after_padding=True,
    paths=Paths("encoder.layer", "intermediate.dense", "output.dense"),
    capabilities=_EVERYTHING - {"edges"},
)
_LLAMA = Family(
    "llama",
    "LlamaForCausalLM",
    norm="rms",
    mlp="gated",
    attention="grouped",
    needs_bos=True,
    paths=Paths("layers", "mlp.up_proj", "mlp.down_proj", "mlp.gate_proj"),
    capabilities=_EVERYTHING,
)
_GEMMA = replace(_LLAMA, output_norms=True, unit_gain=True, capabilities=_ROBERTA.capabilities)
FAMILIES = {
    "gpt2": Family(
        "gpt2", "GPT2LMHeadModel", needs_bos=False, paths=Paths("h", "mlp.c_fc", "mlp.c_proj"), capabilities=_EVERYTHING
    ),
    "gpt_neox": Family(
        "pythia",
        "GPTNeoXForCausalLM",
        needs_bos=False,
        paths=Paths("layers", "mlp.dense_h_to_4h", "mlp.dense_4h_to_h"),
        capabilities=_EVERYTHING,
    ),
    "llama": _LLAMA,
    "qwen2": replace(_LLAMA, name="qwen2", architecture="Qwen2ForCausalLM", needs_bos=None),
    "qwen3": replace(_LLAMA, name="qwen3", architecture="Qwen3ForCausalLM", needs_bos=None),
    "gemma2": replace(_GEMMA, name="gemma2", architecture="Gemma2ForCausalLM", caps_attention=True),
    "gemma3_text": replace(_GEMMA, name="gemma3", architecture="Gemma3ForCausalLM"),
    "roberta": _ROBERTA,
    "xlm-roberta": replace(
        _ROBERTA, name="xlm-roberta", architecture="XLMRobertaForMaskedLM", wrapped_as=_ROBERTA.architecture
    ),
    "bert": replace(
        _ROBERTA,
        name="bert",
        architecture="BertForMaskedLM",
        positions_after_padding=False,
        token_types=True,
        language_head="cls",
    ),
}
"""By the `model_type` of a `transformers` config."""


def family_of_config(config: Any) -> Family:
    """The family of a `transformers` config. A decoder that is not listed gets one with no capabilities."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as DECODERS
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as ENCODERS

    kind = config.model_type
    if config.get_text_config() is not config:
        raise ModelError(f"This {kind!r} model is multimodal. Load its text model alone, and pass that.")
    if getattr(config, "quantization_config", None):
        raise ModelError(f"This {kind!r} model is quantised. Pass the model that it was made from.")
    if getattr(config, "use_bidirectional_attention", None):
        raise ModelError(f"This {kind!r} model attends both ways in this config, and is supported as a decoder only.")

    if kind in FAMILIES and (FAMILIES[kind].causal or not config.is_decoder):
        return FAMILIES[kind]
    if kind in ENCODERS or kind not in DECODERS or getattr(config, "is_encoder_decoder", False):
        raise ModelError(
            f"The architecture {kind!r} is not supported. Use one of {', '.join(FAMILIES)}, "
            "or another decoder that TransformerLens knows."
        )
    return Family(kind, DECODERS[kind])


def context_length(config: Any) -> int:
    """The most tokens that a model with this `transformers` config takes."""
    length = getattr(config, "max_position_embeddings", None) or 2048
    if config.model_type in FAMILIES and FAMILIES[config.model_type].positions_after_padding:
        length -= config.pad_token_id + 1

    # Within one window every block takes the same mask, which partial and fused passes rely on.
    window = getattr(config, "sliding_window", None)
    layer_types = getattr(config, "layer_types", None)
    if window and (not layer_types or "sliding_attention" in layer_types):
        length = min(length, window)
    return int(length)


def rotation_switch(config: Any) -> int | None:
    """The length beyond which a whole batch gets other rotary frequencies, as under `longrope`."""
    rope = getattr(config, "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None


def logit_scale(config: Any) -> float:
    """What multiplies the logits after the unembedding, as in Granite and Cohere. Loading checks the result."""
    factor = getattr(config, "logit_scale", None) or 1
    divisor = getattr(config, "logits_scaling", None) or 1
    return float(factor / divisor)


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
