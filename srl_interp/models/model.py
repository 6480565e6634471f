"""A model ready for analysis: its sizes, its identity, and passes over a range of its blocks.

It is the same for both of TransformerLens's kinds of model. What differs between them is in its `backend`.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from srl_interp.errors import ModelError
from srl_interp.models.backend import Backend
from srl_interp.models.bridge import BridgeBackend
from srl_interp.models.families import Family, logit_scale
from srl_interp.models.hooked import HookedBackend
from srl_interp.models.tokenizers import Tokenizer
from srl_interp.models.weights import count_user_hooks, describe_config, hash_weights
from srl_interp.support.values import digest

Hook = tuple[str, Callable[..., Any]]
Tokens = Int[Tensor, "batch position"]
Mask = Bool[Tensor, "batch position"]
States = Float[Tensor, "batch position width"]

# By class name, since 4.x raises on asking for `HookedTransformer`.
_BACKENDS: dict[str, Callable[[Any], Backend]] = {
    "TransformerBridge": BridgeBackend,
    "HookedTransformer": HookedBackend,
}


def is_wrapped(model: object) -> bool:
    """Whether this is a TransformerLens model."""
    return any(base.__name__ in _BACKENDS for base in type(model).__mro__)


def backend_of(hooked: Any) -> Backend:
    """The interface to a TransformerLens model."""
    kind = next(base.__name__ for base in type(hooked).__mro__ if base.__name__ in _BACKENDS)
    return _BACKENDS[kind](hooked)


def fingerprint_of(hooked: Any) -> str:
    """A hash of what a TransformerLens model computes."""
    backend = backend_of(hooked)
    if backend.config is None:
        settings = {key: value for key, value in vars(hooked.cfg).items() if "name" not in key}
    else:
        settings = describe_config(backend.config)
    settings = json.loads(json.dumps(settings, default=str))
    device = next(hooked.parameters()).device
    return digest(hash_weights(hooked), settings, backend.processing, device.type)[:16]


class _ReachedBlocks(Exception):
    """Carries the first block's arguments out of the model's own forward pass."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A loaded model with its tokenizer, as `load_model` returns it. `hooked` is the TransformerLens model.

    A *layer* that is read counts the blocks before it: 0 is the embeddings, and `n_layers` is the final state,
    after a decoder's last norm. Blocks themselves, and so neurons, are numbered from 0.

    Examples:
        >>> model = si.load_model("pythia-70m")
        >>> model.family.name, model.causal
        ('pythia', True)
    """

    hooked: Any
    tokenizer: Tokenizer
    name: str
    revision: str | None = None
    parameters: int = 0
    folder: Path | None = None
    has_language_head: bool = True
    carries_hooks: bool = False
    """The source had torch hooks, whose effect wrapping may hide from `count_user_hooks`."""
    branch: str | None = None
    """The branch or tag that was asked for. `revision` is the commit that it stood for."""
    bos_first: bool = False
    """Questions begin with a BOS whatever the family, as a dictionary that was trained that way needs."""
    chat: bool = False
    """Stimuli are given as a user's turn, in the tokenizer's template."""
    backend: Backend = field(init=False)
    """What differs between TransformerLens's two kinds of model."""
    family: Family = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "backend", backend_of(self.hooked))
        object.__setattr__(self, "family", self.backend.family)
        object.__setattr__(self, "tokenizer", self.tokenizer.laid_out_for(self.family, self.bos_first))

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.n_layers} blocks, width {self.d_model}, {self.dtype}, {self.device})"

    @property
    def causal(self) -> bool:
        return self.family.causal

    @property
    def n_layers(self) -> int:
        return int(self.hooked.cfg.n_layers)

    @property
    def n_heads(self) -> int:
        return int(self.hooked.cfg.n_heads)

    @property
    def d_model(self) -> int:
        return int(self.hooked.cfg.d_model)

    @property
    def d_mlp(self) -> int:
        return int(self.hooked.cfg.d_mlp)

    @property
    def context(self) -> int:
        return self.backend.context

    @property
    def bos(self) -> int:
        """The token that opens a text: the tokenizer's BOS, else the config's, else the separator."""
        if self.tokenizer.opener is not None:
            return self.tokenizer.opener
        named = getattr(self.backend.config, "bos_token_id", None)
        if isinstance(named, int) and 0 <= named < len(self.tokenizer):
            return named
        return self.tokenizer.separator

    @property
    def device(self) -> torch.device:
        return torch.device(next(self.hooked.parameters()).device)

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = next(self.hooked.blocks[0].mlp.parameters()).dtype
        return dtype

    @property
    def processing(self) -> str:
        """Whether TransformerLens folded or centred the weights, which changes hidden states."""
        return self.backend.processing

    def in_chat(self) -> "Model":
        """This model, taking stimuli as a user's turn."""
        if not self.causal or not getattr(self.tokenizer.source, "chat_template", None):
            raise ModelError(
                f"chat=True needs a chat template, and {self.name} has none. Use an instruction-tuned model."
            )
        return replace(self, chat=True)

    def has_user_hooks(self) -> bool:
        """Whether hooks that are not the package's own may change what the model computes."""
        return self.carries_hooks or count_user_hooks(self.hooked) > 0

    def fingerprint(self) -> str:
        """A hash of what the model computes. It is taken anew each time, since weights can change in place."""
        return fingerprint_of(self.hooked)

    def describe(self) -> dict[str, Any]:
        """What a result's settings say of the model."""
        return {
            "name": self.name,
            "revision": self.revision,
            "branch": self.branch,
            "fingerprint": self.fingerprint(),
            "family": self.family.name,
            "parameters": self.parameters,
            "layers": self.n_layers,
            "neurons": self.d_mlp,
            "heads": self.n_heads,
            "backend": type(self.hooked).__name__,
            "processing": self.processing,
            "user_hooks": self.has_user_hooks(),
            "dtype": str(self.dtype).removeprefix("torch."),
            "device": self.device.type,
        }

    @contextmanager
    def hooks(self, hooks: Sequence[Hook]) -> Iterator[None]:
        """Apply hooks in evaluation mode, restore the model afterwards, and raise if a hook never fired."""
        unfired = {index: name for index, (name, _) in enumerate(hooks)}

        def noting_its_call(index: int, function: Callable[..., Any]) -> Callable[..., Any]:
            def call(value: Tensor, hook: Any) -> Any:
                unfired.pop(index, None)
                return function(value, hook=hook)

            return call

        noted = [(name, noting_its_call(index, function)) for index, (name, function) in enumerate(hooks)]
        in_training = [part for part in self.hooked.modules() if part.training]
        try:
            for part in in_training:
                part.training = False
            with self.hooked.hooks(fwd_hooks=noted):
                yield
                if unfired:
                    raise ModelError(
                        f"The hook at {next(iter(unfired.values()))} never fired, so its effect would read as zero. "
                        f"That site is above the layer read, or {self.name} does not use it."
                    )
        finally:
            for part in in_training:
                part.training = True

    def run(
        self,
        tokens: Tokens,
        mask: Mask,
        *,
        hooks: Sequence[Hook] = (),
        layer: int | None = None,
        resume: tuple[int, States] | None = None,
    ) -> States:
        """The state at `layer` for right-padded tokens. `resume` is a block and the residual that enters it.

        Only the blocks in between run, and the unembedding never does.
        """
        if layer is None:
            layer = self.n_layers

        with self.hooks(hooks):
            (embedded, *args), kwargs = self._first_block_arguments(tokens, mask)
            start, state = resume or (0, embedded)
            for index, block in list(enumerate(self.hooked.blocks))[start:layer]:
                state = block(state, *args, **self.backend.block_arguments(index, state, kwargs))
                if isinstance(state, tuple):
                    state = state[0]
            if layer == self.n_layers and not self.family.norm_after and hasattr(self.hooked, "ln_final"):
                state = self.hooked.ln_final(state)
        return state

    def _first_block_arguments(self, tokens: Tokens, mask: Mask) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Let the model embed the tokens and build its masks and rotations, and take them at the first block."""

        def intercept(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            raise _ReachedBlocks(args, kwargs)

        try:
            with self.hooked.blocks[0].register_forward_pre_hook(intercept, with_kwargs=True, prepend=True):
                self.backend.start_pass(self.tokenizer.inputs(tokens, mask))
        except _ReachedBlocks as reached:
            return reached.args[0], reached.args[1]
        raise ModelError(f"{self.name} never called its first block, so it cannot be analysed.")

    def unembed(self, final: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch vocabulary"]:
        """The logits of every token, from final states."""
        if not self.has_language_head:
            raise ModelError(f"{self.name} came without a language-model head, so it has no next-token scores.")
        to_logits = self.hooked.unembed if self.causal else getattr(self.backend.plain, self.family.language_head)
        with self.hooks([]):
            logits: Tensor = to_logits(final[None])[0]
        return self._scaled(logits)

    def token_logits(self, final: Float[Tensor, "row width"], tokens: Int[Tensor, " row"]) -> Float[Tensor, " row"]:
        """A decoder's logit of one token for each final state, without computing the others."""
        weight, bias = self.backend.unembedding()
        logits = (final * weight[tokens].to(final)).sum(1)
        if bias is not None:
            logits = logits + bias[tokens]
        return self._scaled(logits)

    def _scaled(self, logits: Tensor) -> Tensor:
        """The logits with the scale and the soft cap that some families apply after the unembedding."""
        scale = logit_scale(self.backend.config)
        if scale != 1:
            logits = logits * scale
        cap = self.backend.logit_cap
        if cap:
            logits = (logits / cap).tanh() * cap
        return logits

    def unembedding(self, token: int) -> tuple[Float[Tensor, "width 1"], Float[Tensor, " 1"] | None]:
        """The weight and bias that give one token's logit from a decoder's final state."""
        weight, bias = self.backend.unembedding()
        return weight[token, :, None], None if bias is None else bias[token, None]


def processing_warnings(model: Model) -> list[str]:
    """A warning if TransformerLens has folded or centred the weights."""
    if model.processing == "none":
        return []
    return [
        f"The weights of {model.name} are processed ({model.processing}), so its hidden states differ from the "
        "original's. Load it by name, or with from_pretrained_no_processing, to compare with other results."
    ]
