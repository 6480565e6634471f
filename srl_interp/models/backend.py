"""What a model was called with, which TransformerLens does not tell a hook.

What the package needs from a TransformerLens model, whichever class it has.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from srl_interp.errors import ModelError, check_choice
from srl_interp.models.families import Family, Wiring
from srl_interp.models.fused import FusedModel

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


SITES = {
    "neurons": "blocks.{}.mlp.hook_post",
    "mlp": "blocks.{}.hook_mlp_out",
    "heads": "blocks.{}.attn.hook_z",
    # On RoBERTa, `hook_attn_out` comes after the residual add and the norm: zeroing it erases the stream.
    "attention": "blocks.{}.attn.o.hook_out",
    "residual": "blocks.{}.hook_resid_post",
    "input": "blocks.{}.hook_resid_pre",
}
"""Our name for a place in a block → its hook's name."""
BEFORE_OUTPUT_NORMS = {"mlp output": "blocks.{}.mlp.hook_out", "attention output": "blocks.{}.attn.hook_out"}
"""Two more places, in a family that norms these outputs. Its "mlp" and "attention" come after the norm."""


class Backend(ABC):
    """A view of one TransformerLens model. It holds no state of its own, so it is made whenever it is needed."""

    sites: ClassVar[Mapping[str, str]] = SITES
    token_site: ClassVar[str] = "hook_embed"
    """The hook on the token embeddings alone."""

    def __init__(self, hooked: Any) -> None:
        self.hooked = hooked

    @property
    @abstractmethod
    def family(self) -> Family: ...

    @property
    def plain(self) -> Any:
        """The `transformers` module inside, if there is one. Wrapping has rewritten it."""
        return None

    @property
    @abstractmethod
    def context(self) -> int:
        """The most tokens that the model takes."""

    @property
    @abstractmethod
    def processing(self) -> str:
        """How TransformerLens folded or centred the weights, or "none"."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that decides the model's output, apart from its weights."""

    @abstractmethod
    def start_pass(self, inputs: Mapping[str, Int[Tensor, "batch position"]]) -> None:
        """Call the model's own forward pass, in a way that embeds the tokens and builds the blocks' arguments."""

    @abstractmethod
    def watch_calls(self, report: Report) -> list[RemovableHandle]:
        """Report the inputs of each pass before its blocks run, until the handles are removed. No output changes."""

    def block_arguments(self, block: int, state: Tensor, first: dict[str, Any]) -> dict[str, Any]:
        """A block's keyword arguments, from those of the first block."""
        return first

    @property
    def logit_cap(self) -> float | None:
        """The soft cap on the logits, which comes after the unembedding."""
        return cap if (cap := getattr(self.hooked.cfg, "output_logits_soft_cap", None) or 0) > 0 else None

    @property
    def config(self) -> Any:
        """The `transformers` config, if there is one."""
        return getattr(self.plain, "config", None)

    @abstractmethod
    def unembedding(self) -> tuple[Float[Tensor, "vocabulary width"], Float[Tensor, " vocabulary"] | None]:
        """The weight and bias of the last linear map to the logits."""

    @abstractmethod
    def writing_weights(self, site: str, block: int) -> Float[Tensor, "coordinate width"]:
        """What each coordinate of the site "neurons" or "heads" adds to its part's output."""

    def fused(self) -> FusedModel | None:
        """The model's parts, for passes that go around TransformerLens's blocks, if they are known."""
        return None

    @abstractmethod
    def move(self, target: torch.device | torch.dtype) -> None:
        """Change the model's device or dtype, in place."""

    @abstractmethod
    def give_tokenizer(self, tokenizer: Any) -> None:
        """Give a model that has no tokenizer this one, which it may change."""

    @abstractmethod
    def untrained(self, seed: int) -> Any:
        """A TransformerLens model of the same architecture, device and dtype, with fresh weights."""

    @abstractmethod
    def _wiring(self) -> Wiring: ...

    def wiring(self) -> Wiring:
        """The steps that a decomposition must follow."""
        self.family.require("decomposition")
        if self.processing not in ("none", "centred"):
            raise ModelError(
                "Decomposition needs unprocessed weights. Load by name, or with from_pretrained_no_processing."
            )
        return self._wiring()

    def attention_names(self, block: int) -> tuple[str, str]:
        """The names of the hooks on a block's attention pattern and on its values."""
        stem = self.site_name("heads", block).removesuffix("z")
        return f"{stem}pattern", f"{stem}v"

    @contextmanager
    def showing_patterns(self) -> Iterator[None]:
        """Run an encoder's attention step by step, since a fused kernel has no pattern to show."""
        usual = None if self.family.causal else self.config._attn_implementation
        try:
            if usual:
                self.config._attn_implementation = "eager"
            yield
        finally:
            if usual:
                self.config._attn_implementation = usual

    def site_name(self, site: str, block: int) -> str:
        """The name of the hook at a site, such as "neurons", of a block."""
        if site in BEFORE_OUTPUT_NORMS and self.family.output_norms:
            return BEFORE_OUTPUT_NORMS[site].format(block)
        check_choice("site", site, SITES)
        if not 0 <= block < self.hooked.cfg.n_layers:
            raise ModelError(f"There is no block {block}: this model has blocks 0 to {self.hooked.cfg.n_layers - 1}.")
        if site in ("attention", "heads", "mlp"):
            self.family.require("components")
        name = "blocks.{}.hook_attn_out" if site == "attention" and self.family.output_norms else self.sites[site]
        return name.format(block)
