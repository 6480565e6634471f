"""What a difference of means is set beside: a subspace that is learned, in earnest and for labels that mean nothing.

A search can swap an answer where the model represents nothing of the kind, so it is also run in an untrained model, and
toward two arbitrary tokens (Arora et al. 2024).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from srl_interp.data.sampling import shuffled_groups
from srl_interp.engine.batching import Batch
from srl_interp.engine.passes import read_layers
from srl_interp.hooks.directions import erase_subspace
from srl_interp.methods.exchange.subspace_search import BATCH, LEARNING_RATE, STEPS, orthonormal, random_basis
from srl_interp.methods.tasks.base import Twinned
from srl_interp.methods.tasks.exchange import ExchangeTask
from srl_interp.results.measures import MARGIN
from srl_interp.stats.shares import Shares
from srl_interp.support.hashing import generator

from .directions import eraser_along, sides_of, twin_differences
from .subspaces import SubspaceTarget

LEARN_ON = 200


def learn_basis(task: ExchangeTask, items: Sequence[Twinned], layer: int, rank: int) -> np.ndarray:
    """The orthonormal directions, [rank, width], whose exchange at a layer lowers these items' margins most."""
    model, padding, batches = task.model, task.model.tokenizer.padding, []
    shuffled = [item for group in shuffled_groups(items, "search", task.seed) for item in group]
    with torch.no_grad():
        for low in range(0, len(shuffled), BATCH):
            batch = Batch.of(
                [row for item in shuffled[low : low + BATCH] for row in item.inputs], padding, model.device
            )
            ours, theirs = (read_layers(model, one, [layer])[layer] for one in (batch, batch.twins(padding)))
            batches.append((batch, ours, theirs))
    matrix = random_basis(model, rank, task.seed, layer).requires_grad_()
    optimizer = torch.optim.Adam([matrix])
    for step in range(STEPS):
        batch, ours, theirs = batches[step % len(batches)]
        with torch.enable_grad():
            basis = orthonormal(matrix).T
            hooks = erase_subspace(model, layer, torch.cat([basis[:1], basis, basis]), toward=theirs)
            state = model.run(
                batch.tokens, batch.mask, hooks=hooks, layer=task.layer, resume=(layer, ours.to(model.dtype))
            )
            (matrix.grad,) = torch.autograd.grad(task.evidence(state.to(ours.dtype), batch)[MARGIN.name].mean(), matrix)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
        optimizer.step()
    return orthonormal(matrix.detach()).T.cpu().numpy()


def _relabelled(task: ExchangeTask, items: Sequence[Twinned], layer: int, direction: np.ndarray) -> list[Twinned]:
    """The items with one arbitrary token as the answer where the second name is the Agent, and another where not."""
    tokens = generator("labels", task.seed).choice(len(task.model.tokenizer), 2, replace=False)
    sides, relabelled = sides_of(task, items, twin_differences(task, items, [layer])[0], direction), []
    for item, side in zip(items, sides, strict=True):
        row = item.inputs[0]
        assert row.predicts
        asked = replace(row, predicts=(row.predicts[0][[0, 0]], tokens), signs=np.array([side, -side], np.float32))
        relabelled.append(replace(item, inputs=[asked]))
    return relabelled


def run_searches(
    task: ExchangeTask,
    twin: ExchangeTask,
    role: str,
    directions: dict[int, np.ndarray],
    ranks: Sequence[int],
    shares: Shares,
) -> tuple[list[dict[str, Any]], dict[int, np.ndarray]]:
    """What each search moves on the familiar scored items, as a share of the trained model's full shift.

    With those rows comes the last subspace that was learned in earnest, as an eraser by its layer.
    """
    ((layer, direction),), real = directions.items(), (task.confirming(role, LEARN_ON), task.familiar(role))
    arbitrary = [_relabelled(task, items, layer, direction) for items in real]
    searches = {
        "learned": (task, real),
        "learned, untrained model": (twin, real),
        "learned, arbitrary labels": (task, arbitrary),
    }
    learned: dict[int, np.ndarray] = {}
    rows, centre = [], task.profiles.of("input", "train", [layer])[layer].mean
    for rank in ranks:
        for name, (learner, (train, scored)) in searches.items():
            eraser = eraser_along(learn_basis(learner, train, layer, rank), centre)
            before, after = learner.margins(
                scored, [None, SubspaceTarget(erasers={layer: eraser}).edit(learner, "all")]
            )
            rows.append({"search": name, "rank": rank, **shares.of(before - after)})
            learned |= {layer: eraser} if name == "learned" else {}
    return rows, learned
