"""Reading where attention heads attend, and the values that they gather."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from jaxtyping import Float
from torch import Tensor

from srl_interp.hooks.overwriting import overwrite_site
from srl_interp.models.model import Hook, Model

from .batching import Batch

Attention = tuple[Float[Tensor, "batch head query key"], Float[Tensor, "batch head key part"]]


def read_attention(
    model: Model, batch: Batch, blocks: Sequence[int], edits: Sequence[Hook] = ()
) -> dict[int, Attention]:
    """Each block's pattern and values. Values that several heads share are given to each."""
    store: dict[str, Tensor] = {}

    def keep(name: str, value: Tensor, hook: Any) -> None:
        store[name] = value.detach().float()

    names = {block: model.backend.attention_names(block) for block in blocks}
    reads: list[Hook] = [(name, partial(keep, name)) for pair in names.values() for name in pair]
    hooks = [*edits, *reads]
    with model.backend.showing_patterns():
        batch.watched(model.run(batch.tokens, batch.mask, hooks=hooks, layer=max(blocks) + 1), max(blocks) + 1)
    found = {}
    for block, (pattern, values) in names.items():
        by_head = store[values].reshape(*batch.tokens.shape, -1, model.hooked.cfg.d_head).transpose(1, 2)
        found[block] = store[pattern], by_head.repeat_interleave(model.n_heads // by_head.shape[1], 1)
    return found


def value_biases(model: Model, batch: Batch, blocks: Sequence[int]) -> dict[int, Float[Tensor, "head part"]]:
    """What each head's value is for a stream of zeros: its own bias, with that of the norm before it."""
    emptied = [hook for block in blocks for hook in overwrite_site(model, "input", block)]
    return {block: values[0, :, 0] for block, (_, values) in read_attention(model, batch, blocks, emptied).items()}
