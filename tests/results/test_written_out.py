"""What is exported holds the finding, and numbers stay numbers."""

from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si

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
