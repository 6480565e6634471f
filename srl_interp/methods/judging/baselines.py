"""How the intact model does beside what it has to beat: rules that use no model, and an untrained model."""

from collections.abc import Sequence
from typing import Any

from srl_interp.methods.tasks.base import Task, role_mask
from srl_interp.readouts.base import Scores
from srl_interp.stats.sample_size import size_warnings

from .outcome import Outcome


def check_baselines(outcome: Outcome, roles: Sequence[str]) -> tuple[list[dict[str, Any]], list[str]]:
    """A row for each role beside its baselines, and warnings where it does not beat them or rests on few items."""
    task, rows, warnings = outcome.task, [], []
    for role in roles:
        among, name = role_mask(outcome.items, role), task.name_of(role)
        score = outcome.baseline[task.shown.name][:, among].mean()
        rows.append({"role": name, "n": among.sum(), "score": score, **outcome.baseline_row(among)})
        warnings += doubts_about(outcome, role)
        warnings += size_warnings(len(set(outcome.bootstrap.units[among])), f"sentences or items of {name}")
    return rows, warnings


def doubts_about(outcome: Outcome, role: str) -> list[str]:
    """A warning for each baseline that the role's intact score does not clearly beat."""
    among = role_mask(outcome.items, role)
    if len(set(outcome.bootstrap.units[among])) < 2:
        return []
    rule = outcome.baseline_row(among)["floor_rule"]
    baselines = {
        f"the no-model baseline '{rule}'": outcome.floors.get(rule),
        "the same probe on an untrained model": outcome.twin,
    }
    measured = {name: scores for name, scores in baselines.items() if scores is not None}
    return outcome.task.doubts(role, outcome.items, outcome.baseline, measured)


def measure_baselines(
    task: Task, items: Sequence[Any], intact: Scores, roles: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """`check_baselines`, with the floors and the twin measured here."""
    return check_baselines(
        Outcome(task, items, intact, intact, floors=task.floors(items), twin=task.twin_scores(items)), roles
    )
