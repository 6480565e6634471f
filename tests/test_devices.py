"""Every verb and each kind of target and scorer, on a pretend GPU."""

from pathlib import Path

import pytest
import torch

import srl_interp as si
from tests import planted_answers as planted
from tests import ratings, tiny
from tests.fake_device import fake_device
from tests.targets.seams import Channels

pytestmark = pytest.mark.usefixtures("few_pairs_by_name")

SMALL = {"data": "minimal-pairs", "limit": 12, "cache": False}
FEW = {**SMALL, "layer": 1, "controls": 2}
SENTENCE = "The doctor praised the nurse."
STIMULI = {"limit": 8, "cache": False}
EVENTS = {"data": planted.EVENTS[:4], "cache": False}
CASES = {
    "neurons": lambda m: si.ablate(m, **FEW | {"data": "constructions"}, lm_loss=True, count=2),
    "standard": lambda m: si.ablate(m, **FEW, protocol="standard", select="contrast", method="resample", refit=True),
    "paper": lambda m: si.ablate(m, **FEW, protocol={"name": "paper", "seeds": 2}, neurons={0: [1]}),
    "heads": lambda m: si.ablate(m, **FEW, protocol="standard", target="heads", count=1),
    "subspace": lambda m: si.ablate(m, data="role-reversals", **STIMULI, controls=2, target="subspace"),
    "features": lambda m: si.ablate(
        m, data="role-reversals", **STIMULI, controls=2, count=1, target=si.Features(tiny.Dictionary(), block=0)
    ),
    "seams": lambda m: si.ablate(m, data="role-reversals", limit=10, target=Channels(), controls=2),
    "readout": lambda m: si.ablate(
        m, **FEW, protocol=si.Protocol(name="standard", readout="mean-difference"), neurons={0: [1]}
    ),
    "matrix": lambda m: si.ablation_matrix(m, data="role-reversals", **STIMULI, controls=2, count=1),
    "dose": lambda m: si.dose_curve(m, data="role-reversals", **STIMULI, controls=2, counts=[2]),
    "circuit": lambda m: si.circuit(m, data="role-reversals", **STIMULI),
    "patch": lambda m: si.patch(m, **SMALL, layer=1, protocol="standard"),
    "search": lambda m: si.patch(m, **SMALL, layer=1, protocol="standard", target="subspace", rank=2),
    "answers": lambda m: si.surprisal(m, planted.EVENTS[:2]),
    "events": lambda m: si.ablate(m, **EVENTS, controls=2, count=2),
    "mechanism": lambda m: si.patch(m, data=planted.path_prompts()[:8], heads={0: [1]}, controls=2, cache=False),
    "direction": lambda m: si.dose_curve(m, **EVENTS, target="subspace", strengths=[1]),
    "edges": lambda m: si.circuit(m, **EVENTS, unit="edge"),
    "pattern": lambda m: si.activations(m, planted.EVENTS[:1], site="pattern"),
    "probe": lambda m: si.probe_layers(m, **SMALL, twin=False, hold_out="voice"),
    "find": lambda m: si.find_neurons(m, **SMALL, points=10),
    "cka": lambda m: si.cka(m, m, data="minimal-pairs", limit=12),
    "activations": lambda m: si.activations(m, data="minimal-pairs", limit=8),
    "surprisal": lambda m: si.surprisal(m, [SENTENCE], correct_spaces=True),
    "decompose": lambda m: si.decompose(m, SENTENCE, focus="doctor"),
}


@pytest.fixture(autouse=True)
def _few_steps(monkeypatch):
    monkeypatch.setattr("srl_interp.probes.predicate.STEPS", (2, 2))
    monkeypatch.setattr("srl_interp.probes.predicate.EVALUATIONS", 1)
    monkeypatch.setattr("srl_interp.probes.spans.MOST_STEPS", 2)


@pytest.fixture(scope="module", autouse=True)
def _libraries_imported():
    tiny.load("gpt2", layers=2)  # transformers and TransformerLens probe for CUDA as they are imported


def test_the_pretend_device_sees_each_kind_of_fault():
    with fake_device("mps") as faults:
        away, host = torch.ones(3, device="mps"), torch.ones(3)
        assert away.device.type == "mps" and not faults
        _ = away + host, torch.cat([away, host]), host[away.long()], away.numpy(), away.double()
    assert faults.total() == 5


@pytest.mark.parametrize("name", CASES)
def test_an_analysis_mixes_no_devices(name):
    kind, plain = ("cuda", "mps")[list(CASES).index(name) % 2], tiny.module("gpt2", layers=2)
    with fake_device(kind) as faults:
        model = si.load_model(plain, tokenizer=tiny.tokenizer("gpt2"), device=kind)
        assert model.device.type == kind and CASES[name](model)
    assert not faults


@pytest.mark.parametrize("target", ["heads", "subspace"])
def test_tracing_a_path_that_exists_mixes_no_devices(target):
    with fake_device("cuda") as faults:
        result = si.patch(planted.two_step_path("cuda"), data=planted.path_prompts(), target=target, cache=False)
    assert not faults and {"flow", "searches"} & set(result.tables)


def test_training_and_the_proto_role_verbs_mix_no_devices(folder):
    data, on = si.load_ratings(ratings.write(Path("spr"))), {"device": "cuda"}
    Path("text.txt").write_text("\n".join(example.sentence for example in tiny.pairs().train[::9]))
    with fake_device("cuda") as faults:
        si.pretrain(folder, text="text.txt", max_steps=1, sequence_length=16, batch_size=4, out="p", **on)
        tuned = si.finetune(folder, data="minimal-pairs", limit=12, max_steps=1, out="f", **on)
        assert si.ask(tuned.folder, SENTENCE, "Who?")
        run = si.train_proto_roles(folder, data=data, max_steps=1, limit=12, upper_layers=1, out="r", **on)
        si.explain(run, SENTENCE, predicate="praised", argument="The doctor", **on)
        si.contributions(run, data=data, limit=4, **on)
        si.faithfulness(run, data=data, limit=1, rules=["anchored"], **on)
    assert not faults
