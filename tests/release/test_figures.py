"""`standard` and `paper` give the figures that they gave in the release."""

import json
from pathlib import Path

import pytest

from tests.release.studies import STUDIES, assert_holds, figures

RELEASED = json.loads((Path(__file__).parents[1] / "fixtures" / "v1" / "figures.json").read_text())


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_gives_the_released_figures(name):
    assert_holds(json.loads(json.dumps(figures(STUDIES[name]()))), RELEASED[name], name)
