"""`probe_layers`: where in the model's depth each role can be read."""

from collections.abc import Iterator, Sequence
from typing import Any

from srl_interp.engine.cache import Cache
from srl_interp.figures.layers import TWIN
from srl_interp.methods.effects import resampler, role_mask
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.probing import score_layers
from srl_interp.methods.protocols import Protocol
from srl_interp.methods.rows import example_row
from srl_interp.models.loading import load_model, untrained_twin
from srl_interp.models.names import is_folder
from srl_interp.readouts.floors import score_floors
from srl_interp.results.base import tabulate
from srl_interp.results.layers import LayerProbes
from srl_interp.support.errors import OptionError
from srl_interp.train.runs import list_checkpoints

from .setup import CacheOption, Preset, conclude, resolve_data, start_experiment


def _series(model: Any, checkpoints: bool, revisions: Sequence[str] | None, after: Any) -> list[tuple[str, Any, Any]]:
    """Each model's label, its place along training if it has one, and its source."""
    if sum((checkpoints, revisions is not None, after is not None)) > 1:
        raise OptionError("Give only one of checkpoints=, revisions= and after=.")
    if checkpoints:
        return [(f"step {step}", step, folder) for step, folder in list_checkpoints(model).items()]
    if revisions is not None:
        if not isinstance(model, str) or isinstance(revisions, str) or not revisions or is_folder(model):
            raise OptionError("revisions= is a list of a hub model's branches, such as ['step1000', 'step143000'].")
        return [(revision, revision, f"{model}@{revision}") for revision in revisions]
    return [("model", None, model)] if after is None else [("before", None, model), ("after", None, after)]


def probe_layers(
    model: Any,
    *,
    data: Any = "auto",
    protocol: Preset = "standard",
    twin: bool = True,
    checkpoints: bool = False,
    revisions: Sequence[str] | None = None,
    after: Any = None,
    split: str = "dev",
    score_on: Any = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
    device: str | None = None,
    dtype: str | None = None,
) -> LayerProbes:
    """Fit and score a readout at every layer, from one pass over each question.

    Args:
        twin: Also probe an untrained model of the same architecture.
        checkpoints: `model` is a training run's folder: probe each of its checkpoints.
        revisions: `model` is a hub id: probe each of these branches.
        after: A second model to set beside the first, such as the same one after `frozen` training.
        device, dtype: As in `load_model`, for every model that is probed.

    The other options are as in `ablate`.
    """
    rules = Protocol.named(protocol)
    corpus = resolve_data(data, rules)
    shared: dict[str, Any] = {"split": split, "score_on": score_on, "limit": limit, "seed": seed, "cache": cache}

    def experiments() -> Iterator[tuple[str, Any, Experiment]]:
        for name, place, source in _series(model, checkpoints, revisions, after):
            loaded = load_model(source, device=device, dtype=dtype)
            yield name, place, (last := start_experiment(loaded, corpus, rules, **shared))
        if twin:
            yield TWIN, None, Experiment(untrained_twin(last.model, seed), last.samples, rules, Cache.open(cache))

    rows, examples, probed = [], [], {}
    for name, place, experiment in experiments():
        samples = experiment.samples
        items = samples.of_all_roles()
        readouts = experiment.fit(range(experiment.model.n_layers + 1))
        scores, bootstrap = score_layers(experiment.model, items, readouts, rules.metric), resampler(items, seed)
        for role in ("all", *samples.roles):
            among = role_mask(items, role)
            for layer, scored in scores.items():
                f1 = scored.f1.mean(0)
                low, high = bootstrap.interval(f1, among)
                measures = {
                    "f1": f1[among].mean(),
                    "low": low,
                    "high": high,
                    "log_prob": scored.log_prob[:, among].mean(),
                }
                rows.append(
                    {"model": name, "checkpoint": place, "layer": layer, "role": role, "n": among.sum(), **measures}
                )
        for index, item in enumerate(items):
            by_layer = {f"f1_layer_{layer}": scored.f1[:, index].mean() for layer, scored in scores.items()}
            examples.append(example_row(item.example, {"model": name, **by_layer}))
        if name != TWIN:
            main, probed[name] = experiment, experiment.identity
    floors = score_floors(samples.train, items, rules.metric)
    floor_rows = [
        {"role": role, "floor": name, "f1": values[role_mask(items, role)].mean()}
        for role in ("all", *samples.roles)
        for name, values in floors.items()
    ]
    best = max(
        (row for row in rows if row["role"] == "all" and row["model"] == list(probed)[-1]), key=lambda r: r["f1"]
    )
    highest = max(values.mean() for values in floors.values())
    weak = [f"No layer's readout clearly beats the no-model floor of {highest:.1f} F1."] * (not best["low"] > highest)
    return LayerProbes(
        best_layer=best["layer"],
        best_f1=best["f1"],
        depth=best["layer"] / main.model.n_layers,
        tables={"main": tabulate(rows), "floors": tabulate(floor_rows), "examples": tabulate(examples)},
        **conclude(main, weak, twin=twin, checkpoints=checkpoints, revisions=revisions, models=probed),
    )
