"""Surprisal against plain `transformers` and minicons, and stimuli as the evidence of an ablation."""

import math
import random

import numpy as np
import pytest
import torch
import transformers

import srl_interp as si
from tests import tiny

SENTENCES = ["The cook was praised by the xylophonist.", "A doctor left, quietly.", "The cook was here"]


@torch.no_grad()
def plain_surprisals(family, text, plain=None):
    """Each token's, in nats."""
    plain, source = plain or tiny.module(family), tiny.tokenizer(family)
    encoded = source(text, add_special_tokens=False)
    ids, words = encoded["input_ids"], encoded.word_ids()
    if family not in tiny.ENCODERS:
        bos = next(
            token for token in (source.cls_token_id, source.bos_token_id, source.eos_token_id) if token is not None
        )
        return torch.nn.functional.cross_entropy(
            plain(torch.tensor([[bos, *ids]])).logits[0, :-1], torch.tensor(ids), reduction="none"
        ).numpy()
    masked = [
        [source.mask_token_id if n >= place and words[n] == words[place] else token for n, token in enumerate(ids)]
        for place in range(len(ids))
    ]
    logits = plain(torch.tensor([[source.cls_token_id, *row, source.sep_token_id] for row in masked])).logits
    return -logits.log_softmax(-1)[range(len(ids)), range(1, len(ids) + 1), ids].numpy()


@pytest.mark.core
@pytest.mark.parametrize("family", [*tiny.FAMILIES, "gemma2", "bert"])
def test_words_are_sums_of_the_plain_models_tokens(family, model):
    result = si.surprisal(model, SENTENCES, unit="nats")
    for number, words in result.to_frame("words").groupby("sentence_number"):
        tokens = np.split(plain_surprisals(family, SENTENCES[number]), words["tokens"].cumsum()[:-1])
        assert list(words["word"]) == SENTENCES[number].split() and words["tokens"].max() > 1
        np.testing.assert_allclose(words["surprisal"], [part.sum() for part in tokens], atol=1e-3)
    alone = si.surprisal(model, SENTENCES[1]).examples()["surprisal"][0]
    assert alone * math.log(2) == pytest.approx(result.examples()["surprisal"][1], abs=1e-3)


def test_without_a_bos_the_first_word_is_missing_and_not_zero(gpt2):
    words = si.surprisal(gpt2, SENTENCES, bos=False).to_frame("words")
    assert list(words["surprisal"].isna()) == list(words["position"] == 1)


@pytest.mark.real
@pytest.mark.parametrize("name", ["gpt2", "roberta-base"])
def test_words_and_sentences_agree_with_minicons(name):
    scorer = pytest.importorskip("minicons.scorer")
    model = si.load_model(name, device="cpu")
    if model.causal:
        judge, ways = (
            scorer.IncrementalLMScorer(model.name, "cpu"),
            [{"bos_token": True, "bow_correction": own} for own in (False, True)],
        )
    else:
        source = transformers.AutoTokenizer.from_pretrained(model.name)
        source.batch_encode_plus = source  # minicons calls it by the name that transformers 4 had
        judge, ways = scorer.MaskedLMScorer(model.name, "cpu", tokenizer=source), [{"PLL_metric": "within_word_l2r"}]
    for way in ways:
        result = si.surprisal(model, SENTENCES, unit="nats", correct_spaces=way.get("bow_correction", False))
        for number, words in result.to_frame("words").groupby("sentence_number"):
            tokens = [-value for _, value in judge.token_score([SENTENCES[number]], **way)[0]][model.causal :]
            expected = [sum(part) for part in np.split(np.array(tokens), words["tokens"].cumsum()[:-1])]
            # minicons leaves out the first word's own correction, and does not count the text's end as a word's.
            corrected = way.get("bow_correction", False)
            inner = slice(1, -1) if corrected else slice(None)
            np.testing.assert_allclose(words["surprisal"][inner], expected[inner], atol=1e-3)
            assert corrected or result.examples()["surprisal"][number] == pytest.approx(sum(tokens), abs=1e-3)


def test_a_contrast_is_the_share_and_the_mean_of_the_items_differences(gpt2):
    result = si.surprisal(gpt2, "role-reversals")
    wide = result.examples().pivot(index=["item", "voice"], columns="condition", values="surprisal")
    gaps, (row,) = wide["implausible"] - wide["plausible"], result.to_frame("contrasts").itertuples()
    assert (row.accuracy, row.difference) == pytest.approx(((gaps > 0).mean(), gaps.mean())) and row.items == 80
    error = gaps.groupby("item").mean().sem()
    assert (
        row.high - row.low == pytest.approx(4 * error, rel=0.1) and row.accuracy_low < row.accuracy < row.accuracy_high
    )
    assert list(result.to_frame("groups")["group"]) == ["active", "passive"] and "bits" in str(result)


def planted_stimuli(count=60):
    """After the planted model's Agent words, and only there, w0 is likely."""
    draw = random.Random(0)
    return [
        {"item": n, "condition": condition, "prefix": f"{start} {draw.choice(cues)}", "target": "w0"}
        for n in range(count)
        for start in [" ".join(draw.sample([f"w{index}" for index in range(1, 20)], 3))]
        for condition, cues in (("good", ("actor", "baker")), ("bad", ("dawn", "noon")))
    ]


@pytest.fixture(scope="module")
def predictor():
    model = tiny.planted_model("pythia")
    with torch.no_grad():
        model.backend.unembedding()[0][model.tokenizer.encode_ids(["w0"])[0][0], 2:4] = torch.tensor([1.0, -1.0])
    return model


@tiny.needs_bridge
def test_neurons_selected_on_a_corpus_change_the_models_own_preference(predictor, planted_data):
    stimuli = si.load_stimuli(planted_stimuli())
    result = si.ablate(predictor, data=planted_data, score_on=stimuli, protocol="standard")
    on_corpus = si.ablate(predictor, data=planted_data, protocol="standard", controls=0)
    assert result.neurons == on_corpus.neurons and result.layer == 2
    assert (
        result.baseline == 100 and result.verdict.matter.answer == "harms" and "comparison set" in str(result.verdict)
    )
    difference = si.surprisal(predictor, stimuli, unit="nats").to_frame("contrasts")["difference"][0]
    assert result.log_prob.baseline == pytest.approx(difference, abs=1e-4)
    with predictor.hooked.hooks(fwd_hooks=si.hooks.ablate_target(predictor, result)):
        after = si.surprisal(predictor, stimuli, unit="nats").to_frame("contrasts")["difference"][0]
    assert result.log_prob.ablated == pytest.approx(after, abs=1e-4) and result.plot().data


@tiny.needs_bridge
@pytest.mark.parametrize("options", [{}, {"folds": 3}])
def test_stimuli_alone_select_on_some_items_and_score_the_others(predictor, options):
    result = si.ablate(predictor, data=planted_stimuli(), count=2, **options)
    assert result.neurons == {0: tiny.PLANTED["Agent"]} and result.verdict.matter.answer == "harms"
    assert (result.examples()["role"] == "Agent").sum() == (60 if options else 30)


@tiny.needs_bridge
def test_the_other_verbs_trace_the_preference(predictor, planted_data):
    stimuli = si.load_stimuli(planted_stimuli())
    shared = {"data": planted_data, "score_on": stimuli, "protocol": "standard"}
    circuit = si.circuit(predictor, **shared).to_frame().set_index("component")["log_prob_delta"]
    assert circuit.idxmin() == "mlp 0" and len(circuit) == 4
    assert list(si.dose_curve(predictor, counts=[2], **shared).to_frame()["answer"]) == ["harms"]
    patched = si.patch(predictor, **shared).to_frame().set_index(["layer", "region"])["recovered"]
    assert patched[1, "first difference"] == pytest.approx(100, abs=1) and abs(patched[1, "before"]) < 1
    cells = si.ablation_matrix(predictor, **shared).to_frame().set_index(["ablated_role", "scored_role"])["answer"]
    assert cells["Agent", "stimuli"] == "harms" != cells["Time", "stimuli"]


def test_a_contrast_that_the_intact_model_lacks_gets_no_verdict(model, pairs):
    result = si.ablate(model, data=pairs, score_on="role-reversals", neurons={2: [1]}, limit=30, controls=2)
    assert result.verdict.matter.estimate is None and "does not show the contrast" in str(result.verdict)
