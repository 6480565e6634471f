"""From any way of naming a target to a `Target`."""

from typing import Any, get_args

from srl_interp.methods.tasks.base import Task
from srl_interp.models.model import Model
from srl_interp.options.choices import TargetName
from srl_interp.options.ledger import Options
from srl_interp.options.protocols import Protocol
from srl_interp.results.base import Result
from srl_interp.results.neuron_map import NeuronMap
from srl_interp.results.removal import Removal
from srl_interp.support.errors import OptionError, check_choice

from .base import Target
from .directions import DirectionTarget
from .features import Features, FeatureTarget
from .heads import HeadTarget
from .neurons import NeuronTarget
from .subspaces import SubspaceTarget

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
