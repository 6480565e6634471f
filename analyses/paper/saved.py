"""The saved results that the first paper's tables and figures are made from.

Each script here takes one optional argument, their folder: `analyses/results` by default, or the `out` folder of the
sweep `analyses/emergent-roles.toml`. It writes to `out/paper`, under its own name.
"""

import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pandas as pd

import srl_interp as si
from srl_interp.results.page import Section, write_page
from srl_interp.results.provenance import is_published
from srl_interp.sweeps.report import gather_results

STORED = Path(__file__).parents[1] / "results"
FROM_THE_SIZE_STUDY = ("cka", "checkpoints", "layers", "neurons")


@cache
def _gather(folder: str | None) -> list[si.Result]:
    if folder:
        return gather_results(folder)
    units = [path for path in sorted(STORED.glob("sizes/*/*.json")) if path.stem in FROM_THE_SIZE_STUDY]
    return gather_results([STORED, *units])


def results(kind: str, family: str | None = None, **settings: object) -> list[si.Result]:
    """Those of a kind, smallest model first. `family` is "gpt2", "pythia" or "custom"; `settings` must be equal."""
    found = _gather(sys.argv[1] if sys.argv[1:] else None)
    chosen = [
        result
        for result in found
        if result.kind == kind
        and result.settings.get("protocol", {}).get("name") != "crossed"
        and family in (None, _family(result.settings["model"]))
        and all(result.settings.get(key) == value for key, value in settings.items())
    ]
    return sorted(chosen, key=lambda result: result.settings["model"]["parameters"])


def _family(model: dict) -> str:
    return model.get("family") if is_published(model) else "custom"


def about(result: si.Result) -> dict[str, object]:
    settings = result.settings
    protocol = settings["protocol"]["name"] + ", trained embeddings" * bool(settings.get("train_embeddings"))
    return {"model": settings["model"]["name"], "protocol": protocol, "limit": settings["limit"] or "none"}


def effect(result: si.Result) -> dict[str, object]:
    low, high = result.interval or (None, None)
    measures = {"F1": result.baseline, "Δ": result.delta, "low": low, "high": high, "random Δ": result.control_delta}
    return {**about(result), "role": result.role, **measures}


def _path(suffix: str) -> Path:
    Path("out/paper").mkdir(parents=True, exist_ok=True)
    return Path("out/paper", Path(sys.argv[0]).stem + suffix)


def table(rows: Iterable[dict]) -> None:
    frame = pd.DataFrame(rows)
    if frame.empty:
        sys.exit("The folder has no results for this table.")
    frame.to_csv(_path(".csv"), index=False)
    print(frame.to_string(index=False, float_format="{:.2f}".format), f"Wrote {_path('.csv')}", sep="\n")


def page(figures: Iterable) -> None:
    if not (figures := list(figures)):
        sys.exit("The folder has no results for this figure.")
    print(
        "Wrote",
        write_page(
            _path(".html"), _path("").name, [Section(f"Panel {n}", figures=[own]) for n, own in enumerate(figures, 1)]
        ),
    )
