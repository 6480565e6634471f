"""`patch`: which layers and positions carry the answer when Agent and Theme are swapped."""

import numpy as np

from srl_interp.methods.baselines import readout_table
from srl_interp.methods.patching import REGIONS, find_pairs, patch_pairs
from srl_interp.methods.rows import example_row
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Layer, Split
from srl_interp.options.kinds import CacheOption, DataSource, ModelSource, Preset
from srl_interp.options.protocols import Protocol
from srl_interp.results.layers import Patching
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import conclude, resolve_data, start_experiment
from srl_interp.support.errors import DataError

MIN_PAIRS = 4


@plain_torch()
def patch(
    model: ModelSource,
    role: str = "Agent",
    *,
    data: DataSource = "minimal-pairs",
    protocol: Preset = "crossed",
    layer: Layer | None = None,
    split: Split = "dev",
    score_on: DataSource = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> Patching:
    """Copy the residual stream from one sentence of a pair into the other, a layer and a region at a time.

    A pair is two sentences of one `item`, asked the same question, that differ only between their two noun phrases:
    "The doctor *had just praised* the nurse" and "The doctor *was praised by* the nurse". The nouns stay put and the
    roles swap, so the answer moves; swapping the nouns instead would leave a span readout's answer where it was.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        role: A role of the data, in any letter case. PropBank names work.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
        layer: The layer read, as the number of blocks before it, in place of the protocol's choice.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        A `Patching`, with a row for each layer and region.

    Example:
        >>> list(si.patch("pythia-70m", layer=2, limit=40).to_frame()["region"])[:3]
        ['question', 'before', 'first phrase']
    """
    protocol = Protocol.named(protocol, layer=layer)
    corpus = resolve_data(data, protocol)
    role = corpus.find_role(role)
    experiment = start_experiment(
        model, corpus, protocol, split=split, score_on=score_on, limit=limit, seed=seed, cache=cache, own_readout=True
    )
    samples = experiment.samples
    own = samples.of_role(role)
    pairs = find_pairs([item for item in samples.scorable if item.example.role == role])
    kept = set(map(id, samples.pick([pair.base for pair in pairs], limit and max(limit, MIN_PAIRS), "pairs")))
    pairs = [pair for pair in pairs if id(pair.base) in kept]
    if len(pairs) < MIN_PAIRS:
        raise DataError(
            f"{samples.target.name} has {len(pairs)} usable {role} pairs. A pair shares its item and question, and its "
            "sentences differ only between the two answers, in as many tokens. "
            "minimal-pairs has such pairs for Agent and Theme; pass it as data= or score_on=."
        )
    (base, source), patched = patch_pairs(experiment, pairs)
    bootstrap, full = samples.bootstrap([pair.base for pair in pairs]), float(np.mean(source - base))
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
    checked, warnings = readout_table(experiment, own, experiment.score(own, [None])[0], [role])
    if not interval[0] > 0:
        warnings.insert(0, "The readout does not clearly follow the swap, so there is no answer to trace.")
    return Patching(
        role=role,
        layer=experiment.layer,
        pairs=len(pairs),
        full_shift=full,
        interval=interval,
        tables={"main": tabulate(rows), "readout": tabulate(checked), "examples": tabulate(examples)},
        **conclude(experiment, warnings, role=role),
    )
