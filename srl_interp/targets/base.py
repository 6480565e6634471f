"""A target: something in a model that can be selected, matched with controls, and ablated or patched."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from srl_interp.engine.edits import Edit
from srl_interp.errors import OptionError
from srl_interp.results.base import Removal
from srl_interp.scoring.scorer import Scorer

Places = Mapping[int, tuple[int, ...]]
"""Block → the numbers of what is edited there, such as neurons or heads."""
Unit = tuple[int, int]
"""A block, and the number of one thing in it."""


class Target(ABC):
    """Something in a model that can be edited. A new one says what to look for, and `select` finds it.

    A subclass needs `noun` and the four abstract methods. `ranked` and `holding` add dose curves, and `saved` adds
    `result.target` and `patch`. A new kind of saved target also needs a branch in `_from_saved` of `study.py`.

    Attributes:
        noun: What results call it, in the plural.
        sites: The sites whose profiles it needs. They are recorded in the pass that fits the probe.
        pools_inputs: Whether its selection needs each input's mean activations at those sites.
        doses: The default sizes of a dose curve, and `dose_noun` what they count if that is not the `noun`.
        counts_shown: For `patch`, the numbers of units whose shares are set side by side.
        ranking: Every unit that could be chosen, the best first, once it has been ranked.
    """

    noun: ClassVar[str]
    sites: ClassVar[tuple[str, ...]] = ()
    doses: ClassVar[tuple[int, ...]] = ()
    dose_noun: ClassVar[str | None] = None
    counts_shown: ClassVar[tuple[int, ...]] = ()
    pools_inputs: bool = True
    ranking: Sequence[Unit] = ()

    @abstractmethod
    def places(self) -> Places:
        """What is edited. It is empty before selection. A block without numbers is edited as a whole."""

    @abstractmethod
    def select(self, scorer: Scorer, role: str) -> Self:
        """The target that carries the role, chosen on training items. One that was given returns itself."""

    @abstractmethod
    def controls(self, scorer: Scorer) -> list[Self]:
        """Up to the protocol's number of random targets that match this one and share no part. A verdict needs two."""

    @abstractmethod
    def edit(self, scorer: Scorer, positions: str) -> Edit:
        """The edit that ablates the target at these positions, with any means taken from the scorer."""

    def lowest_layer(self) -> int:
        """The lowest layer at which the whole edit can have an effect."""
        return max(self.places(), default=0) + 1

    def ranked(self, scorer: Scorer, role: str) -> Self:
        """The target with its `ranking` filled in."""
        raise OptionError(f"These {self.noun} have no ranking, so they give no dose curve.")

    def holding(self, units: Sequence[Unit]) -> Self:
        """The target that edits these units of its ranking."""
        return self

    def saved(self, scorer: Scorer) -> Removal | None:
        """The edit as a value for the result, if it has such a form."""
        return None

    def warnings(self, scorer: Scorer, controls: Sequence[Self]) -> list[str]:
        """What limits the selection, or the controls' match."""
        return []

    def tables(self, scorer: Scorer, role: str) -> dict[str, list[dict[str, Any]]]:
        """Further tables for the result, by name."""
        return {}


def model_of(scorer: Scorer) -> dict[str, str | None]:
    """What a saved target records of the model in which it was selected."""
    return {key: scorer.runner.identity[key] for key in ("name", "revision", "fingerprint")}
