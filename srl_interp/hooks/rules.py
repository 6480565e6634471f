"""The rules of Generalized Contextual Decomposition, on stacked rows.

A stack's first axis holds z, δ, then β for each focus set, then γ for each. Under every rule here δ does not depend on
the focus, so the focus sets share z and δ. No part is ever taken as the remainder of the others.
"""

from typing import get_args

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.models.wiring import Function, Norm
from srl_interp.options.choices import Rule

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
