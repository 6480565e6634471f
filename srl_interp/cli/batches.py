"""`srl-interp report`, `run`, `rerun` and `sweep`: commands that run several verbs, or one from a file."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import srl_interp
from srl_interp.models.names import is_folder, model_folder
from srl_interp.options.choices import Executor
from srl_interp.options.declarations import declaration_of
from srl_interp.options.parsing import parse_pairs

from .output import Json, Out, check_out, emit, say
from .parameters import command_options, parse, with_options
from .verbs import execute

SURVEY = {name: option for name, option in command_options(declaration_of("survey")).items() if name != "model"}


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
    """Write one offline HTML page: the whole study of a model, or saved results compared by size."""
    from srl_interp.studies.batch.calls import fold_options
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
    from srl_interp.studies.batch.recipes import read_recipe

    execute(*read_recipe(recipe, parse_pairs(overrides or [])), out, as_json)


def rerun(
    result: Annotated[Path, typer.Argument(help="A saved result, or the folder that holds it.")],
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="Replace an option, as in model=./moved. Repeatable.")
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a saved result's study again, and say what differs from the first time."""
    if out:
        check_out(out)
    emit(srl_interp.rerun(result, **parse_pairs(overrides or [])), out, as_json)


def sweep(
    file: Annotated[Path, typer.Argument(help="A TOML file with the grid.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the file, list the cells and run nothing.")] = False,
    executor: Annotated[Executor | None, typer.Option(help="In place of the file's.")] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a grid of models, revisions, verbs, roles and seeds. A finished cell is kept until its files change."""
    result = srl_interp.sweep(file, out=out, executor=executor, dry_run=dry_run)
    emit(result, None, as_json)
    if result.failed and not dry_run:
        raise typer.Exit(1)
