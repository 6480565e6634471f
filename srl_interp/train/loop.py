"""The one training loop, on accelerate.

Batches and dropout are seeded by the step's number, so a resumed run needs no stored random state and ends with the
weights of an unbroken one. A step's batch is the same however many processes share it.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, PartialState
from accelerate.state import AcceleratorState
from torch import Tensor

from srl_interp.results.base import Result
from srl_interp.results.loading import load_result
from srl_interp.support.errors import ModelError
from srl_interp.support.files import remove
from srl_interp.support.hashing import derive_seed
from srl_interp.support.progress import progress

from .runs import Run, export_once
from .tasks import Rows, Schedule, Task

CURVE_POINTS = 200


@dataclass
class History:
    """How far a run has come. `epochs` has a row for each evaluation, and `curve` the training loss in stretches."""

    step: int = 0
    best_epoch: int = 0
    best_score: float | None = None
    stopped: bool = False
    epochs: list[dict[str, float]] = field(default_factory=list)
    curve: list[dict[str, float]] = field(default_factory=list)
    recent: list[float] = field(default_factory=list)


def processes() -> PartialState:
    """This process and its peers. Without a GPU, accelerate joins them only when it is told to use the CPU."""
    return PartialState(cpu=not torch.accelerator.is_available())


@contextmanager
def main_process_holds(run: Run) -> Iterator[bool]:
    """Claim the run's folder in the main process, and tell each process whether it is that one."""
    state = processes()
    with run.claim() if state.is_main_process else nullcontext():
        state.wait_for_everyone()
        yield state.is_main_process
        state.wait_for_everyone()


class _Trainer:
    def __init__(self, task: Task, schedule: Schedule, run: Run) -> None:
        AcceleratorState._reset_state()  # it would refuse a precision other than the previous run's
        self.accelerator = Accelerator(
            cpu=processes().device.type == "cpu", mixed_precision=schedule.precision, gradient_accumulation_steps=1
        )
        self.task, self.schedule, self.run = task.to(self.accelerator.device), schedule, run
        self.weights = {name: weight for name, weight in task.named_parameters() if weight.requires_grad}
        self.adam = torch.optim.AdamW(
            self.weights.values(), schedule.learning_rate, weight_decay=0.01, fused=task.device.type != "mps"
        )
        self.history, self.best = History(), dict[str, Tensor]()
        self._restore()
        self.model, self.optimizer = self.accelerator.prepare(task, self.adam)
        self.saved = time.monotonic()

    def _restore(self) -> None:
        if (state := self.run.load_state()) is None:
            return
        tensors, about = state
        self.history = History(**about["history"])
        self._assign({name: tensors[f"weights/{name}"] for name in self.weights})
        self.best = {name: tensors[key] for name in self.weights if (key := f"best/{name}") in tensors}
        moments = {
            index: {key: tensors[f"{key}/{name}"] for key in ("step", "exp_avg", "exp_avg_sq")}
            for index, name in enumerate(self.weights)
            if f"step/{name}" in tensors
        }
        self.adam.load_state_dict({**self.adam.state_dict(), "state": moments})
        if self.accelerator.scaler and about["scaler"]:
            self.accelerator.scaler.load_state_dict(about["scaler"])

    @torch.no_grad()
    def _assign(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self.weights[name].copy_(value)

    def _save(self) -> None:
        if self.accelerator.is_main_process:
            self._check_weights()
            tensors: dict[str, Tensor] = {f"best/{name}": value for name, value in self.best.items()}
            for name, weight in self.weights.items():
                tensors |= {f"{key}/{name}": v for key, v in {"weights": weight, **self.adam.state[weight]}.items()}
            scaler = self.accelerator.scaler
            self.run.save_state(tensors, {"history": vars(self.history), "scaler": scaler and scaler.state_dict()})
        self.saved = time.monotonic()

    def _diverged(self, what: str) -> ModelError:
        return ModelError(
            f"{what} became NaN or infinite at step {self.history.step}. The last checkpoint in {self.run.folder} is "
            "intact. Start a new run with a lower learning_rate, more warmup_steps, or precision='bf16' or 'no'."
        )

    def _check_weights(self) -> None:
        if not all(torch.isfinite(weight).all() for weight in self.weights.values()):
            raise self._diverged("A weight")

    def _keep_checkpoint(self) -> None:
        if self.accelerator.is_main_process:
            self._check_weights()
            export_once(self.run.checkpoint(self.history.step), self.task.export)

    def _step(self, rows: Rows, rate: float) -> float:
        accelerator, parts = self.accelerator, self.schedule.accumulation
        shards = np.array_split(rows, accelerator.num_processes * parts)
        total = torch.zeros((), device=accelerator.device)
        for part in range(parts):
            index = accelerator.process_index * parts + part
            torch.manual_seed(derive_seed("dropout", self.schedule.seed, self.history.step, index))
            with accelerator.no_sync(self.model) if part < parts - 1 else nullcontext():
                # A process with nothing to do must still take part in the exchange of gradients.
                loss = self.model(shards[index]) if len(shards[index]) else 0 * self.model(rows[:1])
                loss = loss / self.task.terms(rows)
                accelerator.backward(loss * accelerator.num_processes)
            total += loss.detach()
        mean = float(accelerator.reduce(total, "sum"))
        norm = accelerator.clip_grad_norm_(self.weights.values(), 1.0)
        # Under fp16 the scaler skips steps whose gradients overflow.
        if not math.isfinite(mean) or (not accelerator.scaler and not torch.isfinite(norm)):
            raise self._diverged("The loss")
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return mean

    @torch.no_grad()
    def _evaluate(self, epoch: int) -> None:
        accelerator, history, batches = self.accelerator, self.history, self.task.held_out()
        self.task.eval()
        own = batches[accelerator.process_index :: accelerator.num_processes]
        with accelerator.autocast():
            totals = np.sum([self.task.measure(rows) for rows in own or batches[:1]], 0) * bool(own)
        if accelerator.num_processes > 1:
            totals = accelerator.reduce(torch.tensor(totals, device=accelerator.device), "sum").cpu().numpy()
        self.task.train()
        figures = dict(self.task.report(totals.tolist()))
        if not all(map(math.isfinite, figures.values())):
            raise self._diverged("The held-out loss")
        score = figures.pop("score")
        history.epochs.append({"epoch": epoch, "step": history.step, **figures})
        if history.best_score is None or score > history.best_score:
            history.best_epoch, history.best_score = epoch, score
            self.best = {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}
        history.stopped = epoch - history.best_epoch >= (self.schedule.patience or math.inf)

    def train(self, label: str) -> History:
        schedule, history, keep = self.schedule, self.history, self.schedule.checkpoints
        per_epoch = len(self.task.batches(0, schedule.batch_size, schedule.seed))
        total = min(schedule.epochs * per_epoch, schedule.max_steps or 1 << 62)
        if keep and history.step == 0:
            self._keep_checkpoint()
        self.task.train()
        with progress(label, total=total, initial=history.step) as bar:
            while history.step < total and not history.stopped:
                epoch, done = divmod(history.step, per_epoch)
                batches = self.task.batches(epoch, schedule.batch_size, schedule.seed)
                for rows in batches[done : total - epoch * per_epoch]:
                    history.recent.append(self._step(rows, schedule.rate(history.step, total)))
                    history.step = step = history.step + 1
                    last = step % per_epoch == 0 or step == total
                    if last or len(history.recent) >= min(total / CURVE_POINTS, per_epoch / 4):
                        history.curve.append({"step": step, "loss": float(np.mean(history.recent))})
                        history.recent = []
                        bar.set_postfix_str(f"loss {history.curve[-1]['loss']:.3f}", refresh=False)
                    if last:
                        self._evaluate(epoch + 1)
                    due = step.bit_count() == 1 if keep == "log" else keep and last and (epoch + 1) % int(keep) == 0
                    if due or (keep and (step == total or history.stopped)):
                        self._keep_checkpoint()
                    if last or time.monotonic() - self.saved >= schedule.save_every:
                        self._save()
                    bar.update()
        self._assign(self.best)
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False).eval()
        return history


def train(task: Task, schedule: Schedule, run: Run, label: str, conclude: Callable[[History], Result]) -> Any:
    """Train, or resume, or only load the result of a finished run.

    `conclude` makes the result, in the main process, once the task holds its best weights.
    """
    with main_process_holds(run) as main, torch.random.fork_rng(), torch.enable_grad():
        finished = run.result.exists()
        processes().wait_for_everyone()
        if not finished:
            try:
                history = _Trainer(task, schedule, run).train(label)
            except torch.OutOfMemoryError as error:
                raise ModelError("Training ran out of memory. Run it again with a larger accumulation=.") from error
            if main:
                export_once(run.model, task.export)
                with torch.no_grad():
                    conclude(history).save(run.result)
        if main:
            remove(run.state)
    return load_result(run.result)
