"""A set of neurons: block → indices."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from srl_interp.models.model import Model
from srl_interp.models.plain import Plain
from srl_interp.support.errors import OptionError

Neurons = dict[int, tuple[int, ...]]


def group_neurons(pairs: Iterable[tuple[int, int]]) -> Neurons:
    groups: dict[int, list[int]] = {}
    for block, index in sorted(set(pairs)):
        groups.setdefault(int(block), []).append(int(index))
    return {block: tuple(indices) for block, indices in groups.items()}


def list_neurons(neurons: Mapping[int, Iterable[int]]) -> list[tuple[int, int]]:
    return [(block, index) for block, indices in neurons.items() for index in indices]


def _whole(value: Any, what: str, count: int, unit: str) -> int:
    value = int(value) if isinstance(value, str) and value.isdecimal() else value  # JSON keys are strings
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 0 <= int(value) < count:
        raise OptionError(f"{unit}s= names {what} {value!r}, but this model has {what}s 0 to {count - 1}.")
    return int(value)


def check_units(given: Any, unit: str, blocks: int, width: int) -> Neurons:
    """A user's block → numbers of a `unit`, such as "head", with every number checked."""
    if not isinstance(given, Mapping):
        raise OptionError(f"{unit}s= maps a block to indices, as in {{3: [1, 7]}}; got {given!r:.60}.")
    pairs = []
    for block, indices in given.items():
        indices = indices.tolist() if hasattr(indices, "tolist") else indices
        indices = indices if isinstance(indices, Iterable) and not isinstance(indices, str) else [indices]
        pairs += [(_whole(block, "block", blocks, unit), _whole(index, unit, width, unit)) for index in indices]
    if not pairs:
        raise OptionError(f"{unit}s= is empty. Name at least one {unit}, or leave it out to have them selected.")
    return group_neurons(pairs)


def check_neurons(neurons: Any, model: Model | Plain) -> Neurons:
    """A user's set, or that of another result, with every number checked against the model."""
    return check_units(getattr(neurons, "neurons", neurons), "neuron", model.n_layers, model.d_mlp)
