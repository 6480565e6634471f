"""Selection by attribution: a first-order estimate of each unit's effect, then a real ablation of the best."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from einops import reduce
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Cache
from srl_interp.engine.edits import Edit
from srl_interp.engine.passes import map_batches, shared_rows
from srl_interp.methods.sites.interventions import Intervention
from srl_interp.methods.tasks.base import Task

ESTIMATE_ON = 400
CONFIRM_ON = 48


def estimate_effects(
    task: Task, items: Sequence[Any], everything: Intervention, measure: str
) -> Float[np.ndarray, "block coordinate"]:
    """Gradient × (replacement − activation): how each coordinate of an edit would change a measure."""
    model, layer, inputs = task.model, task.layer, [row for item in items for row in task.inputs(item)]

    @torch.enable_grad()
    def work(batch: Batch) -> Tensor:
        store: dict[int, tuple[Tensor, Tensor]] = {}
        hooks, (run, spread) = everything.tracking_hooks(model, store), shared_rows(batch, [everything])
        state = batch.watched(model.run(run.tokens, run.mask, hooks=hooks, layer=layer), layer)
        score = task.evidence(spread(state), batch)[measure].mean(0).sum()
        gradients = torch.autograd.grad(score, [store[block][1] for block in everything.blocks])
        where, effects = run.positions(everything.positions)[..., None], []
        for block, gradient in zip(everything.blocks, gradients, strict=True):
            change = everything.replacement(model, block, run) - store[block][0].flatten(2)
            effects.append((gradient.flatten(2) * change * where).float().sum((0, 1)))
        return torch.stack(effects)

    def compute() -> dict[str, np.ndarray]:
        parts = [part for _, part in map_batches(model, inputs, work, "Attributing", weight=2)]
        return {"effects": torch.stack(parts).cpu().double().sum(0).numpy() / len(items)}

    cache = task.runner.cache if everything.key() and task.key() else Cache(None)
    return cache.fetch("attribution", task.runner.key(inputs, everything.key(), task.key(), layer, measure), compute)[
        "effects"
    ]


def rank_by_attribution(task: Task, role: str, everything: Intervention, part: int = 1) -> list[tuple[int, int]]:
    """Every (block, unit) of an edit, the most harmful to remove first. A unit, such as a head, is `part` coordinates.

    Each counts with the least of its harms to the task's samples, such as the role as subject and elsewhere.
    """
    groups, measure = task.selection_samples(role, ESTIMATE_ON), task.selection_measure(role)
    estimates = np.stack([estimate_effects(task, items, everything, measure) for items in groups])
    effects = reduce(estimates, "cell block (unit part) -> cell block unit", "sum", part=part).max(0)
    rows, units = np.unravel_index(np.argsort(effects, axis=None, kind="stable"), effects.shape)
    return [(everything.blocks[row], unit) for row, unit in zip(rows.tolist(), units.tolist(), strict=True)]


def confirm(task: Task, role: str, edits: Sequence[Edit], size: int = CONFIRM_ON) -> Float[np.ndarray, " edit"]:
    """What each edit really does to the measure that selection goes by, on some items that selection may see."""
    items, measure = task.confirming(role, size), task.selection_measure(role)
    base, *ablated = task.score(items, [None, *edits], "Confirming the selection")
    return np.array([scores[measure].mean() - base[measure].mean() for scores in ablated])
