"""A model's own log-probabilities of chosen tokens. Logits are computed only at the positions that are asked about."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.models.model import Model, States

from .batching import Batch
from .encoding import Encoded

_LOGITS_AT_ONCE = {"cpu": 1 << 24}


def count_predicted(item: Encoded) -> int:
    """How many tokens' probabilities the example asks for."""
    return len(item.predicts[0]) if item.predicts else 0


def predicted_log_probs(model: Model, final: States, batch: Batch) -> Float[Tensor, "batch wanted"]:
    """The log-probability of each token in each example's `predicts`, padded with zeros."""
    counts = [count_predicted(item) for item in batch.items]
    positions, tokens = (np.concatenate([i.predicts[part] for i in batch.items if i.predicts]) for part in (0, 1))
    rows, slots = np.repeat(range(len(counts)), counts), np.concatenate([np.arange(count) for count in counts])
    row, slot, position, token = torch.from_numpy(np.stack([rows, slots, positions, tokens])).to(final.device)
    size = max(1, _LOGITS_AT_ONCE.get(final.device.type, 1 << 28) // model.hooked.cfg.d_vocab)
    parts = []
    for states, wanted in zip(final[row, position].split(size), token.split(size), strict=True):
        logits = model.unembed(states.to(model.dtype)).to(final.dtype)
        parts.append(-torch.nn.functional.cross_entropy(logits, wanted, reduction="none"))
    return final.new_zeros(len(counts), max(counts)).index_put((row, slot), torch.cat(parts))
