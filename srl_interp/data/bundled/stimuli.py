"""The bundled stimuli: two sets of sentences, and events for three pairs of roles.

The events are model-labelled: a language model wrote each from its meaning. None was kept or dropped for any model's
score. They are tables like a user's own, and are read in the same way.
"""

from collections.abc import Callable, Iterator

from srl_interp.data.bundled.minimal_pairs import NOUNS, verb_forms
from srl_interp.data.stimuli.events import FramePairs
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


def _lines(text: str) -> list[list[str]]:
    return [line.strip().split(" | ") for line in text.strip().splitlines()]


def _verb_columns(forms: str) -> dict[str, str]:
    verb, _, participle = forms.partition("/")
    return {"verb": verb, "participle": participle or verb}


def who_did_what() -> Iterator[dict[str, str]]:
    """Agent against Theme, in three splits that share no verb and no cue."""
    for split, lines in _EVENTS.items():
        for forms, agent_cue, theme_cue in _lines(lines):
            yield {**_verb_columns(forms), "agent_cue": agent_cue, "theme_cue": theme_cue, "split": split}


# The role that is the active verb's subject → lines with the verb, then something that is true of whoever has the
# feeling, and something that is true of whoever it is about.
_FEELINGS = {
    "Experiencer": """
        feared | The trembling hands belonged to | The menacing reputation belonged to
        admired | The fan letter was written by | The remarkable talent belonged to
        envied | Jealousy was eating away at | All the good luck had gone to
        pitied | A wave of compassion came over | The misfortune had struck
        hated | Bitter feelings were consuming | The unforgivable deed had been done by
        loved | The racing heart belonged to | The valentine was addressed to
        missed | The house felt empty to | The one who had moved away was
        trusted | The secret was shared willingly by | A name for honesty had been earned by
        despised | The sneer was on the face of | The shameful conduct was that of
        adored | The devoted poems were composed by | The flowers were meant for
        resented | The grudge was held by | The unfair advantage had gone to
        respected | The deep bow was made by | The years of wisdom belonged to
        dreaded | The knot was in the stomach of | The terrible temper belonged to
        distrusted | The doubts were in the mind of | The shady past belonged to
        loathed | A shudder of revulsion ran through | The vile habits were those of
        mourned | The black clothes were worn by | The funeral was held for
        idolized | The posters hung in the bedroom of | The fame belonged to
        suspected | The hunch came from | The weak alibi belonged to
        appreciated | The note of thanks was signed by | The helpful work had been done by
        disliked | The frown appeared on the face of | The bad manners were those of
        cherished | The tender feelings were those of | The locket held a picture of
        doubted | The raised eyebrow belonged to | The unlikely story had been told by
        desired | The longing was felt by | The good looks belonged to
        revered | A sense of awe filled | The saintly life had been led by
        detested | Sheer disgust welled up in | The cruel streak belonged to
        believed | All doubt had left the mind of | The convincing account came from
        tolerated | The patience was shown by | The irritating habits were those of
        valued | The high opinion was held by | The useful skills belonged to
    """,
    "Stimulus": """
        frightened | The pounding heart belonged to | The creepy costume was worn by
        amused | The laughter came from | The funny story was told by
        annoyed | The rolling eyes belonged to | The constant humming came from
        bored | The yawn came from | The endless speech was given by
        impressed | The applause came from | The brilliant performance was given by
        disappointed | The sad sigh came from | The broken promise was made by
        angered | The clenched fists belonged to | The rude remark was made by
        delighted | A big smile spread across the face of | The lovely present came from
        confused | The puzzled look was on the face of | The muddled explanation came from
        embarrassed | The red cheeks belonged to | The tactless toast was given by
        worried | A sleepless night awaited | The reckless behavior was that of
        startled | The yelp came from | The sudden noise was made by
        disgusted | A wave of nausea came over | The filthy mess was made by
        charmed | A warm glow was felt by | The winning smile belonged to
        offended | The hurt feelings were those of | The apology had to come from
        inspired | Fresh motivation filled | The shining example was set by
        shocked | The open mouth belonged to | The scandalous confession came from
        calmed | The panic slowly left | The soothing voice belonged to
        fascinated | The eager questions came from | The extraordinary life story was that of
        terrified | The shriek came from | The knife was in the hand of
        saddened | Tears filled the eyes of | The bad news was brought by
        irritated | The headache belonged to | The loud chewing came from
        amazed | The wide eyes belonged to | The magic trick was performed by
        intimidated | The shaky knees belonged to | The cold stare came from
        reassured | Relief washed over | The encouraging words came from
        frustrated | The groan came from | The stubborn refusal came from
        thrilled | The squeal of joy came from | The wonderful surprise was arranged by
        upset | Someone handed a tissue to | The hurtful comment came from
    """,
}


def who_feels_what() -> Iterator[dict[str, str]]:
    """Experiencer against Stimulus. Half of the verbs are like "fear", and half like "frighten"."""
    for subject, lines in _FEELINGS.items():
        for forms, experiencer_cue, stimulus_cue in _lines(lines):
            cues = {"experiencer_cue": experiencer_cue, "stimulus_cue": stimulus_cue}
            yield {**_verb_columns(forms), **cues, "subject": subject}


# A line has the participle and what changes hands, then a consequence that falls on the Agent and one that falls on
# the Recipient.
_TRANSFERS = """
    given | a present | Everyone praised the generosity of | The wrapping paper was torn off by
    handed | the keys | The car had until then been driven by | The door could now be opened by
    sent | a letter | The stamp had been bought by | The envelope was opened by
    lent | some money | The repayment would go to | The debt was now owed by
    sold | a house | The profit went to | The new owner was
    mailed | a package | The postage was paid by | The courier rang the doorbell of
    offered | a job | The company was run by | The decision to accept lay with
    passed | the ball | The assist was credited to | The goal was then scored by
    thrown | a rope | The rescue was credited to | The drowning swimmer was
    tossed | a coin | The spare change had belonged to | The catch was made by
    shown | a photo | The album belonged to | The picture was new to
    taught | a song | The lesson had been prepared by | The tune was soon learned by
    told | a secret | The whisper came from | The news came as a surprise to
    read | a story | The book was held by | The one who fell asleep listening was
    served | a meal | The apron was worn by | The food was eaten by
    fed | some soup | The spoon was held by | The hunger finally left
    paid | a fee | The money came out of the account of | The earnings were pocketed by
    awarded | a prize | The jury was chaired by | The acceptance speech was made by
    promised | a reward | The pledge had to be kept by | Something to look forward to now awaited
    granted | a wish | The magic powers belonged to | The dream came true for
    leased | an office | The landlord was | The new tenant was
    rented | a room | The extra income went to | The suitcases were unpacked by
    loaned | a bicycle | It would have to be returned to | The ride home was now easy for
    brought | some flowers | The trip to the florist was made by | The bouquet was put in a vase by
    written | a poem | The author was | The verses were dedicated to
    emailed | a report | The file had been attached by | The message appeared in the inbox of
    faxed | a contract | The number had been dialed by | The pages arrived at the office of
    shipped | a crate | The packing had been done by | The delivery was signed for by
    slipped | a note | The handwriting was that of | The paper was secretly unfolded by
    issued | a passport | The official behind the desk was | The trip abroad was now possible for
    assigned | a task | The boss was | The work had to be done by
    bequeathed | a fortune | The will had been signed by | The lucky heir was
    left | a tip | The satisfied customer was | The grateful waiter was
    forwarded | a message | The first to have seen it was | The next to see it was
    sung | a lullaby | The gentle voice belonged to | Sleep soon came to
    wired | the funds | The bank charged a transfer fee to | The deposit showed up in the account of
    repaid | the loan | Freedom from debt had come at last for | The original lender was
    refunded | the deposit | The shop was owned by | The money was back in the pocket of
    allotted | a seat | The seating plan was drawn up by | The place was then taken by
    dealt | a card | The deck was held by | The winning hand now belonged to
    texted | an address | The directions were typed by | The phone buzzed in the pocket of
    quoted | a price | The estimate was worked out by | It seemed too expensive to
    prescribed | some pills | The doctor was | The medicine was swallowed by
    advanced | a salary | The understanding employer was | The rent could now be paid by
    allocated | a budget | The funding decision was made by | The spending was now up to
    pitched | an idea | The presentation was made by | The interested investor was
    guaranteed | a place | The assurance came from | The worry about getting in was over for
    conceded | the match | The loser was | The winner was
    smuggled | a phone | The risky prison visit was made by | Calls from the cell could now be made by
    supplied | the timber | The sawmill belonged to | The building work could now be started by
    slid | a drink | The bartender was | The glass was emptied by
    extended | an invitation | The host would be | The guest would be
"""
_DATIVE_FRAMES = {
    "simple": (
        "That day, {Agent} had {participle} {thing} to {Recipient}.",
        "That day, {Recipient} was {participle} {thing} by {Agent}.",
    ),
    "subject cleft": (
        "It was {Agent} who had {participle} {thing} to {Recipient}.",
        "It was {Recipient} who was {participle} {thing} by {Agent}.",
    ),
    "object cleft": (
        "It was {Recipient} whom {Agent, subject} had {participle} {thing} to.",
        "It was {Agent} whom {Recipient, subject} was {participle} {thing} by.",
    ),
    "relative": (
        "The person who had {participle} {thing} to {Recipient} was {Agent, subject}.",
        "The person who was {participle} {thing} by {Agent} was {Recipient, subject}.",
    ),
}


def who_gave_what() -> Iterator[dict[str, str]]:
    """Agent against Recipient, each with a verb of its own."""
    for participle, thing, agent_cue, recipient_cue in _lines(_TRANSFERS):
        yield {"participle": participle, "thing": thing, "agent_cue": agent_cue, "recipient_cue": recipient_cue}


SENTENCE_SETS: dict[str, Callable[[], Iterator[Stimulus]]] = {
    "role-reversals": role_reversals,
    "number-agreement": number_agreement,
}
EVENT_SETS: dict[str, tuple[Callable[[], Iterator[dict[str, str]]], FramePairs | None]] = {
    "who-did-what": (who_did_what, None),
    "who-feels-what": (who_feels_what, None),
    "who-gave-what": (who_gave_what, _DATIVE_FRAMES),
}
"""Name → the rows, and their frames if they have their own."""
