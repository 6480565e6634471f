"""Questions as tokens: question, separator, sentence, with the gold span in token positions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Int

from srl_interp.data.examples import Example, Span
from srl_interp.models.tokenizers import Tokenizer
from srl_interp.support.hashing import digest

TOO_LONG = "longer than the model's context"
NO_TOKENS = "answer has no tokens"
_CHUNK = 2048


class Reader(Protocol):
    """What encoding needs to know of a model, wrapped or plain."""

    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def causal(self) -> bool: ...
    @property
    def context(self) -> int: ...


def cover(offsets: Int[np.ndarray, "token 2"], span: Span) -> tuple[int, int] | None:
    """The first and last token that overlap a character span."""
    inside = np.flatnonzero((offsets[:, 0] < span[1]) & (offsets[:, 1] > span[0]))
    return (int(inside[0]), int(inside[-1])) if len(inside) else None


@dataclass(frozen=True, slots=True, eq=False)
class Encoded:
    """`offsets` and `gold` (first and last token) count from the sentence's first token, at position `start`.

    `predicts` holds positions, and the token whose probability is wanted from the model's output at each.
    """

    example: Example
    ids: Int[np.ndarray, " position"]
    start: int
    offsets: Int[np.ndarray, "token 2"]
    gold: tuple[int, int]
    predicts: tuple[Int[np.ndarray, " wanted"], Int[np.ndarray, " wanted"]] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def size(self) -> int:
        """Tokens in the sentence."""
        return len(self.offsets)

    @property
    def verb(self) -> tuple[int, int] | None:
        """The predicate's first and last token in the sentence, if it is known."""
        return cover(self.offsets, span) if (span := self.example.verb_span) else None

    def characters(self, first: int, last: int) -> Span:
        return int(self.offsets[first, 0]), int(self.offsets[last, 1])


def encode(model: Reader, examples: Sequence[Example]) -> tuple[list[Encoded], list[str]]:
    """The examples that fit the model, and a reason for each that does not. Nothing is truncated."""
    tokenizer, items, skipped = model.tokenizer, [], []
    closing = tokenizer.frame(model.causal)[1]
    for begin in range(0, len(examples), _CHUNK):
        chunk = examples[begin : begin + _CHUNK]
        texts = list(dict.fromkeys(example.sentence for example in chunk))
        sentences = {
            text: (ids, np.array(offsets, dtype=np.int32).reshape(-1, 2))
            for text, (ids, offsets) in zip(texts, tokenizer.encode(texts), strict=True)
        }
        for example, question in zip(chunk, tokenizer.encode_ids([e.question for e in chunk]), strict=True):
            prefix = tokenizer.pair_prefix(question, model.causal)
            ids, offsets = sentences[example.sentence]
            if len(prefix) + len(ids) + len(closing) > model.context:
                skipped.append(TOO_LONG)
            elif (gold := cover(offsets, example.answers[0])) is None:
                skipped.append(NO_TOKENS)
            else:
                items.append(Encoded(example, np.array(prefix + ids + closing, np.int32), len(prefix), offsets, gold))
    return items, skipped


def hash_items(items: Iterable[Encoded]) -> str:
    """Everything about these questions that a cached value can depend on."""
    return digest(*(digest(i.ids, i.offsets, *(i.predicts or ()), _labels(i.example)) for i in items))


def _labels(example: Example) -> tuple[object, ...]:
    return example.id, example.answers, example.role, example.item, example.implied_predicate


def bare_tokens(ids: Sequence[int] | np.ndarray) -> Encoded:
    """Tokens that stand for no question, so that they can be batched like one."""
    example = Example(sentence="", question="", answers=((0, 0),), role="", sentence_id="")
    return Encoded(example, np.asarray(ids, np.int32), 0, np.zeros((len(ids), 2), np.int32), (0, 0))
