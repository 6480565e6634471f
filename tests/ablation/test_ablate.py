import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.engine.batching import TOKEN_BUDGETS
from srl_interp.support.values import generator
from tests import tiny

pytestmark = pytest.mark.core
NEURONS = {0: (3, 17, 40), 1: (5,)}


def scorer_of(model, result, corpus):
    settings = result.settings
    options = {name: settings[name] for name in ("split", "limit", "seed")}
    return tiny.fitted_scorer(model, corpus, si.Protocol.named(settings["protocol"]), cache=True, **options)


@pytest.mark.parametrize("method", ["zero", "mean"])
def test_the_result_equals_the_same_edit_with_torch_hooks(family, model, pairs, method):
    result = si.ablate(
        model, data=pairs, neurons=NEURONS, layer=2, method=method, limit=30, controls=0, protocol="standard"
    )
    scorer, plain, seen = scorer_of(model, result, pairs), tiny.module(family), {0: [], 1: []}
    watchers = {block: lambda t, block=block: seen[block].append(t[0, 1:]) or t for block in NEURONS}
    with tiny.torch_edits(plain, "neurons", watchers):
        for item in scorer.items.train:
            tiny.hidden_states(plain, item.ids)
    means = {block: torch.cat(values).mean(0) * (method == "mean") for block, values in seen.items()}
    edits = {block: tiny.setter(list(own), means[block][list(own)], start=1) for block, own in NEURONS.items()}
    weight = scorer.probe.weights["weight"][0, scorer.probe.roles.index("Agent")]
    with tiny.torch_edits(plain, "neurons", edits):
        items = scorer.items.scored("Agent")
        expected = [tiny.gold_log_prob(tiny.hidden_states(plain, item.ids)[2], item, weight) for item in items]
    np.testing.assert_allclose(result.examples().query("role == 'Agent'")["ablated_log_prob"], expected, atol=1e-4)
    assert result.log_prob.ablated == pytest.approx(np.mean(expected), abs=1e-4)


@pytest.mark.parametrize("name", ["gpt2", "pythia", "roberta"])
@pytest.mark.parametrize("select", ["pca", "attribution"])
def test_planted_neurons_are_found_and_matter(name, select, planted_data):
    result = si.ablate(tiny.planted_model(name), "arg0", data=planted_data, protocol=tiny.LINEAR, select=select)
    assert set(tiny.PLANTED["Agent"]) <= set(result.neurons[0]) and not set(tiny.PLANTED["Time"]) & set(
        result.neurons[0]
    )
    assert result.baseline > 95 > 40 > max(result.floors.values())
    assert result.interval[0] <= result.delta <= result.interval[1] < -20 and abs(result.control_delta) < 3
    assert (result.verdict.matter.answer, result.verdict.specific.answer) == ("harms", "harms")
    assert "Do the neurons matter to the probe? Yes." in str(result)


def test_with_shuffled_roles_nothing_is_found(planted):
    with pytest.raises(si.SrlInterpError, match=r"has no neurons.*attribution"):
        si.ablate(planted, data=tiny.planted_rows(shuffle_roles=True), protocol="standard")


def test_idle_neurons_are_negligible_and_another_roles_are_not_specific(planted, planted_data):
    assert (
        si.ablate(planted, data=planted_data, protocol=tiny.LINEAR, neurons={0: [60, 61]}).verdict.matter.answer
        == "negligible"
    )
    assert (
        si.ablate(
            planted, data=planted_data, protocol=tiny.LINEAR, neurons={0: tiny.PLANTED["Time"]}
        ).verdict.specific.answer
        == "helps"
    )


def test_resampling_depends_on_the_question_and_not_on_its_batch(gpt2, pairs, monkeypatch):
    options = {"data": pairs, "neurons": NEURONS, "layer": 2, "method": "resample", "limit": 40, "cache": False}
    batched = si.ablate(gpt2, controls=0, **options).examples()["delta_log_prob"]
    monkeypatch.setitem(TOKEN_BUDGETS, "cpu", 1)
    np.testing.assert_allclose(si.ablate(gpt2, controls=0, **options).examples()["delta_log_prob"], batched, atol=1e-4)
    assert batched.abs().min() > 0


def test_positions_limit_the_edit(planted, planted_data):
    options = {"data": planted_data, "neurons": {0: tiny.PLANTED["Agent"]}, "controls": 0, "protocol": tiny.LINEAR}
    deltas = {name: si.ablate(planted, positions=name, **options).delta for name in ("question", "answer", "sentence")}
    assert deltas["question"] == 0 and max(deltas["answer"], deltas["sentence"]) < -20


def test_the_paper_protocol(gpt2, pairs):
    result = si.ablate(gpt2, data=pairs, protocol="paper", neurons=NEURONS, limit=60)
    seeds = result.to_frame("seeds")
    assert list(seeds["seed"]) == [42, 1042, 2042, 3042, 4042] and seeds["baseline"].nunique() > 1
    assert result.layer == tiny.LAYERS and len(result.controls) == 5
    assert result.interval == pytest.approx(seeds["delta"].mean() + np.array([-1, 1]) * seeds["delta"].std())
    assert any("does not beat" in warning for warning in result.warnings)


def test_standard_chooses_nothing_on_the_scored_split(planted, planted_data):
    other = si.load_data(
        [{**row, "answer": row["sentence"].split()[0]} if row["split"] == "dev" else row for row in tiny.planted_rows()]
    )
    first, second = (si.ablate(planted, data=data, protocol=tiny.LINEAR) for data in (planted_data, other))
    assert (first.neurons, first.layer, first.controls) == (second.neurons, second.layer, second.controls)
    flawed = si.ablate(planted, data=planted_data, protocol=si.Protocol(name="standard", select_on="scored"))
    assert any("scored split" in warning for warning in flawed.warnings)


def test_score_on_takes_all_of_a_small_set_and_keeps_it_out_of_training(planted, planted_data):
    stimuli = [{key: value for key, value in row.items() if key != "split"} for row in tiny.planted_rows(count=20)]
    result = si.ablate(planted, data=planted_data, protocol=tiny.LINEAR, score_on=stimuli)
    assert len(result.examples()) == 40 and set(result.examples()["list"]) == {0, 1, 2}
    assert result.settings["skipped"] == {"training sentence is also scored": 30} and "(all)" in str(result)


@pytest.mark.usefixtures("few_pairs_by_name")
def test_settings_run_it_again(gpt2, pairs):
    first = si.ablate(gpt2, data=pairs, select="attribution", count=3, method="zero", limit=60, seed=3, controls=2)
    names = ("role", "protocol", "select", "count", "split", "limit", "seed")
    assert (
        si.ablate(gpt2, data=first.settings["data"]["name"], cache=False, **{n: first.settings[n] for n in names})
        == first
    )
    assert si.ablate(gpt2, data=pairs, neurons=first, limit=60, controls=0).neurons == first.neurons


def test_a_refitted_probe_finds_what_was_moved_but_not_what_is_gone(planted, planted_data):
    result = si.ablate(
        planted,
        data=planted_data,
        protocol=tiny.LINEAR,
        neurons={0: tiny.PLANTED["Agent"]},
        layer=1,
        refit=True,
        controls=0,
    )
    assert result.refit.baseline == result.baseline and result.ablated <= result.refit.ablated < 75


def test_the_language_loss_is_the_plain_models(pairs, gpt2):
    result = si.ablate(
        gpt2,
        data=pairs,
        neurons=NEURONS,
        method="zero",
        lm_loss=True,
        layer=2,
        controls=2,
        score_on=list(pairs.dev[:60]),
        limit=60,
    )
    plain = tiny.module("gpt2")
    inputs = [torch.tensor(ids)[None] for ids in gpt2.tokenizer.encode_ids(list({e.sentence for e in pairs.dev[:60]}))]
    with torch.no_grad():
        intact = np.mean([plain(ids, labels=ids).loss for ids in inputs])
        with tiny.torch_edits(plain, "neurons", {b: tiny.setter(list(own), start=1) for b, own in NEURONS.items()}):
            ablated = np.mean([plain(ids, labels=ids).loss for ids in inputs])
    assert (result.lm_loss.baseline, result.lm_loss.ablated) == pytest.approx((intact, ablated), abs=1e-4)


def test_an_encoders_masked_loss_is_the_plain_models(pairs):
    model, plain, scored = tiny.load("roberta"), tiny.module("roberta"), list(pairs.dev[:60])
    options = {"neurons": {0: range(60)}, "method": "zero", "limit": 60, "controls": 0}
    loss, losses = si.ablate(model, data=pairs, score_on=scored, lm_loss=True, **options).lm_loss, []
    for ids in model.tokenizer.encode_ids(list({example.sentence for example in scored})):
        whole = np.array([model.tokenizer.opener, *ids, model.tokenizer.separator], np.int32)
        picks = 1 + generator("mask", 42, whole).permutation(len(ids))[: round(0.15 * len(ids))]
        tokens, labels = torch.tensor(whole).long()[None], torch.full((1, len(whole)), -100)
        labels[0, picks], tokens[0, picks] = tokens[0, picks], model.tokenizer.mask
        with torch.no_grad():
            intact = plain(tokens, labels=labels).loss
            with tiny.torch_edits(plain, "neurons", {0: tiny.setter(list(range(60)), start=1)}):
                losses.append((intact, plain(tokens, labels=labels).loss))
    assert (loss.baseline, loss.ablated) == pytest.approx(tuple(np.mean(losses, 0)), abs=1e-4)


def test_a_whole_layer_has_no_controls_and_no_verdict(gpt2, pairs):
    result = si.ablate(gpt2, data=pairs, neurons={0: range(tiny.NEURONS)}, layer=1, limit=30, protocol="standard")
    assert result.control_delta is None and result.verdict.matter.answer == "inconclusive"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"role": "Agnet"}, "Did you mean 'Agent'"),
        ({"role": "Direction"}, "no questions with the role"),
        ({"protocol": "strict"}, "Unknown protocol"),
        ({"method": "noise"}, "word-mean, mean, zero, resample"),
        ({"neurons": {7: [1]}}, "blocks 0 to 2"),
        ({"neurons": {0: [128]}}, "neurons 0 to 127"),
        ({"neurons": {}}, "is empty"),
        ({"neurons": {2: [1]}, "layer": 2}, "block 2 has no effect"),
        ({"layer": 9}, "from 1 to 3"),
        ({"limit": 0}, "limit must be"),
        ({"split": "holdout"}, "Unknown split"),
        ({"retrain": True}, "already wrapped"),
        ({"data": tiny.planted_rows(count=12), "protocol": "standard"}, "too few Agent questions: 3"),
    ],
)
def test_bad_input_names_its_cause(gpt2, pairs, options, message):
    with pytest.raises(si.SrlInterpError, match=message):
        si.ablate(gpt2, **{"data": pairs, "limit": 30, **options})


def test_another_results_neurons_bring_their_caveats(planted, planted_data):
    chosen = si.ablate(
        planted, data=planted_data, protocol=si.Protocol(name="standard", select_on="scored", controls=0), limit=120
    )

    def warnings(model, **options):
        options = {"protocol": tiny.LINEAR, "neurons": chosen, "controls": 0, "limit": 30} | options
        return " ".join(si.ablate(model, data=planted_data, **options).warnings)

    with pytest.raises(si.SrlInterpError, match="helped to choose"):
        warnings(planted)
    same = warnings(planted, protocol=si.Protocol(name="standard", select_on="scored"))
    assert "scored split" in same and "another model" not in same
    assert "another model" in warnings(tiny.planted_model("pythia"), split="train")


def test_the_figure_shows_the_log_probability_where_the_probe_has_no_margin_to_lose(gpt2):
    result = si.ablate(gpt2, neurons={0: [1]}, layer=1, controls=2, limit=40)
    assert "does not tell the role from its rival" in str(result)
    assert result.log_prob.delta == pytest.approx(result.plot().data[0].x[0])


def test_a_finding_without_a_verdict_is_no_share_of_a_margin_that_may_be_zero(gpt2):
    matter = si.ablate(gpt2, neurons={0: [1]}, layer=1, controls=0, limit=40).verdict.matter
    assert (matter.measure, matter.intact) == ("margin", None) and "2 random sets" in matter.reason
