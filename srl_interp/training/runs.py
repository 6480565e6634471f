"""Where a run trains: its processes, its device and its precision.

A training run's folder. Whatever happens to the process, it holds a whole state or none.

run.json            the settings; other settings are refused
state.safetensors   trained weights, the best so far, and the optimiser, while the run is unfinished
checkpoints/        Hugging Face folders along the way
model/              the best model
result.json         written last: the run is finished
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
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
    is_run,
    read_json,
    remove,
    result_file,
    run_record,
    write_json,
)
from srl_interp.support.values import digest, freeze


def processes(device: str | None = None) -> PartialState:
    """This process and its peers. accelerate joins them on the CPU only if its first call tells it to."""
    launched = "WORLD_SIZE" in os.environ
    on_cpu = (launched and device == "cpu") or parse_flag_from_env("ACCELERATE_USE_CPU")
    return PartialState(cpu=on_cpu or not torch.accelerator.is_available())


def training_device(asked: str | None) -> torch.device:
    """The device that was asked for, or else the one that accelerate gives this process."""
    state = processes(asked)
    if asked in (None, "auto"):
        return torch.device("cpu") if parse_flag_from_env("ACCELERATE_USE_CPU") else choose_device(state.device)
    if state.num_processes > 1 and asked != state.device.type:
        raise OptionError(
            f"Each of several processes has a device of its own, here {state.device}. Drop device={asked!r}."
        )
    return choose_device(state.device if state.num_processes > 1 else asked)


def training_precision(asked: str | None, device: torch.device, begun: str | None) -> str:
    """The precision that really runs: that in which a run was `begun`, else the caller's, else the launcher's.

    Without any of those it is bf16 on a GPU that has it.
    """
    launcher = os.environ.get("ACCELERATE_MIXED_PRECISION")
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    precision = begun or asked or launcher or ("bf16" if native else "no")
    if precision not in ("no", "fp16", "bf16"):
        raise OptionError(f"Training in {precision} is not supported. Launch with --mixed_precision no, fp16 or bf16.")
    if precision == "fp16" and device.type == "cpu":
        warn("A CPU cannot train in fp16, so this run is in float32. It can in precision='bf16'.")
        return "no"
    if begun and not asked and launcher not in (None, begun):
        warn(f"This run was begun with precision={begun!r}, and goes on in it.")
    return precision


VERSION = 1
_STATE = "training-state"


def _differences(old: Any, new: Any, name: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [d for key in old | new for d in _differences(old.get(key), new.get(key), f"{name} {key}".strip())]
    return [] if old == new else [f"{name} was {old!r:.40}, now {new!r:.40}"]


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Mapping[str, Any]
    shared: bool = False
    """The settings named the folder, so a process that holds it is doing the same work, and is waited for."""

    @classmethod
    def at(
        cls, out: PathLike | None, verb: str, settings: Mapping[str, Any], former: Iterable[Mapping[str, Any]] = ()
    ) -> "Run":
        """With no `out`, the settings name the folder, so that the same call finds it again.

        `former` has the settings by which earlier releases knew the same run. If one of those is stored, it is used.
        """
        runs = []
        for own in (settings, *former):
            plain = json.loads(json.dumps(freeze({"verb": verb, **own})))
            named = Path("runs", f"{verb}-{digest(plain)[:8]}")
            runs.append(cls(named, plain, shared=True) if out is None else cls(Path(out).expanduser(), plain))
        return next((run for run in runs if is_run(run.folder) and not run._changes()), runs[0])

    def _changes(self) -> list[str]:
        return _differences(read_json(run_record(self.folder), "run", VERSION).get("settings"), self.settings)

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

    def _has_work(self) -> bool:
        """Whether the folder holds more than settings. A run that was refused or stopped at once has left nothing."""
        files = (path for path in self.folder.rglob("*") if path.is_file() and not path.name.startswith("."))
        return any(path != run_record(path.parent) for path in files)

    def _is_finished(self) -> bool:
        """Whoever holds a finished run is only reading it, so it is worth waiting for."""
        return self.result.exists()

    def check(self) -> None:
        """Refuse a folder that holds anything but this run."""
        if is_run(self.folder):
            if (changed := self._changes()) and self._has_work():
                raise StorageError(
                    f"{self.folder} holds a run with other settings ({'; '.join(changed[:3])}). "
                    "Choose another out folder, or repeat the first settings."
                )
        elif self.folder.is_file() or any(not path.name.startswith(".") for path in self.folder.glob("*")):
            raise StorageError(f"{self.folder} is not empty and is not a run's folder. Choose another out folder.")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder against other processes. The operating system drops the lock if this one is killed."""
        self.check()
        lock = filelock.FileLock(self.folder / ".lock", timeout=-1 if self.shared or self._is_finished() else 0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise StorageError(f"Another process is running in {self.folder}. Wait for it, or stop it.") from None
        except OSError as error:
            raise StorageError(f"Cannot write {self.folder}: {error.strerror}. Choose another out folder.") from error
        try:
            self.check()
            for pattern in (f".*{PARTIAL}", f"checkpoints/.*{PARTIAL}", ".tmp*"):
                for leftover in self.folder.glob(pattern):
                    remove(leftover)
            if not is_run(self.folder) or self._changes():
                write_json(run_record(self.folder), "run", VERSION, {"settings": self.settings})
            yield
        finally:
            lock.release()

    def save_state(self, tensors: Mapping[str, Tensor], progress: Mapping[str, Any]) -> None:
        save_tensors(self.state, _STATE, tensors, progress)

    def load_state(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        return load_tensors(self.state, _STATE) if self.state.exists() else None


def export_once(folder: Path, write: Callable[[Path], None]) -> None:
    """A folder that exists is whole, and a resumed run would write the same one."""
    if not folder.exists():
        with atomic(folder) as scratch:
            scratch.mkdir()
            write(scratch)


def list_checkpoints(folder: PathLike) -> dict[int, Path]:
    """Step → folder, in order."""
    paths = Path(folder).expanduser().glob("checkpoints/step-*") if isinstance(folder, str | os.PathLike) else ()
    if not (found := {int(path.name[5:]): path for path in sorted(paths) if path.name[5:].isdecimal()}):
        raise StorageError(
            f"{folder!s:.80} is not a run with checkpoints. Train with checkpoints=1, and pass its folder."
        )
    return found


def seed_folder(study: PathLike, condition: str, seed: int) -> Path:
    return Path(study, condition, f"seed-{seed}")
