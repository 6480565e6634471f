"""Any probe, and the model's own answer, work with any target."""

import re
from pathlib import Path

import pytest

import srl_interp as si
from tests import planted_answers, tiny
from tests.targets.seams import Channels


def test_a_new_target_gets_a_verdict_from_the_models_own_answer(gpt2):
    result = si.ablate(gpt2, data="role-reversals", target=Channels(), limit=12, controls=3)
    assert len(result.places[0]) == 2 and len(result.controls) == 3 and "channels" in str(result)
    assert list(result.to_frame()["group"])[:2] == ["plausible over implausible", "number agreement"]


@pytest.mark.parametrize("readout", ["per-role", "mean-difference"])
@pytest.mark.parametrize("target", ["neurons", Channels()], ids=["neurons", "channels"])
def test_any_readout_gives_a_verdict_on_any_target(planted, planted_data, readout, target):
    options = {
        "data": planted_data,
        "protocol": si.Protocol(name="standard", readout=readout, layer=1),
        "target": target,
    }
    options |= {"select": "attribution", "count": 2} if target == "neurons" else {}
    result = si.ablate(planted, **options)
    assert result.places == {0: tiny.PLANTED["Agent"] if target == "neurons" else (2, 3)}
    assert (result.verdict.matter.answer, result.verdict.specific.answer) == ("harms", "harms")
    assert f"Do the {getattr(target, 'noun', target)} matter to the probe? Yes." in str(result)
    assert ("F1" in str(result) + result.plot().to_json()) == (readout == "per-role")
    assert si.load_result(result.save("saved.json")) == si.ablate(planted, **options)


@pytest.mark.parametrize("verb", [si.circuit, si.dose_curve, si.ablation_matrix, si.probe_layers])
def test_the_other_verbs_report_a_new_readouts_measure(planted, planted_data, verb):
    result = verb(
        planted, data=planted_data, protocol=si.Protocol(name="standard", readout="mean-difference", controls=2)
    )
    assert any("lead" in column for column in result.examples())
    assert "F1" not in str(result) + result.plot().to_json()


def test_the_target_on_the_architecture_page_works_and_repeated_controls_count_once():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {"__name__": __name__})
    layer, model = names["AttentionLayer"], planted_answers.two_step_path()
    options = {"data": planted_answers.path_prompts(), "protocol": {"others": 0}}
    result = si.ablate(model, target=layer(), **options)
    assert result.ablated < 60 < result.baseline and str(result).startswith("Ablated 1 attention layer of")

    class Padded(Channels):
        def controls(self, scorer):
            return [Channels((20, 21))] * 10

    assert "overlap too much" in si.ablate(model, target=Padded((10, 11)), **options).verdict.matter.reason


def test_a_saved_target_of_an_unknown_kind_is_refused_and_not_taken_for_a_subspace():
    with pytest.raises(si.SrlInterpError, match="kind of saved target"):
        si.Removal(kind="layers", site="mlp", places={1: ()}, method="mean", positions="all", seed=0, model={})


def test_no_share_is_printed_of_a_margin_that_is_not_there(gpt2):
    result = si.ablate(gpt2, data=planted_answers.EVENTS, neurons={0: [1]}, controls=0)
    (as_subject,) = [line for line in str(result).splitlines() if "as subject" in line]
    assert "%" not in as_subject and "not clearly above zero" in str(result)
