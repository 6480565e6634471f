"""Stimuli that ask a model to choose: prompts with a right answer and a wrong one.

Either may be a list of alternatives, whose probabilities add. Two forms of other tools are read as they are downloaded:
EAP-IG's tables, whose answers are token ids, and auto-circuit's JSON.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from srl_interp.data.corpus import Note, Skip, Span, canonical_role
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable
from srl_interp.data.stimuli.sentences import Stimuli
from srl_interp.data.stimuli.text import (
    BLANK,
    BLANKS,
    MASK,
    around_answer,
    cell_text,
    fill,
    missing_or_word_notes,
    space_is_unclear,
    unclear_place,
)
from srl_interp.data.tables import Record, column_key
from srl_interp.errors import DataError
from srl_interp.support.values import FrozenDict, digest

PROMPT_COLUMNS = ("prompt", "answer", "foil")
_ANSWER_COLUMNS = ("answer", "foil")
WHOLE_NUMBER = re.compile(r"(?:tensor\()?\[?([0-9]{1,7})(?:\.0)?\]?\)?")
"""A whole number as a program may have written it."""
_ID_COLUMNS = {"answer": "correct_idx", "foil": "incorrect_idx"}
"""The columns that hold token ids in place of words, under EAP-IG's names."""
_LIST_ENTRY = r"""\s*(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?[0-9]+(?:\.[0-9]+)?)\s*"""
_WRITTEN_LIST = re.compile(rf"\[(?:{_LIST_ENTRY}(?:,{_LIST_ENTRY})*,?)?\s*\]")
"""A list of texts or numbers, as Python and JSON write one into a cell."""
_LOOKS_LIKE_LIST = re.compile(
    r"""\[.*(?:[,;]|['"0-9]\s+['"0-9]).*\]|\[\s*['"‘“].*\]|(?:\(|\{|c\()\s*['"].*[)}]""", re.DOTALL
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
        more_answers: Other right answers, whose probabilities add to the answer's. `more_foils` add to the foil's.
        token_ids: If the table gave ids, those of all the answers and then of all the foils. Until a model's tokenizer
            has turned them into words, the texts are those numbers.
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
    more_answers: tuple[str, ...] = ()
    more_foils: tuple[str, ...] = ()
    token_ids: tuple[int, ...] = ()
    roles: tuple[str, str] = _USUAL_ROLES
    parts: Mapping[str, Span] = field(default=FrozenDict())
    pivot: str | None = None
    absent: str | None = None
    event: tuple[str, ...] = ()
    extra: Mapping[str, Any] = field(default=FrozenDict())
    origin: tuple[str, int] = field(default=("", 0), compare=False, repr=False)

    @property
    def answers(self) -> tuple[str, ...]:
        return self.answer, *self.more_answers

    @property
    def foils(self) -> tuple[str, ...]:
        return self.foil, *self.more_foils

    @property
    def has_lists(self) -> bool:
        return bool(self.more_answers or self.more_foils)

    def with_answers(self, answers: Sequence[str], foils: Sequence[str]) -> Self:
        """The same prompt with other answers and foils."""
        return replace(
            self, answer=answers[0], more_answers=tuple(answers[1:]), foil=foils[0], more_foils=tuple(foils[1:])
        )

    def with_exact_place(self) -> Self:
        """The same prompt with a mask at its end, unless it has one. No space is then added, and blanks are text."""
        if MASK.search(self.prompt):
            return self
        return replace(self, prompt=f"{self.prompt}[MASK]", corrupted=self.corrupted and f"{self.corrupted}[MASK]")

    @property
    def content(self) -> tuple[str, ...]:
        """The texts that make it the evidence that it is."""
        return self.prompt, " | ".join(self.answers), " | ".join(self.foils), self.corrupted or ""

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
    has_ids = _take_id_columns(table)
    alternatives = {name: _take_alternatives(table, name) for name in _ANSWER_COLUMNS}
    if not has_ids:
        _refuse_token_ids(table)
    _respell_orders(table)
    written_prompts = table.texts("prompt", are_words=True)
    is_from_tool = has_ids or column_key(table.found.get("foil")) == "wronganswers"

    prompts = []
    for row in read_rows(table, PROMPT_COLUMNS, optional=["corrupted"]):
        if isinstance(row, Skip):
            yield row
            continue
        answers, foils = (alternatives[name][row.number] for name in _ANSWER_COLUMNS)
        prompt = _make_prompt(row, answers, foils, written_prompts[row.number])
        if has_ids:
            prompt = _with_token_ids(prompt)
        if is_from_tool and _needs_exact_place(prompt):
            prompt = prompt.with_exact_place()

        if has_ids and not prompt.token_ids:
            yield Skip("its answer or its foil is not a token id", *prompt.origin)
        elif reason := _reason_to_skip_prompt(prompt):
            yield Skip(reason, *prompt.origin)
        else:
            prompts.append(prompt)
    yield from prompts

    texts = [(text, prompt.origin[1]) for prompt in prompts for text in (*prompt.answers, *prompt.foils)]
    yield from map(Note, missing_or_word_notes(texts, table.name))
    yield from map(Note, _run_together_notes(prompts, table.name))
    yield from map(Note, _punctuation_notes(prompts, table.name))


def _make_prompt(row: TextRow, answers: Sequence[str], foils: Sequence[str], written_prompt: str) -> Prompt:
    """A row's prompt. A space that is written before an answer or after a prompt is kept, as the answer's."""
    text = row.texts["prompt"]
    before_answer, _ = around_answer(text)
    ends_in_space = before_answer == text and written_prompt.endswith(" ")

    def with_spaces(written: Sequence[str]) -> list[str]:
        spaces = [" " if ends_in_space or one.startswith(" ") else "" for one in written]
        return list(dict.fromkeys(space + one.strip(BLANKS) for space, one in zip(spaces, written, strict=True)))

    corrupted = row.texts["corrupted"] or None
    item = row.item
    if corrupted and not item:
        item = min(text, corrupted)  # two rows that are each other's counterfactuals get the same item
    prompt = Prompt(prompt=text, answer="", foil="", corrupted=corrupted, item=item, extra=row.extra, origin=row.origin)
    return prompt.with_answers(with_spaces(answers), with_spaces(foils))


def _take_alternatives(table: StimulusTable, name: str) -> list[list[str]]:
    """Each row's answers or foils, as they were written. A cell that holds a list is left with its first entry."""
    header = table.found.get(name, "")
    lists: dict[int, list[str]] = {}
    for number, cells in enumerate(table.rows):
        entries = _as_list(cells.get(header), f"{table.name}, line {table.lines[number]}: the column {header!r}")
        if entries is not None:
            lists[number] = [text for entry in entries if (text := cell_text(entry, is_word=True)).strip()]
            cells[header] = next(iter(lists[number]), None)
    return [lists.get(number, [text]) for number, text in enumerate(table.texts(name, are_words=True))]


def _as_list(cell: Any, place: str) -> Sequence[Any] | None:
    """The entries of a cell that holds a list, or the text of one. `place` says where it is, for an error."""
    if isinstance(cell, tuple):
        return cell
    text = cell.strip(BLANKS) if isinstance(cell, str) else ""
    if not _WRITTEN_LIST.fullmatch(text) and not _LOOKS_LIKE_LIST.fullmatch(text):
        return None
    if _WRITTEN_LIST.fullmatch(text):
        # JSON comes first, since it escapes some characters in another way than Python.
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError):
                entries: list[Any] = parse(text)
                return entries
    raise DataError(
        f"{place} has {text!r:.60}, which looks like a list and cannot be read as one. Write a list as "
        '["Anna", "she"]. To score such a text as it is, make it the only entry of a list.'
    )


def _take_id_columns(table: StimulusTable) -> bool:
    """Whether the answers are token ids. Their columns then stand for the answer and the foil, in place."""
    id_fields = list(_ID_COLUMNS.values())
    has_words = all(name in table.found for name in _ANSWER_COLUMNS)
    if not table.headers_of(*id_fields) or (has_words and not any(map(table.layout.columns.get, id_fields))):
        return False
    if lacking := [name for name in ("prompt", *id_fields) if name not in table.found]:
        raise table.missing_columns_error(lacking, "prompt, with answer and foil or with correct_idx and incorrect_idx")
    table.found |= {name: table.found[id_field] for name, id_field in _ID_COLUMNS.items()}
    return True


def _with_token_ids(prompt: Prompt) -> Prompt:
    """The prompt with its answers and foils as ids, if all of them are whole numbers."""
    sides = []
    for texts in (prompt.answers, prompt.foils):
        numbers = [WHOLE_NUMBER.fullmatch(text.strip()) for text in texts]
        if not all(numbers):
            return prompt
        sides.append(list(dict.fromkeys(str(int(number[1])) for number in numbers if number)))
    answers, foils = sides
    return replace(prompt.with_answers(answers, foils), token_ids=tuple(map(int, (*answers, *foils))))


def _needs_exact_place(prompt: Prompt) -> bool:
    """Whether we would not by ourselves put the answer right at the prompt's end, as those two tools always do."""
    if BLANK.search(prompt.prompt) or BLANK.search(prompt.corrupted or "") or unclear_place(prompt.prompt):
        return True
    return not prompt.token_ids and any(space_is_unclear(prompt.prompt, text) for text in prompt.answers + prompt.foils)


def is_prompt_set(source: Any) -> bool:
    """Whether it is the content of one of auto-circuit's files."""
    return isinstance(source, Mapping) and isinstance(source.get("prompts"), list | tuple)


def prompt_set_records(content: Mapping[str, Any], name: str, text: str = "") -> list[Record]:
    """The prompts of one of auto-circuit's files, each with its line if the file's `text` shows that."""
    prompts = content["prompts"]
    if not prompts or not all(isinstance(prompt, Mapping) for prompt in prompts):
        raise DataError(f"The prompts of {name} must be objects with clean, corrupt, answers and wrong_answers.")
    lines = [number for number, line in enumerate(text.split("\n"), 1) for _ in re.findall(r'"clean"\s*:', line)]
    if len(lines) != len(prompts):
        lines = list(range(1, len(prompts) + 1))
    return [(line, dict(prompt)) for line, prompt in zip(lines, prompts, strict=True)]


def _reason_to_skip_prompt(prompt: Prompt) -> str | None:
    if not prompt.has_lists and prompt.answer.strip(" ") == prompt.foil.strip(" "):
        return "its answer equals its foil"
    if {text.strip(" ") for text in prompt.answers} & {text.strip(" ") for text in prompt.foils}:
        return "one of its answers is also a foil"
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
                f"The column {header!r} of {table.name} holds token ids, such as {texts[0]}. "
                f"{token_ids_cure(table.layout.columns)} If the numbers themselves are meant, name the column {name}."
            )


def token_ids_cure(columns: Mapping[str, Any]) -> str:
    """How to have the answers and foils read as ids. `columns` is the mapping that they were read with as words."""
    mapping = {ours: theirs for ours, theirs in columns.items() if ours not in _ID_COLUMNS}
    mapping |= {id_field: columns.get(name) or name for name, id_field in _ID_COLUMNS.items()}
    return f"To read them as ids, pass columns={mapping}."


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
