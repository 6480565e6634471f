"""Prompts with a right answer and a wrong one, and perhaps a corrupted twin."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from srl_interp.data.examples import Note, Skip, Span
from srl_interp.data.files.tables import column_key
from srl_interp.support.errors import DataError
from srl_interp.support.frozen import FrozenDict
from srl_interp.support.hashing import digest

from .blanks import around_answer, fill, unclear_place
from .columns import SPELLINGS, StimulusTable
from .sets import Stimuli
from .text import BLANKS, missing_or_word_notes

COLUMNS = ("prompt", "answer", "foil")
ANSWERS = ("answer", "foil")
WHOLE_NUMBER = re.compile(r"(?:tensor\()?\[?([0-9]{1,7})(?:\.0)?\]?\)?")
"""A whole number as a program may have written it."""
TOKEN_IDS_CURE = (
    "Answers are scored as text, so write the words in their place, as tokenizer.decode gives them for each id."
)
_HEADER_OF_IDS = re.compile(r"(?:^|[\W_])(?i:idxs?|ids?|index|indices|toks?|tokens?)$|[a-z](?:Idx|Ids?|IDs?|Index)$")
_ORDERS = {"first": "first", "1st": "first", "second": "second", "2nd": "second"}


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """A text, and two ways to go on with it.

    Attributes:
        corrupted: A twin of the prompt, in which the answer is no longer the right one.
        parts: The characters of each named part, such as the verb, where they are known.
        absent: A third answer of the same kind that the prompt does not mention.
        event: If it tells an event, the texts by which that is known under any names.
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
    event: tuple[str, ...] = ()
    extra: Mapping[str, Any] = field(default=FrozenDict())
    origin: tuple[str, int] = field(default=("", 0), compare=False, repr=False)

    @property
    def content(self) -> tuple[str, ...]:
        """The texts that make it the evidence that it is."""
        return self.prompt, self.answer, self.foil, self.corrupted or ""

    @property
    def sentence(self) -> str:
        return self.prompt

    @property
    def role(self) -> str:
        return ""

    @property
    def known_by(self) -> tuple[str, ...]:
        """Itself and its counterfactual, each also with the answer that it calls for, and its event if it has one."""
        texts = [self.prompt, "".join(fill(self.prompt, self.answer))]
        if self.corrupted:
            texts += [self.corrupted, "".join(fill(self.corrupted, self.foil))]
        return *texts, *self.event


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
    columns = {name: table.texts(name, are_words=name in ANSWERS) for name in (*needed, *optional)}
    spent = {table.found[name] for name in (*columns, "item") if name in table.found}
    for row, item in enumerate(table.items):
        texts: dict[str, Any] = {name: column[row].strip(BLANKS) or None for name, column in columns.items()}
        if empty := [name for name in needed if not (texts[name] or "").strip()]:
            yield Skip(f"its {empty[0]} is empty", *table.origin(row))
        elif all(column_key(texts[name]) in map(column_key, (*SPELLINGS[name], *table.headers)) for name in needed):
            yield Skip("header repeated", *table.origin(row))
        else:
            yield row, texts | {"item": item, "extra": table.extra(row, spent), "origin": table.origin(row)}


def _refuse_token_ids(table: StimulusTable) -> None:
    """Raise `DataError` if a column of answers holds numbers, under a header that calls them ids."""
    for name in ANSWERS:
        header = str(table.layout.columns.get(name, ""))
        texts = [text.strip() for text in table.texts(name) if text]
        if texts and _HEADER_OF_IDS.search(header) and all(map(WHOLE_NUMBER.fullmatch, texts)):
            raise DataError(
                f"The column {header!r} of {table.name} holds token ids, such as {texts[0]}. {TOKEN_IDS_CURE} "
                f"If the numbers themselves are meant, name the column {name}."
            )


def _respell_orders(table: StimulusTable) -> None:
    """Give the column `order` our spelling of its two values, in place. Any other value is refused."""
    labels = table.labels("order")
    if not any(labels):
        return
    for row, (given, prompt) in enumerate(zip(labels, table.texts("prompt"), strict=True)):
        if given.casefold() in _ORDERS:
            table.rows[row][table.found["order"]] = _ORDERS[given.casefold()]
        elif prompt and column_key(given) != "order":  # an empty row or a repeated header is skipped anyway
            raise DataError(
                f"{table.name}, line {table.lines[row]}: the column order says whether the Agent is named first or "
                f"second, and has {given!r:.40}. If it means something else, pass columns={{'order': None}}."
            )


def _fault(prompt: Prompt) -> str | None:
    """Why a prompt cannot be used, or None."""
    if prompt.answer.strip(" ") == prompt.foil.strip(" "):
        return "its answer equals its foil"
    if prompt.corrupted == prompt.prompt:
        return "its corrupted twin equals its prompt"
    return unclear_place(prompt.prompt) or unclear_place(prompt.corrupted or "")


def _run_together_notes(prompts: Sequence[Prompt], name: str) -> list[str]:
    """A note if a mask joins a capitalised answer to the word before it, as in "toTom"."""
    for prompt in prompts:
        before, answer, _ = fill(prompt.prompt, prompt.answer)
        if before[-1:].islower() and answer[:1].isupper():
            return [
                f"{name}, line {prompt.origin[1]}: no space is added at a mask, so {before[-20:] + answer!r} is "
                "scored. If a space is meant, write it before the mask."
            ]
    return []


def _punctuation_notes(prompts: Sequence[Prompt], name: str) -> list[str]:
    """A note if only one of an answer and its foil ends a sentence, so that it pays for a token more."""
    lines = []
    for prompt in prompts:
        ends = [bool(re.search(r"\w[.!?,;:]$", text)) for text in (prompt.answer, prompt.foil)]
        if any(ends) and not all(ends):
            lines.append(prompt.origin[1])
    if not lines:
        return []
    return [
        f"{name}: in {len(lines)} prompts, first on line {lines[0]}, only one of the answer and the foil ends in a "
        "punctuation mark. The mark is scored too, which counts against that one."
    ]


def read(table: StimulusTable) -> Iterator[Prompt | Skip | Note]:
    """Every prompt of a table. A space that is written before an answer or after a prompt is kept."""
    yield from map(Note, table.notes)
    _refuse_token_ids(table)
    _respell_orders(table)
    written = {name: table.texts(name, are_words=True) for name in COLUMNS}
    prompts = []
    for found in cells_by_row(table, COLUMNS, "corrupted"):
        if isinstance(found, Skip):
            yield found
            continue
        row, cells = found
        ends_in_answer = around_answer(cells["prompt"])[0] == cells["prompt"]
        for name in ANSWERS:
            if written[name][row].startswith(" ") or (ends_in_answer and written["prompt"][row].endswith(" ")):
                cells[name] = f" {cells[name]}"
        if cells["corrupted"] and not cells["item"]:
            cells["item"] = min(cells["prompt"], cells["corrupted"])
        prompt = Prompt(**cells)
        if fault := _fault(prompt):
            yield Skip(fault, *prompt.origin)
        else:
            prompts.append(prompt)
    yield from prompts

    answers = [(text, prompt.origin[1]) for prompt in prompts for text in (prompt.answer, prompt.foil)]
    yield from map(Note, missing_or_word_notes(answers, table.name))
    yield from map(Note, _run_together_notes(prompts, table.name))
    yield from map(Note, _punctuation_notes(prompts, table.name))
