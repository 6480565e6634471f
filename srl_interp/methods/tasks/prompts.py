"""The task of going on with a prompt: the model's own margin for the right answer over a foil."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from srl_interp.data.examples import Skip
from srl_interp.data.questions.crossing import ELSEWHERE, SUBJECT, Crossing, named_function
from srl_interp.data.sampling import whole_units
from srl_interp.data.stimuli.events import CONSTRUCTIONS, cross
from srl_interp.data.stimuli.prompts import MASK, Prompt, Prompts
from srl_interp.data.stimuli.sets import describe_skips
from srl_interp.data.stimuli.text import join_parts
from srl_interp.engine.answers import answer_rows, answer_tokens
from srl_interp.engine.encoding import Input
from srl_interp.engine.runner import Runner
from srl_interp.engine.scored_sentences import frame_sentence
from srl_interp.engine.twins import lines_up, name_parts, parts_around_names
from srl_interp.options.ledger import Options
from srl_interp.options.protocols import Protocol
from srl_interp.readouts.base import Scores
from srl_interp.results.measures import MARGIN
from srl_interp.support.errors import DataError, ModelError, OptionError, skip_warnings
from srl_interp.support.hashing import digest, generator

from .base import Among, Cell, Design, Sides, Twinned, role_mask
from .choices import Choice, ChoiceTask
from .pairs import agreement_pairs

_RIVALS = {"Agent": "Theme", "Theme": "Agent"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Asked(Choice):
    """A choice between two answers, with the prompt that it came from."""

    prompt: Prompt


class PromptTask(ChoiceTask):
    """Prompts as the user wrote them. A column `function`, which has the Agent's, crosses role with function."""

    judged, noun, others_name, has_twins = MARGIN, "prompts", "number agreement", True

    def __init__(
        self, runner: Runner, protocol: Protocol, stimuli: Prompts, role: str, options: Options, *, selects: bool
    ) -> None:
        super().__init__(runner, protocol, seed=options["seed"], limit=options["limit"])
        self.stimuli, self.name, self.role, self.skips = stimuli, stimuli.name, role, list[Skip]()
        self.notes += stimuli.notes
        self._others = cache(self._unrelated)
        choices = [choice for prompts in self._sets() for choice in self._frame(prompts)]
        if not choices:
            raise DataError(f"{self.name} has nothing that {self.model.name} can score: {describe_skips(self.skips)}.")
        self.notes += skip_warnings(len(self.skips), f"rows of {self.name}", describe_skips(self.skips))
        self.deal(choices, options, selects=selects)

    @staticmethod
    def takes_role(role: str) -> bool:
        """Prompts have their own answers, so only the default passes."""
        return role == "Agent"

    def _sets(self) -> Iterator[list[Prompt]]:
        """The prompts, in sets that are scored whole or not at all."""
        return ([prompt] for prompt in self.stimuli.rows)

    def _ask(self, prompt: Prompt, weights: dict[str, float], role: str) -> Asked | str:
        if isinstance(rows := answer_rows(self.model, prompt.prompt, weights, prompt.item), str):
            return rows
        columns = {"prompt": prompt.prompt, "answer": prompt.answer, "foil": prompt.foil, "corrupted": prompt.corrupted}
        about: dict[str, Any] = {"item": prompt.item, "sentence": prompt.prompt, "role": role, "extra": prompt.extra}
        return Asked(
            inputs=rows, texts=rows[:1], columns=columns | {"id": digest(prompt.content)[:12]}, prompt=prompt, **about
        )

    def _frame(self, prompts: Sequence[Prompt]) -> list[Asked]:
        asked = [self._ask(prompt, {prompt.answer: 1.0, prompt.foil: -1.0}, self.role) for prompt in prompts]
        if reason := next((one for one in asked if isinstance(one, str)), None):
            self.skips.append(Skip(reason, *prompts[0].origin))
        return [] if reason else [one for one in asked if isinstance(one, Asked)]

    def _unrelated(self) -> Sequence[Choice]:
        return agreement_pairs(self)

    def others(self, role: str) -> Sequence[Choice]:
        return self._others() if self.protocol.others else []

    def with_twin(self, item: Any) -> Twinned | None:
        """A prompt beside its twin, if it has one that lines up with it."""
        prompt: Prompt = item.prompt
        weights = {prompt.answer: 1.0, prompt.foil: -1.0}
        twins = answer_rows(self.model, prompt.corrupted, weights, prompt.item) if prompt.corrupted else ""
        if isinstance(twins, str) or len(twins) != len(item.inputs) or not all(map(lines_up, item.inputs, twins)):
            return None
        spans = prompt.parts or parts_around_names(prompt.prompt, prompt.answer, prompt.foil)
        rows = [
            replace(row, twin=twin.ids, parts=name_parts(row, twin, spans))
            for row, twin in zip(item.inputs, twins, strict=True)
        ]
        theirs = spans and not prompt.parts and parts_around_names(prompt.corrupted or "", prompt.answer, prompt.foil)
        moved = theirs and name_parts(twins[0], rows[0], theirs) != rows[0].parts
        return None if moved else Twinned(item, rows, twins)

    def _for_interchange(self, items: Sequence[Choice]) -> Sequence[Choice]:
        return items

    def twinned(self, role: str, *, training: bool) -> list[Twinned]:
        items: Sequence[Any] = self._for_interchange(self.training(role) if training else self.scored(role))
        found = list(map(self.with_twin, items))
        reasons = ("it has no corrupted twin", "its twin's tokens do not line up with its own")
        lost = [item.prompt for item, twinned in zip(items, found, strict=True) if not twinned]
        skipped = describe_skips([Skip(reasons[bool(prompt.corrupted)], *prompt.origin) for prompt in lost])
        if len(found) - len(lost) < 2:
            raise DataError(
                f"An interchange needs prompts with a column corrupted, and in each a twin of as many tokens. "
                f"Of the {'training' if training else 'scored'} prompts of {self.name}, "
                f"these were skipped: {skipped or 'none'}."
            )
        self.notes += [f"{self.name}: {len(lost)} prompts were not exchanged: {skipped}."] * bool(lost)
        return [twinned for twinned in found if twinned]

    def function_of(self, item: Choice) -> str | None:
        """Whether the role that is studied is the subject in a prompt."""
        if item.role != self.role or (named := item.column("function")) is None:
            return None
        return SUBJECT if (named_function(named) == SUBJECT) != (self.role == "Theme") else ELSEWHERE

    def plan(self, role: str) -> Design[Choice]:
        design = super().plan(role)
        if not {SUBJECT, ELSEWHERE} <= set(map(self.function_of, design.items)):
            return replace(
                design, obstacle=f"{self.name} has no column function with the Agent as subject and elsewhere"
            )
        return replace(design, crossed=design.items, crossing=Crossing(role, _RIVALS.get(role, "Theme")))

    def cell_of(self, item: Choice, crossing: Crossing) -> Cell | None:
        return (self.role, place) if (place := self.function_of(item)) else None

    def sides(self, items: Sequence[Choice], crossing: Crossing) -> Sides:
        functions = np.array(list(map(self.function_of, items)))
        return Sides(
            functions == SUBJECT, functions == ELSEWHERE, (MARGIN.name, ~role_mask(items, self.role)), self.others_name
        )

    def scored(self, role: str) -> list[Choice]:
        """A limit cuts no item, so that what is scored stays counterbalanced."""
        return whole_units(self.pool, self.limit, "scored", self.seed)

    def selection_samples(self, role: str, size: int) -> list[Sequence[Choice]]:
        """Whole items, since a prompt's liking for a name or a place is cancelled only by its item's other prompts."""
        return [whole_units(self.training(role), size, "attribution", self.seed)]

    def confirming(self, role: str, size: int) -> Sequence[Choice]:
        return self.selection_samples(role, size)[0]

    def scorable_texts(self) -> Sequence[Input]:
        """Each prompt with its answer, as plain text."""
        model, texts = replace(self.model, chat=False), []
        for prompt in (item.prompt for item in self.pool if isinstance(item, Asked)):
            before, *after = MASK.split(prompt.prompt)
            texts.append(frame_sentence(model, join_parts([before, prompt.answer, *after])[0], None, prompt.item))
        return list(filter(None, texts))

    def missing_effect(self, items: Sequence[Choice], intact: Scores, among: Among) -> str | None:
        reason = super().missing_effect(items, intact, among)
        return reason and reason.replace("does not show the contrast", "fails the task")

    def leave_out(self, was_seen: Callable[[str], bool]) -> int:
        """An item goes whole, so that what is left stays counterbalanced."""
        items = {choice.item for choice in self.pool if was_seen(choice.sentence)} - {None}
        sentences = {choice.sentence for choice in self.pool if choice.item in items}
        return super().leave_out(lambda sentence: sentence in sentences or was_seen(sentence))

    def describe(self) -> dict[str, Any]:
        about, skipped = super().describe(), dict(Counter(skip.reason for skip in self.skips))
        return about | {
            "data": self.stimuli.describe(),
            "skipped": skipped,
            "readout": about["readout"] | {"name": "answers"},
        }


class EventTask(PromptTask):
    """The crossed prompts of some events. Targets are selected on the first construction, and scored on all."""

    others_name = "telling a name in the sentence from another"

    @staticmethod
    def takes_role(role: str) -> bool:
        return role in _RIVALS

    def _alike(self, pool: Sequence[str], ending: str) -> list[str]:
        """The names that have equally few tokens, both in the sentence and as an answer."""
        tokens = {
            name: (
                answer_tokens(self.model, f"It was{ending}", name),
                tuple(self.model.tokenizer.encode_ids([f" {name}"])[0]),
            )
            for name in pool
        }
        copies = Counter(tokens.values())
        sizes = {name: tuple(map(len, found)) for name, found in tokens.items() if copies[found] == 1}
        if not (enough := [size for size, count in Counter(sizes.values()).items() if count >= 3]):
            raise ModelError(
                f"The tokenizer of {self.model.name} does not treat three English names alike. Write prompts."
            )
        return [name for name, size in sizes.items() if size == min(enough)]

    def _sets(self) -> Iterator[list[Prompt]]:
        if self.role not in (*_RIVALS, "stimuli"):
            raise OptionError(f"Events ask for the Agent and the Theme, not for {self.role}.")
        alike, ending = cache(self._alike), "" if self.model.causal else " [MASK]."
        for event in self.stimuli.rows:
            names = generator("names", event.content).permutation(alike(event.name_pool, ending))[:3].tolist()
            yield list(cross(event, names, ending))

    def _unrelated(self) -> Sequence[Choice]:
        """Whether a name was mentioned at all. It is read from the prompts' own passes."""
        prompts = [item.prompt for item in self._for_interchange(self.scored(self.role)) if isinstance(item, Asked)]
        asked = (
            self._ask(
                replace(p, answer=f"{p.answer} or {p.foil}", foil=p.absent or ""),
                {p.answer: 0.5, p.foil: 0.5, p.absent or "": -1.0},
                self.others_name,
            )
            for p in prompts
        )
        return [one for one in asked if isinstance(one, Asked)]

    def _for_interchange(self, items: Sequence[Choice]) -> Sequence[Choice]:
        """One order of the names is enough, since a twin has the same names in the same places."""
        return [item for item in items if item.extra["names"] == "as drawn"]

    def _selected_on(self, on: str) -> list[Choice]:
        first = [
            item
            for item in (self.train if on == "train" else self.scored("all"))
            if item.extra["construction"] == next(iter(CONSTRUCTIONS))
        ]
        return whole_units(sorted(first, key=lambda item: item.sentence), self.limit, "train", self.seed)

    def cell_of(self, item: Choice, crossing: Crossing) -> Cell | None:
        """The role that the cue asks for, and its function."""
        as_subject = (item.extra["function"] == SUBJECT) == (item.extra["cue"] == "Agent")
        return (item.extra["cue"], SUBJECT if as_subject else ELSEWHERE) if item.role == self.role else None
