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
from srl_interp.engine.runner import gather
from srl_interp.models.plain import Plain
from srl_interp.options.choices import Regime
from srl_interp.readouts.base import Scores
from srl_interp.readouts.fitting import draw_weights
from srl_interp.readouts.linear import SPAN_HEAD
from srl_interp.readouts.spans import LogProbs, gold_log_prob, sentence_log_probs, span_evidence, span_scores
from srl_interp.readouts.tensor_files import save_tensors, tensor_path

from .tasks import Rows, Task, bucketed_batches, evaluation_batches

REGIMES: dict[Regime, str] = {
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
        self.head = torch.nn.Parameter(draw_weights(len(row), seed))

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
            states = self.backbone(**self.plain.tokenizer.inputs(batch.tokens, batch.mask), use_cache=False)[0]
        return sentence_log_probs((states @ self.head.T).float(), batch), batch

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        return bucketed_batches([len(item) for item in self.items], size, seed, epoch)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        return -gold_log_prob(*self._log_probs([self.items[row] for row in rows])).sum() / 2

    def score(self, items: Sequence[Encoded]) -> Scores:
        """The span readout's scores on these questions."""
        batches = []
        for rows in evaluation_batches([len(item) for item in items]):
            log_probs, batch = self._log_probs([items[row] for row in rows])
            batches.append((rows.tolist(), [span_evidence(log_probs[None], batch)]))
        return span_scores(gather(batches)[0], items, self.metric)

    def held_out(self) -> Sequence[Rows]:
        return evaluation_batches([len(item) for item in self.held])

    def measure(self, rows: Rows) -> Sequence[float]:
        scores = self.score([self.held[row] for row in rows])
        return scores["f1"].sum(), scores["log_prob"].sum(), len(rows)

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        f1, log_prob, count = totals
        return {"score": f1 / count, "f1": f1 / count, "log_prob": log_prob / count}

    @torch.no_grad()
    def export(self, folder: Path) -> None:
        if self.separator is not None:
            self.backbone.get_input_embeddings().weight[self.plain.tokenizer.separator] = self.separator
        self.plain.save(folder)
        save_tensors(tensor_path(folder, SPAN_HEAD), SPAN_HEAD, {"weight": self.head}, {"regime": self.regime})
