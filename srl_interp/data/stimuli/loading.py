"""`load_stimuli`: one way in for sentences in items and conditions, for prompts and for events."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from srl_interp.data.bundled import stimuli as bundled_events
from srl_interp.data.bundled import stimuli as reversals
from srl_interp.data.corpus import Corpus, Note, Skip
from srl_interp.data.formats.reading import file_records, memory_records, open_documents
from srl_interp.data.formats.table import MAPPABLE
from srl_interp.data.loading import load_data
from srl_interp.data.stimuli import prompts, sentences, suites
from srl_interp.data.stimuli import prompts as events
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable
from srl_interp.data.stimuli.designs import choose_contrast, items_with_regions, tidy, usual_conditions, whole_items
from srl_interp.data.stimuli.sentences import Stimuli, Stimulus, describe_skips
from srl_interp.data.stimuli.suites import Formula
from srl_interp.data.stimuli.text import is_blimp, oddity_notes
from srl_interp.data.tables import Layout, MissingColumnsError, Record, column_key
from srl_interp.errors import DataError, OptionError, skip_warnings, suggest, warn
from srl_interp.support.values import freeze

BUNDLED: dict[str, Callable[[], Iterable[Any]]] = {
    "role-reversals": reversals.role_reversals,
    "number-agreement": reversals.number_agreement,
    bundled_events.NAME: bundled_events.generate,
}
_SETS: dict[type, type[prompts.Prompts]] = {prompts.Prompt: prompts.Prompts, events.Event: events.Events}
Read = sentences.Read | Formula | prompts.Prompt | events.Event


def load_stimuli(
    source: Any,
    *,
    columns: Mapping[str, str | None] | None = None,
    contrast: Sequence[str] | None = None,
    sheet: str | None = None,
) -> Stimuli:
    """Read sentences in items and conditions, prompts with two answers, or events to make such prompts from.

    A table has a row for each sentence (item, condition, sentence), or for each item (sentence_good, sentence_bad).
    Two columns of factors that cross within the items can stand in for the condition.
    A critical region is a column `region` of its text, a `prefix` and a `target`, or a span marked as *so* or [so].
    SyntaxGym's suites are read as they are downloaded. Prompts have the columns prompt, answer and foil, and perhaps a
    corrupted twin. Events have verb, participle, agent_cue and theme_cue. The text that is scored is the text that was
    written.

    Args:
        source: "who-did-what", "role-reversals" or "number-agreement", a file or a folder of them, a list of dicts, or
            a DataFrame.
        columns: For a table with headers of its own, our name for a column → the table's. Ours are item, condition,
            sentence, region, context, prefix, target, suffix, and within: a second factor that is held fixed in each
            contrast. So are those of prompts and events. None says that the table's column of that name means
            something else.
        contrast: For stimuli, the condition that should be the likelier and the one to compare it with. It is needed
            only where the file leaves that open.
        sheet: For a workbook, the sheet to read. It is needed only where several hold such a table.

    Returns:
        `Stimuli`. An item that lacks a condition or has one twice is skipped, and so is a region that is not in its
        sentence exactly once.

    Examples:
        >>> rows = [{"good": "The cook ate the soup.", "bad": "The soup ate the cook."}]
        >>> si.load_stimuli(rows).contrast
        ('good', 'bad')
    """
    if contrast is not None and (isinstance(contrast, str) or len(contrast) != 2):
        raise OptionError(f"contrast= names two conditions, as in ('Plausible', 'Implausible'); not {contrast!r:.60}.")
    asked, layout = [str(name) for name in contrast or ()], Layout.checked(columns, SPELLINGS, sheet=sheet)
    is_file = isinstance(source, str | os.PathLike) and source not in BUNDLED
    if (sheet and not is_file) or (columns and not is_file and isinstance(source, Stimuli | str)):
        raise OptionError("columns= says how to read a table, and sheet= a workbook. These stimuli are neither.")
    reading = {key: value for key, value in (("columns", columns), ("contrast", asked), ("sheet", sheet)) if value}
    read: list[Read]
    if isinstance(source, Stimuli):
        if not asked:
            return source
        name, reading = source.name, {**source.reading, **reading}
        read = [*source.rows, *source.skips, *map(Formula, source.predictions)]
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        read = list(_read_path(source, layout, asked) if is_file else BUNDLED[name]())
    else:
        name = "in-memory stimuli"
        read = list(_read_table(memory_records(source), name, layout, asked))
    kinds = {type(row) for row in read} - {Skip, Note, Formula}
    if len(kinds) > 1:
        raise DataError(f"{name} mixes sentences, prompts or events. Pass one kind at a time.")
    if (kind := next(iter(kinds), Stimulus)) is not Stimulus and asked:
        raise OptionError(f"contrast= names conditions to compare. {name} sets answers against foils, so leave it out.")
    loaded = _assemble(name, read, asked) if kind is Stimulus else _gather(name, read, kind)
    return replace(loaded, reading=freeze(reading))


def _holds_prompts(columns: set[str]) -> bool:
    """Beside sentences, a lone column `prompt` or `answer` is a comprehension question's, and is only kept."""
    named = len(columns & set(prompts.PROMPTS_COLUMNS))
    return named == 3 or (
        "sentence" not in columns and (named == 2 or ("prompt" in columns and "prefix" not in columns))
    )


def _read_table(
    records: Sequence[Record], name: str, layout: Layout, contrast: Sequence[str], formulas: Sequence[Formula] = ()
) -> Iterator[Read]:
    """The rows of a table, in whichever form it has."""
    table = StimulusTable(records, name, layout)
    if numbers := suites.region_numbers(table):
        yield from (*formulas, *suites.read(table, numbers, formulas))
    elif table.found.keys() & {"agent_cue", "theme_cue"}:
        yield from events.read_events(table)
    elif _holds_prompts(set(table.found)):
        yield from prompts.read_prompts(table)
    else:
        yield from sentences.read(table, contrast)


def _read_path(source: str | os.PathLike[str], layout: Layout, contrast: Sequence[str]) -> Iterator[Read]:
    if not os.fspath(source) or not (path := Path(source).expanduser()).exists():
        raise DataError(
            f"There is no file or set of stimuli named {os.fspath(source)!r:.200}. {suggest(source, BUNDLED)}"
        )
    for document in (documents := open_documents(path)):
        records = file_records(
            document, lambda keys: sentences.likeness(layout.rename_keys(keys), contrast), layout.sheet
        )
        formulas: list[Formula] = []
        if suites.is_suite(records[0][1]):
            if len(documents) > 1 or len(records) > 1:
                raise DataError(f"{document.name} is one of several suites. Each has its own predictions: pass one.")
            records, formulas = suites.unfold(document, records[0])
        for row in _read_table(records, document.name, layout, contrast, formulas):
            # Each file numbers its own items.
            if isinstance(row, Stimulus | prompts.Prompt) and row.item and len(documents) > 1:
                row = replace(row, item=f"{document.path.stem} {row.item}")
            yield row


def _gather(name: str, read: Sequence[Any], kind: type) -> Stimuli:
    """Prompts or events, without repeats."""
    rows: list[Any] = [row for row in read if type(row) is kind]
    noun = f"{kind.__name__.lower()}s"
    firsts = {row.content: row for row in sorted(rows, key=lambda row: (row.item or "", str(row.extra)), reverse=True)}
    skips = [row for row in read if isinstance(row, Skip)]
    skips += [Skip("it repeats another row", *row.origin) for row in rows if firsts[row.content] is not row]
    rows = [row for row in rows if firsts[row.content] is row]
    notes = [row.text for row in read if isinstance(row, Note)]
    notes += skip_warnings(len(skips), f"{noun} of {name}", describe_skips(skips))
    notes += oddity_notes([(text, row.origin[1]) for row in rows for text in row.content], name)
    for note in notes:
        warn(note)
    return _SETS[kind](name=name, rows=tuple(rows), skips=tuple(skips), notes=tuple(notes))


def _check_predictions(formulas: Sequence[Formula], rows: Sequence[Stimulus], name: str) -> None:
    conditions, regions = {row.condition for row in rows}, {number for row in rows for number in row.numbered}
    for region, condition in (reference for formula in formulas for reference in formula.references):
        if condition not in conditions or region not in (None, *regions):
            raise DataError(f"A prediction of {name} names region {region} of {condition!r}, which no item has.")


def _assemble(name: str, read: Sequence[Read], asked: Sequence[str]) -> Stimuli:
    rows, tidied = tidy([row for row in read if isinstance(row, Stimulus)], name)
    skips, formulas = [row for row in read if isinstance(row, Skip)], [row for row in read if isinstance(row, Formula)]
    notes, usual = [*(row.text for row in read if isinstance(row, Note)), *tidied], usual_conditions(rows)
    contrast = choose_contrast(rows, asked, name) if rows else None
    rows, broken, strays = whole_items(rows, contrast or usual)
    skips += broken
    whole = bool(rows) and is_blimp(rows[0].extra)  # BLiMP is scored on whole sentences
    if not whole:
        rows, without_region = items_with_regions(rows, contrast or usual)
        skips += without_region
    skipped = describe_skips(skips)
    skipped += f". They have the stray labels {', '.join(map(repr, strays[:8]))}" if strays else ""
    compared = [row for row in rows if not contrast or row.condition in contrast]
    if not compared:
        raise DataError(f"{name} has no usable item. Its rows were skipped: {skipped or 'none'}.")
    _check_predictions(formulas, rows, name)
    unordered = (usual[0], usual[1]) if len(usual) == 2 and not contrast else None
    if not contrast and not formulas:
        known = ", ".join(usual or sorted({row.condition or "" for row in rows})[:12])
        doubt = "which condition should be likelier, so no accuracy is given" if unordered else "which to compare"
        notes.append(f"{name} has the conditions {known}, and leaves open {doubt}. Pass contrast=(likelier, other).")
    notes += skip_warnings(len(skips), f"sentences of {name}", skipped)
    if usual and not contrast:  # fillers are not compared
        compared = [row for row in compared if row.condition in usual] or compared
    if not whole and 0 < sum(not row.region for row in compared) < len(compared):
        notes.append(f"{name}: most items have a sentence without a region, so whole sentences are compared.")
    texts = Counter((row.item, row.within, row.sentence) for row in compared if contrast or unordered)
    if alike := sum(count > 1 for count in texts.values()):
        notes.append(f"{name}: {alike} items have the same sentence in both conditions. Is a column empty or unmapped?")
    if len(usual) > 2 and not contrast:
        sentences = Counter((row.item, row.sentence) for row in compared)
        if alike := sum(count == len(usual) for count in sentences.values()):
            notes.append(f"{name}: {alike} items have one sentence in all conditions. Is a column empty or unmapped?")
    notes += oddity_notes([(row.sentence, row.origin[1]) for row in rows], name)
    for note in notes:
        warn(note)
    return Stimuli(
        name=name,
        rows=tuple(rows),
        contrast=contrast,
        unordered=unordered,
        predictions=tuple(formula.text for formula in formulas),
        compares="region" if not whole and all(row.region for row in compared) else "sentence",
        skips=tuple(skips),
        notes=tuple(notes),
    )


def load_either(source: Any, **reading: Any) -> Corpus | Stimuli:
    """Questions or stimuli, whichever the source holds. A table that is neither is refused as both."""

    def as_stimuli() -> Stimuli:
        if "labels" in reading:
            raise OptionError("labels= gives roles to questions, and stimuli have none.")
        return load_stimuli(source, **reading)

    only_ours = set(reading.get("columns") or ()) & (SPELLINGS.keys() - MAPPABLE)
    if (
        isinstance(source, Stimuli)
        or "contrast" in reading
        or only_ours
        or (isinstance(source, str) and source in BUNDLED)
    ):
        return as_stimuli()
    try:
        corpus = load_data(source, **reading)
    except MissingColumnsError as error:
        if not {"sentence", "answer"} & set(error.lacking):
            raise
        try:
            return as_stimuli()
        except MissingColumnsError as second:
            raise DataError(f"{error} Nor does it hold stimuli: {second}") from None
    first = corpus.examples[0]
    return as_stimuli() if not first.question and "foil" in map(column_key, first.extra) else corpus
