"""`srl-interp data` and `srl-interp cache`."""

import json
from collections import Counter
from typing import Annotated, Any

import typer

from srl_interp.options.parsing import parse_pairs
from srl_interp.support.errors import OptionError, check_choice
from srl_interp.support.files import cache_home, remove

from .output import Json, say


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
    from srl_interp.data.examples import SPLITS
    from srl_interp.data.questions.loading import load_data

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
