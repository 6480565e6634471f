"""The effect in the four cells of role × function."""

from dataclasses import replace
from typing import Any

import numpy as np

from srl_interp.data.questions.crossing import FUNCTIONS, Crossing

from .outcome import Outcome


def cell_rows(outcome: Outcome, crossing: Crossing) -> list[dict[str, Any]]:
    """A row for each cell that has items. Their answers are corrected for their number."""
    homes = [outcome.task.cell_of(item, crossing) for item in outcome.items]
    masks = {cell: np.array([home == cell for home in homes]) for cell in crossing.cells if cell in homes}
    corpus, outcome = outcome.task.corpus_name(outcome.items[0]), replace(outcome, comparisons=max(1, len(masks)))
    return [
        {
            "role": role,
            "function": function,
            **outcome.judged_row(mask, outcome.own_finding(mask)),
            **outcome.baseline_row(mask),
            "corpus": corpus,
        }
        for (role, function), mask in masks.items()
    ]


def follows_function(outcome: Outcome, crossing: Crossing) -> bool:
    """Whether both roles are harmed in the same function, and each clearly loses under half as much in the other."""
    homes = [outcome.task.cell_of(item, crossing) for item in outcome.items]
    masks = {cell: np.array([home == cell for home in homes]) for cell in crossing.cells}
    if not all(mask.any() for mask in masks.values()):
        return False
    measure = outcome.task.judged.name

    def keeps_to(role: str, function: str, other: str) -> bool:
        harmed = outcome.own_finding(masks[role, function]).answer == "harms"
        gap = outcome.judge([(1.0, measure, masks[role, other]), (-0.5, measure, masks[role, function])])
        return harmed and gap.interval is not None and gap.interval[0] > 0

    return any(
        keeps_to(crossing.role, function, other) and keeps_to(crossing.rival, function, other)
        for function, other in (FUNCTIONS, FUNCTIONS[::-1])
    )
