"""Hooks that act along directions: erasing a subspace, and replacing a dictionary's features."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.models.model import Hook, Mask
from srl_interp.models.torch_state import is_out_of_memory
from srl_interp.support.errors import OptionError, first_line

from .overwriting import Replacement
from .sites import bind


def _add(value: Tensor, change: Tensor, where: Mask | None) -> Tensor:
    change = change if where is None else change * where.to(value.device)[..., None]
    return value + change.to(value.dtype).view(value.shape)


def erase_subspace(model: Any, layer: int, eraser: Float[Tensor, "row width"], where: Mask | None = None) -> list[Hook]:
    """x − ((x − centre) · reads) writes, on the stream at a layer. The rows are the centre, the reads, the writes."""

    def erase(value: Tensor) -> Tensor:
        own = eraser.to(value.device, torch.promote_types(value.dtype, torch.float32))
        reads, writes = own[1:].chunk(2)
        return _add(value, (own[0] - value) @ reads.T @ writes, where)

    return [bind(model, "input", layer, erase)]


def encode_site(dictionary: Any, value: Tensor) -> Float[Tensor, "batch position feature"]:
    """A site's features, on the site's device. The dictionary runs where, and in the dtype that, its weights are."""
    weight = next(dictionary.parameters(), value) if isinstance(dictionary, torch.nn.Module) else value
    try:
        features: Tensor = dictionary.encode(value.flatten(2).flatten(0, 1).to(weight))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        width = value.flatten(2).shape[-1]
        raise OptionError(f"The dictionary cannot encode this site, of width {width} ({first_line(error)}).") from error
    return features.unflatten(0, value.shape[:2]).to(value.device)


def decode_site(dictionary: Any, features: Float[Tensor, "batch position feature"]) -> Tensor:
    """What these features stand for. Some dictionaries need it to follow the `encode` of the same tokens."""
    weight = next(dictionary.parameters(), features) if isinstance(dictionary, torch.nn.Module) else features
    decoded: Tensor = dictionary.decode(features.flatten(0, 1).to(weight))
    return decoded.unflatten(0, features.shape[:2]).to(features.device)


def replace_features(
    model: Any,
    dictionary: Any,
    site: str,
    block: int,
    indices: Sequence[int],
    replacement: Replacement,
    where: Mask | None,
) -> list[Hook]:
    """Add to a site what replacing some features changes in its reconstruction. The dictionary's error is kept."""

    def edit(value: Tensor) -> Tensor:
        before = decode_site(dictionary, encode_site(dictionary, value))
        features = encode_site(dictionary, value).clone()
        features[..., list(indices)] = torch.as_tensor(replacement).to(features)
        return _add(value, decode_site(dictionary, features) - before, where)

    return [bind(model, site, block, edit)]
