"""The tutorial on a user's own roles: its spreadsheet, and the output that its page shows."""

import re
from collections import Counter
from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.data.crossing import function_of

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "tutorials" / "own-roles.md").read_text("utf-8")
STEPS = re.findall(r"```python\n(.*?)```\n\n(?:```text\n(.*?)```)?", PAGE, re.DOTALL)
NUMBER = r"([-+]?\d+(?:\.\d+)?)"


def test_the_spreadsheet_loads_whole_and_crosses_role_with_function_and_voice():
    corpus = si.load_data(ROOT / "examples" / "psych-verbs.csv")
    cells = Counter((example.role, function_of(example), example.voice) for example in corpus.examples)
    assert list(cells.values()) == [20] * 8 and not corpus.skips and not corpus.notes
    assert sum(bool(line) for code, _ in STEPS for line in code.splitlines()) < 15


def tolerance(shown):
    """Another processor's rounding sends a fit another way, which moves scores by a few points."""
    has_hundredths = len(shown.partition(".")[2]) > 1
    return 0.05 if has_hundredths else 4


def assert_printed(passage, printed):
    """The passage has the words of some of the printed text, and nearly its numbers."""
    pieces = re.split(NUMBER, " ".join(passage.split()))
    found = re.search(NUMBER.join(map(re.escape, pieces[::2])), printed)
    assert found, f"The page shows\n{passage}\nbut the code printed\n{printed}"
    for shown, number in zip(pieces[1::2], found.groups(), strict=True):
        assert float(number) == pytest.approx(float(shown), abs=tolerance(shown)), f"{passage}\nis now\n{found[0]}"
    return printed[found.end() :]


@pytest.mark.real
@pytest.mark.full_fit
def test_the_page_shows_what_its_code_prints(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    names = {}
    outputs = []
    for code, shown in STEPS:
        exec(code, names)
        outputs.append((shown, " ".join(capsys.readouterr().out.split())))

    for shown, printed in outputs:
        # Neurons that are chosen about equally often may change places, so their table is checked below.
        shown = shown.partition("   block  number")[0]
        for passage in filter(str.strip, shown.split("...\n")):
            printed = assert_printed(passage, printed)

    counts = names["ablation"].to_frame("stability").set_index(["block", "number"])["count"]
    rows = re.findall(r"^\d +(\d+) +(\d+) +(\d+) +[\d.]+$", PAGE, re.MULTILINE)
    assert len(rows) == 3
    for block, number, count in rows:
        assert counts[int(block), int(number)] == pytest.approx(int(count), abs=2)
