"""Run folders, heads and tables of format version 1, as a user would have stored them."""

import shutil
from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.models.weights import load_tensors
from srl_interp.protoroles.head import PropertyReadout
from srl_interp.sweeps.calls import read_recipe
from srl_interp.training.runs import Run
from tests import tiny

STORED = Path(__file__).parents[1] / "fixtures" / "v1"


def test_a_span_head_answers(tmp_path):
    folder = tiny.save("gpt2", tmp_path / "model")
    shutil.copy(STORED / "span-head.safetensors", folder)
    assert si.ask(folder, "The doctor praised the nurse.", "Who praised someone?") in "The doctor praised the nurse."


def test_heads_open():
    assert PropertyReadout.load(STORED / "proto-role-head.safetensors").out.weight.shape == (30, 8)
    assert len(PropertyReadout.load(STORED.parent / "v2" / "proto-role-head.safetensors").thresholds) == 10
    weights, about = load_tensors(STORED / "tagger-head.safetensors", "tagger-head")
    assert about["tags"] == ["O", "B-ARG0", "I-ARG0"] and weights["out.bias"].tolist() == [0, 1, 2]


def test_weights_are_as_readable_as_any_other_file():
    PropertyReadout.load(STORED / "proto-role-head.safetensors").save(Path("head.safetensors"))
    Path("other").touch()
    assert len({path.stat().st_mode for path in Path().iterdir()}) == 1


def test_a_runs_settings_and_state_open():
    run = Run.at(STORED / "run", "pretrain", {"epochs": 3})
    run.check()
    tensors, progress = run.load_state()
    assert tensors["weights/w"].tolist() == [1, 2] and progress["history"]["step"] == 7
    with pytest.raises(si.SrlInterpError, match="epochs was 3"):
        Run.at(STORED / "run", "pretrain", {"epochs": 4}).check()


def test_a_label_table_a_recipe_and_a_sweep_open():
    corpus = si.load_data(STORED.parent / "formats" / "bank.jsonl", labels=STORED / "labels.csv")
    assert [example.raw_role for example in corpus.examples] == ["ARG0", "ARG1"]
    assert read_recipe(STORED / "recipe.toml", {}) == (si.pretrain, {"model": "tiny", "epochs": 3})
    assert len(si.sweep(STORED / "sweep.toml", dry_run=True).to_frame()) == 6
