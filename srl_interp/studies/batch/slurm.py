"""Running a sweep's cells as Slurm job arrays, through submitit."""

import math
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from srl_interp.support.errors import OptionError, first_line
from srl_interp.support.folders import is_finished
from srl_interp.support.progress import progress

from .cells import run_cell
from .executors import settle

POLL_SECONDS = 10
ARRAY_SIZE = 1000
"""The most cells in one array. Slurm's default limit is 1,001."""


class _SlurmCell:
    def __call__(self, folder: Path) -> None:
        run_cell(folder)

    def checkpoint(self, folder: Path) -> Any:
        """On pre-emption or at the time limit, queue the cell again. It resumes from its run's state and the cache."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, folder)


def minutes(limit: object) -> int:
    """A time limit in any of Slurm's forms, as the whole minutes that submitit calculates with."""
    if not (match := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", str(limit).strip())):
        raise OptionError(f"[slurm] time is minutes, or a form such as '04:00:00' or '1-12'; not {limit!r}.")
    parts = [int(part) for part in match[2].split(":")]
    # After days, and with all three parts, the first is hours. Otherwise it is minutes.
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return math.ceil((int(match[1] or 0) * 86400 + sum(n * unit for n, unit in zip(parts, units, strict=False))) / 60)


def _queued() -> set[str] | None:
    """The ids of this user's waiting and running jobs, in hidden partitions too, or None if Slurm does not answer.

    submitit asks the accounting database, which a cluster need not have.
    """
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return None if answer.returncode else set(answer.stdout.split())


def _submit(folders: Sequence[Path], logs: Path, parameters: Mapping[str, Any]) -> dict[Path, Any]:
    try:
        import submitit
    except ImportError:
        raise OptionError("Slurm needs submitit. Run: pip install submitit") from None
    jobs: dict[Path, Any] = {}
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=20)
        executor.update_parameters(
            **{"job_name": "srl-interp", **parameters, "time": minutes(parameters.get("time", 240))}
        )
        for start in range(0, len(folders), ARRAY_SIZE):
            some = folders[start : start + ARRAY_SIZE]
            jobs |= zip(some, executor.map_array(_SlurmCell(), [folder.resolve() for folder in some]), strict=True)
    except (RuntimeError, ValueError) as error:
        sent = f" {len(jobs)} cells were submitted before, and go on." if jobs else ""
        raise OptionError(
            f"Cannot submit to Slurm ({first_line(error)}).{sent} Check [slurm], or use executor=local."
        ) from error
    return jobs


def run_on_slurm(folders: Sequence[Path], logs: Path, parameters: Mapping[str, Any]) -> None:
    """Submit the cells and wait for them. `parameters` are those of submitit's `SlurmExecutor`."""
    jobs = _submit(folders, logs, parameters)
    with progress("Cells", total=len(jobs)) as bar:
        while jobs:
            time.sleep(POLL_SECONDS)
            queued = _queued()
            for folder, job in list(jobs.items()):
                if is_finished(folder) or (queued is not None and job.job_id not in queued):
                    settle(folder, f"Slurm job {job.job_id} ended without a result. See {job.paths.stderr}.")
                    del jobs[folder]
                    bar.update()
