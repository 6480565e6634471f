"""The steps of an ablation, by name and in order: choose the layer, fit, select, draw controls, score, judge."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from srl_interp.ablation.results import Ablation
from srl_interp.ablation.verdict import group_by, summarise
from srl_interp.data.splits import sentence_marks, shuffled_groups, units_of, whole_units
from srl_interp.engine.edits import Edit
from srl_interp.ledger import Options
from srl_interp.probes.base import Scores
from srl_interp.results.removal import Removal
from srl_interp.results.tables import tabulate
from srl_interp.scoring.edits import Intervention, list_neurons
from srl_interp.scoring.outcome import Outcome, language_loss_effect
from srl_interp.scoring.scorer import Design, Task, role_mask
from srl_interp.stats.verdicts import RANK_CONTROLS
from srl_interp.study import Study
from srl_interp.support.progress import step
from srl_interp.targets.base import Target

WIDER_CONTROLS, WIDER_ITEMS = 4, 250
SENTENCES_A_CONTROL = 75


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
        return replace(design, by_group=True)
    return design


def run_steps(study: Study, design: Design, wanted: Target, refit: bool) -> Run:
    """Remove a target from the model as it is."""
    step("Choosing the layer", 0.1)
    study.selector.choose_layer(wanted.lowest_layer)
    step("Reading an untrained model", 0.2)
    twin = twin_by_item(study, design)  # before the fit, while little else is in memory
    step("Fitting", 0.2)
    if study.selector is study.task or not wanted.places():
        study.selector.fit(wanted.sites, pooled=wanted.compares_inputs)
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
    study: Study,
    items: Sequence[Any],
    target: Target,
    controls: Sequence[Target],
    label: str,
    comparisons: int = 1,
    *,
    plain_mean: bool = False,
    parts: int = 1,
) -> Outcome:
    """Score some items intact, without the target, and without each of its controls.

    Args:
        plain_mean: If the target is replaced by its word's mean, also score it with its plain mean instead.
        parts: Divide the sentences into this many parts, and score each control on only one of them.
    """
    own, *random = edits_of(study, [target, *controls])
    on_all: list[Edit | None] = [None, own]
    if plain_mean and isinstance(own, Intervention) and own.method == "word-mean":
        on_all.append(replace(own, method="mean"))

    if parts == 1:
        scores = study.task.score(items, [*on_all, *random], label)
    else:
        scores = _score_in_parts(study.task, items, on_all, random, parts, label)
    return Outcome(
        study.task,
        items,
        baseline=scores[0],
        ablated=scores[1],
        controls=scores[len(on_all) :],
        comparisons=comparisons,
        pool=target.pool(controls),
        plain_mean=scores[2] if len(on_all) > 2 else None,
    )


def _score_in_parts(
    task: Task, items: Sequence[Any], on_all: Sequence[Edit | None], random: Sequence[Edit], parts: int, label: str
) -> list[Scores]:
    """The scores under the edits `on_all`, and then under each `random` one, which has NaN outside its own part."""
    rows = {id(item): row for row, item in enumerate(items)}
    groups = shuffled_groups(items, "parts", task.seed)
    edits = [*on_all, *random]
    scores: list[Scores] = [{} for _ in edits]
    for part in range(parts):
        members = [item for group in groups[part::parts] for item in group]
        numbers = [*range(len(on_all)), *range(len(on_all) + part, len(edits), parts)]
        for number, found in zip(numbers, task.score(members, [edits[n] for n in numbers], label), strict=True):
            for name, values in found.items():
                if name not in scores[number]:
                    blank = 0 if number < len(on_all) else np.nan
                    scores[number][name] = np.full((len(values), len(items)), blank, np.result_type(values, blank))
                scores[number][name][:, [rows[id(item)] for item in members]] = values
    return scores


def count_parts(task: Task, design: Design) -> int:
    """Into how many parts the sentences are divided among the controls.

    A margin is measured so precisely that a control needs only some of them. An exact rank p needs them all.
    """
    among = role_mask(design.items, design.role)
    if design.by_group or task.protocol.controls >= RANK_CONTROLS or not task.margin_groups(design.items, among):
        return 1
    sentences = len(set(units_of(compress(design.items, among))))
    return max(1, min(sentences // SENTENCES_A_CONTROL, task.protocol.controls // 2))


def score_design(
    study: Study, design: Design, target: Target, controls: Sequence[Target], twin: dict[int, float], refit: bool
) -> list[Outcome]:
    """An outcome for the design's items, and one for the further items that cross role with function."""
    task, outcomes = study.task, list[Outcome]()
    whole = score(
        study,
        design.everything,
        target,
        controls,
        f"Ablating the {target.noun}",
        plain_mean=True,
        parts=count_parts(task, design),
    )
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
    settings |= {"control_sets": target.kind_of_controls(run.controls)}
    settings |= {"target_given": True} if wanted.places() and not (settings["neurons"] or settings["heads"]) else {}
    return Ablation(
        **fields,
        layer=run.study.task.layer,
        controls=tuple(control.places() for control in run.controls),
        **study.conclude(warnings, selects=not wanted.places(), role=study.role, **settings),
    )
