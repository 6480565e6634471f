"""`load_stimuli`: one way in for sentences in items and conditions, for prompts and for events."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from srl_interp.data.bundled.stimuli import number_agreement, role_reversals, who_did_what
from srl_interp.data.corpus import Corpus, Note, Skip
from srl_interp.data.formats.reading import file_records, memory_records, open_documents
from srl_interp.data.formats.table import MAPPABLE
from srl_interp.data.loading import load_data
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable
from srl_interp.data.stimuli.designs import (
    choose_contrast,
    items_with_regions,
    tidy_conditions,
    usual_conditions,
    whole_items,
)
from srl_interp.data.stimuli.prompts import PROMPT_COLUMNS, Event, Events, Prompt, Prompts, read_events, read_prompts
from srl_interp.data.stimuli.sentences import Stimuli, Stimulus, describe_skips, header_likeness, read_sentences
from srl_interp.data.stimuli.suites import Formula, flatten_suite, is_suite, read_regions, region_numbers
from srl_interp.data.stimuli.text import is_blimp, oddity_notes
from srl_interp.data.tables import Layout, MissingColumnsError, Record, column_key
from srl_interp.errors import DataError, OptionError, skip_warnings, suggest, warn
from srl_interp.support.values import freeze

Row = Stimulus | Prompt | Event | Formula | Skip | Note
"""What a reader gives."""

BUNDLED: dict[str, Callable[[], Iterable[Row]]] = {
    "role-reversals": role_reversals,
    "number-agreement": number_agreement,
    "who-did-what": who_did_what,
}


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
    counterfactual in the column corrupted. Events have verb, participle, agent_cue and theme_cue. The text that is
    scored is the text that was written.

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
    asked = [str(name) for name in contrast or ()]
    layout = Layout.checked(columns, SPELLINGS, sheet=sheet)
    is_bundled = isinstance(source, str) and source in BUNDLED
    is_path = isinstance(source, str | os.PathLike) and not is_bundled
    if sheet and not is_path:
        raise OptionError("sheet= names a workbook's sheet, and these stimuli are not read from a file. Leave it out.")
    if columns and (is_bundled or isinstance(source, Stimuli)):
        raise OptionError("columns= says how to read a table of your own, not bundled or loaded stimuli. Leave it out.")

    options = {"columns": columns, "contrast": asked, "sheet": sheet}
    reading = {name: value for name, value in options.items() if value}

    rows: list[Row]
    if isinstance(source, Stimuli):
        if not asked:
            return source
        name = source.name
        rows = [*source.rows, *source.skips, *map(Formula, source.predictions)]
        reading = {**source.reading, **reading}
    elif is_bundled:
        name = source
        rows = list(BUNDLED[name]())
    elif is_path:
        name = os.fspath(source)
        rows = list(_read_path(name, layout, asked))
    else:
        name = "in-memory stimuli"
        rows = list(_read_table(memory_records(source), name, layout, asked))

    stimuli = _assemble(name, rows, asked)
    for note in stimuli.notes:
        warn(note)
    return replace(stimuli, reading=freeze(reading))


def load_either(source: Any, **reading: Any) -> Corpus | Stimuli:
    """Questions or stimuli, whichever the source holds. A table that is neither is refused as both."""

    def as_stimuli() -> Stimuli:
        if "labels" in reading:
            raise OptionError("labels= gives roles to questions, and stimuli have none.")
        return load_stimuli(source, **reading)

    is_bundled = isinstance(source, str) and source in BUNDLED
    maps_column_of_stimuli = any(name in SPELLINGS and name not in MAPPABLE for name in reading.get("columns") or ())
    if isinstance(source, Stimuli) or is_bundled or "contrast" in reading or maps_column_of_stimuli:
        return as_stimuli()

    try:
        corpus = load_data(source, **reading)
    except MissingColumnsError as corpus_error:
        if "sentence" not in corpus_error.lacking and "answer" not in corpus_error.lacking:
            raise  # a table of questions that lacks only its roles
        try:
            return as_stimuli()
        except MissingColumnsError as stimuli_error:
            raise DataError(f"{corpus_error} Nor does it hold stimuli: {stimuli_error}") from None

    first = corpus.examples[0]
    if not first.question and "foil" in map(column_key, first.extra):
        return as_stimuli()
    return corpus


# Reading rows


def _read_path(name: str, layout: Layout, contrast: Sequence[str]) -> Iterator[Row]:
    path = Path(name).expanduser()
    if not name or not path.exists():
        raise DataError(f"There is no file or set of stimuli named {name!r:.200}. {suggest(name, BUNDLED)}")

    def likeness(keys: set[str]) -> int:
        return header_likeness(layout.rename_keys(keys), contrast)

    documents = open_documents(path)
    for document in documents:
        records = file_records(document, likeness, layout.sheet)
        formulas: list[Formula] = []
        _, first = records[0]
        if is_suite(first):
            if len(documents) > 1 or len(records) > 1:
                raise DataError(f"{document.name} is one of several suites. Each has its own predictions: pass one.")
            records, formulas = flatten_suite(document, records[0])

        for row in _read_table(records, document.name, layout, contrast, formulas):
            # Each file numbers its own items.
            if len(documents) > 1 and isinstance(row, Stimulus | Prompt) and row.item:
                row = replace(row, item=f"{document.path.stem} {row.item}")
            yield row


def _read_table(
    records: Sequence[Record], name: str, layout: Layout, contrast: Sequence[str], formulas: Sequence[Formula] = ()
) -> Iterator[Row]:
    """The rows of a table, whichever kind it holds."""
    table = StimulusTable(records, name, layout)
    if numbers := region_numbers(table):
        yield from formulas
        yield from read_regions(table, numbers, formulas)
    elif "agent_cue" in table.found or "theme_cue" in table.found:
        yield from read_events(table)
    elif _holds_prompts(table):
        yield from read_prompts(table)
    else:
        yield from read_sentences(table, contrast)


def _holds_prompts(table: StimulusTable) -> bool:
    """Whether a table is meant as prompts, even if it lacks one of their columns."""
    present = sum(field in table.found for field in PROMPT_COLUMNS)
    if present == len(PROMPT_COLUMNS):
        return True
    if "sentence" in table.found:
        return False  # beside sentences, a prompt or an answer is a comprehension question's, and is only kept
    return present == 2 or ("prompt" in table.found and "prefix" not in table.found)


# From rows to stimuli


def _assemble(name: str, rows: Sequence[Row], asked: Sequence[str]) -> Stimuli:
    sentences = [row for row in rows if isinstance(row, Stimulus)]
    prompts = [row for row in rows if isinstance(row, Prompt)]
    events = [row for row in rows if isinstance(row, Event)]
    formulas = [row for row in rows if isinstance(row, Formula)]
    skips = [row for row in rows if isinstance(row, Skip)]
    notes = [row.text for row in rows if isinstance(row, Note)]

    if sum(map(bool, (sentences, prompts, events))) > 1:
        raise DataError(f"{name} mixes sentences, prompts or events. Pass one kind at a time.")
    if asked and (prompts or events):
        raise OptionError(f"contrast= names conditions to compare. {name} sets answers against foils, so leave it out.")

    if prompts:
        return _assemble_prompts(Prompts, name, prompts, skips, notes)
    if events:
        return _assemble_prompts(Events, name, events, skips, notes)
    return _assemble_sentences(name, sentences, formulas, asked, skips, notes)


def _assemble_prompts(
    kind: type[Prompts], name: str, rows: Sequence[Prompt | Event], skips: Sequence[Skip], notes: Sequence[str]
) -> Prompts:
    """Prompts or events, without repeats. The row that is kept is chosen by content, so that order does not count."""
    by_content = defaultdict(list)
    for index, row in enumerate(rows):
        by_content[row.content].append(index)

    def columns(index: int) -> tuple[str, str]:
        return rows[index].item or "", str(rows[index].extra)

    chosen = {min(reversed(indices), key=columns) for indices in by_content.values()}
    kept = [row for index, row in enumerate(rows) if index in chosen]
    repeats = [Skip("it repeats another row", *row.origin) for index, row in enumerate(rows) if index not in chosen]
    skips = (*skips, *repeats)

    texts = [(text, row.origin[1]) for row in kept for text in row.content]
    notes = (
        *notes,
        *skip_warnings(len(skips), f"{kind.__name__.lower()} of {name}", describe_skips(skips)),
        *oddity_notes(texts, name),
    )
    return kind(name=name, rows=tuple(kept), skips=skips, notes=notes)


def _assemble_sentences(
    name: str,
    rows: Sequence[Stimulus],
    formulas: Sequence[Formula],
    asked: Sequence[str],
    skips: list[Skip],
    notes: list[str],
) -> Stimuli:
    """Sentences in whole items, with the conditions that are compared. It adds to `skips` and `notes`."""
    rows, repeat_notes = tidy_conditions(rows, name)
    notes += repeat_notes
    usual = usual_conditions(rows)
    contrast = choose_contrast(rows, asked, name) if rows else None
    unordered = (usual[0], usual[1]) if len(usual) == 2 and not contrast else None
    needed = contrast or usual

    rows, broken, stray_labels = whole_items(rows, needed)
    skips += broken
    ignores_regions = bool(rows) and is_blimp(rows[0].extra)  # BLiMP is scored on whole sentences
    if not ignores_regions:
        rows, without_region = items_with_regions(rows, needed)
        skips += without_region
    skipped = describe_skips(skips)
    if stray_labels:
        skipped += f". They have the stray labels {', '.join(map(repr, stray_labels[:8]))}"

    compared = [row for row in rows if row.condition in needed]  # fillers are not compared
    if not compared and not contrast:
        compared = rows
    if not compared:
        raise DataError(f"{name} has no usable item. Its rows were skipped: {skipped or 'none'}.")
    _check_predictions(formulas, rows, name)

    if not contrast and not formulas:
        notes.append(_open_contrast_note(name, rows, usual))
    notes += skip_warnings(len(skips), f"sentences of {name}", skipped)
    with_region = sum(row.region is not None for row in compared)
    if not ignores_regions and 0 < with_region < len(compared):
        notes.append(f"{name}: most items have a sentence without a region, so whole sentences are compared.")
    notes += _same_sentence_notes(name, compared, needed)
    notes += oddity_notes([(row.sentence, row.origin[1]) for row in rows], name)

    return Stimuli(
        name=name,
        rows=tuple(rows),
        contrast=contrast,
        unordered=unordered,
        predictions=tuple(formula.text for formula in formulas),
        compares="region" if with_region == len(compared) and not ignores_regions else "sentence",
        skips=tuple(skips),
        notes=tuple(notes),
    )


def _check_predictions(formulas: Sequence[Formula], rows: Sequence[Stimulus], name: str) -> None:
    """Raise `DataError` if a prediction names a condition or a region that no sentence has."""
    conditions = {row.condition for row in rows}
    regions = {number for row in rows for number in row.numbered}
    for formula in formulas:
        for region, condition in formula.references:
            if condition not in conditions or (region is not None and region not in regions):
                raise DataError(f"A prediction of {name} names region {region} of {condition!r}, which no item has.")


def _open_contrast_note(name: str, rows: Sequence[Stimulus], usual: Sequence[str]) -> str:
    """The note for stimuli that do not say what to compare."""
    conditions = usual or sorted({row.condition or "" for row in rows})[:12]
    question = "which condition should be likelier, so no accuracy is given" if len(usual) == 2 else "which to compare"
    return (
        f"{name} has the conditions {', '.join(conditions)}, and leaves open {question}. "
        "Pass contrast=(likelier, other)."
    )


def _same_sentence_notes(name: str, compared: Sequence[Stimulus], conditions: Sequence[str]) -> list[str]:
    """A note if some items have one sentence in all the conditions that are compared."""
    if len(conditions) == 2:
        pairs = Counter((row.item, row.within, row.sentence) for row in compared)
        alike = sum(count > 1 for count in pairs.values())
        finding = "the same sentence in both conditions"
    elif len(conditions) > 2:
        sets = Counter((row.item, row.sentence) for row in compared)
        alike = sum(count == len(conditions) for count in sets.values())
        finding = "one sentence in all conditions"
    else:
        return []

    if not alike:
        return []
    return [f"{name}: {alike} items have {finding}. Is a column empty or unmapped?"]
