"""`ablate`: which neurons carry a role, what removing them costs, and whether that is more than chance."""

from typing import Any

from srl_interp.methods.ablation import summarise_ablation
from srl_interp.methods.choice import check_selection, choose_controls, choose_neurons, neuron_variances
from srl_interp.methods.controls import total_variance
from srl_interp.methods.effects import Contrast
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.neurons import Neurons, check_neurons
from srl_interp.methods.protocols import Protocol
from srl_interp.models.loading import load_model
from srl_interp.results.ablation import Ablation
from srl_interp.support.errors import DataError

from .setup import CacheOption, Preset, conclude, resolve_data, start_experiment, use_own_head

SELECTION_FLAW = "Neurons were chosen on the scored split, as in the paper. That can inflate their effect."


def ablate(
    model: Any,
    role: str = "Agent",
    *,
    data: Any = "auto",
    protocol: Preset = "standard",
    method: str | None = None,
    select: str = "pca",
    neurons: Any = None,
    count: int | None = None,
    layer: int | str | None = None,
    positions: str | None = None,
    controls: int | None = None,
    split: str = "dev",
    score_on: Any = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
    tokenizer: Any = None,
) -> Ablation:
    """Find the neurons that carry a role, remove them, and judge the loss against matched random neurons.

    Args:
        model: Anything that `load_model` takes. A fine-tuned model is scored with its own span head.
        role: A role of the data, in any letter case. PropBank names work.
        data: Anything that `load_data` takes. It supplies the training split and the scored one.
        protocol: "standard", "paper", or a `Protocol`. `method`, `layer`, `positions` and `controls` override it.
        method: What replaces an activation: "zero", "mean" or "resample".
        select: "pca" (components that separate the roles) or "attribution" (gradients, confirmed by ablation).
        neurons: Your own set in place of a selection: layer → indices, or another result.
        count: How many neurons attribution selects; 20 by default.
        layer: The layer read, as the number of blocks before it, or "best" or "final".
        positions: Where to edit: "all", "after-first", "question", "sentence", "answer" or "predicate".
        controls: The number of matched random sets. From 39, the verdict also gives an exact rank p.
        split: The scored split. Keep "test" for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits.
        limit: Sample about this many questions for each job: fitting, selecting and scoring.
        seed: Fixes samples, controls and the bootstrap.
        cache: False to bypass the cache, or a folder to hold it.
        tokenizer: For a model that names none.
    """
    rules = Protocol.named(protocol, method=method, layer=layer, positions=positions, controls=controls)
    check_selection(select, count)
    corpus = resolve_data(data, rules)
    role = corpus.find_role(role)
    target = None if score_on is None else resolve_data(score_on, rules)
    loaded = load_model(model, tokenizer=tokenizer)
    given = None if neurons is None else check_neurons(neurons, loaded)
    rules = use_own_head(loaded, rules)
    experiment = start_experiment(
        loaded,
        corpus,
        rules,
        split=split,
        score_on=target,
        limit=limit,
        seed=seed,
        cache=cache,
        lowest=max(given or [0]) + 1,
    )
    items = experiment.samples.of_role(role) + experiment.others(role)
    experiment.prepare()
    chosen = given or require_neurons(experiment, role, select, count)
    random_sets = choose_controls(experiment, chosen)
    variants = [experiment.intervention(targets) for targets in (chosen, *random_sets)]
    baseline, ablated, *random_scores = experiment.score(items, [None, *variants], f"Ablating {role}")
    contrast = Contrast(items, baseline, ablated, random_scores, rules, seed)
    fields, warnings = summarise_ablation(contrast, experiment.samples, role)
    warnings += [SELECTION_FLAW] if rules.select_on == "scored" and not given else []
    warnings += control_warnings(experiment, chosen, random_sets)
    options = {"role": role, "select": None if given else select, "neurons": given, "count": count}
    return Ablation(
        **fields,
        neurons=chosen,
        layer=experiment.layer,
        controls=tuple(random_sets),
        **conclude(experiment, warnings, **options),
    )


def require_neurons(experiment: Experiment, role: str, select: str, count: int | None) -> Neurons:
    if chosen := choose_neurons(experiment, role, select, count):
        return chosen
    cure = "a larger limit" if select == "attribution" else "select='attribution', a larger limit"
    raise DataError(
        f"{role} has no neurons: {select} selection found none for it below layer {experiment.layer} of "
        f"{experiment.model.name}. Try {cure}, a higher layer=, or your own neurons=."
    )


def control_warnings(experiment: Experiment, chosen: Neurons, random_sets: list[Neurons]) -> list[str]:
    if experiment.protocol.controls and not random_sets:
        return ["The neurons fill over half of a layer, so no matched random set exists."]
    variances = neuron_variances(experiment, chosen) if random_sets else None
    if variances and (target := total_variance(chosen, variances)):
        ratio = sum(total_variance(control, variances) for control in random_sets) / len(random_sets) / target
        if not 0.5 < ratio < 2:
            return [f"The nearest random sets have {ratio:.2g} times the neurons' variance, so the match is loose."]
    return []
