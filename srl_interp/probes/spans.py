"""What every probe of spans shares: decoding the best span from start and end scores, and measuring it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.inputs import Question
from srl_interp.engine.runner import Evidence
from srl_interp.models.model import States
from srl_interp.probes.base import Fitting, Probe, Scores
from srl_interp.probes.baselines import score_floors, score_spans, whole_words
from srl_interp.results.wording import F1, LOG_PROB, MARGIN, UNRELATED

LogProbs = Float[Tensor, "*batch position 2"]


@dataclass(frozen=True)
class SpanProbe(Probe):
    """A probe that answers a question with a span of the sentence. A subclass says how tokens are scored.

    Attributes:
        weights: What was fitted, by name.
        roles: The roles that have weights of their own. With none, all questions share them.
        metric: What F1 counts.
    """

    shown = F1
    judged = LOG_PROB
    also = ("exact_match",)
    reads = "sentence"

    weights: Mapping[str, Tensor]
    roles: tuple[str, ...] = ()
    metric: str = "words"

    @abstractmethod
    def logits(self, states: States, batch: Batch) -> Float[Tensor, "seed batch position 2"]:
        """Each token's score as the span's start and as its end."""

    def log_probs(self, states: States, batch: Batch) -> Float[Tensor, "seed batch position 2"]:
        """Each sentence token's log-probability of being the span's start, and its end."""
        return sentence_log_probs(self.logits(states, batch), batch)

    def state(self) -> Arrays:
        return {name: weight.cpu().numpy() for name, weight in self.weights.items()}

    @classmethod
    def restore(cls, state: Arrays, fitting: Fitting) -> Self:
        return cls.fitted({name: torch.from_numpy(values) for name, values in state.items()}, fitting)

    @classmethod
    def fitted(cls, weights: Mapping[str, Tensor], fitting: Fitting) -> Self:
        """The probe with these weights, on the model's device."""
        placed = {name: weight.to(fitting.model.device) for name, weight in weights.items()}
        return cls(placed, fitting.roles, fitting.protocol.metric)

    def key(self) -> Any:
        return [*super().key(), self.roles]

    def evidence(self, states: States, batch: Batch) -> Evidence:
        log_probs = self.log_probs(states, batch)
        return {
            **span_evidence(log_probs, batch),
            MARGIN.name: margin(log_probs, batch),
            UNRELATED: unrelated_contrast(log_probs, batch),
        }

    def score(self, evidence: Arrays, items: Sequence[Question]) -> Scores:
        return span_scores(evidence, items, self.metric)

    def floors(self, train: Sequence[Question], scored: Sequence[Question]) -> dict[str, np.ndarray]:
        return score_floors(train, scored, self.metric)

    @classmethod
    def answers(cls, items: Sequence[Question], scores: Scores) -> list[str]:
        return span_texts(items, scores)


def role_numbers(roles: tuple[str, ...], batch: Batch) -> Int[Tensor, " batch"]:
    """Which role's weights answer each question. With no roles, all questions share the first."""
    return batch.numbered(roles, lambda item: roles.index(item.role) if roles else 0)


def best_spans(scores: LogProbs) -> Int[Tensor, "*batch 2"]:
    """The pair with the highest start + end score among those with start ≤ end."""
    start, end = scores.unbind(-1)
    if start.is_mps:  # MPS has no cummax, and these are few numbers
        start = start.cpu()
    best_so_far = start.cummax(-1)

    last = (best_so_far.values.to(scores.device) + end).argmax(-1, keepdim=True)
    first = best_so_far.indices.to(scores.device).gather(-1, last)
    return torch.cat([first, last], -1)


def sentence_log_probs(logits: LogProbs, batch: Batch) -> LogProbs:
    """A log-softmax over each sentence's tokens, so that the question and the padding can be no answer."""
    return logits.masked_fill(~batch.sentence[..., None], -torch.inf).log_softmax(-2)


def gold_log_prob(log_probs: LogProbs, batch: Batch) -> Float[Tensor, "*batch"]:
    """The log-probability of the gold span's start, plus that of its end."""
    index = batch.gold[:, None].expand(*log_probs.shape[:-2], 1, 2)
    return log_probs.gather(-2, index).sum((-2, -1))


def span_evidence(log_probs: Float[Tensor, "seed batch position 2"], batch: Batch) -> Evidence:
    """The gold span's log-probability, and the best span's first and last token, counted within the sentence."""
    first, last = (best_spans(log_probs.detach()) - batch.starts[:, None]).unbind(-1)
    return {"log_prob": gold_log_prob(log_probs, batch), "first": first, "last": last}


def margin(log_probs: Float[Tensor, "seed batch position 2"], batch: Batch) -> Float[Tensor, "seed batch"]:
    """The gold span's log-probability less that of the likeliest of its `foils`. It is zero if there are none."""

    def places() -> np.ndarray:
        foils = [getattr(item, "foils", ()) or (item.gold,) for item in batch.items]
        most = max(len(own) for own in foils)
        # A question with fewer foils repeats its first, which cannot change which is the likeliest.
        filled = [list(own) + [own[0]] * (most - len(own)) for own in foils]
        starts = np.array([item.start for item in batch.items])
        return np.array(filled, np.int64) + starts[:, None, None]

    index = batch.placed("foils", places).expand(len(log_probs), -1, -1, -1)
    likeliest_foil = log_probs.gather(-2, index).sum(-1).amax(-1)
    return gold_log_prob(log_probs, batch) - likeliest_foil


def unrelated_contrast(log_probs: Float[Tensor, "seed batch position 2"], batch: Batch) -> Float[Tensor, "seed batch"]:
    """Finding a participant at all, whichever role it has. It is zero for a question with no rival phrase.

    It is the mean log-probability of the gold span and the rival's, less that of the sentence's other tokens.
    """

    def weights() -> np.ndarray:
        found = np.zeros((*batch.tokens.shape, 2), np.float32)
        for row, item in enumerate(batch.items):
            rival = getattr(item, "rival", None)
            if rival:
                sentence = found[row, item.start : item.start + item.size]
                sentence[:] = -1 / max(1, item.size - 2)
                for edge, places in enumerate(zip(item.gold, rival, strict=True)):
                    sentence[list(places), edge] = 0.5
        return found

    finite = log_probs.masked_fill(~batch.sentence[..., None], 0)
    return (batch.placed("unrelated", weights) * finite).sum((-2, -1))


def span_scores(evidence: Arrays, items: Sequence[Question], metric: str) -> Scores:
    """Add F1 and exact match, in points, to the evidence."""
    f1 = score_spans(items, evidence["first"], evidence["last"], metric)
    return {**evidence, "f1": f1, "exact_match": 100.0 * (f1 == 100)}


def span_texts(items: Sequence[Question], scores: Scores) -> list[str]:
    """The first seed's best spans, as whole words."""
    spans = zip(items, scores["first"][0], scores["last"][0], strict=True)
    return [whole_words(item.sentence, item.characters(first, last)) for item, first, last in spans]
