"""`train_tagger` and `tag`: PropBank labels for any corpus."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from srl_interp.data.examples import SPLITS
from srl_interp.data.labels import TABLE_NAME, label_by_frames
from srl_interp.data.loading import load_data, read_source
from srl_interp.data.propositions import Argument, Frame, Framed
from srl_interp.data.roles import UNKNOWN, canonical_role
from srl_interp.engine.batching import map_rows
from srl_interp.models.loading import choose_device
from srl_interp.models.plain import load_plain
from srl_interp.readouts.heads import head_path
from srl_interp.readouts.tagger import KIND, Query, Tagger, count_matches, span_f1
from srl_interp.results.base import tabulate
from srl_interp.results.tagging import Tagging
from srl_interp.results.training import Training
from srl_interp.support.errors import DataError, caveats, check_choice, check_count
from srl_interp.support.files import PathLike
from srl_interp.support.hashing import digest, generator
from srl_interp.train.loop import History, train
from srl_interp.train.tagging import Propositions, TaggingTask
from srl_interp.train.tasks import Schedule

from .setup import versions
from .training import describe_plain, open_run, training_fields

_WORD = re.compile(r"-[LR][RSC]B-|``|''|n't|'\w+|\w+?(?=n't)|\w+(?:[.,]\d+)*|\S")
"""Close to the web treebank's words: hyphens and clitics stand alone."""


def _read_frames(data: Any, predicates: str, limit: int | None, seed: int) -> dict[str, list[Framed]]:
    rows = list(read_source(data)) if isinstance(data, str | os.PathLike) else [data]
    if not all(isinstance(row, Framed) for row in rows):
        raise DataError(f"{data!s:.80} has no PropBank frames. Pass 'propbank-ewt', or CoNLL-2012 files.")
    splits: dict[str, list[Framed]] = {split: [] for split in SPLITS}
    order: dict[tuple[str, ...], int] = {}
    for index in generator("frames", seed).permutation(len(rows)):
        framed: Any = rows[index]
        if frames := tuple(frame for frame in framed.frames if frame.verbal or predicates == "all"):
            share = order.setdefault(framed.words, len(order)) % 10  # with no given split, dev and test get a tenth
            splits[framed.split or ("dev", "test", "train")[min(share, 2)]].append(replace(framed, frames=frames))
    if not splits["train"] or not splits["dev"]:
        raise DataError(f"{data} has too few sentences with predicates for a training and a dev split. Add more.")
    return {split: sentences[:limit] for split, sentences in splits.items()}


@torch.no_grad()
def _predict(tagger: Tagger, queries: Sequence[Query]) -> list[list[Argument]]:
    found: dict[int, list[Argument]] = {}
    device = next(tagger.parameters()).device
    for rows, spans in map_rows(queries, lambda rows: tagger.predict([queries[r] for r in rows]), device, "Tagging"):
        found.update(zip(rows, spans, strict=True))
    return [found[row] for row in range(len(queries))]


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
    splits = _read_frames(data, predicates, None if limit is None else check_count("limit", limit), seed)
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
        counts = count_matches(parts[split].gold, _predict(tagger, parts[split].queries))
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


def tag(model: Any, data: Any = "auto", *, out: PathLike | None = None, device: str | None = None) -> Tagging:
    """Label each question with the argument of its predicate that covers at least half of the answer.

    Args:
        model: The folder that `train_tagger` wrote.
        data: Anything that `load_data` takes. Questions need their predicate.
        out: A `.csv` file for the stand-off table, or a folder to hold it as `labels.csv`.
    """
    corpus = load_data(data)
    verbs = defaultdict(set)
    for example in corpus.examples:
        if example.predicate_span:
            verbs[example.sentence].add(example.predicate_span[0])
    if not verbs:
        raise DataError(f"{corpus.name} names no predicates, which the tagger needs. Add a predicate column.")
    tagger = Tagger.load(model).to(choose_device(device))
    asked: list[tuple[tuple[str, ...], Query]] = []
    for sentence, starts in verbs.items():
        matches = list(_WORD.finditer(sentence))
        words = tuple(match[0] for match in matches)
        indices = sorted({sum(match.end() <= start for match in matches) for start in starts})
        asked += [(words, query) for query in tagger.encode(words, indices) or ()]
    predicted = _predict(tagger, [query for _, query in asked])
    label = label_by_frames(
        Framed("", words, (Frame(query.predicate, tuple(spans)),), "", 0)
        for (words, query), spans in zip(asked, predicted, strict=True)
    )
    labels = [label(example) for example in corpus.examples]
    warnings = []
    if missed := labels.count(None):
        warnings.append(f"{missed} questions are Unknown since they lack a predicate or are too long for the tagger.")
    labelled = [(example, raw or UNKNOWN) for example, raw in zip(corpus.examples, labels, strict=True)]
    pairs = Counter((example.role, canonical_role(raw)) for example, raw in labelled)
    roles = Counter(canonical_role(raw) for _, raw in labelled)
    result = Tagging(
        agreement=100 * sum(count for (own, found), count in pairs.items() if own == found) / len(labelled),
        warnings=caveats(warnings),
        settings={"model": describe_plain(tagger.plain), "data": corpus.describe(), "versions": versions()},
        tables={
            "main": tabulate({"role": r, "n": n, "share": 100 * n / len(labelled)} for r, n in roles.most_common()),
            "confusion": tabulate({"own": own, "tagger": found, "n": n} for (own, found), n in pairs.items()),
            "labels": tabulate({"id": e.id, "sentence_id": e.sentence_id, "label": raw} for e, raw in labelled),
        },
    )
    if out is not None:
        result.save(out if Path(out).suffix.lower() == ".csv" else Path(out, TABLE_NAME))
    return result
