from functools import cache

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.engine.batching import pad
from srl_interp.hooks.decomposition import RULES, split, unstack
from srl_interp.protoroles.decompose import Health, gradient_times_input, run_decomposition
from tests import tiny

pytestmark = pytest.mark.core
SENTENCE = "The old doctor praised the nurse."
IDS = [7, 30, 41, 12, 99, 5, 63]


@cache
def double(family):
    return si.load_model(tiny.module(family), tokenizer=tiny.tokenizer(family), dtype="float64", device="cpu")


def parts(model, sets, rule, rows=(IDS,)):
    """z, δ, β and γ of the first row, each with a layer axis."""
    tokens, mask = pad(rows, model.tokenizer.padding)
    focus = torch.tensor([[[p in chosen for p in range(tokens.shape[1])]] * len(rows) for chosen in sets])
    (store,) = run_decomposition(model, tokens, mask, focus, Health(rule), model.n_layers)
    return unstack(torch.stack([store[layer][:, 0, : len(rows[0])] for layer in range(model.n_layers + 1)], 1))


@pytest.mark.parametrize(
    ("rule", "expected"), [("paper", (0.824307, -0.393954, 0.149677)), ("secant", (0.773373, -0.386686, 0.193343))]
)
def test_the_test_vector(rule, expected):
    z, delta, beta, gamma = unstack(
        split(torch.tensor([0.75, 0.25, 1.0, -0.5]).double(), torch.nn.functional.gelu, rule)
    )
    assert [float(value) for value in (z, beta, gamma, delta)] == pytest.approx((0.580029, *expected), abs=1e-6)


def test_the_secant_has_its_limit_at_zero():
    _, _, beta, _ = unstack(split(torch.tensor([0.0, 0.0, 1.0, -1.0]).double(), torch.nn.functional.gelu, "secant"))
    assert float(beta) == pytest.approx(0.5)


@pytest.mark.parametrize("rule", RULES)
def test_the_invariants(family, rule):
    model, everything = double(family), range(len(IDS))
    z, delta, beta, gamma = parts(model, [{2, 3}, set(everything) - {2, 3}, (), everything, {2}, {3}], rule)
    close = {"atol": 2e-6, "rtol": 0}  # Pythia's rotations and softmax run in float32
    torch.testing.assert_close(z, tiny.hidden_states(tiny.module(family).double(), IDS), atol=2e-5, rtol=0)
    torch.testing.assert_close(beta + gamma + delta, z.expand_as(beta), **close)
    torch.testing.assert_close(beta[0], gamma[1], **close)
    assert not beta[2].any() and not gamma[3].any() and delta.abs().max() > 0.01
    assert model.causal == (not beta[0, :, :2].any())
    assert torch.allclose(beta[4] + beta[5], beta[0], **close) == (rule == "secant")
    _, padded_delta, padded_beta, _ = parts(model, [{2, 3}], rule, rows=(IDS, IDS + IDS))
    torch.testing.assert_close((padded_beta[0], padded_delta), (beta[0], delta), **close)


@pytest.mark.parametrize("name", ["gpt2", "pythia"])
def test_a_later_token_leaves_earlier_parts_alone_even_with_huge_scores(name):
    plain = tiny.module(name)
    with torch.no_grad():
        for key, weight in plain.named_parameters():
            weight *= 300 if "c_attn.weight" in key or "query_key_value.weight" in key else 1
    model = si.load_model(plain, tokenizer=tiny.tokenizer(name), dtype="float64", device="cpu")
    first, second = (parts(model, [{1}], "stable", rows=([*IDS[:-1], last],)) for last in (5, 6))
    for left, right in zip(first, second, strict=True):
        torch.testing.assert_close(left[..., :-1, :], right[..., :-1, :], atol=1e-9, rtol=0)


def test_anchored_parts_start_as_the_plain_models_embeddings():
    body, (_, delta, beta, _) = tiny.module("gpt2").double().transformer, parts(double("gpt2"), [{2}], "anchored")
    torch.testing.assert_close((delta[0], beta[0, 0, 2]), (body.wpe.weight[: len(IDS)], body.wte.weight[IDS[2]]))


def test_secant_equals_the_gradient_oracle(family):
    model, direction = double(family), torch.randn(tiny.WIDTH, generator=torch.Generator().manual_seed(0)).double()
    tokens, mask = pad([IDS], model.tokenizer.padding)
    oracle = gradient_times_input(
        model, tokens, mask, model.n_layers, lambda s: s[:, -1] @ direction[:, None], secant=True
    )[0]
    _, _, beta, _ = parts(model, [{position} for position in range(len(IDS))], "secant")
    torch.testing.assert_close(beta[:, -1, -1] @ direction, oracle[0], atol=1e-6, rtol=0)


@pytest.mark.parametrize("rule", ["paper", "stable"])
def test_one_block_equals_the_rules_written_out(rule):
    plain = tiny.module("gpt2").double()
    body, block = plain.transformer, plain.transformer.h[0]

    def bias_first(f, b, g, d):
        return (f(b + d) - f(d) + f(b + g + d) - f(g + d)) / 2, (f(g + d) - f(d) + f(b + g + d) - f(b + d)) / 2, f(d)

    def norm(layer, *three):
        scale = (sum(three).var(-1, unbiased=False, keepdim=True) + layer.eps).sqrt()
        b, g, d = (layer.weight * (part - part.mean(-1, keepdim=True)) / scale for part in three)
        return (b, g, d + layer.bias) if rule == "paper" else bias_first(layer, *three)

    def linear(layer, b, g, d):
        return b @ layer.weight, g @ layer.weight, layer(d)

    embedded, inside = body.wte.weight[IDS] + body.wpe.weight[: len(IDS)], (torch.arange(len(IDS)) == 2)[:, None]
    stream = embedded * inside, embedded * ~inside, 0 * embedded
    qkv = [
        part.view(len(IDS), 3, tiny.HEADS, -1).permute(1, 2, 0, 3)
        for part in linear(block.attn.c_attn, *norm(block.ln_1, *stream))
    ]
    query, key, _ = sum(qkv)
    attend = torch.nn.functional.scaled_dot_product_attention
    mixed = [attend(query, key, part[2], is_causal=True).transpose(0, 1).flatten(1) for part in qkv]
    stream = [a + b for a, b in zip(stream, linear(block.attn.c_proj, *mixed), strict=True)]
    neurons = bias_first(block.mlp.act, *linear(block.mlp.c_fc, *norm(block.ln_2, *stream)))
    expected = [a + b for a, b in zip(stream, linear(block.mlp.c_proj, *neurons), strict=True)]
    _, delta, beta, gamma = parts(double("gpt2"), [{2}], rule)
    torch.testing.assert_close([beta[0, 1], gamma[0, 1], delta[1]], expected, atol=1e-8, rtol=0)


def test_a_missing_bias_is_caught_since_no_part_is_a_remainder(gpt2, monkeypatch):
    monkeypatch.setattr("srl_interp.hooks.decomposition.split", lambda rows, function, *_: function(rows))
    with pytest.raises(si.SrlInterpError, match="do not add up"):
        si.decompose(gpt2, SENTENCE, focus="doctor")


def test_decompose_splits_the_next_token_logit(family, model):
    result, words = si.decompose(model, SENTENCE, focus="old doctor"), si.decompose(model, SENTENCE)
    assert result.beta.shape == result.hidden.shape == (tiny.LAYERS + 1, len(result.tokens), tiny.WIDTH)
    assert list(words.to_frame()["focus"]) == ["The", "old", "doctor", "praised", "the", "nurse", "."]
    np.testing.assert_allclose(words.beta[2], si.decompose(model, SENTENCE, focus=[(8, 14)]).beta, atol=1e-5)
    if model.causal:
        logits = tiny.module(family)(torch.tensor([result.token_ids])).logits[0, -1]
        assert result.to_frame()[["beta", "gamma", "delta"]].to_numpy().sum() == pytest.approx(
            logits.max().item(), abs=1e-4
        )
        assert si.decompose(model, SENTENCE, focus="old", target=5).logit == pytest.approx(logits[5].item(), abs=1e-4)
    else:
        assert not si.decompose(model, SENTENCE, focus=SENTENCE, special="delta").gamma.any()


@pytest.mark.parametrize(
    ("focus", "message"),
    [
        ("lawyer", "not in the sentence"),
        ("THE", "occurs 2 times"),
        ("octor", "cuts the token"),
        ([(0, 7), (4, 14)], "overlap"),
        ((5, 500), "covers no token"),
        (3, "substring, or character spans"),
    ],
)
def test_a_bad_focus_is_named(gpt2, focus, message):
    with pytest.raises(si.SrlInterpError, match=message):
        si.decompose(gpt2, SENTENCE, focus=focus)


def test_working_on_a_few_focus_sets_at_a_time_changes_nothing(gpt2, monkeypatch):
    whole = si.decompose(gpt2, SENTENCE)
    monkeypatch.setattr("srl_interp.hooks.decomposition._IN_CACHE", 1)
    np.testing.assert_allclose(si.decompose(gpt2, SENTENCE).beta, whole.beta, atol=1e-5)
