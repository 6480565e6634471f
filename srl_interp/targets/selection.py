"""Choosing a role's neurons from their activations on an experiment's questions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from srl_interp.data.roles import UNKNOWN
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.samples import MIN_QUESTIONS
from srl_interp.support.errors import DataError, NoNeuronsError

from .pca import Pooled, effect_sizes, select_by_pca


def labelled_rows(experiment: Experiment) -> tuple[list[int], list[str]]:
    """The profiled questions that take part in selection, and their roles. Unknown and very rare roles do not."""
    roles = [item.example.role for item in experiment.profiles.questions(experiment.protocol.select_on)]
    counts = Counter(roles)
    rows = [row for row, role in enumerate(roles) if counts[role] >= MIN_QUESTIONS and role != UNKNOWN]
    if len({roles[row] for row in rows}) < 2:
        raise DataError(
            f"Selection compares roles, so it needs two with {MIN_QUESTIONS} questions each. "
            "Add another role, or use select='attribution' or neurons=."
        )
    return rows, [roles[row] for row in rows]


def pooled_activations(experiment: Experiment, block: int, rows: Sequence[int]) -> Pooled:
    """A block's neurons on some of the profiled questions."""
    return experiment.profiles.of("neurons", experiment.protocol.select_on, [block])[block].pooled[0, rows]


def assign_by_pca(experiment: Experiment, blocks: Sequence[int]) -> dict[tuple[int, int], str]:
    """(block, neuron) → role, for every neuron that PCA selects."""
    on = experiment.protocol.select_on
    rows, roles = labelled_rows(experiment)
    names = sorted(set(roles))
    experiment.profiles.of("neurons", on, blocks)
    key = experiment.runner.key(experiment.profiles.questions(on), experiment.protocol.pooling)
    assigned = {}
    for block in blocks:

        def compute(block: int = block) -> dict[str, np.ndarray]:
            chosen = select_by_pca(pooled_activations(experiment, block, rows), roles)
            return {"chosen": np.array([(neuron, names.index(role)) for neuron, role in chosen], int).reshape(-1, 2)}

        for neuron, role in experiment.cache.fetch("selection", [*key, block], compute)["chosen"].tolist():
            assigned[block, neuron] = names[role]
    return assigned


def choose_by_pca(experiment: Experiment, role: str) -> list[tuple[int, int]]:
    """The (block, neuron) below the readout that PCA gives to the role. There may be none."""
    return [pair for pair, owner in assign_by_pca(experiment, range(experiment.layer)).items() if owner == role]


def rank_by_pca(experiment: Experiment, role: str) -> list[tuple[int, int]]:
    """Every (block, neuron) below the readout: the role's own first, then the rest, each by effect size."""
    rows, roles = labelled_rows(experiment)
    if role not in roles:
        raise NoNeuronsError(f"{role} takes no part in PCA selection. Try select='attribution'.")
    selected = set(choose_by_pca(experiment, role))
    sizes = {
        (block, neuron): size
        for block in range(experiment.layer)
        for neuron, size in enumerate(effect_sizes(pooled_activations(experiment, block, rows), roles, role))
    }
    return sorted(sizes, key=lambda pair: (pair not in selected, -sizes[pair]))
