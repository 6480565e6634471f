"""Measuring a *card* for each neuron or feature: what it fires on, and how much of that is the word alone.

All the cards of a result come from one pass over a sample of the inputs that selection may see, and from the profiles
that the study has recorded already. `results/cards.py` draws the tables that are made here.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.data.crossing import SUBJECT, function_of
from srl_interp.data.splits import sample
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.inputs import Input, Question
from srl_interp.engine.runner import map_batches, read_layers
from srl_interp.models.tokenizers import Tokenizer
from srl_interp.scoring.answers import Choices
from srl_interp.scoring.profiles import Profile, Transform
from srl_interp.scoring.scorer import Scorer
from srl_interp.targets.base import Unit
from srl_interp.targets.selection import label_inputs

MOST_CARDS = 60
SAMPLE = 300
"""About how many distinct inputs the model reads for the cards."""
CONTEXTS = 5
TOKENS_AROUND = 30
"""The most tokens that a context keeps on each side of its peak."""
TOP_WORDS = 6
FEWEST_IN_GROUP = 5
"""A mean over fewer phrases or verbs is left out."""

Row = dict[str, Any]


class _Group(NamedTuple):
    """Some phrases or verbs over which a mean is taken. A verb without a voice has the role of its subject."""

    part: str
    role: str | None = None
    function: str | None = None
    voice: str | None = None


class _Stretch(NamedTuple):
    """Some tokens of the sample: the number of their input, and their positions in it."""

    row: int
    start: int
    stop: int


@dataclass(frozen=True)
class _Firing:
    """One unit's activations on the sample.

    Attributes:
        values: For each input, those at its positions. Position 0 is an attention sink, and has NaN.
        sign: That of its most extreme value. A gated neuron may fire downward, and is then strongest where lowest.
    """

    values: Sequence[Float[np.ndarray, " position"]]
    sign: float

    @classmethod
    def split(cls, values: Float[np.ndarray, " token"], inputs: Sequence[Input]) -> "_Firing":
        ends = np.cumsum([len(text) for text in inputs])
        sign = -1.0 if -np.nanmin(values) > np.nanmax(values) else 1.0
        return cls(np.split(values, ends[:-1]), sign)


def measure_cards(
    scorer: Scorer,
    cards: Mapping[Unit, Row],
    profiles: Mapping[int, Profile],
    site: str = "neurons",
    transform: Transform | None = None,
) -> dict[str, list[Row]]:
    """The tables "cards", "contexts", "context_tokens", "top_words" and "means".

    Args:
        cards: Each unit that gets a card, with what the caller knows of it, such as its own effect.
        profiles: The profile of each of their blocks, on the inputs that selection may see.
        transform: For features, what turns the site's activations into them.
    """
    if not cards:
        return {}
    labelled = _sample_inputs(scorer)
    inputs = list({text.run_key: text for text in labelled}.values())
    groups = _group_tokens(scorer, labelled, inputs)
    activations = _read_activations(scorer, inputs, list(cards), site, transform)
    tokenizer = scorer.model.tokenizer
    source = {"split": _split_read(scorer), "sentences": len({text.sentence for text in inputs})}

    tables: dict[str, list[Row]] = defaultdict(list)
    for values, (block, number) in zip(activations.T, cards, strict=True):
        unit = {"block": block, "number": number}
        firing = _Firing.split(values, inputs)
        profile = profiles[block]

        tables["cards"].append({**unit, "word_share": profile.word_share[number], **cards[block, number], **source})
        tables["top_words"] += [unit | word for word in _top_words(tokenizer, profile, number, firing.sign)]
        tables["means"] += [unit | mean for mean in _means(firing, groups)]
        for rank, row in enumerate(_strongest_inputs(firing, inputs), 1):
            context, tokens = _context(tokenizer, inputs[row], firing.values[row], firing.sign)
            tables["contexts"].append({**unit, "rank": rank, **context})
            tables["context_tokens"] += [{**unit, "rank": rank, **token} for token in tokens]
    return dict(tables)


def _split_read(scorer: Scorer) -> str:
    """The split "train", unless the protocol selects on the scored split, or the stimuli were not divided."""
    items = scorer.items
    if isinstance(items, Choices):
        scored = {choice.sentence for choice in items.splits.scored}
        if all(choice.sentence in scored for choice in items.selected_on):
            return "scored"
    return scorer.protocol.select_on


def _sample_inputs(scorer: Scorer) -> list[Input]:
    """Questions that share their tokens cost one pass together, so more of those are taken."""
    profiled = scorer.profiles.inputs(scorer.protocol.select_on)
    for_each_pass = len(profiled) / len({text.run_key for text in profiled})
    return sample(profiled, round(SAMPLE * for_each_pass), "cards", scorer.seed)


def _read_activations(
    scorer: Scorer, inputs: Sequence[Input], units: Sequence[Unit], site: str, transform: Transform | None
) -> Float[np.ndarray, "token unit"]:
    """The units at every token, input after input, with NaN at each position 0."""
    model = scorer.model
    blocks = sorted({block for block, _ in units})

    def read(batch: Batch) -> Float[Tensor, "batch position unit"]:
        store: dict[int, Tensor] = {}
        read_layers(model, batch, [blocks[-1] + 1], watch=[(site, blocks, store)])
        by_block = {block: transform(value) if transform else value for block, value in store.items()}
        return torch.stack([by_block[block].flatten(2)[..., number] for block, number in units], -1).float()

    def compute() -> Arrays:
        by_input = {}
        for rows, in_batch in map_batches(model, inputs, read, "Reading contexts"):
            in_batch[:, 0] = torch.nan
            for row, values in zip(rows, in_batch, strict=True):
                by_input[row] = values[: len(inputs[row])]
        return {"values": torch.cat([by_input[row] for row in range(len(inputs))]).cpu().numpy()}

    # Nothing describes a user's dictionary, so its features cannot be cached.
    cache = Cache(None) if transform else scorer.runner.cache
    return cache.fetch("cards", scorer.runner.key(inputs, site, units), compute)["values"]


# Contexts and words.


def _strongest_inputs(firing: _Firing, inputs: Sequence[Input]) -> list[int]:
    """The inputs with the highest peaks, one for each sentence. One on which the unit is silent does not count."""
    peaks = np.array([(firing.sign * values[1:]).max(initial=0) for values in firing.values])
    by_sentence: dict[str, int] = {}
    for row in np.argsort(-peaks, kind="stable").tolist():
        if peaks[row] > 0 and len(by_sentence) < CONTEXTS:
            by_sentence.setdefault(inputs[row].sentence, row)
    return list(by_sentence.values())


def _context(
    tokenizer: Tokenizer, text: Input, values: Float[np.ndarray, " position"], sign: float
) -> tuple[Row, list[Row]]:
    """An input's row in "contexts", and the rows of its tokens around the peak."""
    peak = int(np.nanargmax(sign * values))
    first = 1 if text.ids[0] in (tokenizer.opener, tokenizer.separator) else 0
    start = max(first, peak - TOKENS_AROUND)
    stop = min(len(text), peak + TOKENS_AROUND + 1)

    tokens: list[Row] = []
    peak_token = ""
    for piece, positions in _spell(tokenizer, text.ids, range(start, stop)):
        # A character that takes several tokens shows the one that is furthest from zero.
        own = values[positions]
        tokens.append({"token": piece, "activation": round(float(own[np.abs(own).argmax()]), 4)})
        if peak in positions:
            peak_token = piece.strip() or piece

    if start > first:
        tokens.insert(0, {"token": "…", "activation": None})
    if stop < len(text):
        tokens.append({"token": " …", "activation": None})
    return {"token": peak_token, "activation": values[peak], "sentence": text.sentence}, tokens


def _spell(tokenizer: Tokenizer, ids: np.ndarray, positions: range) -> Iterator[tuple[str, list[int]]]:
    """The text that each token adds, with its position. Tokens that are parts of one character come together."""
    decode = tokenizer.source.backend_tokenizer.decode
    written = ""
    waiting: list[int] = []
    for position in positions:
        waiting.append(position)
        text = decode(ids[positions.start : position + 1].tolist(), skip_special_tokens=False)
        if not text.endswith("\N{REPLACEMENT CHARACTER}") or position == positions[-1]:
            yield text[len(written) :], waiting
            written = text
            waiting = []


def _top_words(tokenizer: Tokenizer, profile: Profile, number: int, sign: float) -> Iterator[Row]:
    """The common tokens on which the unit's mean is strongest, over all the profiled inputs."""
    means = profile.word_means[:-1, number]
    for rank, row in enumerate(np.argsort(-sign * means, kind="stable")[:TOP_WORDS], 1):
        if means[row] != 0:
            word = tokenizer.decode(int(profile.words[row]))
            yield {"rank": rank, "word": word.strip() or word, "mean": means[row]}


# Means by role, function and voice.


def _group_tokens(scorer: Scorer, labelled: Sequence[Input], inputs: Sequence[Input]) -> dict[_Group, list[_Stretch]]:
    """The phrases of each role in each function, and the verbs of each voice. Each counts once."""
    profiled = scorer.profiles.inputs(scorer.protocol.select_on)
    labels = label_inputs(scorer, "the right text")
    phrase_groups = {
        text: _Group("phrase", role, function)
        for text, role, function in zip(profiled, labels.roles, labels.functions, strict=True)
    }
    rows = {text.run_key: row for row, text in enumerate(inputs)}

    groups: dict[_Group, set[_Stretch]] = defaultdict(set)
    for text in labelled:
        for group, tokens in ((phrase_groups[text], text.gold), (_verb_group(text), text.verb)):
            if group is None or tokens is None:
                continue
            first, last = tokens
            stretch = _Stretch(rows[text.run_key], max(1, text.start + first), text.start + last + 1)
            if stretch.start < stretch.stop:
                groups[group].add(stretch)

    ordered = sorted(groups, key=lambda group: [name or "" for name in group])
    return {group: sorted(groups[group]) for group in ordered if len(groups[group]) >= FEWEST_IN_GROUP}


def _verb_group(text: Input) -> _Group | None:
    """By voice if the data gives it. It is not guessed, since "the vase broke" has a Theme as subject and is active."""
    if not isinstance(text, Question):
        return None
    example = text.example
    # QA-SRL records the voice of the question, which need not be that of the sentence.
    if example.voice and example.role_source == "given":
        return _Group("verb", voice=example.voice)
    if function_of(example) == SUBJECT:
        return _Group("verb", example.role, SUBJECT)
    return None


def _means(firing: _Firing, groups: Mapping[_Group, Sequence[_Stretch]]) -> Iterator[Row]:
    """The mean over all tokens, and for each group the mean of its phrases' or verbs' own means."""
    everywhere = np.concatenate([values[1:] for values in firing.values])
    yield {**_Group("all tokens")._asdict(), "n": len(everywhere), "mean": everywhere.mean()}

    for group, stretches in groups.items():
        means = [firing.values[row][start:stop].sum() / (stop - start) for row, start, stop in stretches]
        yield {**group._asdict(), "n": len(means), "mean": np.mean(means)}
