"""The design of an ablation: which items are scored to test a role, and what each of them is for.

The role's own items say whether the target matters. Those of other roles, or of an unrelated contrast, say whether it
is specific. Those that cross the role and its rival with grammatical function say whether it is the role or position.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from srl_interp.data.crossing import ELSEWHERE, SUBJECT, Crossing, column_value, find_crossing, function_of
from srl_interp.data.splits import ALL, items_where, sample, units_of, whole_units
from srl_interp.data.stimuli.events import Events
from srl_interp.data.stimuli.loading import load_stimuli
from srl_interp.data.stimuli.prompts import Prompts, same_role
from srl_interp.engine.inputs import Question
from srl_interp.errors import OptionError, suggest
from srl_interp.scoring.answers import Choice, Choices, frame_pairs, frame_prompt
from srl_interp.scoring.counterfactuals import one_order_of_names
from srl_interp.scoring.outcome import others_name
from srl_interp.scoring.questions import Questions, in_content_order
from srl_interp.scoring.scorer import ItemMask, Scorer
from srl_interp.stats.verdicts import FEW_ITEMS, MIN_ITEMS, SMALL_GROUP

Cell = tuple[str, str]
"""A role and a grammatical function."""


@dataclass(frozen=True)
class Design:
    """The items on which a role is tested.

    Attributes:
        main: The role's items, and those by which specificity is judged. The headline figures are theirs.
        crossed: The items that cross role with function. They may come from a second corpus, named `crossed_on`.
        crossing: The role and its rival, if role and function can be told apart.
        obstacle: Otherwise, why they cannot.
        by: A column, each value of which gets a verdict of its own.
    """

    role: str
    items: Sequence[Any]
    main: ItemMask
    crossed: ItemMask
    crossed_on: str = ""
    crossing: Crossing | None = None
    obstacle: str = ""
    by: str | None = None

    def only(self, rows: Int[np.ndarray, " row"]) -> Self:
        """The design of some of the items."""
        return replace(self, items=[self.items[row] for row in rows], main=self.main[rows], crossed=self.crossed[rows])

    def items_in(self, among: ItemMask) -> list[Any]:
        return items_where(self.items, among)


def cell_of(item: Question | Choice, crossing: Crossing) -> Cell | None:
    """The role that an item asks for, and that role's function."""
    if isinstance(item, Question):
        return crossing.cell_of(item.example)
    if item.role != crossing.role:
        return None
    if item.prompt and item.prompt.event:  # an event's cue asks for either role
        asks_for_role = same_role(item.extra["cue"], crossing.role)
        is_subject = (item.function_of(crossing.role) == SUBJECT) == asks_for_role
        return crossing.role if asks_for_role else crossing.rival, SUBJECT if is_subject else ELSEWHERE
    function = item.function_of(crossing.role)
    return None if function is None else (crossing.role, function)


def _other_questions(scorer: Scorer, questions: Questions, role: str) -> list[Question]:
    """A sample of the other roles' scored questions, with the rare roles topped up. In folds, it is all of them."""
    rest = [question for question in questions.scorable if question.role != role and questions.can_score(question)]
    in_folds = questions.split == ALL and questions.scored_corpus is questions.corpus
    if in_folds and not questions.limit:
        return rest
    size = min(scorer.protocol.others, questions.limit or scorer.protocol.others)
    if scorer.protocol.question:
        return questions.pick(rest, size, "others")

    # Questions about the role's own sentences need no further pass, so all of them are scored.
    own_sentences = {question.sentence for question in questions.scored(role)}
    free = Counter(question.role for question in rest if question.sentence in own_sentences)
    elsewhere = [question for question in rest if question.sentence not in own_sentences]
    added = set()
    if free.total() < size:
        added.update(questions.pick(elsewhere, size - free.total(), "others"))
    for name in {question.role for question in elsewhere}:
        if (lacking := min(size, SMALL_GROUP) - free[name]) > 0:
            added.update(questions.pick([one for one in elsewhere if one.role == name], lacking, "others"))
    return [question for question in rest if question.sentence in own_sentences or question in added]


def _mention_choices(choices: Choices, name: str) -> list[Choice]:
    """For events: whether a name was mentioned at all. It is read from the prompts' own passes."""
    found = []
    for choice in one_order_of_names(choices, choices.scored(choices.role)):
        prompt = choice.prompt
        if prompt is None or prompt.absent is None:
            choices.notes.append("With only two names, none is left to tell general damage by. Add a third to names=.")
            return []
        either = replace(prompt, answer=f"{prompt.answer} or {prompt.foil}", foil=prompt.absent)
        framed = frame_prompt(choices.model, either, name, {prompt.answer: 0.5, prompt.foil: 0.5, prompt.absent: -1.0})
        if isinstance(framed, Choice):
            found.append(framed)
    return found


def other_items(scorer: Scorer, role: str) -> Sequence[Any]:
    """The items that tell harm to the role from general harm, which shrinks every preference."""
    items = scorer.items
    if not scorer.protocol.others:
        return []
    if isinstance(items, Questions):
        return _other_questions(scorer, items, role)
    assert isinstance(items, Choices)
    if isinstance(items.stimuli, Events):
        return _mention_choices(items, others_name(scorer))

    pairs, _, warnings = frame_pairs(scorer.model, load_stimuli("number-agreement"), others_name(scorer))
    items.notes += warnings
    limit = None if items.limit is None else max(items.limit, MIN_ITEMS)
    return sample(pairs, limit, "others", scorer.seed)


def _why_uncrossed(questions: Questions, role: str) -> str:
    examples, name = questions.splits.scored, questions.name
    functions = {function_of(example) for example in examples if example.role == role}
    if functions == {ELSEWHERE}:
        return f"the {role} is never the subject in {name}"
    if questions.companion or functions != {None}:
        return f"{role} and a rival role do not each have {MIN_ITEMS} scored questions as subject and elsewhere"
    for column in ("voice", "construction"):
        if any(example.role_source == "given" and column_value(example, column) for example in examples):
            return (
                f"the column {column} of {name} shows the subject only where it names a voice and the roles are "
                "Agent and Theme, and there is no column function"
            )
    return f"{name} does not say which phrases are subjects, by a mark or by a column function or voice"


def _cross_questions(design: Design, scorer: Scorer, questions: Questions) -> Design:
    """Add the questions that cross the role with function, from the corpus or else from its companion."""
    role = design.role
    if not scorer.protocol.crossed:
        return replace(design, obstacle=f"the {scorer.protocol.name} protocol does not cross role with function")

    for source in filter(None, (questions, questions.companion)):
        usable = [question for question in source.scorable if questions.can_score(question)]
        examples = [question.example for question in usable]
        if crossing := find_crossing(examples, role, MIN_ITEMS, source.rival_roles.get(role)):
            candidates = [question for question in usable if question.role in (role, crossing.rival)]
            limit = None if questions.limit is None else max(questions.limit, 8 * MIN_ITEMS)
            kept = set(whole_units(in_content_order(candidates), limit, "cells", scorer.seed, fewest=FEW_ITEMS))

            items = list(dict.fromkeys([*design.items, *(question for question in candidates if question in kept)]))
            main = np.arange(len(items)) < len(design.items)
            crossed = np.array([item in kept for item in items])
            return replace(design, items=items, main=main, crossed=crossed, crossed_on=source.name, crossing=crossing)
    return replace(design, obstacle=_why_uncrossed(questions, role))


def _cross_choices(design: Design, choices: Choices) -> Design:
    if not isinstance(choices.stimuli, Prompts):
        return replace(design, obstacle="pairs of sentences do not say which role is the subject")
    if not {SUBJECT, ELSEWHERE} <= {choice.function_of(design.role) for choice in design.items}:
        return replace(
            design, obstacle=f"{choices.name} has no column function with the Agent as subject and elsewhere"
        )
    crossing = Crossing(design.role, choices.stimuli.rival_of(design.role))
    return replace(design, crossed=design.main, crossed_on=choices.name, crossing=crossing)


def plan_design(scorer: Scorer, role: str, by: str | None = None) -> Design:
    """The items on which to test a role. A column `by` that they lack is refused here, before any work."""
    items = [*scorer.items.scored(role), *other_items(scorer, role)]
    design = Design(role, items, main=np.ones(len(items), bool), crossed=np.zeros(len(items), bool), by=by)
    if isinstance(scorer.items, Questions):
        design = _cross_questions(design, scorer, scorer.items)
    elif isinstance(scorer.items, Choices):
        design = _cross_choices(design, scorer.items)
    if by is not None:
        group_items(design, by)
    return design


def group_items(design: Design, column: str) -> tuple[ItemMask, dict[Any, ItemMask]]:
    """The role's items by their value in a column.

    Returns:
        The part of the design that has the column, which is its main items or else the crossed ones; and for each
        value, which of that part's items have it.
    """
    for part in (design.main, design.crossed):
        items, rows_of = design.items_in(part), defaultdict(list)
        for row, item in enumerate(items):
            if item.role == design.role:
                rows_of[item.column(column)].append(row)
        if rows_of.keys() - {None}:
            numbers = sorted(value for value in rows_of if isinstance(value, int | float))
            words = sorted((value for value in rows_of if not isinstance(value, int | float)), key=str)
            return part, {value: np.isin(np.arange(len(items)), rows_of[value]) for value in (*numbers, *words)}

    known: dict[str, None] = {}
    for part in (design.main, design.crossed):
        for item in [item for item in design.items_in(part) if item.role == design.role][:1]:
            known |= {name: None for name in item.row({}) if item.column(name) is not None}
    raise OptionError(f"No scored {design.role} item has a value in the column {column!r}. {suggest(column, known)}")


def design_warnings(design: Design, scorer: Scorer) -> list[str]:
    """What the caller could improve about a design of questions."""
    questions, warnings = scorer.items, []
    if not isinstance(questions, Questions):
        return []
    if scorer.protocol.crossed and design.crossing is None and not questions.scored_corpus.published:
        warnings.append(f"Role and position cannot be told apart: {design.obstacle}.")

    own = [item for item in design.items_in(design.main) if item.role == design.role]
    scores_them_all = len(own) == sum(question.role == design.role for question in questions.scorable)
    has_a_split = questions.split != ALL and questions.scored_corpus is questions.corpus
    if (units := len(set(units_of(own)))) < FEW_ITEMS and scores_them_all and has_a_split:
        warnings.append(
            f"The scored split has only {units} sentences or items of this role. folds=5 would score them all."
        )
    return warnings
