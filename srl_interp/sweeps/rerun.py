"""`rerun`: the same study again, from a result's settings."""

import inspect
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from srl_interp.ablation.effect_results import Comparison
from srl_interp.data.loading import load_data
from srl_interp.data.stimuli.loading import load_stimuli
from srl_interp.errors import OptionError, SrlInterpError, caveats, suggest
from srl_interp.models.loading import choose_device, load_model
from srl_interp.models.names import is_folder
from srl_interp.protoroles.ratings import load_ratings
from srl_interp.results.base import Result, load_result
from srl_interp.results.provenance import is_published, same_model
from srl_interp.results.removal import Removal
from srl_interp.support.files import PathLike
from srl_interp.sweeps.calls import find_verb
from srl_interp.targets.features import Features

_VERBS = {
    "ablation": "ablate",
    "ablation-matrix": "ablation_matrix",
    "dose-curve": "dose_curve",
    "circuit": "circuit",
    "comparison": "compare",
    "patching": "patch",
    "layer-probes": "probe_layers",
    "neuron-map": "find_neurons",
    "similarity": "cka",
    "decomposition": "decompose",
    "explanation": "explain",
    "explanations": "explain",
    "contributions": "contributions",
    "faithfulness": "faithfulness",
    "tagging": "tag",
    "surprisal": "surprisal",
    "interchange": "patch",
    "mechanism": "patch",
    "edge-circuit": "circuit",
    "steering-curve": "dose_curve",
    "answers": "surprisal",
}
"""The verb that gives each kind of result. Training runs and sweeps are repeated by their own calls, which resume."""


def rerun(result: Result | PathLike, **overrides: Any) -> Any:
    """Run a result's study again from its settings.

    If the model or the data is no longer the same, the new result's warnings say what differs.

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
        sides = {
            s: _repeat("ablate", first.settings[s], t, overrides) for s, t in zip("ab", first.targets, strict=True)
        }
        return find_verb("compare", "rerun")(**sides, role=first.settings["role"], seed=first.settings["seed"])
    given_or_found = saved if isinstance(saved := getattr(first, "target", None), Removal) else None
    return _repeat(_VERBS[first.kind], first.settings, given_or_found, overrides)


def _target(settings: Mapping[str, Any], saved: Any) -> dict[str, Any]:
    """The options that name the target, if the recorded ones cannot: it was given, or needs a dictionary."""
    if saved is not None and saved.chosen_on and (settings.get("neurons") or settings.get("heads")):
        return {"target": saved}
    if not settings.get("target_given") and settings.get("target") != "features":
        return {}
    if saved is None or (saved.kind == "features" and saved.dictionary is None):
        raise OptionError("The result's target cannot be made again from its settings. Pass it to rerun as target=.")
    given = settings.get("target_given")
    return {"target": saved if given else Features(saved.dictionary, site=saved.site, block=min(saved.places))}


def _superseded(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> set[str]:
    """The recorded options that no longer apply, since the target is given."""
    given = not isinstance(overrides.get("target", ""), str | Features)
    named = any(options.get(key) for options in (settings, overrides) for key in ("neurons", "heads"))
    replaced = {"neurons", "heads"} if overrides.keys() & {"target", "neurons", "heads"} else set()
    return replaced | ({"select", "count", "erase_at"} if given or named else set())


def _repeat(name: str, settings: Mapping[str, Any], saved: Any, overrides: Mapping[str, Any]) -> Result:
    verb = find_verb(name, "rerun")
    if not overrides.keys() & {"target", "neurons", "heads"}:
        overrides = {**_target(settings, saved), **overrides}
    settings = {key: value for key, value in settings.items() if key not in _superseded(settings, overrides)}
    known = inspect.signature(verb).parameters
    for key in overrides.keys() - known.keys():
        raise OptionError(f"{name} has no option {key!r}. {suggest(key, known)}")
    recorded = {key: _recall(name, key, settings) for key in known if key not in overrides}
    overrides = {
        key: _as_read(value, settings.get("data" if key == "stimuli" else key)) for key, value in overrides.items()
    }
    second: Result = verb(**{key: value for key, value in recorded.items() if value is not None}, **overrides)
    return replace(second, warnings=(*caveats(_differences(settings, second.settings)), *second.warnings))


def _as_read(value: Any, about: Any) -> Any:
    """A file that has moved is read with the options that it was read with before."""
    if not (
        isinstance(value, str | os.PathLike)
        and os.path.exists(value)
        and isinstance(about, Mapping)
        and about.get("reading")
    ):
        return value
    return (load_stimuli if about.get("stimuli") else load_data)(value, **about["reading"])


def _recall(verb: str, option: str, settings: Mapping[str, Any]) -> Any:
    """The value that an option had, or None for its default."""
    try:
        if option in ("model", "a", "b", "after"):
            return _model(verb, option, settings)
        if option == "stimuli":
            return settings["sentences"] or load_stimuli(settings["data"]["name"], **settings["data"]["reading"])
        if option in ("data", "score_on") and (about := settings.get(option)):
            if about.get("stimuli"):
                return load_stimuli(about["name"], **about["reading"])
            return _corpus(about) if "labels" in about else _ratings(about)
    except SrlInterpError as error:
        raise type(error)(
            f"The result's {option} cannot be found again. Pass it to rerun as {option}=. {error}"
        ) from error
    if option == "head":
        return None if (path := settings["head"]["name"]).startswith("bundled ") else path
    if option == "split" and settings.get("split") == "all":
        return None
    if option == "special" and settings["rule"] == "anchored":  # the rule decides it
        return None
    if option == "dtype":
        return settings.get("dtype") if verb == "faithfulness" else settings["model"].get("dtype")
    return settings.get(option)


def _source(about: Mapping[str, Any]) -> str:
    if not is_published(about) and not is_folder(about["name"]):
        raise OptionError(f"{about['name']} was a model in memory, or its folder is gone.")
    revision = about.get("branch") or about["revision"]  # a branch that has moved since is then reported
    return f"{about['name']}@{revision}" if is_published(about) else str(about["name"])


def _model(verb: str, option: str, settings: Mapping[str, Any]) -> Any:
    series = settings.get("models", {})
    if option == "after":
        return _source(series["after"]) if "after" in series else None
    about = series.get("before") or settings["other_model" if option == "b" else "model"]
    if settings.get("revisions"):
        return about["name"]
    if settings.get("checkpoints") or (option == "b" and settings.get("along_run")):
        return _source(about).rpartition("checkpoints")[0]
    trains = settings.get("retrain") or settings.get("train_embeddings")
    if trains or verb in ("tag", "faithfulness"):  # these load the model in a way of their own
        return _source(about)
    device = about["device"] if about["device"] in ("cpu", choose_device().type) else None
    return load_model(_source(about), dtype=about["dtype"], device=device)


def _corpus(about: Mapping[str, Any]) -> Any:
    corpus = load_data(about["name"], **about.get("reading", {}))
    return corpus if corpus.labels == about["labels"] else load_data(about["name"], labels=about["labels"])


def _ratings(about: Mapping[str, Any]) -> Any:
    name = about["name"].removesuffix(" (filtered)")
    subset: Any = "all" if name == about["name"] else "filtered"
    return load_ratings(name, subset=subset, treebank=about.get("treebank"), passives=about.get("passives", True))


def _differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> Iterator[str]:
    for key in ("model", "other_model"):
        if not (then := first.get(key)):
            continue
        now, changed = second[key], False
        for trait in ("dtype", "device", "backend", "processing", "user_hooks"):
            if then.get(trait) != now.get(trait):
                changed = True
                yield f"The model differs from the first run's: {trait} was {then.get(trait)}, now {now.get(trait)}."
        # A fingerprint depends on those traits too, so with one of them changed only the origin can be compared.
        if then["fingerprint"] != now["fingerprint"] and not (changed and same_model(then, now)):
            prints = f"its fingerprint was {then['fingerprint']}, now {now['fingerprint']}"
            yield f"The model {now['name']} differs from the first run's: {prints}."
    for key, trait in (*product(("data", "score_on"), ("hash", "columns_hash")), ("head", "fingerprint")):
        then, now = ((settings.get(key) or {}).get(trait) for settings in (first, second))
        if then != now and (then or trait != "columns_hash"):  # the first release did not record that one
            yield f"The {key} differs from the first run's: its {trait} was {then}, now {now}."
