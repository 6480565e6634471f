"""Fine-tuning a backbone and one span head on questions, in the paper's five regimes."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.encoding import Encoded
from srl_interp.models.plain import Plain
from srl_interp.models.surgery import save_plain
from srl_interp.readouts.fitting import draw_head
from srl_interp.readouts.heads import head_path, save_tensors
from srl_interp.readouts.spans import SPAN_HEAD, LogProbs, Scores, gold_log_prob, score_batch, sentence_log_probs

from .tasks import Rows, Task, bucketed_batches, evaluation_batches

REGIMES = {
    "full": "everything",
    "frozen": "the token embeddings",
    "random": "the token embeddings of an untrained model",
    "sep-only": "the separator's embedding",
    "head": "nothing else",
}
"""What each trains, besides the span head."""


class SpanTask(Task):
    def __init__(
        self, plain: Plain, regime: str, train: Sequence[Encoded], held: Sequence[Encoded], metric: str, seed: int
    ) -> None:
        super().__init__()
        self.plain, self.regime, self.items, self.held, self.metric = plain, regime, train, held, metric
        self.backbone = plain.module.base_model.requires_grad_(regime == "full")
        embedding = self.backbone.get_input_embeddings().weight
        embedding.requires_grad_(regime in ("full", "frozen", "random"))
        # As a parameter of its own, the row is trained while weight decay cannot reach the others.
        row = embedding[plain.tokenizer.separator].detach().clone()
        self.separator = torch.nn.Parameter(row) if regime == "sep-only" else None
        self.head = torch.nn.Parameter(draw_head(len(row), seed))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and self.regime != "head")  # a probe reads the model as it is, without dropout
        return self

    def _log_probs(self, items: Sequence[Encoded]) -> tuple[LogProbs, Batch]:
        batch = Batch.of(items, self.plain.tokenizer.padding, self.device)

        def substitute(module: Any, inputs: Any, embedded: Tensor) -> Tensor:
            assert self.separator is not None
            return torch.where((batch.tokens == self.plain.tokenizer.separator)[..., None], self.separator, embedded)

        embedding = self.backbone.get_input_embeddings()
        with nullcontext() if self.separator is None else embedding.register_forward_hook(substitute):
            states = self.backbone(input_ids=batch.tokens, attention_mask=batch.mask.long(), use_cache=False)[0]
        return sentence_log_probs((states @ self.head.T).float(), batch), batch

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        return bucketed_batches([len(item) for item in self.items], size, seed, epoch)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        return -gold_log_prob(*self._log_probs([self.items[row] for row in rows])).sum() / 2

    def _score_rows(self, items: Sequence[Encoded], rows: Rows) -> Scores:
        log_probs, batch = self._log_probs([items[row] for row in rows])
        return score_batch(log_probs[None], batch, self.metric)

    def score(self, items: Sequence[Encoded]) -> Scores:
        batches = evaluation_batches([len(item) for item in items])
        return Scores.gather([(rows.tolist(), self._score_rows(items, rows)) for rows in batches])

    def held_out(self) -> Sequence[Rows]:
        return evaluation_batches([len(item) for item in self.held])

    def measure(self, rows: Rows) -> Sequence[float]:
        scores = self._score_rows(self.held, rows)
        return scores.f1.sum(), scores.log_prob.sum(), len(rows)

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        f1, log_prob, count = totals
        return {"score": f1 / count, "f1": f1 / count, "log_prob": log_prob / count}

    @torch.no_grad()
    def export(self, folder: Path) -> None:
        if self.separator is not None:
            self.backbone.get_input_embeddings().weight[self.plain.tokenizer.separator] = self.separator
        save_plain(self.plain, folder)
        save_tensors(head_path(folder, SPAN_HEAD), SPAN_HEAD, {"weight": self.head}, {"regime": self.regime})
