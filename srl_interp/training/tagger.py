"""A predicate-conditioned BIO tagger on a `transformers` encoder, with constrained decoding and span F1.

`tag`: PropBank labels for any corpus.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.arguments import DataSource, PlainSource
from srl_interp.data.corpus import UNKNOWN, canonical_role
from srl_interp.data.formats.propbank import Argument, Frame, Framed, tags_to_arguments
from srl_interp.data.loading import TABLE_NAME, label_by_frames, load_data
from srl_interp.data.splits import unit_noun, units_of
from srl_interp.engine.batching import map_rows, pad
from srl_interp.errors import DataError, ModelError, caveats
from srl_interp.models.loading import choose_device
from srl_interp.models.names import split_revision
from srl_interp.models.plain import Plain, load_plain
from srl_interp.models.torch_state import plain_torch
from srl_interp.models.weights import load_tensors, save_tensors, tensor_path
from srl_interp.results.base import DEFAULT_SEED
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap, share_interval
from srl_interp.stats.verdicts import size_warnings
from srl_interp.support.files import PathLike
from srl_interp.training.loop import describe_plain
from srl_interp.training.results import Tagging

KIND = "tagger-head"
_REACH = 24
_HIDDEN = 256
_TREEBANK = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "``": '"', "''": '"'}


@dataclass(frozen=True, slots=True)
class Query:
    """A sentence with one predicate marked. `firsts` is each word's first token."""

    ids: Int[np.ndarray, " position"]
    firsts: Int[np.ndarray, " word"]
    predicate: int

    def __len__(self) -> int:
        return len(self.ids)


class Tagger(torch.nn.Module):
    """Each token's embedding gets a learned vector for its word's distance from the predicate, zero included.

    The head reads a word's first token together with the predicate's.
    """

    def __init__(self, plain: Plain, tags: Sequence[str]) -> None:
        super().__init__()
        self.plain, self.tags, self.encoder = plain, tuple(tags), plain.module
        width = self.encoder.config.hidden_size
        embedding = self.encoder.get_input_embeddings()
        self.head = torch.nn.ModuleDict(
            {
                "distance": torch.nn.Embedding(2 * _REACH + 1, embedding.embedding_dim),
                "word": torch.nn.Linear(width, _HIDDEN),
                "predicate": torch.nn.Linear(width, _HIDDEN),
                "out": torch.nn.Linear(_HIDDEN, len(tags)),
            }
        )
        with torch.no_grad():
            marks: Any = self.head["distance"]
            marks.weight.zero_()[_REACH].normal_(std=float(embedding.weight.std()))

    def encode(self, words: Sequence[str], predicates: Iterable[int]) -> list[Query] | None:
        """None if the sentence is longer than the encoder's context."""
        tokenizer = self.plain.tokenizer
        before, after = tokenizer.frame(causal=False)
        pieces = tokenizer.encode_ids([f" {_TREEBANK.get(word, word)}" for word in words])
        pieces = [ids or [tokenizer.separator] for ids in pieces]  # a word of characters that the tokenizer drops
        ids = np.array([*before, *(token for word in pieces for token in word), *after], np.int32)
        firsts = np.cumsum([len(before), *map(len, pieces)])[:-1]
        return [Query(ids, firsts, predicate) for predicate in predicates] if len(ids) <= self.plain.context else None

    def forward(self, queries: Sequence[Query]) -> Float[Tensor, "word tag"]:
        """The scores of every query's words, end to end."""
        device = next(self.parameters()).device
        tokens, mask = pad([query.ids for query in queries], self.plain.tokenizer.padding, device)
        words = [np.searchsorted(q.firsts, np.arange(len(q)), "right") - 1 - q.predicate for q in queries]
        distances, _ = pad([distance.clip(-_REACH, _REACH) + _REACH for distance in words], 0, device)
        # The closing token is no part of the last word, which may be the predicate.
        distances[range(len(queries)), [len(query) - 1 for query in queries]] = 2 * _REACH
        embedded = self.encoder.get_input_embeddings()(tokens) + self.head["distance"](distances)
        states = self.encoder(inputs_embeds=embedded, attention_mask=mask.long())[0]
        rows = torch.from_numpy(np.repeat(range(len(queries)), [len(query.firsts) for query in queries])).to(device)
        firsts = torch.from_numpy(np.concatenate([query.firsts for query in queries])).to(device)
        verbs = self.head["predicate"](states[range(len(queries)), [q.firsts[q.predicate] for q in queries]])
        logits: Tensor = self.head["out"](
            torch.nn.functional.gelu(self.head["word"](states[rows, firsts]) + verbs[rows])
        )
        return logits.float()

    def predict(self, queries: Sequence[Query]) -> list[list[Argument]]:
        scores = self(queries).log_softmax(-1).cpu().numpy()
        parts = np.split(scores, np.cumsum([len(query.firsts) for query in queries])[:-1])
        paths = (decode(part, self.tags, query.predicate) for part, query in zip(parts, queries, strict=True))
        return [tags_to_arguments([self.tags[tag] for tag in path]) for path in paths]

    def save(self, folder: Path) -> None:
        self.plain.save(folder)
        save_tensors(tensor_path(folder, KIND), KIND, self.head.state_dict(), {"tags": self.tags})

    def resume_head(self, folder: Path) -> None:
        weights, about = load_tensors(tensor_path(folder, KIND), KIND)
        if tuple(about["tags"]) != self.tags:
            raise ModelError(f"The tagger in {folder} has other labels than this data. Start from a plain encoder.")
        self.head.load_state_dict(weights)

    @classmethod
    def load(cls, source: Any) -> "Tagger":
        folder = Path(split_revision(source, None)[0]) if isinstance(source, str | os.PathLike) else None
        if folder is None or not tensor_path(folder, KIND).is_file():
            raise ModelError(f"{source!s:.80} is not a tagger. Pass the folder that train_tagger wrote.")
        weights, about = load_tensors(tensor_path(folder, KIND), KIND)
        with torch.random.fork_rng(devices=[]):
            tagger = cls(load_plain(folder, headless=True), about["tags"])
        tagger.head.load_state_dict(weights)
        return tagger.eval()


@lru_cache(maxsize=4)
def _transitions(tags: tuple[str, ...]) -> Float[np.ndarray, "before after"]:
    allowed = [[not after.startswith("I-") or before[2:] == after[2:] for after in tags] for before in tags]
    return np.where(allowed, 0, -np.inf).astype(np.float32)


def decode(scores: Float[np.ndarray, "word tag"], tags: tuple[str, ...], predicate: int) -> list[int]:
    """Viterbi: the best sequence in which every I- tag continues its label and the predicate is in no argument."""
    transitions, outside = _transitions(tags), tags.index("O")
    scores = scores.copy()
    scores[predicate] = np.where(np.arange(len(tags)) == outside, 0, -np.inf)
    best, pointers = transitions[outside] + scores[0], []
    for row in scores[1:]:
        paths = best[:, None] + transitions
        pointers.append(paths.argmax(0))
        best = paths.max(0) + row
    path = [int(best.argmax())]
    for pointer in reversed(pointers):
        path.append(int(pointer[path[-1]]))
    return path[::-1]


def count_matches(
    gold: Iterable[Sequence[Argument]], predicted: Iterable[Sequence[Argument]]
) -> tuple[Counter[str], Counter[str], Counter[str]]:
    """By label: spans that are right in label and both ends, predicted spans, and gold spans."""
    counts: tuple[Counter[str], Counter[str], Counter[str]] = Counter(), Counter(), Counter()
    for wanted, found in zip(gold, predicted, strict=True):
        for counter, spans in zip(counts, (set(wanted) & set(found), found, wanted), strict=True):
            counter.update(label for label, _, _ in spans)
    return counts


def span_f1(right: float, predicted: float, gold: float) -> dict[str, float]:
    return {
        "f1": 200 * right / max(predicted + gold, 1),
        "precision": 100 * right / max(predicted, 1),
        "recall": 100 * right / max(gold, 1),
    }


@torch.no_grad()
def predict_all(tagger: Tagger, queries: Sequence[Query]) -> list[list[Argument]]:
    found: dict[int, list[Argument]] = {}
    device = next(tagger.parameters()).device
    for rows, spans in map_rows(queries, lambda rows: tagger.predict([queries[r] for r in rows]), device, "Tagging"):
        found.update(zip(rows, spans, strict=True))
    return [found[row] for row in range(len(queries))]


_WORD = re.compile(r"-[LR][RSC]B-|``|''|n't|'\w+|\w+?(?=n't)|\w+(?:[.,]\d+)*|\S")
"""Close to the web treebank's words: hyphens and clitics stand alone."""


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
    predicted = predict_all(tagger, [query for _, query in asked])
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
    agrees = np.array([example.role == canonical_role(raw) for example, raw in labelled])
    bootstrap = Bootstrap(units_of(corpus.examples), DEFAULT_SEED, by_name=True)
    low, high = share_interval(agrees, bootstrap)
    warnings += size_warnings(bootstrap.count, unit_noun(corpus.examples))
    result = Tagging(
        agreement=100 * agrees.mean(),
        interval=(100 * low, 100 * high),
        warnings=caveats(warnings),
        settings={"model": describe_plain(tagger.plain), "data": corpus.describe(), "versions": versions()},
        tables={
            "main": tabulate({"role": r, "n": n, "share": 100 * n / len(labelled)} for r, n in roles.most_common()),
            "confusion": tabulate({"own": given, "tagger": found, "n": n} for (given, found), n in pairs.items()),
            "labels": tabulate({"id": e.id, "sentence_id": e.sentence_id, "label": raw} for e, raw in labelled),
        },
    )
    if out is not None:
        result.save(out if Path(out).suffix.lower() == ".csv" else Path(out, TABLE_NAME))
    return result
