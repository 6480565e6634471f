import re
import runpy
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si
from srl_interp.data.crossing import function_of

pytestmark = pytest.mark.usefixtures("few_pairs_by_name")

EXAMPLES = Path(__file__).parents[1] / "examples"
PAPER = EXAMPLES.parent / "analyses" / "paper"
# A cell of each table, from the stored results: its column, its row and its value.
PAPER_CELLS = {
    "table_01_sizes": ("all", "size == 'tiny'", 4_369_152),
    "table_02_emergence": ("emergence", "protocol == 'paper'", 0.4),
    "table_03_retrain": ("Δ", "role == 'Agent'", 0.1),
    "table_04_other_roles": ("Δ other roles", "role == 'Agent'", 1.0),
    "table_08_critical_layers": ("layer", "role == 'Time' and protocol == 'paper'", 0),
    "table_09_neurons": ("effect_size", "role == 'Time'", 2.5),
    "table_10_gpt2": ("Δ", "role == 'Time' and protocol == 'paper'", -1.4),
    "table_11_pythia": ("Δ", "role == 'Agent' and protocol == 'paper'", 1.3),
    "table_12_components": ("for 80%", "protocol == 'paper'", 4.8),
    "table_13_best_probes": ("F1", "protocol == 'standard'", 51.7),
    "table_14_separator": ("estimate", "protocol == 'paper'", -2.8),
}


@pytest.mark.parametrize("script", sorted(PAPER.glob("*_*.py")), ids=lambda path: path.stem)
def test_each_of_the_papers_tables_and_figures_is_made_from_the_stored_results(script, monkeypatch):
    monkeypatch.syspath_prepend(PAPER)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script))
    (made,) = Path("out/paper").iterdir()
    assert made.stem == script.stem
    if made.suffix == ".html":
        assert re.search(r'"type":"(scatter|bar|heatmap)"', made.read_text("utf-8").partition("<body>")[2])
    else:
        column, row, value = PAPER_CELLS[script.stem]
        assert value in pd.read_csv(made).query(row)[column].round(1).tolist()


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


def test_the_sample_spreadsheet_loads_whole_and_crosses_role_with_function_and_voice():
    corpus = si.load_data(EXAMPLES / "psych-verbs.csv")
    cells = Counter((example.role, function_of(example), example.voice) for example in corpus.examples)
    assert list(cells.values()) == [20] * 8 and not corpus.skips and not corpus.notes
