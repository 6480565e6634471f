"""Two checks beside an ablation: is the information gone or only moved, and is the damage general?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from srl_interp.engine.batching import Batch
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.passes import map_batches, run_variants
from srl_interp.models.model import Model
from srl_interp.readouts.spans import Scores
from srl_interp.results.ablation import Effect
from srl_interp.support.errors import DataError, ModelError, OptionError
from srl_interp.support.hashing import generator

from .effects import Contrast, resampler, role_mask
from .experiment import Experiment
from .interventions import Intervention
from .samples import resample

SENTENCES = 200
MASKED = 0.15


def refit_effect(
    experiment: Experiment, items: Sequence[Encoded], role: str, baseline: Scores, intervention: Intervention
) -> Effect:
    """F1 of a probe that is fitted and scored on the ablated model, against the intact model's."""
    if experiment.head is not None:
        raise OptionError("refit= needs a probe, not a model's own head. Give layer= as a number to fit one.")
    readout = experiment.fit([experiment.layer], variant=intervention)[experiment.layer]
    (scores,) = experiment.score(items, [intervention], "Scoring the new probe", readout)
    return Contrast(items, baseline, scores, [], experiment.protocol, experiment.seed).effect(
        "f1", role_mask(items, role)
    )


def _alone(model: Model, item: Encoded) -> Encoded:
    before, after = model.tokenizer.frame(model.causal)
    ids = np.array([*before, *item.ids[item.start : item.start + item.size], *after], np.int32)
    return replace(item, ids=ids, start=len(before))


def _losses(model: Model, batch: Batch, variants: Sequence[Intervention | None], seed: int) -> np.ndarray:
    """Each sentence's mean loss under each variant: of its next tokens, or for an encoder, of masked ones."""
    if model.causal:
        read, targets = batch.mask.roll(-1, 1), batch.tokens.roll(-1, 1)
        read[:, -1] = False
    else:
        read, targets = torch.zeros_like(batch.mask), batch.tokens
        for row, item in enumerate(batch.items):
            picks = generator("mask", seed, item.ids).permutation(item.size)[: max(1, round(MASKED * item.size))]
            read[row, (item.start + picks).tolist()] = True
        batch = replace(batch, tokens=batch.tokens.masked_fill(read, model.tokenizer.mask or 0))
    losses = []
    for state in run_variants(model, batch, model.n_layers, variants):
        logits = model.unembed(state[read].to(model.dtype)).float()
        by_token = torch.zeros(read.shape, device=read.device)
        by_token[read] = torch.nn.functional.cross_entropy(logits, targets[read], reduction="none")
        losses.append(by_token.sum(1) / read.sum(1))
    return torch.stack(losses).cpu().double().numpy()


def language_loss_effect(experiment: Experiment, interventions: Sequence[Intervention]) -> Effect:
    """The loss on scored sentences alone, with no question, under the target set and then the random ones."""
    model, seed = experiment.model, experiment.seed
    if not model.causal and model.tokenizer.mask is None:
        raise ModelError("An encoder's language-model loss needs a tokenizer with a mask token.")
    distinct = {item.example.sentence: item for item in experiment.samples.scorable if item.size > 1}
    if not distinct:
        raise DataError("lm_loss= needs scored sentences of at least two tokens.")
    size = min(SENTENCES, experiment.samples.limit or SENTENCES)
    items = [_alone(model, item) for item in resample(list(distinct.values()), size, "language", seed)]
    positions = "all" if experiment.protocol.positions == "all" else "after-first"
    variants = [None, *(replace(intervention, positions=positions) for intervention in interventions)]
    losses = np.empty((len(variants), len(items)))
    for rows, part in map_batches(model, items, lambda b: _losses(model, b, variants, seed), "Language loss", weight=2):
        losses[:, rows] = part
    changes = losses[1:] - losses[0]
    interval = resampler(items, seed).interval(changes[0])
    return Effect(
        float(losses[0].mean()),
        float(losses[1].mean()),
        float(changes[0].mean()),
        interval if np.isfinite(interval).all() else None,
        float(changes[1:].mean()) if len(changes) > 1 else None,
    )
