"""The bundled stimuli: events with their reversals, and a contrast that has nothing to do with roles."""

from collections.abc import Iterator

from srl_interp.data.stimuli.sets import Stimulus
from srl_interp.support.frozen import FrozenDict

from . import lexicon
from .generation import verb_forms

# Agent, verb and Theme. A thing cannot do these to a person.
_WITH_THINGS = """
    gardener water hedge, tailor mend coat, student borrow textbook, baker slice loaf, pilot land aircraft,
    painter sell/sold/sold portrait, clerk stamp envelope, farmer plough field, cook peel onion,
    author write/wrote/written novel, plumber repair boiler, tourist rent bicycle, child draw/drew/drawn picture,
    waiter wipe table, singer record album, builder lift beam, nurse fold blanket, driver park van,
    guest drink/drank/drunk coffee, thief steal/stole/stolen necklace, editor shorten article, sailor tie rope,
    carpenter polish cabinet, banker sign contract, hunter load rifle, porter carry/carried/carried suitcase,
    librarian open parcel, athlete throw/threw/thrown javelin, manager cancel/cancelled/cancelled meeting,
    neighbour paint fence, chemist heat liquid, dancer wear/wore/worn costume, soldier dig/dug/dug trench,
    pianist tune piano, landlord lock door, scientist publish paper, customer order pizza, mechanic replace engine,
    traveller lose/lost/lost passport, architect design bridge, grandmother knit/knitted/knitted scarf,
    boy kick ball, girl eat/ate/eaten apple, secretary type letter, cleaner empty/emptied/emptied bin,
    jeweller weigh diamond, programmer delete file, shopkeeper count money, fisherman row boat,
    actor memorise script
"""
# Either could, but one is the likelier.
_WITH_PEOPLE = """
    doctor examine patient, judge sentence burglar, teacher grade pupil, officer arrest suspect,
    mother feed/fed/fed baby, lifeguard rescue swimmer, coach train player, boss fire worker, waiter serve diner,
    lawyer defend client, dentist treat child, guard search prisoner, cat chase mouse, hunter shoot/shot/shot deer,
    landlord evict tenant, reporter interview celebrity, referee warn striker, nanny bathe toddler,
    shepherd shear sheep, barber shave customer, detective question witness, audience applaud singer,
    surgeon save victim, guide lead/led/led tourist, king pardon rebel, wolf attack lamb, priest baptise infant,
    robber threaten cashier, professor lecture student, vet vaccinate puppy
"""
_NUMBER = (("is", "are"), ("was", "were"), ("has been", "have been"))
_STATES = ("late", "very tired", "here before", "quite busy", "away for a week")


def role_reversals() -> Iterator[Stimulus]:
    """Each event as it is likely and reversed, in both voices. The passive puts the likely Agent last."""
    events = [
        (kind, event.split())
        for kind, own in (("inanimate", _WITH_THINGS), ("animate", _WITH_PEOPLE))
        for event in own.split(",")
    ]
    for number, (kind, (agent, verb, theme)) in enumerate(events, 1):
        _, past, participle = verb_forms(verb)
        for condition, (doer, done) in (("plausible", (agent, theme)), ("implausible", (theme, agent))):
            wordings = {
                "active": f"The {doer} {past} the {done}.",
                "passive": f"The {done} was {participle} by the {doer}.",
            }
            for voice, sentence in wordings.items():
                extra = FrozenDict(voice=voice, theme=kind)
                yield Stimulus(sentence=sentence, item=str(number), condition=condition, within=voice, extra=extra)


def number_agreement() -> Iterator[Stimulus]:
    """A verb that agrees with its subject or does not, across a phrase with another noun."""
    nouns = [noun for noun in lexicon.NOUNS if not noun.endswith(("s", "h", "y", "f", "man", "x", "child"))]
    for number in range(80):
        noun, other, plural = nouns[number % len(nouns)], nouns[(7 * number + 3) % len(nouns)], number // 3 % 2
        between = f" near the {other}" if number % 2 else ""
        for condition, form in (("grammatical", plural), ("ungrammatical", 1 - plural)):
            sentence = f"The {noun}{'s' * plural}{between} {_NUMBER[number % 3][form]} {_STATES[number % 5]}."
            yield Stimulus(sentence=sentence, item=f"agreement {number + 1}", condition=condition)
