"""Values that cannot be changed after they are made, and that JSON can hold."""

import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, NoReturn

import numpy as np


class FrozenDict(dict[Any, Any]):
    """A dict for printing, comparing and `json.dumps`, without the methods that change it."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("This mapping is read-only. Copy it with dict(...) first.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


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
