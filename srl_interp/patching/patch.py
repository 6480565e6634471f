"""Activation patching between sentences whose two noun phrases keep their places and swap their roles.

`patch`: what carries the answer, shown by giving a sentence the activations of a twin whose roles are swapped.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from einops import rearrange
from jaxtyping import Float

from srl_interp.arguments import CacheOption, DataSource, HeadSet, ModelSource, NeuronSet, Preset, Ranks, TargetOption
from srl_interp.engine.batching import PART, Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.engine.inputs import Input, Question
from srl_interp.engine.runner import Evidence, gather, map_batches, read_layers, run_edits
from srl_interp.engine.texts import scoring_rows
from srl_interp.errors import DataError, OptionError, skip_warnings
from srl_interp.hooks.editing import overwrite_site
from srl_interp.ledger import Options
from srl_interp.models.model import Hook, Mask, Model, States
from srl_interp.models.torch_state import plain_torch
from srl_interp.patching.counterfactuals import ExchangeTask, FullShift
from srl_interp.patching.flow import parts_of
from srl_interp.patching.results import Interchange, Mechanism, Patching
from srl_interp.patching.subspaces import check_ranks, swap_roles
from srl_interp.patching.units import exchange_target, only_construction
from srl_interp.protocol import Layer, Split
from srl_interp.results.tables import tabulate
from srl_interp.scoring.answers import Choice, PairTask
from srl_interp.scoring.counterfactuals import REGIONS, Pair
from srl_interp.scoring.outcome import measure_baselines
from srl_interp.scoring.probe import QuestionTask
from srl_interp.scoring.scorer import Task
from srl_interp.study import Study, open_removal, open_study, protocol_of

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

    def batch_of(items: Sequence[Question]) -> Batch:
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
