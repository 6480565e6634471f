"""Controls push as hard as their target, and a sentence is run once for all its questions."""

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.engine.batching import Batch
from srl_interp.engine.runner import run_edits
from srl_interp.scoring.edits import intervention
from srl_interp.targets.neurons import HeadTarget, NeuronTarget
from srl_interp.targets.units import kind_of_controls
from tests import tiny


def fitted(model, **changes):
    protocol = si.Protocol.named("crossed", layer=2, **changes)
    return tiny.fitted_scorer(model, tiny.pairs(), protocol, limit=300, cache=False)


def pushes(scorer, targets):
    """The size of the change that each target's edit really makes to the stream after block 0."""
    batch = Batch.of(scorer.items.profiled("train"), 0)
    intact, *edited = run_edits(scorer.model, batch, 1, [None, *(part.edit(scorer, "after-first") for part in targets)])
    changes = [(state - intact)[batch.positions("after-first")] for state in edited]
    return np.array([(change - change.mean(1, keepdim=True)).square().sum(1).mean().sqrt() for change in changes])


@pytest.mark.parametrize("method", ["word-mean", "mean", "zero"])
@pytest.mark.parametrize("kind", [NeuronTarget, HeadTarget])
@pytest.mark.parametrize(("gain", "expected"), [(1, "matched"), (30, "redirected")])
@torch.no_grad()
def test_controls_push_as_hard_as_their_target_whether_or_not_real_units_can(kind, method, gain, expected):
    module = tiny.module("pythia")  # its blocks add attention's and the MLP's outputs straight to the stream
    for projection in tiny.projections(module, 0):
        projection.weight[:, : 8 if kind is HeadTarget else 4] *= gain
    scorer = fitted(si.load_model(module, tokenizer=tiny.tokenizer("pythia")), method=method)
    target = kind(chosen={0: (0,) if kind is HeadTarget else (0, 1, 2, 3)})
    controls = target.controls(scorer)
    own, *theirs = pushes(scorer, [target, *controls])
    assert kind_of_controls(controls) == expected and len(controls) == 10
    np.testing.assert_allclose(np.mean(theirs), own, rtol=0.12 if gain > 1 else 0.35)


@pytest.mark.parametrize("family", ["gpt2", "roberta"])
@pytest.mark.parametrize("positions", ["after-first", "answer"])
def test_a_sentences_questions_share_a_pass_and_score_as_they_do_alone(family, positions, monkeypatch):
    scorer, rows = fitted(tiny.load(family)), []
    items, edits = scorer.items.scorable[:12], [None, intervention(scorer, "neurons", {0: list(range(40))}, positions)]
    alone = np.concatenate([[scores["log_prob"][0] for scores in scorer.score([item], edits)] for item in items], 1)
    monkeypatch.setattr("srl_interp.engine.runner.fused_parts", lambda model: None)
    with scorer.model.hooked.hooks(fwd_hooks=[("hook_embed", lambda value, hook: rows.append(len(value)))]):
        together = [scores["log_prob"][0] for scores in scorer.score(items, edits)]
    np.testing.assert_allclose(together, alone, atol=1e-4)
    assert (sum(rows) == 2 * len({item.sentence for item in items}) < 24) == (positions == "after-first")
