"""`methods()` names what was run, and nothing that was not."""

import pytest

import srl_interp as si
from tests import planted_answers as planted
from tests import tiny

PROMPTS = planted.path_prompts()
FAILED = planted.path_prompts(shuffled=True)


@pytest.fixture(scope="module")
def path_model():
    return planted.two_step_path()


@pytest.mark.parametrize(
    ("verb", "options", "said", "unsaid"),
    [
        ("ablate", {"target": "subspace", "controls": 2}, ["difference of means", "2 random"], ["LEACE"]),
        ("ablation_matrix", {"target": "subspace", "controls": 0}, ["difference of means"], ["LEACE", "random"]),
        ("ablate", {"heads": {0: [0, 1, 2]}, "controls": 5}, ["heads were given", "other directions"], ["matched"]),
        ("circuit", {"unit": "head", "method": "zero"}, ["Each head was ablated", "by zero"], ["random"]),
        ("circuit", {}, ["Each attention layer and MLP was ablated", "training mean"], ["same token"]),
        ("patch", {"target": "heads", "count": 2, "controls": 4}, ["by gradient attribution", "4 random sets"], []),
        ("patch", {"heads": {0: [1]}, "controls": 0}, ["heads were given"], ["attribution", "random"]),
        ("patch", {"target": "subspace", "controls": 2}, ["difference of means", "alignment search"], []),
        ("patch", {"target": "subspace", "controls": 0, "brief": True}, ["difference of means"], ["alignment"]),
        ("patch", {"target": "heads", "data": FAILED}, ["nothing was selected"], ["Geiger", "random"]),
        ("patch", {"data": FAILED}, ["nothing was selected or patched"], ["Vig"]),
        ("dose_curve", {"target": "subspace", "strengths": [2], "controls": 0}, ["multiples 2"], ["Random"]),
        pytest.param("circuit", {"unit": "edge"}, ["attribution patching"], ["ablated"], marks=tiny.needs_bridge),
    ],
)
def test_each_study_of_prompts_describes_its_own_method(path_model, verb, options, said, unsaid):
    result = getattr(si, verb)(path_model, **{"data": PROMPTS} | options)
    methods = result.methods()
    assert [part for part in said if part not in methods] == []
    assert [part for part in unsaid if part in methods] == []
    assert si.load_result(result.save("result.json")).methods() == methods


def test_leace_is_cited_for_a_subspace_that_it_fitted_and_not_for_a_learned_one(gpt2):
    study = {"data": "minimal-pairs", "limit": 24, "layer": 2, "protocol": "standard"}
    assert "by LEACE" in si.ablate(gpt2, target="subspace", controls=0, **study).methods()
    learned = si.patch(gpt2, target="subspace", rank=1, **study)
    methods = si.ablate(gpt2, target=learned.target, controls=0, **study).methods()
    assert "from an earlier study" in methods and "LEACE" not in methods
