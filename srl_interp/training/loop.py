"""The one training loop, which every verb that trains uses.

A verb makes a `Schedule`, opens its folder with `open_run`, puts its model and data into a subclass of
`Objective`, and calls `train`.

Batches and dropout are seeded by the step's number. A resumed run therefore needs no stored random state, and ends with
the weights of an unbroken one. A step's batch is the same however many processes share it. No step waits for the
device: losses stay there, and are fetched every few seconds.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, fields
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, TypeVar, cast

import numpy as np
import torch
from accelerate.utils import reduce
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from srl_interp.engine.batching import group_by_length
from srl_interp.errors import ModelError, OptionError, check_choice, check_count
from srl_interp.models.plain import Plain
from srl_interp.models.torch_state import fast_products, is_out_of_memory
from srl_interp.models.weights import count_user_hooks, describe_config, hash_weights
from srl_interp.results.base import Result, load_result
from srl_interp.results.provenance import versions
from srl_interp.results.tables import Table, tabulate
from srl_interp.support.files import PathLike, remove
from srl_interp.support.progress import progress
from srl_interp.support.values import derive_seed, digest, generator
from srl_interp.training.runs import (
    PRECISIONS,
    Run,
    export_once,
    launcher_precision,
    main_process_holds,
    processes,
    training_device,
    training_precision,
)

Rows = Int[np.ndarray, " row"]
"""A batch, as numbers that the objective gives a meaning: indices of its examples, or positions in its text."""
State = Mapping[str, Tensor]
"""A stopped run's tensors. A key is `kind/parameter`, where the kind is "weights", "best" or an entry of AdamW's."""
AnyResult = TypeVar("AnyResult", bound=Result)

WEIGHT_DECAY = 0.01
MAX_GRADIENT_NORM = 1.0
EVALUATION_TOKENS = 2048
"""About how many tokens a held-out batch has."""
BATCHES_IN_POOL = 20
"""How many training batches' examples are sorted by length together."""
CURVE_POINTS = 200
"""About how many points the curve of the training loss has."""
FETCH_SECONDS = 10
"""How long the losses may stay on the device before they are fetched, checked and shown."""


def check_rate(name: str, value: Any) -> float:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise OptionError(f"{name} must be a positive number, not {value!r}.")
    return value


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How long and how fast a run trains. The optimiser is always AdamW (0.9, 0.999), with clipped gradients.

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
        # The values may come from a NumPy grid, and have to be stored as JSON.
        for option in fields(self):
            value = getattr(self, option.name)
            if isinstance(value, np.generic):
                object.__setattr__(self, option.name, value.item())

        check_count("epochs", self.epochs)
        check_count("batch_size", self.batch_size)
        check_count("accumulation", self.accumulation)
        if self.patience is not None:
            check_count("patience", self.patience)
        if self.max_steps is not None:
            check_count("max_steps", self.max_steps)
        check_count("warmup_steps", self.warmup_steps, 0)
        check_count("seed", self.seed, 0)
        if self.checkpoints != "log":
            check_count("checkpoints, unless it is 'log',", self.checkpoints, 0)
        if self.precision is not None:
            check_choice("precision", self.precision, PRECISIONS)
        check_rate("learning_rate", self.learning_rate)

    def identity(self) -> dict[str, Any]:
        """What may not change when a run resumes. Accumulation may, for a run that ran out of memory."""
        may_change = ("accumulation", "save_every", "device")
        return {name: value for name, value in asdict(self).items() if name not in may_change}

    def rate(self, step: int, total: int) -> float:
        """The learning rate of a step, counted from 0, in a run of `total` steps."""
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        if self.decay:
            share_left = (total - step) / (total - self.warmup_steps)
            return self.learning_rate * share_left
        return self.learning_rate


class Objective(torch.nn.Module):
    """What the loop optimises: a model with its data and its loss. It trains the parameters that require gradients.

    A subclass gives `batches` and `forward` for training, `held_out`, `measure` and `report` for evaluation, and
    `export`. The other three methods have defaults.
    """

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        """An epoch's batches. They depend on the arguments alone, and every epoch has as many."""
        raise NotImplementedError

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        """The loss of these rows, summed."""
        raise NotImplementedError

    def held_out(self) -> Sequence[Rows]:
        """The batches that `measure` takes."""
        raise NotImplementedError

    def measure(self, rows: Rows) -> Sequence[float]:
        """Totals over a held-out batch, which the loop adds up over batches and processes."""
        raise NotImplementedError

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        """Held-out figures by name, from those totals. The loop keeps the weights with the highest "score"."""
        raise NotImplementedError

    def export(self, folder: Path) -> None:
        """Save the model as it now is."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Do any work that is needed once, on the device, before the first step."""

    def terms(self, rows: Rows) -> int:
        """How many terms the loss of these rows sums. The loop divides by it."""
        return len(rows)

    def pace(self, name: str) -> float:
        """The multiple of the schedule's rate at which the parameter of this name learns."""
        return 1

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def bucketed_batches(lengths: Sequence[int], size: int, *seed: object) -> list[Rows]:
    """Shuffled batches that need little padding, since examples are sorted by length within random pools."""
    random = generator("batches", *seed)
    token_counts = np.asarray(lengths)

    pools = split_into(random.permutation(len(lengths)), BATCHES_IN_POOL * size)
    sorted_pools = [pool[np.argsort(token_counts[pool], kind="stable")] for pool in pools]
    batches = split_into(np.concatenate(sorted_pools), size)
    return [batches[index] for index in random.permutation(len(batches))]


def evaluation_batches(lengths: Sequence[int]) -> list[Rows]:
    """Batches of examples of about the same length."""
    return [np.array(group) for group in group_by_length(lengths, EVALUATION_TOKENS)]


def split_into(rows: Rows, size: int) -> list[Rows]:
    """Consecutive parts of this size. The last may be smaller."""
    return np.split(rows, range(size, len(rows), size))


@dataclass
class History:
    """How far a run has come. It is stored with the run's state.

    Attributes:
        stopped: Whether the patience has run out.
        epochs: A row for each evaluation.
        curve: The mean training loss over each stretch of steps.
        recent: The losses of the steps since the curve's last point.
    """

    step: int = 0
    best_epoch: int = 0
    best_score: float | None = None
    stopped: bool = False
    epochs: list[dict[str, float]] = field(default_factory=list)
    curve: list[dict[str, float]] = field(default_factory=list)
    recent: list[float] = field(default_factory=list)


class Outcome(NamedTuple):
    """A run's history, and what it really ran on."""

    history: History
    precision: str
    device: str


def describe_plain(plain: Plain) -> dict[str, Any]:
    """What a run's settings say of the model that it starts from."""
    if count_user_hooks(plain.module):
        raise ModelError(f"{plain.name} carries torch hooks, which a saved model would lose. Remove them first.")
    return {
        "name": plain.name,
        "revision": plain.revision,
        "branch": plain.branch,
        "fingerprint": digest(hash_weights(plain.module), describe_config(plain.module.config))[:16],
        "tokenizer": digest(plain.tokenizer.definition(), plain.tokenizer.separator)[:16],
        "parameters": plain.module.num_parameters(),
    }


def open_run(out: PathLike | None, verb: str, settings: Mapping[str, Any], schedule: Schedule) -> Run:
    """The folder of a call. It is known by the content of its model and data, and not by their names or paths."""
    identity = {}
    for name, value in settings.items():
        if name in ("title", "skipped"):  # these follow from the others
            continue
        if isinstance(value, Mapping) and "name" in value:
            value = {key: value[key] for key in ("fingerprint", "tokenizer", "hash") if key in value}
        identity[name] = value
    return Run.at(out, verb, identity | schedule.identity())


def train(
    objective: Objective,
    schedule: Schedule,
    run: Run,
    label: str,
    conclude: Callable[[Outcome], AnyResult],
    *,
    migrate_state: Callable[[State], State] | None = None,
) -> AnyResult:
    """Train, or resume, or only load the result of a finished run.

    Args:
        objective: The model with its data.
        schedule: How long and how fast it trains.
        run: Its folder.
        label: The progress bar's.
        conclude: Makes the result. It runs in the main process, once the objective holds its best weights.
        migrate_state: Gives a stored state the objective's parameters, if an earlier release had others.
    """
    device = training_device(schedule.device)
    with main_process_holds(run) as is_main, _training_on(device):
        finished = run.result.exists()
        processes().wait_for_everyone()  # so that all have looked before the main process can write the result

        if not finished:
            with _out_of_memory_explained():
                outcome = _Trainer(objective, schedule, run, migrate_state).train(label)
            if is_main:
                export_once(run.model, objective.export)
                with torch.no_grad(), fast_products(device):
                    conclude(outcome).save(run.result)

        if is_main:
            remove(run.state)
    return cast("AnyResult", load_result(run.result))


class TrainingFields(TypedDict):
    """The fields of a `Training` that come from the loop. The verb adds its metrics and warnings."""

    folder: str
    best_epoch: int
    steps: int
    settings: Mapping[str, Any]
    tables: Mapping[str, Table]


def training_fields(
    run: Run, outcome: Outcome, settings: Mapping[str, Any], schedule: Schedule, **tables: Table
) -> TrainingFields:
    history = outcome.history
    return TrainingFields(
        folder=str(run.folder),
        best_epoch=history.best_epoch,
        steps=history.step,
        settings={
            **settings,
            **asdict(schedule),
            "precision": outcome.precision,
            "device": outcome.device,
            "processes": processes().num_processes,
            "versions": versions(),
        },
        tables={"main": tabulate(history.epochs), "curve": tabulate(history.curve), **tables},
    )


@contextmanager
def _training_on(device: torch.device) -> Iterator[None]:
    """Switch gradients on and make the device the current one. The caller's random state is restored afterwards."""
    if device.type == "cpu":
        own_random_state = torch.random.fork_rng(devices=[])
    else:
        own_random_state = torch.random.fork_rng(devices=[device], device_type=device.type)
    current_device = torch.cuda.device(device) if device.type == "cuda" else nullcontext()

    with own_random_state, current_device, torch.enable_grad():
        yield


@contextmanager
def _out_of_memory_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise ModelError("Training ran out of memory. Run it again with a larger accumulation=.") from error


class _Trainer:
    """One process's part in a run, from its last saved state to its end."""

    def __init__(
        self, objective: Objective, schedule: Schedule, run: Run, migrate_state: Callable[[State], State] | None
    ) -> None:
        self.schedule = schedule
        self.run = run
        self.peers = processes()
        self.device = training_device(schedule.device)
        self.objective = objective.to(self.device)

        self.weights = {name: weight for name, weight in objective.named_parameters() if weight.requires_grad}
        self.best_weights: dict[str, Tensor] = {}
        self.optimiser = self._make_optimiser()
        self.history = History()

        begun_in, scaler_state = None, None
        state = run.load_state()
        if state is not None:
            tensors, stored = state
            self._restore(migrate_state(tensors) if migrate_state else tensors)
            self.history = History(**stored["history"])
            # The first release did not record the precision. Unless it was given one, it trained in float32.
            begun_in = stored.get("precision") or schedule.precision or launcher_precision() or "no"
            scaler_state = stored.get("scaler")

        self.precision = training_precision(schedule.precision, self.device, begun_in)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.precision == "fp16")
        if scaler_state and self.scaler.is_enabled():
            self.scaler.load_state_dict(scaler_state)

        self.is_distributed = self.peers.num_processes > 1
        self.model: Any = DistributedDataParallel(objective) if self.is_distributed else objective

        self.steps_per_epoch = len(objective.batches(0, schedule.batch_size, schedule.seed))
        self.total_steps = schedule.epochs * self.steps_per_epoch
        if schedule.max_steps is not None:
            self.total_steps = min(self.total_steps, schedule.max_steps)

        self.unfetched_losses: list[Tensor] = []
        self.saved_at = time.monotonic()
        self.fetched_at = time.monotonic()

    def train(self, label: str) -> Outcome:
        """Run the steps that are left, and leave the objective with its best weights."""
        history = self.history
        if self.schedule.checkpoints and history.step == 0:
            self._keep_checkpoint()
        with self._arithmetic():
            self.objective.prepare()

        self.objective.train()
        with progress(label, total=self.total_steps, initial=history.step) as bar:
            while history.step < self.total_steps and not history.stopped:
                self._finish_epoch(bar)

        # Today's code can have fewer rows than the release that began the run, which may then be past its last step.
        if not history.epochs or history.epochs[-1]["step"] < history.step:
            self._evaluate(epoch=math.ceil(self.total_steps / self.steps_per_epoch))

        self._assign(self.best_weights)
        self.objective.eval()
        return Outcome(history, self.precision, self.device.type)

    # Steps

    def _finish_epoch(self, bar: Any) -> None:
        history = self.history
        epochs_done, steps_done = divmod(history.step, self.steps_per_epoch)
        steps_left = self.total_steps - history.step
        batches = self.objective.batches(epochs_done, self.schedule.batch_size, self.schedule.seed)

        for rows in batches[steps_done : steps_done + steps_left]:
            self.unfetched_losses.append(self._step(rows))
            history.step += 1
            self._after_step(epoch=epochs_done + 1)

            if history.curve:
                bar.set_postfix_str(f"loss {history.curve[-1]['loss']:.3f}", refresh=False)
            bar.update()

    def _step(self, rows: Rows) -> Float[Tensor, ""]:
        """Update the weights on one batch, and give its mean loss, which is still on the device."""
        loss = self._accumulate_gradients(rows)

        self.scaler.unscale_(self.optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), MAX_GRADIENT_NORM)
        if not self.scaler.is_enabled():
            # A gradient that is not finite makes the loss NaN, so that one check finds both. Under fp16 such a
            # gradient is no fault: the scaler skips the step.
            loss += 0 * norm

        rate = self.schedule.rate(self.history.step, self.total_steps)
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["pace"]
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()

        return reduce(loss, "sum") if self.is_distributed else loss

    def _accumulate_gradients(self, rows: Rows) -> Float[Tensor, ""]:
        """Run this process's shards of a batch, and give their part of its mean loss."""
        parts = self.schedule.accumulation
        shards = np.array_split(rows, self.peers.num_processes * parts)
        total = torch.zeros((), device=self.device)

        for part in range(parts):
            index = self.peers.process_index * parts + part
            self._seed_dropout(index)

            # The processes exchange gradients once, after their last part.
            delays_exchange = self.is_distributed and part < parts - 1
            with self.model.no_sync() if delays_exchange else nullcontext():
                loss = self._summed_loss(shards[index], rows).float() / self.objective.terms(rows)
                # The exchange takes the mean over processes, where the sum is wanted.
                self.scaler.scale(loss * self.peers.num_processes).backward()
            total += loss.detach()
        return total

    def _summed_loss(self, shard: Rows, batch: Rows) -> Any:
        with self._arithmetic():
            if len(shard):
                return self.model(shard)
            # A process with nothing to do must still take part in the exchange of gradients.
            return 0 * self.model(batch[:1])

    def _seed_dropout(self, shard_index: int) -> None:
        seed = derive_seed("dropout", self.schedule.seed, self.history.step, shard_index)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    @contextmanager
    def _arithmetic(self) -> Iterator[None]:
        """Compute in the run's precision, with the device's fastest matrix products."""
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        with torch.autocast(self.device.type, dtype, enabled=self.precision != "no"), fast_products(self.device):
            yield

    def _make_optimiser(self) -> torch.optim.AdamW:
        groups = []
        for pace, names in groupby(self.weights, self.objective.pace):
            groups.append({"params": [self.weights[name] for name in names], "pace": pace})
        return torch.optim.AdamW(
            groups, self.schedule.learning_rate, weight_decay=WEIGHT_DECAY, fused=self.device.type != "mps"
        )

    # What is due between steps

    def _after_step(self, epoch: int) -> None:
        """Evaluate, keep a checkpoint and save the state, each if it is due."""
        step = self.history.step
        if self._ends_epoch(step):
            self._evaluate(epoch)
        if self._is_checkpoint_due(epoch):
            self._keep_checkpoint()

        # The first epoch is saved whatever the time, so that a folder that cannot hold the state fails early.
        ends_first_epoch = step == self.steps_per_epoch and step < self.total_steps
        if ends_first_epoch or time.monotonic() - self.saved_at >= self.schedule.save_every:
            self._save_state()
        elif time.monotonic() - self.fetched_at >= FETCH_SECONDS:
            self._fetch_losses()

    def _ends_epoch(self, step: int) -> bool:
        return step % self.steps_per_epoch == 0 or step == self.total_steps

    def _is_checkpoint_due(self, epoch: int) -> bool:
        step = self.history.step
        every = self.schedule.checkpoints
        if not every:
            return False
        if step == self.total_steps or self.history.stopped:
            return True
        if every == "log":
            return step.bit_count() == 1  # a power of two
        return self._ends_epoch(step) and epoch % int(every) == 0

    def _fetch_losses(self) -> None:
        """Fetch the losses of the steps since the last call, stop if one was not finite, and extend the curve."""
        history = self.history
        losses = torch.stack(self.unfetched_losses).tolist() if self.unfetched_losses else []
        first_step = history.step - len(losses) + 1
        steps_per_point = min(self.total_steps / CURVE_POINTS, self.steps_per_epoch / 4)

        for step, loss in enumerate(losses, first_step):
            if not math.isfinite(loss):
                raise self._divergence_error("The loss", step - 1)
            history.recent.append(loss)
            if self._ends_epoch(step) or len(history.recent) >= steps_per_point:
                history.curve.append({"step": step, "loss": float(np.mean(history.recent))})
                history.recent = []

        self.unfetched_losses = []
        self.fetched_at = time.monotonic()

    @torch.no_grad()
    def _evaluate(self, epoch: int) -> None:
        """Add a row to the history, keep the weights if they are the best so far, and decide whether to stop."""
        self._fetch_losses()
        history = self.history

        figures = dict(self.objective.report(self._held_out_totals()))
        if not all(math.isfinite(value) for value in figures.values()):
            raise self._divergence_error("The held-out loss", history.step)
        score = figures.pop("score")
        history.epochs.append({"epoch": epoch, "step": history.step, **figures})

        if history.best_score is None or score > history.best_score:
            history.best_epoch = epoch
            history.best_score = score
            self.best_weights = {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}
        if self.schedule.patience is not None:
            history.stopped = epoch - history.best_epoch >= self.schedule.patience

    def _held_out_totals(self) -> list[float]:
        """The objective's totals over all held-out batches, which the processes share out."""
        batches = self.objective.held_out()
        own_batches = batches[self.peers.process_index :: self.peers.num_processes]

        self.objective.eval()
        with self._arithmetic():
            if own_batches:
                totals = np.sum([self.objective.measure(rows) for rows in own_batches], axis=0)
            else:  # a process with no batch must still add zeros of the right shape
                totals = np.zeros_like(self.objective.measure(batches[0]))
        self.objective.train()

        if self.is_distributed:
            totals = reduce(torch.tensor(totals, device=self.device), "sum").cpu().numpy()
        return list(totals.tolist())

    # Saving and restoring

    def _keep_checkpoint(self) -> None:
        self._fetch_losses()
        if self.peers.is_main_process:
            self._check_weights()
            export_once(self.run.checkpoint(self.history.step), self.objective.export)

    def _save_state(self) -> None:
        self._fetch_losses()
        if self.peers.is_main_process:
            self._check_weights()

            tensors = {f"best/{name}": weight for name, weight in self.best_weights.items()}
            for name, weight in self.weights.items():
                tensors[f"weights/{name}"] = weight
                for kind, value in self.optimiser.state[weight].items():
                    tensors[f"{kind}/{name}"] = value

            stored = {"history": asdict(self.history), "scaler": self.scaler.state_dict(), "precision": self.precision}
            self.run.save_state(tensors, stored)
        self.saved_at = time.monotonic()

    def _restore(self, tensors: State) -> None:
        self._assign({name: tensors[f"weights/{name}"] for name in self.weights})

        moments = {}
        for index, name in enumerate(self.weights):
            if f"best/{name}" in tensors:
                self.best_weights[name] = tensors[f"best/{name}"]
            if f"step/{name}" in tensors:  # AdamW has no entries for a parameter that never had a gradient
                moments[index] = {kind: tensors[f"{kind}/{name}"] for kind in ("step", "exp_avg", "exp_avg_sq")}
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": moments})

    @torch.no_grad()
    def _assign(self, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            self.weights[name].copy_(value)

    def _check_weights(self) -> None:
        """Stop before weights that are not finite can replace good ones on the disk."""
        is_finite = [torch.isfinite(weight).all() for weight in self.weights.values()]
        if not torch.stack(is_finite).all():
            raise self._divergence_error("A weight", self.history.step)

    def _divergence_error(self, what: str, step: int) -> ModelError:
        return ModelError(
            f"{what} became NaN or infinite at step {step}. The last checkpoint in {self.run.folder} is "
            "intact. Start a new run with a lower learning_rate, more warmup_steps, or precision='bf16' or 'no'."
        )
