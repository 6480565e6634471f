"""Dictionaries run as they were trained. SAELens and sparsify are the judges."""

from dataclasses import replace

import pytest
import torch

import srl_interp as si
from tests import tiny

sae_lens, sparsify = pytest.importorskip("sae_lens"), pytest.importorskip("sparsify")
STUDY = {"data": "role-reversals", "limit": 10, "controls": 0}
TOKENS = torch.tensor([[0, 40, 41, 300, 77]])


def saelens(**metadata):
    """Each coordinate's two signs are features, so it reconstructs any site of this width."""
    about = sae_lens.saes.sae.SAEMetadata(**{"hook_name": "blocks.1.hook_resid_pre"} | metadata)
    sae, axes = sae_lens.StandardSAE(sae_lens.StandardSAEConfig(d_in=32, d_sae=64, metadata=about)), torch.eye(32)
    sae.W_enc.data, sae.W_dec.data = torch.cat([axes, -axes], 1), torch.cat([axes, -axes])
    return sae


def edited(model, target, name):
    seen = []
    hooks = [(name, lambda value, hook: seen.append(value.clone()))]
    model.hooked.run_with_hooks(TOKENS, fwd_hooks=[*hooks, *si.hooks.ablate_target(model, target), *hooks])
    return seen


@torch.no_grad()
@pytest.mark.parametrize(
    ("hook", "site", "centred"), [("hook_resid_pre", "input", True), ("attn.hook_z", "heads", False)]
)
def test_a_saelens_dictionary_edits_the_states_that_it_was_trained_on(gpt2, hook, site, centred):
    sae = saelens(hook_name=f"blocks.1.{hook}", model_from_pretrained_kwargs={"center_writing_weights": centred})
    result = si.ablate(gpt2, **STUDY, target=si.Features(sae, features=[3, 40]), method="zero", positions="all")
    assert (result.target.site, list(result.places)) == (site, [1])
    assert result.to_frame("dictionary")["variance_explained"][0] == pytest.approx(1)
    before, after = edited(gpt2, result.target, gpt2.backend.site_name(site, 1))
    codes = sae.encode((before - before.mean(-1, keepdim=True) * centred).flatten(2))
    change = sae.decode(codes.index_fill(-1, torch.tensor([3, 40]), 0)) - sae.decode(codes)
    assert change.abs().max() > 0.01 and torch.allclose((after - before).flatten(2), change, atol=1e-5)


@torch.no_grad()
def test_a_sparsify_dictionary_loses_the_feature_that_sparsify_finds(gpt2):
    coder, axes = sparsify.SparseCoder(32, sparsify.SparseCoderConfig(num_latents=64, k=30)), torch.eye(32)
    coder.encoder.weight.data = coder.W_dec.data = torch.cat([axes, -axes])
    result = si.ablate(
        gpt2, **STUDY, target=si.Features(coder, block=0, features=[3, 35]), method="zero", positions="all"
    )
    before, after = edited(gpt2, result.target, gpt2.backend.site_name("residual", 0))
    found = coder.encode(before[0])
    removed = (found.top_acts * torch.isin(found.top_indices, torch.tensor([3, 35])))[..., None] * coder.W_dec[
        found.top_indices
    ]
    assert removed.any() and torch.allclose((before - after)[0], removed.sum(1), atol=1e-5)


def test_a_misfit_another_place_and_a_transcoder_are_refused(gpt2):
    misfit = saelens()
    misfit.W_dec.data = torch.randn(64, 32)
    with pytest.raises(si.SrlInterpError, match="does not fit"):
        si.ablate(gpt2, **STUDY, target=si.Features(misfit))
    with pytest.raises(si.SrlInterpError, match="was trained at"):
        si.Features(saelens(), block=1, site="residual")
    with pytest.raises(si.SrlInterpError, match="transcoder"):
        si.Features(
            sae_lens.Transcoder(sae_lens.TranscoderConfig(d_in=32, d_sae=64, d_out=32, apply_b_dec_to_input=False)),
            block=0,
        )


def test_a_dictionary_of_another_model_is_pointed_out(gpt2):
    assert "trained on gemma-2b" in str(
        si.ablate(gpt2, **STUDY, target=si.Features(saelens(model_name="gemma-2b"), features=[1])).warnings
    )


@pytest.mark.parametrize("trained_on", ["gpt2-small", "elsewhere/gpt2"])
def test_a_folder_is_not_the_dictionarys_model_for_having_its_name(tmp_path, trained_on):
    folder = tiny.save("gpt2", tmp_path / "gpt2")
    result = si.ablate(folder, **STUDY, target=si.Features(saelens(model_name=trained_on), features=[1]))
    assert f"trained on {trained_on}" in str(result.warnings)


def test_a_dictionarys_own_model_brings_no_warning_and_an_earlier_checkpoint_does(gpt2, folder):
    def warnings(model, trained_on):
        return str(si.ablate(model, **STUDY, target=si.Features(saelens(model_name=trained_on), features=[1])).warnings)

    published = replace(gpt2, name="openai-community/gpt2", revision="607a30d")
    assert "trained on" not in warnings(folder, str(folder)) + warnings(published, "gpt2-small")
    assert "gpt2@step1000" in warnings(replace(published, branch="step1000"), "gpt2-small")


@tiny.needs_bridge
@pytest.mark.parametrize(
    ("hook", "module"),
    [
        ("mlp.hook_out", "mlp"),
        ("attn.hook_out", "self_attn.o_proj"),
        ("hook_mlp_out", "post_feedforward_layernorm"),
        ("hook_attn_out", "post_attention_layernorm"),
    ],
)
def test_gemmas_dictionaries_run_on_their_own_side_of_the_output_norm(hook, module):
    """Features 3 and 35 are the two signs of coordinate 3, so removing them zeroes it."""
    model, plain = tiny.load("gemma2"), tiny.module("gemma2")
    target = si.Features(saelens(hook_name=f"blocks.1.{hook}"), features=[3, 35])
    study = STUDY | {"method": "zero", "positions": "all", "target": target}
    result = si.ablate(model, **study)

    zero = tiny.setter([3])
    plain.model.layers[1].get_submodule(module).register_forward_hook(lambda _, args, out: zero(out.clone()))
    logits = model.hooked.run_with_hooks(TOKENS, fwd_hooks=si.hooks.ablate_target(model, result.target))
    torch.testing.assert_close(logits, plain(TOKENS).logits, atol=1e-4, rtol=0)

    # A user's hook makes the study run through those same hook functions, and not through the fused passes.
    model.hooked.add_hook("blocks.0.hook_resid_pre", lambda value, hook: value)
    assert result.log_prob.delta == pytest.approx(si.ablate(model, **study).log_prob.delta, rel=0.02)


def test_a_temporal_dictionary_is_refused():
    config = sae_lens.TemporalSAEConfig(d_in=32, d_sae=64, n_heads=2, bottleneck_factor=4, kval_topk=8)
    with pytest.raises(si.SrlInterpError, match="temporal dictionary"):
        si.Features(sae_lens.TemporalSAE(config), block=1)
