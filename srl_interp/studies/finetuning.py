"""`finetune`: train a span head, and some or all of the backbone, on questions."""

from dataclasses import replace
from typing import Any

from srl_interp.engine.encoding import Encoded
from srl_interp.methods.effects import role_mask
from srl_interp.methods.neurons import check_neurons
from srl_interp.methods.protocols import Protocol
from srl_interp.methods.rows import example_row, predicted_text
from srl_interp.methods.samples import Samples
from srl_interp.models.activations import fuse_activations
from srl_interp.models.plain import load_plain
from srl_interp.models.surgery import reinitialise, silence_neurons
from srl_interp.readouts.floors import score_floors
from srl_interp.readouts.spans import Scores
from srl_interp.results.base import Table, tabulate
from srl_interp.results.training import Training
from srl_interp.support.errors import DataError, OptionError, check_choice
from srl_interp.support.files import PathLike
from srl_interp.train.loop import History, train
from srl_interp.train.spans import REGIMES, SpanTask
from srl_interp.train.tasks import Schedule

from .setup import Preset, describe_protocol, resolve_data
from .training import describe_plain, open_run, training_fields

# The paper's batch size and rate of full fine-tuning, by the widest model that they apply to.
_BY_WIDTH = ((128, 64, 4e-5), (256, 48, 2e-5), (float("inf"), 32, 1e-5))
PROBE_RATE = 1e-3


def finetune(
    model: Any,
    regime: str = "full",
    *,
    data: Any = "auto",
    protocol: Preset = "standard",
    out: PathLike | None = None,
    untrained: bool = False,
    silence: Any = None,
    epochs: int = 30,
    patience: int | None = 8,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    max_steps: int | None = None,
    checkpoints: int | str = 0,
    accumulation: int = 1,
    precision: str | None = None,
    save_every: float = 120,
    split: str = "dev",
    limit: int | None = None,
    seed: int = 42,
    sample_seed: int | None = None,
    tokenizer: Any = None,
) -> Training:
    """Train one linear span head, and whatever the regime adds. The same call resumes a run that was killed.

    Args:
        model: A hub id, a folder or a plain `transformers` module, which is copied. Not a wrapped model.
        regime: "full" trains everything; "frozen" the token embeddings; "random" those of an untrained model;
            "sep-only" the separator's embedding; "head" nothing else.
        protocol: Sets the F1 measure, and what stops training early: held-out training sentences under "standard",
            the scored split under "paper".
        out: The run's folder. By default, one under `runs/` that the settings name.
        untrained: Start from fresh weights, as "random" always does.
        silence: Neurons (layer → indices) that are zeroed first, and stay zero.
        batch_size: By default the paper's for the model's width: 64, 48 or 32.
        learning_rate: By default the paper's: 1e-3, or 1e-5 to 4e-5 for "full".
        checkpoints: Keep a model every so many epochs; 1 for `cka` along the run.
        sample_seed: Fixes the `limit` sample and the held-out sentences apart from `seed`, to compare seeds.

    The other options are as in `pretrain` and `ablate`.
    """
    check_choice("regime", regime, REGIMES)
    if untrained and regime == "frozen":
        raise OptionError("The frozen regime on an untrained model is the regime 'random'. Ask for that.")
    rules = Protocol.named(protocol)
    corpus = resolve_data(data, rules)
    plain = load_plain(model, tokenizer=tokenizer)
    about, untrained = describe_plain(plain), untrained or regime == "random"
    batch, full_rate = next(rest for width, *rest in _BY_WIDTH if plain.module.config.hidden_size <= width)
    schedule = Schedule(
        epochs=epochs,
        batch_size=int(batch) if batch_size is None else batch_size,
        learning_rate=(full_rate if regime == "full" else PROBE_RATE) if learning_rate is None else learning_rate,
        patience=patience,
        max_steps=max_steps,
        seed=seed,
        accumulation=accumulation,
        precision=precision,
        checkpoints=checkpoints,
        save_every=save_every,
    )
    if untrained:
        plain = replace(plain, module=reinitialise(plain.module, seed))
    neurons = None if silence is None else check_neurons(silence, plain)
    silence_neurons(plain.module, neurons or {})
    fuse_activations(plain.module)
    samples = Samples(
        plain, corpus, split=split, score_on=None, limit=limit, seed=seed if sample_seed is None else sample_seed
    )
    items, (fitted, held) = samples.scored, samples.stopping(rules.select_on)
    if not held:
        raise DataError(f"{corpus.name} has too few training sentences to hold some out. Add more.")
    settings = {
        "title": f"Fine-tuning: {regime}{', untrained' * (untrained and regime != 'random')}",
        "model": about,
        **samples.describe(),
        "sample_seed": samples.seed,
        "regime": regime,
        "untrained": untrained,
        "silence": neurons,
        "metric": rules.metric,
        "stop_on": rules.select_on,
    }
    run = open_run(out, "finetune", settings, schedule)
    task = SpanTask(plain, regime, fitted, held, rules.metric, seed)

    def conclude(history: History) -> Training:
        scores = task.score(items)
        tables = _tables(samples, items, scores, rules.metric)
        flaw = ["Training stopped early on the scored split, as in the paper."] * (rules.select_on == "scored")
        return Training(
            **training_fields(run, history, settings | describe_protocol(rules), schedule, **tables),
            metrics={"f1": scores.f1.mean(), "exact_match": scores.exact.mean(), "log_prob": scores.log_prob.mean()},
            warnings=(*flaw, *samples.warnings()),
        )

    return train(task, schedule, run, str(settings["title"]), conclude)


def _tables(samples: Samples, items: list[Encoded], scores: Scores, metric: str) -> dict[str, Table]:
    floors = score_floors(samples.train, items, metric)
    roles = (
        {
            "role": role,
            "n": among.sum(),
            "f1": scores.f1[0, among].mean(),
            "exact_match": scores.exact[0, among].mean(),
            **{f"floor: {name}": values[among].mean() for name, values in floors.items()},
        }
        for role in ("all", *samples.corpus.roles)
        if (among := role_mask(items, role)).any()
    )
    rows = (
        example_row(
            item.example,
            {"predicted": predicted_text(item, scores, i), "f1": scores.f1[0, i], "log_prob": scores.log_prob[0, i]},
        )
        for i, item in enumerate(items)
    )
    return {"roles": tabulate(roles), "examples": tabulate(rows)}
