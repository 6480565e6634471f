"""`load_stimuli`: one way in for sentences in items and conditions."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from srl_interp.support.errors import DataError, OptionError, suggest, warn
from srl_interp.support.frozen import freeze

from . import reversals
from .examples import Corpus, Note, Skip
from .formats import open_documents
from .layouts import Layout, MissingColumnsError
from .loading import load_data
from .readers import stimuli as reader
from .record_sources import file_records, memory_records
from .stimuli import Stimuli, Stimulus
from .stimulus_items import choose_contrast, tidy, usual_conditions, whole_items

BUNDLED = {"role-reversals": reversals.role_reversals, "number-agreement": reversals.number_agreement}


def load_stimuli(
    source: Any, *, columns: Mapping[str, str] | None = None, contrast: Sequence[str] | None = None
) -> Stimuli:
    """Read sentences that come in items and conditions, as for a reading experiment.

    A table has a row for each sentence (item, condition, sentence), or for each item (sentence_good, sentence_bad).
    A critical region is a column `region` of its text, a `prefix` and a `target`, or a span marked as *so* or [so].

    Args:
        source: "role-reversals" or "number-agreement", a file or a folder of them, a list of dicts, or a DataFrame.
        columns: For a table with headers of its own, our name for a column → the table's. Ours are item, condition,
            sentence, region, prefix, target, suffix, and within: a second factor that is held fixed in each contrast.
        contrast: For stimuli, the condition that should be the likelier and the one to compare it with. It is needed
            only where the file leaves that open.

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
    asked, layout = [str(name) for name in contrast or ()], Layout.checked(columns, reader.SPELLINGS)
    if isinstance(source, Stimuli):
        if columns:
            raise OptionError("columns= says how to read a table, and these stimuli are loaded already.")
        reading = freeze({**source.reading, "contrast": asked})
        return (
            replace(_assemble(source.name, [*source.rows, *source.skips], asked), reading=reading) if asked else source
        )
    if isinstance(source, str | os.PathLike):
        name, read = os.fspath(source), _read_named(source, layout, asked)
    else:
        name = "in-memory stimuli"
        read = list(reader.read(memory_records(source), name, layout, asked))
    reading = {key: value for key, value in (("columns", columns), ("contrast", asked)) if value}
    return replace(_assemble(name, read, asked), reading=freeze(reading))


def _read_named(source: str | os.PathLike[str], layout: Layout, contrast: Sequence[str]) -> list[reader.Read]:
    if source in BUNDLED:
        return list(BUNDLED[str(source)]())
    if not os.fspath(source) or not (path := Path(source).expanduser()).exists():
        raise DataError(
            f"There is no file or set of stimuli named {os.fspath(source)!r:.200}. {suggest(source, BUNDLED)}"
        )
    documents, rows = open_documents(path), list[reader.Read]()
    for document in documents:
        for row in reader.read(
            file_records(document, lambda keys: reader.likeness(layout.rename_keys(keys), contrast)),
            document.name,
            layout,
            contrast,
        ):
            if isinstance(row, Stimulus) and len(documents) > 1:  # each file numbers its own items
                row = replace(row, item=f"{document.path.stem} {row.item}")
            rows.append(row)
    return rows


def _describe_skips(skips: Sequence[Skip]) -> str:
    lines: dict[str, list[int]] = {}
    for skip in skips:
        lines.setdefault(skip.reason, []).append(skip.line)
    shown = {
        reason: ", ".join(map(str, sorted(set(own))[:8])) + (", …" if len(set(own)) > 8 else "")
        for reason, own in lines.items()
    }
    return "; ".join(f"{len(lines[reason])} as {reason} (line {own})" for reason, own in shown.items())


def _assemble(name: str, read: Sequence[reader.Read], asked: Sequence[str]) -> Stimuli:
    rows, notes = tidy([row for row in read if isinstance(row, Stimulus)], name)
    skips, contrast = [row for row in read if isinstance(row, Skip)], None
    if rows:
        contrast, doubts = choose_contrast(rows, asked, name)
        together = any(count > 1 for count in Counter((row.item, row.within) for row in rows).values())
        rows, broken = whole_items(rows, [*(contrast or ()), *(usual_conditions(rows) if together else ())])
        skips, notes = [*skips, *broken], [*(row.text for row in read if isinstance(row, Note)), *notes, *doubts]
    if not rows:
        raise DataError(f"{name} has no usable item. Its sentences were skipped: {_describe_skips(skips) or 'none'}.")
    if skips:
        notes.append(f"{name}: {len(skips)} sentences were skipped: {_describe_skips(skips)}.")
    if not reader.is_blimp(rows[0].extra) and 0 < (bare := sum(not row.region for row in rows)) < len(rows):
        notes.append(f"{name}: {bare} sentences have no region while others do, so whole sentences are compared.")
    sentences = Counter((row.item, row.within, row.sentence) for row in rows if row.condition in (contrast or ()))
    if alike := sum(count > 1 for count in sentences.values()):
        notes.append(f"{name}: {alike} items have the same sentence in both conditions. Is a column empty or unmapped?")
    for note in notes:
        warn(note)
    by_region = all(row.region and not reader.is_blimp(row.extra) for row in rows)  # BLiMP is scored on whole sentences
    compares = "region" if by_region else "sentence"
    return Stimuli(
        name=name, rows=tuple(rows), contrast=contrast, compares=compares, skips=tuple(skips), notes=tuple(notes)
    )


def load_either(source: Any, **reading: Any) -> Corpus | Stimuli:
    """Questions or stimuli, whichever the source holds. A table that is neither is refused as both."""
    own = {key: value for key, value in reading.items() if key in ("columns", "contrast")}
    only_ours = set(reading.get("columns") or ()) & {"region", "prefix", "target", "suffix", "within"}
    if (
        isinstance(source, Stimuli)
        or "contrast" in reading
        or only_ours
        or (isinstance(source, str) and source in BUNDLED)
    ):
        return load_stimuli(source, **own)
    try:
        return load_data(source, **reading)
    except MissingColumnsError as error:
        if "question" not in error.lacking:
            raise
        try:
            return load_stimuli(source, **own)
        except MissingColumnsError as second:
            raise DataError(f"{error} Nor does it hold stimuli: {second}") from None
