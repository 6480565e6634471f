"""Running a sparse dictionary as it was trained, and the hooks that replace its features.

Any object with `encode` and `decode` will do. Those of SAELens and sparsify are known by their attributes, so that
neither library is needed.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.models.backends import backend_of
from srl_interp.models.model import Hook, Mask
from srl_interp.models.torch_state import is_out_of_memory
from srl_interp.support.errors import OptionError, first_line

from .overwriting import Replacement
from .sites import add_at, bind, unwrap

_SITES = {
    "hook_resid_pre": "input",
    "hook_in": "input",
    "hook_resid_post": "residual",
    "hook_out": "residual",
    "hook_mlp_out": "mlp",
    "mlp.hook_out": "mlp",
    "hook_attn_out": "attention",
    "attn.hook_out": "attention",
    "attn.hook_z": "heads",
    "mlp.hook_post": "neurons",
}
"""The hooks that a SAELens dictionary may name → our sites."""
_MODULE_OUTPUTS = ("mlp.hook_out", "attn.hook_out")
"""The hooks that come before the norm, in a family that norms these outputs."""
Codes = Float[Tensor, "batch position feature"]


class Dictionary:
    """A user's dictionary, with what it says of its own training.

    Attributes:
        source: The user's object.
        from_library: Whether it is SAELens's or sparsify's, and so was trained to reconstruct its site.
        place: The site and the block that it names, if it names any.
        model_name: The model that it names, if it names one.
        needs_bos: Whether it was trained on inputs that begin with a BOS.
    """

    def __init__(self, source: Any) -> None:
        if not all(callable(getattr(source, name, None)) for name in ("encode", "decode")):
            raise OptionError(f"A dictionary needs encode and decode, which a {type(source).__name__} lacks.")
        config = getattr(source, "cfg", None)
        about = getattr(config, "metadata", config)
        if getattr(config, "transcode", False) or hasattr(config, "d_out"):
            raise OptionError(
                "This dictionary is a transcoder, which predicts an MLP's output from its input. Only an autoencoder, "
                "which reconstructs one site, can be a target."
            )
        if hasattr(config, "n_attn_layers"):
            raise OptionError(
                "This is a temporal dictionary, whose features at a token depend on the tokens before it. Only one "
                "that encodes each token on its own can be a target."
            )
        processing = getattr(about, "model_from_pretrained_kwargs", None) or {}
        self.source, self._top_k = source, hasattr(source, "num_latents")
        self.from_library = self._top_k or hasattr(config, "d_sae")
        self.model_name: str | None = getattr(about, "model_name", None)
        self.needs_bos, self.place = bool(getattr(about, "prepend_bos", False)), _place_of(about)
        self._centres, self._by_head = (
            processing.get("center_writing_weights"),
            getattr(source, "hook_z_reshaping_mode", False),
        )
        self._before_norm = str(getattr(about, "hook_name", "")).endswith(_MODULE_OUTPUTS)
        if self.place and self.place[0] == "heads" and processing.get("fold_value_biases"):
            raise OptionError("This hook_z dictionary was trained with folded value biases, which is not supported.")

    def site_in(self, model: Any, site: str) -> str:
        """Where it runs in this model: at `site`, or just before that site's norm if it was trained there."""
        has_norm = site in ("mlp", "attention") and backend_of(unwrap(model)).family.output_norms
        return f"{site} output" if has_norm and self._before_norm else site

    def _placed(self, value: Tensor) -> Tensor:
        """The dictionary runs where, and in the dtype that, its weights are."""
        return value.to(next(self.source.parameters(), value) if isinstance(self.source, torch.nn.Module) else value)

    def as_trained(self, site: str, value: Tensor) -> Float[Tensor, "batch position width"]:
        """A site's values as the dictionary saw them. Centred weights take the mean off all that is in the stream."""
        value = value.flatten(2)
        return value - value.mean(-1, keepdim=True) if self._centres and site not in ("heads", "neurons") else value

    def encode(self, site: str, value: Tensor) -> Codes:
        """A site's features, on the site's device."""
        tokens = self._placed(self.as_trained(site, value).flatten(0, 1))
        try:
            codes = self.source.encode(tokens.view(len(tokens), *value.shape[2:]) if self._by_head else tokens)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            problem = f"The dictionary cannot encode this site, of width {tokens.shape[-1]} ({first_line(error)})."
            raise OptionError(problem) from error
        if self._top_k:
            codes = codes.top_acts.new_zeros(len(tokens), self.source.num_latents).scatter(
                1, codes.top_indices, codes.top_acts
            )
        return codes.unflatten(0, value.shape[:2]).to(value.device)

    def decode(self, codes: Codes) -> Float[Tensor, "batch position width"]:
        """What these features stand for. Some dictionaries need it to follow the `encode` of the same tokens."""
        tokens = self._placed(codes.flatten(0, 1))
        decoded = tokens @ self.source.W_dec + self.source.b_dec if self._top_k else self.source.decode(tokens)
        return decoded.flatten(1).unflatten(0, codes.shape[:2]).to(codes.device)


def _place_of(about: Any) -> tuple[str, int] | None:
    if not (name := getattr(about, "hook_name", None)):
        return None
    parts = re.fullmatch(r"blocks\.([0-9]+)\.(.+)", name)
    if not parts or parts[2] not in _SITES or getattr(about, "hook_head_index", None) is not None:
        raise OptionError(
            f"The dictionary was trained at {name}, which is not supported. These are: {', '.join(_SITES)}."
        )
    return _SITES[parts[2]], int(parts[1])


def replace_features(
    model: Any,
    dictionary: Dictionary,
    site: str,
    block: int,
    indices: Sequence[int],
    replacement: Replacement,
    where: Mask | None,
    strength: float = 1.0,
) -> list[Hook]:
    """Add to a site what replacing some features changes in its reconstruction. The dictionary's error is kept."""

    def edit(value: Tensor) -> Tensor:
        before = dictionary.decode(dictionary.encode(site, value))
        codes = dictionary.encode(site, value).clone()
        codes[..., list(indices)] = torch.as_tensor(replacement).to(codes)
        return add_at(value, strength * (dictionary.decode(codes) - before), where)

    return [bind(model, dictionary.site_in(model, site), block, edit)]
