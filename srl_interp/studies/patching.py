"""`patch`: which layers and positions carry the answer when Agent and Theme are swapped."""

from typing import Any

import numpy as np

from srl_interp.methods.effects import resampler
from srl_interp.methods.patching import REGIONS, find_pairs, patch_pairs
from srl_interp.methods.protocols import Protocol
from srl_interp.methods.rows import example_row
from srl_interp.methods.samples import resample
from srl_interp.results.base import tabulate
from srl_interp.results.layers import Patching
from srl_interp.support.errors import DataError

from .setup import CacheOption, Preset, conclude, resolve_data, start_experiment

MIN_PAIRS = 4


def patch(
    model: Any,
    role: str = "Agent",
    *,
    data: Any = "minimal-pairs",
    protocol: Preset = "standard",
    layer: int | str | None = None,
    split: str = "dev",
    score_on: Any = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> Patching:
    """Copy the residual stream from one sentence of a pair into the other, a layer and a region at a time.

    A pair is two sentences of one `item`, asked the same question, that differ only between their two noun phrases:
    "The doctor *had just praised* the nurse" and "The doctor *was praised by* the nurse". The nouns stay put and the
    roles swap, so the answer moves; swapping the nouns instead would leave a span readout's answer where it was.

    The options are as in `ablate`.
    """
    rules = Protocol.named(protocol, layer=layer)
    corpus = resolve_data(data, rules)
    role = corpus.find_role(role)
    experiment = start_experiment(
        model, corpus, rules, split=split, score_on=score_on, limit=limit, seed=seed, cache=cache, own_head=True
    )
    samples = experiment.samples
    samples.of_role(role)
    pairs = find_pairs([item for item in samples.scorable if item.example.role == role])
    kept = set(map(id, resample([pair.base for pair in pairs], limit and max(limit, MIN_PAIRS), "pairs", seed)))
    pairs = [pair for pair in pairs if id(pair.base) in kept]
    if len(pairs) < MIN_PAIRS:
        raise DataError(
            f"{samples.target.name} has {len(pairs)} usable {role} pairs. A pair shares its item and question, and its "
            "sentences differ only between the two answers, in as many tokens. "
            "minimal-pairs has such pairs for Agent and Theme; pass it as data= or score_on=."
        )
    (base, source), patched = patch_pairs(experiment, pairs)
    bootstrap, full = resampler([pair.base for pair in pairs], seed), float(np.mean(source - base))
    interval = bootstrap.interval(source - base)
    rows, examples = [], []
    for (block, region), _ in np.ndenumerate(patched[..., 0]):
        shifts, place = patched[block, region] - base, {"layer": block, "region": REGIONS[region]}
        low, high = bootstrap.interval(shifts, comparisons=patched[..., 0].size)
        recovered = 100 * shifts.mean() / full if interval[0] > 0 else None
        rows.append({**place, "shift": shifts.mean(), "low": low, "high": high, "recovered": recovered})
        examples += [
            example_row(pair.base.example, {"source": pair.source.example.sentence, **place, "shift": shift})
            for pair, shift in zip(pairs, shifts, strict=True)
        ]
    blind = ["The readout does not clearly follow the swap, so there is no answer to trace."] * (not interval[0] > 0)
    return Patching(
        role=role,
        layer=experiment.layer,
        pairs=len(pairs),
        full_shift=full,
        interval=interval,
        tables={"main": tabulate(rows), "examples": tabulate(examples)},
        **conclude(experiment, blind, role=role),
    )
