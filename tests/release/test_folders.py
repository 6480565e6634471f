"""Folders that earlier releases wrote are found, and taken up where they stopped. The fixtures leave out models."""

import json
import shutil
from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.training.runs import Run, migrate_settings
from srl_interp.training.spans import SpanObjective
from tests import tiny

# The calls that made the stored folders.
INTERRUPTED = {"regime": "sep-only", "data": "questions.csv", "epochs": 3, "batch_size": 8, "out": "interrupted"}
STEPS_BEFORE_INTERRUPTION = 6
FINETUNE = {"data": "minimal-pairs", "limit": 12, "epochs": 1}
EMERGENCE = {**FINETUNE, "regimes": ["full", "frozen", "random"]}
STUDY = Path("runs/emergence-5c157ed0")


@pytest.fixture(autouse=True)
def _stored(_own_folder):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "v1" / "folders", ".", dirs_exist_ok=True)
    tiny.save("gpt2", Path("base"), layers=1)


@pytest.fixture
def steps(monkeypatch):
    """The rows of each step that was trained on."""
    taken = []
    forward = SpanObjective.forward

    def record(objective, rows):
        taken.append(rows)
        return forward(objective, rows)

    monkeypatch.setattr(SpanObjective, "forward", record)
    return taken


def read(path):
    return json.loads(path.read_text())


def test_the_migration_keeps_all_that_bears_on_training():
    finetune = {"verb": "finetune", "epochs": 3}
    assert migrate_settings({**finetune, "skipped": {"too long": 2}, "rows": "distinct and sorted"}) == finetune

    used = {"metric": "words", "select_on": "train"}
    study = {"verb": "emergence", "epochs": 3, "protocol": used}
    assert migrate_settings({**study, "protocol": {**used, "controls": 5}}) == study

    for present in (finetune, study, {"verb": "pretrain", "epochs": 3}):
        assert migrate_settings(present) == present


def test_an_interrupted_run_goes_on_from_its_last_step_and_says_so(steps):
    whole = si.load_result("uninterrupted.json")
    resumed = si.finetune("base", **INTERRUPTED)

    assert resumed.steps == whole.steps and len(steps) == whole.steps - STEPS_BEFORE_INTERRUPTION
    earlier, expected = (run.to_frame("curve").query(f"step < {STEPS_BEFORE_INTERRUPTION}") for run in (resumed, whole))
    assert len(earlier) and earlier.equals(expected)

    # Today's order of rows is another, so the last weights are only close to those of the release.
    assert resumed.tables["main"]["log_prob"] == pytest.approx(whole.tables["main"]["log_prob"], abs=2e-3)
    # The best weights are those of the first epoch, which the release stored. It also scored two repeated rows.
    found, expected = (run.examples().groupby("id")["log_prob"].mean().to_dict() for run in (resumed, whole))
    assert resumed.best_epoch == whole.best_epoch == 1 and found == pytest.approx(expected, abs=1e-4)

    assert "An earlier release began this run" in resumed.warnings[0]
    assert "earlier release" not in str(si.finetune("base", **INTERRUPTED | {"out": "fresh"}).warnings)


def test_an_interrupted_run_that_is_past_todays_last_step_is_scored_as_it_is(steps):
    """The first release trained on repeated rows too, so its first epoch could be longer than today's whole run."""
    run = Run(Path("interrupted"), {})
    tensors, progress = run.load_state()
    progress["history"] |= {"step": 100, "epochs": [], "best_epoch": 0, "best_score": None}
    run.save_state({name: value.clone() for name, value in tensors.items() if "best/" not in name}, progress)

    resumed = si.finetune("base", **INTERRUPTED)
    assert not steps and list(resumed.to_frame()["step"]) == [100] and "Best epoch" in str(resumed)


@pytest.mark.parametrize(
    "changes", [{}, {"rows": "distinct and sorted", "skipped": {"too long": 2}}], ids=["0.1", "0.3"]
)
def test_a_finished_run_is_found_by_its_settings(changes, steps):
    folder = shutil.copytree(STUDY / "full" / "seed-42", Path("runs/finetune-ffffffff"))
    record = read(folder / "run.json")
    record["settings"] |= changes
    (folder / "run.json").write_text(json.dumps(record))

    # None of these is the run: one was named by the user, one is damaged, and one is not finished.
    shutil.copytree(folder, "runs/finetune-a")
    damaged = shutil.copytree(folder, Path("runs/finetune-00000000"))
    (damaged / "run.json").write_text("{")
    unfinished = shutil.copytree(folder, Path("runs/finetune-11111111"))
    (unfinished / "result.json").unlink()

    found = si.finetune("base", **FINETUNE)
    assert Path(found.folder) == folder and found.metrics == si.load_result(STUDY / "full" / "seed-42").metrics
    assert not steps

    assert Path(si.finetune("base", **FINETUNE, batch_size=63).folder) != folder and steps
    with pytest.raises(si.SrlInterpError, match=r"other settings \(batch_size was 64, now 63\)"):
        si.finetune("base", **FINETUNE, batch_size=63, out=folder)


def test_an_emergence_folder_is_found_by_its_settings_and_takes_more_seeds(steps):
    stored = si.load_result(STUDY).to_frame("runs")
    assert si.emergence("base", seeds=1, **EMERGENCE).to_frame("runs").equals(stored) and not steps
    assert list(si.emergence("base", seeds=2, **EMERGENCE).to_frame("runs")["seed"]) == [42, 1042] * 3 and steps
    assert list(Path("runs").glob("emergence-*")) == [STUDY]


def test_runs_that_scored_other_rows_are_paired_by_question():
    """Here one run has its rows in another order, repeats one, and lacks one."""
    path = STUDY / "frozen" / "seed-42" / "result.json"
    content = read(path)
    examples = content["tables"]["examples"]
    content["tables"]["examples"] = {name: [*values[:0:-1], values[1]] for name, values in examples.items()}
    path.write_text(json.dumps(content))

    result = si.emergence("base", seeds=1, **EMERGENCE)
    untrained = si.load_result(STUDY / "random" / "seed-42").examples()["f1"]
    assert result.pretraining.estimate == pytest.approx((examples["f1"] - untrained)[1:].mean())
    assert f"on the {len(untrained) - 1} questions that all runs share" in str(result.warnings)
