"""Cells run in processes of their own or on Slurm, and can be stopped and taken up again."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import srl_interp as si
from srl_interp.sweeps import executors
from srl_interp.sweeps.cells import Cell
from srl_interp.sweeps.executors import run_cell, worker_environments
from srl_interp.sweeps.report import gather_results


def test_a_cell_loads_its_model_as_told_and_refuses_an_unfinished_run(folder):
    options = {"model": str(folder), "data": "minimal-pairs", "limit": 12, "neurons": {"0": [1]}, "dtype": "bfloat16"}
    options |= {"layer": 1, "controls": 0}
    Cell("ablate", options).write(Path("one"))
    run_cell(Path("one"))
    assert si.load_result("one").settings["model"]["dtype"] == "bfloat16"
    run = si.finetune(folder, data="minimal-pairs", limit=40, epochs=1, checkpoints=1, out="run")
    Path(run.folder, "result.json").unlink()
    Cell("probe_layers", {"model": "run", "checkpoints": True}).write(Path("two"))
    run_cell(Path("two"))
    assert "is not finished" in Path("two/error.txt").read_text()


def test_each_gpu_gets_a_worker(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert worker_environments(None) == [{"CUDA_VISIBLE_DEVICES": "4"}, {"CUDA_VISIBLE_DEVICES": "6"}]


@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
def test_a_killed_sweep_finishes_with_the_same_results_and_a_failure_stops_nothing(folder, cells_run):
    grids = f"""
models = ['{folder}']
options = {{ data = "minimal-pairs", protocol = "standard", limit = 60 }}
[[grid]]
verbs = ["ablate"]
roles = ["Agent"]
options = {{ select = "attribution", count = 2, layer = 2, controls = 2 }}
[[grid]]
verbs = ["finetune"]
options = {{ epochs = 6, save_every = 0 }}
"""
    Path("sweep.toml").write_text(grids)
    process = subprocess.Popen([sys.executable, "-m", "srl_interp", "sweep", "sweep.toml"], start_new_session=True)
    while process.poll() is None and not list(Path().glob("runs/sweep/cells/*/run/state.safetensors")):
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    (finished,) = Path().glob("runs/sweep/cells/*/result.json")
    stamp = finished.stat().st_mtime_ns

    Path("sweep.toml").write_text(grids.replace('["Agent"]', '["Agent", "Nobody"]'))
    result = si.sweep("sweep.toml")
    cells = result.to_frame()
    assert list(cells["status"]) == ["done", "failed", "done"] and "Nobody" in cells["error"][1] and result.failed == 1
    assert finished.stat().st_mtime_ns == stamp
    assert Path("runs/sweep/table.csv").exists() and Path("runs/sweep/report.html").exists()
    assert [saved.kind for saved in gather_results("runs/sweep")] == ["sweep", "ablation", "training"]

    options = {"data": "minimal-pairs", "protocol": "standard", "limit": 60}
    ablation = si.ablate(folder, select="attribution", count=2, layer=2, controls=2, cache=False, **options)
    assert cells["delta"][0] == ablation.delta
    assert cells["log_prob"][2] == si.finetune(folder, epochs=6, **options).metrics["log_prob"]


@pytest.mark.skipif(shutil.which("false") is None, reason="needs a program that only fails")
def test_a_cell_whose_process_dies_is_failed(monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    Path("sweep.toml").write_text('models = ["a"]\nverbs = ["ablate"]')
    (row,) = si.sweep("sweep.toml").to_frame().itertuples()
    assert row.status == "failed" and "ended with code 1" in row.error


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_stopping_a_sweep_stops_its_cell(folder):
    Path("sweep.toml").write_text(
        f"models = ['{folder}']\nverbs = ['finetune']\noptions = {{ data = 'minimal-pairs', epochs = 500 }}"
    )
    process = subprocess.Popen([sys.executable, "-m", "srl_interp", "sweep", "sweep.toml"], start_new_session=True)

    def cells():
        children = Path(f"/proc/{process.pid}/task").glob("*/children")
        return [
            pid
            for file in children
            for pid in file.read_text().split()
            if b"cells" in Path(f"/proc/{pid}/cmdline").read_bytes()
        ]

    while process.poll() is None and not (running := cells()):
        time.sleep(0.1)
    process.terminate()
    process.wait()
    if Path("/proc", running[0]).exists():
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail("the cell went on")


def test_slurm_gets_minutes_small_arrays_and_a_look_at_hidden_partitions(monkeypatch):
    submitit, asked = pytest.importorskip("submitit"), SimpleNamespace(arrays=[], commands=[])

    job = SimpleNamespace(job_id="1", paths=SimpleNamespace(stderr=""))
    executor = SimpleNamespace(
        update_parameters=lambda **given: vars(asked).update(given),
        map_array=lambda function, folders: asked.arrays.append(len(folders)) or [job] * len(folders),
    )
    monkeypatch.setattr(submitit, "SlurmExecutor", lambda *args, **options: executor)
    monkeypatch.setattr(executors, "POLL_SECONDS", 0)
    monkeypatch.setattr(executors, "_fail_if_silent", lambda *args: None)
    answer = SimpleNamespace(returncode=0, stdout="")
    monkeypatch.setattr(subprocess, "run", lambda command, **options: asked.commands.append(command) or answer)
    executors.run_on_slurm([Path(str(number)) for number in range(1500)], Path("logs"), {"time": "04:00:00"})
    assert (asked.time, asked.arrays) == (240, [1000, 500]) and "--all" in asked.commands[0]
    assert [executors.parse_minutes(limit) for limit in (90, "30:30", "1-12", "2-00:10:00")] == [90, 31, 2160, 2890]
