"""The objective of `finetune`: a backbone and one linear span head, trained on questions in one of five regimes.

The edits that are made to a model's weights before it is trained are here too.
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
from srl_interp.probes.spans import (
    SPAN_HEAD,
    LogProbs,
    draw_weights,
    gold_log_prob,
    sentence_log_probs,
    span_evidence,
    span_scores,
)
from srl_interp.protocol import Regime
from srl_interp.training.loop import Objective, Rows, State, bucketed_batches, evaluation_batches

EmbeddingTable = Float[Tensor, "vocabulary width"]

REGIMES: dict[Regime, str] = {
    "full": "everything",
    "frozen": "the token embeddings",
    "random": "the token embeddings of an untrained model",
    "sep-only": "the separator's embedding",
    "head": "nothing else",
}
"""What each regime trains, besides the span head."""


class SpanObjective(Objective):
    """Find the first and the last token of each question's answer. A row is an index into `items`, or into `held`.

    The backbone's embedding table is never trained itself. The rows that a regime trains are parameters of their own,
    which a hook puts in place of the table's, and which `export` writes into it.
    """

    def __init__(
        self,
        plain: Plain,
        regime: Regime,
        items: Sequence[Question],
        held: Sequence[Question],
        *,
        metric: str,
        seed: int,
    ) -> None:
        super().__init__()
        self.plain = plain
        self.regime = regime
        self.items = items
        self.held = held
        self.metric = metric

        self.backbone = plain.module.base_model.requires_grad_(regime == "full")
        self.table.requires_grad_(False)

        self.embeddings: ReachedRows | None = None
        if regime in ("full", "frozen", "random"):
            reached = np.unique(np.concatenate([item.ids for item in items]))
            self.embeddings = ReachedRows(self.backbone.get_input_embeddings(), torch.from_numpy(reached).long())

        # As a parameter of its own, this row is trained while weight decay cannot reach the others.
        self.separator: torch.nn.Parameter | None = None
        if regime == "sep-only":
            self.separator = torch.nn.Parameter(self.table[plain.tokenizer.separator].detach().clone())

        self.head = torch.nn.Parameter(draw_weights(self.table.shape[1], seed))

    @property
    def table(self) -> EmbeddingTable:
        """The token embeddings as they were at the start."""
        table: Tensor = self.backbone.get_input_embeddings().weight
        return table

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.regime == "head":
            self.backbone.eval()  # a probe reads the model as it is, without dropout
        return self

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        return bucketed_batches([len(item) for item in self.items], size, seed, epoch)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        log_probs, batch = self._log_probs([self.items[row] for row in rows])
        return -gold_log_prob(log_probs, batch).sum() / 2  # the mean of the answer's two ends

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

    def score(self, items: Sequence[Question]) -> Scores:
        """The span head's scores on these questions."""
        batches = []
        for rows in evaluation_batches([len(item) for item in items]):
            log_probs, batch = self._log_probs([items[row] for row in rows])
            batches.append((rows.tolist(), [span_evidence(log_probs[None], batch)]))
        return span_scores(gather(batches)[0], items, self.metric)

    def migrate_state(self, tensors: State) -> State:
        """A stopped run's state with entries for the reached rows. Up to version 0.3 the whole table was stored."""
        if self.embeddings is None:
            return tensors

        table_name = next(name for name, weight in self.named_parameters() if weight is self.table)
        state = dict(tensors)
        for key, stored in tensors.items():
            kind, _, name = key.partition("/")
            if name == table_name:
                rows, decay = self.embeddings.from_whole_table(self.table, kind, stored)
                state[f"{kind}/embeddings.rows"] = rows
                state[f"{kind}/embeddings.decay"] = decay
        return state

    def _log_probs(self, items: Sequence[Question]) -> tuple[LogProbs, Batch]:
        tokenizer = self.plain.tokenizer
        batch = Batch.of(items, tokenizer.padding, self.device)

        with self.backbone.get_input_embeddings().register_forward_hook(self._use_trained_rows):
            states = self.backbone(**tokenizer.inputs(batch.tokens, batch.mask), use_cache=False)[0]

        logits = (states @ self.head.T).float()
        return sentence_log_probs(logits, batch), batch

    def _use_trained_rows(self, embedding: Any, inputs: tuple[Tensor, ...], embedded: Tensor) -> Tensor:
        """A forward hook for the backbone's embedding."""
        tokens = inputs[0]
        if self.embeddings is not None:
            return self.embeddings.substitute(embedding, tokens, embedded)
        if self.separator is not None:
            is_separator = tokens == self.plain.tokenizer.separator
            return torch.where(is_separator[..., None], _scaled_as(embedding, self.separator), embedded)
        return embedded


class ReachedRows(torch.nn.Module):
    """The rows of an embedding table that the training data reach. Training them gives the weights of the whole table.

    Any other row never has a gradient, so all that AdamW would do to it is weight decay. `decay` is one number whose
    gradient is zero too, so it shrinks as those rows would, and they are multiplied by it when they are read.

    Attributes:
        tokens: The token of each of `rows`.
        slots: Each token's index in `rows`, or -1 if it is not reached.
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

    def substitute(
        self, embedding: Any, tokens: Int[Tensor, "*batch"], embedded: Float[Tensor, "*batch width"]
    ) -> Float[Tensor, "*batch width"]:
        """The tokens' trained embeddings, given those of the table, which is left as it was at the start."""
        slots = self.slots[tokens]
        trained = _scaled_as(embedding, torch.nn.functional.embedding(slots.clamp(min=0), self.rows))
        decay = self.decay.detach() + 0 * self.decay  # AdamW skips a parameter unless it has a gradient, even of zero
        is_reached = slots >= 0
        return torch.where(is_reached[..., None], trained, embedded * decay)

    @contextmanager
    def written_into(self, table: EmbeddingTable) -> Iterator[None]:
        """Give the table its trained values for a while, so that the model can be saved."""
        start = table.data
        table.data = (start * self.decay.data).index_copy_(0, self.tokens, self.rows.data)
        try:
            yield
        finally:
            table.data = start

    def from_whole_table(self, start: EmbeddingTable, kind: str, stored: Tensor) -> tuple[Tensor, Tensor]:
        """A state's entries of one kind for `rows` and `decay`, from its entry for a whole table."""
        if kind == "step":
            return stored, stored.clone()

        unreached = (self.slots < 0).cpu()
        if kind in ("weights", "best") and unreached.any():
            decay = stored[unreached].double().norm() / start.cpu()[unreached].double().norm()
        else:  # AdamW's moments of a parameter whose gradient is always zero
            decay = torch.zeros(())
        return stored[self.tokens.cpu()], decay.float().nan_to_num().reshape(1)


def _scaled_as(embedding: Any, rows: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch width"]:
    """Rows of the table as the embedding gives them out. Gemma's multiplies them by a constant."""
    scale = getattr(embedding, "embed_scale", None)
    return rows if scale is None else rows * scale


@torch.no_grad()
def silence_neurons(module: Any, neurons: Mapping[int, Sequence[int]]) -> None:
    """Zero the weights into and out of some neurons, given by block.

    They then stay zero in training with no mask: the output weights see a zero activation, the input weights see a
    zero output weight, and so neither ever gets a gradient.
    """
    for number, indices in neurons.items():
        paths = paths_of(module)
        block = blocks_of(module)[number]
        silenced = list(indices)

        _weight_by_output(block.get_submodule(paths.mlp_out))[:, silenced] = 0
        for path in (paths.mlp_in, paths.mlp_gate):
            if not path:
                continue
            projection = block.get_submodule(path)
            _weight_by_output(projection)[silenced] = 0
            if projection.bias is not None:
                projection.bias[silenced] = 0


def _weight_by_output(projection: Any) -> Float[Tensor, "output input"]:
    """A view of the weight with a row for each output. GPT-2's Conv1D keeps it transposed."""
    weight: Tensor = projection.weight
    return weight if isinstance(projection, torch.nn.Linear) else weight.T


@torch.no_grad()
def add_markers(plain: Plain, models: Sequence[str]) -> list[int]:
    """Add tokens just past the tokenizer's, and give their ids. Each starts with the embedding of one of `models`."""
    first = len(plain.tokenizer)
    vocabulary = first + len(models)
    if vocabulary > plain.module.config.vocab_size:
        with quiet_transformers(), seeded(0):
            plain.module.resize_token_embeddings(vocabulary, mean_resizing=False)

    table = plain.module.get_input_embeddings().weight
    for marker, ids in enumerate(plain.tokenizer.encode_ids(models), first):
        table[marker] = table[ids].mean(0)
    return list(range(first, vocabulary))
