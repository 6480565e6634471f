"""Find where a language model keeps who did what to whom, and test whether that place matters.

Names load on first use, so that importing the package does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .support.errors import SrlInterpError, SrlInterpWarning

__version__ = "0.1.0"

_EXPORTS = {
    "data.examples": ("Corpus", "Example"),
    "data.loading": ("load_data",),
    "methods.protocols": ("Protocol",),
    "models.loading": ("load_model", "to_hooked"),
    "results.ablation": ("Ablation",),
    "results.base": ("Result", "load_result"),
    "results.training": ("Emergence", "Training"),
    "models.custom": ("custom_gpt",),
    "studies.ablation": ("ablate",),
    "studies.emergence": ("emergence",),
    "studies.finetuning": ("finetune",),
    "studies.pretraining": ("pretrain",),
    "studies.tagging": ("tag", "train_tagger"),
    "results.tagging": ("Tagging",),
    "studies.recipes": ("run_recipe",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = ["SrlInterpError", "SrlInterpWarning", "hooks", *_MODULES]


def __getattr__(name: str) -> Any:
    if name == "hooks":
        return importlib.import_module(".hooks", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)
