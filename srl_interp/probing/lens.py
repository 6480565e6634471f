"""`lens`: which phrase of a typed sentence each layer's probe takes for each role, and what an ablation does to that.

It goes in three steps: find the verbs, get a probe for every layer, and read the sentences with them. For an ablation,
the probes are fitted from the study's own settings, so that the one at the study's layer is the study's.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from jaxtyping import Float

from srl_interp.arguments import CacheOption, DataSource, ModelSource, Phrases, Preset, Sentences
from srl_interp.data.corpus import Corpus, Span
from srl_interp.data.loading import load_data
from srl_interp.data.splits import ALL, among_marks, text_key
from srl_interp.data.words import clean_phrase, clean_text, find_phrase, word_spans
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.inputs import Question, encode, hash_items
from srl_interp.engine.runner import Runner, map_batches, read_layers
from srl_interp.engine.texts import has_unknown_word
from srl_interp.errors import DataError, OptionError, SrlInterpError, caveats
from srl_interp.hooks.targets import ablate_target
from srl_interp.models.loading import choose_device, load_model
from srl_interp.models.model import Model
from srl_interp.models.names import is_folder, model_folder
from srl_interp.models.torch_state import plain_torch
from srl_interp.probes import find_probe
from srl_interp.probes.base import Probe
from srl_interp.probes.baselines import whole_words
from srl_interp.probes.spans import SpanProbe, best_spans
from srl_interp.probing.activations import (
    check_texts,
    encode_typed,
    prepare_for_target,
    read_site,
    reading_of_target,
    unlabelled_example,
)
from srl_interp.probing.lens_result import Lens, TypedSentence
from srl_interp.protocol import Protocol
from srl_interp.results.base import Removal, Result, load_result
from srl_interp.results.provenance import DEFAULT_SEED, Settings, is_published, same_model, target_was_given
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import counted
from srl_interp.rounds import fold_scorers
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.questions import open_questions, resolve_corpus
from srl_interp.scoring.scorer import bootstrap_of, role_mask
from srl_interp.stats.verdicts import MIN_ITEMS
from srl_interp.study import Study, refuse_options
from srl_interp.support.files import result_file
from srl_interp.support.progress import one_bar, step
from srl_interp.support.values import digest

if TYPE_CHECKING:
    from srl_interp.ablation.results import Ablation

USUAL_ROLES = ("Agent", "Theme")
HELD_OUT_SAMPLE = 1500
"""The most held-out questions on which the probes are judged."""
SAME_PROBE = 0.05
"""A probe counts as the study's if its log-probabilities are, on average, within so many nats of those recorded."""
KEPT_IN_MEMORY = 4
"""How many sets of probes stay in memory, so that a later sentence need not wait for the corpus to be tokenised."""

Rows = list[dict[str, Any]]


@plain_torch()
def lens(
    model: ModelSource,
    text: Sentences,
    *,
    verb: Phrases = None,
    roles: Sequence[str] | None = None,
    ablation: Any = None,
    data: DataSource = "auto",
    score_on: DataSource = None,
    protocol: Preset = "crossed",
    questions: Mapping[str, str] | None = None,
    dictionary: Any = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> Lens:
    """Show which phrase of your sentence each layer's probe takes for each role, also before and after an ablation.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory. Or a result of `ablate` or its
            file, whose model and data are then loaded again.
        text: A sentence, or several to set side by side.
        verb: The verb whose roles are wanted, as a word or a character span, or one for each sentence. It is needed
            only where the verb is in doubt.
        roles: The roles to show. By default they are the Agent and the Theme, or an ablation's role and its rival.
        ablation: A result of `ablate` or its file, beside a `model` that you have loaded already.
        data: The corpus on which the probes are fitted. By default it is the bundled `everyday`, or an ablation's own.
        score_on: Another corpus on which to judge the probes. By default it is the dev split, or an ablation's own.
        protocol: How roles are read: a preset's name, or a `Protocol`. An ablation that had a probe brings its own.
        questions: Under a protocol that puts a question before the sentence, the question for each role.
        dictionary: For a saved ablation of features, the dictionary that they belong to.
        limit: Fit and judge the probes on about this many questions.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        A `Lens`, with a row for each sentence, layer and role.

    Examples:
        >>> text = "The committee was warned by the auditor."
        >>> rows = si.lens("pythia-70m", text, data="minimal-pairs", limit=40).to_frame()
        >>> rows[["verb", "layer", "role"]].values[:2].tolist()
        [['warned', 0, 'Agent'], ['warned', 0, 'Theme']]
    """
    texts = check_texts(text)
    if _is_ablation(model):
        refuse_options("a lens whose first argument is an ablation already", ablation=ablation)
        model, ablation = None, model
    study = None if ablation is None else _open_ablation(ablation)
    target = None if study is None else _target_of(study, dictionary)
    if target is None or target.kind != "features":
        refuse_options("a lens that ablates no features", dictionary=dictionary)

    plan = _plan_probes(study, data=data, score_on=score_on, protocol=protocol, limit=limit, seed=seed)
    shown_roles = _find_roles(plan.corpus, roles)
    asked = _check_questions(plan, questions)
    needs_verb = _needs_verb(plan.protocol, target, has_questions=bool(asked))
    verbs = _find_verbs(texts, verb, needed=needs_verb)

    if model is None:
        assert study is not None
        model = _recall_study_model(study)
    loaded = load_model(model)
    if target is not None:
        loaded = prepare_for_target(loaded, target)
    runner = Runner(loaded, Cache.open(cache))
    if study is not None:
        _check_same_model(study.settings["model"], runner.identity)

    # A text that does not fit is refused before any probe is fitted.
    sentences = [clean_text(one) for one in texts]
    for number, sentence in enumerate(sentences):
        encode_typed(loaded, unlabelled_example(sentence, number), question=False)

    fitted = _fitted_probes(runner, plan)
    shown_roles = _choose_roles(fitted, shown_roles, study)
    items = _encode_questions(loaded, plan.protocol, sentences, verbs, shown_roles, asked)
    tables = _read_sentences(loaded, fitted.probes, items, target)
    tables["probes"] = [row for role in shown_roles for row in fitted.quality if row["role"] == role]

    study_layer = study.layer if study is not None and _had_probe(study) else None
    warnings = [*fitted.warnings, *_sentence_warnings(loaded, fitted, items), *_quality_warnings(fitted, shown_roles)]
    if plan.protocol.question and not asked and any(example.question for example in plan.corpus.examples):
        warnings.append(
            f"The probes were fitted with the questions of {plan.corpus.name}, and are now asked in other words, such "
            f"as {items[0].example.question!r}. Pass questions= in the corpus's own wording."
        )
    if study is not None:
        warnings += _study_warnings(study, plan, fitted)

    options = {"text": texts, "verb": verb, "roles": shown_roles, "questions": asked or None, "fold": plan.fold}
    if study is not None and study_layer is not None:
        options["protocol_changes"] = study.settings.get("protocol_changes")
    about_study = None if study is None else _describe_ablation(study)
    return Lens(
        sentences=tuple(_describe_sentence(item) for item in _one_for_each_sentence(items)),
        roles=shown_roles,
        study_layer=study_layer,
        tables={name: tabulate(rows) for name, rows in tables.items() if rows},
        settings={**fitted.settings, **options, "model": runner.identity, "ablation": about_study},
        warnings=caveats(warnings),
    )


# The verb

_AUXILIARIES = frozenset("be do have will would can could may might shall should must".split())
_DETERMINERS = frozenset("the a an my your his its our their every".split())
_PREPOSITIONS = frozenset("by with of in on at for from into".split())


def _lemmas(word: str) -> Mapping[str, Sequence[str]]:
    """An English word's dictionary forms, for each part of speech that it can be."""
    import lemminflect

    return dict(lemminflect.getAllLemmas(word.lower()))


def _candidate_verbs(sentence: str) -> list[Span]:
    """The words that can be a main verb where they stand. There are none unless the sentence looks English."""
    spans = word_spans(sentence)
    words = [sentence[start:end] for start, end in spans]

    # A word of another language can look like an English verb, as the German "den" does.
    plain_words = [word for word in words if word.islower()]
    known = [word for word in plain_words if _lemmas(word) or word in _DETERMINERS | _PREPOSITIONS]
    if 2 * len(known) <= len(plain_words):
        return []

    candidates = []
    awaits_noun = False
    for index, word in enumerate(words):
        lemmas = _lemmas(word)
        following = words[index + 1].lower() if index + 1 < len(words) else ""
        is_name = index > 0 and word.istitle()
        is_subject = "NOUN" in lemmas and following in ("is", "are", "was", "were", "has", "have", "had")
        helps_passive = word.lower() in ("get", "gets", "got") and following.endswith(("ed", "en"))
        can_be_verb = bool(set(lemmas.get("VERB", ())) - _AUXILIARIES) and word.lower() not in _AUXILIARIES
        # After "the old", "nurse" is taken for a noun. "Praised" cannot be one, and so stays a candidate.
        after_determiner = index > 0 and words[index - 1].lower() in _DETERMINERS
        is_noun = after_determiner or is_subject or (awaits_noun and "NOUN" in lemmas)
        if can_be_verb and not (is_name or is_noun or helps_passive):
            candidates.append(spans[index])
        awaits_noun = word.lower() in _DETERMINERS | _PREPOSITIONS or (awaits_noun and "ADJ" in lemmas)
    return candidates


def _only_verb(sentence: str) -> Span:
    candidates = _candidate_verbs(sentence)
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise OptionError(f"No English main verb was found in {sentence!r:.200}. Name the verb with verb=.")
    words = [sentence[start:end] for start, end in candidates]
    raise OptionError(
        f"The verb of {sentence!r:.200} is in doubt: it could be {' or '.join(map(repr, dict.fromkeys(words)))}. "
        f"Name one, as in verb={words[0]!r}."
    )


def _is_span(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(isinstance(edge, Integral) for edge in value)


def _locate_verb(text: str, verb: Any) -> Span:
    """The characters of the verb that the user named, in the cleaned text."""
    sentence = clean_text(text)
    if _is_span(verb):
        start, end = verb
        if not 0 <= start < end <= len(text) or not clean_text(text[start:end]):
            raise OptionError(f"The verb's span {tuple(verb)} holds no word of {text!r:.200}. Count characters from 0.")
        return cast(Span, clean_phrase(text, verb))
    if not isinstance(verb, str):
        raise OptionError(f"A verb is a word of the sentence or a character span, not {verb!r:.60}.")

    spans = find_phrase(sentence, clean_text(verb))
    if not spans:
        raise OptionError(f"The verb {verb!r} is not in {sentence!r:.200}. Write it as it stands in the sentence.")
    if len(spans) > 1:
        places = find_phrase(text, verb) or spans
        raise OptionError(
            f"{verb!r} stands {len(spans)} times in {sentence!r:.200}, at {' and '.join(map(str, places))}. "
            "Give one of these character spans as verb=."
        )
    return spans[0]


def _find_verbs(texts: Sequence[str], verb: Any, *, needed: bool) -> list[Span | None]:
    """Each sentence's verb, as it was named, or else the only word that can be one."""
    is_list = isinstance(verb, list | tuple) and not _is_span(verb)
    named = verb if is_list else [verb] * len(texts)
    if len(named) != len(texts):
        raise OptionError(f"verb= has {len(named)} entries, and text has {len(texts)}. Give one, or one for each.")

    verbs: list[Span | None] = []
    for text, name in zip(texts, named, strict=True):
        if name is not None:
            verbs.append(_locate_verb(text, name))
        else:
            verbs.append(_only_verb(clean_text(text)) if needed else None)
    return verbs


def _needs_verb(protocol: Protocol, target: Removal | None, *, has_questions: bool) -> bool:
    makes_questions = protocol.question and not has_questions
    edits_verb = target is not None and target.positions == "predicate"
    return find_probe(protocol.readout).traits.needs_verb or makes_questions or edits_verb


# An ablation, and the model and the data that it records


def _is_ablation(source: Any) -> bool:
    """Whether the first argument is meant as a result. A training run is a result too, but stands for its model."""
    if isinstance(source, Result):
        return not hasattr(source, "folder")
    if not isinstance(source, str | os.PathLike):
        return False
    if is_folder(source):
        return model_folder(source) is None and result_file(Path(source)).is_file()
    return os.fspath(source).endswith(".json")


def _open_ablation(source: Any) -> "Ablation":
    result = load_result(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(result, Result) or result.kind != "ablation":
        kind = f"a {result.kind} result" if isinstance(result, Result) else f"a {type(result).__name__}"
        raise OptionError(f"A lens shows a model or a result of ablate, not {kind}.")
    return cast("Ablation", result)


def _target_of(study: "Ablation", dictionary: Any) -> Removal:
    """What the study ablated, if that edit can be made in a typed sentence."""
    if study.settings.get("retrain") or study.settings.get("train_embeddings"):
        raise OptionError("This ablation trained models of its own, and does not hold them. Use one that trains none.")
    target = study.target
    if target is None:
        raise OptionError("This result is of a release that did not save its edit. Repeat it with rerun first.")
    if target.positions == "answer":
        raise OptionError(
            "This ablation edited only the answer's tokens, and a typed sentence has no answer marked. "
            "Ablate at other positions=."
        )
    if dictionary is not None:
        target = replace(target, dictionary=dictionary)
    if target.kind == "features" and target.dictionary is None:
        raise OptionError("A saved result does not hold its dictionary. Pass it in Python as dictionary=.")
    return target


def _had_probe(study: "Ablation") -> bool:
    """Whether the study was scored by a probe, and not by the model's own answer."""
    scored = study.settings.get("score_on") or study.settings["data"]
    return not scored.get("stimuli")


def _describe_ablation(study: "Ablation") -> dict[str, Any]:
    """What a lens's settings say of the ablation that it shows."""
    assert study.target is not None
    places, noun = study.target.places, study.verdict.noun
    amount = counted(sum(map(len, places.values())), noun.removesuffix("s"))
    return {"role": study.role, "noun": noun, "amount": amount, "places": places, "method": study.target.method}


def recall_model_source(about: Settings) -> str:
    """A recorded model's folder, or its hub id with its revision."""
    if is_published(about):
        revision = about.get("branch") or about["revision"]  # a branch that has moved since is then reported
        return f"{about['name']}@{revision}"
    if not is_folder(about["name"]):
        raise OptionError(f"{about['name']} was a model in memory, or its folder is gone.")
    return str(about["name"])


def recall_model(about: Settings) -> Model:
    """The model that a result's settings describe, in the same dtype, and on the same device if that is here."""
    device_is_here = about["device"] in ("cpu", choose_device().type)
    device = about["device"] if device_is_here else None
    return load_model(recall_model_source(about), dtype=about["dtype"], device=device)


def recall_corpus(about: Settings) -> Corpus:
    """The corpus that a result's settings describe."""
    corpus = load_data(about["name"], **about.get("reading", {}))
    if corpus.labels == about["labels"]:
        return corpus
    return load_data(about["name"], labels=about["labels"])


def _recall_study_model(study: "Ablation") -> Model:
    about = study.settings["model"]
    cure = "Give the model first, and the result as ablation=."
    if about.get("user_hooks"):
        raise OptionError(f"The ablation's model had your own hooks, which cannot be loaded again. {cure}")
    try:
        return recall_model(about)
    except SrlInterpError as error:
        raise type(error)(f"The ablation's model cannot be found again: {error} {cure}") from error


def _check_same_model(then: Settings, now: Settings) -> None:
    # On another device or in another dtype the fingerprint proves nothing. `_study_warnings` then compares the scores.
    loaded_alike = all(then.get(trait) == now[trait] for trait in ("dtype", "device", "backend", "processing"))
    if loaded_alike and not same_model(then, now):
        raise OptionError(
            f"{now['name']} does not have the weights that the ablation was run with ({then['name']}). "
            "Give that model first, and the result as ablation=."
        )


def _study_corpus(study: "Ablation", option: str, given: Any, protocol: Protocol) -> Corpus | None:
    """The corpus that the study had as `data` or `score_on`: found again, or given and then checked to be the same."""
    about = study.settings.get(option)
    if not about:
        refuse_options(f"an ablation that had no {option}=", **{option: given})
        return None

    if given is None:
        try:
            corpus = recall_corpus(about)
        except SrlInterpError as error:
            raise DataError(
                f"The ablation's {option}, {about['name']}, was in memory or has moved. Pass it as {option}=."
            ) from error
    elif isinstance(given, str | os.PathLike) and os.path.exists(given):  # a file that has moved is read as before
        corpus = load_data(given, **about.get("reading", {}))
    else:
        corpus = resolve_corpus(given, protocol)

    if corpus.hash != about["hash"]:
        raise DataError(
            f"{corpus.name} does not hold the questions that the ablation had as {option}=, so its probe would be "
            f"another. Pass the same corpus as {option}=, or run the ablation again."
        )
    return corpus


def _typical_round(study: "Ablation") -> Mapping[Any, Any]:
    """The seed and the fold of the fit that the result stands for.

    Of several, it is one that read the result's layer, and whose units are most like the result's.
    """
    only_round = {"seed": study.settings["seed"], "fold": 0}
    if "folds" not in study.tables:
        return only_round
    agreed = {f"{block}.{unit}" for block, units in study.places.items() for unit in units}

    def likeness(row: Mapping[Any, Any]) -> tuple[bool, float]:
        units = set(row["units"].split())
        return row["layer"] == study.layer, len(units & agreed) / len(units | agreed)

    return only_round | max(study.to_frame("folds").to_dict("records"), key=likeness)


def _study_warnings(study: "Ablation", plan: "_Plan", fitted: "_Fitted") -> Iterator[str]:
    """How the lens differs from the study."""
    if not _had_probe(study):
        yield (
            f"The ablation was judged by the model's own answer. These probes are fitted on {plan.corpus.name} for the "
            "lens, so what they lose is no part of its verdict."
        )
        if study.settings.get("chat"):
            yield "The ablation ran in a chat template, and the lens reads the sentence without one."
        return

    seeds = study.settings.get("seeds", 1)
    if plan.folds or seeds > 1:
        fit = f"fold {plan.fold} under seed {plan.seed}" if plan.folds else f"seed {plan.seed}"
        yield (
            f"The ablation fitted {(plan.folds or 1) * seeds} probes, one for each fold and seed. The lens has that of "
            f"{fit}, and ablates the result's target, which can differ from what was selected with that probe."
        )
    if "examples" in study.tables and seeds == 1:  # with several seeds, the examples hold means over them
        examples = study.tables["examples"]
        now = dict(zip(fitted.scored_ids, fitted.log_probs[study.layer], strict=True))
        then = zip(examples["id"], examples["baseline_log_prob"], strict=True)
        gaps = [abs(now[name] - log_prob) for name, log_prob in then if name in now]
        if gaps and np.mean(gaps) > SAME_PROBE:
            yield (
                f"The probe at layer {study.layer} is not the study's own: on the study's questions, its "
                f"log-probabilities differ by {np.mean(gaps):.2f} nats on average. Another release, device or dtype "
                "can cause that. Repeat the study with rerun, and use the new result."
            )


# The probes


@dataclass(frozen=True)
class _Plan:
    """All that decides the probes, beside the model.

    Attributes:
        folds: For a study in folds, their number, and `fold` the one that is held out.
        seen: The marks of the sentences that chose a study's given target, which it did not score.
    """

    corpus: Corpus
    score_on: Corpus | None
    protocol: Protocol
    limit: int | None
    seed: int
    split: str = "dev"
    folds: int | None = None
    fold: int | None = None
    seen: str = ""

    def key(self) -> list[Any]:
        corpora = [corpus and corpus.describe() for corpus in (self.corpus, self.score_on)]
        return [corpora, self.protocol.to_dict(), self.limit, self.seed, self.split, self.folds, self.fold, self.seen]

    def open(self, runner: Runner) -> ProbeScorer:
        """The scorer that fits the probes, with the questions that they are fitted and judged on."""
        questions = open_questions(
            runner.model,
            self.protocol,
            self.corpus,
            split=self.split,
            score_on=self.score_on,
            limit=self.limit,
            seed=self.seed,
            was_seen=among_marks(self.seen) if self.seen else None,
        )
        whole = ProbeScorer(runner, self.protocol, questions)
        if self.folds is None or self.fold is None:
            return whole
        scorer, _ = fold_scorers(whole, self.folds)[self.fold]
        return cast(ProbeScorer, scorer)


def _plan_probes(
    study: "Ablation | None", *, data: Any, score_on: Any, protocol: Preset, limit: int | None, seed: int
) -> _Plan:
    """The probes that the options ask for, or those of a study that had any."""
    chosen = Protocol.named(protocol)
    if study is None or not _had_probe(study):
        scored_corpus = None if score_on is None else resolve_corpus(score_on, chosen)
        return _Plan(resolve_corpus(data, chosen), scored_corpus, chosen, limit, seed)

    settings = study.settings
    recorded = Protocol.named(settings["protocol"])
    typical = _typical_round(study)
    refuse_options(
        "the lens of an ablation, which keeps the study's own",
        protocol=chosen not in (Protocol(), recorded),
        limit=limit not in (None, settings["limit"]),
        seed=seed not in (DEFAULT_SEED, settings["seed"], typical["seed"]),
    )
    is_default_data = isinstance(data, str) and data == "auto"
    corpus = _study_corpus(study, "data", None if is_default_data else data, recorded)
    assert corpus is not None and study.target is not None

    folds = settings.get("folds")
    split = "dev" if settings["split"] == ALL and not folds else settings["split"]
    left_out_seen = target_was_given(settings) and recorded.select_on == "train" and split != "train"
    return _Plan(
        corpus=corpus,
        score_on=_study_corpus(study, "score_on", score_on, recorded),
        protocol=recorded,
        limit=settings["limit"],
        seed=typical["seed"],
        split=split,
        folds=folds,
        fold=typical["fold"] if folds else None,
        seen=study.target.chosen_on if left_out_seen else "",
    )


@dataclass(frozen=True)
class _Fitted:
    """A probe for each layer, with what is known of them. It holds no model, so that keeping it costs little.

    Attributes:
        roles: The roles that the probes can answer, the commonest first.
        quality: A row for each role and layer, with the held-out score.
        log_probs: Layer → the log-probability of the answer to each of the held-out questions in `scored_ids`.
        trained_on: The keys of the sentences that the probes were fitted on.
    """

    probes: Mapping[int, SpanProbe]
    roles: Sequence[str]
    rivals: Mapping[str, str | None]
    quality: Rows
    scored_ids: Sequence[str]
    log_probs: Mapping[int, Float[np.ndarray, " question"]]
    trained_on: frozenset[str]
    settings: Settings
    warnings: Sequence[str]


_RECENT: dict[str, _Fitted] = {}


def _fitted_probes(runner: Runner, plan: _Plan) -> _Fitted:
    """The plan's probes: from memory, from the cache, or newly fitted."""
    if runner.cache.folder is None:
        return _fit(runner, plan)

    # The fingerprint leaves out the tokenizer, so some tokenised questions stand for that.
    some_questions, _ = encode(runner.model, plan.corpus.examples[:50], question=False)
    key = digest(runner.key(some_questions), plan.key(), str(runner.cache.folder), str(runner.model.device))
    _RECENT[key] = _RECENT.pop(key) if key in _RECENT else _fit(runner, plan)  # the latest goes last
    if len(_RECENT) > KEPT_IN_MEMORY:
        del _RECENT[next(iter(_RECENT))]
    return _RECENT[key]


def _fit(runner: Runner, plan: _Plan) -> _Fitted:
    scorer = plan.open(runner)
    questions = scorer.items
    if not issubclass(scorer.kind, SpanProbe):
        raise OptionError(f"A lens shows phrases, and the probe {scorer.name!r} does not answer with one.")
    top = runner.model.n_layers
    layers = [top] if scorer.kind.traits.trained else list(range(top + 1))
    scorable = [question for question in questions.scorable if questions.can_score(question)]
    scored = questions.pick(scorable, min(plan.limit or HELD_OUT_SAMPLE, HELD_OUT_SAMPLE), "scored", MIN_ITEMS)
    if not scored:
        raise DataError(f"No held-out question of {questions.name} has a role that can be fitted. Add questions.")

    with one_bar():
        step("Fitting a probe at each layer", 0.85)
        probes = scorer.fit_layers(layers, as_alone=True)
        step("Judging the probes", 0.15)
        scores = _held_out_scores(scorer, probes, scored)

    roles = [role for role in plan.corpus.roles if role in questions.fitted_roles]
    return _Fitted(
        probes=cast(dict[int, SpanProbe], probes),
        roles=roles,
        rivals={role: questions.rival_of(role) for role in roles},
        quality=list(_quality_rows(scorer, scored, layers, scores)),
        scored_ids=[question.example.id for question in scored],
        log_probs=dict(zip(layers, scores["log_prob"], strict=True)),
        trained_on=frozenset(text_key(question.sentence) for question in questions.fitted),
        settings=Study(scorer, scorer).settings(),
        warnings=questions.warnings(),
    )


def _held_out_scores(scorer: ProbeScorer, probes: Mapping[int, Probe], scored: Sequence[Question]) -> Arrays:
    """For each layer and question, "f1" and "log_prob"; and for each rule that uses no model, its F1 in "floors"."""
    train = scorer.items.train

    def compute() -> Arrays:
        by_layer = scorer.score_layers(scored, probes).values()
        arrays = {name: np.array([scores[name].mean(0) for scores in by_layer]) for name in ("f1", "log_prob")}
        floors = next(iter(probes.values())).floors(train, scored)
        return arrays | {"floors": np.array(list(floors.values()))}

    probe_keys = {layer: probe.key() for layer, probe in probes.items()}
    key = scorer.runner.key(scored, probe_keys, hash_items(train), scorer.protocol.metric)
    return scorer.runner.cache.fetch("lens", key, compute)


def _quality_rows(
    scorer: ProbeScorer, scored: Sequence[Question], layers: Sequence[int], scores: Arrays
) -> Iterator[dict[str, Any]]:
    bootstrap = bootstrap_of(scored, scorer.seed)
    for role in dict.fromkeys(question.role for question in scored):
        among = role_mask(scored, role)
        floor = scores["floors"][:, among].mean(1).max()
        for layer, f1 in zip(layers, scores["f1"], strict=True):
            low, high = scorer.shown.within(bootstrap.interval(f1, among))
            row = {"layer": layer, "role": role, "n": among.sum(), "f1": f1[among].mean()}
            yield row | {"low": low, "high": high, "floor": floor}


def _quality_warnings(fitted: _Fitted, roles: Sequence[str]) -> Iterator[str]:
    for role in roles:
        rows = [row for row in fitted.quality if row["role"] == role]
        if not rows or rows[0]["n"] < MIN_ITEMS:
            yield f"Fewer than {MIN_ITEMS} {role} questions were held out, too few to say how good its probes are."
        elif not any(row["low"] > row["floor"] for row in rows):
            yield f"For the {role}, no layer's probe clearly beats the no-model baseline of {rows[0]['floor']:.0f} F1."


# The roles and their questions


def _find_roles(corpus: Corpus, roles: Sequence[str] | None) -> tuple[str, ...]:
    """The corpus's names for the roles that the user gave. It is empty if they gave none."""
    if roles is None:
        return ()
    names = [roles] if isinstance(roles, str) else roles
    if not names:
        raise OptionError("roles= is empty. Name at least one role, or leave it out.")
    return tuple(dict.fromkeys(corpus.find_role(name) for name in names))


def _choose_roles(fitted: _Fitted, given: tuple[str, ...], study: "Ablation | None") -> tuple[str, ...]:
    """The given roles; or the study's role and its rival; or the Agent and the Theme; or the two commonest."""
    for role in given:
        if role not in fitted.roles:
            raise DataError(f"The role {role} has fewer than {MIN_ITEMS} training questions, too few for a probe.")
    if given:
        return given

    usual = [role for role in USUAL_ROLES if role in fitted.roles]
    if study is not None and study.role in fitted.roles:
        partners = [fitted.rivals[study.role], *usual, *fitted.roles]
        others = [role for role in partners if role and role != study.role and role in fitted.roles]
        return (study.role, *others[:1])
    return tuple(dict.fromkeys([*usual, *fitted.roles]))[:2]


def _check_questions(plan: _Plan, questions: Mapping[str, str] | None) -> dict[str, str]:
    """The user's question for each role, by the corpus's name for it."""
    if not plan.protocol.question:
        refuse_options("a protocol that reads the sentence without a question", questions=questions)
    if questions is None:
        return {}
    if not isinstance(questions, Mapping) or not all(isinstance(one, str) and one for one in questions.values()):
        raise OptionError("questions= maps each role to its question, as in {'Agent': 'Who warned someone?'}.")
    return {plan.corpus.find_role(role): clean_text(question) for role, question in questions.items()}


def _encode_questions(
    model: Model,
    protocol: Protocol,
    sentences: Sequence[str],
    verbs: Sequence[Span | None],
    roles: Sequence[str],
    asked: Mapping[str, str],
) -> list[Question]:
    """A question for each sentence and role, in the form that the probes were fitted on."""
    if missing := [role for role in roles if asked and role not in asked]:
        raise OptionError(f"questions= has none for {', '.join(missing)}. Add one for each role, or name fewer roles=.")

    items = []
    for number, (sentence, verb) in enumerate(zip(sentences, verbs, strict=True)):
        predicate = None if verb is None else sentence[slice(*verb)]
        bare = replace(unlabelled_example(sentence, number), predicate=predicate, predicate_span=verb)
        for role in roles:
            example = replace(bare, role=role, question=asked.get(role, ""))
            items.append(encode_typed(model, example, question=protocol.question))
    return items


def _one_for_each_sentence(items: Sequence[Question]) -> list[Question]:
    """The questions about the first role."""
    return [item for item in items if item.role == items[0].role]


def _sentence_warnings(model: Model, fitted: _Fitted, items: Sequence[Question]) -> Iterator[str]:
    for item in _one_for_each_sentence(items):
        if text_key(item.sentence) in fitted.trained_on:
            yield f"The probes were fitted on {item.sentence!r}, so they may know its answers by heart."
        if has_unknown_word(model, item):
            yield f"The tokenizer reads part of {item.sentence!r} as an unknown token."


# Reading the sentences

EdgeLogProbs = Float[np.ndarray, "seed token 2"]
"""Each token's log-probability of being the phrase's start, and its end."""


def _read_sentences(
    model: Model, probes: Mapping[int, SpanProbe], items: Sequence[Question], target: Removal | None
) -> dict[str, Rows]:
    """The tables of a lens, but for that of the probes."""
    conditions = {"": _edge_log_probs(model, probes, items, None)}
    if target is not None:
        conditions["ablated_"] = _edge_log_probs(model, probes, items, target)

    phrases, tokens = [], []
    for item in items:
        words = _word_of_each_token(item)
        for layer in probes:
            place = {"sentence_id": int(item.example.sentence_id), "layer": layer, "role": item.role}
            phrase_row = _sentence_columns(item) | {"verb": item.example.predicate} | place
            if item.example.question:
                phrase_row["question"] = item.example.question
            token_rows = [
                place | _token_columns(item, position) | {"word": word} for position, word in enumerate(words)
            ]

            for prefix, log_probs in conditions.items():
                own = log_probs[item, layer]
                phrase_row |= {prefix + name: value for name, value in _best_phrase(item, own).items()}
                for row, (start, end) in zip(token_rows, np.exp(own.mean(0)), strict=True):
                    row |= {f"{prefix}start_probability": start, f"{prefix}end_probability": end}
            phrases.append(phrase_row)
            tokens += token_rows

    phrases.sort(key=lambda row: (row["sentence_id"], row["layer"]))
    tables = {"main": phrases, "tokens": tokens}
    if target is not None:
        tables["activations"] = list(_activation_rows(model, _one_for_each_sentence(items), target))
        if target.kind == "heads":
            tables["attention"] = list(_attention_rows(model, _one_for_each_sentence(items), target))
    return tables


def _edge_log_probs(
    model: Model, probes: Mapping[int, SpanProbe], items: Sequence[Question], target: Removal | None
) -> dict[tuple[Question, int], EdgeLogProbs]:
    """What each layer's probe makes of each question, in the intact model or with a target ablated."""

    def read(batch: Batch) -> np.ndarray:
        hooks = []
        if target is not None:
            hooks = ablate_target(model, target, where=batch.positions(target.positions), tokens=batch.tokens)
        states = read_layers(model, batch, list(probes), hooks)
        by_layer = [probe.log_probs(states[layer], batch) for layer, probe in probes.items()]
        return torch.stack(by_layer).cpu().double().numpy()

    found = {}
    for rows, by_layer in map_batches(model, items, read, "Reading the sentences"):
        for layer, log_probs in zip(probes, by_layer, strict=True):
            for index, row in enumerate(rows):
                item = items[row]
                found[item, layer] = log_probs[:, index, item.start : item.start + item.size]
    return found


def _best_phrase(item: Question, log_probs: EdgeLogProbs) -> dict[str, Any]:
    """As in a study's examples, the phrase is the first seed's, and its log-probability is the mean over seeds."""
    first, last = best_spans(torch.from_numpy(log_probs[0])).tolist()
    log_prob = (log_probs[:, first, 0] + log_probs[:, last, 1]).mean()
    phrase = whole_words(item.sentence, item.characters(first, last))
    return {"phrase": phrase, "probability": np.exp(log_prob), "first": first, "last": last}


def _word_of_each_token(item: Question) -> list[int]:
    """The number of each token's word. Punctuation counts as a word of its own."""
    spans = word_spans(item.sentence)
    numbers: list[int] = []
    for start in item.offsets[:, 0].tolist():
        if not numbers:
            numbers.append(0)
            continue
        start_before, end_before = item.offsets[len(numbers) - 1].tolist()
        continues_word = any(first < end_before and start < last and first <= start for first, last in spans)
        shares_character = start < end_before or start_before == end_before  # the latter token is a bare space
        numbers.append(numbers[-1] if continues_word or shares_character else numbers[-1] + 1)
    return numbers


def _describe_sentence(item: Question) -> TypedSentence:
    word_of_token = np.array(_word_of_each_token(item))
    words = []
    for number in range(word_of_token[-1] + 1):
        tokens = np.flatnonzero(word_of_token == number)
        start, end = item.characters(tokens[0], tokens[-1])
        words.append(item.sentence[start:end].strip())
    verb_words = () if item.verb is None else range(word_of_token[item.verb[0]], word_of_token[item.verb[1]] + 1)
    return TypedSentence(text=item.sentence, words=tuple(words), verb_words=tuple(verb_words))


def _sentence_columns(item: Question) -> dict[str, Any]:
    return {"sentence_id": int(item.example.sentence_id), "sentence": item.sentence}


def _token_columns(item: Question, position: int) -> dict[str, Any]:
    start, end = item.characters(position, position)
    return {"position": position, "token": item.sentence[start:end]}


def _by_unit_and_token(
    model: Model, item: Question, target: Removal, *, patterns: bool
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """For each unit and token of the intact model, the columns that name them, and the unit's values there."""
    by_block = read_site(model, [item], reading_of_target(model, target, patterns=patterns), "tokens")
    for block, values in by_block.items():
        by_unit = values.reshape(item.size, len(target.places[block]), -1).swapaxes(0, 1)
        for number, by_token in zip(target.places[block], by_unit, strict=True):
            unit = {"unit": f"{block}.{number}", "block": block, "number": number}
            for position, own in enumerate(by_token):
                yield _sentence_columns(item) | unit | _token_columns(item, position), own


def _activation_rows(model: Model, items: Sequence[Question], target: Removal) -> Iterator[dict[str, Any]]:
    """A head has many coordinates, so its value is their norm."""
    for item in items:
        for row, values in _by_unit_and_token(model, item, target, patterns=False):
            yield row | {"value": np.linalg.norm(values) if target.kind == "heads" else values[0]}


def _attention_rows(model: Model, items: Sequence[Question], target: Removal) -> Iterator[dict[str, Any]]:
    """The tokens outside the sentence, such as the one that opens the input, count together as the position -1."""
    for item in items:
        for row, pattern in _by_unit_and_token(model, item, target, patterns=True):
            inside = pattern[item.start : item.start + item.size]
            yield row | {"key_position": -1, "key_token": "", "attention": max(0.0, 1 - inside.sum())}
            for position, weight in enumerate(inside):
                key = _token_columns(item, position)
                yield row | {"key_position": position, "key_token": key["token"], "attention": weight}
