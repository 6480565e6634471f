"""The experiments behind `ablate`: in the frozen model, over folds, before retraining, or with trained embeddings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from srl_interp.data.sampling import shuffled_groups
from srl_interp.engine.encoding import Encoded
from srl_interp.methods.baselines import Baselines, twin_scores
from srl_interp.methods.contrast import Contrast
from srl_interp.methods.design import Design
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.groups import role_mask
from srl_interp.methods.neuron_sets import group_neurons, list_neurons
from srl_interp.methods.outcomes import Measured, join_folds
from srl_interp.methods.side_effects import refitted_scores
from srl_interp.support.errors import DataError
from srl_interp.targets.base import Places, Target, contrast_target, edits_of

from .retraining import Retraining


@dataclass(frozen=True)
class Trial:
    """What an experiment removed and measured. Over folds, `experiment`, `target` and `controls` are one fold's."""

    experiment: Experiment
    target: Target
    controls: Sequence[Target]
    main: Measured
    added: Measured | None = None
    folds: Sequence[dict[str, Any]] = ()
    consensus: Places = field(default_factory=dict)
    stability: float | None = None


def _measure(
    experiment: Experiment,
    design: Design,
    target: Target,
    controls: Sequence[Target],
    refit: bool,
    twin: np.ndarray | None,
) -> tuple[Measured, Measured | None]:
    samples, count = experiment.samples, len(design.items)

    def measure(items: Sequence[Encoded], train: Sequence[Encoded], part: slice, label: str) -> Measured:
        baselines = Baselines(experiment.readout.floors(train, items), None if twin is None else twin[part])
        return Measured(contrast_target(experiment, items, target, controls, label), baselines)

    main = measure(design.items, samples.train, slice(count), f"Ablating {design.role}")
    if refit:
        main = replace(main, refitted=refitted_scores(experiment, design.items, *edits_of(experiment, [target])))
    if not design.added or not samples.companion:
        return main, None
    return main, measure(design.added, samples.companion.train, slice(count, None), "Role against function")


def in_frozen_model(experiment: Experiment, design: Design, wanted: Target, refit: bool) -> Trial:
    """Fit a readout on the model as it is, and remove the target while scoring."""
    twin = twin_scores(experiment, [*design.items, *design.added])  # first, while little else is in memory
    wanted.prepare(experiment.selector)
    target = wanted.select(experiment.selector, design.role)
    controls = target.controls(experiment)
    return Trial(experiment, target, controls, *_measure(experiment, design, target, controls, refit, twin))


def _share_of(design: Design, fold: Experiment, index: int, count: int, roles: set[str] | None) -> Design:
    """The questions that one fold scores: its own sentences', and its share of the companion's."""
    sentences = {example.sentence for example in fold.samples.pool}
    foreign = [item.example.sentence for item in design.items if item.example.role not in fold.samples.corpus.roles]
    sentences |= set(foreign[index::count])  # such as the pairs that test specificity on stimuli
    items = [i for i in design.items if i.example.sentence in sentences and (roles is None or i.example.role in roles)]
    groups = shuffled_groups([item.example for item in design.added], "folds", fold.seed)
    share = {id(example) for group in groups[index::count] for example in group}
    return replace(design, items=items, added=[item for item in design.added if id(item.example) in share])


def over_folds(whole: Experiment, design: Design, wanted: Target, refit: bool) -> Trial:
    """Choose the layer, fit and select within each fold, so that every question is scored once and held out."""
    folds = [type(whole)(whole.runner, part, whole.protocol, lowest=whole.lowest) for part in whole.samples.divide()]
    fitted = [set(fold.fitted_roles(fold.samples.fitted)) for fold in folds]
    roles = set.intersection(*fitted) if whole.kind.by_role else None
    if roles is not None and design.role not in roles:
        raise DataError(f"Some fold leaves too few {design.role} questions to fit on. Use more folds, or add items.")
    if roles is not None and (left_out := sum(item.example.role not in roles for item in design.items)):
        whole.samples.skipped["role is too rare to fit in every fold"] += left_out
    targets = []
    for fold in folds:
        wanted.prepare(fold)
        targets.append(wanted.select(fold, design.role))
    controls, parts, rows = wanted.shared_controls(folds, targets), [], []
    for index, (fold, target) in enumerate(zip(folds, targets, strict=True)):
        share = _share_of(design, fold, index, len(folds), roles)
        rows.append({"fold": index, "layer": fold.layer, "removed": len(list_neurons(target.places())), "n": 0})
        if share.items:
            twin = twin_scores(fold, [*share.items, *share.added])
            parts.append(_measure(fold, share, target, controls[index], refit, twin))
            if (own := role_mask(share.items, design.role)).any():
                rows[-1] |= parts[-1][0].contrast.row(own)
    main = join_folds([part for part, _ in parts], design.items, whole.samples.bootstrap)
    extra = [part for _, part in parts if part]
    added = join_folds(extra, design.added, whole.samples.bootstrap) if extra else None
    chosen = [set(list_neurons(target.places())) for target in targets]
    overlaps = [[len(a & b) / len(a | b) for b in chosen] for a in chosen]
    typical, votes = int(np.argmax(np.mean(overlaps, 1))), Counter(pair for own in chosen for pair in own)
    consensus = group_neurons([pair for pair, count in votes.items() if 2 * count > len(folds)] or chosen[typical])
    stability = float(np.mean([overlaps[a][b] for a, b in combinations(range(len(folds)), 2)]))
    return Trial(folds[typical], targets[typical], controls[typical], main, added, rows, consensus, stability)


def _trained(training: Retraining, design: Design, contrast: Contrast) -> Measured:
    return Measured(contrast, Baselines(contrast.readout.floors(training.base.samples.train, design.items), None))


def before_retraining(training: Retraining, design: Design, wanted: Target) -> Trial:
    """Silence each set in the pre-trained model, fine-tune fully, and compare with the same seed unablated."""
    target = wanted.select(training.base, design.role)
    controls = target.controls(training.base)
    silenced = [None, *(own.places() for own in (target, *controls))]
    by_seed = [[training.score(design.items, seed, neurons) for neurons in silenced] for seed in training.seeds]
    return Trial(training.base, target, controls, _trained(training, design, training.contrast(design.items, by_seed)))


def with_trained_embeddings(training: Retraining, design: Design, wanted: Target) -> Trial:
    """Train each seed's embeddings and readout, and ablate in those models. The first seed's selects the target."""
    first = training.trained("frozen", training.seeds[0])
    target = wanted.select(first, design.role)
    controls, by_seed = target.controls(first), []
    for seed in training.seeds:
        experiment = first if seed == training.seeds[0] else training.trained("frozen", seed)
        by_seed.append(experiment.score(design.items, [None, *edits_of(experiment, [target, *controls])]))
    return Trial(first, target, controls, _trained(training, design, training.contrast(design.items, by_seed)))
