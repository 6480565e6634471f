"""What a co-author sees in a report, and in an ablation's LaTeX table. The results are stored ones, with changes."""

import html
import re
from dataclasses import replace
from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.results.base import Result
from srl_interp.results.wording import bracket, signed
from srl_interp.stats.verdicts import size_warnings

STORED = Path(__file__).parents[1] / "fixtures" / "v3" / "results"


@pytest.fixture(scope="module")
def ablation():
    return si.load_result(STORED / "ablation.json")


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    """Drawing is slow, and these tests read only the text."""
    section = Result.section
    monkeypatch.setattr(Result, "section", lambda self, figures=True: section(self, figures=False))


def changed(result, size=1, **settings):
    model = result.settings["model"]
    model = {**model, "name": f"size-{size}", "parameters": model["parameters"] * size}
    return replace(result, settings={**result.settings, "model": model, **settings})


def index_of(results):
    table = re.search(r'<table id="overview">.*?</table>', si.report(results).read_text("utf-8"))[0]
    headings, *rows = (
        [html.unescape(re.sub("<[^>]*>", "", cell)) for cell in re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row)]
        for row in table.split("<tr>")[1:]
    )
    return [dict(zip(headings, row, strict=True)) for row in rows]


def test_the_index_tells_studies_apart_by_data_seed_and_other_settings(ablation):
    other_data = {**ablation.settings["data"], "name": "folder/mine.csv"}
    rows = index_of([changed(ablation, **own) for own in ({}, {"seed": 7}, {"data": other_data}, {"limit": 77})])
    assert rows[1]["Seed"] == "7" and rows[2]["Data"] == "mine.csv (dev)" and rows[3]["Differs in"] == "limit=77"
    assert len({tuple(row.values()) for row in rows}) == 4 and "Label" not in rows[0]


def test_labels_name_results_and_their_files_and_stay_text(ablation):
    rows = index_of({"<i>first</i>": ablation, "again": [STORED / "ablation.json"]})
    assert [row["Label"] for row in rows] == ["<i>first</i>", "again"]
    assert "<h2>&lt;i&gt;first&lt;/i&gt;: Ablation" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("answer", "reads", "expected"),
    [
        ("harms", "role", ["Yes", "Yes", "The role"]),
        ("helps", "position", ["In reverse", "No", "Position"]),
        ("negligible", "general", ["No", "No", "Neither"]),
        ("inconclusive", "inconclusive", ["Inconclusive"] * 3),
    ],
)
def test_the_index_has_the_words_that_are_printed(ablation, answer, reads, expected):
    finding = replace(ablation.verdict.matter, answer=answer, reason=None)
    result = replace(ablation, verdict=replace(ablation.verdict, matter=finding, specific=finding, reads=reads))
    row = index_of([result, result])[0]
    assert [row["Matter?"], row["Specific?"], row["Role or position?"]] == expected
    assert re.findall(r"\? ([A-Z][a-z ]+)[.:]", str(result))[:3] == expected


def test_a_folded_section_says_that_there_is_no_verdict(ablation):
    mechanism = si.load_result(STORED / "mechanism.json")
    warned = replace(ablation, warnings=("Some rows were skipped.", *size_warnings(3, "events")))
    unjudged = replace(mechanism, full_interval=(-1.0, 1.0), obstacle=None)
    page = si.report([warned] * 8 + [unjudged]).read_text("utf-8")

    headings = re.findall(r'<section id="[^"]*"><details><summary>(.*?)</summary>', page)
    assert "Too few events were scored for a verdict" in headings[0] and "skipped" not in headings[0]
    assert len(headings) == 9 and "nothing to trace" in headings[-1]


@pytest.mark.parametrize(
    ("settings", "figures"),
    [({}, 1), ({"seed": 7}, 0), ({"limit": 77}, 0), ({"folds": 3}, 0), ({"protocol_changes": {"method": "zero"}}, 0)],
)
def test_a_figure_by_size_needs_results_that_differ_in_nothing_else(ablation, settings, figures):
    rows = index_of([changed(ablation), changed(ablation, 4, **settings)])
    assert sum("by model size" in row["Study"] for row in rows) == figures


def test_the_latex_table_has_the_effect_beyond_the_controls_with_its_interval(ablation):
    matter = ablation.verdict.matter
    head, first, *_ = (line.split(" & ") for line in ablation.export("a.tex").read_text().splitlines() if " & " in line)
    (cell,) = (cell for heading, cell in zip(head, first, strict=True) if "beyond random" in heading)
    assert re.sub("[${}]", "", cell) == f"{signed(matter.estimate, 3)} {bracket(matter.interval, 3)}"
