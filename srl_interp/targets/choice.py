"""From a verb's options to the target that they ask for."""

from collections.abc import Mapping
from typing import Any, get_args

from srl_interp.methods.neuron_sets import check_neurons, check_units
from srl_interp.models.model import Model
from srl_interp.options.choices import TargetName
from srl_interp.options.kinds import Preset
from srl_interp.options.protocols import Protocol
from srl_interp.results.removal import Removal
from srl_interp.support.errors import OptionError, check_choice, check_count

from .base import Target
from .features import Features, FeatureTarget
from .heads import HeadTarget
from .neurons import NeuronTarget
from .subspaces import SubspaceTarget

_OPTIONS = {
    "neurons": ("neurons", "select", "count"),
    "heads": ("heads", "count"),
    "subspace": ("erase_at",),
    "features": ("select", "count"),
}
"""The options that each kind takes."""


def _given_features(source: Features) -> dict[int, tuple[int, ...]]:
    own = source.features
    if isinstance(own, Removal) and (own.kind, own.site, list(own.places)) != ("features", source.site, [source.block]):
        raise OptionError(f"That target holds {own.kind} of the site {own.site!r} in block {next(iter(own.places))}.")
    if own is None:
        return {}
    if not (
        numbers := sorted(
            {check_count("A feature", n, 0) for n in (own.places[source.block] if isinstance(own, Removal) else own)}
        )
    ):
        raise OptionError("features= is empty. Name at least one, or leave it out to have them selected.")
    return {source.block: tuple(numbers)}


def protocol_for(target: Any, protocol: Preset) -> Protocol:
    """A result's target brings its own way of being removed."""
    own = {"method": target.method, "positions": target.positions} if isinstance(target, Removal) else {}
    return Protocol.named(protocol, **own)


def choose_target(model: Model, protocol: Protocol, target: Any, *, on_stimuli: bool, **options: Any) -> Target:
    """`options` are those of `_OPTIONS`. `on_stimuli`, selection has no roles to compare, and goes by gradients."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(target, Target):
        return target
    if isinstance(target, Mapping) or (target == "neurons" and "heads" in options and "neurons" not in options):
        target, options = "heads", {"heads": target, **options}
    if isinstance(target, Removal):
        if target.kind == "subspace":
            return SubspaceTarget(erasers=target.erasers)
        if target.kind != "features":
            target, options = target.kind, {**options, target.kind: target.places}
        elif target.dictionary is None:
            raise OptionError(
                "A saved result does not hold its dictionary. Pass Features(dictionary, ..., features=target)."
            )
        else:
            site: Any = target.site
            target = Features(target.dictionary, site=site, block=next(iter(target.places)), features=target)
    if not isinstance(target, Features):
        check_choice("target", target, get_args(TargetName))
    kind = "features" if isinstance(target, Features) else target
    if stray := [
        name
        for name in options
        if name not in _OPTIONS[kind] and (name, options[name], kind) != ("select", "attribution", "heads")
    ]:
        raise OptionError(f"{stray[0]}= does not apply to target={kind!r}, which takes {', '.join(_OPTIONS[kind])}.")
    count, select = options.get("count"), options.get("select", "attribution" if on_stimuli else None)
    if kind == "features":
        check_choice("select", select or "contrast", ["contrast", "attribution"])
        return FeatureTarget(source=target, chosen=_given_features(target), selection=select or "contrast", count=count)
    if kind == "heads":
        model.family.require("components")
        given = check_units(options["heads"], "head", model.n_layers, model.n_heads) if "heads" in options else {}
        return HeadTarget(chosen=given, count=count)
    if kind == "subspace":
        layer = None if "erase_at" not in options else check_count("erase_at", options["erase_at"], 0)
        read = model.n_layers if isinstance(protocol.layer, str) else protocol.layer
        if layer is not None and layer >= read:
            raise OptionError(
                f"erase_at must be below the layer read, {read}. Erasing at that layer would defeat a linear readout "
                "by construction, and say nothing about the model."
            )
        return SubspaceTarget(layer)
    given = check_neurons(options["neurons"], model) if "neurons" in options else {}
    return NeuronTarget(chosen=given, selection=select or ("contrast" if protocol.crossed else "pca"), count=count)
