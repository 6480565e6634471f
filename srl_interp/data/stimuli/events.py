"""Events, and the prompts that ask for their consequences with names, order and voice counterbalanced.

Each construction is told in the active and in the passive, with as many words and the names in the same places. So the
two tellings have opposite roles, and each is the other's twin.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from srl_interp.data.examples import SPLIT_NAMES, Note, Skip, Span, with_user_columns
from srl_interp.data.files.tables import column_key
from srl_interp.data.questions.crossing import ELSEWHERE, SUBJECT
from srl_interp.data.spans import find_phrase
from srl_interp.support.frozen import FrozenDict

from .blanks import MASK, has_placeholder
from .columns import StimulusTable
from .prompts import Prompt, Prompts, cells_by_row
from .text import join_parts

COLUMNS = ("verb", "participle", "agent_cue", "theme_cue")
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


def _fault(event: Event) -> str | None:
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


def read(table: StimulusTable) -> Iterator[Event | Skip | Note]:
    """Every event of a table. Those with one verb are one item, unless a column says otherwise."""
    yield from map(Note, table.notes)
    copied = []
    for found in cells_by_row(table, COLUMNS):
        if isinstance(found, Skip):
            yield found
            continue
        cells = found[1] | {name: found[1][name].strip() for name in COLUMNS}
        event = Event(**cells | {"item": cells["item"] or cells["verb"].casefold()})
        if fault := _fault(event):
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
