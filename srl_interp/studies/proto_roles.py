"""`train_proto_roles`: a classifier of the ten proto-role properties."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from srl_interp.data.examples import SPLITS
from srl_interp.data.proto_roles import load_ratings
from srl_interp.data.ratings import PROPERTIES, Item
from srl_interp.engine.encoding import TOO_LONG
from srl_interp.methods.proto_roles import ask_items, pooled_features, signature
from srl_interp.methods.rows import item_row
from srl_interp.models.activations import fuse_activations
from srl_interp.models.loading import load_model
from srl_interp.models.plain import load_plain
from srl_interp.models.surgery import add_markers
from srl_interp.readouts.proto_role_scores import evaluate, evaluate_humans
from srl_interp.readouts.proto_roles import ProtoHead
from srl_interp.results.base import tabulate
from srl_interp.results.proto_roles import ProtoRoleTraining
from srl_interp.support.errors import OptionError, check_choice, check_count
from srl_interp.support.files import PathLike
from srl_interp.train.loop import History, train
from srl_interp.train.proto_roles import FrozenTask, MarkedTask, ProtoTask
from srl_interp.train.tasks import Schedule

from .training import describe_plain, open_run, training_fields

# Epochs, batch size and learning rate. The frozen rate had the least dev loss of 3e-4, 1e-3 and 3e-3.
_DEFAULTS = {"full": (5, 16, 2e-5), "frozen": (20, 64, 1e-3)}
_MARKER_MODELS = ("@", "*")


def _depth(name: str, value: int | None, layers: int) -> int | None:
    if value is not None and check_count(name, value) > layers:
        raise OptionError(f"{name} is {value}, but the model has {layers} layers.")
    return value


def train_proto_roles(
    model: Any,
    *,
    mode: str = "full",
    data: Any = "spr2",
    treebank: PathLike | None = None,
    subset: str = "all",
    passives: bool = True,
    out: PathLike | None = None,
    upper_layers: int | None = None,
    layer: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    warmup_steps: int = 50,
    max_steps: int | None = None,
    accumulation: int = 1,
    precision: str | None = None,
    save_every: float = 120,
    limit: int | None = None,
    seed: int = 42,
    tokenizer: Any = None,
) -> ProtoRoleTraining:
    """Train on the training split, keep the epoch with the least dev loss, and score the test split once.

    Args:
        mode: "full" fine-tunes the model with markers around the two spans, as the paper does. "frozen" trains a
            linear head on the two spans' mean states, and saves only that head.
        upper_layers: In "full", train only this many of the top blocks.
        layer: In "frozen", the layer read; two thirds of the depth by default.
        epochs: By default 5, or 20 when frozen. The rate falls linearly to zero over them.
        limit: Use about this many items of each split.

    `data`, `treebank`, `subset` and `passives` are as in `load_ratings`, and the other options as in `pretrain`.
    """
    check_choice("mode", mode, _DEFAULTS)
    if (layer if mode == "full" else upper_layers) is not None:
        raise OptionError("upper_layers= applies to mode='full', and layer= to mode='frozen'.")
    chosen: list[Any] = [
        d if v is None else v for v, d in zip((epochs, batch_size, learning_rate), _DEFAULTS[mode], strict=True)
    ]
    schedule = Schedule(
        epochs=chosen[0],
        batch_size=chosen[1],
        learning_rate=chosen[2],
        warmup_steps=warmup_steps,
        decay=True,
        max_steps=max_steps,
        seed=seed,
        accumulation=accumulation,
        precision=precision,
        save_every=save_every,
    )
    reader: Any = (load_plain if mode == "full" else load_model)(model, tokenizer=tokenizer)
    ratings = load_ratings(data, treebank=treebank, subset=subset, passives=passives)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if mode == "full":
            about, width = describe_plain(reader), reader.module.config.hidden_size
            _depth("upper_layers", upper_layers, reader.n_layers)
            head = ProtoHead(width, reader.n_layers, reader.causal, add_markers(reader, _MARKER_MODELS))
            fuse_activations(reader.module)
        else:
            about, read = reader.describe(), _depth("layer", layer, reader.n_layers) or max(1, 2 * reader.n_layers // 3)
            source = str(reader.folder.resolve()) if reader.folder else model if isinstance(model, str) else None
            backbone = {"name": reader.name, "source": source, "signature": signature(reader, read)}
            head = ProtoHead(reader.d_model, read, reader.causal, backbone=backbone)
    settings = {
        "title": f"Proto-role classifier ({mode})",
        "model": about,
        "data": ratings.describe(),
        "split": "test",
        **{"mode": mode, "upper_layers": upper_layers, "layer": head.layer, "limit": limit},
    }
    run = open_run(out, "train_proto_roles", settings, schedule)
    run.check()
    splits = [ratings.split(name, limit, seed) for name in SPLITS]
    parts = [ask_items(reader, head, split) for split in splits]
    items, asked = [i for own, _ in parts for i in own], [one for _, own in parts for one in own]
    shape = head, asked, items, len(parts[0][0]), len(parts[1][0])
    task: ProtoTask = MarkedTask(*shape).attach(reader, upper_layers) if mode == "full" else FrozenTask(*shape)
    if isinstance(task, FrozenTask) and not run.result.exists():
        task.attach(pooled_features(reader, asked, head.layer))

    def conclude(history: History) -> ProtoRoleTraining:
        tables, metrics = _score(task, parts[0][0], parts[2][0], seed)
        skipped = sum(map(len, splits)) - len(items)
        return ProtoRoleTraining(
            **training_fields(run, history, settings, schedule, **tables),
            metrics=metrics,
            warnings=(f"{skipped} items were skipped: {TOO_LONG}.",) * bool(skipped),
        )

    return train(task, schedule, run, "Training proto-roles", conclude)


def _score(
    task: ProtoTask, fitted: Sequence[Item], items: Sequence[Item], seed: int
) -> tuple[dict[str, Any], dict[str, float]]:
    start, predicted = sum(task.sizes), np.empty((len(items), len(PROPERTIES)), bool)
    for rows in task.batches_between(start, len(task.asked)):
        predicted[rows - start] = (task.logits(rows).argmax(-1) == 2).cpu().numpy()
    table = evaluate(fitted, items, predicted, seed)
    examples = (
        item_row(item) | dict(zip(PROPERTIES, row, strict=True)) for item, row in zip(items, predicted, strict=True)
    )
    tables = {"properties": tabulate(table), "humans": tabulate(evaluate_humans(items)), "examples": tabulate(examples)}
    return tables, {f"{row['set']}_accuracy": row["accuracy"] for row in table if row["property"] == "mean"}
