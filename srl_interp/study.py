"""From any way of naming a target to a `Target`.

What every verb does first and last: resolve its arguments, and record its settings.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from srl_interp.data.corpus import Corpus, canonical_role
from srl_interp.data.splits import among_marks, sentence_marks
from srl_interp.engine.cache import Cache
from srl_interp.engine.runner import Runner
from srl_interp.errors import OptionError, caveats, check_choice
from srl_interp.ledger import Options
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model, processing_warnings
from srl_interp.probing.results import NeuronMap
from srl_interp.protocol import PRESETS, Protocol, TargetName, with_defaults
from srl_interp.results.base import Result
from srl_interp.results.provenance import describe_protocol, other_model_warning, same_model, versions
from srl_interp.results.removal import Removal
from srl_interp.scoring.answers import open_task, questions_from_options, resolve_data, task_kind, with_own_readout
from srl_interp.scoring.scorer import Task
from srl_interp.targets.base import Target
from srl_interp.targets.features import Features, FeatureTarget
from srl_interp.targets.neurons import HeadTarget, NeuronTarget
from srl_interp.targets.subspaces import DirectionTarget, SubspaceTarget

_KINDS: dict[str, Any] = {
    "neurons": NeuronTarget,
    "heads": HeadTarget,
    "subspace": SubspaceTarget,
    "features": FeatureTarget,
}


def named_target(options: Options) -> Any:
    """The option `target`, where a result stands for the target that it holds."""
    asked = options["target"]
    if isinstance(asked, Result) and not isinstance(asked := getattr(asked, "target", None), Removal):
        raise OptionError("That result holds no target. Pass one of ablate, or of patch with a target.")
    return asked


def choose_target(model: Model, role: str, options: Options, task: type[Task], protocol: Protocol) -> Target:
    """The target that a verb's options ask for. It reads only those that apply, so that the rest are refused.

    Args:
        task: The kind of task on which it will be selected.
    """
    asked, selection = (
        named_target(options),
        task.default_selection(protocol) if options.has("select") else "attribution",
    )
    if isinstance(asked, Target):
        return asked
    if isinstance(asked, Removal):
        return (DirectionTarget if asked.directions else _KINDS[asked.kind]).from_saved(model, asked)
    if isinstance(asked, Features):
        return FeatureTarget.from_options(asked, options, selection)
    check_choice("target", asked, get_args(TargetName))
    if asked == "subspace":
        return (DirectionTarget if task.has_twins else SubspaceTarget).from_options(model, options)
    kind = "heads" if options.peek("heads") is not None and options.peek("neurons") is None else asked
    if (given := options[kind]) is None:
        return _KINDS[kind].to_select(options, selection)
    return _KINDS[kind].given(model, given.neurons.get(role, {}) if isinstance(given, NeuronMap) else given)


def origin_of(options: Options) -> tuple[Any, str]:
    """The model in which a given target was selected, if that is known, and the sentences that chose it."""
    given = options.peek("neurons") if isinstance(options.peek("target"), str) else options.peek("target")
    saved = getattr(given, "features", None) or getattr(given, "target", None) or given
    model = (
        saved.model
        if isinstance(saved, Removal)
        else saved.settings.get("model")
        if isinstance(saved, Result)
        else None
    )
    return model, getattr(saved, "chosen_on", "")


SELECTED_ON_SCORED = "Neurons were chosen on the scored split, as in the paper. That can inflate their effect."


@dataclass(frozen=True)
class Study:
    """A role, the task on which a target is selected for it, and the task on which that is scored. They may be one.

    Attributes:
        origin: The model in which a given target was selected, and `chosen_on` marks the sentences that chose it.
        usual_method: Its default method of ablation, if that is not the preset's.
    """

    selector: Task
    task: Task
    role: str = ""
    origin: Mapping[str, Any] | None = None
    chosen_on: str = ""
    usual_method: str | None = None

    def conclude(self, warnings: Iterable[str] = (), *, selects: bool = False, **options: Any) -> dict[str, Any]:
        """The `settings` and `warnings` of its result. Each warning is also raised as a Python warning."""
        selector, task, about = self.selector, self.task, self.task.describe()
        notes = [*warnings, *selector.warnings(), *task.warnings(), *processing_warnings(task.model)]
        notes += [SELECTED_ON_SCORED] * (selects and selector.protocol.select_on == "scored")
        if self.origin and not same_model(self.origin, task.runner.identity):
            notes.append(other_model_warning(self.origin))
        if selector is not task:
            about = (
                selector.describe()
                | {"score_on": about["data"]}
                | {k: about[k] for k in ("split", "skipped", "readout")}
            )
        about |= {"chat": True} if task.model.chat else {}
        protocol = describe_protocol(task.protocol, self.usual_method)
        settings = {"model": task.runner.identity, **about, **protocol, **options}
        return {"settings": settings | {"versions": versions()}, "warnings": caveats(notes)}

    def hold_out(self, marks: str) -> None:
        """Leave the sentences that chose the target unscored, unless the caller asked to score what selection sees."""
        task, was_seen = self.task, among_marks(marks)
        if task.protocol.select_on == "scored" or task.split == "train":
            task.notes += [SELECTED_ON_SCORED] * any(was_seen(text.sentence) for text in task.scorable_texts())
        elif lost := task.leave_out(was_seen):
            task.notes.append(f"{lost} {task.noun} were left out, since their sentences helped to choose the target.")


def protocol_of(options: Options, **defaults: Any) -> Protocol:
    """The protocol with the options that stand for its fields. A result's target brings its way of being removed."""
    if isinstance(target := named_target(options), Removal):
        defaults |= {"method": target.method, "positions": target.positions}
    changes = {name: options.peek(name) for name in ("method", "layer", "positions", "controls")}
    return Protocol.named(Protocol.named(options["protocol"], **defaults), **changes)


def _suits_word_mean(data: Any, target: Target | None) -> bool:
    """Whether the study is of neurons or features through a probe, where word detectors would pass for the role."""
    return task_kind(data).has_probe and target is not None and target.kind in ("neurons", "features")


def _open(options: Options, protocol: Protocol, *, selects: bool, own_head: bool, targeted: bool) -> tuple[Study, Any]:
    data = resolve_data(options["data"], protocol)
    score_on = None if options["score_on"] is None else resolve_data(options["score_on"], protocol)
    asked = options.peek("role")
    role = (
        "stimuli"
        if asked is None
        else data.find_role(asked)
        if isinstance(data, Corpus)
        else canonical_role(str(asked))
    )
    options.use(*["role"] * task_kind(data).takes_role(role))
    model, target = load_model(options["model"], tokenizer=options["tokenizer"]), None
    if targeted:
        target = choose_target(model, role, options, task_kind(data), protocol)
        model, selects = target.suited(model), not target.places()
        options.use(*target.uses)
    usual_method = None
    if PRESETS[protocol.name]["method"] == "word-mean" and not _suits_word_mean(data, target):
        usual_method = "mean"
        protocol = with_defaults(protocol, method=usual_method)
    model = model.in_chat() if options.peek("chat") else model
    runner, apart = Runner(model, Cache.open(options["cache"])), not isinstance(score_on, Corpus | None)
    if score_on is not None and (options.peek("folds") or not (apart or isinstance(data, Corpus))):
        raise OptionError("Stimuli as data= are scored on stimuli, and folds= divides data= alone.")
    # A task that only selects has no scored split, and no use for the options that concern one.
    selecting = options.without("split", "refit") if apart else options
    if isinstance(data, Corpus):
        fitted = with_own_readout(runner, protocol) if own_head else protocol
        selector: Task = questions_from_options(runner, fitted, data, None if apart else score_on, selecting)
    else:
        selector = open_task(runner, protocol, data, role, selecting, selects=selects)
    task = open_task(runner, protocol, score_on, role, options, selects=False) if apart else selector
    study = Study(selector, task, role, *origin_of(options), usual_method)
    if marks := study.chosen_on or (sentence_marks(selector.seen()) if apart and selects else ""):
        study.hold_out(marks)
    return study, target


def _refuse_unused(options: Options, study: Study, target: Target | None) -> None:
    edited = f"{'given ' * bool(target.places())}{target.noun} and " if target else ""
    options.refuse_unused(f"a study of {edited}{study.task.noun}{' in folds' * bool(options.peek('folds'))}")


def open_study(options: Options, protocol: Protocol, uses: Sequence[str] = (), *, selects: bool = False) -> Study:
    """Resolve the model and the data of a verb that has no target. Nothing costly has happened when it returns.

    Args:
        uses: The options that the verb itself applies. Any other that nothing here reads is refused.
        selects: Whether the verb chooses anything on the data, which then needs a training part.
    """
    study, _ = _open(options, protocol, selects=selects, own_head=True, targeted=False)
    options.use(*uses)
    _refuse_unused(options, study, None)
    return study


def open_removal(
    options: Options, protocol: Protocol, uses: Sequence[str] = (), *, own_head: bool = True
) -> tuple[Study, Target]:
    """The same, with the target as it was asked for. With `own_head`, a fine-tuned model is read by its own head."""
    study, target = _open(options, protocol, selects=True, own_head=own_head, targeted=True)
    options.use("controls", *uses)
    _refuse_unused(options, study, target)
    return study, target
