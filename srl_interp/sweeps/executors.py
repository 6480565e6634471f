"""Running a sweep's cells on this machine, with a worker for each GPU.

Running a sweep's cells as Slurm job arrays, through submitit.
"""

import math
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from srl_interp.errors import OptionError, first_line
from srl_interp.support.files import is_finished, write_text
from srl_interp.support.progress import progress
from srl_interp.sweeps.cells import run_cell


def settle(folder: Path, cause: str) -> None:
    """A cell whose process died has had no chance to say so."""
    if not is_finished(folder) and not (folder / "error.txt").exists():
        write_text(folder / "error.txt", cause)


def worker_environments(workers: int | None) -> list[dict[str, str]]:
    """One for each visible GPU; else one, or several that share the CPU's threads."""
    import torch

    count = torch.cuda.device_count()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
    if gpus:
        return [{"CUDA_VISIBLE_DEVICES": gpus[index % count]} for index in range(workers or count)]
    return [{"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // (workers or 1)))}] * (workers or 1)


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the stack as Ctrl-C does. By default it ends this process at once, and leaves its cells."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def run_locally(folders: Sequence[Path], workers: int | None) -> None:
    """Each cell is a process, so that one that crashes or runs out of memory takes no other with it."""
    free: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for environment in worker_environments(workers):
        free.put(environment)
    running: list[subprocess.Popen[bytes]] = []
    stopping = threading.Event()

    def work(folder: Path) -> None:
        environment = free.get()
        try:
            with (folder / "log.txt").open("ab") as log:
                command = [sys.executable, "-m", run_cell.__module__, str(folder)]
                running.append(cell := subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment))
                if stopping.is_set():  # it started after the others were told to stop
                    cell.terminate()
                code = cell.wait()
            if not stopping.is_set():
                settle(folder, f"The process ended with code {code}, perhaps out of memory. See {folder / 'log.txt'}.")
        finally:
            free.put(environment)

    with _stopping_on_sigterm(), ThreadPoolExecutor(free.qsize()) as pool:
        try:
            for done in progress("Cells", as_completed([pool.submit(work, f) for f in folders]), total=len(folders)):
                done.result()
        finally:
            stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)
            for cell in running:
                cell.terminate()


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
