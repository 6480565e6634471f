"""Progress bars that show the time left, on stderr.

Each job, such as scoring some sentences, asks `progress` for a bar. A study of many jobs runs inside `one_bar` and
names its steps with `step`. Its jobs then move that one bar, and show none of their own.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from tqdm.auto import tqdm

_SHARE_OF_A_JOB = 0.85
"""How much of what is left of a step one job fills. It is less than all, since more jobs may follow."""


@dataclass
class _StudyBar:
    """A bar from 0 to 1, and the place on it where the current step ends."""

    bar: Any
    step_end: float = 0.0

    @property
    def rest_of_step(self) -> float:
        return max(0.0, self.step_end - self.bar.n)


_STUDY_BAR: ContextVar[_StudyBar | None] = ContextVar("study_bar", default=None)


class _JobInStudy:
    """Stands in for a job's own bar, and moves the study's."""

    def __init__(self, study: _StudyBar, total: int) -> None:
        self.bar = study.bar
        self.share_per_item = _SHARE_OF_A_JOB * study.rest_of_step / max(1, total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def update(self, count: int = 1) -> None:
        self.bar.update(count * self.share_per_item)


def progress(label: str, items: Iterable[Any] | None = None, *, total: int | None = None, initial: int = 0) -> Any:
    """A bar that appears once a job has run for a while. A log file gets a line every half minute."""
    study = _STUDY_BAR.get()
    if study and items is None and total is not None:
        return _JobInStudy(study, total)

    if total is not None or isinstance(items, Sized):
        layout = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
    else:
        layout = "{desc}: {elapsed}"

    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    is_quiet = bool(os.environ.get("SRL_INTERP_QUIET"))
    is_first_process = os.environ.get("RANK", "0") == "0"
    return tqdm(
        items,
        desc=label,
        total=total,
        initial=initial,
        leave=False,
        delay=1 if is_watched else 5,
        mininterval=0.2 if is_watched else 30,
        maxinterval=30,
        miniters=0,  # else a step that came from the cache silences the bar until as much again is done
        smoothing=0.05,
        bar_format=layout,
        disable=is_quiet or not is_first_process,
    )


@contextmanager
def one_bar() -> Iterator[None]:
    """Show the jobs inside as one bar, which `step` labels and divides."""
    with progress("Starting", total=1) as bar:
        bar.smoothing = 0  # the time left goes by the whole run, since steps differ in speed
        token = _STUDY_BAR.set(_StudyBar(bar))
        try:
            yield
        finally:
            _STUDY_BAR.reset(token)


def step(label: str, share: float) -> None:
    """Begin a step that takes about this share of the study's time. Outside `one_bar`, this does nothing."""
    study = _STUDY_BAR.get()
    if study is None:
        return

    study.bar.desc = label
    study.bar.update(study.rest_of_step)
    study.step_end = min(0.999, study.step_end + share)
