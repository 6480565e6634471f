"""Plain `transformers` models: what is trained, saved and copied for wrapping."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from srl_interp.support.errors import ModelError, first_line

from .backends import is_wrapped
from .families import Family, context_length, family_of_config
from .initialisation import language_model_class
from .names import TOKENIZER_KEY, split_revision
from .tokenizers import Tokenizer, load_tokenizer
from .torch_state import seeded


@dataclass(frozen=True)
class Plain:
    """A private copy of a model, with its tokenizer and where it came from."""

    module: Any
    tokenizer: Tokenizer
    name: str
    revision: str | None = None
    folder: Path | None = None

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


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Keep load reports and bars off stderr, and undo what importing TransformerLens does to the log level."""
    logging = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging._tqdm_active = False  # the public switch would also hide the hub's download bars
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging._tqdm_active = bars


def _from_pretrained(name: str, revision: str | None, dtype: torch.dtype, headless: bool) -> Any:
    try:
        with quiet_transformers(), seeded(0):
            config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
            loader = transformers.AutoModel if headless else language_model_class(config)
            module, report = loader.from_pretrained(name, revision=revision, dtype=dtype, output_loading_info=True)
    except ModelError:
        raise
    except Exception as error:
        cure = (
            "The folder needs a whole config.json and weights."
            if os.path.isdir(name)
            else "Check the name and the network. A model is a hub id, a folder, or a short name such as gpt2, "
            "pythia-70m or roberta-base."
        )
        raise ModelError(f"Cannot load the model {name!r} ({first_line(error)}). {cure}") from error
    backbone = "" if headless else module.base_model_prefix
    missing = sorted(report["missing_keys"])
    if lost := [key for key in missing if key.startswith(backbone) and "pooler" not in key]:
        raise ModelError(f"{name} lacks {len(lost)} weights, such as {lost[0]}. They would be random: save it again.")
    module.srl_interp_headless = bool(missing)
    return module


def _commit(name: str) -> str | None:
    """The commit that a hub model's main branch was just loaded from. The hub's cache names its folders by it."""
    if os.path.isdir(name):
        return None
    config = transformers.utils.cached_file(name, "config.json", local_files_only=True)
    return config and Path(config).parent.name


def _add_head(module: Any) -> Any:
    """TransformerLens wraps only language models, so a bare backbone gets a head that nothing reads."""
    with seeded(0):
        full = language_model_class(module.config).from_config(module.config)
    setattr(full, full.base_model_prefix, module.base_model)
    if getattr(full.base_model, "pooler", None) is not None:
        full.base_model.pooler = None
    full.srl_interp_headless = True
    return full


class Loaded(NamedTuple):
    """A module in evaluation mode, with the name and the revision that results give it."""

    module: Any
    name: str
    revision: str | None


def load_module(
    source: Any, *, revision: str | None = None, dtype: torch.dtype = torch.float32, headless: bool = False
) -> Loaded:
    """Load or copy a model, so that the caller's is never changed."""
    if isinstance(source, str | os.PathLike):
        name, revision = split_revision(source, revision)
        module = _from_pretrained(name, revision, dtype, headless)
        return Loaded(module.eval(), name, revision or _commit(name))
    refuse_wrapped(source)
    if not isinstance(source, transformers.PreTrainedModel):
        raise ModelError(
            f"A model is a hub id, a folder, a transformers module or a TransformerLens model, not {source!r:.60}."
        )
    if revision:
        raise ModelError("revision= applies to a hub id, not to a model that is already in memory.")
    module = copy.deepcopy(source)
    if headless:
        module = module.base_model
    elif type(module).__name__ != family_of_config(module.config).architecture:
        module = _add_head(module)
    config = source.config
    name = source.name_or_path or f"{config.model_type} ({config.num_hidden_layers} × {config.hidden_size})"
    return Loaded(module.to(dtype=dtype).eval(), name, getattr(config, "_commit_hash", None))


def refuse_wrapped(source: Any) -> None:
    """Raise `ModelError` if TransformerLens has wrapped this model, or the bridge that holds it."""
    names = (name for name, _ in source.named_modules()) if isinstance(source, torch.nn.Module) else ()
    if is_wrapped(getattr(source, "hooked", source)) or any("_original_component" in name for name in names):
        raise ModelError(
            "This model is already wrapped by TransformerLens, where training and saving go wrong. "
            "Pass its hub id, its folder, or a plain transformers module."
        )


def find_tokenizer(given: Any, config: Any, vocabulary: int, revision: str | None = None) -> Tokenizer:
    if given is not None:
        return load_tokenizer(given, vocabulary)
    place = getattr(config, "name_or_path", "")
    named = getattr(config, TOKENIZER_KEY, None)
    if named and not Path(place, "tokenizer.json").is_file():
        return load_tokenizer(named, vocabulary)
    if not place:
        raise ModelError("This model names no tokenizer. Pass one, as in load_model(model, tokenizer=tokenizer).")
    return load_tokenizer(place, vocabulary, revision=revision)


def load_plain(
    source: Any,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    dtype: torch.dtype = torch.float32,
    headless: bool = False,
) -> Plain:
    """A language model, or with `headless` any backbone. The caller's own objects are not touched."""
    module, name, found = load_module(source, revision=revision, dtype=dtype, headless=headless)
    by_name = isinstance(source, str | os.PathLike)
    asked = split_revision(source, revision)[1] if by_name else None
    loaded = find_tokenizer(tokenizer, module.config, module.config.vocab_size, asked)
    return Plain(module, loaded, name, found, Path(name) if by_name and os.path.isdir(name) else None)
