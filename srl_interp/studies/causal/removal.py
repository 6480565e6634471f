"""`ablate`: which neurons carry a role, what removing them costs, and whether that is more than chance."""

from collections.abc import Mapping
from typing import Any

from srl_interp.data.stimuli.pairs import PairCorpus
from srl_interp.methods.design import plan
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.neuron_sets import list_neurons
from srl_interp.methods.side_effects import language_loss_effect
from srl_interp.methods.summary import summarise_ablation
from srl_interp.models.loading import load_model
from srl_interp.models.plain import refuse_wrapped
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Layer, Method, Positions, Selection, Split
from srl_interp.options.kinds import CacheOption, DataSource, HeadSet, ModelSource, NeuronSet, Preset, TargetOption
from srl_interp.options.protocols import Protocol, is_preset_value
from srl_interp.results.ablation import Ablation
from srl_interp.results.base import Result
from srl_interp.results.neurons import NeuronMap
from srl_interp.results.provenance import same_model
from srl_interp.results.removal import Removal
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import SELECTED_ON_SCORED, conclude, resolve_study, start_experiment
from srl_interp.support.errors import OptionError
from srl_interp.targets.choice import choose_target, protocol_for
from srl_interp.targets.neurons import NeuronTarget
from srl_interp.targets.units import UnitTarget

from .retraining import Retraining
from .trials import before_retraining, in_frozen_model, over_folds, with_trained_embeddings

TRAINED_CONTROLS = 5
"""The default number of random sets where each can cost a training run."""


def _training_protocol(protocol: Protocol, retrain: bool, given: Mapping[str, Any]) -> Protocol:
    """The protocol of an ablation that trains, once it is clear that the other options allow one."""
    allowed: dict[str, Any] = {"layer": "final", "refit": False, "lm_loss": False, "target": "neurons", "folds": None}
    zeroed = {"method": "zero", "positions": "all"} if retrain else {}
    allowed |= {**zeroed, "train_embeddings": not retrain}
    if any(given[name] not in (None, value) for name, value in allowed.items()):
        raise OptionError(
            "retrain= and train_embeddings= remove neurons and read the final layer with a trained head, and retrain= "
            "zeroes them everywhere. Use one of them, without target=, layer=, folds=, refit= or lm_loss=, or another "
            "method or positions."
        )
    name = "standard" if protocol.crossed else protocol.name  # a trained head is fitted on the corpus alone
    return Protocol.named(protocol, name=name, layer="final", readout="single", fit="adamw", **zeroed)


def _layer_warnings(experiment: Experiment) -> list[str]:
    """Why the layer read is not the best one, if a given target has pushed it up."""
    lowest, free = experiment.lowest, experiment.protocol.layer == "best" and not experiment.kind.trained
    if not free or lowest == 1 or (best := 1 + int(experiment.layer_quality.argmax())) >= lowest:
        return []
    return [
        f"The readout is at layer {experiment.layer}, not at its best layer, {best}, because what was given reaches "
        f"block {lowest - 1} and can only affect later layers. Give only blocks below {best} to read there."
    ]


def _other_model_warnings(origin: Mapping[str, Any], experiment: Experiment) -> list[str]:
    if same_model(origin, experiment.runner.identity):
        return []
    return [
        f"What is removed was selected in another model, {origin['name']}. Its numbers mean nothing here, unless one "
        "model was trained from the other."
    ]


def _origin_warnings(origin: Mapping[str, Any], experiment: Experiment) -> list[str]:
    """What to know about neurons that another result selected, from its settings."""
    samples, warnings = experiment.samples, _other_model_warnings(origin["model"], experiment)
    selected_on = (origin["score_on"] or origin["data"])["name"], origin["split"]
    flawed = origin["protocol"]["select_on"] == "scored" and not origin.get("neurons")
    if flawed and selected_on == (samples.target.name, samples.split):
        warnings.append(SELECTED_ON_SCORED)
    return warnings


@plain_torch()
def ablate(
    model: ModelSource,
    role: str = "Agent",
    *,
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    target: TargetOption = "neurons",
    method: Method | None = None,
    select: Selection | None = None,
    neurons: NeuronSet = None,
    heads: HeadSet = None,
    erase_at: int | None = None,
    count: int | None = None,
    layer: Layer | None = None,
    positions: Positions | None = None,
    controls: int | None = None,
    split: Split = "dev",
    score_on: DataSource = None,
    by: str | None = None,
    folds: int | None = None,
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
    """Find the neurons, heads or directions that carry a role, remove them, and judge the loss against chance.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory. A fine-tuned one keeps its own
            head.
        role: A role of the data, in any letter case. PropBank names work.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            Stimuli work too: half of their items then select, and the rest are scored.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
        target: What to remove: "neurons", "heads", "subspace", a dictionary's `Features`, or a result's `target`.
        method: What replaces an activation, in place of the protocol's choice.
        select: How neurons are found: by their contrast with rival roles, by components that separate the roles, or
            by gradients. By default contrast under `crossed`, else pca.
        neurons: Your own set in place of a selection: block → indices, or another result.
        heads: Your own attention heads in place of a selection: block → head numbers.
        erase_at: For a subspace, the layer at which it is erased. By default, the one at which that costs most.
        count: The most that contrast or attribution selects: by default 20 neurons, 3 heads or 10 features.
        layer: The layer read, as the number of blocks before it, in place of the protocol's choice.
        positions: Where in the input to edit, in place of the protocol's choice.
        controls: The number of matched random sets. From 39, the verdict also gives an exact rank p.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits. With stimuli, the
            evidence is the model's own preference for the expected sentence of each pair.
        by: A column of the data. The table "groups" then has the effect for each of its values.
        folds: For a small corpus: divide all of it into this many folds, fit and select within each, and score every
            item once.
        refit: Also fit the probe again on the ablated model: is the information gone, or only moved?
        lm_loss: Also measure the change in language-model loss: is the damage general?
        retrain: Zero the neurons first, then fine-tune fully. Each seed and each random set is a training run.
        train_embeddings: Read with a head that is trained together with the token embeddings, as in `frozen`.
        training: For those two, options of `finetune`, such as epochs or out.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.
        tokenizer: A tokenizer, or its name or folder, for a model that names none.

    Returns:
        An `Ablation`: the scores before and after, the floors, and the verdict.

    Examples:
        >>> result = si.ablate("pythia-70m", data="minimal-pairs", limit=40, select="attribution", count=5)
        >>> result.role, list(result.to_frame()["group"])[:2]
        ('Agent', ['Agent', 'other roles'])
    """
    if (trains := retrain or train_embeddings) and controls is None and is_preset_value(protocol, "controls"):
        controls = TRAINED_CONTROLS
    protocol = Protocol.named(
        protocol_for(target, protocol), method=method, layer=layer, positions=positions, controls=controls
    )
    options = {
        "refit": refit,
        "lm_loss": lm_loss,
        "retrain": retrain,
        "train_embeddings": train_embeddings,
        "folds": folds,
    }
    if trains:
        refuse_wrapped(model)
        edit = {"target": "heads" if heads else target, "layer": layer, "method": method, "positions": positions}
        protocol = _training_protocol(protocol, retrain, options | edit)
    elif training:
        raise OptionError("training= applies only with retrain=True or train_embeddings=True.")
    (corpus, role), loaded = resolve_study(data, role, protocol), load_model(model, tokenizer=tokenizer)
    own_neurons = neurons.neurons.get(role, {}) if isinstance(neurons, NeuronMap) else neurons
    choice = {"select": select, "neurons": own_neurons, "heads": heads, "erase_at": erase_at, "count": count}
    wanted = choose_target(loaded, protocol, target, on_stimuli=isinstance(corpus, PairCorpus), **choice)
    shared: dict[str, Any] = {"split": split, "score_on": score_on, "limit": limit, "seed": seed, "cache": cache}
    base = start_experiment(
        wanted.suited(loaded),
        corpus,
        protocol,
        folds=folds,
        lowest=wanted.lowest_layer,
        own_readout=not trains,
        role=role,
        **shared,
    )
    if base.kind.needs_lead and (trains or refit):
        raise OptionError("retrain=, train_embeddings= and refit= fit a readout, and stimuli are scored without one.")
    design = plan(base, role)
    if by is not None:
        design.has_column(by)
    if trains:
        study = before_retraining if retrain else with_trained_embeddings
        trial = study(Retraining(model, tokenizer, base, training or {}), design, wanted)
    else:
        trial = (over_folds if folds else in_frozen_model)(base, design, wanted, refit)
    experiment, found = trial.experiment, trial.target
    fields, warnings = summarise_ablation(design, trial.main, trial.added, base.samples, found.noun, by)
    if folds:
        fields["tables"]["folds"] = tabulate(trial.folds)
    fields["tables"] |= {name: tabulate(rows) for name, rows in found.tables(experiment.selector, role).items()}
    if lm_loss:
        where = "all" if protocol.positions == "all" else "after-first"
        edits = [own.edit(experiment, where) for own in (found, *trial.controls)]
        fields["lm_loss"] = language_loss_effect(experiment, edits)
    warnings += found.warnings(experiment, trial.controls)
    warnings += _origin_warnings(neurons.settings, base) if isinstance(neurons, Result) else []
    warnings += _other_model_warnings(target.model, base) if isinstance(target, Removal) else []
    warnings += [] if trains or folds or base.kind.needs_lead else _layer_warnings(base)
    given = wanted.places()
    choice |= {"target": found.kind, "select": None if given else getattr(wanted, "selection", None), "by": by}
    choice |= {name: (given or None) if name == found.kind else None for name in ("neurons", "heads")}
    choice |= {"target_given": True} if given and found.kind in ("subspace", "features") else {}
    places = trial.consensus or found.places()
    return Ablation(
        **fields,
        neurons=places if isinstance(found, NeuronTarget) else {},
        removed=None if isinstance(found, NeuronTarget) else places,
        target=None
        if trains
        else (found.holding(list_neurons(places)) if folds and isinstance(found, UnitTarget) else found).saved(
            experiment
        ),
        stability=trial.stability,
        layer=experiment.layer,
        controls=tuple(control.places() for control in trial.controls),
        **conclude(base, warnings, selects=not given, role=role, training=training, **choice, **options),
    )
