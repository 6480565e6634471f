"""An ablation's verdict and tables, from its outcome."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from srl_interp.methods.tasks.base import Among, Design, Task, role_mask
from srl_interp.options.protocols import seed_series
from srl_interp.results.measures import MARGIN
from srl_interp.results.tables import tabulate
from srl_interp.results.verdict import Verdict
from srl_interp.stats.sample_size import MIN_ITEMS, SMALL_GROUP
from srl_interp.stats.verdicts import Finding, Reading
from srl_interp.support.errors import OptionError, suggest

from .baselines import check_baselines, doubts_about
from .cells import cell_rows
from .outcome import Outcome
from .role_scores import margin_rows, read_role, role_rows


def _control_rows(outcome: Outcome, groups: dict[str, Among]) -> Iterator[dict[str, Any]]:
    columns = {"delta": outcome.task.shown.name, "log_prob_delta": outcome.task.judged.name}
    means = {
        (name, column): outcome.mean_changes(measure, among).mean(1)
        for name, among in groups.items()
        for column, measure in columns.items()
    }
    for index in range(1, len(outcome.controls) + 1):
        for name in groups:
            yield {"set": index, "group": name, **{column: means[name, column][index] for column in columns}}


def _margin_columns(outcome: Outcome, among: Among) -> dict[str, Any]:
    """The effect on some items' margin. For a role with a rival, its two functions count alike, as in the verdict."""
    groups = outcome.task.margin_groups(outcome.items, among) or [among & outcome.task.with_margin(outcome.items)]
    if not groups[0].any():
        return {}
    rows = [outcome.effect_row(MARGIN.name, group) for group in groups]
    names = [name for name in rows[0] if all(row[name] is not None for row in rows)]
    columns = {name: np.mean([row[name] for row in rows]) for name in names}
    changes = outcome.changes(MARGIN.name)[0].mean(0)
    _, columns["low"], columns["high"] = outcome.bootstrap.half_sum(changes, groups[0], groups[-1])
    return {f"margin_{name}": value for name, value in columns.items()}


def _seed_rows(outcome: Outcome, among: Among) -> Iterator[dict[str, Any]]:
    shown = outcome.task.shown.name
    columns = {shown: ("baseline", "delta"), **{name: (name, f"{name}_delta") for name in outcome.task.also}}
    for index, number in enumerate(seed_series(outcome.task.seed, len(outcome.baseline[shown]))):
        row = {"seed": number}
        for name, (before, change) in columns.items():
            row[before] = outcome.baseline[name][index, among].mean()
            row[change] = outcome.changes(name)[0, index, among].mean()
        yield row


def group_by(task: Task, design: Design, column: str) -> dict[Any, list[Any]]:
    """The role's items by their value in a column. If only the crossed items have the column, it is those."""
    candidates = [[item for item in part if item.role == design.role] for part in (design.items, design.crossed)]
    for items in candidates:
        groups = defaultdict(list)
        for item in items:
            groups[task.column(item, column)].append(item)
        if groups.keys() - {None}:
            order = sorted(
                groups, key=lambda name: (0, name, "") if isinstance(name, int | float) else (1, 0, str(name))
            )
            return {name: groups[name] for name in order}
    known = dict.fromkeys(name for items in candidates for item in items[:1] for name in item.row({}))
    known = {
        name: None for name in known if any(task.column(items[0], name) is not None for items in candidates if items)
    }
    raise OptionError(f"No scored {design.role} item has a value in the column {column!r}. {suggest(column, known)}")


def _group_rows(outcome: Outcome, groups: dict[Any, list[Any]], column: str) -> Iterator[dict[str, Any]]:
    outcome = replace(outcome, comparisons=max(1, len(groups)))
    for name, items in groups.items():
        members = set(map(id, items))
        if (among := np.array([id(item) in members for item in outcome.items])).any():
            yield {column: name, "group": "(blank)" if name is None else name, **outcome.judged_row(among)}


def _other_roles(outcome: Outcome, others: Among) -> dict[str, Among]:
    """Each of the other roles that has enough questions to be shown, commonest first."""
    if not outcome.task.has_probe:
        return {}
    counts = Counter(sorted(item.role for item in compress(outcome.items, others)))
    return {role: role_mask(outcome.items, role) for role, count in counts.most_common() if count >= MIN_ITEMS}


def _role_rows(outcome: Outcome, roles: dict[str, Among], by_margin: bool) -> Iterator[dict[str, Any]]:
    outcome = replace(outcome, comparisons=max(1, len(roles)))
    for role, among in roles.items():
        finding = outcome.margin_finding(among) if by_margin else outcome.own_finding(among)
        yield {"role": role, **outcome.judged_row(among, finding)}


def _judge_specificity(outcome: Outcome, among: Among, others: Among, matter: Finding, rival: str | None) -> Finding:
    """Whether the role loses more than the other roles. It gives no answer that `matter` would seem to contradict."""
    groups = outcome.task.margin_groups(outcome.items, among)
    comparable = others & outcome.task.with_margin(outcome.items)
    by_margin = bool(groups) and comparable.sum() >= MIN_ITEMS
    if groups and by_margin:
        specific = matter if matter.interval is None else outcome.margin_contrast(groups, comparable)
    else:
        specific = outcome.own_finding(among, others)

    if rival and not others.any() and not among.all():
        reason = f"no role was scored but its rival, the {rival}, which suffers with it"
    elif specific.answer == "harms" and matter.answer != "harms":
        reason = "there is no clear harm to be specific about"
    elif (
        specific.answer == "negligible"
        and not by_margin
        and matter.answer == "harms" != outcome.own_finding(among).answer
    ):
        reason = "the probe stays too sure of every role for their losses to be compared, so ablate more"
    else:
        return specific
    return replace(specific, answer="inconclusive", reason=reason)


def summarise(
    design: Design, outcome: Outcome, crossed: Outcome | None, noun: str, by: str | None
) -> tuple[dict[str, Any], list[str]]:
    """The measured fields of an `Ablation`, and its warnings.

    Args:
        outcome: What was measured on the design's items, and `crossed` on those that cross role with function.
        noun: What was removed, such as "neurons".
        by: A column, each value of which gets a row.
    """
    task, items, name = outcome.task, outcome.items, outcome.task.name_of(design.role)
    among, rival = role_mask(items, design.role), task.rival_of(design.role)
    rivals = role_mask(items, rival) if rival else np.zeros(len(items), bool)
    others = ~among & ~rivals
    compared = {name: among, task.others_name: others} | ({rival: rivals} if rival else {})
    compared = {group: mask for group, mask in compared.items() if mask.any()}
    each_other = _other_roles(outcome, others)

    parts = {f"{name}, {part}": among & mask for part, mask in task.subgroups(items).items()}
    parts = {part: mask for part, mask in parts.items() if 0 < mask.sum() < among.sum()}
    small = [{"group": part, "n": mask.sum()} for part, mask in parts.items() if mask.sum() < SMALL_GROUP]
    groups = compared | each_other | {part: mask for part, mask in parts.items() if mask.sum() >= SMALL_GROUP}

    by_margin = task.margin_groups(items, among) is not None
    main = [{"group": group, **outcome.row(mask)} for group, mask in groups.items()]
    if by_margin:
        main = [row | _margin_columns(outcome, groups[row["group"]]) for row in main]

    checked, warnings = check_baselines(outcome, [design.role])
    tables = {
        "main": tabulate(main),
        "controls": tabulate(_control_rows(outcome, compared | each_other)),
        "seeds": tabulate(_seed_rows(outcome, among)),
        "readout": tabulate(checked),
        "examples": tabulate(outcome.example_rows(**task.example_columns(items, outcome.baseline, outcome.ablated))),
    }
    further = {"too_small": small, "other_roles": list(_role_rows(outcome, each_other, by_margin))}

    reading: Reading = "inconclusive"
    sides = task.sides(crossed.items, design.crossing) if crossed and design.crossing else design.obstacle
    evidence = sides if isinstance(sides, str) else ""
    if crossed and design.crossing:
        further["cells"] = cell_rows(crossed, design.crossing)
        if not isinstance(sides, str):
            reading, evidence = read_role(crossed, design.crossing, sides)
            further["roles"] = list(role_rows(crossed, sides))
            further["margins"] = list(margin_rows(crossed, design.role, sides))

    by_value = group_by(task, design, by) if by is not None else {}
    for source in filter(None, (outcome, crossed)):
        further["groups"] = further.get("groups") or list(_group_rows(source, by_value, by or ""))

    matter = outcome.finding(among)
    verdict = Verdict(
        role=name,
        matter=matter,
        specific=_judge_specificity(outcome, among, others, matter, rival),
        noun=noun,
        unit=task.judged.unit,
        reads=reading,
        evidence=evidence,
        others=task.others_name,
        rival=design.crossing.rival if design.crossing else rival,
        about="probe" if task.has_probe else "model",
        weak_probe=task.has_probe and bool(doubts_about(outcome, design.role)),
        also_harmed=tuple(row["role"] for row in further["other_roles"] if row["answer"] == "harms"),
    )
    refitted = outcome.refitted and replace(outcome, ablated=outcome.refitted, controls=[])
    fields = {
        "role": design.role,
        **vars(outcome.effect(task.shown.name, among)),
        "log_prob": outcome.effect(task.judged.name, among),
        "floors": {rule: float(values[among].mean()) for rule, values in outcome.floors.items()},
        "twin": checked[0]["twin"],
        "refit": refitted.effect(task.shown.name, among) if refitted else None,
        "verdict": verdict,
        "tables": tables | {table: tabulate(rows) for table, rows in further.items() if rows},
    }
    return fields, warnings
