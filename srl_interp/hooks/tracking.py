"""Following a user's passes, so that a hook knows which token of which prompt each activation belongs to.

A hook function gets only an activation. That does not show where the padding is, how many positions are in the KV
cache, or where the prompt ends and the generated text begins.
"""

import weakref
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from srl_interp.models.backends import backend_of
from srl_interp.models.backends.calls import Call, generation_notes
from srl_interp.models.model import Mask, Model, Tokens
from srl_interp.support.errors import ModelError

from .sites import unwrap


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
            if (method := record()) is not None:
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
        rows, width = call.shape[0], call.cached + call.shape[1]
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
        real = (call.tokens != self._pad_token).flip(1).cumsum(1).flip(1) > 0
        real[:, 0] = True  # a lone BOS can have the id of the padding
        return real
