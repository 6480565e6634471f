"""`ablate(retrain=)` and `ablate(train_embeddings=)`: the two kinds of ablation that train the backbone."""

from dataclasses import replace
from typing import cast

from srl_interp.ablation.results import Ablation
from srl_interp.ablation.steps import Run, edits_of, judge, plan
from srl_interp.data.corpus import Example
from srl_interp.data.splits import text_key
from srl_interp.engine.runner import Runner
from srl_interp.errors import OptionError, check_choice
from srl_interp.ledger import Options
from srl_interp.models.loading import load_model
from srl_interp.models.plain import refuse_wrapped
from srl_interp.probes.baselines import score_floors
from srl_interp.protocol import Protocol, Regime, Split, is_preset_value, seed_series
from srl_interp.scoring.outcome import Outcome
from srl_interp.scoring.probe import QuestionTask
from srl_interp.scoring.questions import Samples
from srl_interp.scoring.scorer import join_seeds
from srl_interp.study import Study, open_removal, protocol_of
from srl_interp.support.values import digest
from srl_interp.targets.base import Places
from srl_interp.training.finetune import finetune
from srl_interp.training.runs import seed_folder

TRAINING_OPTIONS = "out epochs patience batch_size learning_rate max_steps accumulation precision device".split()
TRAINED_CONTROLS = 5
"""The default number of random sets where each can cost a training run."""


def _unseen_in_order(samples: Samples) -> tuple[Example, ...]:
    """The training split without the scored sentences, and otherwise as it came, since a run is known by its hash."""
    scored = {text_key(example.sentence) for example in samples.pool}
    return tuple(example for example in samples.corpus.train if text_key(example.sentence) not in scored)


def _training_protocol(options: Options) -> Protocol:
    """The protocol of an ablation that trains, once it is clear that the other options allow one."""
    zeroed = {"method": "zero", "positions": "all"} if options["retrain"] else {}
    allowed = {"layer": "final", "refit": False, "lm_loss": False, "target": "neurons", "folds": None, "heads": None}
    allowed |= {**zeroed, "train_embeddings": not options["retrain"]}
    if any(options[name] not in (None, value) for name, value in allowed.items()):
        raise OptionError(
            "retrain= and train_embeddings= remove neurons and read the final layer with a trained head, and retrain= "
            "zeroes them everywhere. Use one of them, without target=, layer=, folds=, refit= or lm_loss=, or another "
            "method or positions."
        )
    for name in options["training"] or ():
        check_choice("training option", name, TRAINING_OPTIONS)
    protocol = protocol_of(
        options, controls=TRAINED_CONTROLS if is_preset_value(options["protocol"], "controls") else None
    )
    name = "standard" if protocol.crossed else protocol.name  # a trained head is fitted on the corpus alone
    match = "variance" if protocol.match == "change" else None  # a silenced set has to be one of real neurons
    fields = protocol.to_dict()
    if protocol.crossed and is_preset_value(protocol, "method"):
        fields["method"] = "mean"
    return Protocol.named(fields, name=name, layer="final", readout="single", fit="adamw", match=match, **zeroed)


def _trained(
    base: QuestionTask, options: Options, regime: Regime, seed: int, silence: Places | None = None
) -> QuestionTask:
    """The task in the model that this regime and seed give, with that model's own head.

    Runs have the folders that `emergence` gives them, so that its `out` can be given here and its runs are used again.
    """
    samples, training = base.samples, options["training"] or {}
    name, apart = f"{regime}-without-{digest(silence)[:8]}" if silence else regime, samples.target is not samples.corpus
    run = finetune(
        options["model"],
        regime,
        data=replace(samples.corpus, train=_unseen_in_order(samples)) if apart else samples.corpus,
        protocol=base.protocol,
        silence=silence,
        split="dev" if apart else cast("Split", samples.split),
        limit=samples.limit,
        seed=seed,
        sample_seed=samples.seed,
        tokenizer=options["tokenizer"],
        **{**training, "out": training.get("out") and seed_folder(training["out"], name, seed)},
    )
    runner = Runner(load_model(run, device=base.model.device), base.runner.cache)
    task = QuestionTask(runner, samples, Protocol.named(base.protocol, readout="own", layer="final"))
    task.fit()
    return task


def ablate_with_training(options: Options) -> Ablation:
    """Compare each seed's trained model with and without the neurons.

    Under `retrain` they are silenced before a full fine-tuning. Otherwise the embeddings and the head are trained
    first, and the first seed's model selects them.
    """
    refuse_wrapped(options["model"])
    study, wanted = open_removal(options, _training_protocol(options), ["by"], own_head=False)
    if not isinstance(base := study.task, QuestionTask):
        raise OptionError("retrain= and train_embeddings= fit a readout, and stimuli are scored without one.")
    design, (first, *later) = plan(study, options), seed_series(base.seed, base.protocol.seeds)
    if not options["retrain"]:
        base = _trained(base, options, "frozen", first)
    elif wanted.settings()["select"] == "attribution":
        base.fit()
    target = wanted.select(base, study.role)
    controls, items, by_seed = target.controls(base), design.items, []
    for seed in (first, *later):
        if options["retrain"]:
            silenced = (None, *(part.places() for part in (target, *controls)))
            by_seed.append(
                [_trained(base, options, "full", seed, places).score(items, [None])[0] for places in silenced]
            )
        else:
            task = base if seed == first else _trained(base, options, "frozen", seed)
            by_seed.append(task.score(items, [None, *edits_of(Study(task, task), [target, *controls])]))
    baseline, ablated, *rest = map(join_seeds, zip(*by_seed, strict=True))
    outcome = Outcome(
        base, items, baseline, ablated, rest, floors=score_floors(base.samples.train, items, base.protocol.metric)
    )
    return judge(
        study, design, wanted, Run(Study(base, base), target, controls, [outcome], fields={"target": None}), options
    )
