"""Decision thresholds that raise the positive class's F1, within a budget of accuracy.

The paper's Table 1, with what it leaves out: positive-class F1, κ and two baselines that use no model.

Training the proto-role head: with the backbone, or on its frozen, pooled states.

`train_proto_roles`: a classifier of the ten proto-role properties.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from jaxtyping import Bool, Float
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from srl_interp.arguments import DataSource, PlainSource
from srl_interp.data.corpus import SPLITS
from srl_interp.engine.inputs import TOO_LONG
from srl_interp.errors import OptionError, check_choice, check_count, skip_warnings
from srl_interp.models.fused import fuse_activations
from srl_interp.models.loading import load_model
from srl_interp.models.plain import Plain, load_plain
from srl_interp.models.torch_state import plain_torch, seeded
from srl_interp.models.weights import blocks_of, final_norm_of, only_blocks, tensor_path
from srl_interp.protocol import ClassifierMode, Precision, Subset, Thresholds
from srl_interp.protoroles.classifier import ask_items, item_row, pooled_features, signature
from srl_interp.protoroles.head import KIND, Asked, Logits, PropertyReadout, collate, is_predicted, lead, pool
from srl_interp.protoroles.ratings import POSITIVE, PROPERTIES, Item, load_ratings
from srl_interp.protoroles.results import ProtoRoleTraining
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import size_warnings
from srl_interp.support.files import PathLike
from srl_interp.support.progress import progress
from srl_interp.training.loop import (
    Outcome,
    Rows,
    Schedule,
    Task,
    bucketed_batches,
    check_rate,
    describe_plain,
    evaluation_batches,
    open_run,
    train,
    training_fields,
)
from srl_interp.training.spans import add_markers

Table = Float[np.ndarray, "item property"]
BUDGET = 0.005
"""The mean accuracy that may be given up, as a share."""


def choose_thresholds(leads: Table, positive: Table, rated: Table) -> Float[np.ndarray, " property"]:
    """For each property, the lead above which it is predicted. `positive` is the share of an item's ratings that are.

    All properties trade F1 against accuracy at one rate: the lowest that keeps within the budget.
    """
    candidates = np.vstack([np.zeros(leads.shape[1]), np.quantile(leads, np.linspace(0.02, 0.98, 49), axis=0)])
    predicted = (leads > candidates[:, None]) * rated
    hits, wanted, count = (predicted * positive).sum(1), positive.sum(0), rated.sum(0).clip(1)
    f1, accuracy = 2 * hits / (predicted.sum(1) + wanted).clip(1e-9), 1 - (predicted.sum(1) + wanted - 2 * hits) / count
    columns = np.arange(leads.shape[1])
    for rate in (0, *np.geomspace(0.25, 1000, 40)):
        best = (f1 + rate * accuracy).argmax(0)
        if accuracy[best, columns].mean() >= accuracy[0].mean() - BUDGET:
            break
    return np.asarray(candidates[best, columns])


Predictions = Bool[np.ndarray, "item property"]


def table_sets(items: Sequence[Item]) -> dict[str, list[int]]:
    """The rows of each column of the table.

    As in the paper, these are the filtered items that two people rated; if there are none, all items. "passive" holds
    natural and generated passives. "paper's passive" holds the ratings behind the paper's human figure: natural
    passives, and the subject and object of each predicate that has both rated.
    """
    rows = [i for i, item in enumerate(items) if item.subset == "filtered" and item.annotators > 1] or range(len(items))
    functions = defaultdict(set)
    for item in items:
        if item.voice == "active" and item.subset == "filtered":
            functions[item.sentence_id, item.predicate].add(item.function)

    def in_papers(item: Item) -> bool:
        both = functions[item.sentence_id, item.predicate] >= {"subject", "object"} and item.function != "other"
        return not item.generated and (item.voice == "passive" or both)

    sets = {voice: [row for row in rows if items[row].voice == voice] for voice in ("active", "passive")}
    sets["paper's passive"] = [row for row in rows if in_papers(items[row])]
    return {name: rows for name, rows in sets.items() if rows}


def sample_warnings(items: Sequence[Item]) -> list[str]:
    """A warning for each voice whose column of the table rests on few sentences."""
    sets, warnings = table_sets(items), list[str]()
    for voice in ("active", "passive"):
        if voice in sets:
            warnings += size_warnings(len({items[row].sentence_id for row in sets[voice]}), f"{voice} sentences")
    return warnings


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


def human_agreement(items: Sequence[Item], index: int) -> dict[str, float]:
    pairs = [item.ratings[index][:2] for item in items if item.annotators > 1 and len(item.ratings[index]) > 1]
    return agreement(*(np.array(pairs, int).reshape(-1, 2) >= POSITIVE).T)


def predict_majority(train: Sequence[Item], items: Sequence[Item], key: Callable[[Item], Hashable]) -> Predictions:
    """The commoner answer among the training ratings of the items with the same key."""
    votes: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(len(PROPERTIES)))
    for item in train:
        votes[key(item)] += [sum(1 if rating >= POSITIVE else -1 for rating in own) for own in item.ratings]
    return np.array([votes[key(item)] > 0 for item in items])


def item_accuracy(items: Sequence[Item], predicted: Predictions) -> np.ndarray:
    """[item, property]: the percentage of the item's ratings that the prediction matches."""
    shares = np.array(
        [[np.mean(np.array(own) >= POSITIVE) if own else np.nan for own in item.ratings] for item in items]
    )
    return 100 * np.where(predicted, shares, 1 - shares)


def evaluate(train: Sequence[Item], items: Sequence[Item], predicted: Predictions, seed: int) -> list[dict[str, Any]]:
    """A row for each voice and property, and one for their mean. A model is scored against each annotator."""
    sets = table_sets(items)
    subsets = {items[row].subset for rows in sets.values() for row in rows}
    train = [item for item in train if item.subset in subsets] or train  # the subsets' majorities differ
    natural = [item for item in train if not item.generated]
    accuracies = {
        "accuracy": item_accuracy(items, predicted),
        "majority": item_accuracy(items, predict_majority(natural, items, lambda item: None)),
        "by_function": item_accuracy(items, predict_majority(train, items, lambda item: (item.voice, item.function))),
    }
    table = []
    for name, rows in sets.items():
        if name not in ("active", "passive"):
            continue
        own, bootstrap = [items[row] for row in rows], Bootstrap([items[row].sentence_id for row in rows], seed)
        figures = []
        for index in range(len(PROPERTIES)):
            pairs = np.array(
                [(predicted[r, index], rating >= POSITIVE) for r in rows for rating in items[r].ratings[index]]
            )
            model, human = agreement(*pairs.reshape(-1, 2).astype(bool).T), human_agreement(own, index)
            figures.append(
                {key: np.nanmean(values[rows, index]) for key, values in accuracies.items()}
                | {"human": human["accuracy"], "positive_f1": model["positive_f1"], "kappa": model["kappa"]}
                | {"human_positive_f1": human["positive_f1"], "human_kappa": human["kappa"]}
            )
        figures.append({key: np.mean([row[key] for row in figures]) for key in figures[0]})
        by_item = accuracies["accuracy"][rows]
        for label, row, values in zip(
            (*PROPERTIES, "mean"), figures, (*by_item.T, np.nanmean(by_item, 1)), strict=True
        ):
            low, high = bootstrap.interval(np.nan_to_num(values), np.isfinite(values))
            table.append({"set": name, "property": label, "n": len(rows), **row, "low": low, "high": high})
    return table


def evaluate_humans(items: Sequence[Item]) -> list[dict[str, Any]]:
    return [
        {"set": name, "property": label, "n": len(rows), **human_agreement([items[row] for row in rows], index)}
        for name, rows in table_sets(items).items()
        for index, label in enumerate(PROPERTIES)
    ]


def class_shares(items: Sequence[Item]) -> Float[Tensor, "item property class"]:
    """Each annotator's class counts equally, as if each had a row."""

    def shares(ratings: Sequence[int]) -> np.ndarray:
        classes = np.array([(rating >= POSITIVE - 1) + (rating >= POSITIVE) for rating in ratings], int)
        return np.bincount(classes, minlength=3) / max(len(ratings), 1)

    return torch.tensor(np.array([[shares(own) for own in item.ratings] for item in items]), dtype=torch.float32)


class ProtoTask(Task):
    """`asked` and `items` hold the training items, then the held-out ones, then any others to predict."""

    tunes_thresholds = False
    head_pace = 1.0

    def __init__(
        self, head: PropertyReadout, asked: Sequence[Asked], items: Sequence[Item], train: int, held: int
    ) -> None:
        super().__init__()
        self.head, self.asked, self.targets, self.sizes = head, asked, class_shares(items), (train, held)
        self.class_weights = torch.ones(self.targets.shape[1:])

    @torch.no_grad()
    def weight_classes(self) -> None:
        """Weight a property's positive and other ratings by one over the root of their share of the training items.

        The head's bias starts at the classes' shares, so that the model's first steps are not spent on learning them.
        """
        counts = self.targets[: self.sizes[0]].sum(0) + 1
        shares = counts / counts.sum(-1, keepdim=True)
        weights = torch.stack([1 - shares[:, 2], 1 - shares[:, 2], shares[:, 2]], -1).rsqrt()
        self.class_weights = weights / (weights * shares).sum(-1, keepdim=True)
        if self.head.out.bias is not None:
            self.head.out.bias.copy_(shares.log().flatten())

    def pace(self, name: str) -> float:
        return self.head_pace if name.startswith("head.") else 1

    def logits(self, rows: Rows) -> Logits:
        raise NotImplementedError

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        return bucketed_batches([len(one) for one in self.asked[: self.sizes[0]]], size, seed, epoch)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        # Weights raise a class's best logit by their log. With that added here, the head's own stay calibrated.
        weights = self.class_weights.to(self.device)
        log_probs = (self.logits(rows).float() + weights.log()).log_softmax(-1)
        return -(log_probs * weights * self.targets[rows].to(self.device)).sum(-1).mean(-1).sum()

    def batches_between(self, start: int, end: int) -> list[Rows]:
        return [start + rows for rows in evaluation_batches([len(one) for one in self.asked[start:end]])]

    def held_out(self) -> Sequence[Rows]:
        return self.batches_between(self.sizes[0], sum(self.sizes))

    def measure(self, rows: Rows) -> Sequence[float]:
        log_probs, targets = self.logits(rows).float().log_softmax(-1).cpu(), self.targets[rows]
        right = torch.where(is_predicted(log_probs), targets[..., 2], targets[..., :2].sum(-1))
        return float(-(log_probs * targets).sum()), float(right.sum()), float(targets.sum())

    @torch.no_grad()
    def logits_between(self, start: int, end: int) -> np.ndarray:
        """The logits of a run of items, without dropout."""
        self.eval()
        found = np.empty((end - start, *self.targets.shape[1:]))
        for rows in self.batches_between(start, end):
            found[rows - start] = self.logits(rows).float().cpu().numpy()
        return found

    def set_thresholds(self) -> None:
        """Choose the head's thresholds on the held-out items, if they are to be chosen."""
        if self.tunes_thresholds and not self.head.thresholds:
            targets, logits = (
                self.targets[self.sizes[0] : sum(self.sizes)].numpy(),
                self.logits_between(self.sizes[0], sum(self.sizes)),
            )
            self.head.thresholds = choose_thresholds(lead(logits), targets[..., 2], targets.sum(-1)).tolist()

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        loss, right, count = totals
        return {"score": -loss / count, "accuracy": 100 * right / count, "loss": loss / count}


class MarkedTask(ProtoTask):
    """Blocks that are not trained run once for each item, without dropout, and their output is kept."""

    def attach(self, plain: Plain, upper_layers: int | None) -> "MarkedTask":
        self.plain, self.backbone = plain, plain.module.base_model.requires_grad_(upper_layers is None)
        self.frozen = 0 if upper_layers is None else plain.n_layers - upper_layers
        if upper_layers is not None:
            for part in (*blocks_of(plain.module)[self.frozen :], *final_norm_of(plain.module)):
                part.requires_grad_(True)
        self.entering: dict[int, Tensor] = {}
        return self

    def _run(self, rows: Rows) -> Float[Tensor, "batch feature"]:
        tokens, mask, pooling = collate([self.asked[row] for row in rows], self.plain.tokenizer.padding, self.device)
        return pool(self.backbone(input_ids=tokens, attention_mask=mask.long(), use_cache=False)[0], pooling)

    @torch.no_grad()
    def prepare(self) -> None:
        """Items always run in the same company, so that a resumed run gets the same states to the last bit."""
        if not self.frozen:
            return
        self.eval()
        outputs: list[Any] = []
        with (
            only_blocks(self.plain.module, slice(self.frozen)) as blocks,
            blocks[-1].register_forward_hook(lambda module, inputs, output: outputs.append(output)),
        ):
            for rows in progress("Running the frozen blocks", self.batches_between(0, len(self.asked))):
                self._run(rows)
                output = outputs.pop()
                for row, state in zip(rows, output[0] if isinstance(output, tuple) else output, strict=True):
                    self.entering[row] = state[: len(self.asked[row])].cpu()

    def logits(self, rows: Rows) -> Logits:
        if not self.frozen:
            return self.head(self._run(rows))
        states = pad_sequence([self.entering[row] for row in rows], batch_first=True).to(self.device)
        with (
            only_blocks(self.plain.module, slice(self.frozen, None)) as blocks,
            blocks[0].register_forward_pre_hook(lambda module, inputs: (states, *inputs[1:])),
        ):
            return self.head(self._run(rows))

    def export(self, folder: Path) -> None:
        self.set_thresholds()
        self.plain.save(folder)
        self.head.save(tensor_path(folder, KIND))


class FrozenTask(ProtoTask):
    def attach(self, features: Float[Tensor, "item feature"]) -> "FrozenTask":
        own = features[: self.sizes[0]]
        self.mean, self.scale = own.mean(0), own.std(0, correction=0).clamp(min=1e-6)
        self.features = (features - self.mean) / self.scale
        return self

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


# Epochs, batch size and learning rate. The frozen rate had the least dev loss of 3e-4, 1e-3 and 3e-3.
_DEFAULTS = {"full": (5, 16, 2e-5), "frozen": (20, 64, 1e-3)}
_MARKER_MODELS = ("@", "*")


def _depth(name: str, value: int | None, layers: int) -> int | None:
    if value is not None and check_count(name, value) > layers:
        raise OptionError(f"{name} is {value}, but the model has {layers} layers.")
    return value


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
    if (layer if mode == "full" else upper_layers) is not None:
        raise OptionError("upper_layers= applies to mode='full', and layer= to mode='frozen'.")
    steps: list[Any] = [
        d if v is None else v for v, d in zip((epochs, batch_size, learning_rate), _DEFAULTS[mode], strict=True)
    ]
    schedule = Schedule(
        epochs=steps[0],
        batch_size=steps[1],
        learning_rate=steps[2],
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
    reader: Any = (
        load_plain(model, tokenizer=tokenizer)
        if mode == "full"
        else load_model(model, tokenizer=tokenizer, device=device)
    )
    ratings = load_ratings(data, treebank=treebank, subset=subset, passives=passives)
    with seeded(seed):
        if mode == "full":
            about, width = describe_plain(reader), reader.module.config.hidden_size
            _depth("upper_layers", upper_layers, reader.n_layers)
            readout = PropertyReadout(width, reader.n_layers, reader.causal, add_markers(reader, _MARKER_MODELS))
            fuse_activations(reader.module)
        else:
            about, read = reader.describe(), _depth("layer", layer, reader.n_layers) or max(1, 2 * reader.n_layers // 3)
            source = str(reader.folder.resolve()) if reader.folder else model if isinstance(model, str) else None
            backbone = {"name": reader.name, "source": source, "signature": signature(reader, read)}
            readout = PropertyReadout(reader.d_model, read, reader.causal, backbone=backbone)
    settings: dict[str, Any] = {
        "title": f"Proto-role classifier ({mode})",
        "model": about,
        "data": ratings.describe(),
        "split": "test",
        **{"mode": mode, "upper_layers": upper_layers, "layer": readout.layer, "limit": limit},
    }
    # Recorded only where they are not the defaults, so that a run of the first release resumes.
    settings |= {"thresholds": thresholds} if thresholds != "dev" else {}
    settings |= {"class_weights": True} if class_weights else {}
    settings |= {"head_learning_rate": head_learning_rate} if head_learning_rate else {}
    run = open_run(out, "train_proto_roles", settings, schedule)
    run.check()
    splits = [ratings.split(name, limit, seed) for name in SPLITS]
    parts = [ask_items(reader, readout, split) for split in splits]
    items, asked = [i for part, _ in parts for i in part], [one for _, part in parts for one in part]
    shape = readout, asked, items, len(parts[0][0]), len(parts[1][0])
    task: ProtoTask = MarkedTask(*shape).attach(reader, upper_layers) if mode == "full" else FrozenTask(*shape)
    task.tunes_thresholds, task.head_pace = thresholds == "dev", head_pace
    if class_weights:
        task.weight_classes()
    if isinstance(task, FrozenTask) and not run.result.exists():
        task.attach(pooled_features(reader, asked, readout.layer))

    def conclude(outcome: Outcome) -> ProtoRoleTraining:
        tables, metrics = _score(task, parts[0][0], parts[2][0], seed)
        skipped = sum(map(len, splits)) - len(items)
        return ProtoRoleTraining(
            **training_fields(run, outcome, settings, schedule, **tables),
            metrics=metrics,
            warnings=(*sample_warnings(parts[2][0]), *skip_warnings(skipped, "items", TOO_LONG)),
        )

    return train(task, schedule, run, "Training proto-roles", conclude)


def _score(
    task: ProtoTask, fitted: Sequence[Item], items: Sequence[Item], seed: int
) -> tuple[dict[str, Any], dict[str, float]]:
    task.set_thresholds()
    predicted = task.head.predicts(task.logits_between(sum(task.sizes), len(task.asked)))
    table = evaluate(fitted, items, predicted, seed)
    examples = (
        item_row(item) | dict(zip(PROPERTIES, row, strict=True)) for item, row in zip(items, predicted, strict=True)
    )
    tables = {"properties": tabulate(table), "humans": tabulate(evaluate_humans(items)), "examples": tabulate(examples)}
    if task.head.thresholds:
        tables["thresholds"] = {"property": PROPERTIES, "threshold": tuple(task.head.thresholds)}
    return tables, {f"{row['set']}_accuracy": row["accuracy"] for row in table if row["property"] == "mean"}
