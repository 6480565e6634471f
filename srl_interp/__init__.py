"""Find where a language model keeps who did what to whom, and test whether that place matters.

Names load on first use, so that importing the package does not import torch.
"""

import importlib
from typing import Any

from .support.errors import SrlInterpError, SrlInterpWarning

__version__ = "0.1.0"

_EXPORTS = {
    "data.examples": ("Corpus", "Example"),
    "data.loading": ("load_data",),
    "data.proto_roles": ("load_ratings",),
    "methods.protocols": ("Protocol",),
    "models.custom": ("custom_gpt",),
    "models.loading": ("load_model", "to_hooked"),
    "results.ablation": ("Ablation",),
    "results.base": ("Result", "load_result"),
    "stats.similarity": ("linear_cka",),
    "studies.ablation": ("ablate",),
    "studies.answering": ("ask",),
    "studies.circuits": ("circuit",),
    "studies.comparison": ("compare",),
    "studies.contributions": ("contributions",),
    "studies.decomposition": ("decompose",),
    "studies.dose": ("dose_curve",),
    "studies.emergence": ("emergence",),
    "studies.explanation": ("explain",),
    "studies.faithfulness": ("faithfulness",),
    "studies.finetuning": ("finetune",),
    "studies.labelling": ("tag",),
    "studies.layers": ("probe_layers",),
    "studies.matrix": ("ablation_matrix",),
    "studies.neurons": ("find_neurons",),
    "studies.patching": ("patch",),
    "studies.pretraining": ("pretrain",),
    "studies.proto_roles": ("train_proto_roles",),
    "studies.recipes": ("run_recipe",),
    "studies.reporting": ("report",),
    "studies.similarity": ("cka",),
    "studies.survey": ("survey",),
    "studies.sweeps": ("sweep",),
    "studies.tagging": ("train_tagger",),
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
