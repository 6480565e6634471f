"""The effect in the four cells of role × function."""

from dataclasses import replace
from typing import Any

import numpy as np

from srl_interp.data.questions.crossing import Crossing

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
    """Whether both roles are harmed beyond the controls in one function alone, and clearly lose more there."""
    homes = [outcome.task.cell_of(item, crossing) for item in outcome.items]
    masks = [np.array([home == cell for home in homes]) for cell in crossing.cells]
    if not all(mask.any() for mask in masks):
        return False
    harmed = [outcome.own_finding(mask).answer == "harms" for mask in masks]
    changes = outcome.changes(outcome.task.judged.name)[0].mean(0)
    leads = [outcome.bootstrap.half_sum(changes, masks[n], masks[n + 1], -1) for n in (0, 2)]
    if harmed == [True, False] * 2:
        return all(high < 0 for _, _, high in leads)
    return harmed == [False, True] * 2 and all(low > 0 for _, low, _ in leads)
