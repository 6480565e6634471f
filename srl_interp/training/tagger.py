"""The PropBank tagger: `tag` labels the answers of any corpus with it, and `train_tagger` trains it.

Given a sentence and one of its predicates, the tagger gives each word a BIO tag: "B-ARG0" begins that argument,
"I-ARG0" continues it, and "O" is outside every argument.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.arguments import DataSource, PlainSource
from srl_interp.data.corpus import SPLITS, UNKNOWN, Corpus, Example, canonical_role
from srl_interp.data.formats.propbank import Argument, Frame, Framed, arguments_to_tags, tags_to_arguments
from srl_interp.data.loading import TABLE_NAME, label_by_frames, load_data, read_source
from srl_interp.data.splits import unit_noun, units_of
from srl_interp.engine.batching import map_rows, pad
from srl_interp.errors import DataError, ModelError, caveats, check_choice, check_count, skip_warnings
from srl_interp.models.loading import choose_device
from srl_interp.models.names import split_revision
from srl_interp.models.plain import Plain, load_plain
from srl_interp.models.torch_state import plain_torch, seeded
from srl_interp.models.weights import load_tensors, save_tensors, tensor_path
from srl_interp.protocol import Precision, Predicates
from srl_interp.results.base import DEFAULT_SEED
from srl_interp.results.provenance import versions
from srl_interp.results.tables import Table, tabulate
from srl_interp.stats.bootstrap import Bootstrap, percentile_interval, share_interval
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
from srl_interp.training.results import Tagging, Training

_HEAD_KIND = "tagger-head"
_HEAD_WIDTH = 256
_MAX_DISTANCE = 24
"""Words that are further from the predicate count as this far."""
_TREEBANK = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "``": '"', "''": '"'}
"""The treebank's spellings of punctuation, which the encoder has never seen."""
_WORD = re.compile(r"-[LR][RSC]B-|``|''|n't|'\w+|\w+?(?=n't)|\w+(?:[.,]\d+)*|\S")
"""Close to the web treebank's words, on which the tagger is trained: hyphens and clitics stand alone."""


@dataclass(frozen=True, slots=True)
class Query:
    """A sentence with one predicate marked.

    Attributes:
        ids: The sentence's tokens.
        first_tokens: The position of each word's first token.
        predicate: The index of the predicate among the words.
    """

    ids: Int[np.ndarray, " position"]
    first_tokens: Int[np.ndarray, " word"]
    predicate: int

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def word_count(self) -> int:
        return len(self.first_tokens)

    def distance_indices(self) -> Int[np.ndarray, " position"]:
        """For each token, its word's signed distance from the predicate, shifted so that the least is 0."""
        words = np.searchsorted(self.first_tokens, np.arange(len(self)), "right") - 1
        distances = (words - self.predicate).clip(-_MAX_DISTANCE, _MAX_DISTANCE)
        distances[-1] = _MAX_DISTANCE  # the closing token is no part of the last word, which may be the predicate
        return distances + _MAX_DISTANCE


class Tagger(torch.nn.Module):
    """A `transformers` encoder with a head that tags words.

    Each token's embedding gets a learned vector for its word's distance from the predicate, which is how the encoder
    is told the predicate. The head reads a word's first token together with the predicate's.
    """

    def __init__(self, plain: Plain, tags: Sequence[str]) -> None:
        super().__init__()
        self.plain = plain
        self.tags = tuple(tags)
        self.encoder = plain.module

        width = self.encoder.config.hidden_size
        embedding = self.encoder.get_input_embeddings()
        distance = torch.nn.Embedding(2 * _MAX_DISTANCE + 1, embedding.embedding_dim)
        self.head = torch.nn.ModuleDict(
            {
                "distance": distance,
                "word": torch.nn.Linear(width, _HEAD_WIDTH),
                "predicate": torch.nn.Linear(width, _HEAD_WIDTH),
                "out": torch.nn.Linear(_HEAD_WIDTH, len(tags)),
            }
        )

        # At the start only the predicate is marked, so the encoder reads the other words as it was trained to.
        with torch.no_grad():
            distance.weight.zero_()
            distance.weight[_MAX_DISTANCE].normal_(std=float(embedding.weight.std()))

    def encode(self, words: Sequence[str], predicates: Iterable[int]) -> list[Query] | None:
        """A query for each predicate, or None if the sentence is longer than the encoder's context."""
        tokenizer = self.plain.tokenizer
        opening, closing = tokenizer.frame(causal=False)

        ids = list(opening)
        first_tokens = []
        for word_ids in tokenizer.encode_ids([f" {_TREEBANK.get(word, word)}" for word in words]):
            first_tokens.append(len(ids))
            ids += word_ids or [tokenizer.separator]  # a word needs a token, even if the tokenizer drops its characters
        ids += closing

        if len(ids) > self.plain.context:
            return None
        return [Query(np.array(ids, np.int32), np.array(first_tokens), predicate) for predicate in predicates]

    def forward(self, queries: Sequence[Query]) -> Float[Tensor, "word tag"]:
        """The logits of every query's words, end to end."""
        device = next(self.parameters()).device
        tokens, mask = pad([query.ids for query in queries], self.plain.tokenizer.padding, device)
        distances, _ = pad([query.distance_indices() for query in queries], 0, device)

        embedded = self.encoder.get_input_embeddings()(tokens) + self.head["distance"](distances)
        states = self.encoder(inputs_embeds=embedded, attention_mask=mask.long())[0]

        predicate_tokens = [query.first_tokens[query.predicate] for query in queries]
        predicates = self.head["predicate"](states[range(len(queries)), predicate_tokens])

        word_counts = [query.word_count for query in queries]
        query_of_word = torch.from_numpy(np.repeat(range(len(queries)), word_counts)).to(device)
        token_of_word = torch.from_numpy(np.concatenate([query.first_tokens for query in queries])).to(device)
        words = self.head["word"](states[query_of_word, token_of_word])

        logits: Tensor = self.head["out"](torch.nn.functional.gelu(words + predicates[query_of_word]))
        return logits.float()

    def predict(self, queries: Sequence[Query]) -> list[list[Argument]]:
        """Each query's arguments. The queries are one batch."""
        log_probs = self(queries).log_softmax(-1).cpu().numpy()
        ends = np.cumsum([query.word_count for query in queries])

        arguments = []
        for query, own_log_probs in zip(queries, np.split(log_probs, ends[:-1]), strict=True):
            path = decode(own_log_probs, self.tags, query.predicate)
            arguments.append(tags_to_arguments([self.tags[index] for index in path]))
        return arguments

    def save(self, folder: Path) -> None:
        self.plain.save(folder)
        save_tensors(tensor_path(folder, _HEAD_KIND), _HEAD_KIND, self.head.state_dict(), {"tags": self.tags})

    def load_head(self, folder: Path) -> None:
        """Take the head of a saved tagger, to train it further."""
        weights, stored = load_tensors(tensor_path(folder, _HEAD_KIND), _HEAD_KIND)
        if tuple(stored["tags"]) != self.tags:
            raise ModelError(f"The tagger in {folder} has other labels than this data. Start from a plain encoder.")
        self.head.load_state_dict(weights)

    @classmethod
    def load(cls, source: Any) -> "Tagger":
        folder = Path(split_revision(source, None)[0]) if isinstance(source, str | os.PathLike) else None
        if folder is None or not holds_tagger(folder):
            raise ModelError(f"{source!s:.80} is not a tagger. Pass the folder that train_tagger wrote.")

        weights, stored = load_tensors(tensor_path(folder, _HEAD_KIND), _HEAD_KIND)
        with torch.random.fork_rng(devices=[]):  # a new head draws weights, which must not move the caller's state
            tagger = cls(load_plain(folder, headless=True), stored["tags"])
        tagger.head.load_state_dict(weights)
        return tagger.eval()


def holds_tagger(folder: Path) -> bool:
    return tensor_path(folder, _HEAD_KIND).is_file()


@torch.no_grad()
def predict_all(tagger: Tagger, queries: Sequence[Query]) -> list[list[Argument]]:
    """Each query's arguments, for any number of queries."""

    def predict_batch(rows: Sequence[int]) -> list[list[Argument]]:
        return tagger.predict([queries[row] for row in rows])

    device = next(tagger.parameters()).device
    by_row: dict[int, list[Argument]] = {}
    for rows, arguments in map_rows(queries, predict_batch, device, "Tagging"):
        by_row.update(zip(rows, arguments, strict=True))
    return [by_row[row] for row in range(len(queries))]


def decode(scores: Float[np.ndarray, "word tag"], tags: tuple[str, ...], predicate: int) -> list[int]:
    """The best sequence of tags in which every I- tag continues its label and the predicate is in no argument.

    This is the Viterbi algorithm. It gives indices into `tags`.
    """
    transitions = _transitions(tags)
    outside = tags.index("O")
    scores = scores.copy()
    scores[predicate] = -np.inf
    scores[predicate, outside] = 0

    # `best` holds, for each tag, the score of the best sequence so far that ends in it.
    best = transitions[outside] + scores[0]
    previous_tags = []
    for word_scores in scores[1:]:
        extended = best[:, None] + transitions
        previous_tags.append(extended.argmax(0))
        best = extended.max(0) + word_scores

    backwards = [int(best.argmax())]
    for previous in reversed(previous_tags):
        backwards.append(int(previous[backwards[-1]]))
    return backwards[::-1]


@lru_cache(maxsize=4)
def _transitions(tags: tuple[str, ...]) -> Float[np.ndarray, "before after"]:
    """Zero where one tag may follow another, and −∞ where it may not."""
    transitions = np.zeros((len(tags), len(tags)), np.float32)
    for row, before in enumerate(tags):
        for column, after in enumerate(tags):
            if after.startswith("I-") and before[2:] != after[2:]:
                transitions[row, column] = -np.inf
    return transitions


@plain_torch()
def tag(
    model: PlainSource, data: DataSource = "auto", *, out: PathLike | None = None, device: str | None = None
) -> Tagging:
    """Label each question with the argument of its predicate that covers at least half of the answer.

    Args:
        model: The folder that `train_tagger` wrote.
        data: Anything that `load_data` takes. Questions need their predicate.
        out: A `.csv` file for the stand-off table, or a folder to hold it as `labels.csv`.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.

    Returns:
        A `Tagging`, which `load_data` takes as `labels`.

    Examples:
        >>> run = si.train_tagger("roberta-base", data="propbank-ewt", limit=8, max_steps=1)
        >>> len(si.tag(run, si.load_data("minimal-pairs").dev[:5]).to_frame("labels"))
        5
    """
    corpus = load_data(data)
    examples = corpus.examples
    predicates = _predicates_by_sentence(corpus)
    tagger = Tagger.load(model).to(choose_device(device))

    label_of = label_by_frames(_tag_sentences(tagger, predicates))
    found = [label_of(example) for example in examples]
    labels = [label or UNKNOWN for label in found]
    roles = [canonical_role(label) for label in labels]

    agrees = np.array([example.role == role for example, role in zip(examples, roles, strict=True)])
    bootstrap = Bootstrap(units_of(examples), DEFAULT_SEED, by_name=True)
    low, high = share_interval(agrees, bootstrap)

    warnings = []
    untagged = found.count(None)
    if untagged:
        warnings.append(f"{untagged} questions are Unknown since they lack a predicate or are too long for the tagger.")
    warnings += size_warnings(bootstrap.count, unit_noun(examples))

    result = Tagging(
        agreement=100 * agrees.mean(),
        interval=(100 * low, 100 * high),
        warnings=caveats(warnings),
        settings={"model": describe_plain(tagger.plain), "data": corpus.describe(), "versions": versions()},
        tables=_tagging_tables(examples, labels, roles),
    )
    if out is not None:
        is_file = Path(out).suffix.lower() == ".csv"
        result.save(out if is_file else Path(out, TABLE_NAME))
    return result


def _predicates_by_sentence(corpus: Corpus) -> dict[str, set[int]]:
    """For each sentence, the characters at which its questions' predicates start."""
    starts = defaultdict(set)
    for example in corpus.examples:
        if example.predicate_span:
            starts[example.sentence].add(example.predicate_span[0])

    if not starts:
        raise DataError(f"{corpus.name} names no predicates, which the tagger needs. Add a predicate column.")
    return starts


def _tag_sentences(tagger: Tagger, predicates: Mapping[str, set[int]]) -> list[Framed]:
    """The tagger's frame for each predicate of each sentence that fits the encoder."""
    queries = []
    words_of_query = []
    for sentence, starts in predicates.items():
        matches = list(_WORD.finditer(sentence))
        words = tuple(match[0] for match in matches)
        # A predicate's index is the number of words that end before it starts.
        indices = {sum(match.end() <= start for match in matches) for start in starts}
        for query in tagger.encode(words, sorted(indices)) or ():
            queries.append(query)
            words_of_query.append(words)

    framed = []
    for words, query, arguments in zip(words_of_query, queries, predict_all(tagger, queries), strict=True):
        frame = Frame(query.predicate, tuple(arguments))
        framed.append(Framed("", words, (frame,), "", 0))
    return framed


def _tagging_tables(examples: Sequence[Example], labels: Sequence[str], roles: Sequence[str]) -> dict[str, Table]:
    """The tables of a `Tagging`, from each example's PropBank label and the role that it stands for."""
    role_counts = Counter(roles).most_common()
    pair_counts = Counter((example.role, role) for example, role in zip(examples, roles, strict=True))
    label_rows = []
    for example, label in zip(examples, labels, strict=True):
        label_rows.append({"id": example.id, "sentence_id": example.sentence_id, "label": label})

    return {
        "main": tabulate({"role": role, "n": n, "share": 100 * n / len(examples)} for role, n in role_counts),
        "confusion": tabulate({"own": own, "tagger": tagged, "n": n} for (own, tagged), n in pair_counts.items()),
        "labels": tabulate(label_rows),
    }


# Training it on annotated frames, and scoring it by span F1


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
