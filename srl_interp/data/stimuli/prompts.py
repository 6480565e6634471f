"""Prompts with a right answer and a wrong one, and perhaps a corrupted twin."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from srl_interp.data.examples import Note, Skip, Span
from srl_interp.data.files.tables import column_key
from srl_interp.support.errors import DataError
from srl_interp.support.frozen import FrozenDict
from srl_interp.support.hashing import digest

from .columns import SPELLINGS, StimulusTable
from .sets import Stimuli
from .text import BLANKS

COLUMNS = ("prompt", "answer", "foil")
MASK = re.compile(r"\[MASK\]|<mask>")
"""Where the answer goes in a prompt. Without one it goes at the end."""


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """A text, and two ways to go on with it.

    Attributes:
        corrupted: A twin of the prompt, in which the answer is no longer the right one.
        parts: The characters of each named part, such as the verb, where they are known.
        absent: A third answer of the same kind that the prompt does not mention.
        extra: Its other columns.
        origin: The file and line that it came from.
    """

    prompt: str
    answer: str
    foil: str
    corrupted: str | None = None
    item: str | None = None
    parts: Mapping[str, Span] = field(default=FrozenDict())
    absent: str | None = None
    extra: Mapping[str, Any] = field(default=FrozenDict())
    origin: tuple[str, int] = field(default=("", 0), compare=False, repr=False)

    @property
    def content(self) -> tuple[str, ...]:
        """The texts that make it the evidence that it is."""
        return self.prompt, self.answer, self.foil, self.corrupted or ""


@dataclass(frozen=True, kw_only=True, repr=False)
class Prompts(Stimuli):
    """Stimuli whose rows are prompts, or events from which prompts are made."""

    rows: tuple[Any, ...]

    @property
    def conditions(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def hash(self) -> str:
        return digest(*sorted(digest(row.content, row.item) for row in self.rows))[:16]

    def describe(self) -> dict[str, Any]:
        columns = digest(sorted(digest(row.content, row.extra) for row in self.rows))[:16]
        return {"name": self.name, "hash": self.hash, "columns_hash": columns, "stimuli": True, "reading": self.reading}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, rows={len(self.rows)}, skipped={len(self.skips)})"


def cells_by_row(
    table: StimulusTable, needed: tuple[str, ...], *optional: str
) -> Iterator[tuple[int, dict[str, Any]] | Skip]:
    """Each row's number and its texts in these columns, with its item and other columns; or why it is skipped."""
    if lacking := [name for name in needed if name not in table.found]:
        raise table.layout.missing(table.name, lacking, ", ".join(needed), table.headers)
    for name in ("context", "prefix", "suffix"):
        if any(table.texts(name)):
            raise DataError(
                f"The column {table.found[name]!r} of {table.name} may hold words for the model to read. If so, put "
                f"them in the column {needed[0]}. If not, pass columns={{{name!r}: None}}."
            )
    columns = {name: table.texts(name) for name in (*needed, *optional)}
    spent = {table.found[name] for name in (*columns, "item") if name in table.found}
    for row, item in enumerate(table.items):
        texts: dict[str, Any] = {name: column[row].strip(BLANKS) or None for name, column in columns.items()}
        if empty := [name for name in needed if not (texts[name] or "").strip()]:
            yield Skip(f"its {empty[0]} is empty", *table.origin(row))
        elif all(column_key(texts[name]) in map(column_key, (*SPELLINGS[name], *table.headers)) for name in needed):
            yield Skip("header repeated", *table.origin(row))
        else:
            yield row, texts | {"item": item, "extra": table.extra(row, spent), "origin": table.origin(row)}


def read(table: StimulusTable) -> Iterator[Prompt | Skip | Note]:
    """Every prompt of a table. A space that is written before an answer or after a prompt is kept."""
    yield from map(Note, table.notes)
    written = {name: table.texts(name) for name in COLUMNS}
    for found in cells_by_row(table, COLUMNS, "corrupted"):
        if isinstance(found, Skip):
            yield found
            continue
        row, cells = found
        space = " " * (written["prompt"][row].endswith(" ") and not MASK.search(cells["prompt"]))
        answers = {name: (space or " " * written[name][row].startswith(" ")) + cells[name] for name in COLUMNS[1:]}
        if cells["answer"] == cells["foil"]:
            yield Skip("its answer equals its foil", *cells["origin"])
        elif cells["corrupted"] == cells["prompt"]:
            yield Skip("its corrupted twin equals its prompt", *cells["origin"])
        elif len(MASK.findall(cells["prompt"])) > 1:
            yield Skip("its prompt has more than one mask", *cells["origin"])
        else:
            twins = cells["corrupted"] and min(cells["prompt"], cells["corrupted"])  # they are one piece of evidence
            yield Prompt(**cells | answers | {"item": cells["item"] or twins})
