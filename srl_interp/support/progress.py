"""Progress bars with time left, on stderr. A study that names its steps shows one bar for all of them."""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from tqdm.auto import tqdm


@dataclass
class _Study:
    """A bar from 0 to 1, and where on it the current step ends."""

    bar: Any
    end: float = 0.0


_STUDY: ContextVar[_Study | None] = ContextVar("study", default=None)


class _Job:
    """Stands in for a job's bar within a study. It fills most of what is left of the step, as more jobs may follow."""

    def __init__(self, study: _Study, total: int) -> None:
        self.bar, self.rate = study.bar, 0.85 * max(0.0, study.end - study.bar.n) / max(1, total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def update(self, count: int = 1) -> None:
        self.bar.update(count * self.rate)


@contextmanager
def one_bar() -> Iterator[None]:
    """Show the jobs inside as one bar, which `step` labels and divides."""
    with progress("Starting", total=1) as bar:
        bar.smoothing = 0  # the time left goes by the whole run, since steps differ in speed
        token = _STUDY.set(_Study(bar))
        try:
            yield
        finally:
            _STUDY.reset(token)


def step(label: str, share: float) -> None:
    """Begin a step that takes about this share of the study's time."""
    if study := _STUDY.get():
        study.bar.desc = label
        study.bar.update(max(0.0, study.end - study.bar.n))
        study.end = min(0.999, study.end + share)


def progress(label: str, items: Iterable[Any] | None = None, *, total: int | None = None, initial: int = 0) -> Any:
    """A bar that appears once a job has run for a while. A log file gets a line every half minute."""
    if (study := _STUDY.get()) and items is None and total is not None:
        return _Job(study, total)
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
        miniters=0,  # else a step that came from the cache silences the bar until as much again is done
        smoothing=0.05,
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}" if sized else "{desc}: {elapsed}",
        disable=bool(os.environ.get("SRL_INTERP_QUIET")) or os.environ.get("RANK", "0") != "0",
    )
