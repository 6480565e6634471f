"""PropBank frames by split, for training a tagger.

Training the PropBank tagger.

`train_tagger`: a model that gives PropBank labels.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.arguments import DataSource, PlainSource
from srl_interp.data.corpus import SPLITS
from srl_interp.data.formats.propbank import Argument, Framed, arguments_to_tags
from srl_interp.data.loading import read_source
from srl_interp.errors import DataError, check_choice, check_count, skip_warnings
from srl_interp.models.plain import load_plain
from srl_interp.models.torch_state import plain_torch, seeded
from srl_interp.models.weights import tensor_path
from srl_interp.protocol import Precision, Predicates
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap, percentile_interval
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.support.files import PathLike
from srl_interp.support.values import digest, generator
from srl_interp.training.loop import (
    Outcome,
    Rows,
    Schedule,
    Task,
    bucketed_batches,
    describe_plain,
    evaluation_batches,
    open_run,
    train,
    training_fields,
)
from srl_interp.training.results import Training
from srl_interp.training.tagger import KIND, Query, Tagger, count_matches, predict_all, span_f1


def read_frames(data: Any, predicates: str, limit: int | None, seed: int) -> dict[str, list[Framed]]:
    """Each split's sentences that have such predicates, shuffled.

    With no given split, dev and test get a tenth each. The seed has no part in that, so that a tagger which is trained
    further is never scored on its own training sentences.
    """
    rows: list[Any] = list(read_source(data)) if isinstance(data, str | os.PathLike) else [data]
    if not all(isinstance(row, Framed) for row in rows):
        raise DataError(f"{data!s:.80} has no PropBank frames. Pass 'propbank-ewt', or CoNLL-2012 files.")
    sentences = sorted({row.words for row in rows if row.frames}, key=digest)
    home = {words: ("dev", "test", "train")[min(rank % 10, 2)] for rank, words in enumerate(sentences)}
    splits: dict[str, list[Framed]] = {split: [] for split in SPLITS}
    for index in generator("frames", seed).permutation(len(rows)):
        framed = rows[index]
        if frames := tuple(frame for frame in framed.frames if frame.verbal or predicates == "all"):
            splits[framed.split or home[framed.words]].append(replace(framed, frames=frames))
    if not splits["train"] or not splits["dev"]:
        raise DataError(f"{data} has too few sentences with predicates for a training and a dev split. Add more.")
    return {split: own[:limit] for split, own in splits.items()}


@dataclass(frozen=True)
class Propositions:
    """Queries with their gold arguments. `too_long` counts the predicates that did not fit the encoder."""

    queries: list[Query]
    gold: list[tuple[Argument, ...]]
    too_long: int
    sentences: list[tuple[str, ...]]
    """The words of each query's sentence."""

    @classmethod
    def encode(cls, tagger: Tagger, sentences: Sequence[Framed]) -> "Propositions":
        queries, gold, too_long, words = [], [], 0, []
        for framed in sentences:
            if (encoded := tagger.encode(framed.words, [frame.predicate for frame in framed.frames])) is None:
                too_long += len(framed.frames)
            else:
                queries += encoded
                gold += [frame.arguments for frame in framed.frames]
                words += [framed.words] * len(encoded)
        return cls(queries, gold, too_long, words)

    def batches(self) -> list[Rows]:
        return evaluation_batches([len(query) for query in self.queries])


class TaggingTask(Task):
    def __init__(self, tagger: Tagger, train: Propositions, held: Propositions, dropout: bool) -> None:
        super().__init__()
        self.tagger, self.data, self.held, self.dropout = tagger.requires_grad_(True), train, held, dropout
        # Word embeddings are half of a small encoder, and few of their rows see enough examples to gain.
        tagger.encoder.get_input_embeddings().requires_grad_(False)
        if getattr(tagger.encoder, "pooler", None) is not None:
            tagger.encoder.pooler.requires_grad_(False)
        self.numbers = {tag: number for number, tag in enumerate(tagger.tags)}

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        return bucketed_batches([len(query) for query in self.data.queries], size, seed, epoch)

    def terms(self, rows: Rows) -> int:
        return sum(len(self.data.queries[row].firsts) for row in rows)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        self.tagger.train(self.dropout)
        queries = [self.data.queries[row] for row in rows]
        tags = (arguments_to_tags(self.data.gold[row], len(q.firsts)) for row, q in zip(rows, queries, strict=True))
        targets = torch.tensor([self.numbers[tag] for sentence in tags for tag in sentence], device=self.device)
        return torch.nn.functional.cross_entropy(self.tagger(queries), targets, reduction="sum")

    def held_out(self) -> Sequence[Rows]:
        return self.held.batches()

    def measure(self, rows: Rows) -> Sequence[float]:
        predicted = self.tagger.predict([self.held.queries[row] for row in rows])
        return [counter.total() for counter in count_matches([self.held.gold[row] for row in rows], predicted)]

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        figures = span_f1(*totals)
        return {"score": figures["f1"], **figures}

    def export(self, folder: Path) -> None:
        self.tagger.save(folder)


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
