"""What the shared loop needs from a task, and the schedule that it follows.

The one training loop.

Batches and dropout are seeded by the step's number, so a resumed run needs no stored random state and ends with the
weights of an unbroken one. A step's batch is the same however many processes share it.
No step waits for the device.

What the verbs that train share: naming a model, and turning a run's history into a result.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import reduce
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from srl_interp.engine.batching import group_by_length
from srl_interp.errors import ModelError, OptionError, check_choice, check_count
from srl_interp.models.plain import Plain
from srl_interp.models.products import fast_products
from srl_interp.models.torch_state import is_out_of_memory
from srl_interp.models.weights import count_user_hooks, describe_config, hash_weights
from srl_interp.results.base import Result, load_result
from srl_interp.results.provenance import versions
from srl_interp.results.tables import Table, tabulate
from srl_interp.support.files import remove
from srl_interp.support.progress import progress
from srl_interp.support.values import derive_seed, digest, generator
from srl_interp.training.runs import Run, export_once, processes, training_device, training_precision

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


CURVE_POINTS = 200
CATCH_UP_SECONDS = 10
"""How long the losses may stay on the device before they are fetched, checked and shown."""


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


@contextmanager
def main_process_holds(run: Run, device: str | None = None) -> Iterator[bool]:
    """Claim the run's folder in the main process, and tell each process whether it is that one."""
    state = processes(device)
    with run.claim() if state.is_main_process else nullcontext():
        state.wait_for_everyone()
        yield state.is_main_process
        state.wait_for_everyone()


class Outcome(NamedTuple):
    """A run's history, and what it really ran on."""

    history: History
    precision: str
    device: str


class _Trainer:
    def __init__(self, task: Task, schedule: Schedule, run: Run) -> None:
        self.peers, self.device = processes(), training_device(schedule.device)
        self.task, self.schedule, self.run = task.to(self.device), schedule, run
        self.weights = {name: weight for name, weight in task.named_parameters() if weight.requires_grad}
        groups = [
            {"params": [self.weights[name] for name in names], "pace": pace}
            for pace, names in groupby(self.weights, task.pace)
        ]
        self.adam = torch.optim.AdamW(
            groups, schedule.learning_rate, weight_decay=0.01, fused=self.device.type != "mps"
        )
        self.history, self.best = History(), dict[str, Tensor]()
        stored = self._restore()
        # The first release did not record a run's precision, and without a word from anyone trained in float32.
        begun = stored.get("precision", schedule.precision or os.environ.get("ACCELERATE_MIXED_PRECISION", "no"))
        self.precision = training_precision(schedule.precision, self.device, begun if stored else None)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.precision == "fp16")
        if stored.get("scaler") and self.scaler.is_enabled():
            self.scaler.load_state_dict(stored["scaler"])
        self.model: Any = DistributedDataParallel(task) if self.peers.num_processes > 1 else task
        self.pending: list[Tensor] = []
        self.per_epoch = len(task.batches(0, schedule.batch_size, schedule.seed))
        self.total = min(schedule.epochs * self.per_epoch, schedule.max_steps or 1 << 62)
        self.saved = self.caught_up = time.monotonic()

    def _restore(self) -> dict[str, Any]:
        if (state := self.run.load_state()) is None:
            return {}
        tensors, about = self.task.read_state(state[0]), state[1]
        self.history = History(**about["history"])
        self._assign({name: tensors[f"weights/{name}"] for name in self.weights})
        self.best = {name: tensors[key] for name in self.weights if (key := f"best/{name}") in tensors}
        moments = {
            index: {key: tensors[f"{key}/{name}"] for key in ("step", "exp_avg", "exp_avg_sq")}
            for index, name in enumerate(self.weights)
            if f"step/{name}" in tensors
        }
        self.adam.load_state_dict({**self.adam.state_dict(), "state": moments})
        return about

    @torch.no_grad()
    def _assign(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self.weights[name].copy_(value)

    @contextmanager
    def _arithmetic(self) -> Iterator[None]:
        """The run's precision, and the device's fastest products."""
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        with torch.autocast(self.device.type, dtype, enabled=self.precision != "no"), fast_products(self.device):
            yield

    def _ends_epoch(self, step: int) -> bool:
        return step % self.per_epoch == 0 or step == self.total

    def _catch_up(self) -> None:
        """Fetch the losses of the steps since the last call, stop if one was not finite, and extend the curve."""
        history, losses = self.history, torch.stack(self.pending).tolist() if self.pending else []
        for step, loss in enumerate(losses, history.step - len(losses) + 1):
            if not math.isfinite(loss):
                raise self._diverged("The loss", step - 1)
            history.recent.append(loss)
            if self._ends_epoch(step) or len(history.recent) >= min(self.total / CURVE_POINTS, self.per_epoch / 4):
                history.curve.append({"step": step, "loss": float(np.mean(history.recent))})
                history.recent = []
        self.pending, self.caught_up = [], time.monotonic()

    def _save(self) -> None:
        self._catch_up()
        if self.peers.is_main_process:
            self._check_weights()
            tensors: dict[str, Tensor] = {f"best/{name}": value for name, value in self.best.items()}
            for name, weight in self.weights.items():
                tensors |= {f"{key}/{name}": v for key, v in {"weights": weight, **self.adam.state[weight]}.items()}
            about = {"history": vars(self.history), "scaler": self.scaler.state_dict(), "precision": self.precision}
            self.run.save_state(tensors, about)
        self.saved = time.monotonic()

    def _diverged(self, what: str, step: int) -> ModelError:
        return ModelError(
            f"{what} became NaN or infinite at step {step}. The last checkpoint in {self.run.folder} is "
            "intact. Start a new run with a lower learning_rate, more warmup_steps, or precision='bf16' or 'no'."
        )

    def _check_weights(self) -> None:
        if not torch.stack([torch.isfinite(weight).all() for weight in self.weights.values()]).all():
            raise self._diverged("A weight", self.history.step)

    def _keep_checkpoint(self) -> None:
        self._catch_up()
        if self.peers.is_main_process:
            self._check_weights()
            export_once(self.run.checkpoint(self.history.step), self.task.export)

    def _seed_dropout(self, index: int) -> None:
        seed = derive_seed("dropout", self.schedule.seed, self.history.step, index)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def _step(self, rows: Rows, rate: float) -> Tensor:
        peers, parts = self.peers, self.schedule.accumulation
        shards = np.array_split(rows, peers.num_processes * parts)
        total = torch.zeros((), device=self.device)
        for part in range(parts):
            self._seed_dropout(index := peers.process_index * parts + part)
            with self.model.no_sync() if part < parts - 1 and peers.num_processes > 1 else nullcontext():
                # A process with nothing to do must still take part in the exchange of gradients.
                with self._arithmetic():
                    loss = self.model(shards[index]) if len(shards[index]) else 0 * self.model(rows[:1])
                loss = loss.float() / self.task.terms(rows)
                self.scaler.scale(loss * peers.num_processes).backward()
            total += loss.detach()
        self.scaler.unscale_(self.adam)
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
        if not self.scaler.is_enabled():  # under fp16 the scaler skips steps whose gradients overflow
            total += 0 * norm
        for group in self.adam.param_groups:
            group["lr"] = rate * group["pace"]
        self.scaler.step(self.adam)
        self.scaler.update()
        self.adam.zero_grad()
        return reduce(total, "sum") if peers.num_processes > 1 else total

    @torch.no_grad()
    def _evaluate(self, epoch: int) -> None:
        self._catch_up()
        peers, history, batches = self.peers, self.history, self.task.held_out()
        self.task.eval()
        own = batches[peers.process_index :: peers.num_processes]
        with self._arithmetic():
            totals = np.sum([self.task.measure(rows) for rows in own or batches[:1]], 0) * (1 if own else 0)
        if peers.num_processes > 1:
            totals = reduce(torch.tensor(totals, device=self.device), "sum").cpu().numpy()
        self.task.train()
        figures = dict(self.task.report(totals.tolist()))
        if not all(map(math.isfinite, figures.values())):
            raise self._diverged("The held-out loss", history.step)
        score = figures.pop("score")
        history.epochs.append({"epoch": epoch, "step": history.step, **figures})
        if history.best_score is None or score > history.best_score:
            history.best_epoch, history.best_score = epoch, score
            self.best = {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}
        history.stopped = epoch - history.best_epoch >= (self.schedule.patience or math.inf)

    def _after_step(self, epoch: int) -> None:
        """Evaluate, keep a checkpoint and save the state, each if it is due."""
        step, keep = self.history.step, self.schedule.checkpoints
        if last := self._ends_epoch(step):
            self._evaluate(epoch)
        due = step.bit_count() == 1 if keep == "log" else keep and last and epoch % int(keep) == 0
        if due or (keep and (step == self.total or self.history.stopped)):
            self._keep_checkpoint()
        # The first epoch is saved whatever the time, so that a folder that cannot hold the state fails early.
        if step == self.per_epoch < self.total or time.monotonic() - self.saved >= self.schedule.save_every:
            self._save()
        elif time.monotonic() - self.caught_up >= CATCH_UP_SECONDS:
            self._catch_up()

    def train(self, label: str) -> Outcome:
        schedule, history = self.schedule, self.history
        if schedule.checkpoints and history.step == 0:
            self._keep_checkpoint()
        with self._arithmetic():
            self.task.prepare()
        self.task.train()
        with progress(label, total=self.total, initial=history.step) as bar:
            while history.step < self.total and not history.stopped:
                epoch, done = divmod(history.step, self.per_epoch)
                batches = self.task.batches(epoch, schedule.batch_size, schedule.seed)
                for rows in batches[done : self.total - epoch * self.per_epoch]:
                    self.pending.append(self._step(rows, schedule.rate(history.step, self.total)))
                    history.step += 1
                    self._after_step(epoch + 1)
                    bar.set_postfix_str(f"loss {history.curve[-1]['loss']:.3f}" if history.curve else "", refresh=False)
                    bar.update()
        self._assign(self.best)
        self.task.eval()
        return Outcome(history, self.precision, self.device.type)


def train(task: Task, schedule: Schedule, run: Run, label: str, conclude: Callable[[Outcome], Result]) -> Any:
    """Train, or resume, or only load the result of a finished run.

    `conclude` makes the result, in the main process, once the task holds its best weights.
    """
    device = training_device(schedule.device)
    own: Any = {"devices": []} if device.type == "cpu" else {"devices": [device], "device_type": device.type}
    on_device = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    with main_process_holds(run) as main, torch.random.fork_rng(**own), on_device, torch.enable_grad():
        finished = run.result.exists()
        processes().wait_for_everyone()
        if not finished:
            try:
                outcome = _Trainer(task, schedule, run).train(label)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                raise ModelError("Training ran out of memory. Run it again with a larger accumulation=.") from error
            if main:
                export_once(run.model, task.export)
                with torch.no_grad(), fast_products(device):
                    conclude(outcome).save(run.result)
        if main:
            remove(run.state)
    return load_result(run.result)


def describe_plain(plain: Plain) -> dict[str, Any]:
    if count_user_hooks(plain.module):
        raise ModelError(f"{plain.name} carries torch hooks, which a saved model would lose. Remove them first.")
    fingerprint = digest(hash_weights(plain.module), describe_config(plain.module.config))[:16]
    return {
        "name": plain.name,
        "revision": plain.revision,
        "branch": plain.branch,
        "fingerprint": fingerprint,
        "tokenizer": digest(plain.tokenizer.definition(), plain.tokenizer.separator)[:16],
        "parameters": plain.module.num_parameters(),
    }


def open_run(
    out: Any, verb: str, settings: Mapping[str, Any], schedule: Schedule, former: Mapping[str, Any] | None = None
) -> Run:
    """A run is known by the content of its model and data, not by the paths that they were given under.

    `former` are the settings that the first release would have given the same call.
    """

    def content(value: Any) -> Any:
        if isinstance(value, Mapping) and "name" in value:
            return {key: value[key] for key in ("fingerprint", "tokenizer", "hash") if key in value}
        return value

    def identity(own: Mapping[str, Any]) -> dict[str, Any]:
        return {key: content(value) for key, value in own.items() if key != "title"} | schedule.identity()

    return Run.at(out, verb, identity(settings), [identity(former)] if former else [])


def training_fields(
    run: Run, outcome: Outcome, settings: Mapping[str, Any], schedule: Schedule, **tables: Table
) -> dict[str, Any]:
    """The fields that every `Training` has."""
    history, ran = outcome.history, {"precision": outcome.precision, "device": outcome.device}
    return {
        "folder": str(run.folder),
        "best_epoch": history.best_epoch,
        "steps": history.step,
        "settings": {
            **settings,
            **vars(schedule),
            **ran,
            "processes": processes().num_processes,
            "versions": versions(),
        },
        "tables": {"main": tabulate(history.epochs), "curve": tabulate(history.curve), **tables},
    }
