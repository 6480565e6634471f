"""The manual builds, and lists every public name. `tests/pages` runs its tutorials."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import srl_interp as si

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


def test_the_architecture_page_names_files_that_exist():
    files = re.findall(r"`([\w/]+\.pyi?)`", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    assert (
        files
        and [file for file in files if not ((ROOT / file).exists() or (ROOT / "srl_interp" / file).exists())] == []
    )
