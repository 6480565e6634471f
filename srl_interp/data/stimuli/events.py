"""Events with two roles, and the counterbalanced prompts that ask a model who had which.

An event has a *cue* for each role: the beginning of a sentence that ends in whoever had that role. A *construction*
tells the event in two *frames*, which have the names in the same order and the roles swapped. So each telling is the
other's counterfactual. The frames are the user's own, or the active and the passive of four English constructions.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from srl_interp.data.corpus import SPLIT_NAMES, Note, Skip, Span, with_user_columns
from srl_interp.data.crossing import ELSEWHERE, SUBJECT
from srl_interp.data.stimuli.columns import StimulusTable, label
from srl_interp.data.stimuli.prompts import Prompt, Prompts, TextRow, read_rows, same_role
from srl_interp.data.stimuli.text import BLANK, BLANKS, MASK, has_placeholder, indentation, join_parts
from srl_interp.data.tables import column_key
from srl_interp.data.words import find_phrase
from srl_interp.errors import DataError, OptionError, suggest
from srl_interp.support.values import FrozenDict, digest

FramePairs = Mapping[str, tuple[str, str]]
"""A construction's name → its two frames."""
Roles = tuple[str, str]

NAMES = {
    "train": "Anna Tom Mary John Sarah David Laura Peter Emma James Julia Paul Lisa Mark Kate Eric Amy Adam Jane Ben",
    "dev": "Alice Michael Susan Robert Helen Daniel Rachel George Emily Jack Karen Simon Linda Henry Lucy Sam Joe",
    "test": "Maria Richard Claire Andrew Hannah Kevin Diana Martin Ruth Brian Steve Alex Jim Ellen Tim Jessica Dan",
}
_ENGLISH_FRAMES = {
    "simple": ("That day, {A} had just {participle} {B}.", "That day, {B} was {participle} by {A}."),
    "subject cleft": ("It was {A} who once again {verb} {B}.", "It was {B} who was {participle} by {A}."),
    "object cleft": (
        "It was {B} whom {A, subject} had just {participle}.",
        "It was {A} whom {B, subject} was {participle} by.",
    ),
    "relative": (
        "The person who had just {participle} {B} was {A, subject}.",
        "The person who was {participle} by {A} was {B, subject}.",
    ),
}
"""The active and the passive, in as many words. A is the active verb's subject, and B its object."""
_VERB_COLUMNS = ("verb", "participle")
_EXAMPLE_PAIR = ("{Agent} had {participle} it to {Recipient}.", "{Recipient} was {participle} it by {Agent}.")

_SLOT = re.compile(r"\{([^{}]*)\}")
_SUBJECT_MARK = re.compile(r"\s*[,:]\s*subject\s*$", re.IGNORECASE)
_FRAME_UNIT = re.compile(r"\{[^{}]*\}|\w+|\W")
_CUE_HEADER = re.compile(r"(?!user_)(.+?)(?:[\s_.-]+(?i:cue)|(?<=[a-z])Cue)|((?i:agent|theme))(?i:cue)")
_AUXILIARY = re.compile(r"(?:is|are|was|were|be|been|being|has|have|had) |(?:got|gets?) \w+(?:ed|en)\b", re.IGNORECASE)


# The options frames= and names=


def check_frames(frames: Any) -> FramePairs:
    """`frames=` with a name for each pair. It may be given as one pair, as a list of pairs, or as name → pair."""
    if _is_pair(frames):
        frames = [frames]
    if isinstance(frames, list | tuple):
        frames = {f"pair {number}": pair for number, pair in enumerate(frames, 1)}
    if not isinstance(frames, Mapping) or not frames or not all(map(_is_pair, frames.values())):
        raise OptionError(
            f"frames= holds pairs of sentences in which the roles swap, as in frames=[{_EXAMPLE_PAIR}]. "
            "A dict gives each pair a name."
        )
    if any(str(name).strip() in ("", "all") for name in frames):
        raise OptionError("A pair of frames cannot be called 'all' or nothing, since results have a row 'all'.")

    pairs = {str(name): (first.strip(BLANKS), second.strip(BLANKS)) for name, (first, second) in frames.items()}
    if len(set(map(frozenset, pairs.values()))) < len(pairs):
        raise OptionError("frames= has the same pair twice. Remove one.")
    return pairs


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(isinstance(text, str) for text in value)


def check_names(names: Any) -> tuple[str, ...]:
    """`names=` without blanks around each."""
    is_list = hasattr(names, "__len__") and not isinstance(names, str | bytes | Mapping)
    if not is_list or len(names) < 2 or not all(isinstance(name, str) and name.strip() for name in names):
        raise OptionError(f"names= is a list of two or more names, as in ['Anna', 'Tom', 'Mary']; not {names!r:.60}.")

    stripped = [name.strip() for name in names]
    for name in stripped:
        if stripped.count(name) > 1:
            raise OptionError(f"names= has {name!r} twice. Remove one.")
        if BLANK.search(name) or MASK.search(name):
            raise OptionError(f"names= has {name!r}, which would be read as the answer's place. Use plain names.")
    return tuple(sorted(stripped))  # so that their order changes nothing


# Frames


class _Piece(NamedTuple):
    """Some text of a frame, and the part of the prompt that it is. Other words have no part."""

    part: str | None
    text: str


@dataclass(frozen=True, kw_only=True)
class Frame:
    """A sentence with a place for each of two names, and with slots for an event's own words.

    Attributes:
        stretches: Its text before, between and after the names.
        named_first: The role whose name comes first, as 0 or 1 for the first or the second of the two roles.
        subject: In the same way, the role that is its subject.
    """

    stretches: tuple[str, ...]
    named_first: int
    subject: int

    @property
    def slots(self) -> list[str]:
        """The columns whose words it needs."""
        return [slot for stretch in self.stretches for slot in _SLOT.findall(stretch)]

    @property
    def verb_stretch(self) -> int | None:
        """The number of the stretch that has the verb. Without a slot of that name, it is the first with any slot."""
        slots = [_SLOT.findall(stretch) for stretch in self.stretches]
        with_verb = [number for number, own in enumerate(slots) if set(own) & set(_VERB_COLUMNS)]
        with_any = [number for number, own in enumerate(slots) if own]
        return next(iter(with_verb + with_any), None)

    def pieces(self, other: "Frame") -> list[_Piece]:
        """Its text in named parts. The "verb" reaches as far as the `other` frame of its pair differs from it."""
        pieces = [_Piece("opening", "")] if self.verb_stretch == 0 else []
        for number, (own, others) in enumerate(zip(self.stretches, other.stretches, strict=True)):
            if number == self.verb_stretch:
                lead, verb, trail = _cut_out_verb(own, others)
                pieces += [_Piece("opening" if number == 0 else None, lead), _Piece("verb", verb), _Piece(None, trail)]
            elif number == 0:
                pieces.append(_Piece("opening", own))
            else:
                pieces.append(_Piece(None if own == others else ("between", "after")[number - 1], own))
            if number < 2:
                pieces.append(_Piece(("first name", "second name")[number], ""))
        return pieces


def _cut_out_verb(stretch: str, other: str) -> tuple[str, str, str]:
    """The words with which a stretch begins as the other does, its verb, and the words with which both end."""

    def count_shared(own: Sequence[str], others: Sequence[str]) -> int:
        count = 0
        while count < min(len(own), len(others)) and own[count] == others[count] and not _SLOT.match(own[count]):
            count += 1
        return count

    units, other_units = _FRAME_UNIT.findall(stretch), _FRAME_UNIT.findall(other)
    start = count_shared(units, other_units)
    end = len(units) - count_shared(units[::-1], other_units[::-1])
    return "".join(units[:start]), "".join(units[start:end]), "".join(units[end:])


def _parse_frame(text: str, roles: Roles) -> Frame:
    """A frame as it was written. Its subject is the role that is marked as such, or else the one that comes first."""
    plain = _SLOT.sub(" ", text)
    if "{" in plain or "}" in plain:
        raise OptionError(f"The frame {text!r} has a curly bracket without its partner. Write each slot as {{name}}.")
    if BLANK.search(plain) or MASK.search(plain):
        raise OptionError(f"The frame {text!r} has a blank or a mask. The answer follows the cue, so take it out.")

    stretches, named, marked = [""], [], []
    for number, piece in enumerate(_SLOT.split(text)):
        name = _SUBJECT_MARK.sub("", piece).strip()
        if number % 2 == 0:
            stretches[-1] += piece
        elif same_role(name, roles[0]) or same_role(name, roles[1]):
            named.append(0 if same_role(name, roles[0]) else 1)
            stretches.append("")
            if _SUBJECT_MARK.search(piece):
                marked.append(named[-1])
        else:
            slot = column_key(piece) if column_key(piece) in _VERB_COLUMNS else piece.strip()
            stretches[-1] += f"{{{slot}}}"

    if sorted(named) != [0, 1]:
        raise OptionError(
            f"The frame {text!r} must have {{{roles[0]}}} and {{{roles[1]}}} once each. Those are the roles that the "
            "events have cues for."
        )
    if len(marked) > 1:
        raise OptionError(f"The frame {text!r} marks both roles as its subject. Mark one.")
    return Frame(stretches=tuple(stretches), named_first=named[0], subject=(marked or named)[0])


class Construction(NamedTuple):
    """Two frames in which the roles swap. `has_voices` says that they are the active and then the passive."""

    name: str
    frames: tuple[Frame, Frame]
    has_voices: bool = False


def _parse_constructions(pairs: FramePairs, roles: Roles) -> tuple[Construction, ...]:
    constructions = []
    for name, texts in pairs.items():
        first, second = (_parse_frame(text, roles) for text in texts)
        if first.named_first == second.named_first:
            raise OptionError(
                f"The frames {texts[0]!r} and {texts[1]!r} both name the {roles[first.named_first]} first. In a pair "
                f"the roles swap, as in {_EXAMPLE_PAIR}."
            )
        if first.stretches == second.stretches:
            raise OptionError(
                f"The frames {texts[0]!r} and {texts[1]!r} have the same words, so one sentence would have both "
                "answers. Let something tell the roles apart, such as the voice, a case marker or another verb."
            )
        if first.subject == second.subject:
            raise OptionError(
                f"The frames {texts[0]!r} and {texts[1]!r} both have the {roles[first.subject]} as their subject. If "
                "only the order of the words changes, mark no subject: the position score is then about that order."
            )
        constructions.append(Construction(name, (first, second)))
    return tuple(constructions)


def _english_constructions(subject: int) -> tuple[Construction, ...]:
    """Our own constructions, for a verb whose subject in the active is the first role (0) or the second (1)."""
    constructions = _parse_constructions(_ENGLISH_FRAMES, ("B", "A") if subject else ("A", "B"))
    return tuple(construction._replace(has_voices=True) for construction in constructions)


_ENGLISH = _english_constructions(0), _english_constructions(1)


# Events


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happens between two people, and for each of their roles a cue that ends in whoever had it.

    Attributes:
        verb: The word by which it is known.
        words: Slot → the text that fills it in the frames.
        cues: In the order of `roles`.
        constructions: The ways in which it is told. Targets are selected on the first.
        names: The names that the user gave, if any.
    """

    verb: str
    words: Mapping[str, str]
    roles: Roles
    cues: tuple[str, str]
    constructions: tuple[Construction, ...]
    names: tuple[str, ...] = ()
    item: str | None = None
    extra: Mapping[str, Any] = field(default=FrozenDict())
    origin: tuple[str, int] = field(default=("", 0), compare=False, repr=False)

    @property
    def content(self) -> tuple[str, ...]:
        """The texts that make it the evidence that it is, whatever its roles are called. The subject's cue is first."""
        subject = self.constructions[0].frames[0].subject
        return *self.words.values(), self.cues[subject], self.cues[1 - subject]

    @property
    def sentence(self) -> str:
        """The text by which it is sampled and shown."""
        return " | ".join(self.content)

    @property
    def role(self) -> str:
        """Empty, since samples of these are not drawn by role."""
        return ""

    @property
    def verb_forms(self) -> list[str]:
        """The forms of its verb that its frames use."""
        return [self.words[slot] for slot in _VERB_COLUMNS if slot in self.words] or [self.verb]

    @property
    def known_by(self) -> tuple[str, ...]:
        """Its verb with each cue, which is a prompt under any names. Unless a column named its item, its verb too."""
        texts = [f"{form} | {cue}" for form in self.verb_forms for cue in self.cues]
        if self.item == self.verb.casefold():
            texts.append(f"{self.verb} |")
        return tuple(texts)

    @property
    def name_pool(self) -> tuple[str, ...]:
        """The user's names. Without any, it is ours for its split, or all of ours if it is in none."""
        if self.names:
            return self.names
        given = next((value for name, value in self.extra.items() if column_key(name) == "split"), "")
        split = SPLIT_NAMES.get(str(given).casefold())
        names = NAMES[split] if split else " ".join(NAMES.values())
        return tuple(names.split())

    def mentions(self, name: str) -> bool:
        """Whether its own words or its frames have this name, which then cannot be a participant's too."""
        frames = [frame for construction in self.constructions for frame in construction.frames]
        stretches = {_SLOT.sub(" ", stretch) for frame in frames for stretch in frame.stretches}
        return any(find_phrase(text, name) for text in (*self.content, *stretches))


@dataclass(frozen=True, kw_only=True, repr=False)
class Events(Prompts):
    """Stimuli whose rows are events. Their prompts depend on which names a model's tokenizer treats alike."""

    @property
    def roles(self) -> Roles:
        roles: Roles = self.rows[0].roles
        return roles

    @property
    def constructions(self) -> tuple[str, ...]:
        """The names of the constructions. Targets are selected on the first."""
        return tuple(construction.name for construction in self.rows[0].constructions)

    @property
    def prompts_per_event(self) -> int:
        """Each construction comes in two frames, with two orders of the names and two cues."""
        return 8 * len(self.constructions)

    @cached_property
    def hash(self) -> str:
        rows = sorted(digest(row.content, row.item) for row in self.rows)
        event = self.rows[0]
        frames = [frame for one in event.constructions if not one.has_voices for frame in one.frames]
        own_wording = [*((frame.stretches, frame.named_first) for frame in frames), *event.names]
        return digest(*rows, *own_wording)[:16]

    def find_role(self, name: str | None) -> str:
        if name is None:
            return self.roles[0]
        for role in self.roles:
            if same_role(str(name), role):
                return role
        first, second = self.roles
        raise OptionError(
            f"The events of {self.name} ask for the {first} and the {second}, not for {name}. Pass role={first!r}."
        )

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "roles": self.roles}

    def __repr__(self) -> str:
        return f"Events({self.name!r}, roles={self.roles}, rows={len(self.rows)}, skipped={len(self.skips)})"


# Reading events


def role_of_cue(header: object) -> str | None:
    """The role in a header such as "experiencer_cue", or None if it is not that of a cue."""
    match = _CUE_HEADER.fullmatch(str(header).strip())
    if match is None:
        return None
    role = (match[1] or match[2]).replace("_", " ")
    return role.capitalize() if role.isupper() else role[0].upper() + role[1:]


def cue_columns(table: StimulusTable) -> dict[str, str]:
    """Role → the header of its cues. Of more than two, those count that were mapped, or else Agent and Theme."""
    cues = {role: header for header in table.by_key.values() if (role := role_of_cue(header))}
    mapped = {role: header for role, header in cues.items() if header in table.layout.columns}
    usual = {role: header for role, header in cues.items() if role in ("Agent", "Theme")}
    return next((some for some in (mapped, usual) if len(some) == 2), cues)


def _require_two_cues(table: StimulusTable, cues: Mapping[str, str]) -> None:
    if len(cues) > 2:
        first, second, *others = cues.values()
        mapping = {**table.layout.columns, **dict.fromkeys(others)}
        raise DataError(
            f"{table.name} has cues for {len(cues)} roles, in the columns {', '.join(cues.values())}. Events set two "
            f"roles against each other. For {first} against {second}, pass columns={mapping}."
        )
    if len(cues) < 2:
        lacking = [f"{role.lower()}_cue" for role in ("Agent", "Theme") if role not in cues][: 2 - len(cues)]
        needs = "a cue for each of two roles, such as agent_cue and theme_cue, or experiencer_cue and stimulus_cue"
        raise table.missing_columns_error(lacking, needs)
    first, second = cues
    if same_role(first, second):
        raise DataError(f"The cues of {table.name} are for {first} and {second}, which is one role. Rename one.")


def _subject_header(table: StimulusTable, roles: Sequence[str]) -> str | None:
    """The column `subject`, if it names roles."""
    header = table.by_key.get("subject")
    if header and any(same_role(label(row.get(header)), role) for row in table.rows for role in roles):
        return header
    return None


def _order_roles(cues: Mapping[str, str], frames: FramePairs | None) -> Roles:
    """The two roles. The first is the subject of the user's first frame; else the Agent; else that of the first cue."""
    first, second = cues
    if frames:
        first_text, _ = next(iter(frames.values()))
        is_reversed = _parse_frame(first_text, (first, second)).subject == 1
    else:
        is_reversed = same_role(second, "Agent")
    return (second, first) if is_reversed else (first, second)


def _slot_columns(table: StimulusTable, constructions: Sequence[Construction]) -> list[str]:
    """The slots of some frames, with the verb's forms first. Each of them is then a field of the table."""
    slots = {slot for construction in constructions for frame in construction.frames for slot in frame.slots}
    for slot in sorted(slots - set(_VERB_COLUMNS)):
        if column_key(slot) not in table.by_key:
            raise OptionError(
                f"A frame has the slot {{{slot}}}, which is neither of the two roles nor a column of {table.name}. "
                f"{suggest(slot, table.headers)}"
            )
        table.found[slot] = table.by_key[column_key(slot)]
    return [slot for slot in _VERB_COLUMNS if slot in slots] + sorted(slots - set(_VERB_COLUMNS))


def read_events(
    table: StimulusTable, frames: FramePairs | None = None, names: Sequence[str] = ()
) -> Iterator[Event | Skip | Note]:
    """Every event of a table. Those with one verb are one item, unless a column says otherwise."""
    yield from map(Note, table.notes)

    cues = cue_columns(table)
    _require_two_cues(table, cues)
    roles = _order_roles(cues, frames)
    cue_fields = [f"{role.lower()}_cue" for role in roles]
    table.found |= {name: cues[role] for name, role in zip(cue_fields, roles, strict=True)}

    subject_header = _subject_header(table, roles)
    constructions = _parse_constructions(frames, roles) if frames else _ENGLISH[0]
    if frames and subject_header:
        _refuse_mixed_subjects(table, subject_header, roles)
    if not frames and not subject_header and not same_role(roles[0], "Agent"):
        if "subject" in table.by_key:
            raise DataError(
                f"The column subject of {table.name} says which role is the subject of each active verb. Write "
                f"{roles[0]} or {roles[1]} in it. If it means something else, rename it."
            )
        yield Note(
            f"{table.name}: the {roles[0]}, whose cue comes first, is taken for the subject of every active verb. "
            f"A column subject, with {roles[0]} or {roles[1]} in each row, would say so for each verb."
        )

    slots = _slot_columns(table, constructions)
    own_words = [slot for slot in slots if slot not in _VERB_COLUMNS]
    lines_with_copies = []
    for row in read_rows(table, [*slots, *cue_fields], optional=["verb"], kept=own_words):
        if isinstance(row, Skip):
            yield row
            continue
        event = _make_event(row, slots, cue_fields, roles, constructions, names)
        if subject_header and not frames:
            with_subject = _with_subject(event, subject_header)
            if with_subject is None:
                yield Skip(f"its subject is neither {roles[0]} nor {roles[1]}", *row.origin)
                continue
            event = with_subject

        if reason := _reason_to_skip(event):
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


def _refuse_mixed_subjects(table: StimulusTable, header: str, roles: Roles) -> None:
    """Raise `DataError` if the verbs differ in their subject, since a user's frame puts one role there for all."""
    subjects = [label(row.get(header)) for row in table.rows]
    if all(any(same_role(subject, role) for subject in subjects) for role in roles):
        raise DataError(
            f"The column {header!r} of {table.name} gives some verbs the {roles[0]} as their subject and others the "
            f"{roles[1]}, but a frame has the same subject for every event. Give each frame a column with the verb "
            "that fits it, and remove this column."
        )


def _make_event(
    row: TextRow,
    slots: Sequence[str],
    cue_fields: Sequence[str],
    roles: Roles,
    constructions: tuple[Construction, ...],
    names: Sequence[str],
) -> Event:
    words = {slot: row.texts[slot].strip() for slot in slots}
    first_cue, second_cue = (row.texts[name].strip() for name in cue_fields)
    verb = row.texts["verb"].strip() or words.get("participle") or ", ".join(words.values())
    return Event(
        verb=verb,
        words=FrozenDict(words),
        roles=roles,
        cues=(first_cue, second_cue),
        constructions=constructions,
        names=tuple(names),
        item=row.item or (verb or first_cue).casefold(),
        extra=row.extra,
        origin=row.origin,
    )


def _with_subject(event: Event, header: str) -> Event | None:
    """The event in our own constructions, with the role that a column names as its active verb's subject."""
    for role, constructions in zip(event.roles, _ENGLISH, strict=True):
        if same_role(label(event.extra.get(header)), role):
            return replace(event, constructions=constructions, extra=FrozenDict({**event.extra, header: role}))
    return None


def _reason_to_skip(event: Event) -> str | None:
    """Why an event's words do not fit its constructions, or None."""
    if event.cues[0].casefold() == event.cues[1].casefold():
        return "its two cues are the same"
    if any(cue[-1] in ".!…_。！" or MASK.search(cue) for cue in event.cues):
        return "a cue does not stop just before the name"
    if any(map(has_placeholder, event.cues)):
        return "a cue has a placeholder such as X or [NAME], and must stop just before the name"
    if any(map(has_placeholder, event.words.values())):
        return "its verb or another of its words has a placeholder such as X, and must stand alone"

    if event.constructions[0].has_voices:
        if any(map(_AUXILIARY.match, event.verb_forms)) or event.words["participle"].casefold().endswith(" by"):
            return "its verb or participle has an auxiliary or 'by', which the constructions add themselves"
        return None
    for construction in event.constructions:
        first, second = ([_fill(event, text) for text in frame.stretches] for frame in construction.frames)
        if first == second:
            return "its words make the two frames of a pair the same sentence"
    return None


def _cue_repeats_verb(event: Event) -> bool:
    cues = f" {' '.join(event.cues)} ".casefold()
    return any(f" {form.casefold()} " in cues for form in event.verb_forms if form)


# From an event to its prompts


def _fill(event: Event, text: str) -> str:
    """Some text of a frame, with the event's words in its slots."""
    return _SLOT.sub(lambda slot: event.words[slot[1]], text)


def _tell(event: Event, pieces: Sequence[_Piece], names: Sequence[str], cue: str) -> tuple[str, dict[str, Span]]:
    """An event's sentence followed by a cue, and the characters of its named parts."""
    name_in = {"first name": names[0], "second name": names[1]}
    sentence = ""
    parts = {}
    for part, written in pieces:
        text = name_in.get(part or "") or _fill(event, written)
        if part:
            start = len(sentence) + indentation(text)
            parts[part] = start, start + len(text.strip())
        sentence += text

    prompt, (_, parts["cue"]) = join_parts([sentence, cue])
    return prompt, parts


def _pivot(event: Event) -> str:
    """The first part, from the second name on, at which a reader from the left can know who has which role."""
    frame, other = event.constructions[0].frames
    if frame.stretches[:2] != other.stretches[:2]:
        return "second name"
    return "verb" if frame.verb_stretch == 2 else "after"


def cross(event: Event, names: Sequence[str], ending: str = "") -> Iterator[Prompt]:
    """An event's prompts: each construction in both frames, with the first two names in both orders, and both cues.

    The columns `function` and `order` are those of the first of the two roles.

    Args:
        names: Two for the participants, and perhaps a third that is not mentioned.
        ending: What follows the cue, such as an encoder's mask and a full stop.
    """
    for construction, number in product(event.constructions, (0, 1)):
        frame, other = construction.frames[number], construction.frames[1 - number]
        pieces, other_pieces = frame.pieces(other), other.pieces(frame)
        if construction.has_voices:
            telling = {"voice": ("active", "passive")[number]}
        else:
            telling = {"frame": ("first frame", "second frame")[number]}

        for swapped, asked in product((False, True), (0, 1)):
            in_order = (names[1], names[0]) if swapped else (names[0], names[1])
            cue = event.cues[asked] + ending
            text, parts = _tell(event, pieces, in_order, cue)
            counterfactual, _ = _tell(event, other_pieces, in_order, cue)
            answer, foil = in_order if asked == frame.named_first else in_order[::-1]

            columns = {
                "verb": event.verb,
                "construction": construction.name,
                **telling,
                "function": SUBJECT if frame.subject == 0 else ELSEWHERE,
                "order": "first" if frame.named_first == 0 else "second",
                "cue": event.roles[asked],
                "names": "swapped" if swapped else "as drawn",
            }
            yield Prompt(
                prompt=text,
                answer=answer,
                foil=foil,
                corrupted=counterfactual,
                item=event.item,
                roles=event.roles,
                parts=parts,
                pivot=_pivot(event),
                absent=names[2] if len(names) > 2 else None,
                event=event.known_by,
                extra=with_user_columns(columns, event.extra),
                origin=event.origin,
            )
