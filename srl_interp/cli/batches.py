"""`srl-interp report`, `run` and `sweep`: commands that run several verbs, or one from a file."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import srl_interp
from srl_interp.models.names import is_folder, model_folder

from .options import parse_pairs
from .output import Json, Out, check_out, emit, say
from .verbs import LOADING, Verb, execute, parse, with_options

SURVEY = Verb(
    "Write one offline HTML page: the whole study of a model, or saved results compared by size.",
    "",
    f"roles data labels protocol change split limit seed cache {LOADING}",
)


def _is_saved(source: str) -> bool:
    """A result's file, or a folder of results that is not also a model."""
    return source.endswith(".json") or (is_folder(source) and not model_folder(source))


def _report(
    *,
    sources: Annotated[list[str], typer.Argument(help="Models to study, saved results, or folders of them.")],
    out: Annotated[Path, typer.Option(help="An .html file, or a folder for report.html and the results.")] = Path(
        "report.html"
    ),
    as_json: Json = False,
    **values: Any,
) -> None:
    from srl_interp.studies.options import fold_options
    from srl_interp.support.hashing import digest

    page, folder = (out, None) if out.suffix == ".html" else (out / "report.html", out)
    check_out(page.parent)
    results: list[Any] = []
    for source in sources:
        if _is_saved(source):
            results.append(source)
            continue
        options = fold_options(srl_interp.survey, {"model": source, **parse(SURVEY, values)})
        for result in srl_interp.survey(**options):
            results.append(result)
            if folder:
                result.save(folder / f"{result.kind}-{digest(result.settings)[:8]}.json")
    srl_interp.report(results, page)
    say(json.dumps({"report": str(page)}) if as_json else f"Wrote {page}")


report = with_options(_report, SURVEY)


def run(
    recipe: Annotated[Path, typer.Argument(help="A TOML file with a verb and its options.")],
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="Replace an option, as in epochs=3. Repeatable.")
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a recipe, such as those in training/."""
    from srl_interp.studies.recipes import read_recipe

    execute(*read_recipe(recipe, parse_pairs(overrides or [])), out, as_json)


def sweep(
    file: Annotated[Path, typer.Argument(help="A TOML file with the grid.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cells and run nothing.")] = False,
    executor: Annotated[str | None, typer.Option(help="local or slurm, in place of the file's.")] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a grid of models, revisions, verbs, roles and seeds. Finished cells are never run again."""
    result = srl_interp.sweep(file, out=out, executor=executor, dry_run=dry_run)
    emit(result, None, as_json)
    if result.failed and not dry_run:
        raise typer.Exit(1)
