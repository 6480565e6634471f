"""The paper's custom GPTs: GPT-2's architecture with BERT's uncased vocabulary."""

from typing import Any, NamedTuple

import torch
import transformers

from srl_interp.support.errors import OptionError, check_choice, check_count

from .plain import TOKENIZER_KEY

TOKENIZER = "google-bert/bert-base-uncased"
VOCABULARY = 30522
_PAD, _CLS, _SEP = 0, 101, 102


class Size(NamedTuple):
    layers: int
    width: int
    heads: int
    dropout: float


SIZES = {
    "tiny": Size(2, 128, 2, 0.05),
    "small": Size(4, 256, 4, 0.1),
    "base": Size(6, 512, 8, 0.1),
    "medium": Size(8, 768, 12, 0.1),
}


def custom_gpt(
    size: str = "tiny",
    *,
    layers: int | None = None,
    width: int | None = None,
    heads: int | None = None,
    dropout: float | None = None,
    context: int = 512,
    seed: int = 42,
) -> Any:
    """An untrained `GPT2LMHeadModel` of size "tiny", "small", "base" or "medium".

    `layers`, `width`, `heads` and `dropout` override the size's. With another width, heads are 64 wide if they can be.
    """
    check_choice("size", size := str(size).lower(), SIZES)
    preset = SIZES[size]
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
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return transformers.GPT2LMHeadModel(config)
