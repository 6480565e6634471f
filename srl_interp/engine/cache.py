"""A cache of arrays on disk: keyed by content, bounded in size, safe for several processes.

An entry is one safetensors file, renamed into place, with a checksum of its arrays. One that is missing, damaged or
evicted mid-read is computed again, so no lock is needed. This module imports no torch.
"""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from srl_interp import __version__
from srl_interp.errors import OptionError, StorageError, warn
from srl_interp.support.files import PARTIAL, PathLike, atomic, cache_home, remove
from srl_interp.support.values import digest

Arrays = dict[str, np.ndarray]
VERSION = 3
"""Raise this when the meaning of an entry changes."""
DEFAULT_GB = 4.0
_HEADER = 1024
"""About how many bytes an entry takes beside its arrays."""
_ROOM: dict["Cache", int] = {}
"""The bytes that this process may write to each cache before it looks at the folder again."""


def _checksum(name: str, arrays: Mapping[str, np.ndarray]) -> str:
    return digest(name, *(part for key in sorted(arrays) for part in (key, arrays[key])))


def _size_limit() -> int:
    value = os.environ.get("SRL_INTERP_CACHE_GB") or DEFAULT_GB
    try:
        return int(float(value) * 1e9)
    except (ValueError, OverflowError):
        raise OptionError(f"SRL_INTERP_CACHE_GB must be a number of gigabytes, not {value!r}.") from None


@dataclass(frozen=True)
class Cache:
    """A folder of entries, of at most `limit` bytes in all. With no `folder`, nothing is kept."""

    folder: Path | None
    limit: int = 0

    @classmethod
    def open(cls, cache: bool | PathLike = True) -> "Cache":
        """The cache that the option `cache` asks for: none, the user's usual one, or one in a given folder."""
        if not cache:
            return cls(None)
        home = cache_home() if cache is True else Path(cache).expanduser()
        return cls(home / "activations", _size_limit())

    def _path(self, kind: str, key: Any) -> Path | None:
        if self.folder is None:
            return None
        return self.folder / f"{kind}.{digest(VERSION, __version__, key)}.safetensors"

    def get(self, kind: str, key: Any) -> Arrays | None:
        """An entry's arrays, or None if it is missing or damaged."""
        path = self._path(kind, key)
        if path is None:
            return None

        try:
            with safe_open(path, "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                intact = (file.metadata() or {}).get("checksum") == _checksum(path.name, arrays)
        except (SafetensorError, OSError, ValueError, TypeError):
            intact = False
        if not intact:
            remove(path)
            return None

        with suppress(OSError):
            os.utime(path)  # marks it as recently used
        return arrays

    def put(self, kind: str, key: Any, arrays: Arrays) -> None:
        """Keep an entry if it fits, and evict the least recently used ones as needed."""
        path = self._path(kind, key)
        size = sum(array.nbytes for array in arrays.values())
        if path is None or size > self.limit:
            return

        arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
        try:
            with atomic(path, durable=False) as scratch:  # the checksum finds any damage
                save_file(arrays, scratch, metadata={"checksum": _checksum(path.name, arrays)})
        except StorageError:
            warn(f"The cache at {self.folder} cannot be written, so this run goes on without it.")

        # The folder is listed only when the room that it last had is used up, or a share of it if others may write.
        _ROOM[self] = _ROOM.get(self, 0) - size - _HEADER
        if _ROOM[self] < 0:
            _ROOM[self] = min(self.limit - self._trim(), self.limit // 16)

    def fetch(self, kind: str, key: Any, compute: Callable[[], Arrays]) -> Arrays:
        """An entry's arrays, which are computed and kept if the cache lacks them."""
        arrays = self.get(kind, key)
        if arrays is None:
            arrays = compute()
            self.put(kind, key, arrays)
        return arrays

    def entries(self, pattern: str = "*.safetensors") -> list[tuple[Path, os.stat_result]]:
        """The files with their sizes and times, most recently used first."""
        if self.folder is None:
            return []
        found = []
        for path in self.folder.glob(pattern):
            with suppress(OSError):
                found.append((path, path.stat()))
        return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)

    def _trim(self) -> int:
        """Remove what exceeds the limit, and give the size of the rest."""
        total = 0
        kept = 0
        for path, status in self.entries():
            total += status.st_size
            if total > self.limit:
                remove(path)
            else:
                kept = total
        for path, status in self.entries(f".*{PARTIAL}"):  # left by a process that was killed
            if time.time() - status.st_mtime > 3600:
                remove(path)
        return kept

    def clear(self) -> None:
        """Remove every entry."""
        Cache(self.folder, limit=-1)._trim()
