"""Two values that the results of causal studies hold: what was ablated, and what that did to a measure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from srl_interp.results.tables import Array
from srl_interp.support.values import FrozenDict


@dataclass(frozen=True, eq=False, kw_only=True)
class Removal:
    """A result's `target`. Pass it as `target=` to test it on other data, or to `si.hooks.ablate_target`.

    Attributes:
        places: Block → the numbers of the neurons, heads or features. For a subspace, layer → its directions.
        method: What replaced the activations, and `positions` where.
        values: Block → the replacements, [row, coordinate]. There is one row, or under `resample` one for each donor.
            Under `word-mean` there is one for each token id in `words`, and a last one for all other tokens.
        erasers: Layer → a subspace's centre, then the directions that it reads, then those that it writes.
        directions: Layer → the difference of means, for a subspace that was found on prompts. `hooks.steer` adds it.
        orientation: What adding that direction does, such as "makes the second name the Agent".
        model: The name, revision and fingerprint of the model in which it was selected.
        chosen_on: Short hashes of the sentences that chose it, so that no later study scores it on them.
        dictionary: The features' dictionary. It is the user's own object, and is not saved.

    Examples:
        >>> result = si.ablate("pythia-70m", data="minimal-pairs", limit=40, neurons={0: [17]})
        >>> result.target.kind, result.target.places
        ('neurons', {0: (17,)})
    """

    kind: Literal["neurons", "heads", "subspace", "features"]
    site: str
    places: Mapping[int, tuple[int, ...]]
    method: str
    positions: str
    seed: int
    model: Mapping[str, str | None]
    values: Mapping[int, Array] = field(default_factory=dict, repr=False)
    words: tuple[int, ...] = field(default=(), repr=False)
    erasers: Mapping[int, Array] = field(default_factory=dict, repr=False)
    directions: Mapping[int, Array] = field(default_factory=dict, repr=False)
    orientation: str = ""
    chosen_on: str = field(default="", repr=False)
    dictionary: Annotated[Any, Field(exclude=True)] = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in ("places", "model", "values", "erasers", "directions"):
            object.__setattr__(self, name, FrozenDict(getattr(self, name)))
        for array in (*self.values.values(), *self.erasers.values(), *self.directions.values()):
            array.flags.writeable = False

    def _content(self) -> tuple[Any, ...]:
        """All that decides what the edit does. Arrays are given as bytes, since `==` on them gives no single answer."""
        arrays = [
            {block: array.tobytes() for block, array in by_block.items()}
            for by_block in (self.values, self.erasers, self.directions)
        ]
        return self.kind, self.site, self.places, self.method, self.positions, self.seed, self.model, self.words, arrays

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Removal) and self._content() == other._content()

    def __hash__(self) -> int:
        return hash((self.kind, self.site, self.method))


@dataclass(frozen=True)
class Effect:
    """A measure before and after an ablation.

    Attributes:
        baseline: The measure in the intact model.
        ablated: The measure after the ablation.
        delta: The change, which is `ablated` less `baseline`.
        interval: The interval of `delta`.
        control_delta: The mean change under the random sets. Under the `paper` protocol, which has a set for each seed,
            it takes each set with its own seed. The table "controls" and the verdict take each set with every seed.
    """

    baseline: float
    ablated: float
    delta: float
    interval: tuple[float, float] | None
    control_delta: float | None
