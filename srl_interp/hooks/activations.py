"""Hooks that read or edit the activations of one site: collecting them, ablating them, and steering."""

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.errors import OptionError
from srl_interp.hooks.sites import (
    Marks,
    Pass,
    Tracker,
    Where,
    add_at,
    apply,
    bind,
    read_positions,
    unwrap,
    warn_of_other_model,
)
from srl_interp.models.model import Hook, Mask

# Reading.


def collect(model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, Tensor]) -> list[Hook]:
    """Keep a site's activations.

    Args:
        model: The result of `to_hooked` or `load_model`.
        site: A site's name, as the module lists them.
        blocks: The blocks, from 0.
        store: Gets each block's activation, detached and on its device. After `generate` it covers every position
            that was run, with or without the KV cache.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> seen = {}
        >>> _ = model.run_with_hooks("The cook left", fwd_hooks=si.hooks.collect(model, "residual", [0, 2], seen))
        >>> list(seen)
        [0, 2]
    """
    tracker = Tracker(model)

    def keep(block: int, value: Tensor) -> None:
        cached = tracker.current(value).start if tracker.saw(value) else 0
        if cached and block in store:
            store[block] = torch.cat([store[block][:, :cached], value.detach()], 1)
        else:
            store[block] = value.detach()

    return [bind(model, site, block, partial(keep, block)) for block in blocks]


def track_gradients(
    model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, tuple[Tensor, Tensor]]
) -> list[Hook]:
    """Expose the gradient at a site.

    A handle of zeros is added to the activation. Unlike the activation itself, it is in the graph at every site on both
    back ends, also when the weights are frozen.

    Args:
        model: The result of `to_hooked` or `load_model`.
        site: A site's name, as the module lists them.
        blocks: The blocks, from 0.
        store: Gets `(activation, handle)` for each block. The handle's gradient is the site's. Both are those of
            the latest pass, since `generate` keeps no gradients.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> seen = {}
        >>> hooks = si.hooks.track_gradients(model, "neurons", [0], seen)
        >>> model.run_with_hooks("The cook left", fwd_hooks=hooks, return_type="loss").backward()
        >>> activation, handle = seen[0]
        >>> handle.grad.shape == activation.shape
        True
    """

    def track(block: int, value: Tensor) -> Tensor:
        handle = torch.zeros_like(value, requires_grad=True)
        store[block] = (value.detach(), handle)
        return value + handle

    return [bind(model, site, block, partial(track, block)) for block in blocks]


def keep_activations(model: Any, site: str, blocks: Iterable[int], store: MutableMapping[int, Tensor]) -> list[Hook]:
    """Keep a site's activations as they are in the latest pass. Unlike `collect`, this does not follow `generate`."""

    def keep(block: int, value: Tensor) -> None:
        store[block] = value.detach()

    return [bind(model, site, block, partial(keep, block)) for block in blocks]


# Editing.

Replacement = Float[Tensor, "*batch coordinate"] | float


def ablate_site(
    model: Any,
    site: str,
    block: int,
    *,
    indices: Sequence[int] | None = None,
    replacement: Replacement = 0.0,
    where: Where | None = None,
    in_place: bool = False,
    strength: float = 1.0,
) -> list[Hook]:
    """Overwrite some coordinates of a site, or all of them. With another run's activations this is patching.

    Args:
        model: The result of `to_hooked` or `load_model`.
        site: A site's name, as the module lists them.
        block: The block, from 0.
        indices: Coordinates along the last axis; heads are laid end to end.
        replacement: A number, or a tensor that broadcasts to [batch, position, chosen coordinates]. One with a
            value for each position covers the prompt, and leaves generated tokens alone.
        where: The tokens to edit, in any way that the module lists. By default, all.
        in_place: Spare the copy. Only without gradients, and where no earlier hook keeps the activation.
        strength: How far to move toward the replacement. Above 1 it is overshot.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> seen = {}
        >>> hooks = si.hooks.ablate_site(model, "mlp", 0, replacement=2.0) + si.hooks.collect(model, "mlp", [0], seen)
        >>> _ = model.run_with_hooks("The cook left", fwd_hooks=hooks)
        >>> seen[0].unique().tolist()
        [2.0]
    """
    values = torch.as_tensor(replacement, dtype=None if isinstance(replacement, Tensor) else torch.float64)
    by_token = values.ndim > 1 and values.shape[-2] > 1
    overwrite = partial(overwrite_site, model, site, block, indices=indices, in_place=in_place, strength=strength)
    if where is None and not by_token:
        return overwrite(replacement=values)

    tracker = Tracker(model)
    positions = read_positions("where", "all" if where is None else where)
    if by_token:
        values = values[None] if values.ndim == 2 else values.flatten(2)

    marks = positions.marks if isinstance(positions, Marks) else None

    def is_laid_out(value: Tensor) -> bool:
        if by_token and values.shape[:2] != value.shape[:2]:
            return False
        return where is None or (marks is not None and marks.shape == value.shape[:2])

    def edit(value: Tensor) -> Tensor:
        # A study's own passes go around the model's call, and lay their tensors out themselves.
        if not tracker.saw(value) and is_laid_out(value):
            return apply(overwrite(replacement=values, where=marks), value)

        current = tracker.current(value)
        mask = positions.mask(current)
        if not by_token:
            return apply(overwrite(replacement=values, where=mask), value)
        laid_out, covered = _lay_out(values, current)
        return apply(overwrite(replacement=laid_out, where=mask & covered), value)

    return [bind(model, site, block, edit)]


def overwrite_site(
    model: Any,
    site: str,
    block: int,
    *,
    indices: Sequence[int] | None = None,
    replacement: Replacement = 0.0,
    where: Mask | None = None,
    in_place: bool = False,
    strength: float = 1.0,
) -> list[Hook]:
    """`ablate_site` for one pass, whose `replacement` and `where` are already laid out as its activations are."""

    def overwrite(value: Tensor) -> Tensor:
        flat = value.flatten(2)
        if indices is not None and not all(0 <= index < flat.shape[-1] for index in indices):
            raise OptionError(f"The site {site!r} of block {block} has coordinates 0 to {flat.shape[-1] - 1} only.")
        columns = slice(None) if indices is None else list(indices)

        new = torch.as_tensor(replacement, dtype=value.dtype, device=value.device)
        if strength != 1:
            new = flat[..., columns] + strength * (new - flat[..., columns])
        if where is not None:
            new = torch.where(where.to(value.device, torch.bool)[..., None], new, flat[..., columns])

        edited = flat if in_place else flat.clone()
        edited[..., columns] = new
        return edited.view(value.shape)

    return [bind(model, site, block, overwrite)]


def _lay_out(values: Float[Tensor, "row column coordinate"], current: Pass) -> tuple[Tensor, Mask]:
    """Values for each token of the prompt, at the positions of one pass; and the positions that have one.

    Like a mask, they lie over the padded batch, or a lone row of them serves the tokens of every input.
    """
    rows = len(current.real)
    width = current.prompt_width
    values = values.to(current.real.device)
    if values.shape[:2] == (rows, width):
        columns = torch.arange(current.start, current.real.shape[1], device=values.device)
        return values[:, columns.clamp(max=width - 1)], current.mask & (columns < width)
    if len(values) == 1 and values.shape[1] >= current.prompt_lengths.max():
        in_prompt = current.mask & (current.numbers < current.prompt_lengths)
        return values[0, current.numbers.clamp(max=values.shape[1] - 1)], in_prompt
    raise OptionError(
        f"replacement= has {tuple(values.shape[:2])} rows and positions, but the input has {(rows, width)}. "
        "Collect it from an input of the same shape."
    )


def ablate_neurons(
    model: Any,
    neurons: Any,
    *,
    replacement: Mapping[int, Replacement] | None = None,
    where: Where | None = None,
) -> list[Hook]:
    """Zero some neurons, or set them to other values.

    Args:
        model: The result of `to_hooked` or `load_model`.
        neurons: Block → indices, or a result of `ablate`. `ablate_target` also takes over its replacement values.
        replacement: Block → a value for each of its indices. By default, zero.
        where: The tokens to edit, in any way that the module lists. By default, all.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> seen = {}
        >>> hooks = si.hooks.ablate_neurons(model, {0: [17]}) + si.hooks.collect(model, "neurons", [0], seen)
        >>> _ = model.run_with_hooks("The cook left", fwd_hooks=hooks)
        >>> float(seen[0][..., 17].abs().max())
        0.0
    """
    origin = getattr(neurons, "settings", {}).get("model")
    neurons = getattr(neurons, "neurons", neurons)
    if not isinstance(neurons, Mapping) or any(isinstance(own, Mapping) for own in neurons.values()):
        raise OptionError(
            "neurons maps a block to indices. Of find_neurons' result, pass one role's: .neurons['Agent']."
        )
    warn_of_other_model(model, origin)

    hooks = []
    for block, indices in neurons.items():
        values = replacement[block] if replacement else 0.0
        hooks += ablate_site(model, "neurons", block, indices=indices, replacement=values, where=where)
    return hooks


def ablate_heads(model: Any, heads: Mapping[int, Sequence[int]], *, where: Where | None = None) -> list[Hook]:
    """Zero the output of attention heads.

    Args:
        model: The result of `to_hooked` or `load_model`.
        heads: Block → head numbers.
        where: The tokens to edit, in any way that the module lists. By default, all.

    Returns:
        Hooks, as a list of `(name, function)`.

    Examples:
        >>> model = si.to_hooked("pythia-70m")
        >>> seen = {}
        >>> hooks = si.hooks.ablate_heads(model, {0: [1]}) + si.hooks.collect(model, "heads", [0], seen)
        >>> _ = model.run_with_hooks("The cook left", fwd_hooks=hooks)
        >>> float(seen[0][:, :, 1].abs().max())
        0.0
    """
    hooks = []
    for block, numbers in heads.items():
        hooks += ablate_site(model, "heads", block, indices=head_coordinates(model, numbers), where=where)
    return hooks


def head_coordinates(model: Any, heads: Sequence[int]) -> list[int]:
    """The coordinates that these heads have at the site "heads", where heads are laid end to end."""
    width = unwrap(model).cfg.d_head
    return [head * width + offset for head in heads for offset in range(width)]


def erase_subspace(
    model: Any, layer: int, eraser: Float[Tensor, "row width"], where: Mask | None = None, toward: Tensor | None = None
) -> list[Hook]:
    """x − ((x − centre) · reads) writes, on the stream at a layer. The rows are the centre, the reads, the writes.

    With another run's states as `toward`, those take the centre's place, which patches the subspace.
    """

    def erase(value: Tensor) -> Tensor:
        rows = eraser.to(value.device, torch.promote_types(value.dtype, torch.float32))
        centre = rows[0] if toward is None else toward.to(rows)
        reads, writes = rows[1:].chunk(2)
        change = (centre - value) @ reads.T @ writes
        return add_at(value, change, where)

    return [bind(model, "input", layer, erase)]


def steer(model: Any, target: Any, *, strength: float = 1.0, positions: Where = "after-first") -> list[Hook]:
    """Add a result's direction to the residual stream, in a run or a generation of your own.

    Args:
        model: The result of `to_hooked` or `load_model`.
        target: A result that found a subspace on prompts or events, or its `target`.
        strength: The multiple of the difference of means that is added. For events, a positive one gives the second
            name the first of their two roles, such as the Agent, and a negative one the other. The target's
            `orientation` says what it does for any prompts.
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
