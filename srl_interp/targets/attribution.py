"""Selection by attribution: a first-order estimate of each neuron's effect, then a real ablation of the best."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from einops import reduce
from jaxtyping import Float
from torch import Tensor

from srl_interp.data.crossing import FUNCTIONS
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Cache
from srl_interp.engine.edits import Edit
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.passes import map_batches
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.interventions import Intervention
from srl_interp.methods.samples import subsample

from .rivals import cell_masks

ESTIMATE_ON = 400
CONFIRM_ON = 48


def _questions(experiment: Experiment, role: str, limit: int) -> list[Encoded]:
    own = [item for item in experiment.profiles.questions(experiment.protocol.select_on) if item.example.role == role]
    return subsample(own, limit, "attribution", experiment.seed)


def estimate_effects(
    experiment: Experiment, items: Sequence[Encoded], everything: Intervention
) -> Float[np.ndarray, "block coordinate"]:
    """Gradient × (replacement − activation): how each coordinate of an edit would change the judged measure."""
    model, readout, layer = experiment.model, experiment.readout, experiment.layer
    inputs = [row for own in experiment.inputs(items) for row in own]

    @torch.enable_grad()
    def work(batch: Batch) -> Tensor:
        store: dict[int, tuple[Tensor, Tensor]] = {}
        hooks = everything.tracking_hooks(model, store)
        state = batch.watched(model.run(batch.tokens, batch.mask, hooks=hooks, layer=layer), layer)
        score = readout.evidence(state, batch)[readout.judged.name].mean(0).sum()
        gradients = torch.autograd.grad(score, [store[block][1] for block in everything.blocks])
        where, effects = batch.positions(everything.positions)[..., None], []
        for block, gradient in zip(everything.blocks, gradients, strict=True):
            change = everything.replacement(block, batch) - store[block][0].flatten(2)
            effects.append((gradient.flatten(2) * change * where).float().sum((0, 1)))
        return torch.stack(effects)

    def compute() -> dict[str, np.ndarray]:
        parts = [part for _, part in map_batches(model, inputs, work, "Attributing", weight=2)]
        return {"effects": torch.stack(parts).cpu().double().sum(0).numpy() / len(items)}

    cache = Cache(None) if everything.key() is None else experiment.cache
    return cache.fetch("attribution", experiment.runner.key(inputs, everything.key(), readout.key()), compute)[
        "effects"
    ]


def rank_by_attribution(
    experiment: Experiment, role: str, everything: Intervention, part: int = 1
) -> list[tuple[int, int]]:
    """Every (block, unit) of an edit, the most harmful to remove first. A unit, such as a head, is `part` coordinates.

    Under `crossed`, each counts with the lesser of its harms to the role as subject and to the role elsewhere.
    """
    questions = experiment.profiles.questions(experiment.protocol.select_on)
    samples = [_questions(experiment, role, ESTIMATE_ON)]
    if experiment.protocol.crossed and (crossed := cell_masks(questions, role)):
        cells = (list(compress(questions, crossed[1][role, function])) for function in FUNCTIONS)
        samples = [subsample(cell, ESTIMATE_ON // 2, "attribution", experiment.seed) for cell in cells]
    estimates = np.stack([estimate_effects(experiment, items, everything) for items in samples])
    effects = reduce(estimates, "cell block (unit part) -> cell block unit", "sum", part=part).max(0)
    rows, units = np.unravel_index(np.argsort(effects, axis=None, kind="stable"), effects.shape)
    return [(everything.blocks[row], unit) for row, unit in zip(rows.tolist(), units.tolist(), strict=True)]


def confirm(
    experiment: Experiment, role: str, edits: Sequence[Edit], size: int = CONFIRM_ON
) -> Float[np.ndarray, " edit"]:
    """What each edit really does to the judged measure, on some of the role's questions that selection may see."""
    base, *ablated = experiment.score(_questions(experiment, role, size), [None, *edits], "Confirming the selection")
    judged = experiment.kind.judged.name
    return np.array([scores[judged].mean() - base[judged].mean() for scores in ablated])
