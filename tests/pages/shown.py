"""Run the code of a page, and hold the output that the page shows against what the code printed."""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NUMBER = r"([-+]?\d+(?:\.\d+)?)"
NEURON_LINE = re.compile(r"^ +\d+\.\d+(?: \d+\.\d+)+$", re.MULTILINE)


def blocks(page):
    """The language and the content of each block of Python or of output."""
    return re.findall(r"```(python|text)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def check_page(page, points=2):
    """Run a page's code, check each output against the block before it, and return the names that the code set."""
    names, outputs, printed = {}, [], ""
    for language, content in blocks(page):
        if language == "python":
            with redirect_stdout(io.StringIO()) as stream:
                exec(content, names)
            printed = stream.getvalue()
            print(printed)
        else:
            outputs.append((content, printed))

    assert outputs
    for shown, printed in outputs:
        assert_printed(shown, printed, points)
    return names


def assert_printed(shown, printed, points=2):
    """`shown` has the words that were printed, and nearly the numbers. A line "..." stands for what it leaves out.

    Another processor's rounding sends a fit another way. That moves a score by some `points` and a number with
    hundredths by a few of those, and it may exchange a few of the neurons.
    """
    neurons, printed_neurons = (set(" ".join(NEURON_LINE.findall(text)).split()) for text in (shown, printed))
    assert len(neurons & printed_neurons) >= 0.8 * len(neurons)
    shown, printed = NEURON_LINE.sub("", shown), " ".join(NEURON_LINE.sub("", printed).split())

    for passage in filter(str.strip, re.split(r"^\.\.\.$", shown, flags=re.MULTILINE)):
        pieces = re.split(NUMBER, " ".join(passage.split()))
        found = re.search(NUMBER.join(map(re.escape, pieces[::2])), printed)
        assert found, f"The page shows\n{passage}\nbut the code printed\n{printed}"
        for number, now in zip(pieces[1::2], found.groups(), strict=True):
            has_hundredths = len(number.partition(".")[2]) > 1
            tolerance = 0.015 * points if has_hundredths else points
            assert float(now) == pytest.approx(float(number), abs=tolerance), f"{passage}\nis now\n{found[0]}"
        printed = printed[found.end() :]
