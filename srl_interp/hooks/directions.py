"""Hooks that act along directions of the residual stream."""

from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.models.model import Hook, Mask
from srl_interp.support.errors import OptionError

from .origins import warn_of_other_model
from .positions import Where, read_positions
from .sites import add_at, bind
from .tracking import Tracker


def erase_subspace(
    model: Any, layer: int, eraser: Float[Tensor, "row width"], where: Mask | None = None, toward: Tensor | None = None
) -> list[Hook]:
    """x − ((x − centre) · reads) writes, on the stream at a layer. The rows are the centre, the reads, the writes.

    With another run's states as `toward`, those take the centre's place, which exchanges the subspace.
    """

    def erase(value: Tensor) -> Tensor:
        rows = eraser.to(value.device, torch.promote_types(value.dtype, torch.float32))
        reads, writes = rows[1:].chunk(2)
        return add_at(value, ((rows[0] if toward is None else toward.to(rows)) - value) @ reads.T @ writes, where)

    return [bind(model, "input", layer, erase)]


def steer(model: Any, target: Any, *, strength: float = 1.0, positions: Where = "after-first") -> list[Hook]:
    """Add a result's direction to the residual stream, in a run or a generation of your own.

    Args:
        model: The result of `to_hooked` or `load_model`.
        target: A result that found a subspace on prompts or events, or its `target`.
        strength: The multiple of the difference of means that is added. For events, a positive one makes the second
            name the Agent, and a negative one the Theme. For other prompts, the target's `orientation` says.
        positions: "after-first", "all", a token's number, a list of them, a slice, or a mask. Numbers count each row's
            own tokens from its first, which may be a BOS, and -1 is the last token of every step.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> found = si.ablate(model, data="who-did-what", target="subspace", erase_at=2, controls=0, limit=32)
        >>> hooks = si.hooks.steer(model, found.target, strength=2, positions=[2])
        >>> model.run_with_hooks("Anna defeated Tom.", fwd_hooks=hooks).ndim
        3
    """
    target = getattr(target, "target", target)
    if not getattr(target, "directions", None):
        raise OptionError("steer needs a direction. Pass the result of patch(model, data=events, target='subspace').")
    chosen = read_positions("positions", positions)
    warn_of_other_model(model, target.model)
    tracker = Tracker(model)

    def add(direction: Tensor, value: Tensor) -> Tensor:
        if len(direction) != value.shape[-1]:
            raise OptionError(f"The direction has width {len(direction)}, and this model {value.shape[-1]}.")
        push = (strength * direction).to(value.device).expand(value.shape)
        return add_at(value, push, chosen.mask(tracker.current(value)))

    return [
        bind(model, "input", layer, partial(add, torch.tensor(direction)))
        for layer, direction in target.directions.items()
    ]
