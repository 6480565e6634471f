"""The runner: a model's evidence on some examples under each of a list of edits.

It decides how examples are batched, where a pass resumes, what stays on the device and what comes from the cache.
`Runner` does so for all the examples, through `map_batches`. The functions after that each run one batch. Their passes
stop at the layer read, and resume each edit at the first block that it changes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch, map_rows, model_budget, unchanged
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.edits import Edit, TokenEdit
from srl_interp.engine.fused import FusedPass, fused_parts
from srl_interp.engine.inputs import Input, hash_items
from srl_interp.errors import ModelError
from srl_interp.hooks.activations import keep_activations, overwrite_site
from srl_interp.models.backend import attention_names, showing_patterns
from srl_interp.models.families import rotation_switch
from srl_interp.models.model import Hook, Model, States
from srl_interp.support.values import digest

T = TypeVar("T")
Watch = tuple[str, Sequence[int], dict[int, Tensor]]
"""A site, some blocks, and the store that gets their activations."""
Attention = tuple[Float[Tensor, "batch head query key"], Float[Tensor, "batch head key part"]]
Evidence = Mapping[str, Tensor]
"""Named values for a batch, whose last axis runs over its examples."""
Read = Callable[[States, Batch], Evidence]
EDITS_AT_ONCE = 64
"""On a CPU, evidence is cached after this many edits, so that an interrupted run loses no more."""
_MOST_ALIKE = 16
"""The most inputs with the same tokens that count as one toward a batch's size."""


class Runner:
    """Runs one model. The cache is bypassed while the model carries a user's hooks, which no key can describe."""

    def __init__(self, model: Model, cache: Cache) -> None:
        self.model = model
        self.identity = model.describe()
        self.cache = Cache(None) if self.identity["user_hooks"] else cache

    def key(self, items: Sequence[Input], *parts: Any) -> list[Any]:
        """A cache key for something that this model computes from these examples."""
        return [self.identity["fingerprint"], hash_items(items), *parts]

    def run(
        self,
        items: Sequence[Input],
        layer: int,
        edits: Sequence[Edit | None],
        read: Read,
        label: str,
        key: Any = None,
        reads: str = "all",
    ) -> list[Arrays]:
        """What `read` makes of the state at `layer` under each edit, where None is the unedited model.

        `key` describes `read`, for the cache. Without one nothing is cached. `reads` names the positions that it uses.
        """
        keys = {} if key is None else self._edit_keys(items, layer, edits, key)

        # Control sets can coincide. Of the edits with the same key, the first stands for all.
        stand_ins = list(range(len(edits)))
        first_with_key: dict[str, int] = {}
        for index, edit_key in keys.items():
            stand_ins[index] = first_with_key.setdefault(digest(edit_key), index)

        found: dict[int, Arrays] = {}
        for index in first_with_key.values():
            cached = self.cache.get("evidence", keys[index])
            if cached:
                found[index] = cached

        missing = sorted(set(stand_ins) - found.keys())
        at_once = EDITS_AT_ONCE if self.model.device.type == "cpu" else max(1, len(missing))
        for low in range(0, len(missing), at_once):
            indices = missing[low : low + at_once]
            computed = self._run(items, layer, [edits[index] for index in indices], read, label, reads)
            for index, arrays in zip(indices, computed, strict=True):
                found[index] = arrays
                if index in keys:
                    self.cache.put("evidence", keys[index], arrays)

        return [found[index] for index in stand_ins]

    def _edit_keys(
        self, items: Sequence[Input], layer: int, edits: Sequence[Edit | None], read_key: Any
    ) -> dict[int, list[Any]]:
        """The cache key of each edit that can have one, by its index."""
        shared = self.key(items, layer, read_key)
        keys = {}
        for index, edit in enumerate(edits):
            edit_key = "unedited" if edit is None else edit.key()
            if edit_key is not None:
                keys[index] = [*shared, edit_key]
        return keys

    def _run(
        self, items: Sequence[Input], layer: int, edits: Sequence[Edit | None], read: Read, label: str, reads: str
    ) -> list[Arrays]:
        def work(batch: Batch) -> list[Evidence]:
            return [read(state, batch) for state in run_edits(self.model, batch, layer, edits, reads)]

        return gather(map_batches(self.model, items, work, label))

    def run_layers(
        self, items: Sequence[Input], reads: Sequence[tuple[int, Read]], label: str, edit: Edit | None = None
    ) -> list[Arrays]:
        """What each function makes of the state at its layer, from one pass."""

        def work(batch: Batch) -> list[Evidence]:
            hooks = edit.hooks(self.model, batch) if edit else []
            states = read_layers(self.model, batch, sorted({layer for layer, _ in reads}), hooks)
            return [read(states[layer], batch) for layer, read in reads]

        return gather(map_batches(self.model, items, work, label))


def gather(batches: Iterable[tuple[list[int], Sequence[Evidence]]]) -> list[Arrays]:
    """Join each series of evidence, such as that of one edit, over its batches and in the examples' order.

    Each name's values are copied to the host once, for all series together.
    """
    rows, by_batch = zip(*batches, strict=True)
    order = np.argsort(np.concatenate(rows))
    first_batch = by_batch[0]

    joined = {}
    for name in first_batch[0]:
        stacks = [torch.stack([evidence[name] for evidence in series]) for series in by_batch]
        values = torch.cat(stacks, -1).cpu()
        if values.is_floating_point():
            values = values.double()
        joined[name] = values.numpy()[..., order]

    return [{name: values[index] for name, values in joined.items()} for index in range(len(first_batch))]


def map_batches(
    model: Model, items: Sequence[Input], work: Callable[[Batch], T], label: str, *, weight: int = 1
) -> Iterator[tuple[list[int], T]]:
    """Run `work` on batches, without gradients, and yield its values with the batches' row numbers.

    Inputs with the same tokens share a batch, and count once toward its size. The states that the batches watched
    are checked after the first batch and after the last.
    """
    groups = _group_alike(items)
    sums: dict[int, Tensor] = {}

    def rows_of(group_numbers: list[int]) -> list[int]:
        return [row for number in group_numbers for row in groups[number]]

    @torch.no_grad()
    def run(group_numbers: list[int]) -> T:
        batch = Batch.of([items[row] for row in rows_of(group_numbers)], model.tokenizer.padding, model.device)
        value = work(batch)
        for layer, total in batch.sums.items():
            sums[layer] = 0 * total + sums.get(layer, 0)  # a NaN survives this, and finite sums cannot overflow
        return value

    # A model that changes its rotations beyond some length must be batched by the inputs' true lengths.
    apart = rotation_switch(model.backend.config)
    firsts = [items[rows[0]] for rows in groups]
    sized = firsts if apart else _batching_lengths(firsts)

    batches = map_rows(sized, run, model.device, label, weight=weight, budget=model_budget(model), apart=apart)
    for count, (group_numbers, value) in enumerate(batches):
        if count == 0:
            _require_finite(model, sums)
        yield rows_of(group_numbers), value
    _require_finite(model, sums)


def _group_alike(items: Sequence[Input]) -> list[list[int]]:
    """Row numbers, in groups that one pass serves."""
    alike = defaultdict(list)
    for row, item in enumerate(items):
        alike[item.run_key].append(row)
    return [rows[low : low + _MOST_ALIKE] for rows in alike.values() for low in range(0, len(rows), _MOST_ALIKE)]


def _batching_lengths(items: Sequence[Input]) -> list[range]:
    """For each input, something with the length by which it is batched.

    When an item's own tokens are scored, all its sentences count as long as its longest, so that they share a batch.
    """
    owners = [item.item if item.predicts and item.item else index for index, item in enumerate(items)]
    longest: dict[object, int] = {}
    for owner, item in zip(owners, items, strict=True):
        longest[owner] = max(len(item), longest.get(owner, 0))
    return [range(longest[owner]) for owner in owners]


def checked(model: Model, state: States, layer: int) -> States:
    """The state in at least float32, if it is finite. This waits for the device."""
    state = state.to(torch.promote_types(state.dtype, torch.float32))
    _require_finite(model, {layer: state.detach().sum()})
    return state


def _require_finite(model: Model, sums: Mapping[int, Tensor]) -> None:
    """A NaN must stop the run, since it would decode to a plausible span."""
    if not sums:
        return
    finite = torch.stack(list(sums.values())).isfinite().tolist()
    broken = [layer for layer, is_finite in zip(sums, finite, strict=True) if not is_finite]
    if broken:
        cure = "Load it with dtype='float32'." if model.dtype.itemsize < 4 else "Check its weights and your hooks."
        raise ModelError(f"{model.name} gave NaN or infinite values at layer {min(broken)} in {model.dtype}. {cure}")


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
    distinct, spread = batch.distinct
    if not hooks and len(distinct.items) < len(batch.items):
        states = read_layers(model, distinct, layers, watch=watch, reads=reads)
        for _, blocks, store in watch:
            store.update({block: spread(store[block]) for block in blocks})
        return {layer: spread(batch.watched(state, layer)) for layer, state in states.items()}

    parts = None if hooks else fused_parts(model)
    if parts is None:
        states = _read_through_blocks(model, batch, layers, hooks, watch)
    else:
        stores = defaultdict(list)
        for site, blocks, store in watch:
            for block in blocks:
                stores[site, block].append(store)
        fused = FusedPass(model, parts, batch, max(layers), reads="all" if watch else reads)
        states = fused.states(layers, stores)
    return {layer: batch.watched(states[layer], layer) for layer in layers}


def _read_through_blocks(
    model: Model, batch: Batch, layers: Sequence[int], hooks: Sequence[Hook], watch: Sequence[Watch]
) -> dict[int, States]:
    """`read_layers` through TransformerLens's blocks, where any hook can fire."""
    top = max(layers)
    states: dict[int, Tensor] = {}
    after_block: dict[int, Tensor] = {}

    readers = []
    for site, blocks, store in watch:
        readers += keep_activations(model, site, blocks, store)
    readers += keep_activations(model, "residual", [layer - 1 for layer in layers if 0 < layer < top], after_block)
    if top > 0 and 0 in layers:
        readers += keep_activations(model, "input", [0], states)

    states[top] = model.run(batch.tokens, batch.mask, hooks=[*hooks, *readers], layer=top)
    for block, state in after_block.items():
        states[block + 1] = state
    return states


def run_edits(
    model: Model, batch: Batch, layer: int, edits: Sequence[Edit | None], reads: str = "all"
) -> Iterator[States]:
    """The state at `layer` under each edit, at the positions that `reads` names. None is the unedited model."""
    rows, spread = shared_rows(batch, edits)
    fusable = [edit for edit in edits if edit is None or (isinstance(edit, TokenEdit) and max(edit.blocks) < layer)]
    parts = fused_parts(model) if layer > 0 and len(fusable) == len(edits) else None

    if parts is None:
        states = _resume_each(model, rows, layer, edits)
    else:
        fused = FusedPass(model, parts, rows, layer, reads, edits=[edit for edit in fusable if edit is not None])
        states = fused.edited(fusable)
    return (spread(batch.watched(state, layer)) for state in states)


def shared_rows(batch: Batch, edits: Sequence[Edit | None]) -> tuple[Batch, Callable[[Tensor], Tensor]]:
    """`batch.distinct`, or all the rows if an edit tells a sentence's questions apart."""
    if all(edit is None or edit.ignores_questions for edit in edits):
        return batch.distinct
    return batch, unchanged


def _resume_each(model: Model, batch: Batch, layer: int, edits: Sequence[Edit | None]) -> Iterator[States]:
    """Through TransformerLens's blocks. One unedited pass supplies the residuals that the edits resume from."""
    wanted = {edit.first_block for edit in edits if edit is not None} - {0}
    if None in edits:
        wanted.add(layer)
    clean = read_layers(model, batch, sorted(wanted)) if wanted else {}

    for edit in edits:
        if edit is None:
            yield clean[layer]
            continue
        start = edit.first_block
        # The copy keeps a user's in-place hook from changing what later edits resume from.
        resume = (start, clean[start].to(model.dtype, copy=True)) if start else None
        yield model.run(batch.tokens, batch.mask, hooks=edit.hooks(model, batch), layer=layer, resume=resume)


@torch.no_grad()
def counterfactual_activations(model: Model, batch: Batch, site: str, block: int) -> Tensor:
    """A site's activations in the inputs' counterfactuals. One pass gives those of every block."""
    if site not in batch.from_counterfactuals:
        store: dict[int, Tensor] = {}
        counterfactuals = batch.counterfactuals(model.tokenizer.padding)
        last = model.n_layers
        states = read_layers(model, counterfactuals, [last], watch=[(site, range(last), store)])
        batch.watched(states[last], last)
        batch.from_counterfactuals[site] = store
    return batch.from_counterfactuals[site][block]


def read_attention(
    model: Model, batch: Batch, blocks: Sequence[int], edits: Sequence[Hook] = ()
) -> dict[int, Attention]:
    """Each block's pattern and values. Values that several heads share are given to each."""
    store: dict[str, Tensor] = {}

    def keep(name: str, value: Tensor, hook: Any) -> None:
        store[name] = value.detach().float()

    names = {block: attention_names(model.backend, block) for block in blocks}
    readers: list[Hook] = [(name, partial(keep, name)) for pair in names.values() for name in pair]
    layer = max(blocks) + 1
    with showing_patterns(model.backend):
        state = model.run(batch.tokens, batch.mask, hooks=[*edits, *readers], layer=layer)
    batch.watched(state, layer)

    attention = {}
    for block, (pattern_name, values_name) in names.items():
        values = store[values_name].reshape(*batch.tokens.shape, -1, model.hooked.cfg.d_head).transpose(1, 2)
        heads_per_group = model.n_heads // values.shape[1]
        attention[block] = store[pattern_name], values.repeat_interleave(heads_per_group, 1)
    return attention


def value_biases(model: Model, batch: Batch, blocks: Sequence[int]) -> dict[int, Float[Tensor, "head part"]]:
    """What each head's value is for a stream of zeros: its own bias, with that of the norm before it."""
    emptied = [hook for block in blocks for hook in overwrite_site(model, "input", block)]
    attention = read_attention(model, batch, blocks, emptied)
    return {block: values[0, :, 0] for block, (_, values) in attention.items()}
