"""Generalized Contextual Decomposition: its rules, and the hook functions that apply them in every family.

A state z is split into β (from the tokens in focus), γ (from the other tokens) and δ (from the biases). The parts run
through the model as a *stack* of rows, whose first axis holds z, δ, then β for each focus set, then γ for each. Under
every rule here δ does not depend on the focus, so the focus sets share z and δ. No part is ever taken as the remainder
of the others.
"""

from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import Any, get_args

import torch
from einops import pack, rearrange, repeat
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.errors import OptionError, check_choice
from srl_interp.hooks.sites import backend_for, bind
from srl_interp.models.families import Bias, Function, Gated, Nonlinear, Norm, Shared, Step, Wiring
from srl_interp.models.model import Hook, Mask
from srl_interp.protocol import Rule

RULES: tuple[Rule, ...] = get_args(Rule)
BOUNDED = ("stable", "anchored")
"""The rules that split a norm like an activation, so that growth cannot compound."""
Stack = Float[Tensor, "row *rest"]
Focus = Bool[Tensor, "focus batch position"]
_IN_CACHE = 1 << 18
"""Elements worked on at a time on a CPU, so that the temporaries stay in its cache."""


def unstack(rows: Stack) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Views of z, δ, every β and every γ."""
    beta, gamma = rows[2:].chunk(2)
    return rows[0], rows[1], beta, gamma


def bias_first(rows: Stack, function: Function, out: Stack | None = None) -> Stack:
    """δ is fixed first; β and γ each get their mean gain over the two orders in which they can join it.

    Those two gains are half the sum and half the difference of f(β+γ+δ) − f(δ) and f(β+δ) − f(γ+δ).
    `out` is overwritten, except for its z row, which must hold f(z).
    """
    if out is None:
        out = torch.empty_like(rows)
        out[0] = function(rows[0])
    _, delta, betas, gammas = unstack(rows)
    _, new_delta, new_betas, new_gammas = unstack(out)
    new_delta.copy_(function(delta))

    sets_at_once = max(1, _IN_CACHE // delta.numel()) if rows.is_cpu else len(rows)
    chunks = [part.split(sets_at_once) for part in (betas, gammas, new_betas, new_gammas)]
    for beta, gamma, new_beta, new_gamma in zip(*chunks, strict=True):
        with_beta = beta + delta
        joint_gain = function(with_beta + gamma).sub_(new_delta)
        difference = function(with_beta).sub_(function(gamma + delta))
        torch.add(joint_gain, difference, out=new_beta).mul_(0.5)
        torch.sub(joint_gain, difference, out=new_gamma).mul_(0.5)
    return out


def secant_slope(z: Tensor, function: Function) -> Tensor:
    """f(z)/z for a function with f(0) = 0, and its limit f′(0) near zero."""
    step = torch.tensor(1e-6, dtype=z.dtype, device=z.device)
    slope_at_zero = (function(step) - function(-step)) / (2 * step)
    return torch.where(z.abs() < 1e-12, slope_at_zero, function(z) / z)


def normalise(value: Tensor, z: Tensor, norm: Norm) -> Tensor:
    """A norm without its shift, dividing by the scale of z: a linear map of `value`."""
    if not norm.centred:
        scale = (z.square().mean(-1, keepdim=True) + norm.eps).rsqrt()
        return value * (scale * norm.weight)
    scale = (z.var(-1, unbiased=False, keepdim=True) + norm.eps).rsqrt()
    return (value - value.mean(-1, keepdim=True)) * (scale * norm.weight)


def split(rows: Stack, function: Norm | Function, rule: str, own: Stack | None = None) -> Stack:
    """The parts after a norm or an activation. `own` is `function(rows)`, if that is at hand and may be overwritten.

    `paper` keeps a norm's scale fixed at z's, which lets β and γ grow without bound. `stable` and `anchored` split the
    norm like an activation. `secant` keeps the norm's scale and the activation's slope fixed, so that β adds up over
    focus sets.
    """
    if isinstance(function, Norm) and rule not in BOUNDED:
        out = normalise(rows, rows[0], function)
        out[:2] += function.bias
        return out
    if rule == "secant":
        return rows * secant_slope(rows[0], function)
    return bias_first(rows, function, out=own)


def split_gated(gates: Stack, linear: Stack, function: Function, rule: str) -> Stack:
    """The parts of f(gate) × linear.

    Except under `secant`, the product is one function of both inputs, and is split like an activation. `secant`
    holds each factor fixed for the other, and gives each half of the product.
    """
    if rule == "secant":
        through_gate = gates * secant_slope(gates[0], function) * linear[0]
        through_linear = linear * function(gates[0])
        return (through_gate + through_linear) / 2

    def product(both: Tensor) -> Tensor:
        return function(both[..., 0, :]) * both[..., 1, :]

    out = torch.empty_like(gates)
    out[0] = function(gates[0]) * linear[0]
    return bias_first(torch.stack([gates, linear], -2), product, out)


def project(rows: Stack, weight: Float[Tensor, "width out"], bias: Float[Tensor, " out"] | None) -> Stack:
    """A linear map, whose bias goes to z and δ."""
    out = rows @ weight
    if bias is not None:
        out[:2] += bias
    return out


def _steps(wiring: Wiring, layer: int | None) -> Iterator[Step]:
    """The model's steps in order, up to a layer."""
    yield from wiring.before
    for block in wiring.blocks[:layer]:
        yield from block


def _hook(site: str, function: Callable[[Tensor], Tensor | None]) -> Hook:
    return site, lambda value, hook: function(value)


def _nonlinear_hooks(step: Nonlinear, rewrite: Callable[[Tensor, Tensor], Tensor]) -> list[Hook]:
    """Keep a step's input, and rewrite its output from that input and the model's own output."""
    kept: list[Tensor] = []
    return [_hook(step.read, kept.append), _hook(step.write, lambda value: rewrite(kept.pop(), value))]


def _gated_hooks(step: Gated, rewrite: Callable[[Tensor, Tensor, Tensor], Tensor]) -> list[Hook]:
    """Keep a gated step's two inputs, and rewrite its output from them and the model's own output."""
    gates: list[Tensor] = []
    linear: list[Tensor] = []
    write = _hook(step.write, lambda value: rewrite(gates.pop(), linear.pop(), value))
    return [_hook(step.gate, gates.append), _hook(step.linear, linear.append), write]


class _Splitter:
    """What `decompose_states` does at each kind of step.

    The model sees a stack as one long batch, [(row batch), position, ...], which begins with the rows of z.
    """

    def __init__(self, focus: Focus, to_bias: Mask | None, rule: str) -> None:
        self.rule = rule
        self.copies = 2 + 2 * len(focus)
        self.batch_size = focus.shape[1]
        self.token_embeddings: list[Tensor] = []

        if to_bias is None:
            to_bias = torch.zeros_like(focus[0])
        z_delta_beta_gamma = [torch.ones_like(to_bias), to_bias, focus & ~to_bias, ~focus & ~to_bias]
        owned, _ = pack(z_delta_beta_gamma, "* batch position")
        self.owned = rearrange(owned, "row batch position -> (row batch) position")
        """The positions whose embeddings each row starts with."""

    def stack(self, value: Tensor) -> Stack:
        return value.unflatten(0, (self.copies, self.batch_size))

    def z_rows(self, value: Tensor) -> Tensor:
        return value[: self.batch_size]

    def embeddings(self, value: Tensor) -> Tensor:
        if value.shape[:2] != self.owned.shape:
            raise OptionError(
                f"These hooks need tokens of shape {tuple(self.owned.shape)}: the batch, {self.copies} times."
            )
        owned = self.owned.to(value.device)[..., None]
        if self.rule != "anchored":
            return value * owned

        # Only the token embeddings are shared out. The rest, such as the position embeddings, goes to δ.
        rows = self.stack(self.token_embeddings.pop() * owned)
        z = self.z_rows(value)
        rows[1] += z - rows[0]
        rows[0] = z
        return rows.flatten(0, 1)

    def nonlinear(self, step: Nonlinear, before: Tensor, after: Tensor) -> Tensor:
        if step.then:
            rows = split(self.stack(before), step.function, self.rule)
            rows = project(rows, *step.then)
        else:
            rows = split(self.stack(before), step.function, self.rule, self.stack(after))

        rows = rows.view(after.shape)
        if rows.data_ptr() != after.data_ptr():  # a split that wrote in place has kept z
            rows[: self.batch_size] = self.z_rows(after)
        return rows

    def gated(self, step: Gated, gates: Tensor, linear: Tensor, after: Tensor) -> Tensor:
        rows = split_gated(self.stack(gates), self.stack(linear), step.function, self.rule).view(after.shape)
        rows[: self.batch_size] = self.z_rows(after)
        return rows

    def bias(self, step: Bias, value: Tensor) -> Tensor:
        """The model has added the bias to every row, and it belongs only to z and δ."""
        value[2 * self.batch_size :] -= step.value.view(value.shape[2:])
        return value

    def shared(self, value: Tensor) -> Tensor:
        """Every part gets the queries or keys of z, and so its attention pattern."""
        return repeat(self.z_rows(value), "batch ... -> (row batch) ...", row=self.copies).contiguous()

    def hooks(self, step: Step) -> list[Hook]:
        if isinstance(step, Nonlinear):
            return _nonlinear_hooks(step, partial(self.nonlinear, step))
        if isinstance(step, Gated):
            return _gated_hooks(step, partial(self.gated, step))
        if isinstance(step, Bias):
            return [_hook(step.site, partial(self.bias, step))]
        if step.entry:
            return [_hook(step.entry, self.z_rows), _hook(step.site, self.shared)]
        return [_hook(step.site, self.shared)]


def decompose_states(
    model: Any,
    focus: Focus,
    store: MutableMapping[int, Tensor],
    *,
    rule: str = "anchored",
    to_bias: Mask | None = None,
    layer: int | None = None,
) -> list[Hook]:
    """Split every state into β (the focus), γ (the other tokens) and δ (the biases).

    Run the model without gradients on `tokens.repeat(2 + 2 * len(focus), 1)`. Then `store[layer]` is a stack
    [row, batch, position, width] of z, δ, each β and each γ, where layer 0 is the embeddings and the last has been
    through a decoder's final norm. The z rows are never edited.

    Args:
        model: The result of `to_hooked` or `load_model`.
        focus: For each focus set, the positions in it.
        store: Gets each layer's stack.
        rule: anchored, stable, paper or secant. The first is the second with the position embeddings in δ.
        to_bias: Positions whose embeddings go to δ, such as special tokens.
        layer: Decompose only up to this layer.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> import torch
        >>> tokens, seen = model.to_tokens("The cook left"), {}
        >>> hooks = si.hooks.decompose_states(model, (tokens == tokens[0, 1])[None], seen)
        >>> with torch.no_grad():
        ...     _ = model.run_with_hooks(tokens.repeat(4, 1), fwd_hooks=hooks)
        >>> z, delta, beta, gamma = seen[1]
        >>> torch.allclose(beta + gamma + delta, z, atol=1e-3)
        True
    """
    check_choice("rule", rule, RULES)
    backend = backend_for(model)
    wiring = backend.wiring()
    splitter = _Splitter(focus, to_bias, rule)

    hooks = []
    if rule == "anchored":
        hooks.append(_hook(backend.token_site, splitter.token_embeddings.append))
    hooks.append(_hook(wiring.embeddings, splitter.embeddings))
    for step in _steps(wiring, layer):
        hooks += splitter.hooks(step)

    def keep(index: int, value: Tensor) -> None:
        rows = splitter.stack(value)
        if index == len(wiring.blocks) and wiring.final_norm:
            rows = split(rows, wiring.final_norm, rule)
        store[index] = rows

    hooks.append(bind(model, "input", 0, partial(keep, 0)))
    for block in range(len(wiring.blocks[:layer])):
        hooks.append(bind(model, "residual", block, partial(keep, block + 1)))
    return hooks


def apply_linearised(value: Tensor, function: Norm | Callable[[Tensor], Tensor]) -> Tensor:
    """The function's own value, with the gradient of the `secant` rule."""
    if isinstance(function, Norm):
        return normalise(value, value.detach(), function) + function.bias
    return value * secant_slope(value.detach(), function)


def linearise(model: Any, *, layer: int | None = None) -> list[Hook]:
    """Hold the attention patterns, the norms' scales and the activations' slopes fixed, up to a decoder's final norm.

    The model is then linear in its embeddings, so gradient × input gives every token's `secant` β in one backward pass.

    Args:
        model: The result of `to_hooked` or `load_model`.
        layer: Hold them fixed only up to this layer.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> hooks = si.hooks.linearise(model)
        >>> losses = [model.run_with_hooks("The cook left", fwd_hooks=own, return_type="loss") for own in ([], hooks)]
        >>> bool(abs(losses[0] - losses[1]) < 0.01)
        True
    """

    def apply(step: Nonlinear, before: Tensor, after: Tensor) -> Tensor:
        value = apply_linearised(before, step.function)
        if step.then:
            weight, bias = step.then
            value = value @ weight + bias
        return value.view(after.shape)

    def apply_gated(step: Gated, gates: Tensor, linear: Tensor, after: Tensor) -> Tensor:
        opened = apply_linearised(gates, step.function)
        return (opened * linear.detach() + opened.detach() * linear) / 2

    hooks = []
    for step in _steps(backend_for(model).wiring(), layer):
        if isinstance(step, Nonlinear):
            hooks += _nonlinear_hooks(step, partial(apply, step))
        elif isinstance(step, Gated):
            hooks += _gated_hooks(step, partial(apply_gated, step))
        elif isinstance(step, Shared):
            hooks.append(_hook(step.site, Tensor.detach))
    return hooks
