"""A prompt as the inputs from which a model's own log-probabilities of some answers are read."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from srl_interp.data.stimuli.prompts import MASK
from srl_interp.data.stimuli.text import needs_space
from srl_interp.models.model import Model
from srl_interp.support.errors import DataError, ModelError

from .encoding import TOO_LONG, Input, cover

SAME_TOKENS = "its answer and its foil are the same tokens"


def _with_answer(model: Model, prompt: str, answer: str) -> Input:
    """The whole text as the tokenizer cuts it, with the answer as its gold span. Offsets count from the prompt."""
    before, after = MASK.split(prompt) if MASK.search(prompt) else (prompt, "")
    if model.causal and any(map(str.isalnum, after)):
        raise DataError(f"{model.name} reads from left to right, so it cannot fill the mask in {prompt!r:.80}.")
    turn, shift = model.tokenizer.as_turn(before.rstrip(" ")) if model.chat else (before, 0)
    if model.chat or before != prompt:  # a template or a mask says itself what comes before the answer
        answer = answer.lstrip(" ")
    head = turn + " " * (before == prompt or model.chat) * needs_space(turn, answer)
    ids, offsets, _ = model.tokenizer.encode_as_written(head + answer + after * (not model.causal))
    opening, closing = ([] if model.chat else [model.bos], []) if model.causal else model.tokenizer.frame(causal=False)
    if opening and ids[:1] == opening:
        ids, offsets = ids[1:], offsets[1:]
    if closing and ids[-1:] == closing:
        ids, offsets = ids[:-1], offsets[:-1]
    places = np.array(offsets, np.int32)
    if (gold := cover(places, (len(head), len(head) + len(answer)))) is None:
        raise DataError(f"The answer {answer!r:.40} has no tokens in {model.name}.")
    if before != prompt:  # what follows the answer is placed as in the prompt, which has a mask there
        places[gold[1] + 1 :] += len(prompt) - len(after) - len(head + answer)
        places[gold[0] : gold[1] + 1] = shift + len(before), shift + len(prompt) - len(after)
    tokens = np.array([*opening, *ids, *closing], np.int32)
    return Input(ids=tokens, start=len(opening), offsets=(places - shift).clip(0), gold=gold, sentence=prompt)


def answer_tokens(model: Model, prompt: str, answer: str) -> tuple[int, ...]:
    """The tokens that an answer has after a prompt."""
    text = _with_answer(model, prompt, answer)
    return tuple(text.ids[text.start + text.gold[0] : text.start + text.gold[1] + 1].tolist())


def _continued(texts: list[Input]) -> Iterator[tuple[int, Input]]:
    """For a decoder: each text's tokens from where the texts part, as those before cancel."""
    shortest = min(map(len, texts))
    same = np.all([text.ids[:shortest] == texts[0].ids[:shortest] for text in texts], 0)
    shared = int(same.argmin())
    for number, text in enumerate(texts):
        last = min(text.gold[0], shared - text.start) - 1
        predicts = np.arange(shared - 1, len(text) - 1), text.ids[shared:]
        yield (
            number,
            replace(text, ids=text.ids[:-1], offsets=text.offsets[:-1], gold=(last, last), predicts=predicts),
        )


def _masked(model: Model, texts: list[Input]) -> Iterator[tuple[int, Input]]:
    """For an encoder: each token of an answer, with it and the rest of the answer masked."""
    if model.tokenizer.mask is None:
        raise ModelError("An encoder's own predictions need a tokenizer with a mask token.")
    for number, text in enumerate(texts):
        first, last = (text.start + token for token in text.gold)
        for place in range(first, last + 1):
            ids = text.ids.copy()
            ids[place : last + 1] = model.tokenizer.mask
            yield number, replace(text, ids=ids, predicts=(np.array([place]), text.ids[[place]]))


def answer_rows(model: Model, prompt: str, weights: Mapping[str, float], item: str | None) -> list[Input] | str:
    """The inputs whose signed log-probabilities add up to a weighted sum of the answers', or why there are none.

    The weights add up to zero. Answers of one token need a single input between them.
    """
    texts, signs = [_with_answer(model, prompt, answer) for answer in weights], list(weights.values())
    if max(map(len, texts)) > model.context:
        return f"it is {TOO_LONG}"
    if len({text.ids.tobytes() for text in texts}) < len(texts):
        return SAME_TOKENS
    if model.causal and any(len(a) < len(b) and (b.ids[: len(a)] == a.ids).all() for a in texts for b in texts):
        return "one answer is the beginning of the other, and so always the likelier"
    rows: dict[bytes, Input] = {}
    for number, row in _continued(texts) if model.causal else _masked(model, texts):
        assert row.predicts
        asked = [*row.predicts, np.full(len(row.predicts[0]), signs[number], np.float32)]
        if (same := rows.get(row.ids.tobytes())) and same.predicts:
            asked = [np.append(old, new) for old, new in zip((*same.predicts, same.signs), asked, strict=True)]
        rows[row.ids.tobytes()] = replace(row, predicts=(asked[0], asked[1]), signs=asked[2], item=item or prompt)
    return list(rows.values())
