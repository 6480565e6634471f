"""The task of going on with a prompt: the model's own margin for the right answer over a foil."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import Any

import numpy as np

from srl_interp.data.examples import Skip
from srl_interp.data.identity import never_seen
from srl_interp.data.questions.crossing import ELSEWHERE, SUBJECT, Crossing, named_function
from srl_interp.data.sampling import FEWEST_UNITS, shuffled_groups, whole_units
from srl_interp.data.stimuli.blanks import fill
from srl_interp.data.stimuli.events import CONSTRUCTIONS, PROMPTS_PER_EVENT, Event, cross
from srl_interp.data.stimuli.prompts import Prompt, Prompts
from srl_interp.data.stimuli.sets import describe_skips
from srl_interp.engine.answers import answer_rows, answer_tokens, scored_text
from srl_interp.engine.encoding import Input
from srl_interp.engine.runner import Runner
from srl_interp.engine.scored_sentences import frame_sentence
from srl_interp.engine.token_ids import refuse_token_ids
from srl_interp.engine.twins import lines_up, name_parts, parts_around_names
from srl_interp.options.ledger import Options
from srl_interp.options.protocols import Protocol
from srl_interp.results.measures import MARGIN
from srl_interp.stats.sample_size import MIN_ITEMS
from srl_interp.support.errors import DataError, ModelError, OptionError, skip_warnings
from srl_interp.support.hashing import digest, generator

from .base import ALL_SEEN, Cell, Design, Sides, Twinned, role_mask
from .choices import Choice, ChoiceTask
from .pairs import agreement_pairs

_RIVALS = {"Agent": "Theme", "Theme": "Agent"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Asked(Choice):
    """A choice between two answers, with the prompt that it came from."""

    prompt: Prompt


class PromptTask(ChoiceTask):
    """Prompts as the user wrote them. A column `function`, which has the Agent's, crosses role with function.

    Attributes:
        row_noun: What the rows of its stimuli are, and `prompts_per_row` how many prompts each gives.
    """

    judged, noun, others_name, has_twins = MARGIN, "prompts", "number agreement", True
    failure = "fails the task"
    row_noun = "prompts"
    prompts_per_row = 1

    def __init__(
        self, runner: Runner, protocol: Protocol, stimuli: Prompts, role: str, options: Options, *, selects: bool
    ) -> None:
        super().__init__(runner, protocol, seed=options["seed"], limit=options["limit"])
        self.stimuli, self.name, self.role, self.skips = stimuli, stimuli.name, role, list[Skip]()
        self.notes += stimuli.notes
        self._others = cache(self._unrelated)
        self._framed: dict[int, list[Asked]] = {}
        self._check()
        splits = self.deal(stimuli.rows, self.row_noun, options, selects=selects)
        self._scored_rows = splits.scored
        self.pool = self._draw(splits.scored, self.limit, "scored")
        self.train = self._draw(splits.train, self.limit and self._training_size(self.limit), "train")

    def _check(self) -> None:
        """Raise an error if these stimuli cannot mean what the model would be asked."""
        refuse_token_ids(self.model, self.stimuli)

    def _training_size(self, limit: int) -> int:
        """How many prompts selection draws its sample from, under a limit."""
        return max(limit, 3 * MIN_ITEMS)

    def _draw(self, rows: Sequence[Any], size: int | None, purpose: str) -> list[Asked]:
        """About `size` prompts of these rows, by whole items and in the rows' order. No other row is tokenised."""
        drawn: dict[int, list[Asked]] = {}
        prompts = units = 0
        for group in shuffled_groups(rows, purpose, self.seed):
            if size is not None and not self.folds and prompts >= size and units >= FEWEST_UNITS:
                break
            framed = {id(row): self._frame(row) for row in group}
            drawn |= framed
            prompts += sum(map(len, framed.values()))
            units += any(framed.values())
        if not prompts:
            raise DataError(f"{self.name} has nothing that {self.model.name} can score: {describe_skips(self.skips)}.")
        return [asked for row in rows for asked in drawn.get(id(row), ())]

    @staticmethod
    def takes_role(role: str) -> bool:
        """Prompts have their own answers, so only the default passes."""
        return role == "Agent"

    def _prompts_of(self, row: Any) -> Iterable[Prompt] | str:
        """A row's prompts, which are scored all or not at all; or why it has none."""
        return [row]

    def _ask(self, prompt: Prompt, weights: dict[str, float], role: str) -> Asked | str:
        if isinstance(rows := answer_rows(self.model, prompt.prompt, weights, prompt.item), str):
            return rows
        first, *_, last = weights
        columns = {
            "prompt": prompt.prompt,
            "answer": prompt.answer,
            "foil": prompt.foil,
            "corrupted": prompt.corrupted,
            "scored_text": scored_text(self.model, prompt.prompt, first),
            "scored_foil": scored_text(self.model, prompt.prompt, last),
            "id": digest(prompt.content)[:12],
        }
        return Asked(
            item=prompt.item,
            sentence=prompt.prompt,
            role=role,
            inputs=rows,
            texts=rows[:1],
            known_by=prompt.known_by,
            columns=columns,
            extra=prompt.extra,
            prompt=prompt,
        )

    def _ask_all(self, row: Any) -> list[Asked] | str:
        """A row's prompts as the model reads them, or why the first that fails cannot be scored."""
        prompts = self._prompts_of(row)
        if isinstance(prompts, str):
            return prompts
        found = []
        for prompt in prompts:
            asked = self._ask(prompt, {prompt.answer: 1.0, prompt.foil: -1.0}, self.role)
            if isinstance(asked, str):
                return asked
            found.append(asked)
        return found

    def _frame(self, row: Any) -> list[Asked]:
        """The same, worked out once for each row. One that cannot be scored is counted, and has no prompts."""
        if id(row) not in self._framed:
            asked = self._ask_all(row)
            if isinstance(asked, str):
                self.skips.append(Skip(asked, *row.origin))
                asked = []
            self._framed[id(row)] = asked
        return self._framed[id(row)]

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
        if not self.folds:
            return list(self.pool)  # it was drawn under the limit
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
            texts.append(frame_sentence(model, "".join(fill(prompt.prompt, prompt.answer)), None, prompt.item))
        return list(filter(None, texts))

    def leave_out(self, was_seen: Callable[[str], bool]) -> int:
        """The sample is drawn again from the rows that were not seen, so that a limit is still reached."""
        rows = never_seen(self._scored_rows, was_seen)
        if not rows:
            raise DataError(ALL_SEEN.format(self.name))
        lost = (len(self._scored_rows) - len(rows)) * self.prompts_per_row
        self._scored_rows = rows
        self.pool = self._draw(rows, self.limit, "scored")
        return lost + super().leave_out(was_seen)  # an event's own prompts may have been seen as plain prompts

    def warnings(self) -> list[str]:
        skipped = skip_warnings(len(self.skips), f"rows of {self.name}", describe_skips(self.skips))
        return [*super().warnings(), *skipped]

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
    row_noun = unit_noun = "events"
    prompts_per_row = PROMPTS_PER_EVENT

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

    def _check(self) -> None:
        if self.role not in (*_RIVALS, "stimuli"):
            raise OptionError(f"Events ask for the Agent and the Theme, not for {self.role}.")

    def _training_size(self, limit: int) -> int:
        """Selection sees only one construction of each event."""
        return limit * len(CONSTRUCTIONS)

    @cached_property
    def _names_alike(self) -> Callable[[Sequence[str], str], list[str]]:
        return cache(self._alike)

    def _prompts_of(self, row: Event) -> Iterable[Prompt] | str:
        ending = "" if self.model.causal else " [MASK]."
        drawn = generator("names", row.content).permutation(self._names_alike(row.name_pool, ending)).tolist()
        names = list(islice((name for name in drawn if not row.mentions(name)), 3))
        if len(names) < 3:
            return "its cues mention so many names that too few are left for its participants"
        return cross(row, names, ending)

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
