"""Plain values that can be stored: frozen copies of them, their hashes, and random streams that a hash seeds.

A stream that is seeded by a name, such as `generator(seed, "controls")`, is the same whatever was drawn before it. So a
study gives the same numbers when some of its steps come from the cache.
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
    """A copy that cannot be changed, and that JSON can hold.

    A mapping becomes read-only, and a sequence a tuple. NaN, infinity and pandas' missing values become None. A
    dataclass stays as it is, and any other object becomes its text.
    """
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
    if str(value) in ("<NA>", "NaT"):
        return None
    return str(value)


def digest(*parts: Any) -> str:
    """A 128-bit hash of arrays, bytes and JSON values. Stored files hold these hashes, so it must never change."""
    state = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
            continue

        raw = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=_as_json).encode()
        state.update(f"{len(raw)}:".encode() + raw)  # the length marks where one part ends and the next begins
    return state.hexdigest()


def _as_json(value: Any) -> Any:
    """A stand-in for a value that JSON cannot hold.

    An unknown object is refused, since its text may leave out what tells two of them apart.
    """
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return digest(value)
    if isinstance(value, os.PathLike | datetime.date | datetime.time):
        return str(value)
    raise TypeError(f"A {type(value).__name__} cannot be hashed. Use JSON values and NumPy arrays.")


def derive_seed(*parts: Any) -> int:
    """A seed of 60 bits that depends on these values alone."""
    return int(digest(*parts)[:15], 16)


def generator(*parts: Any) -> np.random.Generator:
    """A random stream that depends on these values alone."""
    return np.random.default_rng(derive_seed(*parts))
