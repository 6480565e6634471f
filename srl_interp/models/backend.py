"""What the package needs from a TransformerLens model, whichever class it has.

`bridge.py` implements this for `TransformerBridge`, and `hooked.py` for `HookedTransformer`.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar

from jaxtyping import Float, Int
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from srl_interp.errors import ModelError, check_choice
from srl_interp.models.families import Family, Wiring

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


@dataclass(frozen=True)
class Call:
    """The inputs of one pass, which TransformerLens does not tell a hook.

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


class Backend(ABC):
    """A view of one TransformerLens model. It is cheap to make, and changes nothing in the model.

    Attributes:
        hooked: The TransformerLens model.
        plain: The `transformers` module inside it, which wrapping has rewritten. A `HookedTransformer` has none.
        config: That module's config, or None.
        context: The most tokens that the model takes.
        logit_cap: The soft cap on the logits, which comes after the unembedding, or None.
        sites: Our name for a place in a block → its hook's name.
        token_site: The hook on the token embeddings alone.
    """

    hooked: Any
    plain: Any = None
    config: Any = None
    context: int
    logit_cap: float | None
    sites: ClassVar[Mapping[str, str]] = SITES
    token_site: ClassVar[str] = "hook_embed"

    @property
    @abstractmethod
    def family(self) -> Family:
        """The model's family. Asking for it raises `ModelError` if the architecture cannot be analysed."""

    @property
    @abstractmethod
    def processing(self) -> str:
        """How TransformerLens folded or centred the weights, or "none"."""

    def site_name(self, site: str, block: int) -> str:
        """The name of the hook at a site, such as "neurons", of a block."""
        if site in BEFORE_OUTPUT_NORMS and self.family.output_norms:
            return BEFORE_OUTPUT_NORMS[site].format(block)

        check_choice("site", site, SITES)
        if not 0 <= block < self.hooked.cfg.n_layers:
            raise ModelError(f"There is no block {block}: this model has blocks 0 to {self.hooked.cfg.n_layers - 1}.")
        if site in ("attention", "heads", "mlp"):
            self.family.require("components")

        if site == "attention" and self.family.output_norms:
            return f"blocks.{block}.hook_attn_out"
        return self.sites[site].format(block)

    @abstractmethod
    def start_pass(self, inputs: Mapping[str, Int[Tensor, "batch position"]]) -> None:
        """Call the model's own forward pass, in a way that embeds the tokens and builds the blocks' arguments."""

    def block_arguments(self, block: int, state: Tensor, first: dict[str, Any]) -> dict[str, Any]:
        """A block's keyword arguments, from those of the first block."""
        return first

    @abstractmethod
    def watch_calls(self, report: Report) -> list[RemovableHandle]:
        """Report the inputs of each pass before its blocks run, until the handles are removed. No output changes."""

    @abstractmethod
    def unembedding(self) -> tuple[Float[Tensor, "vocabulary width"], Float[Tensor, " vocabulary"] | None]:
        """The weight and bias of the last linear map to the logits."""

    @abstractmethod
    def writing_weights(self, site: str, block: int) -> Float[Tensor, "coordinate width"]:
        """What each coordinate of the site "neurons" or "heads" adds to its part's output."""

    @abstractmethod
    def wiring(self) -> Wiring:
        """The steps that a decomposition must follow. It raises what `require_decomposable` does."""

    @abstractmethod
    def untrained(self, seed: int) -> Any:
        """A TransformerLens model of the same architecture, device and dtype, with fresh weights."""


def require_decomposable(backend: Backend) -> None:
    """Raise `ModelError` unless the rules of decomposition cover the model's blocks and its weights."""
    backend.family.require("decomposition")
    if backend.processing not in ("none", "centred"):
        raise ModelError(
            "Decomposition needs unprocessed weights. Load by name, or with from_pretrained_no_processing."
        )


def attention_names(backend: Backend, block: int) -> tuple[str, str]:
    """The names of the hooks on a block's attention pattern and on its values."""
    stem = backend.site_name("heads", block).removesuffix("z")
    return f"{stem}pattern", f"{stem}v"


@contextmanager
def showing_patterns(backend: Backend) -> Iterator[None]:
    """Run an encoder's attention step by step, since a fused kernel has no pattern to show."""
    usual = None if backend.family.causal else backend.config._attn_implementation
    if not usual:
        yield
        return

    backend.config._attn_implementation = "eager"
    try:
        yield
    finally:
        backend.config._attn_implementation = usual


_LIBRARIES = ("transformer_lens.", "transformers.")
_GENERATING = ("generate", "generate_stream")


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
