"""Models as people keep them, and torch as they have set it."""

import copy
import gc
import weakref
from contextlib import contextmanager

import numpy as np
import peft
import pytest
import torch

import srl_interp as si
from tests import tiny

OPTIONS = {"data": tiny.fewest_pairs(), "layer": 2, "controls": 0, "cache": False, "protocol": "standard"}
TEXT = "The doctor praised the nurse."


def baseline(model, **options):
    return si.ablate(model, neurons={0: [1]}, **OPTIONS, **options).log_prob.baseline


@pytest.mark.core
@pytest.mark.parametrize("family", ["gpt2", "pythia"])
def test_the_model_that_is_handed_out_keeps_every_word(family, tmp_path):
    hooked, source = si.to_hooked(tiny.save(family, tmp_path)), tiny.tokenizer(family)
    ids = source(TEXT)["input_ids"]
    assert (
        hooked.to_tokens(TEXT, prepend_bos=False)[0].tolist() == ids == hooked.to_tokens(TEXT)[0].tolist()[-len(ids) :]
    )
    assert hooked.to_tokens(TEXT, prepend_bos=True)[0].tolist() == [source.eos_token_id, *ids]


@pytest.mark.real
@tiny.needs_bridge
@pytest.mark.parametrize("name", ["gpt2", "pythia-70m"])
def test_it_tokenises_as_a_stock_model_does(name):
    from transformer_lens.model_bridge import TransformerBridge

    ours = si.to_hooked(name)
    stock = TransformerBridge.boot_transformers(ours.original_model.name_or_path, device="cpu")
    for bos in (None, True, False):
        assert ours.to_tokens(TEXT, prepend_bos=bos).tolist() == stock.to_tokens(TEXT, prepend_bos=bos).tolist()


def test_an_adapter_gives_the_merged_models_result_in_every_form(folder, tmp_path):
    plain = type(tiny.module("gpt2")).from_pretrained(folder)
    config = peft.LoraConfig(target_modules=["c_fc"], init_lora_weights=False, fan_in_fan_out=True)
    adapted = peft.get_peft_model(copy.deepcopy(plain), config)
    adapted.save_pretrained(tmp_path / "adapter")
    loaded, weights = copy.deepcopy(plain), copy.deepcopy(adapted.state_dict())
    loaded.load_adapter(str(tmp_path / "adapter"))
    merged = baseline(copy.deepcopy(adapted).merge_and_unload())
    assert [baseline(form) for form in (adapted, tmp_path / "adapter", loaded)] == pytest.approx([merged] * 3, abs=1e-4)
    assert abs(merged - baseline(plain)) > 1e-3 and all(
        adapted.state_dict()[name].equal(own) for name, own in weights.items()
    )


def test_a_compiled_model_gives_its_modules_result():
    plain, options = tiny.module("gpt2"), {"tokenizer": tiny.tokenizer("gpt2")}
    assert baseline(torch.compile(plain, backend="eager"), **options) == baseline(plain, **options)


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_callers_torch_state_changes_nothing(folder):
    def run():
        return si.ablate(folder, select="attribution", count=3, **OPTIONS).log_prob, si.decompose(folder, TEXT).logit

    expected = run()
    for state in (torch.inference_mode, torch.no_grad, doubles, lambda: torch.autocast("cpu")):
        with state():
            assert run() == expected, state


def test_loading_seeds_no_other_generator(folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: pytest.fail("the GPUs' generators were reseeded"))
    before = torch.get_rng_state()
    si.load_model(folder)
    assert torch.get_rng_state().equal(before)


def test_a_model_in_bfloat16_is_decomposed_in_float32(folder):
    result = si.decompose(si.load_model(folder, dtype="bfloat16"), TEXT, target=np.int64(7))
    assert result.settings["model"]["dtype"] == "float32" and result.completeness_error < 1e-4


def test_many_focus_sets_give_the_same_arrays_from_a_file(gpt2, monkeypatch):
    held = si.decompose(gpt2, TEXT)
    monkeypatch.setattr("srl_interp.scoring.profiles.IN_MEMORY", 0)
    assert si.decompose(gpt2, TEXT) == held


def test_a_model_that_nobody_holds_is_freed_before_the_next_is_loaded(folder, monkeypatch):
    monkeypatch.setattr("srl_interp.models.torch_state.LARGE", 0)
    gc.disable()
    try:
        parts = [weakref.ref(part) for part in si.load_model(folder).hooked.modules()]
        si.load_model(folder)
        assert not any(part() is not None for part in parts)
    finally:
        gc.enable()


@pytest.mark.real
def test_a_branch_is_recorded_as_its_commit():
    assert len(si.load_model("pythia-70m@main").revision) == 40
