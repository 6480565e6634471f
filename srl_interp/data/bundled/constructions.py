"""The words of the `constructions` set, beside those that it shares with minimal-pairs.

The bundled `constructions` set, in which role, grammatical function and order of mention are crossed.

An *item* is one event, told in several constructions and always asked about in the same words, so that a question
gives no construction away. The two participants of an event are drawn from one kind of noun, so that meaning gives no
role away; the column `rival` names the role of the other one. A thing that is given or changed has none. Nouns, verbs
and adjuncts differ between splits.
"""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from srl_interp.data.bundled import minimal_pairs as lexicon
from srl_interp.data.bundled.minimal_pairs import Piece, verb_forms, words_of_split, write_sentence
from srl_interp.data.corpus import Example, Span
from srl_interp.support.values import FrozenDict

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


NAME = "constructions"
ITEMS = {"train": 560, "dev": 70, "test": 70}
_DRAWS = {"test": 1}
"""Raise the test split's number, to draw it afresh, whenever a choice has been made on it."""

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
# Auxiliaries in the active and in the passive, and which of the verb's forms the active takes.
_TENSES = (
    *[("", "was", 1)] * 4,
    ("had", "had been", 2),
    ("has", "has been", 2),
    ("will", "will be", 0),
    ("would", "would be", 0),
    ("", "got", 1),
    ("had just", "was just", 2),
    ("did not", "was not", 0),
    ("then", "was then", 1),
    ("must have", "must have been", 2),
)
_PLURAL = {"was": "were", "has": "have", "is": "are"}


@dataclass(frozen=True)
class _Phrase:
    text: str
    plural: bool = False
    person: bool = True
    name: bool = False

    def agree(self, verb: str) -> str:
        return " ".join(_PLURAL.get(word, word) if self.plural else word for word in verb.split(" "))


@dataclass(frozen=True)
class _Event:
    verb: tuple[str, str, str]
    tense: tuple[str, str, int]
    cast: Mapping[str, _Phrase]

    def reverse(self, one: str, other: str) -> "_Event":
        return replace(self, cast={**self.cast, one: self.cast[other], other: self.cast[one]})


class _Writer:
    """Draws events and sentences from the words of one split."""

    def __init__(self, split: str, seed: int) -> None:
        self.split = split
        self.draw = random.Random(f"{NAME} {seed} {split}")
        self.written: set[str] = set()

    def pick(self, pool: Sequence[str], count: int = 1) -> list[str]:
        return self.draw.sample(words_of_split(pool, self.split), count)

    def phrase(self, noun: str, *, person: bool = True, countable: bool = True) -> _Phrase:
        draw = self.draw
        plural = countable and draw.random() < 0.2 and not re.search("(s|h|y|f|man|mouse|x)$", noun)
        pool = lexicon.ADJECTIVES if person else ("old", "new", "big", "small", "heavy", "red")
        adjectives = draw.sample(pool, draw.choices((0, 1, 2), (6, 3, 0.7))[0]) if countable else []
        rest = " ".join([*adjectives, noun + "s" * plural])
        others = ("some", "two", "several", "") if plural else ("an" if rest[0] in "aeiou" else "a", "this", "our")
        article = draw.choice(others) if countable and draw.random() < 0.4 else "the"
        place = f" from the {self.pick(PLACES)[0]}" if countable and draw.random() < 0.12 else ""
        return _Phrase(f"{article} {rest}{place}".strip(), plural, person)

    def participants(self, count: int) -> list[_Phrase]:
        kind = self.draw.choices(("people", "names", "groups", "animals"), (6, 2, 1, 1))[0]
        if kind == "names":
            mixed = zip(self.pick(NAMES, count), self.pick(lexicon.NOUNS, count), strict=True)
            return [_Phrase(name, name=True) if self.draw.random() < 0.7 else self.phrase(noun) for name, noun in mixed]
        pool = {"people": lexicon.NOUNS, "groups": GROUPS, "animals": ANIMALS}[kind]
        return [self.phrase(noun, person=kind == "people") for noun in self.pick(pool, count)]

    def event(self, verb: str, **cast: _Phrase) -> _Event:
        return _Event(verb_forms(verb), self.draw.choice(_TENSES), cast)

    def transitive(self) -> _Event:
        if self.draw.random() < 0.15:
            agent, theme = (self.phrase(noun, person=False) for noun in self.pick(MOVERS, 2))
            return self.event(self.pick(COLLISIONS)[0], Agent=agent, Theme=theme)
        agent, theme = self.participants(2)
        return self.event(self.pick(lexicon.VERBS)[0], Agent=agent, Theme=theme)

    def dative(self) -> _Event:
        (agent, recipient), gift = self.participants(2), self.phrase(self.pick(GIFTS)[0], person=False)
        return self.event(self.pick(GIVING)[0], Agent=agent, Theme=gift, Recipient=recipient)

    def change(self) -> _Event:
        (verb,) = self.pick(list(CHANGES))
        thing = self.phrase(self.draw.choice(CHANGES[verb].split()), person=False, countable=False)
        return self.event(verb, Agent=self.participants(1)[0], Theme=thing)

    def questions(self, event: _Event) -> dict[str, str]:
        """Each role's question is active or passive at random, whatever the sentences' voice."""
        base, past, participle = event.verb
        who, one = ("Who", "someone") if event.cast["Agent"].person else ("What", "something")
        whom, other = ("Who", "someone") if event.cast["Theme"].person else ("What", "something")
        forms = {
            "Agent": (f"{who} {past} {other}?", f"{who} was {other} {participle} by?"),
            "Theme": (f"{whom} was {participle}?", f"{whom} did {one} {base}?"),
            "Recipient": (f"Who did {one} {base} {other} to?", f"Who was {other} {participle} to?"),
        }
        return {role: self.draw.choice(forms[role]) for role in event.cast}

    def clause(self, event: _Event, template: str, tag: str = "") -> list[Piece]:
        draw, slots = self.draw, template.split()
        cast = [event.cast[slot.partition(":")[0]] for slot in slots if ":" in slot]
        subject = next(event.cast[slot.partition(":")[0]] for slot in slots if slot.endswith(":subject"))
        first, embedded = cast[0], draw.random() < 0.35
        comma = [(",", "")] if "open" in slots and first.name else []
        that = not comma and draw.random() < 0.5
        which = ("who", "whom") if first.person else ("which", "which")
        active = [(subject.agree(event.tense[0]), ""), (event.verb[event.tense[2]], f"{tag}verb")]
        filled: dict[str, list[Piece]] = {
            "active": active,
            "alone": active,
            "passive": [(subject.agree(event.tense[1]), ""), (event.verb[2], f"{tag}verb")],
            "who": [*comma, ("that" if that else which[0], "")],
            "whom": [*comma, ("that" if that else draw.choice(which), "")],
            "by_whom": [*comma, (f"by {which[1]}", "")],
            "open": [(draw.choice(OPENINGS).lower(), "")] if embedded else [],
            "close": [] if embedded else [*comma, (first.agree(draw.choice(ENDINGS)), "")],
        }
        for slot in slots:
            role, _, function = slot.partition(":")
            filled.setdefault(slot, [(event.cast[role].text, tag + role) if function else (slot, "")])
        return [piece for slot in slots for piece in filled[slot] if piece[0]]

    def sentence(self, event: _Event, construction: str, template: str) -> list[Piece]:
        """The clause among an adjunct, a frame or a second clause, so that no role keeps one place or distance."""
        draw, pieces = self.draw, self.clause(event, template)
        if draw.random() < 0.45:
            adjunct = (self.pick(draw.choice(list(lexicon.ADJUNCTS.values()))[1].split(", "))[0], "")
            places = [len(pieces), *([pieces.index(("by", ""))] if "passive by Agent" in template else [])]
            if draw.random() < 0.4:
                pieces = [adjunct, (",", ""), *pieces]
            else:
                pieces.insert(draw.choice(places), adjunct)
        if construction == "second clause":
            while (other := self.transitive()).verb == event.verb or {*other.cast.values()} & {*event.cast.values()}:
                pass
            first, second = draw.sample([pieces, self.clause(other, draw.choice(_TRANSITIVE[construction]), "x")], 2)
            return [*first, (",", ""), (draw.choice(lexicon.LINKS), ""), *second]
        return [(draw.choice(FRAMES), ""), *pieces] if draw.random() < 0.12 else pieces

    def new_sentence(self, event: _Event, construction: str, template: str) -> tuple[str, dict[str, Span]]:
        """A sentence that this split does not have yet, with its named spans."""
        while True:
            sentence, spans = write_sentence(self.sentence(event, construction, template))
            if sentence not in self.written:
                self.written.add(sentence)
                return sentence, spans

    def tellings(self, number: int) -> tuple[_Event, list[tuple[_Event, str, str]]]:
        """An event, and each way in which it is told: with its participants as drawn or reversed, in a template."""
        if number % 7 == 6:
            event = self.change()
            return event, [(event, name, template) for name, templates in _CHANGE.items() for template in templates]
        if number % 7 == 5:
            event, rival = self.dative(), "Recipient"
            ways = [(name, template) for name, templates in _DATIVE.items() for template in templates]
        else:
            event, rival = self.transitive(), "Theme"
            # Each construction comes in both voices, so that function tells nothing of role in any item.
            names = [name for name, templates in _TRANSITIVE.items() if len(templates) == 2]
            chosen = [names[number % 5], names[(number + 1 + number // 5 % 4) % 5]]
            chosen = [chosen[0], "active", "passive"] if number % 2 else chosen
            ways = [(name, template) for name in chosen for template in _TRANSITIVE[name]]
        events = self.draw.sample([event, event.reverse("Agent", rival)] * 2, 4)
        return event, [(told, *way) for told, way in zip(events, ways, strict=True)]

    def item(self, number: int) -> Iterator[Example]:
        event, tellings = self.tellings(number)
        questions, item = self.questions(event), f"{NAME}-{self.split}-{number}"
        swapped = ("Agent", "Recipient" if "Recipient" in event.cast else "Theme")
        rivals = {} if tellings[0][1] in _CHANGE else dict([swapped, swapped[::-1]])
        for index, (told, construction, template) in enumerate(tellings):
            sentence, spans = self.new_sentence(told, construction, template)
            slots = [slot.split(":") for slot in template.split() if ":" in slot]
            for order, (role, function) in zip(("first", "second", "third"), slots, strict=False):
                yield Example(
                    sentence=sentence,
                    question=questions[role],
                    answers=(spans[role],),
                    role=role,
                    sentence_id=f"{item}-{index}",
                    predicate=sentence[slice(*spans["verb"])],
                    predicate_span=spans["verb"],
                    voice="passive" if "passive" in template else "active",
                    item=item,
                    split=self.split,
                    extra=FrozenDict(construction=construction, function=function, order=order, rival=rivals.get(role)),
                )


def generate(seed: int = 0) -> Iterator[Example]:
    """Every question of the set, in its three splits."""
    for split, count in ITEMS.items():
        writer = _Writer(split, seed + _DRAWS.get(split, 0))
        for number in range(count):
            yield from writer.item(number)
