"""`train_tagger`: train the PropBank tagger on annotated frames, and score it by span F1."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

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
from srl_interp.protocol import Precision, Predicates
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap, percentile_interval
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.support.files import PathLike
from srl_interp.support.values import digest, generator
from srl_interp.training.loop import (
    Objective,
    Outcome,
    Rows,
    Schedule,
    bucketed_batches,
    describe_plain,
    evaluation_batches,
    open_run,
    train,
    training_fields,
)
from srl_interp.training.results import Training
from srl_interp.training.tagger import Query, Tagger, holds_tagger, predict_all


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
    if limit is not None:
        limit = check_count("limit", limit)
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

    sentences = read_frames(data, predicates=predicates, limit=limit, seed=seed)
    plain = load_plain(model, tokenizer=tokenizer, headless=True)
    settings = {
        "title": "PropBank tagger",
        "model": describe_plain(plain),
        "data": {"name": os.fspath(data), "hash": _hash_frames(sentences)},
        "predicates": predicates,
        "dropout": dropout,
        "limit": limit,
    }
    run = open_run(out, "train_tagger", settings, schedule)

    with seeded(seed):
        tagger = Tagger(plain, _bio_tags(sentences["train"]))
    if plain.folder and holds_tagger(plain.folder):
        tagger.load_head(plain.folder)

    splits = {name: encode_propositions(tagger, own) for name, own in sentences.items()}
    if not splits["train"].queries or not splits["dev"].queries:
        raise DataError(
            f"No sentence of {data} fits the encoder's context of {plain.context} tokens. Pass a model with more."
        )
    objective = TaggingObjective(tagger, splits["train"], splits["dev"], dropout=dropout)

    def conclude(outcome: Outcome) -> Training:
        split = "test" if splits["test"].queries else "dev"
        scored = splits[split]
        bootstrap = Bootstrap(scored.sentences, seed)
        rows = _label_rows(scored.gold, predict_all(tagger, scored.queries), bootstrap)
        too_long = sum(propositions.too_long for propositions in splits.values())

        return Training(
            **training_fields(run, outcome, {**settings, "split": split}, schedule, roles=tabulate(rows)),
            metrics={name: rows[0][name] for name in ("f1", "precision", "recall")},
            warnings=(
                *size_warnings(bootstrap.count, "sentences"),
                *skip_warnings(too_long, "predicates", "longer than the encoder's context"),
            ),
        )

    return train(objective, schedule, run, "Training the tagger", conclude)


def read_frames(data: Any, *, predicates: str, limit: int | None, seed: int) -> dict[str, list[Framed]]:
    """Each split's sentences that have such predicates, shuffled and then cut to the limit."""
    rows: list[Any] = list(read_source(data)) if isinstance(data, str | os.PathLike) else [data]
    if not all(isinstance(row, Framed) for row in rows):
        raise DataError(f"{data!s:.80} has no PropBank frames. Pass 'propbank-ewt', or CoNLL-2012 files.")

    default_split = _assign_splits(rows)
    splits: dict[str, list[Framed]] = {split: [] for split in SPLITS}
    for index in generator("frames", seed).permutation(len(rows)):
        sentence = rows[index]
        frames = tuple(frame for frame in sentence.frames if frame.verbal or predicates == "all")
        if frames:
            split = sentence.split or default_split[sentence.words]
            splits[split].append(replace(sentence, frames=frames))

    if not splits["train"] or not splits["dev"]:
        raise DataError(f"{data} has too few sentences with predicates for a training and a dev split. Add more.")
    return {split: own[:limit] for split, own in splits.items()}


def _assign_splits(sentences: Sequence[Framed]) -> dict[tuple[str, ...], str]:
    """A split for each sentence's words, in case the files name none. Dev and test get a tenth each.

    The seed has no part in this, so that a tagger that is trained further is never scored on its training sentences.
    """
    distinct = {sentence.words for sentence in sentences if sentence.frames}
    splits = {}
    for rank, words in enumerate(sorted(distinct, key=digest)):
        if rank % 10 == 0:
            splits[words] = "dev"
        elif rank % 10 == 1:
            splits[words] = "test"
        else:
            splits[words] = "train"
    return splits


def _hash_frames(splits: Mapping[str, Sequence[Framed]]) -> str:
    parts = []
    for split, sentences in splits.items():
        for sentence in sentences:
            parts.append((split, sentence.words, [str(frame) for frame in sentence.frames]))
    return digest(*parts)[:16]


def _bio_tags(sentences: Sequence[Framed]) -> list[str]:
    """The tag "O", and a B- and an I- tag for each label in these sentences."""
    labels: set[str] = set()
    for sentence in sentences:
        for frame in sentence.frames:
            labels.update(label for label, _, _ in frame.arguments)

    tags = ["O"]
    for label in sorted(labels):
        tags += [f"B-{label}", f"I-{label}"]
    return tags


@dataclass
class Propositions:
    """A split's predicates, as the tagger takes them. The three lists have an entry for each.

    Attributes:
        gold: The annotated arguments.
        sentences: The words of the predicate's sentence.
        too_long: How many predicates were left out, since their sentence did not fit the encoder.
    """

    queries: list[Query] = field(default_factory=list)
    gold: list[tuple[Argument, ...]] = field(default_factory=list)
    sentences: list[tuple[str, ...]] = field(default_factory=list)
    too_long: int = 0


def encode_propositions(tagger: Tagger, sentences: Sequence[Framed]) -> Propositions:
    propositions = Propositions()
    for sentence in sentences:
        queries = tagger.encode(sentence.words, [frame.predicate for frame in sentence.frames])
        if queries is None:
            propositions.too_long += len(sentence.frames)
            continue

        for query, frame in zip(queries, sentence.frames, strict=True):
            propositions.queries.append(query)
            propositions.gold.append(frame.arguments)
            propositions.sentences.append(sentence.words)
    return propositions


class TaggingObjective(Objective):
    """The cross-entropy of each word's tag. A row is the index of a predicate, in `fitted` or in `held`."""

    def __init__(self, tagger: Tagger, fitted: Propositions, held: Propositions, *, dropout: bool) -> None:
        super().__init__()
        self.fitted = fitted
        self.held = held
        self.dropout = dropout
        self.tag_indices = {tag: index for index, tag in enumerate(tagger.tags)}

        self.tagger = tagger.requires_grad_(True)
        # Word embeddings are half of a small encoder, and few of their rows see enough examples to gain.
        tagger.encoder.get_input_embeddings().requires_grad_(False)
        # The pooler's output is not used, and several processes would wait for its gradient in vain.
        if getattr(tagger.encoder, "pooler", None) is not None:
            tagger.encoder.pooler.requires_grad_(False)

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        return bucketed_batches([len(query) for query in self.fitted.queries], size, seed, epoch)

    def terms(self, rows: Rows) -> int:
        return sum(self.fitted.queries[row].word_count for row in rows)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        self.tagger.train(self.dropout)
        queries = [self.fitted.queries[row] for row in rows]

        tags = []
        for row, query in zip(rows, queries, strict=True):
            tags += arguments_to_tags(self.fitted.gold[row], query.word_count)
        targets = torch.tensor([self.tag_indices[tag] for tag in tags], device=self.device)
        return torch.nn.functional.cross_entropy(self.tagger(queries), targets, reduction="sum")

    def held_out(self) -> Sequence[Rows]:
        return evaluation_batches([len(query) for query in self.held.queries])

    def measure(self, rows: Rows) -> Sequence[float]:
        gold = [self.held.gold[row] for row in rows]
        predicted = self.tagger.predict([self.held.queries[row] for row in rows])
        return count_matches(gold, predicted).totals()

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        right, predicted, gold = totals
        figures = span_f1(right, predicted, gold)
        return {"score": figures["f1"], **figures}

    def export(self, folder: Path) -> None:
        self.tagger.save(folder)


class SpanCounts(NamedTuple):
    """How many spans there are of each label. A predicted span is `right` if its label and both of its ends are."""

    right: Counter[str]
    predicted: Counter[str]
    gold: Counter[str]

    def totals(self) -> tuple[int, int, int]:
        return self.right.total(), self.predicted.total(), self.gold.total()

    def of_label(self, label: str) -> tuple[int, int, int]:
        return self.right[label], self.predicted[label], self.gold[label]


def count_matches(gold: Iterable[Sequence[Argument]], predicted: Iterable[Sequence[Argument]]) -> SpanCounts:
    """Count the spans of some predicates, given the gold and the predicted arguments of each."""
    counts = SpanCounts(right=Counter(), predicted=Counter(), gold=Counter())
    for gold_spans, predicted_spans in zip(gold, predicted, strict=True):
        counts.right.update(label for label, _, _ in set(gold_spans) & set(predicted_spans))
        counts.predicted.update(label for label, _, _ in predicted_spans)
        counts.gold.update(label for label, _, _ in gold_spans)
    return counts


def span_f1(right: float, predicted: float, gold: float) -> dict[str, float]:
    """F1, precision and recall in percent, from numbers of spans."""
    return {
        "f1": 200 * right / max(predicted + gold, 1),
        "precision": 100 * right / max(predicted, 1),
        "recall": 100 * right / max(gold, 1),
    }


def _label_rows(
    gold: Sequence[Sequence[Argument]], predicted: Sequence[Sequence[Argument]], bootstrap: Bootstrap
) -> list[dict[str, Any]]:
    """A row of scores over all labels, and then one for each label, the commonest first."""
    by_predicate = []
    for gold_spans, predicted_spans in zip(gold, predicted, strict=True):
        by_predicate.append(count_matches([gold_spans], [predicted_spans]))

    rows = [_label_row("all", [counts.totals() for counts in by_predicate], bootstrap)]
    for label, _ in count_matches(gold, predicted).gold.most_common():
        rows.append(_label_row(label, [counts.of_label(label) for counts in by_predicate], bootstrap))
    return rows


def _label_row(label: str, by_predicate: Sequence[tuple[int, int, int]], bootstrap: Bootstrap) -> dict[str, Any]:
    """A label's scores, with a 95% interval for its F1 if enough sentences have the label."""
    right, predicted, gold = np.array(by_predicate).T

    low, high = None, None
    if not too_few(bootstrap.count_among(gold > 0), "sentences"):
        right_by_draw, spans_by_draw = bootstrap.means(np.stack([right, predicted + gold]))
        f1_by_draw = 200 * right_by_draw / np.where(spans_by_draw > 0, spans_by_draw, np.nan)
        low, high = percentile_interval(f1_by_draw)

    scores = span_f1(right.sum(), predicted.sum(), gold.sum())
    return {"label": label, "n": gold.sum(), **scores, "f1_low": low, "f1_high": high}
