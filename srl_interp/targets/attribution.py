"""Selection by attribution: a first-order estimate of each neuron's effect, then a real ablation of the best."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.passes import checked, map_batches
from srl_interp.hooks.attribution import track_gradients
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.samples import subsample

from .rivals import cell_masks

ESTIMATE_ON = 400
CONFIRM_ON = 48


def _questions(experiment: Experiment, role: str, limit: int) -> list[Encoded]:
    own = [item for item in experiment.profiles.questions(experiment.protocol.select_on) if item.example.role == role]
    return subsample(own, limit, "attribution", experiment.seed)


def estimate_effects(experiment: Experiment, items: Sequence[Encoded]) -> Float[np.ndarray, "block neuron"]:
    """Gradient × (replacement − activation): how ablating each neuron would change the judged measure."""
    model, readout, layer = experiment.model, experiment.readout, experiment.layer
    everything = experiment.intervention(dict.fromkeys(range(layer)))

    @torch.enable_grad()
    def work(batch: Batch) -> np.ndarray:
        store: dict[int, tuple[Tensor, Tensor]] = {}
        hooks = track_gradients(model, "neurons", range(layer), store)
        state = checked(model, model.run(batch.tokens, batch.mask, hooks=hooks, layer=layer), layer)
        score = readout.evidence(state, batch)[readout.judged.name].mean(0).sum()
        gradients = torch.autograd.grad(score, [store[block][1] for block in range(layer)])
        where = batch.positions(everything.positions)
        effects = [
            (gradient * (everything.replacement(block, batch) - store[block][0]))[where].float().sum(0)
            for block, gradient in enumerate(gradients)
        ]
        return torch.stack(effects).cpu().double().numpy()

    def compute() -> dict[str, np.ndarray]:
        parts = map_batches(model, items, work, "Attributing", weight=2)
        return {"effects": np.asarray(sum(part for _, part in parts)) / len(items)}

    key = experiment.runner.key(items, everything.key(), readout.key())
    return experiment.cache.fetch("attribution", key, compute)["effects"]


def rank_by_attribution(experiment: Experiment, role: str) -> list[tuple[int, int]]:
    """Every (block, neuron), the most harmful to remove first.

    Under `crossed`, a neuron counts with the least of its harms: to the role in each function, and to the role beyond
    its rival in each function.
    """
    questions = experiment.profiles.questions(experiment.protocol.select_on)
    if experiment.protocol.crossed and (crossed := cell_masks(questions, role)):
        cells = ([item for item, inside in zip(questions, mask, strict=True) if inside] for mask in crossed[1].values())
        samples = (subsample(cell, ESTIMATE_ON // 2, "attribution", experiment.seed) for cell in cells)
        own, rival = np.split(np.stack([estimate_effects(experiment, items) for items in samples]), 2)
        effects = np.maximum(own, own - rival).max(0)
    else:
        effects = estimate_effects(experiment, _questions(experiment, role, ESTIMATE_ON))
    return [divmod(int(index), effects.shape[1]) for index in np.argsort(effects, axis=None, kind="stable")]


def select_by_attribution(experiment: Experiment, role: str, count: int) -> list[tuple[int, int]]:
    """The first `count` of the ranking whose removal, one at a time, really lowers the judged measure."""
    candidates = rank_by_attribution(experiment, role)[: count + (count + 1) // 2]
    edits = [experiment.intervention({block: (index,)}) for block, index in candidates]
    base, *ablated = experiment.score(_questions(experiment, role, CONFIRM_ON), [None, *edits], "Confirming neurons")
    judged = experiment.kind.judged.name
    harmful = [scores[judged].mean() < base[judged].mean() for scores in ablated]
    return [pair for pair, confirmed in zip(candidates, harmful, strict=True) if confirmed][:count]
