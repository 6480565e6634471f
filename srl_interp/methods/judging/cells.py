"""The effect in the four cells of role × function, and what it says of role and position."""

from typing import Any, Literal

import numpy as np

from srl_interp.data.questions.crossing import Crossing
from srl_interp.stats.verdicts import judge_reading

from .outcome import Outcome

Reading = Literal["role", "position", "inconclusive"]


def judge_cells(outcome: Outcome, crossing: Crossing) -> tuple[list[dict[str, Any]], Reading, str]:
    """A row for each cell, what the harm follows, and the evidence for that in words."""
    homes = [outcome.task.cell_of(item, crossing) for item in outcome.items]
    masks = [np.array([home == cell for home in homes]) for cell in crossing.cells]
    if not all(mask.any() for mask in masks):
        return [], "inconclusive", "a cell has no scored question, so role and position cannot be told apart"
    corpus = outcome.task.corpus_name(outcome.items[0])
    rows = [
        {"role": role, "function": function, **outcome.judged_row(mask), **outcome.baseline_row(mask), "corpus": corpus}
        for (role, function), mask in zip(crossing.cells, masks, strict=True)
    ]
    findings = [outcome.finding(mask) for mask in masks]
    if findings[0].reason:
        return rows, "inconclusive", findings[0].reason
    reading = judge_reading(findings, outcome.finding(masks[0], masks[3]), outcome.finding(masks[1], masks[2]))
    names = [f"{role} {'as subject' if function == 'subject' else function}" for role, function in crossing.cells]
    harmed = [name for name, finding in zip(names, findings, strict=True) if finding.answer == "harms"]
    return rows, reading, f"beyond the controls, removal harms {', '.join(harmed) or 'none of the four cells clearly'}"
