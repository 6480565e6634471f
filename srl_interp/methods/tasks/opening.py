"""From a verb's `data` and options to a task."""

from typing import Any

from srl_interp.data.bundled import constructions
from srl_interp.data.catalogue import SOURCES
from srl_interp.data.examples import Corpus
from srl_interp.data.questions.crossing import check_functions, find_rival_roles
from srl_interp.data.questions.loading import load_data
from srl_interp.data.stimuli.events import Events
from srl_interp.data.stimuli.loading import load_either
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.data.stimuli.sets import Stimuli
from srl_interp.engine.runner import Runner
from srl_interp.options.ledger import Options
from srl_interp.options.protocols import Protocol
from srl_interp.readouts.kinds import find_readout
from srl_interp.readouts.linear import has_own_readout
from srl_interp.support.errors import DataError

from .base import Task
from .pairs import PairTask
from .prompts import EventTask, PromptTask
from .samples import Samples
from .spans import QuestionTask

MOST_WITHOUT_VERB = 0.25
"""The share of questions that may lack a predicate before a probe that needs one refuses the corpus."""
_STIMULUS_TASKS: dict[type, Any] = {Stimuli: PairTask, Prompts: PromptTask, Events: EventTask}


def resolve_corpus(data: Any, protocol: Protocol) -> Corpus:
    """The corpus that `data` stands for. "auto" is `everyday`, but under `paper` QA-SRL with PropBank's labels."""
    if protocol.name == "paper" and isinstance(data, str) and data in ("qasrl", "auto"):
        return load_data("qasrl", labels="propbank")
    return load_data(data)


def resolve_data(data: Any, protocol: Protocol) -> Any:
    """A `Corpus`, `Stimuli`, or a subclass of `Task` that brings its own items."""
    if isinstance(data, type) and issubclass(data, Task):
        return data
    return resolve_corpus(data, protocol) if isinstance(data, str) and data in ("auto", *SOURCES) else load_either(data)


def task_kind(data: Any) -> type[Task]:
    """The class of the task that resolved data makes."""
    return QuestionTask if isinstance(data, Corpus) else _STIMULUS_TASKS.get(type(data), data)


def open_task(runner: Runner, protocol: Protocol, data: Any, role: str, options: Options, *, selects: bool) -> Task:
    """The task of any data but a corpus. `selects` says whether a target will be selected on it."""
    if isinstance(data, Stimuli):
        options.use("chat")
        return _STIMULUS_TASKS[type(data)](runner, protocol, data, role, options, selects=selects)
    return data(runner, protocol, seed=options["seed"], limit=options["limit"])


def with_own_readout(runner: Runner, protocol: Protocol) -> Protocol:
    """A fine-tuned model is scored with its own head, unless the caller asked for another readout or layer."""
    if (
        not has_own_readout(runner.model)
        or protocol.changes.keys() & {"readout", "fit"}
        or isinstance(protocol.layer, int)
    ):
        return protocol
    return Protocol.named(protocol, readout="own", layer="final", seeds=1, uncertainty="bootstrap")


def _check_predicates(samples: Samples) -> None:
    """Refuse a corpus in which too few questions have a known verb, and note the verbs that were inferred."""
    for corpus, items in ((samples.corpus, samples.train), (samples.target, samples.scorable)):
        unknown = sum(not item.verb for item in items) / len(items)
        if unknown > MOST_WITHOUT_VERB:
            raise DataError(
                f"The probe needs to know which verb is asked about, and {unknown:.0%} of the questions of "
                f"{corpus.name} have no predicate that stands once in their sentence. Add a column predicate. Or pass "
                "protocol='standard' for a linear probe, which in a decoder mostly reads position."
            )
    everything = [item.example for item in (*samples.train, *samples.scorable)]
    if implied := sum(example.implied_predicate is not None for example in everything):
        samples.notes.append(f"The predicates of {implied} questions were taken from their wording.")
    if missing := sum(example.verb_span is None for example in everything):
        samples.notes.append(f"{missing} questions have no clear predicate, and were read without one.")


def open_questions(
    runner: Runner,
    protocol: Protocol,
    corpus: Corpus,
    *,
    split: str = "dev",
    score_on: Corpus | None = None,
    limit: int | None = None,
    seed: int = 42,
    folds: int | None = None,
) -> QuestionTask:
    """The task of a corpus. Under `crossed`, `constructions` joins a named one that does not mark its subjects."""
    needs_verb = find_readout(protocol.readout).traits.needs_verb
    samples = Samples(
        runner.model,
        corpus,
        split=split,
        score_on=score_on,
        limit=limit,
        seed=seed,
        folds=folds,
        imply_predicates=needs_verb,
        question=protocol.question,
    )
    if protocol.crossed:
        users = (data for data in (corpus, score_on) if data and not data.published)
        samples.notes += check_functions(example for data in users for example in data.examples)
        if corpus.published and not find_rival_roles(corpus.examples):
            samples.add_companion(load_data(constructions.NAME), split)
    if needs_verb:
        _check_predicates(samples)
    return QuestionTask(runner, samples, protocol)


def questions_from_options(
    runner: Runner, protocol: Protocol, corpus: Corpus, score_on: Corpus | None, options: Options
) -> QuestionTask:
    """The same from a verb's options, of which it counts those that it uses."""
    drawn = {name: options[name] for name in ("limit", "seed", "folds")}
    task = open_questions(runner, protocol, corpus, split=options.peek("split"), score_on=score_on, **drawn)
    options.use("layer", "refit", *["split"] * (task.split != "all"))
    return task
