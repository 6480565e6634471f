"""Content hashes, and random streams that depend on names rather than on the order of calls."""

import datetime
import json
import os
from typing import Any

import numpy as np
import xxhash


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
