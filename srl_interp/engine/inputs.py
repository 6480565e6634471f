"""The rows of tokens that a model reads.

An `Input` is any such row. A `Question` is one that `encode` has made from a corpus's example: perhaps the question,
then a separator and the sentence, with the gold span's tokens.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Float, Int

from srl_interp.data.corpus import Example, Span, example_row
from srl_interp.data.crossing import column_value, find_other_phrases, find_rivals, with_question
from srl_interp.errors import DataError
from srl_interp.models.tokenizers import Tokenizer
from srl_interp.support.values import FrozenDict, digest

TOO_LONG = "longer than the model's context"
NO_TOKENS = "answer has no tokens"
NO_QUESTION = "no question, and no predicate to make one from"
_CHUNK = 2048


class Reader(Protocol):
    """What encoding needs to know of a model, wrapped or plain."""

    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def causal(self) -> bool: ...
    @property
    def context(self) -> int: ...


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False, kw_only=True)
class Input:
    """One row of tokens for the model. `offsets` and `gold` count from its sentence's first token.

    Attributes:
        start: The position of the sentence's first token.
        offsets: Each of the sentence's tokens' characters.
        gold: The first and last token of the answer or the region.
        predicts: Positions, and the token whose probability is wanted from the model's output at each.
        signs: What each of those log-probabilities is multiplied by, in the evidence.
        counterfactual: The tokens of an input of the same length, whose activations it gets in activation patching.
        parts: The name of each position's part of the sentence, such as "verb".
        item: What it belongs to. The inputs of one item are kept in one batch if they can share work.
    """

    ids: Int[np.ndarray, " position"]
    start: int
    offsets: Int[np.ndarray, "token 2"]
    gold: tuple[int, int]
    sentence: str = ""
    item: str | None = None
    predicts: tuple[Int[np.ndarray, " wanted"], Int[np.ndarray, " wanted"]] | None = None
    signs: Float[np.ndarray, " wanted"] | float = 1.0
    counterfactual: Int[np.ndarray, " position"] | None = None
    parts: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def size(self) -> int:
        """Tokens in the sentence."""
        return len(self.offsets)

    @property
    def role(self) -> str:
        """The role that it asks about, if it is a question."""
        return ""

    @property
    def verb(self) -> tuple[int, int] | None:
        """The predicate's first and last token in the sentence, if it is known."""
        return None

    @property
    def run_key(self) -> tuple[object, ...]:
        """The same for inputs that one pass serves, such as a sentence under each of its questions."""
        counterfactual = None if self.counterfactual is None else self.counterfactual.tobytes()
        predicting = None if self.predicts is None else frozenset(self.predicts[0].tolist())
        return self.ids.tobytes(), self.start, counterfactual, predicting, self.parts

    def characters(self, first: int, last: int) -> Span:
        """The characters of the sentence that these tokens cover."""
        return int(self.offsets[first, 0]), int(self.offsets[last, 1])

    def labels(self) -> tuple[object, ...]:
        """What a cached value can depend on, beside the tokens."""
        return self.item, self.gold, self.signs


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Question(Input):
    """A question about a sentence, as the model reads it.

    Attributes:
        rival: The first and last token of the phrase that has the rival role toward the same verb.
        other_phrases: The same for all the verb's other phrases.
    """

    example: Example
    rival: tuple[int, int] | None = None
    other_phrases: tuple[tuple[int, int], ...] = ()

    @property
    def foils(self) -> tuple[tuple[int, int], ...]:
        """The phrases over the likeliest of which its margin is taken: its rival's, or else all the others."""
        return (self.rival,) if self.rival else self.other_phrases

    @property
    def role(self) -> str:
        return self.example.role

    @property
    def verb(self) -> tuple[int, int] | None:
        span = self.example.verb_span
        return cover(self.offsets, span) if span else None

    @property
    def inputs(self) -> Sequence[Input]:
        """A question is scored from one row of tokens: its own."""
        return [self]

    def column(self, name: str) -> Any:
        """Its value in a column of its corpus, or None."""
        return column_value(self.example, name)

    def labels(self) -> tuple[object, ...]:
        return (
            self.example.id,
            self.example.answers,
            self.role,
            self.item,
            self.example.implied_predicate,
            self.rival,
            self.foils,
        )

    def row(self, measures: Mapping[str, Any]) -> dict[str, Any]:
        """Its row in a result's table of examples."""
        return example_row(self.example, measures)


def cover(offsets: Int[np.ndarray, "token 2"], span: Span) -> tuple[int, int] | None:
    """The first and last token that overlap a character span."""
    inside = np.flatnonzero((offsets[:, 0] < span[1]) & (offsets[:, 1] > span[0]))
    if len(inside) == 0:
        return None
    return int(inside[0]), int(inside[-1])


def encode(
    model: Reader, examples: Sequence[Example], question: bool = True, rival_roles: Mapping[str, str] = FrozenDict()
) -> tuple[list[Question], list[str]]:
    """The examples that fit the model, and a reason for each that does not. Nothing is truncated.

    Without the `question`, a decoder's input still opens with a special token, which takes the attention sink.
    """
    if question:
        examples = [with_question(example) for example in examples]
        if examples and not any(example.question for example in examples):
            raise DataError(
                "This study puts a question before each sentence, and the data has none. Add a column question, or "
                "a column predicate, from which questions are made."
            )

    _, closing = model.tokenizer.frame(model.causal)
    context = model.context
    rivals = find_rivals(examples, rival_roles) if rival_roles else [None] * len(examples)
    other_phrases = find_other_phrases(examples) if rival_roles else [[] for _ in examples]

    items = []
    skipped = []
    for index, (prefix, ids, offsets) in enumerate(_tokenize(model, examples, question)):
        example = examples[index]
        gold = cover(offsets, example.answers[0])
        if question and not example.question:
            skipped.append(NO_QUESTION)
        elif len(prefix) + len(ids) + len(closing) > context:
            skipped.append(TOO_LONG)
        elif gold is None:
            skipped.append(NO_TOKENS)
        else:
            rival = rivals[index]
            others = [cover(offsets, span) for span in other_phrases[index]]
            item = Question(
                ids=np.array(prefix + ids + closing, np.int32),
                start=len(prefix),
                offsets=offsets,
                gold=gold,
                example=example,
                sentence=example.sentence,
                item=example.item,
                rival=cover(offsets, rival) if rival else None,
                other_phrases=tuple(tokens for tokens in others if tokens is not None),
            )
            items.append(item)
    return items, skipped


def _tokenize(
    model: Reader, examples: Sequence[Example], question: bool
) -> Iterator[tuple[list[int], list[int], Int[np.ndarray, "token 2"]]]:
    """For each example, the tokens before its sentence, the sentence's tokens, and their characters."""
    tokenizer = model.tokenizer
    causal = model.causal
    opening, _ = tokenizer.frame(causal)

    for begin in range(0, len(examples), _CHUNK):
        chunk = examples[begin : begin + _CHUNK]

        # A sentence often has several questions, and is cut only once.
        texts = list(dict.fromkeys(example.sentence for example in chunk))
        sentences = {}
        for text, (ids, offsets) in zip(texts, tokenizer.encode(texts), strict=True):
            sentences[text] = ids, np.array(offsets, dtype=np.int32).reshape(-1, 2)

        if question:
            questions = tokenizer.encode_ids([example.question for example in chunk])
            prefixes = [tokenizer.pair_prefix(tokens, causal) for tokens in questions]
        else:
            prefixes = [opening or [tokenizer.separator]] * len(chunk)

        for example, prefix in zip(chunk, prefixes, strict=True):
            yield prefix, *sentences[example.sentence]


def bare_tokens(ids: Sequence[int] | np.ndarray) -> Input:
    """Tokens that stand for no sentence, so that they can be batched like one."""
    return Input(ids=np.asarray(ids, np.int32), start=0, offsets=np.zeros((len(ids), 2), np.int32), gold=(0, 0))


def hash_items(items: Iterable[Input]) -> str:
    """Everything about these inputs that a cached value can depend on."""
    return digest(b"".join(map(_hash_input, items)))


_HASHES: WeakKeyDictionary[Input, bytes] = WeakKeyDictionary()


def _hash_input(item: Input) -> bytes:
    if item not in _HASHES:
        predicts = item.predicts or ()
        rest = [item.labels(), item.counterfactual, item.parts]
        _HASHES[item] = digest(item.ids, item.offsets, *predicts, rest).encode()
    return _HASHES[item]
