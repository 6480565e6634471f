"""Is an ablation's damage general? The change in the language-model loss."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from srl_interp.data.sampling import sample
from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Edit
from srl_interp.engine.encoding import Input
from srl_interp.engine.predictions import count_predicted, predicted_log_probs
from srl_interp.engine.runner import Evidence
from srl_interp.methods.tasks.base import Task
from srl_interp.models.model import Model, States
from srl_interp.results.ablation import Effect
from srl_interp.support.errors import DataError, ModelError
from srl_interp.support.hashing import generator

SENTENCES = 200
MASKED = 0.15


def _alone(model: Model, item: Input) -> Input:
    before, after = model.tokenizer.frame(model.causal)
    ids = np.array([*before, *item.ids[item.start : item.start + item.size], *after], np.int32)
    return replace(item, ids=ids, start=len(before), predicts=None)


def _masked(item: Input, mask: int, seed: int) -> Input:
    picks = generator("mask", seed, item.ids).permutation(item.size)[: max(1, round(MASKED * item.size))]
    ids = item.ids.copy()
    ids[item.start + picks] = mask
    return replace(item, ids=ids, predicts=(item.start + picks, item.ids[item.start + picks]))


def language_loss_effect(task: Task, edits: Sequence[Edit], sentences: int = SENTENCES) -> Effect:
    """The loss on scored sentences alone, with no question, under the target's edit and then the controls'.

    It is each sentence's mean loss: of its next tokens, or for an encoder, of masked ones.
    """
    model, seed = task.model, task.seed
    if not model.causal and model.tokenizer.mask is None:
        raise ModelError("An encoder's language-model loss needs a tokenizer with a mask token.")
    distinct = {text.sentence: text for text in task.scorable_texts() if text.size > 1}
    if not distinct:
        raise DataError("lm_loss= needs scored sentences of at least two tokens.")
    size = min(sentences, task.limit or sentences)
    items = [_alone(model, item) for item in sample(list(distinct.values()), size, "language", seed)]
    if model.causal:
        rows = [replace(item, predicts=(np.arange(len(item) - 1), item.ids[1:])) for item in items]
    else:
        rows = [_masked(item, model.tokenizer.mask or 0, seed) for item in items]

    def read(states: States, batch: Batch) -> Evidence:
        return {"loss": -predicted_log_probs(model, states, batch).sum(1) / batch.numbered("predicts", count_predicted)}

    evidence = task.runner.run(
        rows, model.n_layers, [None, *edits], read, "Language loss", "language loss", "predicting"
    )
    losses = np.concatenate([part["loss"][None] for part in evidence])
    changes = losses[1:] - losses[0]
    interval = task.bootstrap(items).interval(changes[0])
    return Effect(
        float(losses[0].mean()),
        float(losses[1].mean()),
        float(changes[0].mean()),
        interval if np.isfinite(interval).all() else None,
        float(changes[1:].mean()) if len(changes) > 1 else None,
    )
