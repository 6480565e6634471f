"""What the tasks share whose evidence is the model's own log-probability of one text, less that of another.

The task of preferring one sentence of a pair to the other.

The task of going on with a prompt: the model's own margin for the right answer over a foil.

From a verb's `data` and options to a task.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import islice
from typing import Any, Self, TypeVar

import numpy as np

from srl_interp.data.bundled import constructions
from srl_interp.data.catalogue import SOURCES
from srl_interp.data.corpus import Corpus, Skip, with_user_columns
from srl_interp.data.crossing import ELSEWHERE, SUBJECT, Crossing, check_functions, find_rival_roles, named_function
from srl_interp.data.loading import load_data
from srl_interp.data.splits import FEWEST_UNITS, never_seen, sample, shuffled_groups, text_key, units_of, whole_units
from srl_interp.data.stimuli.loading import load_either, load_stimuli
from srl_interp.data.stimuli.prompts import CONSTRUCTIONS, PROMPTS_PER_EVENT, Event, Events, Prompt, Prompts, cross
from srl_interp.data.stimuli.sentences import Stimuli, describe_skips
from srl_interp.data.stimuli.text import fill
from srl_interp.data.tables import column_key
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.inputs import TOO_LONG, Input
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.engine.texts import (
    UNKNOWN_REGION,
    answer_rows,
    answer_tokens,
    cut_warnings,
    frame_sentence,
    has_unknown_region,
    refuse_token_ids,
    scored_text,
    scoring_rows,
    summed_log_probs,
    unknown_warnings,
)
from srl_interp.errors import DataError, ModelError, OptionError, skip_warnings
from srl_interp.ledger import Options
from srl_interp.models.model import States
from srl_interp.probes import find_probe
from srl_interp.probes.base import Scores
from srl_interp.probes.linear import has_own_head
from srl_interp.protocol import Protocol
from srl_interp.results.wording import ACCURACY, MARGIN, PREFERENCE, bracket, signed
from srl_interp.scoring.counterfactuals import lines_up, name_parts, parts_around_names
from srl_interp.scoring.probe import QuestionTask
from srl_interp.scoring.profiles import Profiles
from srl_interp.scoring.questions import REPEATED, Samples
from srl_interp.scoring.scorer import ALL_SEEN, Among, Cell, Design, Labelled, Sides, Task, Twinned, Values, role_mask
from srl_interp.scoring.splits import Row, Splits, divide_rows
from srl_interp.stats.verdicts import MIN_ITEMS, too_few
from srl_interp.support.values import digest, generator

R = TypeVar("R", bound=Row)
PROFILE_SAMPLE = 2000
"""The most choices whose activations are kept for means and selection."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Choice:
    """A right text and a wrong one, for the model to choose between.

    Attributes:
        inputs: The rows whose signed log-probabilities add up to the preference for the right text.
        texts: The same texts with nothing masked, the right one first.
        known_by: The texts by which it is known again, in its own table or in another.
        columns: What its row in a result begins with, and `extra` what the user's table added.
    """

    item: str | None
    sentence: str
    role: str
    inputs: Sequence[Input]
    texts: Sequence[Input]
    known_by: Sequence[str]
    columns: Mapping[str, Any] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)

    def row(self, measures: Mapping[str, Any]) -> dict[str, Any]:
        """Its row in a result's table of examples."""
        about = {"item": self.item, "sentence": self.sentence, **self.columns, "role": self.role}
        return with_user_columns({**about, **measures}, self.extra)

    def column(self, name: str) -> Any:
        """Its value in a column, whose name may be spelled as loosely as in a file."""
        cells = {**self.columns, **self.extra}
        return next((value for key, value in cells.items() if column_key(key) == column_key(name)), None)


class ChoiceTask(Task[Choice]):
    """Scores choices through all the model's blocks. Nothing is fitted.

    Attributes:
        pool: The choices that are scored, and `train` those that selection may see.
        failure: What is said of a model that clearly does not prefer the right text.
    """

    shown, judged, reads = ACCURACY, PREFERENCE, "predicting"
    failure = "does not show the contrast"

    def __init__(self, runner: Runner, protocol: Protocol, *, seed: int, limit: int | None) -> None:
        if protocol.positions in ("question", "predicate"):
            raise OptionError(f"Stimuli have no {protocol.positions}. Use positions='sentence'.")
        if protocol.positions == "answer" and runner.model.causal:
            raise OptionError(
                "A decoder predicts a region from what precedes it, so editing it shows nothing. Use 'sentence'."
            )
        super().__init__(runner, Protocol.named(protocol, seeds=1, uncertainty="bootstrap"), seed=seed, limit=limit)
        self.name, self.folds = "the stimuli", 0
        self.pool: Sequence[Choice] = []
        self.train: Sequence[Choice] = []

    def deal(self, rows: Sequence[R], noun: str, options: Options, *, selects: bool) -> Splits[R]:
        """Divide the rows of its stimuli into those that select and those that are scored, and note how."""
        splits = divide_rows(rows, self.name, noun, options, selects=selects)
        self.split, self.folds = splits.split, splits.folds
        self.notes += splits.notes
        return splits

    def _training_sample(self) -> list[Choice]:
        ordered = sorted(self.train, key=lambda choice: [text.sentence for text in choice.texts])
        return sample(ordered, self.limit, "train", self.seed, per_role=3 * MIN_ITEMS)

    def _selected_on(self, on: str) -> list[Choice]:
        choices = self._training_sample() if on == "train" else self.scored("all")
        return sample(choices, PROFILE_SAMPLE, "profile", self.seed, per_role=MIN_ITEMS)

    def training(self, role: str) -> Sequence[Choice]:
        return self._selected_on(self.protocol.select_on)

    def scored(self, role: str) -> list[Choice]:
        if len(self.pool) < 2 and self.split != "all":
            raise DataError(f"{self.name} has only {len(self.pool)} of its {self.noun} to score. Add items.")
        return sample(self.pool, self.limit, "scored", self.seed, per_role=MIN_ITEMS)

    def profiled(self, on: str) -> Sequence[Input]:
        return [text for choice in self._selected_on(on) for text in choice.texts]

    def labelled(self, role: str) -> Labelled:
        sides = [
            ("the other text" if side else role) for choice in self.training(role) for side in range(len(choice.texts))
        ]
        return Labelled(sides, [None] * len(sides))

    def scorable_texts(self) -> Sequence[Input]:
        return [choice.texts[0] for choice in self.pool]

    def seen(self) -> list[str]:
        choices = self.pool if self.folds else self.training("all")
        return [text for choice in choices for text in choice.known_by]

    def leave_out(self, was_seen: Callable[[str], bool]) -> int:
        """An item goes whole, so that what is left stays counterbalanced."""
        kept = never_seen(self.pool, was_seen)
        lost, self.pool = len(self.pool) - len(kept), kept
        if not kept:
            raise DataError(ALL_SEEN.format(self.name))
        return lost

    def divide(self) -> list[Self]:
        if len(groups := shuffled_groups(self.pool, "folds", self.seed)) < self.folds:
            raise DataError(f"{self.name} has {len(groups)} items, too few for {self.folds} folds.")
        folds = [copy(self) for _ in range(self.folds)]
        for index, fold in enumerate(folds):
            held = {id(choice) for group in groups[index :: self.folds] for choice in group}
            fold.train, fold.pool = ([c for c in self.pool if (id(c) in held) == scored] for scored in (False, True))
            fold.profiles = Profiles(self.runner, fold.profiled, self.protocol)
        return folds

    def held(self, items: Sequence[Choice]) -> list[Choice]:
        return list(filter(set(self.pool).__contains__, items))

    def inputs(self, item: Choice) -> Sequence[Input]:
        return item.inputs

    def evidence(self, states: States, batch: Batch) -> Evidence:
        return {self.judged.name: summed_log_probs(self.model, states, batch, self.runner.identity["user_hooks"])[None]}

    def key(self) -> Any:
        return self.judged.name

    def measure(self, evidence: Arrays, items: Sequence[Choice]) -> Scores:
        return {**evidence, self.shown.name: 100.0 * (evidence[self.judged.name] > 1e-6)}

    def floors(self, items: Sequence[Choice]) -> dict[str, Values]:
        return {"chance": np.full(len(items), 50.0)}

    def missing_effect(self, items: Sequence[Choice], intact: Scores, among: Among) -> str | None:
        units = np.array(units_of(items))[among]
        if reason := too_few(len(set(units)), self.unit_noun):
            return reason
        values = intact[self.judged.name].mean(0)
        low, high = self.bootstrap(items).interval(values, among)
        if low > 0:
            return None
        lead = (
            f"its {self.judged.name} is {signed(values[among].mean(), 2)} {self.judged.unit} {bracket((low, high), 2)}"
        )
        if high <= 0:
            return f"the intact model {self.failure}: {lead}"
        return f"the intact model does not show the contrast clearly: {lead}, and more items would decide it"

    def weight_of_others(self, intact: Scores, among: Among, others: Among) -> float:
        """General damage shrinks every preference by a share of itself, so losses are compared as shares."""
        values = intact[self.judged.name].mean(0)
        return float(values[among].mean() / values[others].mean())

    def column(self, item: Choice, name: str) -> Any:
        return item.column(name)


def _compared(text: Input, stimuli: Stimuli) -> range:
    return range(text.gold[0], text.gold[1] + 1) if stimuli.compares == "region" else range(text.size)


def _frame(task: ChoiceTask, stimuli: Stimuli, role: str, skipped: Counter[str]) -> list[Choice]:
    """The pairs that the task's model can score. The others are counted in `skipped`, by reason."""
    model, choices, regions = task.model, [], list[tuple[Input, Any]]()
    for right, wrong in stimuli.pairs:
        texts = [text for row in (right, wrong) if (text := frame_sentence(model, row.sentence, row.region, row.item))]
        if len(texts) < 2:
            skipped[TOO_LONG] += 1
            continue
        if has_unknown_region(model, texts[0], right.region) or has_unknown_region(model, texts[1], wrong.region):
            skipped[UNKNOWN_REGION] += 1
            continue
        regions += zip(texts, (right.region, wrong.region), strict=True)
        signed = zip(texts, (1.0, -1.0), strict=True)
        inputs = [row for text, sign in signed for row in scoring_rows(model, text, _compared(text, stimuli), sign)]
        columns = {"condition": right.condition, "region": right.region_text}
        columns["id"] = digest(right.sentence, wrong.sentence, right.region or (0, len(right.sentence)), None)[:12]
        columns |= {"other_sentence": wrong.sentence, "other_condition": wrong.condition}
        about: dict[str, Any] = {"item": right.item, "sentence": right.sentence, "role": role, "extra": right.extra}
        known_by = right.sentence, wrong.sentence
        choices.append(Choice(inputs=inputs, texts=texts, known_by=known_by, columns=columns, **about))
    task.notes += unknown_warnings(model, (text for text, _ in regions))
    task.notes += cut_warnings(regions) * (stimuli.compares == "region")
    return choices


def agreement_pairs(task: ChoiceTask) -> list[Choice]:
    """A sample of `number-agreement`, a contrast that has nothing to do with roles."""
    pairs = _frame(task, load_stimuli("number-agreement"), task.others_name, Counter())
    return sample(pairs, task.limit and max(task.limit, MIN_ITEMS), "others", task.seed)


class PairTask(ChoiceTask):
    """The preference is the expected sentence's log-probability less the other's, over the region or over all."""

    noun, others_name = "pairs", "number agreement"

    def __init__(
        self, runner: Runner, protocol: Protocol, stimuli: Stimuli, role: str, options: Options, *, selects: bool
    ) -> None:
        super().__init__(runner, protocol, seed=options["seed"], limit=options["limit"])
        if not stimuli.contrast:
            raise DataError(
                f"{stimuli.name} leaves open which condition should be likelier. Pass contrast= to load_stimuli."
            )
        self.stimuli, self.name, self.role = stimuli, stimuli.name, role
        self.contrast = "{} over {}".format(*stimuli.contrast)
        self.skipped = Counter[str]()
        pairs = _frame(self, stimuli, role, self.skipped)
        if not pairs:
            raise DataError(f"{self.name} has no pair that {self.model.name} can score: {'; '.join(self.skipped)}.")
        distinct = list({tuple(text_key(text.sentence) for text in pair.texts): pair for pair in pairs}.values())
        self.skipped[REPEATED] = len(pairs) - len(distinct)
        self.notes += stimuli.notes
        self.notes += [note for reason, count in self.skipped.items() for note in skip_warnings(count, "pairs", reason)]
        splits = self.deal(distinct, "pairs", options, selects=selects)
        self.train, self.pool = splits.train, splits.scored

    @staticmethod
    def takes_role(role: str) -> bool:
        """Pairs have a contrast and no roles, so only the default passes."""
        return role == "Agent"

    def seen(self) -> list[str]:
        """An item's sentences in other conditions tell the same event, so they count as seen too."""
        seen = set(super().seen())
        items = {row.item for row in self.stimuli.rows if row.sentence in seen}
        return [row.sentence for row in self.stimuli.rows if row.item in items]

    def scored_tokens(self, text: Input) -> range:
        """The tokens of one sentence of a pair on which the two are compared."""
        return _compared(text, self.stimuli)

    @cached_property
    def _agreement(self) -> list[Choice]:
        return agreement_pairs(self)

    def others(self, role: str) -> Sequence[Choice]:
        """Pairs that differ in something other than roles. General damage shrinks their preference too."""
        return self._agreement if self.protocol.others else []

    def name_of(self, role: str) -> str:
        return self.contrast if role == self.role else role

    def subgroups(self, items: Sequence[Choice]) -> dict[str, Among]:
        voices = np.array([str(item.column("voice")).casefold() for item in items])
        return {voice: voices == voice for voice in ("active", "passive")}

    def describe(self) -> dict[str, Any]:
        about = super().describe()
        skipped = {reason: count for reason, count in self.skipped.items() if count}
        return about | {
            "data": self.stimuli.describe(),
            "skipped": skipped,
            "readout": about["readout"] | {"name": "preference"},
        }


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
            replace(row, counterfactual=twin.ids, parts=name_parts(row, twin, spans))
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


MOST_WITHOUT_VERB = 0.25
"""The share of questions that may lack a predicate before a probe that needs one refuses the corpus."""
_STIMULUS_TASKS: dict[type, Any] = {Stimuli: PairTask, Prompts: PromptTask, Events: EventTask}


def resolve_corpus(data: Any, protocol: Protocol) -> Corpus:
    """The corpus that `data` stands for. "auto" is `everyday`, but under `paper` QA-SRL with PropBank's labels."""
    if protocol.name == "paper" and isinstance(data, str) and data in ("qasrl", "auto"):
        return load_data("qasrl", labels="propbank")
    return load_data(data)


def resolve_data(data: Any, protocol: Protocol) -> Any:
    """A `Corpus`, `Stimuli`, or a subclass of `Task` that brings its own items."""
    if isinstance(data, type) and issubclass(data, Task):
        return data
    return resolve_corpus(data, protocol) if isinstance(data, str) and data in ("auto", *SOURCES) else load_either(data)


def task_kind(data: Any) -> type[Task]:
    """The class of the task that resolved data makes."""
    return QuestionTask if isinstance(data, Corpus) else _STIMULUS_TASKS.get(type(data), data)


def open_task(runner: Runner, protocol: Protocol, data: Any, role: str, options: Options, *, selects: bool) -> Task:
    """The task of any data but a corpus. `selects` says whether a target will be selected on it."""
    if isinstance(data, Stimuli):
        options.use("chat")
        return _STIMULUS_TASKS[type(data)](runner, protocol, data, role, options, selects=selects)
    return data(runner, protocol, seed=options["seed"], limit=options["limit"])


def with_own_readout(runner: Runner, protocol: Protocol) -> Protocol:
    """A fine-tuned model is scored with its own head, unless the caller asked for another readout or layer."""
    if (
        not has_own_head(runner.model)
        or protocol.changes.keys() & {"readout", "fit"}
        or isinstance(protocol.layer, int)
    ):
        return protocol
    return Protocol.named(protocol, readout="own", layer="final", seeds=1, uncertainty="bootstrap")


def _check_predicates(samples: Samples) -> None:
    """Refuse a corpus in which too few questions have a known verb, and note the verbs that were inferred."""
    for corpus, items in ((samples.corpus, samples.train), (samples.target, samples.scorable)):
        unknown = sum(not item.verb for item in items) / len(items)
        if unknown > MOST_WITHOUT_VERB:
            raise DataError(
                f"The probe needs to know which verb is asked about, and {unknown:.0%} of the questions of "
                f"{corpus.name} have no predicate that stands once in their sentence. Add a column predicate. Or pass "
                "protocol='standard' for a linear probe, which in a decoder mostly reads position."
            )
    everything = [item.example for item in (*samples.train, *samples.scorable)]
    if implied := sum(example.implied_predicate is not None for example in everything):
        samples.notes.append(f"The predicates of {implied} questions were taken from their wording.")
    if missing := sum(example.verb_span is None for example in everything):
        samples.notes.append(f"{missing} questions have no clear predicate, and were read without one.")


def open_questions(
    runner: Runner,
    protocol: Protocol,
    corpus: Corpus,
    *,
    split: str = "dev",
    score_on: Corpus | None = None,
    limit: int | None = None,
    seed: int = 42,
    folds: int | None = None,
) -> QuestionTask:
    """The task of a corpus. Under `crossed`, `constructions` joins a named one that does not mark its subjects."""
    needs_verb = find_probe(protocol.readout).traits.needs_verb
    samples = Samples(
        runner.model,
        corpus,
        split=split,
        score_on=score_on,
        limit=limit,
        seed=seed,
        folds=folds,
        imply_predicates=needs_verb,
        question=protocol.question,
    )
    if protocol.crossed:
        users = (data for data in (corpus, score_on) if data and not data.published)
        samples.notes += check_functions(example for data in users for example in data.examples)
        if corpus.published and not find_rival_roles(corpus.examples):
            samples.add_companion(load_data(constructions.NAME), split)
    if needs_verb:
        _check_predicates(samples)
    return QuestionTask(runner, samples, protocol)


def questions_from_options(
    runner: Runner, protocol: Protocol, corpus: Corpus, score_on: Corpus | None, options: Options
) -> QuestionTask:
    """The same from a verb's options, of which it counts those that it uses."""
    drawn = {name: options[name] for name in ("limit", "seed", "folds")}
    task = open_questions(runner, protocol, corpus, split=options.peek("split"), score_on=score_on, **drawn)
    options.use("layer", "refit", *["split"] * (task.split != "all"))
    return task
