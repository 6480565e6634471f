"""Activation patching between sentences whose two noun phrases keep their places and swap their roles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from einops import rearrange
from jaxtyping import Float

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.engine.encoding import Encoded, Input
from srl_interp.engine.passes import map_batches, read_layers, run_edits
from srl_interp.engine.runner import Evidence, gather
from srl_interp.engine.scored_sentences import scoring_rows
from srl_interp.engine.twins import REGIONS, Pair
from srl_interp.hooks.overwriting import overwrite_site
from srl_interp.methods.tasks.base import Task
from srl_interp.methods.tasks.choices import Choice
from srl_interp.methods.tasks.pairs import PairTask
from srl_interp.models.model import Hook, Mask, Model, States

STIMULUS_REGIONS = ("before", "first difference", "between", "last difference", "after")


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
        return overwrite_site(model, "input", block, replacement=lay(self.values), where=lay(self.where))


def patch_pairs(
    task: Task, pairs: Sequence[Pair]
) -> tuple[Float[np.ndarray, "2 pair"], Float[np.ndarray, "layer region pair"]]:
    """The readout's preference for the source's answer over the base's, in nats.

    First on the base and the source as they are; then on the base with the source's residual in each layer and region.
    """
    model, layer = task.model, task.layer
    # A base can have several sources, so each pair gets a row of its own.
    bases = [replace(pair.base) for pair in pairs]
    by_base = dict(zip(map(id, bases), pairs, strict=True))

    def batch_of(items: Sequence[Encoded]) -> Batch:
        return Batch.of(items, model.tokenizer.padding, model.device)

    def work(batch: Batch) -> list[Evidence]:
        paired = [by_base[id(item)] for item in batch.items]
        source = batch_of([pair.source for pair in paired])
        # Each sentence with the source's answer, and with the base's.
        as_base = batch_of([replace(pair.base, gold=pair.source.gold) for pair in paired]), batch
        as_source = source, batch_of([replace(pair.source, gold=pair.base.gold) for pair in paired])

        def preference(state: States, asked: tuple[Batch, Batch]) -> Evidence:
            theirs, ours = (task.evidence(state, one)[task.judged.name] for one in asked)
            return {"preference": (theirs - ours).mean(0)}

        states = read_layers(model, source, range(layer + 1))
        regions = [batch.between([pair.region(name) for pair in paired]) for name in REGIONS]
        patches = [_Patch(block, states[block], where) for block in range(layer) for where in regions]
        # The verb stands between the phrases, so a readout that looks at it finds it where that region came from.
        layouts = [as_base, *(as_source if name == "between" else as_base for _ in range(layer) for name in REGIONS)]
        patched = zip(run_edits(model, batch, layer, [None, *patches], task.reads), layouts, strict=True)
        return [preference(states[layer], as_source), *(preference(*one) for one in patched)]

    values = np.stack([part["preference"] for part in gather(map_batches(model, bases, work, "Patching"))])
    return values[[1, 0]], rearrange(values[2:], "(layer region) pair -> layer region pair", layer=layer)


def _word_of_each_token(text: Input) -> list[int]:
    starts = [word.start() for word in re.finditer(r"\S+", text.sentence)]
    return np.searchsorted(starts, text.offsets[:, 1] - 1, "right").tolist()


def aligned_stimuli(task: PairTask, items: Sequence[Choice]) -> dict[Choice, Pair]:
    """The pairs that line up word by word, and which score tokens after the first in which they differ.

    The base is the other sentence and the source the preferred one. Their gold spans are the first and the last
    differing word, so that the regions are as for two phrases.
    """
    found = {}
    for item in items:
        source, base = item.texts
        words = np.array(_word_of_each_token(source))
        if words.tolist() != _word_of_each_token(base) or len(base) != len(source):
            continue
        differing = np.flatnonzero(base.ids != source.ids) - base.start
        if len(differing) and (not task.model.causal or task.scored_tokens(source)[-1] > differing[0]):
            first, last = (np.flatnonzero(words == words[token])[[0, -1]].tolist() for token in differing[[0, -1]])
            last = [last[1] + 1, last[1]] if last == first else last
            found[item] = Pair(replace(base, gold=tuple(first)), replace(source, gold=tuple(last)))
    return found


def patch_stimuli(
    task: PairTask, pairs: dict[Choice, Pair]
) -> tuple[Float[np.ndarray, "2 pair"], Float[np.ndarray, "layer region pair"]]:
    """As `patch_pairs`, for the log-probability of the preferred sentence's scored tokens, each in its own place."""
    model, layer = task.model, task.layer
    rows, counts = {}, []
    for item, pair in pairs.items():
        counts.append(len(scoring := scoring_rows(model, source := item.texts[0], task.scored_tokens(source))))
        for row in scoring:
            base = replace(row, ids=np.where(row.ids == source.ids, pair.base.ids, row.ids))  # masked alike
            rows[base] = row, pair

    def work(batch: Batch) -> list[Evidence]:
        sources, paired = zip(*(rows[item] for item in batch.items), strict=True)
        source = Batch.of(sources, model.tokenizer.padding, model.device)
        states = read_layers(model, source, range(layer + 1))
        regions = [batch.between([pair.region(name) for pair in paired]) for name in REGIONS[1:]]
        patches = [_Patch(block, states[block], where) for block in range(layer) for where in regions]
        patched = run_edits(model, batch, layer, [None, *patches], task.reads)
        return [task.evidence(state, batch) for state in chain([states[layer]], patched)]

    parts = gather(map_batches(model, list(rows), work, "Patching"))
    values = np.add.reduceat(
        np.concatenate([part[task.judged.name] for part in parts]), np.cumsum([0, *counts])[:-1], 1
    )
    return values[[1, 0]], rearrange(values[2:], "(layer region) pair -> layer region pair", layer=layer)
