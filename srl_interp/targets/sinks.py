"""The neurons that build attention sinks, at position 0 and at such tokens as the first full stop.

They are far larger than any other, so replacing one by its mean shakes every token, and selection by effect would
take them. A control that is scaled up to their size wrecks the model, and hides what the other neurons do.
"""

import numpy as np
import torch
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.passes import map_batches
from srl_interp.hooks.collection import keep_activations
from srl_interp.methods.tasks.base import Task

MASSIVE = 10
"""A massive neuron's sd is over this many times the 95th percentile of its block's."""


def sink_neurons(task: Task) -> set[tuple[int, int]]:
    """Each (block, neuron) below the layer read that is massive, and that also fires at position 0."""
    runner, model, blocks, first = task.runner, task.model, range(task.layer), task.profiles.inputs("train")[:1]

    def at_start(batch: Batch) -> Tensor:
        store: dict[int, Tensor] = {}
        model.run(batch.tokens, batch.mask, hooks=keep_activations(model, "neurons", blocks, store), layer=task.layer)
        return torch.stack([store[block][0, 0] for block in blocks])

    def compute() -> Arrays:
        ((_, values),) = map_batches(model, first, at_start, "Finding sinks")
        return {"starts": values.float().cpu().numpy()}

    starts = runner.cache.fetch("sinks", runner.key(first, task.layer), compute)["starts"]
    profiles, found = task.profiles.of("neurons", "train", blocks), set[tuple[int, int]]()
    for block, start in zip(blocks, starts, strict=True):
        spread = np.sqrt(profiles[block].variance)
        sinks = (spread > MASSIVE * np.quantile(spread, 0.95)) & (abs(start) > abs(profiles[block].mean) + spread)
        found |= {(block, neuron) for neuron in np.flatnonzero(sinks).tolist()}
    return found
