"""Training the reached rows alone gives the weights of AdamW on the whole table."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import srl_interp as si
from srl_interp.engine.batching import Batch
from srl_interp.models.plain import load_plain
from srl_interp.probes.spans import draw_weights, gold_log_prob, sentence_log_probs
from srl_interp.training.runs import Run
from srl_interp.training.spans import SpanObjective
from tests import tiny

RATE = 0.005


@pytest.fixture
def options(quick):
    return {**quick, "batch_size": 8, "learning_rate": RATE}


@pytest.fixture
def steps(monkeypatch):
    """The questions of each step that was trained on."""
    taken, forward = [], SpanObjective.forward

    def record(objective, rows):
        taken.append([objective.items[row] for row in rows])
        return forward(objective, rows)

    monkeypatch.setattr(SpanObjective, "forward", record)
    return taken


def train_whole_table(plain, steps):
    """The `frozen` regime in plain torch. It returns the table, the head and their optimiser."""
    backbone = plain.module.base_model.requires_grad_(False)
    table = backbone.get_input_embeddings().weight.requires_grad_()
    head = draw_weights(table.shape[1], 42).requires_grad_()
    adam = torch.optim.AdamW([table, head], RATE, weight_decay=0.01)
    for items in steps:
        batch = Batch.of(items, plain.tokenizer.padding)
        states = backbone(**plain.tokenizer.inputs(batch.tokens, batch.mask))[0]
        adam.zero_grad()
        (-gold_log_prob(sentence_log_probs(states @ head.T, batch), batch).mean() / 2).backward()
        torch.nn.utils.clip_grad_norm_([table, head], 1.0)
        adam.step()
    return table, head, adam


def table_of(run):
    return load_plain(run).module.get_input_embeddings().weight


@pytest.mark.parametrize("family", ["gpt2", "pythia", "roberta", "gemma2"])
def test_the_table_ends_as_under_a_dense_update(family, steps, options):
    module, tokenizer = tiny.module(family), tiny.tokenizer(family)
    found = table_of(si.finetune(module, "frozen", tokenizer=tokenizer, **options))
    expected, _, _ = train_whole_table(load_plain(module, tokenizer=tokenizer), steps)
    reached = np.concatenate([item.ids for items in steps for item in items])
    others = np.setdiff1d(np.arange(len(found)), reached)
    assert len(steps) > 3 and len(others) > 10
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
    torch.testing.assert_close(found[others], expected[others], atol=0, rtol=1e-5)


def test_the_separator_starts_as_the_model_embeds_it(options):
    module, options = tiny.module("gemma2"), {**options, "learning_rate": 1e-12, "tokenizer": tiny.tokenizer("gemma2")}
    with_separator, without = (si.finetune(module, regime, **options) for regime in ("sep-only", "head"))
    assert with_separator.metrics == pytest.approx(without.metrics, abs=1e-4)


@pytest.mark.parametrize("stored", ["reached rows", "whole table"])
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(stored, steps, options, monkeypatch):
    module, tokenizer = tiny.module("gpt2"), tiny.tokenizer("gpt2")
    options = {**options, "epochs": 2, "tokenizer": tokenizer, "checkpoints": "log"}
    whole = si.finetune(module, "frozen", out="whole", **options)
    first_steps, save_state = steps[:2], Run.save_state

    def save_and_stop(run, tensors, progress):
        if progress["history"]["step"] < len(first_steps):
            return
        if stored == "whole table":
            table, _, adam = train_whole_table(load_plain(module, tokenizer=tokenizer), first_steps)
            tensors = {name: value for name, value in tensors.items() if "embeddings" not in name}
            for kind, value in {"weights": table, **adam.state[table]}.items():
                tensors[f"{kind}/backbone.wte.weight"] = value
        save_state(run, tensors, progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "save_state", save_and_stop)
        si.finetune(module, "frozen", out="stopped", save_every=0, **options)
    steps.clear()
    resumed = si.finetune(module, "frozen", out="stopped", **options)
    found, expected = (load_file(run.model / "model.safetensors") for run in (resumed, whole))
    assert len(steps) == whole.steps - len(first_steps)
    torch.testing.assert_close(found, expected, atol=2e-4 if stored == "whole table" else 0, rtol=0)
