"""The model that runs is the model that was given."""

import numpy as np
import pytest
import torch
import transformers
from accelerate import dispatch_model
from tokenizers import processors

import srl_interp as si
from srl_interp.engine.cache import Cache
from srl_interp.engine.edits import TokenEdit
from srl_interp.engine.inputs import bare_tokens
from srl_interp.engine.runner import Runner
from srl_interp.models.loading import agree
from srl_interp.support.values import digest
from tests import tiny

pytestmark = tiny.needs_bridge
TEXT = "The doctor praised the nurse"


def decoder(name, **config):
    kind, sizes = getattr(transformers, f"{name}ForCausalLM"), {"hidden_size": 32, "intermediate_size": 64}
    sizes |= {
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "vocab_size": len(tiny.tokenizer("llama")),
    }
    torch.manual_seed(0)
    return kind(
        kind.config_class(**sizes, initializer_range=0.3, pad_token_id=0, bos_token_id=1, eos_token_id=0, **config)
    ).eval()


def load(plain, **options):
    return si.load_model(plain, tokenizer=tiny.tokenizer("llama"), **options)


def surprisal(plain, text):
    ids = torch.tensor([[1, *tiny.tokenizer("llama").encode(text)]])
    return -plain(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[:, 1:].T).sum().item()


def test_a_dispatched_model_is_left_unchanged():
    plain = dispatch_model(tiny.module("gpt2"), {"": "cpu"}, force_hooks=True)
    kinds = [type(part) for part in plain.modules()]
    assert si.load_model(plain, tokenizer=tiny.tokenizer("gpt2"), dtype="float64").dtype == torch.float64
    assert plain.dtype == torch.float32 and [type(part) for part in plain.modules()] == kinds


def test_a_logit_scale_is_kept():
    plain = decoder("Granite", logits_scaling=8.0)
    assert si.surprisal(load(plain), [TEXT], unit="nats").examples()["surprisal"][0] == pytest.approx(
        surprisal(plain, TEXT), abs=1e-3
    )


def test_half_precision_leaves_the_rotations_exact_and_its_guards_tight():
    model = si.load_model(tiny.module("llama"), tokenizer=tiny.tokenizer("llama"), dtype="bfloat16")
    assert {b.dtype for name, b in model.hooked.named_buffers() if "inv_freq" in name} == {torch.float32}
    ones = torch.ones(8, dtype=torch.bfloat16)
    assert agree(ones * 1.02, ones) and not agree(ones * 1.2, ones) and not agree(ones * torch.nan, ones)


def test_a_bidirectional_decoder_is_refused():
    plain = tiny.module("gemma3")
    plain.config.use_bidirectional_attention = True
    with pytest.raises(si.SrlInterpError, match=r"both ways"):
        si.load_model(type(plain)(plain.config), tokenizer=tiny.tokenizer("gemma3"), dtype="bfloat16")


def test_an_unlisted_family_gets_the_bos_that_its_tokenizer_adds():
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tiny.tokenizer("llama").backend_tokenizer, bos_token="<bos>", eos_token="<|endoftext|>"
    )
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<bos> $A", special_tokens=[("<bos>", 1)]
    )
    assert si.load_model(decoder("Mistral"), tokenizer=tokenizer).tokenizer.frame(True) == ([1], [])


def test_a_short_sentence_beside_a_long_one_keeps_its_rotations():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "rope_theta": 1e4}
    plain = decoder("Phi3", max_position_embeddings=96, original_max_position_embeddings=12, rope_parameters=rope)
    found = si.surprisal(load(plain), [TEXT, TEXT * 4], unit="nats").examples()["surprisal"]
    assert list(found) == pytest.approx([surprisal(plain, TEXT), surprisal(plain, TEXT * 4)], abs=2e-3)


def test_a_window_that_no_layer_uses_does_not_cut_the_context():
    assert (
        load(
            decoder("Qwen2", max_position_embeddings=96, sliding_window=8, use_sliding_window=True, max_window_layers=9)
        ).context
        == 96
    )


@pytest.mark.parametrize("kind", ["multimodal", "quantised"])
def test_what_cannot_run_is_refused_before_its_weights_load(kind):
    config = (
        transformers.Gemma3Config()
        if kind == "multimodal"
        else transformers.GPT2Config(quantization_config={"quant_method": "gptq", "bits": 4})
    )
    config.save_pretrained("model")
    with pytest.raises(si.SrlInterpError, match=kind):
        si.load_model("model")


def test_an_edit_with_values_for_each_input_shares_no_prefix(gpt2):
    class ByLastToken(TokenEdit):
        site, positions, blocks = "mlp", "all", (0,)

        def block_hooks(self, model, batch, block, lay):
            values = (batch.tokens[:, -1:, None] % 7 * torch.arange(32.0)).expand(-1, batch.tokens.shape[1], -1)
            return si.hooks.ablate_site(model, "mlp", 0, replacement=lay(values))

    def run(*rows):
        read = lambda states, _: {"state": states[:, 1].T}  # noqa: E731
        return Runner(gpt2, Cache(None)).run([bare_tokens(row) for row in rows], 2, [ByLastToken()], read, "")[0][
            "state"
        ]

    np.testing.assert_allclose(run([5, 6, 8], [5, 6, 9])[:, 1:], run([5, 6, 9]), atol=1e-4)


def test_the_caches_keys_take_no_unknown_object_and_hold_the_version(monkeypatch):
    with pytest.raises(TypeError):
        digest([object()])
    Cache.open().put("probe", 1, {"a": np.ones(1)})
    monkeypatch.setattr("srl_interp.engine.cache.__version__", "99")
    assert Cache.open().get("probe", 1) is None
