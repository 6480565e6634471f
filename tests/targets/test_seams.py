"""Any task or readout works with any target."""

import pytest
import torch

import srl_interp as si
from tests import tiny
from tests.targets.seams import Channels, LastWord


@pytest.mark.parametrize(
    "target",
    ["neurons", "heads", "subspace", si.Features(tiny.Dictionary(), block=0), Channels()],
    ids=lambda t: str(t)[:8],
)
def test_a_new_task_gets_a_verdict_with_each_kind_of_target(gpt2, target):
    result = si.ablate(gpt2, data=LastWord, target=target, controls=6)
    assert result.verdict.matter.estimate is not None and result.verdict.specific.estimate is not None
    assert list(result.to_frame()["group"]) == ["Agent", "passives"] and "F1" not in str(result)
    row = result.examples().iloc[0]
    ids = torch.tensor([[gpt2.bos, *tiny.tokenizer("gpt2").encode(row["sentence"])]])
    expected = tiny.module("gpt2")(ids).logits[0, -2].log_softmax(0)[ids[0, -1]].item()
    assert row["baseline_ending"] == pytest.approx(expected, abs=1e-4)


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
