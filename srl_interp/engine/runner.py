"""Partial passes: stop at the layer read, and resume each edit at the first block that it changes.

Reading where attention heads attend, and the values that they gather.

The runner: a model's evidence on some examples under each of a list of edits.

It decides how examples are batched, where a pass resumes, what stays on the device and what comes from the cache.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch, map_rows, model_budget
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.edits import Edit, TokenEdit
from srl_interp.engine.fused import FusedPass, fused_parts
from srl_interp.engine.inputs import Input, hash_items
from srl_interp.errors import ModelError
from srl_interp.hooks.editing import overwrite_site
from srl_interp.hooks.reading import keep_activations
from srl_interp.models.families import rotation_switch
from srl_interp.models.model import Hook, Model, States
from srl_interp.support.values import digest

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
def counterfactual_activations(model: Model, batch: Batch, site: str, block: int) -> Tensor:
    """A site's activations in the inputs' twins. One pass gives those of every block."""
    if site not in batch.from_counterfactuals:
        store: dict[int, Tensor] = {}
        twins, watch = batch.counterfactuals(model.tokenizer.padding), [(site, range(model.n_layers), store)]
        batch.watched(read_layers(model, twins, [model.n_layers], watch=watch)[model.n_layers], model.n_layers)
        batch.from_counterfactuals[site] = store
    return batch.from_counterfactuals[site][block]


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


Evidence = Mapping[str, Tensor]
"""Named values for a batch, whose last axis runs over its examples."""
Read = Callable[[States, Batch], Evidence]
EDITS_AT_ONCE = 64
"""On a CPU, evidence is cached after this many edits, so that an interrupted run loses no more."""


class Runner:
    """Runs one model. The cache is bypassed while the model carries a user's hooks, which no key can describe."""

    def __init__(self, model: Model, cache: Cache) -> None:
        self.model, self.identity = model, model.describe()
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
        base = self.key(items, layer, key)
        parts = ["unedited" if edit is None else edit.key() for edit in edits]
        keys = {index: [*base, part] for index, part in enumerate(parts) if key is not None and part is not None}
        found = {index: hit for index, own in keys.items() if (hit := self.cache.get("evidence", own))}
        at_once = EDITS_AT_ONCE if self.model.device.type == "cpu" else None
        first = {digest(own): index for index, own in reversed(keys.items())}  # control sets can coincide
        twins = {index: first[digest(own)] for index, own in keys.items()}
        while some := [i for i in range(len(edits)) if i not in found and twins.get(i, i) == i][:at_once]:
            found |= zip(some, self._run(items, layer, [edits[i] for i in some], read, label, reads), strict=True)
            for index in keys.keys() & some:
                self.cache.put("evidence", keys[index], found[index])
        return [found[twins.get(index, index)] for index in range(len(edits))]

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
    """Join each series of evidence over its batches, in the examples' order, with one copy to the host a name."""
    rows, parts = zip(*batches, strict=True)
    order, joined = np.argsort(np.concatenate(rows)), {}
    for name in parts[0][0]:
        values = torch.cat([torch.stack([evidence[name] for evidence in part]) for part in parts], -1).cpu()
        joined[name] = (values.double() if values.is_floating_point() else values).numpy()[..., order]
    return [{name: values[index] for name, values in joined.items()} for index in range(len(parts[0]))]
