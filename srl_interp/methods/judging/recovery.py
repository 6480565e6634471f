"""What a readout that is fitted afresh finds above an edit: a model can rebuild a role from the words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from srl_interp.data.sampling import sample
from srl_interp.engine.edits import Edit
from srl_interp.methods.tasks.fitter import QUICK_SAMPLE
from srl_interp.methods.tasks.samples import RARE_ROLE
from srl_interp.methods.tasks.spans import QuestionTask

SCORED = 300
REFITS = 4
"""Two fits of one layer can differ by more than an erasure costs, so each is repeated on other questions and seeds."""


def recovery_rows(task: QuestionTask, role: str, edit: Edit, layers: Sequence[int]) -> list[dict[str, Any]]:
    """For each layer, the score of quick readouts that are fitted and scored without the edit, and with it.

    The interval covers the questions and the fits, and is corrected for the number of layers.
    """
    samples, fitter = task.samples, task.fitter
    items, scores = samples.pick(task.scored(role), SCORED, "recovery"), []
    for draw in range(REFITS):
        fitted = sample(samples.fitted, QUICK_SAMPLE // 2, "recovery", task.seed, draw, per_role=RARE_ROLE)
        by_edit = (fitter.score_layers(items, fitter.quick_fit(fitted, layers, e, draw), e) for e in (None, edit))
        scores.append([[by_layer[layer][task.shown.name][0] for layer in layers] for by_layer in by_edit])
    rows = []
    for layer, (before, after) in zip(layers, np.transpose(scores, (2, 1, 0, 3)), strict=True):
        low, high = task.bootstrap(items).interval_with_seeds(after - before, comparisons=len(layers))
        means = {"intact": before.mean(), "erased": after.mean(), "delta": (after - before).mean()}
        rows.append({"layer": layer, "n": len(items), **means, "low": low, "high": high})
    return rows
