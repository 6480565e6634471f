"""The tutorials on a user's own roles, stimuli, model and events show what their code prints."""

import shutil
from pathlib import Path

import pytest

from tests.pages.shown import ROOT, blocks, check_page

pytestmark = [pytest.mark.pages, pytest.mark.full_fit]


def test_own_roles_in_under_fifteen_lines():
    page = "docs/tutorials/own-roles.md"
    shutil.copytree(ROOT / "examples", "examples")
    names = check_page(page, points=4)  # 80 sentences leave more to chance

    lines = [line for language, code in blocks(page) if language == "python" for line in code.splitlines() if line]
    assert len(lines) < 15
    assert names["ablation"].to_frame("stability")["count"].max() >= 13


def test_own_stimuli():
    check_page("docs/tutorials/own-stimuli.md")
    assert Path("out/sentences.csv").exists()


def test_own_model():
    check_page("docs/tutorials/own-model.md")


def test_own_events(capsys):
    names = check_page("docs/tutorials/own-events.md")
    assert "mechanism" in names["heads"].figures() and Path("out/mechanism.html").exists()

    # The page's tolerance is wider than these leads, so their order is checked here.
    lines = [line for line in capsys.readouterr().out.splitlines() if "| Tom leads by" in line]
    arrested_down, arrested_up, treated_down, treated_up = (float(line.split()[-1]) for line in lines)
    assert arrested_down < treated_down and arrested_up > treated_up
