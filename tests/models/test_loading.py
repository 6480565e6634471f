import copy

import pytest
import torch
import transformers

import srl_interp as si
from srl_interp.models.backend import SITES
from srl_interp.models.loading import has_hooked_transformer, untrained_model
from tests import tiny

pytestmark = pytest.mark.core
TOKENS = torch.tensor([[7, 30, 41, 12, 99, 5]])
QUICK = {"data": tiny.fewest_pairs(), "protocol": "standard", "neurons": {0: [1, 2]}, "layer": 2, "controls": 2}


def test_converted_logits_equal_the_plain_models(family):
    plain = tiny.module(family)
    hooked = si.to_hooked(plain)
    assert type(hooked).__name__ == ("HookedTransformer" if has_hooked_transformer() else "TransformerBridge")
    torch.testing.assert_close(hooked(TOKENS).cpu(), plain(TOKENS).logits, atol=1e-4, rtol=0)


def test_every_form_of_a_model_gives_one_result(family, tmp_path):
    tokenizer, folder = tiny.tokenizer(family), tiny.save(family, tmp_path / "saved")
    forms = [
        folder,
        tiny.module(family),
        tiny.module(family).base_model,
        si.to_hooked(folder),
        si.load_model(str(folder)),
    ]
    # The crossed protocol also makes an untrained model of each form, which is slow and alike in all families.
    options = QUICK | {"protocol": "crossed"} if family == "gpt2" else QUICK
    first, *rest = (si.ablate(form, tokenizer=tokenizer, cache=False, **options).log_prob for form in forms)
    assert [effect.ablated for effect in rest] == pytest.approx([first.ablated] * 4, abs=1e-4)


def test_the_callers_module_and_tokenizer_are_untouched(family):
    plain, tokenizer = tiny.module(family).train().half(), copy.deepcopy(tiny.tokenizer(family))
    tokenizer.padding_side = "left"
    weights, definition = copy.deepcopy(plain.state_dict()), tokenizer.backend_tokenizer.to_str()
    special, random_state = dict(tokenizer.special_tokens_map), torch.get_rng_state()
    assert si.load_model(plain, tokenizer=tokenizer, device="cpu").dtype == torch.float32
    si.to_hooked(plain, tokenizer=tokenizer)
    torch.testing.assert_close(plain.state_dict(), weights)
    assert plain.training and torch.get_rng_state().equal(random_state)
    assert (tokenizer.backend_tokenizer.to_str(), tokenizer.special_tokens_map) == (definition, special)


def test_a_users_hook_applies_and_survives(family):
    model = tiny.load(family)
    before = si.ablate(model, **QUICK)
    model.hooked.add_hook("blocks.1.mlp.hook_post", lambda value, hook: value * 0)
    model.hooked.train()
    logits = model.run(TOKENS, TOKENS > 0)
    after = si.ablate(model, **QUICK)
    assert after.settings["model"]["user_hooks"] and not before.settings["model"]["user_hooks"]
    assert "with added hooks" in after.source and "hooks" not in before.source
    assert after.log_prob.baseline != pytest.approx(before.log_prob.baseline)
    assert model.hooked.training and model.run(TOKENS, TOKENS > 0).equal(logits)


def test_a_hook_in_a_with_block_bypasses_the_cache(model):
    before = si.ablate(model, **QUICK)
    with model.hooked.hooks(fwd_hooks=[("blocks.1.mlp.hook_post", lambda value, hook: value * 0)]):
        during = si.ablate(model, **QUICK)
    assert during.settings["model"]["user_hooks"] and not before.settings["model"]["user_hooks"]
    assert during.log_prob.baseline != pytest.approx(before.log_prob.baseline)
    assert si.ablate(model, **QUICK) == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_hooks_do_not_outlive_an_error(model, failure):
    def fail(value, hook):
        raise failure

    intact = model.run(TOKENS, TOKENS > 0)
    with pytest.raises(failure):
        model.run(
            TOKENS, TOKENS > 0, hooks=[*si.hooks.ablate_neurons(model, {0: [1]}), ("blocks.1.mlp.hook_post", fail)]
        )
    assert not model.has_user_hooks() and model.run(TOKENS, TOKENS > 0).equal(intact)


def test_a_hook_that_never_fires_raises(model):
    with pytest.raises(si.SrlInterpError, match="never fired"):
        model.run(TOKENS, TOKENS > 0, hooks=si.hooks.ablate_neurons(model, {2: [1]}), layer=1)


def test_a_torch_hook_that_wrapping_would_silence_is_refused():
    plain = tiny.module("gpt2")
    plain.transformer.h[0].attn.c_attn.register_forward_hook(lambda *args: args[2] * 0)
    with pytest.raises(si.SrlInterpError, match="hooks that do not survive"):
        si.load_model(plain, tokenizer=tiny.tokenizer("gpt2"))


def test_a_tokenizer_that_does_not_fit_is_refused():
    with pytest.raises(si.SrlInterpError, match="does not fit"):
        si.load_model(si.custom_gpt("tiny", layers=1, width=8), tokenizer=tiny.tokenizer("gpt2"))
    with pytest.raises(si.SrlInterpError, match="does not fit"):
        si.load_model(tiny.module("gpt2"), tokenizer=transformers.BertTokenizer())
    with pytest.raises(si.SrlInterpError, match="names no tokenizer"):
        si.load_model(tiny.module("gpt2"))


def test_bad_sources_are_named(tmp_path):
    config = transformers.ElectraConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, vocab_size=50)
    damaged = tiny.save("gpt2", tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut short")
    for source, message in [
        (transformers.ElectraForMaskedLM(config), "'electra' is not supported"),
        ("./nowhere", "no model folder"),
        ("not a model!", "Cannot load the model"),
        (damaged, "whole config.json and weights"),
        (42, "A model is a hub id"),
    ]:
        with pytest.raises(si.SrlInterpError, match=message):
            si.load_model(source)


@pytest.mark.skipif(not has_hooked_transformer(), reason="needs TransformerLens 3.9")
def test_roberta_on_the_old_release_says_what_to_install():
    config = transformers.RobertaConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, vocab_size=900)
    with pytest.raises(si.SrlInterpError, match="needs TransformerLens 4"):
        si.load_model(transformers.RobertaForMaskedLM(config), tokenizer=tiny.tokenizer("gpt2"))


def test_processed_weights_are_recorded_and_refused_for_decomposition():
    model = tiny.load("gpt2")
    model.hooked.process_weights_() if has_hooked_transformer() else model.hooked.enable_compatibility_mode()
    assert any("processed" in warning for warning in si.ablate(model, **QUICK).warnings)
    with pytest.raises(si.SrlInterpError, match="unprocessed"):
        si.decompose(model, "The doctor praised the nurse.", focus="doctor")


@tiny.needs_bridge
def test_an_unknown_decoder_is_checked_and_gets_neurons_only():
    plain, model = tiny.module("mistral"), tiny.load("mistral")
    with tiny.torch_edits(plain, "neurons", {1: tiny.setter([3, 4])}):
        expected = tiny.hidden_states(plain, TOKENS[0])[-1]
    found = model.run(TOKENS, TOKENS > 0, hooks=si.hooks.ablate_neurons(model, {1: [3, 4]}))
    torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=0)
    with pytest.raises(si.SrlInterpError, match="only neurons"):
        si.circuit(model, data="minimal-pairs", limit=30)
    with pytest.raises(si.SrlInterpError, match="capability 'decomposition'"):
        si.decompose(model, "The doctor left.", focus="doctor")


@tiny.needs_bridge
def test_an_unknown_decoder_whose_site_is_wrong_is_refused(monkeypatch):
    monkeypatch.setitem(SITES, "neurons", "blocks.{}.attn.hook_in")
    with pytest.raises(si.SrlInterpError, match="cannot be analysed"):
        tiny.load("mistral")


def test_another_dtype_makes_a_copy(model):
    double = si.load_model(model, dtype="float64")
    assert (model.dtype, double.dtype) == (torch.float32, torch.float64)
    edit = {"hooks": si.hooks.ablate_site(model, "mlp", 1)}
    torch.testing.assert_close(
        double.run(TOKENS, TOKENS > 0, **edit).float(), model.run(TOKENS, TOKENS > 0, **edit), atol=1e-4, rtol=0
    )


def test_the_untrained_model_is_seeded_and_unlike_the_trained_one(model):
    first, second = (untrained_model(model, 1) for _ in range(2))
    assert first.fingerprint() == second.fingerprint() != model.fingerprint()


@pytest.mark.parametrize(
    ("size", "blocks", "everything"),
    [
        ("tiny", 396_800, 4_369_152),
        ("small", 3_159_552, 11_104_256),
        ("base", 18_915_328, 34_804_736),
        ("medium", 56_704_512, 80_538_624),
    ],
)
def test_custom_sizes_are_the_papers(size, blocks, everything):
    with torch.device("meta"):
        model = si.custom_gpt(size)
    assert (model.num_parameters(exclude_embeddings=True), model.num_parameters()) == (blocks, everything)
