"""A result describes the run that made it."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch

import srl_interp as si
from srl_interp.data.catalogue import BANK, GOLD_CSV
from srl_interp.engine.batching import map_rows
from tests import tiny

TUNE = {"data": "minimal-pairs", "limit": 30, "epochs": 1}


def rows_of(split, count):
    examples = [example for example in tiny.pairs().split(split) if example.role in ("Agent", "Theme")][:count]
    columns = ("sentence", "question", "answer", "role", "item", "predicate", "voice")
    return [{"split": split, **{name: getattr(example, name) for name in columns}} for example in examples]


ROWS = rows_of("train", 96) + rows_of("dev", 64)


def test_a_sweep_over_a_changed_file_warns_and_shows_the_declared_measure(folder, cells_run):
    options = "options = { data = 'rows.csv', layer = 1, protocol = 'standard', controls = 2, select = 'attribution' }"
    for rows, roles in ((ROWS, ["Agent"]), (ROWS[8:], ["Agent", "Theme"])):
        pd.DataFrame(rows).to_csv("rows.csv", index=False)
        Path("sweep.toml").write_text(f"models = ['{folder}']\nverbs = ['ablate']\nroles = {roles}\n{options}")
        result = si.sweep("sweep.toml")
    assert any("rows.csv" in warning for warning in result.warnings) and result.to_frame()["beyond"].notna().all()


def test_a_finished_run_shows_the_datas_present_columns(folder):
    for condition in ("old", "new"):
        run = si.finetune(folder, data=[row | {"condition": condition} for row in ROWS], epochs=1, out="run")
        assert set(run.examples()["condition"]) == {condition}


def test_a_refused_emergence_leaves_its_folder_free(folder):
    options = {"seeds": 2, "epochs": 1, "regimes": ["full", "frozen", "random"], "out": "study"}
    with pytest.raises(si.SrlInterpError):
        si.emergence(folder, data=[*ROWS[:2], *ROWS[-2:]], **options)
    assert len(si.emergence(folder, data=ROWS, **options).to_frame()) == 3


def test_the_precision_that_ran_is_recorded(folder, monkeypatch):
    with pytest.warns(si.SrlInterpWarning, match="float32"):
        assert "fp16" not in json.dumps(si.finetune(folder, precision="fp16", device="cpu", **TUNE).settings)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert "bf16" in json.dumps(si.finetune(folder, out="launched", **TUNE).settings)


def test_a_readout_that_given_neurons_push_up_says_why(planted, planted_data, monkeypatch):
    monkeypatch.setattr(
        "srl_interp.scoring.probe.ProbeScorer._quality_by_layer", lambda _: torch.tensor([-1, -2]).numpy()
    )
    result = si.ablate(planted, data=planted_data, neurons={1: [3]}, controls=0, protocol=si.Protocol(name="standard"))
    assert result.layer == 2 and any("not at its best layer, 1" in warning for warning in result.warnings)


def test_hooks_take_a_result(planted, planted_data):
    result = si.ablate(planted, data=planted_data, protocol=tiny.LINEAR, neurons={0: [5]}, controls=0)
    assert [name for name, _ in si.hooks.ablate_neurons(planted, result)] == ["blocks.0.mlp.hook_post"]


def test_running_out_of_memory_on_mps_halves_the_batch():
    def work(rows):
        if len(rows) > 2:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")

    assert max(len(rows) for rows, _ in map_rows(["x"] * 9, work, torch.device("cpu"), "")) <= 2


def test_the_question_corpora_are_pinned_and_checked():
    for download in (BANK, *GOLD_CSV):
        assert download.url.startswith("https://") and "/master/" not in download.url and len(download.sha256) == 64
