"""One loader for every way of naming a model.

A plain `transformers` model is loaded or copied, wrapped by TransformerLens with no processing of its weights, and then
checked: the wrapped model must compute what the plain one did. A model that is wrapped already is used as it is.
"""

import copy
import warnings
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

import torch
from torch import Tensor

from srl_interp.errors import ModelError, OptionError, check_choice, first_line
from srl_interp.models.bridge import BridgeBackend, build_bridge, give_bridge_tokenizer, move_bridge
from srl_interp.models.families import family_of_config
from srl_interp.models.hooked import CONVERTED, convert, give_hooked_tokenizer, move_hooked
from srl_interp.models.model import Mask, Model, States, Tokens, backend_of, is_wrapped
from srl_interp.models.names import TOKENIZER_KEY
from srl_interp.models.plain import (
    Plain,
    find_tokenizer,
    inner_model,
    load_module,
    load_plain,
    quiet_transformers,
    uncompiled,
)
from srl_interp.models.tokenizers import load_tokenizer
from srl_interp.models.torch_state import plain_torch, release_models, seeded, watch
from srl_interp.models.weights import count_user_hooks

DTYPES = {"float32": torch.float32, "float64": torch.float64, "bfloat16": torch.bfloat16, "float16": torch.float16}
_SHORT_DTYPES = {"fp32": "float32", "fp64": "float64", "bf16": "bfloat16", "fp16": "float16"}


@plain_torch()
def load_model(
    source: Any,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> Model:
    """Make a model ready for analysis, leaving the caller's model, tokenizer and hooks as they were.

    Args:
        source: A hub id or short name (`name@revision` works), a folder, a `transformers` module, a
            `TransformerBridge`, a `HookedTransformer`, or an earlier result of this function. A module is copied. A
            TransformerLens model is used as it is, with its hooks, unless its device or dtype has to change.
        tokenizer: A tokenizer, or its name or folder. By default, the one that the model names.
        revision: A branch, tag or commit on the hub.
        device: By default CUDA, else MPS, else the CPU. A TransformerLens model stays where it is.
        dtype: float32 by default, whatever the checkpoint holds.

    Returns:
        A `Model`, which every analysis takes.

    Examples:
        >>> si.load_model("pythia-70m", device="cpu").dtype
        torch.float32
    """
    source = uncompiled(source)
    if revision and (isinstance(source, Model) or is_wrapped(source)):
        raise ModelError("revision= applies to a hub id, not to a model that is already in memory.")
    if isinstance(source, Model):
        return _reuse(source, tokenizer, device, dtype)
    if is_wrapped(source):
        return _adopt(source, tokenizer, device, dtype)

    place = choose_device(device)
    release_models()
    plain = load_plain(source, tokenizer=tokenizer, revision=revision, dtype=_choose_dtype(dtype, place))
    return wrap_plain(plain, place)


@plain_torch()
def to_hooked(model: Any, *, tokenizer: Any = None) -> Any:
    """Get the TransformerLens model, for your own hooks.

    Its weights are unprocessed. Every verb accepts it, and applies the hooks that you add to it.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        tokenizer: A tokenizer, or its name or folder, for a model that names none.

    Returns:
        A `TransformerBridge` on TransformerLens 4, or a `HookedTransformer` on 3.9.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> model("The cook left").ndim
        3
    """
    model = uncompiled(model)
    if is_wrapped(model):
        return model

    # A module with no tokenizer cannot become a `Model`, but can still be run on tokens.
    config = getattr(inner_model(model), "config", None)
    if config is not None and tokenizer is None and not _names_tokenizer(config):
        return wrap(load_module(model).module.to(choose_device()))

    loaded = load_model(model, tokenizer=tokenizer)
    if loaded.hooked.tokenizer is None:
        give = give_bridge_tokenizer if isinstance(loaded.backend, BridgeBackend) else give_hooked_tokenizer
        give(loaded.hooked, copy.deepcopy(loaded.tokenizer.source))
    return loaded.hooked


def _names_tokenizer(config: Any) -> bool:
    return bool(config.name_or_path or getattr(config, TOKENIZER_KEY, None))


def untrained_model(model: Model, seed: int) -> Model:
    """The same architecture and tokenizer with fresh weights: what a probe finds without any learning."""
    with quiet_transformers(), seeded(seed):
        hooked = model.backend.untrained(seed)
    watch(hooked, model.parameters)
    return Model(
        hooked,
        model.tokenizer,
        name=f"{model.name} (untrained)",
        parameters=model.parameters,
        bos_first=model.bos_first,
        chat=model.chat,
    )


def choose_device(device: str | torch.device | None = None) -> torch.device:
    """The device that was asked for, if it works. By default it is CUDA, else MPS, else the CPU."""
    if device is None or device == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        if torch.mps.is_available():
            return torch.device("mps")
        return torch.device("cpu")
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise OptionError(f"The device {device!r} is not available ({first_line(error)}). Try 'cpu'.") from error


def _choose_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    name = str(dtype or "float32").removeprefix("torch.")
    name = _SHORT_DTYPES.get(name, name)
    check_choice("dtype", name, DTYPES)
    if name == "float64" and device.type == "mps":
        raise OptionError("MPS has no float64. Use float32, or device='cpu'.")
    return DTYPES[name]


def wrap_plain(plain: Plain, device: torch.device | None = None) -> Model:
    """Wrap and check a module that nobody else holds."""
    module = plain.module.to(choose_device(device)).eval()

    # Wrapping adds split copies of q, k and v and silences some hooks, so both are counted first.
    parameters = module.num_parameters()
    carries_hooks = count_user_hooks(module) > 0
    reference = reference_of(module)

    model = Model(
        wrap(module),
        plain.tokenizer,
        name=plain.name,
        revision=plain.revision,
        parameters=parameters,
        folder=plain.folder,
        has_language_head=not getattr(module, "srl_interp_headless", False),
        carries_hooks=carries_hooks,
        branch=plain.branch,
    )

    # No test covers the sites of a bridge of TransformerLens 3.
    is_old_bridge = has_hooked_transformer() and model.backend.plain is not None
    check_model(model, reference, trust_sites=model.family.verified and not is_old_bridge)
    watch(model.hooked, parameters)
    return model


def wrap(module: Any) -> Any:
    """Make a TransformerLens model of a module that nobody else holds, since a bridge rewrites it in place."""
    family = family_of_config(module.config)
    if not family.causal and _lens_version() < (4, 3):
        raise ModelError(
            f"{family.name} needs TransformerLens 4.3 or newer. Run: pip install 'transformer-lens>=4.3,<5'"
        )
    with quiet_transformers(), seeded(0), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if has_hooked_transformer() and family.name in CONVERTED:
            return convert(module)
        return build_bridge(module)


def has_hooked_transformer() -> bool:
    """`HookedTransformer` exists up to TransformerLens 3.9."""
    return _lens_version() < (4,)


def _lens_version() -> tuple[int, ...]:
    return tuple(map(int, version("transformer-lens").split(".")[:2]))


def _reuse(model: Model, tokenizer: Any, device: str | torch.device | None, dtype: str | torch.dtype | None) -> Model:
    """An earlier result of `load_model`, with whatever is now asked for instead."""
    if tokenizer is not None:
        model = replace(model, tokenizer=load_tokenizer(tokenizer, model.hooked.cfg.d_vocab))
    return _moved(model, device, dtype or model.dtype)


def _adopt(hooked: Any, tokenizer: Any, device: str | torch.device | None, dtype: str | torch.dtype | None) -> Model:
    """A `Model` around a user's own TransformerLens model."""
    backend = backend_of(hooked)
    if tokenizer is None:
        tokenizer = hooked.tokenizer
    if tokenizer is None:
        tokenizer = getattr(hooked.cfg, "tokenizer_name", None)

    model = Model(
        hooked,
        find_tokenizer(tokenizer, backend.config, hooked.cfg.d_vocab),
        name=getattr(backend.config, "name_or_path", "") or hooked.cfg.model_name,
        revision=getattr(backend.config, "_commit_hash", None),
        # A bridge holds q, k and v both joined and split.
        parameters=sum(weight.numel() for name, weight in hooked.named_parameters() if ".qkv." not in name),
        has_language_head=not getattr(backend.plain, "srl_interp_headless", False),
    )

    if not dtype:
        # Half precision on a CPU is slow and inexact, and is seldom what was meant.
        is_half_on_cpu = model.device.type == "cpu" and model.dtype == torch.float16
        dtype = torch.float32 if is_half_on_cpu else model.dtype
    model = _moved(model, device, dtype)

    if not model.family.verified:
        check_model(model, reference=None)
    return model


def _moved(model: Model, device: str | torch.device | None, dtype: str | torch.dtype) -> Model:
    """The model itself if it has this device and dtype, and otherwise a copy that has them."""
    place = choose_device(device or model.device)
    wanted = _choose_dtype(dtype, place)
    if (place, wanted) == (model.device, model.dtype):
        return model

    try:
        hooked = copy.deepcopy(model.hooked)
    except RuntimeError as error:
        raise ModelError(
            f"{model.name} cannot be copied to another device or dtype ({first_line(error)}). Before 4.4, "
            "TransformerLens keeps a backward pass's tensors: upgrade it, or load the model afresh."
        ) from error

    move = move_bridge if isinstance(model.backend, BridgeBackend) else move_hooked
    move(hooked, place)
    move(hooked, wanted)
    return replace(model, hooked=hooked)


def check_batch(vocabulary: int, device: torch.device) -> tuple[Tokens, Mask]:
    """Two short rows that differ only in their last two tokens."""
    pattern = torch.tensor([[3, 8, 5, 9, 4, 7], [3, 8, 5, 9, 6, 5]])
    tokens = (pattern * 37 % (vocabulary - 5) + 5).to(device)  # the first few ids are often special tokens
    return tokens, torch.ones_like(tokens, dtype=torch.bool)


class Reference(NamedTuple):
    """What the plain model gives on the check batch, taken before wrapping rewrites it."""

    state: States
    logits: Tensor


@torch.no_grad()
def reference_of(module: Any) -> Reference:
    """Run the plain model on the check batch."""
    tokens, mask = check_batch(module.config.vocab_size, module.device)
    if getattr(module.config, "attn_logit_softcapping", None):
        module.set_attn_implementation("eager")  # the default kernel leaves the cap out
    inputs = {"input_ids": tokens, "attention_mask": mask.long()}
    return Reference(module.base_model(**inputs).last_hidden_state, module(**inputs).logits)


def agree(found: Tensor, expected: Tensor, tolerance: float = 2e-3, roundings: int = 10) -> bool:
    """Whether two tensors differ by no more than a share `tolerance`, or by a few of their dtype's own roundings.

    If what is expected is itself not finite, they agree: that is reported where it is read, with its layer.
    """
    bound = max(tolerance, roundings * torch.finfo(found.dtype).eps) * expected.float().norm()
    if not bound.isfinite():
        return True
    return bool((found.float() - expected.float()).norm() <= bound)


@torch.no_grad()
def check_model(model: Model, reference: Reference | None, *, trust_sites: bool = False) -> None:
    """Raise `ModelError` unless the model gives what the plain one did, and its sites are what their names say."""
    tokens, mask = check_batch(model.hooked.cfg.d_vocab, model.device)
    try:
        state = model.run(tokens, mask)
        problem = _compare(model, state, reference)
        if problem is None and not trust_sites:
            problem = _check_sites(model, tokens, mask, state)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError, ModelError) as error:
        problem = f"a trial pass failed ({first_line(error)})"

    if problem and model.carries_hooks:
        raise ModelError(
            f"{model.name} has torch hooks that do not survive wrapping: {problem}. "
            "Remove them, and add TransformerLens hooks to to_hooked(model) instead."
        )
    if problem:
        raise ModelError(
            f"{model.name} ({model.family.name}) cannot be analysed: {problem}. "
            "docs/models.md lists the families that are fully supported."
        )


def _compare(model: Model, state: States, reference: Reference | None) -> str | None:
    """What differs from the plain model, or from how a decoder must behave."""
    if model.causal:
        states = [state] if reference is None else [state, reference.state]
        # The rows of the check batch share their first four tokens.
        if not all(agree(rows[0, :4], rows[1, :4], tolerance=2e-4, roundings=1) for rows in states):
            return "later tokens change earlier states"

    if reference is None:
        return None
    if not agree(state, reference.state):
        return f"wrapping changes its hidden states in {model.dtype}"
    if model.has_language_head and not agree(model.unembed(reference.state[0]), reference.logits[0]):
        return "its logits are not those of its unembedding"
    return None


def _check_sites(model: Model, tokens: Tokens, mask: Mask, state: States) -> str | None:
    """For an unknown decoder: do its blocks run one by one, and is each neuron site all that feeds its MLP?"""
    seen: dict[str, Tensor] = {}
    with model.hooks([("unembed.hook_in", lambda value, hook: seen.update(final=value))]):
        logits = model.hooked(tokens)
    if not agree(state, seen["final"]):
        return "running its blocks one by one differs from a whole pass"
    if model.has_language_head and not agree(model.unembed(state[0]), logits[0]):
        return "its logits are not those of its unembedding"

    def silence(value: Tensor, hook: Any) -> Tensor:
        seen["neurons"] = value
        return torch.zeros_like(value)

    def keep_output(value: Tensor, hook: Any) -> None:
        seen["output"] = value

    for block in range(model.n_layers):
        hooks = [(model.backend.site_name("neurons", block), silence), (f"blocks.{block}.hook_mlp_out", keep_output)]
        changed = model.run(tokens, mask, hooks=hooks)
        if seen["neurons"].shape != (*tokens.shape, model.d_mlp):
            return f"block {block} has no plain MLP of {model.d_mlp} neurons"

        # A silent MLP writes only its bias, which is the same at every position.
        output = seen["output"]
        is_constant = agree(output, output[:1, :1].expand_as(output))
        if not is_constant or changed.equal(state):
            return f"silencing the neurons of block {block} does not silence its MLP"
    return None
