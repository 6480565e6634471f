"""The surprisal of each token and word of some sentences, in nats.

From each sentence's surprisals to means, contrasts, factorial effects and a suite's predictions.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from srl_interp.data.corpus import Span
from srl_interp.data.splits import link_units, text_key
from srl_interp.data.stimuli.designs import find_factors
from srl_interp.data.stimuli.sentences import Stimuli, Stimulus
from srl_interp.data.stimuli.suites import Formula
from srl_interp.data.words import is_unspaced
from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import Input, cover
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.engine.texts import count_predicted, frame_sentence, predicted_log_probs, scoring_rows
from srl_interp.errors import OptionError
from srl_interp.models.model import States
from srl_interp.stats.bootstrap import Bootstrap, share_interval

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


Row = dict[str, Any]
SIDES = ("before", "region", "after")
_EFFECTS = np.array([[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, -0.5, 0.5], [1, -1, -1, 1]])
"""The weights of the four cells in the two main effects and in the interaction."""


def _name(part: Part) -> str:
    return f"region {part}" if isinstance(part, int) else part


@dataclass
class SurprisalTables:
    """Makes the rows of each table. Values are in units of `scale` nats, and intervals are over items."""

    stimuli: Stimuli
    scored: Sequence[Scored]
    causal: bool
    scale: float
    seed: int

    def __post_init__(self) -> None:
        self._by_row = {id(one.stimulus): one for one in self.scored}
        self._numbers: list[Part] = [*sorted({number for one in self.scored for number in one.stimulus.numbered})]
        self.warnings: list[str] = []

    def _whole(self, items: Sequence[Sequence[Stimulus]]) -> list[list[Scored]]:
        """The items whose sentences all fit the model. One that repeats another counts once."""
        fitting = (
            [self._by_row[id(row)] for row in rows] for rows in items if all(id(r) in self._by_row for r in rows)
        )
        return list({tuple(text_key(one.stimulus.sentence) for one in item): item for item in fitting}.values())

    def _totals(self, items: Sequence[Sequence[Scored]], part: Part) -> np.ndarray:
        return np.array([[one.total(part) for one in item] for item in items]) / self.scale

    def _estimate(self, items: Sequence[Sequence[Scored]], values: np.ndarray, right: np.ndarray | None = None) -> Row:
        """The mean of a value for each item, and the share of items that are `right`. NaN is left out."""
        known = np.isfinite(values)
        named = [(item[0].stimulus.item, [one.stimulus.sentence for one in item]) for item in items]
        units = np.array(link_units(named))[known]
        row: Row = {"items": len(set(units)), "pairs": int(known.sum())}
        row |= dict.fromkeys(("accuracy", "accuracy_low", "accuracy_high", "difference", "low", "high"))
        if known.any():
            bootstrap = Bootstrap(units.tolist(), self.seed, by_name=True)
            row["difference"], (row["low"], row["high"]) = values[known].mean(), bootstrap.interval(values[known])
            if right is not None:
                row["accuracy"] = right[known].mean()
                row["accuracy_low"], row["accuracy_high"] = share_interval(right[known], bootstrap)
        return row

    def means(self) -> Iterator[Row]:
        """Each condition's mean in each part of the sentence."""
        for condition in self.stimuli.conditions or [None]:
            items = [[one] for one in self.scored if one.stimulus.condition == condition]
            for part in (*(self._numbers or SIDES), "sentence") if items else ():
                if (found := self._estimate(items, self._totals(items, part)[:, 0]))["pairs"]:
                    place = {"condition": condition, "part": _name(part), "n": found["pairs"]}
                    yield place | {
                        "surprisal": found["difference"],
                        "low": np.maximum(found["low"], 0),
                        "high": found["high"],
                    }

    def overall(self) -> Row:
        """The mean of a whole sentence, whatever its condition."""
        items = [[one] for one in self.scored]
        found = self._estimate(items, self._totals(items, "sentence")[:, 0])
        return {"items": found["items"], "surprisal": found["difference"], "low": found["low"], "high": found["high"]}

    def _cannot_differ(self, pair: Sequence[Scored], part: Part) -> bool:
        """Whether a decoder has read the same tokens in both sentences by the end of this part."""
        seen = [one.framed.ids[: one.framed.start + (one.tokens_of(part).stop or 0)].tolist() for one in pair]
        return self.causal and part != "sentence" and seen[0] == seen[1]

    def _compare(self, pairs: Sequence[Sequence[Scored]], part: Part) -> Row:
        totals = self._totals(pairs, part)
        gaps = np.where([self._cannot_differ(pair, part) for pair in pairs], np.nan, totals[:, 1] - totals[:, 0])
        return {"compares": _name(part), **self._estimate(pairs, gaps, gaps > 1e-6 if self.stimuli.contrast else None)}

    def contrasts(self) -> list[Row]:
        """The second condition less the first: in the part that is compared, then in each numbered region."""
        if not (pairs := self._whole(self.stimuli.pairs)):
            return []
        if same := sum(self._cannot_differ(pair, self.stimuli.compares) for pair in pairs):
            self.warnings.append(
                f"In {same} of {len(pairs)} pairs the region cannot differ, since it comes before the sentences' first "
                "difference and a decoder reads from the left. They are left out of its contrast."
            )
        names = {"expected": pairs[0][0].stimulus.condition, "other": pairs[0][1].stimulus.condition}
        return [names | self._compare(pairs, part) for part in (self.stimuli.compares, *self._numbers)]

    def groups(self) -> Iterator[Row]:
        """The contrast within each level of a second factor, and in the part that is not the one compared."""
        pairs, part = self._whole(self.stimuli.pairs), self.stimuli.compares
        for level in sorted({pair[0].stimulus.within or "" for pair in pairs} - {""}):
            yield {"group": level, **self._compare([pair for pair in pairs if pair[0].stimulus.within == level], part)}
        if any(pair[0].stimulus.region for pair in pairs):
            yield {"group": "all", **self._compare(pairs, "sentence" if part == "region" else "region")}

    def factorial(self) -> tuple[list[Row], list[Row]]:
        """For a 2 × 2 design, the four cells' means; and both main effects and the interaction."""
        factors = find_factors(self.stimuli)
        if isinstance(factors, str):
            self.warnings.append(factors)
            return [], []
        if not factors or not (items := self._whole(factors.items)):
            return [], []
        (a, b), cells, effects = (f"{high} − {low}" for low, high in factors.levels), [], []
        names = [*zip(factors.names, (a, b), strict=True), ("interaction", f"({a}) × ({b})")]
        for part in (self.stimuli.compares, *self._numbers):
            totals = self._totals(items, part)
            for (first, second), values in zip(factors.cells, totals.T, strict=True):
                found = self._estimate(items, values)
                place = {"compares": _name(part), "first": first, "second": second, "items": found["items"]}
                cells.append(place | {"surprisal": found["difference"], "low": found["low"], "high": found["high"]})
            for (effect, meaning), weights in zip(names, _EFFECTS, strict=True):
                found = self._estimate(items, totals @ weights)
                place = {"compares": _name(part), "effect": effect, "contrast": meaning}
                effects.append(place | {key: found[key] for key in ("items", "difference", "low", "high")})
        return cells, effects

    def predictions(self) -> Iterator[Row]:
        """How often each of a suite's predictions holds, and then each comparison in it."""
        for number, formula in enumerate(map(Formula, self.stimuli.predictions), 1):
            conditions = list(dict.fromkeys(condition for _, condition in formula.references))
            if not (items := self._whole(self.stimuli.sets_of(conditions))):
                continue

            def bits(region: int | None, condition: str, items: Any = items, names: Any = conditions) -> np.ndarray:
                part = "sentence" if region is None else region
                return np.array([item[names.index(condition)].total(part) for item in items]) / np.log(2)

            whole = self._estimate(items, np.zeros(len(items)), formula.holds(bits))
            yield {"prediction": number, "formula": formula.text, "whole": True, **whole} | dict.fromkeys(
                ("difference", "low", "high")
            )
            for text, holds, lead in formula.comparisons(bits):
                found = self._estimate(items, lead * np.log(2) / self.scale, holds)
                yield {"prediction": number, "formula": text, "whole": False, **found}
