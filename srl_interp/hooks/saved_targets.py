"""The hooks that repeat a result's edit."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srl_interp.models.model import Hook, Mask, Tokens
from srl_interp.results.removal import Removal
from srl_interp.support.errors import OptionError
from srl_interp.support.hashing import generator

from .dictionaries import Dictionary, replace_features
from .directions import erase_subspace
from .overwriting import ablate_site, head_coordinates


def draw_donors(ids: np.ndarray, rows: int, length: int, seed: int) -> np.ndarray:
    """Which row replaces each token under `resample`. It depends on the input alone, and not on its batch."""
    return generator("donors", seed, ids).integers(rows, size=length)


def _sparing_first(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A lone token is a step of generation, whose first position is in the cache, and so is edited."""

    def spare(value: Tensor, hook: Any) -> Tensor:
        edited = function(value, hook=hook)
        return torch.cat([value[:, :1], edited[:, 1:]], 1) if value.shape[1] > 1 else edited

    return spare


def ablate_target(
    model: Any, target: Any, *, where: Mask | None = None, tokens: Tokens | None = None, dictionary: Any = None
) -> list[Hook]:
    """Make the very edit that a result made, with its replacement values, in a run of your own.

    Args:
        model: The result of `to_hooked` or `load_model`.
        target: A result of `ablate`, or its `target`.
        where: The positions to edit, as a mask. By default the result's, if those were "all" or "after-first".
        tokens: Under `resample`, the unpadded tokens that will be run, which decide the donors.
        dictionary: For features from a saved result, the dictionary that they belong to.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> result = si.ablate(model, data="minimal-pairs", limit=40, target="heads", heads={0: [1]})
        >>> model.run_with_hooks("The cook left", fwd_hooks=si.hooks.ablate_target(model, result.target)).ndim
        3
    """
    target = getattr(target, "target", target)
    if not isinstance(target, Removal):
        raise OptionError("Pass the target of a result of ablate. For one of the first release, use ablate_neurons.")
    if where is None and target.positions not in ("all", "after-first"):
        raise OptionError(f"The result edited positions={target.positions!r}. Mark them in your input with where=.")
    dictionary = target.dictionary if dictionary is None else dictionary
    if target.kind == "features" and dictionary is None:
        raise OptionError("A saved result does not hold its dictionary. Pass it as dictionary=.")
    hooks = [
        hook
        for layer, eraser in target.erasers.items()
        for hook in erase_subspace(model, layer, torch.tensor(eraser), where)
    ]
    for block, rows in target.values.items():
        values, numbers = torch.tensor(rows), target.places[block]
        if target.method != "resample":
            values = values[0]
        elif tokens is None:
            raise OptionError("Under method='resample' the donors depend on the input. Pass it as tokens=.")
        else:
            inputs = tokens.cpu().numpy().astype(np.int32)
            values = values[np.stack([draw_donors(ids, len(values), len(ids), target.seed) for ids in inputs])]
        if target.kind == "features":
            hooks += replace_features(model, Dictionary(dictionary), target.site, block, numbers, values, where)
        else:
            indices = head_coordinates(model, numbers) if target.kind == "heads" else numbers
            hooks += ablate_site(model, target.site, block, indices=indices, replacement=values, where=where)
    spare = where is None and target.positions == "after-first"
    return [(name, _sparing_first(function)) for name, function in hooks] if spare else hooks
