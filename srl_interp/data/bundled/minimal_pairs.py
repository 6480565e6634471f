"""The bundled `minimal-pairs` corpus, generated from a seed. The other generated sets borrow its words.

An *item* is one event in four sentences: active and passive, each with its two nouns in both orders. So every noun is
Agent as often as Theme, and Agent is the subject in exactly half of its questions. Sentences that differ only by the
swap share a `pair`. Half of the items add a second clause, and adjuncts stand before, inside or after the clause.
In half, the active is "had just praised", which is as long as "was praised by", so that patching can line them up.
Any noun can do any verb to any other, so meaning gives no role away. Nouns, verbs and adjuncts differ between splits.

The corpus depends on the order of the random draws: to move one is to change it.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from srl_interp.data.corpus import Example, Span
from srl_interp.support.values import FrozenDict

ITEMS = {"train": 200, "dev": 60, "test": 60}

NOUNS = """
    doctor teacher lawyer farmer pilot dancer sailor baker nurse painter soldier student driver singer banker
    waiter writer actor judge guard coach clerk priest chef tailor miner hunter poet mayor captain
    engineer plumber dentist editor tourist merchant senator professor reporter manager architect gardener librarian
    mechanic musician scientist detective carpenter butcher barber cashier athlete diplomat inspector neighbour
    photographer secretary surgeon translator violinist landlord novelist officer passenger pharmacist shepherd
    sculptor referee janitor florist fisherman electrician director customer chemist bishop astronomer accountant
    analyst apprentice
""".split()

ADJECTIVES = """
    young old tall tired nervous cheerful quiet famous retired clever polite stubborn curious elderly friendly shy
    busy wealthy honest new
""".split()

# Base form, then the past tense and the participle where they are not base + (e)d.
VERBS = """
    praise follow help push visit call thank blame warn greet chase watch rescue hire invite interview question
    insult kick accuse admire approach attack avoid betray comfort congratulate contact criticise defend describe
    distract embrace encourage escort examine film frighten ignore imitate interrupt mention notice phone photograph
    protect punish recognise reward scold startle tease threaten trick welcome challenge consult
    see/saw/seen catch/caught/caught find/found/found choose/chose/chosen pay/paid/paid teach/taught/taught
    forgive/forgave/forgiven hit/hit/hit stop/stopped/stopped hug/hugged/hugged grab/grabbed/grabbed
    carry/carried/carried
""".split()

# Prepositions recur across roles, so that they do not give the role away.
_ADJUNCT_LISTS = {
    "Time": (
        "on Monday, on Friday, on Sunday morning, in the morning, in the evening, in March, in October, at noon, "
        "at midnight, at dawn, after lunch, after the meeting, before dinner, before the concert, during the storm, "
        "during the break, last week, last summer, yesterday, two days ago"
    ),
    "Location": (
        "in the kitchen, in the garden, in the lobby, in the library, in Paris, in Boston, at the station, "
        "at the market, at the airport, at the museum, on the bridge, on the beach, on the train, near the harbour, "
        "near the church, behind the theatre, outside the bank, outside the hotel, inside the castle, downstairs"
    ),
    "Manner": (
        "quickly, quietly, calmly, eagerly, reluctantly, openly, secretly, boldly, cautiously, awkwardly, "
        "with great care, with enthusiasm, with confidence, without hesitation, without warning, in a hurry, "
        "in a clumsy way, at great speed, on impulse, with some difficulty"
    ),
    "Cause": (
        "because of the rumour, because of a bet, because of the letter, because of a mistake, because of the news, "
        "because of an old promise, because of the contract, because of a dream, out of habit, out of curiosity, "
        "out of fear, out of boredom, out of spite, out of duty, for the money, for no good reason, for fun, "
        "owing to a misunderstanding, due to the report, on account of the scandal"
    ),
}
ADJUNCTS = {role: phrases.split(", ") for role, phrases in _ADJUNCT_LISTS.items()}
LINKS = ("and", "but", "while", "although", "whereas")

_QUESTION_WORDS = {"Time": "When", "Location": "Where", "Manner": "How", "Cause": "Why"}
_ADJUNCT_ORDER = ("Manner", "Location", "Time", "Cause")
_PLACES_OF_SPLIT = {"train": (0, 1, 2), "dev": (3,), "test": (4,)}
"""Which of every five entries of a word list a split may use."""


def words_of_split(words: Sequence[str], split: str) -> list[str]:
    """The entries of a word list that one split may use. No other split has them."""
    return [word for index, word in enumerate(words) if index % 5 in _PLACES_OF_SPLIT[split]]


class VerbForms(NamedTuple):
    base: str
    past: str
    participle: str


def verb_forms(entry: str) -> VerbForms:
    """The forms of an entry such as "praise" or "see/saw/seen"."""
    if "/" in entry:
        return VerbForms(*entry.split("/"))
    past = f"{entry.removesuffix('e')}ed"
    return VerbForms(base=entry, past=past, participle=past)


class Piece(NamedTuple):
    """Some words of a sentence, and the name by which a question finds them."""

    text: str
    name: str = ""


COMMA = Piece(",")


def write_sentence(pieces: Sequence[Piece]) -> tuple[str, dict[str, Span]]:
    """Join the pieces into a sentence, and give each named piece's place in it."""
    sentence = ""
    spans = {}
    for piece in pieces:
        if sentence and piece != COMMA:
            sentence += " "
        spans[piece.name] = (len(sentence), len(sentence) + len(piece.text))
        sentence += piece.text
    return f"{sentence[0].upper()}{sentence[1:]}.", spans


class _Adjunct(NamedTuple):
    """Its `place` is the "front" or the "end" of its clause, before the "verb", or the "middle", before any "by"."""

    role: str
    text: str
    place: str


@dataclass(frozen=True)
class _Clause:
    agent: str
    theme: str
    verb: VerbForms
    passive: bool
    adjuncts: tuple[_Adjunct, ...]
    perfect: bool = False

    def pieces(self, prefix: str = "") -> list[Piece]:
        """Its words. The `prefix` keeps the names of a second clause's pieces apart from the first's."""

        def at(place: str) -> list[Piece]:
            return [Piece(adjunct.text, prefix + adjunct.role) for adjunct in self.adjuncts if adjunct.place == place]

        agent = Piece(self.agent, f"{prefix}Agent")
        theme = Piece(self.theme, f"{prefix}Theme")
        past = Piece(self.verb.past, f"{prefix}verb")
        participle = Piece(self.verb.participle, f"{prefix}verb")
        front = [piece for adjunct in at("front") for piece in (adjunct, COMMA)]

        if self.passive:
            return [*front, theme, Piece("was"), *at("verb"), participle, *at("middle"), Piece("by"), agent, *at("end")]
        verb = [Piece("had just"), participle] if self.perfect else [past]
        return [*front, agent, *at("verb"), *verb, theme, *at("middle"), *at("end")]

    def question(self, role: str, passive: bool) -> str:
        base, past, participle = self.verb
        if role == "Agent":
            return f"Who was someone {participle} by?" if passive else f"Who {past} someone?"
        if role == "Theme":
            return f"Who was {participle}?" if passive else f"Who did someone {base}?"
        word = _QUESTION_WORDS[role]
        return f"{word} was someone {participle}?" if passive else f"{word} did someone {base} someone?"

    def function(self, role: str) -> str:
        if role in ADJUNCTS:
            return "adjunct"
        subject = "Theme" if self.passive else "Agent"
        return "subject" if role == subject else "object"


def generate(seed: int = 0) -> Iterator[Example]:
    """Every question of the corpus, in its three splits."""
    for split, count in ITEMS.items():
        draw = random.Random(f"{seed} {split}")
        for number in range(count):
            yield from _item(draw, split, number)


def _item(draw: random.Random, split: str, number: int) -> Iterator[Example]:
    """The questions of one event's four sentences."""
    item = f"{split}-{number}"
    event, *other_clauses = _draw_clauses(draw, split, count=1 + number % 2)
    link = Piece(draw.choice(LINKS))
    event_is_first = draw.random() < 0.5
    perfect = number % 4 < 2

    barred_places = []
    if other_clauses and not event_is_first:
        barred_places.append("front")  # in a second clause, a fronted adjunct would read as covering both
    if perfect:
        barred_places += ["middle", "verb"]  # these differ between the voices, which have to line up
    adjuncts = tuple(
        adjunct._replace(place="end") if adjunct.place in barred_places else adjunct for adjunct in event.adjuncts
    )
    event = replace(event, adjuncts=adjuncts, perfect=perfect)

    # The question's voice is independent of the sentence's, and the same throughout the item.
    roles = ["Agent", "Theme", *(adjunct.role for adjunct in adjuncts)]
    questions = {role: event.question(role, passive=draw.random() < 0.5) for role in roles}

    for voice, order in product(("active", "passive"), ("ab", "ba")):
        clause = replace(event, passive=voice == "passive")
        if order == "ba":
            clause = replace(clause, agent=event.theme, theme=event.agent)

        pieces = clause.pieces()
        for other in other_clauses:
            if event_is_first:
                pieces = [*pieces, COMMA, link, *other.pieces("other ")]
            else:
                pieces = [*other.pieces("other "), COMMA, link, *pieces]
        sentence, spans = write_sentence(pieces)

        for role, question in questions.items():
            yield Example(
                sentence=sentence,
                question=question,
                answers=(spans[role],),
                role=role,
                sentence_id=f"{item}-{voice}-{order}",
                predicate=sentence[slice(*spans["verb"])],
                predicate_span=spans["verb"],
                voice=voice,
                item=item,
                split=split,
                extra=FrozenDict(
                    pair=f"{item}-{voice}", function=clause.function(role), clauses=1 + len(other_clauses)
                ),
            )


def _draw_clauses(draw: random.Random, split: str, count: int) -> list[_Clause]:
    """Clauses that share no noun, adjective, verb or adjunct."""
    nouns = draw.sample(words_of_split(NOUNS, split), 2 * count)
    adjectives = draw.sample(ADJECTIVES, 2 * count)
    phrases = [
        f"the {adjective} {noun}" if draw.random() < 0.4 else f"the {noun}"
        for adjective, noun in zip(adjectives, nouns, strict=True)
    ]
    roles = draw.sample(list(ADJUNCTS), 2)
    verbs = draw.sample(words_of_split(VERBS, split), count)

    clauses: list[_Clause] = []
    for index, verb in enumerate(verbs):
        adjuncts = _draw_adjuncts(draw, split, roles, earlier=clauses)
        clause = _Clause(
            agent=phrases[2 * index],
            theme=phrases[2 * index + 1],
            verb=verb_forms(verb),
            passive=draw.random() < 0.5,
            adjuncts=adjuncts,
        )
        clauses.append(clause)
    return clauses


def _draw_adjuncts(
    draw: random.Random, split: str, roles: Sequence[str], earlier: Sequence[_Clause]
) -> tuple[_Adjunct, ...]:
    """One or two adjuncts for a first clause, and at most one for a second."""
    places = draw.sample(["front", "middle", "end"], 3)
    # The second clause may repeat a role of the first, so that the question has to be read.
    chosen_roles = draw.sample(roles, draw.randint(0, 1)) if earlier else roles[: draw.randint(1, 2)]
    used = {adjunct.text for clause in earlier for adjunct in clause.adjuncts}

    adjuncts = []
    for role in chosen_roles:
        text = draw.choice([text for text in words_of_split(ADJUNCTS[role], split) if text not in used])
        is_adverb = role == "Manner" and text.endswith("ly")
        place = "verb" if is_adverb and draw.random() < 0.5 else places.pop()
        if place == "front" and earlier:
            place = "end"
        adjuncts.append(_Adjunct(role, text, place))
    return tuple(sorted(adjuncts, key=lambda adjunct: _ADJUNCT_ORDER.index(adjunct.role)))
