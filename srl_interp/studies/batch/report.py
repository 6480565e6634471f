"""`report`: results as one self-contained page. This imports no torch."""

import html
import os
from collections.abc import Iterable
from pathlib import Path

from srl_interp.figures.page import Section, write_page
from srl_interp.results.base import Result
from srl_interp.results.loading import KINDS, load_result
from srl_interp.results.provenance import is_published
from srl_interp.results.sizes import draw_sizes
from srl_interp.results.sweep import Sweep
from srl_interp.results.training import Training
from srl_interp.support.errors import OptionError
from srl_interp.support.files import PathLike
from srl_interp.support.folders import is_finished, result_file

Saved = Result | PathLike


def gather_results(results: Saved | Iterable[Saved]) -> list[Result]:
    """Results as they are, saved ones by path, and for a folder its `result.json` or else all its JSON files.

    A saved sweep comes with the results of its finished cells.
    """
    if isinstance(results, Result):
        return [results]
    if not isinstance(results, str | os.PathLike):
        if not isinstance(results, Iterable):
            raise OptionError(f"Expected results, or the paths of saved ones, not {type(results).__name__}.")
        return [result for entry in results for result in gather_results(entry)]
    path = Path(results).expanduser()
    if not path.is_dir() or is_finished(path):
        result = load_result(path)
        cells = result.to_frame().query("status == 'done'")["cell"] if isinstance(result, Sweep) else ()
        files = (result_file((path if path.is_dir() else path.parent) / "cells" / cell) for cell in cells)
        return [result, *(load_result(file) for file in files if file.exists())]
    return [
        load_result(file)
        for file in sorted([*path.glob("*.json"), *map(result_file, filter(is_finished, path.glob("*")))])
    ]


def _place(result: Result) -> tuple[int, bool, bool]:
    """Ablations come first and training runs last; of each kind, those that cross role with function lead."""
    crossed = (result.settings.get("protocol") or {}).get("name") == "crossed"
    published = is_published(result.settings.get("model") or {})
    return len(KINDS) if isinstance(result, Training) else list(KINDS).index(result.kind), not crossed, not published


def report(results: Saved | Iterable[Saved], path: PathLike = "report.html", *, title: str | None = None) -> Path:
    """Write one interactive HTML page that works offline: a table of the studies, then a section for each.

    Results of models of different sizes are also compared by size.

    Args:
        results: Results, their files, or folders of them.
        path: The page to write.
        title: The page's title. By default it names the model.

    Returns:
        The page's path.

    Examples:
        >>> si.report([si.decompose("pythia-70m", "The cook left")], "page.html").name
        'page.html'
    """
    loaded = gather_results(results)
    if not loaded:
        raise OptionError("There are no results to report. Pass results, their files, or a folder of them.")
    names = list(dict.fromkeys(result.settings["model"]["name"] for result in loaded if result.settings.get("model")))
    title = title or f"Semantic roles in {names[0] if len(names) == 1 else f'{len(names)} models'}"
    sizes = [Section(html.unescape(figure.layout.title.text), figures=[figure]) for figure in draw_sizes(loaded)]
    return write_page(path, title, [*(result.section() for result in sorted(loaded, key=_place)), *sizes])
