"""Finding the parts of a plain `transformers` model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .families import Paths, family_of_config


def paths_of(module: Any) -> Paths:
    """Where the module's parts are, if its family can be trained part by part."""
    family = family_of_config(module.config)
    family.require("training")
    assert family.paths is not None
    return family.paths


def blocks_of(module: Any) -> Any:
    """The module's list of blocks."""
    return module.base_model.get_submodule(paths_of(module).blocks)


@contextmanager
def only_blocks(module: Any, kept: slice) -> Iterator[Any]:
    """Let the backbone's own forward pass run only some of its blocks, which it yields."""
    blocks, (path, _, name) = blocks_of(module), paths_of(module).blocks.rpartition(".")
    owner = module.base_model.get_submodule(path)
    try:
        setattr(owner, name, blocks[kept])
        yield getattr(owner, name)
    finally:
        setattr(owner, name, blocks)


def final_norm_of(module: Any) -> list[torch.nn.Module]:
    """A decoder's last norm. An encoder has none."""
    return [part for part in module.base_model.children() if type(part).__name__.endswith("Norm")]
