"""The manual builds, lists every public name, and its tutorials run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.models.names import SHORT_NAMES
from tests import tiny

ROOT = Path(__file__).parents[1]


def test_the_site_builds_with_no_broken_link_and_has_every_public_name(tmp_path):
    pytest.importorskip("mkdocs")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path / "site"], cwd=ROOT, check=True)
    page = (tmp_path / "site" / "reference.html").read_text("utf-8")
    headings = {name.rpartition(".")[2] for name in re.findall(r'id="(srl_interp[\w.]*)"', page)}
    assert {*si.__all__, *si.hooks.__all__} - headings == set()
    assert not re.search(r'<(script|link)[^>]*(src|href)="https?:', page)


def test_the_readmes_links_lead_to_files():
    links = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    assert links and [link for link in links if not (ROOT / link).exists()] == []


@pytest.mark.real  # the custom GPT's tokenizer is downloaded
@pytest.mark.parametrize(
    ("name", "shown"),
    [("first-study", "by LEACE"), ("own-stimuli", "Plausible is less surprising"), ("own-model", "shared questions")],
)
def test_a_tutorial_runs(name, shown, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(SHORT_NAMES, "pythia-70m", str(tiny.save("pythia", tmp_path / "model")))
    page = (ROOT / "docs" / "tutorials" / f"{name}.md").read_text("utf-8")
    page = page.replace('{"data": "constructions"}', '{"data": "constructions", "limit": 200}')
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert shown in capsys.readouterr().out


@pytest.mark.real
def test_the_tutorial_on_events_ends_in_a_figure_and_a_steered_continuation(capsys):
    page = (ROOT / "docs" / "tutorials" / "own-events.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    printed = [line.split(" ", 1)[1].split("| Tom leads by") for line in capsys.readouterr().out.splitlines()[-4:]]
    texts, (arrested_down, arrested_up, treated_down, treated_up) = (
        [a for a, _ in printed],
        [float(b) for _, b in printed],
    )
    assert "mechanism" in names["heads"].figures() and Path("out/mechanism.html").exists()
    assert arrested_down < treated_down and arrested_up > treated_up
    assert "treated Tom" in texts[2] and "treated Anna" in texts[3]


def test_the_architecture_page_names_files_that_exist():
    files = re.findall(r"`([\w/]+\.pyi?)`", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    assert (
        files
        and [file for file in files if not ((ROOT / file).exists() or (ROOT / "srl_interp" / file).exists())] == []
    )
