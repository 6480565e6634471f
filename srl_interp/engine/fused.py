"""Passes over packed tokens that do only the work that can change what is read.

- A batch's tokens lie end to end, without padding, and a prefix that several rows share is computed once.
- Tokens before the first edited one keep their keys and values from the unedited pass.
- The last block gives queries and an MLP only to the tokens that are read.
- In an edit's first block, a change to a few neurons or heads is a low-rank update of the unedited output.
- Several edits run as one stack.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.engine.batching import Batch, HostMask, model_budget
from srl_interp.engine.edits import TokenEdit
from srl_interp.engine.inputs import bare_tokens
from srl_interp.models.fused import FusedModel, fuse, rotate
from srl_interp.models.loading import agree, check_batch
from srl_interp.models.model import Model, States

Stack = Float[Tensor, "row token *rest"]
"""Values for some of the packed tokens, with a row for each edit."""
Tap = Callable[[str, int, Tensor, slice], Tensor]
"""Sees, and may change, a step's result. It gets the step's name, the block, the stack and the stack's tokens."""

_OUTPUTS = {"heads": "attention output", "neurons": "mlp output"}
"""The sites that one linear map takes to an output → that output."""
_AGREES: WeakKeyDictionary[torch.nn.Module, bool] = WeakKeyDictionary()
"""For each model that has been tried, whether a fused pass gives the states that its own blocks do."""


def fused_parts(model: Model) -> FusedModel | None:
    """The model's parts, unless it must run through TransformerLens's blocks, as it must for a user's hooks to fire.

    A config can ask for something that the fused blocks do not do, so each model is first run both ways.
    """
    if model.has_user_hooks():
        return None
    parts = fuse(model.backend)
    if parts is None:
        return None

    if model.hooked not in _AGREES:
        _AGREES[model.hooked] = _agrees_with_blocks(model, parts)
    return parts if _AGREES[model.hooked] else None


@torch.no_grad()
def _agrees_with_blocks(model: Model, parts: FusedModel) -> bool:
    tokens, _ = check_batch(model.hooked.cfg.d_vocab, torch.device("cpu"))
    batch = Batch.of([bare_tokens(row) for row in tokens.numpy()], model.tokenizer.padding, model.device)
    last = model.n_layers
    fused = FusedPass(model, parts, batch, last).states([last])[last]
    return agree(fused, model.run(batch.tokens, batch.mask), tolerance=5e-4)


@dataclass(frozen=True)
class Packing:
    """The tokens in four runs: unchanged and unread, unchanged and read, changed and read, changed and unread.

    So the tokens that an edit can change are one slice, and so are those whose last state is read. A *place* is a
    position's number in the flattened batch.

    Attributes:
        places: Each packed token's place.
        slots: Each place's packed token. Places that were left out point at any one.
    """

    places: Int[Tensor, " token"]
    slots: Int[Tensor, "batch position"]
    changed: slice
    read: slice

    @classmethod
    def of(cls, batch: Batch, read: HostMask, edited: HostMask, *, causal: bool, share: bool) -> "Packing":
        """`read` has the positions whose last state is wanted, and `edited` those that any edit writes to."""
        needed = batch.host_positions("all")
        if causal:
            # An edit changes only what follows it, and nothing after the last position read can matter.
            changed = np.logical_or.accumulate(edited, 1)
            needed &= np.logical_or.accumulate(read[:, ::-1], 1)[:, ::-1]
        else:
            changed = needed

        # A place's owner is the place that is computed for it: itself, or one that has the same prefix.
        owners = _share_prefixes(batch, needed) if causal and share else np.arange(read.size).reshape(read.shape)
        places = np.unique(owners[needed])
        is_read = np.zeros(read.size, bool)
        is_read[owners[read]] = True

        run_if_unchanged = np.where(is_read[places], 1, 0)
        run_if_changed = np.where(is_read[places], 2, 3)
        runs = np.where(changed.ravel()[places], run_if_changed, run_if_unchanged)
        places = places[runs.argsort(kind="stable")]
        run_ends = np.bincount(runs, minlength=4).cumsum().tolist()

        slots = np.zeros(read.size, np.int64)
        slots[places] = np.arange(len(places))
        return cls(
            places=torch.from_numpy(places).to(batch.tokens.device),
            slots=torch.from_numpy(slots[owners]).to(batch.tokens.device),
            changed=slice(run_ends[1], run_ends[3]),
            read=slice(run_ends[0], run_ends[2]),
        )

    @property
    def everything(self) -> slice:
        """All the tokens."""
        return slice(0, len(self.places))

    def pack(self, padded: Tensor, part: slice) -> Tensor:
        """[row, batch, position, ...] → [row, token, ...], for some of the tokens."""
        return padded.flatten(1, 2).index_select(1, self.places[part])

    def spread(self, packed: Tensor, part: slice) -> Tensor:
        """[row, token, ...] → [row, batch, position, ...]. Places outside `part` get values that mean nothing."""
        rows, tokens = packed.shape[:2]
        slots = self.slots
        if part != self.everything:
            slots = (slots - part.start).clamp(0, tokens - 1)

        sources = torch.arange(rows, device=slots.device)[:, None, None] * tokens + slots
        return packed.flatten(0, 1).index_select(0, sources.flatten()).unflatten(0, sources.shape)


def _share_prefixes(batch: Batch, needed: HostMask) -> Int[np.ndarray, "batch position"]:
    """For each place, one place that stands for all with the same tokens up to it, in their counterfactuals too."""
    rows, width = needed.shape
    tokens = np.full(needed.shape, -1)
    for row, item in zip(tokens, batch.items, strict=True):
        row[: len(item)] = item.ids
        if item.counterfactual is not None:
            row[: len(item)] += item.counterfactual.astype(np.int64) << 32  # one number holds both tokens
    tokens[~needed] = -1

    # Once the rows are sorted, those that share a prefix are neighbours, and the first of them is its leader.
    order = np.lexsort(tokens.T[::-1])
    same_as_above = np.zeros_like(needed)
    same_as_above[1:] = np.logical_and.accumulate(tokens[order[1:]] == tokens[order[:-1]], 1)
    leaders = np.maximum.accumulate(np.where(same_as_above, 0, np.arange(rows)[:, None]), 0)

    owners = np.empty_like(tokens)
    owners[order] = order[leaders] * width + np.arange(width)
    return owners


class FusedPass:
    """One batch on its way to `layer`, where the positions named by `reads` are read.

    `states` runs it unedited, and `edited` under edits. Both go through `_block`, and see or change its steps by a
    `Tap`. Throughout, `index` is a block's number, and `part` is the slice of the packed tokens that a stack holds.

    Attributes:
        kept: What the edits start from, by step and block, once `_run_unedited` has kept it.
    """

    def __init__(
        self,
        model: Model,
        parts: FusedModel,
        batch: Batch,
        layer: int,
        reads: str = "all",
        edits: Sequence[TokenEdit] = (),
    ) -> None:
        self.model = model
        self.parts = parts
        self.batch = batch
        self.layer = layer
        self.d_head = model.hooked.cfg.d_head
        self.kept: dict[tuple[str, int], Stack] = {}

        edited = np.zeros(batch.tokens.shape, bool)
        for name in {edit.positions for edit in edits}:
            # Skipping the tokens before an edit takes a whole unedited pass, which a single edit does not repay.
            edited |= batch.host_positions(name if len(edits) > 1 else "all")
        share = all(edit.ignores_examples for edit in edits)
        self.packing = Packing.of(batch, batch.host_positions(reads), edited, causal=model.causal, share=share)

        places = self.packing.places
        positions = places % batch.tokens.shape[1]
        types = model.tokenizer.inputs(batch.tokens, batch.mask).get("token_type_ids")
        if types is not None:
            types = types.take(places)
        self.embedded = parts.embed(batch.tokens.take(places), positions, types)
        self.rotations = parts.rotations(self.embedded, positions)

    def states(
        self, layers: Sequence[int], stores: Mapping[tuple[str, int], Sequence[dict[int, Tensor]]] | None = None
    ) -> dict[int, States]:
        """The unedited states. `stores` are given the activations of their site and block."""
        packing = self.packing
        states: dict[int, Tensor] = {}
        stores_by_step = {step: list(own) for step, own in (stores or {}).items()}
        for layer in set(layers) - {self.layer}:
            stores_by_step.setdefault(("input", layer), []).append(states)

        def fill_stores(name: str, index: int, value: Stack, part: slice) -> Stack:
            for store in stores_by_step.get((name, index), ()):
                store[index] = packing.spread(value, part)[0]
            return value

        last = self._run(0, self.embedded[None], packing.everything, fill_stores, known={})
        # It is the last block that drops the unread tokens, and at layer 0 none has run.
        part = packing.read if self.layer else packing.everything
        states[self.layer] = packing.spread(last, part)[0]
        return states

    def edited(self, edits: Sequence[TokenEdit | None]) -> Iterator[States]:
        """The state under each edit; None is the unedited model."""
        packing = self.packing
        read = packing.read
        changed = packing.changed

        needs_whole_pass = None in edits or changed.start > 0
        clean = self._run_unedited([edit for edit in edits if edit is not None], whole=needs_whole_pass)
        edits_per_stack = max(1, model_budget(self.model) // max(1, changed.stop - changed.start))
        changes_nothing_read = changed.start >= read.stop

        for beginning, group in groupby(edits, _beginning):
            alike = list(group)
            if beginning is None or changes_nothing_read:
                unedited = packing.spread(clean, read)[0]
                for _ in alike:
                    yield unedited
                continue

            before_edit = clean[:, : changed.start - read.start]
            for low in range(0, len(alike), edits_per_stack):
                stacked = [edit for edit in alike[low : low + edits_per_stack] if edit is not None]
                for state in self._run_stacked(stacked).split(1):
                    if before_edit.numel():
                        state = torch.cat([before_edit, state], 1)
                    yield packing.spread(state, read)[0]

    def _run_unedited(self, edits: Sequence[TokenEdit], whole: bool) -> Stack:
        """Keep what the edits will start from. The `whole` pass also gives the last state, and every block's keys."""
        steps = {(name, edit.first_block) for edit in edits for name in ("input", edit.site, *_OUTPUTS.values())}
        first_changed = self.packing.changed.start

        def keep(name: str, index: int, value: Stack, part: slice) -> Stack:
            if name in ("keys", "values"):
                self.kept[name, index] = value[:, :first_changed].clone()
            elif (name, index) in steps:
                self.kept[name, index] = value[:, max(0, first_changed - part.start) :]
            return value

        state = self.embedded[None]
        if whole:
            return self._run(0, state, self.packing.everything, keep, known={})
        for index in range(max(edit.first_block for edit in edits) + 1):
            state = self._block(index, state, self.packing.everything, keep, known={})
        return state

    def _run_stacked(self, edits: Sequence[TokenEdit]) -> Stack:
        """The last states under edits that begin at one site of one block."""
        start = edits[0].first_block
        site = edits[0].site

        known = {}
        for name in _unaffected_outputs(site, self.parts.parallel):
            known[name] = self.kept[name, start].repeat(len(edits), 1, 1)
        if site in _OUTPUTS:
            known[_OUTPUTS[site]] = torch.cat([self._updated_output(edit) for edit in edits])

        def apply_edits(name: str, index: int, value: Stack, part: slice) -> Stack:
            if name != site:
                return value
            for row, edit in zip(value.split(1), edits, strict=True):
                if index in edit.blocks:
                    edited = self._apply(edit, index, row, part)
                    if edited.data_ptr() != row.data_ptr():  # it did not write in place
                        row.copy_(edited)
            return value

        state = self.kept["input", start].repeat(len(edits), 1, 1)
        return self._run(start, state, self.packing.changed, apply_edits, known)

    def _updated_output(self, edit: TokenEdit) -> Stack:
        """The output of attention or the MLP in the edit's first block, from what the edit changes in its input."""
        index = edit.first_block
        before = self.kept[edit.site, index]
        after = self._apply(edit, index, before.clone(), self._leaving(index, self.packing.changed))

        weights = self.model.backend.writing_weights(edit.site, index)
        few = edit.columns(index)
        columns = slice(None) if few is None else torch.tensor(few, device=weights.device)
        change = after.flatten(2)[..., columns] - before.flatten(2)[..., columns]
        return self.kept[_OUTPUTS[edit.site], index] + change @ weights[columns]

    def _apply(self, edit: TokenEdit, index: int, value: Stack, part: slice) -> Stack:
        """Call an edit's hook functions on a stack of one row."""

        def lay(padded: Tensor) -> Tensor:
            return self.packing.pack(padded[None], part)

        for _, function in edit.block_hooks(self.model, self.batch, index, lay):
            value = function(value, hook=None)
        return value

    def _run(self, start: int, state: Stack, part: slice, tap: Tap, known: Mapping[str, Stack]) -> Stack:
        """The blocks from `start` up to the layer read. `known` has outputs of the first of them."""
        for index in range(start, self.layer):
            state = self._block(index, state, part, tap, known if index == start else {})
        if self.layer == len(self.parts.blocks):
            state = self.parts.final_norm(state)
        return state

    def _block(self, index: int, state: Stack, part: slice, tap: Tap, known: Mapping[str, Stack]) -> Stack:
        """A block on some tokens. Of the outputs of attention and the MLP, those that are `known` are not computed."""
        block = self.parts.blocks[index]
        norm_after = self.parts.family.norm_after
        leaving = self._leaving(index, part)
        state = tap("input", index, state, part)

        attention = known.get("attention output")
        if attention is None:
            normed = state if norm_after else block.attention_norm(state)
            heads = self._attend(index, normed, part, leaving, tap)
            heads = tap("heads", index, heads, leaving)
            attention = block.attention_out(heads.flatten(2))
        attention = tap("attention output", index, attention, leaving)
        attention = tap("attention", index, block.after_attention(attention), leaving)

        state = state[:, _within(leaving, part)]
        middle = state + attention
        if norm_after:
            middle = block.attention_norm(middle)

        mlp = known.get("mlp output")
        if mlp is None:
            stream = state if self.parts.parallel else middle
            normed = middle if norm_after else block.mlp_norm(stream)
            neurons = tap("neurons", index, block.neurons(normed), leaving)
            mlp = block.down(neurons)
        mlp = tap("mlp output", index, mlp, leaving)
        mlp = tap("mlp", index, block.after_mlp(mlp), leaving)

        state = middle.add_(mlp)
        if norm_after:
            state = block.mlp_norm(state)
        return tap("residual", index, state, leaving)

    def _leaving(self, index: int, part: slice) -> slice:
        """The tokens of `part` whose state a block has to give."""
        if index < self.layer - 1:
            return part
        read = self.packing.read
        return slice(max(part.start, read.start), read.stop)

    def _attend(self, index: int, normed: Stack, part: slice, leaving: slice, tap: Tap) -> Stack:
        """Each head's z at the `leaving` tokens. Attention itself runs on padded rows."""
        block = self.parts.blocks[index]
        packing = self.packing
        rotation = self.rotations.get(block.rotation)

        def by_head(value: Stack) -> Stack:
            return value.unflatten(-1, (-1, self.d_head))

        def rotated(value: Stack, tokens: slice) -> Stack:
            if rotation is None:
                return value
            cos, sin = rotation
            return rotate(value, (cos[tokens], sin[tokens]))

        def with_earlier_tokens(name: str, value: Stack) -> Tensor:
            value = tap(name, index, value, part)
            if part.start:
                earlier = self.kept[name, index].expand(len(value), -1, -1, -1)
                value = torch.cat([earlier, value], 1)
            return packing.spread(value, packing.everything).flatten(0, 1)

        keys = block.key_norm(by_head(block.keys(normed)))
        keys = with_earlier_tokens("keys", rotated(keys, part))
        values = with_earlier_tokens("values", by_head(block.values(normed)))

        queries = block.query_norm(by_head(block.queries(normed[:, _within(leaving, part)])))
        queries = packing.spread(rotated(queries, leaving), leaving).flatten(0, 1)

        rows = len(normed)
        visible = None if self.model.causal else self.batch.mask.repeat(rows, 1)
        z = block.attend(queries, keys, values, visible)
        return packing.pack(z.unflatten(0, (rows, -1)), leaving)


def _beginning(edit: TokenEdit | None) -> tuple[int, str] | None:
    """The block and the site at which an edit begins. Edits that share these can be stacked."""
    return None if edit is None else (edit.first_block, edit.site)


def _unaffected_outputs(site: str, parallel: bool) -> list[str]:
    """The outputs of a block that stay as they were in the unedited pass, up to an edit at this site of it."""
    if site == "input":
        return []

    outputs = []
    if site != "heads":
        outputs.append("attention output")
    feeds_mlp = site == "neurons" or (site in ("heads", "attention output", "attention") and not parallel)
    if not feeds_mlp:
        outputs.append("mlp output")
    return outputs


def _within(part: slice, whole: slice) -> slice:
    """Where some packed tokens lie in a stack that holds those of `whole`."""
    return slice(part.start - whole.start, part.stop - whole.start)
