"""Selection by attribution: gradient × (replacement − activation) estimates what ablating each unit would do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from einops import reduce
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.edits import Edit
from srl_interp.engine.runner import map_batches, shared_rows
from srl_interp.scoring.edits import Intervention
from srl_interp.scoring.scorer import Task

ESTIMATE_ON = 400
CONFIRM_ON = 48
LEAST_MARGIN = 1.0
"""In nats. A change is taken as a share of at least this, so that a margin near zero cannot blow it up."""

Scores = Float[np.ndarray, "block unit"]


def estimate_effects(task: Task, items: Sequence[Any], everything: Intervention, measures: Sequence[str]) -> Arrays:
    """Means over the items: each measure's "intact" value, and the "effects" on it of ablating each coordinate."""
    model, layer = task.model, task.layer
    inputs = [row for item in items for row in task.inputs(item)]

    @torch.enable_grad()
    def work(batch: Batch) -> tuple[Tensor, Float[Tensor, "measure block coordinate"]]:
        store: dict[int, tuple[Tensor, Tensor]] = {}
        run, spread = shared_rows(batch, [everything])
        state = model.run(run.tokens, run.mask, hooks=everything.tracking_hooks(model, store), layer=layer)
        evidence = task.evidence(spread(batch.watched(state, layer)), batch)
        totals = [evidence[measure].mean(0).sum() for measure in measures]

        where = run.positions(everything.positions)[..., None]
        handles = [store[block][1] for block in everything.blocks]
        changes = [
            (everything.replacement(model, block, run) - store[block][0].flatten(2)) * where
            for block in everything.blocks
        ]
        effects = []
        for total in totals:
            gradients = torch.autograd.grad(total, handles, retain_graph=True)
            products = (gradient.flatten(2) * change for gradient, change in zip(gradients, changes, strict=True))
            effects.append(torch.stack([product.float().sum((0, 1)) for product in products]))
        return torch.stack(totals).detach(), torch.stack(effects)

    def compute() -> Arrays:
        parts = [part for _, part in map_batches(model, inputs, work, "Attributing", weight=2)]
        intact, effects = (torch.stack(part).cpu().double().sum(0).numpy() for part in zip(*parts, strict=True))
        return {"intact": intact / len(items), "effects": effects / len(items)}

    cache = task.runner.cache if everything.key() and task.key() else Cache(None)
    return cache.fetch("attribution", task.runner.key(inputs, everything.key(), task.key(), layer, measures), compute)


def attribution_scores(task: Task, role: str, everything: Intervention, part: int = 1) -> Scores:
    """How well each unit of an edit suits the role. The lowest is the best. A unit is `part` coordinates, as a head is.

    It is the sum of up to three estimates:

    1. the change in the margin over the rival role, as a share of that margin, in the function where it harms least;
    2. the change in the role's own log-probability;
    3. the harm to the log-probability of the other roles, if there is any, which counts against the unit.

    Without a margin over a rival, the second is taken in the function where it harms least.
    """

    def estimate(items: Sequence[Any], *measures: str) -> tuple[np.ndarray, np.ndarray]:
        found = estimate_effects(task, items, everything, measures)
        by_unit = reduce(found["effects"], "measure block (unit part) -> measure block unit", "sum", part=part)
        return found["intact"], by_unit

    groups, own, margin = task.selection_samples(role, ESTIMATE_ON), task.judged.name, task.selection_measure(role)
    if margin == own:
        scores = np.max([estimate(items, own)[1][0] for items in groups], 0)
    else:
        estimates = [estimate(items, margin, own) for items in groups]
        shares = [effects[0] / max(intact[0], LEAST_MARGIN) for intact, effects in estimates]
        scores = np.max(shares, 0) + np.mean([effects[1] for _, effects in estimates], 0)

    if others := task.spared(role, ESTIMATE_ON // 2):
        scores = scores - np.minimum(estimate(others, own)[1][0], 0)
    return np.asarray(scores)


def rank_units(scores: Scores, blocks: Sequence[int]) -> list[tuple[int, int]]:
    """Every (block, unit), the lowest score first."""
    rows, units = np.unravel_index(np.argsort(scores, axis=None, kind="stable"), scores.shape)
    return [(blocks[row], unit) for row, unit in zip(rows.tolist(), units.tolist(), strict=True)]


def confirm(task: Task, role: str, edits: Sequence[Edit], size: int = CONFIRM_ON) -> Float[np.ndarray, " edit"]:
    """What each edit really does to the measure that selection goes by, on some items that selection may see."""
    items, measure = task.confirming(role, size), task.selection_measure(role)
    base, *ablated = task.score(items, [None, *edits], "Confirming the selection")
    return np.array([scores[measure].mean() - base[measure].mean() for scores in ablated])
