"""The bundled stimuli: `role-reversals`, `who-did-what`, and `number-agreement`, which has nothing to do with roles."""

from collections.abc import Iterator

from srl_interp.data.bundled.minimal_pairs import NOUNS, verb_forms
from srl_interp.data.stimuli.prompts import Event
from srl_interp.data.stimuli.sentences import Stimulus
from srl_interp.support.values import FrozenDict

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


def role_reversals() -> Iterator[Stimulus]:
    """Each event as it is likely and reversed, in both voices. The passive puts the likely Agent last."""
    events = [("inanimate", event) for event in _WITH_THINGS.split(",")]
    events += [("animate", event) for event in _WITH_PEOPLE.split(",")]

    for number, (animacy, event) in enumerate(events, 1):
        likely_agent, verb, likely_theme = event.split()
        _, past, participle = verb_forms(verb)
        conditions = {"plausible": (likely_agent, likely_theme), "implausible": (likely_theme, likely_agent)}
        for condition, (agent, theme) in conditions.items():
            wordings = {
                "active": f"The {agent} {past} the {theme}.",
                "passive": f"The {theme} was {participle} by the {agent}.",
            }
            for voice, sentence in wordings.items():
                extra = FrozenDict(voice=voice, theme=animacy)
                yield Stimulus(sentence=sentence, item=str(number), condition=condition, within=voice, extra=extra)


_SINGULAR_AND_PLURAL = (("is", "are"), ("was", "were"), ("has been", "have been"))
_STATES = ("late", "very tired", "here before", "quite busy", "away for a week")


def number_agreement() -> Iterator[Stimulus]:
    """A verb that agrees with its subject or does not, in half of the items across a phrase with another noun."""
    regular_nouns = [noun for noun in NOUNS if not noun.endswith(("s", "h", "y", "f", "man", "x", "child"))]
    for number in range(80):
        subject = regular_nouns[number % len(regular_nouns)]
        singular, plural = _SINGULAR_AND_PLURAL[number % 3]
        if number // 3 % 2:
            subject += "s"
            verbs = {"grammatical": plural, "ungrammatical": singular}
        else:
            verbs = {"grammatical": singular, "ungrammatical": plural}
        if number % 2:
            subject += f" near the {regular_nouns[(7 * number + 3) % len(regular_nouns)]}"

        for condition, verb in verbs.items():
            sentence = f"The {subject} {verb} {_STATES[number % 5]}."
            yield Stimulus(sentence=sentence, item=f"agreement {number + 1}", condition=condition)


# A line has the verb, with its participle if that differs, then a consequence that falls on the Agent and one that
# falls on the Theme.
_EVENTS = {
    "train": """
        defeated | The trophy went to | Everyone felt sorry for
        robbed | The judge sentenced | The money was returned to
        rescued | A medal for bravery was awarded to | The ambulance took away
        hired | The new employee now reported to | The first paycheck was sent to
        taught | The tuition fee was paid to | The homework was assigned to
        bit/bitten | The angry scolding was aimed at | The nurse put a bandage on
        photographed | The camera belonged to | The picture showed the face of
        insulted | An apology was expected from | Friends tried to cheer up
        cured | The grateful family thanked | Good health had returned to
        outbid | The auctioneer handed the vase to | The auction was a disappointment for
        evicted | The empty flat was the property of | A homeless shelter took in
        tackled | The referee showed a red card to | The stretcher was brought for
        interviewed | The questions were written by | The answers were given by
        betrayed | Nobody would ever again trust | Everyone sympathized with
        fed | The cooking was done by | A full stomach was enjoyed by
        arrested | The police chief promoted | The cell door closed behind
        forgave/forgiven | People admired the mercy of | The guilt was lifted from
        sued | The lawsuit was filed by | The court summons was delivered to
        coached | The training plan was designed by | The race would be run by
        poisoned | Detectives put handcuffs on | Doctors gave an antidote to
        paid | The cash came from the wallet of | The money ended up with
        frightened | The scary mask belonged to | The scream came from
        overtook/overtaken | The lead now belonged to | Second place was left to
        baptized | The blessing was spoken by | The water ran down the head of
        cheated | The fraud squad went after | Compensation was offered to
        examined | The stethoscope belonged to | The diagnosis was explained to
        invited | The party was hosted by | The guest room was prepared for
        punched | Security threw out | Someone fetched ice for
        nominated | The suggestion came from | The award might now go to
        carried | The heavy load had tired out | The ride was comfortable for
        fired | The decision was made by | Unemployment benefits were paid to
        comforted | The kind words came from | The tears had been shed by
        kidnapped | The ransom was demanded by | The search party finally found
        served | The tip was left for | The bill was brought to
        outsold | The sales bonus went to | The manager was disappointed in
        vaccinated | The syringe was held by | The sore arm belonged to
        mocked | The teacher punished | The counselor consoled
        guided | The route was well known to | The city was completely new to
        blackmailed | The threatening letters were traced to | The embarrassing secret was about
        woke/woken | The noise had been made by | The dream was over for
    """,
    "dev": """
        beat/beaten | The gold medal was presented to | The crowd pitied
        mugged | The police are looking for | The stolen wallet was given back to
        saved | The town's new hero was | It was a narrow escape for
        tutored | The lessons were prepared by | Better grades soon came to
        stabbed | The jury convicted | The surgeon operated on
        painted | The canvas was signed by | The portrait looked just like
        promoted | The order was signed by | A higher salary awaited
        bullied | The principal suspended | The school promised to protect
        treated | The medical fee was owed to | The prescription was made out to
        outscored | The championship was won by | The match was lost by
        deceived | The lies had been told by | The truth came as a shock to
        adopted | The proud new parent was | A new home had been found for
        praised | The compliments came from | The recognition was well earned by
        injured | The blame fell on | The hospital admitted
        drove/driven | The car keys were with | The passenger seat was taken by
        bribed | The envelope of cash came from | The dirty money was pocketed by
        shaved | The razor was held by | The smooth chin belonged to
        dumped | The breakup was the idea of | The heartbreak was hardest on
        sponsored | The funding was provided by | The scholarship went to
        scolded | The harsh words came from | The mistake had been made by
        checkmated | The chess prize was handed to | The tournament was over for
        nursed | The family was grateful to | The fever finally left
        chased | The pursuit was led by | A hiding place was found by
        recruited | The referral bonus was paid to | The newest member of the team was
    """,
    "test": """
        outran/outrun | First place was taken by | Last place went to
        attacked | Prosecutors charged | Paramedics rushed to help
        freed | The prisoner's family thanked | The long captivity had ended for
        trained | The instructions were given by | The new skills were learned by
        shot | The gun was registered to | The bullet was removed from
        filmed | The director's credit went to | The star of the video was
        appointed | The choice had been made by | The new post was filled by
        humiliated | The cruel joke was made by | The shame was felt by
        healed | The miracle was credited to | The pain was gone for
        outperformed | The top prize was given to | The consolation prize was given to
        swindled | The authorities caught | The lost savings belonged to
        sheltered | The house was owned by | A safe bed was given to
        congratulated | The card was sent by | The achievement belonged to
        tripped | The foul was called on | The fall badly hurt
        massaged | The session fee was collected by | The back pain eased for
        threatened | A restraining order was issued against | Police protection was given to
        tattooed | The design was drawn by | The ink was on the arm of
        abandoned | The neighbors condemned | The loneliness overwhelmed
        mentored | The good advice came from | A promising career lay ahead of
        fined | The ticket was written by | The penalty had to be paid by
        surprised | The secret plan was made by | The gasp came from
        employed | The business was run by | The wages were paid to
        warned | The alarm had been raised by | The danger was avoided by
        replaced | The job now belonged to | The farewell party was held for
    """,
}


def who_did_what() -> Iterator[Event]:
    """Events with their consequences, in three splits that share no verb and no cue.

    They are model-labelled: a language model wrote each from its meaning. None was kept or dropped for any model's
    score.
    """
    for split, lines in _EVENTS.items():
        for line in lines.strip().splitlines():
            forms, agent_cue, theme_cue = line.strip().split(" | ")
            verb, _, participle = forms.partition("/")
            yield Event(
                verb=verb,
                participle=participle or verb,
                item=verb,
                extra=FrozenDict(split=split),
                agent_cue=agent_cue,
                theme_cue=theme_cue,
            )
