"""Checks that a wrapped model computes what it should, run as it loads."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from srl_interp.support.errors import ModelError, first_line

from .model import Mask, Model, States, Tokens


def check_batch(vocabulary: int, device: torch.device) -> tuple[Tokens, Mask]:
    """Two short rows that differ only in their last two tokens."""
    tokens = (torch.tensor([[3, 8, 5, 9, 4, 7], [3, 8, 5, 9, 6, 5]]) * 37 % (vocabulary - 5) + 5).to(device)
    return tokens, torch.ones_like(tokens, dtype=torch.bool)


class Reference(NamedTuple):
    """What the plain model gives on the check batch, taken before wrapping rewrites it."""

    state: States
    logits: Tensor


@torch.no_grad()
def reference_of(module: Any) -> Reference:
    """Run the plain model on the check batch."""
    tokens, mask = check_batch(module.config.vocab_size, module.device)
    if getattr(module.config, "attn_logit_softcapping", None):
        module.set_attn_implementation("eager")  # the default kernel leaves the cap out
    inputs = {"input_ids": tokens, "attention_mask": mask.long()}
    return Reference(module.base_model(**inputs).last_hidden_state, module(**inputs).logits)


def agree(found: Tensor, expected: Tensor, tolerance: float = 2e-3, roundings: int = 10) -> bool:
    """Whether two tensors differ by no more than a share `tolerance`, or by a few of their dtype's own roundings.

    If what is expected is itself not finite, they agree: that is reported where it is read, with its layer.
    """
    bound = max(tolerance, roundings * torch.finfo(found.dtype).eps) * expected.float().norm()
    return not bool(bound.isfinite()) or bool((found.float() - expected.float()).norm() <= bound)


def _compare(model: Model, state: States, reference: Reference | None) -> str | None:
    """What differs from the plain model, or from how a decoder must behave."""
    states = [state, *(reference[:1] if reference else ())]
    if model.causal and not all(agree(rows[0, :4], rows[1, :4], 2e-4, roundings=1) for rows in states):
        return "later tokens change earlier states"
    if reference and not agree(state, reference.state):
        return f"wrapping changes its hidden states in {model.dtype}"
    if reference and model.has_language_head and not agree(model.unembed(reference.state[0]), reference.logits[0]):
        return "its logits are not those of its unembedding"
    return None


@torch.no_grad()
def check_model(model: Model, reference: Reference | None, *, trust_sites: bool = False) -> None:
    """Raise `ModelError` unless the model gives what the plain one did, and its sites are what their names say."""
    tokens, mask = check_batch(model.hooked.cfg.d_vocab, model.device)
    try:
        state = model.run(tokens, mask)
        problem = _compare(model, state, reference)
        problem = problem or (None if trust_sites else _check_sites(model, tokens, mask, state))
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
    """For an unknown decoder: do its blocks run one by one, and is each neuron site all that feeds its MLP?"""
    seen: dict[str, Tensor] = {}
    with model.hooks([("unembed.hook_in", lambda value, hook: seen.update(final=value))]):
        logits = model.hooked(tokens)
    if not agree(state, seen["final"]):
        return "running its blocks one by one differs from a whole pass"
    if model.has_language_head and not agree(model.unembed(state[0]), logits[0]):
        return "its logits are not those of its unembedding"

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
