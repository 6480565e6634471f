"""The effect in the four cells of role × function, and what it says of role and position."""

from typing import Any, Literal

import numpy as np

from srl_interp.data.crossing import Crossing
from srl_interp.stats.verdicts import judge_reading

from .baselines import Baselines
from .contrast import Contrast

Reading = Literal["role", "position", "inconclusive"]


def judge_cells(
    contrast: Contrast, baselines: Baselines, crossing: Crossing
) -> tuple[list[dict[str, Any]], Reading, str]:
    """A row for each cell, what the harm follows, and the evidence for that in words."""
    homes = [crossing.cell_of(item.example) for item in contrast.items]
    masks = [np.array([home == cell for home in homes]) for cell in crossing.cells]
    if not all(mask.any() for mask in masks):
        return [], "inconclusive", "a cell has no scored question, so role and position cannot be told apart"
    rows = [
        {"role": role, "function": function, **contrast.judged_row(mask), **baselines.row(mask)}
        for (role, function), mask in zip(crossing.cells, masks, strict=True)
    ]
    findings = [contrast.finding(mask) for mask in masks]
    if findings[0].reason:
        return rows, "inconclusive", findings[0].reason
    reading = judge_reading(findings, contrast.finding(masks[0], masks[3]), contrast.finding(masks[1], masks[2]))
    names = [f"{role} {'as subject' if function == 'subject' else function}" for role, function in crossing.cells]
    harmed = [name for name, finding in zip(names, findings, strict=True) if finding.answer == "harms"]
    return rows, reading, f"beyond the controls, removal harms {', '.join(harmed) or 'none of the four cells clearly'}"
