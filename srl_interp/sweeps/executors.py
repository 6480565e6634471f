"""Run a sweep's cells, as processes on this machine or as Slurm jobs.

Either way, a worker gets only a cell's folder. It reads the call from there, and leaves a result or an error there.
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
import traceback
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from srl_interp.errors import OptionError, SrlInterpError, first_line
from srl_interp.support.files import is_finished, is_run, result_file, write_text
from srl_interp.support.progress import progress
from srl_interp.sweeps.calls import find_verb, prepare_arguments, takes_option
from srl_interp.sweeps.cells import error_file, read_cell

POLL_SECONDS = 10
ARRAY_SIZE = 1000
"""The most cells in one Slurm array. Slurm's default limit is 1,001."""
DEFAULT_MINUTES = 240


# One cell


def run_cell(folder: Path) -> None:
    """Leave `result.json` or `error.txt`. A second process waits for the first, then finds the cell finished."""
    with filelock.FileLock(folder / ".lock"):
        if is_finished(folder):
            return
        try:
            _call_verb(folder)
        except SrlInterpError as error:
            traceback.print_exc()
            write_text(error_file(folder), str(error))
        except Exception as error:
            traceback.print_exc()
            write_text(error_file(folder), f"{type(error).__name__}: {first_line(error)}")


def _call_verb(folder: Path) -> None:
    cell = read_cell(folder)
    verb = find_verb(cell["verb"], folder)
    options = cell["options"]
    if takes_option(verb, "out"):
        options.setdefault("out", str(folder / "run"))
    _check_runs_finished(options)

    result = verb(**prepare_arguments(verb, options))
    result.save(result_file(folder))


def _check_runs_finished(options: Mapping[str, Any]) -> None:
    """A result from some of a run's checkpoints would count as done, and never be made again from all of them."""
    for key in ("model", "a", "b", "after"):
        if key not in options:
            continue
        folder = Path(str(options[key])).expanduser()
        if is_run(folder) and not is_finished(folder):
            raise OptionError(f"The training run in {folder} is not finished. Finish it, and run the sweep again.")


def _fail_if_silent(folder: Path, cause: str) -> None:
    """Write the error of a cell whose process has ended without leaving a result or an error."""
    if not is_finished(folder) and not error_file(folder).exists():
        write_text(error_file(folder), cause)


# On this machine


def run_locally(folders: Sequence[Path], workers: int | None) -> None:
    """Run each cell as a process, so that one that crashes or runs out of memory takes no other with it."""
    free_environments: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for environment in worker_environments(workers):
        free_environments.put(environment)
    started: list[subprocess.Popen[bytes]] = []
    stopping = threading.Event()

    def run_process(folder: Path) -> None:
        environment = free_environments.get()
        log_file = folder / "log.txt"
        try:
            with log_file.open("ab") as log:
                command = [sys.executable, "-m", __name__, str(folder)]
                process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)
                started.append(process)
                if stopping.is_set():  # it started after the others were told to stop
                    process.terminate()
                code = process.wait()
            if not stopping.is_set():
                _fail_if_silent(folder, f"The process ended with code {code}, perhaps out of memory. See {log_file}.")
        finally:
            free_environments.put(environment)

    with _unwinding_on_sigterm(), ThreadPoolExecutor(free_environments.qsize()) as pool:
        try:
            futures = [pool.submit(run_process, folder) for folder in folders]
            for future in progress("Cells", as_completed(futures), total=len(folders)):
                future.result()
        finally:
            stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)
            for process in started:
                process.terminate()


def worker_environments(workers: int | None) -> list[dict[str, str]]:
    """Each worker's environment variables, which give it a GPU, or else its share of the CPU's threads.

    By default there is a worker for each visible GPU, or one if there is none.
    """
    import torch

    gpu_count = torch.cuda.device_count()
    if gpu_count == 0:
        workers = workers or 1
        threads = max(1, torch.get_num_threads() // workers)
        return [{"OMP_NUM_THREADS": str(threads)} for _ in range(workers)]

    if "CUDA_VISIBLE_DEVICES" in os.environ:
        gpus = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    else:
        gpus = [str(number) for number in range(gpu_count)]
    return [{"CUDA_VISIBLE_DEVICES": gpus[index % gpu_count]} for index in range(workers or gpu_count)]


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the stack as Ctrl-C does. By default it ends this process at once, and leaves its cells."""
    can_set_handler = threading.current_thread() is threading.main_thread()
    if not can_set_handler or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


# On Slurm


def run_on_slurm(folders: Sequence[Path], logs: Path, parameters: Mapping[str, Any]) -> None:
    """Submit the cells and wait for them. `parameters` are those of submitit's `SlurmExecutor`."""
    jobs = _submit(folders, logs, parameters)
    with progress("Cells", total=len(jobs)) as bar:
        while jobs:
            time.sleep(POLL_SECONDS)
            queued = _queued_jobs()
            for folder, job in list(jobs.items()):
                has_left_the_queue = queued is not None and job.job_id not in queued
                if is_finished(folder) or has_left_the_queue:
                    _fail_if_silent(folder, f"Slurm job {job.job_id} ended without a result. See {job.paths.stderr}.")
                    del jobs[folder]
                    bar.update()


class _SlurmCell:
    """What submitit calls in each job."""

    def __call__(self, folder: Path) -> None:
        run_cell(folder)

    def checkpoint(self, folder: Path) -> Any:
        """On pre-emption or at the time limit, queue the cell again. It resumes from its run's state and the cache."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, folder)


def _submit(folders: Sequence[Path], logs: Path, parameters: Mapping[str, Any]) -> dict[Path, Any]:
    """Each folder's job."""
    try:
        import submitit
    except ImportError:
        raise OptionError("Slurm needs submitit. Run: pip install submitit") from None

    parameters = {"job_name": "srl-interp", **parameters}
    parameters["time"] = parse_minutes(parameters.get("time", DEFAULT_MINUTES))

    jobs: dict[Path, Any] = {}
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=20)
        executor.update_parameters(**parameters)
        for start in range(0, len(folders), ARRAY_SIZE):
            array = folders[start : start + ARRAY_SIZE]
            submitted = executor.map_array(_SlurmCell(), [folder.resolve() for folder in array])
            jobs.update(zip(array, submitted, strict=True))
    except (RuntimeError, ValueError) as error:
        message = f"Cannot submit to Slurm ({first_line(error)})."
        if jobs:
            message += f" {len(jobs)} cells were submitted before, and go on."
        raise OptionError(f"{message} Check [slurm], or use executor=local.") from error
    return jobs


def parse_minutes(limit: object) -> int:
    """A time limit in any of Slurm's forms, as the whole minutes that submitit calculates with."""
    match = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", str(limit).strip())
    if not match:
        raise OptionError(f"[slurm] time is minutes, or a form such as '04:00:00' or '1-12'; not {limit!r}.")
    days, clock = match.groups()
    parts = [int(part) for part in clock.split(":")]

    # After days, and with all three parts, the first is hours. Otherwise it is minutes.
    seconds_in_part = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, seconds_in_part, strict=False))
    seconds += int(days or 0) * 24 * 3600
    return math.ceil(seconds / 60)


def _queued_jobs() -> set[str] | None:
    """The ids of this user's waiting and running jobs, in hidden partitions too, or None if Slurm does not answer.

    submitit would ask the accounting database, which a cluster need not have.
    """
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode != 0:
        return None
    return set(answer.stdout.split())


if __name__ == "__main__":  # a process that `run_locally` has started
    run_cell(Path(sys.argv[1]))
