"""`survey`: the whole study of one model, for a report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from srl_interp.methods.protocols import Protocol
from srl_interp.models.loading import load_model
from srl_interp.results.base import Result
from srl_interp.support.errors import NoNeuronsError, warn

from .ablation import ablate
from .circuits import circuit
from .dose import dose_curve
from .layers import probe_layers
from .matrix import ablation_matrix
from .neurons import find_neurons
from .patching import patch
from .setup import CacheOption, Preset, resolve_data


def survey(
    model: Any,
    *,
    roles: Sequence[str] = ("Agent",),
    data: Any = "auto",
    protocol: Preset = "standard",
    split: str = "dev",
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> list[Result]:
    """Run `ablate`, `dose_curve` and `circuit` for each role, then the other analyses once. Pass them to `report`.

    An analysis that finds no neurons, or that the model's family does not support, is left out with a warning.
    Finished steps come from the cache, so an interrupted survey loses little. The options are as in `ablate`.
    """
    corpus = resolve_data(data, Protocol.named(protocol))
    names = [corpus.find_role(role) for role in ([roles] if isinstance(roles, str) else roles)]
    loaded = load_model(model)
    shared: dict[str, Any] = {"data": corpus, "protocol": protocol, "split": split, "limit": limit, "seed": seed}
    shared["cache"] = cache
    steps: list[Callable[..., Result]] = [
        partial(ablate, role=role, lm_loss=loaded.has_language_head) for role in names
    ]
    steps += [probe_layers, find_neurons, ablation_matrix, *(partial(dose_curve, role=role) for role in names)]
    notes = []
    if loaded.family.verified:
        steps += [partial(circuit, role=role) for role in names]
    else:
        notes.append(f"circuit is left out: the architecture {loaded.family.name!r} supports only neurons.")
    results = []
    for step in steps:
        try:
            results.append(step(loaded, **shared))
        except NoNeuronsError as error:
            notes.append(f"An analysis is left out. {error}")
    results.append(patch(loaded, **{**shared, "data": "minimal-pairs"}))
    for note in notes:
        warn(note)
    return [replace(results[0], warnings=(*results[0].warnings, *notes)), *results[1:]]
