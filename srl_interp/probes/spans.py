"""Probes that answer with a span: what they all share, and the linear ones.

A span probe scores each token as the answer's start and as its end. A linear one has one set of weights for all roles,
one for each, or those that a model was fine-tuned with. They are fitted on stored states, either to convergence or by
the AdamW schedule of Griffiths and Musolesi.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.inputs import Question
from srl_interp.engine.runner import Evidence
from srl_interp.errors import ModelError, OptionError
from srl_interp.models.model import Model, States
from srl_interp.models.weights import load_tensors, tensor_path
from srl_interp.probes.base import Fitting, Probe, Scores, SentenceStates, Traits
from srl_interp.probes.baselines import score_baselines, score_spans, whole_words
from srl_interp.protocol import seed_series
from srl_interp.results.wording import F1, LOG_PROB, MARGIN, UNRELATED
from srl_interp.support.values import derive_seed, generator

# Decoding and measuring a span.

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
        return score_baselines(train, scored, self.metric)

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


# Linear probes.

PRIOR = 200.0
"""Precision of the Gaussian prior on a standardised weight. It weighs less as the questions grow in number.

On held-out QA-SRL training sentences, Pythia-70M's Agent probe did best from 100 to 300.
"""
MOST_STEPS = 500
"""The most steps of L-BFGS."""
LEARNING_RATE = 1e-3
PATIENCE = 8
"""AdamW stops after this many epochs without a better held-out loss."""

SPAN_HEAD = "span-head"
"""The kind of file in which `finetune` keeps its probe."""
Weights = Float[Tensor, "2 width"]
"""A row for a span's start, and one for its end."""


class LinearProbe(SpanProbe):
    """One start and one end direction, which answer every question.

    Its "weight" is [seed, role, width, 2], with the standardisation folded in. There is no bias, since a softmax over
    positions cancels it.
    """

    name = "single"

    def logits(self, states: States, batch: Batch) -> Float[Tensor, "seed batch position 2"]:
        weight = self.weights["weight"].to(states)[:, role_numbers(self.roles, batch)]
        return einsum(states, weight, "batch position width, seed batch width edge -> seed batch position edge")

    @classmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        """Roles go one at a time, so that only one role's states are ever in memory."""
        if fitting.protocol.fit == "converged" and fitting.protocol.seeds > 1:
            raise OptionError("A converged probe is the same for every seed. Use seeds=1, or fit='adamw'.")

        by_role = [_fit_role(fitting, role) for role in fitting.roles or (None,)]
        probes = {}
        for layer in fitting.layers:
            weight = torch.stack([weights[layer] for weights in by_role], 1)
            probes[layer] = cls.fitted({"weight": weight}, fitting)
        return probes


class PerRoleProbe(LinearProbe):
    """A start and an end direction for each role."""

    name = "per-role"
    traits = Traits(by_role=True)


class OwnProbe(LinearProbe):
    """The directions that `finetune` trained together with the model."""

    name = "own"
    traits = Traits(trained=True)

    @classmethod
    def load(cls, model: Model, metric: str = "words") -> Self:
        """Read the probe from the model's folder."""
        if model.folder is None or not has_own_head(model):
            raise ModelError(f"{model.name} has no span head of its own. Pass the folder that finetune wrote.")
        tensors, _ = load_tensors(tensor_path(model.folder, SPAN_HEAD), SPAN_HEAD)
        weight = rearrange(tensors["weight"], "edge width -> 1 1 width edge")
        return cls({"weight": weight.to(model.device)}, roles=(), metric=metric)

    @classmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        if list(fitting.layers) != [fitting.model.n_layers]:
            raise OptionError("A fine-tuned model's own head reads only the final layer. Fit another probe.")
        return {fitting.model.n_layers: cls.load(fitting.model, fitting.protocol.metric)}


def has_own_head(model: Model) -> bool:
    """Whether the model came from `finetune`."""
    return model.folder is not None and tensor_path(model.folder, SPAN_HEAD).is_file()


def _fit_role(fitting: Fitting, role: str | None) -> dict[int, Float[Tensor, "seed width 2"]]:
    """The weights at each layer for one role's questions, or with None for all questions."""
    items = [item for item in fitting.items if role is None or item.role == role]
    label = f"Fitting {role or 'spans'}"

    if fitting.protocol.fit == "converged":
        states = fitting.read(items, label)
        return {layer: fit_converged(states.pop(layer))[None] for layer in fitting.layers}

    shuffled = [items[index] for index in generator("order", fitting.seed).permutation(len(items))]
    held_out = [item for item in fitting.held_out if role is None or item.role == role]
    states = fitting.read(shuffled, label)
    held_out_states = fitting.read(held_out or shuffled, label)
    seeds = seed_series(fitting.seed, fitting.protocol.seeds)
    return {layer: fit_adamw(states.pop(layer), held_out_states.pop(layer), seeds) for layer in fitting.layers}


def fit_converged(states: SentenceStates) -> Float[Tensor, "width 2"]:
    """Minimise the convex, regularised loss by L-BFGS, on the states' device. This standardises `states` in place."""
    _, scale = states.standardise()
    values = states.values
    basis = _whitening(states)
    whitened = values.new_zeros(2, len(basis))
    exact = torch.float32 if values.is_mps else torch.float64

    def loss() -> Tensor:
        """The loss, which also leaves its gradient in `whitened`."""
        weight = whitened @ basis
        log_probs = states.log_probs(weight @ values.T)
        errors = log_probs.exp() - states.gold
        whitened.grad = (errors @ values + PRIOR * weight) @ basis.T

        penalty = PRIOR / 2 * weight.square().sum(dtype=exact)
        return penalty - (log_probs * states.gold).sum(dtype=exact)

    optimizer = torch.optim.LBFGS(
        [whitened], max_iter=MOST_STEPS, history_size=12, tolerance_grad=2e-5, line_search_fn="strong_wolfe"
    )
    optimizer.step(loss)
    return (whitened @ basis / scale).T.float().contiguous()


def _whitening(states: SentenceStates) -> Float[Tensor, "width width"]:
    """Coordinates in which the loss is about equally curved everywhere, so that few steps reach its optimum."""
    sample = states.values[:: 1 + len(states.values) // 4096]
    curvature = (sample.T @ sample).cpu().double() / len(sample) * len(states.items) * 0.3

    identity = torch.eye(len(curvature), dtype=torch.float64)
    factor = torch.linalg.cholesky(curvature + (PRIOR + 1e-5 * curvature.trace()) * identity)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    return inverse.to(sample.dtype).to(sample.device)


def fit_adamw(
    train: SentenceStates,
    held_out: SentenceStates,
    seeds: Sequence[int],
    *,
    epochs: int = 30,
    batch_size: int = 32,
) -> Float[Tensor, "seed width 2"]:
    """A probe's weights for each seed, from the epoch with the least held-out loss.

    A batch is a run of neighbouring questions, so `train` should come shuffled. The seed sets the first weights and
    the order of the batches.
    """
    width = train.values.shape[1]
    count = len(train.items)
    weight = torch.stack([draw_weights(width, seed) for seed in seeds]).to(train.values)
    gradient = torch.zeros_like(weight)
    weight.grad = gradient
    optimizer = torch.optim.AdamW([weight], lr=LEARNING_RATE, weight_decay=0.01, fused=not weight.is_mps)

    # Each seed's early stopping is kept on the device, so that no epoch waits for it.
    best = weight.clone()
    least_loss = weight.new_full([len(seeds)], torch.inf)
    epochs_waited = weight.new_zeros(len(seeds))

    batch_starts = np.arange(0, count, batch_size)
    for epoch in range(epochs):
        orders = [generator("batches", seed, epoch).permutation(batch_starts).tolist() for seed in seeds]
        for start_by_seed in zip(*orders, strict=True):
            for index, low in enumerate(start_by_seed):
                _write_gradient(train, weight[index], low, min(low + batch_size, count), out=gradient[index])
            gradient /= torch.linalg.vector_norm(gradient, dim=(1, 2), keepdim=True).clamp(min=1)  # clips its norm
            optimizer.step()

        log_probs = held_out.log_probs(weight.to(held_out.values) @ held_out.values.T)
        loss = -(log_probs * held_out.gold).sum((1, 2)).to(least_loss)
        improved = (loss < least_loss) & (epochs_waited < PATIENCE)
        best = torch.where(improved[:, None, None], weight, best)
        least_loss = torch.where(improved, loss, least_loss)
        epochs_waited = (epochs_waited + 1).masked_fill(improved, 0)

        if epoch in (11, 19) and (epochs_waited >= PATIENCE).all():  # asking waits for the device, so it is done seldom
            break

    return rearrange(best, "seed edge width -> seed width edge").float().contiguous()


def _write_gradient(states: SentenceStates, weight: Weights, low: int, high: int, out: Weights) -> None:
    """The gradient of the mean loss over the starts and ends of the questions from `low` up to `high`."""
    tokens = slice(states.edges[low], states.edges[high])
    values = states.values[tokens]
    errors = states.log_probs(weight @ values.T, low, high).exp_() - states.gold[:, tokens]
    torch.div(errors @ values, 2 * (high - low), out=out)


def draw_weights(width: int, seed: int) -> Weights:
    """A span head's first weights, spread as a linear layer's are."""
    draw = torch.rand(2, width, generator=torch.Generator().manual_seed(derive_seed("head", seed)))
    return (2 * draw - 1) / width**0.5
