"""`ablate`: which neurons carry a role, what ablating them costs, and whether that is more than chance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from srl_interp.ablation.design import design_warnings, plan_design
from srl_interp.ablation.results import Ablation
from srl_interp.ablation.steps import Retraining, Run, run_steps, search_wider
from srl_interp.ablation.verdict import reach_verdict
from srl_interp.arguments import CacheOption, DataSource, HeadSet, ModelSource, NeuronSet, Preset, TargetOption
from srl_interp.errors import OptionError
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Layer, Method, Positions, Selection, Split
from srl_interp.results.tables import tabulate
from srl_interp.scoring.outcome import check_baselines, language_loss_effect
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.scorer import role_mask
from srl_interp.study import Study, TargetRequest, describe_target, open_study, refuse_options
from srl_interp.support.progress import one_bar, step
from srl_interp.targets.neurons import NeuronTarget
from srl_interp.targets.units import kind_of_controls

_ALWAYS_STORED = ("main", "controls", "seeds", "readout", "examples")
"""The tables that a result has even if they are empty."""


@plain_torch()
def ablate(
    model: ModelSource,
    role: str | None = None,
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
    seeds: int = 1,
    refit: bool = False,
    lm_loss: bool = False,
    retrain: bool = False,
    train_embeddings: bool = False,
    training: Mapping[str, Any] | None = None,
    chat: bool = False,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
    tokenizer: Any = None,
) -> Ablation:
    """Find the neurons, heads or directions that carry a role, ablate them, and judge the loss against chance.

    Most calls need only the first two groups of options.

    - What to study: `model`, `role`, `data`.
    - What to ablate: `target`, `count`, `select`, `neurons`, `heads`, `erase_at`.
    - How to ablate and read: `method`, `positions`, `layer`, `protocol`.
    - What to score: `split`, `score_on`, `by`, `folds`, `chat`.
    - How sure to be: `controls`, `seeds`, `refit`, `lm_loss`.
    - Ablations that train the model: `retrain`, `train_embeddings`, `training`.
    - Running: `limit`, `seed`, `cache`, `tokenizer`.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory. A fine-tuned one keeps its own
            head.
        role: A role of the data, in any letter case. PropBank names work. By default it is the Agent, or of events the
            first of their two roles.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            By default it is the bundled `everyday`. Stimuli work too: half of their items then select, and the rest are
            scored.

        target: What to ablate: "neurons", "heads", "subspace", a dictionary's `Features`, or a result's `target`.
        count: The most that contrast or attribution selects: by default 20 neurons, 3 heads or 10 features.
        select: How units are found: by their effect (attribution), by their contrast with rival roles, or by
            components that separate the roles. By default attribution under `crossed`, else pca.
        neurons: Your own set in place of a selection: block → indices, or another result.
        heads: Your own attention heads in place of a selection: block → head numbers.
        erase_at: For a subspace, the layer at which it is erased. By default, the one at which that costs most.

        method: What replaces an activation, in place of the protocol's choice.
        positions: Where in the input to edit, in place of the protocol's choice.
        layer: The layer read, as the number of blocks before it, in place of the protocol's choice.
        protocol: How roles are read, ablated and judged: a preset's name, or a `Protocol`.

        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits. With stimuli, the
            evidence is the model's own preference for the expected sentence, or for the right answer.
        by: A column of the data. The table "groups" then has the effect for each of its values.
        folds: Cross-validate: divide all the data into this many folds, fit and select within each, and score every
            item once. Small data without splits of their own get 5 folds by default.
        chat: Give stimuli to the model as a user's turn, in its tokenizer's own template.

        controls: The number of matched random sets. From 39, the verdict also gives an exact rank p.
        seeds: Repeat the fit and the selection under this many seeds. The intervals then cover that variation too, and
            the table "stability" says how often each unit was selected.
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
        An `Ablation`: the scores before and after, the baselines, and the verdict.

    Examples:
        >>> result = si.ablate("pythia-70m", data="minimal-pairs", limit=40, select="attribution", count=5)
        >>> result.role, list(result.to_frame()["group"])[:2]
        ('Agent', ['Agent', 'other roles'])
    """
    request = TargetRequest(target, select=select, count=count, neurons=neurons, heads=heads, erase_at=erase_at)
    retraining = None
    if retrain or train_embeddings:
        if retrain and train_embeddings:
            raise OptionError("retrain= and train_embeddings= are two ways to train the model. Choose one.")
        refuse_options("an ablation that trains the model", heads=heads, folds=folds, refit=refit, lm_loss=lm_loss)
        if seeds != 1:
            raise OptionError("seeds= does not apply to an ablation that trains the model. Use Protocol(seeds=).")
        retraining = Retraining(model, tokenizer, training or {}, silence_first=retrain)
        protocol = retraining.protocol(protocol, target=target, method=method, layer=layer, positions=positions)
    else:
        refuse_options("an ablation without retrain= or train_embeddings=", training=training)

    study = open_study(
        model,
        role,
        data=data,
        protocol=protocol,
        target=request,
        method=method,
        layer=layer,
        positions=positions,
        controls=controls,
        split=split,
        score_on=score_on,
        folds=folds,
        seeds=seeds,
        chat=chat,
        limit=limit,
        seed=seed,
        cache=cache,
        tokenizer=tokenizer,
        may_fold=retraining is None,
        own_head=retraining is None,
    )
    if not isinstance(study.scorer, ProbeScorer):
        refuse_options("stimuli, which need no probe", refit=refit, retrain=retrain, train_embeddings=train_embeddings)
    design = plan_design(study.scorer, study.role, by)

    if retraining is not None:
        run = retraining.run(study, design)  # each training run shows its own progress
    with one_bar():
        if retraining is None:
            run = run_steps(study, design, refit)
        step("Judging", 0.02)
        options = {
            "by": by,
            "folds": study.folds,
            "refit": refit,
            "lm_loss": lm_loss,
            "retrain": retrain,
            "train_embeddings": train_embeddings,
            "training": training,
        }
        return _conclude(study, run, options, lm_loss=lm_loss)


def _conclude(study: Study, run: Run, options: Mapping[str, Any], *, lm_loss: bool) -> Ablation:
    """The result of a run. `options` are those that its settings record."""
    role, scorer, typical = study.role, study.scorer, run.typical
    target, controls, selector = typical.target, typical.controls, typical.study.selector
    main = run.outcome.only(run.design.main)
    own = role_mask(main.items, role)

    verdict, tables = reach_verdict(run.design, run.outcome, target.noun)
    tables["readout"], warnings = check_baselines(main, [role])
    tables |= run.tables
    tables |= run.removed.tables(selector, role)
    warnings += [*design_warnings(run.design, scorer), *target.warnings(selector, controls), *run.warnings]

    is_in_doubt = verdict.matter.answer != "harms" and not verdict.matter.reason
    if is_in_doubt and scorer.protocol.crossed and not study.target_was_given:
        tables["wider"] = search_wider(study, run)

    language_loss = None
    if lm_loss:
        positions = "all" if scorer.protocol.positions == "all" else "after-first"
        edits = typical.study.edits([target, *controls], positions)
        language_loss = language_loss_effect(typical.study.scorer, edits)
    refit = None
    if main.refitted:
        refit = replace(main, ablated=main.refitted, controls=[]).effect(scorer.shown.name, own)

    about_target = dict.fromkeys(("neurons", "heads", "erase_at", "count")) | describe_target(study.wanted)
    about_target["control_sets"] = kind_of_controls(controls)
    if study.target_was_given and not (about_target["neurons"] or about_target["heads"]):
        about_target["target_given"] = True

    shown = main.effect(scorer.shown.name, own)
    is_neurons = isinstance(target, NeuronTarget)
    return Ablation(
        role=role,
        neurons=run.removed.places() if is_neurons else {},
        removed=None if is_neurons else run.removed.places(),
        target=run.saved,
        controls=tuple(control.places() for control in controls),
        layer=typical.study.scorer.layer,
        baseline=shown.baseline,
        ablated=shown.ablated,
        delta=shown.delta,
        interval=shown.interval,
        control_delta=shown.control_delta,
        log_prob=main.effect(scorer.judged.name, own),
        floors={rule: float(values[own].mean()) for rule, values in main.no_model.items()},
        twin=main.baseline_row(own)["twin"],
        refit=refit,
        lm_loss=language_loss,
        stability=run.stability,
        verdict=verdict,
        tables={name: tabulate(rows) for name, rows in tables.items() if rows or name in _ALWAYS_STORED},
        settings=study.settings(role=role, **options, **about_target),
        warnings=study.warnings(warnings, selected=not study.target_was_given),
    )
