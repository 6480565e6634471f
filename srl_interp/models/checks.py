"""Checks that a wrapped model computes what it should, run as it loads."""

from typing import Any

import torch
from torch import Tensor

from srl_interp.support.errors import ModelError, first_line

from .model import Mask, Model, States, Tokens


def check_batch(vocabulary: int, device: torch.device) -> tuple[Tokens, Mask]:
    """Two short rows that differ only in their last two tokens."""
    tokens = (torch.tensor([[3, 8, 5, 9, 4, 7], [3, 8, 5, 9, 6, 5]]) * 37 % (vocabulary - 5) + 5).to(device)
    return tokens, torch.ones_like(tokens, dtype=torch.bool)


@torch.no_grad()
def reference_state(module: Any) -> States:
    """What the plain model gives, taken before wrapping rewrites it."""
    tokens, mask = check_batch(module.config.vocab_size, module.device)
    if getattr(module.config, "attn_logit_softcapping", None):
        module.set_attn_implementation("eager")  # the default kernel leaves the cap out
    state: States = module.base_model(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
    return state


def agree(left: Tensor, right: Tensor, tolerance: float = 2e-3) -> bool:
    """Whether two states are the same but for rounding. Half precision has a tolerance of its own."""
    tolerance = tolerance if left.dtype in (torch.float32, torch.float64) else 0.25
    # States that are not finite are reported where they are read, with their layer.
    return not bool((left - right).float().norm() > tolerance * right.float().norm())


@torch.no_grad()
def check_model(model: Model, reference: States | None, *, trust_sites: bool = False) -> None:
    """Raise `ModelError` unless the model gives the `reference` states, and its sites are what their names say."""
    tokens, mask = check_batch(model.hooked.cfg.d_vocab, model.device)
    try:
        state = model.run(tokens, mask)
        if reference is not None and not agree(state, reference):
            problem: str | None = "wrapping changes its hidden states"
        else:
            problem = None if trust_sites else _check_sites(model, tokens, mask, state)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError, ModelError) as error:
        problem = f"a trial pass failed ({first_line(error)})"
    if problem and model.carries_hooks:
        raise ModelError(
            f"{model.name} has torch hooks that do not survive wrapping: {problem}. "
            "Remove them, and add TransformerLens hooks to to_hooked(model) instead."
        )
    if problem:
        raise ModelError(
            f"{model.name} ({model.family.name}) cannot be analysed: {problem}. "
            "docs/models.md lists the families that are fully supported."
        )


def _check_sites(model: Model, tokens: Tokens, mask: Mask, state: States) -> str | None:
    """For an unknown decoder: is it causal, and is each neuron site all that feeds its MLP's output?"""
    if not agree(state[0, :4], state[1, :4]):
        return "later tokens change earlier states"
    seen: dict[str, Tensor] = {}
    with model.hooks([("unembed.hook_in", lambda value, hook: seen.update(final=value))]):
        model.hooked(tokens)
    if not agree(state, seen["final"]):
        return "running its blocks one by one differs from a whole pass"

    def silence(value: Tensor, hook: Any) -> Tensor:
        seen["neurons"] = value
        return torch.zeros_like(value)

    def watch(value: Tensor, hook: Any) -> None:
        seen["output"] = value

    for block in range(model.n_layers):
        hooks = [(model.backend.site_name("neurons", block), silence), (f"blocks.{block}.hook_mlp_out", watch)]
        changed = model.run(tokens, mask, hooks=hooks)
        if seen["neurons"].shape != (*tokens.shape, model.d_mlp):
            return f"block {block} has no plain MLP of {model.d_mlp} neurons"
        if not agree(seen["output"], seen["output"][:1, :1].expand_as(seen["output"])) or changed.equal(state):
            return f"silencing the neurons of block {block} does not silence its MLP"
    return None
