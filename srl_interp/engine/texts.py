"""Texts in a model's own chat template. The template alone decides what stands before a turn or a reply.

A prompt as the inputs from which a model's own log-probabilities of some answers are read.

Telling answers that are token ids from answers that are numbers.

A sentence as the inputs from which a model's own log-probabilities of its tokens are read.

A model's own log-probabilities of chosen tokens. Logits are computed only at the positions that are asked about.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.data.corpus import Span
from srl_interp.data.stimuli.prompts import TOKEN_IDS_CURE, WHOLE_NUMBER, Prompts
from srl_interp.data.stimuli.text import MASK, around_answer, fill, needs_space, space_is_unclear
from srl_interp.data.words import find_phrase
from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import TOO_LONG, Input, cover
from srl_interp.errors import DataError, ModelError, first_line
from srl_interp.models.model import Model, States
from srl_interp.models.tokenizers import Tokenizer

TODAY = datetime(2024, 7, 26)
"""The date that a template gets if it asks for today's, so that a result is the same on any day."""
_ASKS_FOR_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARKER = "\ue000"  # a private character, which no template writes or trims


def _template(tokenizer: Tokenizer) -> str:
    written: str = tokenizer.source.get_chat_template()
    return _ASKS_FOR_DATE.sub(lambda call: json.dumps(TODAY.strftime(call[2])), written)


def _render(tokenizer: Tokenizer, turn: str, reply: str | None = None) -> str:
    """A user's turn, and then the reply or else the template's opening of one."""
    messages = [{"role": "user", "content": turn}]
    if reply is not None:
        messages.append({"role": "assistant", "content": reply})
    try:
        rendered: str = tokenizer.source.apply_chat_template(
            messages, chat_template=_template(tokenizer), tokenize=False, add_generation_prompt=reply is None
        )
    except Exception as error:  # a template is a program, and can raise anything
        raise ModelError(f"The chat template cannot render a turn and its reply ({first_line(error)}).") from error
    return rendered


def _cut(rendered: str, marked: str, text: str) -> tuple[str, str]:
    """What a rendering has before a text, and the text as it is kept. `marked` has the marker in the text's place."""
    before, _, after = marked.rpartition(_MARKER)
    kept = rendered.removeprefix(before).removesuffix(after)
    if rendered != before + kept + after or kept.strip() != text.strip() or kept not in text:
        raise ModelError(f"The chat template rewrites the text {text!r:.60}, so it cannot be scored as it was written.")
    return before, kept


def as_turn(tokenizer: Tokenizer, text: str) -> tuple[str, str]:
    """What the template writes before a user's text, and that text as the template keeps it, perhaps trimmed."""
    return _cut(_render(tokenizer, text), _render(tokenizer, _MARKER), text)


def as_reply(tokenizer: Tokenizer, turn: str, reply: str) -> tuple[str, str]:
    """All that the template writes before a reply to a user's turn, and that reply as the template keeps it.

    That can differ from how it opens a reply that is still to be generated, as by an empty `<think>` block or a space.
    """
    marked = _render(tokenizer, turn, _MARKER)
    if _MARKER in marked and "role" in _template(tokenizer):
        return _cut(_render(tokenizer, turn, reply), marked, reply)
    # This template does not render replies, and only says how one opens.
    opening = _render(tokenizer, turn)
    if needs_space(opening, reply):
        opening += " "
    return opening, reply


def place_of_turn(tokenizer: Tokenizer, rendered: str, turn: str) -> int:
    """Where a user's turn begins in a rendering, or would begin if the template had not trimmed it."""
    start = _render(tokenizer, _MARKER).find(_MARKER)
    if rendered.startswith(turn.rstrip(), start):
        return start
    found = rendered.find(turn.strip(), start)
    trimmed = len(turn) - len(turn.lstrip())
    return start if found < 0 else found - trimmed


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


_YEARS = range(1000, 2100)


def _word_of(model: Model, token: int) -> str:
    """The word that a token is, or "" if it is only part of one, a letter or a mark."""
    word = model.tokenizer.decode(token).strip()
    is_whole = word.isalpha() and len(word) > 1 and model.tokenizer.encode_ids([f" {word}"]) == [[token]]
    return word if is_whole else ""


def refuse_token_ids(model: Model, prompts: Prompts) -> None:
    """Raise `DataError` if the answers and foils are all numbers that seem to be this model's ids of words.

    They seem so if most prompts mention the word of their answer. They also do if each number is the id of a word, and
    nothing speaks for a number: a digit in a prompt, a space before the answers, or that they could all be years.
    """
    ids = {}
    for text in {text for row in prompts.rows for text in (row.answer, row.foil)}:
        number = WHOLE_NUMBER.fullmatch(text.strip())
        if number is None or int(number[1]) >= len(model.tokenizer):
            return
        ids[text] = int(number[1])
    words = {text: _word_of(model, token) for text, token in ids.items()}

    mentioned = sum(bool(find_phrase(row.prompt, words[row.answer])) for row in prompts.rows)
    are_numbers = (
        not all(words.values())
        or any(character.isdigit() for row in prompts.rows for character in row.prompt)
        or all(text.startswith(" ") for text in ids)
        or all(token in _YEARS for token in ids.values())
    )
    if 2 * mentioned > len(prompts.rows) or not are_numbers:
        text = next(row.answer for row in prompts.rows if words[row.answer])
        raise DataError(
            f"The answers and foils of {prompts.name} look like token ids: {ids[text]} is {words[text]!r} in "
            f"{model.name}. {TOKEN_IDS_CURE} If the numbers themselves are meant, write a space before each, in quotes."
        )


UNKNOWN_REGION = "the tokenizer reads part of the region as an unknown token"


def frame_sentence(model: Model, text: str, region: Span | None, item: str | None, bos: bool = True) -> Input | None:
    """The sentence alone, with its region or all of it as the gold span. It is None if it does not fit the model.

    A decoder gets one BOS, so that its first word has a value. Framing tokens that the text has already count once,
    and are not scored.
    """
    opening, kept = as_turn(model.tokenizer, text) if model.chat else ("", text)
    ids, offsets, _ = model.tokenizer.encode_as_written(opening + kept)
    before, after = ([model.bos], []) if model.causal else model.tokenizer.frame(causal=False)
    if model.chat:  # the template is all the frame that there is
        count = sum(end <= len(opening) for _, end in offsets)
        shift = len(opening) - text.index(kept)
        before, ids = ids[:count], ids[count:]
        offsets = [(max(0, start - shift), end - shift) for start, end in offsets[count:]]
    elif ids[:1] == before:
        ids, offsets = ids[1:], offsets[1:]
    elif model.causal and not bos:
        before = []
    if after and ids[-1:] == after:
        ids, offsets = ids[:-1], offsets[:-1]
    if not ids or len(before) + len(ids) + len(after) > model.context:
        return None
    places = np.array(offsets, np.int32)
    gold = cover(places, region) if region else (0, len(ids) - 1)
    tokens = np.array([*before, *ids, *after], np.int32)
    return gold and Input(ids=tokens, start=len(before), offsets=places, gold=gold, sentence=text, item=item)


def has_unknown_region(model: Model, framed: Input, region: Span | None) -> bool:
    """Whether the tokenizer reads part of a sentence's region as an unknown token, whose probability is not its own."""
    first, last = framed.gold
    tokens = framed.ids[framed.start + first : framed.start + last + 1].tolist()
    return region is not None and model.tokenizer.has_unknown(tokens, framed.sentence)


def unknown_warnings(model: Model, sentences: Iterable[Input]) -> list[str]:
    """A warning if the tokenizer reads words of some sentences as an unknown token."""
    found = [one.sentence for one in sentences if model.tokenizer.has_unknown(one.ids.tolist(), one.sentence)]
    if not found:
        return []
    return [
        f"In {len(found)} sentences, such as {found[0]!r:.80}, the tokenizer reads something as an unknown token. "
        "That token is scored in its place."
    ]


def cut_warnings(sentences: Iterable[tuple[Input, Span | None]]) -> list[str]:
    """A warning if some regions begin or end inside a token, so that more than the region is scored."""
    widths = ((framed.characters(*framed.gold), region) for framed, region in sentences if region)
    count = sum(scored[0] < region[0] or scored[1] > region[1] for scored, region in widths)
    return [f"In {count} sentences the region cuts a token, so it was widened to the whole token."] * bool(count)


def scoring_rows(model: Model, framed: Input, tokens: Sequence[int], sign: float = 1.0) -> list[Input]:
    """The inputs that give these tokens of a sentence their log-probabilities, in order.

    A decoder needs one. An encoder needs one for each token, in which it and the rest of its word are masked: the
    pseudo-log-likelihood of Kauf and Ivanova (2023).
    """
    places = framed.start + np.asarray(tokens, np.int64)

    def asking(ids: np.ndarray, positions: np.ndarray, wanted: np.ndarray) -> Input:
        return replace(framed, ids=ids, predicts=(positions, wanted), signs=sign)

    if model.causal:
        return [asking(framed.ids, places - 1, framed.ids[places])] if len(places) else []
    if model.tokenizer.mask is None:
        raise ModelError("An encoder's own predictions need a tokenizer with a mask token.")
    written = model.tokenizer.encode_as_written(framed.sentence)
    words, rows = np.array(written.words[int(written.ids[0] == framed.ids[0]) :][: framed.size]), []
    for token, place in zip(tokens, places[:, None], strict=True):
        ids = framed.ids.copy()
        ids[place[0] + np.flatnonzero(words[token:] == words[token])] = model.tokenizer.mask
        rows.append(asking(ids, place, framed.ids[place]))
    return rows


_LOGITS_AT_ONCE = {"cpu": 1 << 23}


def count_predicted(item: Input) -> int:
    """How many tokens' probabilities the example asks for."""
    return len(item.predicts[0]) if item.predicts else 0


def predicted_log_probs(
    model: Model,
    final: States,
    batch: Batch,
    classes: Bool[Tensor, "kind vocabulary"] | None = None,
    *,
    raw: bool = False,
) -> Float[Tensor, "batch wanted"]:
    """The log-probability of each token in each example's `predicts`, padded with zeros.

    A token numbered −1 − k stands for all the tokens of the kth of `classes`. With `raw`, a decoder's logits are given.
    """
    counts = [count_predicted(item) for item in batch.items]

    def places() -> np.ndarray:
        asked = (np.concatenate([i.predicts[part] for i in batch.items if i.predicts]) for part in (0, 1))
        return np.stack([np.repeat(range(len(counts)), counts), np.concatenate([*map(np.arange, counts)]), *asked])

    row, slot, position, token = batch.placed("predicted", places)
    size = max(1, _LOGITS_AT_ONCE.get(final.device.type, 1 << 28) // model.hooked.cfg.d_vocab)
    parts = []
    for states, wanted in zip(final[row, position].split(size), token.split(size), strict=True):
        if raw:
            parts.append(model.token_logits(states, wanted))
            continue
        logits = model.unembed(states.to(model.dtype)).to(final.dtype)
        chosen = logits.gather(1, wanted.clamp(min=0)[:, None])[:, 0]
        if classes is not None:
            together = logits.masked_fill(~classes[(-1 - wanted).clamp(min=0)], -torch.inf).logsumexp(1)
            chosen = chosen.where(wanted >= 0, together)
        parts.append(chosen - logits.logsumexp(1))
    values = batch.watched(torch.cat(parts), model.n_layers)
    return final.new_zeros(len(counts), max(counts)).index_put((row, slot), values)


def _is_balanced(item: Input) -> bool:
    """Whether it only compares tokens at one position, so that the softmax's denominator cancels."""
    return bool(item.predicts and len(set(item.predicts[0])) == 1 and np.sum(item.signs) == 0)


def summed_log_probs(model: Model, final: States, batch: Batch, hooked: bool = True) -> Float[Tensor, " batch"]:
    """The sum of each input's log-probabilities, each times its sign. `hooked` says that a user's hooks must fire."""
    raw = not hooked and model.causal and model.has_language_head and all(map(_is_balanced, batch.items))
    values = predicted_log_probs(model, final, batch, raw=raw)

    def signs() -> np.ndarray:
        padded = np.zeros(values.shape, np.float32)
        for row, item in zip(padded, batch.items, strict=True):
            row[: count_predicted(item)] = item.signs
        return padded

    return (values * batch.placed("signs", signs)).sum(1)
