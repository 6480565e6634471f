"""The readouts that come with the package. Importing a readout's module is what makes it known by name."""

from . import linear, predicate  # noqa: F401
from .base import READOUTS, Readout


def find_readout(name: str) -> type[Readout]:
    """The class of the readout that a protocol names."""
    return READOUTS[name]
