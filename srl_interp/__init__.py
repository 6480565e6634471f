"""Find where a language model keeps who did what to whom, and test whether that place matters.

The public names are listed in `__init__.pyi`. Each loads on first use, so that importing the package does not import
torch.
"""

import lazy_loader

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
