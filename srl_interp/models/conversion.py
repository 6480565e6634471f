"""From a plain `transformers` model to a TransformerLens one, with no weight processing."""

import warnings
from importlib.metadata import version
from typing import Any

from srl_interp.support.errors import ModelError

from .backends.bridge import build_bridge
from .backends.hooked import CONVERTED, convert
from .families import family_of_config
from .plain import quiet_transformers
from .torch_state import seeded


def _lens_version() -> tuple[int, ...]:
    return tuple(map(int, version("transformer-lens").split(".")[:2]))


def has_hooked_transformer() -> bool:
    """`HookedTransformer` exists up to TransformerLens 3.9."""
    return _lens_version() < (4,)


def wrap(module: Any) -> Any:
    """Make a TransformerLens model of a module that nobody else holds, since a bridge rewrites it in place."""
    family = family_of_config(module.config)
    if not family.causal and _lens_version() < (4, 3):
        raise ModelError(
            f"{family.name} needs TransformerLens 4.3 or newer. Run: pip install 'transformer-lens>=4.3,<5'"
        )
    with quiet_transformers(), seeded(0), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return convert(module) if has_hooked_transformer() and family.name in CONVERTED else build_bridge(module)
