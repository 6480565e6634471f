"""`train_proto_roles`: train a classifier of the ten proto-role properties, and score it as the paper's Table 1 does.

The head is trained together with its model, or on that model's frozen states. Beside the paper's accuracy, the table
has what the paper leaves out: the positive class's F1, κ and two no-model baselines.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from jaxtyping import Bool, Float
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from srl_interp.arguments import DataSource, PlainSource
from srl_interp.engine.inputs import TOO_LONG, Reader
from srl_interp.errors import OptionError, check_choice, check_count, skip_warnings
from srl_interp.models.fused import fuse_activations
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model
from srl_interp.models.plain import Plain, load_plain
from srl_interp.models.torch_state import plain_torch, seeded
from srl_interp.models.weights import blocks_of, final_norm_of, only_blocks, tensor_path
from srl_interp.protocol import ClassifierMode, Precision, Subset, Thresholds
from srl_interp.protoroles.classifier import encode_items, pooled_features, signature
from srl_interp.protoroles.head import (
    CLASSES,
    HIGH,
    KIND,
    LOW,
    MIDDLE,
    HeadInput,
    Logits,
    PropertyHead,
    collate,
    high_margin,
    pool,
)
from srl_interp.protoroles.ratings import POSITIVE, PROPERTIES, Item, Ratings, item_row, load_ratings, positive_shares
from srl_interp.protoroles.results import ProtoRoleTraining
from srl_interp.results.tables import Table, tabulate
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import size_warnings
from srl_interp.support.files import PathLike
from srl_interp.support.progress import progress
from srl_interp.training.loop import (
    Objective,
    Outcome,
    Rows,
    Schedule,
    bucketed_batches,
    check_rate,
    describe_plain,
    evaluation_batches,
    open_run,
    train,
    training_fields,
)
from srl_interp.training.spans import add_markers

ACCURACY_BUDGET = 0.005
"""The mean accuracy, as a share, that thresholds may give up for F1."""
VOICES = ("active", "passive")
_MARKERS_START_AS = ("@", "*")
"""The argument's and the predicate's marker start with the embeddings of these tokens."""

ByProperty = Float[np.ndarray, "item property"]
Predictions = Bool[np.ndarray, "item property"]
Row = dict[str, Any]


class _Defaults(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float


_DEFAULTS = {
    "full": _Defaults(epochs=5, batch_size=16, learning_rate=2e-5),
    # This rate had the least dev loss of 3e-4, 1e-3 and 3e-3.
    "frozen": _Defaults(epochs=20, batch_size=64, learning_rate=1e-3),
}


@plain_torch()
def train_proto_roles(
    model: PlainSource,
    *,
    mode: ClassifierMode = "full",
    data: DataSource = "spr2",
    treebank: PathLike | None = None,
    subset: Subset = "all",
    passives: bool = True,
    out: PathLike | None = None,
    upper_layers: int | None = None,
    layer: int | None = None,
    thresholds: Thresholds = "dev",
    class_weights: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    head_learning_rate: float | None = None,
    warmup_steps: int = 50,
    max_steps: int | None = None,
    accumulation: int = 1,
    precision: Precision | None = None,
    device: str | None = None,
    save_every: float = 120,
    limit: int | None = None,
    seed: int = 42,
    tokenizer: Any = None,
) -> ProtoRoleTraining:
    """Train a classifier of the ten proto-role properties.

    The epoch with the least dev loss is kept, and scored once on the test split.

    Args:
        model: A hub id, a folder or a plain `transformers` module, which is copied. Not a wrapped model.
        mode: "full" fine-tunes the model with markers around the two spans, as the paper does. "frozen" trains a linear
            head on the two spans' mean states, and saves only that head.
        data: spr2, spr1, spr1+spr2, a folder of V2 ratings, or what `load_ratings` returned.
        treebank: The Penn Treebank's `wsj` folder, which the V1 ratings point into.
        subset: Of the V2 ratings: all bulk items, or the authors' filtered ones.
        passives: Add a passive for each V2 item whose clause has one.
        out: The run's folder. By default, one under `runs/` that the settings name.
        upper_layers: In "full", train only this many of the top blocks.
        layer: In "frozen", the layer read; two thirds of the depth by default.
        thresholds: When a property is predicted. "dev" chooses a threshold for each on the dev split, so that rare ones
            are predicted too. "argmax" is the authors' rule: when its high class is the likeliest.
        class_weights: Give the rarer answer for each property more weight in the loss, so that a short run learns it.
        epochs: By default 5, or 20 when frozen. The rate falls linearly to zero over them.
        batch_size: Examples a step, over all processes and accumulation steps together.
        learning_rate: AdamW's learning rate.
        head_learning_rate: The head's own rate, if it is to differ. The head starts untrained, so it can bear more.
        warmup_steps: Steps over which the learning rate rises from zero.
        max_steps: Stop after this many steps.
        accumulation: Parts into which each process cuts its share of a batch, to save memory.
        precision: Mixed precision. By default what `accelerate launch` was given, else bf16 on a GPU that has it.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        save_every: Seconds between saves of the state that a killed run resumes from.
        limit: Use about this many items of each split.
        seed: Fixes everything that is drawn at random.
        tokenizer: A tokenizer, or its name or folder, for a model that names none.

    Returns:
        A `ProtoRoleTraining`, which `explain`, `contributions` and `faithfulness` take as a model.

    Examples:
        >>> si.train_proto_roles("pythia-70m", mode="frozen", data="spr2", limit=40, epochs=1).best_epoch
        1
    """
    check_choice("mode", mode, _DEFAULTS)
    check_choice("thresholds", thresholds, get_args(Thresholds))
    if mode == "full" and layer is not None:
        raise OptionError("layer= applies to mode='frozen'. With mode='full' the head reads the last layer.")
    if mode == "frozen" and upper_layers is not None:
        raise OptionError("upper_layers= applies to mode='full'. With mode='frozen' no block is trained.")
    defaults = _DEFAULTS[mode]
    schedule = Schedule(
        epochs=defaults.epochs if epochs is None else epochs,
        batch_size=defaults.batch_size if batch_size is None else batch_size,
        learning_rate=defaults.learning_rate if learning_rate is None else learning_rate,
        warmup_steps=warmup_steps,
        decay=True,
        max_steps=max_steps,
        seed=seed,
        accumulation=accumulation,
        precision=precision,
        device=device,
        save_every=save_every,
    )
    head_pace = 1.0
    if head_learning_rate is not None:
        head_pace = check_rate("head_learning_rate", head_learning_rate) / schedule.learning_rate

    backbone: Plain | Model
    if mode == "full":
        backbone = load_plain(model, tokenizer=tokenizer)
        _check_depth("upper_layers", upper_layers, backbone.n_layers)
        about_model = describe_plain(backbone)  # as it was given, before it gains its markers
        head = _add_marked_head(backbone, seed)
    else:
        backbone = load_model(model, tokenizer=tokenizer, device=device)
        _check_depth("layer", layer, backbone.n_layers)
        about_model = backbone.describe()
        head = _make_frozen_head(backbone, model, layer, seed)
    ratings = load_ratings(data, treebank=treebank, subset=subset, passives=passives)

    settings: dict[str, Any] = {
        "title": f"Proto-role classifier ({mode})",
        "model": about_model,
        "data": ratings.describe(),
        "split": "test",
        "mode": mode,
        "upper_layers": upper_layers,
        "layer": head.layer,
        "limit": limit,
    }
    # A stored run is known by its settings, and holds these only where they are not the defaults.
    if thresholds != "dev":
        settings["thresholds"] = thresholds
    if class_weights:
        settings["class_weights"] = True
    if head_learning_rate is not None:
        settings["head_learning_rate"] = head_learning_rate
    run = open_run(out, "train_proto_roles", settings, schedule)
    run.check()

    splits = _encode_splits(backbone, head, ratings, limit, seed)
    tunes_thresholds = thresholds == "dev"
    task: ProtoTask
    if isinstance(backbone, Plain):
        task = MarkedTask(head, splits, backbone, upper_layers, tunes_thresholds=tunes_thresholds, head_pace=head_pace)
    else:
        task = FrozenTask(head, splits, tunes_thresholds=tunes_thresholds, head_pace=head_pace)
        if not run.result.exists():  # A finished run is only read, and needs no pass through the model.
            task.set_features(pooled_features(backbone, splits.inputs, head.layer))
    if class_weights:
        task.weight_classes()

    def conclude(outcome: Outcome) -> ProtoRoleTraining:
        tables, metrics = _score_on_test(task, seed)
        return ProtoRoleTraining(
            **training_fields(run, outcome, settings, schedule, **tables),
            metrics=metrics,
            warnings=(*_sample_warnings(splits.test), *skip_warnings(splits.skipped, "items", TOO_LONG)),
        )

    return train(task, schedule, run, "Training proto-roles", conclude)


def _check_depth(name: str, value: int | None, layers: int) -> None:
    if value is not None and check_count(name, value) > layers:
        raise OptionError(f"{name} is {value}, but the model has {layers} layers. Choose from 1 to {layers}.")


def _add_marked_head(plain: Plain, seed: int) -> PropertyHead:
    """Give the model its two marker tokens, and make the authors' head for its last layer."""
    with seeded(seed):
        markers = add_markers(plain, _MARKERS_START_AS)
        head = PropertyHead(plain.module.config.hidden_size, plain.n_layers, plain.causal, markers)
        fuse_activations(plain.module)
    return head


def _make_frozen_head(model: Model, given_as: Any, layer: int | None, seed: int) -> PropertyHead:
    """A head that is saved without its model, and so records how to find that model and how to recognise it."""
    if layer is None:
        layer = max(1, 2 * model.n_layers // 3)
    source = None
    if model.folder:
        source = str(model.folder.resolve())
    elif isinstance(given_as, str):
        source = given_as
    with seeded(seed):
        backbone = {"name": model.name, "source": source, "signature": signature(model, layer)}
        return PropertyHead(model.d_model, layer, model.causal, backbone=backbone)


# What the training loop runs


@dataclass(frozen=True)
class EncodedSplits:
    """The items that fit the model. A row's number is its place in `inputs`: training items, then dev, then test."""

    train: Sequence[Item]
    dev: Sequence[Item]
    test: Sequence[Item]
    inputs: Sequence[HeadInput]
    skipped: int = 0

    @property
    def dev_rows(self) -> range:
        return range(len(self.train), len(self.train) + len(self.dev))

    @property
    def test_rows(self) -> range:
        return range(self.dev_rows.stop, len(self.inputs))


def _encode_splits(model: Reader, head: PropertyHead, ratings: Ratings, limit: int | None, seed: int) -> EncodedSplits:
    items = {}
    inputs = []
    skipped = 0
    for name in ("train", "dev", "test"):
        wanted = ratings.split(name, limit, seed)
        items[name], encoded = encode_items(model, head, wanted)
        inputs += encoded
        skipped += len(wanted) - len(encoded)
    return EncodedSplits(items["train"], items["dev"], items["test"], inputs, skipped)


def class_shares(items: Sequence[Item]) -> Float[Tensor, "item property class"]:
    """The share of an item's ratings in each class. So each annotator counts equally, as if each had a row."""
    class_of = {1: LOW, 2: LOW, 3: MIDDLE, 4: HIGH, 5: HIGH}
    counts = np.zeros((len(items), len(PROPERTIES), CLASSES))
    for row, item in enumerate(items):
        for column, ratings in enumerate(item.ratings):
            for rating in ratings:
                counts[row, column, class_of[rating]] += 1
    return torch.tensor(counts / counts.sum(-1, keepdims=True).clip(1), dtype=torch.float32)


class ProtoTask(Objective):
    """The loss and the held-out measures of a head. A subclass says how its `logits` are computed.

    `head_pace` is the multiple of the schedule's rate at which the head learns.
    """

    def __init__(self, head: PropertyHead, splits: EncodedSplits, *, tunes_thresholds: bool, head_pace: float) -> None:
        super().__init__()
        self.head = head
        self.splits = splits
        self.tunes_thresholds = tunes_thresholds
        self.head_pace = head_pace
        self.targets = class_shares([*splits.train, *splits.dev, *splits.test])
        self.class_weights = torch.ones(len(PROPERTIES), CLASSES)

    def logits(self, rows: Rows) -> Logits:
        raise NotImplementedError

    @torch.no_grad()
    def weight_classes(self) -> None:
        """Weight a property's positive and other ratings by one over the root of their share of the training items.

        The head's bias starts at the classes' shares, so that the model's first steps are not spent on learning them.
        """
        counts = self.targets[: len(self.splits.train)].sum(0) + 1
        shares = counts / counts.sum(-1, keepdim=True)
        positive = shares[:, HIGH]
        weights = torch.stack([1 - positive, 1 - positive, positive], -1).rsqrt()
        self.class_weights = weights / (weights * shares).sum(-1, keepdim=True)
        if self.head.out.bias is not None:
            self.head.out.bias.copy_(shares.log().flatten())

    def pace(self, name: str) -> float:
        return self.head_pace if name.startswith("head.") else 1

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        lengths = [len(encoded) for encoded in self.splits.inputs[: len(self.splits.train)]]
        return bucketed_batches(lengths, size, seed, epoch)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        # Weights raise a class's best logit by their log. With that added here, the head's own stay calibrated.
        weights = self.class_weights.to(self.device)
        log_probs = (self.logits(rows).float() + weights.log()).log_softmax(-1)
        return -(log_probs * weights * self.targets[rows].to(self.device)).sum(-1).mean(-1).sum()

    def held_out(self) -> Sequence[Rows]:
        return self._batches_of(self.splits.dev_rows)

    def measure(self, rows: Rows) -> Sequence[float]:
        log_probs = self.logits(rows).float().log_softmax(-1).cpu()
        targets = self.targets[rows]
        loss = -(log_probs * targets).sum()
        says_high = log_probs.argmax(-1) == HIGH
        right = torch.where(says_high, targets[..., HIGH], targets[..., :HIGH].sum(-1))
        return float(loss), float(right.sum()), float(targets.sum())

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        loss, right, count = totals
        return {"score": -loss / count, "accuracy": 100 * right / count, "loss": loss / count}

    @torch.no_grad()
    def evaluation_logits(self, rows: range) -> Float[np.ndarray, "item property class"]:
        """The logits without dropout."""
        self.eval()
        logits = np.empty((len(rows), len(PROPERTIES), CLASSES))
        for batch in self._batches_of(rows):
            logits[batch - rows.start] = self.logits(batch).float().cpu().numpy()
        return logits

    def set_thresholds(self) -> None:
        """Choose the head's thresholds on the dev items, if they are to be chosen and have not been."""
        if not self.tunes_thresholds or self.head.thresholds:
            return
        rows = self.splits.dev_rows
        margins = high_margin(self.evaluation_logits(rows))
        targets = self.targets[rows.start : rows.stop].numpy()
        self.head.thresholds = choose_thresholds(margins, targets[..., HIGH], targets.sum(-1)).tolist()

    def _batches_of(self, rows: range) -> list[Rows]:
        lengths = [len(self.splits.inputs[row]) for row in rows]
        return [rows.start + batch for batch in evaluation_batches(lengths)]


class MarkedTask(ProtoTask):
    """The head and its model, trained together on sentences with markers.

    With `upper_layers`, the blocks below those run once for each item, without dropout, and their output is kept.
    """

    def __init__(
        self,
        head: PropertyHead,
        splits: EncodedSplits,
        plain: Plain,
        upper_layers: int | None,
        *,
        tunes_thresholds: bool,
        head_pace: float,
    ) -> None:
        super().__init__(head, splits, tunes_thresholds=tunes_thresholds, head_pace=head_pace)
        self.plain = plain
        self.backbone = plain.module.base_model
        self.frozen_blocks = 0
        self.frozen_states: dict[int, Tensor] = {}

        self.backbone.requires_grad_(upper_layers is None)
        if upper_layers is not None:
            self.frozen_blocks = plain.n_layers - upper_layers
            for part in (*blocks_of(plain.module)[self.frozen_blocks :], *final_norm_of(plain.module)):
                part.requires_grad_(True)

    @torch.no_grad()
    def prepare(self) -> None:
        """Items always run in the same company, so that a resumed run gets the same states to the last bit."""
        if not self.frozen_blocks:
            return
        outputs: list[Tensor] = []

        def keep_output(module: Any, inputs: Any, output: Any) -> None:
            outputs.append(output[0] if isinstance(output, tuple) else output)

        self.eval()
        batches = self._batches_of(range(len(self.splits.inputs)))
        with (
            only_blocks(self.plain.module, slice(self.frozen_blocks)) as blocks,
            blocks[-1].register_forward_hook(keep_output),
        ):
            for rows in progress("Running the frozen blocks", batches):
                self._pooled_states(rows)
                for row, states in zip(rows, outputs.pop(), strict=True):
                    self.frozen_states[row] = states[: len(self.splits.inputs[row])].cpu()

    def logits(self, rows: Rows) -> Logits:
        if not self.frozen_blocks:
            return self.head(self._pooled_states(rows))
        states = pad_sequence([self.frozen_states[row] for row in rows], batch_first=True).to(self.device)

        def start_from_kept_states(module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return (states, *inputs[1:])

        with (
            only_blocks(self.plain.module, slice(self.frozen_blocks, None)) as blocks,
            blocks[0].register_forward_pre_hook(start_from_kept_states),
        ):
            return self.head(self._pooled_states(rows))

    def export(self, folder: Path) -> None:
        self.set_thresholds()
        self.plain.save(folder)
        self.head.save(tensor_path(folder, KIND))

    def _pooled_states(self, rows: Rows) -> Float[Tensor, "batch feature"]:
        inputs = [self.splits.inputs[row] for row in rows]
        tokens, mask, pooling = collate(inputs, self.plain.tokenizer.padding, self.device)
        states = self.backbone(input_ids=tokens, attention_mask=mask.long(), use_cache=False)[0]
        return pool(states, pooling)


class FrozenTask(ProtoTask):
    """The head alone, trained on pooled states that were computed once."""

    def set_features(self, features: Float[Tensor, "item feature"]) -> None:
        """They are standardised by the training items' mean and spread."""
        training = features[: len(self.splits.train)]
        self.mean = training.mean(0)
        self.scale = training.std(0, correction=0).clamp(min=1e-6)
        self.features = (features - self.mean) / self.scale

    def logits(self, rows: Rows) -> Logits:
        logits: Tensor = self.head(self.features[rows].to(self.device))
        return logits

    @torch.no_grad()
    def export(self, folder: Path) -> None:
        """The saved head has the standardisation folded in."""
        self.set_thresholds()
        head = copy.deepcopy(self.head).cpu()
        head.out.weight.div_(self.scale)
        head.out.bias.sub_(head.out.weight @ self.mean)
        head.save(tensor_path(folder, KIND))


def choose_thresholds(margins: ByProperty, positive: ByProperty, rated: ByProperty) -> Float[np.ndarray, " property"]:
    """For each property, the margin of its high class above which it is predicted.

    The thresholds raise the positive class's F1. All properties trade F1 against accuracy at one rate: the lowest that
    keeps within `ACCURACY_BUDGET`.

    Args:
        margins: The high class's margins.
        positive: The share of each item's ratings that are positive.
        rated: 1 where the item has a rating, and 0 where it has none.
    """
    # The first candidate is zero, the authors' rule, against which the loss of accuracy is measured.
    quantiles = np.quantile(margins, np.linspace(0.02, 0.98, 49), axis=0)
    candidates = np.vstack([np.zeros(margins.shape[1]), quantiles])

    # Items can count in part, so these are sums of shares, for each candidate and property.
    predicted = (margins > candidates[:, None]) * rated
    hits = (predicted * positive).sum(1)
    predicted_plus_positive = predicted.sum(1) + positive.sum(0)
    f1 = 2 * hits / predicted_plus_positive.clip(1e-9)
    accuracy = 1 - (predicted_plus_positive - 2 * hits) / rated.sum(0).clip(1)

    columns = np.arange(margins.shape[1])
    for rate in (0, *np.geomspace(0.25, 1000, 40)):
        best = (f1 + rate * accuracy).argmax(0)
        if accuracy[best, columns].mean() >= accuracy[0].mean() - ACCURACY_BUDGET:
            break
    return np.asarray(candidates[best, columns])


# The paper's Table 1


def _score_on_test(task: ProtoTask, seed: int) -> tuple[dict[str, Table], dict[str, float]]:
    """The result's tables, and its mean accuracy in each voice."""
    items = task.splits.test
    task.set_thresholds()
    predicted = task.head.predict(task.evaluation_logits(task.splits.test_rows))

    rows = evaluate(task.splits.train, items, predicted, seed)
    examples = [
        {**item_row(item), **dict(zip(PROPERTIES, answers, strict=True))}
        for item, answers in zip(items, predicted, strict=True)
    ]
    tables = {"properties": tabulate(rows), "humans": tabulate(evaluate_humans(items)), "examples": tabulate(examples)}
    if task.head.thresholds:
        tables["thresholds"] = {"property": PROPERTIES, "threshold": tuple(task.head.thresholds)}
    metrics = {f"{row['set']}_accuracy": row["accuracy"] for row in rows if row["property"] == "mean"}
    return tables, metrics


def _table_sets(items: Sequence[Item]) -> dict[str, list[int]]:
    """The indices of the items behind each column of the table. A column with none is left out.

    As in the paper, these are the filtered items that two people rated; if there are none, all items. "passive" holds
    natural and generated passives. "paper's passive" holds the ratings behind the paper's human figure: natural
    passives, and the subject and object of each predicate that has both rated.
    """
    rows = [row for row, item in enumerate(items) if item.subset == "filtered" and item.annotators > 1]
    if not rows:
        rows = list(range(len(items)))

    rated_functions = defaultdict(set)
    for item in items:
        if item.voice == "active" and item.subset == "filtered":
            rated_functions[item.sentence_id, item.predicate].add(item.function)

    def is_in_papers_passives(item: Item) -> bool:
        if item.generated:
            return False
        if item.voice == "passive":
            return True
        return item.function != "other" and rated_functions[item.sentence_id, item.predicate] >= {"subject", "object"}

    sets = {voice: [row for row in rows if items[row].voice == voice] for voice in VOICES}
    sets["paper's passive"] = [row for row in rows if is_in_papers_passives(items[row])]
    return {name: members for name, members in sets.items() if members}


def _sample_warnings(items: Sequence[Item]) -> list[str]:
    """A warning for each voice whose column of the table rests on few sentences."""
    warnings: list[str] = []
    for name, rows in _table_sets(items).items():
        if name in VOICES:
            sentences = {items[row].sentence_id for row in rows}
            warnings += size_warnings(len(sentences), f"{name} sentences")
    return warnings


def evaluate(training: Sequence[Item], items: Sequence[Item], predicted: Predictions, seed: int) -> list[Row]:
    """A row for each voice and property, and one for their mean. A model is scored against each annotator."""
    sets = _table_sets(items)

    # The subsets' majorities differ, so the no-model baselines learn from the subsets that are scored.
    subsets = {items[row].subset for rows in sets.values() for row in rows}
    if any(item.subset in subsets for item in training):
        training = [item for item in training if item.subset in subsets]
    natural = [item for item in training if not item.generated]
    answers = {
        "accuracy": predicted,
        "majority": _predict_majority(natural, items, key=lambda item: None),
        "by_function": _predict_majority(training, items, key=lambda item: (item.voice, item.function)),
    }

    table = []
    for voice, rows in sets.items():
        if voice in VOICES:
            own_answers = {column: own[rows] for column, own in answers.items()}
            table += _evaluate_voice(voice, [items[row] for row in rows], own_answers, seed)
    return table


def _evaluate_voice(voice: str, items: Sequence[Item], answers: Mapping[str, Predictions], seed: int) -> list[Row]:
    """`answers` has the model's predictions and the baselines', each under the name of the column for its accuracy."""
    shares = positive_shares(items)
    accuracies = {column: 100 * np.where(own, shares, 1 - shares) for column, own in answers.items()}

    figures = {}
    by_item = {}
    for index, name in enumerate(PROPERTIES):
        model = _model_agreement(items, answers["accuracy"], index)
        human = _human_agreement(items, index)
        figures[name] = {
            **{column: np.nanmean(values[:, index]) for column, values in accuracies.items()},
            "human": human["accuracy"],
            "positive_f1": model["positive_f1"],
            "kappa": model["kappa"],
            "human_positive_f1": human["positive_f1"],
            "human_kappa": human["kappa"],
        }
        by_item[name] = accuracies["accuracy"][:, index]
    columns = figures[PROPERTIES[0]]
    figures["mean"] = {column: np.mean([figures[name][column] for name in PROPERTIES]) for column in columns}
    by_item["mean"] = np.nanmean(accuracies["accuracy"], 1)

    bootstrap = Bootstrap([item.sentence_id for item in items], seed)
    rows = []
    for name, values in by_item.items():
        low, high = bootstrap.interval(np.nan_to_num(values), np.isfinite(values))
        rows.append({"set": voice, "property": name, "n": len(items), **figures[name], "low": low, "high": high})
    return rows


def evaluate_humans(items: Sequence[Item]) -> list[Row]:
    """How well two annotators agree, for each column of the table and each property."""
    table = []
    for name, rows in _table_sets(items).items():
        members = [items[row] for row in rows]
        for index, property_name in enumerate(PROPERTIES):
            table.append({"set": name, "property": property_name, "n": len(rows), **_human_agreement(members, index)})
    return table


def _predict_majority(training: Sequence[Item], items: Sequence[Item], key: Callable[[Item], Hashable]) -> Predictions:
    """The commoner answer among the ratings of the training items with the same key."""
    votes: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(len(PROPERTIES)))
    for item in training:
        votes[key(item)] += [sum(1 if rating >= POSITIVE else -1 for rating in own) for own in item.ratings]
    return np.array([votes[key(item)] > 0 for item in items])


def _model_agreement(items: Sequence[Item], predicted: Predictions, index: int) -> dict[str, float]:
    """For one property, the prediction against each of an item's ratings."""
    ratings = [item.ratings[index] for item in items]
    repeated = np.repeat(predicted[:, index], [len(own) for own in ratings])
    return agreement(repeated, np.concatenate(ratings) >= POSITIVE)


def _human_agreement(items: Sequence[Item], index: int) -> dict[str, float]:
    """For one property, the first annotator against the second."""
    pairs = [item.ratings[index][:2] for item in items if item.annotators > 1 and len(item.ratings[index]) > 1]
    first, second = np.array(pairs, int).reshape(-1, 2).T
    return agreement(first >= POSITIVE, second >= POSITIVE)


def agreement(left: Bool[np.ndarray, " item"], right: Bool[np.ndarray, " item"]) -> dict[str, float]:
    """Accuracy and the positive class's F1, in percent, and Cohen's κ. One that is undefined is NaN."""
    if not len(left):
        return {"accuracy": np.nan, "positive_f1": np.nan, "kappa": np.nan}

    # κ is 0/0 where both sides always give one and the same answer, and scikit-learn would warn of that.
    has_both_answers = len(np.union1d(left, right)) == 2
    return {
        "accuracy": 100 * float(accuracy_score(left, right)),
        "positive_f1": 100 * float(f1_score(left, right, zero_division=np.nan)),
        "kappa": float(cohen_kappa_score(left, right)) if has_both_answers else np.nan,
    }
