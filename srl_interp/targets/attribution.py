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
from srl_interp.engine.edits import Edit
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.passes import map_batches
from srl_interp.hooks.attribution import track_gradients
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.samples import subsample

from .rivals import cell_masks

ESTIMATE_ON = 400
CONFIRM_ON = 48


def _questions(experiment: Experiment, role: str, limit: int) -> list[Encoded]:
    own = [item for item in experiment.profiles.questions(experiment.protocol.select_on) if item.example.role == role]
    return subsample(own, limit, "attribution", experiment.seed)


def estimate_effects(
    experiment: Experiment, items: Sequence[Encoded], site: str, units: int
) -> Float[np.ndarray, "block unit"]:
    """Gradient × (replacement − activation): how ablating each of a block's `units` would change the judged measure."""
    model, readout, layer = experiment.model, experiment.readout, experiment.layer
    everything = experiment.intervention(dict.fromkeys(range(layer)), site)

    @torch.enable_grad()
    def work(batch: Batch) -> Tensor:
        store: dict[int, tuple[Tensor, Tensor]] = {}
        hooks = track_gradients(model, site, range(layer), store)
        state = batch.watched(model.run(batch.tokens, batch.mask, hooks=hooks, layer=layer), layer)
        score = readout.evidence(state, batch)[readout.judged.name].mean(0).sum()
        gradients = torch.autograd.grad(score, [store[block][1] for block in range(layer)])
        where = batch.positions(everything.positions)[..., None]
        effects = [
            (gradient.flatten(2) * (everything.replacement(block, batch) - store[block][0].flatten(2)) * where)
            .float()
            .sum((0, 1))
            for block, gradient in enumerate(gradients)
        ]
        return torch.stack(effects)

    def compute() -> dict[str, np.ndarray]:
        parts = map_batches(model, items, work, "Attributing", weight=2)
        return {"effects": torch.stack([part for _, part in parts]).cpu().double().sum(0).numpy() / len(items)}

    key = experiment.runner.key(items, everything.key(), readout.key())
    effects = experiment.cache.fetch("attribution", key, compute)["effects"]
    return reduce(effects, "block (unit part) -> block unit", "sum", unit=units)


def rank_by_attribution(experiment: Experiment, role: str, site: str = "neurons") -> list[tuple[int, int]]:
    """Every (block, neuron) or (block, head), the most harmful to remove first.

    Under `crossed`, each counts with the lesser of its harms to the role as subject and to the role elsewhere.
    """
    questions, model = experiment.profiles.questions(experiment.protocol.select_on), experiment.model
    samples, units = [_questions(experiment, role, ESTIMATE_ON)], model.d_mlp if site == "neurons" else model.n_heads
    if experiment.protocol.crossed and (crossed := cell_masks(questions, role)):
        cells = (list(compress(questions, crossed[1][role, function])) for function in FUNCTIONS)
        samples = [subsample(cell, ESTIMATE_ON // 2, "attribution", experiment.seed) for cell in cells]
    effects = np.max([estimate_effects(experiment, items, site, units) for items in samples], 0)
    return [divmod(int(index), units) for index in np.argsort(effects, axis=None, kind="stable")]


def confirm(
    experiment: Experiment, role: str, edits: Sequence[Edit], size: int = CONFIRM_ON
) -> Float[np.ndarray, " edit"]:
    """What each edit really does to the judged measure, on some of the role's questions that selection may see."""
    base, *ablated = experiment.score(_questions(experiment, role, size), [None, *edits], "Confirming the selection")
    judged = experiment.kind.judged.name
    return np.array([scores[judged].mean() - base[judged].mean() for scores in ablated])


def select_by_attribution(experiment: Experiment, role: str, count: int) -> list[tuple[int, int]]:
    """The first `count` neurons of the ranking whose removal, one at a time, really lowers the judged measure."""
    candidates = rank_by_attribution(experiment, role)[: count + (count + 1) // 2]
    changes = confirm(experiment, role, [experiment.intervention({block: (index,)}) for block, index in candidates])
    return list(compress(candidates, changes < 0))[:count]
