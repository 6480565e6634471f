"""A sentence as the inputs from which a model's own log-probabilities of its tokens are read."""

from collections.abc import Sequence

import numpy as np

from srl_interp.data.examples import Example, Span
from srl_interp.support.errors import ModelError

from .encoding import Encoded, Reader, cover


def frame_sentence(model: Reader, example: Example, text: str, region: Span | None, bos: bool = True) -> Encoded | None:
    """The sentence alone, with its region or all of it as the gold span. It is None if it does not fit the model.

    A decoder gets one BOS, so that its first word has a value.
    """
    tokenizer = model.tokenizer
    ((ids, offsets),) = tokenizer.encode([text])
    before, after = tokenizer.frame(model.causal)
    if model.causal:
        before = [tokenizer.separator if tokenizer.opener is None else tokenizer.opener] if bos else []
    if not ids or len(before) + len(ids) + len(after) > model.context:
        return None
    places = np.array(offsets, np.int32)
    places[:, 1] = np.maximum(places[:, 1], places[:, 0] + 1)  # a token that is only a space belongs to the next word
    gold = cover(places, region) if region else (0, len(ids) - 1)
    return gold and Encoded(example, np.array([*before, *ids, *after], np.int32), len(before), places, gold)


def scoring_rows(model: Reader, framed: Encoded, text: str, tokens: Sequence[int]) -> list[Encoded]:
    """The inputs that give these tokens of a sentence their log-probabilities, in order.

    A decoder needs one. An encoder needs one for each token, in which it and the rest of its word are masked: the
    pseudo-log-likelihood of Kauf and Ivanova (2023).
    """
    places = framed.start + np.asarray(tokens, np.int64)

    def asking(ids: np.ndarray, positions: np.ndarray, wanted: np.ndarray) -> Encoded:
        return Encoded(framed.example, ids, framed.start, framed.offsets, framed.gold, (positions, wanted))

    if model.causal:
        return [asking(framed.ids, places - 1, framed.ids[places])] if len(places) else []
    if model.tokenizer.mask is None:
        raise ModelError("An encoder's own predictions need a tokenizer with a mask token.")
    words, rows = np.array(model.tokenizer.word_numbers(text)), []
    for token, place in zip(tokens, places[:, None], strict=True):
        ids = framed.ids.copy()
        ids[place[0] + np.flatnonzero(words[token:] == words[token])] = model.tokenizer.mask
        rows.append(asking(ids, place, framed.ids[place]))
    return rows
