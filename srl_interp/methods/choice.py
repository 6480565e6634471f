"""A role's neurons and their controls, within an experiment."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from srl_interp.data.roles import UNKNOWN
from srl_interp.engine.encoding import Encoded
from srl_interp.support.errors import DataError, NoNeuronsError, OptionError, check_choice, check_count

from .attribution import rank_by_attribution, select_by_attribution
from .controls import can_match, draw_control, total_variance
from .effects import Contrast
from .experiment import Experiment
from .neurons import Neurons, group_neurons, list_neurons
from .probing import MIN_QUESTIONS
from .selection import Pooled, effect_sizes, select_by_pca

SELECTIONS = ("pca", "attribution")
DEFAULT_COUNT = 20


def check_selection(select: str, count: int | None) -> None:
    check_choice("select", select, SELECTIONS)
    if count is not None:
        check_count("count", count)
        if select != "attribution":
            raise OptionError("count= applies to select='attribution'. PCA selection decides its own number.")


def labelled_rows(experiment: Experiment) -> tuple[list[int], list[str]]:
    """The profiled questions that take part in selection, and their roles. Unknown and very rare roles do not."""
    roles = [item.example.role for item in experiment.profiled(experiment.protocol.select_on)]
    counts = Counter(roles)
    rows = [row for row, role in enumerate(roles) if counts[role] >= MIN_QUESTIONS and role != UNKNOWN]
    if len({roles[row] for row in rows}) < 2:
        raise DataError(
            f"Selection compares roles, so it needs two with {MIN_QUESTIONS} questions each. "
            "Add another role, or use select='attribution' or neurons=."
        )
    return rows, [roles[row] for row in rows]


def pooled_activations(experiment: Experiment, block: int, rows: Sequence[int]) -> Pooled:
    return experiment.profiles("neurons", experiment.protocol.select_on, [block])[block].pooled[rows]


def assign_neurons(experiment: Experiment, blocks: Sequence[int]) -> dict[tuple[int, int], str]:
    """(block, neuron) → role, for every neuron that PCA selects."""
    on = experiment.protocol.select_on
    rows, roles = labelled_rows(experiment)
    names = sorted(set(roles))
    experiment.profiles("neurons", on, blocks)
    key = experiment.key(experiment.profiled(on), experiment.protocol.pooling)
    assigned = {}
    for block in blocks:

        def compute(block: int = block) -> dict[str, np.ndarray]:
            chosen = select_by_pca(pooled_activations(experiment, block, rows), roles)
            return {"chosen": np.array([(neuron, names.index(role)) for neuron, role in chosen], int).reshape(-1, 2)}

        for neuron, role in experiment.cache.fetch("selection", [*key, block], compute)["chosen"].tolist():
            assigned[block, neuron] = names[role]
    return assigned


def choose_neurons(experiment: Experiment, role: str, select: str, count: int | None = None) -> Neurons:
    """The role's neurons in the blocks that feed the readout. There may be none."""
    if select == "attribution":
        return select_by_attribution(experiment, role, count or DEFAULT_COUNT)
    assigned = assign_neurons(experiment, range(experiment.layer))
    return group_neurons(pair for pair, owner in assigned.items() if owner == role)


def neuron_variances(experiment: Experiment, neurons: Neurons) -> dict[int, np.ndarray] | None:
    if experiment.protocol.match != "variance":
        return None
    return {block: p.variance for block, p in experiment.profiles("neurons", "train", list(neurons)).items()}


def choose_controls(experiment: Experiment, neurons: Neurons) -> list[Neurons]:
    """The protocol's random sets; none if the targets fill over half of a block."""
    width, count = experiment.model.d_mlp, experiment.protocol.controls
    if not count or not can_match(neurons, width):
        return []
    variances = neuron_variances(experiment, neurons)
    return [draw_control(neurons, width, variances, experiment.seed, index) for index in range(count)]


def require_neurons(experiment: Experiment, role: str, select: str, count: int | None) -> Neurons:
    if chosen := choose_neurons(experiment, role, select, count):
        return chosen
    cure = "a larger limit" if select == "attribution" else "select='attribution', a larger limit"
    raise NoNeuronsError(
        f"{role} has no neurons: {select} selection found none for it below layer {experiment.layer} of "
        f"{experiment.model.name}. Try {cure}, a higher layer=, or your own neurons=."
    )


def rank_neurons(experiment: Experiment, role: str, select: str) -> list[tuple[int, int]]:
    """Every (block, neuron) below the readout. Under PCA, the role's own come first, then the rest, by effect size."""
    if select == "attribution":
        return rank_by_attribution(experiment, role)
    rows, roles = labelled_rows(experiment)
    if role not in roles:
        raise NoNeuronsError(f"{role} takes no part in PCA selection. Try select='attribution'.")
    selected = set(list_neurons(choose_neurons(experiment, role, select)))
    sizes = {
        (block, neuron): size
        for block in range(experiment.layer)
        for neuron, size in enumerate(effect_sizes(pooled_activations(experiment, block, rows), roles, role))
    }
    return sorted(sizes, key=lambda pair: (pair not in selected, -sizes[pair]))


def contrast_neurons(
    experiment: Experiment, items: Sequence[Encoded], neurons: Neurons, label: str, comparisons: int = 1
) -> tuple[Contrast, list[Neurons]]:
    """Score the questions intact, without the neurons, and without each of their matched random sets."""
    controls = choose_controls(experiment, neurons)
    baseline, ablated, *rest = experiment.score(
        items, [None, *map(experiment.intervention, (neurons, *controls))], label
    )
    return Contrast(items, baseline, ablated, rest, experiment.protocol, experiment.seed, comparisons), controls


def control_warnings(experiment: Experiment, neurons: Neurons, controls: Sequence[Neurons]) -> list[str]:
    if experiment.protocol.controls and not controls:
        return ["The neurons fill over half of a layer, so no matched random set exists."]
    variances = neuron_variances(experiment, neurons) if controls else None
    if variances and (target := total_variance(neurons, variances)):
        ratio = sum(total_variance(control, variances) for control in controls) / len(controls) / target
        if not 0.5 < ratio < 2:
            return [f"The nearest random sets have {ratio:.2g} times the neurons' variance, so the match is loose."]
    return []
