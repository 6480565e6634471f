"""Folders that the release left unfinished are taken up where they stopped. Their weights are left out."""

import shutil
from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.training.spans import SpanTask
from tests import tiny
from tests.release.studies import EMERGENCE, INTERRUPTED


@pytest.fixture(autouse=True)
def _stored(_own_folder):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "v1" / "folders", ".", dirs_exist_ok=True)
    tiny.save("gpt2", Path("base"), layers=1)


@pytest.fixture
def steps(monkeypatch):
    taken, forward = [], SpanTask.forward
    monkeypatch.setattr(SpanTask, "forward", lambda self, rows: taken.append(rows) or forward(self, rows))
    return taken


def test_an_interrupted_run_ends_as_an_unbroken_one_did(steps):
    resumed, whole = si.finetune("base", **INTERRUPTED), si.load_result("uninterrupted.json")
    assert len(steps) == whole.steps - 6 and resumed.best_epoch == whole.best_epoch
    assert resumed.tables["curve"]["loss"] == pytest.approx(whole.tables["curve"]["loss"], abs=1e-5)
    assert resumed.metrics == pytest.approx(whole.metrics, abs=1e-4)


def test_an_emergence_folder_is_found_by_its_settings_and_takes_more_seeds(steps):
    (folder,) = Path("runs").glob("emergence-*")
    stored = si.load_result(folder).to_frame("runs")
    assert si.emergence("base", seeds=1, **EMERGENCE).to_frame("runs").equals(stored) and not steps
    assert list(si.emergence("base", seeds=2, **EMERGENCE).to_frame("runs")["seed"]) == [42, 1042] * 3 and steps
    assert list(Path("runs").glob("emergence-*")) == [folder]


def test_a_half_done_sweep_runs_only_its_other_cell_and_runs_it_alike():
    (done,) = Path("runs/sweep/cells").glob("*/result.json")
    before = done.read_bytes()
    assert list(si.sweep("sweep.toml").to_frame()["status"]) == ["done", "done"] and done.read_bytes() == before
    first, second = (si.load_result(path).settings for path in Path("runs/sweep/cells").glob("*/result.json"))
    assert si.Protocol.named(first["protocol"]) == si.Protocol.named(second["protocol"])
