"""What the generated corpora share: words divided between splits, verb forms, and sentences with named spans.

The words of the minimal-pairs set. Any noun can do any verb to any other, so meaning gives no role away.

The bundled minimal-pairs set, generated from a seed.

An *item* is one event in four sentences: active and passive, each with its two nouns in both orders. So every noun is
Agent as often as Theme, and Agent is the subject in exactly half of its questions. Sentences that differ only by the
swap share a `pair`. Half of the items add a second clause, and adjuncts stand before, inside or after the clause.
In half, the active is "had just praised", which is as long as "was praised by", so that patching can line them up.
Nouns, verbs and adjuncts differ between splits.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from srl_interp.data.corpus import Example, Span
from srl_interp.support.values import FrozenDict

_SHARE = {"train": (0, 1, 2), "dev": (3,), "test": (4,)}  # of every five entries in a word list

Piece = tuple[str, str]
"""Text, and the name by which a question finds it."""


def words_of_split(words: Sequence[str], split: str) -> list[str]:
    """The entries of a word list that one split may use. No other split has them."""
    return [word for index, word in enumerate(words) if index % 5 in _SHARE[split]]


def verb_forms(entry: str) -> tuple[str, str, str]:
    """The base form, past tense and participle of "praise", or of "see/saw/seen"."""
    past = f"{entry.removesuffix('e')}ed"
    base, past, participle = entry.split("/") if "/" in entry else (entry, past, past)
    return base, past, participle


def write_sentence(pieces: Sequence[Piece]) -> tuple[str, dict[str, Span]]:
    """Join the pieces into a sentence, and give each named piece's place in it."""
    sentence, spans = "", {}
    for text, name in pieces:
        sentence += " " if sentence and text != "," else ""
        spans[name] = (len(sentence), len(sentence) + len(text))
        sentence += text
    return f"{sentence[0].upper()}{sentence[1:]}.", spans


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

# Question word, then phrases. Prepositions recur across roles, so that they do not give the role away.
ADJUNCTS = {
    "Time": (
        "When",
        "on Monday, on Friday, on Sunday morning, in the morning, in the evening, in March, in October, at noon, "
        "at midnight, at dawn, after lunch, after the meeting, before dinner, before the concert, during the storm, "
        "during the break, last week, last summer, yesterday, two days ago",
    ),
    "Location": (
        "Where",
        "in the kitchen, in the garden, in the lobby, in the library, in Paris, in Boston, at the station, "
        "at the market, at the airport, at the museum, on the bridge, on the beach, on the train, near the harbour, "
        "near the church, behind the theatre, outside the bank, outside the hotel, inside the castle, downstairs",
    ),
    "Manner": (
        "How",
        "quickly, quietly, calmly, eagerly, reluctantly, openly, secretly, boldly, cautiously, awkwardly, "
        "with great care, with enthusiasm, with confidence, without hesitation, without warning, in a hurry, "
        "in a clumsy way, at great speed, on impulse, with some difficulty",
    ),
    "Cause": (
        "Why",
        "because of the rumour, because of a bet, because of the letter, because of a mistake, because of the news, "
        "because of an old promise, because of the contract, because of a dream, out of habit, out of curiosity, "
        "out of fear, out of boredom, out of spite, out of duty, for the money, for no good reason, for fun, "
        "owing to a misunderstanding, due to the report, on account of the scandal",
    ),
}

LINKS = ("and", "but", "while", "although", "whereas")


ITEMS = {"train": 200, "dev": 60, "test": 60}


@dataclass(frozen=True)
class _Clause:
    agent: str
    theme: str
    verb: tuple[str, str, str]
    passive: bool
    adjuncts: tuple[tuple[str, str, str], ...]
    """Role, text and place."""
    perfect: bool = False

    def pieces(self, tag: str) -> list[Piece]:
        def at(place: str) -> list[Piece]:
            return [(text, tag + role) for role, text, where in self.adjuncts if where == place]

        agent, theme = (self.agent, f"{tag}Agent"), (self.theme, f"{tag}Theme")
        front = [piece for adjunct in at("front") for piece in (adjunct, (",", ""))]
        if self.passive:
            verb = (self.verb[2], f"{tag}verb")
            return [*front, theme, ("was", ""), *at("verb"), verb, *at("middle"), ("by", ""), agent, *at("end")]
        group = [("had just", ""), (self.verb[2], f"{tag}verb")] if self.perfect else [(self.verb[1], f"{tag}verb")]
        return [*front, agent, *at("verb"), *group, theme, *at("middle"), *at("end")]

    def question(self, role: str, passive: bool) -> str:
        base, past, participle = self.verb
        if role == "Agent":
            return f"Who was someone {participle} by?" if passive else f"Who {past} someone?"
        if role == "Theme":
            return f"Who was {participle}?" if passive else f"Who did someone {base}?"
        word = ADJUNCTS[role][0]
        return f"{word} was someone {participle}?" if passive else f"{word} did someone {base} someone?"


def _draw_clauses(draw: random.Random, split: str, count: int) -> list[_Clause]:
    nouns = draw.sample(words_of_split(NOUNS, split), 2 * count)
    adjectives = draw.sample(ADJECTIVES, 2 * count)
    phrases = [
        f"the {a} {noun}" if draw.random() < 0.4 else f"the {noun}" for a, noun in zip(adjectives, nouns, strict=True)
    ]
    roles = draw.sample(list(ADJUNCTS), 2)
    clauses: list[_Clause] = []
    for index, verb in enumerate(draw.sample(words_of_split(VERBS, split), count)):
        adjuncts = []
        places = draw.sample(["front", "middle", "end"], 3)
        # The second clause may repeat a role of the first, so that the question has to be read.
        for role in draw.sample(roles, draw.randint(0, 1)) if index else roles[: draw.randint(1, 2)]:
            used = [text for clause in clauses for _, text, _ in clause.adjuncts]
            options = words_of_split(ADJUNCTS[role][1].split(", "), split)
            text = draw.choice([option for option in options if option not in used])
            place = "verb" if role == "Manner" and text.endswith("ly") and draw.random() < 0.5 else places.pop()
            adjuncts.append((role, text, "end" if place == "front" and index else place))
        adjuncts.sort(key=lambda adjunct: ("Manner", "Location", "Time", "Cause").index(adjunct[0]))
        agent, theme = phrases[2 * index : 2 * index + 2]
        clauses.append(_Clause(agent, theme, verb_forms(verb), draw.random() < 0.5, tuple(adjuncts)))
    return clauses


def _item(draw: random.Random, split: str, number: int) -> Iterator[Example]:
    event, *others = _draw_clauses(draw, split, 1 + number % 2)
    link, event_first, item = draw.choice(LINKS), draw.random() < 0.5, f"{split}-{number}"
    perfect = number % 4 < 2
    # In a second clause a fronted adjunct would read as covering both. "Middle" is another place in each voice.
    moved = {"front": bool(others) and not event_first, "middle": perfect, "verb": perfect}
    adjuncts = tuple((role, text, "end" if moved.get(place) else place) for role, text, place in event.adjuncts)
    event = replace(event, adjuncts=adjuncts, perfect=perfect)
    # The question's voice is independent of the sentence's, and the same throughout the item.
    asked = {role: draw.random() < 0.5 for role in ("Agent", "Theme", *(role for role, _, _ in adjuncts))}
    for passive in (False, True):
        for swapped in (False, True):
            agent, theme = (event.theme, event.agent) if swapped else (event.agent, event.theme)
            clause = replace(event, agent=agent, theme=theme, passive=passive)
            pieces = clause.pieces("")
            for other in others:
                first, second = (pieces, other.pieces("other ")) if event_first else (other.pieces("other "), pieces)
                pieces = [*first, (",", ""), (link, ""), *second]
            sentence, spans = write_sentence(pieces)
            voice = "passive" if passive else "active"
            for role, passive_question in asked.items():
                subject = (role == "Theme") == passive
                function = "adjunct" if role in ADJUNCTS else "subject" if subject else "object"
                yield Example(
                    sentence=sentence,
                    question=clause.question(role, passive_question),
                    answers=(spans[role],),
                    role=role,
                    sentence_id=f"{item}-{voice}-{'ba' if swapped else 'ab'}",
                    predicate=sentence[slice(*spans["verb"])],
                    predicate_span=spans["verb"],
                    voice=voice,
                    item=item,
                    split=split,
                    extra=FrozenDict(pair=f"{item}-{voice}", function=function, clauses=1 + len(others)),
                )


def generate(seed: int = 0) -> Iterator[Example]:
    for split, count in ITEMS.items():
        draw = random.Random(f"{seed} {split}")
        for number in range(count):
            yield from _item(draw, split, number)
