"""A sweep file's cells, which of them run again, and what its table, figures and warnings say."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si
from srl_interp.results.provenance import versions
from srl_interp.sweeps.report import gather_results
from tests import planted_answers, tiny

STORED = Path(__file__).parents[1] / "fixtures" / "v1" / "folders"


def write(text):
    Path("sweep.toml").write_text(text)
    return "sweep.toml"


def test_a_dry_run_lists_each_cell_once_and_writes_nothing():
    grid = 'models = ["a", "b"]\nrevisions = ["r1", "r2"]\nverbs = ["ablate", "probe_layers"]\n'
    grid += 'roles = ["Agent", "Time"]\nseeds = [1, 2]'
    cells = si.sweep(write(grid), dry_run=True).to_frame()
    assert cells["verb"].value_counts().to_dict() == {"ablate": 16, "probe_layers": 8} and not Path("runs").exists()
    assert set(cells["model"]) == {"a@r1", "a@r2", "b@r1", "b@r2"} and set(cells["status"]) == {"pending"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model = ["a"]', "Did you mean 'models'"),
        ('models = "a"', "must be a list"),
        ('verbs = ["ablate"]\noptions = 3', "options must be a table"),
        ('verbs = ["ablate"]\nstage = "2"', "stage must be a whole number"),
        ('models = ["a"]\nverbs = ["ablate"]\nout = 3', "out must be a path"),
        ('models = ["a"]\nverbs = ["ablate"]\nslurm = 3', "slurm must be a table"),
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


def run_tiny_models(folders, workers):
    """A model's name ends in its number of layers."""
    for folder in folders:
        options = json.loads((folder / "cell.json").read_text())["options"]
        name, _, revision = options.pop("model").partition("@")
        branch = None if revision in ("", "main") else revision
        model = replace(tiny.load("gpt2", layers=int(name[-1])), name=name, branch=branch)
        verb = si.surprisal if "stimuli" in options else partial(si.ablate, neurons={0: [0]}, controls=0)
        verb(model, **options).save(folder / "result.json")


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
    monkeypatch.setattr(
        "srl_interp.sweeps.executors.prepare_arguments", lambda verb, options: options | {"model": model}
    )
    pd.DataFrame(planted_answers.path_prompts(shuffled=True)).to_csv("shuffled.csv", index=False)
    options = "data = 'shuffled.csv', heads = { 0 = [0, 1, 2, 3], 1 = [0, 1, 2, 3] }"
    rows = si.sweep(write(f"models = ['a']\nverbs = ['surprisal', 'patch']\noptions = {{ {options} }}")).to_frame()
    assert list(rows["status"]) == ["done", "done"] and rows["data_hash"].nunique() == 1
    assert rows["share"].isna().all()


def test_a_sweep_of_an_earlier_release_keeps_its_cell_and_says_that_the_next_had_another_protocol(cells_run):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    tiny.save("gpt2", Path("base"), layers=1)
    (done,) = Path("runs/sweep/cells").glob("*/result.json")
    before = done.read_bytes()
    release = versions()["srl-interp"]

    (warning,) = si.sweep("sweep.toml", dry_run=True).warnings
    assert "Release 0.1.0 ran 1 cell under the protocol standard on minimal-pairs." in warning
    assert f"Release {release} will run 1 cell with its own defaults." in warning

    result = si.sweep("sweep.toml")
    assert len(cells_run) == 1 and done.read_bytes() == before
    assert list(result.to_frame()["protocol"]) == ["standard", "crossed"]
    assert [saved.kind for saved in gather_results("runs/sweep")] == ["sweep", "ablation", "ablation"]
    said = " ".join(result.warnings)
    assert "under different protocols, so they cannot be compared: the name is 'standard' in 1 cell and" in said
    assert f"Release {release} ran 1 cell under the protocol crossed" in said and "different data" not in said


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_cells_that_were_asked_the_same_and_ran_differently_are_named(folder, cells_run):
    pd.DataFrame(tiny.planted_rows(count=44)).to_csv("rows.csv", index=False)
    options = "data = 'rows.csv', protocol = 'standard', layer = 1, neurons = { 0 = [1] }"
    grids = "[[grid]]\nseeds = [1, 2]\noptions = { controls = 0 }\n[[grid]]\noptions = { controls = 2 }"
    file = write(f"models = ['{folder}']\nverbs = ['ablate']\noptions = {{ {options} }}\n{grids}")
    assert not si.sweep(file).warnings  # the third cell asked for its other protocol

    stored = cells_run[0] / "result.json"
    edit_json(stored, lambda content: content["settings"]["protocol"].update(method="zero"))
    edit_json(stored, lambda content: content["settings"]["data"].update(name="qasrl"))
    protocols, data = si.sweep(file).warnings
    assert "different protocols" in protocols and protocols.endswith("'zero' in 1 cell and 'mean' in 1 cell.")
    assert "different data" in data and "'qasrl' in 1 cell and 'rows.csv' in 1 cell" in data

    # Earlier releases recorded no hashes in a cell's folder, so their cells are kept when a file changes.
    for cell in cells_run:
        edit_json(cell / "cell.json", lambda content: content.pop("inputs"))
    pd.DataFrame(tiny.planted_rows(count=40)).to_csv("rows.csv", index=False)
    assert "rows.csv has changed since 2 of the 2 cells" in si.sweep(file).warnings[0] and len(cells_run) == 3
