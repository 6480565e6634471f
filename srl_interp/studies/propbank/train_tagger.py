"""`train_tagger`: a model that gives PropBank labels."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from srl_interp.data.propbank.frames import read_frames
from srl_interp.data.propbank.propositions import Argument
from srl_interp.models.plain import load_plain
from srl_interp.models.torch_state import plain_torch, seeded
from srl_interp.options.choices import Precision, Predicates
from srl_interp.options.kinds import DataSource, PlainSource
from srl_interp.readouts.tagger import KIND, Tagger, count_matches, predict_all, span_f1
from srl_interp.readouts.tensor_files import tensor_path
from srl_interp.results.tables import tabulate
from srl_interp.results.training import Training
from srl_interp.stats.bootstrap import Bootstrap, percentile_interval
from srl_interp.stats.sample_size import size_warnings, too_few
from srl_interp.studies.learning.records import describe_plain, open_run, training_fields
from srl_interp.support.errors import DataError, check_choice, check_count, skip_warnings
from srl_interp.support.files import PathLike
from srl_interp.support.hashing import digest
from srl_interp.train.loop import Outcome, train
from srl_interp.train.tagging import Propositions, TaggingTask
from srl_interp.train.tasks import Schedule


def _label_rows(
    gold: Sequence[Sequence[Argument]], predicted: Sequence[Sequence[Argument]], bootstrap: Bootstrap
) -> list[dict[str, Any]]:
    """The scores over all labels and of each, with a 95% interval for F1 where enough sentences have the label."""
    by_predicate = [count_matches([wanted], [found]) for wanted, found in zip(gold, predicted, strict=True)]
    counts = {"all": np.array([[counter.total() for counter in own] for own in by_predicate]).T}
    for label, _ in count_matches(gold, predicted)[2].most_common():
        counts[label] = np.array([[counter[label] for counter in own] for own in by_predicate]).T

    rows = []
    for label, (right, found, wanted) in counts.items():
        row = {"label": label, "n": wanted.sum(), **span_f1(right.sum(), found.sum(), wanted.sum())}
        row["f1_low"] = row["f1_high"] = None
        if not too_few(bootstrap.count_among(wanted > 0), "sentences"):
            hits, spans = bootstrap.means(np.stack([right, found + wanted]))
            row["f1_low"], row["f1_high"] = percentile_interval(200 * hits / np.where(spans > 0, spans, np.nan))
        rows.append(row)
    return rows


@plain_torch()
def train_tagger(
    model: PlainSource = "google-bert/bert-base-uncased",
    *,
    data: DataSource = "propbank-ewt",
    out: PathLike | None = None,
    predicates: Predicates = "verbs",
    epochs: int = 5,
    batch_size: int = 32,
    learning_rate: float = 5e-5,
    warmup_steps: int = 200,
    dropout: bool = True,
    max_steps: int | None = None,
    accumulation: int = 1,
    precision: Precision | None = None,
    device: str | None = None,
    save_every: float = 120,
    limit: int | None = None,
    seed: int = 42,
    tokenizer: Any = None,
) -> Training:
    """Train a PropBank tagger. The epoch with the best dev F1 is kept, and scored once on the test split.

    Args:
        model: A `transformers` encoder: a hub id, a folder or a module. An earlier tagger is trained further.
        data: "propbank-ewt", or CoNLL-2012 files or a folder of their splits.
        out: The run's folder. By default, one under `runs/` that the settings name.
        predicates: "verbs", or "all" to add nouns and adjectives.
        epochs: The most epochs. Each ends with an evaluation.
        batch_size: Examples a step, over all processes and accumulation steps together.
        learning_rate: Falls linearly to zero after the warm-up.
        warmup_steps: Steps over which the learning rate rises from zero.
        dropout: Off is quicker on a CPU, and does no harm in a run of an epoch or two.
        max_steps: Stop after this many steps.
        accumulation: Parts into which each process cuts its share of a batch, to save memory.
        precision: Mixed precision. By default what `accelerate launch` was given, else bf16 on a GPU that has it.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        save_every: Seconds between saves of the state that a killed run resumes from.
        limit: Use at most this many sentences of each split.
        seed: Fixes everything that is drawn at random.
        tokenizer: A tokenizer, or its name or folder, for a model that names none.

    Returns:
        A `Training`, which `tag` takes as its model.

    Examples:
        >>> run = si.train_tagger("roberta-base", data="propbank-ewt", limit=8, max_steps=1)
        >>> list(run.metrics)
        ['f1', 'precision', 'recall']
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
        device=device,
        save_every=save_every,
    )
    splits = read_frames(data, predicates, None if limit is None else check_count("limit", limit), seed)
    labels = sorted({label for s in splits["train"] for frame in s.frames for label, _, _ in frame.arguments})
    plain = load_plain(model, tokenizer=tokenizer, headless=True)
    content = digest(
        *((split, s.words, [*map(str, s.frames)]) for split, sentences in splits.items() for s in sentences)
    )[:16]
    settings = {
        "title": "PropBank tagger",
        "model": describe_plain(plain),
        "data": {"name": os.fspath(data), "hash": content},
        "predicates": predicates,
        "dropout": dropout,
        "limit": limit,
    }
    run = open_run(out, "train_tagger", settings, schedule)
    with seeded(seed):
        tagger = Tagger(plain, ["O", *(f"{prefix}-{label}" for label in labels for prefix in "BI")])
    if plain.folder and tensor_path(plain.folder, KIND).is_file():
        tagger.resume_head(plain.folder)
    parts = {split: Propositions.encode(tagger, sentences) for split, sentences in splits.items()}
    if not parts["train"].queries or not parts["dev"].queries:
        raise DataError(f"No sentence of {data} fits the encoder's context of {plain.context} tokens.")

    def conclude(outcome: Outcome) -> Training:
        split = "test" if parts["test"].queries else "dev"
        bootstrap = Bootstrap(parts[split].sentences, seed)
        rows = _label_rows(parts[split].gold, predict_all(tagger, parts[split].queries), bootstrap)
        too_long = sum(part.too_long for part in parts.values())
        return Training(
            **training_fields(run, outcome, {**settings, "split": split}, schedule, roles=tabulate(rows)),
            metrics={name: rows[0][name] for name in ("f1", "precision", "recall")},
            warnings=(
                *size_warnings(bootstrap.count, "sentences"),
                *skip_warnings(too_long, "predicates", "longer than the encoder's context"),
            ),
        )

    task = TaggingTask(tagger, parts["train"], parts["dev"], dropout)
    return train(task, schedule, run, "Training the tagger", conclude)
