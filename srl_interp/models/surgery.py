"""Edits to the weights of a plain model, before it is trained."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .parts import blocks_of, paths_of
from .plain import Plain, quiet_transformers
from .torch_state import seeded


@torch.no_grad()
def silence_neurons(module: Any, neurons: Mapping[int, Sequence[int]]) -> None:
    """Zero the neurons' weights on both sides.

    They then stay zero in training with no mask: the output weights see a zero activation, the input weights see a
    zero output weight, and so neither ever gets a gradient.
    """
    for block, indices in neurons.items():
        paths = paths_of(module)
        named = filter(None, (paths.mlp_out, paths.mlp_in, paths.mlp_gate))
        out, *inputs = (blocks_of(module)[block].get_submodule(path) for path in named)
        linear = isinstance(out, torch.nn.Linear)  # GPT-2's Conv1D keeps its weight transposed
        for into in inputs:
            (into.weight if linear else into.weight.T)[list(indices)] = 0
            if into.bias is not None:
                into.bias[list(indices)] = 0
        (out.weight.T if linear else out.weight)[list(indices)] = 0


@torch.no_grad()
def add_markers(plain: Plain, models: Sequence[str]) -> list[int]:
    """New tokens just past the tokenizer's, each starting as a copy of the embedding of one of `models`."""
    first = len(plain.tokenizer)
    if first + len(models) > plain.module.config.vocab_size:
        with quiet_transformers(), seeded(0):
            plain.module.resize_token_embeddings(first + len(models), mean_resizing=False)
    table = plain.module.get_input_embeddings().weight
    for marker, ids in enumerate(plain.tokenizer.encode_ids(models), first):
        table[marker] = table[ids].mean(0)
    return list(range(first, first + len(models)))
