"""A training run's folder, and where the run trains: its processes, its device and its precision.

Whatever happens to the process, the folder holds a whole state or none:

    run.json            the settings; a call with other settings is refused
    state.safetensors   the weights, the best weights so far and the optimiser, while the run is unfinished
    checkpoints/        Hugging Face folders along the way
    model/              the best model
    result.json         written last, so the run is finished if it exists
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import torch
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env
from torch import Tensor

from srl_interp.errors import OptionError, StorageError, warn
from srl_interp.models.loading import choose_device
from srl_interp.models.weights import load_tensors, save_tensors
from srl_interp.support.files import (
    PARTIAL,
    PathLike,
    atomic,
    is_finished,
    is_run,
    read_json,
    remove,
    result_file,
    run_record,
    write_json,
)
from srl_interp.support.values import digest, freeze

VERSION = 1
"""The format version of `run.json`."""
PRECISIONS = ("no", "fp16", "bf16")
_STATE_KIND = "training-state"
_HASH_LENGTH = 8


@dataclass(frozen=True)
class Run:
    """A run's folder, with the settings that the folder is or will be tied to.

    Attributes:
        shared: Whether the settings chose the folder. Another process that holds it is then doing the same work, and
            is waited for.
    """

    folder: Path
    settings: Mapping[str, Any]
    shared: bool = False

    @classmethod
    def at(cls, out: PathLike | None, verb: str, settings: Mapping[str, Any]) -> "Run":
        """The run in `out`. Without `out` the settings choose the folder, so that the same call finds it again."""
        as_stored = json.loads(json.dumps(freeze({"verb": verb, **settings})))
        if out is not None:
            return cls(Path(out).expanduser(), as_stored)
        return cls(_default_folder(as_stored), as_stored, shared=True)

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def result(self) -> Path:
        return result_file(self.folder)

    @property
    def state(self) -> Path:
        return self.folder / "state.safetensors"

    def checkpoint(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"step-{step:08d}"

    def check(self) -> None:
        """Refuse a folder that holds anything but this run."""
        if not is_run(self.folder):
            if self.folder.is_file() or any(not path.name.startswith(".") for path in self.folder.glob("*")):
                raise StorageError(f"{self.folder} is not empty and is not a run's folder. Choose another out folder.")
            return

        changes = _differences(read_settings(self.folder), self.settings)
        if changes and _holds_work(self.folder):
            raise StorageError(
                f"{self.folder} holds a run with other settings ({'; '.join(changes[:3])}). "
                "Choose another out folder, or repeat the first settings."
            )

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder against other processes. The operating system drops the lock if this one is killed."""
        self.check()

        # Whoever holds a finished run is only reading it, and so is worth waiting for.
        waits = self.shared or is_finished(self.folder)
        lock = filelock.FileLock(self.folder / ".lock", timeout=-1 if waits else 0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise StorageError(f"Another process is running in {self.folder}. Wait for it, or stop it.") from None
        except OSError as error:
            raise StorageError(f"Cannot write {self.folder}: {error.strerror}. Choose another out folder.") from error

        try:
            self.check()  # another process may have written to the folder while this one waited
            _remove_partial_files(self.folder)
            if not _has_settings(self.folder, self.settings):
                write_json(run_record(self.folder), "run", VERSION, {"settings": self.settings})
            yield
        finally:
            lock.release()

    def save_state(self, tensors: Mapping[str, Tensor], progress: Mapping[str, Any]) -> None:
        save_tensors(self.state, _STATE_KIND, tensors, progress)

    def load_state(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """What `save_state` was last given, or None if the run has not been saved."""
        if not self.state.exists():
            return None
        return load_tensors(self.state, _STATE_KIND)


def migrate_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a `run.json` of any release, as today's code writes them for the same call.

    Up to version 0.3 a fine-tuning was also known by how the release had ordered the rows, and by how many it had
    skipped. The first release knew an emergence study by its whole protocol, of which two fields bear on training.
    """
    settings = dict(stored)
    if settings.get("verb") == "finetune":
        settings.pop("rows", None)
        settings.pop("skipped", None)
    if settings.get("verb") == "emergence" and isinstance(settings.get("protocol"), dict):
        settings["protocol"] = {name: settings["protocol"].get(name) for name in ("metric", "select_on")}
    return settings


def read_settings(folder: Path) -> dict[str, Any]:
    """The settings that a run's folder is tied to."""
    return migrate_settings(_stored_settings(folder))


def was_begun_by_earlier_release(run: Run) -> bool:
    """Whether the run is unfinished, and its stored settings needed migrating."""
    if not is_run(run.folder) or not run.state.exists():
        return False
    return _stored_settings(run.folder) != read_settings(run.folder)


def _stored_settings(folder: Path) -> dict[str, Any]:
    settings = read_json(run_record(folder), "run", VERSION).get("settings")
    if not isinstance(settings, dict):
        raise StorageError(f"{run_record(folder)} is damaged: it holds no settings. Choose another out folder.")
    return settings


def _has_settings(folder: Path, settings: Mapping[str, Any]) -> bool:
    return is_run(folder) and not _differences(read_settings(folder), settings)


def _default_folder(settings: Mapping[str, Any]) -> Path:
    """The folder under `runs/` that is named by a hash of the settings.

    An earlier release hashed the settings as it stored them, so its folder for the same call has another name.
    """
    named = Path("runs", f"{settings['verb']}-{digest(settings)[:_HASH_LENGTH]}")
    if is_run(named):
        return named

    earlier = []
    for folder in sorted(Path("runs").glob(f"{settings['verb']}-{'[0-9a-f]' * _HASH_LENGTH}")):
        with suppress(StorageError):  # a damaged folder of another call must not stop this one
            if _has_settings(folder, settings):
                earlier.append(folder)

    finished = [folder for folder in earlier if is_finished(folder)]
    return [*finished, *earlier, named][0]


def _differences(old: Any, new: Any, name: str = "") -> list[str]:
    """A phrase for each setting that differs, at any depth."""
    if isinstance(old, dict) and isinstance(new, dict):
        found = []
        for key in old | new:
            found += _differences(old.get(key), new.get(key), f"{name} {key}".strip())
        return found
    if old == new:
        return []
    return [f"{name} was {old!r:.40}, now {new!r:.40}"]


def _holds_work(folder: Path) -> bool:
    """Whether the folder holds more than settings. A run that was refused or stopped at once has left nothing else."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return any(path != run_record(path.parent) for path in files)


def _remove_partial_files(folder: Path) -> None:
    """Remove what a killed process was in the middle of writing."""
    for pattern in (f".*{PARTIAL}", f"checkpoints/.*{PARTIAL}", ".tmp*"):
        for leftover in folder.glob(pattern):
            remove(leftover)


def export_once(folder: Path, write: Callable[[Path], None]) -> None:
    """Write a model's folder unless it exists. One that exists is whole, and a resumed run would write the same."""
    if folder.exists():
        return
    with atomic(folder) as scratch:
        scratch.mkdir()
        write(scratch)


def list_checkpoints(folder: PathLike) -> dict[int, Path]:
    """A run's checkpoints by their step, in order."""
    found = {}
    if isinstance(folder, str | os.PathLike):
        for path in sorted(Path(folder).expanduser().glob("checkpoints/step-*")):
            step = path.name.removeprefix("step-")
            if step.isdecimal():
                found[int(step)] = path

    if not found:
        raise StorageError(
            f"{folder!s:.80} is not a run with checkpoints. Train with checkpoints=1, and pass its folder."
        )
    return found


def seed_folder(study: PathLike, condition: str, seed: int) -> Path:
    """The folder of one run within a study of several, such as `full/seed-42`."""
    return Path(study, condition, f"seed-{seed}")


def processes(device: str | None = None) -> PartialState:
    """This process and its peers. accelerate joins them on the CPU only if its first call tells it to."""
    launched = "WORLD_SIZE" in os.environ
    on_cpu = (launched and device == "cpu") or parse_flag_from_env("ACCELERATE_USE_CPU")
    return PartialState(cpu=on_cpu or not torch.accelerator.is_available())


@contextmanager
def main_process_holds(run: Run, device: str | None = None) -> Iterator[bool]:
    """Claim the run's folder in the main process, and tell each process whether it is that one."""
    peers = processes(device)
    with run.claim() if peers.is_main_process else nullcontext():
        peers.wait_for_everyone()
        yield peers.is_main_process
        peers.wait_for_everyone()


def training_device(asked: str | None) -> torch.device:
    """The device that was asked for, or else the one that accelerate gives this process."""
    peers = processes(asked)
    if asked in (None, "auto"):
        if parse_flag_from_env("ACCELERATE_USE_CPU"):
            return torch.device("cpu")
        return choose_device(peers.device)

    if peers.num_processes == 1:
        return choose_device(asked)
    if asked != peers.device.type:
        raise OptionError(
            f"Each of several processes has a device of its own, here {peers.device}. Drop device={asked!r}."
        )
    return choose_device(peers.device)


def launcher_precision() -> str | None:
    """What `accelerate launch --mixed_precision` was given."""
    return os.environ.get("ACCELERATE_MIXED_PRECISION")


def training_precision(asked: str | None, device: torch.device, begun_in: str | None) -> str:
    """The precision that really runs.

    It is that in which the run was begun, else the caller's, else the launcher's, else bf16 on a GPU that has it.
    """
    launcher = launcher_precision()
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    default = "bf16" if has_bf16 else "no"
    precision = begun_in or asked or launcher or default

    if precision not in PRECISIONS:
        raise OptionError(f"Training in {precision} is not supported. Launch with --mixed_precision no, fp16 or bf16.")
    if precision == "fp16" and device.type == "cpu":
        warn("A CPU cannot train in fp16, so this run is in float32. For mixed precision, pass precision='bf16'.")
        return "no"
    if begun_in and not asked and launcher not in (None, begun_in):
        warn(f"This run was begun with precision={begun_in!r}, and goes on in it.")
    return precision
