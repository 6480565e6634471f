"""What every verb does first and last: resolve its arguments, and record its settings."""

import functools
import platform
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

from srl_interp.data import constructions
from srl_interp.data.catalogue import SOURCES
from srl_interp.data.crossing import check_functions
from srl_interp.data.examples import Corpus
from srl_interp.data.identity import text_key
from srl_interp.data.loading import load_data
from srl_interp.data.roles import canonical_role
from srl_interp.data.stimuli.loading import load_either
from srl_interp.data.stimuli.pairs import PairCorpus, pair_corpus
from srl_interp.data.stimuli.sets import Stimuli
from srl_interp.engine.cache import Cache
from srl_interp.engine.runner import Runner
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.preferences import PairSamples, PreferenceExperiment
from srl_interp.methods.samples import Samples
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model
from srl_interp.options.kinds import CacheOption
from srl_interp.options.protocols import Protocol
from srl_interp.readouts.kinds import find_readout
from srl_interp.readouts.linear import has_own_readout
from srl_interp.support.errors import OptionError, caveats

MOST_WITHOUT_VERB = 0.25
"""The share of questions that may lack a predicate before a readout that needs one is given up."""
SELECTED_ON_SCORED = "Neurons were chosen on the scored split, as in the paper. That can inflate their effect."


@functools.cache
def versions() -> Mapping[str, str]:
    packages = ("srl-interp", "transformer-lens", "transformers", "torch", "numpy", "scikit-learn")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}


def resolve_data(data: Any, protocol: Protocol) -> Corpus:
    """Under `paper`, QA-SRL by name has PropBank labels, as in the paper. A `Corpus` keeps its own."""
    if protocol.name != "paper" or not isinstance(data, str) or data not in ("qasrl", "auto"):
        return load_data(data)
    if data == "auto" and (corpus := load_data(data)).name != "qasrl":
        return corpus
    return load_data("qasrl", labels="propbank")


def resolve_either(data: Any, role: str, protocol: Protocol) -> Corpus:
    """For a verb that takes questions or stimuli. The pairs of stimuli become examples of `role`."""
    if not isinstance(data, str) or data not in ("auto", *SOURCES):
        data = load_either(data)
    return pair_corpus(data, canonical_role(str(role))) if isinstance(data, Stimuli) else resolve_data(data, protocol)


def resolve_study(data: Any, role: str, protocol: Protocol) -> tuple[Corpus, str]:
    """The same, with the corpus's spelling of the role."""
    corpus = resolve_either(data, role, protocol)
    return corpus, corpus.find_role(role)


def _use_own_readout(model: Model, protocol: Protocol) -> Protocol:
    """A fine-tuned model is scored with its own head, unless the caller asked for another readout or layer."""
    if not has_own_readout(model) or protocol.changes.keys() & {"readout", "fit"} or isinstance(protocol.layer, int):
        return protocol
    return Protocol.named(protocol, readout="own", layer="final", seeds=1, uncertainty="bootstrap")


def _fall_back_to_linear(samples: Samples, protocol: Protocol) -> Protocol:
    """The protocol as it is, or with a linear readout if too few questions have a known verb."""
    unknown = [sum(not item.verb for item in items) / len(items) for items in (samples.train, samples.scorable)]
    if max(unknown) > MOST_WITHOUT_VERB:
        samples.notes.append(
            "The questions' predicates are neither given nor clear from their wording, so the readout is linear. It "
            "cannot know which verb is asked about, and in a decoder it mostly reads position. Add a predicate column."
        )
        return Protocol.named(protocol, readout="per-role", fit="adamw" if protocol.seeds > 1 else None)
    everything = [item.example for item in (*samples.train, *samples.scorable)]
    if implied := sum(example.implied_predicate is not None for example in everything):
        samples.notes.append(f"The predicates of {implied} questions were taken from their wording.")
    if missing := sum(example.verb_span is None for example in everything):
        samples.notes.append(f"{missing} questions have no clear predicate, and were read without one.")
    return protocol


def start_experiment(
    model: Any,
    corpus: Corpus,
    protocol: Protocol,
    *,
    split: str,
    limit: int | None,
    seed: int,
    cache: CacheOption,
    score_on: Any = None,
    folds: int | None = None,
    lowest: int = 1,
    own_readout: bool = False,
    role: str | None = None,
) -> Experiment:
    """Load the model, and set it beside its questions. With `own_readout`, a fine-tuned model keeps its own.

    A verb that can score stimuli gives the `role` that their contrast stands for.
    """
    if role and score_on is not None and (not isinstance(score_on, str) or score_on not in ("auto", *SOURCES)):
        score_on = load_either(score_on)
    loaded = load_model(model)
    if isinstance(corpus, PairCorpus) or (role and isinstance(score_on, Stimuli)):
        options: dict[str, Any] = {"split": split, "limit": limit, "seed": seed}
        if score_on is None:
            pairs = PairSamples(loaded, corpus, score_on=None, folds=folds, **options)
            return PreferenceExperiment(Runner(loaded, Cache.open(cache)), pairs, protocol, lowest=lowest)
        if folds or not role or not isinstance(score_on, Stimuli):
            raise OptionError("Stimuli as data= are scored on stimuli, and folds= divides data= alone.")
        selector = start_experiment(
            loaded, corpus, protocol, cache=cache, lowest=lowest, own_readout=own_readout, **options
        )
        scored = pair_corpus(score_on, role)
        pairs = PairSamples(loaded, scored, score_on=scored, **options)
        pairs.notes += _seen_in_selection(selector, scored)
        return PreferenceExperiment(selector.runner, pairs, protocol, selector=selector)
    target = None if score_on is None else resolve_data(score_on, protocol)
    protocol = _use_own_readout(loaded, protocol) if own_readout else protocol
    # A result records the linear readout that took the predicate's place, and running it again has to say why again.
    needs_verb = find_readout(protocol.readout).needs_verb or (protocol.crossed and protocol.readout == "per-role")
    samples = Samples(
        loaded, corpus, split=split, score_on=target, limit=limit, seed=seed, folds=folds, imply_predicates=needs_verb
    )
    if protocol.crossed:
        samples.notes += check_functions(
            e for own in (corpus, target) if own and not own.published for e in own.examples
        )
    if protocol.crossed and corpus.published and corpus.name != constructions.NAME:
        samples.add_companion(_companion(), split)
    protocol = _fall_back_to_linear(samples, protocol) if needs_verb else protocol
    return Experiment(Runner(loaded, Cache.open(cache)), samples, protocol, lowest=lowest)


def _seen_in_selection(selector: Experiment, scored: Corpus) -> list[str]:
    seen = {text_key(example.sentence) for example in selector.samples.unseen}
    count = sum(text_key(example.sentence) in seen for example in scored.examples)
    return (
        [f"{count} scored sentences are also in the data that selection saw, so they are not held out."]
        if count
        else []
    )


@functools.cache
def _companion() -> Corpus:
    return load_data(constructions.NAME)


def describe_protocol(protocol: Protocol) -> dict[str, Any]:
    return {"protocol": vars(protocol), "protocol_changes": protocol.changes}


def processing_warnings(model: Model) -> list[str]:
    """A warning if TransformerLens has folded or centred the weights."""
    if model.processing == "none":
        return []
    return [
        f"The weights of {model.name} are processed ({model.processing}), so its hidden states differ from the "
        "original's. Load it by name, or with from_pretrained_no_processing, to compare with other results."
    ]


def conclude(
    experiment: Experiment, warnings: Iterable[str] = (), *, selects: bool = False, **options: Any
) -> dict[str, Any]:
    """The `settings` and `warnings` of an experiment's result. Each warning is also raised as a Python warning."""
    notes = [
        *warnings,
        *experiment.selector.samples.warnings(),
        *experiment.samples.warnings(),
        *processing_warnings(experiment.model),
    ]
    if selects and experiment.protocol.select_on == "scored":
        notes.append(SELECTED_ON_SCORED)
    settings = {
        "model": experiment.runner.identity,
        **experiment.describe(),
        **describe_protocol(experiment.protocol),
        "readout": experiment.kind.describe(),
        **options,
        "versions": versions(),
    }
    return {"settings": settings, "warnings": caveats(dict.fromkeys(notes))}
