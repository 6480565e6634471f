"""An ablation's verdict and tables, from its outcome."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from srl_interp.methods.tasks.base import Among, Design, Task, role_mask
from srl_interp.options.protocols import seed_series
from srl_interp.results.tables import tabulate
from srl_interp.results.verdict import Verdict
from srl_interp.stats.sample_size import SMALL_GROUP
from srl_interp.stats.verdicts import Reading
from srl_interp.support.errors import OptionError, suggest

from .baselines import check_baselines
from .cells import cell_rows
from .outcome import Outcome
from .role_scores import margin_rows, read_role, role_rows


def _control_rows(outcome: Outcome, groups: dict[str, Among]) -> Iterator[dict[str, Any]]:
    shown, judged = (outcome.changes(measure.name) for measure in (outcome.task.shown, outcome.task.judged))
    for index in range(1, len(shown)):
        for name, among in groups.items():
            means = {"delta": shown[index][:, among].mean(), "log_prob_delta": judged[index][:, among].mean()}
            yield {"set": index, "group": name, **means}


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
    for name, items in groups.items():
        if (part := replace(outcome.of(items), comparisons=len(groups))).items:
            yield {
                column: name,
                "group": "(blank)" if name is None else name,
                **part.judged_row(np.ones(len(part.items), bool)),
            }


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
    among = role_mask(items, design.role)
    compared = {name: among} | ({} if among.all() else {task.others_name: ~among})
    parts = {f"{name}, {part}": among & mask for part, mask in task.subgroups(items).items()}
    parts = {part: mask for part, mask in parts.items() if 0 < mask.sum() < among.sum()}
    small = [{"group": part, "n": mask.sum()} for part, mask in parts.items() if mask.sum() < SMALL_GROUP]
    groups = compared | {part: mask for part, mask in parts.items() if mask.sum() >= SMALL_GROUP}
    checked, warnings = check_baselines(outcome, [design.role])
    tables = {
        "main": tabulate({"group": group, **outcome.row(mask)} for group, mask in groups.items()),
        "controls": tabulate(_control_rows(outcome, compared)),
        "seeds": tabulate(_seed_rows(outcome, among)),
        "readout": tabulate(checked),
        "examples": tabulate(outcome.example_rows(**task.example_columns(items, outcome.baseline, outcome.ablated))),
    }
    reading: Reading = "inconclusive"
    further: dict[str, list[dict[str, Any]]] = {"too_small": small}
    sides = task.sides(crossed.items, design.crossing) if crossed and design.crossing else design.obstacle
    evidence = f"{sides}, so role and position cannot be told apart" if isinstance(sides, str) else ""
    if crossed and design.crossing:
        further["cells"] = cell_rows(crossed, design.crossing)
        if not isinstance(sides, str):
            reading, evidence = read_role(crossed, design.crossing, sides)
            further |= {
                "roles": list(role_rows(crossed, sides)),
                "margins": list(margin_rows(crossed, design.role, sides)),
            }
    by_value = group_by(task, design, by) if by is not None else {}
    for source in filter(None, (outcome, crossed)):
        further["groups"] = further.get("groups") or list(_group_rows(source, by_value, by or ""))
    refitted = outcome.refitted and replace(outcome, ablated=outcome.refitted, controls=[])
    findings = outcome.finding(among), outcome.finding(among, ~among)
    fields = {
        "role": design.role,
        **vars(outcome.effect(task.shown.name, among)),
        "log_prob": outcome.effect(task.judged.name, among),
        "floors": {rule: float(values[among].mean()) for rule, values in outcome.floors.items()},
        "twin": checked[0]["twin"],
        "refit": refitted.effect(task.shown.name, among) if refitted else None,
        "verdict": Verdict(name, *findings, noun, task.judged.unit, reading, evidence, task.others_name),
        "tables": tables | {table: tabulate(rows) for table, rows in further.items() if rows},
    }
    return fields, warnings
