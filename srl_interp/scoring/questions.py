"""A corpus as a study's items: which questions each job gets, such as fitting, selecting and scoring."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from srl_interp.data.bundled import constructions
from srl_interp.data.corpus import SPLITS, Corpus, Example, find_split, respell_roles
from srl_interp.data.crossing import (
    FUNCTIONS,
    Crossing,
    check_functions,
    find_crossing,
    find_rival_roles,
    marks_subjects,
    with_implied_predicate,
)
from srl_interp.data.loading import load_data
from srl_interp.data.splits import (
    ALL,
    REPEATED,
    Splits,
    apart_from,
    content_order,
    drop_repeats,
    never_seen,
    partition,
    sample,
    text_key,
)
from srl_interp.engine.inputs import Question, Reader, encode
from srl_interp.errors import DataError, check_count, skip_warnings
from srl_interp.probes import find_probe
from srl_interp.probes.spans import SpanProbe
from srl_interp.protocol import Protocol
from srl_interp.scoring.scorer import Items, TrainingSample
from srl_interp.stats.verdicts import MIN_ITEMS
from srl_interp.support.values import digest

RARE_ROLE = 30
"""Under a limit, a rare role is topped up to this many training questions."""
HELD_OUT = 0.1
"""The share of the training sentences that decides when a fit stops."""
PROFILE_SAMPLE = 8000
"""The most questions whose activations give means and select units."""
CROSSED_SAMPLE = 4000
"""The same under `crossed`, which keeps two rows for each question."""
MOST_WITHOUT_VERB = 0.25
"""The share of questions that may lack a predicate before a probe that needs one refuses the corpus."""
_ORDER_SEED = 441741
"""Shuffles the roles. Any number would serve; with this one, those of `everyday` come out in alphabetical order."""


def resolve_corpus(data: Any, protocol: Protocol) -> Corpus:
    """The corpus that `data` stands for. The protocol says which one "auto" is, and where QA-SRL's roles come from."""
    if isinstance(data, str) and data == "auto":
        data = protocol.conventions.corpus
    if isinstance(data, str) and data == "qasrl":
        return load_data(data, labels=protocol.conventions.qasrl_labels)
    return load_data(data)


def _naming_advice(corpus: Corpus, scored_name: str, scored_roles: Iterable[str]) -> str:
    return (
        f"The probe is fitted on the roles {', '.join(corpus.roles)}, and {scored_name} has "
        f"{', '.join(scored_roles)}. Give the same roles the same names."
    )


def split_corpus(corpus: Corpus, split: str, *, score_on: Corpus | None = None) -> Splits[Example]:
    """The training and the scored questions, without repeats.

    Args:
        split: The scored split, or "all" to score every question in folds.
        score_on: Another corpus to score: that split of it, or all of it if it has no splits.
    """
    if split == ALL:
        distinct = drop_repeats(corpus.examples)
        repeats = Counter({REPEATED: len(corpus.examples) - len(distinct)})
        return Splits(corpus.name, "questions", ALL, distinct, distinct, +repeats)

    split = find_split(split)
    if score_on is None:
        scored = corpus.filled_split(split)
    else:
        has_splits = score_on.split_given and sum(bool(score_on.split(name)) for name in SPLITS) > 1
        split = split if has_splits else ALL
        scored = respell_roles(score_on.filled_split(split) if has_splits else score_on.examples, corpus.roles)
        scored_roles = dict.fromkeys(example.role for example in scored)
        if scored_roles.keys().isdisjoint(corpus.roles):
            advice = _naming_advice(corpus, score_on.name, scored_roles)
            raise DataError(f"No role of {score_on.name} can be scored. {advice}")

    train = corpus.filled_split("train")
    splits = Splits((score_on or corpus).name, "questions", split, drop_repeats(train), drop_repeats(scored))
    repeats = Counter({REPEATED: len(scored) - len(splits.scored)})
    if score_on is not None or split != "train":
        repeats[REPEATED] += len(train) - len(splits.train)
    splits = replace(splits, skipped=+repeats)
    if score_on is None:
        return splits.held_apart()

    # An item's name means nothing in another table, so two tables' items are linked by their sentences alone.
    apart = {example.sentence for example in apart_from(score_on.examples, scored)}
    touched = {text_key(example.sentence) for example in score_on.examples if example.sentence not in apart}
    untouched = {example.sentence for example in never_seen(corpus.examples, lambda text: text_key(text) in touched)}
    return splits.held_apart([example for example in splits.train if example.sentence in untouched])


class Questions(Items[Question]):
    """The questions of a study, as a model's tokens. Those that the model cannot take are counted in `skipped`.

    Attributes:
        corpus: What the probe is fitted on.
        scored_corpus: What is scored: the same corpus, or the one given as `score_on`.
        companion: The questions of a second corpus that joins the fit and the selection, if there is one.
    """

    noun = "questions"

    def __init__(
        self,
        model: Reader,
        protocol: Protocol,
        corpus: Corpus,
        splits: Splits[Example],
        *,
        limit: int | None,
        seed: int,
        score_on: Corpus | None = None,
        companion: "Questions | None" = None,
    ) -> None:
        self.model = model
        self.protocol = protocol
        self.probe_kind = find_probe(protocol.readout)
        self.corpus = corpus
        self.scored_corpus = score_on or corpus
        self.companion = companion
        self.splits = splits
        self.name = splits.name
        self.split = splits.split
        self.limit = None if limit is None else check_count("limit", limit)
        self.seed = check_count("seed", seed, 0)

        self.notes = []
        self.skipped = Counter[str]()
        for data in [corpus] if self.scored_corpus is corpus else [corpus, self.scored_corpus]:
            self.notes += data.notes
            if not data.published:  # what a named corpus leaves out is the same for everyone, and is documented
                self.skipped.update(data.skipped)
        self._profiled: dict[str, list[Question]] = {}

    def _with_predicates(self, examples: Sequence[Example]) -> Sequence[Example]:
        if not self.probe_kind.traits.needs_verb:
            return examples
        return [with_implied_predicate(example) for example in examples]

    def _encode(self, examples: Sequence[Example]) -> list[Question]:
        examples = self._with_predicates(examples)
        questions, reasons = encode(self.model, examples, self.protocol.question, self.rival_roles)
        self.skipped.update(reasons)
        if not questions:
            raise DataError(f"No question fits the model's context of {self.model.context} tokens. Use shorter ones.")
        return questions

    @cached_property
    def rival_roles(self) -> dict[str, str]:
        """Role → its rival, as the corpus shows them, or else as the scored one does."""
        rivals = {}
        if self.scored_corpus is not self.corpus:
            rivals = find_rival_roles(self._with_predicates(self.splits.scored))
        return rivals | find_rival_roles(self._with_predicates(self.corpus.examples))

    def rival_of(self, role: str) -> str | None:
        """The role from which this one is told by a single decision, so that harm to one is harm to both."""
        if role in self.rival_roles or self.companion is None:
            return self.rival_roles.get(role)
        return self.companion.rival_roles.get(role)

    @cached_property
    def train(self) -> list[Question]:
        """A sample of the corpus's own training questions, in an order that does not depend on that of its rows."""
        ordered = sorted(self.splits.train, key=content_order)
        return self._encode(sample(ordered, self.limit, "train", self.seed, per_role=RARE_ROLE))

    @cached_property
    def fitted(self) -> list[Question]:
        """What the probe is fitted on: `train`, and the companion's."""
        return self.train + self.companion.train if self.companion else self.train

    def fitted_and_held_out(self) -> tuple[list[Question], list[Question]]:
        """For a fit that stops early: the questions to train on, and those that decide when to stop."""
        if self.protocol.select_on == "scored":
            return self.fitted, self.scored_sample
        fitted, held_out = partition(self.fitted, (1 - HELD_OUT, HELD_OUT), "stop", self.seed)
        return fitted, held_out

    @cached_property
    def _role_keys(self) -> dict[str, str]:
        """Role → a hash of its first training phrase. It is empty for a corpus that marks no subjects."""
        if not marks_subjects(self.splits.train):
            return {}
        phrases = defaultdict(list)
        for example in self.splits.train:
            texts = example.sentence, example.predicate or "", example.answer
            phrases[example.role].append([text_key(text) for text in texts])
        return {role: digest(_ORDER_SEED, min(own)) for role, own in phrases.items()}

    def in_probe_order(self, roles: Iterable[str]) -> tuple[str, ...]:
        """The roles in the order of a probe's weights. That decides which random start each gets, so names must not."""
        return tuple(sorted(roles, key=lambda role: self._role_keys.get(role, role)))

    @cached_property
    def fitted_roles(self) -> tuple[str, ...]:
        """The roles that have enough training questions for weights of their own."""
        counts = Counter(question.role for question in self.fitted)
        return self.in_probe_order(role for role, count in counts.items() if count >= MIN_ITEMS)

    def can_score(self, question: Question) -> bool:
        """Whether the probe has weights for the question's role."""
        return not self.probe_kind.traits.by_role or question.role in self.fitted_roles

    @cached_property
    def scorable(self) -> list[Question]:
        """Every question of the scored split that the model can take."""
        return self._encode(self.splits.scored)

    def pick(self, questions: Sequence[Question], limit: int | None, purpose: str, per_role: int = 0) -> list[Question]:
        """About `limit` of some scored questions, in their order. Which ones does not depend on that order."""
        chosen = set(sample(in_content_order(questions), limit, purpose, self.seed, per_role=per_role))
        return [question for question in questions if question in chosen]

    @cached_property
    def scored_sample(self) -> list[Question]:
        """A sample of the scored split, across roles."""
        return self.pick(self.scorable, self.limit, "scored", MIN_ITEMS)

    def scored(self, role: str) -> list[Question]:
        """The role's scored questions, once it is clear that there are enough to fit and to score."""
        scored_roles = dict.fromkeys(example.role for example in self.splits.scored)
        if self.scored_corpus is not self.corpus and role not in scored_roles:
            advice = _naming_advice(self.corpus, self.name, scored_roles)
            raise DataError(f"{self.name} has no {role} questions. {advice}")

        scorable = [question for question in self.scorable if question.role == role]
        self._require_enough(role, len(scorable), f"{self.name} ({self.split})")
        self._require_enough(role, sum(question.role == role for question in self.train), f"{self.corpus.name} (train)")
        return self.pick(scorable, self.limit, "scored", MIN_ITEMS)

    def _require_enough(self, role: str, count: int, place: str) -> None:
        if count < MIN_ITEMS:
            skips = "".join(f" {number} were skipped: {reason}." for reason, number in self._all_skipped().items())
            raise DataError(
                f"{place} has too few {role} questions: {count}, where at least {MIN_ITEMS} are needed.{skips} "
                "Add questions, or fit on a larger corpus and pass them as score_on=. Data without a column split "
                "are cross-validated if they are small, and folds=5 asks for that in ablate and probe_layers."
            )

    @cached_property
    def roles(self) -> list[str]:
        """The roles with enough questions to fit and to score, commonest first."""
        fitted = Counter(question.role for question in self.train)
        scored = Counter(question.role for question in self.scorable)
        return [role for role in self.corpus.roles if min(fitted[role], scored[role]) >= MIN_ITEMS]

    def scored_in_all_roles(self) -> list[Question]:
        """The scored sample's questions of those roles."""
        if not self.roles:
            raise DataError(f"No role of {self.corpus.name} has enough questions to fit and to score. Add more.")
        return [question for question in self.scored_sample if question.role in self.roles]

    def profiled(self, split: str) -> list[Question]:
        if split not in self._profiled:
            size = CROSSED_SAMPLE if self.protocol.crossed else PROFILE_SAMPLE
            added = []
            if self.companion:
                size //= 2
                added = sample(self.companion.train, size, "profile", self.seed)
            own = self.train if split == "train" else in_content_order(self.scored_sample)
            self._profiled[split] = sample(own, size, "profile", self.seed, per_role=MIN_ITEMS) + added
        return self._profiled[split]

    @property
    def selected_on(self) -> list[Question]:
        """The questions that selection may see."""
        return self.profiled(self.protocol.select_on)

    def selection_crossing(self, role: str) -> Crossing | None:
        """The role and its rival, if the questions that selection sees have each in each function."""
        examples = [question.example for question in self.selected_on]
        return find_crossing(examples, role, MIN_ITEMS, self.rival_of(role))

    def training_sample(self, role: str, size: int) -> TrainingSample:
        left_out = (role, self.rival_of(role))
        others = [one for one in self.selected_on if one.role not in left_out and self.can_score(one)]
        others = sample(others, size // 2, "spared", self.seed)

        own = [question for question in self.selected_on if question.role == role]
        crossing = self.selection_crossing(role) if self.protocol.crossed else None
        if crossing is None:
            return TrainingSample([sample(own, size, "attribution", self.seed)], others=others)

        groups = [[one for one in own if crossing.cell_of(one.example) == (role, function)] for function in FUNCTIONS]
        with_rival = [[question for question in group if question.rival] for group in groups]
        wants_margin = self.protocol.select_for == "margin" and issubclass(self.probe_kind, SpanProbe)
        by_margin = wants_margin and min(map(len, with_rival)) >= MIN_ITEMS
        if by_margin:
            groups = with_rival
        return TrainingSample(
            [sample(group, size // 2, "attribution", self.seed) for group in groups], by_margin, others
        )

    def seen_sentences(self) -> list[str]:
        seen = self.fitted + self.scored_sample if self.protocol.select_on == "scored" else self.fitted
        return [question.sentence for question in seen]

    def plain_texts(self) -> list[Question]:
        return in_content_order(self.scorable)

    def _all_skipped(self) -> Counter[str]:
        return self.skipped + Counter(self.splits.skipped)

    def _has_made_questions(self) -> bool:
        return any(example.predicate and not example.question for example in self.splits.train)

    def warnings(self) -> list[str]:
        warnings = [*self.notes, *self.splits.warnings()]
        if self.protocol.question and not self.corpus.published and self._has_made_questions():
            warnings.append(
                f"{self.corpus.name} has rows without a question, so the model reads one that names the role. Other "
                "names for the roles would give other figures. Add a column question to choose the wording yourself."
            )
        for reason, count in self.skipped.items():
            warnings += skip_warnings(count, "questions", reason)
        return warnings

    def describe(self) -> dict[str, Any]:
        about = {
            "data": self.corpus.describe(),
            "score_on": None if self.scored_corpus is self.corpus else self.scored_corpus.describe(),
            "split": self.split,
            "limit": self.limit,
            "seed": self.seed,
            "skipped": dict(self._all_skipped()),
        }
        if self.companion:
            about["companion"] = self.companion.corpus.describe()
        return about


def in_content_order(questions: Sequence[Question]) -> list[Question]:
    """The questions in an order that is the same however the rows of a corpus were sorted."""
    return sorted(questions, key=lambda question: content_order(question.example))


def _check_predicates(questions: Questions) -> None:
    """Refuse a corpus in which too few questions have a known verb, and note the verbs that were inferred."""
    for corpus, part in ((questions.corpus, questions.train), (questions.scored_corpus, questions.scorable)):
        unknown = sum(not question.verb for question in part) / len(part)
        if unknown > MOST_WITHOUT_VERB:
            raise DataError(
                f"The probe needs to know which verb is asked about, and {unknown:.0%} of the questions of "
                f"{corpus.name} have no predicate that stands once in their sentence. Add a column predicate. Or pass "
                "protocol='standard' for a linear probe, which in a decoder mostly reads position."
            )

    examples = [question.example for question in (*questions.train, *questions.scorable)]
    if implied := sum(example.implied_predicate is not None for example in examples):
        questions.notes.append(f"The predicates of {implied} questions were taken from their wording.")
    if missing := sum(example.verb_span is None for example in examples):
        questions.notes.append(f"{missing} questions have no clear predicate, and were read without one.")


def _companion_splits(companion: Corpus, split: str, scored: Sequence[Example]) -> Splits[Example]:
    """The companion's splits, without any training sentence that the study scores."""
    splits = split_corpus(companion, "dev" if split == ALL else split)
    scored_texts = {text_key(example.sentence) for example in scored}
    return replace(
        splits, train=[example for example in splits.train if text_key(example.sentence) not in scored_texts]
    )


def open_questions(
    model: Reader,
    protocol: Protocol,
    corpus: Corpus,
    *,
    split: str = "dev",
    score_on: Corpus | None = None,
    limit: int | None = None,
    seed: int = 42,
    was_seen: Callable[[str], bool] | None = None,
) -> Questions:
    """The questions of a corpus. Under `crossed`, `constructions` joins a named one that does not mark its subjects.

    Args:
        was_seen: Whether a sentence helped to choose the target. Those are not scored.
    """
    splits = split_corpus(corpus, split, score_on=score_on)

    companion = None
    if protocol.crossed and corpus.published and not find_rival_roles(corpus.examples):
        joined = load_data(constructions.NAME)
        joined_splits = _companion_splits(joined, split, splits.scored)
        if was_seen:
            joined_splits = joined_splits.without_seen(was_seen)
        if joined_splits.train:
            companion = Questions(model, protocol, joined, joined_splits, limit=limit, seed=seed)

    if was_seen:
        splits = splits.without_seen(was_seen)
    questions = Questions(
        model, protocol, corpus, splits, limit=limit, seed=seed, score_on=score_on, companion=companion
    )
    if protocol.crossed:
        own_corpora = [data for data in (corpus, score_on) if data and not data.published]
        questions.notes += check_functions(example for data in own_corpora for example in data.examples)
    if questions.probe_kind.traits.needs_verb:
        _check_predicates(questions)
    return questions
