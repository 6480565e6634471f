"""Private copies of plain `transformers` models: what is trained, saved, or wrapped for analysis.

People keep a model on the hub, in a folder or in memory, and perhaps compiled or with an adapter. Each form becomes the
plain module that computes the same.
"""

import copy
import importlib.util
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from srl_interp.errors import ModelError, first_line
from srl_interp.models.families import Family, context_length, family_of_config
from srl_interp.models.model import is_wrapped
from srl_interp.models.names import TOKENIZER_KEY, split_revision
from srl_interp.models.tokenizers import Tokenizer, load_tokenizer
from srl_interp.models.torch_state import cast, seeded
from srl_interp.models.weights import language_model_class


@dataclass(frozen=True)
class Plain:
    """A private copy of a model, with its tokenizer and where it came from."""

    module: Any
    tokenizer: Tokenizer
    name: str
    revision: str | None = None
    folder: Path | None = None
    branch: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokenizer", self.tokenizer.laid_out_for(self.family))

    @property
    def family(self) -> Family:
        return family_of_config(self.module.config)

    @property
    def causal(self) -> bool:
        return self.family.causal

    @property
    def context(self) -> int:
        return context_length(self.module.config)

    @property
    def n_layers(self) -> int:
        return int(self.module.config.num_hidden_layers)

    @property
    def d_mlp(self) -> int:
        config = self.module.config
        return int(getattr(config, "intermediate_size", None) or config.n_inner or 4 * config.hidden_size)

    def save(self, folder: Path) -> None:
        """Write an ordinary Hugging Face folder."""
        module = self.module.base_model if getattr(self.module, "srl_interp_headless", False) else self.module
        with quiet_transformers():
            module.save_pretrained(folder)
            self.tokenizer.save(folder)


def load_plain(
    source: Any,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    dtype: torch.dtype = torch.float32,
    headless: bool = False,
) -> Plain:
    """A language model, or with `headless` any backbone. The caller's own objects are not touched."""
    if isinstance(source, Plain):
        return replace(source, module=copy.deepcopy(source.module))

    module, name, commit, branch = load_module(source, revision=revision, dtype=dtype, headless=headless)
    by_name = isinstance(source, str | os.PathLike)
    folder = Path(name) if by_name and os.path.isdir(name) else None

    if tokenizer is None and folder and (folder / "tokenizer.json").is_file():
        tokenizer = folder  # an adapter's folder may have one that differs from its base model's
    tokenizer_revision = None
    if by_name and module.config.name_or_path == name:  # an adapter's revision is not its base model's
        _, tokenizer_revision = split_revision(source, revision)
    tokenizer = find_tokenizer(tokenizer, module.config, module.config.vocab_size, tokenizer_revision)

    return Plain(module, tokenizer, name, revision=commit, folder=folder, branch=branch)


def find_tokenizer(given: Any, config: Any, vocabulary: int, revision: str | None = None) -> Tokenizer:
    """The tokenizer that was given, or else the one that lies with the model or that its config names."""
    if given is not None:
        return load_tokenizer(given, vocabulary)

    place = getattr(config, "name_or_path", "")
    named = getattr(config, TOKENIZER_KEY, None)
    if named and not Path(place, "tokenizer.json").is_file():
        return load_tokenizer(named, vocabulary)
    if not place:
        raise ModelError("This model names no tokenizer. Pass one, as in load_model(model, tokenizer=tokenizer).")
    return load_tokenizer(place, vocabulary, revision=revision)


class Loaded(NamedTuple):
    """A module in evaluation mode, with its name, its commit on the hub, and the branch or tag that was asked for."""

    module: Any
    name: str
    revision: str | None
    branch: str | None = None


def load_module(
    source: Any, *, revision: str | None = None, dtype: torch.dtype = torch.float32, headless: bool = False
) -> Loaded:
    """Load or copy a model, so that the caller's is never changed."""
    if isinstance(source, str | os.PathLike):
        return _load_by_name(source, revision, dtype, headless)

    source = inner_model(source)
    refuse_wrapped(source)
    if not isinstance(source, transformers.PreTrainedModel):
        given = f"a {type(source).__name__}" if isinstance(source, torch.nn.Module) else repr(source)[:60]
        raise ModelError(
            f"A model is a hub id, a folder, a transformers module or a TransformerLens model, not {given}."
        )
    if revision:
        raise ModelError("revision= applies to a hub id, not to a model that is already in memory.")
    return _copy_module(source, dtype, headless)


def _load_by_name(source: str | os.PathLike[str], revision: str | None, dtype: torch.dtype, headless: bool) -> Loaded:
    name, revision = split_revision(source, revision)
    base = adapter_base(name, revision)
    if base is None:
        module = _from_pretrained(name, revision, dtype, headless)
    else:
        base_module = load_module(base, dtype=dtype, headless=headless).module
        module = load_adapter(base_module, name, revision)
    flatten(module)

    commit = _commit(name, revision, "adapter_config.json" if base else "config.json")
    branch = None if revision in (commit, "main") else revision
    return Loaded(cast(module, dtype).eval(), name, commit, branch)


def _copy_module(source: Any, dtype: torch.dtype, headless: bool) -> Loaded:
    config = source.config
    if not headless:
        family_of_config(config)  # refuses what cannot be analysed, before any weight is copied
    module = cast(_private_copy(source), dtype)
    had_adapter = flatten(module)

    name = source.name_or_path or f"{config.model_type} ({config.num_hidden_layers} × {config.hidden_size})"
    commit = getattr(config, "_commit_hash", None)
    if had_adapter:
        name += " with an adapter"
        commit = None

    if headless:
        module = module.base_model
    elif type(module).__name__ != family_of_config(module.config).architecture:
        module = _add_head(module)
    return Loaded(cast(module, dtype).eval(), name, commit)


def _from_pretrained(name: str, revision: str | None, dtype: torch.dtype, headless: bool) -> Any:
    try:
        with quiet_transformers(), seeded(0):
            config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
            loader = transformers.AutoModel if headless else language_model_class(config)
            module, report = loader.from_pretrained(name, revision=revision, dtype=dtype, output_loading_info=True)
    except ModelError:
        raise
    except Exception as error:
        if os.path.isdir(name):
            cure = "The folder needs a whole config.json and weights."
        else:
            cure = (
                "Check the name and the network. A model is a hub id, a folder, or a short name such as gpt2, "
                "pythia-70m or roberta-base."
            )
        raise ModelError(f"Cannot load the model {name!r} ({first_line(error)}). {cure}") from error

    # A head may be missing, as from a bare backbone, but no weight that the states depend on.
    backbone = "" if headless else module.base_model_prefix
    missing = sorted(report["missing_keys"])
    lost = [key for key in missing if key.startswith(backbone) and "pooler" not in key]
    if lost:
        raise ModelError(f"{name} lacks {len(lost)} weights, such as {lost[0]}. They would be random: save it again.")
    module.srl_interp_headless = bool(missing)
    return module


def _commit(name: str, revision: str | None, file: str = "config.json") -> str | None:
    """The commit that a hub model was just loaded from. The hub's cache names its folders by it."""
    if os.path.isdir(name):
        return None
    path = transformers.utils.cached_file(name, file, revision=revision, local_files_only=True)
    return Path(path).parent.name if path else None


def _private_copy(source: Any) -> Any:
    """A copy on one device. That of a model under `device_map=` would otherwise still move and run the original."""
    module = copy.deepcopy(source)
    if hasattr(module, "hf_device_map") or any(hasattr(part, "_hf_hook") for part in module.modules()):
        from accelerate.hooks import remove_hook_from_module

        remove_hook_from_module(module, recurse=True)
        for name in ("hf_device_map", "to", "cuda"):
            vars(module).pop(name, None)
    if any(weight.is_meta for weight in module.parameters()):
        raise ModelError("Some of this model's weights are not in memory. Pass its name or its folder.")
    return module


def _add_head(module: Any) -> Any:
    """TransformerLens wraps only language models, so a bare backbone gets a head that nothing reads."""
    with seeded(0):
        full = language_model_class(module.config).from_config(module.config)
    setattr(full, full.base_model_prefix, module.base_model)
    if getattr(full.base_model, "pooler", None) is not None:
        full.base_model.pooler = None
    full.srl_interp_headless = True
    return full


def refuse_wrapped(source: Any) -> None:
    """Raise `ModelError` if TransformerLens has wrapped this model, or the bridge that holds it."""
    names = (name for name, _ in source.named_modules()) if isinstance(source, torch.nn.Module) else ()
    if is_wrapped(getattr(source, "hooked", source)) or any("_original_component" in name for name in names):
        raise ModelError(
            "This model is already wrapped by TransformerLens, where training and saving go wrong. "
            "Pass its hub id, its folder, or a plain transformers module."
        )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Keep load reports and bars off stderr, and undo what importing TransformerLens does to the log level."""
    logging = transformers.utils.logging
    level = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging._tqdm_active = False  # the public switch would also hide the hub's download bars
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging._tqdm_active = bars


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
    """Merge a private module's active adapters into its weights, and unwrap its compiled parts.

    Returns:
        Whether it had an adapter.
    """
    adapted = False
    for name, child in list(module.named_children()):
        child = uncompiled(child)
        if type(child).__module__.startswith("peft."):
            child = _merged(child)
            adapted = True
        setattr(module, name, child)
        adapted |= flatten(child)

    # Otherwise `transformers` would still take it for an adapted model, and save only an adapter.
    for trace in ("peft_config", "_hf_peft_config_loaded"):
        vars(module).pop(trace, None)
    return adapted


def _merged(layer: Any) -> Any:
    """The plain layer that computes what one of PEFT's layers does."""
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

    base = json.loads(Path(path).read_bytes()).get("base_model_name_or_path")
    if not base:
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
