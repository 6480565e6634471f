"""What one pass over questions can gather: sentence states, pooled activations, and a site's statistics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.passes import Variant, checked, map_batches, read_layers
from srl_interp.hooks.collection import collect
from srl_interp.models.model import Hook, Model
from srl_interp.readouts.fitting import SentenceStates
from srl_interp.support.hashing import generator

BANK = 512
"""Tokens kept for resampling, each from another question."""


@dataclass(frozen=True)
class Profile:
    """A site of one block over some questions. Token statistics leave out position 0, an attention sink."""

    mean: Float[np.ndarray, " coordinate"]
    variance: Float[np.ndarray, " coordinate"]
    bank: Float[np.ndarray, "token coordinate"]
    pooled: Float[np.ndarray, "question coordinate"]


class Recorder:
    """Builds the `Profile` of a site in several blocks, from passes that may also cover other questions."""

    def __init__(self, items: Sequence[Encoded], site: str, blocks: Sequence[int], pooling: str | None) -> None:
        self.site, self.blocks, self.pooling = site, list(blocks), pooling
        self.rows = {id(item): row for row, item in enumerate(items)}
        self.waiting = {id(item): item for item in items}
        donors = generator("bank").permutation(len(items))[:BANK]
        self.donors = {id(items[row]): slot for slot, row in enumerate(donors)}
        self.tokens = 0
        self.arrays: dict[int, dict[str, np.ndarray]] = {}

    def summarise(self, model: Model, batch: Batch, store: dict[int, Tensor]) -> dict[int, list[np.ndarray]]:
        wanted = torch.tensor([id(item) in self.waiting for item in batch.items], device=model.device)
        counted = batch.positions("after-first") & wanted[:, None]
        pooled = batch.positions("answer" if self.pooling == "answer" else "all")
        weights = torch.stack([counted.float(), pooled / pooled.sum(1, keepdim=True)], 1)
        picks = [1 + int(item.ids.sum()) % (len(item) - 1) for item in batch.items]
        summaries = {}
        for block, value in store.items():
            value = value.flatten(2).float()
            sums = checked(model, weights @ value, block + 1)
            squares = weights[:, :1] @ value.square()
            parts = sums[:, 0], squares[:, 0], value[range(len(picks)), picks], sums[:, 1]
            summaries[block] = [part.cpu().numpy() for part in parts]
        return summaries

    def add(self, items: Sequence[Encoded], summaries: dict[int, list[np.ndarray]]) -> None:
        fresh = [(index, item) for index, item in enumerate(items) if self.waiting.pop(id(item), None) is not None]
        self.tokens += sum(len(item) - 1 for _, item in fresh)
        for block, (sums, squares, picked, pooled) in summaries.items():
            if block not in self.arrays:
                width = sums.shape[1]
                self.arrays[block] = {
                    "moments": np.zeros((2, width)),
                    "bank": np.zeros((len(self.donors), width), np.float32),
                    "pooled": np.zeros((len(self.rows) if self.pooling else 0, width), np.float32),
                }
            arrays = self.arrays[block]
            arrays["moments"] += [sums.sum(0, dtype=float), squares.sum(0, dtype=float)]
            for index, item in fresh:
                if self.pooling:
                    arrays["pooled"][self.rows[id(item)]] = pooled[index]
                if id(item) in self.donors:
                    arrays["bank"][self.donors[id(item)]] = picked[index]

    def finish(self, model: Model) -> dict[int, Profile]:
        """Run the questions that no pass has covered, and give the profiles."""
        if self.waiting and self.blocks:
            read_states(model, list(self.waiting.values()), [], recorder=self, label="Recording activations")
        profiles = {}
        for block, arrays in self.arrays.items():
            mean, square = arrays["moments"] / self.tokens
            profiles[block] = Profile(mean, (square - mean**2).clip(0), arrays["bank"], arrays["pooled"])
        return profiles


def read_states(
    model: Model,
    items: Sequence[Encoded],
    layers: Sequence[int],
    *,
    recorder: Recorder | None = None,
    variant: Variant | None = None,
    label: str = "Reading states",
) -> dict[int, SentenceStates]:
    """The sentence tokens' states at `layers`, on the model's device. A `recorder` shares the pass."""
    edges = np.cumsum([0, *(item.size for item in items)])
    values = {layer: torch.empty(edges[-1], model.d_model, device=model.device) for layer in layers}

    def work(batch: Batch) -> tuple[dict[int, Tensor], dict[int, list[np.ndarray]]]:
        store: dict[int, Tensor] = {}
        hooks: list[Hook] = variant.hooks(model, batch) if variant else []
        recording = recorder is not None and any(id(item) in recorder.waiting for item in batch.items)
        blocks = recorder.blocks if recorder and recording else []
        hooks += collect(model, recorder.site, blocks, store) if recorder else []
        states = read_layers(model, batch, sorted({*layers, max(blocks, default=-1) + 1}), hooks)
        summaries = recorder.summarise(model, batch, store) if recorder and recording else {}
        return {layer: states[layer][batch.sentence].float() for layer in layers}, summaries

    for rows, (states, summaries) in map_batches(model, items, work, label):
        places = torch.from_numpy(np.concatenate([np.arange(edges[row], edges[row + 1]) for row in rows]))
        for layer in layers:
            values[layer][places.to(model.device)] = states[layer]
        if recorder and summaries:
            recorder.add([items[row] for row in rows], summaries)
    return {layer: SentenceStates(items, values[layer]) for layer in layers}
