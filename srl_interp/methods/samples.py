"""Which questions each job gets: fitting, selecting and scoring."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from srl_interp.data.examples import SPLITS, Corpus, Example, respell_roles
from srl_interp.data.predicates import with_implied_predicate
from srl_interp.data.sampling import partition, sample, shuffled_groups
from srl_interp.engine.encoding import Encoded, Reader, encode
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.support.errors import DataError, OptionError, check_choice, check_count

MIN_QUESTIONS = 10
"""The fewest questions on which a role is fitted or scored."""
RARE_ROLE = 30
"""Under a limit, a rare role is topped up to this many training questions."""
HELD_OUT = 0.1


def subsample(items: Sequence[Encoded], limit: int | None, *seed: object, per_role: int = 0) -> list[Encoded]:
    """About `limit` of the questions, by whole sentences or items, in their order."""
    chosen = set(map(id, sample([item.example for item in items], limit, *seed, per_role=per_role)))
    return [item for item in items if id(item.example) in chosen]


def hold_out(items: Sequence[Encoded], share: float, *seed: object) -> tuple[list[Encoded], list[Encoded]]:
    """Split by sentence into the rest and about `share`."""
    held = set(map(id, partition([item.example for item in items], (1 - share, share), *seed)[1]))
    return [i for i in items if id(i.example) not in held], [i for i in items if id(i.example) in held]


class Samples:
    """The encoded questions of a run. Those that the model cannot take are counted in `skipped`.

    Attributes:
        corpus: What is fitted on.
        target: What is scored, and `pool` its examples.
        companion: The samples of a second corpus that joins the fit and the selection, if there is one.
        folds: If set, every example is scored, and each of `divide`'s parts has a fit of its own.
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
    ) -> None:
        check_choice("split", split, SPLITS)
        self.model, self.corpus, self.target, self.split = model, corpus, score_on or corpus, split
        self.limit = None if limit is None else check_count("limit", limit)
        self.seed, self.folds = check_count("seed", seed, 0), None if folds is None else check_count("folds", folds, 2)
        self.imply_predicates, self.companion = imply_predicates, cast("Samples | None", None)
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        if folds and score_on:
            raise OptionError("folds= fits and scores within one corpus. Pass it as data=, without score_on=.")
        lone = score_on and (not score_on.split_given or sum(bool(score_on.split(name)) for name in SPLITS) == 1)
        if folds or lone:
            self.split, self.pool = "all", self.target.examples
        else:
            self.pool = self.target.filled_split(split)
        if score_on:
            self.pool = respell_roles(self.pool, corpus.roles)
        if self.split == "train" and not score_on:
            self.notes.append("The training split was scored, so these figures are not held out.")

    def add_companion(self, corpus: Corpus, split: str) -> None:
        """Fit and select on this corpus too, without any sentence that is scored here."""
        scored = {example.sentence for example in self.pool}
        train = tuple(example for example in corpus.train if example.sentence not in scored)
        options: dict[str, Any] = {"split": split, "score_on": None, "limit": self.limit, "seed": self.seed}
        self.companion = Samples(self.model, replace(corpus, train=train), **options) if train else None

    def divide(self) -> list["Samples"]:
        """For each fold, samples that score its sentences or items and are fitted on the others'."""
        groups, count = shuffled_groups(self.pool, "folds", self.seed), self.folds or 1
        if len(groups) < count:
            raise DataError(f"{self.corpus.name} has {len(groups)} sentences or items, too few for {count} folds.")
        parts = []
        for index in range(count):
            own = {id(example) for group in groups[index::count] for example in group}
            train, dev = (tuple(e for e in self.pool if (id(e) in own) == scored) for scored in (False, True))
            corpus = replace(self.corpus, train=train, dev=dev, test=())
            options: dict[str, Any] = {
                "limit": self.limit,
                "seed": self.seed,
                "imply_predicates": self.imply_predicates,
            }
            parts.append(Samples(self.model, corpus, split="dev", score_on=None, **options))
            parts[-1].companion = self.companion
        return parts

    def _encode(self, examples: Sequence[Example]) -> list[Encoded]:
        examples = list(map(with_implied_predicate, examples)) if self.imply_predicates else examples
        items, reasons = encode(self.model, examples)
        self.skipped.update(reasons)
        return items

    @cached_property
    def unseen(self) -> tuple[Example, ...]:
        """The training split without the sentences that are scored."""
        examples = self.pool if self.folds else self.corpus.filled_split("train")
        if self.pool is not examples:
            seen = {example.sentence for example in self.pool}
            kept = tuple(example for example in examples if example.sentence not in seen)
            if not kept:
                raise DataError(
                    f"Every training sentence of {self.corpus.name} is also scored, which would leave nothing to fit "
                    "on. Give the splits different sentences, or pass another corpus as data=."
                )
            if len(kept) < len(examples):
                self.skipped["training sentence is also scored"] += len(examples) - len(kept)
            examples = kept
        return examples

    @cached_property
    def train(self) -> list[Encoded]:
        """A sample of the corpus's own training questions."""
        return self._filled(self._encode(sample(self.unseen, self.limit, "train", self.seed, per_role=RARE_ROLE)))

    @cached_property
    def fitted(self) -> list[Encoded]:
        """What the readout is fitted on: `train`, and the companion's."""
        return self.train + (self.companion.train if self.companion else [])

    @cached_property
    def scorable(self) -> list[Encoded]:
        """Every scored question that the model can take."""
        return self._filled(self._encode(self.pool))

    @cached_property
    def scored(self) -> list[Encoded]:
        """A sample of the scored split, across roles."""
        return subsample(self.scorable, self.limit, "scored", self.seed, per_role=MIN_QUESTIONS)

    def _filled(self, items: list[Encoded]) -> list[Encoded]:
        if not items:
            raise DataError(f"No question fits the model's context of {self.model.context} tokens. Use shorter ones.")
        return items

    def of_role(self, role: str) -> list[Encoded]:
        """The role's scored questions, once it is clear that there are enough to fit and to score."""
        own = [item for item in self.scorable if item.example.role == role]
        fitted = sum(item.example.role == role for item in self.train)
        for count, place in ((len(own), f"{self.target.name} ({self.split})"), (fitted, f"{self.corpus.name} (train)")):
            if count < MIN_QUESTIONS:
                skips = "".join(f" {number} were skipped: {reason}." for reason, number in self.skipped.items())
                raise DataError(
                    f"{place} has too few {role} questions: {count}, where at least {MIN_QUESTIONS} are needed.{skips} "
                    "Add questions, score them all with ablate's folds=5, or fit on a larger corpus and pass them as "
                    "score_on=."
                )
        return subsample(own, self.limit, "scored", self.seed, per_role=MIN_QUESTIONS)

    @cached_property
    def roles(self) -> list[str]:
        """The roles with enough questions to fit and to score, commonest first."""
        fitted, scored = (Counter(item.example.role for item in items) for items in (self.train, self.scorable))
        return [role for role in self.corpus.roles if min(fitted[role], scored[role]) >= MIN_QUESTIONS]

    def of_all_roles(self) -> list[Encoded]:
        """The scored sample's questions of those roles."""
        if not self.roles:
            raise DataError(f"No role of {self.corpus.name} has enough questions to fit and to score. Add more.")
        return [item for item in self.scored if item.example.role in self.roles]

    def stopping(self, select_on: str) -> tuple[list[Encoded], list[Encoded]]:
        """The questions to train on, and those that decide when to stop."""
        if select_on == "scored":
            return self.fitted, self.scored
        return hold_out(self.fitted, HELD_OUT, "stop", self.seed)

    def bootstrap(self, items: Sequence[Encoded]) -> Bootstrap:
        """A bootstrap over these questions' sentences or items."""
        return Bootstrap([item.example.unit for item in items], self.seed)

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
        return [*self.notes, *(f"{count} questions were skipped: {reason}." for reason, count in self.skipped.items())]
