"""`dose_curve`: the effect against the number of neurons removed."""

from collections.abc import Sequence
from typing import Any

from srl_interp.methods.choice import check_selection, contrast_neurons, control_warnings, rank_neurons
from srl_interp.methods.effects import floor_warnings, role_mask
from srl_interp.methods.neurons import group_neurons
from srl_interp.methods.protocols import Protocol
from srl_interp.results.base import tabulate
from srl_interp.results.effects import DoseCurve
from srl_interp.support.errors import OptionError, check_count

from .setup import CacheOption, Preset, conclude, resolve_data, start_experiment

COUNTS = (1, 3, 10, 30, 100, 300)


def dose_curve(
    model: Any,
    role: str = "Agent",
    *,
    counts: Sequence[int] | None = None,
    fractions: Sequence[float] | None = None,
    data: Any = "auto",
    protocol: Preset = "standard",
    method: str | None = None,
    select: str = "pca",
    layer: int | str | None = None,
    positions: str | None = None,
    controls: int | None = None,
    split: str = "dev",
    score_on: Any = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> DoseCurve:
    """Remove more and more of a role's neurons, each dose against its own matched random sets.

    Args:
        counts: Doses as numbers of neurons; by default 1 to 300.
        fractions: Doses as shares of all the neurons below the readout, for comparing models of different widths.
        select: The ranking. "pca" puts the selected neurons first, and orders all by effect size; "attribution"
            orders them by estimated harm.

    The other options are as in `ablate`.
    """
    rules = Protocol.named(protocol, method=method, layer=layer, positions=positions, controls=controls)
    check_selection(select, None)
    doses = {check_count("A count", count) for count in (() if counts is None else counts)}
    shares = [] if fractions is None else list(fractions)
    if not all(isinstance(share, int | float) and 0 < share <= 1 for share in shares):
        raise OptionError(f"fractions are shares above 0 and up to 1, such as 0.01; not {shares}.")
    corpus = resolve_data(data, rules)
    role = corpus.find_role(role)
    experiment = start_experiment(
        model, corpus, rules, split=split, score_on=score_on, limit=limit, seed=seed, cache=cache, own_head=True
    )
    items, total = experiment.samples.of_role(role), experiment.layer * experiment.model.d_mlp
    doses |= {max(1, round(share * total)) for share in shares}
    doses = doses or {count for count in COUNTS if count <= max(1, total / 4)}
    if max(doses) > total:
        raise OptionError(f"Only {total} neurons lie below layer {experiment.layer}, so {max(doses)} is too many.")
    experiment.prepare()
    ranking, rows, examples, warnings = rank_neurons(experiment, role, select)[: max(doses)], [], [], []
    for dose in sorted(doses):
        neurons = group_neurons(ranking[:dose])
        contrast, random_sets = contrast_neurons(experiment, items, neurons, f"Dose {dose}", len(doses))
        warnings += [f"Dose {dose}: {note}" for note in control_warnings(experiment, neurons, random_sets)]
        rows.append({"count": dose, "fraction": dose / total, **contrast.judged_row(role_mask(items, role))})
        examples += contrast.example_rows(count=dose)
    warnings += floor_warnings(experiment.samples, contrast, [role])
    options = {"role": role, "select": select, "counts": sorted(doses)}
    return DoseCurve(
        role=role,
        layer=experiment.layer,
        ranking=tuple(ranking),
        tables={"main": tabulate(rows), "examples": tabulate(examples)},
        **conclude(experiment, warnings, selects=True, **options),
    )
