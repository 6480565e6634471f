"""What a protocol means when only some of its fields are given."""

import pytest

import srl_interp as si

pytestmark = pytest.mark.usefixtures("few_pairs_by_name")


@pytest.mark.parametrize("protocol", [{"controls": 3}, si.Protocol(controls=3)])
def test_a_protocol_without_a_name_changes_the_verbs_default(gpt2, protocol):
    settings = si.ablate(gpt2, protocol=protocol, neurons={0: [1]}, layer=1, limit=30).settings
    assert settings["protocol"]["name"] == "crossed" and settings["protocol"]["readout"] == "predicate"
    assert settings["protocol_changes"] == {"controls": 3, "layer": 1}


@pytest.mark.parametrize("name", ["crossed", "standard", "paper"])
def test_a_name_gives_that_preset(name):
    assert si.Protocol(name=name) == si.Protocol.named(name) and not si.Protocol(name=name).changes


def test_the_papers_preset_is_the_papers_method():
    paper = si.Protocol(name="paper")
    assert (paper.readout, paper.layer, paper.method, paper.seeds) == ("single", "final", "zero", 5)
