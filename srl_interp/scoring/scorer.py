"""The task seam: a set of items, the model's inputs for each, and how their evidence adds up to its measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Generic, Self, cast
from typing import Protocol as Shape

import numpy as np
from jaxtyping import Bool, Float
from typing_extensions import TypeVar

from srl_interp.data.crossing import Crossing
from srl_interp.data.splits import Sampled, sample, texts_of, units_of
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.edits import Edit
from srl_interp.engine.inputs import Input
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.errors import OptionError, check_count
from srl_interp.models.loading import untrained_model
from srl_interp.models.model import States
from srl_interp.probes.base import Scores
from srl_interp.protocol import Protocol
from srl_interp.results.wording import Measure
from srl_interp.scoring.edits import TWIN, Intervention
from srl_interp.scoring.profiles import Profiles
from srl_interp.stats.bootstrap import Bootstrap

ALL_SEEN = "Every scored item of {} helped to choose this target, so none is held out. Score it on other data."
Among = Bool[np.ndarray, " item"]
Values = Float[np.ndarray, " item"]
Cell = tuple[str, str]
"""A role and a grammatical function."""


class Item(Sampled, Shape):
    """One thing that is scored. Those of one `item`, or else of one `sentence`, are resampled together."""

    def row(self, measures: Mapping[str, Any]) -> dict[str, Any]:
        """Its row in a result's table of examples."""


T = TypeVar("T", bound=Item, default=Any)


def role_mask(items: Sequence[Sampled], role: str) -> Among:
    """The items of a role. Every item has the role "all"."""
    return np.array([role in (item.role, "all") for item in items])


def join_seeds(parts: Sequence[Scores]) -> Scores:
    """Scores of the same items, as those of one readout with all their seeds."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class Design(Generic[T]):
    """The items on which a role is tested.

    Attributes:
        items: The role's, and then those by which specificity is judged.
        crossed: Those that cross role with grammatical function. They may come from a second corpus.
        crossing: The role and its rival, if role and function can be told apart.
        obstacle: Otherwise, why they cannot.
        by_group: Whether groups of the items get verdicts of their own, so that each control has to see them all.
    """

    role: str
    items: Sequence[T]
    crossed: Sequence[T] = ()
    crossing: Crossing | None = None
    obstacle: str = "this task has no cells of role × function"
    by_group: bool = False

    @property
    def everything(self) -> list[T]:
        """All the items, each once."""
        return list({id(item): item for item in (*self.items, *self.crossed)}.values())


@dataclass(frozen=True, eq=False)
class Twinned:
    """An item for an interchange.

    Attributes:
        source: The item as its task has it.
        inputs: Its inputs, each with its twin's tokens and its parts.
        twins: The twin's inputs, whose margin is that of the item's own answer.
    """

    source: Any
    inputs: Sequence[Input]
    twins: Sequence[Input]

    @property
    def item(self) -> str | None:
        return cast("str | None", self.source.item)

    @property
    def sentence(self) -> str:
        return str(self.source.sentence)

    @property
    def known_by(self) -> Sequence[str]:
        return texts_of(self.source)

    @property
    def role(self) -> str:
        return str(self.source.role)

    def row(self, measures: Mapping[str, Any]) -> dict[str, Any]:
        """Its row in a result's table of examples."""
        return dict(self.source.row(measures))


@dataclass(frozen=True)
class Sides:
    """Which items give the role score and the position score.

    Attributes:
        subject: The items whose margin counts with the role as subject, and `elsewhere` with it elsewhere.
        unrelated: The measure and the items of a contrast that has nothing to do with the two roles.
        unrelated_name: What results call that contrast.
    """

    subject: Among
    elsewhere: Among
    unrelated: tuple[str, Among]
    unrelated_name: str


@dataclass(frozen=True)
class Labelled:
    """What the inputs behind a profile stand for, for the selections that compare activations.

    Attributes:
        roles: Each input's role, or whatever else it is told from the others by.
        cells: The inputs of each of the four cells, the role's own first, if they cross it with function.
    """

    roles: Sequence[str]
    functions: Sequence[str | None]
    cells: Mapping[Cell, Among] = field(default_factory=dict)

    def mask(self, role: str) -> Among:
        """The inputs of a role."""
        return np.array(self.roles) == role


class Task(ABC, Generic[T]):
    """What a study measures in one model. It selects a target on one task, and scores it on that or on another.

    Nothing costly happens until a step is called: `choose_layer`, `fit`, and then `score`.

    Attributes:
        shown: The measure that is easiest to read. Floors are in it.
        judged: The measure that verdicts rest on. `evidence` must give it, with its gradient.
        also: Names of further scores, which the table of seeds reports.
        reads: The positions whose states `evidence` uses. The others may not be computed.
        noun: What messages call its items, and `unit_noun` the units that an interval resamples.
        others_name: What results call the items by which specificity is judged.
        has_twins: Whether its items come with twins of their own, so that a subspace is a difference of means.
        has_probe: Whether its evidence is a probe's, and not the model's own answer.
        layer: The layer read.
    """

    shown: Measure
    judged: Measure
    also: tuple[str, ...] = ()
    unit_noun = "items"
    has_twins = False
    has_probe = False
    reads, noun, others_name, split = "all", "items", "other items", "dev"

    def __init__(self, runner: Runner, protocol: Protocol, *, seed: int, limit: int | None) -> None:
        self.runner, self.model, self.protocol, self.layer = runner, runner.model, protocol, runner.model.n_layers
        self.seed, self.limit = check_count("seed", seed, 0), None if limit is None else check_count("limit", limit)
        self.profiles = Profiles(runner, self.profiled, protocol)
        self.notes: list[str] = []

    @abstractmethod
    def training(self, role: str) -> Sequence[T]:
        """The role's items that selection may see."""

    @abstractmethod
    def scored(self, role: str) -> Sequence[T]:
        """The role's items that are scored."""

    @abstractmethod
    def inputs(self, item: T) -> Sequence[Input]:
        """The model's inputs whose evidence adds up to an item's."""

    @abstractmethod
    def evidence(self, states: States, batch: Batch) -> Evidence:
        """Values of shape [seed, input] from the states at the layer read, computed on the model's device."""

    @staticmethod
    def default_selection(protocol: Protocol) -> str:
        """How a target is selected unless the caller says."""
        return "attribution"

    @staticmethod
    def takes_role(role: str) -> bool:
        """Whether a study of this role is one that it can make."""
        return True

    # The steps that cost time.

    def choose_layer(self, lowest: int = 1) -> None:
        """Set `layer`, at or above the lowest at which the target can have an effect. By default it is the last."""
        if lowest > self.layer:
            raise OptionError(f"The target lies at or above the last layer, {self.layer}, so it can have no effect.")

    def fit(self, sites: Sequence[str] = (), *, pooled: bool = True) -> None:
        """Fit whatever the evidence needs, and record the statistics of these sites below the layer read."""
        for site in sites:
            self.profiles.of(site, self.profiles.split_for(site), range(self.layer), pooled=pooled)

    def score(self, items: Sequence[T], edits: Sequence[Edit | None], label: str = "Scoring") -> list[Scores]:
        """Each item's measures under each edit; None is the unedited model."""
        inputs = [self.inputs(item) for item in items]
        rows, starts = [row for of_item in inputs for row in of_item], np.cumsum([0, *map(len, inputs)])[:-1]
        found = self.runner.run(rows, self.layer, edits, self.evidence, label, self.key(), self.reads)
        # Measure all edits in one call, by passing each as if it were another seed.
        summed = {name: np.add.reduceat(values, starts, -1) for name, values in join_seeds(found).items()}
        parts = {name: np.split(values, len(edits)) for name, values in self.measure(summed, items).items()}
        return [{name: by_edit[index] for name, by_edit in parts.items()} for index in range(len(edits))]

    def untrained(self) -> Self:
        """The same task in an untrained model of the same architecture, not yet fitted."""
        twin = copy(self)
        twin.runner = Runner(untrained_model(self.model, self.seed), self.runner.cache)
        twin.model, twin.notes = twin.runner.model, []
        twin.profiles = Profiles(twin.runner, twin.profiled, self.protocol)
        return twin

    def twin_scores(self, items: Sequence[T]) -> Values | None:
        """Each item's shown measure in an untrained model, if the task needs that check."""
        return None

    def refitted_scores(self, items: Sequence[T], edit: Edit) -> Scores:
        """The scores when whatever is fitted is fitted again under the edit."""
        raise OptionError("refit= fits a readout again, and this task has none.")

    # What the evidence means.

    def key(self) -> Any:
        """JSON that differs whenever the evidence would. With None, it is never cached."""
        return None

    def measure(self, evidence: Arrays, items: Sequence[T]) -> Scores:
        """Both measures for each item, from its evidence. By default that holds them already."""
        return evidence

    def floors(self, items: Sequence[T]) -> dict[str, Values]:
        """What each rule that uses no model scores on each item, in the shown measure."""
        return {}

    def missing_effect(self, items: Sequence[T], intact: Scores, among: Among) -> str | None:
        """Why these items leave nothing to remove, if the intact model fails them."""
        return None

    def weight_of_others(self, intact: Scores, among: Among, others: Among) -> float:
        """What a loss on the other items is multiplied by, before it is set against the loss on the role's."""
        return 1.0

    def name_of(self, role: str) -> str:
        """What a result calls the role's items."""
        return role

    # Which items there are.

    def others(self, role: str) -> Sequence[T]:
        """The items that tell harm to the role from general harm."""
        return []

    def plan(self, role: str) -> Design[T]:
        """The items on which to test a role."""
        return Design(role, [*self.scored(role), *self.others(role)])

    def selection_samples(self, role: str, size: int) -> list[Sequence[T]]:
        """About `size` training items, in groups. A unit counts with the least of its effects on the groups."""
        return [sample(self.training(role), size, "attribution", self.seed)]

    def spared(self, role: str, size: int) -> Sequence[T]:
        """About `size` training items of other roles, which a selected unit should not harm."""
        return []

    def rival_of(self, role: str) -> str | None:
        """The role from which this one is told by a single decision, so that harm to one is harm to both."""
        return None

    def margin_groups(self, items: Sequence[T], among: Among) -> list[Among] | None:
        """Those of some items that have a margin over their rival, by function. None if no verdict can rest on it."""
        return None

    def with_margin(self, items: Sequence[T]) -> Among:
        """The items whose verb has another phrase, over which their answer has a margin."""
        return np.zeros(len(items), bool)

    def confirming(self, role: str, size: int) -> Sequence[T]:
        """About `size` training items, on which the best units are really removed."""
        return sample(self.training(role), size, "attribution", self.seed)

    def twinned(self, role: str, *, training: bool) -> list[Twinned]:
        """For an interchange: the role's training or scored items that have a twin."""
        raise OptionError(
            f"This exchanges activations with a twin, and these {self.noun} have none. Use prompts or events."
        )

    def selection_measure(self, role: str) -> str:
        """The name of the evidence that selection by effect goes by."""
        return self.judged.name

    def roles_to_score(self, role: str) -> tuple[Sequence[str], Sequence[T]]:
        """For a matrix: the roles that can be scored, and their items."""
        items = self.plan(role).items
        return list(dict.fromkeys(item.role for item in items)), items

    def roles_to_select(self, role: str, named: Sequence[str]) -> Sequence[str]:
        """For a matrix: the roles for which a target can be selected."""
        if named:
            raise OptionError("roles= does not apply to data that has no roles. Leave it out.")
        return [role]

    def profiled(self, on: str) -> Sequence[Input]:
        """The inputs whose activations give means and variances."""
        return [row for item in self.training("all") for row in self.inputs(item)]

    def labelled(self, role: str) -> Labelled:
        """What the inputs that selection profiles stand for. By default, all stand for the role."""
        count = len(self.profiles.inputs(self.protocol.select_on))
        return Labelled([role] * count, [None] * count)

    def scorable_texts(self) -> Sequence[Input]:
        """The inputs on whose sentences the language-model loss is measured."""
        return [self.inputs(item)[0] for item in self.scored("all")]

    def seen(self) -> list[str]:
        """The sentences that a selection on this task may have seen."""
        return [text for item in self.training("all") for text in texts_of(item)]

    def leave_out(self, was_seen: Callable[[str], bool]) -> int:
        """Stop scoring the sentences that chose the target, and count the items that are lost."""
        if any(was_seen(item.sentence) for item in self.scored("all")):
            raise OptionError("This task scores items that chose the target, so they are not held out.")
        return 0

    def divide(self) -> list[Self]:
        """A task for each fold, which scores its items and selects on the others'."""
        raise NotImplementedError

    def held(self, items: Sequence[T]) -> list[T]:
        """For folds: those of these items that are the task's own to score."""
        raise NotImplementedError

    def can_score(self, item: T) -> bool:
        """For folds: whether it has been fitted for such an item."""
        return True

    def bootstrap(self, items: Sequence[Sampled]) -> Bootstrap:
        """A bootstrap over these items."""
        return Bootstrap(units_of(items), self.seed, by_name=True)

    def way_of_editing(self, positions: str | None = None) -> tuple[str, str]:
        """What replaces a target's activations, and where. By default the protocol says."""
        return self.protocol.method, positions or self.protocol.positions

    def intervention(
        self, coordinates: Mapping[int, Sequence[int] | None], site: str = "neurons", positions: str | None = None
    ) -> Intervention:
        """The edit that replaces these coordinates of a site."""
        method, positions = self.way_of_editing(positions)
        profiles = {} if method in ("zero", TWIN) else self.profiles.of(site, "train", list(coordinates))
        in_place = not self.runner.identity["user_hooks"]
        return Intervention(site, coordinates, method, positions, profiles, self.seed, in_place)

    # What a result says of it.

    def column(self, item: T, name: str) -> Any:
        """An item's value in a column of its data, or None."""
        return item.row({}).get(name)

    def corpus_name(self, item: T) -> str:
        """The name of the data that an item comes from."""
        return str(self.describe()["data"]["name"])

    def cell_of(self, item: T, crossing: Crossing) -> Cell | None:
        """The cell of role × function that an item is in."""
        return None

    def sides(self, items: Sequence[T], crossing: Crossing) -> Sides | str:
        """Which of some crossed items have a margin, or why none has."""
        return "this task gives no margin over a rival"

    def subgroups(self, items: Sequence[T]) -> dict[str, Among]:
        """Parts of the items that expose a known confound."""
        return {}

    def example_columns(self, items: Sequence[T], intact: Scores, ablated: Scores) -> dict[str, list[Any]]:
        """Further columns for the table of examples."""
        return {}

    def doubts(self, role: str, items: Sequence[T], intact: Scores, baselines: Mapping[str, Values]) -> list[str]:
        """Warnings about how the intact model does on the role's items, beside its highest floor and its twin."""
        reason = self.missing_effect(items, intact, role_mask(items, role))
        return [f"There is no verdict for {self.name_of(role)}: {reason}."] if reason else []

    def advice(self, design: Design[T]) -> list[str]:
        """Warnings about an ablation's design, which the caller could improve."""
        return []

    def warnings(self) -> list[str]:
        """Doubts about the data, and what was skipped."""
        return list(self.notes)

    def describe(self) -> dict[str, Any]:
        """What a result's settings say of the data and the measures."""
        measures = {"name": type(self).__name__, "shown": vars(self.shown), "judged": vars(self.judged)}
        drawn: dict[str, Any] = {"split": self.split, "limit": self.limit, "seed": self.seed, "skipped": {}}
        return {"data": {"name": type(self).__name__}, "score_on": None, **drawn, "readout": measures}
