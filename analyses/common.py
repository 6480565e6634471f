"""Where the analyses keep their results. A result that is already there is loaded, not computed again."""

import fnmatch
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import srl_interp as si

RESULTS = Path(__file__).parent / "results"
OUT = Path("out/analyses")
SHOWN_WITH_WORDS = ("gpt2.events.heads", "figure-1")
"""None of these has a corpus's text."""


def stored(name: str, compute: Callable[[], si.Result]) -> si.Result:
    """Delete `results/NAME.json` to compute it afresh. A result keeps its sentences only if a figure shows them."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        compute().save(path, examples=name.endswith(SHOWN_WITH_WORDS))
    return si.load_result(path)


def show(name: str, result: si.Result) -> None:
    print(result, end="\n\n", flush=True)
    OUT.mkdir(parents=True, exist_ok=True)
    for figure, drawing in result.figures().items():
        drawing.write_html(OUT / f"{name}.{figure}.html", include_plotlyjs="directory")


def make(runs: Mapping[str, Callable[[], si.Result]]) -> None:
    """Store and show the runs that the command line names, by name or pattern; by default, all."""
    for pattern in sys.argv[1:] or ["*"]:
        if not (names := fnmatch.filter(runs, pattern)):
            sys.exit(f"No run matches {pattern!r}. There are: {', '.join(runs)}.")
        for name in names:
            show(name, stored(name, runs[name]))
