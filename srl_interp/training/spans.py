"""Edits to the weights of a plain model, before it is trained.

Training an embedding table by the few rows that the training data can reach.

Fine-tuning a backbone and one span head on questions, in the paper's five regimes.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import Question
from srl_interp.engine.runner import gather
from srl_interp.models.plain import Plain, quiet_transformers
from srl_interp.models.torch_state import seeded
from srl_interp.models.weights import blocks_of, paths_of, save_tensors, tensor_path
from srl_interp.probes.base import Scores
from srl_interp.probes.linear import SPAN_HEAD, draw_weights
from srl_interp.probes.spans import LogProbs, gold_log_prob, sentence_log_probs, span_evidence, span_scores
from srl_interp.protocol import Regime
from srl_interp.training.loop import Rows, Task, bucketed_batches, evaluation_batches


@torch.no_grad()
def silence_neurons(module: Any, neurons: Mapping[int, Sequence[int]]) -> None:
    """Zero the neurons' weights on both sides.

    They then stay zero in training with no mask: the output weights see a zero activation, the input weights see a
    zero output weight, and so neither ever gets a gradient.
    """
    for block, indices in neurons.items():
        paths = paths_of(module)
        named = filter(None, (paths.mlp_out, paths.mlp_in, paths.mlp_gate))
        out, *inputs = (blocks_of(module)[block].get_submodule(path) for path in named)
        linear = isinstance(out, torch.nn.Linear)  # GPT-2's Conv1D keeps its weight transposed
        for into in inputs:
            (into.weight if linear else into.weight.T)[list(indices)] = 0
            if into.bias is not None:
                into.bias[list(indices)] = 0
        (out.weight.T if linear else out.weight)[list(indices)] = 0


@torch.no_grad()
def add_markers(plain: Plain, models: Sequence[str]) -> list[int]:
    """New tokens just past the tokenizer's, each starting as a copy of the embedding of one of `models`."""
    first = len(plain.tokenizer)
    if first + len(models) > plain.module.config.vocab_size:
        with quiet_transformers(), seeded(0):
            plain.module.resize_token_embeddings(first + len(models), mean_resizing=False)
    table = plain.module.get_input_embeddings().weight
    for marker, ids in enumerate(plain.tokenizer.encode_ids(models), first):
        table[marker] = table[ids].mean(0)
    return list(range(first, first + len(models)))


Table = Float[Tensor, "vocabulary width"]


class ReachedRows(torch.nn.Module):
    """The rows of some tokens, which stand in for a whole table under AdamW and give the same weights.

    Any other row never has a gradient, so all that AdamW would do to it is weight decay. `decay` is one number whose
    gradient is zero too, so it shrinks as those rows would, and they are multiplied by it when they are read.
    """

    tokens: Int[Tensor, " row"]
    slots: Int[Tensor, " vocabulary"]

    def __init__(self, embedding: Any, tokens: Int[Tensor, " row"]) -> None:
        super().__init__()
        table = embedding.weight
        if embedding.padding_idx is not None:  # torch gives that row no gradient, wherever it occurs
            tokens = tokens[tokens != embedding.padding_idx]
        slots = torch.full((len(table),), -1, device=table.device)
        slots[tokens] = torch.arange(len(tokens), device=table.device)
        self.register_buffer("tokens", tokens.to(table.device), persistent=False)
        self.register_buffer("slots", slots, persistent=False)
        self.rows = torch.nn.Parameter(table.detach()[tokens])
        self.decay = torch.nn.Parameter(table.new_ones(1))

    def substitute(self, embedding: Any, inputs: tuple[Tensor, ...], embedded: Tensor) -> Tensor:
        """A forward hook for the embedding, whose own table is left as it was at the start."""
        slots = self.slots[inputs[0]]
        trained = scaled_as(embedding, torch.nn.functional.embedding(slots.clamp(min=0), self.rows))
        decay = self.decay.detach() + 0 * self.decay  # AdamW skips a parameter unless it has a gradient, even of zero
        return torch.where((slots >= 0)[..., None], trained, embedded * decay)

    @contextmanager
    def written_into(self, table: Table) -> Iterator[None]:
        """Give the table its trained values for a while, so that the model can be saved."""
        start = table.data
        table.data = (start * self.decay.data).index_copy_(0, self.tokens, self.rows.data)
        try:
            yield
        finally:
            table.data = start

    def from_whole_table(self, start: Table, kind: str, stored: Tensor) -> Mapping[str, Tensor]:
        """The entries of a run's state for these parameters, from the entry of a run that trained the whole table."""
        if kind == "step":
            return {"rows": stored, "decay": stored.clone()}
        unreached = (self.slots < 0).cpu()
        if kind in ("weights", "best") and unreached.any():
            decay = stored[unreached].double().norm() / start.cpu()[unreached].double().norm()
        else:
            decay = torch.zeros(())
        return {"rows": stored[self.tokens.cpu()], "decay": decay.float().nan_to_num().reshape(1)}


def scaled_as(embedding: Any, rows: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch width"]:
    """Rows of the table as the embedding gives them out. Gemma's multiplies them by a constant."""
    scale = getattr(embedding, "embed_scale", None)
    return rows if scale is None else rows * scale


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
        self, plain: Plain, regime: str, train: Sequence[Question], held: Sequence[Question], metric: str, seed: int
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

    def _log_probs(self, items: Sequence[Question]) -> tuple[LogProbs, Batch]:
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

    def score(self, items: Sequence[Question]) -> Scores:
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
