"""`ablate(folds=)`: the steps within each fold, so that every item is scored once and held out."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np

from srl_interp.ablation.steps import Run, score_design, twin_by_item, with_origin
from srl_interp.data.splits import shuffled_groups
from srl_interp.errors import DataError, skip_warnings
from srl_interp.scoring.edits import group_neurons, list_neurons
from srl_interp.scoring.scorer import Design, Task, role_mask
from srl_interp.study import Study
from srl_interp.support.progress import step
from srl_interp.targets.base import Target
from srl_interp.targets.units import UnitTarget


def _shares(design: Design, folds: list[Task], whole: Task) -> list[Design]:
    """What each fold scores: its own items, and a share of those that came from elsewhere, such as a companion."""
    scorable = [item for item in design.everything if all(fold.can_score(item) for fold in folds)]
    if not role_mask(scorable, design.role).any():
        raise DataError(f"Some fold leaves too few {design.role} questions to fit on. Use more folds, or add items.")
    whole.notes += skip_warnings(
        len(design.everything) - len(scorable), whole.noun, "role is too rare to fit in every fold"
    )
    held = [set(map(id, fold.held(scorable))) for fold in folds]
    foreign = shuffled_groups(
        (item for item in scorable if not any(id(item) in ids for ids in held)), "folds", whole.seed
    )
    for index, group in enumerate(foreign):
        held[index % len(folds)] |= set(map(id, group))
    return [
        replace(
            design, items=[i for i in design.items if id(i) in ids], crossed=[i for i in design.crossed if id(i) in ids]
        )
        for ids in held
    ]


def run_folds(study: Study, design: Design, wanted: Target, refit: bool) -> Run:
    """The run's target has the units that most folds selected."""
    folds, targets = study.task.divide(), []
    shares, studies = _shares(design, folds, study.task), [replace(study, selector=fold, task=fold) for fold in folds]
    for number, fold in enumerate(folds, 1):
        step(f"Selecting in fold {number}", 0.5 / len(folds))
        fold.choose_layer(wanted.lowest_layer)
        fold.fit(wanted.sites, pooled=wanted.compares_inputs)
        targets.append(wanted.afresh().select(fold, study.role))
    controls, outcomes, rows = wanted.shared_controls(folds, targets), [], []
    chosen = [set(list_neurons(target.places())) for target in targets]
    for index, (part, share) in enumerate(zip(studies, shares, strict=True)):
        step(f"Scoring fold {index + 1}", 0.48 / len(folds))
        names = " ".join(f"{block}.{unit}" for block, unit in sorted(chosen[index]))
        rows.append({"fold": index, "layer": part.task.layer, "removed": len(chosen[index]), "units": names, "n": 0})
        if share.everything:
            found = score_design(part, share, targets[index], controls[index], twin_by_item(part, share), refit)
            outcomes += found
            if (among := role_mask(share.items, study.role)).any():
                rows[-1] |= found[0].row(among)
    overlaps = [[len(a & b) / len(a | b) for b in chosen] for a in chosen]
    typical, votes = int(np.argmax(np.mean(overlaps, 1))), Counter(pair for pairs in chosen for pair in pairs)
    agreed = [pair for pair, count in votes.items() if 2 * count > len(folds)] or list(chosen[typical])
    stability = None
    if isinstance(wanted, UnitTarget) and not wanted.places():  # given units, and a direction's number, always recur
        stability = float(np.mean([overlaps[a][b] for a, b in combinations(range(len(folds)), 2)]))
    saved = with_origin(targets[typical].agreed(agreed).saved(folds[typical]), study, wanted)
    fields = {"stability": stability, "removed": group_neurons(agreed), "target": saved}
    parts = list(zip(studies, targets, shares, strict=True))
    return Run(studies[typical], targets[typical], controls[typical], outcomes, parts, fields, {"folds": rows})
