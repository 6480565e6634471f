"""The target seam: something in a model that can be selected, matched with controls and removed."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from srl_interp.engine.edits import Edit
from srl_interp.errors import OptionError
from srl_interp.models.model import Model
from srl_interp.results.removal import Removal
from srl_interp.scoring.scorer import Task
from srl_interp.stats.verdicts import Pool

Places = Mapping[int, tuple[int, ...]]
"""Block → the numbers of what is removed there, such as neurons or heads."""
WIDER = 5
"""How many times as much is removed to show how strong a search was, when what it found does not matter."""


class Target(ABC):
    """Something in a model that can be removed. A new one only says what to look for, and `select` finds it.

    Attributes:
        noun: What results call it, in the plural.
        sites: The sites whose statistics it needs. They are recorded in the pass that fits the readout.
        uses: The options of a verb that bear on its edit.
    """

    noun: ClassVar[str]
    sites: ClassVar[tuple[str, ...]] = ()
    uses: ClassVar[tuple[str, ...]] = ("method", "positions")

    @property
    def kind(self) -> str:
        """What `target=` calls it."""
        return self.noun

    @property
    def lowest_layer(self) -> int:
        """The lowest layer at which the whole removal can have an effect."""
        return max(self.places(), default=0) + 1

    @property
    def compares_inputs(self) -> bool:
        """Whether its selection needs each input's mean activations at the `sites`, and not only their statistics."""
        return True

    def suited(self, model: Model) -> Model:
        """The model as it has to be run for this target."""
        return model

    @abstractmethod
    def select(self, task: Task, role: str) -> Self:
        """The target that carries the role, chosen on the task's training items. One that was given returns itself."""

    @abstractmethod
    def places(self) -> Places:
        """What is removed. It is empty before selection."""

    @abstractmethod
    def controls(self, task: Task) -> list[Self]:
        """The protocol's number of random targets that match this one, or none if there are none."""

    @classmethod
    def shared_controls(cls, tasks: Sequence[Task], targets: Sequence[Self]) -> list[list[Self]]:
        """The controls of each fold's target. The nth controls of all folds count as one set."""
        return [target.controls(task) for task, target in zip(tasks, targets, strict=True)]

    @abstractmethod
    def edit(self, task: Task, positions: str) -> Edit:
        """The edit that removes the target at these positions."""

    def warnings(self, task: Task, controls: Sequence[Self]) -> list[str]:
        """What limits the selection, or the controls' match."""
        return []

    def kind_of_controls(self, controls: Sequence[Self]) -> str | None:
        """For units, "matched" if the controls are real ones, or "redirected" if they are the target's own change."""
        return None

    def pool(self, controls: Sequence[Self]) -> Pool | None:
        """What the controls were drawn from, if that is so little that they are far from independent."""
        return None

    def tables(self, task: Task, role: str) -> dict[str, list[dict[str, Any]]]:
        """Further tables about the removal, by name."""
        return {}

    def settings(self) -> dict[str, Any]:
        """What a result's settings say of the target as it was asked for."""
        return {"target": self.kind, "select": None}

    def saved(self, task: Task) -> Removal | None:
        """The removal as a value for the result, if it has such a form."""
        return None

    def removal(self, task: Task, **parts: Any) -> Removal:
        """For `saved`: a `Removal` of these parts, with the protocol's way of removing it and the task's model."""
        model = {key: task.runner.identity[key] for key in ("name", "revision", "fingerprint")}
        how: dict[str, Any] = {"kind": self.kind, "method": task.protocol.method, "positions": task.protocol.positions}
        return Removal(places=self.places(), seed=task.seed, model=model, **how, **parts)

    def wider(self, task: Task, role: str) -> Self | None:
        """After selection: `WIDER` times as much by the same ranking, if there is more."""
        return None

    def afresh(self) -> Self:
        """The target as it was asked for, sharing nothing that a selection in another model has worked out."""
        return self

    counts_shown: ClassVar[tuple[int, ...]] = ()
    """For an interchange: the numbers of units whose shares are set side by side."""

    def in_order(self) -> list[tuple[int, int]]:
        """After selection: the (block, unit) that were chosen, best first, and then the next best."""
        return []

    def agreed(self, pairs: Sequence[tuple[int, int]]) -> Self:
        """For folds: the target that stands for these (block, unit), which most folds selected."""
        return self

    dose_unit: ClassVar[str | None] = None
    """For a dose curve: what a dose counts, if not the `noun`."""
    doses: ClassVar[tuple[int, ...]] = (1, 2, 4, 8, 16)

    def rank(self, task: Task, role: str) -> list[tuple[int, int]]:
        """For a dose curve: every (block, unit) that could be removed, the likeliest to carry the role first."""
        raise OptionError(f"These {self.noun} have no ranking, so they give no dose curve.")

    def holding(self, pairs: Sequence[tuple[int, int]]) -> Self:
        """For a dose curve: the target that removes these (block, unit)."""
        raise NotImplementedError
