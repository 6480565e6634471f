"""Edits to a plain model, and saving it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from srl_interp.support.errors import ModelError

from .families import family_of_config
from .plain import Plain, _language_model_class, quiet_transformers

# The blocks below the backbone, then each MLP's input and output projection.
_PATHS = {
    "gpt2": ("h", "mlp.c_fc", "mlp.c_proj"),
    "pythia": ("layers", "mlp.dense_h_to_4h", "mlp.dense_4h_to_h"),
    "roberta": ("encoder.layer", "intermediate.dense", "output.dense"),
}


def _paths(module: Any) -> tuple[str, str, str]:
    family = family_of_config(module.config).name
    if family not in _PATHS:
        raise ModelError(f"This needs GPT-2, Pythia, RoBERTa or a custom GPT, not the architecture {family!r}.")
    return _PATHS[family]


def blocks_of(module: Any) -> Any:
    return module.base_model.get_submodule(_paths(module)[0])


@contextmanager
def only_blocks(module: Any, kept: slice) -> Iterator[Any]:
    """Let the backbone's own forward pass run only some of its blocks, which it yields."""
    blocks, (path, _, name) = blocks_of(module), _paths(module)[0].rpartition(".")
    owner = module.base_model.get_submodule(path)
    try:
        setattr(owner, name, blocks[kept])
        yield getattr(owner, name)
    finally:
        setattr(owner, name, blocks)


def final_norm_of(module: Any) -> list[torch.nn.Module]:
    """A decoder's last norm. RoBERTa has none."""
    return [part for part in module.base_model.children() if isinstance(part, torch.nn.LayerNorm)]


@torch.no_grad()
def silence_neurons(module: Any, neurons: Mapping[int, Sequence[int]]) -> None:
    """Zero the neurons' weights on both sides.

    They then stay zero in training with no mask: the output weights see a zero activation, the input weights see a
    zero output weight, and so neither ever gets a gradient.
    """
    for block, indices in neurons.items():
        into, out = (blocks_of(module)[block].get_submodule(path) for path in _paths(module)[1:])
        linear = isinstance(into, torch.nn.Linear)  # GPT-2's Conv1D keeps its weight transposed
        (into.weight if linear else into.weight.T)[list(indices)] = 0
        into.bias[list(indices)] = 0
        (out.weight.T if linear else out.weight)[list(indices)] = 0


def save_plain(plain: Plain, folder: Path) -> None:
    """An ordinary Hugging Face folder."""
    module = plain.module.base_model if getattr(plain.module, "srl_interp_headless", False) else plain.module
    with quiet_transformers():
        module.save_pretrained(folder)
        plain.tokenizer.save(folder)


@torch.no_grad()
def add_markers(plain: Plain, models: Sequence[str]) -> list[int]:
    """New tokens just past the tokenizer's, each starting as a copy of the embedding of one of `models`."""
    first = len(plain.tokenizer)
    if first + len(models) > plain.module.config.vocab_size:
        with quiet_transformers(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            plain.module.resize_token_embeddings(first + len(models), mean_resizing=False)
    table = plain.module.get_input_embeddings().weight
    for marker, ids in enumerate(plain.tokenizer.encode_ids(models), first):
        table[marker] = table[ids].mean(0)
    return list(range(first, first + len(models)))


def reinitialise(module: Any, seed: int) -> Any:
    """An untrained model of the same architecture."""
    config = copy.deepcopy(module.config)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return _language_model_class(config).from_config(config, dtype=torch.float32).eval()
