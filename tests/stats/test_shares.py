"""The interval of a share: its coverage by simulation, and its ends by the test that it inverts."""

import numpy as np
import pytest
import scipy.stats

from srl_interp.stats.bootstrap import Bootstrap, Shares

ITEMS, TRIALS = 30, 1500
BOOTSTRAP = Bootstrap(range(ITEMS), 0)


@pytest.mark.parametrize("z", [1.5, 2.5])
@pytest.mark.parametrize(("share", "noise"), [(0.5, 0.1), (1.0, 1.0)])
def test_the_shares_that_are_given_cover_the_truth_with_a_weak_whole(z, share, noise):
    random, mean, covered = np.random.default_rng(0), z / np.sqrt(ITEMS), []
    for _ in range(TRIALS):
        whole = random.normal(mean, 1, ITEMS)
        row = Shares(whole, BOOTSTRAP).of(random.normal(share * mean, noise, ITEMS))
        if row["share"] is not None:
            covered.append(row["low"] <= share <= row["high"])
    assert len(covered) > TRIALS / 5 and np.mean(covered) >= 0.9


def test_at_each_end_the_part_less_that_share_of_the_whole_is_just_significant():
    random = np.random.default_rng(1)
    whole = random.normal(0.7, 1, ITEMS)
    part = 0.3 * whole + random.normal(0.2, 0.5, ITEMS)
    row = Shares(whole, BOOTSTRAP).of(part)
    for end in (row["low"], row["high"]):
        assert scipy.stats.ttest_1samp(part - end * whole, 0).pvalue == pytest.approx(0.05, abs=0.01)


def test_a_whole_that_is_not_clear_has_no_share_even_of_itself():
    whole = np.tile([1.0, -0.9], ITEMS // 2)
    assert Shares(whole, BOOTSTRAP).of(whole)["share"] is None


def test_a_corrected_interval_can_be_unbounded():
    whole = np.tile([1.45, -0.55], ITEMS // 2)
    row = Shares(whole, BOOTSTRAP).of(np.full(ITEMS, 0.2), comparisons=20)
    assert row["share"] == pytest.approx(0.2 / 0.45) and (row["low"], row["high"]) == (-np.inf, np.inf)
