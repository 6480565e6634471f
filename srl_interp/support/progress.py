"""Progress bars with time left, on stderr."""

import os
import sys
from collections.abc import Iterable, Sized
from typing import Any

from tqdm.auto import tqdm


def progress(label: str, items: Iterable[Any] | None = None, *, total: int | None = None, initial: int = 0) -> Any:
    """A bar that appears once a job has run for a while. A log file gets a line every half minute."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    sized = total is not None or isinstance(items, Sized)
    return tqdm(
        items,
        desc=label,
        total=total,
        initial=initial,
        leave=False,
        delay=1 if live else 5,
        mininterval=0.2 if live else 30,
        maxinterval=30,
        smoothing=0.05,
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}" if sized else "{desc}: {elapsed}",
        disable=bool(os.environ.get("SRL_INTERP_QUIET")) or os.environ.get("RANK", "0") != "0",
    )
