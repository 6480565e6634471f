"""The rules of the verdict, on findings that are given."""

import numpy as np
import pytest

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
        ("harms harms harms inconclusive", False, "general"),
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
