"""Language models with fresh weights."""

import copy
from typing import Any

import torch
import transformers

from .families import family_of_config
from .torch_state import seeded


def language_model_class(config: Any) -> Any:
    """The `transformers` auto class that gives this config's model with its language-model head."""
    return transformers.AutoModelForCausalLM if family_of_config(config).causal else transformers.AutoModelForMaskedLM


def reinitialise(module: Any, seed: int) -> Any:
    """An untrained model of the same architecture."""
    config = copy.deepcopy(module.config)
    with seeded(seed):
        return language_model_class(config).from_config(config, dtype=torch.float32).eval()
