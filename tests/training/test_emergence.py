"""An emergence study, and its advice on the budget when it gives no score."""

from pathlib import Path

import numpy as np
import pytest

import srl_interp as si
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.training.emergence import advise, paired_interval, seeds_to_show

BOOTSTRAP = Bootstrap(range(300), 0)


def planted(seed_means, random):
    """full − random with these means by seed, over questions that differ."""
    by_question = random.normal(0, 10, 300)
    return np.array(seed_means)[:, None] + by_question - by_question.mean()


def test_the_advised_seeds_usually_show_the_difference():
    random = np.random.default_rng(0)
    first = planted([6 - 1.5, 6 + 1.5], random)
    advised = seeds_to_show(first, BOOTSTRAP)
    repeats = [planted(random.normal(6, first.mean(1).std(ddof=1), advised), random) for _ in range(100)]
    assert paired_interval(first, BOOTSTRAP)[0] < 0 and advised < 8
    assert np.mean([paired_interval(repeat, BOOTSTRAP)[0] > 0 for repeat in repeats]) >= 0.8


@pytest.mark.parametrize(
    ("seed_means", "epochs", "limit", "advice"),
    [
        ([9], 1, None, "One seed gives no interval. seeds=3 is likely"),
        ([8, 10], 1, None, "seeds=3 is likely"),
        ([-3, -2.9], 1, 200, "Try limit=None, seeds=3, epochs=3."),
        ([0.1, 0.2, 0.3], 20, None, "Try epochs=30."),
        ([0.1, 0.2, 0.3], 30, None, "Neither more seeds nor more epochs"),
    ],
)
def test_the_advice_names_what_is_short(seed_means, epochs, limit, advice):
    total = planted(seed_means, np.random.default_rng(0))
    assert advice in advise(total, BOOTSTRAP, epochs=epochs, limit=limit)


def test_emergence_runs_each_seed_once_and_keeps_its_advice(folder, quick):
    with pytest.raises(si.SrlInterpError, match="epochs must be"):
        si.emergence(folder, out="study", **{**quick, "epochs": 0})

    first = si.emergence(folder, out="study", seeds=1, **quick)
    assert first.score is None and first.advice and first.advice in str(first)
    assert si.load_result("study").advice == first.advice

    stamp = Path("study/full/seed-42/result.json").stat().st_mtime_ns
    result = si.emergence(folder, out="study", seeds=2, **quick)
    f1 = result.to_frame().set_index("regime")["f1"]
    assert Path("study/full/seed-42/result.json").stat().st_mtime_ns == stamp and len(result.to_frame("runs")) == 10
    assert result.pretraining.estimate == pytest.approx(f1["frozen"] - f1["random"])
    assert result.sep_only.estimate == pytest.approx(f1["sep-only"] - f1["sep-only-untrained"])
    assert result.score is None and "No emergence score" in str(result) and "whole sentence" in result.floors
    with pytest.raises(si.SrlInterpError, match="other settings"):
        si.emergence(folder, out="study", seeds=2, **{**quick, "epochs": 2})
