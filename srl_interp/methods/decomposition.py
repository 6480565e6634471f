"""Running a decomposition, and checking that it can be trusted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import TOKEN_BUDGETS
from srl_interp.engine.passes import checked
from srl_interp.hooks.decomposition import Focus, apply_linearised, decompose_states, linearise
from srl_interp.hooks.rules import unstack
from srl_interp.models.families import is_wrapped, site_name
from srl_interp.models.loading import choose_device, load_model
from srl_interp.models.model import Hook, Mask, Model, States, Tokens
from srl_interp.models.wiring import find_wiring
from srl_interp.support.errors import ModelError

GROWTH_LIMIT = 10.0
ERROR_LIMIT = 1e-3
Stacks = Float[Tensor, "row batch position width"]


def load_for_rule(source: Any, rule: str) -> Model:
    """`paper` runs in float64, as its authors ran it, unless the model is already loaded or the device has none."""
    unloaded = not isinstance(source, Model) and not is_wrapped(source)
    model = load_model(
        source, dtype="float64" if rule == "paper" and unloaded and choose_device().type != "mps" else None
    )
    find_wiring(model.hooked)
    return model


@dataclass
class Health:
    """The worst seen so far. `error` is max |β + γ + δ − z| over max |z| in a layer; `growth` is ‖β‖ / ‖z‖."""

    rule: str
    error: float = 0.0
    growth: float = 0.0

    def observe(self, rows: Stacks, mask: Mask) -> None:
        z, delta, beta, gamma = unstack(rows if mask.all() else rows[:, mask])
        error = float((beta + gamma + (delta - z)).abs().max() / z.abs().max())
        norms = torch.linalg.vector_norm
        self.growth = max(self.growth, float((norms(beta, dim=-1) / norms(z, dim=-1).clamp(min=1e-30)).max()))
        if not error <= ERROR_LIMIT:
            raise ModelError(
                f"The parts do not add up: the completeness error is {error:.1e} in {rows.dtype}, with β up to "
                f"{self.growth:.3g} times the state. Use rule='stable', or load the model with dtype='float64'."
            )
        self.error = max(self.error, error)

    def warnings(self) -> list[str]:
        return [
            f"The rule {self.rule!r} diverges here: β grows to {self.growth:.3g} times the state that it is part of, "
            "so contributions are large numbers that nearly cancel. Do not interpret them"
            + ("." if self.rule == "stable" else "; use rule='stable'.")
        ] * (self.growth > GROWTH_LIMIT)


@torch.no_grad()
def run_decomposition(
    model: Model, tokens: Tokens, mask: Mask, focus: Focus, health: Health, layer: int, to_bias: Mask | None = None
) -> Iterator[dict[int, Stacks]]:
    """The stacks of every layer up to `layer`, for as many focus sets at a time as the token budget allows."""
    for part in focus.split(max(4, 2 * TOKEN_BUDGETS.get(model.device.type, 4096) // tokens.numel())):
        store: dict[int, Tensor] = {}
        hooks = decompose_states(model, part, store, rule=health.rule, to_bias=to_bias, layer=layer)
        copies = 2 + 2 * len(part)
        model.run(tokens.repeat(copies, 1), mask.repeat(copies, 1), hooks=hooks, layer=layer)
        for index, rows in store.items():
            checked(model, rows[0], index)
            health.observe(rows, mask)
        yield store


def join_stacks(stacks: Sequence[Tensor]) -> Tensor:
    """The stacks of several groups of focus sets, as one."""
    parts = [unstack(rows) for rows in stacks]
    return (
        torch.cat([stacks[0][:2], *(part[2] for part in parts), *(part[3] for part in parts)])
        if stacks[1:]
        else stacks[0]
    )


def gradient_times_input(
    model: Model, tokens: Tokens, mask: Mask, layer: int, score: Callable[[States], Tensor], *, secant: bool
) -> Float[Tensor, "batch position"]:
    """Each position's embedding times the gradient of `score`: the plain baseline, or with `secant` that rule's β."""
    wiring, kept = find_wiring(model.hooked), []

    def track(value: Tensor, hook: Any) -> Tensor:
        kept.append(value.detach().requires_grad_())
        return kept[0]

    def keep(value: Tensor, hook: Any) -> None:
        kept.append(value)

    hooks: list[Hook] = [(wiring.embeddings, track), *(linearise(model, layer=layer) if secant else [])]
    norm = wiring.final_norm if secant and layer == model.n_layers else None
    hooks += [(site_name(model.hooked, "residual", layer - 1), keep)] if norm else []
    with torch.enable_grad():
        state = model.run(tokens, mask, hooks=hooks, layer=layer)
        state = apply_linearised(kept[1], norm) if norm else state
        (gradient,) = torch.autograd.grad(score(checked(model, state, layer)).sum(), kept[0])
    return (gradient * kept[0].detach()).sum(-1)
