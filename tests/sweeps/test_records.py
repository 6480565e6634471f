"""A result describes the run that made it, and runs go as planned on other systems."""

import json
import os
import runpy
import signal
import subprocess
import sys
import time
import tomllib
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import srl_interp as si
from srl_interp.data.catalogue import BANK, GOLD_CSV
from srl_interp.engine.batching import map_rows
from srl_interp.models.names import SHORT_NAMES
from srl_interp.sweeps.calls import takes
from srl_interp.sweeps.cells import run_cell
from tests import tiny
from tests.ablation.test_evidence import ROWS

ROOT = Path(__file__).parents[2]
TUNE = {"data": "minimal-pairs", "limit": 30, "epochs": 1}


def in_process(folders, workers):
    for folder in folders:
        run_cell(folder)


def test_a_change_keeps_the_papers_three_seeds_for_a_circuit(folder):
    arguments = (
        f"circuit {folder} --data minimal-pairs --limit 12 --protocol paper --change margin=0.1 --split "
        "validation --json"
    )
    said = subprocess.run(
        [sys.executable, "-m", "srl_interp", *arguments.split()], capture_output=True, check=True
    ).stdout
    settings = json.loads(said)["settings"]
    assert (settings["protocol"]["seeds"], settings["split"]) == (3, "dev")


def test_a_sweep_over_a_changed_file_warns_and_shows_the_declared_measure(folder, monkeypatch):
    monkeypatch.setattr("srl_interp.sweeps.sweep.run_locally", in_process)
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
    monkeypatch.setattr("srl_interp.scoring.probe.Fitter.layer_quality", lambda _: torch.tensor([-1, -2]).numpy())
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


def test_slurm_gets_minutes_small_arrays_and_a_look_at_hidden_partitions(monkeypatch):
    submitit, asked = pytest.importorskip("submitit"), SimpleNamespace(arrays=[], commands=[])
    from srl_interp.sweeps import executors as slurm

    job = SimpleNamespace(job_id="1", paths=SimpleNamespace(stderr=""))
    executor = SimpleNamespace(
        update_parameters=lambda **given: vars(asked).update(given),
        map_array=lambda function, folders: asked.arrays.append(len(folders)) or [job] * len(folders),
    )
    monkeypatch.setattr(submitit, "SlurmExecutor", lambda *args, **options: executor)
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0)
    monkeypatch.setattr(slurm, "settle", lambda *args: None)
    answer = SimpleNamespace(returncode=0, stdout="")
    monkeypatch.setattr(subprocess, "run", lambda command, **options: asked.commands.append(command) or answer)
    slurm.run_on_slurm([Path(str(number)) for number in range(1500)], Path("logs"), {"time": "04:00:00"})
    assert (asked.time, asked.arrays) == (240, [1000, 500]) and "--all" in asked.commands[0]
    assert [slurm.minutes(limit) for limit in (90, "30:30", "1-12", "2-00:10:00")] == [90, 31, 2160, 2890]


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


def test_the_question_corpora_are_pinned_and_checked():
    for download in (BANK, *GOLD_CSV):
        assert download.url.startswith("https://") and "/master/" not in download.url and len(download.sha256) == 64


def shrunk(verb, options):
    """A cell of the first paper's sweep, at a size for a test."""
    small = {"data": "minimal-pairs", "limit": 12, "epochs": 1, "seeds": 2, "points": 10, "training": {"epochs": 1}}
    if verb == "pretrain":
        text = {"text": "text.txt", "validation": "text.txt", "sequence_length": 16, "batch_size": 4, "checkpoints": 1}
        return {"model": "./gpt2", "out": options["out"], "epochs": 1, "samples_per_epoch": 8, **text}
    small["training"] |= options.get("training", {})
    known = [key for key in small if takes(getattr(si, verb), key) and (key != "training" or verb == "ablate")]
    options = options | {key: small[key] for key in known}
    if not (options.get("retrain") or options.get("train_embeddings")):
        options.pop("training", None)
    if verb == "ablate":
        options |= {"neurons": {"0": [1]}, "controls": 0}
    return options | {"protocol": si.Protocol.named(options["protocol"], seeds=2).to_dict()}


def test_the_first_papers_sweep_feeds_every_script(monkeypatch):
    """The sweep's own cells, for its smallest custom model and two published ones, each replaced by a tiny model."""
    for family in ("gpt2", "pythia"):
        monkeypatch.setitem(
            SHORT_NAMES, {"pythia": "pythia-70m"}.get(family, family), str(tiny.save(family, Path(family).resolve()))
        )
    tiny.save("gpt2", Path("medium"), layers=4)
    monkeypatch.setitem(SHORT_NAMES, "gpt2-medium", str(Path("medium").resolve()))
    monkeypatch.setattr("srl_interp.models.plain._commit", lambda name, *rest: None if "runs" in name else "0" * 40)
    Path("text.txt").write_text("\n".join(row["sentence"] for row in ROWS))
    sweep = tomllib.loads((ROOT / "analyses" / "emergent-roles.toml").read_text())
    cells = []
    for grid in sorted(sweep["grid"], key=lambda grid: grid.get("stage", 1)):
        recipes = [tomllib.loads((ROOT / name).read_text()) for name in grid.get("recipes", ()) if "tiny" in name]
        cells += [(own.pop("verb"), {key: value for key, value in own.items() if key != "version"}) for own in recipes]
        models = [
            name for name in grid.get("models", ()) if name in ("gpt2", "gpt2-medium", "pythia-70m") or "tiny" in name
        ]
        for model, verb in product(models, grid.get("verbs", ())):
            options = {"protocol": "paper", **grid.get("options", {}), "a" if verb == "cka" else "model": model}
            if model != "gpt2-medium" or (verb, grid.get("protocols") is None) == ("ablate", False):
                cells.append((verb, {key: value for key, value in options.items() if takes(getattr(si, verb), key)}))
    for number, (verb, options) in enumerate(cells):
        getattr(si, verb)(**shrunk(verb, options)).save(f"results/{number}.json")
    monkeypatch.syspath_prepend(ROOT / "analyses" / "paper")
    scripts = sorted((ROOT / "analyses" / "paper").glob("*_*.py"))
    for script in scripts:
        monkeypatch.setattr(sys, "argv", [str(script), str(Path("results").resolve())])
        runpy.run_path(str(script))
    assert sorted(made.stem for made in Path("out/paper").iterdir()) == [script.stem for script in scripts]
