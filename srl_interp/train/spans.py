"""Fine-tuning a backbone and one span head on questions, in the paper's five regimes."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np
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

from .embeddings import ReachedRows, Table, scaled_as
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
        table = self.table.requires_grad_(False)
        tokens = torch.from_numpy(np.unique(np.concatenate([item.ids for item in train]))).long()
        trains_table = regime in ("full", "frozen", "random")
        self.embeddings = ReachedRows(self.backbone.get_input_embeddings(), tokens) if trains_table else None
        # As a parameter of its own, the row is trained while weight decay cannot reach the others.
        row = table[plain.tokenizer.separator].detach().clone()
        self.separator = torch.nn.Parameter(row) if regime == "sep-only" else None
        self.head = torch.nn.Parameter(draw_weights(len(row), seed))

    @property
    def table(self) -> Table:
        """The token embeddings as they were at the start."""
        table: Tensor = self.backbone.get_input_embeddings().weight
        return table

    def read_state(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        table_name = next(name for name, weight in self.named_parameters() if weight is self.table)
        state = dict(tensors)
        for key, stored in tensors.items():
            kind, _, name = key.partition("/")
            if name == table_name and self.embeddings is not None:
                for part, value in self.embeddings.from_whole_table(self.table, kind, stored).items():
                    state[f"{kind}/embeddings.{part}"] = value
        return state

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and self.regime != "head")  # a probe reads the model as it is, without dropout
        return self

    def _log_probs(self, items: Sequence[Encoded]) -> tuple[LogProbs, Batch]:
        batch = Batch.of(items, self.plain.tokenizer.padding, self.device)

        def substitute(embedding: Any, inputs: Any, embedded: Tensor) -> Tensor:
            if self.embeddings is not None:
                return self.embeddings.substitute(embedding, inputs, embedded)
            if self.separator is not None:
                is_separator = batch.tokens == self.plain.tokenizer.separator
                return torch.where(is_separator[..., None], scaled_as(embedding, self.separator), embedded)
            return embedded

        with self.backbone.get_input_embeddings().register_forward_hook(substitute):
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
            self.table[self.plain.tokenizer.separator] = self.separator
        with nullcontext() if self.embeddings is None else self.embeddings.written_into(self.table):
            self.plain.save(folder)
        save_tensors(tensor_path(folder, SPAN_HEAD), SPAN_HEAD, {"weight": self.head}, {"regime": self.regime})
