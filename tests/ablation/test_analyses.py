from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.stats
import sklearn.decomposition

import srl_interp as si
from srl_interp.engine.inputs import encode
from srl_interp.scoring.counterfactuals import pair_questions
from tests import tiny

pytestmark = pytest.mark.usefixtures("shared_cache")

_planted = cache(tiny.planted_model)


@pytest.fixture(params=["gpt2", "pythia", "roberta"])
def planted(request):
    return _planted(request.param)


def test_probes_find_the_layer_at_which_the_role_appears(planted, planted_data):
    result = si.probe_layers(planted, data=planted_data, protocol=tiny.LINEAR)
    f1 = result.to_frame().query("role == 'Agent'").set_index(["model", "layer"])["f1"]
    assert f1["model", 0] < 75 < 95 < f1["model", 1] and result.best_layer >= 1 and "untrained twin" in f1
    assert f1["model", 1] == si.ablate(planted, data=planted_data, protocol=tiny.LINEAR, layer=1, controls=0).baseline


def test_probes_follow_a_runs_checkpoints_and_its_result(folder, pairs):
    run = si.finetune(folder, "frozen", data=pairs, limit=60, epochs=2, checkpoints=1, learning_rate=0.05)
    along = si.probe_layers(run, data=pairs, limit=40, checkpoints=True, twin=False)
    both = si.probe_layers(folder, after=run, data=pairs, limit=40, twin=False).to_frame().groupby("model")["log_prob"]
    steps = along.to_frame().groupby("checkpoint")["log_prob"]
    assert len(steps) == 3 and list(along.figures()) == ["layers", "checkpoints"]
    np.testing.assert_allclose(steps.get_group(0), both.get_group("before"))
    assert not np.allclose(both.get_group("before"), both.get_group("after"))

    at_start = along.to_frame().query("checkpoint == 0 and role == 'all'")["f1"].max()
    assert f'last model, "step {run.steps}". The first, "step 0", peaks at {at_start:.1f} ' in along.findings()[1]


def test_revisions_are_asked_of_the_loader(gpt2, pairs, monkeypatch):
    asked = []
    monkeypatch.setattr("srl_interp.probing.layers.load_model", lambda source, **_: asked.append(source) or gpt2)
    result = si.probe_layers("org/name", revisions=["step1", "main"], data=pairs, limit=30, twin=False)
    assert asked == ["org/name@step1", "org/name@main"] and set(result.to_frame()["checkpoint"]) == {"step1", "main"}


def test_neuron_tables_equal_scipys_and_scikit_learns(planted, planted_data):
    result = si.find_neurons(planted, data=planted_data, layer=0, points=30, protocol="standard")
    scorer = tiny.fitted_scorer(
        planted, planted_data, si.Protocol(name="standard"), split="dev", limit=None, seed=42, cache=True
    )
    pooled, rows = (
        scorer.profiles.of("neurons", "train", [0], pooled=True)[0].pooled[0],
        result.to_frame().query("layer == 0"),
    )
    agents = np.array([item.example.role == "Agent" for item in scorer.profiles.inputs("train")])
    assert all(set(own) <= set(result.neurons[role][0]) for role, own in tiny.PLANTED.items())
    assert rows.set_index("neuron")["selectivity"][5] == pytest.approx(
        pooled[agents, 5].mean() / pooled[:, 5].mean(), rel=1e-4
    )
    assert set(result.to_frame("top_examples").query("layer == 0 and neuron == 5")["answer"]) == {"actor"}
    within = [
        scipy.stats.pearsonr(pooled[:, a.neuron], pooled[:, b.neuron]).statistic
        for a in rows.itertuples()
        for b in rows.itertuples()
        if a.neuron < b.neuron and a.role == b.role
    ]
    first = result.to_frame("coactivation").iloc[0]
    assert first["within"] == pytest.approx(np.mean(within), abs=1e-4) and first["low"] < first["delta"] < first["high"]
    shares = sklearn.decomposition.PCA(2).fit(pooled).explained_variance_ratio_
    assert result.variance == pytest.approx(100 * shares, abs=0.01) and result.counts().to_numpy().sum() == len(
        result.to_frame()
    )
    assert (
        si.ablate(planted, "Time", data=planted_data, protocol=tiny.LINEAR, neurons=result, controls=0).neurons
        == result.neurons["Time"]
    )


def test_the_matrix_is_diagonal_and_agrees_with_ablate(planted, planted_data):
    cells = (
        si.ablation_matrix(planted, data=planted_data, protocol=tiny.LINEAR, controls=10)
        .to_frame()
        .set_index(["ablated_role", "scored_role"])
    )
    single = si.ablate(planted, data=planted_data, protocol=tiny.LINEAR, controls=10)
    assert [cells["answer"][a, b] == "harms" for a in tiny.PLANTED for b in tiny.PLANTED] == [True, False, False, True]
    assert (
        cells["delta"]["Agent", "Agent"] == pytest.approx(single.delta)
        and cells["log_prob_low"]["Agent", "Agent"] < single.log_prob.interval[0]
    )
    assert cells["delta"]["Agent", "all"] == pytest.approx(cells["delta"]["Agent"].iloc[:2].mean())


@pytest.mark.parametrize("select", ["pca", "attribution"])
def test_the_dose_curve_reaches_the_planted_effect(planted, planted_data, select):
    result = si.dose_curve(
        planted,
        data=planted_data,
        protocol=tiny.LINEAR,
        counts=[1, 8],
        fractions=[0.125],
        layer=1,
        select=select,
        controls=2,
    )
    rows = result.to_frame()
    full = si.ablate(
        planted,
        data=planted_data,
        protocol=tiny.LINEAR,
        neurons={0: [index for _, index in result.ranking[:8]]},
        layer=1,
        controls=0,
    )
    assert list(rows["count"]) == [1, 8, 16] and rows["delta"][1] == pytest.approx(full.delta) and full.delta < -20


def test_a_dose_without_random_sets_gets_no_verdict(planted_data):
    result = si.dose_curve(_planted("gpt2"), data=planted_data, protocol="standard", fractions=[0.9], layer=1)
    assert "no dose has a verdict" in str(result) and "no matched random set" in result.warnings[0]


def test_a_circuit_follows_its_protocols_layer_and_a_tuned_models_own_head(gpt2, folder, pairs):
    assert si.circuit(gpt2, data=pairs, limit=12, protocol=si.Protocol(name="standard", layer=1)).layer == 1
    tuned = si.finetune(folder, data=pairs, limit=40, epochs=1)
    assert si.circuit(tuned, data=pairs, limit=12, protocol="paper").to_frame()["low"].notna().all()


def test_the_circuit_is_the_planted_mlp(planted, planted_data):
    result = si.circuit(planted, data=planted_data, protocol=tiny.LINEAR)
    assert list(result.to_frame().query("importance > 0")["component"]) == ["mlp 0"] and len(result.to_frame()) == 4
    assert (result.components_for_80, result.concentration, result.critical_layers) == (
        1,
        0.25,
        {"Agent": 0, "Time": 0},
    )


@pytest.mark.core
@pytest.mark.parametrize(
    ("unit", "name", "site", "indices"),
    [("head", "head 1.2", "heads", slice(16, 24)), ("layer", "attention 1", "attention", slice(None))],
)
def test_a_components_effect_equals_torch_hooks(family, model, pairs, unit, name, site, indices):
    result = si.circuit(model, data=pairs, unit=unit, method="zero", positions="all", limit=12, protocol="standard")
    scorer = tiny.fitted_scorer(
        model, pairs, si.Protocol(name="standard", layer="final"), split="dev", limit=12, seed=42, cache=True
    )
    plain, weight = (
        tiny.module(family),
        scorer.probe.weights["weight"][0, scorer.probe.roles.index("Agent")],
    )
    with tiny.torch_edits(plain, site, {1: tiny.setter(indices)}):
        expected = [
            tiny.gold_log_prob(tiny.hidden_states(plain, i.ids)[-1], i, weight) for i in scorer.items.scored("Agent")
        ]
    assert result.to_frame().set_index("component")["log_prob_ablated"][name] == pytest.approx(
        np.mean(expected), abs=1e-4
    )
    assert len(result.to_frame()) == tiny.LAYERS * (tiny.HEADS if unit == "head" else 2)


def test_compare_is_a_paired_test(planted, planted_data, tmp_path):
    a, b = (
        si.ablate(planted, data=planted_data, protocol=tiny.LINEAR, neurons={0: own}, layer=1, controls=0)
        for own in ([5, 9], [9, 70])
    )
    result = si.compare(a, b.save(tmp_path / "b.json"))
    test = scipy.stats.ttest_rel(*(r.examples().query("role == 'Agent'")["delta_f1"] for r in (a, b)))
    assert result.difference == pytest.approx(a.delta - b.delta) and (result.shared_neurons, result.jaccard) == (
        1,
        1 / 3,
    )
    assert result.interval == pytest.approx(tuple(test.confidence_interval()), abs=1)
    other = replace(b, settings={**b.settings, "model": {**b.settings["model"], "fingerprint": "another"}})
    assert si.compare(a, other).jaccard is None


def test_patching_moves_all_at_the_changed_words_and_nothing_before_them(model, pairs):
    result = si.patch(model, layer=2, limit=40)
    shifts = result.to_frame().set_index(["layer", "region"])["shift"]
    assert (
        shifts[0, "between"] == pytest.approx(result.full_shift, abs=1e-5)
        and abs(shifts[0].drop("between")).max() < 1e-5
    )
    assert (abs(shifts[1, "first phrase"]) < 1e-7) == model.causal and abs(shifts[1, "second phrase"]) > 1e-7
    for pair in pair_questions(encode(model, [e for e in pairs.dev if e.role == "Agent"])[0]):
        own, other = pair.source.example, pair.counterfactual_inputs[0].example
        assert own.voice != other.voice and own.answer.lower() != other.answer.lower()


def test_cka_equals_the_statistic_on_plain_states(family, model, pairs):
    corpus = replace(pairs, dev=pairs.dev[::30])
    items, other = encode(model, corpus.dev)[0], tiny.load(family, seed=1)
    states = [[tiny.hidden_states(tiny.module(family, seed), item.ids) for item in items] for seed in (0, 1)]
    for protocol, first in (("standard", 1), ("paper", 0)):
        left, right = (np.stack([state[:, first:].mean(1) for state in own], 1) for own in states)
        found = (
            si.cka(model, other, data=corpus, protocol=protocol).to_frame().set_index(["layer", "other_layer"])["cka"]
        )
        assert found[1, 3] == pytest.approx(si.linear_cka(left[1], right[3], debiased=protocol == "standard"), abs=1e-4)


def test_cka_along_a_run_starts_at_one_and_falls(folder, pairs):
    run = si.finetune(folder, data=pairs, limit=100, epochs=2, checkpoints=1, learning_rate=0.02)
    values = si.cka(folder, run, data=pairs, limit=40).to_frame().query("layer == 3")["cka"]
    assert len(values) == 3 and values.iloc[0] == pytest.approx(1) and values.iloc[-1] < 0.99
    assert list(si.cka(run, data=pairs, limit=40).to_frame().query("layer == 3")["cka"]) == pytest.approx(list(values))
