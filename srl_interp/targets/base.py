"""The target seam, and the comparison of any target with its controls."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from srl_interp.engine.edits import Edit
from srl_interp.engine.encoding import Encoded
from srl_interp.methods.contrast import Contrast
from srl_interp.methods.experiment import Experiment
from srl_interp.models.model import Model
from srl_interp.results.removal import Removal
from srl_interp.stats.verdicts import Pool
from srl_interp.support.errors import OptionError

Places = Mapping[int, tuple[int, ...]]
"""Block → the numbers of what is removed there, such as neurons or heads."""


class Target(ABC):
    """Something in a model that can be removed. A new one only says what to look for, and `select` finds it.

    Attributes:
        noun: What results call it, in the plural.
    """

    noun: ClassVar[str]

    @property
    def kind(self) -> str:
        """What `target=` calls it."""
        return self.noun

    @property
    def lowest_layer(self) -> int:
        """The lowest layer at which the whole removal can have an effect."""
        return max(self.places(), default=0) + 1

    def suited(self, model: Model) -> Model:
        """The model as it has to be run for this target."""
        return model

    def prepare(self, experiment: Experiment) -> None:  # noqa: B027
        """Record what selection and the edit will need, during the pass that fits the readout."""

    @abstractmethod
    def select(self, experiment: Experiment, role: str) -> Self:
        """The target that carries the role, chosen on the protocol's split. One that was given returns itself."""

    @abstractmethod
    def places(self) -> Places:
        """What is removed. It is empty before selection."""

    @abstractmethod
    def controls(self, experiment: Experiment) -> list[Self]:
        """The protocol's number of random targets that match this one, or none if there are none."""

    @classmethod
    def shared_controls(cls, experiments: Sequence[Experiment], targets: Sequence[Self]) -> list[list[Self]]:
        """The controls of each fold's target. The nth controls of all folds count as one set."""
        return [target.controls(experiment) for experiment, target in zip(experiments, targets, strict=True)]

    @abstractmethod
    def edit(self, experiment: Experiment, positions: str) -> Edit:
        """The edit that removes the target at these positions."""

    def warnings(self, experiment: Experiment, controls: Sequence[Self]) -> list[str]:
        """What limits the selection, or the controls' match."""
        return []

    def pool(self, controls: Sequence[Self]) -> Pool | None:
        """What the controls were drawn from, if that is so little that they are far from independent."""
        return None

    def tables(self, experiment: Experiment, role: str) -> dict[str, list[dict[str, Any]]]:
        """Further tables about the removal, by name."""
        return {}

    def saved(self, experiment: Experiment) -> Removal | None:
        """The removal as a value for the result, if it has such a form."""
        return None

    def rank(self, experiment: Experiment, role: str) -> list[tuple[int, int]]:
        """For a dose curve: every (block, unit) that could be removed, the likeliest to carry the role first."""
        raise OptionError(f"These {self.noun} have no ranking, so they give no dose curve.")

    def holding(self, pairs: Sequence[tuple[int, int]]) -> Self:
        """For a dose curve: the target that removes these (block, unit)."""
        raise NotImplementedError


def edits_of(experiment: Experiment, targets: Sequence[Target]) -> list[Edit]:
    """Each target's edit, at the protocol's positions."""
    return [target.edit(experiment, experiment.protocol.positions) for target in targets]


def contrast_target(
    experiment: Experiment,
    items: Sequence[Encoded],
    target: Target,
    controls: Sequence[Target],
    label: str,
    comparisons: int = 1,
) -> Contrast:
    """Score the examples intact, without the target, and without each of its controls."""
    baseline, ablated, *rest = experiment.score(items, [None, *edits_of(experiment, [target, *controls])], label)
    bootstrap = experiment.samples.bootstrap(items)
    return Contrast(
        items,
        baseline,
        ablated,
        rest,
        experiment.readout,
        experiment.protocol,
        bootstrap,
        comparisons,
        target.pool(controls),
    )
