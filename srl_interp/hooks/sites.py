"""Where a hook acts: at which site of which model, and on which tokens.

A hook function gets only an activation. That does not show where the padding is, how many positions are in the KV
cache, or where the prompt ends and the generated text begins. So a `Tracker` follows the user's calls of the model, and
describes each as a `Pass`.

`read_positions` turns each way of naming tokens into a mask for any such pass. Numbers count a row's own tokens, so a
row gets the same edit alone and in a batch, with or without the KV cache.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from srl_interp.errors import ModelError, OptionError, check_choice, warn
from srl_interp.models.backend import Backend, Call, generation_notes
from srl_interp.models.model import Hook, Mask, Model, Tokens, backend_of, fingerprint_of, is_wrapped
from srl_interp.results.provenance import is_published, other_model_warning


def unwrap(model: Any) -> Any:
    """The TransformerLens model, from the result of `to_hooked` or of `load_model`."""
    hooked = model if is_wrapped(model) else getattr(model, "hooked", None)
    if hooked is None:
        raise ModelError(
            "Hooks need a TransformerLens model. Pass the result of to_hooked(model) or load_model(model)."
        )
    return hooked


def backend_for(model: Any) -> Backend:
    """The backend, from the result of `to_hooked` or of `load_model`."""
    return model.backend if isinstance(model, Model) else backend_of(unwrap(model))


def bind(model: Any, site: str, block: int, function: Callable[[Tensor], Tensor | None]) -> Hook:
    """A hook that calls `function` on a site's activation.

    A function that needs its block must be given it, since a bridge's `hook.name` is not the name that was asked for.
    """
    name = backend_for(model).site_name(site, block)
    return name, lambda value, hook: function(value)


def apply(hooks: list[Hook], value: Tensor) -> Tensor:
    """What the hooks of one site make of an activation."""
    for _, function in hooks:
        value = function(value, hook=None)
    return value


def add_at(value: Tensor, change: Tensor, where: Mask | None) -> Tensor:
    """An activation plus a change of [batch, position, coordinate], at some positions or at all."""
    if where is not None:
        change = change * where.to(value.device)[..., None]
    return value + change.to(value.dtype).reshape(value.shape)


def warn_of_other_model(model: Any, origin: Mapping[str, Any] | None) -> None:
    """Warn as the verbs do, unless `origin` describes this model. The weights are hashed only if no name decides it."""
    hooked = unwrap(model)
    if not origin or _is_published_as(model, origin):
        return
    if fingerprint_of(hooked) != origin.get("fingerprint"):
        warn(other_model_warning(origin))


def _is_published_as(model: Any, origin: Mapping[str, Any]) -> bool:
    """Whether `origin` describes a model on the hub, and this one has its name or its commit."""
    if not is_published(origin):
        return False
    if isinstance(model, Model):
        return (model.name, model.revision) == (origin["name"], origin["revision"])
    config = backend_of(model).config
    if config is None:  # a HookedTransformer knows its name, but not its revision
        return bool(model.cfg.model_name == origin["name"])
    return bool(getattr(config, "_commit_hash", None) == origin["revision"])


@dataclass(frozen=True)
class Pass:
    """One pass of a model. A *column* is a place in the padded batch, counted from the first that is in the cache.

    Attributes:
        real: Which columns hold tokens rather than padding, up to the last one of this pass.
        start: The first column that this pass computes. Those before it are in the KV cache.
        prompt_width: The number of columns of the prompt. Later ones hold generated tokens.
        tokens: The token ids of this pass, laid out as its activations are. None if it began from embeddings.
        prompt_tokens: The same for the prompt's columns.
    """

    real: Bool[Tensor, "batch column"]
    start: int
    prompt_width: int
    tokens: Tokens | None
    prompt_tokens: Int[Tensor, "batch column"] | None

    @property
    def mask(self) -> Mask:
        """Which positions of this pass hold tokens rather than padding."""
        return self.real[:, self.start :]

    @property
    def numbers(self) -> Int[Tensor, "batch position"]:
        """Each position's number among its own row's tokens, from 0. At padding it means nothing."""
        return (self.real.cumsum(1) - 1).clamp(min=0)[:, self.start :]

    @property
    def prompt_lengths(self) -> Int[Tensor, "batch 1"]:
        """The number of tokens in each row's prompt."""
        return self.real[:, : self.prompt_width].sum(1, keepdim=True)


class Tracker:
    """Watches the calls of a model for as long as it lives, which is as long as the hooks that hold it."""

    def __init__(self, model: Any) -> None:
        hooked = unwrap(model)
        self._pad_token: int | None = getattr(hooked.tokenizer, "pad_token_id", None)
        if self._pad_token is None and isinstance(model, Model):
            self._pad_token = model.tokenizer.padding
        self._call: Call | None = None
        self._prompt: Call | None = None
        self._generating = False

        # The model must not keep its tracker alive, or it would never be rid of it.
        record = weakref.WeakMethod(self._record)

        def report(call: Call) -> None:
            method = record()
            if method is not None:
                method(call)

        for handle in backend_of(hooked).watch_calls(report):
            weakref.finalize(self, handle.remove)

    def _record(self, call: Call) -> None:
        notes = generation_notes()
        self._call = call
        self._generating = notes is not None
        if notes is not None:
            self._prompt = notes.setdefault("prompt", call)
        elif call.cached == 0 or self._prompt is None:
            self._prompt = call

    def saw(self, value: Tensor) -> bool:
        """Whether the model's latest call can have produced this activation."""
        return self._call is not None and self._call.shape == value.shape[:2]

    def current(self, value: Tensor) -> Pass:
        """The pass that an activation belongs to, with its tensors on that activation's device."""
        call, prompt = self._call, self._prompt
        if call is None or prompt is None or not self.saw(value):
            raise ModelError(
                "These hooks did not see this pass begin, so they cannot tell its tokens from its padding. "
                "Build them with the very model that you run, and call that model rather than its blocks."
            )

        tokens = None if call.tokens is None else call.tokens.to(value.device)
        whole_prompt = prompt.tokens is not None and prompt.cached == 0
        return Pass(
            real=self._real_columns(call).to(value.device),
            start=call.cached,
            prompt_width=prompt.cached + prompt.shape[1],
            tokens=tokens,
            prompt_tokens=prompt.tokens if whole_prompt else None,
        )

    def _real_columns(self, call: Call) -> Bool[Tensor, "batch column"]:
        """Which columns hold tokens rather than padding."""
        rows = call.shape[0]
        width = call.cached + call.shape[1]

        given = call.attention_mask
        if isinstance(given, Tensor) and given.ndim == 2:
            return given[:, :width].bool().expand(rows, width)
        if isinstance(given, Tensor):  # [batch, head, query, key], which is boolean or is added to the scores
            visible = given == 0 if given.is_floating_point() else given.bool()
            return visible.flatten(1, 2).any(1)[:, :width].expand(rows, width)
        if given is not None:
            raise ModelError("These hooks need the attention mask as one tensor. Generate with the default KV cache.")

        # TransformerLens pads a list of texts on the right and passes no mask, since no token can see that padding.
        may_be_padded = rows > 1 and call.cached == 0 and not self._generating
        if not may_be_padded or call.tokens is None or self._pad_token is None:
            return torch.ones(rows, width, dtype=torch.bool)
        tokens_from_here_on = (call.tokens != self._pad_token).flip(1).cumsum(1).flip(1)
        real = tokens_from_here_on > 0
        real[:, 0] = True  # a lone BOS can have the id of the padding
        return real


Where = str | int | slice | Sequence[int] | np.ndarray | Tensor
"""What `where=` and `positions=` take."""
_NAMED = {"all": slice(None), "after-first": slice(1, None)}


@dataclass(frozen=True)
class _Slice:
    """A slice of each row's prompt. One that is open at the end goes on through the generated tokens."""

    start: int
    stop: int | None
    step: int

    def mask(self, current: Pass) -> Mask:
        numbers = current.numbers
        lengths = current.prompt_lengths
        start = self.start if self.start >= 0 else (lengths + self.start).clamp(min=0)
        chosen = current.mask & (numbers >= start) & ((numbers - start) % self.step == 0)
        if self.stop is None:
            return chosen
        stop = self.stop if self.stop >= 0 else lengths + self.stop
        return chosen & (numbers < stop)


@dataclass(frozen=True)
class _Numbers:
    """Tokens of each row's prompt. -1 is the last token of every step, so it takes in the generated ones too."""

    option: str
    wanted: Int[Tensor, " number"]

    def mask(self, current: Pass) -> Mask:
        numbers = current.numbers
        lengths = current.prompt_lengths
        shortest = int(lengths.min())
        if self.wanted.max() >= shortest or self.wanted.min() < -shortest:
            which = "this input" if len(lengths) == 1 else f"row {int(lengths.argmin())} of this input"
            raise OptionError(f"{self.option}= reaches beyond {which}, which has {shortest} tokens.")

        wanted = self.wanted.to(numbers.device)
        from_start = torch.where(wanted < 0, wanted + lengths, wanted)
        chosen = (numbers[:, :, None] == from_start[:, None]).any(2)
        if -1 in self.wanted:
            chosen |= numbers >= lengths
        return chosen & current.mask


@dataclass(frozen=True)
class Marks:
    """A mask of the prompt. With a row for each input it lies over the padded batch; a lone row serves every input."""

    option: str
    marks: Bool[Tensor, "row column"]

    def mask(self, current: Pass) -> Mask:
        rows = len(current.real)
        width = current.prompt_width
        marks = self.marks.to(current.real.device)
        if marks.shape == (rows, width):
            generated = current.real.shape[1] - width
            return torch.nn.functional.pad(marks, (0, generated))[:, current.start :] & current.mask

        if len(marks) > 1:
            raise OptionError(
                f"The mask in {self.option}= has the shape {tuple(marks.shape)}, but the input has {(rows, width)}. "
                "Give it the shape of the padded tokens, with any BOS."
            )
        if marks[0, width:].any():
            raise OptionError(f"{self.option}= reaches beyond this input, which has {width} tokens.")
        in_prompt = current.mask & (current.numbers < current.prompt_lengths)
        return torch.isin(current.numbers, marks[0].nonzero()) & in_prompt


def read_positions(option: str, given: Any) -> _Slice | _Numbers | Marks:
    """Check what the user gave as `option`. The result's `mask(current)` marks those tokens in a pass."""
    if isinstance(given, str):
        check_choice(option, given, _NAMED)
        given = _NAMED[given]
    if isinstance(given, slice):
        return _read_slice(option, given)

    unreadable = OptionError(
        f"{option}= names tokens by whole numbers, and at least one, or by a slice or a mask of 0s and 1s; "
        f"not {given!r:.40}."
    )
    try:
        values = torch.as_tensor(given, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise unreadable from error
    if values.numel() == 0:
        raise unreadable
    if _is_mask(values):
        return Marks(option, torch.atleast_2d(values.bool()))
    if values.ndim > 1 or values.is_floating_point() or values.dtype == torch.bool:
        raise unreadable
    return _Numbers(option, torch.atleast_1d(values.long()))


def _read_slice(option: str, given: slice) -> _Slice:
    unreadable = OptionError(f"A slice in {option}= needs whole numbers and a step above 0; not {given}.")
    try:
        _, _, step = given.indices(0)
    except (TypeError, ValueError) as error:
        raise unreadable from error
    if step < 0:
        raise unreadable
    stop = None if given.stop is None else int(given.stop)
    return _Slice(int(given.start or 0), stop, step)


def _is_mask(values: Tensor) -> bool:
    """Whether these are the 0s and 1s of a mask. A list of token numbers has one axis and repeats none of them."""
    if values.ndim not in (1, 2) or not ((values == 0) | (values == 1)).all():
        return False
    return values.dtype == torch.bool or values.ndim == 2 or len(values.unique()) < len(values)
