"""What a model was called with, which TransformerLens does not tell a hook."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from jaxtyping import Int
from torch import Tensor

_LIBRARIES = ("transformer_lens.", "transformers.")
_GENERATING = ("generate", "generate_stream")


@dataclass(frozen=True)
class Call:
    """The inputs of one pass.

    Attributes:
        shape: The number of rows, and of the positions that this pass computes.
        tokens: Their token ids, or None if the pass began from embeddings or from a later block.
        attention_mask: As the model got it. It covers the cached positions too.
        cached: The number of earlier positions that are in the KV cache.
    """

    shape: tuple[int, int]
    tokens: Int[Tensor, "batch position"] | None
    attention_mask: Any
    cached: int


Report = Callable[[Call], None]


def generation_notes() -> dict[str, Any] | None:
    """A dictionary that lasts as long as the running call of `generate`, or None outside such a call.

    Without a KV cache, a step of generation has the very arguments of a new prompt that is one token longer. Only the
    call stack tells the two apart, so the notes are kept in the frame of that call, and go when it returns.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name in _GENERATING and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            notes: dict[str, Any] = frame.f_locals.setdefault("srl_interp notes", {})
            return notes
        frame = frame.f_back
    return None
