"""Activation patching between sentences whose two noun phrases keep their places and swap their roles."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, permutations

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.passes import map_batches, read_layers, run_variants
from srl_interp.hooks.ablation import ablate_site
from srl_interp.models.model import Hook, Mask, Model, States
from srl_interp.readouts.spans import gold_log_prob

from .experiment import Experiment

REGIONS = ("question", "before", "first phrase", "between", "second phrase", "after")


@dataclass(frozen=True)
class Pair:
    """The same question about two sentences of the same length. Each one's answer is the other's wrong answer."""

    base: Encoded
    source: Encoded

    def region(self, name: str) -> tuple[int, int]:
        """Its first and last position, which are in reverse order if it is empty."""
        first, second = sorted((self.base.gold, self.source.gold))
        cuts = [first[0], first[1] + 1, second[0], second[1] + 1]
        edges = [0, self.base.start, *(self.base.start + cut for cut in cuts), len(self.base)]
        return edges[REGIONS.index(name)], edges[REGIONS.index(name) + 1] - 1


def find_pairs(items: Sequence[Encoded]) -> list[Pair]:
    """Both directions of each pair. Only tokens between the phrases may differ, so positions line up exactly."""
    groups = defaultdict(list)
    for item in items:
        groups[item.example.item, item.example.question, len(item)].append(item)
    pairs = []
    for (name, _, _), group in groups.items():
        for pair in (Pair(*two) for two in permutations(group, 2) if name is not None):
            low, high = pair.region("between")
            differing = np.flatnonzero(pair.base.ids != pair.source.ids)
            if len(differing) and low <= differing[0] and differing[-1] <= high:
                pairs.append(pair)
    return pairs


@dataclass(frozen=True)
class _Patch:
    first_block: int
    values: States
    where: Mask

    def hooks(self, model: Model, batch: Batch) -> list[Hook]:
        return ablate_site(model, "input", self.first_block, replacement=self.values, where=self.where)


def patch_pairs(
    experiment: Experiment, pairs: Sequence[Pair]
) -> tuple[Float[np.ndarray, "2 pair"], Float[np.ndarray, "layer region pair"]]:
    """The readout's preference for the source's answer over the base's, in nats.

    First on the base and the source as they are; then on the base with the source's residual in each layer and region.
    """
    model, layer, readout = experiment.model, experiment.layer, experiment.readout
    # A base can have several sources, so each pair gets a row of its own.
    bases = [replace(pair.base) for pair in pairs]
    by_base = dict(zip(map(id, bases), pairs, strict=True))

    def work(batch: Batch) -> np.ndarray:
        own = [by_base[id(item)] for item in batch.items]
        source = Batch.of([pair.source for pair in own], model.tokenizer.padding, model.device)

        def preference(state: States) -> Tensor:
            log_probs = readout.log_probs(state, batch)
            return (gold_log_prob(log_probs, source) - gold_log_prob(log_probs, batch)).mean(0)

        states = read_layers(model, source, range(layer + 1))
        regions = [batch.between([pair.region(name) for pair in own]) for name in REGIONS]
        patches = [_Patch(block, states[block], where) for block in range(layer) for where in regions]
        results = chain([states[layer]], run_variants(model, batch, layer, [None, *patches]))
        return torch.stack([preference(state) for state in results]).cpu().double().numpy()

    values = np.empty((2 + layer * len(REGIONS), len(pairs)))
    for rows, part in map_batches(model, bases, work, "Patching"):
        values[:, rows] = part
    return values[[1, 0]], values[2:].reshape(layer, len(REGIONS), -1)
