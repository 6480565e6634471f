import numpy as np
import pytest
import scipy.stats
import torch

import srl_interp as si
from srl_interp.ablation.circuit import count_for_share
from srl_interp.probing.neurons import fit_power_law
from srl_interp.protoroles.contributions import evidence, score
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import classify, judge
from srl_interp.training.emergence import emergence_score, paired_p


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_the_interval_is_scipys_and_copies_within_a_sentence_do_not_narrow_it(random):
    values = random.normal(size=40)
    expected = tuple(scipy.stats.ttest_1samp(values, 0).confidence_interval())
    assert Bootstrap(range(40), 0).interval(values) == pytest.approx(expected, abs=0.02)
    assert Bootstrap(np.repeat(range(40), 9), 0).interval(values.repeat(9)) == pytest.approx(expected, abs=0.02)
    corrected = tuple(scipy.stats.ttest_1samp(values, 0).confidence_interval(0.995))
    assert Bootstrap(range(40), 0).interval(values, comparisons=10) == pytest.approx(corrected, abs=0.03)


def test_random_sets_that_differ_among_themselves_are_seldom_said_to_matter(random):
    bootstrap, alarms, found = Bootstrap(range(60), 0), 0, 0
    for _ in range(300):
        changes = random.normal(size=(6, 1)) + 0.5 * random.normal(size=(6, 60))
        draws = bootstrap.means(changes)
        alarms += judge(changes.mean(1), draws, units=60, margin=0.05).answer in ("harms", "helps")
        found += judge(changes.mean(1) - 6 * np.eye(6)[0], draws, units=60, margin=0.05).answer == "harms"
    assert alarms / 300 < 0.08 and found / 300 > 0.8


def test_answers_and_the_rank_p(random):
    intervals = [(-0.3, -0.1), (0.01, 0.2), (-0.04, -0.01), (-0.2, 0.01)]
    assert [classify(interval, 0.05) for interval in intervals] == ["harms", "helps", "negligible", "inconclusive"]
    effects, draws = np.r_[-9, random.normal(size=39)], np.zeros((40, 10))
    assert judge(effects, draws, units=30, margin=0.05).rank_p == 0.05
    assert judge(effects[:6], draws[:6], units=30, margin=0.05).rank_p is None
    assert "at least 2" in judge(effects[:2], draws[:2], units=30, margin=0.05).reason


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("count", [12, 60])
def test_cka_has_its_invariances_and_equals_the_kernel_form(random, debiased, count):
    x = random.normal(size=(count, 20))
    y = x[:, :15] + random.normal(size=(count, 15))
    value, rotation = si.linear_cka(x, y, debiased=debiased), scipy.stats.ortho_group.rvs(20, random_state=0)
    assert si.linear_cka(x, x, debiased=debiased) == pytest.approx(1)
    assert si.linear_cka(torch.tensor(y), 3 * x @ rotation + 7, debiased=debiased) == pytest.approx(value)
    assert si.linear_cka(x * np.arange(20) ** 3, y, debiased=debiased) != pytest.approx(value, abs=0.01)

    def hsic(a, b, n=count):
        k, m, centre = a @ a.T, b @ b.T, np.eye(n) - 1 / n
        if not debiased:
            return np.trace(k @ centre @ m @ centre)
        k, m = k * (1 - np.eye(n)), m * (1 - np.eye(n))
        return np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 / (n - 2) * (k @ m).sum()

    assert value == pytest.approx(hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y)))


def test_only_biased_cka_finds_similarity_in_noise(random):
    x, y = random.normal(size=(2, 60, 400))
    assert si.linear_cka(x, y, debiased=False) > 0.8 and abs(si.linear_cka(x, y, debiased=True)) < 0.06
    for bad, message in [
        (y[:9], "same examples"),
        (y * 0, "same for every"),
        (y * np.nan, "NaN"),
        (y[0], "examples ×"),
    ]:
        with pytest.raises(si.SrlInterpError, match=message):
            si.linear_cka(x, bad)


def test_the_emergence_score(random):
    bootstrap, noise = Bootstrap(range(200), 0), random.normal(size=(3, 3, 200))
    full, frozen, untrained = noise + np.array([60, 40, 20])[:, None, None]
    value, (low, high) = emergence_score(full, frozen, untrained, bootstrap)
    assert low < 0.5 < high and value == pytest.approx(0.5, abs=0.01) and high - low < 0.05
    assert emergence_score(full - 40, frozen, untrained, bootstrap) == (None, None)
    assert paired_p(frozen - untrained) == pytest.approx(
        scipy.stats.ttest_rel(frozen.mean(1), untrained.mean(1)).pvalue
    )


def test_concentration_and_the_power_law(random):
    assert count_for_share(np.array([1.0, 5, -9, 3, 1])) == 2 and np.isnan(count_for_share(np.array([-1.0, 0])))
    assert np.mean(count_for_share(random.normal(size=(48, 500)))) / 48 == pytest.approx(0.25, abs=0.02)
    depth = np.arange(1, 9) / 8
    fit = fit_power_law(depth, 0.3 * depth**1.3 + 1e-4 * random.normal(size=8))
    assert (fit["alpha"], fit["beta"]) == pytest.approx((0.3, 1.3), abs=0.01) and fit_power_law(
        depth[:2], depth[:2]
    ) is None


def test_contribution_scores():
    beta, gamma, tokens = np.array([3.0, 1.0, 1.0]), np.array([-1.0, -0.99, 1.0]), np.array([2, 1, 0])
    np.testing.assert_allclose(score("per token", beta, gamma, tokens), [1.5, 1, np.nan])
    np.testing.assert_allclose(score("ratio", beta, gamma, tokens), [0.75, np.nan, np.nan])
    np.testing.assert_allclose(score("share", beta, gamma, tokens), [0.375, 1 / 1.99, np.nan])
    logits = np.array([-1.0, 0.5, 2.0])
    plain, shifted = (evidence("per token", logits + shift, logits, np.array(1)) for shift in (0, 5))
    assert (plain["positive"], plain["negative"], plain["net"]) == (2.5, 0, 2.25) and shifted["net"] == plain["net"]


@pytest.mark.parametrize("between_sets", [0, 0.1])
def test_the_verdicts_interval_has_about_its_nominal_size(random, between_sets):
    bootstrap, excluded = Bootstrap(range(100), 0), 0
    for _ in range(600):
        changes = between_sets * random.normal(size=(21, 1)) + random.normal(size=100) + random.normal(size=(21, 100))
        low, high = judge(changes.mean(1), bootstrap.means(changes), units=100, margin=0.05).interval
        excluded += low > 0 or high < 0
    assert 0.005 < excluded / 600 < 0.05
