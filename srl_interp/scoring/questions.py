"""Which questions each job gets: fitting, selecting and scoring."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, cast

from srl_interp.data.corpus import SPLITS, Corpus, Example, find_split, respell_roles
from srl_interp.data.crossing import find_rival_roles, with_implied_predicate
from srl_interp.data.splits import apart_from, content_order, drop_repeats, partition, sample, shuffled_groups, text_key
from srl_interp.engine.inputs import Question, Reader, encode
from srl_interp.errors import DataError, OptionError, check_count, skip_warnings
from srl_interp.scoring.scorer import ALL_SEEN
from srl_interp.stats.verdicts import MIN_ITEMS

RARE_ROLE = 30
"""Under a limit, a rare role is topped up to this many training questions."""
HELD_OUT = 0.1
REPEATED = "repeats of another row, which add no evidence"


class Samples:
    """The encoded questions of a run. Those that the model cannot take are counted in `skipped`.

    Attributes:
        corpus: What is fitted on.
        target: What is scored, and `pool` its examples.
        companion: The samples of a second corpus that joins the fit and the selection, if there is one.
        folds: If set, every example is scored, and each of `divide`'s parts has a fit of its own.
        question: Whether each question is put before its sentence.
        as_given: Keep repeated rows and the rows' order, as a training run of the first release did.
    """

    def __init__(
        self,
        model: Reader,
        corpus: Corpus,
        *,
        split: str,
        score_on: Corpus | None,
        limit: int | None,
        seed: int,
        folds: int | None = None,
        imply_predicates: bool = False,
        as_given: bool = False,
        question: bool = True,
    ) -> None:
        split = find_split(split)
        self.model, self.corpus, self.target, self.split = model, corpus, score_on or corpus, split
        self.limit = None if limit is None else check_count("limit", limit)
        self.seed, self.folds = check_count("seed", seed, 0), None if folds is None else check_count("folds", folds, 2)
        self.imply_predicates, self.companion = imply_predicates, cast("Samples | None", None)
        self.question, self.skipped = question, Counter[str]()
        self.notes, self.as_given = list(dict.fromkeys((*corpus.notes, *self.target.notes))), as_given
        for data in {id(data): data for data in (corpus, self.target)}.values():
            if not data.published:  # what a named corpus leaves out is the same for everyone, and is documented
                self.skipped.update(data.skipped)
        if folds and score_on:
            raise OptionError("folds= fits and scores within one corpus. Pass it as data=, without score_on=.")
        lone = score_on and (not score_on.split_given or sum(bool(score_on.split(name)) for name in SPLITS) == 1)
        if folds or lone:
            self.split, self.pool = "all", self.target.examples
        else:
            self.pool = self.target.filled_split(split)
        if score_on:
            self.pool = respell_roles(self.pool, corpus.roles)
            if not set(corpus.roles) & set(scored_roles := dict.fromkeys(example.role for example in self.pool)):
                raise DataError(f"No role of {score_on.name} can be scored. {self._both_roles(scored_roles)}")
        self.pool = self._distinct(self.pool)
        if self.split == "train" and not score_on:
            self.notes.append("The training split was scored, so these figures are not held out.")

    def add_companion(self, corpus: Corpus, split: str) -> None:
        """Fit and select on this corpus too, without any sentence that is scored here."""
        scored = {text_key(example.sentence) for example in self.pool}
        train = tuple(example for example in corpus.train if text_key(example.sentence) not in scored)
        options: dict[str, Any] = {"split": split, "score_on": None, "limit": self.limit, "seed": self.seed}
        options["question"] = self.question
        self.companion = (
            Samples(self.model, corpus if len(train) == len(corpus.train) else replace(corpus, train=train), **options)
            if train
            else None
        )

    def divide(self) -> list[Self]:
        """For each fold, samples that score its sentences or items and are fitted on the others'."""
        groups, count = shuffled_groups(self.pool, "folds", self.seed), self.folds or 1
        if len(groups) < count:
            raise DataError(f"{self.corpus.name} has {len(groups)} sentences or items, too few for {count} folds.")
        parts = []
        for index in range(count):
            in_fold = {id(example) for group in groups[index::count] for example in group}
            train, dev = (tuple(e for e in self.pool if (id(e) in in_fold) == scored) for scored in (False, True))
            corpus = replace(self.corpus, train=train, dev=dev, test=())
            options: dict[str, Any] = {
                "limit": self.limit,
                "seed": self.seed,
                "imply_predicates": self.imply_predicates,
                "question": self.question,
            }
            parts.append(type(self)(self.model, corpus, split="dev", score_on=None, **options))
            parts[-1].companion = self.companion
        return parts

    def leave_out(self, was_seen: Callable[[str], bool]) -> int:
        """Stop scoring some sentences, and count their questions. They do not join the fit in turn."""
        _ = self.unseen
        before, self.pool = len(self.pool), tuple(example for example in self.pool if not was_seen(example.sentence))
        vars(self).pop("scorable", None)
        if not self.pool:
            raise DataError(ALL_SEEN.format(self.target.name))
        return before - len(self.pool)

    def _both_roles(self, scored: Iterable[str]) -> str:
        return (
            f"The readout is fitted on the roles {', '.join(self.corpus.roles)}, and {self.target.name} has "
            f"{', '.join(scored)}. Give the same roles the same names."
        )

    def _distinct(self, examples: Sequence[Example]) -> tuple[Example, ...]:
        kept = tuple(examples) if self.as_given else drop_repeats(examples)
        if len(kept) < len(examples):
            self.skipped[REPEATED] += len(examples) - len(kept)
        return kept

    def in_order(self, items: Sequence[Question]) -> list[Question]:
        """Scored questions in an order that is the same however the rows of a user's corpus were sorted."""
        return list(items) if self.as_given else sorted(items, key=lambda item: content_order(item.example))

    def pick(self, items: Sequence[Question], limit: int | None, purpose: str, per_role: int = 0) -> list[Question]:
        """About `limit` of some scored questions, in their order. Which ones does not depend on that order."""
        chosen = set(map(id, sample(self.in_order(items), limit, purpose, self.seed, per_role=per_role)))
        return [item for item in items if id(item) in chosen]

    def _encode(self, examples: Sequence[Example]) -> list[Question]:
        examples = list(map(with_implied_predicate, examples)) if self.imply_predicates else examples
        items, reasons = encode(self.model, examples, self.question, self.rival_roles)
        self.skipped.update(reasons)
        return items

    @cached_property
    def rival_roles(self) -> dict[str, str]:
        """Role → its rival, as the corpus shows them, or else as the scored one does."""
        scored = () if self.target is self.corpus else self.pool
        found: dict[str, str] = {}
        for examples in (scored, self.corpus.examples):
            if self.imply_predicates:
                examples = tuple(map(with_implied_predicate, examples))
            found |= find_rival_roles(examples)
        return found

    @cached_property
    def unseen(self) -> tuple[Example, ...]:
        """The training split without repeats and without the sentences that are scored, in an order of its own."""
        if self.folds or (self.split == "train" and self.target is self.corpus):
            kept = self.pool
        else:
            examples = self._distinct(self.corpus.filled_split("train"))
            key = str if self.as_given else text_key
            seen = {key(example.sentence) for example in self.pool}
            if not (kept := tuple(example for example in examples if key(example.sentence) not in seen)):
                raise DataError(
                    f"Every training sentence of {self.corpus.name} is also scored, which would leave nothing to fit "
                    "on. Give the splits different sentences, or pass another corpus as data=."
                )
            if len(kept) < len(examples):
                self.skipped["training sentence is also scored"] += len(examples) - len(kept)
            if self.target is self.corpus and not self.as_given:
                kept = self._without_scored_items(kept)
        return kept if self.as_given else tuple(sorted(kept, key=content_order))

    def _without_scored_items(self, training: Sequence[Example]) -> tuple[Example, ...]:
        """An item that the user put in two splits is only scored."""
        kept = tuple(apart_from(training, self.pool))
        if not kept:
            raise DataError(
                f"Every training item of {self.corpus.name} is also scored, which would leave nothing to fit on. "
                "Give the splits different items, or remove the column split to have whole items split."
            )
        if len(kept) < len(training):
            self.skipped["training item is also scored"] += len(training) - len(kept)
        return kept

    @cached_property
    def train(self) -> list[Question]:
        """A sample of the corpus's own training questions."""
        return self._filled(self._encode(sample(self.unseen, self.limit, "train", self.seed, per_role=RARE_ROLE)))

    @cached_property
    def fitted(self) -> list[Question]:
        """What the readout is fitted on: `train`, and the companion's."""
        return self.train + (self.companion.train if self.companion else [])

    @cached_property
    def scorable(self) -> list[Question]:
        """Every scored question that the model can take."""
        return self._filled(self._encode(self.pool))

    @cached_property
    def scored(self) -> list[Question]:
        """A sample of the scored split, across roles."""
        return self.pick(self.scorable, self.limit, "scored", MIN_ITEMS)

    def _filled(self, items: list[Question]) -> list[Question]:
        if not items:
            raise DataError(f"No question fits the model's context of {self.model.context} tokens. Use shorter ones.")
        return items

    def of_role(self, role: str) -> list[Question]:
        """The role's scored questions, once it is clear that there are enough to fit and to score."""
        scorable = [item for item in self.scorable if item.role == role]
        fitted = sum(item.role == role for item in self.train)
        if self.target is not self.corpus and role not in (names := dict.fromkeys(e.role for e in self.pool)):
            raise DataError(f"{self.target.name} has no {role} questions. {self._both_roles(names)}")
        for count, place in (
            (len(scorable), f"{self.target.name} ({self.split})"),
            (fitted, f"{self.corpus.name} (train)"),
        ):
            if count < MIN_ITEMS:
                skips = "".join(f" {number} were skipped: {reason}." for reason, number in self.skipped.items())
                raise DataError(
                    f"{place} has too few {role} questions: {count}, where at least {MIN_ITEMS} are needed.{skips} "
                    "Add questions, score them all with ablate's folds=5, or fit on a larger corpus and pass them as "
                    "score_on=."
                )
        return self.pick(scorable, self.limit, "scored", MIN_ITEMS)

    @cached_property
    def roles(self) -> list[str]:
        """The roles with enough questions to fit and to score, commonest first."""
        fitted, scored = (Counter(item.role for item in items) for items in (self.train, self.scorable))
        return [role for role in self.corpus.roles if min(fitted[role], scored[role]) >= MIN_ITEMS]

    def of_all_roles(self) -> list[Question]:
        """The scored sample's questions of those roles."""
        if not self.roles:
            raise DataError(f"No role of {self.corpus.name} has enough questions to fit and to score. Add more.")
        return [item for item in self.scored if item.role in self.roles]

    def stopping(self, select_on: str) -> tuple[list[Question], list[Question]]:
        """The questions to train on, and those that decide when to stop."""
        if select_on == "scored":
            return self.fitted, self.scored
        fitted, held = partition(self.fitted, (1 - HELD_OUT, HELD_OUT), "stop", self.seed)
        return fitted, held

    def describe(self) -> dict[str, object]:
        return {
            "data": self.corpus.describe(),
            "score_on": self.target.describe() if self.target is not self.corpus else None,
            "split": self.split,
            "limit": self.limit,
            "seed": self.seed,
            "skipped": dict(self.skipped),
            **({"companion": self.companion.corpus.describe()} if self.companion else {}),
        }

    def warnings(self) -> list[str]:
        return [*self.notes, *(w for why, n in self.skipped.items() for w in skip_warnings(n, "questions", why))]
