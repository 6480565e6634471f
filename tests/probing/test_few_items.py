"""The verbs that describe a model follow the rule for too few items, and give an interval beside each headline."""

import re

import numpy as np
import pytest

import srl_interp as si
from srl_interp.probing.cka import cka_interval
from srl_interp.probing.neurons import effect_size_half_width
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.targets.selection import cohens_d
from tests import ratings, tiny

INTERVAL = r"[0-9] \[[-+]?[0-9.]+, [-+]?[0-9.]+\]"
VERBS = {
    "probe_layers": lambda model, data: si.probe_layers(model, data=data, protocol="standard"),
    "find_neurons": lambda model, data: si.find_neurons(model, data=data, protocol="standard", points=10),
    "cka": lambda model, data: si.cka(model, tiny.load("pythia"), data=data, protocol="standard"),
}


def corpus(items):
    """Each split has so many items, of several sentences each."""
    rows = tiny.planted_rows()
    return si.load_data([row | {"item": f"{row['split']} {n // 8 % items}"} for n, row in enumerate(rows)])


@pytest.mark.parametrize("verb", VERBS)
def test_three_items_are_inconclusive_however_many_questions_they_have(planted, verb):
    result = VERBS[verb](planted, corpus(3))
    assert result.findings()[0].startswith("Inconclusive: a verdict needs at least 10 items, and only 3")
    assert "Too few items" in str(result.warnings)


@pytest.mark.parametrize("verb", VERBS)
def test_enough_items_give_a_headline_with_an_interval(planted, verb):
    result = VERBS[verb](planted, corpus(30))
    assert re.search(INTERVAL, " ".join(result.findings()[:2]))
    assert "Inconclusive" not in str(result) and "were scored" not in str(result.warnings)


def test_the_interval_of_the_clearest_neuron_shows_a_planted_role_and_no_shuffled_one(planted):
    def low(marks):
        return si.find_neurons(planted, data=tiny.crossed_rows(marks), points=10).size_interval[0]

    assert low("role") > 0 > low("nothing")


def test_the_intervals_of_cka_and_of_an_effect_size_cover_the_truth():
    random, group, covered = np.random.default_rng(0), np.arange(80) < 40, []
    for _ in range(200):
        x = random.normal(size=(80, 5))
        low, high = cka_interval(x, x + random.normal(size=x.shape), np.arange(80), debiased=True)
        values = x[:, 0] + group
        half = effect_size_half_width(values, group, ~group, Bootstrap(range(80), 0), 1)
        covered.append([low < 0.5 < high, abs(cohens_d(values[group], values[~group]) - 1) < half])
    assert np.mean(covered, 0) == pytest.approx([0.95, 0.95], abs=0.045)


def test_cka_counts_a_sentence_once_when_its_questions_are_not_read(gpt2):
    rows, other = tiny.crossed_rows("role", count=120), tiny.load("pythia")
    both, one = (si.cka(gpt2, other, data=own).to_frame()["cka"] for own in (rows, rows[::2]))
    np.testing.assert_allclose(both, one, atol=1e-5)


def test_the_proto_role_verbs_judge_nothing_on_a_few_sentences(tmp_path):
    data = si.load_ratings(ratings.write(tmp_path / "v2"))
    run = si.train_proto_roles(tiny.save("gpt2", tmp_path / "base"), mode="frozen", data=data, epochs=2, limit=12)
    assert "Too few active sentences" in str(run.warnings) and re.search(INTERVAL, run.findings()[0])
    parts = si.contributions(run, data=data, limit=8)
    assert set(parts.to_frame("origin")["answer"]) == {"too few sentences"}
    for result in (parts, si.faithfulness(run, data=data, rules="secant", limit=8)):
        assert result.findings()[0].startswith("Inconclusive") and "Too few sentences" in str(result.warnings)
