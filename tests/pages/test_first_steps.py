"""The README, the first tutorial and the tour show what their code prints."""

import copy
import runpy
import warnings
from pathlib import Path

import pytest

import srl_interp as si
from tests.pages.shown import ROOT, assert_printed, blocks, check_page

pytestmark = [pytest.mark.pages, pytest.mark.full_fit]


def test_the_demo_needs_no_corpus_warns_of_nothing_and_prints_the_readmes_output(monkeypatch, capsys):
    monkeypatch.delenv("SRL_INTERP_DATA", raising=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error", si.SrlInterpWarning)
        runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    (shown,) = (content for language, content in blocks("README.md") if language == "text")
    assert_printed(shown, capsys.readouterr().out)


def test_the_readme():
    check_page("README.md")


def test_the_first_study():
    check_page("docs/tutorials/first-study.md")
    assert {"agent.html", "sentence.html", "first-study.html", "table.tex"} <= {p.name for p in Path("out").iterdir()}


def test_the_tour_runs_and_gives_the_text_and_the_pictures_that_it_is_stored_with():
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    stored = nbformat.read(ROOT / "examples" / "tour.ipynb", 4)
    run = nbclient.NotebookClient(copy.deepcopy(stored), timeout=None).execute()

    def printed(cell):
        return "".join(output["text"] for output in cell.get("outputs", []) if output.get("name") == "stdout")

    def count(kind, cell):
        return sum(kind in output.get("data", {}) for output in cell.get("outputs", []))

    assert sum(count("image/png", cell) for cell in stored.cells) >= 6
    for before, now in zip(stored.cells, run.cells, strict=True):
        assert_printed(printed(before), printed(now))
        assert count("image/png", before) == count("application/vnd.plotly.v1+json", now)

    pages = [output.get("data", {}).get("text/html", "") for cell in run.cells for output in cell.get("outputs", [])]
    assert any("Do the neurons matter to the probe?" in page for page in pages)
