"""Opening a study: from a verb's arguments to its scorers and its target, and at the end to its settings.

A study selects its target with one scorer and scores it with one. They are the same unless `score_on` is stimuli.
Every option is used or refused here, before anything costly has happened.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, get_args

from srl_interp.arguments import CacheOption, Preset
from srl_interp.data.catalogue import SOURCES
from srl_interp.data.corpus import Corpus, find_split
from srl_interp.data.splits import ALL, among_marks, link_units, sentence_marks, texts_of, units_of
from srl_interp.data.stimuli.events import Events
from srl_interp.data.stimuli.loading import load_either
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.data.stimuli.sentences import Stimuli
from srl_interp.data.tables import column_key
from srl_interp.engine.cache import Cache
from srl_interp.engine.edits import Edit
from srl_interp.engine.runner import Runner
from srl_interp.errors import OptionError, caveats, check_choice, check_count
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model, processing_warnings
from srl_interp.probes.spans import has_own_head
from srl_interp.protocol import PRESETS, Protocol, Selection, TargetName, with_defaults
from srl_interp.results.base import Removal, Result
from srl_interp.results.provenance import describe_protocol, other_model_warning, same_model, versions
from srl_interp.scoring.answers import AnswerScorer, open_choices
from srl_interp.scoring.edits import check_neurons, check_units
from srl_interp.scoring.probe import ProbeScorer, with_own_head
from srl_interp.scoring.questions import open_questions, resolve_corpus
from srl_interp.scoring.scorer import Scorer
from srl_interp.stats.verdicts import FEW_ITEMS, MIN_ITEMS
from srl_interp.targets.base import Target
from srl_interp.targets.features import Features, FeatureTarget, PlacedDictionary, given_features
from srl_interp.targets.neurons import HeadTarget, NeuronTarget
from srl_interp.targets.subspaces import DirectionTarget, SubspaceTarget
from srl_interp.targets.units import UnitTarget

EVERY_ROLE = "stimuli"
"""What the items of stimuli have for a role, in a study that is about no single one."""
USUAL_FOLDS = 5
SELECTED_ON_SCORED = "Neurons were chosen on the scored split, as in the paper. That can inflate their effect."
_SELECTIONS = {"neurons": get_args(Selection), "heads": ("attribution",), "features": ("contrast", "attribution")}
"""The ways in which each kind of unit can be selected. The first stands in for a default that does not apply."""


def refuse_options(study: str, **options: object) -> None:
    """Raise an error for the first of these options that was given. `study` says what is being run."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise OptionError(f"{name}= does not apply to {study}. Leave it out.")


@dataclass(frozen=True)
class TargetRequest:
    """The options of a verb that say what to edit, as the caller gave them.

    Attributes:
        usual_selection: How units are selected unless `select` says, if that is not up to the protocol.
    """

    target: Any = "neurons"
    select: str | None = None
    count: int | None = None
    neurons: Any = None
    heads: Any = None
    erase_at: int | None = None
    usual_selection: str | None = None

    def saved_target(self) -> Removal | None:
        """The target of an earlier result, if one was given."""
        if isinstance(self.target, Result):
            saved = getattr(self.target, "target", None)
            if not isinstance(saved, Removal):
                raise OptionError("That result holds no target. Pass one of ablate, or of patch with a target.")
            return saved
        return self.target if isinstance(self.target, Removal) else None

    def origin(self) -> tuple[Mapping[str, Any] | None, str]:
        """The model in which a given target was selected, if that is known, and marks of the sentences it saw."""
        given = self.neurons if isinstance(self.target, str) else self.target
        if isinstance(given, Features):
            given = given.features
        given = getattr(given, "target", None) or given
        if isinstance(given, Removal):
            return given.model, given.chosen_on
        if isinstance(given, Result):
            return given.settings.get("model"), getattr(given, "chosen_on", "")
        return None, ""


def _from_saved(model: Model, saved: Removal) -> Target:
    if saved.kind == "neurons":
        return NeuronTarget(chosen=check_neurons(saved.places, model))
    if saved.kind == "heads":
        return HeadTarget(chosen=check_units(saved.places, "head", model.n_layers, model.n_heads))
    if saved.kind == "features":
        if saved.dictionary is None:
            raise OptionError(
                "A saved result does not hold its dictionary. Pass Features(dictionary, ..., features=target)."
            )
        site: Any = saved.site
        source = Features(saved.dictionary, site=site, block=next(iter(saved.places)), features=saved)
        return FeatureTarget(placed=PlacedDictionary(source), chosen=given_features(source))

    for eraser in saved.erasers.values():
        if eraser.shape[1] != model.d_model:
            raise OptionError(f"The subspace has width {eraser.shape[1]}, and this model {model.d_model}.")
    if saved.directions:
        orientations = dict.fromkeys(saved.directions, saved.orientation)
        return DirectionTarget(erasers=saved.erasers, directions=saved.directions, orientations=orientations)
    return SubspaceTarget(erasers=saved.erasers)


def _to_select(target: UnitTarget, request: TargetRequest, usual_selection: str) -> UnitTarget:
    """A target of units that is still to be selected, by the options `select` and `count`."""
    ways = _SELECTIONS[target.noun]
    selection = request.select or (usual_selection if usual_selection in ways else ways[0])
    check_choice(f"way to select {target.noun}", selection, ways)
    if request.count is not None and selection == "pca":
        raise OptionError("count= does not apply to select='pca', which decides its own number.")
    count = None if request.count is None else check_count("count", request.count)
    return replace(target, selection=selection, count=count, pools_inputs=selection != "attribution")


def choose_target(
    request: TargetRequest, model: Model, role: str, data: Corpus | Stimuli, protocol: Protocol
) -> Target:
    """The target that a verb's options ask for. Those that do not apply to it are refused."""
    asked, neurons, heads, erase_at = request.target, request.neurons, request.heads, request.erase_at
    target: Target
    if saved := request.saved_target():
        target = _from_saved(model, saved)
    elif isinstance(asked, Target):
        target = asked
    elif isinstance(asked, Features):
        target = FeatureTarget(placed=PlacedDictionary(asked), chosen=given_features(asked))
    else:
        check_choice("target", asked, get_args(TargetName))
        if asked == "subspace":
            layer = None if erase_at is None else check_count("erase_at", erase_at, 0)
            target = DirectionTarget(layer=layer) if isinstance(data, Prompts) else SubspaceTarget(layer=layer)
            erase_at = None
        elif asked == "heads" or (heads is not None and neurons is None):
            chosen = {} if heads is None else check_units(heads, "head", model.n_layers, model.n_heads)
            target, heads = HeadTarget(chosen=chosen), None
        else:
            if isinstance(neurons, Result) and neurons.kind == "neuron-map":  # it has a set for each role
                neurons = getattr(neurons, "neurons", {}).get(role, {})
            chosen = {} if neurons is None else check_neurons(neurons, model)
            target, neurons = NeuronTarget(chosen=chosen), None

    study = f"a study of given {target.noun}" if target.places() else f"a study of {target.noun}"
    refuse_options(study, neurons=neurons, heads=heads, erase_at=erase_at)
    if isinstance(target, HeadTarget):
        model.family.require("components")
    if isinstance(target, UnitTarget) and not target.places() and target is not asked:
        by_protocol = protocol.conventions.selection if isinstance(data, Corpus) else "attribution"
        return _to_select(target, request, request.usual_selection or by_protocol)
    refuse_options(study, select=request.select, count=request.count)
    return target


def describe_target(target: Target) -> dict[str, Any]:
    """What a result's settings say of the target as it was asked for."""
    if isinstance(target, SubspaceTarget):
        return {"target": "subspace", "select": None, "erase_at": target.layer}
    if not isinstance(target, UnitTarget):
        return {"target": target.noun, "select": None}
    about = {"target": target.noun, "select": None if target.chosen else target.selection, "count": target.count}
    return about if isinstance(target, FeatureTarget) else about | {target.noun: target.chosen or None}


def describe_scorer(scorer: Scorer) -> dict[str, Any]:
    """What a result's settings say of the scorer, under the key "readout"."""
    return {"name": scorer.name, "shown": asdict(scorer.shown), "judged": asdict(scorer.judged)}


def resolve_data(data: Any, protocol: Protocol) -> Any:
    """The `Corpus` or the `Stimuli` that `data` stands for."""
    if isinstance(data, str) and data in ("auto", *SOURCES):
        return resolve_corpus(data, protocol)
    return load_either(data)


def _find_role(data: Corpus | Stimuli, role: str | None) -> str:
    """The data's name for the role. By default that is the Agent, or of events the first of their two roles."""
    if isinstance(data, Corpus):
        return data.find_role("Agent" if role is None else role)
    return data.find_role(role)


@dataclass(frozen=True)
class Study:
    """A role, the scorer with which a target is selected for it, and the scorer with which that is scored.

    Attributes:
        target: The target as it was asked for, if the study has one. It may still have to be selected.
        origin: The model in which a given target was selected, and `chosen_on` marks the sentences that chose it.
        usual_method: Its default method of ablation, if that is not the preset's.
        folds: The number of folds, if it is cross-validated. Its scorer then has all the items.
        seeds: Under how many seeds it fits and selects.
        open_scorers: Gives the selector and the scorer that it would have under another seed.
    """

    selector: Scorer
    scorer: Scorer
    role: str = ""
    target: Target | None = None
    origin: Mapping[str, Any] | None = None
    chosen_on: str = ""
    usual_method: str | None = None
    folds: int | None = None
    seeds: int = 1
    open_scorers: Callable[[int], tuple[Scorer, Scorer]] | None = None

    @property
    def wanted(self) -> Target:
        """`target`, in a study that has one."""
        assert self.target is not None
        return self.target

    @property
    def target_was_given(self) -> bool:
        return bool(self.target and self.target.places())

    def under_seed(self, seed: int) -> Self:
        """The same study with another seed."""
        if seed == self.scorer.seed or self.open_scorers is None:
            return self
        selector, scorer = self.open_scorers(seed)
        return replace(self, selector=selector, scorer=scorer)

    def edits(self, targets: Sequence[Target], positions: str | None = None) -> list[Edit]:
        """Each target's edit, with the selector's means, at these positions or else at the protocol's."""
        return [target.edit(self.selector, positions or self.scorer.protocol.positions) for target in targets]

    def with_origin(self, saved: Removal, seen: Iterable[str] | None = None) -> Removal:
        """A target's saved form, with the model and the sentences that chose it: `seen`, or else the selector's."""
        if self.target_was_given:
            marks = self.chosen_on
        else:
            marks = sentence_marks(self.selector.items.seen_sentences() if seen is None else seen)
        model = self.origin or saved.model
        return replace(saved, chosen_on=marks, model={key: model[key] for key in saved.model})

    def settings(self, **options: Any) -> dict[str, Any]:
        """The `settings` of its result, with the verb's own options."""
        scorer, about = self.scorer, self.selector.items.describe()
        if self.selector is not scorer:
            scored = scorer.items.describe()
            about |= {"score_on": scored["data"], "split": scored["split"], "skipped": scored["skipped"]}
        about["readout"] = describe_scorer(scorer)
        if self.folds:
            about["folds"] = self.folds
        if self.seeds > 1:
            about["seeds"] = self.seeds
        if scorer.model.chat:
            about["chat"] = True
        protocol = describe_protocol(scorer.protocol, self.usual_method)
        return {"model": scorer.runner.identity, **about, **protocol, **options, "versions": versions()}

    def warnings(self, found: Iterable[str] = (), *, selected: bool = False) -> tuple[str, ...]:
        """The `warnings` of its result, after those that the verb `found`. Each is also raised as a Python warning.

        Args:
            selected: Whether the verb selected a target.
        """
        warnings = [*found, *self.selector.items.warnings(), *self.scorer.items.warnings()]
        if self.scorer.items.limit and any(warning.startswith("Too few") for warning in warnings):
            items = self.scorer.items
            warnings.append(f"limit={items.limit} counts {items.noun}, and may be why so few were scored. Raise it.")
        warnings += processing_warnings(self.scorer.model)
        if selected and self.selector.protocol.select_on == "scored":
            warnings.append(SELECTED_ON_SCORED)
        if self.origin and not same_model(self.origin, self.scorer.runner.identity):
            warnings.append(other_model_warning(self.origin))
        return caveats(warnings)


def open_study(
    model: Any,
    role: str | None,
    *,
    data: Any,
    protocol: Preset,
    target: TargetRequest | None = None,
    method: str | None = None,
    layer: int | str | None = None,
    positions: str | None = None,
    controls: int | None = None,
    split: str = "dev",
    score_on: Any = None,
    folds: int | None = None,
    seeds: int = 1,
    chat: bool = False,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
    tokenizer: Any = None,
    every_role: bool = False,
    selects: bool = False,
    may_fold: bool = True,
    own_head: bool = True,
) -> Study:
    """Resolve the model, the data and the target. Most arguments are those of `ablate`.

    Args:
        every_role: Whether the verb studies every role, so that `role` does not count.
        selects: For a study without a target, whether it chooses anything, so that it needs a training split.
        may_fold: Whether data that are too small to be split are cross-validated.
        own_head: Whether a fine-tuned model is read by its own head.
    """
    if target and (saved := target.saved_target()):  # a result's target brings its way of being ablated
        protocol = Protocol.named(protocol, method=saved.method, positions=saved.positions)
    protocol = Protocol.named(protocol, method=method, layer=layer, positions=positions, controls=controls)

    data = resolve_data(data, protocol)
    score_on = None if score_on is None else resolve_data(score_on, protocol)
    role = EVERY_ROLE if every_role else _find_role(data, role)
    if isinstance(score_on, Events) and not every_role:
        score_on.find_role(role)  # refuses a role that the events do not ask for
    split = check_splitting(data, score_on, split, folds)
    check_count("seeds", seeds)
    if not isinstance(data, Corpus):
        refuse_options("stimuli, which the model's own answer scores", layer=layer)
    elif not isinstance(score_on, Stimuli):
        refuse_options("a study of questions", chat=chat)

    loaded, wanted = load_model(model, tokenizer=tokenizer), None
    if target is not None:
        wanted = choose_target(target, loaded, role, data, protocol)
        selects = not wanted.places()
    if isinstance(wanted, SubspaceTarget):
        refuse_options("a subspace, which is held at its mean", method=method)
    if isinstance(wanted, FeatureTarget):
        loaded = wanted.placed.prepare(loaded)
    runner = Runner(loaded.in_chat() if chat else loaded, Cache.open(cache))

    # Word detectors would pass for the role only among neurons and features that are found through a probe.
    usual_method = None
    suits_word_mean = isinstance(data, Corpus) and isinstance(wanted, NeuronTarget | FeatureTarget)
    if PRESETS[protocol.name]["method"] == "word-mean" and not suits_word_mean:
        usual_method = "mean"
        protocol = with_defaults(protocol, method=usual_method)

    if seeds > 1 and not selects and isinstance(data if score_on is None else score_on, Stimuli):
        refuse_options("a given target on stimuli, where nothing is fitted or selected", seeds=seeds)
    fits_or_selects = selects or isinstance(data, Corpus)
    may_fold = may_fold and fits_or_selects and not has_own_head(loaded)  # that may have seen the training split
    if may_fold and split == "dev" and score_on is None and needs_folds(data, role):
        folds, split = USUAL_FOLDS, ALL

    origin, marks = target.origin() if target else (None, "")

    def open_scorers(seed: int) -> tuple[Scorer, Scorer]:
        opener = _ScorerOpener(runner, protocol, role, limit=limit, seed=seed, own_head=own_head)
        if isinstance(score_on, Stimuli):
            selector = opener.open(data, "dev", use="select" if selects else "score")
            seen = marks or (sentence_marks(selector.items.seen_sentences()) if selects else "")
            return selector, opener.open(score_on, split, use="score", seen=seen)
        use = "select and score" if selects else "score"
        scorer = opener.open(data, split, use=use, score_on=score_on, seen=marks)
        return scorer, scorer

    selector, scorer = open_scorers(seed)
    return Study(
        selector,
        scorer,
        role=role,
        target=wanted,
        origin=origin,
        chosen_on=marks,
        usual_method=usual_method,
        folds=folds,
        seeds=seeds,
        open_scorers=open_scorers,
    )


def needs_folds(data: Corpus | Stimuli, role: str = EVERY_ROLE) -> bool:
    """Whether data came without splits, and our own split would leave too few items to score.

    A corpus's dev split is a tenth of it, so folds are worth it as soon as that is few. Stimuli are split in half, and
    are cross-validated only if a half gives no verdict.
    """
    if isinstance(data, Corpus):
        if data.split_given or data.published:
            return False
        in_dev, in_all = ([one for one in part if role in (one.role, EVERY_ROLE)] for part in (data.dev, data.examples))
        return len(set(units_of(in_dev))) < FEW_ITEMS and len(set(units_of(in_all))) >= USUAL_FOLDS

    rows: Sequence[Any] = data.rows
    if any(column_key(name) == "split" and value for row in rows for name, value in row.extra.items()):
        return False
    units = len(set(link_units((row.item, texts_of(row)) for row in rows)))
    return units >= USUAL_FOLDS and round(units / 2) < MIN_ITEMS


def check_splitting(data: Any, score_on: Any, split: str, folds: int | None) -> str:
    """The scored split, which is "all" in folds, once it is clear that these options go together."""
    if isinstance(data, Stimuli) and isinstance(score_on, Corpus):
        raise OptionError("A target from stimuli cannot be scored on a corpus in the same call. Pass it as target=.")
    split = find_split(split)
    if folds is None:
        return split
    check_count("folds", folds, 2)
    if score_on is not None:
        raise OptionError("folds= fits and scores within one set of data. Pass that as data=, without score_on=.")
    if split != "dev":
        refuse_options("a study in folds, which scores every item", split=split)
    return ALL


@dataclass(frozen=True)
class _ScorerOpener:
    """What the selector and the scorer of one study have in common."""

    runner: Runner
    protocol: Protocol
    role: str
    limit: int | None
    seed: int
    own_head: bool

    def open(
        self, data: Corpus | Stimuli, split: str, *, use: str, score_on: Corpus | None = None, seen: str = ""
    ) -> Scorer:
        """A probe for a corpus, and the model's own answer for stimuli.

        Args:
            use: What is done with the data: "score", "select", or "select and score".
            seen: The marks of the sentences that chose the target. They are not scored, unless the caller asked to
                score what selection sees.
        """
        model, protocol = self.runner.model, self.protocol
        may_score_seen = protocol.select_on == "scored" or split == "train"
        was_seen: Callable[[str], bool] | None = among_marks(seen) if seen and not may_score_seen else None

        scorer: Scorer
        if isinstance(data, Corpus):
            protocol = with_own_head(model, protocol) if self.own_head else protocol
            questions = open_questions(
                model,
                protocol,
                data,
                split=split,
                score_on=score_on,
                limit=self.limit,
                seed=self.seed,
                was_seen=was_seen,
            )
            if questions.split == ALL and split not in ("dev", ALL):
                refuse_options(f"{questions.name}, whose questions are all scored", split=split)
            scorer = ProbeScorer(self.runner, protocol, questions)
        else:
            asked = None if split == "dev" else split
            choices = open_choices(
                model,
                protocol,
                data,
                self.role,
                split=asked,
                use=use,
                limit=self.limit,
                seed=self.seed,
                was_seen=was_seen,
            )
            scorer = AnswerScorer(self.runner, protocol, choices)

        if seen and may_score_seen:
            is_seen = among_marks(seen)
            if any(is_seen(text.sentence) for text in scorer.items.plain_texts()):
                scorer.items.notes.append(SELECTED_ON_SCORED)
        return scorer
