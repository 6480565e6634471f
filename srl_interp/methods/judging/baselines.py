"""How the intact model does beside what it has to beat: rules that use no model, and an untrained model."""

from collections.abc import Sequence
from typing import Any

from srl_interp.methods.tasks.base import Task, role_mask
from srl_interp.readouts.base import Scores
from srl_interp.stats.sample_size import SMALL_GROUP

from .outcome import Outcome


def check_baselines(outcome: Outcome, roles: Sequence[str]) -> tuple[list[dict[str, Any]], list[str]]:
    """A row for each role beside its baselines, and warnings where it does not beat them or rests on few items."""
    task, rows, warnings = outcome.task, [], []
    for role in roles:
        among, name = role_mask(outcome.items, role), task.name_of(role)
        score = outcome.baseline[task.shown.name][:, among].mean()
        rows.append(row := {"role": name, "n": among.sum(), "score": score, **outcome.baseline_row(among)})
        rivals = {
            f"the no-model floor '{row['floor_rule']}'": outcome.floors.get(row["floor_rule"]),
            "the same readout on an untrained model": outcome.twin,
        }
        if len(set(outcome.bootstrap.units[among])) < 2:
            warnings.append(f"All scored {name} {task.noun} are of one item or sentence, so no interval can be given.")
        else:
            warnings += task.doubts(
                role, outcome.items, outcome.baseline, {k: v for k, v in rivals.items() if v is not None}
            )
        if row["n"] < SMALL_GROUP:
            warnings.append(f"Only {row['n']} {name} {task.noun} were scored: too few to publish.")
    return rows, warnings


def measure_baselines(
    task: Task, items: Sequence[Any], intact: Scores, roles: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """`check_baselines`, with the floors and the twin measured here."""
    return check_baselines(
        Outcome(task, items, intact, intact, floors=task.floors(items), twin=task.twin_scores(items)), roles
    )
