"""The surprisal of sentences, from single tokens up to the tables of a study.

`score_sentences` gives each token's surprisal in nats. A `Scored` sentence sums those by word or by region, and
`SurprisalTables` turns the sums into means, contrasts, factorial effects and the predictions of a SyntaxGym suite.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from srl_interp.data.corpus import Span
from srl_interp.data.splits import link_units, text_key
from srl_interp.data.stimuli.designs import Factors, find_factors, find_further_factors, usual_conditions
from srl_interp.data.stimuli.sentences import Stimuli, Stimulus
from srl_interp.data.stimuli.suites import Formula
from srl_interp.data.words import is_unspaced
from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import Input, cover
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.engine.texts import count_predicted, frame_sentence, predicted_log_probs, scoring_rows
from srl_interp.errors import OptionError
from srl_interp.models.model import Model, States
from srl_interp.stats.bootstrap import Bootstrap, share_interval

Part = str | int
"""A part of a sentence, by its name or by its number."""
Row = dict[str, Any]
SIDES = ("before", "region", "after")

# The two classes of tokens that the correction for spaces asks about. The engine numbers classes down from -1.
_OPENS_WORD = -1
_CONTINUES_WORD = -2

_EFFECT_WEIGHTS = np.array([[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, -0.5, 0.5], [1, -1, -1, 1]])
"""The weights of a 2 × 2 design's four cells in the two main effects and in the interaction."""
_TIE = 1e-6
"""Two surprisals that are closer than this differ only by rounding, so neither is the lower."""


@dataclass(frozen=True)
class Scored:
    """A sentence with each token's surprisal. A token that nothing comes before has NaN."""

    stimulus: Stimulus
    framed: Input
    tokens: Float[np.ndarray, " token"]

    @property
    def first_predicted(self) -> int:
        """The first token that has a surprisal. Without a BOS, nothing predicts the sentence's own first token."""
        return 0 if self.framed.start else 1

    def words(self) -> list[tuple[Span, np.ndarray]]:
        """Each word, with the numbers of its tokens.

        A word ends at a space, at the edge of a region, and in a script without spaces wherever a token does.
        """
        starts, ends = self.framed.offsets.T
        cuts = self._cuts_within_words()

        spans: list[Span] = []
        for word in re.finditer(r"\S+", self.stimulus.sentence):
            # A BOS that was written out lies outside the sentence's tokens, and is no word.
            if word.end() > starts[0] and word.start() < ends[-1]:
                inside = [cut for cut in cuts if word.start() < cut < word.end()]
                spans += pairwise([word.start(), *inside, word.end()])

        # A token belongs to the last word that starts no later than it does.
        word_starts = [start for start, _ in spans]
        word_of_token = (np.searchsorted(word_starts, starts, "right") - 1).clip(0)
        return [(span, np.flatnonzero(word_of_token == index)) for index, span in enumerate(spans)]

    def _cuts_within_words(self) -> list[int]:
        """The characters at which a word ends although no space may stand there. None lies inside a token."""
        text = self.stimulus.sentence
        starts, ends = self.framed.offsets.T

        regions = [self.stimulus.region, *self.stimulus.numbered.values()]
        cuts = {edge for region in regions if region for edge in region}
        cuts |= {int(start) for start in starts if 0 < start < len(text) and is_unspaced(text[start - 1])}
        return sorted(cut for cut in cuts if not ((starts < cut) & (ends > cut)).any())

    def tokens_of(self, part: Part) -> slice:
        """The tokens of the "sentence", of its critical "region", "before" or "after" that, or of a numbered region."""
        no_tokens = slice(0)
        if isinstance(part, int):
            span = self.stimulus.numbered.get(part)
            covered = cover(self.framed.offsets, span) if span else None
            return slice(covered[0], covered[1] + 1) if covered else no_tokens

        if part == "sentence":
            return slice(self.first_predicted, None)
        if not self.stimulus.region:
            return no_tokens
        first, last = self.framed.gold
        sides = {"before": slice(first), "region": slice(first, last + 1), "after": slice(last + 1, None)}
        return sides[part]

    def total(self, part: Part) -> float:
        """The sum over a part's tokens. An empty numbered region has 0, as in SyntaxGym, and any other part NaN."""
        values = self.tokens[self.tokens_of(part)]
        if len(values) == 0 and not isinstance(part, int):
            return np.nan
        return float(values.sum())


def score_sentences(runner: Runner, stimuli: Sequence[Stimulus], *, bos: bool, correct_spaces: bool) -> list[Scored]:
    """The sentences that fit the model, with their surprisals."""
    scored = []
    rows: list[Input] = []
    for stimulus in stimuli:
        framed = frame_sentence(runner.model, stimulus.sentence, stimulus.region, stimulus.item, bos)
        if framed:
            sentence = Scored(stimulus, framed, tokens=np.full(framed.size, np.nan))
            scored.append(sentence)
            rows += scoring_rows(runner.model, framed, range(sentence.first_predicted, framed.size))

    surprisals = -_log_probs(runner, rows)
    used = 0
    for sentence in scored:
        count = sentence.framed.size - sentence.first_predicted
        sentence.tokens[sentence.first_predicted :] = surprisals[used : used + count]
        used += count

    if correct_spaces:
        _correct_for_spaces(runner, scored)
    return scored


def _log_probs(runner: Runner, rows: Sequence[Input], classes: torch.Tensor | None = None) -> np.ndarray:
    """All the log-probabilities that the rows ask for, end to end."""
    if not rows:
        return np.zeros(0)
    counts = np.array([count_predicted(row) for row in rows])

    def read(states: States, batch: Batch) -> Evidence:
        values = predicted_log_probs(runner.model, states, batch, classes)
        # Every batch is padded to the longest row of all, so that the runner can join them.
        padded = torch.nn.functional.pad(values, (0, counts.max() - values.shape[1]))
        return {"log_prob": padded.T}

    (evidence,) = runner.run(rows, runner.model.n_layers, [None], read, "Scoring sentences", reads="predicting")
    is_asked_for = np.arange(counts.max()) < counts[:, None]
    values: np.ndarray = evidence["log_prob"].T[is_asked_for]
    return values


def _correct_for_spaces(runner: Runner, scored: Sequence[Scored]) -> None:
    """Give each word the probability that it ends, and take from it that of the space before it, in place.

    This is the correction of Oh and Schuler (2024) and of Pimentel and Meister (2024).
    """
    classes = _token_classes(runner.model)
    boundaries = [_word_boundaries(sentence) for sentence in scored]

    # At each boundary we ask how likely the model finds it that the next token opens a word.
    rows = []
    for sentence, places in zip(scored, boundaries, strict=True):
        framed = sentence.framed
        asked = np.full(len(places), _OPENS_WORD)
        if not classes[0, framed.ids[framed.start]]:  # a sentence's first token usually has no space
            asked[0] = _CONTINUES_WORD
        predicting_positions = (framed.start + places - 1).clip(0)
        rows.append(replace(framed, predicts=(predicting_positions, asked)))
    log_probs = _log_probs(runner, rows, classes.to(runner.model.device))

    used = 0
    for sentence, places in zip(scored, boundaries, strict=True):
        at_boundaries = log_probs[used : used + len(places)]
        used += len(places)
        first_tokens = places[:-1]
        last_tokens = places[1:] - 1
        sentence.tokens[first_tokens] += at_boundaries[:-1]
        sentence.tokens[last_tokens] -= at_boundaries[1:]


def _token_classes(model: Model) -> Bool[torch.Tensor, "2 vocabulary"]:
    """Which tokens open a word, and which continue one."""
    openers = model.tokenizer.word_openers()
    if not model.causal or not openers:
        raise OptionError("correct_spaces= is for decoders whose tokens carry the space before a word. Leave it out.")

    classes = torch.zeros(2, model.hooked.cfg.d_vocab, dtype=torch.bool)
    classes[0, openers] = True
    classes[1] = ~classes[0]
    classes[:, model.tokenizer.separator] = True  # the end of the text ends a word too
    return classes


def _word_boundaries(sentence: Scored) -> Int[np.ndarray, " boundary"]:
    """The sentence's first token, each later one that follows a space, and then the place after its last token."""
    text = sentence.stimulus.sentence
    firsts = []
    for (start, _), tokens in sentence.words():
        if len(tokens) and (tokens[0] == 0 or text[start - 1].isspace()):
            firsts.append(tokens[0])
    return np.array([*firsts, sentence.framed.size])


Item = Sequence[Scored]
"""The sentences of one item, in the order of the conditions that are compared."""


@dataclass(frozen=True)
class _Estimate:
    """A mean over items with its interval, and the share of them that came out as expected with its own.

    Attributes:
        items: How many independent items were resampled. Those that share a name or a sentence count as one.
        values: How many values the mean is of.
    """

    items: int
    values: int
    mean: float = np.nan
    low: float = np.nan
    high: float = np.nan
    accuracy: float = np.nan
    accuracy_low: float = np.nan
    accuracy_high: float = np.nan

    def as_comparison(self) -> Row:
        """The columns of a row that compares conditions."""
        return {
            "items": self.items,
            "pairs": self.values,
            "accuracy": self.accuracy,
            "accuracy_low": self.accuracy_low,
            "accuracy_high": self.accuracy_high,
            "difference": self.mean,
            "low": self.low,
            "high": self.high,
        }


class SurprisalTables:
    """Makes the rows of each table of a `Surprisal`. Intervals are over items.

    Args:
        causal: Whether the model is a decoder.
        scale: The nats in one unit of the tables.
        seed: Fixes the bootstrap.

    Attributes:
        warnings: What the tables that were made so far have to warn of.
    """

    def __init__(self, stimuli: Stimuli, scored: Sequence[Scored], causal: bool, scale: float, seed: int) -> None:
        self.stimuli = stimuli
        self.scored = scored
        self.causal = causal
        self.scale = scale
        self.seed = seed
        self.warnings: list[str] = []

        self._scored_by_key = {_key(sentence.stimulus): sentence for sentence in scored}
        numbers = {number for sentence in scored for number in sentence.stimulus.numbered}
        self._numbered_regions: list[Part] = [*sorted(numbers)]

    def means(self) -> Iterator[Row]:
        """Each condition's mean in each part of the sentence."""
        parts = [*(self._numbered_regions or SIDES), "sentence"]
        for condition in self.stimuli.conditions or [None]:
            items = [[sentence] for sentence in self.scored if sentence.stimulus.condition == condition]
            if not items:
                continue

            for part in parts:
                estimate = self._estimate(items, self._totals(items, part)[:, 0])
                if estimate.values:
                    yield {
                        "condition": condition,
                        "part": _name(part),
                        "n": estimate.values,
                        "surprisal": estimate.mean,
                        "low": np.maximum(estimate.low, 0),
                        "high": estimate.high,
                    }

    def overall(self) -> Row:
        """The mean of a whole sentence, whatever its condition."""
        items = [[sentence] for sentence in self.scored]
        estimate = self._estimate(items, self._totals(items, "sentence")[:, 0])
        return {"items": estimate.items, "surprisal": estimate.mean, "low": estimate.low, "high": estimate.high}

    def contrasts(self) -> list[Row]:
        """The second condition less the first: in the part that is compared, then in each numbered region."""
        pairs = self._scored_items(self.stimuli.pairs)
        if not pairs:
            return []

        same = sum(self._cannot_differ(pair, self.stimuli.compares) for pair in pairs)
        if same:
            self.warnings.append(
                f"In {same} of {len(pairs)} pairs the region cannot differ, since it comes before the sentences' first "
                "difference and a decoder reads from the left. They are left out of its contrast."
            )

        expected, other = (sentence.stimulus.condition for sentence in pairs[0])
        parts = [self.stimuli.compares, *self._numbered_regions]
        return [{"expected": expected, "other": other, **self._compare(pairs, part)} for part in parts]

    def groups(self) -> Iterator[Row]:
        """The contrast within each level of a second factor, and in the part that is not the one compared."""
        pairs = self._scored_items(self.stimuli.pairs)
        part = self.stimuli.compares

        levels = {first.stimulus.within for first, _ in pairs if first.stimulus.within}
        for level in sorted(levels):
            at_level = [pair for pair in pairs if pair[0].stimulus.within == level]
            yield {"group": level, **self._compare(at_level, part)}

        if any(first.stimulus.region for first, _ in pairs):
            other_part = "sentence" if part == "region" else "region"
            yield {"group": "all", **self._compare(pairs, other_part)}

    def factorial(self) -> tuple[list[Row], list[Row]]:
        """For a 2 × 2 design, the four cells' means; and both main effects and the interaction."""
        factors = find_factors(self.stimuli)
        is_larger = isinstance(factors, str) or len(usual_conditions(self.stimuli.rows)) > 4
        if is_larger and (further := find_further_factors(self.stimuli)):
            by = further[0] if len(further) == 1 else list(further)
            self.warnings.append(
                f"{self.stimuli.name} has more than two factors. With by={by!r}, the other two get their tables of "
                "cells and factors at each level."
            )
            return [], []
        if isinstance(factors, str):
            self.warnings.append(factors)
            return [], []
        if not factors:
            return [], []
        items = self._scored_items(factors.items)
        if not items:
            return [], []

        cells: list[Row] = []
        effects: list[Row] = []
        for part in (self.stimuli.compares, *self._numbered_regions):
            cells += self._cell_rows(factors, items, part)
            effects += self._effect_rows(factors, items, part)
        return cells, effects

    def by_level(self, groups: Mapping[str, Stimuli]) -> tuple[list[Row], list[Row], list[Row]]:
        """The contrast, the cells and the factors of the stimuli at each level of some columns, under `group`.

        If the whole design is 2 × 2 too, its cells and factors come first, with no group.
        """
        contrasts: list[Row] = []
        cells: list[Row] = []
        effects: list[Row] = []
        if isinstance(find_factors(self.stimuli), Factors):
            cells, effects = ([{"group": None, **row} for row in rows] for rows in self.factorial())

        for level, stimuli in groups.items():
            own = SurprisalTables(stimuli, self.scored, self.causal, self.scale, self.seed)
            own_cells, own_effects = own.factorial()
            contrasts += [{"group": level, **row} for row in own.contrasts()[:1]]
            cells += [{"group": level, **row} for row in own_cells]
            effects += [{"group": level, **row} for row in own_effects]
            self.warnings += own.warnings

        compared = {row["group"] for row in (*contrasts, *effects)}
        if compared <= {None}:
            raise OptionError(
                f"No level of by= has two conditions to compare, or a 2 × 2 design. Its levels are "
                f"{', '.join(groups)}. Name columns that leave one or two factors to vary, or pass contrast=."
            )
        for level in groups:
            if level not in compared:
                self.warnings.append(f"At the level {level!r} of by=, no item has all the conditions to compare.")
        return contrasts, cells, effects

    def _cell_rows(self, factors: Factors, items: Sequence[Item], part: Part) -> Iterator[Row]:
        for (first, second), values in zip(factors.cells, self._totals(items, part).T, strict=True):
            estimate = self._estimate(items, values)
            yield {
                "compares": _name(part),
                "first": first,
                "second": second,
                "items": estimate.items,
                "surprisal": estimate.mean,
                "low": estimate.low,
                "high": estimate.high,
            }

    def _effect_rows(self, factors: Factors, items: Sequence[Item], part: Part) -> Iterator[Row]:
        first, second = (f"{high} − {low}" for low, high in factors.levels)
        contrasts = [first, second, f"({first}) × ({second})"]
        totals = self._totals(items, part)

        for effect, contrast, weights in zip([*factors.names, "interaction"], contrasts, _EFFECT_WEIGHTS, strict=True):
            estimate = self._estimate(items, totals @ weights)
            yield {
                "compares": _name(part),
                "effect": effect,
                "contrast": contrast,
                "items": estimate.items,
                "difference": estimate.mean,
                "low": estimate.low,
                "high": estimate.high,
            }

    def predictions(self) -> Iterator[Row]:
        """How often each of a suite's predictions holds, and then each comparison in it."""
        for number, text in enumerate(self.stimuli.predictions, 1):
            yield from self._prediction_rows(number, Formula(text))

    def _prediction_rows(self, number: int, formula: Formula) -> Iterator[Row]:
        conditions = list(dict.fromkeys(condition for _, condition in formula.references))
        items = self._scored_items(self.stimuli.sets_of(conditions))
        if not items:
            return

        def bits(region: int | None, condition: str) -> np.ndarray:
            """Each item's surprisal in one region and condition. A suite's formulas are written in bits."""
            part = "sentence" if region is None else region
            return np.array([item[conditions.index(condition)].total(part) for item in items]) / np.log(2)

        # A whole formula holds or does not. Only a single comparison has a difference.
        whole = self._estimate(items, np.zeros(len(items)), as_expected=formula.holds(bits))
        whole = replace(whole, mean=np.nan, low=np.nan, high=np.nan)
        yield {"prediction": number, "formula": formula.text, "whole": True, **whole.as_comparison()}

        for text, holds, difference in formula.comparisons(bits):
            estimate = self._estimate(items, difference * np.log(2) / self.scale, as_expected=holds)
            yield {"prediction": number, "formula": text, "whole": False, **estimate.as_comparison()}

    def _scored_items(self, items: Sequence[Sequence[Stimulus]]) -> list[Item]:
        """The items whose sentences were all scored. One that repeats another counts once."""
        by_texts: dict[tuple[str, ...], Item] = {}
        for stimuli in items:
            keys = [_key(stimulus) for stimulus in stimuli]
            if all(key in self._scored_by_key for key in keys):
                texts = tuple(text_key(stimulus.sentence) for stimulus in stimuli)
                by_texts[texts] = [self._scored_by_key[key] for key in keys]
        return list(by_texts.values())

    def _totals(self, items: Sequence[Item], part: Part) -> Float[np.ndarray, "item condition"]:
        return np.array([[sentence.total(part) for sentence in item] for item in items]) / self.scale

    def _compare(self, pairs: Sequence[Item], part: Part) -> Row:
        """The second sentences' surprisal in a part, less the first sentences'."""
        totals = self._totals(pairs, part)
        cannot_differ = [self._cannot_differ(pair, part) for pair in pairs]
        differences = np.where(cannot_differ, np.nan, totals[:, 1] - totals[:, 0])

        as_expected = differences > _TIE if self.stimuli.contrast else None
        estimate = self._estimate(pairs, differences, as_expected=as_expected)
        return {"compares": _name(part), **estimate.as_comparison()}

    def _cannot_differ(self, pair: Item, part: Part) -> bool:
        """Whether a decoder has read the same tokens in both sentences by the end of this part."""
        if not self.causal or part == "sentence":
            return False

        tokens_read = []
        for sentence in pair:
            end = sentence.framed.start + (sentence.tokens_of(part).stop or 0)
            tokens_read.append(sentence.framed.ids[:end].tolist())
        return bool(tokens_read[0] == tokens_read[1])

    def _estimate(
        self,
        items: Sequence[Item],
        values: Float[np.ndarray, " item"],
        *,
        as_expected: Bool[np.ndarray, " item"] | None = None,
    ) -> _Estimate:
        """The mean of a value for each item. An item whose value is NaN is left out."""
        known = np.isfinite(values)
        if not known.any():
            return _Estimate(items=0, values=0)

        names_and_texts = [(item[0].stimulus.item, [sentence.stimulus.sentence for sentence in item]) for item in items]
        units = np.array(link_units(names_and_texts))[known]
        bootstrap = Bootstrap(units.tolist(), self.seed, by_name=True)
        low, high = bootstrap.interval(values[known])
        estimate = _Estimate(
            items=len(set(units)), values=int(known.sum()), mean=values[known].mean(), low=low, high=high
        )
        if as_expected is None:
            return estimate

        low, high = share_interval(as_expected[known], bootstrap)
        return replace(estimate, accuracy=as_expected[known].mean(), accuracy_low=low, accuracy_high=high)


def _key(stimulus: Stimulus) -> tuple[Any, ...]:
    """What finds a row of the stimuli among the scored sentences."""
    return stimulus.item, stimulus.condition, stimulus.sentence, stimulus.region, stimulus.origin


def _name(part: Part) -> str:
    return f"region {part}" if isinstance(part, int) else part
