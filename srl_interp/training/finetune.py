"""`finetune`: train a span head, and some or all of the backbone, on questions.

`ask`: put a question to a fine-tuned model.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from srl_interp.arguments import DataSource, ModelSource, NeuronSet, PlainSource, Preset
from srl_interp.data.corpus import Corpus, Example, example_row
from srl_interp.data.words import clean_text
from srl_interp.engine.cache import Cache
from srl_interp.engine.inputs import Question, encode
from srl_interp.engine.runner import Runner
from srl_interp.errors import DataError, OptionError, check_choice
from srl_interp.models.fused import fuse_activations
from srl_interp.models.loading import load_model
from srl_interp.models.plain import load_plain
from srl_interp.models.torch_state import plain_torch
from srl_interp.models.weights import reinitialise
from srl_interp.probes.base import Scores
from srl_interp.probes.baselines import score_floors
from srl_interp.probes.linear import OwnReadout
from srl_interp.probes.spans import span_texts
from srl_interp.protocol import Checkpoints, Precision, Regime, Split, with_defaults
from srl_interp.results.provenance import describe_protocol
from srl_interp.results.tables import Table, tabulate
from srl_interp.scoring.answers import resolve_data
from srl_interp.scoring.edits import check_neurons
from srl_interp.scoring.questions import Samples
from srl_interp.scoring.scorer import role_mask
from srl_interp.support.files import PathLike
from srl_interp.training.loop import Outcome, Schedule, describe_plain, open_run, train, training_fields
from srl_interp.training.results import Training
from srl_interp.training.runs import Run, processes
from srl_interp.training.spans import REGIMES, SpanTask, silence_neurons

# The paper's batch size and rate of full fine-tuning, by the widest model that they apply to.
_BY_WIDTH = ((128, 64, 4e-5), (256, 48, 2e-5), (float("inf"), 32, 1e-5))
PROBE_RATE = 1e-3


@plain_torch()
def finetune(
    model: PlainSource,
    regime: Regime = "full",
    *,
    data: DataSource = "auto",
    protocol: Preset = "standard",
    out: PathLike | None = None,
    untrained: bool = False,
    silence: NeuronSet = None,
    epochs: int = 30,
    patience: int | None = 8,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    max_steps: int | None = None,
    checkpoints: Checkpoints = 0,
    accumulation: int = 1,
    precision: Precision | None = None,
    device: str | None = None,
    save_every: float = 120,
    split: Split = "dev",
    limit: int | None = None,
    seed: int = 42,
    sample_seed: int | None = None,
    tokenizer: Any = None,
) -> Training:
    """Train one linear span head, and whatever the regime adds. The same call resumes a run that was killed.

    Args:
        model: A hub id, a folder or a plain `transformers` module, which is copied. Not a wrapped model.
        regime: "full" trains everything; "frozen" the token embeddings; "random" those of an untrained model; "sep-
            only" the separator's embedding; "head" nothing else.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
        protocol: Sets the F1 measure, and what stops training early: held-out training sentences under "standard", the
            scored split under "paper".
        out: The run's folder. By default, one under `runs/` that the settings name.
        untrained: Start from fresh weights, as "random" always does.
        silence: Neurons (block → indices) that are zeroed first, and stay zero.
        epochs: The most epochs. Each ends with an evaluation.
        patience: Stop after this many epochs without a better held-out score.
        batch_size: By default the paper's for the model's width: 64, 48 or 32.
        learning_rate: By default the paper's: 1e-3, or 1e-5 to 4e-5 for "full".
        max_steps: Stop after this many steps.
        checkpoints: Keep a model every so many epochs; 1 for `cka` along the run.
        accumulation: Parts into which each process cuts its share of a batch, to save memory.
        precision: Mixed precision. By default what `accelerate launch` was given, else bf16 on a GPU that has it.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        save_every: Seconds between saves of the state that a killed run resumes from.
        split: The scored split. Keep the test split for confirming a finding.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        sample_seed: Fixes the `limit` sample and the held-out sentences apart from `seed`, to compare seeds.
        tokenizer: A tokenizer, or its name or folder, for a model that names none.

    Returns:
        A `Training`, which every verb takes as a model.

    Examples:
        >>> list(si.finetune("pythia-70m", data="minimal-pairs", limit=40, regime="head", epochs=1).metrics)
        ['f1', 'exact_match', 'log_prob']
    """
    check_choice("regime", regime, REGIMES)
    if untrained and regime == "frozen":
        raise OptionError("The frozen regime on an untrained model is the regime 'random'. Ask for that.")
    protocol = with_defaults(protocol, name="standard")
    corpus = resolve_data(data, protocol)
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
        device=device,
        checkpoints=checkpoints,
        save_every=save_every,
    )
    if untrained:
        plain = replace(plain, module=reinitialise(plain.module, seed))
    neurons = None if silence is None else check_neurons(silence, plain)
    silence_neurons(plain.module, neurons or {})
    fuse_activations(plain.module)
    drawn: dict[str, Any] = {"split": split, "limit": limit, "seed": seed if sample_seed is None else sample_seed}
    samples, as_given = (Samples(plain, corpus, score_on=None, as_given=flag, **drawn) for flag in (False, True))
    shared = {
        "title": f"Fine-tuning: {regime}{', untrained' if untrained and regime != 'random' else ''}",
        "model": about,
        "sample_seed": samples.seed,
        "regime": regime,
        "untrained": untrained,
        "silence": neurons,
        "metric": protocol.metric,
        "stop_on": protocol.select_on,
    }
    # The first release trained on the rows as they came, repeats included. A run that it began goes on in that way.
    same = all(_ids(getattr(samples, part)) == _ids(getattr(as_given, part)) for part in ("train", "scored"))
    former = shared | as_given.describe()
    settings = former if same else shared | samples.describe() | {"rows": "distinct and sorted"}
    run = open_run(out, "finetune", settings, schedule, former)
    if not same and "rows" not in run.settings:
        samples, settings = as_given, former
    items, (fitted, held) = samples.scored, samples.stopping(protocol.select_on)
    if not held:
        raise DataError(f"{corpus.name} has too few training sentences to hold some out. Add more.")
    task = SpanTask(plain, regime, fitted, held, protocol.metric, seed)

    def conclude(outcome: Outcome) -> Training:
        scores = task.score(items)
        tables = _tables(samples, items, scores, protocol.metric)
        flaw = (
            ["Training stopped early on the scored split, as in the paper."] if protocol.select_on == "scored" else []
        )
        return Training(
            **training_fields(run, outcome, settings | describe_protocol(protocol), schedule, **tables),
            metrics={
                "f1": scores["f1"].mean(),
                "exact_match": scores["exact_match"].mean(),
                "log_prob": scores["log_prob"].mean(),
            },
            warnings=(*flaw, *samples.warnings()),
        )

    return _with_present_columns(train(task, schedule, run, str(settings["title"]), conclude), items, corpus, run)


def _ids(items: Sequence[Question]) -> list[str]:
    return [item.example.id for item in items]


def _with_present_columns(result: Training, items: Sequence[Question], corpus: Corpus, run: Run) -> Training:
    """A finished run's result, with the columns that training never saw as they now stand in the data."""
    stored = result.to_frame("examples")
    if result.settings["data"].get("columns_hash") == corpus.columns_hash or list(stored["id"]) != _ids(items):
        return result
    measures = stored[["predicted", "f1", "log_prob"]].to_dict("records")
    rows = tabulate(example_row(item.example, measured) for item, measured in zip(items, measures, strict=True))
    if rows == result.tables["examples"]:
        return result
    settings, tables = {**result.settings, "data": corpus.describe()}, {**result.tables, "examples": rows}
    result = replace(result, settings=settings, tables=tables)
    if processes().is_main_process:
        result.save(run.result)
    return result


def _tables(samples: Samples, items: list[Question], scores: Scores, metric: str) -> dict[str, Table]:
    floors, answers = score_floors(samples.train, items, metric), span_texts(items, scores)
    roles = (
        {
            "role": role,
            "n": among.sum(),
            "f1": scores["f1"][0, among].mean(),
            "exact_match": scores["exact_match"][0, among].mean(),
            **{f"floor: {name}": values[among].mean() for name, values in floors.items()},
        }
        for role in ("all", *samples.corpus.roles)
        if (among := role_mask(items, role)).any()
    )
    rows = (
        example_row(
            item.example,
            {"predicted": answers[i], "f1": scores["f1"][0, i], "log_prob": scores["log_prob"][0, i]},
        )
        for i, item in enumerate(items)
    )
    return {"roles": tabulate(roles), "examples": tabulate(rows)}


@plain_torch()
def ask(model: ModelSource, sentence: str, question: str) -> str:
    """Put a question about a sentence to a fine-tuned model.

    Args:
        model: A run of `finetune`, or its folder.
        sentence: The sentence.
        question: The question.

    Returns:
        The words of the sentence with which the model answers.

    Examples:
        >>> run = si.finetune("pythia-70m", data="minimal-pairs", limit=40, regime="head", epochs=1)
        >>> si.ask(run, "The cook left.", "Who left?") in "The cook left."
        True
    """
    loaded = load_model(model)
    readout, sentence, question = OwnReadout.load(loaded), clean_text(sentence), clean_text(question)
    if not sentence or not question:
        raise DataError("ask needs a sentence and a question, and one of them is empty.")
    example = Example(sentence=sentence, question=question, answers=((0, len(sentence)),), role="", sentence_id="")
    items, reasons = encode(loaded, [example])
    if reasons:
        raise DataError(f"This sentence cannot be asked about: {reasons[0]} ({loaded.context} tokens).")
    (evidence,) = Runner(loaded, Cache(None)).run(items, loaded.n_layers, [None], readout.evidence, "Answering")
    return readout.answers(items, evidence)[0]
