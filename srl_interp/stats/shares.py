"""The share of a whole shift that a part of it is."""

from dataclasses import dataclass

import numpy as np
import scipy.stats
from jaxtyping import Bool, Float

from .bootstrap import Bootstrap, Interval

UNBOUNDED = (-np.inf, np.inf)


def fieller_interval(
    part: float, whole: float, draws: Float[np.ndarray, "2 draw"], units: int, comparisons: int = 1
) -> Interval:
    """Fieller's 95% interval for part / whole, from the bootstrap `draws` of the two over so many units.

    It holds every ratio r for which part − r × whole cannot be told from zero, so it keeps its coverage when the whole
    is weak. It has no ends if the whole itself cannot be told from zero.
    """
    critical = scipy.stats.t.isf(0.025 / comparisons, units - 1)
    ratio = part / whole
    part_draws, whole_draws = draws[:, np.isfinite(draws).all(0)]

    # The quadratic is solved for the distance from the estimate, which stays exact when the part is nearly the whole.
    errors = np.stack([part_draws - ratio * whole_draws, whole_draws]) / whole
    (rest, shared), (_, weakness) = np.cov(errors) * critical**2 * units / (units - 1)
    if weakness >= 1:
        return UNBOUNDED
    reach = np.sqrt(shared**2 + (1 - weakness) * rest)
    return float(ratio - (shared + reach) / (1 - weakness)), float(ratio - (shared - reach) / (1 - weakness))


@dataclass(frozen=True)
class Shares:
    """Each item's `whole` shift: its margin less its twin's."""

    whole: Float[np.ndarray, " item"]
    bootstrap: Bootstrap

    def of(
        self, shifts: Float[np.ndarray, " item"], among: Bool[np.ndarray, " item"] | None = None, comparisons: int = 1
    ) -> dict[str, float | None]:
        """The mean `shift`, and its `share` with an interval. Unless the whole is clearly above zero, those are None.

        An interval that is corrected for several `comparisons` can be unbounded even so.
        """
        among = np.ones(len(shifts), bool) if among is None else among
        shift = float(shifts[among].mean())
        lowest_whole, _ = self.bootstrap.interval(self.whole, among)
        if not lowest_whole > 0:
            return {"shift": shift, "share": None, "low": None, "high": None}

        whole = float(self.whole[among].mean())
        draws = self.bootstrap.means(np.stack([shifts, self.whole]), among)
        units = len(set(self.bootstrap.units[among]))
        low, high = fieller_interval(shift, whole, draws, units, comparisons)
        return {"shift": shift, "share": shift / whole, "low": low, "high": high}
