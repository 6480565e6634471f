"""Running a sweep's cells: here, with a worker for each GPU, or on Slurm."""

import os
import queue
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from srl_interp.support.errors import OptionError, first_line
from srl_interp.support.files import write_text
from srl_interp.support.folders import is_finished
from srl_interp.support.progress import progress

from .cells import run_cell

POLL_SECONDS = 10


def _settle(folder: Path, cause: str) -> None:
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


def run_locally(folders: Sequence[Path], workers: int | None) -> None:
    """Each cell is a process, so that one that crashes or runs out of memory takes no other with it."""
    free: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for environment in worker_environments(workers):
        free.put(environment)
    running: list[subprocess.Popen[bytes]] = []

    def work(folder: Path) -> None:
        environment = free.get()
        try:
            with (folder / "log.txt").open("ab") as log:
                command = [sys.executable, "-m", run_cell.__module__, str(folder)]
                running.append(cell := subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment))
                code = cell.wait()
            _settle(folder, f"The process ended with code {code}, perhaps out of memory. See {folder / 'log.txt'}.")
        finally:
            free.put(environment)

    with ThreadPoolExecutor(free.qsize()) as pool:
        try:
            for done in progress("Cells", as_completed([pool.submit(work, f) for f in folders]), total=len(folders)):
                done.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for cell in running:
                cell.terminate()


class _SlurmCell:
    def __call__(self, folder: Path) -> None:
        run_cell(folder)

    def checkpoint(self, folder: Path) -> Any:
        """On pre-emption or at the time limit, queue the cell again. It resumes from its run's state and the cache."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, folder)


def _queued() -> set[str] | None:
    """The ids of this user's waiting and running jobs, or None if Slurm does not answer.

    submitit asks the accounting database, which a cluster need not have.
    """
    answer = subprocess.run(["squeue", "--me", "--array", "--noheader", "--format=%i"], capture_output=True, text=True)
    return None if answer.returncode else set(answer.stdout.split())


def run_on_slurm(folders: Sequence[Path], logs: Path, parameters: Mapping[str, Any]) -> None:
    """Submit one job array and wait for it. `parameters` are those of submitit's `SlurmExecutor`."""
    try:
        import submitit
    except ImportError:
        raise OptionError("Slurm needs submitit. Run: pip install submitit") from None
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=20)
        executor.update_parameters(**{"job_name": "srl-interp", "time": 240, **parameters})
        jobs = dict(zip(folders, executor.map_array(_SlurmCell(), [f.resolve() for f in folders]), strict=True))
    except (RuntimeError, ValueError) as error:
        raise OptionError(
            f"Cannot submit to Slurm ({first_line(error)}). Check [slurm], or use executor=local."
        ) from error
    with progress("Cells", total=len(jobs)) as bar:
        while jobs:
            time.sleep(POLL_SECONDS)
            queued = _queued()
            for folder, job in list(jobs.items()):
                if is_finished(folder) or (queued is not None and job.job_id not in queued):
                    _settle(folder, f"Slurm job {job.job_id} ended without a result. See {job.paths.stderr}.")
                    del jobs[folder]
                    bar.update()
