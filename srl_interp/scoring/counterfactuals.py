"""Counterfactuals: the same item with its roles swapped, whose activations a patch copies.

`PatchScorer` turns any scorer into one whose edits are such patches. Selection, controls and scoring then work as they
do for an ablation.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, permutations
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from srl_interp.data.corpus import Skip, Span
from srl_interp.data.splits import texts_of, whole_units
from srl_interp.data.stimuli.events import Events
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.data.stimuli.sentences import describe_skips
from srl_interp.data.words import find_phrase
from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Edit
from srl_interp.engine.inputs import Input, Question
from srl_interp.engine.runner import Evidence
from srl_interp.engine.texts import prompt_rows
from srl_interp.errors import DataError, OptionError
from srl_interp.models.model import Model, States
from srl_interp.probes.spans import SpanProbe
from srl_interp.protocol import Protocol
from srl_interp.results.wording import MARGIN
from srl_interp.scoring.answers import Choice, Choices
from srl_interp.scoring.edits import COUNTERFACTUAL
from srl_interp.scoring.questions import Questions
from srl_interp.scoring.scorer import Item, Items, ItemValues, Scorer, TrainingSample

OTHER_WORDS = "other words"
REGIONS = ("question", "before", "first phrase", "between", "second phrase", "after")
"""The parts of a question whose sentence has two phrases that can swap their roles."""
DIFFERENCE_REGIONS = ("before", "first difference", "between", "last difference", "after")
"""The parts of any other input, by where its counterfactual differs."""
MIN_PAIRS = 4


@dataclass(frozen=True, eq=False)
class Paired:
    """An item together with its counterfactual.

    Attributes:
        source: The question or the choice itself.
        inputs: Its inputs, each with its counterfactual's tokens and the names of its parts.
        counterfactual_inputs: The counterfactual's own inputs, which score the margin of this item's answer.
    """

    source: Item
    inputs: Sequence[Input]
    counterfactual_inputs: Sequence[Input]

    @property
    def item(self) -> str | None:
        return self.source.item

    @property
    def sentence(self) -> str:
        return self.source.sentence

    @property
    def known_by(self) -> Sequence[str]:
        return texts_of(self.source)

    @property
    def role(self) -> str:
        return self.source.role

    def column(self, name: str) -> Any:
        return self.source.column(name)

    def row(self, measures: Mapping[str, Any]) -> dict[str, Any]:
        return self.source.row(measures)


def _words(text: Input) -> list[tuple[str, int]]:
    """Each word, and the number of tokens that end before it does."""
    ends = text.offsets[:, 1]
    return [(word[0], int((ends <= word.end()).sum())) for word in re.finditer(r"\S+", text.sentence)]


def lines_up(text: Input, other: Input) -> bool:
    """Whether two inputs differ, have as many tokens, and have each word that both keep in the same place."""
    if len(text) != len(other) or (text.ids == other.ids).all():
        return False
    word_pairs = zip(_words(text), _words(other), strict=False)
    return all(place == other_place for (word, place), (other_word, other_place) in word_pairs if word == other_word)


def parts_around_names(prompt: str, *names: str) -> dict[str, Span]:
    """The parts of a prompt that mentions each of two answers once. It is empty for any other prompt."""
    mentions = [find_phrase(prompt, name.strip()) for name in names]
    if any(len(places) != 1 for places in mentions):
        return {}
    first, second = sorted(places[0] for places in mentions)
    spans = pairwise([0, *first, *second, len(prompt)])
    return dict(zip(("opening", "first name", "between", "second name", "cue"), spans, strict=True))


def _parts_by_difference(text: Input, other: Input) -> tuple[str, ...]:
    differing = np.flatnonzero(text.ids != other.ids)
    start, end = differing[0], differing[-1] + 1
    gaps = np.flatnonzero(np.diff(differing) > 1)
    between = [differing[gaps[0]] + 1, differing[gaps[-1] + 1]] if len(gaps) else [end, end]
    sizes = np.diff([0, start, *between, end, len(text)])
    return tuple(np.repeat(DIFFERENCE_REGIONS, sizes).tolist())


def name_parts(text: Input, other: Input, spans: Mapping[str, Span]) -> tuple[str, ...]:
    """Each position's part: by `spans`, or without any by where the `other` input differs.

    Framing tokens go with the first part, and an answer's own tokens with the last.
    """
    if not spans:
        return _parts_by_difference(text, other)
    first, *_, last = spans
    prompt_end = max(end for _, end in spans.values())

    def part_of(token_start: int, token_end: int) -> str:
        if token_end == 0:
            return first
        if token_start >= prompt_end:
            return last
        return next((name for name, (start, end) in spans.items() if start < token_end <= end), OTHER_WORDS)

    before = [first] * text.start
    after = [last] * (len(text) - text.start - text.size)
    return (*before, *(part_of(start, end) for start, end in text.offsets.tolist()), *after)


def pair_prompt(model: Model, choice: Choice) -> Paired | None:
    """A prompt with its column `corrupted`, if it has one that lines up with it."""
    prompt = choice.prompt
    if prompt is None or not prompt.corrupted or choice.alternatives:
        return None
    others = prompt_rows(model, prompt.corrupted, prompt)
    if isinstance(others, str) or len(others) != len(choice.inputs) or not all(map(lines_up, choice.inputs, others)):
        return None

    spans = prompt.parts or parts_around_names(prompt.prompt, prompt.answer, prompt.foil)
    inputs = [
        replace(row, counterfactual=other.ids, parts=name_parts(row, other, spans))
        for row, other in zip(choice.inputs, others, strict=True)
    ]
    # The names have to stand in the same places in both.
    if prompt.parts:
        is_name = np.isin(inputs[0].parts, ("first name", "second name"))
        if (inputs[0].ids != others[0].ids)[is_name].any():
            return None
    elif spans:
        other_spans = parts_around_names(prompt.corrupted, prompt.answer, prompt.foil)
        if other_spans and name_parts(others[0], inputs[0], other_spans) != inputs[0].parts:
            return None
    return Paired(choice, inputs, others)


def regions_around(text: Input, one: tuple[int, int], other: tuple[int, int]) -> tuple[str, ...]:
    """Each position's region, given the first and last token of two phrases of the sentence."""
    first, second = sorted((one, other))
    cuts = [text.start + cut for cut in (0, first[0], first[1] + 1, second[0], second[1] + 1)]
    return tuple(np.repeat(REGIONS, np.diff([0, *cuts, len(text)])).tolist())


def pair_questions(questions: Sequence[Question]) -> list[Paired]:
    """The questions that have a counterfactual among the others, in both directions.

    That is the same question about a sentence of the same item, whose answer is the other phrase. Only tokens between
    the two phrases may differ, so positions line up exactly.
    """
    groups = defaultdict(list)
    for question in questions:
        if question.item is not None:
            groups[question.item, question.example.question, len(question)].append(question)

    pairs = []
    for group in groups.values():
        for question, other in permutations(group, 2):
            first, second = sorted((question.gold, other.gold))
            differing = np.flatnonzero(question.ids != other.ids) - question.start
            if len(differing) and first[1] < differing[0] and differing[-1] < second[0]:
                regions = regions_around(question, first, second)
                parts = tuple("before" if region == "question" else region for region in regions)
                own = replace(question, rival=other.gold, counterfactual=other.ids, parts=parts)
                pairs.append(Paired(question, [own], [replace(other, gold=question.gold, rival=other.gold)]))
    return pairs


def one_order_of_names(choices: Choices, some: Sequence[Choice]) -> Sequence[Choice]:
    """Of an event's prompts, one order of the names is enough, since a counterfactual has them in the same places."""
    if not isinstance(choices.stimuli, Events):
        return some
    return [choice for choice in some if choice.extra["names"] == "as drawn"]


class Counterfactuals(Items[Paired]):
    """Those of some questions or prompts that have a counterfactual, each paired with it."""

    def __init__(self, inner: Items[Any]) -> None:
        self.inner = inner
        self.name = inner.name
        self.split = inner.split
        self.limit = inner.limit
        self.seed = inner.seed
        self.noun = inner.noun
        self.unit_noun = inner.unit_noun
        self.notes = inner.notes
        self._paired: dict[tuple[str, bool], list[Paired]] = {}

    def _pair(self, role: str, *, training: bool) -> list[Paired]:
        if (role, training) not in self._paired:
            if isinstance(self.inner, Questions):
                pairs = _question_pairs(self.inner, role, training=training)
            elif isinstance(self.inner, Choices) and isinstance(self.inner.stimuli, Prompts):
                pairs = _prompt_pairs(self.inner, role, training=training)
            else:
                raise OptionError(
                    f"This copies activations from a counterfactual, and these {self.noun} have none. "
                    "Use prompts or events."
                )
            self._paired[role, training] = pairs
        return self._paired[role, training]

    def training(self, role: str) -> list[Paired]:
        """The role's items that selection may see."""
        return self._pair(role, training=True)

    def scored(self, role: str) -> list[Paired]:
        return self._pair(role, training=False)

    def familiar(self, role: str) -> list[Paired]:
        """The scored items in the constructions that the training items have, or all if there are none."""
        assert isinstance(self.inner, Questions | Choices)
        known = {item.column("construction") for item in self.inner.selected_on if item.role == role}
        return [item for item in self.scored(role) if item.column("construction") in known] or self.scored(role)

    def training_units(self, role: str, size: int) -> list[Paired]:
        """About `size` training items, with no unit cut."""
        return whole_units(self.training(role), size, "attribution", self.seed)

    def training_sample(self, role: str, size: int) -> TrainingSample:
        return TrainingSample([self.training_units(role, size)])

    def profiled(self, split: str) -> Sequence[Input]:
        return self.inner.profiled(split)

    def seen_sentences(self) -> list[str]:
        return self.inner.seen_sentences()

    def plain_texts(self) -> Sequence[Input]:
        return self.inner.plain_texts()

    def warnings(self) -> list[str]:
        return self.inner.warnings()

    def describe(self) -> dict[str, Any]:
        return self.inner.describe()


def _question_pairs(questions: Questions, role: str, *, training: bool) -> list[Paired]:
    if not issubclass(questions.probe_kind, SpanProbe):
        raise OptionError("Patching moves the margin between two phrases, and this probe gives none.")
    candidates = questions.train if training else questions.scorable
    pairs = pair_questions([question for question in candidates if question.role == role])
    if not training and questions.limit is not None:
        sources: list[Any] = [pair.source for pair in pairs]
        kept: set[Item] = set(questions.pick(sources, max(questions.limit, MIN_PAIRS), "pairs"))
        pairs = [pair for pair in pairs if pair.source in kept]

    if len(pairs) < (1 if training else MIN_PAIRS):
        name = f"The training split of {questions.corpus.name}" if training else questions.name
        raise DataError(
            f"{name} has {len(pairs)} usable {role} pairs. A pair shares its item and question, and its "
            "sentences differ only between the two answers, in as many tokens. "
            "minimal-pairs has such pairs for Agent and Theme; pass it as data= or score_on=."
        )
    return pairs


def _prompt_pairs(choices: Choices, role: str, *, training: bool) -> list[Paired]:
    pairs, skips = [], []
    for choice in one_order_of_names(choices, choices.selected_on if training else choices.scored(role)):
        if paired := pair_prompt(choices.model, choice):
            pairs.append(paired)
        elif choice.prompt and choice.alternatives:
            skips.append(Skip("it has a list of answers or foils that are not single tokens", *choice.prompt.origin))
        elif choice.prompt and choice.prompt.corrupted:
            skips.append(Skip("its counterfactual's tokens do not line up with its own", *choice.prompt.origin))
        elif choice.prompt:
            skips.append(Skip("it has no counterfactual in the column corrupted", *choice.prompt.origin))

    if len(pairs) < 2 and isinstance(choices.stimuli, Events):
        prompt = (choices.selected_on if training else choices.scored(role))[0].prompt
        assert prompt
        raise DataError(
            f"Patching needs the two frames of a pair to have as many tokens, with the names in the same places. In "
            f"{choices.model.name}, {prompt.prompt!r} and {prompt.corrupted!r} do not. Lengthen the shorter frame, as "
            "'had just praised' matches 'was praised by'."
        )
    if len(pairs) < 2:
        raise DataError(
            "Patching needs prompts with a column corrupted, and in each a counterfactual of as many tokens. "
            f"Of the {'training' if training else 'scored'} prompts of {choices.name}, "
            f"these were skipped: {describe_skips(skips) or 'none'}."
        )
    if skips:
        choices.notes.append(f"{choices.name}: {len(skips)} prompts were not patched: {describe_skips(skips)}.")
    return pairs


def counterfactuals_of(scorer: Scorer) -> Counterfactuals:
    return scorer.items if isinstance(scorer.items, Counterfactuals) else Counterfactuals(scorer.items)


class PatchScorer(Scorer):
    """Scores each item's margin while a target has its counterfactual's activations.

    Controls are always real units, since a patch only ever gives values that the model itself produces.

    Attributes:
        inner: The scorer that gives the margin. Its layer has to be chosen already, and it is fitted on its own.
    """

    items: Counterfactuals
    shown = judged = MARGIN

    def __init__(self, inner: Scorer, items: Counterfactuals | None = None) -> None:
        match = "count" if inner.protocol.match == "count" else "variance"
        protocol = Protocol.named(inner.protocol, match=match, uncertainty="bootstrap")
        super().__init__(inner.runner, protocol, items or Counterfactuals(inner.items))
        self.inner = inner
        self.name = inner.name
        self.reads = inner.reads
        self.layer = inner.layer
        self.profiles = inner.profiles
        self.method = COUNTERFACTUAL

    def evidence(self, states: States, batch: Batch) -> Evidence:
        evidence = self.inner.evidence(states, batch)
        margin = evidence[MARGIN.name if MARGIN.name in evidence else self.inner.judged.name]
        return {MARGIN.name: margin.mean(0, keepdim=True)}

    def key(self) -> Any:
        return ["patching", self.inner.key()]

    def untrained(self) -> Self:
        """Unlike other scorers', it comes fitted."""
        inner = self.inner.untrained()
        inner.fit()
        return type(self)(inner, self.items)

    def margins(
        self, items: Sequence[Paired], edits: Sequence[Edit | None], label: str = "Patching"
    ) -> Float[np.ndarray, "edit item"]:
        """Each item's margin under each edit."""
        return np.concatenate([scores[MARGIN.name] for scores in self.score(items, edits, label)])

    def intact_margins(self, items: Sequence[Paired]) -> ItemValues:
        return np.asarray(self.margins(items, [None], "Scoring")[0])

    def counterfactual_margins(self, items: Sequence[Paired]) -> ItemValues:
        """The margin that each item's own answer has in its counterfactual."""
        swapped = [replace(item, inputs=item.counterfactual_inputs) for item in items]
        return np.asarray(self.margins(swapped, [None], "Scoring the counterfactuals")[0])
