"""Values that cannot be changed after they are made, and that JSON can hold.

Content hashes, and random streams that depend on names rather than on the order of calls.
"""

import datetime
import json
import math
import os
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import xxhash
from frozendict import frozendict


class FrozenDict(frozendict[Any, Any]):
    """A read-only dict that prints like a plain one, and whose copies are plain ones that can be changed."""

    def __repr__(self) -> str:
        return repr(dict(self))

    def copy(self) -> Any:
        return dict(self)

    def __or__(self, other: Any) -> Any:
        return {**self, **other}


def freeze(value: Any) -> Any:
    """Mappings become read-only, sequences tuples, NaN None, and other objects their text."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int) or is_dataclass(value):
        return value
    if isinstance(value, Mapping):
        return FrozenDict({freeze(key): freeze(item) for key, item in value.items()})
    if isinstance(value, list | tuple | range):
        return tuple(freeze(item) for item in value)
    return None if str(value) in ("<NA>", "NaT") else str(value)


def _plain(value: Any) -> Any:
    """What JSON cannot hold. Any other object is refused: its text may leave out what tells two of them apart."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return digest(value)
    if isinstance(value, os.PathLike | datetime.date | datetime.time):
        return str(value)
    raise TypeError(f"A {type(value).__name__} cannot be hashed. Use JSON values and NumPy arrays.")


def digest(*parts: Any) -> str:
    """A 128-bit hash of arrays, bytes and JSON values."""
    state = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            raw = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=_plain).encode()
            state.update(f"{len(raw)}:".encode() + raw)
    return state.hexdigest()


def derive_seed(*parts: Any) -> int:
    return int(digest(*parts)[:15], 16)


def generator(*parts: Any) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))
