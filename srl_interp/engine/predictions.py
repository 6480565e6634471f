"""A model's own log-probabilities of chosen tokens. Logits are computed only at the positions that are asked about."""

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.models.model import Model, States

from .batching import Batch
from .encoding import Input

_LOGITS_AT_ONCE = {"cpu": 1 << 23}


def count_predicted(item: Input) -> int:
    """How many tokens' probabilities the example asks for."""
    return len(item.predicts[0]) if item.predicts else 0


def predicted_log_probs(
    model: Model,
    final: States,
    batch: Batch,
    classes: Bool[Tensor, "kind vocabulary"] | None = None,
    *,
    raw: bool = False,
) -> Float[Tensor, "batch wanted"]:
    """The log-probability of each token in each example's `predicts`, padded with zeros.

    A token numbered −1 − k stands for all the tokens of the kth of `classes`. With `raw`, a decoder's logits are given.
    """
    counts = [count_predicted(item) for item in batch.items]

    def places() -> np.ndarray:
        asked = (np.concatenate([i.predicts[part] for i in batch.items if i.predicts]) for part in (0, 1))
        return np.stack([np.repeat(range(len(counts)), counts), np.concatenate([*map(np.arange, counts)]), *asked])

    row, slot, position, token = batch.placed("predicted", places)
    size = max(1, _LOGITS_AT_ONCE.get(final.device.type, 1 << 28) // model.hooked.cfg.d_vocab)
    parts = []
    for states, wanted in zip(final[row, position].split(size), token.split(size), strict=True):
        if raw:
            parts.append(model.token_logits(states, wanted))
            continue
        logits = model.unembed(states.to(model.dtype)).to(final.dtype)
        chosen = logits.gather(1, wanted.clamp(min=0)[:, None])[:, 0]
        if classes is not None:
            together = logits.masked_fill(~classes[(-1 - wanted).clamp(min=0)], -torch.inf).logsumexp(1)
            chosen = chosen.where(wanted >= 0, together)
        parts.append(chosen - logits.logsumexp(1))
    values = batch.watched(torch.cat(parts), model.n_layers)
    return final.new_zeros(len(counts), max(counts)).index_put((row, slot), values)


def _is_balanced(item: Input) -> bool:
    """Whether it only compares tokens at one position, so that the softmax's denominator cancels."""
    return bool(item.predicts and len(set(item.predicts[0])) == 1 and np.sum(item.signs) == 0)


def summed_log_probs(model: Model, final: States, batch: Batch, hooked: bool = True) -> Float[Tensor, " batch"]:
    """The sum of each input's log-probabilities, each times its sign. `hooked` says that a user's hooks must fire."""
    raw = not hooked and model.causal and model.has_language_head and all(map(_is_balanced, batch.items))
    values = predicted_log_probs(model, final, batch, raw=raw)

    def signs() -> np.ndarray:
        padded = np.zeros(values.shape, np.float32)
        for row, item in zip(padded, batch.items, strict=True):
            row[: count_predicted(item)] = item.signs
        return padded

    return (values * batch.placed("signs", signs)).sum(1)
