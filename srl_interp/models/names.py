"""What a model's name or path stands for. This imports no torch."""

import os
from pathlib import Path

from srl_interp.errors import ModelError

_PYTHIA_SIZES = ("14m", "31m", "70m", "160m", "410m", "1b", "1.4b", "2.8b")
SHORT_NAMES = {
    **{name: f"openai-community/{name}" for name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl")},
    **{name: f"FacebookAI/{name}" for name in ("roberta-base", "roberta-large")},
    **{f"pythia-{size}": f"EleutherAI/pythia-{size}" for size in _PYTHIA_SIZES},
    "gpt2-small": "openai-community/gpt2",
    "distilgpt2": "distilbert/distilgpt2",
    **{name: f"google-bert/{name}" for name in ("bert-base-uncased", "bert-base-cased")},
    "xlm-roberta-base": "FacebookAI/xlm-roberta-base",
    **{f"smollm2-{size.lower()}": f"HuggingFaceTB/SmolLM2-{size}" for size in ("135M", "360M", "1.7B")},
}
TOKENIZER_KEY = "srl_interp_tokenizer"
"""A config entry that names the tokenizer of a model that has no folder yet."""


def is_short_name(source: object) -> bool:
    """A short name outranks a folder that happens to have it, such as `--out gpt2`. That folder is "./gpt2"."""
    return isinstance(source, str) and source in SHORT_NAMES


def is_folder(source: object) -> bool:
    """Whether this names a folder that exists, rather than a model on the hub."""
    return (
        isinstance(source, str | os.PathLike)
        and not is_short_name(source)
        and os.path.isdir(os.path.expanduser(source))
    )


def model_folder(source: str | os.PathLike[str]) -> Path | None:
    """Where a folder's model is, if it has one. A training run keeps its finished model in `model`."""
    folder = Path(os.path.expanduser(source))
    for place in (folder / "model", folder):
        if (place / "config.json").is_file() or (place / "adapter_config.json").is_file():
            return place
    return None


def split_revision(source: str | os.PathLike[str], revision: str | None) -> tuple[str, str | None]:
    """A hub id or a folder, and the revision from `name@revision` or the option."""
    name = os.path.expanduser(os.fspath(source))
    if is_short_name(source):
        return SHORT_NAMES[name], revision

    if os.path.isdir(name):
        if revision:
            raise ModelError(f"{name} is a folder, which has no revisions. Pass the checkpoint's own folder.")
        return str(model_folder(name) or name), None
    if isinstance(source, os.PathLike) or name.startswith((".", "/")) or os.path.exists(name):
        raise ModelError(f"There is no model folder at {name}. Pass the folder that holds config.json.")

    name, _, suffix = name.partition("@")
    return SHORT_NAMES.get(name.lower(), name), revision or suffix or None
