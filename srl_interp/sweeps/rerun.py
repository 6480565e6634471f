"""`rerun` repeats the call that a result records, with today's code, and says what differs from the first time."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from srl_interp.ablation.comparison import Comparison, compare
from srl_interp.data.loading import load_data
from srl_interp.data.stimuli.loading import load_stimuli
from srl_interp.errors import OptionError, SrlInterpError, UnknownOptionError, caveats, suggest
from srl_interp.probing.lens import recall_corpus, recall_model, recall_model_source
from srl_interp.protocol import Site, Subset
from srl_interp.protoroles.ratings import load_ratings
from srl_interp.results.base import Removal, Result, load_result
from srl_interp.results.provenance import same_model
from srl_interp.support.files import PathLike
from srl_interp.sweeps.calls import find_verb
from srl_interp.targets.features import Features

Settings = Mapping[str, Any]

_VERBS = {
    "ablation": "ablate",
    "ablation-matrix": "ablation_matrix",
    "dose-curve": "dose_curve",
    "steering-curve": "dose_curve",
    "circuit": "circuit",
    "edge-circuit": "circuit",
    "comparison": "compare",
    "patching": "patch",
    "interchange": "patch",
    "mechanism": "patch",
    "layer-probes": "probe_layers",
    "lens": "lens",
    "neuron-map": "find_neurons",
    "similarity": "cka",
    "decomposition": "decompose",
    "explanation": "explain",
    "explanations": "explain",
    "contributions": "contributions",
    "faithfulness": "faithfulness",
    "tagging": "tag",
    "surprisal": "surprisal",
    "answers": "surprisal",
}
"""The verb that gives each kind of result. Training runs and sweeps are repeated by their own calls, which resume."""
_TARGET_OPTIONS = ("target", "neurons", "heads")
_SELECTION_OPTIONS = ("select", "count", "erase_at")
_LOADING_TRAITS = ("dtype", "device", "backend", "processing", "user_hooks")
"""How a model was loaded. Its fingerprint depends on these as well as on its weights."""


def rerun(result: Result | PathLike, **overrides: Any) -> Any:
    """Run a result's study again from its settings, with this release's code.

    The new result's warnings say what differs from the first run: the model, the data, the protocol's fields and the
    release. An option or a field that the first run did not record gets today's default.

    Args:
        result: A result of an analysis, or the path of a saved one.
        **overrides: Options of the verb that replace the recorded ones. A model or data that was only in memory has
            to be given again, as `model=` or `data=`.

    Returns:
        A new result of the same type.

    Examples:
        >>> first = si.circuit("pythia-70m", data="minimal-pairs", limit=40)
        >>> si.rerun(first.save("circuit.json")) == first
        True
    """
    first = result if isinstance(result, Result) else load_result(result)
    if first.kind not in _VERBS:
        raise OptionError(f"rerun repeats analyses, not a {first.kind} result. Repeat the call or recipe that made it.")
    if isinstance(first, Comparison):
        return _rerun_comparison(first, overrides)

    target = getattr(first, "target", None)
    if not isinstance(target, Removal):  # that of `decompose` is a token
        target = None
    second = _repeat_call(_VERBS[first.kind], first.settings, target, overrides)
    return _with_warnings(second, _list_differences(first.settings, second.settings))


def _rerun_comparison(first: Comparison, overrides: Mapping[str, Any]) -> Result:
    """Repeat each study, and compare them again."""
    studies = []
    differences = []
    for name, target in zip(first.names, first.targets, strict=True):
        verb = _VERBS[first.settings[name].get("kind", "ablation")]
        study = _repeat_call(verb, first.settings[name], target, overrides)
        studies.append(study)
        differences += _list_differences(first.settings[name], study.settings)

    second = compare(*studies, role=first.settings["role"], seed=first.settings["seed"])
    return _with_warnings(second, differences)


def _with_warnings(result: Result, differences: Sequence[str]) -> Result:
    return replace(result, warnings=(*caveats(differences), *result.warnings))


# From settings to arguments


def _repeat_call(name: str, settings: Settings, target: Removal | None, overrides: Mapping[str, Any]) -> Result:
    """Call a verb with the recorded options, apart from those that are overridden. `target` is the first result's."""
    verb = find_verb(name, "rerun")
    parameters = inspect.signature(verb).parameters

    given = dict(overrides)
    if not any(key in given for key in _TARGET_OPTIONS):
        recalled_target = _recall_target(settings, target)
        if recalled_target is not None:
            given["target"] = recalled_target
    for key in given:
        if key not in parameters:
            raise UnknownOptionError(f"{name} has no option {key!r}. {suggest(key, parameters)}")

    superseded = _superseded_options(settings, given)
    settings = {key: value for key, value in settings.items() if key not in superseded}

    arguments = {}
    for option in parameters:
        if option in given:
            about = settings.get("data" if option == "stimuli" else option)
            arguments[option] = _read_as_before(given[option], about)
            continue
        value = _recall_option(name, option, settings)
        if value is not None:
            arguments[option] = value
    return verb(**arguments)


def _recall_target(settings: Settings, target: Removal | None) -> Removal | Features | None:
    """The value for `target=`, or None if the recorded options are enough to name the target or to find it again."""
    units_were_given = settings.get("neurons") or settings.get("heads")
    if units_were_given and target is not None and target.chosen_on:
        return target  # bare indices would lose the items on which they were chosen, which must not be scored

    was_given = settings.get("target_given")
    if not was_given and settings.get("target") != "features":
        return None

    if target is None or (target.kind == "features" and target.dictionary is None):
        raise OptionError("The result's target cannot be made again from its settings. Pass it to rerun as target=.")
    if was_given:
        return target
    return Features(target.dictionary, site=cast(Site, target.site), block=min(target.places))


def _superseded_options(settings: Settings, given: Mapping[str, Any]) -> set[str]:
    """The recorded options that the verb would refuse, since it is given a target and selects none."""
    superseded: set[str] = set()
    if any(key in given for key in _TARGET_OPTIONS):
        superseded.update(("neurons", "heads"))

    target_is_complete = "target" in given and not isinstance(given["target"], str | Features)
    units_are_named = any(settings.get(key) or given.get(key) for key in ("neurons", "heads"))
    if target_is_complete or units_are_named:
        superseded.update(_SELECTION_OPTIONS)
    return superseded


def _read_as_before(value: Any, about: Any) -> Any:
    """A file that has moved is read with the options that it was read with before. Any other value stays as it is."""
    is_file = isinstance(value, str | os.PathLike) and os.path.exists(value)
    if not is_file or not isinstance(about, Mapping) or not about.get("reading"):
        return value
    if about.get("stimuli"):
        return load_stimuli(value, **about["reading"])
    return load_data(value, **about["reading"])


def _recall_option(verb: str, option: str, settings: Settings) -> Any:
    """The value that an option had, or None for its default."""
    try:
        if option in ("model", "a", "b", "after"):
            return _recall_model(verb, option, settings)
        if option == "stimuli":
            return settings["sentences"] or _recall_data(settings["data"])
        if option in ("data", "score_on") and settings.get(option):
            return _recall_data(settings[option])
    except SrlInterpError as error:
        message = f"The result's {option} cannot be found again. Pass it to rerun as {option}=. {error}"
        raise type(error)(message) from error

    if option == "ablation" and settings["ablation"]:
        raise OptionError("A lens does not hold the ablation that it shows. Pass that to rerun as ablation=.")
    if option == "head":
        name = settings["head"]["name"]
        return None if name.startswith("bundled ") else name
    if option == "split" and settings.get("split") == "all":  # data without splits is scored whole by default
        return None
    if option == "special" and settings["rule"] == "anchored":  # the rule decides it
        return None
    if option == "dtype" and verb != "faithfulness":  # that verb records the option itself
        return settings["model"].get("dtype")
    return settings.get(option)


def _recall_model(verb: str, option: str, settings: Settings) -> Any:
    """The value for one of the options that name a model: the loaded model, or its source if the verb loads it."""
    series = settings.get("models", {})
    if option == "after":
        return recall_model_source(series["after"]) if "after" in series else None

    if series.get("before"):
        about = series["before"]
    elif option == "b":
        about = settings["other_model"]
    else:
        about = settings["model"]

    if settings.get("revisions"):
        return about["name"]

    follows_a_run = settings.get("checkpoints") or (option == "b" and settings.get("along_run"))
    if follows_a_run:  # the recorded model is one of the run's checkpoints
        return recall_model_source(about).rpartition("checkpoints")[0]

    trains = settings.get("retrain") or settings.get("train_embeddings")
    if trains or verb in ("tag", "faithfulness"):  # these load the model in a way of their own
        return recall_model_source(about)

    return recall_model(about)


def _recall_data(about: Settings) -> Any:
    """The stimuli, the corpus or the proto-role ratings that a result describes."""
    if about.get("stimuli"):
        return load_stimuli(about["name"], **about["reading"])

    if "labels" in about:
        return recall_corpus(about)

    name = about["name"].removesuffix(" (filtered)")
    subset: Subset = "all" if name == about["name"] else "filtered"
    return load_ratings(name, subset=subset, treebank=about.get("treebank"), passives=about.get("passives", True))


# What differs


def _list_differences(first: Settings, second: Settings) -> list[str]:
    """A warning for each way in which the second run was not the first."""
    return [
        *_model_differences(first, second),
        *_data_differences(first, second),
        *_protocol_differences(first, second),
        *_release_differences(first, second),
    ]


def _model_differences(first: Settings, second: Settings) -> Iterator[str]:
    for key in ("model", "other_model"):
        if not first.get(key):
            continue
        then = first[key]
        now = second[key]

        changed_traits = [trait for trait in _LOADING_TRAITS if then.get(trait) != now.get(trait)]
        for trait in changed_traits:
            yield f"The model differs from the first run's: {trait} was {then.get(trait)}, now {now.get(trait)}."

        traits_explain_it = bool(changed_traits) and same_model(then, now)
        if then["fingerprint"] != now["fingerprint"] and not traits_explain_it:
            yield (
                f"The model {now['name']} differs from the first run's: "
                f"its fingerprint was {then['fingerprint']}, now {now['fingerprint']}."
            )


def _data_differences(first: Settings, second: Settings) -> Iterator[str]:
    """Compare the hashes of the files that were read: the data, a corpus that joined it, and a proto-role head."""
    for key, trait in (
        ("data", "hash"),
        ("data", "columns_hash"),
        ("score_on", "hash"),
        ("score_on", "columns_hash"),
        ("companion", "hash"),
        ("head", "fingerprint"),
    ):
        then = (first.get(key) or {}).get(trait)
        now = (second.get(key) or {}).get(trait)
        if trait == "columns_hash" and then is None:  # a result of format version 1 has none to compare
            continue
        if then != now:
            yield f"The {key} differs from the first run's: its {trait} was {then}, now {now}."


def _protocol_differences(first: Settings, second: Settings) -> Iterator[str]:
    then = first.get("protocol") or {}
    now = second.get("protocol") or {}

    changed = [
        f"{field} was {then[field]!r}, now {value!r}"
        for field, value in now.items()
        if field in then and then[field] != value
    ]
    if changed:
        yield f"The protocol differs from the first run's: {'; '.join(changed)}."

    unrecorded = [f"{field} is {value!r}" for field, value in now.items() if field not in then]
    if unrecorded:
        yield (
            "The first run did not record every field of the protocol. The others have today's values, "
            f"which may not be the ones that it used: {', '.join(unrecorded)}."
        )


def _release_differences(first: Settings, second: Settings) -> Iterator[str]:
    then = first.get("versions", {}).get("srl-interp")
    now = second.get("versions", {}).get("srl-interp")
    if then != now:
        yield (
            f"The release differs from the first run's: it was {then}, now {now}. "
            "CHANGELOG.md lists the methods and numbers that have changed since."
        )
