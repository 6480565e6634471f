"""A batch's tokens end to end: without padding, with shared prefixes once, and sorted by the work that they need.

Passes over packed tokens that do only the work that can change what is read.

- Tokens before the first edited one keep their keys and values from the unedited pass.
- The last block gives queries and an MLP only to the tokens that are read.
- In an edit's first block, a change to a few neurons or heads is a low-rank update of the unedited output.
- Several edits run as one stack.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.engine.batching import Batch, HostMask, model_budget
from srl_interp.engine.edits import TokenEdit
from srl_interp.engine.inputs import bare_tokens
from srl_interp.models.fused import FusedModel, rotate
from srl_interp.models.loading import agree, check_batch
from srl_interp.models.model import Model, States


def _share_prefixes(batch: Batch, present: HostMask) -> Int[np.ndarray, "batch position"]:
    """For each place, the flat number of the first place that has the same tokens up to it, in its twin too."""
    tokens = np.full(present.shape, -1)
    for row, item in zip(tokens, batch.items, strict=True):
        row[: len(item)] = (
            item.ids if item.counterfactual is None else item.ids + (item.counterfactual.astype(np.int64) << 32)
        )
    tokens[~present] = -1
    order = np.lexsort(tokens.T[::-1])
    same = np.zeros_like(present)
    same[1:] = np.logical_and.accumulate(tokens[order[1:]] == tokens[order[:-1]], 1)
    leaders = np.maximum.accumulate(np.where(same, 0, np.arange(len(order))[:, None]), 0)
    owners = np.empty_like(tokens)
    owners[order] = order[leaders] * present.shape[1] + np.arange(present.shape[1])
    return owners


@dataclass(frozen=True)
class Packing:
    """The tokens in four runs: unchanged and unread, unchanged and read, changed and read, changed and unread.

    So the tokens that an edit can change are one slice, and so are those whose last state is read.

    Attributes:
        places: Each packed token's place in the flattened batch.
        slots: Each place's packed token. Places that were left out point at any one.
    """

    places: Int[Tensor, " token"]
    slots: Int[Tensor, "batch position"]
    changed: slice
    read: slice

    @classmethod
    def of(cls, batch: Batch, read: HostMask, edited: HostMask, *, causal: bool, share: bool) -> "Packing":
        """`read` has the positions whose last state is wanted, and `edited` those that any edit writes to."""
        present = batch.host_positions("all")
        changed = np.logical_or.accumulate(edited, 1) if causal else present
        if causal:
            present &= np.logical_or.accumulate(read[:, ::-1], 1)[:, ::-1]
        owners = _share_prefixes(batch, present) if causal and share else np.arange(read.size).reshape(read.shape)
        places, wanted = np.unique(owners[present]), np.zeros(read.size, bool)
        wanted[owners[read]] = True
        runs = np.where(changed.ravel()[places], 3 - wanted[places], wanted[places].astype(int))
        places, edges = places[runs.argsort(kind="stable")], np.bincount(runs, minlength=4).cumsum().tolist()
        slots = np.zeros(read.size, np.int64)
        slots[places] = np.arange(len(places))
        placed = (torch.from_numpy(array).to(batch.tokens.device) for array in (places, slots[owners]))
        return cls(next(placed), next(placed), slice(edges[1], edges[3]), slice(edges[0], edges[2]))

    @property
    def everything(self) -> slice:
        """All the tokens."""
        return slice(0, len(self.places))

    def pack(self, padded: Tensor, part: slice) -> Tensor:
        """[row, batch, position, ...] → [row, token, ...], for some of the tokens."""
        return padded.flatten(1, 2).index_select(1, self.places[part])

    def spread(self, packed: Tensor, part: slice) -> Tensor:
        """[row, token, ...] → [row, batch, position, ...]. Places outside `part` get values that mean nothing."""
        slots = self.slots if part == self.everything else (self.slots - part.start).clamp(0, packed.shape[1] - 1)
        rows = torch.arange(len(packed), device=slots.device)[:, None, None] * packed.shape[1] + slots
        return packed.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)


Stack = Float[Tensor, "row token *rest"]
Tap = Callable[[str, int, Tensor, slice], Tensor]
"""Sees, and may change, a step's result. It gets the step's name, the block, the stack and the stack's tokens."""
_OUTPUTS = {"heads": "attention output", "neurons": "mlp output"}
_UNCHANGED = {"input": (), "heads": (), "attention output": ("attention output",), "attention": ("attention output",)}
"""The outputs that a block need not compute again after an edit at a site. After any later site it needs neither."""
_AGREES: WeakKeyDictionary[torch.nn.Module, bool] = WeakKeyDictionary()


def fused_parts(model: Model) -> FusedModel | None:
    """The model's parts, unless it must run through TransformerLens's blocks, as it must for a user's hooks to fire.

    A config can ask for something that the fused blocks do not do, so each model is first run both ways.
    """
    if model.has_user_hooks() or (parts := model.backend.fused()) is None:
        return None
    if model.hooked not in _AGREES:
        tokens = check_batch(model.hooked.cfg.d_vocab, torch.device("cpu"))[0].numpy()
        batch = Batch.of([bare_tokens(row) for row in tokens], model.tokenizer.padding, model.device)
        with torch.no_grad():
            found = FusedPass(model, parts, batch, model.n_layers).states([model.n_layers])[model.n_layers]
            _AGREES[model.hooked] = agree(found, model.run(batch.tokens, batch.mask), 5e-4)
    return parts if _AGREES[model.hooked] else None


def _within(part: slice, whole: slice) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


class FusedPass:
    """One batch on its way to `layer`, where the positions named by `reads` are read."""

    def __init__(
        self,
        model: Model,
        parts: FusedModel,
        batch: Batch,
        layer: int,
        reads: str = "all",
        edits: Sequence[TokenEdit] = (),
    ) -> None:
        self.model, self.parts, self.batch, self.layer, self.d_head = (
            model,
            parts,
            batch,
            layer,
            model.hooked.cfg.d_head,
        )
        edited = np.zeros(batch.tokens.shape, bool)
        for name in {edit.positions for edit in edits}:
            edited |= batch.host_positions(name if len(edits) > 1 else "all")  # skipping takes a whole unedited pass
        share = all(edit.ignores_examples for edit in edits)
        self.packing = Packing.of(batch, batch.host_positions(reads), edited, causal=model.causal, share=share)
        places = self.packing.places
        types, positions = (
            model.tokenizer.inputs(batch.tokens, batch.mask).get("token_type_ids"),
            places % edited.shape[1],
        )
        self.embedded = parts.embed(batch.tokens.take(places), positions, None if types is None else types.take(places))
        self.rotations = parts.rotations(self.embedded, positions)
        self.kept: dict[tuple[str, int], Stack] = {}

    def _attend(self, index: int, normed: Stack, part: slice, out: slice, tap: Tap) -> Stack:
        block, packing = self.parts.blocks[index], self.packing
        rotation = self.rotations.get(block.rotation)

        def heads(project: Callable[[Tensor], Tensor], norm: Callable[[Tensor], Tensor], own: slice) -> Stack:
            value = norm(project(normed[:, _within(own, part)]).unflatten(-1, (-1, self.d_head)))
            return rotate(value, rotation and (rotation[0][own], rotation[1][own]))

        def with_past(name: str, value: Stack) -> Tensor:
            value = tap(name, index, value, part)
            if part.start:
                value = torch.cat([self.kept[name, index].expand(len(value), -1, -1, -1), value], 1)
            return packing.spread(value, packing.everything).flatten(0, 1)

        keys = with_past("keys", heads(block.keys, block.key_norm, part))
        values = with_past("values", block.values(normed).unflatten(-1, (-1, self.d_head)))
        queries = packing.spread(heads(block.queries, block.query_norm, out), out).flatten(0, 1)
        visible = None if self.model.causal else self.batch.mask.repeat(len(normed), 1)
        return packing.pack(block.attend(queries, keys, values, visible).unflatten(0, (len(normed), -1)), out)

    def _block(self, index: int, state: Stack, part: slice, tap: Tap, known: Mapping[str, Stack]) -> Stack:
        """A block on some tokens. Of the outputs of attention and the MLP, those that are `known` are not computed."""
        block, after, out = self.parts.blocks[index], self.parts.family.norm_after, self._leaving(index, part)
        state = tap("input", index, state, part)
        if (attention := known.get("attention output")) is None:
            heads = self._attend(index, state if after else block.attention_norm(state), part, out, tap)
            attention = block.attention_out(tap("heads", index, heads, out).flatten(2))
        attention = block.after_attention(tap("attention output", index, attention, out))
        state = state[:, _within(out, part)]
        middle = state + tap("attention", index, attention, out)
        middle = block.attention_norm(middle) if after else middle
        if (mlp := known.get("mlp output")) is None:
            neurons = block.neurons(middle if after else block.mlp_norm(state if self.parts.parallel else middle))
            mlp = block.down(tap("neurons", index, neurons, out))
        state = middle.add_(tap("mlp", index, block.after_mlp(tap("mlp output", index, mlp, out)), out))
        return tap("residual", index, block.mlp_norm(state) if after else state, out)

    def _leaving(self, index: int, part: slice) -> slice:
        """The tokens of `part` whose state a block has to give."""
        read = self.packing.read
        return slice(max(part.start, read.start), read.stop) if index == self.layer - 1 else part

    def _run(self, start: int, state: Stack, part: slice, tap: Tap, known: Mapping[str, Stack]) -> Stack:
        for index in range(start, self.layer):
            state = self._block(index, state, part, tap, known if index == start else {})
        return self.parts.final_norm(state) if self.layer == len(self.parts.blocks) else state

    def states(
        self, layers: Sequence[int], stores: Mapping[tuple[str, int], Sequence[dict[int, Tensor]]] | None = None
    ) -> dict[int, States]:
        """The unedited states. `stores` are given the activations of their site and block."""
        found: dict[int, Tensor] = {}
        wanted = {place: list(own) for place, own in (stores or {}).items()}
        for layer in set(layers) - {self.layer}:
            wanted.setdefault(("input", layer), []).append(found)

        def tap(name: str, index: int, value: Stack, part: slice) -> Stack:
            for store in wanted.get((name, index), ()):
                store[index] = self.packing.spread(value, part)[0]
            return value

        last = self._run(0, self.embedded[None], self.packing.everything, tap, {})
        return found | {
            self.layer: self.packing.spread(last, self.packing.read if self.layer else self.packing.everything)[0]
        }

    def _unedited(self, edits: Sequence[TokenEdit], whole: bool) -> Stack:
        """Keep what the edits will start from. The `whole` pass also gives the last state, and every block's keys."""
        steps = {(name, edit.first_block) for edit in edits for name in ("input", edit.site, *_OUTPUTS.values())}
        first = self.packing.changed.start

        def tap(name: str, index: int, value: Stack, part: slice) -> Stack:
            if name in ("keys", "values"):
                self.kept[name, index] = value[:, :first].clone()
            elif (name, index) in steps:
                self.kept[name, index] = value[:, max(0, first - part.start) :]
            return value

        state = self.embedded[None]
        if whole:
            return self._run(0, state, self.packing.everything, tap, {})
        for index in range(max(edit.first_block for edit in edits) + 1):
            state = self._block(index, state, self.packing.everything, tap, {})
        return state

    def _apply(self, edit: TokenEdit, index: int, value: Stack, part: slice) -> Stack:
        """Call an edit's hook functions on a stack of one row."""
        for _, function in edit.block_hooks(self.model, self.batch, index, partial(self._lay, part)):
            value = function(value, hook=None)
        return value

    def _lay(self, part: slice, padded: Tensor) -> Tensor:
        return self.packing.pack(padded[None], part)

    def _updated(self, edit: TokenEdit) -> Stack:
        """The output of attention or the MLP in the edit's first block, from what the edit changes in its input."""
        index = edit.first_block
        before, weights = self.kept[edit.site, index], self.model.backend.writing_weights(edit.site, index)
        after = self._apply(edit, index, before.clone(), self._leaving(index, self.packing.changed))
        own = slice(None) if (columns := edit.columns(index)) is None else torch.tensor(columns, device=weights.device)
        return (
            self.kept[_OUTPUTS[edit.site], index]
            + (after.flatten(2)[..., own] - before.flatten(2)[..., own]) @ weights[own]
        )

    def _stacked(self, edits: Sequence[TokenEdit]) -> Stack:
        """The last states under edits that begin at one site of one block."""
        start, site = edits[0].first_block, edits[0].site
        unchanged = _UNCHANGED.get(site, tuple(_OUTPUTS.values()))
        unchanged += ("mlp output",) if self.parts.parallel and site != "input" else ()
        known = {
            name: self.kept[name, start].repeat(len(edits), 1, 1) for name in set(unchanged) - {_OUTPUTS.get(site)}
        }
        if site in _OUTPUTS:
            known[_OUTPUTS[site]] = torch.cat([self._updated(edit) for edit in edits])

        def tap(name: str, index: int, value: Stack, part: slice) -> Stack:
            for row, edit in zip(value.split(1), edits, strict=True) if name == site else ():
                if (
                    index in edit.blocks
                    and (edited := self._apply(edit, index, row, part)).data_ptr() != row.data_ptr()
                ):
                    row.copy_(edited)
            return value

        return self._run(start, self.kept["input", start].repeat(len(edits), 1, 1), self.packing.changed, tap, known)

    def edited(self, edits: Sequence[TokenEdit | None]) -> Iterator[States]:
        """The state under each edit; None is the unedited model."""
        packing, read, changed = self.packing, self.packing.read, self.packing.changed
        clean = self._unedited([edit for edit in edits if edit], whole=None in edits or changed.start > 0)
        size = max(1, model_budget(self.model) // max(1, changed.stop - changed.start))
        for place, group in groupby(edits, lambda edit: edit and (edit.first_block, edit.site)):
            run = list(group)
            if place is None or changed.start >= read.stop:
                yield from [packing.spread(clean, read)[0]] * len(run)
                continue
            for low in range(0, len(run), size):
                for state in self._stacked([edit for edit in run[low : low + size] if edit]).split(1):
                    earlier = clean[:, : changed.start - read.start]
                    yield packing.spread(torch.cat([earlier, state], 1) if earlier.numel() else state, read)[0]
