"""What the shared loop needs from a task, and the schedule that it follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.engine.batching import group_by_length
from srl_interp.support.errors import OptionError, check_choice, check_count
from srl_interp.support.hashing import generator

Rows = Int[np.ndarray, " row"]
EVALUATION_TOKENS = 2048


def check_rate(name: str, value: Any) -> float:
    if not isinstance(value, int | float) or not 0 < value < float("inf"):
        raise OptionError(f"{name} must be a positive number, not {value!r}.")
    return value


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """AdamW (0.9, 0.999) with weight decay 0.01 and the gradient norm clipped at 1.

    Attributes:
        batch_size: Examples a step, over all processes and accumulation steps together.
        decay: Let the rate fall linearly to zero after the warm-up. Otherwise it stays constant.
        patience: Stop after this many epochs without a better held-out score.
        accumulation: Parts into which each process cuts its share of a batch, to save memory.
        precision: "no", "fp16" or "bf16". By default what `accelerate launch` was given, else bf16 on a GPU.
        checkpoints: Keep a model every so many epochs, at steps 0, 1, 2, 4, ... ("log"), or not at all (0).
        save_every: Seconds between saves of the state that a killed run resumes from.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    warmup_steps: int = 0
    decay: bool = False
    patience: int | None = None
    max_steps: int | None = None
    seed: int = 42
    accumulation: int = 1
    precision: str | None = None
    checkpoints: int | str = 0
    save_every: float = 120
    device: str | None = None

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            object.__setattr__(self, name, value.item() if isinstance(value, np.generic) else value)
        for name in ("epochs", "batch_size", "accumulation", "patience", "max_steps"):
            if getattr(self, name) is not None or name in ("epochs", "batch_size", "accumulation"):
                check_count(name, getattr(self, name))
        check_count("warmup_steps", self.warmup_steps, 0)
        check_count("seed", self.seed, 0)
        if self.checkpoints != "log":
            check_count("checkpoints, unless it is 'log',", self.checkpoints, 0)
        if self.precision is not None:
            check_choice("precision", self.precision, ("no", "fp16", "bf16"))
        check_rate("learning_rate", self.learning_rate)

    def identity(self) -> dict[str, Any]:
        """What may not change when a run resumes. Accumulation may, for a run that ran out of memory."""
        return {
            name: value for name, value in vars(self).items() if name not in ("accumulation", "save_every", "device")
        }

    def rate(self, step: int, total: int) -> float:
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        return self.learning_rate * ((total - step) / (total - self.warmup_steps) if self.decay else 1)


class Task(torch.nn.Module):
    """A model with its data. The loop trains the parameters that require gradients."""

    def prepare(self) -> None:
        """Work that is done once before the steps, and so is no part of their time."""

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        """An epoch's batches, from the arguments alone. Every epoch has as many."""
        raise NotImplementedError

    def terms(self, rows: Rows) -> int:
        """How many terms the loss of these rows sums."""
        return len(rows)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        """The summed loss."""
        raise NotImplementedError

    def pace(self, name: str) -> float:
        """The multiple of the schedule's rate at which the parameter of this name learns."""
        return 1

    def read_state(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """A stopped run's tensors, named `kind/parameter` by this task's parameters, whichever release stored them."""
        return tensors

    def held_out(self) -> Sequence[Rows]:
        """The batches that `measure` takes."""
        raise NotImplementedError

    def measure(self, rows: Rows) -> Sequence[float]:
        """Totals over a held-out batch, which the loop adds up over batches and processes."""
        raise NotImplementedError

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        """Held-out figures by name. The loop keeps the weights with the highest "score"."""
        raise NotImplementedError

    def export(self, folder: Path) -> None:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def bucketed_batches(lengths: Sequence[int], size: int, *seed: object) -> list[Rows]:
    """Shuffled batches with little padding: examples are sorted by length within random pools of 20 batches."""
    random = generator("batches", *seed)
    order, sizes = random.permutation(len(lengths)), np.asarray(lengths)
    pools = np.split(order, range(20 * size, len(order), 20 * size))
    order = np.concatenate([pool[np.argsort(sizes[pool], kind="stable")] for pool in pools])
    batches = np.split(order, range(size, len(order), size))
    return [batches[index] for index in random.permutation(len(batches))]


def evaluation_batches(lengths: Sequence[int]) -> list[Rows]:
    return [np.array(group) for group in group_by_length(lengths, EVALUATION_TOKENS)]
