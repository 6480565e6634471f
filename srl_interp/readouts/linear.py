"""Linear span readouts: one for each role, one for all, or the one that a model was fine-tuned with."""

from typing import Self

import torch
from einops import einsum, rearrange
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.models.model import Model, States
from srl_interp.options.protocols import seed_series
from srl_interp.support.errors import ModelError, OptionError
from srl_interp.support.hashing import generator

from .base import Fitting, Traits
from .fitting import fit_adamw, fit_converged
from .spans import SpanReadout
from .tensor_files import load_tensors, tensor_path

SPAN_HEAD = "span-head"
"""The kind of file in which `finetune` keeps its readout."""


class LinearReadout(SpanReadout):
    """One start and one end direction, which answer every question.

    Its "weight" is [seed, role, width, 2], with the standardisation folded in. There is no bias, since a softmax over
    positions cancels it.
    """

    name = "single"

    def logits(self, states: States, batch: Batch) -> Float[Tensor, "seed batch position 2"]:
        weight = self.weights["weight"].to(states)[:, self.role_numbers(batch)]
        return einsum(states, weight, "batch position width, seed batch width edge -> seed batch position edge")

    @classmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        """Roles go one at a time, so that only one role's states are ever in memory."""
        if fitting.protocol.fit == "converged" and fitting.protocol.seeds > 1:
            raise OptionError("A converged readout is the same for every seed. Use seeds=1, or fit='adamw'.")
        by_role = [_fit_role(fitting, role) for role in fitting.roles or (None,)]
        stacked = {layer: torch.stack([weights[layer] for weights in by_role], 1) for layer in fitting.layers}
        return {layer: cls.fitted({"weight": weight}, fitting) for layer, weight in stacked.items()}


def _fit_role(fitting: Fitting, role: str | None) -> dict[int, Float[Tensor, "seed width 2"]]:
    items, label = [item for item in fitting.items if role in (None, item.role)], f"Fitting {role or 'spans'}"
    if fitting.protocol.fit == "converged":
        states = fitting.read(items, label)
        return {layer: fit_converged(states.pop(layer))[None] for layer in fitting.layers}
    items = [items[index] for index in generator("order", fitting.seed).permutation(len(items))]
    stopping = [item for item in fitting.held_out if role in (None, item.role)] or items
    states, checks = fitting.read(items, label), fitting.read(stopping, label)
    seeds = seed_series(fitting.seed, fitting.protocol.seeds)
    return {layer: fit_adamw(states.pop(layer), checks.pop(layer), seeds) for layer in fitting.layers}


class PerRoleReadout(LinearReadout):
    """A start and an end direction for each role."""

    name, traits = "per-role", Traits(by_role=True)


class OwnReadout(LinearReadout):
    """The directions that `finetune` trained together with the model."""

    name, traits = "own", Traits(trained=True)

    @classmethod
    def load(cls, model: Model, metric: str = "words") -> Self:
        """Read the readout from the model's folder."""
        if model.folder is None or not has_own_readout(model):
            raise ModelError(f"{model.name} has no span head of its own. Pass the folder that finetune wrote.")
        weight = load_tensors(tensor_path(model.folder, SPAN_HEAD), SPAN_HEAD)[0]["weight"]
        return cls({"weight": rearrange(weight, "edge width -> 1 1 width edge").to(model.device)}, (), metric)

    @classmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        if list(fitting.layers) != [fitting.model.n_layers]:
            raise OptionError("A fine-tuned model's own head reads only the final layer. Fit another readout.")
        return {fitting.model.n_layers: cls.load(fitting.model, fitting.protocol.metric)}


def has_own_readout(model: Model) -> bool:
    """Whether the model came from `finetune`."""
    return model.folder is not None and tensor_path(model.folder, SPAN_HEAD).is_file()
