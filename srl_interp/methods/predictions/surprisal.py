"""The surprisal of each token and word of some sentences, in nats."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Float

from srl_interp.data.examples import Span
from srl_interp.data.spans import is_unspaced
from srl_interp.data.stimuli.sets import Stimulus
from srl_interp.engine.batching import Batch
from srl_interp.engine.encoding import Input, cover
from srl_interp.engine.predictions import count_predicted, predicted_log_probs
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.engine.scored_sentences import frame_sentence, scoring_rows
from srl_interp.models.model import States
from srl_interp.support.errors import OptionError

_OPENS_WORD, _CONTINUES_WORD = -1, -2
Part = str | int
"""A part of a sentence, by its name or by its number."""


@dataclass(frozen=True)
class Scored:
    """A sentence with each token's surprisal. A token that nothing comes before has NaN."""

    stimulus: Stimulus
    framed: Input
    tokens: Float[np.ndarray, " token"]

    def words(self) -> list[tuple[Span, np.ndarray]]:
        """Each word, with the numbers of its tokens.

        A word ends at a space, at the edge of a region, and in a script without spaces wherever a token does.
        """
        text, (starts, ends) = self.stimulus.sentence, self.framed.offsets.T
        regions = filter(None, (self.stimulus.region, *self.stimulus.numbered.values()))
        cuts = {edge for region in regions for edge in region}
        cuts |= {int(start) for start in starts if 0 < start < len(text) and is_unspaced(text[start - 1])}
        cuts = {cut for cut in cuts if not ((starts < cut) & (ends > cut)).any()}
        spans = [
            span
            for word in re.finditer(r"\S+", text)
            if word.end() > starts[0] and word.start() < ends[-1]  # a BOS that was written out is no word
            for span in pairwise([word.start(), *sorted(c for c in cuts if word.start() < c < word.end()), word.end()])
        ]
        owners = (np.searchsorted([start for start, _ in spans], starts, "right") - 1).clip(0)
        return [(span, np.flatnonzero(owners == index)) for index, span in enumerate(spans)]

    def tokens_of(self, part: Part) -> slice:
        """The tokens of the "sentence", of its critical "region", "before" or "after" that, or of a numbered region."""
        first, last = self.framed.gold
        if isinstance(part, int):
            covered = (span := self.stimulus.numbered.get(part)) and cover(self.framed.offsets, span)
            return slice(covered[0], covered[1] + 1) if covered else slice(0)
        if part == "sentence":
            return slice(0 if self.framed.start else 1, None)
        sides = {"before": slice(first), "region": slice(first, last + 1), "after": slice(last + 1, None)}
        return sides[part] if self.stimulus.region else slice(0)

    def total(self, part: Part) -> float:
        """The sum over a part's tokens. An empty numbered region has 0, as in SyntaxGym, and any other NaN."""
        values = self.tokens[self.tokens_of(part)]
        return float(values.sum()) if len(values) or isinstance(part, int) else np.nan


def _log_probs(runner: Runner, rows: Sequence[Input], classes: torch.Tensor | None = None) -> np.ndarray:
    """All the log-probabilities that the rows ask for, end to end."""
    if not rows:
        return np.zeros(0)
    counts = np.array([count_predicted(row) for row in rows])

    def read(states: States, batch: Batch) -> Evidence:
        values = predicted_log_probs(runner.model, states, batch, classes)
        return {"log_prob": torch.nn.functional.pad(values, (0, counts.max() - values.shape[1])).T}

    (evidence,) = runner.run(rows, runner.model.n_layers, [None], read, "Scoring sentences", reads="predicting")
    values: np.ndarray = evidence["log_prob"].T[np.arange(counts.max()) < counts[:, None]]
    return values


def _move_spaces(runner: Runner, scored: Sequence[Scored]) -> None:
    """Give each word the probability that it ends, and take from it that of the space before it, in place.

    This is the correction of Oh and Schuler (2024) and of Pimentel and Meister (2024).
    """
    model, openers = runner.model, runner.model.tokenizer.word_openers()
    if not model.causal or not openers:
        raise OptionError("correct_spaces= is for decoders whose tokens carry the space before a word. Leave it out.")
    classes = torch.zeros(2, model.hooked.cfg.d_vocab, dtype=torch.bool)
    classes[0, openers] = True
    classes[1] = ~classes[0]
    classes[:, model.tokenizer.separator] = True  # the end of the text ends a word too
    rows, edges = [], []
    for sentence in scored:
        spaced = [(start, tokens) for (start, _), tokens in sentence.words() if len(tokens)]
        firsts = np.array([t[0] for start, t in spaced if not t[0] or sentence.stimulus.sentence[start - 1].isspace()])
        edges.append(np.append(firsts, sentence.framed.size))
        kinds = np.full(len(edges[-1]), _OPENS_WORD)
        kinds[0] = _OPENS_WORD if classes[0, sentence.framed.ids[sentence.framed.start]] else _CONTINUES_WORD
        rows.append(replace(sentence.framed, predicts=((sentence.framed.start + edges[-1] - 1).clip(0), kinds)))
    values = np.split(_log_probs(runner, rows, classes.to(model.device)), np.cumsum([*map(len, edges)]))
    for sentence, places, boundaries in zip(scored, edges, values, strict=False):
        sentence.tokens[places[:-1]] += boundaries[:-1]
        sentence.tokens[places[1:] - 1] -= boundaries[1:]


def score_sentences(runner: Runner, stimuli: Sequence[Stimulus], *, bos: bool, correct_spaces: bool) -> list[Scored]:
    """The sentences that fit the model, with their surprisals."""
    model, scored, rows = runner.model, [], []
    for stimulus in stimuli:
        if framed := frame_sentence(model, stimulus.sentence, stimulus.region, stimulus.item, bos):
            scored.append(Scored(stimulus, framed, np.full(framed.size, np.nan)))
            rows += scoring_rows(model, framed, range(0 if framed.start else 1, framed.size))
    values, used = -_log_probs(runner, rows), 0
    for done in scored:
        wanted = done.tokens[0 if done.framed.start else 1 :]
        wanted[:], used = values[used : used + len(wanted)], used + len(wanted)
    if correct_spaces:
        _move_spaces(runner, scored)
    return scored
