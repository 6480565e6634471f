"""What is exported holds the finding, and numbers stay numbers."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si

STORED = Path(__file__).parents[1] / "fixtures" / "v3" / "results"
TABLE = [
    {"good": f"The {noun} ate soup.", "bad": f"The soup ate {noun}.", "bias": "-0.52", "note": "=1+1"}
    for noun in ("cooks", "nurses", "doctors")
]


@pytest.mark.parametrize(
    ("name", "read"), [("a.csv", pd.read_csv), ("a.xlsx", lambda path: pd.read_excel(path, "sentences", dtype=object))]
)
def test_a_users_negative_numbers_stay_numbers_and_formulas_text(gpt2, name, read):
    rows = read(si.surprisal(gpt2, TABLE).export(name))
    assert set(rows["bias"]) == {-0.52} and all("=1+1" in note for note in rows["note"])


def test_saving_without_examples_leaves_out_a_list_of_sentences(gpt2):
    assert "zebra" not in si.surprisal(gpt2, ["A zebra left."]).save("a.json", examples=False).read_text()


def test_the_latex_of_surprisal_and_patch_has_the_finding(gpt2):
    result = si.surprisal(gpt2, TABLE)
    text = Path(result.export("a.tex")).read_text()
    assert f"{abs(result.to_frame('contrasts')['difference'][0]):.2f}" in text and "bits" in text
    patched = si.patch(gpt2, protocol="standard", layer=2, limit=20)
    text = Path(patched.export("b.tex")).read_text()
    assert "nats" in text and "0.000" not in text and "copied into the other" in patched.methods()
    assert "mask" not in result.methods()


@pytest.mark.parametrize("ending", ["html", "tex", "md", "csv", "xlsx", "pdf"])
@pytest.mark.parametrize("option", ["name", "width"])
@pytest.mark.parametrize("value", ["nonsense", ""])
def test_an_export_refuses_a_name_or_width_that_means_nothing(ending, option, value):
    result = si.load_result(STORED / "comparison.json")
    with pytest.raises(si.SrlInterpError, match=r"Unknown|width= applies"):
        result.export(f"a.{ending}", **{option: value})
    assert not Path(f"a.{ending}").exists()


def test_a_page_has_only_the_figure_that_is_named(gpt2):
    page = si.decompose(gpt2, "The cook left").export("a.html", "states").read_text("utf-8")
    assert "part in the final states" in page and "Contribution to the logit" not in page


def test_a_workbook_keeps_the_largest_edges_and_refuses_another_table_that_is_too_long(monkeypatch):
    monkeypatch.setattr("srl_interp.results.tables.RANKED_ROWS", 50)
    monkeypatch.setattr("srl_interp.results.tables.SHEET_ROWS", 1_000)
    stored = si.load_result(STORED / "edge-circuit.json")
    edges = {"estimate": range(1_600, 0, -1)}
    with pytest.warns(si.SrlInterpWarning, match="largest 50 of its 1,600 rows"):
        sheets = pd.read_excel(replace(stored, tables={"edges": edges}).export("a.xlsx"), sheet_name=None)
    assert list(sheets["edges"]["estimate"]) == list(edges["estimate"][:50]) and "largest" in sheets["notes"]["note"][0]
    with pytest.raises(si.SrlInterpError, match="Export it as"):
        replace(stored, tables={"examples": edges}).export("b.xlsx")
