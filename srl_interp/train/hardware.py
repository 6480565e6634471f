"""Where a run trains: its processes, its device and its precision."""

import os

import torch
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env

from srl_interp.models.loading import choose_device
from srl_interp.support.errors import OptionError, warn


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
