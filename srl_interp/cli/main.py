"""A verb's declared options as the parameters of a command.

A command for each verb. Nothing here imports torch until a command runs.

`srl-interp report`, `run`, `rerun` and `sweep`: commands that run several verbs, or one from a file.

`srl-interp data` and `srl-interp cache`.

The `srl-interp` command.
"""

import inspect
import json
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

import srl_interp
from srl_interp.arguments import FromText, number_or_word, parse_numbers, parse_pairs, parse_words
from srl_interp.cli.output import Json, Out, as_flags, check_out, emit, hold_warning, remember_typed, say, say_warnings
from srl_interp.errors import OptionError, SrlInterpError, check_choice
from srl_interp.models.names import is_folder, model_folder
from srl_interp.protocol import Executor
from srl_interp.support.files import cache_home, remove
from srl_interp.sweeps.calls import Declaration, Option, borrowed_options, declaration_of, list_verbs

_POSITIONAL = ("model", "a", "b", "sentence", "question", "stimuli")
_CHANGE = Option("change", Mapping[str, Any], None, "Change a field of the protocol, as in metric=subwords.")


def command_options(verb: Declaration) -> dict[str, Option]:
    """The verb's own options, those that it borrows, and `--change`. Every command declares `--out` itself."""
    options = {**verb.options, **borrowed_options(verb), **({"change": _CHANGE} if "protocol" in verb.options else {})}
    return {name: option for name, option in options.items() if name != "out"}


def _choices(members: Sequence[Any]) -> str:
    words = [word for member in members if get_origin(member) is Literal for word in get_args(member)]
    return f"Choose from: {', '.join(['a number'] * (int in members) + words)}." if words else ""


def _reading(annotation: Any) -> tuple[Any, FromText]:
    """The type that typer reads for an annotation, and what turns that into the option's value."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = [member for member in (get_args(annotation) if is_union else [annotation]) if member is not NoneType]
    first = members[0]
    if special := next((part for part in getattr(first, "__metadata__", ()) if isinstance(part, FromText)), None):
        return list[str] if special.repeats else str, special
    if first is bool or (first in (int, float) and len(members) == 1):
        return first, FromText(first)
    if get_origin(first) is Mapping:
        return list[str], FromText(parse_pairs, "Write KEY=VALUE. Repeatable.")
    if get_origin(first) is Sequence:
        parse = parse_numbers if get_args(first)[0] in (int, float) else parse_words
        return list[str], FromText(parse, f"Split by commas. {_choices(get_args(first))}")
    return str, FromText(number_or_word if first is int else str, _choices(members))


def _parameter(option: Option) -> inspect.Parameter:
    """None stands for the verb's own default, so that the command passes on only what was given."""
    kind, reading = _reading(option.annotation)
    literal = option.default is not None and option.default != "None" and not option.default.isidentifier()
    default = f"Default: {option.default}." if literal or option.default in ("True", "False") else ""
    positional = option.name in _POSITIONAL
    required = positional and option.default != "None"
    text = " ".join(filter(None, (option.help.replace("`", ""), reading.hint, default)))
    style = (typer.Argument if positional else typer.Option)(help=text, show_default=False)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if required else None,
        annotation=Annotated[kind if required else kind | None, style],
    )


def parse(options: Mapping[str, Option], values: Mapping[str, Any]) -> dict[str, Any]:
    """The verb's arguments, from the values that the command was given."""
    given = {name: value for name, value in values.items() if value is not None and value != []}
    return {name: _reading(options[name].annotation)[1].parse(value) for name, value in given.items()}


def with_options(command: Callable[..., None], options: Mapping[str, Option]) -> Callable[..., None]:
    """Declare these options on a command that takes them as `**values`, before the command's own."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is p.KEYWORD_ONLY]
    parameters = [*map(_parameter, options.values()), *own]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def execute(function: Any, options: dict[str, Any], out: Path | None, as_json: bool) -> None:
    """Call a verb, print its result, and write it to `out`."""
    from srl_interp.sweeps.calls import fold_options, takes

    if out and takes(function, "out"):
        options["out"] = out
    elif out:
        check_out(out)
    result = function(**fold_options(function, options))
    emit(result, None if out and out.is_file() else out, as_json)  # a verb may have taken `out` as its one file


def build_command(name: str) -> Callable[..., None]:
    """The command of the verb with this name."""
    options = command_options(verb := declaration_of(name))

    def command(*, out: Out = None, as_json: Json = False, **values: Any) -> None:
        execute(getattr(srl_interp, name), parse(options, values), out, as_json)

    command.__doc__ = verb.summary.replace("`", "")
    return with_options(command, options)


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
    from srl_interp.support.values import digest
    from srl_interp.sweeps.calls import fold_options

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
    from srl_interp.sweeps.calls import read_recipe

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


def _list_corpora() -> tuple[Any, list[str]]:
    from srl_interp.data.catalogue import SOURCES

    rows = [{"name": n, "status": s.status, "about": s.about, "credit": s.credit} for n, s in SOURCES.items()]
    return rows, [f"{row['name']:<14} {row['status']:<12} {row['about']}; {row['credit']}" for row in rows]


def _fetch(name: str) -> tuple[Any, list[str]]:
    from srl_interp.data.catalogue import SOURCES

    check_choice("corpus", name, SOURCES)
    SOURCES[name].open()
    return {"name": name, "status": SOURCES[name].status}, [f"{name} is {SOURCES[name].status}."]


def _describe(source: str, reading: dict[str, Any], skipped: bool, rows: bool) -> tuple[Any, list[str]]:
    from srl_interp.data.corpus import SPLITS
    from srl_interp.data.loading import load_data

    corpus = load_data(source, **reading)
    roles = {split: Counter(example.role for example in corpus.split(split)) for split in SPLITS}
    facts: dict[str, Any] = {
        **corpus.describe(),
        "split_given": corpus.split_given,
        "questions": {split: roles[split].total() for split in SPLITS},
        "sentences": {split: len({example.sentence for example in corpus.split(split)}) for split in SPLITS},
        "roles": roles,
        "skipped": corpus.skipped,
    }
    counts = {name: list(facts[name].values()) for name in ("questions", "sentences")}
    counts |= {f"  {role}": [roles[split][role] for split in SPLITS] for role in corpus.roles}
    lines = [
        f"{corpus.name}: {corpus.labels} labels, hash {corpus.hash}",
        f"{'':<16}{''.join(f'{s:>8}' for s in SPLITS)}",
    ]
    lines += [f"{name:<16}{''.join(f'{count:>8}' for count in values)}" for name, values in counts.items()]
    if not corpus.split_given:
        lines.append("It came without splits, so it was split by item or sentence.")
    lines += [f"Skipped {count}: {reason}." for reason, count in corpus.skipped.items()]
    if skipped:
        facts["skips"] = [{"file": skip.file, "line": skip.line, "reason": skip.reason} for skip in corpus.skips]
        lines += [f"{skip.file}, line {skip.line}: {skip.reason}" for skip in corpus.skips]
    elif corpus.skips:
        lines.append("--skipped lists them with their lines.")
    if rows:
        fields = ("role", "sentence", "question", "answer", "answers", "predicate", "item", "extra")
        facts["rows"] = [
            {"split": s, **{name: getattr(e, name) for name in fields}} for s in SPLITS for e in corpus.split(s)
        ]
        lines += [" | ".join(str(value) for value in row.values()) for row in facts["rows"]]
    return facts, lines


def data(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[list | fetch NAME | describe NAME-OR-PATH]", show_default=False)
    ] = None,
    labels: Annotated[str | None, typer.Option(help="slots, propbank, or a label table.")] = None,
    columns: Annotated[list[str] | None, typer.Option(help="Map a column, as in item=ItemNum. Repeatable.")] = None,
    role: Annotated[str | None, typer.Option(help="The role of the rows that name none.")] = None,
    sheet: Annotated[str | None, typer.Option(help="For a workbook, the sheet to read.")] = None,
    skipped: Annotated[bool, typer.Option("--skipped", help="List skipped rows with their lines.")] = False,
    rows: Annotated[bool, typer.Option("--rows", help="List the questions as they were read.")] = False,
    as_json: Json = False,
) -> None:
    """List the named corpora, fetch one, or describe a corpus or a file."""
    match words or ["list"]:
        case ["list"]:
            facts, lines = _list_corpora()
        case ["fetch", name]:
            facts, lines = _fetch(name)
        case ["describe", source] | [source] if source not in ("fetch", "describe"):
            facts, lines = _describe(
                source,
                {"labels": labels, "columns": parse_pairs(columns or []), "role": role, "sheet": sheet},
                skipped,
                rows,
            )
        case _:
            raise OptionError("Use: srl-interp data list, data fetch NAME, or data describe NAME-OR-PATH.")
    say(json.dumps(facts) if as_json else "\n".join(lines))


def cache(
    action: Annotated[str, typer.Argument(help="show or clear.")] = "show",
    clear: Annotated[bool, typer.Option("--clear", help="The same as the action clear.")] = False,
    as_json: Json = False,
) -> None:
    """Show or clear the cache of probes, activations and tokenised text. Downloads are kept."""
    from srl_interp.engine.cache import Cache

    check_choice("action", action, ("show", "clear"))
    store, tokens = Cache.open(), cache_home() / "tokens"
    if clear or action == "clear":
        store.clear()
        remove(tokens)
    sizes: Counter[str] = Counter()
    for path, status in (entries := store.entries()):
        sizes[path.name.split(".")[0]] += status.st_size
    text = sum(file.stat().st_size for file in tokens.glob("*/*.bin"))
    facts = {"folder": str(cache_home()), "entries": len(entries), "bytes": sizes.total(), "limit": store.limit}
    lines = [
        f"{cache_home()}: {len(entries)} entries, {sizes.total() / 1e6:,.1f} MB of at most {store.limit / 1e6:,.0f}"
    ]
    lines += [f"  {kind:<12}{size / 1e6:>10,.1f} MB" for kind, size in sizes.most_common()]
    if text:
        lines.append(f"Tokenised text, outside that limit: {text / 1e6:,.1f} MB")
    say(json.dumps({**facts, "kinds": sizes, "token_bytes": text}) if as_json else "\n".join(lines))


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_COMMANDS: dict[str, Callable[..., None]] = {
    **{name: build_command(name) for name in list_verbs()},
    "report": report,
    "run": run,
    "rerun": rerun,
    "sweep": sweep,
    "data": data,
    "cache": cache,
}
for _name, _command in _COMMANDS.items():  # without `short_help`, the list of commands cuts each summary short
    app.command(_name.replace("_", "-"), short_help=(_command.__doc__ or "").partition("\n")[0])(_command)


def _show_version(asked: bool) -> None:
    if asked:
        say(srl_interp.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it.")] = False,
) -> None:
    """Find where a language model keeps who did what to whom, and test whether that place matters."""


def main(args: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):  # a console that lacks Greek letters must not lose the result
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    remember_typed(sys.argv[1:] if args is None else args)
    with warnings.catch_warnings():
        warnings.showwarning = hold_warning
        try:
            app(args, prog_name="srl-interp")
        except SrlInterpError as error:
            say_warnings()
            say(f"Error: {as_flags(error)}", error=True)
            sys.exit(2)
        finally:
            say_warnings()
