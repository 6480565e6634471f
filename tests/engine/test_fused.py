"""Fused passes, in every family, against plain `transformers` with torch hooks."""

import sys
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import srl_interp as si
from srl_interp.engine.batching import Batch
from srl_interp.engine.fused import FusedPass, fused_parts
from srl_interp.engine.inputs import encode
from srl_interp.engine.runner import read_layers, run_edits
from srl_interp.scoring.edits import Intervention
from srl_interp.scoring.profiles import Recorder
from tests import tiny

pytestmark = tiny.needs_bridge


@pytest.fixture(params=["gpt2", "pythia", "roberta", *tiny.NEWER])
def family(request):
    return request.param


def batch_of(model, pairs):
    """Some questions that share a sentence or a prefix, and some that do not."""
    items, _ = encode(model, [*pairs.dev[:6], *pairs.dev[::300]])
    return Batch.of(items, model.tokenizer.padding)


@cache
def profiles_of(model, site):
    return Recorder(batch_of(model, tiny.pairs()).items, site, range(3), ()).finish(model)


@torch.no_grad()
def test_states_and_logits_equal_the_plain_models(family, model, pairs):
    batch, plain = batch_of(model, pairs), tiny.module(family)
    assert fused_parts(model) is not None
    fused, hooked = read_layers(model, batch, range(tiny.LAYERS + 1)), model.run(batch.tokens, batch.mask)
    for row, item in enumerate(batch.items):
        expected = tiny.hidden_states(plain, item.ids)
        torch.testing.assert_close(
            torch.stack([s[row, : len(item)] for s in fused.values()]), expected, atol=1e-4, rtol=0
        )
        torch.testing.assert_close(hooked[row, : len(item)], expected[-1], atol=1e-4, rtol=0)
    logits = plain(**model.tokenizer.inputs(batch.tokens, batch.mask)).logits
    torch.testing.assert_close(model.unembed(hooked)[batch.mask], logits[batch.mask], atol=1e-4, rtol=0)


@pytest.mark.parametrize("site", ["neurons", "heads"])
@torch.no_grad()
def test_an_edit_equals_torch_hooks(family, model, pairs, site):
    batch, plain, own = batch_of(model, pairs), tiny.module(family), {0: (3, 20), 2: (8, 9, 30)}
    (state,) = run_edits(model, batch, tiny.LAYERS, [Intervention(site, own, "zero", "after-first", {}, 0)])
    with tiny.torch_edits(plain, site, {block: tiny.setter(list(some), start=1) for block, some in own.items()}):
        for row, item in enumerate(batch.items):
            torch.testing.assert_close(
                state[row, : len(item)], tiny.hidden_states(plain, item.ids)[-1], atol=1e-4, rtol=0
            )


@pytest.mark.parametrize(("positions", "method"), [("all", "mean"), ("answer", "zero"), ("question", "resample")])
@torch.no_grad()
def test_stacked_and_skipped_work_equals_transformer_lens(model, pairs, positions, method, monkeypatch):
    monkeypatch.setenv("SRL_INTERP_TOKEN_BUDGET", "100000")
    batch, edits = batch_of(model, pairs), [None]
    for site in ("neurons", "heads", "attention", "mlp", "input", "residual"):
        profiles = profiles_of(model, site)
        for own in ({0: (1, 2), 1: (5,)}, {0: None}, {2: (4, 7)}, {2: (5,)}):
            edits.append(Intervention(site, own, method, positions, profiles, 0, in_place=True))
    for edit, state in zip(edits, run_edits(model, batch, 3, edits, "sentence"), strict=True):
        expected = model.run(batch.tokens, batch.mask, hooks=edit.hooks(model, batch) if edit else [])
        torch.testing.assert_close(state[batch.sentence], expected[batch.sentence], atol=2e-4, rtol=0)


def test_shared_prefixes_are_computed_once(gpt2, pairs):
    batch = batch_of(gpt2, pairs)
    prefixes = {tuple(item.ids[: end + 1]) for item in batch.items for end in range(len(item))}
    assert len(FusedPass(gpt2, fused_parts(gpt2), batch, 2).packing.places) == len(prefixes) < batch.mask.sum()


def test_a_model_that_the_fused_blocks_would_get_wrong_runs_through_transformer_lens(monkeypatch):
    monkeypatch.setattr("srl_interp.models.fused._scale", lambda *_: 3.0)
    assert fused_parts(tiny.load("gpt2")) is None


def test_the_token_budget_changes_no_result_and_must_be_a_number(gpt2, pairs, monkeypatch):
    few = replace(pairs, train=pairs.train[:80], dev=pairs.dev[:40])
    options = {"data": few, "neurons": {0: [1, 2]}, "layer": 2, "protocol": "standard"}
    found = []
    for budget in ("50", "50000"):
        monkeypatch.setenv("SRL_INTERP_TOKEN_BUDGET", budget)
        found.append(si.ablate(gpt2, cache=False, **options).examples()["delta_log_prob"])
    np.testing.assert_allclose(*found, atol=1e-4)
    monkeypatch.setenv("SRL_INTERP_TOKEN_BUDGET", "8k")
    with pytest.raises(si.SrlInterpError, match="whole number of tokens"):
        si.ablate(gpt2, cache=False, **options)


class Transfers(TorchFunctionMode):
    """Counts the calls that would bring a tensor to the host, or wait for it there.

    Those of `transformers` are left out. It looks at the padding once in each pass that takes gradients.
    """

    NAMES = ("cpu", "numpy", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__", "__array__")

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        indices = args[1] if name == "__getitem__" else ()
        masks = [
            i for i in (indices if isinstance(indices, tuple) else [indices]) if getattr(i, "dtype", 0) == torch.bool
        ]
        caller = sys._getframe(1)
        while caller.f_code.co_name == "__torch_function__":  # where oneDNN is used, its mode passes every call on
            caller = caller.f_back
        if (name in self.NAMES or masks) and not caller.f_globals["__name__"].startswith("transformers."):
            self.counts[name] += 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("protocol", ["crossed", "paper"])
def test_transfers_to_the_host_do_not_grow_with_batches_edits_or_steps(gpt2, pairs, monkeypatch, protocol):
    def count(budget, controls, limit):
        monkeypatch.setenv("SRL_INTERP_TOKEN_BUDGET", str(budget))
        with Transfers() as transfers:
            si.ablate(
                gpt2,
                data=pairs,
                protocol=protocol,
                neurons={0: [1]},
                layer=2,
                controls=controls,
                limit=limit,
                cache=False,
            )
        return transfers.counts

    few = count(4096, 2, 40)
    monkeypatch.setattr("srl_interp.probes.predicate.STEPS", (150, 150))
    assert few.total() > 0 and count(256, 12, 120).total() <= few.total() + 2  # AdamW asks twice whether to stop
