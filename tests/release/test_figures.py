"""`standard` and `paper` give the figures that they gave in the release."""

import json
from pathlib import Path

import pytest

from tests.release.studies import STUDIES, figures

RELEASED = json.loads((Path(__file__).parents[1] / "fixtures" / "v1" / "figures.json").read_text())


def assert_holds(now, released, place):
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), place
        for index, (value, expected) in enumerate(zip(now, released, strict=True)):
            assert_holds(value, expected, f"{place}[{index}]")
    elif not isinstance(released, float):
        assert now == released, place
    else:
        assert now == pytest.approx(released, rel=1e-3, abs=5e-4), place


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_gives_the_released_figures(name):
    assert_holds(json.loads(json.dumps(figures(STUDIES[name]()))), RELEASED[name], name)
