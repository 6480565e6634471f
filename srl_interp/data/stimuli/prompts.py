"""Stimuli that ask a model to choose: prompts with a right answer and a wrong one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from srl_interp.data.corpus import Note, Skip, Span, canonical_role
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable
from srl_interp.data.stimuli.sentences import Stimuli
from srl_interp.data.stimuli.text import (
    BLANKS,
    around_answer,
    fill,
    missing_or_word_notes,
    unclear_place,
)
from srl_interp.data.tables import column_key
from srl_interp.errors import DataError
from srl_interp.support.values import FrozenDict, digest

PROMPT_COLUMNS = ("prompt", "answer", "foil")
_ANSWER_COLUMNS = ("answer", "foil")
WHOLE_NUMBER = re.compile(r"(?:tensor\()?\[?([0-9]{1,7})(?:\.0)?\]?\)?")
"""A whole number as a program may have written it."""
TOKEN_IDS_CURE = (
    "Answers are scored as text, so write the words in their place, as tokenizer.decode gives them for each id."
)
_HEADER_OF_IDS = re.compile(r"(?:^|[\W_])(?i:idxs?|ids?|index|indices|toks?|tokens?)$|[a-z](?:Idx|Ids?|IDs?|Index)$")
_ENDS_IN_PUNCTUATION = re.compile(r"\w[.!?,;:]$")
_ORDERS = {"first": "first", "1st": "first", "second": "second", "2nd": "second"}
_USUAL_ROLES = ("Agent", "Theme")


def same_role(one: str, other: str) -> bool:
    """Whether two names are those of one role, in any letter case or by PropBank's label."""
    return column_key(canonical_role(one)) == column_key(canonical_role(other))


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """A text, and two ways to go on with it.

    Attributes:
        corrupted: The prompt's counterfactual, in which the answer is no longer the right one.
        roles: The two roles that it sets against each other. Its columns `function` and `order` are the first's.
        parts: The characters of each named part, such as the verb, where they are known.
        pivot: The part at which a direction is read and added, if that is known.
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
    roles: tuple[str, str] = _USUAL_ROLES
    parts: Mapping[str, Span] = field(default=FrozenDict())
    pivot: str | None = None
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
        """The text by which it is sampled and shown."""
        return self.prompt

    @property
    def role(self) -> str:
        """Empty, since samples of these are not drawn by role."""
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

    @property
    def roles(self) -> tuple[str, str]:
        """The two roles that its prompts set against each other."""
        return _USUAL_ROLES

    def rival_of(self, role: str) -> str:
        """The other of its two roles."""
        first, second = self.roles
        return first if same_role(role, second) else second

    @cached_property
    def hash(self) -> str:
        return digest(*sorted(digest(row.content, row.item) for row in self.rows))[:16]

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "hash": self.hash,
            "columns_hash": digest(sorted(digest(row.content, row.extra) for row in self.rows))[:16],
            "stimuli": True,
            "reading": self.reading,
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, rows={len(self.rows)}, skipped={len(self.skips)})"


# Reading prompts


@dataclass(frozen=True)
class TextRow:
    """A row that has all the needed texts. `texts` has them by field, and "" for an optional one that is empty."""

    number: int
    texts: Mapping[str, str]
    item: str | None
    extra: Mapping[str, Any]
    origin: tuple[str, int]


def read_rows(
    table: StimulusTable, needed: Sequence[str], optional: Sequence[str] = (), kept: Sequence[str] = ()
) -> Iterator[TextRow | Skip]:
    """Each row of a table of prompts or events, or why it is skipped. The `kept` fields stay among its columns too."""
    lacking = [name for name in needed if name not in table.found]
    if lacking:
        raise table.missing_columns_error(lacking, ", ".join(needed))
    for name in ("context", "prefix", "suffix"):
        if table.has_text(name) and table.found[name] not in table.headers_of(*needed):
            raise DataError(
                f"The column {table.found[name]!r} of {table.name} may hold words for the model to read. If so, put "
                f"them in the column {needed[0]}. If not, pass columns={{{name!r}: None}}."
            )

    columns = {name: table.texts(name, are_words=name in _ANSWER_COLUMNS) for name in (*needed, *optional)}
    used = table.headers_of("item", *columns) - table.headers_of(*kept)
    header_keys = set(map(column_key, table.headers))
    for number, item in enumerate(table.items):
        origin = table.origin(number)
        texts = {name: column[number].strip(BLANKS) for name, column in columns.items()}
        empty = [name for name in needed if not texts[name].strip()]
        if empty:
            yield Skip(f"its {empty[0]} is empty", *origin)
        elif all(column_key(texts[name]) in header_keys.union(SPELLINGS.get(name, ())) for name in needed):
            yield Skip("header repeated", *origin)
        else:
            yield TextRow(number, texts, item, table.extra(number, used), origin)


def read_prompts(table: StimulusTable) -> Iterator[Prompt | Skip | Note]:
    """Every prompt of a table."""
    yield from map(Note, table.notes)
    _refuse_token_ids(table)
    _respell_orders(table)
    written = {name: table.texts(name, are_words=True) for name in PROMPT_COLUMNS}

    prompts = []
    for row in read_rows(table, PROMPT_COLUMNS, optional=["corrupted"]):
        if isinstance(row, Skip):
            yield row
            continue
        prompt = _make_prompt(row, written={name: texts[row.number] for name, texts in written.items()})
        if reason := _reason_to_skip_prompt(prompt):
            yield Skip(reason, *prompt.origin)
        else:
            prompts.append(prompt)
    yield from prompts

    answers = [(text, prompt.origin[1]) for prompt in prompts for text in (prompt.answer, prompt.foil)]
    yield from map(Note, missing_or_word_notes(answers, table.name))
    yield from map(Note, _run_together_notes(prompts, table.name))
    yield from map(Note, _punctuation_notes(prompts, table.name))


def _make_prompt(row: TextRow, written: Mapping[str, str]) -> Prompt:
    """A row's prompt. A space that is `written` before an answer or after a prompt is kept, as the answer's."""
    text = row.texts["prompt"]
    before_answer, _ = around_answer(text)
    ends_in_space = before_answer == text and written["prompt"].endswith(" ")

    def with_space(name: str) -> str:
        if ends_in_space or written[name].startswith(" "):
            return f" {row.texts[name]}"
        return row.texts[name]

    corrupted = row.texts["corrupted"] or None
    item = row.item
    if corrupted and not item:
        item = min(text, corrupted)  # two rows that are each other's counterfactuals get the same item
    return Prompt(
        prompt=text,
        answer=with_space("answer"),
        foil=with_space("foil"),
        corrupted=corrupted,
        item=item,
        extra=row.extra,
        origin=row.origin,
    )


def _reason_to_skip_prompt(prompt: Prompt) -> str | None:
    if prompt.answer.strip(" ") == prompt.foil.strip(" "):
        return "its answer equals its foil"
    if prompt.corrupted == prompt.prompt:
        return "its counterfactual equals its prompt"
    return unclear_place(prompt.prompt) or unclear_place(prompt.corrupted or "")


def _refuse_token_ids(table: StimulusTable) -> None:
    """Raise `DataError` if a column of answers holds numbers, under a header that calls them ids."""
    for name in _ANSWER_COLUMNS:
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
        if bool(_ENDS_IN_PUNCTUATION.search(prompt.answer)) != bool(_ENDS_IN_PUNCTUATION.search(prompt.foil)):
            lines.append(prompt.origin[1])
    if not lines:
        return []
    return [
        f"{name}: in {len(lines)} prompts, first on line {lines[0]}, only one of the answer and the foil ends in a "
        "punctuation mark. The mark is scored too, which counts against that one."
    ]
