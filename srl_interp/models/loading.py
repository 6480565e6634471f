"""One loader for every way of naming a model."""

import copy
from dataclasses import replace
from typing import Any

import torch

from srl_interp.support.errors import ModelError, OptionError, check_choice, first_line

from .adapters import inner_model, uncompiled
from .backends import backend_of, is_wrapped
from .checks import check_model, reference_of
from .conversion import has_hooked_transformer, wrap
from .identity import count_user_hooks
from .memory import release_models, watch
from .model import Model
from .names import TOKENIZER_KEY
from .plain import Plain, find_tokenizer, load_module, load_plain, quiet_transformers
from .tokenizers import load_tokenizer
from .torch_state import plain_torch, seeded

DTYPES = {"float32": torch.float32, "float64": torch.float64, "bfloat16": torch.bfloat16, "float16": torch.float16}
_SHORT_DTYPES = {"fp32": "float32", "fp64": "float64", "bf16": "bfloat16", "fp16": "float16"}


def choose_device(device: str | torch.device | None = None) -> torch.device:
    if device is None or device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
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
    if isinstance(source, Model) or is_wrapped(source):
        if revision:
            raise ModelError("revision= applies to a hub id, not to a model that is already in memory.")
        return _adopt(source, tokenizer, device, dtype)
    place = choose_device(device)
    release_models()
    return wrap_plain(
        load_plain(source, tokenizer=tokenizer, revision=revision, dtype=_choose_dtype(dtype, place)), place
    )


def wrap_plain(plain: Plain, device: torch.device | None = None) -> Model:
    """Wrap and check a module that nobody else holds."""
    module = plain.module.to(choose_device(device)).eval()
    # Wrapping adds split copies of q, k and v and silences some hooks, so both are counted first.
    parameters, carries_hooks = module.num_parameters(), count_user_hooks(module) > 0
    reference = reference_of(module)
    model = Model(
        wrap(module),
        plain.tokenizer,
        plain.name,
        plain.revision,
        parameters,
        plain.folder,
        has_language_head=not getattr(module, "srl_interp_headless", False),
        carries_hooks=carries_hooks,
        branch=plain.branch,
    )
    untested = has_hooked_transformer() and model.backend.plain is not None  # a bridge of TransformerLens 3
    check_model(model, reference, trust_sites=model.family.verified and not untested)
    watch(model.hooked, parameters)
    return model


def _adopt(source: Any, tokenizer: Any, device: str | torch.device | None, dtype: str | torch.dtype | None) -> Model:
    if isinstance(source, Model):
        model, dtype = source, dtype or source.dtype
        if tokenizer is not None:
            model = replace(model, tokenizer=load_tokenizer(tokenizer, model.hooked.cfg.d_vocab))
    else:
        plain = backend_of(source).plain
        config = getattr(plain, "config", None)
        given = tokenizer if tokenizer is not None else source.tokenizer
        given = given if given is not None else getattr(source.cfg, "tokenizer_name", None)
        weights = (p.numel() for name, p in source.named_parameters() if ".qkv." not in name)
        model = Model(
            source,
            find_tokenizer(given, config, source.cfg.d_vocab),
            getattr(config, "name_or_path", "") or source.cfg.model_name,
            getattr(config, "_commit_hash", None),
            sum(weights),
            has_language_head=not getattr(plain, "srl_interp_headless", False),
        )
        # Half precision on a CPU is slow and inexact, and is seldom what was meant.
        dtype = dtype or (None if model.device.type == "cpu" and model.dtype == torch.float16 else model.dtype)
    place = choose_device(device or model.device)
    wanted = _choose_dtype(dtype, place)
    if (place, wanted) != (model.device, model.dtype):
        try:
            moved = copy.deepcopy(model.hooked)
        except RuntimeError as error:
            raise ModelError(
                f"{model.name} cannot be copied to another device or dtype ({first_line(error)}). Before 4.4, "
                "TransformerLens keeps a backward pass's tensors: upgrade it, or load the model afresh."
            ) from error
        for target in (place, wanted):
            backend_of(moved).move(target)
        model = replace(model, hooked=moved)
    if not isinstance(source, Model) and not model.family.verified:
        check_model(model, None)
    return model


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
    if is_wrapped(model := uncompiled(model)):
        return model
    config = getattr(inner_model(model), "config", None)
    if config is not None and tokenizer is None and not _names_tokenizer(config):
        return wrap(load_module(model).module.to(choose_device()))
    loaded = load_model(model, tokenizer=tokenizer)
    if loaded.hooked.tokenizer is None:
        own = copy.deepcopy(loaded.tokenizer.source)
        loaded.backend.give_tokenizer(own)
    return loaded.hooked


def _names_tokenizer(config: Any) -> bool:
    return bool(config.name_or_path or getattr(config, TOKENIZER_KEY, None))


def untrained_twin(model: Model, seed: int) -> Model:
    """The same architecture and tokenizer with fresh weights: what a probe finds without any learning."""
    with quiet_transformers(), seeded(seed):
        hooked = model.backend.untrained(seed)
    watch(hooked, model.parameters)
    inputs: dict[str, Any] = {"bos_first": model.bos_first, "chat": model.chat}
    return Model(hooked, model.tokenizer, f"{model.name} (untrained)", parameters=model.parameters, **inputs)
