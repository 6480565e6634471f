"""One loader for every way of naming a model."""

import copy
from dataclasses import replace
from typing import Any

import torch

from srl_interp.support.errors import ModelError, OptionError, check_choice, first_line

from .checks import check_model, reference_state
from .conversion import wrap
from .families import is_bridge, is_wrapped
from .identity import count_user_hooks
from .model import Model
from .plain import TOKENIZER_KEY, Plain, find_tokenizer, load_module, load_plain
from .surgery import reinitialise
from .tokenizers import load_tokenizer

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
            `TransformerBridge`, a `HookedTransformer`, or an earlier result of this function. A module is copied.
            A TransformerLens model is used as it is, with its hooks, unless its device or dtype has to change.
        tokenizer: A tokenizer, or its name or folder. By default, the one that the model names.
        revision: A branch, tag or commit on the hub.
        device: By default CUDA, else MPS, else the CPU. A TransformerLens model stays where it is.
        dtype: float32 by default, whatever the checkpoint holds.
    """
    if isinstance(source, Model) or is_wrapped(source):
        if revision:
            raise ModelError("revision= applies to a hub id, not to a model that is already in memory.")
        return _adopt(source, tokenizer, device, dtype)
    place = choose_device(device)
    return wrap_plain(
        load_plain(source, tokenizer=tokenizer, revision=revision, dtype=_choose_dtype(dtype, place)), place
    )


def wrap_plain(plain: Plain, device: torch.device | None = None) -> Model:
    """Wrap and check a module that nobody else holds."""
    module = plain.module.to(choose_device(device)).eval()
    # Wrapping adds split copies of q, k and v and silences some hooks, so both are counted first.
    parameters, carries_hooks = module.num_parameters(), count_user_hooks(module) > 0
    reference = reference_state(module)
    model = Model(
        wrap(module),
        plain.tokenizer,
        plain.name,
        plain.revision,
        parameters,
        plain.folder,
        has_language_head=not getattr(module, "srl_interp_headless", False),
        carries_hooks=carries_hooks,
    )
    check_model(model, reference)
    return model


def _adopt(source: Any, tokenizer: Any, device: str | torch.device | None, dtype: str | torch.dtype | None) -> Model:
    if isinstance(source, Model):
        model, dtype = source, dtype or source.dtype
        if tokenizer is not None:
            model = replace(model, tokenizer=load_tokenizer(tokenizer, model.hooked.cfg.d_vocab))
    else:
        config = source.original_model.config if is_bridge(source) else None
        given = tokenizer if tokenizer is not None else source.tokenizer
        given = given if given is not None else getattr(source.cfg, "tokenizer_name", None)
        weights = (p.numel() for name, p in source.named_parameters() if ".qkv." not in name)
        model = Model(
            source,
            find_tokenizer(given, config, source.cfg.d_vocab),
            getattr(config, "name_or_path", "") or source.cfg.model_name,
            getattr(config, "_commit_hash", None),
            sum(weights),
            has_language_head=not getattr(getattr(source, "original_model", None), "srl_interp_headless", False),
        )
        # Half precision on a CPU is slow and inexact, and is seldom what was meant.
        dtype = dtype or (None if model.device.type == "cpu" and model.dtype == torch.float16 else model.dtype)
    place = choose_device(device or model.device)
    wanted = _choose_dtype(dtype, place)
    if (place, wanted) != (model.device, model.dtype):
        moved = copy.deepcopy(model.hooked)
        for target in (place, wanted):
            moved = moved.to(target, print_details=False) if not is_bridge(moved) else moved.to(target)
        model = replace(model, hooked=moved)
    if not isinstance(source, Model) and not model.family.verified:
        check_model(model, None)
    return model


def to_hooked(model: Any, *, tokenizer: Any = None) -> Any:
    """The TransformerLens model, for your own hooks: a `TransformerBridge` on 4.x, a `HookedTransformer` on 3.9.

    Weights are unprocessed. Every verb accepts the result, and applies the hooks that you add to it.
    """
    if is_wrapped(model):
        return model
    config = getattr(model, "config", None)
    if config is not None and tokenizer is None and not _names_tokenizer(config):
        return wrap(load_module(model)[0].to(choose_device()))
    loaded = load_model(model, tokenizer=tokenizer)
    if loaded.hooked.tokenizer is None:
        own = copy.deepcopy(loaded.tokenizer.source)
        own.pad_token = own.pad_token or own.eos_token or own.sep_token
        if is_bridge(loaded.hooked):
            loaded.hooked.tokenizer = own
        else:
            loaded.hooked.set_tokenizer(own)
    return loaded.hooked


def _names_tokenizer(config: Any) -> bool:
    return bool(config.name_or_path or getattr(config, TOKENIZER_KEY, None))


def untrained_twin(model: Model, seed: int) -> Model:
    """The same architecture and tokenizer with fresh weights: what a probe finds without any learning."""
    name = f"{model.name} (untrained)"
    if is_bridge(model.hooked):
        module = reinitialise(model.hooked.original_model, seed).to(model.dtype)
        return wrap_plain(Plain(module, model.tokenizer, name), model.device)
    cfg = copy.deepcopy(model.hooked.cfg)
    cfg.init_weights, cfg.tokenizer_name, cfg.seed, cfg.initializer_range = True, None, None, 0.02
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Model(type(model.hooked)(cfg).eval(), model.tokenizer, name, parameters=model.parameters)
