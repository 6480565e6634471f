from pathlib import Path

import pytest

import srl_interp as si

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_notebook_runs_on_a_tiny_model(folder, monkeypatch):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    monkeypatch.setenv("TOUR_MODEL", str(folder))
    monkeypatch.setenv("TOUR_LIMIT", "40")
    notebook = nbclient.NotebookClient(nbformat.read(EXAMPLES / "tour.ipynb", 4), timeout=300).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("application/vnd.plotly.v1+json" in data for data in shown) == 4
    assert any("Do the neurons matter?" in data.get("text/html", "") for data in shown)


def test_the_sample_stimuli_load_whole():
    stimuli = si.load_data(EXAMPLES / "stimuli.csv")
    assert len(stimuli.examples) == 32 and not stimuli.skipped
