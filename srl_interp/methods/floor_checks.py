"""Whether a readout does better than rules that use no model."""

from collections.abc import Sequence

from .contrast import Contrast
from .groups import SMALL_CELL, role_mask
from .samples import Samples


def check_floors(samples: Samples, contrast: Contrast, role: str) -> tuple[dict[str, float], list[str]]:
    """The floors on a role's questions, and warnings if the readout does not clear the highest or rests on few."""
    items, shown = [item for item in contrast.items if item.example.role == role], contrast.readout.shown
    scores = contrast.baseline[shown.name].mean(0)[role_mask(contrast.items, role)]
    floors, warnings = contrast.readout.floors(samples.train, items), []
    if floors:
        highest = max(floors, key=lambda name: floors[name].mean())
        low, high = samples.bootstrap(items).interval(scores - floors[highest])
        if not low > 0:
            warnings.append(
                f"The {role} readout ({scores.mean():.1f} {shown.label}) does not beat the no-model floor '{highest}' "
                f"({floors[highest].mean():.1f} {shown.label}; difference {low:+.1f} to {high:+.1f}). "
                "It may be reading position, not the role."
            )
    if len(items) < SMALL_CELL:
        warnings.append(f"Only {len(items)} {role} questions were scored: too few to publish.")
    return {name: float(values.mean()) for name, values in floors.items()}, warnings


def floor_warnings(samples: Samples, contrast: Contrast, roles: Sequence[str]) -> list[str]:
    """The warnings of `check_floors` for each of these roles."""
    return [warning for role in roles for warning in check_floors(samples, contrast, role)[1]]
