"""From a plain `transformers` model to a TransformerLens one, with no weight processing."""

import warnings
from importlib.metadata import version
from typing import Any

from srl_interp.support.errors import ModelError

from .backends.bridge import build_bridge
from .backends.hooked import convert
from .families import family_of_config
from .plain import quiet_transformers
from .torch_state import seeded


def has_hooked_transformer() -> bool:
    """`HookedTransformer` exists up to TransformerLens 3.9."""
    return int(version("transformer-lens").split(".")[0]) < 4


def wrap(module: Any) -> Any:
    """Make a TransformerLens model of a module that nobody else holds, since a bridge rewrites it in place."""
    family = family_of_config(module.config)
    with quiet_transformers(), seeded(0), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if not has_hooked_transformer() or not family.verified:
            return build_bridge(module)
        if not family.causal:
            raise ModelError("RoBERTa needs TransformerLens 4. Run: pip install 'transformer-lens>=4,<5'")
        return convert(module)
