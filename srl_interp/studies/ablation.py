"""`ablate`: which neurons carry a role, what removing them costs, and whether that is more than chance."""

from collections.abc import Mapping
from typing import Any

from srl_interp.methods.ablation import summarise_ablation
from srl_interp.methods.choice import check_selection, contrast_neurons, control_warnings, require_neurons
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.neurons import check_neurons
from srl_interp.methods.protocols import Protocol
from srl_interp.methods.side_effects import language_loss_effect, refit_effect
from srl_interp.models.loading import load_model
from srl_interp.models.plain import refuse_wrapped
from srl_interp.results.ablation import Ablation
from srl_interp.results.base import Result
from srl_interp.results.neurons import NeuronMap
from srl_interp.results.provenance import same_model
from srl_interp.support.errors import OptionError

from .retraining import Retraining
from .setup import SELECTED_ON_SCORED, CacheOption, Preset, conclude, resolve_data, start_experiment


def _origin_warnings(origin: Mapping[str, Any], experiment: Experiment) -> list[str]:
    """What to know about neurons that another result selected, from its settings."""
    samples, warnings = experiment.samples, []
    if not same_model(origin["model"], experiment.identity):
        warnings.append(
            f"These neurons were selected in another model, {origin['model']['name']}. Their numbers mean nothing "
            "here, unless one model was trained from the other."
        )
    selected_on = (origin["score_on"] or origin["data"])["name"], origin["split"]
    if origin["protocol"]["select_on"] == "scored" and selected_on == (samples.target.name, samples.split):
        warnings += [SELECTED_ON_SCORED] * (not origin.get("neurons"))
    return warnings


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
    refit: bool = False,
    lm_loss: bool = False,
    retrain: bool = False,
    train_embeddings: bool = False,
    training: Mapping[str, Any] | None = None,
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
        refit: Also fit the probe again on the ablated model: is the information gone, or only moved?
        lm_loss: Also measure the change in language-model loss: is the damage general?
        retrain: Zero the neurons first, then fine-tune fully. Each seed and each random set is a training run.
        train_embeddings: Read with a head that is trained together with the token embeddings, as in `frozen`.
        training: For those two, options of `finetune`, such as `{"epochs": 3, "out": "runs/tiny"}`.
        limit: Sample about this many questions for each job: fitting, selecting and scoring.
        seed: Fixes samples, controls and the bootstrap.
        cache: False to bypass the cache, or a folder to hold it.
        tokenizer: For a model that names none.
    """
    rules = Protocol.named(protocol, method=method, layer=layer, positions=positions, controls=controls)
    check_selection(select, count)
    trains = retrain or train_embeddings
    if trains:
        refuse_wrapped(model)
        if (retrain and (train_embeddings or method not in (None, "zero") or positions not in (None, "all"))) or (
            refit or lm_loss or layer not in (None, "final")
        ):
            raise OptionError(
                "retrain= and train_embeddings= read the final layer with a trained head, and retrain= zeroes neurons "
                "everywhere. Use one of them, without layer=, refit= or lm_loss=, or another method or positions."
            )
        zeroed = {"method": "zero", "positions": "all"} if retrain else {}
        rules = Protocol.named(rules, layer="final", readout="single", fit="adamw", **zeroed)
    elif training:
        raise OptionError("training= applies only with retrain=True or train_embeddings=True.")
    corpus = resolve_data(data, rules)
    role = corpus.find_role(role)
    loaded = load_model(model, tokenizer=tokenizer)
    origin = neurons.settings if isinstance(neurons, Result) else None
    neurons = neurons.neurons.get(role, {}) if isinstance(neurons, NeuronMap) else neurons
    given = None if neurons is None else check_neurons(neurons, loaded)
    base = experiment = start_experiment(
        loaded,
        corpus,
        rules,
        split=split,
        score_on=score_on,
        limit=limit,
        seed=seed,
        cache=cache,
        lowest=max(given or [0]) + 1,
        own_head=not trains,
    )
    items = base.samples.of_role(role) + base.others(role)
    retraining = Retraining(model, tokenizer, base, rules, training or {})
    if train_embeddings:
        experiment = retraining.trained("frozen", seed)
    elif not retrain:
        experiment.prepare()
    chosen = given or require_neurons(experiment, role, select, count)
    if retrain:
        contrast, random_sets = retraining.retrain(items, chosen)
    elif train_embeddings:
        contrast, random_sets = retraining.after_embeddings(experiment, items, chosen)
    else:
        contrast, random_sets = contrast_neurons(experiment, items, chosen, f"Ablating {role}")
    fields, warnings = summarise_ablation(contrast, base.samples, role)
    if refit:
        fields["refit"] = refit_effect(experiment, items, role, contrast.baseline, experiment.intervention(chosen))
    if lm_loss:
        fields["lm_loss"] = language_loss_effect(experiment, [*map(experiment.intervention, (chosen, *random_sets))])
    options = {"role": role, "select": None if given else select, "neurons": given, "count": count}
    options |= {"refit": refit, "lm_loss": lm_loss, "retrain": retrain, "train_embeddings": train_embeddings}
    warnings += control_warnings(experiment, chosen, random_sets)
    warnings += _origin_warnings(origin, base) if origin else []
    return Ablation(
        **fields,
        neurons=chosen,
        layer=experiment.layer,
        controls=tuple(random_sets),
        **conclude(base, warnings, selects=not given, training=training, **options),
    )
