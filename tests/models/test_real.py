"""The published checkpoints, which the first run downloads."""

from functools import cache

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.models.loading import has_hooked_transformer
from srl_interp.models.plain import load_plain
from tests import tiny

pytestmark = pytest.mark.real
SENTENCE = "The police dog tirelessly followed the ruthless criminal."


def final_tolerance(model):
    """In float32, transformers' own two attention kernels differ by 1.3e-4 at Pythia-70M's last layer."""
    return 1e-3 if model.family.name == "pythia" else 1e-4


@cache
def plain(name):
    return load_plain(name).module


@pytest.fixture(scope="module", params=["gpt2", pytest.param("pythia-70m", marks=pytest.mark.core), "roberta-base"])
def real(request):
    yield plain(request.param), si.load_model(request.param, device="cpu")
    plain.cache_clear()


def test_ablation_equals_plain_torch_hooks(real):
    reference, model = real
    tokens = torch.tensor(model.tokenizer.encode_ids([SENTENCE]))
    with tiny.torch_edits(reference, "neurons", {2: tiny.setter(list(range(50)))}):
        expected = tiny.hidden_states(reference, tokens[0])[-1]
    with torch.no_grad():
        found = model.run(tokens, tokens >= 0, hooks=si.hooks.ablate_neurons(model, {2: range(50)}))[0]
    assert (found - expected).abs().max() < final_tolerance(model) * expected.abs().max()


@pytest.mark.parametrize("rule", ["stable", "paper", "secant"])
def test_the_parts_add_up_to_the_plain_models_states(real, rule):
    reference, model = real
    result = si.decompose(model, SENTENCE, focus="The police dog", rule=rule)
    expected = tiny.hidden_states(reference, result.token_ids).numpy()
    errors = np.abs(result.beta + result.gamma + result.delta - expected).max((1, 2)) / np.abs(expected).max((1, 2))
    assert result.beta.dtype == np.float32 and result.completeness_error < 1e-4
    assert errors[:-1].max() < 1e-4 and errors[-1] < final_tolerance(model)
    if rule == "paper" and not model.causal:
        assert "diverges" in result.warnings[0]


def test_the_bundled_heads_tell_an_agent_from_a_thing(real):
    _, model = real
    if model.family.name == "pythia":
        with pytest.raises(si.SrlInterpError, match="no proto-role head"):
            si.explain(model, SENTENCE, predicate="followed", argument="The police dog")
        return
    cook, rice = (
        si.explain(model, "The cook burned the rice.", predicate="burned", argument=argument, rule="secant")
        for argument in ("The cook", "the rice")
    )
    assert "sentient" in cook.predicted and "sentient" not in rice.predicted


@pytest.mark.core
def test_a_custom_gpt_converts_and_finds_its_tokenizer():
    reference = si.custom_gpt("tiny").eval()
    model = si.load_model(reference, device="cpu")
    tokens = torch.tensor(model.tokenizer.encode_ids([SENTENCE]))
    assert len(model.tokenizer) == 30522
    torch.testing.assert_close(si.to_hooked(model)(tokens), reference(tokens).logits, atol=1e-4, rtol=0)


@pytest.mark.core
def test_a_model_that_the_user_wrapped_gives_the_same_result():
    import transformer_lens
    from transformer_lens.model_bridge import TransformerBridge

    if has_hooked_transformer():
        own = transformer_lens.HookedTransformer.from_pretrained_no_processing("EleutherAI/pythia-70m", device="cpu")
    else:
        own = TransformerBridge.boot_transformers("EleutherAI/pythia-70m", device="cpu")
    options = {"data": "minimal-pairs", "limit": 20, "layer": 2, "controls": 0, "neurons": {1: range(40)}}
    theirs, ours = si.ablate(own, **options), si.ablate("pythia-70m", **options)
    assert theirs.log_prob.delta == pytest.approx(ours.log_prob.delta, abs=1e-3)
    assert not theirs.settings["model"]["user_hooks"]
