"""A model's own log-probabilities of parts of a text: the inputs that ask for them, and reading them off the states.

`answer_rows` makes the inputs for a prompt's answers, and `frame_sentence` and `scoring_rows` those for a sentence's
tokens. Either text may stand in the model's chat template. `predicted_log_probs` then computes logits only at the
positions that the inputs ask about.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from itertools import permutations

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from srl_interp.data.corpus import Span
from srl_interp.data.stimuli.prompts import WHOLE_NUMBER, Prompt, Prompts, token_ids_cure
from srl_interp.data.stimuli.text import MASK, around_answer, fill, needs_space, space_is_unclear
from srl_interp.data.words import find_phrase, is_unspaced
from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import TOO_LONG, Input, cover
from srl_interp.errors import DataError, ModelError, first_line
from srl_interp.models.model import Model, States
from srl_interp.models.tokenizers import Tokenizer

SAME_TOKENS = "its answer and its foil are the same tokens"
UNKNOWN = "the tokenizer reads its answer or its foil as an unknown token"
UNKNOWN_REGION = "the tokenizer reads part of the region as an unknown token"

TODAY = datetime(2024, 7, 26)
"""The date that a template gets if it asks for today's, so that a result is the same on any day."""
_ASKS_FOR_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARKER = "\ue000"  # a private character, which no template writes or trims

_FRAGMENTS_AT_MOST = 0.1
"""The share of a table's distinct ids that may be no word. About a third of a vocabulary's tokens are none."""
_YEARS = range(1000, 2100)
_LOGITS_AT_ONCE = {"cpu": 1 << 23}


# The answers to a prompt


def answer_rows(model: Model, prompt: str, weights: Mapping[str, float], item: str | None) -> list[Input] | str:
    """The inputs whose signed log-probabilities add up to a weighted sum of the answers', or why there are none.

    The weights add up to zero. Answers of one token need a single input between them.
    """
    texts = [_with_answer(model, prompt, answer) for answer in weights]
    reason = _why_unscorable(model, texts, list(weights))
    if reason:
        return reason

    answer_weights = list(weights.values())
    rows: dict[bytes, Input] = {}
    for number, row in _continued(texts) if model.causal else _masked(model, texts):
        assert row.predicts
        positions, tokens = row.predicts
        signs = np.full(len(positions), answer_weights[number], np.float32)

        # Rows with the same tokens become one, which asks for all that they did.
        earlier = rows.get(row.ids.tobytes())
        if earlier is not None and earlier.predicts:
            positions = np.append(earlier.predicts[0], positions)
            tokens = np.append(earlier.predicts[1], tokens)
            signs = np.append(earlier.signs, signs)
        rows[row.ids.tobytes()] = replace(row, predicts=(positions, tokens), signs=signs, item=item or prompt)
    return list(rows.values())


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Alternatives(Input):
    """An input that asks for several tokens at one position. The probabilities of those with the same sign add."""

    def labels(self) -> tuple[object, ...]:
        return self.item, self.gold, self.signs, "alternatives"


def prompt_rows(model: Model, text: str, prompt: Prompt) -> list[Input] | str:
    """`answer_rows` for the margin of a prompt's answers over its foils, after its own text or its counterfactual.

    Lists of single tokens give one input of `Alternatives`. For other lists, no sum over inputs is the margin. These
    inputs then give the difference of the mean log-probabilities, and `rows_of_each` those for the margin itself.
    """
    if not prompt.has_lists:
        return answer_rows(model, text, {prompt.answer: 1.0, prompt.foil: -1.0}, prompt.item)

    answers, foils = (_distinct_answers(model, text, side) for side in (prompt.answers, prompt.foils))
    weights = dict.fromkeys(answers, 1 / len(answers)) | dict.fromkeys(foils, -1 / len(foils))
    rows = answer_rows(model, text, weights, prompt.item)
    if isinstance(rows, str) or len(rows) > 1 or count_predicted(rows[0]) != len(weights):
        return rows
    return [Alternatives(**{field.name: getattr(rows[0], field.name) for field in fields(Input)})]


def rows_of_each(model: Model, prompt: Prompt) -> tuple[list[list[Input]], list[list[Input]]]:
    """For each of a prompt's answers, and for each of its foils, the inputs that add up to its log-probability."""
    answers, foils = (_distinct_answers(model, prompt.prompt, side) for side in (prompt.answers, prompt.foils))
    texts = [_with_answer(model, prompt.prompt, answer) for answer in (*answers, *foils)]
    rows: list[list[Input]] = [[] for _ in texts]
    for number, row in _continued(texts) if model.causal else _masked(model, texts):
        rows[number].append(replace(row, item=prompt.item or prompt.prompt))
    return rows[: len(answers)], rows[len(answers) :]


def _distinct_answers(model: Model, prompt: str, answers: Sequence[str]) -> list[str]:
    """One of each group of answers that are the same tokens, so that no probability is added twice."""
    return list({_with_answer(model, prompt, answer).ids.tobytes(): answer for answer in answers}.values())


def _why_unscorable(model: Model, texts: list[Input], answers: list[str]) -> str | None:
    """Why these answers cannot be compared, if they cannot. `texts` has the prompt with each of them."""
    if max(len(text) for text in texts) > model.context:
        return f"it is {TOO_LONG}"
    for text, answer in zip(texts, answers, strict=True):
        if model.tokenizer.has_unknown(_gold_tokens(text), answer):
            return UNKNOWN
    if len({text.ids.tobytes() for text in texts}) < len(texts):
        return SAME_TOKENS
    if model.causal:
        for first, second in permutations(texts, 2):
            if len(first) < len(second) and np.array_equal(second.ids[: len(first)], first.ids):
                return "one answer is the beginning of the other, and so always the likelier"
    return None


def _continued(texts: list[Input]) -> Iterator[tuple[int, Input]]:
    """For a decoder: each text's tokens from where the texts part, as those before cancel."""
    shortest = min(map(len, texts))
    same = np.all([text.ids[:shortest] == texts[0].ids[:shortest] for text in texts], 0)
    shared = int(same.argmin())

    for number, text in enumerate(texts):
        # The last token is only predicted, so it is left out. The gold span becomes the last token before the answer.
        last = min(text.gold[0], shared - text.start) - 1
        predicts = np.arange(shared - 1, len(text) - 1), text.ids[shared:]
        row = replace(text, ids=text.ids[:-1], offsets=text.offsets[:-1], gold=(last, last), predicts=predicts)
        yield number, row


def _masked(model: Model, texts: list[Input]) -> Iterator[tuple[int, Input]]:
    """For an encoder: each token of an answer, with it and the rest of the answer masked."""
    mask_token = _mask_token(model)
    for number, text in enumerate(texts):
        first = text.start + text.gold[0]
        last = text.start + text.gold[1]
        for place in range(first, last + 1):
            ids = text.ids.copy()
            ids[place : last + 1] = mask_token
            yield number, replace(text, ids=ids, predicts=(np.array([place]), text.ids[[place]]))


def _mask_token(model: Model) -> int:
    if model.tokenizer.mask is None:
        raise ModelError("An encoder's own predictions need a tokenizer with a mask token.")
    return model.tokenizer.mask


def answer_tokens(model: Model, prompt: str, answer: str) -> tuple[int, ...]:
    """The tokens that an answer has after a prompt."""
    return tuple(_gold_tokens(_with_answer(model, prompt, answer)))


def scored_text(model: Model, prompt: str, answer: str) -> str:
    """The whole text in which an answer is scored, with any chat template."""
    return "".join(_stretches(model, prompt, answer))


def without_answer(model: Model, row: Input) -> Input:
    """The first of a prompt's `answer_rows` with no trace of the answer: none of its tokens, and one mask at most."""
    first, last = row.gold
    end = row.size if model.causal else last + 1
    dropped = np.arange(first + 1, end)
    ids = np.delete(row.ids, row.start + dropped)
    offsets = np.delete(row.offsets, dropped, axis=0)
    return Input(ids=ids, start=row.start, offsets=offsets, gold=(first, first), sentence=row.sentence, item=row.item)


def _with_answer(model: Model, prompt: str, answer: str) -> Input:
    """The whole text as the tokenizer cuts it, with the answer as its gold span. Offsets count from the prompt."""
    head, answer, tail = _stretches(model, prompt, answer)
    ids, offsets, _ = model.tokenizer.encode_as_written(head + answer + tail)

    # Framing tokens that the text has already count once.
    opening, closing = _frame(model)
    if model.chat:  # the template is all the frame that there is
        opening = []
    if opening and ids[:1] == opening:
        ids, offsets = ids[1:], offsets[1:]
    if closing and ids[-1:] == closing:
        ids, offsets = ids[:-1], offsets[:-1]

    places = np.array(offsets, np.int32)
    gold = cover(places, (len(head), len(head) + len(answer)))
    if gold is None:
        raise DataError(f"The answer {answer!r:.40} has no tokens in {model.name}.")

    before, after = around_answer(prompt)
    if model.chat:
        places -= place_of_turn(model.tokenizer, head, before.rstrip(" "))
    elif before != prompt:  # the answer takes the mask's characters, and what follows it keeps its own
        places[gold[1] + 1 :] += len(prompt) - len(after) - len(head + answer)
        places[gold[0] : gold[1] + 1] = len(before), len(prompt) - len(after)

    tokens = np.array([*opening, *ids, *closing], np.int32)
    return Input(ids=tokens, start=len(opening), offsets=places.clip(0), gold=gold, sentence=prompt)


def _frame(model: Model) -> tuple[list[int], list[int]]:
    """The tokens before and after a text that is scored. A decoder gets a BOS, so that its first word has a value."""
    if model.causal:
        return [model.bos], []
    return model.tokenizer.frame(causal=False)


def _stretches(model: Model, prompt: str, answer: str) -> tuple[str, str, str]:
    """The text that the model reads: up to the answer, the answer, and what follows it."""
    if model.chat and not MASK.search(prompt):
        # A chat's answer is the reply, so a blank in the user's turn is only text.
        before, after = prompt, ""
    else:
        before, after = around_answer(prompt)
    if model.causal and any(character.isalnum() for character in after):
        raise DataError(
            f"{model.name} reads from left to right, so it cannot fill the mask or blank in {prompt!r:.80}. End the "
            "prompt where the answer goes, or use a masked model. If the blank is only text, put [MASK] at the end."
        )

    if model.chat:
        head, reply = as_reply(model.tokenizer, before.rstrip(" "), answer.lstrip(" "))
        return head, reply, ""

    if not MASK.search(prompt) and space_is_unclear(before, answer):
        raise DataError(
            f"A space may or may not be meant between {before[-40:]!r} and the answer {answer!r:.40}. Say which by a "
            f"[MASK] where the answer goes: end the prompt in {before[-8:] + '[MASK]'!r} for no space, or in "
            f"{before[-8:] + ' [MASK]'!r} for one."
        )
    head, answer, tail = fill(prompt, answer)
    return head, answer, "" if model.causal else tail


def _gold_tokens(text: Input) -> list[int]:
    tokens: list[int] = text.ids[text.start + text.gold[0] : text.start + text.gold[1] + 1].tolist()
    return tokens


# Answers that are token ids


def with_words(model: Model, prompts: Prompts) -> tuple[list[Prompt], list[str]]:
    """The prompts with words in place of any token ids, and a warning if nothing shows that they are this model's."""
    rows: list[Prompt] = list(prompts.rows)
    ids = sorted({token for row in rows for token in row.token_ids})
    if not ids:
        refuse_token_ids(model, prompts)
        return rows, []

    def foreign_ids_error(evidence: str) -> DataError:
        return DataError(
            f"The token ids of {prompts.name} do not seem to be those of {model.name}: {evidence}. Use the model that "
            "the table was made for, or write the words in the columns answer and foil."
        )

    if ids[-1] >= len(model.tokenizer):
        raise foreign_ids_error(f"one is {ids[-1]}, and its tokenizer has only {len(model.tokenizer)} tokens")
    words = {token: _as_answer(model, token) for token in ids}

    warnings = []
    numbered = [row for row in rows if row.token_ids]
    mentioned = sum(bool(find_phrase(row.prompt, words[row.token_ids[0]].strip())) for row in numbered)
    if 2 * mentioned <= len(numbered):
        if evidence := _stands_for_other_words(numbered, words) or _gives_fragments(numbered, words):
            raise foreign_ids_error(evidence)
        first = numbered[0]
        warnings.append(
            f"Nothing in {prompts.name} shows which tokenizer its ids are from. In that of {model.name}, "
            f"{first.prompt[-40:]!r} has the answer {words[first.token_ids[0]]!r}. Check that this is what is meant."
        )
    return [_in_words(row, words) if row.token_ids else row for row in rows], warnings


def _as_answer(model: Model, token: int) -> str:
    """A token's text, with a space before it if it begins a word."""
    text = model.tokenizer.decode(token)
    spaced = f" {text.strip(' ')}"
    begins_word = text.strip() and answer_tokens(replace(model, chat=False), "a [MASK]", spaced) == (token,)
    return spaced if begins_word else text


def _in_words(row: Prompt, words: Mapping[int, str]) -> Prompt:
    texts = [words[token] for token in row.token_ids]
    in_words = row.with_answers(texts[: len(row.answers)], texts[len(row.answers) :])
    return in_words if all(text.startswith(" ") for text in texts) else in_words.with_exact_place()


def _stands_for_other_words(rows: Sequence[Prompt], words: Mapping[int, str]) -> str | None:
    """Evidence that the ids stand for words of the prompts: each is in just those rows that have one such word."""
    rows_with_id = defaultdict(set)
    rows_with_word = defaultdict(set)
    for number, row in enumerate(rows):
        for token in row.token_ids:
            rows_with_id[token].add(number)
        for word in re.findall(r"\w+", row.prompt):
            rows_with_word[word].add(number)

    word_in = {frozenset(numbers): word for word, numbers in rows_with_word.items()}
    telling = {token: frozenset(numbers) for token, numbers in rows_with_id.items() if 1 < len(numbers) < len(rows)}
    meant = {token: word_in[numbers] for token, numbers in telling.items() if numbers in word_in}
    if len(meant) < 3 or 2 * len(meant) <= len(telling):
        return None
    token, word = min(meant.items())
    return f"{token} comes with just the prompts that have {word!r}, and its tokenizer reads it as {words[token]!r}"


def _gives_fragments(rows: Sequence[Prompt], words: Mapping[int, str]) -> str | None:
    """Evidence that the ids were not chosen as answers: too many are half a character, or run into the last word."""
    if max(words) < 10 and not any(word.strip().isalnum() for word in words.values()):
        return "they are all below 10, as the numbers of choices would be"

    fragments = {}
    for row in rows:
        before, _ = around_answer(row.prompt)
        ends_in_word = before[-1:].isalpha() and not is_unspaced(before[-1])
        for token in row.token_ids:
            if not words[token] or "\ufffd" in words[token] or (ends_in_word and words[token][0].isalpha()):
                fragments[token] = before[-20:] + words[token]
    if len(fragments) <= _FRAGMENTS_AT_MOST * len(words):
        return None
    token, text = min(fragments.items())
    return f"{len(fragments)} of {len(words)} are only pieces of words in it, as {token} is in {text!r}"


def has_its_token_ids(model: Model, prompt: Prompt) -> bool:
    """Whether a prompt's answers, written out after it, are again the tokens that the table gave."""
    plain = replace(model, chat=False)
    for text, token in zip((*prompt.answers, *prompt.foils), prompt.token_ids, strict=False):
        if not text.strip() or answer_tokens(plain, prompt.prompt, text) != (token,):
            return False
    return True


def refuse_token_ids(model: Model, prompts: Prompts) -> None:
    """Raise `DataError` if the answers and foils are all numbers that seem to be this model's ids of words.

    They seem so if most prompts mention the word of their answer. They also do if each number is the id of a word, and
    nothing speaks for a number: a digit in a prompt, a space before the answers, or that they could all be years.
    """
    ids = {}
    for text in {text for row in prompts.rows for text in (*row.answers, *row.foils)}:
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
        cure = token_ids_cure(prompts.reading.get("columns") or {})
        raise DataError(
            f"The answers and foils of {prompts.name} look like token ids: {ids[text]} is {words[text]!r} in "
            f"{model.name}. {cure} If the numbers themselves are meant, write a space before each, in quotes."
        )


def _word_of(model: Model, token: int) -> str:
    """The word that a token is, or "" if it is only part of one, a letter or a mark."""
    word = model.tokenizer.decode(token).strip()
    is_whole = word.isalpha() and len(word) > 1 and model.tokenizer.encode_ids([f" {word}"]) == [[token]]
    return word if is_whole else ""


# The tokens of a sentence


def frame_sentence(model: Model, text: str, region: Span | None, item: str | None, bos: bool = True) -> Input | None:
    """The sentence alone, with its region or all of it as the gold span. It is None if it does not fit the model.

    A decoder gets one BOS, so that its first word has a value. Framing tokens that the text has already count once,
    and are not scored.
    """
    opening, kept = as_turn(model.tokenizer, text) if model.chat else ("", text)
    ids, offsets, _ = model.tokenizer.encode_as_written(opening + kept)

    before, after = _frame(model)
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
    if gold is None:
        return None
    tokens = np.array([*before, *ids, *after], np.int32)
    return Input(ids=tokens, start=len(before), offsets=places, gold=gold, sentence=text, item=item)


def scoring_rows(model: Model, framed: Input, tokens: Sequence[int], sign: float = 1.0) -> list[Input]:
    """The inputs that give these tokens of a sentence their log-probabilities, in order.

    A decoder needs one. An encoder needs one for each token, in which it and the rest of its word are masked: the
    pseudo-log-likelihood of Kauf and Ivanova (2023).
    """
    places = framed.start + np.asarray(tokens, np.int64)

    def asking(ids: np.ndarray, positions: np.ndarray, wanted: np.ndarray) -> Input:
        return replace(framed, ids=ids, predicts=(positions, wanted), signs=sign)

    if model.causal:
        if len(places) == 0:
            return []
        return [asking(framed.ids, places - 1, framed.ids[places])]

    mask_token = _mask_token(model)
    written = model.tokenizer.encode_as_written(framed.sentence)
    word_numbers = written.words
    if written.ids[0] == framed.ids[0]:  # the text has a CLS of its own, which is no token of the sentence
        word_numbers = word_numbers[1:]
    words = np.array(word_numbers[: framed.size])

    rows = []
    for token, place in zip(tokens, places, strict=True):
        rest_of_word = place + np.flatnonzero(words[token:] == words[token])
        ids = framed.ids.copy()
        ids[rest_of_word] = mask_token
        rows.append(asking(ids, np.array([place]), framed.ids[[place]]))
    return rows


def has_unknown_region(model: Model, framed: Input, region: Span | None) -> bool:
    """Whether the tokenizer reads part of a sentence's region as an unknown token, whose probability is not its own."""
    return region is not None and model.tokenizer.has_unknown(_gold_tokens(framed), framed.sentence)


def has_unknown_word(model: Model, framed: Input) -> bool:
    """Whether the tokenizer reads part of a sentence as an unknown token.

    What frames the sentence is left out, since the BOS of GPT-2 and of Pythia is also their unknown token.
    """
    own_tokens = framed.ids[framed.start : framed.start + framed.size]
    return model.tokenizer.has_unknown(own_tokens.tolist(), framed.sentence)


def unknown_warnings(model: Model, sentences: Iterable[Input]) -> list[str]:
    """A warning if the tokenizer reads words of some sentences as an unknown token."""
    found = [one.sentence for one in sentences if has_unknown_word(model, one)]
    if not found:
        return []
    return [
        f"In {len(found)} sentences, such as {found[0]!r:.80}, the tokenizer reads something as an unknown token. "
        "That token is scored in its place."
    ]


def cut_warnings(sentences: Iterable[tuple[Input, Span | None]]) -> list[str]:
    """A warning if some regions begin or end inside a token, so that more than the region is scored."""
    count = 0
    for framed, region in sentences:
        if region:
            start, end = framed.characters(*framed.gold)
            if start < region[0] or end > region[1]:
                count += 1
    if count == 0:
        return []
    return [f"In {count} sentences the region cuts a token, so it was widened to the whole token."]


# Reading the log-probabilities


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
        """For each token that is asked for: its row, its number within that row, its position, and its id."""
        asked = [item.predicts for item in batch.items if item.predicts]
        rows = np.repeat(range(len(counts)), counts)
        slots = np.concatenate([np.arange(count) for count in counts])
        positions = np.concatenate([own for own, _ in asked])
        tokens = np.concatenate([own for _, own in asked])
        return np.stack([rows, slots, positions, tokens])

    row, slot, position, token = batch.placed("predicted", places)
    at_once = max(1, _LOGITS_AT_ONCE.get(final.device.type, 1 << 28) // model.hooked.cfg.d_vocab)

    parts = []
    for states, wanted in zip(final[row, position].split(at_once), token.split(at_once), strict=True):
        if raw:
            parts.append(model.token_logits(states, wanted))
        else:
            parts.append(_log_probs(model, states, wanted, classes))

    values = batch.watched(torch.cat(parts), model.n_layers)
    return final.new_zeros(len(counts), max(counts)).index_put((row, slot), values)


def _log_probs(
    model: Model,
    states: Float[Tensor, "row width"],
    wanted: Int[Tensor, " row"],
    classes: Bool[Tensor, "kind vocabulary"] | None,
) -> Float[Tensor, " row"]:
    """The log-probability of one token, or of one class of tokens, after each final state."""
    logits = model.unembed(states.to(model.dtype)).to(states.dtype)
    chosen = logits.gather(1, wanted.clamp(min=0)[:, None])[:, 0]
    if classes is not None:
        members = classes[(-1 - wanted).clamp(min=0)]
        of_class = logits.masked_fill(~members, -torch.inf).logsumexp(1)
        chosen = chosen.where(wanted >= 0, of_class)
    return chosen - logits.logsumexp(1)


def summed_log_probs(model: Model, final: States, batch: Batch, hooked: bool = True) -> Float[Tensor, " batch"]:
    """The sum of each input's log-probabilities, each times its sign. `hooked` says that a user's hooks must fire.

    For `Alternatives`, it is the log of the total probability of those with a plus, less that of those with a minus.
    """
    raw = not hooked and model.causal and model.has_language_head and all(map(_is_balanced, batch.items))
    values = predicted_log_probs(model, final, batch, raw=raw)

    def signs() -> np.ndarray:
        padded = np.zeros(values.shape, np.float32)
        for row, item in zip(padded, batch.items, strict=True):
            row[: count_predicted(item)] = item.signs
        return padded

    placed_signs = batch.placed("signs", signs)
    sums = (values * placed_signs).sum(1)
    if not any(isinstance(item, Alternatives) for item in batch.items):
        return sums

    def log_total(among: Bool[Tensor, "batch wanted"]) -> Float[Tensor, " batch"]:
        return values.masked_fill(~among, torch.finfo(values.dtype).min).logsumexp(1)

    has_alternatives = batch.numbered("alternatives", lambda item: isinstance(item, Alternatives)).bool()
    return torch.where(has_alternatives, log_total(placed_signs > 0) - log_total(placed_signs < 0), sums)


def _is_balanced(item: Input) -> bool:
    """Whether it only compares tokens at one position, so that the softmax's denominator cancels."""
    if isinstance(item, Alternatives):
        return True
    return bool(item.predicts and len(set(item.predicts[0])) == 1 and np.sum(item.signs) == 0)


# Chat templates. The template alone decides what stands before a turn or a reply.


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


def _template(tokenizer: Tokenizer) -> str:
    """The tokenizer's chat template, with a fixed date wherever it asks for today's."""
    written: str = tokenizer.source.get_chat_template()
    return _ASKS_FOR_DATE.sub(lambda call: json.dumps(TODAY.strftime(call[2])), written)


def _cut(rendered: str, marked: str, text: str) -> tuple[str, str]:
    """What a rendering has before a text, and the text as it is kept. `marked` has the marker in the text's place."""
    before, _, after = marked.rpartition(_MARKER)
    kept = rendered.removeprefix(before).removesuffix(after)
    if rendered != before + kept + after or kept.strip() != text.strip() or kept not in text:
        raise ModelError(f"The chat template rewrites the text {text!r:.60}, so it cannot be scored as it was written.")
    return before, kept
