"""`train_proto_roles`: a classifier of the ten proto-role properties."""

from collections.abc import Sequence
from typing import Any, get_args

from srl_interp.data.examples import SPLITS
from srl_interp.data.ratings.items import PROPERTIES, Item
from srl_interp.data.ratings.loading import load_ratings
from srl_interp.engine.encoding import TOO_LONG
from srl_interp.methods.proto_roles.classifier import ask_items, pooled_features, signature
from srl_interp.methods.proto_roles.rows import item_row
from srl_interp.models.activations import fuse_activations
from srl_interp.models.loading import load_model
from srl_interp.models.plain import load_plain
from srl_interp.models.surgery import add_markers
from srl_interp.models.torch_state import plain_torch, seeded
from srl_interp.options.choices import ClassifierMode, Precision, Subset, Thresholds
from srl_interp.options.kinds import DataSource, PlainSource
from srl_interp.readouts.properties import PropertyReadout
from srl_interp.readouts.property_scores import evaluate, evaluate_humans, sample_warnings
from srl_interp.results.property_studies import ProtoRoleTraining
from srl_interp.results.tables import tabulate
from srl_interp.studies.learning.records import describe_plain, open_run, training_fields
from srl_interp.support.errors import OptionError, check_choice, check_count, skip_warnings
from srl_interp.support.files import PathLike
from srl_interp.train.loop import Outcome, train
from srl_interp.train.property_tasks import FrozenTask, MarkedTask, ProtoTask
from srl_interp.train.tasks import Schedule, check_rate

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
