"""Each protocol gives the figures that it gave in the release that pinned them."""

import json
from itertools import compress
from pathlib import Path

import pytest

from tests.release.studies import SECOND_STUDIES, STUDIES, assert_holds, figures

pytestmark = pytest.mark.full_fit
FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = {
    name: pinned for path in FIXTURES.glob("v*/figures.json") for name, pinned in json.loads(path.read_text()).items()
}
CORRECTED = ("components_for_80", "concentration", "interval")


def without_noise(content):
    """The tiny head's low and middle logits cancel, so a ratio of their sum's parts is the processor's rounding."""
    table = content["tables"]["main"]
    kept = [
        score == "per token" or evidence == "net"
        for score, evidence in zip(table["score"], table["evidence"], strict=True)
    ]
    main = {name: list(compress(values, kept)) for name, values in table.items()}
    return {**content, "tables": {**content["tables"], "main": main}}


@pytest.mark.parametrize("name", [*STUDIES, *SECOND_STUDIES])
def test_a_study_gives_the_released_figures(name):
    now, released = json.loads(json.dumps(figures((STUDIES | SECOND_STUDIES)[name]()))), RELEASED[name]
    if name == "contributions":
        now, released = without_noise(now), without_noise(released)
    if name in ("circuit standard", "heads standard"):  # these counted noise as importance: see CHANGELOG.md
        released = {key: value for key, value in released.items() if key not in CORRECTED}
        del released["tables"]["main"]["importance"]
    assert_holds(now, released, name)
