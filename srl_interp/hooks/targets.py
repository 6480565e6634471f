"""The hooks that repeat a result's edit, whether of neurons, heads, a subspace or a sparse dictionary's features.

For features, `Dictionary` runs the user's dictionary as it was trained. Any object with `encode` and `decode` will do.
Those of SAELens and sparsify are known by their attributes, so that neither library is needed.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.errors import OptionError, first_line
from srl_interp.hooks.activations import Replacement, erase_subspace, head_coordinates, overwrite_site
from srl_interp.hooks.sites import (
    Pass,
    Tracker,
    Where,
    add_at,
    apply,
    backend_for,
    bind,
    read_positions,
    warn_of_other_model,
)
from srl_interp.models.model import Hook, Mask, Tokens
from srl_interp.models.torch_state import is_out_of_memory
from srl_interp.results.base import Removal
from srl_interp.support.values import generator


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
    hooks += [bind(model, site, block, partial(replace_units, block)) for block in target.values]
    return hooks


def _replacements(target: Removal, block: int, current: Pass, tokens: Tokens | None) -> Float[Tensor, "*batch unit"]:
    """What a block's units become in one pass: a value for each unit, or for each unit at each position."""
    rows = torch.tensor(target.values[block])
    if target.method == "word-mean":
        return rows[_word_rows_of_pass(target, current, tokens)]
    if target.method == "resample":
        return rows[_donors_of_pass(len(rows), target.seed, current, tokens)]
    return rows[0]


def _word_rows_of_pass(target: Removal, current: Pass, tokens: Tokens | None) -> np.ndarray:
    ids = current.tokens if current.tokens is not None else tokens
    if ids is None or ids.shape != current.mask.shape:
        raise OptionError(
            "Under method='word-mean' the replacements depend on the tokens. Run the model on tokens, or pass "
            f"those of this input, of shape {tuple(current.mask.shape)}, as tokens=."
        )
    return word_rows(np.array(target.words), ids.cpu().numpy())


def _donors_of_pass(rows: int, seed: int, current: Pass, tokens: Tokens | None) -> np.ndarray:
    prompts = current.prompt_tokens if tokens is None else tokens
    real = current.real[:, : current.prompt_width].cpu()
    if prompts is None or prompts.shape != real.shape:
        raise OptionError(
            "Under method='resample' the donors depend on the input. Run the model on tokens, or pass those of this "
            f"input, of shape {tuple(real.shape)}, as tokens=."
        )

    donors = []
    for padded_ids, is_real, numbers in zip(prompts.cpu(), real, current.numbers.cpu().numpy(), strict=True):
        ids = padded_ids[is_real].numpy().astype(np.int32)
        donors.append(draw_donors(ids, rows, current.real.shape[1], seed)[numbers])
    return np.stack(donors)


def draw_donors(ids: np.ndarray, rows: int, length: int, seed: int) -> np.ndarray:
    """Which row replaces each token under `resample`. It depends on the input alone, and not on its batch."""
    return generator("donors", seed, ids).integers(rows, size=length)


def word_rows(words: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Which row replaces each token under `word-mean`: its place among the sorted `words`, or the one after them."""
    return np.where(np.isin(tokens, words), np.searchsorted(words, tokens), len(words))


_SITES = {
    "hook_resid_pre": "input",
    "hook_in": "input",
    "hook_resid_post": "residual",
    "hook_out": "residual",
    "hook_mlp_out": "mlp",
    "mlp.hook_out": "mlp",
    "hook_attn_out": "attention",
    "attn.hook_out": "attention",
    "attn.hook_z": "heads",
    "mlp.hook_post": "neurons",
}
"""The hooks that a SAELens dictionary may name → our sites."""
_MODULE_OUTPUTS = ("mlp.hook_out", "attn.hook_out")
"""The hooks that come before the norm, in a family that norms these outputs."""
Codes = Float[Tensor, "batch position feature"]


class Dictionary:
    """A user's dictionary, with what it says of its own training.

    Attributes:
        source: The user's object.
        from_library: Whether it is SAELens's or sparsify's, and so was trained to reconstruct its site.
        place: The site and the block that it names, if it names any.
        model_name: The model that it names, if it names one.
        needs_bos: Whether it was trained on inputs that begin with a BOS.
    """

    def __init__(self, source: Any) -> None:
        _check_is_autoencoder(source)
        config = getattr(source, "cfg", None)
        about = getattr(config, "metadata", config)
        processing = getattr(about, "model_from_pretrained_kwargs", None) or {}

        self._from_sparsify = hasattr(source, "num_latents")
        self._centred = processing.get("center_writing_weights")
        self._by_head = getattr(source, "hook_z_reshaping_mode", False)
        self._before_norm = str(getattr(about, "hook_name", "")).endswith(_MODULE_OUTPUTS)

        self.source = source
        self.from_library = self._from_sparsify or hasattr(config, "d_sae")
        self.place = _place_of(about)
        self.model_name: str | None = getattr(about, "model_name", None)
        self.needs_bos = bool(getattr(about, "prepend_bos", False))

        if self.place and self.place[0] == "heads" and processing.get("fold_value_biases"):
            raise OptionError("This hook_z dictionary was trained with folded value biases, which is not supported.")

    def site_in(self, model: Any, site: str) -> str:
        """Where it runs in this model: at `site`, or just before that site's norm if it was trained there."""
        has_norm = site in ("mlp", "attention") and backend_for(model).family.output_norms
        return f"{site} output" if has_norm and self._before_norm else site

    def _placed(self, value: Tensor) -> Tensor:
        """The dictionary runs where, and in the dtype that, its weights are."""
        if not isinstance(self.source, torch.nn.Module):
            return value
        return value.to(next(self.source.parameters(), value))

    def as_trained(self, site: str, value: Tensor) -> Float[Tensor, "batch position width"]:
        """A site's values as the dictionary saw them. Centred weights take the mean off all that is in the stream."""
        value = value.flatten(2)
        if self._centred and site not in ("heads", "neurons"):
            return value - value.mean(-1, keepdim=True)
        return value

    def encode(self, site: str, value: Tensor) -> Codes:
        """A site's features, on the site's device."""
        tokens = self._placed(self.as_trained(site, value).flatten(0, 1))
        try:
            codes = self.source.encode(tokens.view(len(tokens), *value.shape[2:]) if self._by_head else tokens)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            problem = f"The dictionary cannot encode this site, of width {tokens.shape[-1]} ({first_line(error)})."
            raise OptionError(problem) from error

        if self._from_sparsify:  # it gives only the active features, with their indices
            zeros = codes.top_acts.new_zeros(len(tokens), self.source.num_latents)
            codes = zeros.scatter(1, codes.top_indices, codes.top_acts)
        return codes.unflatten(0, value.shape[:2]).to(value.device)

    def decode(self, codes: Codes) -> Float[Tensor, "batch position width"]:
        """What these features stand for. Some dictionaries need it to follow the `encode` of the same tokens."""
        tokens = self._placed(codes.flatten(0, 1))
        if self._from_sparsify:
            # Its own `decode` takes the active features with their indices.
            weighted = tokens @ self.source.W_dec
            decoded = weighted + self.source.b_dec
        else:
            decoded = self.source.decode(tokens)
        return decoded.flatten(1).unflatten(0, codes.shape[:2]).to(codes.device)


def _check_is_autoencoder(source: Any) -> None:
    """Raise `OptionError` unless this reconstructs one site, each token on its own."""
    if not all(callable(getattr(source, name, None)) for name in ("encode", "decode")):
        raise OptionError(f"A dictionary needs encode and decode, which a {type(source).__name__} lacks.")

    config = getattr(source, "cfg", None)
    if getattr(config, "transcode", False) or hasattr(config, "d_out"):
        raise OptionError(
            "This dictionary is a transcoder, which predicts an MLP's output from its input. Only an autoencoder, "
            "which reconstructs one site, can be a target."
        )
    if hasattr(config, "n_attn_layers"):
        raise OptionError(
            "This is a temporal dictionary, whose features at a token depend on the tokens before it. Only one "
            "that encodes each token on its own can be a target."
        )


def _place_of(about: Any) -> tuple[str, int] | None:
    """The site and the block of the hook that a dictionary's config names."""
    name = getattr(about, "hook_name", None)
    if not name:
        return None
    parts = re.fullmatch(r"blocks\.([0-9]+)\.(.+)", name)
    if not parts or parts[2] not in _SITES or getattr(about, "hook_head_index", None) is not None:
        raise OptionError(
            f"The dictionary was trained at {name}, which is not supported. These are: {', '.join(_SITES)}."
        )
    return _SITES[parts[2]], int(parts[1])


def replace_features(
    model: Any,
    dictionary: Dictionary,
    site: str,
    block: int,
    indices: Sequence[int],
    replacement: Replacement,
    where: Mask | None,
    strength: float = 1.0,
) -> list[Hook]:
    """Add to a site what replacing some features changes in its reconstruction. The dictionary's error is kept."""

    def edit(value: Tensor) -> Tensor:
        before = dictionary.decode(dictionary.encode(site, value))
        codes = dictionary.encode(site, value).clone()
        codes[..., list(indices)] = torch.as_tensor(replacement).to(codes)
        return add_at(value, strength * (dictionary.decode(codes) - before), where)

    return [bind(model, dictionary.site_in(model, site), block, edit)]
