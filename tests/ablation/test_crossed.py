"""The crossed protocol, on a model in which two planted neurons mark a role or mark the subject."""

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.scoring.questions import split_corpus
from tests import tiny

pytestmark = [pytest.mark.full_fit, pytest.mark.usefixtures("shared_cache")]
MARKED = {0: tiny.PLANTED["Agent"]}


def ablate(model, **options):
    """These planted neurons detect words, so only the plain mean removes them."""
    return si.ablate(model, method="mean", **options)


def without(rows, *columns):
    return [{key: value for key, value in row.items() if key not in columns} for row in rows]


@pytest.mark.core
@pytest.mark.parametrize("family", ["gpt2", "pythia", "roberta"])
def test_a_role_neuron_is_found_and_reads_as_the_role(family):
    result = ablate(tiny.planted_model(family), data=tiny.crossed_rows("role"), select="contrast", layer=1)
    assert set(MARKED[0]) <= set(result.neurons[0]) and not set(tiny.PLANTED["Time"]) & set(result.neurons[0])
    assert result.verdict.reads == "role" and "Role or position? The role." in str(result)
    assert list(result.to_frame("cells")["answer"])[:2] == ["harms", "harms"] and "companion" not in result.settings


def test_a_subject_neuron_reads_as_position_and_is_not_selected(planted):
    rows = tiny.crossed_rows("subject")
    result = ablate(planted, data=rows, neurons=MARKED, layer=1)
    cells = result.to_frame("cells").set_index(["role", "function"])
    assert result.verdict.reads == "position" and cells["baseline"].min() > 90
    assert cells["delta"][:, "subject"].max() < -20 and cells["delta"]["Agent", "elsewhere"] > -3
    assert ablate(planted, data=rows, neurons=MARKED, layer=1, protocol="standard").baseline < 70
    assert any(
        "No neuron is clearly higher" in warning
        for warning in ablate(planted, data=rows, layer=1, select="contrast").warnings
    )


def test_a_subject_neuron_is_not_taken_for_the_role_where_most_agents_are_subjects(planted):
    rows = [row for n, row in enumerate(tiny.crossed_rows("subject", 800)) if row["voice"] == "active" or n % 80 < 16]
    assert set(MARKED[0]) <= set(
        si.find_neurons(planted, data=rows, protocol="standard", points=10).neurons["Agent"][0]
    )
    found = si.find_neurons(planted, data=rows, points=10)
    assert found.to_frame()["effect_size"].max() < 0.3 and "No neuron is clearly higher for Agent" in found.warnings[0]


@pytest.mark.parametrize("options", [{}, {"neurons": MARKED}, {"select": "contrast"}])
def test_shuffled_roles_read_as_neither(planted, options):
    assert ablate(planted, data=tiny.crossed_rows("nothing"), layer=1, **options).verdict.reads == "inconclusive"


def test_the_default_selection_finds_the_role_neurons(planted):
    result = ablate(planted, data=tiny.crossed_rows("role"), count=2, layer=1)
    assert result.neurons == MARKED and result.verdict.reads == "role" and "wider" not in result.tables
    roles = result.to_frame("roles").iloc[0]
    assert roles["role_score"] < -0.5 * roles["intact_role_score"] and roles["role_high"] < 0
    assert "Role × function" in result.details()


def test_neurons_that_everything_needs_read_as_general(planted):
    everything = {0: [neuron for pair in tiny.PLANTED.values() for neuron in pair]}
    result = ablate(planted, data=tiny.crossed_rows("role"), neurons=everything, layer=1)
    assert result.verdict.reads == "general" and result.to_frame("margins")["share"].min() > 0.8


def test_a_no_comes_with_the_effect_of_five_times_as_many(planted):
    result = ablate(planted, data=tiny.crossed_rows("role"), layer=1, count=3, protocol={"margin": 50})
    assert result.verdict.matter.answer == "negligible" and list(result.to_frame("wider")["count"]) == [15]
    assert "the best 15" in str(result)


def test_a_corpus_needs_no_questions(planted):
    rows, options = tiny.crossed_rows("role", 200), {"neurons": MARKED, "layer": 1, "controls": 0}
    one_blank = [{**rows[0], "question": " "}, *rows[1:]]
    all_blank = [{**row, "question": ""} for row in rows]
    asked = ablate(planted, data=rows, **options)
    for data in (without(rows, "question"), one_blank, all_blank):
        result = ablate(planted, data=data, **options)
        assert result.log_prob == asked.log_prob and not result.settings["skipped"]
    with pytest.raises(si.SrlInterpError, match="needs the question"):
        si.Protocol(question=False, positions="question")


def test_the_readout_is_the_formula_on_the_plain_models_states(pairs):
    protocol, model = si.Protocol.named("crossed", layer=2), tiny.load("gpt2")
    scorer = tiny.fitted_scorer(model, pairs, protocol, split="dev", limit=30, seed=0, cache=False)
    items, weights = scorer.items.scored("Agent"), {k: v[0] for k, v in scorer.probe.weights.items()}
    role, expected, plain = scorer.probe.roles.index("Agent"), [], tiny.module("gpt2")
    for item in items:
        states = (tiny.hidden_states(plain, item.ids)[2, item.start :] - weights["mean"]) / weights["scale"]
        product = (states @ weights["token"].T) * (weights["verb"] @ states[item.verb[1]] + weights["offset"])
        log_probs = (states @ weights["linear"][role].T + product @ weights["gate"][role].T).log_softmax(0)
        expected.append(log_probs[item.gold[0], 0] + log_probs[item.gold[1], 1])
    np.testing.assert_allclose(scorer.score(items, [None])[0]["log_prob"][0], torch.stack(expected), atol=1e-4)


def test_qasrl_keeps_the_headline_and_constructions_gives_the_cells(gpt2, data_folder):
    result = si.ablate(gpt2, data="qasrl", limit=60, layer=2, controls=2, by="construction")
    assert set(result.examples()["sentence"]) <= {example.sentence for example in si.load_data("qasrl").dev}
    assert set(result.to_frame("cells")["corpus"]) == {"constructions"} == {result.settings["companion"]["name"]}
    assert "passive" in set(result.to_frame("groups")["construction"]) and list(result.figures()) == [
        "ablation",
        "readout",
        "margins",
        "cells",
        "groups",
    ]
    assert 0 < result.twin < 100 and "wording rule" in result.floors and "untrained model" in result.details()


@pytest.mark.parametrize("verb", [si.dose_curve, si.circuit, si.ablation_matrix, si.patch])
def test_every_result_sets_the_readout_beside_its_twin_and_floor(gpt2, pairs, verb):
    result = verb(gpt2, data=pairs, limit=30, layer=1, protocol=si.Protocol.named("crossed", controls=2))
    assert result.to_frame("readout")[["twin", "floor"]].notna().all(axis=None) and "(untrained model" in str(result)


def test_a_corpus_without_verbs_is_refused_and_one_without_subjects_says_so(planted):
    rows = tiny.crossed_rows("role")
    with pytest.raises(si.SrlInterpError, match=r"Add a column predicate.*protocol='standard'"):
        ablate(planted, data=without(rows, "predicate"), layer=1)
    result = ablate(planted, data=without(rows, "voice"), layer=1)
    assert result.verdict.reads == "inconclusive" and "does not say which phrases are subjects" in str(result.verdict)
    assert result.verdict.matter.answer == "harms" and "cells" not in result.tables


def test_a_voice_that_cannot_show_the_subject_of_other_roles_is_named_as_the_cause(planted):
    names = {"Agent": "Experiencer", "Theme": "Stimulus"}
    rows = [{**row, "role": names[row["role"]]} for row in tiny.crossed_rows("role", 120)]
    result = ablate(planted, role="Experiencer", data=rows, neurons=MARKED, layer=1, controls=2)
    assert "the column voice" in result.verdict.evidence and "Agent and Theme" in result.verdict.evidence


def test_predicates_are_taken_from_the_questions(planted):
    rows = [{**row, "question": "who helped"} for row in tiny.crossed_rows("subject")]
    given, implied = (ablate(planted, data=own, neurons=MARKED, layer=1) for own in (rows, without(rows, "predicate")))
    assert implied.log_prob == given.log_prob and "taken from their wording" in " ".join(implied.warnings)


def test_by_gives_each_values_own_effect(planted):
    result = ablate(planted, data=tiny.crossed_rows("subject"), neurons=MARKED, layer=1, by="Voice")
    groups, rows = result.to_frame("groups").set_index("group"), result.examples().query("role == 'Agent'")
    np.testing.assert_allclose(groups["delta"], rows.groupby("voice")["delta_f1"].mean()[groups.index])
    assert groups["answer"]["active"] == "harms" and groups["beyond"]["active"] < 2 * groups["beyond"]["passive"]
    with pytest.raises(si.SrlInterpError, match="Did you mean 'list'"):
        ablate(planted, data=tiny.crossed_rows("role"), by="lists")


def test_folds_score_every_item_once(planted):
    rows = without(tiny.crossed_rows("role", 80), "split")
    result = ablate(planted, data=rows, folds=4, layer=1, refit=True, count=2)
    assert sorted(result.examples()["id"]) == sorted(example.id for example in si.load_data(rows).examples)
    assert set(MARKED[0]) <= set(result.neurons[0]) and result.stability > 0.5 and result.verdict.reads == "role"
    folds = result.to_frame("folds")
    assert np.average(folds["delta"], weights=folds["n"]) == pytest.approx(result.delta) and result.refit.delta < 0


def test_no_fold_is_fitted_on_what_it_scores(pairs):
    folds = split_corpus(si.load_data(pairs.dev), "all").in_folds(3, seed=0)
    every_item = {example.item for example in pairs.dev}
    for fold in folds:
        scored = {example.item for example in fold.scored}
        assert scored and {example.item for example in fold.train} == every_item - scored


def test_transfer_fails_only_where_the_held_out_value_marks_roles_otherwise(planted):
    rows = [{**row, "kind": f"usual {row['list']}"} for row in tiny.crossed_rows("role")]
    other = {"Agent": "Theme", "Theme": "Agent"}
    rows = [
        {**row, "kind": "reversed", "role": other[row["role"]]} if n // 8 % 10 == 0 else row
        for n, row in enumerate(rows)
    ]
    result = si.probe_layers(planted, data=rows, hold_out="kind")
    f1 = result.to_frame("transfer").query("role == 'all'").set_index(["model", "layer", "kind"])["f1"].sort_index()
    assert f1["model", 1, "reversed"] < 10 and f1["model", 1].drop("reversed").min() > 90 > f1["model", 0].max()
    assert "untrained twin" in f1 and "The lowest is reversed" in str(result) and "transfer" in result.figures()
    assert "removes a whole voice" in " ".join(
        si.probe_layers(planted, data=rows, hold_out="voice", twin=False).warnings
    )
