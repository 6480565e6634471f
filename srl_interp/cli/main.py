"""The `srl-interp` command.

Each verb's command is built from the verb's signature and docstring, so a new option needs no change here. The commands
`report`, `run`, `rerun`, `sweep`, `data` and `cache` are written out below. Each imports what it needs only when it
runs, so that `--help` is quick.
"""

import inspect
import json
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

import typer
from typer.core import TyperGroup

import srl_interp
from srl_interp.arguments import FromText, parse_number_or_word, parse_numbers, parse_pairs, parse_words
from srl_interp.cli.output import as_flags, check_out, emit, hold_warning, remember_typed, say, say_warnings
from srl_interp.errors import OptionError, SrlInterpError, check_choice
from srl_interp.models.names import is_folder, model_folder
from srl_interp.protocol import Executor
from srl_interp.support.files import cache_home, remove
from srl_interp.sweeps.calls import (
    Declaration,
    Option,
    Verb,
    borrowed_options,
    call_verb,
    declaration_of,
    list_verbs,
    prepare_arguments,
    read_recipe,
    takes_option,
)

if TYPE_CHECKING:
    from srl_interp.data.corpus import Corpus

Command = Callable[..., None]
Out = Annotated[Path | None, typer.Option(help="A folder for the result and its figure.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_POSITIONAL = ("model", "a", "b", "sentence", "text", "question", "stimuli")
"""The options that are typed without a flag. So is a parameter such as `*others`."""
_COMMAND_GROUPS = {
    "Test whether a part of the model matters for a role": ("ablate", "dose-curve", "ablation-matrix", "compare"),
    "See where the roles are": ("lens", "probe-layers", "find-neurons", "cka"),
    "Ask the model itself, and trace its answer": ("surprisal", "patch", "circuit"),
    "Say which words made a prediction": ("explain", "decompose"),
    "Run many studies, and share them": ("report", "sweep", "run", "rerun"),
    "Look after data and the cache": ("data", "tag", "train-tagger", "cache"),
    "Train models, and replicate the two papers": (
        "pretrain",
        "finetune",
        "ask",
        "emergence",
        "train-proto-roles",
        "contributions",
        "faithfulness",
    ),
}
"""The commands in the order of `--help`, under what a user wants of them."""
_CHANGE = Option(
    name="change",
    annotation=Mapping[str, Any],
    default=None,
    help="Change a field of the protocol, as in metric=subwords.",
)
_ROW_FIELDS = ("role", "sentence", "question", "answer", "answers", "predicate", "item", "extra")
"""What `data describe --rows` shows of each question."""


# A verb's command


def build_command(name: str) -> Command:
    """The command of the verb with this name."""
    verb = declaration_of(name)
    options = _command_options(verb)

    def command(*, out: Out = None, as_json: Json = False, **typed: Any) -> None:
        _execute(getattr(srl_interp, name), _parse_options(options, typed), out, as_json)

    command.__doc__ = verb.summary.replace("`", "")
    _declare_options(command, options)
    return command


def _execute(verb: Verb, options: dict[str, Any], out: Path | None, as_json: bool) -> None:
    """Call a verb, print its result, and write it to `out`."""
    if out and takes_option(verb, "out"):
        options["out"] = out
    elif out:
        check_out(out)

    result = call_verb(verb, options)

    if out and out.is_file():  # the verb has written its one file there, as `tag` does
        out = None
    emit(result, out, as_json)


def _command_options(verb: Declaration) -> dict[str, Option]:
    """The verb's own options, those that it borrows, and `--change`."""
    options = {**verb.options, **borrowed_options(verb)}
    if "protocol" in verb.options:
        options["change"] = _CHANGE
    options.pop("out", None)  # every command declares `--out` itself
    return options


def _parse_options(options: Mapping[str, Option], typed: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the options that were given. The others are left to the verb's own defaults."""
    values = {}
    for name, text in typed.items():
        if text is not None and text != []:
            _, reader = _reader_of(options[name])
            values[name] = reader.parse(text)
    return values


def _declare_options(command: Command, options: Mapping[str, Option]) -> None:
    """Show typer these options, before the command's own. The command takes them as `**typed`."""
    parameters = [_make_parameter(option) for option in options.values()]
    for parameter in inspect.signature(command).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY:
            parameters.append(parameter)

    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def _make_parameter(option: Option) -> inspect.Parameter:
    """The parameter that typer makes an argument or a flag of. Its default is None, which means "not given"."""
    typed_as, reader = _reader_of(option)
    sentences = (option.help.replace("`", ""), reader.hint, _describe_default(option.default))
    help_text = " ".join(sentence for sentence in sentences if sentence)

    is_positional = option.name in _POSITIONAL or option.variadic
    if option.name == "text" and option.default is not None:  # that of `pretrain` is a flag
        is_positional = False
    if is_positional:
        style = typer.Argument(help=help_text, show_default=False)
    else:
        style = typer.Option(help=help_text, show_default=False)

    kind = inspect.Parameter.KEYWORD_ONLY
    if is_positional and option.default not in ("None", "()"):
        return inspect.Parameter(option.name, kind, annotation=Annotated[typed_as, style])
    return inspect.Parameter(option.name, kind, default=None, annotation=Annotated[typed_as | None, style])


def _describe_default(source: str | None) -> str:
    """A sentence on a default that is written out. None, or the name of a constant, would tell a user nothing."""
    if source is None or source == "()":
        return ""
    if source.isidentifier() and source not in ("True", "False"):
        return ""
    return f"Default: {source}."


def _reader_of(option: Option) -> tuple[Any, FromText]:
    """The type that typer reads for an option, and what turns that into its value."""
    if option.variadic:
        return list[str], FromText(list)
    return _choose_reader(option.annotation)


def _choose_reader(annotation: Any) -> tuple[Any, FromText]:
    """The type that typer reads for an annotation, and what turns that into the option's value.

    Of a union, the first member decides.
    """
    if get_origin(annotation) in (Union, UnionType):
        members = [member for member in get_args(annotation) if member is not NoneType]
    else:
        members = [annotation]
    first = members[0]

    for note in getattr(first, "__metadata__", ()):
        if isinstance(note, FromText):
            typed_as = list[str] if note.repeats else str
            return typed_as, note

    is_plain_number = first in (int, float) and len(members) == 1
    if first is bool or is_plain_number:
        return first, FromText(first)
    if get_origin(first) is Mapping:
        return list[str], FromText(parse_pairs, "Write KEY=VALUE. Repeatable.")
    if get_origin(first) is Sequence:
        entry_types = get_args(first)
        parse = parse_numbers if entry_types[0] in (int, float) else parse_words
        return list[str], FromText(parse, f"Split by commas. {_describe_choices(entry_types)}")
    if first is int:
        return str, FromText(parse_number_or_word, _describe_choices(members))
    return str, FromText(str, _describe_choices(members))


def _describe_choices(members: Sequence[Any]) -> str:
    """A sentence that lists the words which a union's members allow, or "" if they name none."""
    choices: list[str] = []
    for member in members:
        if get_origin(member) is Literal:
            choices += get_args(member)
    if not choices:
        return ""

    if int in members:
        choices.insert(0, "a number")
    return f"Choose from: {', '.join(choices)}."


# The commands that run several verbs, or one from a file

_SURVEY_OPTIONS = _command_options(declaration_of("survey"))
del _SURVEY_OPTIONS["model"]  # `report` has its models among its sources


def report(
    *,
    sources: Annotated[list[str], typer.Argument(help="Models to study, saved results, or folders of them.")],
    out: Annotated[Path, typer.Option(help="An .html file, or a folder for report.html and the results.")] = Path(
        "report.html"
    ),
    as_json: Json = False,
    **typed: Any,
) -> None:
    """Write one offline HTML page: the whole study of a model, or saved results compared by size."""
    from srl_interp.support.values import digest

    out_is_folder = out.suffix != ".html"
    page = out / "report.html" if out_is_folder else out
    check_out(page.parent)

    results: list[Any] = []
    for source in sources:
        if _is_saved_result(source):
            results.append(source)
            continue
        options = {"model": source, **_parse_options(_SURVEY_OPTIONS, typed)}
        for result in srl_interp.survey(**prepare_arguments(srl_interp.survey, options)):
            results.append(result)
            if out_is_folder:
                result.save(out / f"{result.kind}-{digest(result.settings)[:8]}.json")

    srl_interp.report(results, page)
    say(json.dumps({"report": str(page)}) if as_json else f"Wrote {page}")


_declare_options(report, _SURVEY_OPTIONS)


def _is_saved_result(source: str) -> bool:
    """Whether this is a result's file, or a folder of results that is not also a model."""
    return source.endswith(".json") or (is_folder(source) and model_folder(source) is None)


def run(
    recipe: Annotated[Path, typer.Argument(help="A TOML file with a verb and its options.")],
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="Replace an option, as in epochs=3. Repeatable.")
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a recipe, such as those in training/."""
    verb, options = read_recipe(recipe, parse_pairs(overrides or []))
    _execute(verb, options, out, as_json)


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
    repeated = srl_interp.rerun(result, **parse_pairs(overrides or []))
    emit(repeated, out, as_json)


def sweep(
    file: Annotated[Path, typer.Argument(help="A TOML file with the grid.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the file, list the cells and run nothing.")] = False,
    executor: Annotated[Executor | None, typer.Option(help="In place of the file's.")] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a grid of models, revisions, verbs, roles and seeds. A finished cell is kept until its files change."""
    result = srl_interp.sweep(file, out=out, executor=executor, dry_run=dry_run)
    emit(result, out=None, as_json=as_json)  # the sweep has written its own folder
    if result.failed and not dry_run:
        raise typer.Exit(1)


# srl-interp data


def data(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[list | fetch NAME | describe NAME-OR-PATH]", show_default=False)
    ] = None,
    labels: Annotated[str | None, typer.Option(help="slots, propbank, or a label table.")] = None,
    columns: Annotated[list[str] | None, typer.Option(help="Map a column, as in item=ItemNum. Repeatable.")] = None,
    role: Annotated[str | None, typer.Option(help="The role of the rows that name none.")] = None,
    roles: Annotated[list[str] | None, typer.Option(help="The columns that hold roles. Split by commas.")] = None,
    sheet: Annotated[str | None, typer.Option(help="For a workbook, the sheet to read.")] = None,
    skipped: Annotated[bool, typer.Option("--skipped", help="List skipped rows with their lines.")] = False,
    rows: Annotated[bool, typer.Option("--rows", help="List the questions as they were read.")] = False,
    as_json: Json = False,
) -> None:
    """List the named corpora, fetch one, or describe a corpus or a file."""
    match words or ["list"]:
        case ["list"]:
            _list_corpora(as_json)
        case ["fetch", name]:
            _fetch_corpus(name, as_json)
        case ["describe", source] | [source] if source not in ("fetch", "describe"):
            mapped = parse_pairs(columns or [])
            named = parse_words(roles) if roles else None
            corpus = srl_interp.load_data(source, labels=labels, columns=mapped, role=role, roles=named, sheet=sheet)
            facts = _gather_facts(corpus, with_skips=skipped, with_rows=rows)
            say(json.dumps(facts) if as_json else _describe_corpus(corpus, facts))
        case _:
            raise OptionError("Use: srl-interp data list, data fetch NAME, or data describe NAME-OR-PATH.")


def _list_corpora(as_json: bool) -> None:
    from srl_interp.data.catalogue import SOURCES

    rows = [
        {"name": name, "status": source.status, "about": source.about, "credit": source.credit}
        for name, source in SOURCES.items()
    ]
    if as_json:
        say(json.dumps(rows))
        return
    for row in rows:
        say(f"{row['name']:<14} {row['status']:<12} {row['about']}; {row['credit']}")


def _fetch_corpus(name: str, as_json: bool) -> None:
    from srl_interp.data.catalogue import SOURCES

    check_choice("corpus", name, SOURCES)
    SOURCES[name].open()
    status = SOURCES[name].status
    say(json.dumps({"name": name, "status": status}) if as_json else f"{name} is {status}.")


def _gather_facts(corpus: "Corpus", with_skips: bool, with_rows: bool) -> dict[str, Any]:
    """What `data describe --json` prints."""
    from srl_interp.data.corpus import SPLITS

    splits = {name: corpus.split(name) for name in SPLITS}
    facts: dict[str, Any] = {
        **corpus.describe(),
        "split_given": corpus.split_given,
        "questions": {name: len(examples) for name, examples in splits.items()},
        "sentences": {name: len({example.sentence for example in examples}) for name, examples in splits.items()},
        "roles": {name: Counter(example.role for example in examples) for name, examples in splits.items()},
        "skipped": corpus.skipped,
    }
    if with_skips:
        facts["skips"] = [{"file": skip.file, "line": skip.line, "reason": skip.reason} for skip in corpus.skips]
    if with_rows:
        facts["rows"] = [
            {"split": name, **{field: getattr(example, field) for field in _ROW_FIELDS}}
            for name, examples in splits.items()
            for example in examples
        ]
    return facts


def _describe_corpus(corpus: "Corpus", facts: Mapping[str, Any]) -> str:
    """The same facts as a table of counts by split, and some lines below it."""
    table = [
        ("", facts["questions"].keys()),
        ("questions", facts["questions"].values()),
        ("sentences", facts["sentences"].values()),
    ]
    for role in corpus.roles:
        table.append((f"  {role}", [counts[role] for counts in facts["roles"].values()]))

    lines = [f"{corpus.name}: {corpus.labels} labels, hash {corpus.hash}"]
    for heading, cells in table:
        lines.append(f"{heading:<16}" + "".join(f"{cell:>8}" for cell in cells))
    if not corpus.split_given:
        lines.append("It came without splits, so it was split by item or sentence.")

    lines += [f"Skipped {count}: {reason}." for reason, count in corpus.skipped.items()]
    if "skips" in facts:
        lines += [f"{skip.file}, line {skip.line}: {skip.reason}" for skip in corpus.skips]
    elif corpus.skips:
        lines.append("--skipped lists them with their lines.")

    for row in facts.get("rows", ()):
        lines.append(" | ".join(str(value) for value in row.values()))
    return "\n".join(lines)


# srl-interp cache


def cache(
    action: Annotated[str, typer.Argument(help="show or clear.")] = "show",
    clear: Annotated[bool, typer.Option("--clear", help="The same as the action clear.")] = False,
    as_json: Json = False,
) -> None:
    """Show or clear the cache of probes, activations and tokenised text. Downloads are kept."""
    from srl_interp.engine.cache import Cache

    check_choice("action", action, ("show", "clear"))
    store = Cache.open()
    token_folder = cache_home() / "tokens"
    if clear or action == "clear":
        store.clear()
        remove(token_folder)

    entries = store.entries()
    bytes_by_kind: Counter[str] = Counter()
    for path, status in entries:
        kind = path.name.partition(".")[0]
        bytes_by_kind[kind] += status.st_size
    total = bytes_by_kind.total()
    token_bytes = sum(file.stat().st_size for file in token_folder.glob("*/*.bin"))

    if as_json:
        facts = {
            "folder": str(cache_home()),
            "entries": len(entries),
            "bytes": total,
            "limit": store.limit,
            "kinds": bytes_by_kind,
            "token_bytes": token_bytes,
        }
        say(json.dumps(facts))
        return

    say(f"{cache_home()}: {len(entries)} entries, {total / 1e6:,.1f} MB of at most {store.limit / 1e6:,.0f}")
    for kind, size in bytes_by_kind.most_common():
        say(f"  {kind:<12}{size / 1e6:>10,.1f} MB")
    if token_bytes:
        say(f"Tokenised text, outside that limit: {token_bytes / 1e6:,.1f} MB")


# The whole program


def _show_version(asked: bool) -> None:
    if asked:
        say(srl_interp.__version__)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it.")] = False,
) -> None:
    """Find where a language model keeps who did what to whom, and test whether that place matters.

    Begin with: srl-interp ablate pythia-70m --role Agent
    """


class _GroupedCommands(TyperGroup):
    """Lists the commands in groups. Typer has groups only in rich's boxes, and this program's help is plain text."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        grouped = {name for names in _COMMAND_GROUPS.values() for name in names}
        others = [name for name in self.commands if name not in grouped]
        width = max(map(len, self.commands))
        for heading, names in {**_COMMAND_GROUPS, "Other commands": others}.items():
            if names:
                with formatter.section(heading):
                    formatter.write_dl([(name.ljust(width), self.commands[name].short_help) for name in names])


def build_app() -> typer.Typer:
    """The program with all its commands."""
    app = typer.Typer(
        cls=_GroupedCommands,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_root)

    commands = {name.replace("_", "-"): build_command(name) for name in list_verbs()}
    commands |= {"report": report, "run": run, "rerun": rerun, "sweep": sweep, "data": data, "cache": cache}
    for name, command in commands.items():
        summary = (command.__doc__ or "").partition("\n")[0]
        app.command(name, short_help=summary)(command)  # without `short_help`, the list of commands cuts it short
    return app


def main(args: list[str] | None = None) -> None:
    """Run a command. An error that the user can mend is printed in one line, and the exit status is then 2."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a console that lacks Greek letters must not lose the result
            stream.reconfigure(errors="backslashreplace")
    remember_typed(sys.argv[1:] if args is None else args)

    app = build_app()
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
