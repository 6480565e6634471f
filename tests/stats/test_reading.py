"""The rules of the verdict, on findings that are given."""

import numpy as np
import pytest

from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import Finding, classify, judge, judge_reading

INTERVALS = {"harms": (-2, -1), "helps": (1, 2), "negligible": (-0.01, 0.01), "inconclusive": (-1, 1)}


def found(answer):
    return Finding(answer, 0.05, interval=INTERVALS[answer])


@pytest.mark.parametrize("answer", INTERVALS)
def test_an_interval_gets_its_answer(answer):
    assert classify(INTERVALS[answer], 0.05) == answer


@pytest.mark.parametrize(
    ("answers", "lopsided", "reading"),
    [
        ("harms harms negligible harms", False, "role"),
        ("harms harms harms harms", False, "role"),
        ("harms harms harms inconclusive", False, "inconclusive"),
        ("harms harms harms helps", False, "general"),
        ("harms harms inconclusive inconclusive", False, "inconclusive"),
        ("harms helps harms harms", False, "position"),
        ("helps harms negligible helps", False, "position"),
        ("harms negligible negligible harms", True, "position"),
        ("harms inconclusive negligible harms", False, "inconclusive"),
        ("negligible negligible harms helps", False, "inconclusive"),
        ("helps helps negligible helps", False, "inconclusive"),
    ],
)
def test_what_the_harm_follows(answers, lopsided, reading):
    """The answers are those for the margin as subject and elsewhere, the unrelated contrast, and the margin's lead."""
    assert judge_reading(*map(found, answers.split()), lopsided) == reading


def test_one_control_gives_no_verdict():
    assert judge(np.array([-9.0, 0]), np.zeros((2, 50)), units=30, margin=0.05).answer == "inconclusive"


@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.parametrize("controls", [2, 3, 5, 10, 20, 39])
def test_a_random_set_gets_a_false_verdict_at_most_seven_times_in_a_hundred(controls, skewed):
    """Skewed sets seldom help, and now and then harm a lot."""
    random, bootstrap, trials, wrong = np.random.default_rng(controls), Bootstrap(range(20), 0), 1000, 0
    draws_of = bootstrap.means(np.eye(20))[:, :100]
    for _ in range(trials):
        own = -random.exponential(size=controls + 1) if skewed else random.normal(size=controls + 1)
        changes = own[:, None] + 0.5 * random.normal(size=(controls + 1, 20))
        wrong += judge(changes.mean(1), changes @ draws_of, units=20, margin=0.05).answer in ("harms", "helps")
    assert wrong / trials <= 0.07


def test_a_small_loss_is_not_negligible_if_it_is_all_that_there_was():
    effects, draws = np.array([-0.015, 0.0001, 0, -0.0001]), np.zeros((4, 50))
    assert judge(effects, draws, units=30, margin=0.05, whole=0.015).answer == "harms"
    assert judge(effects, draws, units=30, margin=0.05, whole=3).answer == "negligible"


def test_too_few_items_give_no_verdict():
    found = judge(np.array([-9.0, 0, 0.1, -0.1]), np.zeros((4, 50)), units=3, margin=0.05)
    assert found.answer == "inconclusive" and "only 3" in found.reason
