"""Stimuli that ask a model to choose: prompts with a right answer and a wrong one, and events to make prompts from.

An event's prompts ask for its consequences, with names, order and voice counterbalanced. Each construction is told in
the active and in the passive, with as many words and the names in the same places. So the two tellings have opposite
roles, and each is the other's counterfactual.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from srl_interp.data.corpus import SPLIT_NAMES, Note, Skip, Span, canonical_role, with_user_columns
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
from srl_interp.errors import DataError, OptionError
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


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """A text, and two ways to go on with it.

    Attributes:
        corrupted: The prompt's counterfactual, in which the answer is no longer the right one.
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
class _Row:
    """A row that has all the needed texts. `texts` has them by field, and "" for an optional one that is empty."""

    number: int
    texts: Mapping[str, str]
    item: str | None
    extra: Mapping[str, Any]
    origin: tuple[str, int]


def _read_rows(table: StimulusTable, needed: Sequence[str], optional: Sequence[str] = ()) -> Iterator[_Row | Skip]:
    """Each row of a table of prompts or events, or why it is skipped."""
    lacking = [name for name in needed if name not in table.found]
    if lacking:
        raise table.layout.missing_columns_error(
            table.name, lacking=lacking, needs=", ".join(needed), has=table.headers
        )
    for name in ("context", "prefix", "suffix"):
        if table.has_text(name):
            raise DataError(
                f"The column {table.found[name]!r} of {table.name} may hold words for the model to read. If so, put "
                f"them in the column {needed[0]}. If not, pass columns={{{name!r}: None}}."
            )

    columns = {name: table.texts(name, are_words=name in _ANSWER_COLUMNS) for name in (*needed, *optional)}
    used = table.headers_of("item", *columns)
    header_keys = set(map(column_key, table.headers))
    for number, item in enumerate(table.items):
        origin = table.origin(number)
        texts = {name: column[number].strip(BLANKS) for name, column in columns.items()}
        empty = [name for name in needed if not texts[name].strip()]
        if empty:
            yield Skip(f"its {empty[0]} is empty", *origin)
        elif all(column_key(texts[name]) in header_keys.union(SPELLINGS[name]) for name in needed):
            yield Skip("header repeated", *origin)
        else:
            yield _Row(number, texts, item, table.extra(number, used), origin)


def read_prompts(table: StimulusTable) -> Iterator[Prompt | Skip | Note]:
    """Every prompt of a table."""
    yield from map(Note, table.notes)
    _refuse_token_ids(table)
    _respell_orders(table)
    written = {name: table.texts(name, are_words=True) for name in PROMPT_COLUMNS}

    prompts = []
    for row in _read_rows(table, PROMPT_COLUMNS, optional=["corrupted"]):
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


def _make_prompt(row: _Row, written: Mapping[str, str]) -> Prompt:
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


# Events

EVENT_COLUMNS = ("verb", "participle", "agent_cue", "theme_cue")


class Construction(NamedTuple):
    """A way to tell an event.

    Attributes:
        parts: Its opening words, and then its slots and other words.
        active: Its verb in the active, which has as many words as the passive.
        agent_is_first: Whether the first name is then the Agent.
    """

    parts: tuple[str, ...]
    active: str
    agent_is_first: bool


CONSTRUCTIONS = {
    "simple": Construction(("That day,", "first name", "verb", "second name"), "had just {participle}", True),
    "subject cleft": Construction(("It was", "first name", "who", "verb", "second name"), "once again {verb}", True),
    "object cleft": Construction(
        ("It was", "first name", "whom", "second name", "verb"), "had just {participle}", False
    ),
    "relative": Construction(
        ("The person who", "verb", "first name", "was", "second name"), "had just {participle}", False
    ),
}
"""Targets are selected on the first."""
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
        """The text by which it is sampled and shown."""
        return " | ".join(self.content)

    @property
    def role(self) -> str:
        """Empty, since samples of these are not drawn by role."""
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
        given = next((value for name, value in self.extra.items() if column_key(name) == "split"), "")
        split = SPLIT_NAMES.get(str(given).casefold())
        names = NAMES[split] if split else " ".join(NAMES.values())
        return tuple(names.split())

    def mentions(self, name: str) -> bool:
        """Whether its own words have this name, which then cannot be a participant's too."""
        return any(find_phrase(text, name) for text in self.content)


@dataclass(frozen=True, kw_only=True, repr=False)
class Events(Prompts):
    """Stimuli whose rows are events. Their prompts depend on which names a model's tokenizer treats alike."""

    def find_role(self, name: str | None) -> str:
        role = "Agent" if name is None else canonical_role(str(name))
        if role not in ("Agent", "Theme"):
            raise OptionError(f"Events ask for the Agent and the Theme, not for {role}.")
        return role


def _reason_to_skip_event(event: Event) -> str | None:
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


def _cue_repeats_verb(event: Event) -> bool:
    cues = f" {event.agent_cue} {event.theme_cue} ".casefold()
    return any(f" {form.casefold()} " in cues for form in (event.verb, event.participle))


def read_events(table: StimulusTable) -> Iterator[Event | Skip | Note]:
    """Every event of a table. Those with one verb are one item, unless a column says otherwise."""
    yield from map(Note, table.notes)

    lines_with_copies = []
    for row in _read_rows(table, EVENT_COLUMNS):
        if isinstance(row, Skip):
            yield row
            continue
        verb = row.texts["verb"].strip()
        event = Event(
            verb=verb,
            participle=row.texts["participle"].strip(),
            agent_cue=row.texts["agent_cue"].strip(),
            theme_cue=row.texts["theme_cue"].strip(),
            item=row.item or verb.casefold(),
            extra=row.extra,
            origin=row.origin,
        )
        if reason := _reason_to_skip_event(event):
            yield Skip(reason, *event.origin)
            continue
        if _cue_repeats_verb(event):
            lines_with_copies.append(event.origin[1])
        yield event

    if lines_with_copies:
        yield Note(
            f"{table.name}: in {len(lines_with_copies)} events, first on line {lines_with_copies[0]}, a cue repeats "
            "the verb, so a model can copy the answer."
        )


def _tell(
    event: Event, construction: Construction, *, passive: bool, names: Sequence[str], cue: str
) -> tuple[str, dict[str, Span]]:
    """An event's sentence followed by a cue, and the characters of its named parts."""
    opening, *middle = construction.parts
    verb = _PASSIVE if passive else construction.active
    named = {
        "opening": opening,
        "first name": names[0],
        "second name": names[1],
        "verb": verb.format(verb=event.verb, participle=event.participle),
        "cue": cue,
    }
    parts = ["opening", *middle, ".", "cue"]
    text, spans = join_parts(named.get(part, part) for part in parts)
    return text, {part: span for part, span in zip(parts, spans, strict=True) if part in named}


def cross(event: Event, names: Sequence[str], ending: str = "") -> Iterator[Prompt]:
    """An event's prompts: each construction in both voices, with the first two names in both orders, and both cues.

    Args:
        names: Two for the participants, and one that is not mentioned.
        ending: What follows the cue, such as an encoder's mask and a full stop.
    """
    cues = {"Agent": event.agent_cue, "Theme": event.theme_cue}
    for name, passive, swapped, role in product(CONSTRUCTIONS, (False, True), (False, True), cues):
        construction = CONSTRUCTIONS[name]
        first, second = (names[1], names[0]) if swapped else (names[0], names[1])
        cue = cues[role] + ending
        text, parts = _tell(event, construction, passive=passive, names=(first, second), cue=cue)
        counterfactual, _ = _tell(event, construction, passive=not passive, names=(first, second), cue=cue)

        agent_is_first = construction.agent_is_first != passive  # the passive reverses the roles
        agent, theme = (first, second) if agent_is_first else (second, first)
        answer, foil = (agent, theme) if role == "Agent" else (theme, agent)

        columns = {
            "verb": event.verb,
            "construction": name,
            "voice": "passive" if passive else "active",
            "function": ELSEWHERE if passive else SUBJECT,
            "order": "first" if agent_is_first else "second",
            "cue": role,
            "names": "swapped" if swapped else "as drawn",
        }
        yield Prompt(
            prompt=text,
            answer=answer,
            foil=foil,
            corrupted=counterfactual,
            item=event.item,
            parts=parts,
            absent=names[2],
            event=event.known_by,
            extra=with_user_columns(columns, event.extra),
            origin=event.origin,
        )
