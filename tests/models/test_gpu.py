import pytest
import torch

import srl_interp as si
from tests import tiny

pytestmark = pytest.mark.gpu
OPTIONS = {"data": "minimal-pairs", "limit": 60, "layer": 2, "neurons": {0: range(10)}, "cache": False}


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
