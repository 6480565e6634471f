"""Find where a language model keeps who did what to whom, and test whether that place matters.

The public names are listed in `__init__.pyi`. Each loads on first use, so that importing the package does not import
torch.
"""

import inspect
from typing import Any

import lazy_loader

from srl_interp.errors import refusing_unknown_options

__version__ = "0.4.0"
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """Load a public name. Each function gets its check for unknown options here, so that none can be forgotten."""
    value = _load(name)
    if inspect.isfunction(value):
        checked = refusing_unknown_options(value)
        if checked is not value:
            checked.__module__ = __name__  # where `pickle` looks for it
        value = checked
    globals()[name] = value
    return value
