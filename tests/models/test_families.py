"""The newer families in the verbs that depend on a model's wiring. Their states and edits are in test_fused.py."""

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.engine.inputs import encode
from srl_interp.models.families import FAMILIES
from srl_interp.training.spans import silence_neurons
from tests import tiny

pytestmark = tiny.needs_bridge
SENTENCE = "The doctor praised the nurse."


@pytest.fixture(params=tiny.NEWER)
def family(request):
    return request.param


@pytest.mark.parametrize("rule", ["stable", "paper", "secant", "anchored"])
def test_the_parts_add_up_to_the_plain_models_states(family, model, rule):
    result = si.decompose(model, SENTENCE, focus="doctor", rule=rule)
    expected = tiny.hidden_states(tiny.module(family), result.token_ids)
    np.testing.assert_allclose(result.beta + result.gamma + result.delta, expected, atol=2e-3)
    before = result.tokens.index(next(token for token in result.tokens if "doc" in token or token == "d"))
    assert np.abs(result.beta[-1, before]).max() > 0.01 and (
        family in tiny.ENCODERS or np.abs(result.beta[:, :before]).max() < 1e-4
    )


def test_the_anchored_rule_keeps_no_word_in_its_bias(model):
    first, second = (si.decompose(model, text, focus="doctor", rule="anchored") for text in ("doctor a", "a doctor"))
    shared = min(len(first.tokens), len(second.tokens)) - 1
    np.testing.assert_allclose(first.delta[0, :shared], second.delta[0, :shared], atol=1e-5)
    assert np.abs(first.beta[0]).max() > 0.01


def test_the_secant_rule_adds_up_over_words_through_a_gated_mlp():
    model = tiny.load("gemma3")
    words, whole = (si.decompose(model, SENTENCE, focus=focus, rule="secant") for focus in (None, SENTENCE))
    np.testing.assert_allclose(words.beta.sum(0), whole.beta, atol=1e-3)


def test_inputs_are_framed_as_the_family_was_trained(family, model, pairs):
    (item,), source = encode(model, pairs.dev[:1])[0], tiny.tokenizer(family)
    assert (item.ids[0] == source.bos_token_id) == (family in ("llama", "gemma2", "gemma3"))
    assert list(item.ids).count(model.tokenizer.separator) == {"bert": 2, "xlm-roberta": 3}.get(family, 1)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_silenced_neurons_stay_silent_and_a_tuned_model_is_read_as_it_was_trained(family, pairs, tmp_path):
    plain, seen = tiny.module(family), []
    silence_neurons(plain, {1: [3]})
    with tiny.torch_edits(plain, "neurons", {1: lambda tensor: seen.append(tensor[..., 3]) or tensor}):
        tiny.hidden_states(plain, [5, 9, 11])
    assert not torch.cat(seen).any()
    tuned = si.finetune(tiny.save(family, tmp_path / "base"), data=pairs, limit=40, epochs=1)
    own = tuned.examples().set_index("id")["f1"]
    read = (
        si.ablate(tuned, data=pairs, limit=40, neurons={0: [1]}, controls=0).examples().set_index("id")["baseline_f1"]
    )
    shared = own.index.intersection(read.index)
    assert len(shared) > 3 and np.allclose(own[shared], read[shared])


def table_row(family):
    """A family's row in the table of docs/models.md."""
    norm = "RMS" if family.norm == "rms" else "layer"
    if family.norm_after:
        norm += ", after the add"
    if family.output_norms and family.unit_gain:
        norm += ", also on outputs, gain 1 + w"

    if family.causal:
        reads = "left to right"
        frame = {True: "BOS first", False: "as it is", None: "as its tokenizer has it"}[family.needs_bos]
    else:
        reads = "both ways"
        frame = "CLS and SEP"
    if family.token_types:
        frame += ", with token types"

    cells = [family.name, reads, norm, family.mlp, family.attention, frame, ", ".join(sorted(family.capabilities))]
    return f"| {' | '.join(cells)} |"


def test_the_manual_has_the_table_of_families(request):
    rows = "\n".join(table_row(family) for family in FAMILIES.values())
    assert f"--- |\n{rows}\n\n" in (request.config.rootpath / "docs" / "models.md").read_text("utf-8")
