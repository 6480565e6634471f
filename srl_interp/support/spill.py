"""An array that is built a piece at a time and, if it is large, takes memory only where it is read."""

import io
import tempfile
from typing import IO

import numpy as np

IN_MEMORY = 1 << 25


class Spill:
    """Collects pieces along the first axis. Beyond `IN_MEMORY` bytes they go to a temporary file."""

    def __init__(self) -> None:
        self.file: IO[bytes] = io.BytesIO()
        self.count = 0

    def append(self, piece: np.ndarray) -> None:
        """Add rows."""
        self.count, self.shape, self.dtype = self.count + len(piece), piece.shape[1:], piece.dtype
        if isinstance(held := self.file, io.BytesIO) and held.tell() + piece.nbytes > IN_MEMORY:
            self.file = tempfile.TemporaryFile()  # noqa: SIM115
            self.file.write(held.getbuffer())
        self.file.write(np.ascontiguousarray(piece).data)

    def array(self) -> np.ndarray:
        """All the rows, read-only. A file lasts as long as the array."""
        with self.file as file:
            if isinstance(file, io.BytesIO):
                return np.frombuffer(file.getvalue(), self.dtype).reshape(self.count, *self.shape)
            file.flush()
            return np.asarray(np.memmap(file, self.dtype, "r", shape=(self.count, *self.shape)))
