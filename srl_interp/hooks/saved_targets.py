"""The hooks that repeat a result's edit."""

from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.models.model import Hook, Tokens
from srl_interp.results.removal import Removal
from srl_interp.support.errors import OptionError
from srl_interp.support.hashing import generator

from .dictionaries import Dictionary, replace_features
from .directions import erase_subspace
from .origins import warn_of_other_model
from .overwriting import head_coordinates, overwrite_site
from .positions import Where, read_positions
from .sites import apply, bind
from .tracking import Pass, Tracker


def draw_donors(ids: np.ndarray, rows: int, length: int, seed: int) -> np.ndarray:
    """Which row replaces each token under `resample`. It depends on the input alone, and not on its batch."""
    return generator("donors", seed, ids).integers(rows, size=length)


def word_rows(words: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Which row replaces each token under `word-mean`: its place among the sorted `words`, or the one after them."""
    return np.where(np.isin(tokens, words), np.searchsorted(words, tokens), len(words))


def _replacements(target: Removal, block: int, current: Pass, tokens: Tokens | None) -> Float[Tensor, "*batch unit"]:
    """What a block's units become in one pass: a value for each unit, or for each unit at each position."""
    rows = torch.tensor(target.values[block])
    if target.method == "word-mean":
        ids = current.tokens if current.tokens is not None else tokens
        if ids is None or ids.shape != current.mask.shape:
            raise OptionError(
                "Under method='word-mean' the replacements depend on the tokens. Run the model on tokens, or pass "
                f"those of this input, of shape {tuple(current.mask.shape)}, as tokens=."
            )
        return rows[word_rows(np.array(target.words), ids.cpu().numpy())]
    if target.method != "resample":
        return rows[0]

    prompts = current.prompt_tokens if tokens is None else tokens
    real = current.real[:, : current.prompt_width].cpu()
    if prompts is None or prompts.shape != real.shape:
        raise OptionError(
            "Under method='resample' the donors depend on the input. Run the model on tokens, or pass those of this "
            f"input, of shape {tuple(real.shape)}, as tokens=."
        )
    donors = []
    for ids, kept, numbers in zip(prompts.cpu(), real, current.numbers.cpu().numpy(), strict=True):
        own_ids = ids[kept].numpy().astype(np.int32)
        donors.append(draw_donors(own_ids, len(rows), current.real.shape[1], target.seed)[numbers])
    return rows[np.stack(donors)]


def ablate_target(
    model: Any, target: Any, *, where: Where | None = None, tokens: Tokens | None = None, dictionary: Any = None
) -> list[Hook]:
    """Make the very edit that a result made, with its replacement values, in a run of your own.

    Args:
        model: The result of `to_hooked` or `load_model`.
        target: A result of `ablate`, or its `target`.
        where: The tokens to edit, in any way that the module lists. By default the result's, if those were "all" or
            "after-first".
        tokens: The input's tokens, which decide the replacements under `word-mean` and `resample`. Only a run from
            embeddings needs them.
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
    positions = read_positions("where", target.positions if where is None else where)
    features = Dictionary(dictionary) if target.kind == "features" else None
    warn_of_other_model(model, target.model)
    tracker = Tracker(model)

    def erase(layer: int, value: Tensor) -> Tensor:
        mask = positions.mask(tracker.current(value))
        return apply(erase_subspace(model, layer, torch.tensor(target.erasers[layer]), mask), value)

    def replace_units(block: int, value: Tensor) -> Tensor:
        current = tracker.current(value)
        mask = positions.mask(current)
        values = _replacements(target, block, current, tokens)
        numbers = target.places[block]
        if features is not None:
            return apply(replace_features(model, features, target.site, block, numbers, values, mask), value)
        indices = head_coordinates(model, numbers) if target.kind == "heads" else numbers
        return apply(overwrite_site(model, target.site, block, indices=indices, replacement=values, where=mask), value)

    hooks = [bind(model, "input", layer, partial(erase, layer)) for layer in target.erasers]
    site = target.site if features is None else features.site_in(model, target.site)
    return hooks + [bind(model, site, block, partial(replace_units, block)) for block in target.values]
