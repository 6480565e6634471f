"""The bundled minimal-pairs set, generated from a seed.

An *item* is one event in four sentences: active and passive, each with its two nouns in both orders. So every noun is
Agent as often as Theme, and Agent is the subject in exactly half of its questions. Sentences that differ only by the
swap share a `pair`. Half of the items add a second clause, and adjuncts stand before, inside or after the clause.
In half, the active is "had just praised", which is as long as "was praised by", so that patching can line them up.
Nouns, verbs and adjuncts differ between splits.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

from srl_interp.data.examples import Example
from srl_interp.support.frozen import FrozenDict

from . import lexicon
from .generation import Piece, verb_forms, words_of_split, write_sentence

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
        word = lexicon.ADJUNCTS[role][0]
        return f"{word} was someone {participle}?" if passive else f"{word} did someone {base} someone?"


def _draw_clauses(draw: random.Random, split: str, count: int) -> list[_Clause]:
    nouns = draw.sample(words_of_split(lexicon.NOUNS, split), 2 * count)
    adjectives = draw.sample(lexicon.ADJECTIVES, 2 * count)
    phrases = [
        f"the {a} {noun}" if draw.random() < 0.4 else f"the {noun}" for a, noun in zip(adjectives, nouns, strict=True)
    ]
    roles = draw.sample(list(lexicon.ADJUNCTS), 2)
    clauses: list[_Clause] = []
    for index, verb in enumerate(draw.sample(words_of_split(lexicon.VERBS, split), count)):
        adjuncts = []
        places = draw.sample(["front", "middle", "end"], 3)
        # The second clause may repeat a role of the first, so that the question has to be read.
        for role in draw.sample(roles, draw.randint(0, 1)) if index else roles[: draw.randint(1, 2)]:
            used = [text for clause in clauses for _, text, _ in clause.adjuncts]
            options = words_of_split(lexicon.ADJUNCTS[role][1].split(", "), split)
            text = draw.choice([option for option in options if option not in used])
            place = "verb" if role == "Manner" and text.endswith("ly") and draw.random() < 0.5 else places.pop()
            adjuncts.append((role, text, "end" if place == "front" and index else place))
        adjuncts.sort(key=lambda adjunct: ("Manner", "Location", "Time", "Cause").index(adjunct[0]))
        agent, theme = phrases[2 * index : 2 * index + 2]
        clauses.append(_Clause(agent, theme, verb_forms(verb), draw.random() < 0.5, tuple(adjuncts)))
    return clauses


def _item(draw: random.Random, split: str, number: int) -> Iterator[Example]:
    event, *others = _draw_clauses(draw, split, 1 + number % 2)
    link, event_first, item = draw.choice(lexicon.LINKS), draw.random() < 0.5, f"{split}-{number}"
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
                function = "adjunct" if role in lexicon.ADJUNCTS else "subject" if subject else "object"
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
