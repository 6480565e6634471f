"""The words of the minimal-pairs set. Any noun can do any verb to any other, so meaning gives no role away."""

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
