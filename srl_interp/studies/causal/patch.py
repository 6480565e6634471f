"""`patch`: what carries the answer, shown by giving a sentence the activations of a twin whose roles are swapped."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from srl_interp.engine.batching import PART
from srl_interp.engine.twins import REGIONS
from srl_interp.methods.exchange.flow import parts_of
from srl_interp.methods.exchange.full_shift import FullShift
from srl_interp.methods.exchange.patching import (
    STIMULUS_REGIONS,
    aligned_stimuli,
    patch_pairs,
    patch_stimuli,
)
from srl_interp.methods.judging.baselines import measure_baselines
from srl_interp.methods.tasks.exchange import ExchangeTask
from srl_interp.methods.tasks.pairs import PairTask
from srl_interp.methods.tasks.spans import QuestionTask
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Layer, Split
from srl_interp.options.kinds import (
    CacheOption,
    DataSource,
    HeadSet,
    ModelSource,
    NeuronSet,
    Preset,
    Ranks,
    TargetOption,
)
from srl_interp.options.ledger import Options
from srl_interp.results.interchange import Interchange
from srl_interp.results.layers import Patching
from srl_interp.results.mechanism import Mechanism
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import Study, open_removal, open_study, protocol_of
from srl_interp.support.errors import DataError, OptionError, skip_warnings

from .interchange import exchange_target, only_construction
from .swapping import check_ranks, swap_roles

_RECOVERED = {"recovered": "share", "recovered_low": "low", "recovered_high": "high"}


def _stream_shifts(study: Study) -> tuple[Sequence[Any], list[str], Sequence[str], np.ndarray, np.ndarray]:
    """The items, their twins' sentences, the regions, and the shifts: whole, and as [layer, region, item]."""
    task, role = study.task, study.role
    if isinstance(task, QuestionTask):
        pairs, first = task.pairs(role, training=False), 0 if task.protocol.question else 1
        task.choose_layer()
        task.fit()
        (base, source), patched = patch_pairs(task, pairs)
        sources = [pair.source.sentence for pair in pairs]
        return [pair.base for pair in pairs], sources, REGIONS[first:], source - base, patched[:, first:] - base
    if isinstance(task, PairTask):
        scored = task.scored(role)
        if not (aligned := aligned_stimuli(task, scored)):
            raise DataError(
                f"{task.name} has no pairs that can be patched. Each word needs as many tokens as the one "
                "in its place in the other sentence, and a scored token has to follow the first difference."
            )
        (base, source), patched = patch_stimuli(task, aligned)
        task.notes += skip_warnings(len(scored) - len(aligned), "pairs", "their tokens do not line up word by word")
        return (
            list(aligned),
            [pair.source.sentence for pair in aligned.values()],
            STIMULUS_REGIONS,
            source - base,
            patched - base,
        )
    exchange = ExchangeTask(task)
    parts = parts_of(items := exchange.familiar(role))
    sources = [item.twins[0].sentence for item in items]
    whole = exchange.margins(items, [None], "Scoring")[0] - exchange.twins_margins(items)
    if FullShift.of_items(task, items, whole).ends_study:
        return items, sources, parts, whole, np.zeros((0, len(parts), len(items)))
    edits = [
        exchange.intervention({block: None}, "input", PART + part) for block in range(task.layer) for part in parts
    ]
    margins = exchange.margins(items, [None, *edits], "Patching")
    return items, sources, parts, whole, (margins[0] - margins[1:]).reshape(task.layer, len(parts), -1)


def _patch_stream(study: Study) -> Patching:
    task, role, scored = study.task, study.role, study.task.scored(study.role)
    items, sources, regions, whole, shifts = _stream_shifts(study)
    full = FullShift.of_items(task, items, whole)
    cells, rows, examples = shifts[..., 0].size, [], []
    for (block, region), _ in np.ndenumerate(shifts[..., 0]):
        moved, place = shifts[block, region], {"layer": block, "region": regions[region]}
        low, high = full.bootstrap.interval(moved, comparisons=cells)
        share = full.of(moved, comparisons=cells)
        recovered = {name: None if (part := share[key]) is None else 100 * part for name, key in _RECOVERED.items()}
        rows.append({**place, "shift": moved.mean(), "low": low, "high": high, **recovered})
        examples += [
            item.row({"source": source, **place, "shift": shift})
            for item, source, shift in zip(items, sources, moved, strict=True)
        ]
    checked, warnings = measure_baselines(task, scored, task.score(scored, [None])[0], [role])
    if full.bootstrap.count < task.bootstrap(scored).count:  # the baselines warn of how few are scored in all
        warnings += full.warnings()
    if full.obstacle:
        warnings.insert(0, full.obstacle)
    main = tabulate(rows) or dict.fromkeys(("layer", "region", "shift", "low", "high", *_RECOVERED), ())
    return Patching(
        role=role,
        layer=task.layer,
        pairs=len(items),
        full_shift=full.mean,
        interval=full.interval,
        tables={"main": main, "readout": tabulate(checked), "examples": tabulate(examples)},
        **study.conclude(
            warnings, role=role, **only_construction(task, [getattr(item, "source", item) for item in items])
        ),
    )


@plain_torch()
def patch(
    model: ModelSource,
    role: str = "Agent",
    *,
    target: TargetOption = "stream",
    count: int | None = None,
    controls: int | None = None,
    neurons: NeuronSet = None,
    heads: HeadSet = None,
    rank: Ranks = None,
    brief: bool = False,
    data: DataSource = "minimal-pairs",
    protocol: Preset = "crossed",
    layer: Layer | None = None,
    split: Split = "dev",
    score_on: DataSource = None,
    chat: bool = False,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> Patching | Interchange | Mechanism:
    """Give a sentence the activations of its twin, and measure how far the answer moves toward the twin's.

    In a twin the nouns stay put and the roles swap: "Anna *had just praised* Tom" and "Anna *was praised by* Tom".
    Events come with twins, and prompts have them in a column `corrupted`. In a corpus, they are two sentences of one
    `item`, asked the same question, that differ only between their two noun phrases.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        role: A role of the data, in any letter case. PropBank names work.
        target: What is exchanged: the whole "stream", a layer and a region at a time; "heads", "neurons" or a
            "subspace", which are selected on training items; or a result's `target`.
        count: The most that are selected: by default 3 heads or 20 neurons.
        controls: The number of matched random sets, in place of the protocol's.
        neurons: Your own neurons in place of a selection: block → indices.
        heads: Your own attention heads in place of a selection: block → head numbers.
        rank: The sizes of the subspaces that are learned: by default 1 on prompts, and 1 and 8 through a readout.
        brief: Give only the share beside its controls: no untrained model, curve, tracing of words or learned search.
        data: Prompts, events, pairs or a corpus, by name, as a file or in memory. It supplies the training and the
            scored split.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
        layer: The layer read, as the number of blocks before it, in place of the protocol's choice.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits. With stimuli, the
            evidence is the model's own preference for the expected sentence, or for the right answer.
        chat: Give stimuli to the model as a user's turn, in its tokenizer's own template.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        For the stream, a `Patching` with a row for each layer and region. Otherwise a `Mechanism`, or for a subspace
        that is learned through a readout, an `Interchange`.

    Examples:
        >>> list(si.patch("pythia-70m", layer=2, limit=40).to_frame()["region"])[:3]
        ['before', 'first phrase', 'between']
    """
    options = Options(patch, locals())
    if target == "stream" and neurons is None and heads is None:
        return _patch_stream(open_study(options, protocol_of(options), ["target"]))
    learns = isinstance(target, str) and target == "subspace"
    options = options.having(target="neurons") if target == "stream" else options
    study, wanted = open_removal(options, protocol_of(options), ["brief", *["rank"] * (learns and not brief)])
    if rank is not None and study.selector is not study.task:
        raise OptionError("rank= learns a subspace on the stimuli that it is scored on. Pass those as data=.")
    if not learns or study.selector.has_twins:
        return exchange_target(study, wanted, check_ranks(rank, (1,), study.task.model), brief)
    if not isinstance(study.task, QuestionTask) or controls is not None or brief:
        raise OptionError(
            "A subspace is found on prompts or events, or learned on a corpus's pairs without controls= and brief=."
        )
    return swap_roles(study, study.task, check_ranks(rank, (1, 8), study.task.model))
