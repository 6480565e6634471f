"""Choosing a role's neurons from their activations on a task's questions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from srl_interp.data.roles import UNKNOWN
from srl_interp.methods.tasks.base import Task
from srl_interp.stats.sample_size import MIN_ITEMS
from srl_interp.support.errors import DataError, NoNeuronsError

from .pca import Pooled, effect_sizes, select_by_pca


def labelled_rows(task: Task, role: str) -> tuple[list[int], list[str]]:
    """The profiled questions that take part in selection, and their roles. Unknown and very rare roles do not."""
    roles = task.labelled(role).roles
    counts = Counter(roles)
    rows = [row for row, name in enumerate(roles) if counts[name] >= MIN_ITEMS and name != UNKNOWN]
    if len({roles[row] for row in rows}) < 2:
        raise DataError(
            f"Selection compares roles, so it needs two with {MIN_ITEMS} questions each. "
            "Add another role, or use select='attribution' or neurons=."
        )
    return rows, [roles[row] for row in rows]


def pooled_activations(task: Task, block: int, rows: Sequence[int]) -> Pooled:
    """A block's neurons on some of the profiled questions."""
    return task.profiles.of("neurons", task.protocol.select_on, [block], pooled=True)[block].pooled[0, rows]


def assign_by_pca(task: Task, role: str, blocks: Sequence[int]) -> dict[tuple[int, int], str]:
    """(block, neuron) → role, for every neuron that PCA selects."""
    on = task.protocol.select_on
    rows, roles = labelled_rows(task, role)
    names = sorted(set(roles))
    task.profiles.of("neurons", on, blocks, pooled=True)
    key = task.runner.key(task.profiles.inputs(on), task.protocol.pooling, names)
    assigned = {}
    for block in blocks:

        def compute(block: int = block) -> dict[str, np.ndarray]:
            chosen = select_by_pca(pooled_activations(task, block, rows), roles)
            return {"chosen": np.array([(neuron, names.index(name)) for neuron, name in chosen], int).reshape(-1, 2)}

        for neuron, number in task.runner.cache.fetch("selection", [*key, block], compute)["chosen"].tolist():
            assigned[block, neuron] = names[number]
    return assigned


def choose_by_pca(task: Task, role: str) -> list[tuple[int, int]]:
    """The (block, neuron) below the readout that PCA gives to the role. There may be none."""
    return [pair for pair, owner in assign_by_pca(task, role, range(task.layer)).items() if owner == role]


def rank_by_pca(task: Task, role: str) -> list[tuple[int, int]]:
    """Every (block, neuron) below the readout: the role's own first, then the rest, each by effect size."""
    rows, roles = labelled_rows(task, role)
    if role not in roles:
        raise NoNeuronsError(f"{role} takes no part in PCA selection. Try select='attribution'.")
    selected = set(choose_by_pca(task, role))
    sizes = {
        (block, neuron): size
        for block in range(task.layer)
        for neuron, size in enumerate(effect_sizes(pooled_activations(task, block, rows), roles, role))
    }
    return sorted(sizes, key=lambda pair: (pair not in selected, -sizes[pair]))
