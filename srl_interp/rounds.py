"""Rounds: a study that fits and selects more than once, in each fold of small data and under each of several seeds.

A plain study has one round, so a verb is written once for both. It fits, selects and scores in each round, and then
joins the rounds' scores, which are then those of every item under every seed.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from srl_interp.data.splits import among_marks, deal_units, items_where, never_seen, sentence_marks
from srl_interp.errors import DataError, skip_warnings
from srl_interp.protocol import seed_series
from srl_interp.results.base import Removal
from srl_interp.scoring.answers import AnswerScorer
from srl_interp.scoring.edits import list_neurons
from srl_interp.scoring.outcome import Outcome, check_baselines, with_baselines
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.questions import Questions
from srl_interp.scoring.scorer import ItemMask, Scorer
from srl_interp.stats.verdicts import chance_overlap, overlap
from srl_interp.study import Study
from srl_interp.targets.base import Places, Target
from srl_interp.targets.units import UnitTarget, shared_controls

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Round:
    """One fit and one selection.

    Attributes:
        study: The study of this round alone. In folds, it trains on the other folds' items.
        rows: Which of the whole study's items it scores, and `items` those items.
    """

    study: Study
    seed: int
    fold: int
    rows: Int[np.ndarray, " row"]
    items: Sequence[Any]


@dataclass(frozen=True)
class Agreement:
    """What the rounds' targets have in common.

    Attributes:
        typical: The number of the round whose target is most like the others'.
        target: The units that most rounds selected, or for any other kind of target the typical round's.
        overlap: The mean of Jaccard's index over pairs of rounds, if units were selected more than once.
        tables: In that case "stability", with how often each unit was selected, and "overlap".
    """

    typical: int
    target: Target
    overlap: float | None
    tables: dict[str, Rows]


@dataclass(frozen=True)
class Rounds:
    """The rounds of a study, seed after seed.

    Attributes:
        items: The items that every seed scores once, and `kept` their places among those that were asked for.
    """

    study: Study
    rounds: Sequence[Round]
    items: Sequence[Any]
    kept: Int[np.ndarray, " item"]

    def __iter__(self) -> Iterator[Round]:
        return iter(self.rounds)

    def __len__(self) -> int:
        return len(self.rounds)

    @property
    def layer(self) -> int:
        """The layer that most rounds read."""
        return Counter(round.study.scorer.layer for round in self).most_common(1)[0][0]

    def only(self, among: ItemMask) -> Self:
        """The same rounds with some of the items. A round that has none of them is left out."""
        new_rows, rounds = np.cumsum(among) - 1, []
        for round in self:
            if (own := among[round.rows]).any():
                rounds.append(replace(round, rows=new_rows[round.rows[own]], items=items_where(round.items, own)))
        return replace(self, rounds=rounds, items=items_where(self.items, among), kept=self.kept[among])

    def scoring(self, items: Sequence[Any]) -> Self:
        """The same rounds of one seed, already fitted, with other items of the same study."""
        planned, fitted = plan_rounds(self.study, items), {round.fold: round.study for round in self}
        rounds = [replace(round, study=fitted[round.fold]) for round in planned if round.fold in fitted]
        has_a_round = np.isin(np.arange(len(planned.items)), np.concatenate([round.rows for round in rounds]))
        return replace(self, rounds=rounds, items=planned.items, kept=planned.kept).only(has_a_round)

    def _by_seed(self, values: Sequence[Any]) -> Iterator[tuple[list[Any], np.ndarray]]:
        """For each seed, its rounds' values, and the order in which their items are those of the whole study."""
        for seed in dict.fromkeys(round.seed for round in self):
            own = [(round, value) for round, value in zip(self, values, strict=True) if round.seed == seed]
            yield [value for _, value in own], np.argsort(np.concatenate([round.rows for round, _ in own]))

    def join(self, outcomes: Sequence[Outcome]) -> Outcome:
        """The outcome of the whole study, from each round's."""
        by_seed = [Outcome.joined(parts, order) for parts, order in self._by_seed(outcomes)]
        joined = by_seed[0] if len(by_seed) == 1 else Outcome.over_seeds(by_seed)
        return joined if len(self) == 1 else replace(joined, scorer=self.study.scorer)

    def join_values(self, values: Sequence[Float[np.ndarray, "*batch row"]]) -> Float[np.ndarray, "seed *batch item"]:
        """Each item's values under each seed, from each round's for its own items."""
        return np.stack([np.concatenate(parts, -1)[..., order] for parts, order in self._by_seed(values)])

    def check_baselines(self, roles: Sequence[str]) -> tuple[Rows, list[str]]:
        """A row for each role's intact score beside its baselines, and warnings where it does not beat them."""
        outcomes = [with_baselines(round.study.scorer, round.items) for round in self]
        return check_baselines(self.join(outcomes), roles)

    def match_controls(self, selectors: Sequence[Scorer], targets: Sequence[Any]) -> list[list[Any]]:
        """Each round's controls. Units have the same partners in all rounds, so that controls recur as targets do."""
        if isinstance(targets[0], UnitTarget):
            return shared_controls(selectors, targets)
        return [target.controls(selector) for selector, target in zip(selectors, targets, strict=True)]

    def agree(self, targets: Sequence[Target]) -> Agreement:
        """What the targets that the rounds selected have in common."""
        first = targets[0]
        if len(targets) == 1:
            return Agreement(0, first, None, {})

        chosen = [set(list_neurons(target.places())) for target in targets]
        typical = int(np.argmax([sum(overlap(one, other) for other in chosen) for one in chosen]))
        if not isinstance(first, UnitTarget) or self.study.target_was_given:
            return Agreement(typical, targets[typical], None, {})

        votes = Counter(unit for units in chosen for unit in sorted(units))
        by_most = [unit for unit, count in votes.items() if 2 * count > len(chosen)]
        pairs, width = list(combinations(chosen, 2)), first.width(self.study.selector)
        figures = {
            "selections": len(chosen),
            "overlap": float(np.mean([overlap(*pair) for pair in pairs])),
            "chance": float(np.mean([chance_overlap(*pair, width) for pair in pairs])),
        }
        stability = [
            {"block": block, "number": number, "count": count, "share": count / len(chosen)}
            for (block, number), count in votes.most_common()
        ]
        agreed = targets[typical].holding(by_most or sorted(chosen[typical]))
        return Agreement(typical, agreed, figures["overlap"], {"stability": stability, "overlap": [figures]})

    def with_origin(self, saved: Removal) -> Removal:
        """A target's saved form, with the model and all the sentences that chose it."""
        seen = [sentence for round in self for sentence in round.study.selector.items.seen_sentences()]
        return self.study.with_origin(saved, seen)

    def warnings(self, agreement: Agreement) -> list[str]:
        """A warning if the seeds agree only because they have nothing to vary."""
        if self.study.folds or agreement.overlap != 1 or isinstance(self.study.selector, ProbeScorer):
            return []
        seen = {frozenset(round.study.selector.items.seen_sentences()) for round in self}
        if len(seen) > 1:
            return []
        return ["Every seed had the same training items, so their agreement says nothing about other items."]


def describe_round(round: Round, places: Places) -> dict[str, Any]:
    """The beginning of a round's row in the table "folds"."""
    units = sorted(list_neurons(places))
    return {
        "seed": round.seed,
        "fold": round.fold,
        "layer": round.study.scorer.layer,
        "removed": len(units),
        "units": " ".join(f"{block}.{unit}" for block, unit in units),
    }


def fold_scorers(whole: Scorer, count: int) -> list[tuple[Scorer, set[str]]]:
    """For each fold, a scorer that fits and selects on the other folds' items, and the fold's own sentences."""
    folds: list[tuple[Scorer, set[str]]] = []
    if isinstance(whole, ProbeScorer):
        own = whole.items
        for splits in own.splits.in_folds(count, whole.seed):
            questions = Questions(
                whole.model, own.protocol, own.corpus, splits, limit=own.limit, seed=own.seed, companion=own.companion
            )
            sentences = {example.sentence for example in splits.scored}
            folds.append((ProbeScorer(whole.runner, whole.protocol, questions), sentences))
    elif isinstance(whole, AnswerScorer):
        for parts in whole.items.splits.in_folds(count, whole.seed):
            choices = replace(whole.items, splits=parts, scored_sample=parts.scored)
            sentences = {choice.sentence for choice in parts.scored}
            folds.append((AnswerScorer(whole.runner, whole.protocol, choices), sentences))
    return folds


def _divide(study: Study, items: Sequence[Any]) -> tuple[list[Study], Int[np.ndarray, " item"]]:
    """The study of each fold, and the fold that scores each item. Without folds, there is one.

    Items that came from elsewhere, such as a companion corpus's, are dealt out among the folds.
    """
    if not study.folds:
        return [study], np.zeros(len(items), int)

    studies, fold_of = [], np.full(len(items), -1)
    for fold, (scorer, sentences) in enumerate(fold_scorers(study.scorer, study.folds)):
        studies.append(replace(study, selector=scorer, scorer=scorer, folds=None))
        fold_of[[item.sentence in sentences for item in items]] = fold
    foreign = fold_of < 0
    fold_of[foreign] = deal_units(items_where(items, foreign), study.folds, "folds", study.scorer.seed)
    return studies, fold_of


def _scorable_in_all(study: Study, studies: Sequence[Study], items: Sequence[Any]) -> np.ndarray:
    """Which items have a role that each round's probe is fitted for, and are held out from each round's selection."""
    probes = [own.scorer.items for own in studies if isinstance(own.scorer, ProbeScorer)]
    is_fitted = np.array([all(questions.can_score(item) for questions in probes) for item in items])
    if not is_fitted.any() or any(item.role == study.role for item in items_where(items, ~is_fitted)):
        raise DataError(f"Some fold leaves too few {study.role} questions to fit on. Use more folds, or add items.")
    study.scorer.items.notes += skip_warnings(
        int((~is_fitted).sum()), "questions", "role is too rare to fit in every fold"
    )
    if study.selector is study.scorer or study.target_was_given:
        return is_fitted

    # Under a limit, each seed selects on another sample, and stimuli from elsewhere may repeat some of it.
    seen = sentence_marks(sentence for own in studies for sentence in own.selector.items.seen_sentences())
    unseen = set(never_seen(items, among_marks(seen)))
    return np.asarray(is_fitted & [item in unseen for item in items])


def plan_rounds(study: Study, items: Sequence[Any]) -> Rounds:
    """The rounds in which a study scores these items."""
    first_seed = study.scorer.seed
    if not study.folds and study.seeds == 1:
        rows = np.arange(len(items))
        return Rounds(study, [Round(study, first_seed, 0, rows, items)], items, rows)

    divided = {seed: _divide(study.under_seed(seed), items) for seed in seed_series(first_seed, study.seeds)}
    is_kept = _scorable_in_all(study, [own for studies, _ in divided.values() for own in studies], items)
    items = items_where(items, is_kept)

    rounds = []
    for seed, (studies, fold_of) in divided.items():
        for fold, own in enumerate(studies):
            in_fold = fold_of[is_kept] == fold
            if in_fold.any():
                rounds.append(Round(own, seed, fold, np.flatnonzero(in_fold), items_where(items, in_fold)))
    return Rounds(study, rounds, items, np.flatnonzero(is_kept))
