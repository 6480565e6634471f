"""Where the analyses keep their results. A result that is already there is loaded, not computed again."""

from collections.abc import Callable
from pathlib import Path

import srl_interp as si

RESULTS = Path(__file__).parent / "results"
OUT = Path("out/analyses")


def stored(name: str, compute: Callable[[], si.Result]) -> si.Result:
    """Delete `results/NAME.json` to compute it afresh. Stored results hold no corpus text."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        compute().save(path, examples=False)
    return si.load_result(path)


def show(name: str, result: si.Result) -> None:
    print(result, end="\n\n", flush=True)
    OUT.mkdir(parents=True, exist_ok=True)
    for figure, drawing in result.figures().items():
        drawing.write_html(OUT / f"{name}.{figure}.html", include_plotlyjs="directory")
