"""Every kind of result saves, opens, prints, draws and exports itself, whatever text the user's data holds."""

import copy
import csv
import json
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace
from functools import cache
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import srl_interp as si
from srl_interp.results.base import KINDS
from srl_interp.results.plots import narrow
from srl_interp.support.files import RESULT_VERSION
from srl_interp.sweeps.report import draw_sizes
from tests import tiny
from tests.release.studies import assert_holds
from tests.results.kinds import HOSTILE, build

STORED = Path(__file__).parents[1] / "fixtures" / "v1"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return {result.kind: result for result in build(tmp_path_factory.mktemp("results"))}


@pytest.fixture(scope="module")
def figures_of(results):
    """Drawing is slow, so each kind's figures are drawn once. Tests must not change them."""
    return cache(lambda kind: results[kind].figures())


def resized(result, factor):
    model = result.settings["model"]
    return replace(result, settings={**result.settings, "model": {**model, "parameters": model["parameters"] * factor}})


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_is_frozen_saves_whole_and_shows_users_text_as_text(results, figures_of, kind, tmp_path):
    result = results[kind]
    assert si.load_result(result.save(tmp_path / "deep" / "r.json")) == result == pickle.loads(pickle.dumps(result))
    with pytest.raises(FrozenInstanceError):
        result.warnings = ()
    with pytest.raises(TypeError):
        result.settings["seed"] = 0
    assert (
        "\x1b" not in str(result)
        and "<img" not in result._repr_html_()
        and "<b>" not in result._repr_html_().replace("<b>W", "")
    )
    for figure in si.load_result(result.save(tmp_path / "bare.json", examples=False)).figures().values():
        assert figure.data and all(
            any(axis.title.text for axis in axes) for axes in (figure.select_xaxes(), figure.select_yaxes())
        )
    for figure in figures_of(kind).values():
        assert "<img" not in json.dumps(json.loads(figure.to_json()))
    if data := result.settings.get("data"):
        main_figure = next(iter(figures_of(kind).values()))
        assert data["name"] in str(result) and data["name"] in main_figure.layout.title.subtitle.text


@pytest.mark.parametrize("path", sorted(STORED.parent.glob("v*/results/*.json")), ids=lambda path: path.stem)
def test_a_stored_result_opens_whole(path):
    result, stored = si.load_result(path), json.loads(path.read_text())
    kind = stored["kind"]
    assert_holds(json.loads(json.dumps(result.to_dict())), {**stored, "version": RESULT_VERSION}, kind, exact=True)
    assert result.title in getattr(result, "details", result.__str__)() and result.plot().data
    assert result.methods().startswith(result.title)


def test_every_committed_analysis_opens_with_its_figures():
    paths = sorted((Path(__file__).parents[2] / "analyses" / "results").glob("*.json"))
    assert len(paths) > 50
    for path in paths:
        stored, result = json.loads(path.read_text()), si.load_result(path)
        assert {name: list(values) for name, values in result.tables["main"].items()} == stored["tables"]["main"]
        assert result.methods().startswith(result.title)
        if result.kind == "ablation":
            assert f"{stored['baseline']:.1f}" in str(result)
            assert result.delta == pytest.approx(result.ablated - result.baseline)


def test_a_damaged_or_newer_file_is_named(results, tmp_path):
    content = json.loads(json.dumps(results["ablation"].to_dict()))
    short = copy.deepcopy(content)
    short["tables"]["main"]["n"].pop()
    for text, message in [
        (json.dumps(content)[:-9], "damaged"),
        (json.dumps({**content, "version": 99}), "Upgrade"),
        (json.dumps({**content, "delta": "x"}), "delta"),
        (json.dumps(short), "differ in length"),
        ("[]", "not an srl-interp result"),
    ]:
        (tmp_path / "r.json").write_text(text)
        with pytest.raises(si.SrlInterpError, match=message):
            si.load_result(tmp_path / "r.json")


def test_exported_csv_holds_no_formula(results, tmp_path):
    with results["ablation"].export(tmp_path / "rows.csv").open(encoding="utf-8") as file:
        first = next(csv.DictReader(file))
    assert first["'=note"] == f"'{HOSTILE}" and float(first["delta_f1"]) <= 0


def test_results_and_reports_need_neither_torch_nor_nbformat():
    script = f"""
import sys
sys.modules["nbformat"] = None
import srl_interp as si
si.load_result({str(STORED / "results" / "ablation.json")!r})._repr_html_()
assert si.report({str(STORED / "results")!r}, "page.html").stat().st_size > 1e6
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_models_are_compared_by_size(results):
    ablation = results["ablation"]
    (figure,) = draw_sizes([resized(ablation, 4), ablation, results["circuit"]])
    assert list(figure.data[0].x) == [ablation.settings["model"]["parameters"] * factor for factor in (1, 4)]
    early = replace(ablation, settings={**ablation.settings, "model": {**ablation.settings["model"], "revision": "s1"}})
    (figure,) = draw_sizes([resized(ablation, 4), ablation, resized(early, 4), early])
    assert len(figure.data) == 2 and "@s1" in early.source


@needs_chromium
def test_the_report_draws_every_figure_offline_and_shows_a_sentence_on_hover(results, figures_of, tmp_path):
    from playwright.sync_api import sync_playwright

    shown = [*results.values(), resized(results["emergence"], 2)]
    path, problems = si.report(shown, tmp_path / "report.html"), []
    expected = sum(len(figures_of(result.kind)) for result in shown) + len(draw_sizes(shown))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_context(offline=True).new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url),
        )
        page.goto(path.as_uri(), timeout=120_000)
        assert page.locator("figure").count() == expected > 5 * page.locator(".js-plotly-plot").count()
        rows = page.locator("#overview tbody tr:visible")
        page.get_by_role("button", name="Effect").click()
        assert "nats" in rows.first.inner_text() and rows.count() == page.locator("section").count()
        page.locator("#filter").fill("dose curve")
        rows.get_by_role("link").click()
        assert rows.count() == 1 and "How much has to be ablated" in page.locator("section:target").inner_text()
        page.locator("#filter").fill("")
        page.eval_on_selector_all("details", "all => all.forEach(part => part.open = true)")
        for figure in page.locator("figure").all():
            figure.scroll_into_view_if_needed()
            figure.locator(".trace path, .hm image").first.wait_for(state="attached")
        geometry = page.locator(".js-plotly-plot", has_text="MLP activations of block").first
        geometry.scroll_into_view_if_needed()
        geometry.locator(".scatterlayer .point").first.hover(force=True)
        assert "<img src=x" in geometry.locator(".hovertext").first.text_content(timeout=20_000)
        page.set_viewport_size({"width": 400, "height": 800})
        first = page.locator("figure").first
        first.scroll_into_view_if_needed()
        page.wait_for_function("own => own.querySelector('.plot').layout.font.size === 12", arg=first.element_handle())
        assert first.evaluate("own => own.scrollWidth") <= 400
        assert page.locator("img").count() == 0 and not problems


@pytest.mark.parametrize("kind", KINDS)
def test_a_narrow_figure_keeps_its_data_and_titles_in_panels_that_do_not_overlap(figures_of, kind):
    for figure in figures_of(kind).values():
        small = narrow(figure, 480, 14)
        edges = [edge for axis in small.select_yaxes() for edge in axis.domain[::-1]]
        assert edges == sorted(edges, reverse=True) and {axis.domain for axis in small.select_xaxes()} == {(0, 1)}
        assert all(axis.title.text for axis in small.select_xaxes()) and len(small.data) == len(figure.data)


@needs_chromium
@pytest.mark.parametrize(("suffix", "start"), [("pdf", b"%PDF"), ("svg", b"<svg")])
def test_figures_export(results, tmp_path, suffix, start):
    assert results["ablation"].export(tmp_path / f"figure.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_exports_its_tables_and_states_its_methods(results, kind, tmp_path):
    result = results[kind]
    sheets = pd.read_excel(result.export(tmp_path / "all.xlsx"), sheet_name=None)
    assert {name: len(sheet) for name, sheet in sheets.items()} == {
        name: len(result.to_frame(name)) for name in result.tables
    }
    tex, markdown = (result.export(tmp_path / f"table.{suffix}").read_text("utf-8") for suffix in ("tex", "md"))
    assert tex.count(r" \\") == len(result.summary()) + 1 and r"\toprule" in tex and "$x$" not in tex
    assert markdown.count("\n|") == len(result.summary()) + 1 and not re.search(r"(?<!\\)<", markdown)
    assert result.settings.get("model", {}).get("name", "") in result.methods()


def test_a_workbook_holds_no_formula_and_methods_say_what_was_run(results, tmp_path):
    sheet = openpyxl.load_workbook(results["ablation"].export(tmp_path / "rows.xlsx", "examples")).active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n", "b"} and "=note" in [
        c.value for c in sheet[1]
    ]
    said = results["ablation"].methods()
    assert all(
        part in said for part in ("a linear span probe for each role", "2 random sets", "training mean", "Nanda")
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_exported_latex_compiles_whatever_a_role_is_called(planted, tmp_path):
    name = "50%_A&B"
    rows = [
        {**row, "role": row["role"].replace("Agent", name).replace("Time", r"[#1]\x^~{$")}
        for row in tiny.planted_rows()
    ]
    si.ablate(planted, name, data=rows, protocol="standard").export("a.tex")
    si.ablation_matrix(planted, data=rows, protocol="standard", controls=2).export("b.tex")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{a}\input{b}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"], check=True)
    assert r"50\%\_A\&B" in Path("a.tex").read_text() and Path("paper.pdf").exists()


def test_an_ablation_leads_with_the_declared_measure_and_shows_its_sentences(results):
    result = results["ablation"]
    changed = result.most_changed(3)
    details = result.details()
    assert result.summary().columns[2] == "Δ log-prob (nats)" and details.index(" matter") < details.index("F1")
    assert abs(changed.iloc[0, -1]) == result.examples().query("role == 'Agent'")["delta_log_prob"].abs().max()
    assert f"<mark>{changed['answer'][0]}</mark>" in result._repr_html_()
    top = result.to_frame("contexts").query("block == 0 and number == 5").iloc[0]
    assert top["token"] == "actor"
    assert results["emergence"].to_frame()[["low", "high"]].stack().between(0, 100).all()
