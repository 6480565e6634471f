"""The rules of Generalized Contextual Decomposition, on stacked rows.

A stack's first axis holds z, δ, then β for each focus set, then γ for each. Under every rule here δ does not depend on
the focus, so the focus sets share z and δ. No part is ever taken as the remainder of the others.

Generalized Contextual Decomposition as hook functions, the same for every family.
"""

from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import Any, get_args

import torch
from einops import pack, rearrange, repeat
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.errors import OptionError, check_choice
from srl_interp.hooks.sites import bind, unwrap
from srl_interp.models.families import Bias, Function, Gated, Nonlinear, Norm, Shared, Step, Wiring
from srl_interp.models.model import Hook, Mask, backend_of
from srl_interp.protocol import Rule

RULES: tuple[Rule, ...] = get_args(Rule)
BOUNDED = ("stable", "anchored")
"""The rules that split a norm like an activation, so that growth cannot compound."""
Stack = Float[Tensor, "row *rest"]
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
    (_, delta, *parts), (_, alone, *new_parts) = unstack(rows), unstack(out)
    alone.copy_(function(delta))
    sets = max(1, _IN_CACHE // delta.numel()) if rows.is_cpu else len(rows)
    for beta, gamma, new_beta, new_gamma in zip(*(part.split(sets) for part in (*parts, *new_parts)), strict=True):
        with_beta = beta + delta
        joint = function(with_beta + gamma).sub_(alone)
        lead = function(with_beta).sub_(function(gamma + delta))
        torch.add(joint, lead, out=new_beta).mul_(0.5)
        torch.sub(joint, lead, out=new_gamma).mul_(0.5)
    return out


def secant_slope(z: Tensor, function: Function) -> Tensor:
    """f(z)/z for a function with f(0) = 0, and its limit f′(0) near zero."""
    step = torch.tensor(1e-6, dtype=z.dtype, device=z.device)
    return torch.where(z.abs() < 1e-12, (function(step) - function(-step)) / (2 * step), function(z) / z)


def normalise(value: Tensor, z: Tensor, norm: Norm) -> Tensor:
    """A norm without its shift, dividing by the scale of z: a linear map of `value`."""
    if not norm.centred:
        return value * ((z.square().mean(-1, keepdim=True) + norm.eps).rsqrt() * norm.weight)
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
    return rows * secant_slope(rows[0], function) if rule == "secant" else bias_first(rows, function, own)


def split_gated(gates: Stack, linear: Stack, function: Function, rule: str) -> Stack:
    """The parts of f(gate) × linear.

    Except under `secant`, the product is one function of both inputs, and is split like an activation. `secant`
    holds each factor fixed for the other, and gives each half of the product.
    """
    if rule == "secant":
        return (gates * secant_slope(gates[0], function) * linear[0] + linear * function(gates[0])) / 2
    out = torch.empty_like(gates)
    out[0] = function(gates[0]) * linear[0]
    return bias_first(torch.stack([gates, linear], -2), lambda both: function(both[..., 0, :]) * both[..., 1, :], out)


def project(rows: Stack, weight: Float[Tensor, "width out"], bias: Float[Tensor, " out"] | None) -> Stack:
    """A linear map, whose bias goes to z and δ."""
    out = rows @ weight
    if bias is not None:
        out[:2] += bias
    return out


Focus = Bool[Tensor, "focus batch position"]


def _steps(wiring: Wiring, layer: int | None) -> Iterator[Step]:
    yield from wiring.before
    for block in wiring.blocks[:layer]:
        yield from block


def _hook(site: str, function: Callable[[Tensor], Tensor | None]) -> Hook:
    return site, lambda value, hook: function(value)


def _pair(step: Nonlinear, rewrite: Callable[[Tensor, Tensor], Tensor]) -> list[Hook]:
    """Keep a step's input, and rewrite its output from that input and the model's own output."""
    kept: list[Tensor] = []
    return [_hook(step.read, kept.append), _hook(step.write, lambda value: rewrite(kept.pop(), value))]


def _triple(step: Gated, rewrite: Callable[[Tensor, Tensor, Tensor], Tensor]) -> list[Hook]:
    """Keep a gated step's two inputs, and rewrite its output from them and the model's own output."""
    gates: list[Tensor] = []
    linear: list[Tensor] = []
    write = _hook(step.write, lambda value: rewrite(gates.pop(), linear.pop(), value))
    return [_hook(step.gate, gates.append), _hook(step.linear, linear.append), write]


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
    backend = backend_of(unwrap(model))
    wiring, shape = backend.wiring(), (2 + 2 * len(focus), focus.shape[1])
    bias = torch.zeros_like(focus[0]) if to_bias is None else to_bias
    owned, _ = pack([torch.ones_like(bias), bias, focus & ~bias, ~focus & ~bias], "* batch position")
    owned = rearrange(owned, "row batch position -> (row batch) position")

    words: list[Tensor] = []

    def split_input(value: Tensor) -> Tensor:
        if value.shape[:2] != owned.shape:
            raise OptionError(f"These hooks need tokens of shape {tuple(owned.shape)}: the batch, {shape[0]} times.")
        if rule != "anchored":
            return value * owned.to(value.device)[..., None]
        tokens = words.pop()
        rows, z = (tokens * owned.to(value.device)[..., None]).unflatten(0, shape), value[: shape[1]]
        rows[1] += z - rows[0]
        rows[0] = z
        return rows.flatten(0, 1)

    def apply(step: Nonlinear, before: Tensor, after: Tensor) -> Tensor:
        rows = split(before.unflatten(0, shape), step.function, rule, None if step.then else after.unflatten(0, shape))
        rows = (project(rows, *step.then) if step.then else rows).view(after.shape)
        if rows.data_ptr() != after.data_ptr():  # a split that wrote in place has kept z
            rows[: shape[1]] = after[: shape[1]]
        return rows

    def apply_gated(step: Gated, gates: Tensor, linear: Tensor, after: Tensor) -> Tensor:
        rows = split_gated(gates.unflatten(0, shape), linear.unflatten(0, shape), step.function, rule).view(after.shape)
        rows[: shape[1]] = after[: shape[1]]
        return rows

    def drop_bias(step: Bias, value: Tensor) -> Tensor:
        value[2 * shape[1] :] -= step.value.view(value.shape[2:])
        return value

    def share(value: Tensor) -> Tensor:
        return repeat(value[: shape[1]], "batch ... -> (row batch) ...", row=shape[0]).contiguous()

    def keep(index: int, value: Tensor) -> None:
        rows = value.unflatten(0, shape)
        store[index] = (
            split(rows, wiring.final_norm, rule) if index == len(wiring.blocks) and wiring.final_norm else rows
        )

    hooks = [_hook(backend.token_site, words.append)] if rule == "anchored" else []
    hooks.append(_hook(wiring.embeddings, split_input))
    for step in _steps(wiring, layer):
        if isinstance(step, Nonlinear):
            hooks += _pair(step, partial(apply, step))
        elif isinstance(step, Gated):
            hooks += _triple(step, partial(apply_gated, step))
        elif isinstance(step, Shared):
            hooks += [_hook(step.entry, lambda value: value[: shape[1]])] if step.entry else []
            hooks.append(_hook(step.site, share))
        else:
            hooks.append(_hook(step.site, partial(drop_bias, step)))
    hooks.append(bind(model, "input", 0, partial(keep, 0)))
    return hooks + [bind(model, "residual", b, partial(keep, b + 1)) for b in range(len(wiring.blocks[:layer]))]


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
        return (value @ step.then[0] + step.then[1] if step.then else value).view(after.shape)

    def apply_gated(step: Gated, gates: Tensor, linear: Tensor, after: Tensor) -> Tensor:
        opened = apply_linearised(gates, step.function)
        return (opened * linear.detach() + opened.detach() * linear) / 2

    hooks = []
    for step in _steps(backend_of(unwrap(model)).wiring(), layer):
        if isinstance(step, Nonlinear):
            hooks += _pair(step, partial(apply, step))
        elif isinstance(step, Gated):
            hooks += _triple(step, partial(apply_gated, step))
        elif isinstance(step, Shared):
            hooks.append(_hook(step.site, Tensor.detach))
    return hooks
