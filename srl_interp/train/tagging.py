"""Training the PropBank tagger."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.data.propbank.propositions import Argument, Framed, arguments_to_tags
from srl_interp.readouts.tagger import Query, Tagger, count_matches, span_f1

from .tasks import Rows, Task, bucketed_batches, evaluation_batches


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
