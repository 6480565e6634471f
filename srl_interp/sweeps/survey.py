"""`survey`: the whole study of one model, for a report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from srl_interp.ablation.ablate import ablate
from srl_interp.ablation.circuit import circuit
from srl_interp.ablation.effects import ablation_matrix, dose_curve
from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset
from srl_interp.errors import NoNeuronsError, warn
from srl_interp.models.loading import load_model
from srl_interp.patching.patch import patch
from srl_interp.probing.layers import probe_layers
from srl_interp.probing.neurons import find_neurons
from srl_interp.protocol import Protocol, Split
from srl_interp.results.base import Result
from srl_interp.scoring.answers import resolve_corpus


def survey(
    model: ModelSource,
    *,
    roles: Sequence[str] = ("Agent",),
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    split: Split = "dev",
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> list[Result]:
    """Run the whole study of one model: `ablate`, `dose_curve` and `circuit` for each role, and the other analyses.

    An analysis that finds no neurons, or that the model's family does not support, is left out with a warning.
    Finished steps come from the cache, so an interrupted survey loses little.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        roles: The roles to study.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
        split: The scored split. Keep the test split for confirming a finding.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        The results, which `report` takes.

    Examples:
        >>> si.survey("pythia-70m", data="minimal-pairs", limit=40)[-1].kind
        'patching'
    """
    corpus = resolve_corpus(data, Protocol.named(protocol))
    names = [corpus.find_role(role) for role in ([roles] if isinstance(roles, str) else roles)]
    loaded = load_model(model)
    shared: dict[str, Any] = {"data": corpus, "protocol": protocol, "split": split, "limit": limit, "seed": seed}
    shared["cache"] = cache
    steps: list[Callable[..., Result]] = [
        partial(ablate, role=role, lm_loss=loaded.has_language_head) for role in names
    ]
    steps += [probe_layers, find_neurons, ablation_matrix, *(partial(dose_curve, role=role) for role in names)]
    notes = []
    if "components" in loaded.family.capabilities:
        steps += [partial(circuit, role=role) for role in names]
    else:
        notes.append(f"circuit is left out: the architecture {loaded.family.name!r} supports only neurons.")
    results = []
    for step in steps:
        try:
            trains_only = step is find_neurons and Protocol.named(protocol).select_on == "train"
            results.append(step(loaded, **shared | ({"split": "dev"} if trains_only else {})))
        except NoNeuronsError as error:
            notes.append(f"An analysis is left out. {error}")
    results.append(patch(loaded, **{**shared, "data": "minimal-pairs"}))
    for note in notes:
        warn(note)
    return [replace(results[0], warnings=(*results[0].warnings, *notes)), *results[1:]]
