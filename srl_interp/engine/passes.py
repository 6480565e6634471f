"""Partial passes: stop at the layer read, and resume each edit at the first block that it changes."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from srl_interp.hooks.collection import collect
from srl_interp.models.model import Hook, Model, States
from srl_interp.support.errors import ModelError

from .batching import Batch, map_rows
from .edits import Edit
from .encoding import Encoded

T = TypeVar("T")


def map_batches(
    model: Model, items: Sequence[Encoded], work: Callable[[Batch], T], label: str, *, weight: int = 1
) -> Iterator[tuple[list[int], T]]:
    """Run `work` on batches, without gradients, and yield its values with the batches' row numbers."""

    @torch.no_grad()
    def run(rows: list[int]) -> T:
        return work(Batch.of([items[row] for row in rows], model.tokenizer.padding, model.device))

    return map_rows(items, run, model.device, label, weight=weight)


def checked(model: Model, state: States, layer: int) -> States:
    """The state in at least float32. A NaN must stop the run, since it would decode to a plausible span."""
    state = state.to(torch.promote_types(state.dtype, torch.float32))
    if not torch.isfinite(state.sum()):
        cure = "Load it with dtype='float32'." if model.dtype.itemsize < 4 else "Check its weights and your hooks."
        raise ModelError(f"{model.name} gave NaN or infinite values at layer {layer} in {model.dtype}. {cure}")
    return state


def read_layers(model: Model, batch: Batch, layers: Sequence[int], hooks: Sequence[Hook] = ()) -> dict[int, States]:
    """The states at several layers, from one pass that stops at the highest."""
    top = max(layers)
    after: dict[int, Tensor] = {}
    before: dict[int, Tensor] = {}
    readers = collect(model, "residual", [layer - 1 for layer in layers if 0 < layer < top], after)
    readers += collect(model, "input", [0] if top and 0 in layers else [], before)
    last = model.run(batch.tokens, batch.mask, hooks=[*hooks, *readers], layer=top)
    states = {**before, **{block + 1: state for block, state in after.items()}, top: last}
    return {layer: checked(model, states[layer], layer) for layer in layers}


def run_edits(model: Model, batch: Batch, layer: int, edits: Sequence[Edit | None]) -> Iterator[States]:
    """The state at `layer` under each edit; None is the unedited model.

    One unedited pass supplies the residuals that the edits resume from, and goes no higher than it must.
    """
    starts = {edit.first_block for edit in edits if edit is not None} - {0}
    wanted = sorted(starts | ({layer} if None in edits else set()))
    clean = read_layers(model, batch, wanted) if wanted else {}
    for edit in edits:
        if edit is None:
            yield clean[layer]
            continue
        start = edit.first_block
        # The copy keeps a user's in-place hook from changing what later edits resume from.
        resume = (start, clean[start].to(model.dtype, copy=True)) if start else None
        state = model.run(batch.tokens, batch.mask, hooks=edit.hooks(model, batch), layer=layer, resume=resume)
        yield checked(model, state, layer)
