"""The steps of an ablation, by name and in order: choose the layer, fit, select, draw controls, score, judge."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from srl_interp.data.identity import sentence_marks
from srl_interp.data.sampling import whole_units
from srl_interp.engine.edits import Edit
from srl_interp.methods.judging.language_loss import language_loss_effect
from srl_interp.methods.judging.outcome import Outcome
from srl_interp.methods.judging.summary import group_by, summarise
from srl_interp.methods.sites.unit_sets import list_neurons
from srl_interp.methods.tasks.base import Design, role_mask
from srl_interp.options.ledger import Options
from srl_interp.results.ablation import Ablation
from srl_interp.results.removal import Removal
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import Study
from srl_interp.support.progress import step
from srl_interp.targets.base import Target

WIDER_CONTROLS, WIDER_ITEMS = 4, 250


@dataclass(frozen=True)
class Run:
    """What was removed, and the outcomes that together cover a design's items.

    Attributes:
        study: The study whose selector chose the target. Over folds it is the most typical fold's.
        parts: Each study that selected a target, with that target and what it scored. There is one for each fold.
        fields: Further fields of the result, and `tables` further tables.
    """

    study: Study
    target: Target
    controls: Sequence[Target]
    outcomes: Sequence[Outcome]
    parts: Sequence[tuple[Study, Target, Design]] = ()
    fields: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Any] = field(default_factory=dict)


def plan(study: Study, options: Options) -> Design:
    """The items to score. A column that they lack is refused here, before any work."""
    design = study.task.plan(study.role)
    if options["by"] is not None:
        group_by(study.task, design, options["by"])
    return design


def run_steps(study: Study, design: Design, wanted: Target, refit: bool) -> Run:
    """Remove a target from the model as it is."""
    step("Choosing the layer", 0.1)
    study.selector.choose_layer(wanted.lowest_layer)
    step("Reading an untrained model", 0.2)
    twin = twin_by_item(study, design)  # before the fit, while little else is in memory
    step("Fitting", 0.2)
    if study.selector is study.task or not wanted.places():
        study.selector.fit(wanted.sites)
    step(f"Selecting {wanted.noun}", 0.1)
    target = wanted.select(study.selector, study.role)
    controls = target.controls(study.selector)
    step(f"Removing {wanted.noun}", 0.38)
    outcomes = score_design(study, design, target, controls, twin, refit)
    return Run(study, target, controls, outcomes, [(study, target, design)])


def twin_by_item(study: Study, design: Design) -> dict[int, float]:
    """Each item's score in the untrained twin, by its `id`. It is empty if the task needs no twin."""
    scores = study.task.twin_scores(design.everything)
    return {} if scores is None else dict(zip(map(id, design.everything), scores, strict=True))


def edits_of(study: Study, targets: Sequence[Target], positions: str | None = None) -> list[Edit]:
    """Each target's edit, with the selector's means, at the protocol's positions."""
    return [target.edit(study.selector, positions or study.task.protocol.positions) for target in targets]


def score(
    study: Study, items: Sequence[Any], target: Target, controls: Sequence[Target], label: str, comparisons: int = 1
) -> Outcome:
    """Score some items intact, without the target, and without each of its controls."""
    baseline, ablated, *rest = study.task.score(items, [None, *edits_of(study, [target, *controls])], label)
    return Outcome(study.task, items, baseline, ablated, rest, comparisons, target.pool(controls))


def score_design(
    study: Study, design: Design, target: Target, controls: Sequence[Target], twin: dict[int, float], refit: bool
) -> list[Outcome]:
    """An outcome for the design's items, and one for the further items that cross role with function."""
    task, outcomes = study.task, list[Outcome]()
    whole = score(study, design.everything, target, controls, f"Removing the {target.noun}")
    for items in filter(None, (design.items, design.everything[len(design.items) :])):
        outcome = whole.of(items)
        refitted = task.refitted_scores(items, *edits_of(study, [target])) if refit and not outcomes else None
        untrained = np.array([twin[id(item)] for item in items]) if twin else None
        outcomes.append(replace(outcome, floors=task.floors(items), twin=untrained, refitted=refitted))
    return outcomes


def search_wider(study: Study, run: Run) -> list[dict[str, Any]]:
    """The effect on the role of five times as much, which shows how strong the search behind a "no" was."""
    outcomes, count = [], 0
    for part, target, design in run.parts:
        if (wider := target.wider(part.selector, study.role)) is None:
            return []
        if items := whole_units([item for item in design.items if item.role == study.role], WIDER_ITEMS, "wider"):
            controls, count = wider.controls(part.selector)[:WIDER_CONTROLS], len(list_neurons(wider.places()))
            outcomes.append(replace(score(part, items, wider, controls, "Searching wider"), task=study.task))
    outcome = Outcome.joined(outcomes, [item for part in outcomes for item in part.items])
    return [{"count": count, **outcome.judged_row(role_mask(outcome.items, study.role))}]


def with_origin(saved: Removal | None, study: Study, wanted: Target) -> Removal | None:
    """A target's saved form, with the model and the sentences that chose it."""
    marks = study.chosen_on if wanted.places() else sentence_marks(study.selector.seen())
    return saved and replace(
        saved, chosen_on=marks, model={key: (study.origin or saved.model)[key] for key in saved.model}
    )


def judge(study: Study, design: Design, wanted: Target, run: Run, options: Options) -> Ablation:
    """The result of a run."""
    step("Judging", 0.02)
    target, selector = run.target, run.study.selector
    outcomes = [replace(outcome, task=study.task) for outcome in run.outcomes]
    outcome = Outcome.joined(outcomes, design.items)
    crossed = Outcome.joined(outcomes, design.crossed) if design.crossed else None
    fields, warnings = summarise(design, outcome, crossed, target.noun, options["by"])
    fields["tables"] |= {
        name: tabulate(rows) for name, rows in (run.tables | target.tables(selector, study.role)).items()
    }
    matter = fields["verdict"].matter
    doubted = matter.answer != "harms" and not matter.reason and study.task.protocol.crossed and not wanted.places()
    if doubted and (wider := search_wider(study, run)):
        fields["tables"]["wider"] = tabulate(wider)
    if options["lm_loss"]:
        where = "all" if study.task.protocol.positions == "all" else "after-first"
        fields["lm_loss"] = language_loss_effect(run.study.task, edits_of(run.study, [target, *run.controls], where))
    warnings += [*study.task.advice(design), *target.warnings(selector, run.controls)]
    fields |= {"removed": target.places(), "target": with_origin(target.saved(selector), study, wanted)} | run.fields
    fields |= {"neurons": fields["removed"], "removed": None} if target.kind == "neurons" else {"neurons": {}}
    settings = {
        name: options[name] for name in ("by", "folds", "refit", "lm_loss", "retrain", "train_embeddings", "training")
    }
    settings |= dict.fromkeys(("neurons", "heads", "erase_at", "count")) | wanted.settings()
    settings |= {"target_given": True} if wanted.places() and not (settings["neurons"] or settings["heads"]) else {}
    return Ablation(
        **fields,
        layer=run.study.task.layer,
        controls=tuple(control.places() for control in run.controls),
        **study.conclude(warnings, selects=not wanted.places(), role=study.role, **settings),
    )
