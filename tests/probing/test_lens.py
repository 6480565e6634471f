"""A lens gives what the study itself gave, and its activations are those of plain torch hooks."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.cli.main import main
from srl_interp.probing.lens import _candidate_verbs
from tests import planted_answers, tiny

SMALL = {"data": "minimal-pairs", "limit": 40}
STUDY = {**SMALL, "controls": 0, "layer": 2}
PASSIVE = "The committee was warned by the auditor."
NEURONS = {0: [3, 17], 1: [5]}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return {"cache": tmp_path_factory.mktemp("shared")}


@pytest.fixture(scope="module")
def loaded(folder):
    return si.load_model(folder)


@pytest.fixture(scope="module")
def ablation(loaded, shared):
    return si.ablate(loaded, neurons=NEURONS, **STUDY, **shared)


def assert_equals_examples(study, look, corpus, *, prefixes=("", "ablated_"), among=None):
    """`look` makes the lens of some sentences. Its phrases, and its probabilities of the answers, are the study's."""
    examples = study.examples().query("role == 'Agent'")
    examples = (examples if among is None else examples[examples["sentence"].isin(among)]).head(6)
    by_id = {example.id: example for example in corpus.examples}
    asked = [by_id[name] for name in examples["id"]]
    view = look([one.sentence for one in asked], [one.predicate_span for one in asked])
    assert len(asked) > 2 and not any("not the study's own" in warning for warning in view.warnings)

    own = f"role == 'Agent' and layer == {study.layer}"
    phrases, tokens = view.to_frame().query(own), view.to_frame("tokens").query(own)
    for prefix in prefixes:
        assert list(phrases[f"{prefix}phrase"]) == list(examples[f"{prefix or 'baseline_'}answer"])
        for number, example in enumerate(asked):
            rows = tokens.query(f"sentence_id == {number}").reset_index()
            ends = rows["token"].str.len().cumsum().to_numpy()
            start, end = (len(example.sentence[:edge].replace(" ", "")) for edge in example.answers[0])
            first, last = np.searchsorted(ends, start, "right"), np.searchsorted(ends, end)
            starts, stops = rows[f"{prefix}start_probability"], rows[f"{prefix}end_probability"]
            expected = examples[f"{prefix or 'baseline_'}log_prob"].iloc[number]
            assert np.log(starts[first] * stops[last]) == pytest.approx(expected, abs=2e-3)
            best = phrases.iloc[number]
            found = starts[best[f"{prefix}first"]] * stops[best[f"{prefix}last"]]
            assert best[f"{prefix}probability"] == pytest.approx(found)
    return view


def test_a_saved_ablation_is_seen_through_its_own_probe_also_without_the_cache(ablation, pairs):
    path = ablation.save("result.json")
    view = assert_equals_examples(ablation, lambda text, verb: si.lens(path, text, verb=verb, cache=False), pairs)
    assert view.study_layer == 2 and (view.to_frame()["probability"] != view.to_frame()["ablated_probability"]).any()
    assert si.load_result(view.save("lens.json")) == view


def test_the_lens_of_a_model_has_the_studys_probe_even_where_many_layers_would_be_stored_coarsely(
    ablation, loaded, pairs, monkeypatch
):
    def coarse_for_many(model, items, layers, compact):
        return torch.bfloat16 if layers > 1 else torch.float32

    monkeypatch.setattr("srl_interp.scoring.probe.storage_dtype", coarse_for_many)
    view = assert_equals_examples(
        ablation, lambda text, verb: si.lens(loaded, text, verb=verb, **SMALL), pairs, prefixes=[""]
    )
    assert sorted(set(view.to_frame("probes")["layer"])) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "options",
    [
        {"heads": {0: [1], 1: [0, 2]}},
        {"target": "subspace", "erase_at": 1},
        {"target": si.Features(tiny.Dictionary(), block=0, features=[2, 7])},
        {"neurons": NEURONS, "method": "resample", "positions": "predicate"},
    ],
    ids=["heads", "subspace", "features", "resampled verb"],
)
def test_every_kind_of_target_is_ablated_as_in_its_study(options, loaded, shared, pairs):
    study = si.ablate(loaded, **options, **STUDY, **shared)
    view = assert_equals_examples(
        study, lambda text, verb: si.lens(loaded, text, verb=verb, ablation=study, **shared), pairs
    )
    units = {f"{block}.{number}" for block, numbers in study.target.places.items() for number in numbers}
    assert set(view.to_frame("activations")["unit"]) == units
    assert ("attention" in view.figures()) == ("heads" in options) and "<table>" in view._repr_html_()
    if study.target.kind == "features":
        with pytest.raises(si.SrlInterpError, match="dictionary="):
            si.lens(study.save("features.json"), PASSIVE)


def test_a_study_in_folds_is_seen_through_one_folds_probe(loaded, pairs):
    rows = [{"sentence": e.sentence, "answer": e.answer, "role": e.role, "predicate": e.predicate} for e in pairs.dev]
    corpus = si.load_data([row for row in rows if row["role"] in ("Agent", "Theme")][:90])
    study = si.ablate(loaded, data=corpus, neurons=NEURONS, folds=2, controls=0, layer=2, method="zero")
    with pytest.raises(si.SrlInterpError, match="Pass it as data="):
        si.lens(study, PASSIVE)

    view = si.lens(loaded, sorted({e.sentence for e in corpus.examples}), ablation=study, data=corpus, verb=(0, 3))
    unseen = [one.text for one in view.sentences if not any(repr(one.text) in said for said in view.warnings)]
    assert any("fitted 2 probes" in warning for warning in view.warnings) and 0 < len(unseen) < len(view.sentences)
    assert_equals_examples(
        study, lambda text, verb: si.lens(loaded, text, verb=verb, ablation=study, data=corpus), corpus, among=unseen
    )


def test_a_study_under_several_seeds_is_seen_through_the_probe_of_one(loaded, shared, pairs):
    study = si.ablate(loaded, count=3, seeds=2, **STUDY, **shared)
    seed = si.lens(loaded, PASSIVE, ablation=study, **shared).settings["seed"]
    alone = si.ablate(loaded, target=study.target, seed=seed, **STUDY, **shared)
    assert_equals_examples(alone, lambda text, verb: si.lens(loaded, text, verb=verb, ablation=study, **shared), pairs)


def test_a_planted_role_is_found_with_its_question_and_lost_with_its_neurons(planted, planted_data):
    study = si.ablate(planted, data=planted_data, protocol="standard", neurons={0: [5, 9]}, controls=0)
    asked = {"Agent": "which", "Time": "which"}
    view = si.lens(planted, "w1 noon w2 baker w3 w4", ablation=study, data=planted_data, questions=asked)
    agent, time = view.to_frame().query(f"layer == {study.layer}").itertuples()
    assert (agent.phrase, time.phrase, time.ablated_phrase) == ("baker", "noon", "noon")
    assert agent.probability > 0.5 and agent.ablated_phrase != "baker" and not view.warnings
    firing = view.to_frame("activations").sort_values("value").iloc[-1]
    assert (firing["unit"], firing["token"]) == ("0.9", "baker")
    with pytest.raises(si.SrlInterpError, match="Give the model first, and the result as ablation="):
        si.lens(study, "w1 baker", data=planted_data, questions=asked)


def test_an_ablation_of_the_models_own_answer_gets_new_probes_and_says_so(loaded, shared):
    study = si.ablate(loaded, data=planted_answers.EVENTS[:2], heads={0: [1]}, controls=0)
    view = si.lens(loaded, PASSIVE, ablation=study, **SMALL, **shared)
    assert view.study_layer is None and any("no part of its verdict" in warning for warning in view.warnings)


def test_a_probe_that_is_not_the_studys_is_reported_and_other_weights_or_data_are_refused(ablation, loaded, shared):
    examples = dict(ablation.tables["examples"])
    examples["baseline_log_prob"] = [value - 0.2 for value in examples["baseline_log_prob"]]
    other = replace(ablation, tables={**ablation.tables, "examples": examples})
    assert any("not the study's own" in said for said in si.lens(loaded, PASSIVE, ablation=other, **shared).warnings)
    with pytest.raises(si.SrlInterpError, match="does not have the weights"):
        si.lens(tiny.load("gpt2", seed=1), PASSIVE, ablation=ablation)
    with pytest.raises(si.SrlInterpError, match="does not hold the questions"):
        si.lens(ablation, PASSIVE, data="everyday")
    with pytest.raises(si.SrlInterpError, match="seed= does not apply"):
        si.lens(ablation, PASSIVE, seed=1)


@torch.no_grad()
def test_activations_and_attention_are_those_of_plain_torch(ablation, loaded, shared):
    plain, seen = tiny.module("gpt2"), {}
    plain.set_attn_implementation("eager")
    tokens = torch.tensor([[0, *tiny.tokenizer("gpt2").encode(PASSIVE)]])
    keep = {block: lambda value, block=block: seen.setdefault(block, value) for block in NEURONS}
    with tiny.torch_edits(plain, "neurons", keep):
        output = plain(tokens, output_attentions=True, output_hidden_states=True)

    expected = {block: seen[block][0, 1:, numbers].numpy() for block, numbers in NEURONS.items()}
    arrays, rows = si.activations(loaded, PASSIVE, target=ablation)
    values = si.lens(loaded, PASSIVE, ablation=ablation, **shared).to_frame("activations")
    assert "".join(rows["token"]) == PASSIVE.replace(" ", "")
    for block, numbers in NEURONS.items():
        np.testing.assert_allclose(arrays[block], expected[block], atol=1e-4)
        own = values.query(f"block == {block}")["value"].to_numpy().reshape(len(numbers), -1)
        np.testing.assert_allclose(own.T, expected[block], atol=1e-4)

    heads = replace(ablation.target, kind="heads", site="heads", places={1: (2,)}, method="zero")
    heads = replace(heads, values={1: np.zeros((1, 1), np.float32)})
    weights = si.lens(loaded, PASSIVE, ablation=replace(ablation, target=heads), **shared).to_frame("attention")
    pattern = weights.pivot(index="position", columns="key_position", values="attention")
    np.testing.assert_allclose(pattern, output.attentions[1][0, 2, 1:], atol=1e-4)

    dictionary = tiny.Dictionary()
    features = replace(ablation.target, kind="features", site="residual", places={0: (2, 7)}, dictionary=dictionary)
    found = si.activations(loaded, [PASSIVE], target=features).arrays[0]
    np.testing.assert_allclose(found, dictionary.encode(output.hidden_states[1])[0, 1:, [2, 7]], atol=1e-4)


def test_activations_run_a_corpus_as_they_run_its_sentences(loaded, pairs):
    example = pairs.dev[0]
    typed = si.activations(loaded, ["Go", example.sentence], layers=2, pooling="sentence").arrays[2]
    np.testing.assert_allclose(si.activations(loaded, [example], pooling="sentence").arrays[2][0], typed[1], atol=1e-5)
    for data, options, message in [("", {}, "is empty"), (PASSIVE, {"pooling": "answer"}, "marks no answer")]:
        with pytest.raises(si.SrlInterpError, match=message):
            si.activations(loaded, data, **options)
    with pytest.raises(si.SrlInterpError, match="no such file"):
        si.activations(loaded, "no such file.csv")


@pytest.mark.parametrize(
    ("sentence", "verbs"),
    [
        (PASSIVE, ["warned"]),
        ("The old nurse praised Bill in court.", ["praised"]),
        ("The cook got fired by the judge.", ["fired"]),
        ("The man who left thanked her.", ["left", "thanked"]),
        ("Der Hund biss den Mann.", []),
    ],
)
def test_the_words_that_can_be_the_verb(sentence, verbs):
    assert [sentence[start:end] for start, end in _candidate_verbs(sentence)] == verbs


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" ", {}, "The text is empty"),
        ([PASSIVE, ""], {}, "Sentence 2 of 2 is empty"),
        (PASSIVE, {"verb": "warn"}, "'warn' is not in"),
        ("She saw what he saw.", {"verb": "saw"}, r"at \(4, 7\) and \(16, 19\)"),
        ("The man who left thanked her.", {}, "could be 'left' or 'thanked'"),
        ([PASSIVE] * 3, {"verb": ["warned"] * 2}, "one for each"),
        ("He left" + " and so on" * 60, {}, "past the context"),
        (PASSIVE, {"roles": ["Agnet"]}, "Did you mean 'Agent'"),
        (PASSIVE, {"questions": {"Agent": "Who?"}}, "questions= does not apply"),
    ],
)
def test_a_text_that_cannot_be_read_is_refused_before_any_fit(loaded, text, options, message):
    with pytest.raises(si.SrlInterpError, match=message):
        si.lens(loaded, text, **options, **SMALL)
    assert not Path("cache-home").exists()


def test_a_later_sentence_fits_nothing_and_tokenises_no_corpus(loaded, shared, monkeypatch):
    first = si.lens(loaded, PASSIVE, **SMALL, **shared)
    monkeypatch.setattr("srl_interp.probing.lens.open_questions", None)
    both = si.lens(loaded, ["The auditor warned the committee.", PASSIVE], **SMALL, **shared)
    later = both.to_frame().query("sentence_id == 1")
    assert list(later["probability"]) == pytest.approx(list(first.to_frame()["probability"]), abs=1e-5)
    assert both.sentences[1].words == (*PASSIVE[:-1].split(), ".") and both.sentences[1].verb_words == (3,)


def test_the_command_takes_a_saved_ablation_and_its_lens_opens_without_torch(ablation, folder, capsys):
    ablation.save("study/result.json")
    texts = ["Ann, who left, thanked <b>Tom.", PASSIVE]
    with pytest.raises(SystemExit) as stop:
        main(["lens", "study", *texts, "--verb", "thanked", "--verb", "warned", "--json", "--out", "seen"])
    assert stop.value.code == 0 and json.loads(capsys.readouterr().out)["settings"]["text"] == texts

    view = si.load_result("seen")
    assert si.rerun(view, ablation=ablation) == view and "<b>" not in view._repr_html_()
    script = "import sys, srl_interp as si; si.load_result('seen').figures(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
