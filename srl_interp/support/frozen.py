"""Values that cannot be changed after they are made, and that JSON can hold."""

import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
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
