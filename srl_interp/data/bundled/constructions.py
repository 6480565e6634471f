"""The bundled `constructions` corpus, in which role, grammatical function and order of mention are crossed.

An *item* is one event, told in several constructions and always asked about in the same words, so that a question
gives no construction away. The two participants of an event are drawn from one kind of noun, so that meaning gives no
role away; the column `rival` names the role of the other one. A thing that is given or changed has none. Nouns, verbs
and adjuncts differ between splits.

The corpus depends on the order of the random draws: to move one is to change it.
"""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from srl_interp.data.bundled.minimal_pairs import (
    ADJECTIVES,
    ADJUNCTS,
    COMMA,
    LINKS,
    NOUNS,
    VERBS,
    Piece,
    VerbForms,
    verb_forms,
    words_of_split,
    write_sentence,
)
from srl_interp.data.corpus import Example, Span
from srl_interp.support.values import FrozenDict

NAME = "constructions"
ITEMS = {"train": 560, "dev": 70, "test": 70}
_REDRAWS = {"test": 1}
"""Raise the test split's number, to draw it afresh, whenever a choice has been made on it."""

NAMES = """
    Maria John Aisha Peter Elena David Sofia Omar Anna Thomas Priya Lucas Nora Samuel Mei Daniel Clara Ivan Laura Henry
    Fatima George Alice Victor Emma Hassan Julia Martin Grace Oliver
""".split()

GROUPS = """
    team crowd family company committee army council jury crew band class court agency club union board school bank
    government orchestra
""".split()

ANIMALS = "dog cat horse fox bear wolf lion goat monkey rabbit tiger donkey eagle elephant mouse".split()

# Things that move, and what any of them can do to any other.
MOVERS = """
    truck car bus train boat tractor van ship bicycle cart wagon taxi ball rock crate trolley barge rocket sledge tram
""".split()
COLLISIONS = """
    bump block pull crush scratch tow ram/rammed/rammed trail dent smash damage pass
    strike/struck/struck overtake/overtook/overtaken drag/dragged/dragged
""".split()

PLACES = """
    city village coast north island valley capital harbour mountains suburbs office theatre hospital factory college
""".split()

GIVING = """
    give/gave/given send/sent/sent show/showed/shown offer hand sell/sold/sold lend/lent/lent bring/brought/brought
    promise award assign mail grant throw/threw/thrown feed/fed/fed
""".split()
GIFTS = """
    book letter ticket key map gift photo medal parcel coin lamp report basket camera ring jacket painting box note
    prize
""".split()
THING_ADJECTIVES = ("old", "new", "big", "small", "heavy", "red")

# Verbs whose object can also be their subject, each with things that it is said of.
CHANGES = {
    "melt": "ice butter wax chocolate",
    "break/broke/broken": "window vase glass branch",
    "open": "door gate shop lid",
    "sink/sank/sunk": "raft yacht canoe",
    "burn": "toast paper wood",
    "freeze/froze/frozen": "water milk juice",
    "close": "hatch curtain museum",
    "roll": "barrel log stone",
    "bend/bent/bent": "pipe wire spoon",
    "shatter": "mirror bottle plate",
    "boil": "soup kettle sauce",
    "dry/dried/dried": "towel shirt paint",
    "crack": "egg wall tile",
    "spill": "coffee wine ink",
    "tear/tore/torn": "sail page cloth",
    "cool": "engine tea oven",
    "bounce": "balloon marble tyre",
    "dissolve": "sugar salt tablet",
    "spin/spun/spun": "wheel disc globe",
    "shrink/shrank/shrunk": "sweater scarf blanket",
}

# What a noun with a relative clause goes on to do, and what comes before one.
ENDINGS = [
    "left early",
    "was never seen again",
    "arrived late",
    "is still here",
    "had already gone",
    "appeared in the news",
    "soon disappeared",
    "came from abroad",
    "stayed behind",
    "returned the next day",
]
OPENINGS = ["This is", "Everyone remembered", "There was a story about", "We looked for", "Nobody knew"]
FRAMES = ["People said that", "It seems that", "According to the story,", "In the end,", "We heard that"]


# A slot is ROLE:function. "active", "passive" and "alone" are the verb with its auxiliaries, and "who" a relative
# pronoun. A relative clause stands between "open" and "close", of which one is empty.
_TRANSITIVE = {
    "active": ["Agent:subject active Theme:object"],
    "passive": ["Theme:subject passive by Agent:oblique"],
    "subject cleft": [
        "it was Agent:subject who active Theme:object",
        "it was Theme:subject who passive by Agent:oblique",
    ],
    "object cleft": [
        "it was Theme:object whom Agent:subject active",
        "it was Agent:oblique whom Theme:subject passive by",
    ],
    "subject relative": [
        "open Agent:subject who active Theme:object close",
        "open Theme:subject who passive by Agent:oblique close",
    ],
    "object relative": [
        "open Theme:object whom Agent:subject active close",
        "open Agent:oblique by_whom Theme:subject passive close",
    ],
    "second clause": ["Agent:subject active Theme:object", "Theme:subject passive by Agent:oblique"],
}
_DATIVE = {
    "double object": [
        "Agent:subject active Recipient:object Theme:object",
        "Recipient:subject passive Theme:object by Agent:oblique",
    ],
    "prepositional dative": [
        "Agent:subject active Theme:object to Recipient:oblique",
        "Theme:subject passive to Recipient:oblique by Agent:oblique",
    ],
}
_CHANGE = {
    "causative": ["Agent:subject active Theme:object", "Theme:subject passive by Agent:oblique"],
    "inchoative": ["Theme:subject alone"],
}


class _Tense(NamedTuple):
    """The auxiliaries of the active and of the passive, and which of the verb's forms the active takes."""

    active: str
    passive: str
    form: str


_SIMPLE_PAST = _Tense("", "was", "past")
_TENSES = (
    *[_SIMPLE_PAST] * 4,  # it is drawn four times as often as any other
    _Tense("had", "had been", "participle"),
    _Tense("has", "has been", "participle"),
    _Tense("will", "will be", "base"),
    _Tense("would", "would be", "base"),
    _Tense("", "got", "past"),
    _Tense("had just", "was just", "participle"),
    _Tense("did not", "was not", "base"),
    _Tense("then", "was then", "past"),
    _Tense("must have", "must have been", "participle"),
)
_PLURAL_VERBS = {"was": "were", "has": "have", "is": "are"}
_IRREGULAR_PLURAL = re.compile("(s|h|y|f|man|mouse|x)$")
"""How a noun ends whose plural may take more than an s."""


@dataclass(frozen=True)
class _Phrase:
    text: str
    is_plural: bool = False
    is_person: bool = True
    is_name: bool = False

    def agreeing(self, words: str) -> str:
        """The words with their verb in the number of this phrase."""
        if not self.is_plural:
            return words
        return " ".join(_PLURAL_VERBS.get(word, word) for word in words.split(" "))


@dataclass(frozen=True)
class _Event:
    verb: VerbForms
    tense: _Tense
    participants: Mapping[str, _Phrase]
    """Each by its role."""

    def with_roles_swapped(self, one: str, other: str) -> "_Event":
        swapped = {one: self.participants[other], other: self.participants[one]}
        return replace(self, participants={**self.participants, **swapped})

    def shares_words_with(self, other: "_Event") -> bool:
        return self.verb == other.verb or not set(self.participants.values()).isdisjoint(other.participants.values())


class _Telling(NamedTuple):
    """One sentence to write."""

    event: _Event
    construction: str
    template: str


def _role_slots(template: str) -> dict[str, str]:
    """Role → function, for a template's phrases in their order."""
    slots = [slot.partition(":") for slot in template.split()]
    return {role: function for role, _, function in slots if function}


def generate(seed: int = 0) -> Iterator[Example]:
    """Every question of the corpus, in its three splits."""
    for split, count in ITEMS.items():
        writer = _Writer(split, seed + _REDRAWS.get(split, 0))
        for number in range(count):
            yield from writer.write_item(number)


class _Drawer:
    """Draws events from the words of one split."""

    def __init__(self, split: str, draw: random.Random) -> None:
        self.split = split
        self.draw = draw

    def words(self, pool: Sequence[str], count: int) -> list[str]:
        return self.draw.sample(words_of_split(pool, self.split), count)

    def word(self, pool: Sequence[str]) -> str:
        return self.words(pool, 1)[0]

    def phrase(self, noun: str, *, is_person: bool) -> _Phrase:
        """The noun with a determiner, and perhaps in the plural, with adjectives or from a place."""
        draw = self.draw
        is_plural = draw.random() < 0.2 and not _IRREGULAR_PLURAL.search(noun)
        (adjective_count,) = draw.choices((0, 1, 2), weights=(6, 3, 0.7))
        adjectives = draw.sample(ADJECTIVES if is_person else THING_ADJECTIVES, adjective_count)
        text = " ".join([*adjectives, f"{noun}s" if is_plural else noun])

        if draw.random() >= 0.4:
            determiner = "the"
        elif is_plural:
            determiner = draw.choice(("some", "two", "several", ""))
        else:
            indefinite = "an" if text[0] in "aeiou" else "a"
            determiner = draw.choice((indefinite, "this", "our"))

        if draw.random() < 0.12:
            text += f" from the {self.word(PLACES)}"
        return _Phrase(f"{determiner} {text}".strip(), is_plural=is_plural, is_person=is_person)

    def participants(self, count: int) -> list[_Phrase]:
        """Phrases of one kind, so that any of them could have any of the roles."""
        (kind,) = self.draw.choices(("people", "names", "groups", "animals"), weights=(6, 2, 1, 1))
        if kind != "names":
            pool = {"people": NOUNS, "groups": GROUPS, "animals": ANIMALS}[kind]
            return [self.phrase(noun, is_person=kind == "people") for noun in self.words(pool, count)]

        names = self.words(NAMES, count)
        nouns = self.words(NOUNS, count)
        return [
            _Phrase(name, is_name=True) if self.draw.random() < 0.7 else self.phrase(noun, is_person=True)
            for name, noun in zip(names, nouns, strict=True)
        ]

    def transitive(self) -> _Event:
        if self.draw.random() < 0.15:
            agent, theme = (self.phrase(noun, is_person=False) for noun in self.words(MOVERS, 2))
            verb = self.word(COLLISIONS)
        else:
            agent, theme = self.participants(2)
            verb = self.word(VERBS)
        return self._in_some_tense(verb, {"Agent": agent, "Theme": theme})

    def dative(self) -> _Event:
        agent, recipient = self.participants(2)
        gift = self.phrase(self.word(GIFTS), is_person=False)
        verb = self.word(GIVING)
        return self._in_some_tense(verb, {"Agent": agent, "Theme": gift, "Recipient": recipient})

    def change(self) -> _Event:
        verb = self.word(list(CHANGES))
        noun = self.draw.choice(CHANGES[verb].split())
        thing = _Phrase(f"the {noun}", is_person=False)  # some of these nouns cannot be counted
        (agent,) = self.participants(1)
        return self._in_some_tense(verb, {"Agent": agent, "Theme": thing})

    def _in_some_tense(self, verb: str, participants: Mapping[str, _Phrase]) -> _Event:
        return _Event(verb_forms(verb), self.draw.choice(_TENSES), participants)


class _Writer:
    """Writes the items of one split."""

    def __init__(self, split: str, seed: int) -> None:
        self.split = split
        self.draw = random.Random(f"{NAME} {seed} {split}")
        self.drawer = _Drawer(split, self.draw)
        self.written: set[str] = set()

    def write_item(self, number: int) -> Iterator[Example]:
        """The questions of one item. Of every seven, five are transitive, one is a dative and one a change of state."""
        if number % 7 == 6:
            event = self.drawer.change()
            tellings = [_Telling(event, name, template) for name, template in _templates(_CHANGE)]
            rivals = {}
        elif number % 7 == 5:
            event = self.drawer.dative()
            tellings = self._tell_both_ways(event, "Recipient", _templates(_DATIVE))
            rivals = {"Agent": "Recipient", "Recipient": "Agent"}
        else:
            event = self.drawer.transitive()
            tellings = self._tell_both_ways(event, "Theme", _templates(_choose_transitive(number)))
            rivals = {"Agent": "Theme", "Theme": "Agent"}
        questions = self._write_questions(event)

        item = f"{NAME}-{self.split}-{number}"
        for index, telling in enumerate(tellings):
            sentence, spans = self._write_new_sentence(telling)
            functions = _role_slots(telling.template)
            for order, role in zip(("first", "second", "third"), functions, strict=False):
                yield Example(
                    sentence=sentence,
                    question=questions[role],
                    answers=(spans[role],),
                    role=role,
                    sentence_id=f"{item}-{index}",
                    predicate=sentence[slice(*spans["verb"])],
                    predicate_span=spans["verb"],
                    voice="passive" if "passive" in telling.template else "active",
                    item=item,
                    split=self.split,
                    extra=FrozenDict(
                        construction=telling.construction, function=functions[role], order=order, rival=rivals.get(role)
                    ),
                )

    def _tell_both_ways(self, event: _Event, rival: str, templates: Sequence[tuple[str, str]]) -> list[_Telling]:
        """Four tellings: two of the event as it was drawn, and two with its Agent and the rival swapped."""
        events = self.draw.sample([event, event.with_roles_swapped("Agent", rival)] * 2, 4)
        return [_Telling(told, name, template) for told, (name, template) in zip(events, templates, strict=True)]

    def _write_questions(self, event: _Event) -> dict[str, str]:
        """Each role's question. It is active or passive at random, whatever the sentences' voice."""
        base, past, participle = event.verb
        who, agent = ("Who", "someone") if event.participants["Agent"].is_person else ("What", "something")
        whom, theme = ("Who", "someone") if event.participants["Theme"].is_person else ("What", "something")
        wordings = {
            "Agent": (f"{who} {past} {theme}?", f"{who} was {theme} {participle} by?"),
            "Theme": (f"{whom} was {participle}?", f"{whom} did {agent} {base}?"),
            "Recipient": (f"Who did {agent} {base} {theme} to?", f"Who was {theme} {participle} to?"),
        }
        return {role: self.draw.choice(wordings[role]) for role in event.participants}

    def _write_new_sentence(self, telling: _Telling) -> tuple[str, dict[str, Span]]:
        """A sentence that this split does not have yet, with its named spans."""
        while True:
            sentence, spans = write_sentence(self._sentence_pieces(telling))
            if sentence not in self.written:
                self.written.add(sentence)
                return sentence, spans

    def _sentence_pieces(self, telling: _Telling) -> list[Piece]:
        """The clause among an adjunct, a frame or a second clause, so that no role keeps one place or distance."""
        pieces = self._clause_pieces(telling.event, telling.template)
        if self.draw.random() < 0.45:
            pieces = self._with_adjunct(pieces, telling.template)
        if telling.construction == "second clause":
            return self._with_second_clause(pieces, telling.event)
        if self.draw.random() < 0.12:
            return [Piece(self.draw.choice(FRAMES)), *pieces]
        return pieces

    def _with_adjunct(self, pieces: list[Piece], template: str) -> list[Piece]:
        phrases = self.draw.choice(list(ADJUNCTS.values()))
        adjunct = Piece(self.drawer.word(phrases))
        if self.draw.random() < 0.4:
            return [adjunct, COMMA, *pieces]

        places = [len(pieces)]
        if "passive by Agent" in template:
            places.append(pieces.index(Piece("by")))
        place = self.draw.choice(places)
        return [*pieces[:place], adjunct, *pieces[place:]]

    def _with_second_clause(self, pieces: list[Piece], event: _Event) -> list[Piece]:
        other = self.drawer.transitive()
        while other.shares_words_with(event):
            other = self.drawer.transitive()
        template = self.draw.choice(_TRANSITIVE["second clause"])
        other_pieces = self._clause_pieces(other, template, prefix="other ")

        first, second = self.draw.sample([pieces, other_pieces], 2)
        return [*first, COMMA, Piece(self.draw.choice(LINKS)), *second]

    def _clause_pieces(self, event: _Event, template: str, prefix: str = "") -> list[Piece]:
        """A template filled in. The `prefix` keeps the names of a second clause's pieces apart from the first's."""
        slots = template.split()
        functions = _role_slots(template)
        phrases = [event.participants[role] for role in functions]
        (subject,) = (event.participants[role] for role in functions if functions[role] == "subject")

        verb = getattr(event.verb, event.tense.form)
        active = [Piece(subject.agreeing(event.tense.active)), Piece(verb, f"{prefix}verb")]
        passive = [Piece(subject.agreeing(event.tense.passive)), Piece(event.verb.participle, f"{prefix}verb")]
        fillers = {"active": active, "alone": active, "passive": passive}
        fillers |= self._relative_clause_fillers(phrases[0], is_relative="open" in slots)
        for role, function in functions.items():
            fillers[f"{role}:{function}"] = [Piece(event.participants[role].text, prefix + role)]

        pieces = []
        for slot in slots:
            pieces += fillers.get(slot, [Piece(slot)])
        return [piece for piece in pieces if piece.text]

    def _relative_clause_fillers(self, head: _Phrase, is_relative: bool) -> dict[str, list[Piece]]:
        """The pieces for the slots of a cleft or a relative clause on `head`. They are drawn for any template."""
        draw = self.draw
        has_opening = draw.random() < 0.35
        comma = [COMMA] if is_relative and head.is_name else []
        takes_that = not comma and draw.random() < 0.5
        who, whom = ("who", "whom") if head.is_person else ("which", "which")

        fillers = {
            "who": [*comma, Piece("that" if takes_that else who)],
            "whom": [*comma, Piece("that" if takes_that else draw.choice((who, whom)))],
            "by_whom": [*comma, Piece(f"by {whom}")],
        }
        if has_opening:
            fillers["open"] = [Piece(draw.choice(OPENINGS).lower())]
            fillers["close"] = []
        else:
            fillers["open"] = []
            fillers["close"] = [*comma, Piece(head.agreeing(draw.choice(ENDINGS)))]
        return fillers


def _templates(constructions: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Each template, after its construction's name."""
    return [(name, template) for name, templates in constructions.items() for template in templates]


def _choose_transitive(number: int) -> dict[str, list[str]]:
    """An item's constructions. Each comes in both voices, so that function tells nothing of role in any item."""
    in_both_voices = [name for name, templates in _TRANSITIVE.items() if len(templates) == 2]
    first = in_both_voices[number % 5]
    if number % 2:
        names = [first, "active", "passive"]
    else:
        step = 1 + number // 5 % 4  # so that each construction is paired with each other
        names = [first, in_both_voices[(number + step) % 5]]
    return {name: _TRANSITIVE[name] for name in names}
