import runpy
import sys
from pathlib import Path

import pytest

import srl_interp as si

EXAMPLES = Path(__file__).parents[1] / "examples"
PAPER = EXAMPLES.parent / "analyses" / "paper"


def test_the_notebook_runs_on_a_tiny_model(folder, monkeypatch):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    monkeypatch.setenv("TOUR_MODEL", str(folder))
    monkeypatch.setenv("TOUR_LIMIT", "40")
    notebook = nbclient.NotebookClient(nbformat.read(EXAMPLES / "tour.ipynb", 4), timeout=300).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("application/vnd.plotly.v1+json" in data for data in shown) == 4
    assert any("Do the neurons matter?" in data.get("text/html", "") for data in shown)


@pytest.mark.parametrize("script", sorted(PAPER.glob("*_*.py")), ids=lambda path: path.stem)
def test_each_of_the_papers_tables_and_figures_is_made_from_the_stored_results(script, monkeypatch):
    monkeypatch.syspath_prepend(PAPER)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script))
    (made,) = Path("out/paper").iterdir()
    assert made.stem == script.stem and len(made.read_text("utf-8").splitlines()) > 1


def test_the_replication_script_resumes_and_goes_on_past_a_missing_model(folder, monkeypatch, capsys):
    arguments = ["--models", "./missing", str(folder), "--data", "minimal-pairs", "--quick", "--limit", "30"]
    monkeypatch.setattr(sys, "argv", ["replicate.py", *arguments])
    stamps = []
    for _ in range(2):
        runpy.run_path(str(EXAMPLES / "replicate.py"))
        stamps.append({path: path.stat().st_mtime_ns for path in Path("out").rglob("*.json")})
    assert stamps[0] and stamps[0] == stamps[1] and "Not run: ./missing" in capsys.readouterr().out
    assert Path("out/replication/report.html").exists()


def test_the_sample_stimuli_load_whole():
    stimuli = si.load_data(EXAMPLES / "stimuli.csv")
    assert len(stimuli.examples) == 32 and not stimuli.skipped
