"""What the tasks share whose evidence is the model's own log-probability of one text, less that of another."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from srl_interp.data.examples import with_user_columns
from srl_interp.data.files.tables import column_key
from srl_interp.data.identity import never_seen, units_of
from srl_interp.data.sampling import sample, shuffled_groups
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.encoding import Input
from srl_interp.engine.predictions import summed_log_probs
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.methods.sites.profiles import Profiles
from srl_interp.models.model import States
from srl_interp.options.ledger import Options
from srl_interp.options.protocols import Protocol
from srl_interp.readouts.base import Scores
from srl_interp.results.measures import ACCURACY, PREFERENCE
from srl_interp.results.wording import bracket, signed
from srl_interp.stats.sample_size import MIN_ITEMS, too_few
from srl_interp.support.errors import DataError, OptionError

from .base import ALL_SEEN, Among, Labelled, Task, Values
from .splits import Row, Splits, divide_rows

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
