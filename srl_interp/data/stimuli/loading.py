"""`load_stimuli`: one way in for sentences in items and conditions, for prompts and for events."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from srl_interp.data.bundled.stimuli import EVENT_SETS, SENTENCE_SETS
from srl_interp.data.corpus import Corpus, Note, Skip
from srl_interp.data.files import Document
from srl_interp.data.formats.reading import file_records, memory_records, open_documents
from srl_interp.data.formats.table import MAPPABLE
from srl_interp.data.loading import load_data
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable, guess_columns
from srl_interp.data.stimuli.designs import (
    choose_contrast,
    items_with_regions,
    tidy_conditions,
    usual_conditions,
    whole_items,
)
from srl_interp.data.stimuli.events import (
    Event,
    Events,
    FramePairs,
    check_frames,
    check_names,
    cue_columns,
    read_events,
    role_of_cue,
)
from srl_interp.data.stimuli.prompts import (
    PROMPT_COLUMNS,
    Prompt,
    Prompts,
    is_prompt_set,
    prompt_set_records,
    read_prompts,
)
from srl_interp.data.stimuli.sentences import Stimuli, Stimulus, describe_skips, header_likeness, read_sentences
from srl_interp.data.stimuli.suites import Formula, flatten_suite, is_suite, read_regions, region_numbers
from srl_interp.data.stimuli.text import is_blimp, oddity_notes
from srl_interp.data.tables import Layout, Likeness, MissingColumnsError, Record, column_key
from srl_interp.errors import DataError, OptionError, skip_warnings, suggest, warn
from srl_interp.support.values import freeze

Row = Stimulus | Prompt | Event | Formula | Skip | Note
"""What a reader gives."""

BUNDLED = (*SENTENCE_SETS, *EVENT_SETS)
_IN_MEMORY = "in-memory stimuli"
_TRIED_ON = 240
"""The number of rows on which a mapping is tried before it is suggested."""


@dataclass(frozen=True, kw_only=True)
class _Request:
    """How the caller asked for a table to be read."""

    layout: Layout
    contrast: Sequence[str]
    frames: FramePairs | None
    names: Sequence[str]

    def refuse_wording(self, reason: str) -> None:
        """Raise an error if frames or names were given, where no table of events is read."""
        if self.frames or self.names:
            option = "frames" if self.frames else "names"
            raise OptionError(f"{option}= says how a table of events is told, and {reason}.")


def load_stimuli(
    source: Any,
    *,
    columns: Mapping[str, str | None] | None = None,
    contrast: Sequence[str] | None = None,
    sheet: str | None = None,
    frames: Mapping[str, Sequence[str]] | Sequence[Sequence[str]] | None = None,
    names: Sequence[str] | None = None,
) -> Stimuli:
    """Read sentences in items and conditions, prompts with two answers, or events to make such prompts from.

    A table has a row for each sentence (item, condition, sentence), or for each item (sentence_good, sentence_bad).
    Two columns of factors that cross within the items can stand in for the condition.
    A critical region is a column `region` of its text, a `prefix` and a `target`, or a span marked as *so* or [so].
    Prompts have the columns prompt, answer and foil, and perhaps a counterfactual in the column corrupted. An answer or
    a foil may be a list, whose probabilities add. SyntaxGym's suites, EAP-IG's tables of token ids and auto-circuit's
    JSON are read as they are downloaded.

    Events have a cue for each of two roles, such as agent_cue and theme_cue,
    and a verb and its participle, or whichever columns their `frames` use. The text that is scored is the text that was
    written.

    Args:
        source: A file or a folder of them, a list of dicts, a DataFrame, or the name of a bundled set: the events
            "who-did-what", "who-feels-what" and "who-gave-what", or "role-reversals" or "number-agreement".
        columns: For a table with headers of its own, our name for a column → the table's. Ours are item, condition,
            sentence, region, context, prefix, target, suffix, and within: a second factor that is held fixed in each
            contrast. So are those of prompts and events. None says that the table's column of that name means
            something else.
        contrast: For stimuli, the condition that should be the likelier and the one to compare it with. It is needed
            only where the file leaves that open.
        sheet: For a workbook, the sheet to read. It is needed only where several hold such a table.
        frames: For events, pairs of sentences in which the roles swap, in place of our English ones: one pair, a list
            of them, or name → pair. A frame has a slot for each role and for any columns, as in "{Agent} had
            {participle} {thing} to {Recipient}." Its subject is the role that comes first, unless the other is marked,
            as in "{Agent, subject}". Targets are selected on the first pair.
        names: For events, the names of the participants, in place of our English ones.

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
    cue_fields = [name for name in columns if role_of_cue(name)] if isinstance(columns, Mapping) else []
    request = _Request(
        layout=Layout.checked(columns, dict.fromkeys([*SPELLINGS, *cue_fields]), sheet=sheet),
        contrast=asked,
        frames=None if frames is None else check_frames(frames),
        names=() if names is None else check_names(names),
    )
    is_bundled = isinstance(source, str) and source in BUNDLED
    is_path = isinstance(source, str | os.PathLike) and not is_bundled
    if sheet and not is_path:
        raise OptionError("sheet= names a workbook's sheet, and these stimuli are not read from a file. Leave it out.")
    if columns and (is_bundled or isinstance(source, Stimuli)):
        raise OptionError("columns= says how to read a table of your own, not bundled or loaded stimuli. Leave it out.")
    if isinstance(source, Stimuli):
        request.refuse_wording(f"{source.name} is loaded already. Pass it with the table or the name of the events")

    options = {"columns": columns, "contrast": asked, "sheet": sheet, "frames": request.frames, "names": request.names}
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
        rows = list(_read_bundled(name, request))
    elif is_path:
        name = os.fspath(source)
        rows = list(_read_path(name, request))
    else:
        name = _IN_MEMORY
        records = prompt_set_records(source, name) if is_prompt_set(source) else memory_records(source)
        rows = list(_read_table(records, name, request))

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
    mapped = reading.get("columns") or ()
    maps_column_of_stimuli = any((name in SPELLINGS and name not in MAPPABLE) or role_of_cue(name) for name in mapped)
    has_option_of_stimuli = any(name in reading for name in ("contrast", "frames", "names"))
    if isinstance(source, Stimuli) or is_bundled or is_prompt_set(source):
        return as_stimuli()
    if has_option_of_stimuli or maps_column_of_stimuli:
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


def _read_bundled(name: str, request: _Request) -> Iterator[Row]:
    if name in SENTENCE_SETS:
        request.refuse_wording(f"{name} holds sentences. Leave it out")
        return SENTENCE_SETS[name]()
    rows, own_frames = EVENT_SETS[name]
    return _read_table(memory_records(rows()), name, replace(request, frames=request.frames or own_frames))


def _read_path(name: str, request: _Request) -> Iterator[Row]:
    path = Path(name).expanduser()
    if not name or not path.exists():
        raise DataError(f"There is no file or set of stimuli named {name!r:.200}. {suggest(name, BUNDLED)}")

    def likeness(keys: set[str]) -> int:
        return header_likeness(request.layout.rename_keys(keys), request.contrast)

    documents = open_documents(path)
    for document in documents:
        records = _file_records(document, likeness, request.layout.sheet)
        formulas: list[Formula] = []
        _, first = records[0]
        if is_suite(first):
            if len(documents) > 1 or len(records) > 1:
                raise DataError(f"{document.name} is one of several suites. Each has its own predictions: pass one.")
            records, formulas = flatten_suite(document, records[0])
        elif is_prompt_set(first) and len(records) == 1:
            records = prompt_set_records(first, document.name, document.text)

        for row in _read_table(records, document.name, request, formulas):
            # Each file numbers its own items.
            if len(documents) > 1 and isinstance(row, Stimulus | Prompt) and row.item:
                row = replace(row, item=f"{document.path.stem} {row.item}")
            yield row


def _file_records(document: Document, likeness: Likeness, sheet: str | None) -> list[Record]:
    """A file's rows, even if none of its headers is ours, so that its refusal can say which to map."""
    records = file_records(document, likeness, sheet)
    _, first = records[0]
    if len(records) > 1 or any(cell is not None for cell in first.values()):
        return records
    header = set(map(column_key, first))
    return file_records(document, lambda keys: len(keys & header), sheet)


def _read_table(
    records: Sequence[Record], name: str, request: _Request, formulas: Sequence[Formula] = ()
) -> Iterator[Row]:
    """The rows of a table. One that lacks a column is refused with a call that would read it, if one is found."""
    try:
        yield from _read_any_kind(StimulusTable(records, name, request.layout), request, formulas)
    except MissingColumnsError as error:
        with_cure = MissingColumnsError(f"{error} {_cure(records[:_TRIED_ON], name, request, error.lacking)}")
        with_cure.lacking = error.lacking
        raise with_cure from None


def _cure(records: Sequence[Record], name: str, request: _Request, lacking: Sequence[str]) -> str:
    """What to do about lacking columns: the first of the guessed mappings under which most rows can be read."""
    for columns in guess_columns(StimulusTable(records, name, request.layout)):
        mapped = replace(request, layout=replace(request.layout, columns=columns))
        try:
            rows = list(_read_any_kind(StimulusTable(records, name, mapped.layout), mapped))
            stimuli = _assemble(name, rows, mapped.contrast)
        except (DataError, OptionError):
            continue
        if 2 * len(stimuli) > len(records) and (isinstance(stimuli, Prompts) or usual_conditions(stimuli.rows)):
            source = "table" if name == _IN_MEMORY else repr(name)
            return f"If these are what its columns hold, si.load_stimuli({source}, columns={columns}) reads it."

    columns = {**request.layout.columns, **dict.fromkeys(lacking, "ITS NAME")}
    return f"Add what is lacking, or if it is there under another name, pass columns={columns}."


def _read_any_kind(table: StimulusTable, request: _Request, formulas: Sequence[Formula] = ()) -> Iterator[Row]:
    """The rows of a table, whichever kind it holds."""
    if _holds_events(table, request):
        yield from read_events(table, request.frames, request.names)
        return

    request.refuse_wording(f"{table.name} has no cues. Its columns are {', '.join(table.headers)}. Leave it out")
    if numbers := region_numbers(table):
        yield from formulas
        yield from read_regions(table, numbers, formulas)
    elif _holds_prompts(table):
        yield from read_prompts(table)
    else:
        yield from read_sentences(table, request.contrast)


def _holds_events(table: StimulusTable, request: _Request) -> bool:
    """Whether a table is meant as events, even if it lacks a cue. Sentences and prompts may have cues of their own."""
    cues = cue_columns(table)
    if "Agent" in cues or "Theme" in cues:
        return True
    has_texts = bool(table.headers_of("sentence", "target", "prompt")) or any("sentence" in key for key in table.by_key)
    if request.frames or request.names:
        return bool(cues) or not has_texts
    return not has_texts and (len(cues) > 1 or (bool(cues) and "participle" in table.found))


def _holds_prompts(table: StimulusTable) -> bool:
    """Whether a table is meant as prompts, even if it lacks one of their columns."""
    present = sum(field in table.found for field in PROMPT_COLUMNS)
    if present == len(PROMPT_COLUMNS) or ("prompt" in table.found and "correct_idx" in table.found):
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
    if len({event.roles for event in events}) > 1:
        raise DataError(f"The files of {name} have cues for different roles, or in another order. Pass one of them.")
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
