"""A prompt as the inputs from which a model's own log-probabilities of some answers are read."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from srl_interp.data.stimuli.blanks import MASK, around_answer, fill
from srl_interp.data.stimuli.text import space_is_unclear
from srl_interp.models.model import Model
from srl_interp.support.errors import DataError, ModelError

from .chat import as_reply, place_of_turn
from .encoding import TOO_LONG, Input, cover

SAME_TOKENS = "its answer and its foil are the same tokens"
UNKNOWN = "the tokenizer reads its answer or its foil as an unknown token"


def _stretches(model: Model, prompt: str, answer: str) -> tuple[str, str, str]:
    """The text that the model reads: up to the answer, the answer, and what follows it."""
    # A chat's answer is the reply, so a blank in the user's turn is only text.
    before, after = (prompt, "") if model.chat and not MASK.search(prompt) else around_answer(prompt)
    if model.causal and any(map(str.isalnum, after)):
        raise DataError(
            f"{model.name} reads from left to right, so it cannot fill the mask or blank in {prompt!r:.80}. End the "
            "prompt where the answer goes, or use a masked model. If the blank is only text, put [MASK] at the end."
        )
    if model.chat:
        return *as_reply(model.tokenizer, before.rstrip(" "), answer.lstrip(" ")), ""
    if not MASK.search(prompt) and space_is_unclear(before, answer):
        raise DataError(
            f"A space may or may not be meant between {before[-40:]!r} and the answer {answer!r:.40}. Say which by a "
            f"[MASK] where the answer goes: end the prompt in {before[-8:] + '[MASK]'!r} for no space, or in "
            f"{before[-8:] + ' [MASK]'!r} for one."
        )
    head, answer, tail = fill(prompt, answer)
    return head, answer, "" if model.causal else tail


def scored_text(model: Model, prompt: str, answer: str) -> str:
    """The whole text in which an answer is scored, with any chat template."""
    return "".join(_stretches(model, prompt, answer))


def _with_answer(model: Model, prompt: str, answer: str) -> Input:
    """The whole text as the tokenizer cuts it, with the answer as its gold span. Offsets count from the prompt."""
    head, answer, tail = _stretches(model, prompt, answer)
    ids, offsets, _ = model.tokenizer.encode_as_written(head + answer + tail)
    opening, closing = ([] if model.chat else [model.bos], []) if model.causal else model.tokenizer.frame(causal=False)
    if opening and ids[:1] == opening:
        ids, offsets = ids[1:], offsets[1:]
    if closing and ids[-1:] == closing:
        ids, offsets = ids[:-1], offsets[:-1]
    places = np.array(offsets, np.int32)
    if (gold := cover(places, (len(head), len(head) + len(answer)))) is None:
        raise DataError(f"The answer {answer!r:.40} has no tokens in {model.name}.")

    before, after = around_answer(prompt)
    if model.chat:
        places -= place_of_turn(model.tokenizer, head, before.rstrip(" "))
    elif before != prompt:  # the answer takes the mask's characters, and what follows it keeps its own
        places[gold[1] + 1 :] += len(prompt) - len(after) - len(head + answer)
        places[gold[0] : gold[1] + 1] = len(before), len(prompt) - len(after)
    tokens = np.array([*opening, *ids, *closing], np.int32)
    return Input(ids=tokens, start=len(opening), offsets=places.clip(0), gold=gold, sentence=prompt)


def _gold_tokens(text: Input) -> list[int]:
    tokens: list[int] = text.ids[text.start + text.gold[0] : text.start + text.gold[1] + 1].tolist()
    return tokens


def answer_tokens(model: Model, prompt: str, answer: str) -> tuple[int, ...]:
    """The tokens that an answer has after a prompt."""
    return tuple(_gold_tokens(_with_answer(model, prompt, answer)))


def without_answer(model: Model, row: Input) -> Input:
    """The first of a prompt's `answer_rows` with no trace of the answer: none of its tokens, and one mask at most."""
    first, last = row.gold
    end = row.size if model.causal else last + 1
    dropped = np.arange(first + 1, end)
    ids = np.delete(row.ids, row.start + dropped)
    offsets = np.delete(row.offsets, dropped, axis=0)
    return Input(ids=ids, start=row.start, offsets=offsets, gold=(first, first), sentence=row.sentence, item=row.item)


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
    if any(map(model.tokenizer.has_unknown, map(_gold_tokens, texts), weights)):
        return UNKNOWN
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
