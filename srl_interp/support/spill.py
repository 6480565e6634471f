"""Large arrays that take memory only where they are used."""

import math
import tempfile

import numpy as np
from numpy.typing import DTypeLike

IN_MEMORY = 1 << 28


def empty_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Beyond `IN_MEMORY` bytes it lies in a temporary file, which lasts as long as the array."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
