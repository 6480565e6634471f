"""`rerun` gives the same result, or says what differs."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si
from tests import ratings, tiny

SMALL = {"data": "minimal-pairs", "limit": 16, "seed": 3}
NEURONS = {"neurons": {0: [1, 2]}, "controls": 2, "layer": 2, **SMALL}


def classifier(model):
    return si.train_proto_roles(model, mode="frozen", data=ratings.write(Path("spr")), epochs=1, out="proto")


def tuned(model):
    return si.finetune(model, epochs=1, checkpoints=1, out="tuned", **SMALL)


STUDIES = {
    "ablate": lambda m: si.ablate(m, "Time", select="attribution", count=2, controls=2, lm_loss=True, **SMALL),
    "ablate in float64": lambda m: si.ablate(si.load_model(m, dtype="float64"), protocol="paper", **NEURONS),
    "ablation_matrix": lambda m: si.ablation_matrix(m, roles=["Agent"], select="attribution", controls=2, **SMALL),
    "dose_curve": lambda m: si.dose_curve(m, fractions=[0.02], controls=2, **SMALL),
    "circuit": lambda m: si.circuit(m, unit="mlp", protocol="paper", **SMALL),
    "patch": lambda m: si.patch(m, layer=1, **SMALL),
    "compare": lambda m: si.compare(si.ablate(m, **NEURONS), si.ablate(m, method="zero", **NEURONS)),
    "probe_layers": lambda m: si.probe_layers(m, after=tuned(m), twin=False, **SMALL),
    "probe_layers along a run": lambda m: si.probe_layers(tuned(m), checkpoints=True, twin=False, **SMALL),
    "find_neurons": lambda m: si.find_neurons(m, layer=1, points=10, **SMALL),
    "cka": lambda m: si.cka(m, tuned(m).model, **SMALL),
    "cka along a run": lambda m: si.cka(tuned(m), **SMALL),
    "decompose": lambda m: si.decompose(m, "The cook left", focus={"noun": "cook"}, rule="paper", target=5),
    "explain": lambda m: si.explain(classifier(m), "The doctor left", predicate="left", argument="doctor"),
    "contributions": lambda m: si.contributions(classifier(m), data="spr", passives=False, limit=6),
    "faithfulness": lambda m: si.faithfulness(classifier(m), data="spr", limit=6),
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_saved_result_comes_out_the_same(name, folder, few_pairs_by_name, monkeypatch):
    first = STUDIES[name](folder)
    monkeypatch.setenv("SRL_INTERP_CACHE", "another-cache")
    assert si.rerun(first.save("first.json")) == first


def test_changed_weights_and_data_are_named():
    rows = pd.DataFrame(tiny.planted_rows(count=60))
    rows.to_csv("rows.csv", index=False)
    first = si.ablate(
        tiny.save("gpt2", Path("model")), data="rows.csv", neurons={0: [1]}, layer=1, controls=0, protocol="standard"
    )
    tiny.save("gpt2", Path("model"), seed=1)
    rows[2:].to_csv("rows.csv", index=False)
    with pytest.warns(si.SrlInterpWarning, match="differs from the first run"):
        model, data, *_ = si.rerun(first).warnings
    assert first.settings["model"]["fingerprint"] in model and first.settings["data"]["hash"] in data


def test_what_was_only_in_memory_is_asked_for(planted, planted_data):
    first = si.ablate(planted, data=planted_data, protocol=tiny.LINEAR, controls=2)
    for given, missing in (({}, "model="), ({"model": planted}, "data=")):
        with pytest.raises(si.SrlInterpError, match=f"Pass it to rerun as {missing}"):
            si.rerun(first, **given)
    assert si.rerun(first, model=planted, data=planted_data) == first


def test_a_result_of_the_first_release_is_repeated_and_says_what_it_did_not_record():
    stored = si.load_result(Path(__file__).parents[1] / "fixtures/v1/results/patching.json")
    tiny.save("gpt2", Path("base"), layers=1)
    again = si.rerun(stored)
    by_hand = si.patch("base", data="minimal-pairs", limit=12, protocol={"name": "standard", "controls": 5})
    assert again.full_shift == by_hand.full_shift == pytest.approx(stored.full_shift, abs=0.01)
    assert again.settings["protocol"].items() >= stored.settings["protocol"].items()

    said = " ".join(again.warnings)
    assert "did not record every field of the protocol" in said and "question is True, select_for is 'answer'." in said
    assert "The release differs from the first run's: it was 0.1.0" in said and "The protocol differs" not in said


def test_a_changed_protocol_and_release_are_named_also_for_a_comparison(folder, few_pairs_by_name):
    first = si.ablate(folder, **NEURONS)
    assert si.rerun(first, method="zero").warnings[0] == (
        f"The protocol differs from the first run's: method was {first.settings['protocol']['method']!r}, now 'zero'."
    )

    earlier = replace(first, settings={**first.settings, "versions": {"srl-interp": "0.0.1"}})
    assert "it was 0.0.1" in si.rerun(si.compare(first, earlier)).warnings[0]
