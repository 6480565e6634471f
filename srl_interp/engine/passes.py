"""Partial passes: stop at the layer read, and resume each edit at the first block that it changes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from srl_interp.hooks.collection import keep_activations
from srl_interp.models.families import rotation_switch
from srl_interp.models.model import Hook, Model, States
from srl_interp.support.errors import ModelError

from .batching import Batch, map_rows, model_budget
from .edits import Edit, TokenEdit
from .encoding import Input
from .fused_passes import FusedPass, fused_parts

T = TypeVar("T")
Watch = tuple[str, Sequence[int], dict[int, Tensor]]
"""A site, some blocks, and the store that gets their activations."""
_MOST_ALIKE = 16


def _require_finite(model: Model, sums: Mapping[int, Tensor]) -> None:
    """A NaN must stop the run, since it would decode to a plausible span."""
    finite = torch.stack(list(sums.values())).isfinite().tolist() if sums else []
    if broken := [layer for layer, sound in zip(sums, finite, strict=True) if not sound]:
        cure = "Load it with dtype='float32'." if model.dtype.itemsize < 4 else "Check its weights and your hooks."
        raise ModelError(f"{model.name} gave NaN or infinite values at layer {min(broken)} in {model.dtype}. {cure}")


def checked(model: Model, state: States, layer: int) -> States:
    """The state in at least float32, if it is finite. This waits for the device."""
    state = state.to(torch.promote_types(state.dtype, torch.float32))
    _require_finite(model, {layer: state.detach().sum()})
    return state


def _batching_lengths(items: Sequence[Input]) -> list[range]:
    """An item's sentences count as long as its longest when their own tokens are scored, to share a batch."""
    longest: dict[object, int] = {}
    kin = [item.item if item.predicts and item.item else index for index, item in enumerate(items)]
    for name, item in zip(kin, items, strict=True):
        longest[name] = max(len(item), longest.get(name, 0))
    return [range(longest[name]) for name in kin]


def map_batches(
    model: Model, items: Sequence[Input], work: Callable[[Batch], T], label: str, *, weight: int = 1
) -> Iterator[tuple[list[int], T]]:
    """Run `work` on batches, without gradients, and yield its values with the batches' row numbers.

    Inputs with the same tokens share a batch, and count once toward its size. The states that the batches watched
    are checked after the first batch and after the last.
    """
    sums: dict[int, Tensor] = {}

    alike = defaultdict(list)
    for row, item in enumerate(items):
        alike[item.run_key].append(row)
    groups = [rows[low : low + _MOST_ALIKE] for rows in alike.values() for low in range(0, len(rows), _MOST_ALIKE)]

    def rows_of(numbers: list[int]) -> list[int]:
        return [row for number in numbers for row in groups[number]]

    @torch.no_grad()
    def run(numbers: list[int]) -> T:
        batch = Batch.of([items[row] for row in rows_of(numbers)], model.tokenizer.padding, model.device)
        value = work(batch)
        sums.update({layer: 0 * total + sums.get(layer, 0) for layer, total in batch.sums.items()})
        return value

    apart, firsts = rotation_switch(model.backend.config), [items[rows[0]] for rows in groups]
    lengths = firsts if apart else _batching_lengths(firsts)
    batches = map_rows(lengths, run, model.device, label, weight=weight, budget=model_budget(model), apart=apart)
    for count, (numbers, value) in enumerate(batches):
        if not count:
            _require_finite(model, sums)
        yield rows_of(numbers), value
    _require_finite(model, sums)


def read_layers(
    model: Model,
    batch: Batch,
    layers: Sequence[int],
    hooks: Sequence[Hook] = (),
    *,
    watch: Sequence[Watch] = (),
    reads: str = "all",
) -> dict[int, States]:
    """The states at several layers, from one pass that stops at the highest.

    Only at the positions that `reads` names are they sure to mean something.
    """
    top, (distinct, spread) = max(layers), batch.distinct
    if not hooks and len(distinct.items) < len(batch.items):
        states = read_layers(model, distinct, layers, watch=watch, reads=reads)
        for _, blocks, store in watch:
            store.update({block: spread(store[block]) for block in blocks})
        return {layer: spread(batch.watched(state, layer)) for layer, state in states.items()}
    if not hooks and (parts := fused_parts(model)):
        stores = defaultdict(list)
        for site, blocks, store in watch:
            for block in blocks:
                stores[site, block].append(store)
        states = FusedPass(model, parts, batch, top, "all" if watch else reads).states(layers, stores)
    else:
        after: dict[int, Tensor] = {}
        before: dict[int, Tensor] = {}
        below = ("residual", [layer - 1 for layer in layers if 0 < layer < top], after)
        watch = [*watch, below, ("input", [0] if top and 0 in layers else [], before)]
        readers = [hook for watched in watch for hook in keep_activations(model, *watched)]
        last = model.run(batch.tokens, batch.mask, hooks=[*hooks, *readers], layer=top)
        states = {**before, **{block + 1: state for block, state in after.items()}, top: last}
    return {layer: batch.watched(states[layer], layer) for layer in layers}


def run_edits(
    model: Model, batch: Batch, layer: int, edits: Sequence[Edit | None], reads: str = "all"
) -> Iterator[States]:
    """The state at `layer` under each edit, at the positions that `reads` names. None is the unedited model."""
    simple = [edit for edit in edits if edit is None or (isinstance(edit, TokenEdit) and max(edit.blocks) < layer)]
    run, spread = shared_rows(batch, edits)
    if layer and len(simple) == len(edits) and (parts := fused_parts(model)):
        states = FusedPass(model, parts, run, layer, reads, [edit for edit in simple if edit]).edited(simple)
    else:
        states = _resume_each(model, run, layer, edits)
    return (spread(batch.watched(state, layer)) for state in states)


def shared_rows(batch: Batch, edits: Sequence[Edit | None]) -> tuple[Batch, Callable[[Tensor], Tensor]]:
    """`batch.distinct`, or all the rows if an edit tells a sentence's questions apart."""
    return (
        batch.distinct if all(edit is None or edit.ignores_questions for edit in edits) else (batch, lambda same: same)
    )


def _resume_each(model: Model, batch: Batch, layer: int, edits: Sequence[Edit | None]) -> Iterator[States]:
    """Through TransformerLens's blocks. One unedited pass supplies the residuals that the edits resume from."""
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
        yield model.run(batch.tokens, batch.mask, hooks=edit.hooks(model, batch), layer=layer, resume=resume)


@torch.no_grad()
def twin_activations(model: Model, batch: Batch, site: str, block: int) -> Tensor:
    """A site's activations in the inputs' twins. One pass gives those of every block."""
    if site not in batch.from_twins:
        store: dict[int, Tensor] = {}
        twins, watch = batch.twins(model.tokenizer.padding), [(site, range(model.n_layers), store)]
        batch.watched(read_layers(model, twins, [model.n_layers], watch=watch)[model.n_layers], model.n_layers)
        batch.from_twins[site] = store
    return batch.from_twins[site][block]
