"""`ablation_matrix`: each role's neurons removed in turn, with every role scored."""

from collections.abc import Sequence
from typing import Any

from srl_interp.data.roles import UNKNOWN
from srl_interp.methods.choice import check_selection, choose_neurons, contrast_neurons, control_warnings
from srl_interp.methods.effects import floor_warnings, role_mask
from srl_interp.methods.protocols import Protocol
from srl_interp.results.base import tabulate
from srl_interp.results.effects import AblationMatrix
from srl_interp.support.errors import NoNeuronsError

from .setup import CacheOption, Preset, conclude, resolve_data, start_experiment


def ablation_matrix(
    model: Any,
    *,
    roles: Sequence[str] | None = None,
    data: Any = "auto",
    protocol: Preset = "standard",
    method: str | None = None,
    select: str = "pca",
    count: int | None = None,
    layer: int | str | None = None,
    positions: str | None = None,
    controls: int | None = None,
    split: str = "dev",
    score_on: Any = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> AblationMatrix:
    """Roles ablated × roles scored, with overall F1. Intervals and verdicts are corrected for the number of cells.

    `roles` are those to ablate; by default, all that have enough questions. The other options are as in `ablate`.
    """
    rules = Protocol.named(protocol, method=method, layer=layer, positions=positions, controls=controls)
    check_selection(select, count)
    corpus = resolve_data(data, rules)
    wanted = [corpus.find_role(role) for role in ([roles] if isinstance(roles, str) else roles or ())]
    experiment = start_experiment(
        model, corpus, rules, split=split, score_on=score_on, limit=limit, seed=seed, cache=cache, own_head=True
    )
    samples = experiment.samples
    for role in wanted:
        samples.of_role(role)
    items = samples.of_all_roles()
    experiment.prepare()
    found = {
        role: choose_neurons(experiment, role, select, count) for role in wanted or samples.roles if role != UNKNOWN
    }
    neurons = {role: own for role, own in found.items() if own}
    if not neurons:
        raise NoNeuronsError("No role has any neurons. Try select='attribution', or a larger limit.")
    scored, rows, examples, warnings = [*samples.roles, "all"], [], [], []
    for role, own in neurons.items():
        contrast, random_sets = contrast_neurons(experiment, items, own, f"Ablating {role}", len(neurons) * len(scored))
        warnings += [f"{role}: {note}" for note in control_warnings(experiment, own, random_sets)]
        for name in scored:
            rows.append({"ablated_role": role, "scored_role": name, **contrast.judged_row(role_mask(items, name))})
        examples += contrast.example_rows(ablated_role=role)
    empty = [role for role in found if role not in neurons]
    warnings += [f"No neuron was selected for: {', '.join(empty)}."] * bool(empty)
    warnings += floor_warnings(samples, contrast, samples.roles)
    return AblationMatrix(
        neurons=neurons,
        layer=experiment.layer,
        tables={"main": tabulate(rows), "examples": tabulate(examples)},
        **conclude(experiment, warnings, selects=True, roles=wanted or None, select=select, count=count),
    )
