"""The ways in which a user names the tokens to edit, each turned into a mask for any pass.

Numbers count a row's own tokens, so a row gets the same edit alone and in a batch, with or without the KV cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from srl_interp.models.model import Mask
from srl_interp.support.errors import OptionError, check_choice

from .tracking import Pass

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
        numbers, lengths = current.numbers, current.prompt_lengths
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
        numbers, lengths = current.numbers, current.prompt_lengths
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
        rows, width = len(current.real), current.prompt_width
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


def _read_slice(option: str, given: slice) -> _Slice:
    try:
        _, _, step = given.indices(0)
    except (TypeError, ValueError) as error:
        raise OptionError(f"A slice in {option}= needs whole numbers and a step above 0; not {given}.") from error
    if step < 0:
        raise OptionError(f"A slice in {option}= needs whole numbers and a step above 0; not {given}.")
    stop = None if given.stop is None else int(given.stop)
    return _Slice(int(given.start or 0), stop, step)


def _is_mask(values: Tensor) -> bool:
    """Whether these are the 0s and 1s of a mask. A list of token numbers has one axis and repeats none of them."""
    if values.ndim not in (1, 2) or not ((values == 0) | (values == 1)).all():
        return False
    return values.dtype == torch.bool or values.ndim == 2 or len(values.unique()) < len(values)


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
