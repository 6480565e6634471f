"""The answers that excite a neuron or a feature most, by role and function."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from srl_interp.methods.sites.recording import Profile
from srl_interp.methods.sites.unit_sets import Neurons, list_neurons
from srl_interp.methods.tasks.base import Task

UNITS, GROUPS = 20, 3


def context_rows(task: Task, role: str, chosen: Neurons, profiles: Mapping[int, Profile]) -> Iterator[dict[str, Any]]:
    """For each unit, the top answer of each of the few kinds of answer on which it is highest on average."""
    items, labelled = task.profiles.inputs(task.protocol.select_on), task.labelled(role)
    kinds: dict[tuple[str, str | None], list[int]] = {}
    for row, kind in enumerate(zip(labelled.roles, labelled.functions, strict=True)):
        kinds.setdefault(kind, []).append(row)
    for block, index in list_neurons(chosen)[:UNITS]:
        values = profiles[block].pooled[0, :, index]
        means = {kind: float(values[rows].mean()) for kind, rows in kinds.items()}
        for kind in sorted(means, key=means.__getitem__, reverse=True)[:GROUPS]:
            top = kinds[kind][int(np.argmax(values[kinds[kind]]))]
            sentence, span = items[top].sentence, items[top].characters(*items[top].gold)
            place = {"block": block, "number": index, "role": kind[0], "function": kind[1], "mean": means[kind]}
            yield place | {"activation": values[top], "sentence": sentence, "answer": sentence[slice(*span)]}
