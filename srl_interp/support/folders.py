"""The two files by which a folder of results is known: a training run's, a sweep's, a cell's, or `--out`."""

from pathlib import Path

RESULT_VERSION = 4
"""Of a saved result. Each version adds fields, which a file of an earlier one takes at their defaults."""


def result_file(folder: Path) -> Path:
    """Written last and atomically, so that the work is finished if it exists."""
    return folder / "result.json"


def run_record(folder: Path) -> Path:
    """A training run's settings, written first."""
    return folder / "run.json"


def is_finished(folder: Path) -> bool:
    return result_file(folder).exists()


def is_run(folder: Path) -> bool:
    return run_record(folder).exists()
