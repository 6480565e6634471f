"""The paper's custom GPTs: GPT-2's architecture with BERT's uncased vocabulary."""

from typing import Any, NamedTuple

import transformers

from srl_interp.options.choices import Size
from srl_interp.support.errors import OptionError, check_choice, check_count

from .names import TOKENIZER_KEY
from .torch_state import seeded

TOKENIZER = "google-bert/bert-base-uncased"
VOCABULARY = 30522
_PAD, _CLS, _SEP = 0, 101, 102


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    dropout: float


SIZES: dict[str, Shape] = {
    "tiny": Shape(2, 128, 2, 0.05),
    "small": Shape(4, 256, 4, 0.1),
    "base": Shape(6, 512, 8, 0.1),
    "medium": Shape(8, 768, 12, 0.1),
}


def custom_gpt(
    size: Size = "tiny",
    *,
    layers: int | None = None,
    width: int | None = None,
    heads: int | None = None,
    dropout: float | None = None,
    context: int = 512,
    seed: int = 42,
) -> Any:
    """Make one of the first paper's small GPTs, untrained.

    Args:
        size: The paper's size.
        layers: The number of blocks, in place of the size's.
        width: The width, in place of the size's.
        heads: The number of attention heads. By default they are 64 wide, if the width allows.
        dropout: The dropout rate, in place of the size's.
        context: The most tokens that it takes.
        seed: Fixes the weights.

    Returns:
        A `GPT2LMHeadModel` with BERT's uncased vocabulary.

    Examples:
        >>> si.custom_gpt("tiny").num_parameters(exclude_embeddings=True)
        396800
    """
    check_choice("size", name := str(size).lower(), SIZES)
    preset = SIZES[name]
    width = preset.width if width is None else check_count("width", width)
    heads = (width // 64 if width % 64 == 0 else 1) if heads is None else check_count("heads", heads)
    dropout = preset.dropout if dropout is None else dropout
    if width % heads:
        raise OptionError(f"width ({width}) must be a multiple of heads ({heads}).")
    if not 0 <= dropout < 1:
        raise OptionError(f"dropout must be from 0 to below 1, not {dropout}.")
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=check_count("context", context, 2),
        n_layer=preset.layers if layers is None else check_count("layers", layers),
        n_embd=width,
        n_head=heads,
        embd_pdrop=dropout,
        attn_pdrop=dropout,
        resid_pdrop=dropout,
        pad_token_id=_PAD,
        bos_token_id=_CLS,
        eos_token_id=_SEP,
        **{TOKENIZER_KEY: TOKENIZER},
    )
    with seeded(seed):
        return transformers.GPT2LMHeadModel(config)
