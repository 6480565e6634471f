"""What one pass over questions can gather: sentence states, pooled activations, and a site's statistics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Edit
from srl_interp.engine.encoding import Input
from srl_interp.engine.passes import map_batches, read_layers
from srl_interp.engine.runner import Evidence, gather
from srl_interp.models.model import Hook, Model
from srl_interp.readouts.states import SentenceStates
from srl_interp.support.hashing import generator
from srl_interp.support.spill import empty_array

BANK = 512
"""Tokens kept for resampling, each from another question."""
COMPACT_FROM = 1 << 28
"""The bytes of states from which a readout that allows it gets them in bfloat16."""
Transform = Callable[[Tensor], Tensor]
Summaries = dict[int, tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Profile:
    """A site of one block over some questions. Token statistics leave out position 0, an attention sink.

    `pooled` has each question's mean over some positions, for each way of pooling that was asked for.
    """

    mean: Float[np.ndarray, " coordinate"]
    variance: Float[np.ndarray, " coordinate"]
    bank: Float[np.ndarray, "token coordinate"]
    pooled: Float[np.ndarray, "pooling question coordinate"]
    rate: Float[np.ndarray, " coordinate"] = field(default_factory=lambda: np.zeros(0))
    """For features, the share of tokens at which each fires."""


class Recorder:
    """Builds the `Profile` of a site in several blocks, from passes that may also cover other questions."""

    def __init__(
        self,
        items: Sequence[Input],
        site: str,
        blocks: Sequence[int],
        poolings: Sequence[str],
        transform: Transform | None = None,
    ) -> None:
        self.site, self.blocks, self.poolings, self.transform = site, list(blocks), poolings, transform
        self.rows = {id(item): row for row, item in enumerate(items)}
        self.waiting = {id(item): item for item in items}
        donors = generator("bank").permutation(len(items))[:BANK]
        self.donors = {id(items[row]): slot for slot, row in enumerate(donors)}
        self.tokens = 0
        self.arrays: dict[int, dict[str, Tensor]] = {}

    def summarise(self, batch: Batch, store: dict[int, Tensor]) -> Summaries:
        """What a batch adds in each block. This changes nothing, so a batch that ran out of memory can run again."""
        wanted = torch.tensor([id(item) in self.waiting for item in batch.items], device=batch.tokens.device)
        counted = batch.positions("after-first") & wanted[:, None]
        pooled = (batch.positions("all" if name == "sequence" else name) for name in self.poolings)
        weights = torch.stack([counted.float(), *(where / where.sum(1, keepdim=True) for where in pooled)], 1)
        picks = batch.numbered("donor", lambda item: 1 + int(item.ids.sum()) % (len(item) - 1))
        rows, summaries = torch.arange(len(picks), device=picks.device), {}
        for block, value in store.items():
            value = (self.transform(value) if self.transform else value).flatten(2).float()
            sums = batch.watched(weights @ value, block + 1)
            moments = torch.cat([sums[:, :1], weights[:, :1] @ value.square()], 1)
            if self.transform:
                moments = torch.cat([moments, weights[:, :1] @ (value != 0).float()], 1)
            exact = torch.float32 if value.is_mps else torch.float64
            summaries[block] = moments.sum(0, dtype=exact), value[rows, picks], sums[:, 1:]
        return summaries

    def add(self, items: Sequence[Input], summaries: Summaries) -> None:
        """Add a batch's summaries to the totals, on the device."""
        fresh = [(index, item) for index, item in enumerate(items) if self.waiting.pop(id(item), None) is not None]
        self.tokens += sum(len(item) - 1 for _, item in fresh)
        device = next(iter(summaries.values()))[0].device
        pools, donors = (
            torch.tensor([(i, places[id(item)]) for i, item in fresh if id(item) in places], device=device)
            .view(-1, 2)
            .long()
            for places in (self.rows, self.donors)
        )
        for block, (moments, picked, pooled) in summaries.items():
            if block not in self.arrays:
                self.arrays[block] = {
                    "moments": torch.zeros_like(moments),
                    "bank": picked.new_zeros(len(self.donors), picked.shape[1]),
                    "pooled": picked.new_zeros(len(self.poolings), len(self.rows), picked.shape[1]),
                }
            arrays = self.arrays[block]
            arrays["moments"] += moments
            arrays["pooled"][:, pools[:, 1]] = pooled[pools[:, 0]].transpose(0, 1)
            arrays["bank"][donors[:, 1]] = picked[donors[:, 0]]

    def finish(self, model: Model) -> dict[int, Profile]:
        """Run the questions that no pass has covered, and give the profiles."""
        if self.waiting and self.blocks:
            read_states(model, list(self.waiting.values()), [], recorders=[self], label="Recording activations")
        profiles = {}
        for block in list(self.arrays):
            arrays = {name: array.cpu().numpy() for name, array in self.arrays.pop(block).items()}
            mean, square, *rate = arrays["moments"].astype(float) / self.tokens
            profiles[block] = Profile(mean, (square - mean**2).clip(0), arrays["bank"], arrays["pooled"], *rate)
        return profiles


def storage_dtype(model: Model, items: Sequence[Input], layers: int, compact: bool) -> torch.dtype:
    """The dtype in which the states of these questions are kept for a fit."""
    size = 4 * layers * sum({item.run_key: item.size for item in items}.values()) * model.d_model
    return torch.bfloat16 if compact and size > COMPACT_FROM else torch.float32


def _allocate(model: Model, layers: int, tokens: int, dtype: torch.dtype) -> Float[Tensor, "layer token width"]:
    """On the model's device if they fit with ease, else in a temporary file that the system pages in as needed."""
    shape = (layers, tokens, model.d_model)
    if model.device.type == "cuda" and dtype.itemsize * np.prod(shape) <= torch.cuda.mem_get_info(model.device)[0] // 2:
        return torch.empty(shape, dtype=dtype, device=model.device)
    held = torch.from_numpy(empty_array(shape, f"i{dtype.itemsize}")).view(dtype)
    return held.to(model.device) if model.device.type != "cuda" and held.nbytes <= 2 << 30 else held


def read_states(
    model: Model,
    items: Sequence[Any],
    layers: Sequence[int],
    *,
    recorders: Sequence[Recorder] = (),
    edit: Edit | None = None,
    label: str = "Reading states",
    dtype: torch.dtype = torch.float32,
    compact: bool = False,
) -> dict[int, SentenceStates]:
    """The sentence tokens' states at `layers`. The `recorders` share the pass.

    With `compact`, questions that have the same input are stored once.
    """
    asked, compact = items, compact and (edit is None or edit.ignores_questions)
    keys = [item.run_key if compact else row for row, item in enumerate(items)]
    sizes = {key: item.size for key, item in zip(keys, items, strict=True)}
    firsts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
    values = _allocate(model, len(layers), sum(sizes.values()), dtype)
    # A repeat stays in the pass only if a recorder wants it.
    waiting = {number for recorder in recorders if recorder.blocks for number in recorder.waiting}
    needed = {key: row for row, key in enumerate(keys)}.values()
    kept = sorted({*needed, *(row for row, item in enumerate(items) if id(item) in waiting)})
    items, starts = [items[row] for row in kept], np.array([firsts[key] for key in keys])

    def work(batch: Batch) -> tuple[list[Tensor], list[tuple[Recorder, Summaries]]]:
        active = [r for r in recorders if r.blocks and any(id(item) in r.waiting for item in batch.items)]
        stores: dict[Recorder, dict[int, Tensor]] = {recorder: {} for recorder in active}
        hooks: list[Hook] = edit.hooks(model, batch) if edit else []
        watch = [(recorder.site, recorder.blocks, store) for recorder, store in stores.items()]
        states = read_layers(
            model, batch, sorted({*layers, *(max(r.blocks) + 1 for r in active)}), hooks, watch=watch, reads="sentence"
        )
        summaries = [(recorder, recorder.summarise(batch, store)) for recorder, store in stores.items()]
        inside = batch.placed("sentence places", lambda: np.flatnonzero(batch.host_positions("sentence")))
        return [states[layer].flatten(0, 1)[inside] for layer in layers], summaries

    for rows, (states, summaries) in map_batches(model, items, work, label):
        places = torch.from_numpy(np.concatenate([starts[kept[row]] + np.arange(items[row].size) for row in rows]))
        for index, state in enumerate(states):
            values[index, places.to(values.device)] = state.to(values)
        for recorder, summary in summaries:
            recorder.add([items[row] for row in rows], summary)
    return {
        layer: SentenceStates(asked, values[index], starts if compact else None) for index, layer in enumerate(layers)
    }


def pool_layers(model: Model, items: Sequence[Input], positions: str) -> Float[np.ndarray, "layer question width"]:
    """Every layer's state, averaged over these positions of each question."""

    def work(batch: Batch) -> list[Evidence]:
        where = batch.positions(positions)
        weights = (where / where.sum(1, keepdim=True))[:, None]
        states = read_layers(model, batch, range(model.n_layers + 1)).values()
        return [{"mean": (weights.to(state) @ state)[:, 0].T} for state in states]

    return np.stack([layer["mean"].T for layer in gather(map_batches(model, items, work, "Reading layers"))])
