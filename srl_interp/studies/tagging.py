"""`train_tagger`: a model that gives PropBank labels."""

import os
from typing import Any

import torch

from srl_interp.data.frames import read_frames
from srl_interp.models.plain import load_plain
from srl_interp.readouts.heads import head_path
from srl_interp.readouts.tagger import KIND, Tagger, count_matches, predict_all, span_f1
from srl_interp.results.base import tabulate
from srl_interp.results.training import Training
from srl_interp.support.errors import DataError, check_choice, check_count
from srl_interp.support.files import PathLike
from srl_interp.support.hashing import digest
from srl_interp.train.loop import History, train
from srl_interp.train.tagging import Propositions, TaggingTask
from srl_interp.train.tasks import Schedule

from .training import describe_plain, open_run, training_fields


def train_tagger(
    model: Any = "google-bert/bert-base-uncased",
    *,
    data: Any = "propbank-ewt",
    out: PathLike | None = None,
    predicates: str = "verbs",
    epochs: int = 5,
    batch_size: int = 32,
    learning_rate: float = 5e-5,
    warmup_steps: int = 200,
    dropout: bool = True,
    max_steps: int | None = None,
    accumulation: int = 1,
    precision: str | None = None,
    save_every: float = 120,
    limit: int | None = None,
    seed: int = 42,
    tokenizer: Any = None,
) -> Training:
    """Train a PropBank tagger. The epoch with the best dev F1 is kept, and scored once on the test split.

    Args:
        model: A `transformers` encoder: a hub id, a folder or a module. An earlier tagger is trained further.
        data: "propbank-ewt", or CoNLL-2012 files or a folder of their splits.
        predicates: "verbs", or "all" to add nouns and adjectives.
        learning_rate: Falls linearly to zero after the warm-up.
        dropout: Off is quicker on a CPU, and does no harm in a run of an epoch or two.
        limit: Use at most this many sentences of each split.

    The other options are as in `pretrain`.
    """
    check_choice("predicates", predicates, ("verbs", "all"))
    schedule = Schedule(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        warmup_steps=warmup_steps,
        decay=True,
        max_steps=max_steps,
        seed=seed,
        accumulation=accumulation,
        precision=precision,
        save_every=save_every,
    )
    splits = read_frames(data, predicates, None if limit is None else check_count("limit", limit), seed)
    labels = sorted({label for s in splits["train"] for frame in s.frames for label, _, _ in frame.arguments})
    plain = load_plain(model, tokenizer=tokenizer, headless=True)
    content = digest(*((split, s.words, s.frames) for split, sentences in splits.items() for s in sentences))[:16]
    settings = {
        "title": "PropBank tagger",
        "model": describe_plain(plain),
        "data": {"name": os.fspath(data), "hash": content},
        "predicates": predicates,
        "dropout": dropout,
        "limit": limit,
    }
    run = open_run(out, "train_tagger", settings, schedule)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        tagger = Tagger(plain, ["O", *(f"{prefix}-{label}" for label in labels for prefix in "BI")])
    if plain.folder and head_path(plain.folder, KIND).is_file():
        tagger.resume_head(plain.folder)
    parts = {split: Propositions.encode(tagger, sentences) for split, sentences in splits.items()}
    if not parts["train"].queries or not parts["dev"].queries:
        raise DataError(f"No sentence of {data} fits the encoder's context of {plain.context} tokens.")

    def conclude(history: History) -> Training:
        split = "test" if parts["test"].queries else "dev"
        counts = count_matches(parts[split].gold, predict_all(tagger, parts[split].queries))
        rows: list[dict[str, Any]] = [
            {"label": "all", "n": counts[2].total(), **span_f1(*(counter.total() for counter in counts))}
        ]
        rows += [{"label": name, "n": n, **span_f1(*(c[name] for c in counts))} for name, n in counts[2].most_common()]
        too_long = sum(part.too_long for part in parts.values())
        return Training(
            **training_fields(run, history, {**settings, "split": split}, schedule, roles=tabulate(rows)),
            metrics={name: rows[0][name] for name in ("f1", "precision", "recall")},
            warnings=(f"{too_long} predicates were skipped: longer than the encoder's context.",) * bool(too_long),
        )

    task = TaggingTask(tagger, parts["train"], parts["dev"], dropout)
    return train(task, schedule, run, "Training the tagger", conclude)
