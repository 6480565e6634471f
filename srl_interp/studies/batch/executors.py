"""Running a sweep's cells on this machine, with a worker for each GPU."""

import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path

from srl_interp.support.files import write_text
from srl_interp.support.folders import is_finished
from srl_interp.support.progress import progress

from .cells import run_cell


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
