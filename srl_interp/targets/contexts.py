"""The answers that excite a neuron or a feature most, by role and function."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from srl_interp.data.sampling import sample
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.methods.sites.recording import Recorder, Transform
from srl_interp.methods.sites.unit_sets import Neurons, list_neurons
from srl_interp.methods.tasks.base import Task

UNITS, GROUPS, INPUTS = 20, 3, 400


def context_rows(
    task: Task, role: str, chosen: Neurons, site: str, transform: Transform | None = None
) -> Iterator[dict[str, Any]]:
    """For each unit, the top answer of each of the few kinds of answer on which it is highest on average."""
    everything, labelled = task.profiles.inputs(task.protocol.select_on), task.labelled(role)
    labels = dict(zip(everything, zip(labelled.roles, labelled.functions, strict=True), strict=True))
    items = sample(everything, INPUTS, "contexts", task.seed)

    def pool() -> Arrays:
        profiles = Recorder(items, site, list(chosen), [task.protocol.pooling], transform).finish(task.model)
        return {str(block): profiles[block].pooled[0][:, list(units)] for block, units in chosen.items()}

    cache = Cache(None) if transform else task.runner.cache
    pooled = cache.fetch("contexts", task.runner.key(items, site, task.protocol.pooling, list_neurons(chosen)), pool)
    kinds: dict[tuple[str, str | None], list[int]] = {}
    for row, item in enumerate(items):
        kinds.setdefault(labels[item], []).append(row)
    for block, index in list_neurons(chosen)[:UNITS]:
        values = pooled[str(block)][:, chosen[block].index(index)]
        means = {kind: float(values[rows].mean()) for kind, rows in kinds.items()}
        for kind in sorted(means, key=means.__getitem__, reverse=True)[:GROUPS]:
            top = kinds[kind][int(np.argmax(values[kinds[kind]]))]
            sentence, span = items[top].sentence, items[top].characters(*items[top].gold)
            place = {"block": block, "number": index, "role": kind[0], "function": kind[1], "mean": means[kind]}
            yield place | {"activation": values[top], "sentence": sentence, "answer": sentence[slice(*span)]}
