import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si
from srl_interp.sweeps.cells import Cell, run_cell
from srl_interp.sweeps.executors import worker_environments
from srl_interp.sweeps.report import gather_results
from tests import planted_answers, tiny

ROOT = Path(__file__).parents[2]


def write(text):
    Path("sweep.toml").write_text(text)
    return "sweep.toml"


def test_a_dry_run_lists_each_cell_once_and_writes_nothing():
    grid = 'models = ["a", "b"]\nrevisions = ["r1", "r2"]\nverbs = ["ablate", "probe_layers"]\n'
    grid += 'roles = ["Agent", "Time"]\nseeds = [1, 2]'
    cells = si.sweep(write(grid), dry_run=True).to_frame()
    assert cells["verb"].value_counts().to_dict() == {"ablate": 16, "probe_layers": 8} and not Path("runs").exists()
    assert set(cells["model"]) == {"a@r1", "a@r2", "b@r1", "b@r2"} and set(cells["status"]) == {"pending"}


@pytest.mark.parametrize("name", ["emergent-roles", "proto-roles"])
def test_the_papers_sweeps_are_valid(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert len(si.sweep(f"analyses/{name}.toml", dry_run=True).to_frame()) >= 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model = ["a"]', "Did you mean 'models'"),
        ('models = "a"', "must be a list"),
        ('models = ["a"]\nverbs = ["ablat"]', "unknown verb"),
        ('models = ["a"]\nverbs = ["ablate"]\n[options]\nlimt = 3', "Did you mean 'limit'"),
        ('models = ["a"]\nverbs = ["ablation_matrix"]\nroles = ["Time"]', "no verb here takes a role"),
        ('models = ["a"]\nverbs = ["pretrain"]\nseeds = [1, 2]\noptions = { out = "x" }', "2 cells would train in x"),
        ('options = { limt = 3 }\n[[grid]]\nmodels = ["a"]\nverbs = ["ablate"]', "limt"),
    ],
)
def test_a_bad_file_is_named_before_any_work(text, message):
    with pytest.raises(si.SrlInterpError, match=message):
        si.sweep(write(text))


def test_the_table_shows_the_options_in_which_cells_differ():
    grids = "[[grid]]\n[[grid]]\noptions = { lm_loss = true }"
    cells = si.sweep(write(f'models = ["a"]\nverbs = ["ablate"]\n{grids}'), dry_run=True).to_frame()
    assert list(cells["lm_loss"]) == [None, True]


def test_a_cell_loads_its_model_as_told_and_refuses_an_unfinished_run(folder):
    options = {"model": str(folder), "data": "minimal-pairs", "limit": 12, "neurons": {"0": [1]}, "dtype": "bfloat16"}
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


@pytest.mark.full_fit
@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
def test_a_killed_sweep_finishes_with_the_same_results_and_a_failure_stops_nothing(folder):
    file = write(f"""
models = ['{folder}']
options = {{ data = "minimal-pairs", limit = 60 }}
[[grid]]
verbs = ["ablate"]
roles = ["Agent", "Nobody"]
options = {{ select = "attribution", count = 2 }}
[[grid]]
verbs = ["finetune"]
options = {{ epochs = 12, save_every = 0 }}
""")
    process = subprocess.Popen([sys.executable, "-m", "srl_interp", "sweep", file], start_new_session=True)
    while process.poll() is None and not list(Path().glob("runs/sweep/cells/*/run/state.safetensors")):
        time.sleep(0.005)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    (finished,) = Path().glob("runs/sweep/cells/*/result.json")
    stamp, result = finished.stat().st_mtime_ns, si.sweep(file)
    cells, options = result.to_frame(), {"data": "minimal-pairs", "limit": 60}
    assert list(cells["status"]) == ["done", "failed", "done"] and "Nobody" in cells["error"][1] and result.failed == 1
    assert (
        finished.stat().st_mtime_ns == stamp
        and Path("runs/sweep/table.csv").exists()
        and Path("runs/sweep/report.html").exists()
    )
    assert [saved.kind for saved in gather_results("runs/sweep")] == ["sweep", "ablation", "training"]
    assert cells["delta"][0] == si.ablate(folder, select="attribution", count=2, cache=False, **options).delta
    assert cells["log_prob"][2] == si.finetune(folder, epochs=12, **options).metrics["log_prob"]


def run_tiny_models(folders, workers):
    """A model's name ends in its number of layers."""
    for folder in folders:
        options = json.loads((folder / "cell.json").read_text())["options"]
        name, _, revision = options.pop("model").partition("@")
        branch = None if revision in ("", "main") else revision
        model = replace(tiny.load("gpt2", layers=int(name[-1])), name=name, branch=branch)
        verb = si.surprisal if "stimuli" in options else partial(si.ablate, neurons={0: [0]}, controls=0)
        verb(model, **options).save(folder / "result.json")


@pytest.fixture
def cells_run(monkeypatch):
    """The folders of the cells that are run, in this process."""
    done = []

    def run_here(folders, workers):
        for folder in folders:
            done.append(folder)
            run_cell(folder)

    monkeypatch.setattr("srl_interp.sweeps.sweep.run_locally", run_here)
    return done


def test_a_sweep_compares_its_measures_by_size_and_step_and_names_each_revision(monkeypatch):
    monkeypatch.setattr("srl_interp.sweeps.sweep.run_locally", run_tiny_models)
    file = write("""
models = ["size1", "size2", "size1@step10", "size1@step200"]
[[grid]]
verbs = ["surprisal"]
options = { stimuli = "who-did-what", limit = 32 }
[[grid]]
models = ["size1", "size2"]
verbs = ["ablate"]
options = { data = "minimal-pairs", limit = 20 }
""")
    result = si.sweep(file)
    rows, figures = result.to_frame().query("verb == 'surprisal'"), result.figures()
    stored = [
        si.load_result(f"runs/sweep/cells/{cell}/result.json").to_frame("roles")["role_score"][0]
        for cell in rows["cell"]
    ]
    assert list(rows["role_score"]) == stored and next(iter(figures)) == "decoded and used"
    assert list(figures["surprisal: role score by parameters"].data[0].y) == stored[:2]
    assert list(figures["surprisal: role score by step"].data[0].x) == [10, 200]
    assert "size1@step200" in Path("runs/sweep/report.html").read_text("utf-8")


def test_a_probe_is_drawn_against_the_role_score_of_its_own_role_and_seed(monkeypatch):
    monkeypatch.setattr("srl_interp.sweeps.sweep.run_locally", run_tiny_models)
    file = write("""
models = ["size1"]
verbs = ["surprisal", "ablate"]
roles = ["agent", "Theme"]
seeds = [1, 2]
options = { stimuli = "who-did-what", data = "minimal-pairs", limit = 32 }
""")
    result = si.sweep(file)
    rows = result.to_frame().set_index("seed")
    probes, scores = rows.query("role == 'agent'"), rows.query("verb == 'surprisal'")["role_score"]
    leads = probes["readout_score"] - probes[["readout_twin", "readout_floor"]].max(axis=1)
    (points,) = result.plot("decoded and used").data
    assert list(zip(points.x, points.y, strict=True)) == [(leads[seed], scores[seed]) for seed in (1, 2)]
    assert len(set(points.text)) == 2


def test_the_main_revision_ends_the_figure_by_step(monkeypatch):
    monkeypatch.setattr("srl_interp.sweeps.sweep.run_locally", run_tiny_models)
    grid = 'models = ["size1"]\nrevisions = ["step1000", "main"]\nverbs = ["surprisal"]'
    result = si.sweep(write(f'{grid}\noptions = {{ stimuli = "who-did-what", limit = 32 }}'))
    figure = result.plot("surprisal: role score by step")
    ticks = dict(zip(figure.layout.xaxis.tickvals, figure.layout.xaxis.ticktext, strict=True))
    assert [ticks[x] for x in figure.data[-1].x] == ["1,000", "final"]
    assert list(figure.data[-1].y) == list(result.to_frame()["role_score"])


def write_prompts(name, swapped=False):
    answers = ("Tom", "Anna") if swapped else ("Anna", "Tom")
    Path(name).write_text(f"prompt,answer,foil\nAnna praised Tom. Then,{answers[0]},{answers[1]}\n")


def test_only_the_cells_whose_data_or_model_changed_are_run_again(cells_run):
    for name in ("one", "two"):
        tiny.save("gpt2", Path(name), layers=1)
        write_prompts(f"{name}.csv")
    grids = "".join(f"[[grid]]\noptions = {{ stimuli = '{name}.csv' }}\n" for name in ("one", "two"))
    file = write(f"models = ['one', 'two']\nverbs = ['surprisal']\n{grids}")
    first = si.sweep(file).to_frame()

    write_prompts("two.csv")  # the same content, written later
    assert not si.sweep(file).warnings and len(cells_run) == 4

    write_prompts("one.csv", swapped=True)
    assert list(si.sweep(file, dry_run=True).to_frame()["status"]) == ["pending", "pending", "done", "done"]
    second = si.sweep(file)
    assert list(second.to_frame()["margin"]) == pytest.approx(first["margin"] * [-1, -1, 1, 1], abs=1e-5)
    assert len(cells_run) == 6 and "one.csv changed" in second.warnings[0]
    kept = [si.load_result(folder).measured()["margin"] for folder in Path("runs/sweep/outdated").iterdir()]
    assert sorted(kept) == sorted(first["margin"][:2])

    tiny.save("gpt2", Path("two"), layers=2)
    third = si.sweep(file).to_frame()
    assert len(cells_run) == 8 and third["margin"][3] == si.surprisal("two", "two.csv").measured()["margin"]

    Path("one.csv").unlink()
    assert set(si.sweep(file, dry_run=True).to_frame()["status"]) == {"done"}


def test_a_training_cell_starts_afresh_on_changed_data(folder, cells_run):
    file = write(f"models = ['{folder}']\nverbs = ['finetune']\noptions = {{ data = 'rows.csv', epochs = 1 }}")
    for count in (40, 30):
        pd.DataFrame(tiny.planted_rows()[:count]).to_csv("rows.csv", index=False)
        (row,) = si.sweep(file).to_frame().itertuples()
        assert (row.status, row.data_hash) == ("done", si.load_data("rows.csv").hash)


@pytest.mark.parametrize(
    ("verb", "options", "message"),
    [
        ("patch", "target = 'head'", "Did you mean 'heads'"),
        ("ablate", "target = 'stream'", "target"),
        ("ablate", "protocol = { control = 3 }", "Did you mean 'controls'"),
        ("ablate", "data = 'gone.csv'", "gone.csv.*no such file"),
        ("ablate", "score_on = 'role-reversal'", "Did you mean 'role-reversals'"),
        ("surprisal", "data = 'qasrl'", "stimuli = 'qasrl'"),
        ("probe_layers", "after = 'runs/not/yet'", "runs/not/yet.*no such file"),
        ("pretrain", "text = ['gone.txt']", "gone.txt.*no such file"),
    ],
)
def test_a_dry_run_refuses_what_a_cell_would(verb, options, message):
    with pytest.raises(si.SrlInterpError, match=message):
        si.sweep(write(f"models = ['a']\nverbs = ['{verb}']\noptions = {{ {options} }}"), dry_run=True)


def test_one_data_serves_surprisal_and_patch_and_a_failed_task_has_no_share(monkeypatch, cells_run):
    model = planted_answers.two_step_path()
    monkeypatch.setattr("srl_interp.sweeps.cells.fold_options", lambda verb, options: options | {"model": model})
    pd.DataFrame(planted_answers.path_prompts(shuffled=True)).to_csv("shuffled.csv", index=False)
    options = "data = 'shuffled.csv', heads = { 0 = [0, 1, 2, 3], 1 = [0, 1, 2, 3] }"
    rows = si.sweep(write(f"models = ['a']\nverbs = ['surprisal', 'patch']\noptions = {{ {options} }}")).to_frame()
    assert list(rows["status"]) == ["done", "done"] and rows["data_hash"].nunique() == 1
    assert rows["share"].isna().all()
