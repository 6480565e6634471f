"""A sentence as the inputs from which a model's own log-probabilities of its tokens are read."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from srl_interp.data.examples import Span
from srl_interp.models.model import Model
from srl_interp.support.errors import ModelError

from .chat import as_turn
from .encoding import Input, cover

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
