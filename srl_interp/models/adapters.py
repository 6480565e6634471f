"""Models as people keep them: compiled, or with an adapter. Each becomes the plain module that computes the same."""

import importlib.util
import json
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers

from srl_interp.support.errors import ModelError, first_line


def uncompiled(source: Any) -> Any:
    """The module that `torch.compile` wrapped, or else the source itself."""
    while isinstance(source, torch.nn.Module) and "_orig_mod" in source._modules:
        source = source._modules["_orig_mod"]
    return source


def inner_model(source: Any) -> Any:
    """The `transformers` model inside a compiled, parallel or PEFT wrapper. Its adapter's layers stay in it."""
    source = uncompiled(source)
    if isinstance(source, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return inner_model(source.module)
    if not isinstance(source, torch.nn.Module) or not type(source).__module__.startswith("peft."):
        return source
    wrapper: Any = source
    if any(config.is_prompt_learning for config in wrapper.peft_config.values()):
        raise ModelError("This adapter adds virtual tokens, which cannot be merged into the weights. Use LoRA or IA3.")
    return uncompiled(wrapper.get_base_model() if hasattr(wrapper, "get_base_model") else wrapper.model)


def flatten(module: Any) -> bool:
    """Merge a private module's active adapters into its weights, and unwrap its compiled parts. Says if it had any."""
    adapted = False
    for name, child in list(module.named_children()):
        child = uncompiled(child)
        if type(child).__module__.startswith("peft."):
            child, adapted = _merged(child), True
        setattr(module, name, child)
        adapted |= flatten(child)
    for trace in ("peft_config", "_hf_peft_config_loaded"):
        vars(module).pop(trace, None)
    return adapted


def _merged(layer: Any) -> Any:
    active = not layer.disable_adapters
    try:
        if hasattr(layer, "original_module"):  # a part that the adapter trained as a whole
            merged = layer.unload_and_optionally_merge_module(merge=True, safe_merge=True, adapter_names=None)
            return merged if active else layer.original_module
        if active and not layer.merged:
            base = layer.get_base_layer()
            base.weight = torch.nn.Parameter(base.weight.detach().clone())  # it may be tied to one without an adapter
            layer.merge(safe_merge=True)
        return layer.get_base_layer()
    except (AttributeError, NotImplementedError, ValueError) as error:
        raise ModelError(f"The adapter's {type(layer).__name__} cannot be merged ({first_line(error)}).") from error


def adapter_base(name: str, revision: str | None) -> str | None:
    """The model that a folder or hub repository holds an adapter for, if it holds one."""
    try:
        path = transformers.utils.find_adapter_config_file(name, revision=revision)
    except (OSError, ValueError):  # loading the model itself will say what is wrong
        return None
    if path is None:
        return None
    if importlib.util.find_spec("peft") is None:
        raise ModelError(f"{name} holds an adapter, which needs PEFT. Run: pip install peft")
    if Path(name, "config.json").is_file():
        return None  # a whole model is there too, and `transformers` loads the adapter with it
    if not (base := json.loads(Path(path).read_bytes()).get("base_model_name_or_path")):
        raise ModelError(f"The adapter in {name} names no base model. Load it onto its model, and pass that.")
    return str(base)


def load_adapter(module: Any, name: str, revision: str | None) -> Any:
    """A private module with the adapter of that folder or repository in its layers."""
    import peft

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")  # it would go on with an untrained adapter
            return inner_model(peft.PeftModel.from_pretrained(module, name, revision=revision, torch_device="cpu"))
    except (OSError, ValueError, RuntimeError, UserWarning) as error:
        raise ModelError(
            f"The adapter {name} does not fit its base model, or is damaged ({first_line(error)})."
        ) from error
