"""Probes: what is fitted on a model's states. Importing a probe's module is what makes it known by name."""

from srl_interp.probes import predicate, spans  # noqa: F401
from srl_interp.probes.base import PROBES, Probe


def find_probe(name: str) -> type[Probe]:
    """The class of the probe that a protocol names."""
    return PROBES[name]
