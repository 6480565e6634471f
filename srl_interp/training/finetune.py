"""`finetune` trains a span head, and some or all of the backbone, on questions. `ask` puts a question to the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
from srl_interp.probes.baselines import score_baselines
from srl_interp.probes.spans import OwnProbe, span_texts
from srl_interp.protocol import Checkpoints, Precision, Protocol, Regime, Split, with_defaults
from srl_interp.results.provenance import describe_protocol
from srl_interp.results.tables import Table, tabulate
from srl_interp.scoring.edits import check_neurons
from srl_interp.scoring.questions import Questions, resolve_corpus, split_corpus
from srl_interp.scoring.scorer import role_mask
from srl_interp.support.files import PathLike
from srl_interp.training.loop import Outcome, Schedule, describe_plain, open_run, train, training_fields
from srl_interp.training.results import Training
from srl_interp.training.runs import Run, processes, was_begun_by_earlier_release
from srl_interp.training.spans import REGIMES, SpanObjective, silence_neurons

BASELINE_PREFIX = "floor: "
"""The start of a no-model baseline's column in the table "roles"."""


class PaperDefaults(NamedTuple):
    batch_size: int
    learning_rate: float


def paper_defaults(width: int, regime: Regime) -> PaperDefaults:
    """The first paper's batch size and learning rate for a model of this width."""
    if width <= 128:
        full = PaperDefaults(batch_size=64, learning_rate=4e-5)
    elif width <= 256:
        full = PaperDefaults(batch_size=48, learning_rate=2e-5)
    else:
        full = PaperDefaults(batch_size=32, learning_rate=1e-5)

    if regime == "full":
        return full
    return PaperDefaults(batch_size=full.batch_size, learning_rate=1e-3)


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
        regime: "full" trains everything; "frozen" the token embeddings; "random" those of an untrained model;
            "sep-only" the separator's embedding; "head" nothing else.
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
    title = f"Fine-tuning: {regime}"
    if regime == "random":
        untrained = True
    elif untrained:
        title += ", untrained"

    protocol = with_defaults(protocol, name="standard")
    corpus = resolve_corpus(data, protocol)
    plain = load_plain(model, tokenizer=tokenizer)
    starting_model = describe_plain(plain)

    defaults = paper_defaults(plain.module.config.hidden_size, regime)
    schedule = Schedule(
        epochs=epochs,
        batch_size=defaults.batch_size if batch_size is None else batch_size,
        learning_rate=defaults.learning_rate if learning_rate is None else learning_rate,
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
    neurons = None
    if silence is not None:
        neurons = check_neurons(silence, plain)
        silence_neurons(plain.module, neurons)
    fuse_activations(plain.module)

    if sample_seed is None:
        sample_seed = seed
    with_questions = Protocol(name="standard", select_on=protocol.select_on)  # a trained head reads the question
    questions = Questions(plain, with_questions, corpus, split_corpus(corpus, split), limit=limit, seed=sample_seed)
    fitted, held = questions.fitted_and_held_out()
    scored = questions.scored_sample
    if not held:
        raise DataError(f"{corpus.name} has too few training sentences to hold some out. Add more.")

    settings = {
        "title": title,
        "model": starting_model,
        "sample_seed": questions.seed,
        "regime": regime,
        "untrained": untrained,
        "silence": neurons,
        "metric": protocol.metric,
        "stop_on": protocol.select_on,
        **questions.describe(),
    }
    run = open_run(out, "finetune", settings, schedule)
    warnings = [*_training_warnings(run, protocol.select_on), *questions.warnings()]
    objective = SpanObjective(plain, regime, fitted, held, metric=protocol.metric, seed=seed)

    def conclude(outcome: Outcome) -> Training:
        scores = objective.score(scored)
        baselines = score_baselines(questions.train, scored, protocol.metric)
        return Training(
            **training_fields(
                run,
                outcome,
                settings | describe_protocol(protocol),
                schedule,
                roles=_role_table(corpus.roles, scored, scores, baselines),
                examples=_example_table(scored, scores),
            ),
            metrics={name: scores[name].mean() for name in ("f1", "exact_match", "log_prob")},
            warnings=tuple(warnings),
        )

    result = train(objective, schedule, run, title, conclude, migrate_state=objective.migrate_state)
    return _with_present_columns(result, scored, corpus, run)


def _training_warnings(run: Run, stop_on: str) -> list[str]:
    warnings = []
    if stop_on == "scored":
        warnings.append("Training stopped early on the scored split, as in the paper.")
    if was_begun_by_earlier_release(run):
        warnings.append(
            "An earlier release began this run, and may have chosen and ordered its training rows differently. "
            "A fresh run in another out folder can give other figures."
        )
    return warnings


def _role_table(roles: Sequence[str], items: Sequence[Question], scores: Scores, baselines: Mapping[str, Any]) -> Table:
    """A row for all questions and one for each role, with the model's scores and the no-model baselines."""
    rows = []
    for role in ("all", *roles):
        among = role_mask(items, role)
        if not among.any():
            continue

        row = {
            "role": role,
            "n": among.sum(),
            "f1": scores["f1"][0, among].mean(),
            "exact_match": scores["exact_match"][0, among].mean(),
        }
        for name, f1 in baselines.items():
            row[BASELINE_PREFIX + name] = f1[among].mean()
        rows.append(row)
    return tabulate(rows)


def _example_table(items: Sequence[Question], scores: Scores) -> Table:
    answers = span_texts(items, scores)
    rows = []
    for index, item in enumerate(items):
        measures = {"predicted": answers[index], "f1": scores["f1"][0, index], "log_prob": scores["log_prob"][0, index]}
        rows.append(example_row(item.example, measures))
    return tabulate(rows)


def _with_present_columns(result: Training, items: Sequence[Question], corpus: Corpus, run: Run) -> Training:
    """A finished run's result, with the user's own columns as they now stand in the data.

    Training never sees those columns, so a run is not repeated when they change.
    """
    if result.settings["data"].get("columns_hash") == corpus.columns_hash:
        return result
    stored = result.to_frame("examples")
    if list(stored["id"]) != [item.example.id for item in items]:  # an earlier release scored other rows
        return result

    measures = stored[["predicted", "f1", "log_prob"]].to_dict("records")
    examples = tabulate(example_row(item.example, measured) for item, measured in zip(items, measures, strict=True))
    if examples == result.tables["examples"]:
        return result

    result = replace(
        result,
        settings={**result.settings, "data": corpus.describe()},
        tables={**result.tables, "examples": examples},
    )
    if processes().is_main_process:
        result.save(run.result)
    return result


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
    sentence = clean_text(sentence)
    question = clean_text(question)
    if not sentence:
        raise DataError("The sentence is empty. Pass the text that holds the answer.")
    if not question:
        raise DataError("The question is empty. Pass one such as 'Who left?'.")

    loaded = load_model(model)
    head = OwnProbe.load(loaded)

    # An example has to have an answer. The head never sees it, so the whole sentence stands in.
    example = Example(sentence=sentence, question=question, answers=((0, len(sentence)),), role="", sentence_id="")
    items, skipped = encode(loaded, [example])
    if skipped:
        raise DataError(f"This sentence cannot be asked about: {skipped[0]} ({loaded.context} tokens).")

    (evidence,) = Runner(loaded, Cache(None)).run(items, loaded.n_layers, [None], head.evidence, "Answering")
    return head.answers(items, evidence)[0]
