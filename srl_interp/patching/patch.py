"""`patch`: what carries the answer, shown by activation patching. This file also patches the whole residual stream."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from srl_interp.arguments import CacheOption, DataSource, HeadSet, ModelSource, NeuronSet, Preset, Ranks, TargetOption
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.engine.batching import PART
from srl_interp.engine.inputs import Input, Question
from srl_interp.engine.texts import scoring_rows
from srl_interp.errors import DataError, OptionError, check_count, skip_warnings
from srl_interp.models.torch_state import plain_torch
from srl_interp.patching.flow import parts_of
from srl_interp.patching.results import Interchange, Mechanism, Patching
from srl_interp.patching.subspaces import search_subspaces
from srl_interp.patching.units import Patchers, only_construction, patch_target
from srl_interp.protocol import Layer, Split
from srl_interp.results.tables import tabulate
from srl_interp.scoring.answers import Choice, Choices, compared_tokens
from srl_interp.scoring.counterfactuals import (
    DIFFERENCE_REGIONS,
    REGIONS,
    Counterfactuals,
    Paired,
    PatchScorer,
    regions_around,
)
from srl_interp.scoring.edits import intervention
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.scorer import bootstrap_of
from srl_interp.study import Study, TargetRequest, open_study, refuse_options
from srl_interp.targets.subspaces import DirectionTarget

_RECOVERED = {"recovered": "share", "recovered_low": "low", "recovered_high": "high"}
Margins = Float[np.ndarray, "layer region item"]


@plain_torch()
def patch(
    model: ModelSource,
    role: str | None = None,
    *,
    target: TargetOption = "stream",
    count: int | None = None,
    controls: int | None = None,
    neurons: NeuronSet = None,
    heads: HeadSet = None,
    rank: Ranks = None,
    brief: bool = False,
    seeds: int = 1,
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
    """Give a sentence the activations of its counterfactual, and measure how far the answer moves toward that one's.

    In a counterfactual the nouns stay put and the roles swap: "Anna *had just praised* Tom" and "Anna *was praised by*
    Tom". Events come with counterfactuals, and prompts have them in a column `corrupted`. In a corpus, they are two
    sentences of one `item`, asked the same question, that differ only between their two noun phrases.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        role: A role of the data, in any letter case. PropBank names work. By default it is the Agent, or of events the
            first of their two roles.
        target: What is patched: the whole "stream", a layer and a region at a time; "heads", "neurons" or a
            "subspace", which are selected on training items; or a result's `target`.
        count: The most that are selected: by default 3 heads or 20 neurons.
        controls: The number of matched random sets, in place of the protocol's.
        neurons: Your own neurons in place of a selection: block → indices.
        heads: Your own attention heads in place of a selection: block → head numbers.
        rank: The sizes of the subspaces that are learned: by default 1 on prompts, and 1 and 8 through a probe.
        brief: Give only the share beside its controls: no untrained model, curve, tracing of words or learned search.
        seeds: Repeat the fit and the selection under this many seeds. The intervals then cover that variation too, and
            the table "stability" says how often each unit was selected.
        data: Prompts, events, pairs or a corpus, by name, as a file or in memory. It supplies the training and the
            scored split.
        protocol: How roles are read, ablated and judged: a preset's name, or a `Protocol`.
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
        that is learned through a probe, an `Interchange`.

    Examples:
        >>> list(si.patch("pythia-70m", layer=2, limit=40).to_frame()["region"])[:3]
        ['before', 'first phrase', 'between']
    """
    is_stream = isinstance(target, str) and target == "stream"
    is_subspace = isinstance(target, str) and target == "subspace"
    request = None
    if is_stream and neurons is None and heads is None:
        refuse_options("patching the whole stream", count=count, controls=controls, rank=rank, brief=brief)
        refuse_options("patching the whole stream, which selects nothing", seeds=seeds != 1)
    else:
        kind = "neurons" if is_stream else target
        request = TargetRequest(kind, count=count, neurons=neurons, heads=heads, usual_selection="attribution")
    if brief or not is_subspace:
        refuse_options("a study that learns no subspace", rank=rank)

    study = open_study(
        model,
        role,
        data=data,
        protocol=protocol,
        target=request,
        layer=layer,
        controls=controls,
        split=split,
        score_on=score_on,
        seeds=seeds,
        chat=chat,
        limit=limit,
        seed=seed,
        cache=cache,
    )
    if rank is not None and study.selector is not study.scorer:
        raise OptionError("rank= learns a subspace on the stimuli that it is scored on. Pass those as data=.")

    # The target and the data choose the method, and each method has a result type of its own.
    if request is None:
        return patch_stream(study)
    if not is_subspace or isinstance(study.wanted, DirectionTarget):
        if rank is not None and study.folds:
            raise OptionError(
                f"rank= learns a subspace on half of the items, and {study.scorer.items.name} has too few for that. "
                "Add items, or leave it out."
            )
        return patch_target(study, _check_ranks(rank, (1,), study), brief)
    if not isinstance(study.scorer, ProbeScorer):
        raise OptionError("A subspace is found on prompts or events, or learned on a corpus's pairs.")
    refuse_options("a subspace that is learned through a probe", controls=controls, brief=brief, seeds=seeds != 1)
    return search_subspaces(study, _check_ranks(rank, (1, 8), study))


def _check_ranks(rank: int | Sequence[int] | None, default: Sequence[int], study: Study) -> list[int]:
    """The sizes of the subspaces to learn."""
    if rank is None:
        rank = default
    sizes = sorted({check_count("rank", size) for size in (rank if isinstance(rank, Sequence) else [rank])})
    width = study.scorer.model.d_model
    if not sizes or sizes[-1] > width:
        raise OptionError(f"rank must be from 1 to the model's width, {width}.")
    return sizes


def patch_stream(study: Study) -> Patching:
    """Patch the residual stream at each layer and in each region of words in turn."""
    scorer, role = study.scorer, study.role
    scored = scorer.items.scored(role)
    pairs, regions = _stream_items(study)
    patchers = Patchers.of(study, pairs)
    full, items = patchers.full, patchers.items
    is_prompts = isinstance(scorer.items, Choices) and isinstance(scorer.items.stimuli, Prompts)
    shifts = np.zeros((0, len(regions), len(items)))
    if not (is_prompts and full.ends_study):
        layers = range(min(own.scorer.layer for own in patchers.each))  # folds may read different ones
        by_round = [_patch_regions(own.scorer, own.items, regions, layers) for own in patchers.each]
        shifts = patchers.intact[0] - patchers.rounds.join_values(by_round)[0]

    rows, examples, cells = [], [], len(shifts) * len(regions)
    for layer, by_region in enumerate(shifts):
        for region, moved in zip(regions, by_region, strict=True):
            place = {"layer": layer, "region": region}
            low, high = full.bootstrap.interval(moved, comparisons=cells)
            share = full.of(moved, comparisons=cells)
            recovered = {name: None if (part := share[key]) is None else 100 * part for name, key in _RECOVERED.items()}
            rows.append({**place, "shift": moved.mean(), "low": low, "high": high, **recovered})
            for item, shift in zip(items, moved, strict=True):
                examples.append(item.row({"source": item.counterfactual_inputs[0].sentence, **place, "shift": shift}))

    baselines, warnings = patchers.rounds.scoring(scored).check_baselines([role])
    baselines_warn_of_size = full.bootstrap.count == bootstrap_of(scored, scorer.seed).count
    if not baselines_warn_of_size:
        warnings += full.warnings()
    if full.obstacle:
        warnings.insert(0, full.obstacle)

    main = tabulate(rows) or dict.fromkeys(("layer", "region", "shift", "low", "high", *_RECOVERED), ())
    return Patching(
        role=role,
        layer=patchers.rounds.layer,
        pairs=len(items),
        full_shift=full.mean,
        interval=full.interval,
        tables={"main": main, "readout": tabulate(baselines), "examples": tabulate(examples)},
        settings=study.settings(role=role, **only_construction(items, scored)),
        warnings=study.warnings(warnings),
    )


def _stream_items(study: Study) -> tuple[list[Paired], Sequence[str]]:
    """The scored items with their counterfactuals, and the names of their regions."""
    items = study.scorer.items
    if not isinstance(items, Choices):
        regions = REGIONS if study.scorer.protocol.question else REGIONS[1:]
        return [_with_question_apart(pair) for pair in Counterfactuals(items).scored(study.role)], regions
    if isinstance(items.stimuli, Prompts):
        prompts = Counterfactuals(items).familiar(study.role)
        return prompts, parts_of(prompts)

    scored = items.scored(study.role)
    aligned = [paired for choice in scored if (paired := _align_sentences(items, choice))]
    if not aligned:
        raise DataError(
            f"{items.name} has no pairs that can be patched. Each word needs as many tokens as the one "
            "in its place in the other sentence, and a scored token has to follow the first difference."
        )
    items.notes += skip_warnings(len(scored) - len(aligned), "pairs", "their tokens do not line up word by word")
    return aligned, DIFFERENCE_REGIONS


def _with_question_apart(pair: Paired) -> Paired:
    """A paired question in which whatever precedes the sentence is a region of its own."""
    (question,), (other,) = pair.inputs, pair.counterfactual_inputs
    assert isinstance(other, Question) and other.rival
    return replace(pair, inputs=[replace(question, parts=regions_around(question, question.gold, other.rival))])


def _word_of_each_token(text: Input) -> np.ndarray:
    starts = [word.start() for word in re.finditer(r"\S+", text.sentence)]
    return np.searchsorted(starts, text.offsets[:, 1] - 1, "right")


def _align_sentences(choices: Choices, choice: Choice) -> Paired | None:
    """A pair of sentences that line up word by word, and which score tokens after the first in which they differ.

    The wrong sentence is patched from the right one. Its margin is minus the log-probability of the right sentence's
    scored tokens, each in its own place, so that it falls toward the counterfactual as any other margin does.
    """
    right, wrong = choice.texts
    words, scored = _word_of_each_token(right), compared_tokens(right, choices.stimuli)
    if len(wrong) != len(right) or not np.array_equal(words, _word_of_each_token(wrong)):
        return None
    differing = np.flatnonzero(wrong.ids != right.ids) - wrong.start
    if not len(differing) or (choices.model.causal and scored[-1] <= differing[0]):
        return None

    first, last = (np.flatnonzero(words == words[token]) for token in differing[[0, -1]])
    first_word = int(first[0]), int(first[-1])
    last_word = (int(last[0]), int(last[-1])) if last[0] != first[0] else (first_word[1] + 1, first_word[1])
    names = dict(zip(REGIONS, ("opening", *DIFFERENCE_REGIONS), strict=True))
    parts = tuple(names[region] for region in regions_around(wrong, first_word, last_word))

    right_rows = scoring_rows(choices.model, right, scored, -1.0)
    wrong_rows = [
        # An encoder's rows are masked in the same places in both sentences.
        replace(row, ids=np.where(row.ids == right.ids, wrong.ids, row.ids), counterfactual=row.ids, parts=parts)
        for row in right_rows
    ]
    return Paired(choice, wrong_rows, right_rows)


def _with_verb_of_counterfactual(pair: Paired) -> Paired:
    """A paired question whose probe looks for the verb where the counterfactual has it."""
    (question,), (other,) = pair.inputs, pair.counterfactual_inputs
    moved = replace(other, ids=question.ids, counterfactual=question.counterfactual, parts=question.parts)
    return replace(pair, inputs=[moved])


def _patch_regions(patcher: PatchScorer, items: Sequence[Paired], regions: Sequence[str], layers: range) -> Margins:
    """Each item's margin when one region of one layer is patched."""

    def margins_of(items: Sequence[Paired], regions: Sequence[str]) -> Margins:
        edits = [intervention(patcher, "input", {layer: None}, PART + region) for layer in layers for region in regions]
        return np.reshape(patcher.margins(items, edits), (len(layers), len(regions), -1))

    if not isinstance(patcher.inner, ProbeScorer):
        return margins_of(items, regions)
    # The verb stands between the phrases, so a probe that looks at it finds it where that region came from.
    between = margins_of([_with_verb_of_counterfactual(item) for item in items], ["between"])
    elsewhere = margins_of(items, [region for region in regions if region != "between"])
    return np.insert(elsewhere, regions.index("between"), between[:, 0], axis=1)
