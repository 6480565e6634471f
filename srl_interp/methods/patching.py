"""Activation patching between sentences whose two noun phrases keep their places and swap their roles."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, permutations

import numpy as np
from einops import rearrange
from jaxtyping import Float

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.passes import map_batches, read_layers, run_edits
from srl_interp.engine.runner import Evidence, gather
from srl_interp.engine.scored_sentences import scoring_rows
from srl_interp.hooks.overwriting import ablate_site
from srl_interp.models.model import Hook, Mask, Model, States

from .experiment import Experiment
from .preferences import frame_pair, scored_tokens

REGIONS = ("question", "before", "first phrase", "between", "second phrase", "after")
STIMULUS_REGIONS = ("before", "first difference", "between", "last difference", "after")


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
class _Patch(TokenEdit):
    site, positions = "input", "all"

    block: int
    values: States
    where: Mask

    @property
    def blocks(self) -> list[int]:
        return [self.block]

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        return ablate_site(model, "input", block, replacement=lay(self.values), where=lay(self.where))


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

    def batch_of(items: Sequence[Encoded]) -> Batch:
        return Batch.of(items, model.tokenizer.padding, model.device)

    def work(batch: Batch) -> list[Evidence]:
        own = [by_base[id(item)] for item in batch.items]
        source = batch_of([pair.source for pair in own])
        # Each sentence with the source's answer, and with the base's.
        as_base = batch_of([replace(pair.base, gold=pair.source.gold) for pair in own]), batch
        as_source = source, batch_of([replace(pair.source, gold=pair.base.gold) for pair in own])

        def preference(state: States, asked: tuple[Batch, Batch]) -> Evidence:
            theirs, ours = (readout.evidence(state, one)[readout.judged.name] for one in asked)
            return {"preference": (theirs - ours).mean(0)}

        states = read_layers(model, source, range(layer + 1))
        regions = [batch.between([pair.region(name) for pair in own]) for name in REGIONS]
        patches = [_Patch(block, states[block], where) for block in range(layer) for where in regions]
        # The verb stands between the phrases, so a readout that looks at it finds it where that region came from.
        layouts = [as_base, *(as_source if name == "between" else as_base for _ in range(layer) for name in REGIONS)]
        patched = zip(run_edits(model, batch, layer, [None, *patches], readout.reads), layouts, strict=True)
        return [preference(states[layer], as_source), *(preference(*one) for one in patched)]

    values = np.stack([part["preference"] for part in gather(map_batches(model, bases, work, "Patching"))])
    return values[[1, 0]], rearrange(values[2:], "(layer region) pair -> layer region pair", layer=layer)


def aligned_stimuli(experiment: Experiment, items: Sequence[Encoded]) -> list[tuple[Encoded, Pair]]:
    """The pairs whose sentences are equally long, and which score tokens after the first in which they differ.

    The base is the other sentence and the source the preferred one. Their gold spans are the first and the last
    differing token, so that the regions are as for two phrases.
    """
    found = []
    for item in items:
        source, base = frame_pair(experiment.model, item.example)
        if len(base) != len(source) or not len(differing := np.flatnonzero(base.ids != source.ids) - base.start):
            continue
        first, last = int(differing[0]), int(differing[-1])
        if not experiment.model.causal or scored_tokens(source)[-1] > first:
            found.append(
                (source, Pair(replace(base, gold=(first, first)), replace(source, gold=(last + (last == first), last))))
            )
    return found


def patch_stimuli(
    experiment: Experiment, pairs: Sequence[tuple[Encoded, Pair]]
) -> tuple[Float[np.ndarray, "2 pair"], Float[np.ndarray, "layer region pair"]]:
    """As `patch_pairs`, for the log-probability of the preferred sentence's scored tokens, each in its own place."""
    model, layer, readout = experiment.model, experiment.layer, experiment.readout
    rows, counts = {}, []
    for source, pair in pairs:
        counts.append(len(own := scoring_rows(model, source, source.example.sentence, scored_tokens(source))))
        for row in own:
            base = replace(row, ids=np.where(row.ids == source.ids, pair.base.ids, row.ids))  # masked alike
            rows[base] = row, pair

    def work(batch: Batch) -> list[Evidence]:
        sources, own = zip(*(rows[item] for item in batch.items), strict=True)
        source = Batch.of(sources, model.tokenizer.padding, model.device)
        states = read_layers(model, source, range(layer + 1))
        regions = [batch.between([pair.region(name) for pair in own]) for name in REGIONS[1:]]
        patches = [_Patch(block, states[block], where) for block in range(layer) for where in regions]
        patched = run_edits(model, batch, layer, [None, *patches], readout.reads)
        return [readout.evidence(state, batch) for state in chain([states[layer]], patched)]

    parts = gather(map_batches(model, list(rows), work, "Patching"))
    values = np.add.reduceat(
        np.concatenate([part[readout.judged.name] for part in parts]), np.cumsum([0, *counts])[:-1], 1
    )
    return values[[1, 0]], rearrange(values[2:], "(layer region) pair -> layer region pair", layer=layer)
