import copy
import csv
import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.results.loading import KINDS
from srl_interp.results.sizes import draw_sizes
from srl_interp.support.folders import RESULT_VERSION
from tests.release.studies import assert_holds
from tests.results.kinds import HOSTILE, build

STORED = Path(__file__).parents[1] / "fixtures" / "v1"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return {result.kind: result for result in build(tmp_path_factory.mktemp("results"))}


def resized(result, factor):
    model = result.settings["model"]
    return replace(result, settings={**result.settings, "model": {**model, "parameters": model["parameters"] * factor}})


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_is_frozen_saves_whole_and_shows_users_text_as_text(results, kind, tmp_path):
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
    for figure in result.figures().values():
        assert "<img" not in json.dumps(json.loads(figure.to_json()))
    if data := result.settings.get("data"):
        assert data["name"] in str(result) and data["name"] in result.plot().layout.title.subtitle.text


@pytest.mark.parametrize("path", sorted(STORED.parent.glob("v*/results/*.json")), ids=lambda path: path.stem)
def test_a_stored_result_opens_whole(path):
    result, stored = si.load_result(path), json.loads(path.read_text())
    kind = stored["kind"]
    assert_holds(json.loads(json.dumps(result.to_dict())), {**stored, "version": RESULT_VERSION}, kind, exact=True)
    assert result.title in str(result) and result.plot().data


def test_every_committed_analysis_opens_with_its_figures():
    paths = sorted((Path(__file__).parents[2] / "analyses" / "results").glob("*.json"))
    assert len(paths) > 50
    for path in paths:
        stored, result = json.loads(path.read_text()), si.load_result(path)
        assert {name: list(values) for name, values in result.tables["main"].items()} == stored["tables"]["main"]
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
def test_the_report_draws_every_figure_offline_and_shows_a_sentence_on_hover(results, tmp_path):
    from playwright.sync_api import sync_playwright

    shown = [*results.values(), resized(results["emergence"], 2)]
    path, problems = si.report(shown, tmp_path / "report.html"), []
    expected = sum(len(result.figures()) for result in shown) + len(draw_sizes(shown))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_context(offline=True).new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url),
        )
        page.goto(path.as_uri(), timeout=120_000)
        marks = page.eval_on_selector_all(
            "figure", "all => all.map(f => f.querySelectorAll('.trace path, .hm image').length)"
        )
        assert len(marks) == expected and min(marks) > 0
        assert page.locator("h2").all_inner_texts() == ["Verdicts", "Figures", "Settings"]
        geometry = page.locator("figure", has_text="MLP activations of block").first
        geometry.locator(".scatterlayer .point").first.hover(force=True)
        assert "<img src=x" in geometry.locator(".hovertext").first.text_content(timeout=20_000)
        assert page.locator("img").count() == 0 and not problems


@needs_chromium
@pytest.mark.parametrize(("suffix", "start"), [("pdf", b"%PDF"), ("svg", b"<svg")])
def test_figures_export(results, tmp_path, suffix, start):
    assert results["ablation"].export(tmp_path / f"figure.{suffix}").read_bytes().startswith(start)
