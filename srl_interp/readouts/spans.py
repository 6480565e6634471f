"""Linear start and end heads, and decoding the best span from their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.models.model import Model, States
from srl_interp.support.errors import ModelError

from .heads import head_path, load_tensors
from .metrics import score_span

SPAN_HEAD = "span-head"
LogProbs = Float[Tensor, "*batch position 2"]


def best_spans(scores: LogProbs) -> Int[Tensor, "*batch 2"]:
    """The pair with the highest start + end score among those with start ≤ end."""
    start, end = scores.unbind(-1)
    # MPS has no cummax, and these are few numbers.
    best_start, where = (part.to(scores.device) for part in (start.cpu() if start.is_mps else start).cummax(-1))
    last = (best_start + end).argmax(-1, keepdim=True)
    return torch.cat([where.gather(-1, last), last], -1)


def sentence_log_probs(logits: LogProbs, batch: Batch) -> LogProbs:
    return logits.masked_fill(~batch.sentence[..., None], -torch.inf).log_softmax(-2)


def gold_log_prob(log_probs: LogProbs, batch: Batch) -> Float[Tensor, "*batch"]:
    index = batch.gold[:, None].expand(*log_probs.shape[:-2], 1, 2)
    return log_probs.gather(-2, index).sum((-2, -1))


@dataclass(frozen=True)
class Scores:
    """A row for each seed's head and a column for each question. Spans count sentence tokens; F1 is in points."""

    f1: Float[np.ndarray, "seed question"]
    exact: Float[np.ndarray, "seed question"]
    log_prob: Float[np.ndarray, "seed question"]
    first: Int[np.ndarray, "seed question"]
    last: Int[np.ndarray, "seed question"]

    @classmethod
    def join(cls, parts: Sequence["Scores"], axis: int = 1) -> "Scores":
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts], axis) for f in fields(cls)))

    def take(self, columns: np.ndarray) -> "Scores":
        return Scores(*(values[:, columns] for values in vars(self).values()))

    @classmethod
    def gather(cls, batches: Sequence[tuple[list[int], "Scores"]]) -> "Scores":
        """Put the batches of a sorted pass back in the questions' order."""
        order = np.argsort(np.concatenate([rows for rows, _ in batches]))
        return cls.join([scores for _, scores in batches]).take(order)


def score_batch(log_probs: Float[Tensor, "seed batch position 2"], batch: Batch, metric: str) -> Scores:
    starts = np.array([item.start for item in batch.items])
    spans = best_spans(log_probs).cpu().numpy() - starts[:, None]
    pairs = np.array(
        [
            [score_span(item, item.characters(*span), metric) for item, span in zip(batch.items, row, strict=True)]
            for row in spans.tolist()
        ]
    )
    log_prob = gold_log_prob(log_probs, batch).cpu().double().numpy()
    return Scores(pairs[..., 0], pairs[..., 1], log_prob, spans[..., 0], spans[..., 1])


@dataclass(frozen=True)
class SpanReadout:
    """Heads for each seed and each of `roles`; with no roles, one head answers every question.

    Standardisation is folded into the weights. There is no bias, since a softmax over positions cancels it.
    """

    weight: Float[Tensor, "seed role width 2"]
    roles: tuple[str, ...] = ()

    def log_probs(self, states: States, batch: Batch) -> Float[Tensor, "seed batch position 2"]:
        heads = [self.roles.index(item.example.role) if self.roles else 0 for item in batch.items]
        logits = torch.einsum("bpw,sbwk->sbpk", states, self.weight.to(states)[:, heads])
        return sentence_log_probs(logits, batch)

    def score(self, states: States, batch: Batch, metric: str) -> Scores:
        return score_batch(self.log_probs(states, batch), batch, metric)


def has_span_head(model: Model) -> bool:
    return model.folder is not None and head_path(model.folder, SPAN_HEAD).is_file()


def find_span_head(model: Model) -> SpanReadout:
    if model.folder is None or not has_span_head(model):
        raise ModelError(f"{model.name} has no span head of its own. Pass the folder that finetune wrote.")
    return SpanReadout(
        load_tensors(head_path(model.folder, SPAN_HEAD), SPAN_HEAD)[0]["weight"].T[None, None].contiguous()
    )
