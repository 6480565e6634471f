"""`patch`: which layers and positions carry the answer when Agent and Theme are swapped."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from srl_interp.methods.exchange.patching import (
    REGIONS,
    STIMULUS_REGIONS,
    Pair,
    aligned_stimuli,
    find_pairs,
    patch_pairs,
    patch_stimuli,
)
from srl_interp.methods.judging.baselines import measure_baselines
from srl_interp.methods.tasks.pairs import PairTask
from srl_interp.methods.tasks.samples import Samples
from srl_interp.methods.tasks.spans import QuestionTask
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Layer, Split
from srl_interp.options.kinds import CacheOption, DataSource, ModelSource, Preset, Ranks
from srl_interp.options.ledger import Options
from srl_interp.results.interchange import Interchange
from srl_interp.results.layers import Patching
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import open_study, protocol_of
from srl_interp.support.errors import DataError, OptionError, check_choice, skip_warnings

from .swapping import swap_roles

MIN_PAIRS = 4


def _question_pairs(samples: Samples, role: str) -> list[Pair]:
    pairs = find_pairs([item for item in samples.scorable if item.example.role == role])
    most = samples.limit and max(samples.limit, MIN_PAIRS)
    kept = set(map(id, samples.pick([pair.base for pair in pairs], most, "pairs")))
    if len(pairs := [pair for pair in pairs if id(pair.base) in kept]) < MIN_PAIRS:
        raise DataError(
            f"{samples.target.name} has {len(pairs)} usable {role} pairs. A pair shares its item and question, and its "
            "sentences differ only between the two answers, in as many tokens. "
            "minimal-pairs has such pairs for Agent and Theme; pass it as data= or score_on=."
        )
    return pairs


@plain_torch()
def patch(
    model: ModelSource,
    role: str = "Agent",
    *,
    target: Literal["stream", "subspace"] = "stream",
    rank: Ranks = None,
    data: DataSource = "minimal-pairs",
    protocol: Preset = "crossed",
    layer: Layer | None = None,
    split: Split = "dev",
    score_on: DataSource = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> Patching | Interchange:
    """Copy the residual stream from one sentence of a pair into the other, a layer and a region at a time.

    A pair is two sentences of one `item`, asked the same question, that differ only between their two noun phrases:
    "The doctor *had just praised* the nurse" and "The doctor *was praised by* the nurse". The nouns stay put and the
    roles swap, so the answer moves; swapping the nouns instead would leave a span readout's answer where it was.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        role: A role of the data, in any letter case. PropBank names work.
        target: What is copied: the whole stream, or a subspace that is learned on training pairs so that its exchange
            swaps the roles.
        rank: For a subspace, the numbers of directions to try; by default 1 and 8.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
        layer: The layer read, as the number of blocks before it, in place of the protocol's choice.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits. With stimuli, the
            evidence is the model's own preference for the expected sentence of each pair.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        A `Patching`, with a row for each layer and region, or for a subspace an `Interchange`.

    Examples:
        >>> list(si.patch("pythia-70m", layer=2, limit=40).to_frame()["region"])[:3]
        ['before', 'first phrase', 'between']
    """
    options = Options(patch, locals())
    check_choice("target", target, ["stream", "subspace"])
    study = open_study(options, protocol_of(options), ["target", *["rank"] * (target == "subspace")])
    task, role, scored = study.task, study.role, study.task.scored(study.role)
    regions: Sequence[str]
    if isinstance(task, QuestionTask):
        pairs = _question_pairs(task.samples, role)
        task.choose_layer()
        task.fit()
        if target == "subspace":
            return swap_roles(task, role, pairs, rank)
        items, regions, ((base, source), patched) = [pair.base for pair in pairs], REGIONS, patch_pairs(task, pairs)
        if not task.protocol.question:
            regions, patched = regions[1:], patched[:, 1:]
    elif isinstance(task, PairTask) and target == "stream":
        if len(aligned := aligned_stimuli(task, scored)) < MIN_PAIRS:
            raise DataError(
                f"{task.name} has {len(aligned)} pairs that can be patched. Each word needs as many tokens as the one "
                "in its place in the other sentence, and a scored token has to follow the first difference."
            )
        items, pairs, regions = list(aligned), list(aligned.values()), STIMULUS_REGIONS
        (base, source), patched = patch_stimuli(task, aligned)
        task.notes += skip_warnings(len(scored) - len(pairs), "pairs", "their tokens do not line up word by word")
    else:
        raise OptionError(f"target={target!r} swaps the answer to a question, and these {task.noun} have none.")
    bootstrap, full = task.bootstrap(items), float(np.mean(source - base))
    interval = bootstrap.interval(source - base)
    rows, examples = [], []
    for (block, region), _ in np.ndenumerate(patched[..., 0]):
        shifts, place = patched[block, region] - base, {"layer": block, "region": regions[region]}
        low, high = bootstrap.interval(shifts, comparisons=patched[..., 0].size)
        recovered = 100 * shifts.mean() / full if interval[0] > 0 else None
        rows.append({**place, "shift": shifts.mean(), "low": low, "high": high, "recovered": recovered})
        examples += [
            item.row({"source": pair.source.sentence, **place, "shift": shift})
            for item, pair, shift in zip(items, pairs, shifts, strict=True)
        ]
    checked, warnings = measure_baselines(task, scored, task.score(scored, [None])[0], [role])
    if not interval[0] > 0:
        warnings.insert(0, "The readout does not clearly follow the swap, so there is no answer to trace.")
    return Patching(
        role=role,
        layer=task.layer,
        pairs=len(pairs),
        full_shift=full,
        interval=interval,
        tables={"main": tabulate(rows), "readout": tabulate(checked), "examples": tabulate(examples)},
        **study.conclude(warnings, role=role),
    )
