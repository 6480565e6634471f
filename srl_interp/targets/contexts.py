"""The answers that excite a neuron or a feature most, by role and function."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from srl_interp.data.crossing import function_of
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.neuron_sets import Neurons, list_neurons
from srl_interp.methods.recording import Profile

UNITS, GROUPS = 20, 3


def context_rows(experiment: Experiment, chosen: Neurons, profiles: Mapping[int, Profile]) -> Iterator[dict[str, Any]]:
    """For each unit, the top answer of each of the few kinds of answer on which it is highest on average."""
    items = experiment.profiles.questions(experiment.protocol.select_on)
    kinds: dict[tuple[str, str | None], list[int]] = {}
    for row, item in enumerate(items):
        kinds.setdefault((item.example.role, function_of(item.example)), []).append(row)
    for block, index in list_neurons(chosen)[:UNITS]:
        values = profiles[block].pooled[0, :, index]
        means = {kind: float(values[rows].mean()) for kind, rows in kinds.items()}
        for kind in sorted(means, key=means.__getitem__, reverse=True)[:GROUPS]:
            top = kinds[kind][int(np.argmax(values[kinds[kind]]))]
            sentence, span = items[top].example.sentence, items[top].characters(*items[top].gold)
            place = {"block": block, "number": index, "role": kind[0], "function": kind[1], "mean": means[kind]}
            yield place | {"activation": values[top], "sentence": sentence, "answer": sentence[slice(*span)]}
