import pytest
import torch

import srl_interp as si
from tests import tiny
from tests.targets.test_targets import Dictionary

pytestmark = pytest.mark.gpu
OPTIONS = {
    "data": "minimal-pairs",
    "limit": 60,
    "layer": 2,
    "neurons": {0: range(10)},
    "cache": False,
    "protocol": "standard",
}


def on_gpu(family, dtype=None):
    return si.load_model(tiny.module(family), tokenizer=tiny.tokenizer(family), dtype=dtype)


@pytest.mark.parametrize("method", ["zero", "mean", "resample"])
def test_a_gpu_is_chosen_and_agrees_with_the_cpu(family, model, method):
    loaded = on_gpu(family)
    assert loaded.device.type == "cuda"
    gpu, cpu = (si.ablate(each, method=method, lm_loss=True, **OPTIONS) for each in (loaded, model))
    assert gpu.log_prob.delta == pytest.approx(cpu.log_prob.delta, abs=1e-3)


def test_bfloat16_is_close(family, model):
    half, full = (si.ablate(each, **OPTIONS) for each in (on_gpu(family, "bfloat16"), model))
    assert half.log_prob.baseline == pytest.approx(full.log_prob.baseline, abs=0.1)


def test_decomposition_agrees_with_the_cpu(family, model):
    gpu, cpu = (si.decompose(each, "The doctor praised the nurse.", focus="doctor") for each in (on_gpu(family), model))
    torch.testing.assert_close(gpu.beta, cpu.beta, atol=1e-3, rtol=0)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_mixed_precision_training_lowers_the_loss(folder, precision):
    run = si.finetune(folder, data="minimal-pairs", limit=300, epochs=3, learning_rate=1e-3, precision=precision)
    assert run.tables["curve"]["loss"][-1] < run.tables["curve"]["loss"][0]


@pytest.mark.parametrize("family", tiny.NEWER)
def test_every_family_gives_the_cpus_surprisals_and_effects(family, model):
    gpu, cpu = (si.surprisal(each, "role-reversals").examples()["surprisal"] for each in (on_gpu(family), model))
    assert (gpu - cpu).abs().max() < 1e-2
    gpu, cpu = (si.ablate(each, **OPTIONS | {"neurons": None, "heads": {1: [2]}}) for each in (on_gpu(family), model))
    assert gpu.log_prob.delta == pytest.approx(cpu.log_prob.delta, abs=1e-3)


@pytest.mark.parametrize("kind", ["neurons", "heads", "subspace", "features"])
def test_each_target_is_selected_as_on_the_cpu_under_the_default_protocol(gpt2, kind):
    target = si.Features(Dictionary(), block=0) if kind == "features" else kind
    gpu, cpu = (
        si.ablate(each, data="minimal-pairs", limit=60, layer=2, target=target, cache=False)
        for each in (on_gpu("gpt2"), gpt2)
    )
    assert gpu.places == cpu.places and gpu.log_prob.delta == pytest.approx(cpu.log_prob.delta, abs=0.02)


def test_a_subspace_search_and_patching_run_as_on_the_cpu(gpt2):
    for options, column in (({"target": "subspace", "rank": 2}, "intact"), ({}, "shift")):
        gpu, cpu = (si.patch(each, layer=2, limit=60, **options).to_frame()[column] for each in (on_gpu("gpt2"), gpt2))
        assert (gpu - cpu).abs().max() < 0.05


def test_copies_to_the_host_do_not_grow_with_batches_or_edits(monkeypatch):
    model = on_gpu("pythia")

    def copies(budget, controls):
        monkeypatch.setenv("SRL_INTERP_TOKEN_BUDGET", str(budget))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            si.ablate(model, **OPTIONS | {"protocol": "crossed", "controls": controls})
        return sum(event.count for event in profile.key_averages() if "DtoH" in event.key)

    copies(4096, 2)  # the first call hashes the weights on the host
    assert 0 < copies(256, 20) <= copies(4096, 2)


def test_the_fingerprint_sees_one_changed_weight_and_the_callers_generator_is_left_alone():
    state = torch.cuda.get_rng_state()
    model = si.load_model(plain := tiny.module("gpt2"), tokenizer=tiny.tokenizer("gpt2"))
    torch.cuda.set_rng_state(state)
    si.load_model(plain, tokenizer=tiny.tokenizer("gpt2"))
    before = model.fingerprint()
    assert torch.cuda.get_rng_state().equal(state) and model.fingerprint() == before
    next(model.hooked.blocks[1].mlp.parameters()).data.view(-1)[7] += 1e-4
    assert model.fingerprint() != before


def test_the_callers_tf32_and_autocast_change_nothing(monkeypatch):
    expected = si.ablate(on_gpu("pythia"), **OPTIONS).log_prob
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    with torch.autocast("cuda"):
        assert si.ablate(on_gpu("pythia"), **OPTIONS).log_prob.ablated == pytest.approx(expected.ablated, abs=1e-5)
