"""A private, plain copy of a tokenizer, with the input layout of its model."""

import copy
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import tokenizers
from torch import Tensor

from srl_interp.errors import ModelError, first_line
from srl_interp.models.families import Family
from srl_interp.models.names import SHORT_NAMES, is_folder


class Written(NamedTuple):
    """A text's tokens, each one's characters, and the number of the word that the tokenizer takes it to be part of."""

    ids: list[int]
    offsets: list[tuple[int, int]]
    words: list[int]


class Tokenizer:
    """Encodes text with character offsets. It never pads, truncates or adds a token of its own accord."""

    def __init__(self, source: Any) -> None:
        if getattr(source, "backend_tokenizer", None) is None:
            raise ModelError(
                f"{type(source).__name__} gives no character offsets. Pass a fast tokenizer, as AutoTokenizer returns."
            )
        self.source = source
        self._backend = tokenizers.Tokenizer.from_str(source.backend_tokenizer.to_str())
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True  # "[SEP]" in a corpus's sentence is text

        separator = source.sep_token_id if source.sep_token_id is not None else source.eos_token_id
        if separator is None:
            raise ModelError("The tokenizer has neither a SEP nor an EOS token to separate question and sentence.")
        self.separator: int = separator
        self.opener: int | None = source.cls_token_id if source.cls_token_id is not None else source.bos_token_id
        self.padding: int = source.pad_token_id if source.pad_token_id is not None else separator
        self.mask: int | None = source.mask_token_id

        # These depend on the model's family, and are set by `laid_out_for`.
        self.needs_bos = False
        self.token_types = False

    def __len__(self) -> int:
        return int(self._backend.get_vocab_size())

    def laid_out_for(self, family: Family, bos: bool = False) -> "Tokenizer":
        """This tokenizer, framing its inputs as the family expects them. With `bos`, a decoder's begin with one."""
        needs_bos = family.needs_bos
        if needs_bos is None:  # the family leaves it to whether the tokenizer adds one
            needs_bos = self._backend.encode("a").ids[:1] == [self.opener]

        laid_out = copy.copy(self)
        laid_out.needs_bos = (bos or needs_bos) and self.opener is not None
        laid_out.token_types = family.token_types
        return laid_out

    def encode(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """Token ids, and each token's characters without the space before it."""
        encoded = []
        for text, encoding in zip(texts, self._backend.encode_batch(texts, add_special_tokens=False), strict=True):
            offsets = [(end - len(text[start:end].lstrip()), end) for start, end in encoding.offsets]
            encoded.append((encoding.ids, offsets))
        return encoded

    def encode_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Token ids alone, which is faster."""
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_as_written(self, text: str) -> Written:
        """A stimulus's tokens. Unlike a corpus's sentence it may hold special tokens, as a chat prompt does."""
        self._backend.encode_special_tokens = False
        try:
            encoding = self._backend.encode(text, add_special_tokens=False)
        finally:
            self._backend.encode_special_tokens = True

        offsets = []
        for start, end in encoding.offsets:
            bare = text[start:end].lstrip()
            if bare:
                offsets.append((end - len(bare), end))
            elif text[end - 1 : end] == " ":  # a token that is only a space belongs to the next word
                offsets.append((end, end + 1))
            else:  # and a line break to the last
                offsets.append((max(end - 1, 0), end))
        return Written(encoding.ids, offsets, [number or 0 for number in encoding.word_ids])

    def has_unknown(self, ids: Sequence[int], text: str) -> bool:
        """Whether these tokens of a text stand for something that the vocabulary lacks, as BERT's [UNK] does."""
        unknown = self.source.unk_token
        return unknown is not None and unknown not in text and self._backend.token_to_id(unknown) in ids

    def word_openers(self) -> list[int]:
        """The tokens that begin with a space. It is empty for a tokenizer that marks words in another way."""
        return [number for token, number in self._backend.get_vocab().items() if token.startswith(("Ġ", "▁"))]

    def decode(self, token: int) -> str:
        """The text of one token."""
        return str(self._backend.decode([token], skip_special_tokens=False))

    def frame(self, causal: bool) -> tuple[list[int], list[int]]:
        """The tokens before and after a lone sentence. A decoder gets none, unless it needs a BOS."""
        if causal and not self.needs_bos:
            return [], []
        if self.opener is None:
            raise ModelError("An encoder needs a tokenizer with a CLS or BOS token. Pass the model's own tokenizer.")
        if causal:
            return [self.opener], []
        return [self.opener], [self.separator]

    def pair_prefix(self, question: list[int], causal: bool) -> list[int]:
        """Everything before the sentence: `question SEP`, `[CLS] question [SEP]` or `<s> question </s></s>`."""
        before, after = self.frame(causal)
        if self.token_types:
            return [*before, *question, self.separator]
        return [*before, *question, *after, self.separator]

    def inputs(self, tokens: Tensor, mask: Tensor) -> dict[str, Tensor]:
        """The arguments of a `transformers` model for these tokens. What follows the first SEP is a second segment."""
        inputs = {"input_ids": tokens, "attention_mask": mask.long()}
        if self.token_types:
            ends = (tokens == self.separator).long()
            inputs["token_type_ids"] = (ends.cumsum(1) > ends).long()
        return inputs

    def definition(self) -> str:
        """JSON that says all about how it cuts a text."""
        return str(self._backend.to_str())

    def save(self, folder: os.PathLike[str]) -> None:
        """Write the files of the tokenizer that this was copied from."""
        copy.deepcopy(self.source).save_pretrained(folder)


def load_tokenizer(source: Any, vocabulary: int | None = None, *, revision: str | None = None) -> Tokenizer:
    """A tokenizer from an object, a name or a folder, checked against the model's vocabulary size."""
    if isinstance(source, str | os.PathLike):
        from transformers import AutoTokenizer

        name = os.fspath(source)
        if not is_folder(source):
            name = SHORT_NAMES.get(name, name)
        try:
            source = AutoTokenizer.from_pretrained(name, revision=revision)
        except Exception as error:
            raise ModelError(
                f"Cannot load a tokenizer from {name!r} ({first_line(error)}). Check the network, or pass tokenizer=."
            ) from error

    tokenizer = source if isinstance(source, Tokenizer) else Tokenizer(source)
    _check_size(len(tokenizer), vocabulary)
    return tokenizer


def _check_size(size: int, vocabulary: int | None) -> None:
    if size < 10:  # offline, a tokenizer can load as only its special tokens
        raise ModelError(
            f"The tokenizer has only {size} tokens, and so does not fit the model. If you are offline, check that its "
            "files are all cached. Otherwise pass the model's own as tokenizer=."
        )
    if not vocabulary:
        return

    spare_rows = max(1024, vocabulary // 10)  # embedding tables are often padded by some hundred rows
    if not vocabulary - spare_rows <= size <= vocabulary:
        raise ModelError(
            f"The tokenizer has {size:,} tokens and does not fit the model, whose vocabulary has {vocabulary:,}. "
            "Pass the model's own as tokenizer=."
        )
