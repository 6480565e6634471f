"""Prompts with a right answer and a wrong one, and perhaps a corrupted twin.

Events, and the prompts that ask for their consequences with names, order and voice counterbalanced.

Each construction is told in the active and in the passive, with as many words and the names in the same places. So the
two tellings have opposite roles, and each is the other's twin.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

from srl_interp.data.corpus import SPLIT_NAMES, Note, Skip, Span, with_user_columns
from srl_interp.data.crossing import ELSEWHERE, SUBJECT
from srl_interp.data.stimuli.columns import SPELLINGS, StimulusTable
from srl_interp.data.stimuli.sentences import Stimuli
from srl_interp.data.stimuli.text import (
    BLANKS,
    MASK,
    around_answer,
    fill,
    has_placeholder,
    join_parts,
    missing_or_word_notes,
    unclear_place,
)
from srl_interp.data.tables import column_key
from srl_interp.data.words import find_phrase
from srl_interp.errors import DataError
from srl_interp.support.values import FrozenDict, digest

PROMPTS_COLUMNS = ("prompt", "answer", "foil")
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


def _fault_prompts(prompt: Prompt) -> str | None:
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


def read_prompts(table: StimulusTable) -> Iterator[Prompt | Skip | Note]:
    """Every prompt of a table. A space that is written before an answer or after a prompt is kept."""
    yield from map(Note, table.notes)
    _refuse_token_ids(table)
    _respell_orders(table)
    written = {name: table.texts(name, are_words=True) for name in PROMPTS_COLUMNS}
    prompts = []
    for found in cells_by_row(table, PROMPTS_COLUMNS, "corrupted"):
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
        if fault := _fault_prompts(prompt):
            yield Skip(fault, *prompt.origin)
        else:
            prompts.append(prompt)
    yield from prompts

    answers = [(text, prompt.origin[1]) for prompt in prompts for text in (prompt.answer, prompt.foil)]
    yield from map(Note, missing_or_word_notes(answers, table.name))
    yield from map(Note, _run_together_notes(prompts, table.name))
    yield from map(Note, _punctuation_notes(prompts, table.name))


EVENTS_COLUMNS = ("verb", "participle", "agent_cue", "theme_cue")
CONSTRUCTIONS = {
    "simple": ("That day,|first name|verb|second name", "had just {participle}", "first"),
    "subject cleft": ("It was|first name|who|verb|second name", "once again {verb}", "first"),
    "object cleft": ("It was|first name|whom|second name|verb", "had just {participle}", "second"),
    "relative": ("The person who|verb|first name|was|second name", "had just {participle}", "second"),
}
"""Each one's parts, its verb in the active, and which name is then the Agent. Targets are selected on the first."""
PROMPTS_PER_EVENT = 8 * len(CONSTRUCTIONS)
"""Each construction comes in two voices, with two orders of the names and two cues."""
_PASSIVE = "was {participle} by"
_AUXILIARY = re.compile(r"(?:is|are|was|were|be|been|being|has|have|had) |(?:got|gets?) \w+(?:ed|en)\b", re.IGNORECASE)
NAMES = {
    "train": "Anna Tom Mary John Sarah David Laura Peter Emma James Julia Paul Lisa Mark Kate Eric Amy Adam Jane Ben",
    "dev": "Alice Michael Susan Robert Helen Daniel Rachel George Emily Jack Karen Simon Linda Henry Lucy Sam Joe",
    "test": "Maria Richard Claire Andrew Hannah Kevin Diana Martin Ruth Brian Steve Alex Jim Ellen Tim Jessica Dan",
}


@dataclass(frozen=True, kw_only=True)
class Event:
    """A verb's past tense and participle, and two beginnings of a sentence: one ends in its Agent, one in its Theme."""

    verb: str
    participle: str
    agent_cue: str
    theme_cue: str
    item: str | None = None
    extra: Mapping[str, Any] = field(default=FrozenDict())
    origin: tuple[str, int] = field(default=("", 0), compare=False, repr=False)

    @property
    def content(self) -> tuple[str, ...]:
        """The texts that make it the evidence that it is."""
        return self.verb, self.participle, self.agent_cue, self.theme_cue

    @property
    def sentence(self) -> str:
        return " | ".join(self.content)

    @property
    def role(self) -> str:
        return ""

    @property
    def known_by(self) -> tuple[str, ...]:
        """Its verb with each cue, which is a prompt under any names. Unless a column named its item, its verb too."""
        texts = [f"{form} | {cue}" for form in (self.verb, self.participle) for cue in (self.agent_cue, self.theme_cue)]
        if self.item == self.verb.casefold():
            texts.append(f"{self.verb} |")
        return tuple(texts)

    @property
    def name_pool(self) -> tuple[str, ...]:
        """The names of its split, or all if it is in none."""
        split = next((str(value).casefold() for key, value in self.extra.items() if column_key(key) == "split"), "")
        return tuple(NAMES.get(SPLIT_NAMES.get(split, ""), " ".join(NAMES.values())).split())

    def mentions(self, name: str) -> bool:
        """Whether its own words have this name, which then cannot be a participant's too."""
        return any(find_phrase(text, name) for text in self.content)


@dataclass(frozen=True, kw_only=True, repr=False)
class Events(Prompts):
    """Stimuli whose rows are events. Their prompts depend on which names a model's tokenizer treats alike."""


def _fault_events(event: Event) -> str | None:
    """Why an event's words do not fit the constructions, or None."""
    cues = event.agent_cue, event.theme_cue
    forms = event.verb, event.participle
    if event.agent_cue.casefold() == event.theme_cue.casefold():
        return "its two cues are the same"
    if any(cue[-1] in ".!…_" or MASK.search(cue) for cue in cues):
        return "a cue does not stop just before the name"
    if any(map(has_placeholder, cues)):
        return "a cue has a placeholder such as X or [NAME], and must stop just before the name"
    if any(map(has_placeholder, forms)):
        return "its verb or participle has a placeholder such as X, and must stand alone"
    if any(map(_AUXILIARY.match, forms)) or event.participle.casefold().endswith(" by"):
        return "its verb or participle has an auxiliary or 'by', which the constructions add themselves"
    return None


def read_events(table: StimulusTable) -> Iterator[Event | Skip | Note]:
    """Every event of a table. Those with one verb are one item, unless a column says otherwise."""
    yield from map(Note, table.notes)
    copied = []
    for found in cells_by_row(table, EVENTS_COLUMNS):
        if isinstance(found, Skip):
            yield found
            continue
        cells = found[1] | {name: found[1][name].strip() for name in EVENTS_COLUMNS}
        event = Event(**cells | {"item": cells["item"] or cells["verb"].casefold()})
        if fault := _fault_events(event):
            yield Skip(fault, *event.origin)
        else:
            words = f" {event.agent_cue} {event.theme_cue} ".casefold()
            copied += [event.origin[1]] * any(f" {form.casefold()} " in words for form in event.content[:2])
            yield event
    if copied:
        yield Note(
            f"{table.name}: in {len(copied)} events, first on line {copied[0]}, a cue repeats the verb, "
            "so a model can copy the answer."
        )


def _tell(event: Event, frame: str, verb: str, names: Sequence[str], cue: str) -> tuple[str, dict[str, Span]]:
    """The text, and the characters of its named parts."""
    opening, *slots = frame.split("|")
    filled = {"first name": names[0], "second name": names[1], "cue": cue}
    filled["verb"] = verb.format(verb=event.verb, participle=event.participle)
    slots = ["opening", *slots, ".", "cue"]
    text, spans = join_parts((filled | {"opening": opening}).get(slot, slot) for slot in slots)
    return text, {slot: span for slot, span in zip(slots, spans, strict=True) if slot in (*filled, "opening")}


def cross(event: Event, names: Sequence[str], ending: str = "") -> Iterator[Prompt]:
    """An event's prompts: each construction in both voices, with the first two names in both orders, and both cues.

    Args:
        names: Two for the participants, and one that is not mentioned.
        ending: What follows the cue, such as an encoder's mask and a full stop.
    """
    cues = {"Agent": event.agent_cue, "Theme": event.theme_cue}
    for construction, passive, swapped, role in product(CONSTRUCTIONS, (False, True), (False, True), cues):
        frame, active, agent_in_active = CONSTRUCTIONS[construction]
        told, verbs = (
            (names[1], names[0]) if swapped else names[:2],
            (_PASSIVE, active) if passive else (active, _PASSIVE),
        )
        (text, parts), (twin, _) = (_tell(event, frame, verb, told, cues[role] + ending) for verb in verbs)
        agent_first = (agent_in_active == "first") != passive
        answer, foil = told if agent_first == (role == "Agent") else told[::-1]
        columns = {
            "verb": event.verb,
            "construction": construction,
            "voice": "passive" if passive else "active",
            "function": ELSEWHERE if passive else SUBJECT,
            "order": "first" if agent_first else "second",
            "cue": role,
            "names": "swapped" if swapped else "as drawn",
        }
        yield Prompt(
            prompt=text,
            answer=answer,
            foil=foil,
            corrupted=twin,
            item=event.item,
            parts=parts,
            absent=names[2],
            event=event.known_by,
            extra=with_user_columns(columns, event.extra),
            origin=event.origin,
        )
