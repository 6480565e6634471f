"""Fitting a protocol's readout at one or more layers, and scoring questions with it."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch

from srl_interp.engine.batching import Batch
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.passes import Variant, map_batches, read_layers, run_variants
from srl_interp.models.model import Model
from srl_interp.readouts.fitting import fit_adamw, fit_converged
from srl_interp.readouts.spans import Scores, SpanReadout
from srl_interp.support.hashing import generator

from .protocols import Protocol, seed_series
from .recording import Recorder, read_states

MIN_QUESTIONS = 10
"""The fewest questions on which a role is fitted or scored."""


def head_roles(items: Sequence[Encoded], protocol: Protocol, least: int = MIN_QUESTIONS) -> tuple[str, ...]:
    """The roles that get a head of their own; none for a single head."""
    counts = Counter(item.example.role for item in items)
    return tuple(sorted(role for role in counts if counts[role] >= least)) if protocol.readout == "per-role" else ()


def fit_readouts(
    model: Model,
    items: Sequence[Encoded],
    layers: Sequence[int],
    roles: tuple[str, ...],
    protocol: Protocol,
    *,
    seed: int,
    held_out: Sequence[Encoded] = (),
    recorders: Sequence[Recorder] = (),
    variant: Variant | None = None,
) -> dict[int, SpanReadout]:
    """A readout for each layer. Roles go one at a time, so that only one role's states are ever in memory."""
    weights: dict[int, list[torch.Tensor]] = {layer: [] for layer in layers}
    for role in roles or (None,):
        own = [item for item in items if role in (None, item.example.role)]
        label = f"Fitting the {role or 'span'} head"
        if protocol.fit == "converged":
            states = read_states(model, own, layers, recorders=recorders, variant=variant, label=label)
            for layer in layers:
                weights[layer].append(fit_converged(states.pop(layer))[None])
            continue
        own = [own[index] for index in generator("order", seed).permutation(len(own))]
        stopping = [item for item in held_out if role in (None, item.example.role)] or own
        states = read_states(model, own, layers, recorders=recorders, variant=variant, label=label)
        checks = read_states(model, stopping, layers, recorders=recorders, variant=variant, label=label)
        for layer in layers:
            weights[layer].append(fit_adamw(states.pop(layer), checks.pop(layer), seed_series(seed, protocol.seeds)))
    return {layer: SpanReadout(torch.stack(heads, 1), roles) for layer, heads in weights.items()}


def score_layers(
    model: Model, items: Sequence[Encoded], readouts: Mapping[int, SpanReadout], metric: str
) -> dict[int, Scores]:
    """Every layer's readout, from one pass."""

    def work(batch: Batch) -> dict[int, Scores]:
        states = read_layers(model, batch, list(readouts))
        return {layer: readout.score(states[layer], batch, metric) for layer, readout in readouts.items()}

    batches = list(map_batches(model, items, work, "Scoring layers"))
    return {layer: Scores.gather([(rows, scores[layer]) for rows, scores in batches]) for layer in readouts}


def score_variants(
    model: Model,
    items: Sequence[Encoded],
    layer: int,
    readout: SpanReadout,
    variants: Sequence[Variant | None],
    metric: str,
    label: str = "Scoring",
) -> list[Scores]:
    """Every seed's and every role's head under each variant, from one pass a variant."""

    def work(batch: Batch) -> list[Scores]:
        return [readout.score(state, batch, metric) for state in run_variants(model, batch, layer, variants)]

    batches = list(map_batches(model, items, work, label))
    return [Scores.gather([(rows, scores[index]) for rows, scores in batches]) for index in range(len(variants))]
